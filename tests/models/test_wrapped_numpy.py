"""Families from SciPy's distributions and from log densities, against closed forms and SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll


def rayleigh(y, sigma):
    return np.log(y / sigma**2) - y**2 / (2 * sigma**2)


Rayleigh = ll.family(rayleigh, sigma=(0, np.inf))


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_log_density_has_its_closed_form_in_any_unit(unit):
    y = np.random.default_rng(0).rayleigh(unit, 200)
    fit, sigma = ll.fit(Rayleigh(), y), np.sqrt(np.mean(y**2) / 2)
    assert_allclose(fit.estimate["sigma"], sigma, rtol=1e-6)
    assert_allclose(ll.standard_error(fit)["sigma"], sigma / np.sqrt(800), rtol=1e-4)
    exact = sigma * np.sqrt(400 / stats.chi2.ppf([0.975, 0.025], 400))
    assert_allclose(ll.interval(fit)["sigma"], exact, rtol=5e-3)
    assert pickle.loads(pickle.dumps(fit)).log_likelihood == fit.log_likelihood


def test_a_log_density_takes_a_formula_and_says_what_it_cannot_do():
    frame = pd.DataFrame({"g": np.repeat(["a", "b"], 20)})
    y = np.random.default_rng(1).rayleigh(np.repeat([1.0, 3.0], 20))
    fit = ll.fit(Rayleigh(sigma="~ 0 + g"), y, covariates=frame)
    each = np.sqrt(np.mean(y.reshape(2, -1) ** 2, axis=1) / 2)
    assert_allclose(np.exp(fit.values[0]), each, rtol=1e-6)
    assert ll.coefficient_table(fit)["p_value"].notna().all()
    with pytest.raises(ll.ModelError, match="log density alone"):
        ll.bootstrap(fit, method="parametric")
    with pytest.raises(ll.ModelError, match="log density alone"):
        ll.residuals(fit)


def test_a_summed_density_and_a_frozen_distribution_are_refused():
    with pytest.raises(ll.ModelError, match="each row"):
        ll.fit(ll.family(lambda y, mu: -np.sum((y - mu) ** 2))(), [1.0, 2.0, 4.0])
    for wrong in (stats.norm(0, 1), stats.multivariate_normal, "norm"):
        with pytest.raises(ll.ModelError, match="univariate SciPy"):
            ll.family(wrong)


def test_scipy_with_censoring_agrees_with_scipy():
    y = stats.weibull_min.rvs(1.7, scale=4, size=150, random_state=2)
    data = stats.CensoredData.right_censored(np.minimum(y, 5), y > 5)
    fit = ll.fit(ll.family(stats.weibull_min)(loc=0), data)
    shape, _, scale = stats.weibull_min.fit(data, floc=0)
    assert_allclose([fit.estimate["c"], fit.estimate["scale"]], [shape, scale], rtol=1e-3)


def test_a_location_that_moves_the_support_is_no_ordinary_maximum():
    y = stats.expon.rvs(3, 2, size=60, random_state=3)
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(ll.family(stats.expon)(), y)
    assert fit.status == "boundary"
    assert_allclose(fit.values[0], [y.min(), y.mean() - y.min()], rtol=1e-4)


def test_counts_from_scipy():
    y = stats.geom.rvs(0.3, size=100, random_state=4)
    fit = ll.fit(ll.family(stats.geom)(), y)
    assert_allclose(fit.estimate["p"], 1 / y.mean(), rtol=1e-6)
    assert abs(ll.residuals(fit)["y"].mean()) < 0.3


def test_random_effects_are_refused():
    model = ll.family(stats.norm)(loc="~ (1 | g)")
    with pytest.raises(ll.ModelError, match="no exact derivatives"):
        ll.fit(model, np.arange(12.0) ** 2, covariates={"g": np.arange(12) // 3})
