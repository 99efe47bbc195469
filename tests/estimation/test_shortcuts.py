"""Fits that theory settles with no search, and the nearby ones that it must not."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll


def logistic(design, y, link=lambda beta: beta):
    with pm.Model():
        pm.Bernoulli("y", logit_p=design @ link(pm.Flat("beta", shape=design.shape[1])), observed=y)
        return ll.fit()


@pytest.mark.parametrize("shape", [0.05, 1.5, 300])
def test_weibull_solves_its_profile_equation(shape, rng):
    y = 7 * rng.weibull(shape, 40)
    logs = np.log(y / y.max())

    def score(alpha):
        return 1 / alpha + logs.mean() - special.softmax(alpha * logs) @ logs

    assert_allclose(ll.fit(ll.Weibull(), y).estimate["alpha"], optimize.brentq(score, 1e-3, 1e4))


def test_only_a_linear_predictor_spares_the_search(rng):
    design, y = rng.normal(size=(60, 2)), rng.integers(2, size=60)
    fit = logistic(design, y)
    assert fit.diagnostics.route == "known starts"
    assert_allclose(fit.estimate["beta"], sm.Logit(y, design).fit(disp=0).params, rtol=1e-7)
    assert logistic(design, y, pm.math.sinh).diagnostics.route == "multistart search"


def test_few_probes_of_a_large_model_still_find_separation(rng, monkeypatch):
    monkeypatch.setattr("likelihoodlab.solvers.problem._LARGE", 0)
    design, y = rng.normal(size=(200, 8)), rng.integers(2, size=200)
    expected = sm.Logit(y, design).fit(disp=0).params
    assert_allclose(logistic(design, y).estimate["beta"], expected, rtol=1e-6)
    design[:, 3] = (np.arange(200) < 10) * y
    with pytest.warns(ll.FitWarning):
        assert np.isposinf(logistic(design, y).estimate["beta"]).values.tolist().index(True) == 3


def test_student_t_finds_a_tight_cluster(rng):
    y = rng.standard_t(4, 120)
    fit = ll.fit(ll.StudentT(), y)
    assert fit.diagnostics.route == "known starts"
    assert_allclose(fit.log_likelihood, stats.t.logpdf(y, *stats.t.fit(y)).sum(), atol=1e-5)
    y[:50] /= 1000
    narrow = stats.t.fit(y, 0.3, loc=0, scale=1e-3)
    assert ll.fit(ll.StudentT(), y).log_likelihood > stats.t.logpdf(y, *narrow).sum() - 1e-6


def test_the_search_of_a_mixture_finds_broad_and_narrow_components(rng):
    model, y = ll.Mixture([ll.Normal(), ll.Normal()]), rng.normal(np.repeat([5.0, 0], [350, 250]))
    fit = ll.fit(model, y)
    assert fit.status == "local"

    def loss(x):
        parts = [x[0], 1 - x[0]] * stats.norm.pdf(y[:, None], x[1:3], x[3:])
        return -np.log(parts.sum(axis=1)).sum()

    expected = optimize.minimize(loss, [0.4, 0, 5, 1, 1], method="Nelder-Mead", tol=1e-7).x
    found = [
        fit.estimate["w"][0],
        *(fit.estimate[k] for k in ("mu_0", "mu_1", "sigma_0", "sigma_1")),
    ]
    assert_allclose(found, expected, atol=1e-4)
    y[:30] = rng.normal(4.5, 1e-7, 30)
    assert_allclose(ll.fit(model, y).estimate["sigma_1"], y[:30].std(), rtol=1e-3)


def test_large_terms_cancel_in_the_deviance_of_a_closed_form(rng):
    y = rng.poisson(10, 20)
    test = ll.lr_test(ll.fit(ll.Binomial(k=10**12), y), {"p": 9e-12}, method="asymptotic")
    expected = 2 * np.sum(stats.poisson.logpmf(y, y.mean()) - stats.poisson.logpmf(y, 9))
    assert_allclose(test.statistic, expected, atol=1e-3)


def test_a_few_counts_are_searched_for_the_poisson_limit():
    y = np.array([0, 1, 1, 0, 0, 0, 0, 2, 2, 0, 1, 45])
    x = np.array([-1.2, -0.04, -5.81, -0.67, -0.42, 0.47, -0.54, 0.21, 0.66, -2.19, -0.66, 2.44])
    with pytest.warns(ll.FitWarning, match="alpha -> inf"):
        fit = ll.fit(ll.NegativeBinomial(mu="~ x"), y, covariates={"x": x})

    def loss(b):
        return -stats.poisson.logpmf(y, np.exp(b[0] + b[1] * x)).sum()

    assert_allclose(fit.log_likelihood, -optimize.minimize(loss, [0, 1]).fun, atol=1e-4)
