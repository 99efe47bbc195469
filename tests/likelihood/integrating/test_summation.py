"""Discrete latent variables that are summed out, against mixtures that are written by hand."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.effort import counting
from likelihoodlab.likelihood.compiling.backends import expecting_refits


def occupancy(rng, sites):
    """A site with a detection cannot be empty, so one of its states is impossible."""
    x = rng.normal(size=60)
    y = 1 * ((rng.random(60) < special.expit(0.5 + x))[sites] & (rng.random(len(sites)) < 0.6))
    with pm.Model() as model:
        b = pm.Flat("b", shape=3)
        z = pm.Bernoulli("z", logit_p=b[0] + b[1] * x)
        pm.Bernoulli("y", z[sites] * pm.math.sigmoid(b[2]), observed=y)
    seen, visits = np.bincount(sites, y), np.bincount(sites)

    def joint(b):
        psi, p = special.expit(b[0] + b[1] * x), special.expit(b[2])
        return np.array([(1 - psi) * (seen == 0), psi * p**seen * (1 - p) ** (visits - seen)])

    return model, joint


def test_each_layout_of_visits_gets_its_own_sum_with_nothing_compiled(rng):
    for _ in range(2):
        model, joint = occupancy(rng, np.r_[np.arange(60), rng.integers(60, size=180)])
        with counting() as work:
            fit = ll.fit(model)
        best = optimize.minimize(lambda b, f=joint: -np.log(f(b).sum(axis=0)).sum(), np.zeros(3))
        assert_allclose(fit.log_likelihood, -best.fun, atol=1e-7)
        shares = joint(fit.estimate["b"].values)
        assert_allclose(ll.latent_values(fit)["z"].values, (shares / shares.sum(axis=0)).T)
        assert not fit.likelihood.objective.kernels._compiled and not work["finite differences"]


@pytest.mark.slow
def test_numpy_agrees_with_jax(rng):
    problem = ll.fit(occupancy(rng, np.repeat(np.arange(60), 3))[0]).problem
    x, basis = rng.normal(size=(4, 3)), rng.normal(size=(4, 3, 3))

    def everything():
        return [*problem.gradients(x), *problem.derivatives(x, basis), problem.scores(x)]

    found = everything()
    with expecting_refits(np.inf):
        for ours, theirs in zip(found, everything(), strict=True):
            assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("count", [3, pytest.param(12, marks=pytest.mark.slow)])
def test_a_state_that_chooses_a_mean(rng, count):
    y = rng.normal(2.0 * rng.integers(count, size=80) + 1, 0.5)
    with pm.Model():
        state = pm.Categorical("state", np.ones(count) / count, shape=80)
        means = pm.Normal("first", 1, 5) + 2.0 * np.arange(count)
        pm.Normal("y", means[state], pm.HalfNormal("sigma"), observed=y)
        fit = ll.fit()

    def loss(t):
        densities = stats.norm.pdf(y[:, None], t[0] + 2.0 * np.arange(count), t[1])
        return -np.log(densities.mean(axis=1)).sum()

    best = optimize.minimize(loss, [1, 0.5], method="Nelder-Mead", tol=1e-10)
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-7)
