"""Routes that few scripts take, each against a closed form or other software."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodlab as ll
from likelihoodlab import tolerances as tol
from likelihoodlab.report import terms
from likelihoodlab.uncertainty.hypotheses import likelihood_ratio

VALUES = np.array([1.2, 0.4, 3.1, 2.2, 0.9, 1.7, 5.0, 0.3, 1.1, 2.6])
CUTOFF = stats.chi2.ppf(0.95, 1)
quiet = pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")


def series(rows):
    return xr.DataArray(rows, dims=("site", "day"))


def test_jackknife_of_many_series_and_its_covariance(rng):
    data = rng.normal(size=(3, 12))
    expected = stats.sem(data, axis=1)
    means = ll.estimate(ll.estimators.Mean(), series(data), dim="day")
    [errors] = ll.standard_error(means, method="jackknife").values()
    assert_allclose(errors, expected)
    one = ll.estimate(ll.estimators.Mean(), data[0])
    assert_allclose(ll.covariance(one, method="jackknife"), [[expected[0] ** 2]])
    assert "Jackknife, 12 refits" in str(ll.jackknife(one))
    with pytest.warns(ll.FitWarning, match="cluster"):
        [few] = ll.standard_error(ll.jackknife(one, clusters=np.arange(12) % 2)).values()
    assert few.isnull()


def test_covariance_of_replicates(gamma_boot):
    draws = [gamma_boot.replicates[name].values.ravel() for name in ("alpha", "beta")]
    assert_allclose(ll.covariance(gamma_boot), np.cov(draws))


@pytest.mark.parametrize("estimator", [ll.estimators.Mean(), np.mean], ids=["formula", "nested"])
def test_studentised_interval_of_a_normal_mean_is_close_to_t(estimator):
    y = stats.norm.ppf((np.arange(30) + 0.5) / 30)
    boot = ll.bootstrap(ll.estimate(estimator, y), draws=999, random_seed=0)
    [found] = ll.interval(boot, method="studentized").values()
    assert_allclose(found, stats.ttest_1samp(y, 0).confidence_interval(), rtol=0.15)


def test_a_function_has_no_textbook_error():
    with pytest.warns(ll.FitWarning, match="Use a bootstrap"):
        [error] = ll.standard_error(ll.estimate(np.ptp, VALUES)).values()
    assert error.isnull()


def test_blocks_of_a_given_length_give_a_bca_interval(rng):
    y = rng.normal(size=400)
    mean = ll.estimate(ll.estimators.Mean(), y)
    boot = ll.bootstrap(mean, method="block", block_length=2, random_seed=0)
    [found] = ll.interval(boot, method="bca").values()
    assert_allclose(found, stats.ttest_1samp(y, 0).confidence_interval(), atol=0.02)


def test_a_short_range_of_whole_numbers_is_scanned():
    y = np.array([0.1, 0.2, -0.1, 0.3])
    with pm.Model():
        pm.Normal("y", (pm.DiscreteUniform("k", -6, 6) - 0.4) ** 2 - 9, 6, observed=y)
        fit = ll.fit()
    k = np.arange(-6, 7)
    heights = stats.norm.logpdf(y[:, None], (k - 0.4) ** 2 - 9, 6).sum(axis=0)
    inside = k[2 * (heights.max() - heights) <= CUTOFF]
    with pytest.warns(ll.FitWarning, match="pieces"):
        found = ll.interval(fit, method="profile")["k"]
    assert found.values.tolist() == [inside.min(), inside.max()]


def test_a_square_rises_on_both_sides_of_zero():
    y = VALUES - VALUES.mean() + 0.1
    fit = ll.fit(ll.Normal(mu="~ 0 + g", sigma=1), y, covariates={"g": [*"ab"] * 5})
    gap = ll.derive(fit, gap=lambda mu_coef: (mu_coef[0] - 1.1 * mu_coef[1]) ** 2)
    centre, error = y[::2].mean() - 1.1 * y[1::2].mean(), np.sqrt((1 + 1.1**2) / 5)
    ends = centre + np.sqrt(CUTOFF) * error * np.array([-1, 1])
    expected = [0 if ends.prod() < 0 else np.min(ends**2), np.max(ends**2)]
    assert_allclose(ll.interval(gap, method="profile")["gap"], expected, atol=1e-5)


def test_long_series_get_the_profile(rng):
    data = rng.logistic(size=(2, 150))
    found = ll.interval(ll.fit(ll.Logistic(s=1), series(data), dim="day"))
    assert found.attrs["method"] == "profile"
    for y, ends in zip(data, found["mu"].transpose("site", ...).values, strict=True):
        top = stats.logistic.logpdf(y, *stats.logistic.fit(y, fscale=1)).sum()
        roots = np.sqrt(2 * (top - stats.logistic.logpdf(y[:, None], ends).sum(axis=0)))
        assert_allclose(roots, np.sqrt(CUTOFF), atol=tol.PROFILE_END)


@quiet
def test_an_end_of_r_star_that_is_never_met_is_open():
    y = stats.t.ppf((np.arange(40) + 0.5) / 40, 5)
    fit = ll.fit(ll.StudentT(), y)
    assert 2 * (fit.log_likelihood - stats.norm.logpdf(y, 0, y.std()).sum()) < 1
    lower, upper = ll.interval(fit, method="rstar", var_names="nu")["nu"].values
    assert 0 < lower < fit.estimate["nu"] and upper == np.inf


@pytest.mark.parametrize("alternative", ["less", (0.01, 0.04)])
def test_calibrated_interval_of_a_falling_function_of_a_rate(alternative):
    fit = ll.derive(ll.fit(ll.Exponential(), VALUES), mean=lambda lam: 1 / lam)
    found = ll.interval(fit, method="calibrated", var_names="mean", alternative=alternative)
    tails = np.array([0, 0.05] if alternative == "less" else alternative)
    expected = VALUES.sum() / stats.gamma.isf([tails[0], 1 - tails[1]], len(VALUES))
    assert_allclose(found["mean"][tails > 0], expected[tails > 0], rtol=0.08)


def test_a_simulated_test_of_a_rate_is_close_to_the_exact_one():
    test = ll.lr_test(ll.fit(ll.Exponential(), VALUES), {"lam": 0.3}, method="bootstrap")
    assert_allclose(
        test.p_value, 2 * stats.gamma.cdf(0.3 * VALUES.sum(), 10), atol=4 * test.mc_error
    )
    assert "mc_error" in str(test)


@quiet
def test_a_test_that_is_over_budget_says_so(monkeypatch):
    monkeypatch.setattr(likelihood_ratio, "BUDGET", 1.0)
    test = ll.lr_test(ll.fit(ll.Logistic(), VALUES), {"mu": 1, "s": 1})
    assert "slow" in test.note and test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 2))


@quiet
def test_two_pymc_models_with_an_interior_null(rng):
    x = rng.normal(size=200)
    y = rng.gamma(3, np.exp(x / 8))
    fits = []
    for has_slope in (False, True):
        with pm.Model():
            rate = pm.HalfFlat("rate") * (pm.math.exp(pm.Flat("slope") * x) if has_slope else 1)
            pm.Gamma("y", 3, rate, observed=y)
            fits.append(ll.fit())

    def loss(p):
        return -stats.gamma.logpdf(y, 3, scale=np.exp(p[0] + p[1] * x)).sum()

    deviance = 2 * (loss([np.log(y.mean() / 3), 0]) - optimize.minimize(loss, [0, 0]).fun)
    assert_allclose(ll.lr_test(*fits).p_value, stats.chi2.sf(deviance, 1), rtol=1e-4)


@quiet
def test_score_tests_at_ordinary_and_other_nulls():
    fit = ll.fit(ll.Exponential(), VALUES)
    # The observed information of a rate is the expected one.
    test = ll.score_test(fit, {"lam": 0.3}, covariance="observed")
    assert_allclose(test.statistic, (10 / 0.3 - VALUES.sum()) ** 2 * 0.3**2 / 10)
    far = ll.score_test(ll.fit(ll.Cauchy(beta=1), VALUES), {"alpha": 30}, covariance="observed")
    assert np.isnan(far.p_value) and "not positive definite" in far.note
    edge = ll.score_test(ll.fit(ll.Poisson(), [0, 1, 0, 2]), {"mu": 0})
    assert np.isnan(edge.p_value) and "not regular" in edge.note


@quiet
def test_too_many_values_for_the_clusters(logistic):
    fit = logistic[0]
    test = ll.wald_test(fit, {"beta": 0}, clusters=np.arange(300) % 3)
    assert np.isnan(test.p_value)


def test_a_term_that_cannot_be_tested_leaves_a_note(monkeypatch):
    def failing(*_, **__):
        raise ValueError("It went wrong.")

    monkeypatch.setattr(terms, "lr_test", failing)
    found = ll.term_tests(ll.fit(ll.Gamma(beta="~ x"), VALUES, covariates={"x": np.arange(10)}))
    assert found["p_value"].isna().all() and "x: no test. It went wrong." in found.attrs["notes"]


@quiet
def test_errors_along_a_constraint_that_two_parameters_share():
    with pm.Model():
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Potential("order", pm.math.switch(a <= b, 0, -np.inf))
        pm.Normal("y", pm.math.stack([a, b]), 1, observed=np.tile([1.0, 0.0], (4, 1)))
        pm.Normal("z", pm.Flat("c") + a, 1, observed=VALUES)
        fit = ll.fit()
    # On the constraint, `a` is the mean of eight values.
    assert_allclose(ll.standard_error(fit)["c"], np.sqrt(1 / 8 + 1 / 10), rtol=1e-6)


def test_clusters_for_each_observed_variable(rng):
    y, z = rng.normal(size=40), rng.normal(size=24)
    with pm.Model():
        pm.Normal("y", pm.Flat("a"), 1, observed=y)
        pm.Normal("z", pm.Flat("b"), 1, observed=z)
        fit = ll.fit()
    labels = {"y": np.arange(40) % 8, "z": np.arange(24) % 8}
    found = ll.standard_error(fit, method="jackknife", clusters=labels)
    assert_allclose(found["a"], stats.sem(y.reshape(-1, 8).mean(axis=0)), rtol=1e-3)
    with pytest.raises(ll.DataError, match="no labels for 'z'"):
        ll.standard_error(fit, clusters={"y": labels["y"]})


def test_residuals_of_a_frequency_table():
    found = ll.residuals(ll.fit(ll.Normal(), [1.0, 3.0], counts=[2, 2]))["y"]
    assert_allclose(found, [-1, -1, 1, 1])


@quiet
def test_one_interval_holds_by_itself():
    fit = ll.fit(ll.Exponential(), VALUES)
    assert ll.interval(fit, simultaneous=True)["lam"].equals(ll.interval(fit)["lam"])


@quiet
def test_summaries_of_results_with_different_quantities(gamma_fit):
    rate = ll.fit(ll.Exponential(), VALUES)
    found = ll.summary(gamma_fit, rate, var_names="lam", methods="wald")
    assert_allclose(found["se"], 1 / VALUES.mean() / np.sqrt(10))


def test_counts_are_ranked_against_densities_with_a_warning():
    y = [3, 5, 4, 9, 6, 4]
    with pytest.warns(ll.FitWarning, match="ranked against densities"):
        found = ll.compare([ll.fit(ll.Poisson(), y), ll.fit(ll.Normal(), y)])
    assert_allclose(found["aic"].min(), 2 - 2 * stats.poisson.logpmf(y, np.mean(y)).sum())


def test_survival_of_interval_censored_data_is_turnbulls():
    fit = ll.fit(ll.Exponential(), ll.Intervals([0, 0, 1, 1, 1, 2], [1, 1, 2, 2, 2, 3]))
    [ax] = ll.plot_survival(fit)
    levels = np.concatenate([line.get_ydata() for line in ax.lines if len(line.get_ydata()) < 9])
    assert_allclose(np.unique(levels.round(6))[:3], [0, 1 / 6, 2 / 3], atol=1e-5)


def test_a_heavy_tail_is_kept_off_the_axis():
    y = stats.cauchy.ppf((np.arange(200) + 0.5) / 200)
    density = ll.plot_fit(ll.fit(ll.Cauchy(), y), draws=19).flat[0]
    assert density.get_xlim()[1] < y.max() and "off the axis" in density.get_title("right")


@pytest.mark.slow
def test_average_over_many_effects_is_that_of_their_sum():
    """Four crossed effects in a log-linear model have the mean of a lognormal."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(8, size=(300, 4)), columns=[*"abcd"])
    y = rng.poisson(
        np.exp(3 + rng.normal(0, 0.2, (4, 8))[np.arange(4), rows.to_numpy()].sum(axis=1))
    )
    with pm.Model():
        sd, eta = pm.HalfFlat("sd"), pm.Flat("level")
        for name in rows:
            eta += pm.Normal(f"of_{name}", 0, sd, shape=8)[pm.Data(name, rows[name].to_numpy())]
        pm.Poisson("y", pm.math.exp(eta), observed=y)
        fit = ll.fit(integration="laplace")
    found = pickle.loads(pickle.dumps(ll.predict(fit, rows[:1], groups="average")))
    expected = np.exp(fit.estimate["level"] + 2 * fit.estimate["sd"] ** 2)
    assert_allclose(found.estimate["mean"], expected, rtol=1e-3)


