"""r*, and the tests that agree with it, against exact distributions on simulated data."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll

Y = np.array([4.1, 5.2, 6.3, 4.4, 5.9, 5.0, 4.8, 5.5, 3.9, 6.1])
Z = stats.norm.isf(0.025)


def test_normal_sample_has_the_limits_of_the_closed_form():
    """Barndorff-Nielsen's r* for a normal mean and for its standard deviation."""
    n, fit = len(Y), ll.fit(ll.Normal(), Y)

    def of_mean(t):
        r = np.sqrt(n * np.log1p(t**2))
        return r + np.log(np.sqrt(n) * t / (1 + t**2) / r) / r - Z

    def of_sigma(ratio, side):
        r = side * np.sqrt(n * (ratio**-2 - 1 + 2 * np.log(ratio)))
        return r + np.log(np.sqrt(n / 2) * (ratio**-2 - 1) / ratio / r) / r - side * Z

    found = ll.interval(fit, method="rstar")
    half = Y.std() * optimize.brentq(of_mean, 0.1, 5)
    assert_allclose(found["mu"], Y.mean() + np.array([-half, half]), rtol=1e-6)
    ratios = optimize.brentq(of_sigma, 0.3, 0.99, 1), optimize.brentq(of_sigma, 1.1, 5, -1)
    assert_allclose(found["sigma"] / Y.std(), ratios, rtol=1e-5)


def test_curved_function_agrees_with_the_noncentral_t():
    fit = ll.derive(ll.fit(ll.Normal(), Y), ratio=lambda mu, sigma: mu / sigma)
    found = ll.interval(fit, var_names="ratio")
    t = Y.mean() / stats.sem(Y)
    assert found.attrs["method"] == "rstar"
    assert_allclose(stats.nct.sf(t, 9, found["ratio"] * np.sqrt(10)), [0.025, 0.975], atol=0.002)


def test_interval_at_a_low_level_passes_through_the_estimate():
    found = ll.interval(ll.fit(ll.Exponential(), Y), method="rstar", ci_prob=0.1)["lam"]
    assert_allclose(found, stats.gamma.ppf([0.45, 0.55], 10) / Y.sum(), rtol=1e-3)


def test_band_of_probabilities_needs_no_seed_and_is_invariant(logistic):
    fit, design, _ = logistic
    rows = design[:40]
    fit = ll.derive(
        fit, band=lambda beta: special.expit(rows @ beta), logit=lambda beta: rows @ beta
    )
    one, other = (
        ll.interval(fit, method="rstar", var_names=["band", "logit"], random_seed=s) for s in (1, 2)
    )
    assert_allclose(special.logit(one["band"]), other["logit"], atol=1e-6)


def test_many_short_series_cover():
    y = xr.DataArray(ll.Gamma(2, 1).simulate((1000, 5), random_seed=0), dims=("site", "year"))
    found = ll.interval(ll.fit(ll.Gamma(), y, dim="year"), var_names="alpha")["alpha"]
    assert abs(np.mean((found[:, 0] < 2) & (found[:, 1] > 2)) - 0.95) < 3 * np.sqrt(
        0.05 * 0.95 / 1000
    )


def test_second_branch_of_a_function_is_not_missed():
    with pm.Model():
        pm.Normal("a", pm.Flat("first"), 0.1, observed=[1.0])
        pm.Normal("b", pm.Flat("second"), 1.0, observed=[0.5])
        fit = ll.derive(ll.fit(), top=lambda first, second: np.maximum(first, second))
    assert_allclose(ll.interval(fit, method="profile")["top"][1], 0.5 + Z, rtol=1e-4)


def test_exact_tests():
    y = Y[:5]
    test = ll.lr_test(ll.fit(ll.Normal(), y), {"mu": 4.3})
    assert test.method == "exact"
    assert_allclose(test.p_value, stats.ttest_1samp(y, 4.3).pvalue)
    assert_allclose(test.z, stats.norm.isf(test.p_value / 2))
    assert ll.lr_test(ll.fit(ll.Normal(), y), ll.fit(ll.Normal(mu=4.3), y)) == test


def test_test_at_the_end_of_the_default_interval_has_its_level():
    fit = ll.fit(ll.Weibull(), Y)
    for end, z in zip(ll.interval(fit)["alpha"].values, (Z, -Z), strict=True):
        assert_allclose(ll.lr_test(fit, {"alpha": end}).z, z, rtol=1e-4)


def test_regression_tests_agree_with_t_and_f(rng):
    design, y = rng.normal(size=(20, 8)), rng.normal(size=20)
    y += design[:, 0] / 2
    with pm.Model():
        pm.Normal("y", design @ pm.Flat("b", shape=8), pm.HalfFlat("sigma"), observed=y)
        fit = ll.fit()
    peer = sm.OLS(y, design).fit()
    found = ll.interval(ll.derive(fit, total=lambda b: b.sum()))
    assert_allclose(found["b"], peer.conf_int())
    assert_allclose(found["total"], peer.t_test(np.ones(8)).conf_int()[0])
    assert_allclose(found["sigma"], np.sqrt(peer.ssr / stats.chi2.ppf([0.975, 0.025], 12)))
    null, exact = {f"b[{k}]": 0 for k in range(4)}, peer.f_test(np.eye(8)[:4]).pvalue
    assert_allclose(ll.lr_test(fit, null).p_value, exact)
    corrected = ll.lr_test(fit, null, method="bartlett")
    assert abs(corrected.p_value - exact) < 4 * corrected.mc_error


