"""Intervals of predictions under separation, against profiles that SciPy works out."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll

pytestmark = pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
CUT_OFF = stats.chi2.ppf(0.95, 1)


@pytest.mark.parametrize(("link", "shape"), [("logit", stats.logistic), ("probit", stats.norm)])
def test_probabilities_under_complete_separation(link, shape):
    x = np.random.default_rng(0).normal(size=30)
    y, gap = 1 * (x > 0), (x[x > 0].min() + x[x < 0].max()) / 2
    fit = ll.fit(ll.Bernoulli(p=ll.Formula("y ~ x", link=link)), pd.DataFrame({"x": x, "y": y}))
    found = ll.predict(fit, {"x": [-0.3, gap, 0.3, 3.0]}, own=lambda p: p)
    limits = ll.interval(found, method="profile")["own"].values

    def end(at):
        def deviance(eta):
            def loss(log_slope):
                return -2 * shape.logcdf((2 * y - 1) * (eta + np.exp(log_slope) * (x - at))).sum()

            return optimize.minimize_scalar(loss, bounds=(-2, 8), method="bounded").fun

        return shape.cdf(optimize.brentq(lambda eta: deviance(eta) - CUT_OFF, -9, 9))

    assert_allclose(limits, [[0, end(-0.3)], [0, 1], [end(0.3), 1], [1, 1]], atol=1e-5)
    # A function that is worked out from the coefficients has no predictor to go by.
    by_hand = ll.derive(fit, p=lambda p_coef: special.expit(p_coef[0] + gap * p_coef[1]))
    assert_allclose(ll.interval(by_hand, var_names="p", method="profile")["p"], [0, 1], atol=1e-5)


@pytest.mark.parametrize("seed", range(46, 51))
def test_the_difference_from_an_empty_level_takes_the_further_of_two_branches(seed):
    rng = np.random.default_rng(seed)
    g, x = rng.integers(0, 3, 30), rng.normal(size=(30, 2))
    x -= x.mean(axis=0)
    y = (g > 0) * (rng.logistic(size=30) < np.array([0, -1, -0.5])[g] + x @ [1.95, 1.2])
    rows = pd.DataFrame({"g": np.array(list("abc"))[g], "x": x[:, 0], "w": x[:, 1], "y": 1 * y})
    fit = ll.fit(ll.Bernoulli(p="y ~ g + x + w"), rows)
    pairs = ll.contrasts(ll.marginal_means(fit, "g"), "g")
    upper = ll.interval(pairs, method="profile")["mean_difference"].values[0, 1]

    def loss(free, difference):
        least = special.expit(free[0])
        levels = special.logit([least + max(difference, 0), least - min(difference, 0)])
        eta = np.append(levels, free[1])[g] + x @ free[2:]
        return np.nan_to_num(np.logaddexp(0, np.where(y, -eta, eta)).sum(), nan=1e9)

    @np.errstate(all="ignore")
    def deviance(at):
        found = [optimize.minimize(loss, [a, 0, 1, 1], args=at).fun for a in (-2, -4, -30)]
        return 2 * (fit.log_likelihood + min(found))

    assert deviance(upper - 1e-3) < CUT_OFF < deviance(upper + 1e-3)


def test_a_function_is_followed_around_a_second_maximum():
    y = np.array([-4.1, -3.9, -3.6, 3.5, 3.9, 4.0, 4.3])
    with pm.Model():
        pm.Cauchy("y", pm.Flat("a"), 0.5, observed=y)
        pm.Normal("z", pm.Flat("b"), 6, observed=[0.0])
        fit = ll.derive(ll.fit(), total=lambda a, b: a + b)
    a = np.linspace(-8, 8, 100_001)
    deviance = 2 * (fit.log_likelihood - stats.norm.logpdf(0, 0, 6))
    left = stats.chi2.ppf(0.9999, 1) - deviance + 2 * stats.cauchy.logpdf(y[:, None], a, 0.5).sum(0)
    reach = 6 * np.sqrt(np.where(left > 0, left, np.nan))
    found = ll.interval(fit, var_names="total", method="profile", ci_prob=0.9999)["total"]
    assert len(fit.other_maxima)
    assert_allclose(found, [np.nanmin(a - reach), np.nanmax(a + reach)], atol=1e-3)
    at_null = 2 * stats.cauchy.logpdf(y[:, None], a, 0.5).sum(0) - ((a + 20) / 6) ** 2
    test = ll.lr_test(fit, {"total": -20}, method="asymptotic")
    assert_allclose(test.statistic, deviance - at_null.max(), atol=1e-3)


def test_the_mean_of_a_t_is_its_centre_however_heavy_the_tails():
    y = stats.cauchy.rvs(2, size=30, random_state=0)
    with pm.Model():
        pm.StudentT("y", nu=pm.HalfFlat("nu"), mu=pm.Flat("mu"), sigma=1, observed=y)
        by_hand = ll.fit()
    for fit in ll.fit(ll.StudentT(sigma=1), y), by_hand:
        limits = ll.interval(fit, method="profile")
        assert limits["nu"][0] < 1
        means = ll.interval(ll.predict(fit), method="profile")["mean"]
        assert_allclose(means[0], limits["mu"], atol=1e-3)
