"""Designs that lack full rank, and likelihoods whose maximum is at infinity."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll

pytestmark = pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")


@pytest.fixture(scope="module", params=["first", "last"])
def empty_cell(request):
    """Without its first cell a design has collinear columns, and without its last a zero one."""
    cells = pd.DataFrame([(a, b) for a in "pqr" for b in "xyz"], columns=["a", "b"])
    absent = 0 if request.param == "first" else 8
    frame = pd.concat([cells.drop(absent)] * 4, ignore_index=True)
    frame["y"] = 1e6 * np.random.default_rng(0).normal(size=len(frame))
    return ll.fit(ll.Normal(mu="~ a * b"), frame["y"], covariates=frame), frame, cells, absent


def test_criteria_and_tests_count_the_rank(empty_cell):
    fit, frame, *_ = empty_cell
    full = smf.ols("y ~ cell", frame.assign(cell=frame["a"] + frame["b"])).fit()
    _, p_value, df = full.compare_f_test(smf.ols("y ~ a + b", frame).fit())
    # statsmodels does not count the scale.
    assert_allclose(fit.aic, full.aic + 2)
    assert ll.compare([fit])["n_parameters"].item() == 9
    assert_allclose(ll.term_tests(fit)[["df", "p_value"]].iloc[0], [df, p_value], rtol=1e-6)
    additive = ll.fit(ll.Normal(mu="~ a + b"), frame["y"], covariates=frame)
    assert_allclose(ll.lr_test(fit, additive).p_value, p_value, rtol=1e-6)


def test_only_the_empty_cell_has_no_prediction(empty_cell):
    fit, frame, cells, absent = empty_cell
    full = smf.ols("y ~ cell", frame.assign(cell=frame["a"] + frame["b"])).fit()
    expected = full.get_prediction(cells.assign(cell=cells["a"] + cells["b"]).drop(absent))
    predicted = ll.predict(fit, cells)
    assert np.flatnonzero(predicted.estimate["mean"].isnull()).tolist() == [absent]
    for found, obs in ((ll.interval(predicted), False), (ll.prediction_interval(fit, cells), True)):
        [limits] = found.data_vars.values()
        assert np.isnan(limits[absent]).all() and "single out" in found.attrs["note"]
        assert_allclose(np.delete(limits.values, absent, 0), expected.conf_int(obs=obs), rtol=1e-5)


def test_a_curved_ridge_counts_once(rng):
    y = rng.normal(3, 1, 30)
    with pm.Model():
        pm.Normal("y", pm.Normal("a", 1) * pm.Normal("b", 2), 1, observed=y)
        fit = ll.derive(ll.fit(), both=lambda a, b: a * b, ratio=lambda a, b: a / b)
    assert_allclose(fit.aic, 2 - 2 * stats.norm.logpdf(y, y.mean()).sum())
    assert_allclose(ll.standard_error(fit)["both"], 30**-0.5, rtol=1e-5)
    assert np.isnan(fit.estimate["ratio"])


@pytest.mark.parametrize("certain", ["a", "c"])
def test_rows_that_separation_does_not_touch_keep_their_predictions(certain, rng):
    level = np.repeat(list("abc"), 20)
    y = (rng.random(60) < 0.4) | (level == certain)
    fit = ll.fit(ll.Bernoulli(p="~ g"), y, covariates={"g": level})
    found = ll.predict(fit, {"g": list("abc")})
    shares = y.reshape(3, 20).mean(axis=1)
    assert_allclose(found.estimate["mean"], shares, atol=1e-6)
    errors = np.where(shares < 1, np.sqrt(shares * (1 - shares) / 20), np.nan)
    assert_allclose(ll.standard_error(found)["mean"], errors, rtol=1e-4)


def test_a_function_that_runs_away_is_infinite(rng):
    level, y = np.repeat(list("abc"), 20), np.r_[np.zeros(20), rng.poisson(3, 40)]
    fit = ll.fit(ll.Poisson(mu="~ g"), y, covariates={"g": level})
    halfway = ll.derive(fit, eta=lambda mu_coef: mu_coef[0] + mu_coef[1] / 2)
    assert halfway.estimate["eta"] == -np.inf


def test_the_dummy_of_a_large_cluster_has_no_jackknife_error(rng):
    cluster, x = np.repeat(np.arange(6), 150), rng.normal(size=900)
    fit = ll.fit(ll.Normal(mu="~ x + C(g)"), rng.normal(x), covariates={"x": x, "g": cluster})
    errors = ll.standard_error(fit, clusters=cluster)["mu_coef"].to_series()
    assert errors.dropna().index.tolist() == ["x"]


def test_a_row_between_separated_classes_has_no_prediction():
    x = np.r_[-3:-0.5:10j, 1:3:10j]
    fit = ll.fit(ll.Bernoulli(p="~ x"), x > 0, covariates={"x": x})
    assert_allclose(
        ll.predict(fit, {"x": [-2, -0.5, -0.3, 0.2, 0.8, 1, 2]}).estimate["mean"],
        [0, 0, np.nan, np.nan, np.nan, 1, 1],
        atol=1e-9,
    )
    found = ll.prediction_interval(fit, {"x": [-2, 2]}, draws=19)["observation"]
    assert_allclose(found, [[0, 0], [1, 1]])


def test_a_level_of_one_row_has_no_bootstrap_interval(rng):
    fit = ll.fit(ll.Poisson(mu="~ 0 + g"), rng.poisson(9, 31), covariates={"g": [*"a" * 30, "b"]})
    found = ll.interval(ll.bootstrap(fit, draws=200, random_seed=0))
    assert found["mu_coef"].isnull().all("ci_bound").values.tolist() == [False, True]


@pytest.mark.parametrize("n", [100, 500])
def test_a_level_with_only_successes_has_an_interval_and_a_contrast(n):
    y = np.append(np.arange(n) % 2, np.ones(n))
    fit = ll.fit(ll.Bernoulli(p="~ g"), y, covariates={"g": np.repeat(["a", "b"], n)})
    lower, upper = ll.interval(ll.predict(fit, {"g": ["b"]}))["mean"].values[0]
    # At the mid-p limit, half the chance of nothing but successes is the tail area.
    assert_allclose([lower**n / 2, upper], [0.025, 1], rtol=1e-4)
    difference = ll.contrasts(ll.marginal_means(fit, "g"), "g")
    test = ll.lr_test(difference, {"mean_difference": 0}, method="asymptotic")
    gain = n * np.log(0.5) - stats.bernoulli.logpmf(y, 0.75).sum()
    assert_allclose(test.statistic, 2 * gain, rtol=1e-4)


def test_a_coefficient_at_infinity_comes_back_under_a_null():
    y = stats.norm.ppf((np.random.default_rng(0).permutation(300) + 0.5) / 300)
    y[:2], z = [5.5, 6.5], np.arange(300) < 2
    fit = ll.fit(ll.StudentT(mu="~ z", nu="~ 1"), y, covariates={"z": 1.0 * z})
    residuals = y - np.where(z, y[z].mean(), y[~z].mean())
    full = stats.norm.logpdf(residuals, 0, residuals.std()).sum()
    gain = full - stats.t.logpdf(y, *stats.t.fit(y)).sum()
    test = ll.lr_test(fit, {"mu_coef[z]": 0}, method="asymptotic")
    assert_allclose(test.statistic, 2 * gain, rtol=1e-5)


def test_a_constant_score_on_a_bound_is_no_sign_of_dependence():
    y = np.maximum(np.random.default_rng(0).poisson(3, 50), 1)
    fit = ll.fit(ll.ZeroInflated(ll.Poisson()), y)
    assert "Neighbouring" not in str(ll.summary(fit, methods="wald"))


def test_a_new_lifetime_in_a_level_with_no_events():
    times, level = np.append(np.arange(1, 21) / 2, [6.0] * 10), np.repeat(["a", "c"], [20, 10])
    data = ll.Intervals(times, np.where(level == "a", times, np.inf))
    fit = ll.fit(ll.Exponential(lam="~ g"), data, covariates={"g": level})
    found = ll.prediction_interval(fit, {"g": ["c"]})["observation"]
    # Under Jeffreys' prior, no event in a time of 60 gives a Lomax distribution of shape a half.
    assert_allclose(found, [[stats.lomax.ppf(0.025, 0.5, scale=60), np.inf]], rtol=0.05)


def test_a_hurdle_whose_counts_are_all_one():
    y, level = [0, 1, 2, 3, 4] * 4 + [1] * 6 + [0] * 14, np.repeat(["a", "c"], 20)
    fit = ll.fit(ll.Hurdle(ll.Poisson(mu="~ g"), psi="~ g"), y, covariates={"g": level})
    assert_allclose(ll.predict(fit, {"g": ["c"]}).estimate["mean"], 0.3, rtol=1e-6)


def test_the_end_of_a_difference_of_risks_where_the_empty_level_leaves_zero():
    level, y = np.repeat(["a", "c"], [40, 25]), np.arange(65) < 12
    fit = ll.fit(ll.Bernoulli(p="~ g"), y, covariates={"g": level})
    found = ll.interval(ll.contrasts(ll.marginal_means(fit, "g"), "g"), method="profile")[
        "mean_difference"
    ]
    first, second = np.meshgrid(np.linspace(0.1, 0.5, 4001), np.linspace(0, 0.1, 201))
    height = 12 * np.log(first) + 28 * np.log1p(-first) + 25 * np.log1p(-second)
    inside = (first - second)[height > height.max() - stats.chi2.ppf(0.95, 1) / 2]
    assert_allclose(found, [[inside.min(), inside.max()]], atol=2e-4)