def test_boundary_gets_half_the_p_value_without_simulation(rng):
    y = rng.negative_binomial(8, 0.7, 80)

    def fit(extra):
        with pm.Model():
            mu = pm.HalfFlat("mu")
            counts = (
                pm.NegativeBinomial.dist(mu, pm.HalfFlat("alpha")) if extra else pm.Poisson.dist(mu)
            )
            pm.Potential("counts", pm.logp(counts, y))
            return ll.fit()

    for pair in (
        (fit(True), fit(False)),
        (ll.fit(ll.NegativeBinomial(), y), ll.fit(ll.Poisson(), y)),
    ):
        test = ll.lr_test(*pair)
        assert test.method == "boundary"
        assert_allclose(test.p_value, stats.chi2.sf(test.statistic, 1) / 2)


@pytest.mark.parametrize("small", [ll.Exponential(), ll.Gamma(alpha=3), ll.Normal(sigma=1)])
def test_models_that_are_not_nested_are_refused(small):
    with pytest.raises(ll.ModelError, match="not a special case of LogNormal"):
        ll.lr_test(ll.fit(ll.LogNormal(), Y), ll.fit(small, Y))


@pytest.mark.slow
def test_default_that_would_run_away_says_so():
    fit = ll.fit(ll.Weibull(), ll.Intervals([1.0, 2.5, 3.0], [2.0, 4.0, 6.0]))
    with pytest.warns(ll.FitWarning, match="calibrating it is slow"):
        found = ll.interval(fit)
    assert found["beta"][0] < fit.estimate["beta"] < found["beta"][1]


def test_events_of_a_censored_model_are_counted(rng):
    y = np.minimum(rng.exponential(10, 300), 0.2)
    with pm.Model():
        pm.Censored("y", pm.Exponential.dist(pm.HalfFlat("lam")), None, 0.2, observed=y)
        assert ll.interval(ll.fit()).attrs["method"] != "profile"


def test_exact_inference_counts_entries_and_ignores_a_bound_on_the_scale(rng):
    y = rng.normal(3, 0.5, size=(4, 3))
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), pm.Uniform("sigma", 0, 1.2), observed=y)
        fit = ll.fit()
    expected = stats.ttest_1samp(y.ravel(), 0)
    assert_allclose(ll.interval(fit, var_names="mu")["mu"], expected.confidence_interval())
    assert_allclose(ll.lr_test(fit, {"mu": 0}).p_value, expected.pvalue, rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-7, 1e5])
def test_added_variances_are_no_linear_model_in_any_units(unit):
    y, errors = unit * np.array([[3, 9, -1, 12, 4, 20, 6, -8], [1, 1.5, 2, 3, 5, 8, 1.2, 6]])
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), (pm.HalfFlat("tau") ** 2 + errors**2) ** 0.5, observed=y)
        fit = ll.fit()
    with pytest.raises(ll.ModelError, match="No exact interval"):
        ll.interval(fit, method="exact")


def test_a_function_is_linear_only_if_it_is_so_in_every_series(rng):
    noise = rng.normal(size=8)
    y = xr.DataArray(noise - noise.mean() + np.array([[1e3], [0.01]]), dims=("series", "row"))
    fit = ll.fit(ll.Normal(), y, dim="row")
    fit = ll.derive(fit, double=lambda mu: 2 * mu, size=lambda mu: np.abs(mu))
    found = ll.interval(fit)
    # Student's interval would reach below zero in the second series.
    assert found["size"].min() >= 0
    expected = stats.ttest_1samp(2 * y, 0, axis=1).confidence_interval()
    assert_allclose(found["double"].transpose("ci_bound", ...), expected, rtol=1e-7)


@pytest.mark.slow
def test_a_large_adjustment_is_doubted(rng):
    design = rng.normal(size=(12, 8))
    with pm.Model():
        pm.Normal("y", design @ pm.Flat("b", shape=8), pm.HalfFlat("s"), observed=design[::-1, 0])
        fit = ll.fit()
    with pytest.warns(ll.FitWarning, match="too large to trust"):
        ll.interval(fit, method="rstar", var_names="s")


def test_a_calibrated_end_holds_its_level_when_samples_from_the_estimate_are_often_separated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(24, 3))
    y, others = 1 * (rng.logistic(size=24) < 1.6 * x[:, 0]), sm.add_constant(x[:, 1:])
    fit = ll.fit(ll.Bernoulli(p="y ~ a + b + c"), dict(zip("abcy", [*x.T, y], strict=True)))
    lower = ll.interval(fit, method="calibrated", var_names="p_coef[a]").to_array().values[0, 0]

    def maxima(samples, design, offset):
        """By Newton's method, with a slight ridge that keeps separated samples finite."""
        beta, ridge = np.zeros((len(samples), design.shape[1])), 1e-6 * np.eye(design.shape[1])
        for _ in range(40):
            p = special.expit(offset + beta @ design.T)
            information = (design.T * (p * (1 - p))[:, None]) @ design + ridge
            score = (samples - p) @ design - beta @ ridge
            step = np.linalg.solve(information, score[:, :, None])[:, :, 0]
            beta += step / np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / 2, 1)
        eta = offset + beta @ design.T
        return beta, eta, special.log_expit(np.where(samples, eta, -eta)).sum(axis=1)

    [eta] = maxima(y[None], others, lower * x[:, 0])[1]
    samples = np.vstack([y, rng.logistic(size=(4000, 24)) < eta])
    beta, _, free = maxima(samples, np.column_stack([x[:, 0], others]), 0)
    deviances = 2 * (free - maxima(samples, others, lower * x[:, 0])[2])
    roots = np.sign(beta[:, 0] - lower) * np.sqrt(np.abs(deviances))
    # The error of the interval's own 999 simulations is 0.005.
    assert_allclose(np.mean(roots[1:] >= roots[0]), 0.025, atol=0.015)
