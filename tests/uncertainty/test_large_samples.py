"""Work is in proportion to the problem, and the answers are still those of other software."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.effort import counting

N = 20_000


@pytest.fixture(scope="module")
def survey():
    """A logistic regression of simulated data: its fit, design matrix and outcomes."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(N, 3)), columns=[*"abc"])
    design = sm.add_constant(rows.to_numpy())
    y = 1.0 * (rng.random(N) < special.expit(design @ [0.02, 1.5, 0.3, 0.0]))
    return ll.fit(ll.Bernoulli(p="~ a + b + c"), y, covariates=rows), design, y


def deviance_with(design, y, k, value):
    def height(columns, offset=None):
        return sm.GLM(y, columns, sm.families.Binomial(), offset=offset).fit(tol=1e-12).llf

    return 2 * (height(design) - height(np.delete(design, k, 1), value * design[:, k]))


def test_a_table_needs_no_search_and_agrees_with_refits(survey):
    fit, design, y = survey
    with counting() as work:
        table = ll.coefficient_table(fit)
    assert not work["iterations"] and set(table["method"]) == {"profile"}
    for k, row in enumerate(table.itertuples()):
        ends = [deviance_with(design, y, k, end) for end in (row.lower, row.upper)]
        assert_allclose(ends, stats.chi2.ppf(0.95, 1), atol=1e-5)
        assert_allclose(row.p_value, stats.chi2.sf(deviance_with(design, y, k, 0), 1), rtol=1e-4)


def test_a_prediction_has_the_interval_of_its_linear_predictor(survey):
    fit, design, y = survey
    found = ll.interval(ll.predict(fit, {"a": [0.5], "b": [0.0], "c": [0.0]}))["mean"].values[0]
    centred = design - [0, 0.5, 0, 0]
    ends = [deviance_with(centred, y, 0, end) for end in special.logit(found)]
    assert_allclose(ends, stats.chi2.ppf(0.95, 1), atol=1e-4)


@pytest.mark.slow
def test_the_greater_of_two_parameters_takes_the_further_branch(rng):
    y = rng.normal(size=N // 2)
    level = np.repeat(["a", "b"], [N // 2, N // 20])
    # The smaller group's mean is just the lower one, and so has the higher upper limit.
    y = np.r_[y - y.mean(), np.resize([-1.0, 1.0], N // 20) - 0.005]
    fit = ll.fit(ll.Normal(mu="~ 0 + g", sigma=1), y, covariates={"g": level})
    greater = ll.derive(fit, top=lambda mu_coef: np.max(mu_coef))
    upper = ll.interval(greater, var_names="top", method="profile")["top"].values[1]
    assert_allclose(upper, -0.005 + stats.norm.ppf(0.975) / np.sqrt(N // 20), rtol=1e-3)


def test_a_new_observation_needs_no_refits(rng):
    fit = ll.fit(ll.Logistic(mu="~ x"), rng.logistic(size=N), covariates={"x": rng.normal(size=N)})
    with counting() as work:
        found = ll.prediction_interval(fit, {"x": [0.0]})["observation"].values[0]
    mu, s = fit.estimate["mu_coef"].values[0], float(fit.estimate["s"])
    assert_allclose(found, stats.logistic(mu, s).interval(0.95), rtol=5e-3)
    assert work["effort"] < 1e6


def test_a_negative_binomial_regression_needs_three_starts(rng):
    x = rng.normal(size=200)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + x / 2)))
    fit = ll.fit(ll.NegativeBinomial(mu="~ x"), y, covariates={"x": x})
    peer = sm.NegativeBinomial(y, sm.add_constant(x)).fit(disp=0, gtol=1e-9)
    assert_allclose(fit.log_likelihood, peer.llf, atol=1e-7)
    assert fit.diagnostics.starts == 3


def test_a_plateau_is_not_a_second_maximum():
    y = np.round(stats.t.ppf((np.arange(60) + 0.5) / 60, 3), 1)
    fit = ll.fit(ll.StudentT(), y)
    peer = optimize.minimize(lambda p: -stats.t.logpdf(y, *p).sum(), [3, 0, 1])
    assert_allclose(fit.log_likelihood, -peer.fun, atol=1e-5)
    # The limit of a normal is close enough in height to count, if it were a maximum.
    assert fit.log_likelihood - stats.norm.logpdf(y, y.mean(), y.std()).sum() < 5
    assert not len(fit.other_maxima)


@pytest.mark.parametrize("seed", [248, 395, 451, 962, 1384, 1868, 2389, 2488])
def test_a_slope_is_profiled_beside_a_dispersion_that_is_barely_finite(seed):
    """These seeds give Poisson counts with just enough overdispersion for an `alpha` over 100."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=400)
    y = rng.poisson(np.exp(0.2 * x))
    fit = ll.fit(ll.NegativeBinomial(mu="y ~ x"), {"x": x, "y": y})

    def loss(free, slope):
        mean, alpha = np.exp(free[0] + slope * x), np.exp(free[1])
        return -stats.nbinom.logpmf(y, alpha, alpha / (alpha + mean)).sum()

    for end in ll.interval(fit, method="profile", var_names="mu_coef")["mu_coef"].values[1]:
        found = optimize.minimize(loss, [0, 3], args=end).fun
        assert_allclose(2 * (fit.log_likelihood + found), stats.chi2.ppf(0.95, 1), atol=1e-3)
