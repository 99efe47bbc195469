"""Likelihoods that rise along narrow, curved ridges, towards limits that SciPy can fit."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import likelihoodlab as ll

pytestmark = pytest.mark.slow
SHARES = (np.arange(30) + 0.5) / 30


def fit_with_no_maximum(*arguments, **options):
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(*arguments, **options)
    assert fit.status == "no_maximum"
    return fit


@pytest.mark.parametrize("xi", [-0.4, -0.2])
def test_truncated_gev_runs_to_the_generalised_pareto(xi):
    # The power crowds the values towards the threshold, where a finite location would thin them.
    y = stats.genpareto.ppf(SHARES**1.2, xi, 5)
    fit, limit = (
        fit_with_no_maximum(ll.GEV(), y, truncation=(5, None)),
        stats.genpareto.fit(y, floc=5),
    )
    assert fit.estimate["mu"] == -np.inf
    assert_allclose(fit.estimate["xi"], limit[0], atol=1e-3)
    assert_allclose(fit.log_likelihood, stats.genpareto.logpdf(y, *limit).sum(), atol=1e-5)


def test_gev_with_few_exact_values_collapses():
    y = np.array([4.1, 4.15, 4.3, 4.8])
    fit = fit_with_no_maximum(ll.GEV(), stats.CensoredData(y, right=[4.9] * 26))
    assert fit.log_likelihood == np.inf


@pytest.mark.parametrize(
    "y",
    [
        [5.72974, 5.75515, 6.32188, 6.33037, 6.49357, 7.3119, 9.12582],
        [5.58035, 5.68111, 5.69073, 6.19245, 6.26853, 6.81695, 7.003],
    ],
)
def test_searches_that_rest_on_a_spike_do_not_hide_the_interior_maximum(y):
    def loss(p):
        gev = stats.genextreme(-p[2], p[0], p[1])
        return len(y) * gev.logsf(5.4453) - gev.logpdf(y).sum()

    expected = optimize.minimize(loss, [5.8, 0.35, 0.8], method="Nelder-Mead", tol=1e-7)
    fit = ll.fit(ll.GEV(), y, truncation=(5.4453, None))
    assert fit.status == "local"
    assert_allclose([fit.estimate[name] for name in ("mu", "sigma", "xi")], expected.x, rtol=1e-4)


def test_profile_of_a_censored_t_follows_its_normal_limit():
    y = stats.norm.ppf(SHARES) * (1 - SHARES**2 / 5)
    data = stats.CensoredData.right_censored(np.fmin(y, 0), y > 0)
    fit = fit_with_no_maximum(ll.StudentT(), data)
    upper = float(ll.interval(fit, method="profile")["mu"][1])

    def loss(p):
        t = stats.t(1 / p[0], upper, p[1])
        return -t.logpdf(y[y <= 0]).sum() - np.sum(y > 0) * t.logsf(0)

    held = optimize.minimize(loss, [0.2, 1], method="Nelder-Mead", bounds=[(1e-7, 5), (0.1, 9)])
    assert_allclose(2 * (fit.log_likelihood + held.fun), stats.chi2.isf(0.05, 1), atol=2e-3)


def test_profile_of_nu_ends_before_the_spike_at_small_nu():
    y, limit = np.array([-2.276, -1.134, -0.951, -0.626, -0.3, -0.135]), -0.064
    fit = fit_with_no_maximum(ll.StudentT(), stats.CensoredData(y, right=[limit] * 9))
    nu = float(ll.interval(fit, method="profile")["nu"][0])

    def loss(p):
        return -stats.t.logpdf(y, nu, *p).sum() - 9 * stats.t.logsf(limit, nu, *p)

    held = optimize.minimize(loss, [0, 0.5], method="Nelder-Mead")
    assert_allclose(2 * (fit.log_likelihood + held.fun), stats.chi2.isf(0.05, 1), atol=2e-3)


def test_censored_t_with_light_tails_runs_to_the_normal():
    data = stats.CensoredData.right_censored(np.fmin(SHARES, 0.8), SHARES > 0.8)
    fit = fit_with_no_maximum(ll.StudentT(), data)
    assert fit.estimate["nu"] == np.inf
    assert_allclose([fit.estimate["mu"], fit.estimate["sigma"]], stats.norm.fit(data), rtol=1e-3)

    # Sixty scales out, the tail area underflows.
    at = {"nu": 1e4, "mu": 0.2, "sigma": 0.01}
    height = stats.t.logpdf(60, 1e4)
    ratio = integrate.quad(lambda t: np.exp(stats.t.logpdf(t, 1e4) - height), 60, 70)[0]
    found = ll.log_likelihood(fit, at=at, pointwise=True)["y"][-1]
    assert_allclose(found, height + np.log(ratio), rtol=1e-9)


def test_truncated_t_has_no_end_where_the_exponential_fits():
    y = stats.expon.ppf(SHARES**0.85)
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(ll.StudentT(), y, truncation=(0, None))
    # The exponential is the limit of a remote location, and is within the cut-off.
    assert fit.log_likelihood - stats.expon.logpdf(y, 0, y.mean()).sum() < 1.9
    limits = ll.interval(fit, method="profile")
    assert (limits["mu"][0], limits["sigma"][1]) == (-np.inf, np.inf)


def test_a_branch_with_no_slope_is_not_a_second_maximum():
    y = stats.genextreme.ppf(SHARES, -0.05, 4, 0.2)
    with pm.Model():
        sigma, xi = pm.HalfFlat("sigma"), pm.Flat("xi")
        z = (y - pm.Flat("mu")) / sigma
        h = pm.math.switch(pm.math.eq(xi, 0), z, pm.math.log(1 + xi * z) / xi)
        pm.Potential("y", -pm.math.log(sigma) - (1 + xi) * h - pm.math.exp(-h))
        fit = ll.fit()
    assert_allclose(fit.estimate["xi"], -stats.genextreme.fit(y)[0], atol=1e-3)
    assert not len(fit.other_maxima)
