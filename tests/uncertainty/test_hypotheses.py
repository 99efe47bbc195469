"""Tests of hypotheses, goodness of fit and model choice."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll


def test_three_classical_tests_match_statsmodels(logistic):
    fit, design, y = logistic
    full, small = (
        sm.GLM(y, x, sm.families.Binomial()).fit(tol=1e-13) for x in (design, design[:, :1])
    )
    null = {"beta[age]": 0, "beta[dose]": 0}
    for ours, expected in [
        (ll.lr_test(fit, null), 2 * (full.llf - small.llf)),
        (ll.wald_test(fit, null), full.wald_test(np.eye(3)[1:], scalar=True).statistic),
        (ll.score_test(fit, null), small.score_test(design[:, 1:])[0].item()),
    ]:
        assert_allclose(
            [ours.statistic, ours.p_value], [expected, stats.chi2.sf(expected, 2)], rtol=1e-5
        )
    on_odds, on_logs = (ll.lr_test(fit, one) for one in ({"odds_ratio": 1}, {"beta[dose]": 0}))
    assert_allclose(on_odds.statistic, on_logs.statistic, rtol=1e-4)


def test_nested_fits_in_either_order(rng):
    y = rng.gamma(1.3, 2, 100)
    small, large = ll.fit(ll.Exponential(), y), ll.fit(ll.Gamma(), y)
    test = ll.lr_test(small, large)
    assert test == ll.lr_test(large, small)
    assert (test.method, test.df) == ("asymptotic", 1)
    assert_allclose(test.statistic, ll.lr_test(large, {"alpha": 1}).statistic)
    with pytest.raises(ll.DataError, match="same data"):
        ll.lr_test(large, ll.fit(ll.Exponential(), y + 1e-6))


def test_null_on_the_boundary_is_simulated():
    with pm.Model():
        pm.Normal("y", pm.HalfFlat("mu"), 1, observed=[0.9, 0.2, 1.4, 0.1])
        test = ll.lr_test(ll.fit(), {"mu": 0}, method="bootstrap", draws=1999)
    assert abs(test.p_value - stats.norm.sf(1.3)) < 4 * test.mc_error


@pytest.mark.slow
def test_one_component_against_two(faithful_fit, table):
    test = ll.lr_test(faithful_fit, ll.fit(ll.Normal(), table("faithful")["waiting"]), draws=19)
    assert (test.method, test.p_value) == ("bootstrap", 1 / 20)


@pytest.mark.parametrize("statistic", ["ad", "ks", "cvm"])
def test_goodness_of_fit_matches_scipy(statistic, rng):
    y = rng.gamma(9, size=40)
    ours = ll.goodness_of_fit(ll.fit(ll.Normal(), y), statistic=statistic, draws=3999)
    fitted = {"loc": y.mean(), "scale": y.std()}
    given = stats.goodness_of_fit(
        stats.norm, y, known_params=fitted, statistic=statistic, n_mc_samples=1, rng=0
    )
    assert_allclose(ours.statistic, given.statistic)
    refitted = stats.goodness_of_fit(stats.norm, y, statistic=statistic, rng=0)
    assert abs(ours.p_value - refitted.pvalue) < 0.04


@pytest.mark.parametrize(
    ("truth", "statistic"),
    [(ll.Gamma(2, 1), "ad"), (ll.Normal(0, 1), "ks"), (ll.Poisson(3), "chi2")],
)
def test_p_values_are_uniform_under_the_null(truth, statistic):
    samples = truth.simulate((150, 60), random_seed=0)
    p_values = [
        ll.goodness_of_fit(
            ll.fit(type(truth)(), y), statistic=statistic, draws=99, random_seed=i
        ).p_value
        for i, y in enumerate(samples)
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.001


def test_information_matrix_test_tells_wrong_from_right(rng):
    assert ll.information_matrix_test(ll.fit(ll.Normal(), rng.normal(size=200))).p_value > 0.001
    assert (
        ll.information_matrix_test(ll.fit(ll.Normal(), rng.exponential(size=200))).p_value == 0.001
    )


def test_quantile_residuals(line, logistic):
    fit, design, y = line
    expected = (y - design @ fit.estimate["beta"].values) / fit.estimate["sigma"].item()
    assert_allclose(ll.residuals(fit)["y"], expected, atol=1e-9)
    randomised = ll.residuals(logistic[0])["y"]
    assert randomised.dims == ("patient",)
    assert stats.kstest(randomised, "norm").pvalue > 0.001


def test_compare(servings, gamma_fit):
    table = ll.compare({"normal": ll.fit(ll.Normal(), servings[::-1]), "gamma": gamma_fit})
    aic = 4 - 2 * stats.norm.logpdf(servings, servings.mean(), servings.std()).sum()
    assert table.index.tolist() == ["gamma", "normal"]
    assert_allclose(table.loc["normal", ["aic", "aicc"]].astype(float), [aic, aic + 12 / 251])
    assert_allclose(table["weight_aic"]["normal"], 1 / (1 + np.exp((aic - gamma_fit.aic) / 2)))
    with pytest.raises(ll.DataError, match="same data"):
        ll.compare([gamma_fit, ll.fit(ll.Normal(), np.log(servings))])


def test_residuals_keep_their_size_in_both_tails():
    y = np.array([-20.0, 0, 0, 20])
    assert_allclose(ll.residuals(ll.fit(ll.Normal(sigma=1), y))["y"], y, atol=1e-9)


def test_counts_far_from_the_model_are_rejected_and_not_refused():
    assert ll.goodness_of_fit(ll.fit(ll.Poisson(), [0] * 12 + [100] * 2)).p_value < 0.01


def count_regression(x, y):
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Flat("a") + pm.Flat("b") * x), observed=y)
        return ll.fit()


def test_regressions_are_tested_for_dispersion_and_for_their_mean(rng):
    x = np.linspace(-1, 1, 60)
    scattered = rng.negative_binomial(4, 4 / (4 + np.exp(3 + x)))
    curved = rng.poisson(np.exp(1 + x + 1.5 * x**2))
    tests = [ll.goodness_of_fit(count_regression(x, y), draws=499) for y in (scattered, curved)]
    assert max(test.p_value for test in tests) < 0.01
    assert "the mean along" in tests[1].note


def test_smooth_test_holds_its_level(rng):
    sigma = np.linspace(1, 3, 25)
    fits = (ll.fit(ll.Normal(sigma=sigma), rng.normal(0, sigma)) for _ in range(100))
    tests = [ll.goodness_of_fit(fit, draws=99, random_seed=i) for i, fit in enumerate(fits)]
    assert tests[0].name.startswith("Smooth")
    assert stats.kstest([test.p_value for test in tests], "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("truth", "record"),
    [
        (ll.Normal(0, 1), lambda y: 0.25 + np.round(y * 2) / 2),
        (ll.Exponential(1), lambda y: np.round(y, 1)),
        (ll.LogNormal(3, 1), lambda y: np.array([float(f"{one:.1g}") for one in y])),
    ],
    ids=["halves", "zeros", "one digit"],
)
def test_rounded_data_are_simulated_at_their_resolution(truth, record):
    p_values = [
        ll.goodness_of_fit(ll.fit(type(truth)(), record(y)), draws=99, random_seed=i).p_value
        for i, y in enumerate(truth.simulate((40, 250), random_seed=0))
    ]
    assert np.sum(np.array(p_values) <= 0.05) <= stats.binom.isf(0.001, 40, 0.05)


def test_rounding_does_not_hide_misfit(rng):
    assert (
        ll.goodness_of_fit(ll.fit(ll.Exponential(), rng.gamma(2, size=300).round(1))).p_value < 0.01
    )


@pytest.mark.slow
def test_comparisons_need_the_same_truncation_and_bins(servings, gamma_fit):
    with pytest.raises(ll.DataError, match="truncation"):
        ll.lr_test(gamma_fit, ll.fit(ll.Exponential(), servings, truncation=(5, None)))
    # A gamma has no mass below zero, so that bound makes no difference.
    assert len(ll.compare([gamma_fit, ll.fit(ll.Normal(), servings, truncation=(0, None))])) == 2
    bins = [ll.Intervals(servings[:9] - half, servings[:9] + half) for half in (1, 2)]
    with pytest.raises(ll.DataError, match="bins"):
        ll.compare([ll.fit(ll.Exponential(), one) for one in bins])
    with pm.Model(), pytest.raises(ll.DataError, match="censoring"):
        pm.Censored("y", pm.Exponential.dist(pm.HalfFlat("lam")), None, 200, observed=servings)
        ll.compare([gamma_fit, ll.fit()])
