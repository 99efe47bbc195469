"""Unusual steps in a PyMC model mean what they mean to PyTensor, in NumPy and in JAX."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from scipy.spatial.distance import cdist

import likelihoodlab as ll
from likelihoodlab.estimation.pymc_input import pymc_likelihood
from likelihoodlab.likelihood.compiling.backends import expecting_refits

X, A = np.array([-1.5, 0.2, 0.9]), np.array([[3, 0.9, -0.4], [0.1, 2, 0.7], [0.5, -0.3, 4]])


def lopsided(a):
    return A * (1 + a * np.tri(3)) + a**2 * np.tri(3).T


def mirrored(matrix):
    return np.triu(matrix) + np.triu(matrix, 1).T


# A graph of one number, and the same in NumPy and SciPy.
STEPS = {
    "upper factor": (
        lambda a: pt.linalg.cholesky(lopsided(a), lower=False)[1],
        lambda a: linalg.cholesky(mirrored(lopsided(a)))[1],
    ),
    "symmetric solver": (
        lambda a: pt.linalg.solve(lopsided(a), X, assume_a="sym"),
        lambda a: linalg.solve(mirrored(lopsided(a)), X),
    ),
    "positive solver": (
        lambda a: pt.linalg.solve(lopsided(a), X, assume_a="pos", lower=True),
        lambda a: linalg.solve(mirrored(lopsided(a).T), X),
    ),
    "tridiagonal solver": (
        lambda a: pt.linalg.solve(lopsided(a), X, assume_a="tridiagonal"),
        lambda a: linalg.solve(np.triu(np.tril(lopsided(a), 1), -1), X),
    ),
    "eigenvalues": (
        lambda a: pt.linalg.eigh(lopsided(a))[0],
        lambda a: linalg.eigvalsh(mirrored(lopsided(a).T)),
    ),
    "modulus": (
        lambda a: pt.abs(1 / (1 + 1j * a * X)) + pt.real(pt.exp(1j * a * X)),
        lambda a: (1 + (a * X) ** 2) ** -0.5 + np.cos(a * X),
    ),
    "complex power": (
        lambda a: pt.imag((1j * X) ** a + pt.log(a + 1j * X)),
        lambda a: ((1j * X) ** a).imag + np.arctan2(X, a),
    ),
    "crossed ends": (
        lambda a: pt.clip(X, a, -a) + pt.clip(a * X, 0.1, -0.2),
        lambda a: np.where(a > X, a, -a) + np.where(a * X < 0.1, 0.1, -0.2),
    ),
    "no entries": (
        lambda a: pt.concatenate([a * X[:0], X * a]) + pt.sum(pt.exp(a * np.zeros((0, 3))), 0),
        lambda a: a * X,
    ),
    "masks": (
        lambda a: a * (pt.gt(X, a) + pt.gt(X, -a)) + a**2 * pt.sum(pt.gt(X, -a)) // 9,
        lambda a: a * (-a < X),
    ),
}


@pytest.mark.parametrize("refits", [0, pytest.param(np.inf, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_has_its_value_and_its_derivatives(name, refits):
    (graph, function), at, step = STEPS[name], 0.4, 1e-4
    with pm.Model() as model:
        pm.Potential("terms", graph(pm.Flat("a", initval=at)))
    problem = pymc_likelihood(model).problem
    with expecting_refits(refits):
        [terms] = problem.terms(np.array([[at]]))
        gradient, hessian, _ = problem.derivatives(np.array([[at]]), np.eye(1)[None])
    behind, here, ahead = (function(at + k * step).sum() for k in (-1, 0, 1))
    assert_allclose(terms, function(at), rtol=1e-7)
    assert_allclose(gradient, (ahead - behind) / (2 * step), rtol=1e-5)
    assert_allclose(hessian, (ahead + behind - 2 * here) / step**2, rtol=1e-3, atol=1e-6)


def test_a_potential_with_no_rows_adds_nothing():
    y = np.array([0.3, 1.1, 2.6, 4.0])
    with pm.Model():
        mu = pm.Flat("mu")
        pm.Normal("seen", mu, 1, observed=y)
        pm.Potential("hidden", pm.logcdf(pm.Normal.dist(mu, 1), pm.Data("limits", y[:0])))
        fit = ll.fit(potentials={"hidden": "likelihood"})
    assert_allclose(fit.estimate["mu"], 2)
    assert_allclose(ll.standard_error(fit, method="sandwich")["mu"], y.std() / 2, rtol=0.2)


KERNELS = {
    pm.gp.cov.Matern32: lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    pm.gp.cov.Matern12: lambda r: np.exp(-r),
    pm.gp.cov.Exponential: lambda r: np.exp(-r / 2),
    pm.gp.cov.ExpQuad: lambda r: np.exp(-(r**2) / 2),
}


@pytest.mark.parametrize(("width", "origin"), [(1, 0.0), (2, 1e6)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_stationary_kernel_has_its_curvature(kernel, width, origin):
    rng = np.random.default_rng(5)
    x = origin + rng.uniform(0, 5, (25, width))[np.arange(28) % 25]

    def process(ell):
        correlation = KERNELS[kernel](cdist((x - origin) / ell, (x - origin) / ell))
        return stats.multivariate_normal(cov=correlation + (0.09 + 1e-6) * np.eye(28))

    y = process(1.0).rvs(random_state=rng)
    with pm.Model():
        gp = pm.gp.Marginal(cov_func=kernel(width, pm.HalfFlat("ell", shape=width)))
        gp.marginal_likelihood("y", x, y, 0.3)
        fit = ll.fit(search="local")
    at = fit.estimate["ell"].values

    def slopes(ell):
        return optimize.approx_fprime(ell, lambda one: process(one).logpdf(y), 1e-5)

    assert_allclose(slopes(at), 0, atol=2e-3)
    errors = np.sqrt(
        np.diag(np.linalg.inv(-np.atleast_2d(optimize.approx_fprime(at, slopes, 1e-4))))
    )
    assert_allclose(ll.standard_error(fit, method="observed")["ell"], errors, rtol=0.01)
