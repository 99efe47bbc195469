"""REML, mostly without latent variables, against Harville's formula and least squares."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import likelihoodlab as ll
from likelihoodlab.likelihood.compiling.backends import expecting_refits
from likelihoodlab.solvers import Problem

UNITS, TIMES = 15, 4
LAGS = np.abs(np.subtract.outer(range(TIMES), range(TIMES)))


def repeated_measures(rng, share_missing=0.0):
    x = rng.normal(size=(UNITS, TIMES))
    y = 2 + x + rng.multivariate_normal(np.zeros(TIMES), 0.6**LAGS, UNITS)
    y[rng.random(y.shape) < share_missing] = np.nan
    with pm.Model():
        scale, b, rho = pm.HalfFlat("s"), pm.Flat("b", shape=2), pm.Uniform("rho", 0, 1)
        pm.MvNormal("y", b[0] + b[1] * x, scale**2 * rho**LAGS, observed=y)
        return ll.fit(reml=True), np.c_[np.ones(x.size), x.ravel()], y.ravel()


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("share_missing", [0.0, pytest.param(0.15, marks=pytest.mark.slow)])
def test_correlated_errors_have_harvilles_likelihood(rng, share_missing):
    fit, design, y = repeated_measures(rng, share_missing)
    design, y = design[seen := ~np.isnan(y)], y[seen]

    def loss(t):
        covariance = linalg.block_diag(*[t[0] ** 2 * t[1] ** LAGS] * UNITS)[np.ix_(seen, seen)]
        information = design.T @ np.linalg.solve(covariance, design)
        b = np.linalg.solve(information, design.T @ np.linalg.solve(covariance, y))
        full = stats.multivariate_normal.logpdf(y, design @ b, covariance)
        return np.linalg.slogdet(information / (2 * np.pi))[1] / 2 - full

    best = optimize.minimize(loss, [1, 0.5], method="Nelder-Mead", tol=1e-10)
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-8)
    assert_allclose([fit.estimate["s"], fit.estimate["rho"]], best.x, rtol=1e-5)


@pytest.mark.slow
def test_numpy_agrees_with_jax_under_any_weights(rng):
    likelihood = repeated_measures(rng)[0].likelihood
    problem = Problem.of(likelihood.objective, 1.0 * rng.poisson(1, (3, UNITS)), likelihood.data)
    x, basis = rng.normal(size=(3, 4)), rng.normal(size=(3, 4, 4))

    def everything():
        return [*problem.gradients(x), *problem.hessians(x, basis), *problem.derivatives(x, basis)]

    found = everything()
    with expecting_refits(np.inf):
        for ours, theirs in zip(found, everything(), strict=True):
            assert_allclose(ours, theirs, rtol=1e-8)


@pytest.mark.parametrize("sigma", [None, 2.0])
def test_a_linear_model_has_the_errors_of_least_squares(rng, sigma):
    rows = pd.DataFrame({"x": 2000 + rng.normal(size=20), "g": np.resize(list("abc"), 20)})
    rows["y"] = rng.normal(size=20)
    fit = ll.fit(ll.Normal(mu="y ~ g + x", sigma=sigma), rows, reml=True)
    peer = smf.ols("y ~ g + x", rows).fit()
    found = ll.coefficient_table(fit, var_names="mu_coef")
    assert_allclose(found["estimate"], peer.params, rtol=1e-5)
    assert_allclose(found["se"], peer.bse * (sigma / peer.scale**0.5 if sigma else 1), rtol=1e-5)
    if sigma is None:
        assert_allclose(found["df"], peer.df_resid, rtol=1e-3)


@pytest.mark.parametrize("effects", ["", " + (1 | g)"])
def test_a_redundant_column_is_refused_by_name(rng, effects):
    rows = pd.DataFrame(rng.normal(size=(24, 3)), columns=list("xzy")).assign(g=np.arange(24) // 4)
    with pytest.raises(ll.ModelError, match=r"determine mu_coef\[x\] and mu_coef\[w\]\. "):
        ll.fit(ll.Normal(mu="y ~ x + z + w" + effects), rows.assign(w=2 * rows["x"]), reml=True)
