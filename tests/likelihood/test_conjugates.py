"""Latent shares and latent mixture components. All data are simulated."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodlab as ll


def test_dirichlet_shares_are_integrated_exactly():
    rng = np.random.default_rng(1)
    counts = rng.multinomial(40, rng.dirichlet([4, 2, 1, 1, 3], 25))
    with pm.Model():
        shares = pm.Dirichlet("shares", pm.HalfNormal("weights", shape=5), shape=(25, 5))
        pm.Multinomial("counts", 40, shares, observed=counts)
        fit = ll.fit()
    best = optimize.minimize(
        lambda t: -stats.dirichlet_multinomial.logpmf(counts, np.exp(t), 40).sum(), np.zeros(5)
    )
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-6)
    assert_allclose(fit.estimate["weights"], np.exp(best.x), rtol=1e-4)
    assert np.all(ll.simulate(fit, draws=2, random_seed=1)["counts"].values.sum(axis=2) == 40)


def test_a_mixture_of_latent_components_is_refused():
    with pm.Model(), pytest.raises(ll.ModelError, match="mixtures of a few sizes"):
        means = pm.Normal("means", 0, pm.HalfNormal("spread"), shape=6)
        pm.NormalMixture("y", np.full(6, 1 / 6), means, 1, observed=np.linspace(-5, 5, 50))
        ll.fit()