def counts_fit():
    return ll.fit(ll.Poisson(mu="~ x"), [1, 3, 2, 6], covariates={"x": [1, 2, 3, 4]})


def potential_fit():
    with pm.Model():
        pm.Potential("squares", -((VALUES - pm.Flat("mu")) ** 2) / 2)
        return ll.fit()


def collapsed_fit():
    with pytest.warns(ll.FitWarning):
        return ll.fit(ll.Normal(), [2.0, 2.0])


def mean_of(values=VALUES):
    return ll.estimate(ll.estimators.Mean(), values)


REFUSALS = [
    (lambda fit: ll.predict(counts_fit(), mu_coef=lambda distribution: 1), "mu_coef"),
    (lambda fit: ll.predict(counts_fit(), groups="average"), "groups"),
    (lambda fit: ll.predict(counts_fit(), {"x": []}), "no rows"),
    (lambda fit: ll.predict(counts_fit(), odd=lambda unknown: 1), "unknown"),
    (lambda fit: ll.predict(counts_fit(), odd=3), "odd"),
    (lambda fit: ll.term_tests(fit), "formula"),
    (lambda fit: ll.term_tests(counts_fit(), method="exact", clusters=[1, 1, 2, 2]), "wald"),
    (lambda fit: ll.summary(), "result"),
    (lambda fit: ll.summary(fit, methods="profile", clusters=np.arange(254) % 9), "sandwich"),
    (lambda fit: ll.summary(fit, var_names="absent"), "absent"),
    (lambda fit: ll.summary(ll.to_datatree(fit), var_names="absent"), "absent"),
    (lambda fit: ll.summary(ll.to_datatree(fit), clusters=np.arange(254) % 9), "clusters"),
    (lambda fit: ll.compare(fit), "fits"),
    (lambda fit: ll.standard_error(fit, method="opg", clusters=np.arange(254) % 9), "clusters"),
    (lambda fit: ll.derive(fit), "function"),
    (lambda fit: ll.log_likelihood(collapsed_fit(), at={"mu": 1}), "every parameter"),
    (lambda fit: ll.goodness_of_fit(fit, statistic="chi2"), "binned"),
    (lambda fit: ll.goodness_of_fit(ll.fit(ll.Bernoulli(), [0, 1, 1])), "nothing to test"),
    (lambda fit: ll.lr_test(fit, {"alpha": 2}, method="boundary"), "does not apply"),
    (lambda fit: ll.lr_test(fit, fit), "equally many"),
    (lambda fit: ll.lr_test(fit, 3), "must give values"),
    (lambda fit: ll.lr_test(fit, {"alpha": [1, 2]}), "shapes"),
    (lambda fit: ll.lr_test(fit, {"alpha": -1}), "outside the range"),
    (lambda fit: ll.interval(fit, alternative="both"), "alternative"),
    (lambda fit: ll.interval(fit, alternative=(0.01, 0.04), simultaneous=True), "equal tails"),
    (lambda fit: ll.interval(fit, method="calibrated", draws=20), "too few"),
    (lambda fit: ll.interval(potential_fit(), method="calibrated"), "needs simulation"),
    (lambda fit: ll.latent_values(fit), "latent"),
    (lambda fit: ll.profile(collapsed_fit()), "maximum"),
    (lambda fit: ll.profile_region(fit, var_names="alpha"), "two"),
    (lambda fit: ll.bootstrap(mean_of(), method="parametric"), "needs a model"),
    (lambda fit: ll.bootstrap(collapsed_fit()), "no estimate"),
    (lambda fit: ll.bootstrap(fit, method="block", block_length=200), "half the rows"),
    (lambda fit: ll.bootstrap(ll.fit(ll.Normal(), [1, 2], counts=5), method="block"), "frequency"),
    (lambda fit: ll.jackknife(collapsed_fit()), "no estimate"),
    (lambda fit: ll.standard_error(ll.jackknife(mean_of()), method="opg"), "only one"),
    (lambda fit: ll.standard_error(mean_of(), method="textbook", clusters=VALUES), "jackknife"),
    (lambda fit: ll.jackknife(mean_of(), clusters=[None, *range(9)]), "no label"),
    (lambda fit: ll.jackknife(mean_of(), clusters=np.zeros(10)), "cluster"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_a_refusal_names_its_cause(call, message, gamma_fit):
    with pytest.raises((ll.ModelError, ll.DataError), match=message):
        call(gamma_fit)
