"""Counts whose extra dispersion vanishes, against finite products and the limiting models."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.likelihood.graphs import evaluate, snapshot
from likelihoodlab.likelihood.reading.gamma_ratios import log_rising_factorial
from likelihoodlab.likelihood.reading.overdispersed_counts import negative_binomial_logcdf

COUNTS = np.repeat([3, 4, 5], [36, 23, 37])


@pytest.mark.parametrize("a", [1e-8, 0.7, 49.9, 50.1, 1e4, 1e15])
def test_the_rising_factorial_is_its_product(a):
    counts, base = np.array([0, 1, 7, 400]), pt.dscalar()
    [found] = evaluate(snapshot([log_rising_factorial(base, counts)], {}), {base: np.array(a)})
    assert_allclose(found, [np.log(a + np.arange(k)).sum() for k in counts], rtol=1e-13)


def profile_limits(log_likelihood, least, most, ci_prob):
    best = optimize.minimize_scalar(
        lambda x: -log_likelihood(x), bounds=(least, most), options={"xatol": 1e-10}
    )
    floor = -best.fun - stats.chi2.ppf(ci_prob, 1) / 2
    return [
        optimize.brentq(lambda x: log_likelihood(x) - floor, end, best.x) for end in (least, most)
    ]


def cancelling(y, mu, alpha):
    ways = special.gammaln(y + alpha) - special.gammaln(alpha)
    return ways + alpha * np.log(alpha / (alpha + mu)) + y * np.log(mu / (alpha + mu))


@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize(
    ("model", "name", "limit", "most"),
    [
        (ll.BetaBinomial(k=10), "p", lambda y, p: stats.binom.logpmf(y, 10, p), 0.9),
        (ll.NegativeBinomial(), "mu", stats.poisson.logpmf, 9),
        (ll.family(cancelling, mu=(0, np.inf), alpha=(0, np.inf))(), "mu", stats.poisson.logpmf, 9),
    ],
)
def test_the_other_parameter_has_the_interval_of_the_limit(model, name, limit, most, copies):
    y = np.tile(COUNTS, copies)
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(model, y)
    assert fit.status == "no_maximum"
    for ci_prob in (0.68, 0.9, 0.95, 0.99):
        found = ll.interval(fit, method="profile", var_names=name, ci_prob=ci_prob)[name]
        expected = profile_limits(lambda x: limit(y, x).sum(), 0.1, most, ci_prob)
        assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
@pytest.mark.parametrize("least", [1, 3])
def test_a_truncated_negative_binomial_tends_to_the_truncated_poisson(least):
    with pm.Model():
        counts = pm.NegativeBinomial.dist(mu=pm.HalfFlat("mu"), alpha=pm.HalfFlat("alpha"))
        pm.Truncated("y", counts, lower=least, observed=COUNTS)
        fit = ll.fit()

    def height(counts):
        return np.sum(counts.logpmf(COUNTS) - counts.logsf(least - 1))

    def profile(mu):
        """At a low mean, some extra dispersion fits better than none."""
        best = optimize.minimize_scalar(
            lambda spread: -height(stats.nbinom(1 / spread, 1 / (1 + spread * mu))),
            bounds=(1e-4, 5),
        )
        return max(-best.fun, height(stats.poisson(mu)))

    found = ll.interval(fit, method="profile", var_names="mu")["mu"]
    assert_allclose(found, profile_limits(profile, 0.1, 9, 0.95), rtol=1e-4)


def test_the_beta_binomial_takes_random_effects():
    rng, groups = np.random.default_rng(0), np.arange(400) % 20
    chance = special.expit(rng.normal(0, 0.7, 20))[groups]
    y = rng.binomial(30, rng.beta(6 * chance, 6 * (1 - chance)))
    fit = ll.fit(ll.BetaBinomial(k=30, p="~ (1 | g)"), y, covariates={"g": groups})
    assert abs(fit.estimate["nu"] - 6) < 4 * ll.standard_error(fit)["nu"]


@pytest.mark.slow
@pytest.mark.parametrize("is_censored", [False, True])
def test_a_cut_negative_binomial_tends_to_the_poisson(rng, is_censored):
    y = rng.binomial(14, 0.35, 90)
    y, kind = (np.minimum(y, 7), pm.Censored) if is_censored else (y[y <= 7], pm.Truncated)
    with pm.Model(), pytest.warns(ll.FitWarning):
        counts = pm.NegativeBinomial.dist(pm.HalfNormal("mu", 9), pm.HalfNormal("alpha", 9))
        kind("y", counts, lower=None, upper=7, observed=y)
        fit = ll.fit()

    def loss(mu):
        logs = stats.poisson.logpmf(y, mu)
        if is_censored:
            return -np.where(y < 7, logs, stats.poisson.logsf(6, mu)).sum()
        return -np.sum(logs - stats.poisson.logcdf(7, mu))

    best = optimize.minimize_scalar(loss, bounds=(1, 9))
    assert (fit.status, fit.estimate["alpha"]) == ("no_maximum", np.inf)
    assert_allclose([fit.estimate["mu"], fit.log_likelihood], [best.x, -best.fun], rtol=1e-5)


def test_the_negative_binomial_cdf_keeps_its_digits_as_its_formula_changes():
    n, y = np.geomspace(1e2, 1e6, 30)[:, None], np.array([1, 4, 9, 25])
    rest = 6 / (n + 6)
    graph = negative_binomial_logcdf(None, pt.as_tensor(y), None, None, n, 1 - pt.as_tensor(rest))
    [found] = evaluate(snapshot([graph], {}), {})
    assert_allclose(-np.expm1(found), special.betainc(y + 1, n, rest), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
@pytest.mark.parametrize("has_groups", [False, True])
def test_counts_at_the_poisson_limit_are_fitted_and_drawn_as_poisson(has_groups):
    y = np.resize([2, 3, 3, 4, 5], 100)
    if has_groups:
        rows = {"g": np.arange(100) // 5}
        fit = ll.fit(ll.NegativeBinomial(mu="~ 1 + (1 | g)"), y, covariates=rows)
    else:
        with pm.Model():
            pm.NegativeBinomial("y", mu=pm.HalfFlat("mu"), alpha=pm.HalfFlat("alpha"), observed=y)
            fit = ll.fit()
    assert fit.status == "no_maximum"
    assert_allclose(fit.log_likelihood, stats.poisson.logpmf(y, y.mean()).sum(), atol=1e-8)
    [drawn] = ll.simulate(fit, draws=100, random_seed=0).data_vars.values()
    # These are over four standard errors of the mean and the variance of 10,000 counts.
    assert abs(drawn.mean() - y.mean()) < 0.08 and abs(drawn.var() - y.mean()) < 0.22


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_level_with_no_failures_leaves_the_beta_binomial_of_the_others(link):
    y = np.repeat([0, 2, 3, 7, 9], 4)
    model = ll.BetaBinomial(k=10, p=ll.Formula("~ full", link=link))
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(model, np.r_[y, [10] * 5], covariates={"full": np.arange(25) >= 20})
    best = optimize.minimize(lambda t: -stats.betabinom.logpmf(y, 10, *np.exp(t)).sum(), [0, 0])
    assert fit.estimate["p_coef"][1] == np.inf and fit.solution.is_on_face[0]
    assert_allclose(fit.log_likelihood, -best.fun, rtol=1e-9)
    assert_allclose(fit.estimate["nu"], np.exp(best.x).sum(), rtol=1e-4)
