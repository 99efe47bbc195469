"""Densities that cannot be traced, against closed forms and a fine grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import likelihoodlab as ll
from likelihoodlab.likelihood.compiling.finite_differences import differentiate


@pytest.mark.parametrize(("is_rough", "accuracy"), [(False, 1e-5), (True, 1e-2)])
def test_the_hessian_of_a_poisson_regression(is_rough, accuracy, rng):
    design = np.column_stack([np.ones(50), rng.normal(300, 100, 50), rng.normal(0.01, 0.01, 50)])
    x = np.array([[0.3, 2e-3, 10.0], [-0.5, 1e-3, 30.0]])
    y, weights = rng.poisson(2, 50), rng.integers(0, 3, (1, 50)).astype(float)

    def terms(points, _):
        return y * (points @ design.T) - np.exp(points @ design.T)

    given = np.eye(3)[None], weights, (), np.zeros(3, bool)
    gradient, hessian, *_ = differentiate(terms, x, *given, second=True, is_rough=is_rough)
    means = np.exp(x @ design.T)
    assert_allclose(gradient, weights * (y - means) @ design, rtol=accuracy)
    assert_allclose(hessian, -design.T * (weights * means)[:, None] @ design, rtol=accuracy)


def test_screened_starts_still_find_the_higher_of_two_peaks():
    y = np.append(stats.norm.ppf(np.linspace(0.1, 0.9, 11), 0, 2), np.linspace(29.8, 30.2, 10))

    def line(y, centre):
        return np.log(special.voigt_profile(y - centre, 0.3, 0.5))

    fit = ll.fit(ll.family(line, centre=(-np.inf, np.inf))(), y, initvals={"centre": 0.0})
    grid = np.linspace(-10, 40, 50_001)
    assert fit.diagnostics.finite_differences
    assert_allclose(fit.estimate["centre"], grid[line(y, grid[:, None]).sum(1).argmax()], atol=1e-3)
