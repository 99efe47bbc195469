"""A sum does not hide that the terms of a log density are independent. The data are simulated."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodlab as ll

SUMS = {
    "none": lambda z, a, b: z * a + (1 - z) * b,
    "one sum": lambda z, a, b: pm.math.switch(z, a, b).sum(),
    "two sums": lambda z, a, b: (z * a).sum() - ((z - 1) * b).sum(),
    "products": lambda z, a, b: pt.dot(z, a) + (1 - z) @ b,
    "mean": lambda z, a, b: (z * a + (1 - z) * b).mean() * 16,
    "deviance": lambda z, a, b: -pt.sum(-2 * (z * a + (1 - z) * b)) / 2,
    "loop": lambda z, a, b: sum(z[i] * a[i] + (1 - z[i]) * b[i] for i in range(16)),
}


def counts(rng):
    y = np.r_[rng.poisson(9, 10), rng.poisson(1, 6)]
    best = optimize.minimize_scalar(
        lambda mu: -np.log(0.6 * stats.poisson.pmf(y, mu) + 0.4 * stats.poisson.pmf(y, 1)).sum(),
        bounds=(2, 20),
    )
    return y, best


@pytest.mark.slow
@pytest.mark.parametrize("form", SUMS)
def test_indicators_are_summed_out_however_the_potential_is_written(rng, form):
    y, best = counts(rng)
    with pm.Model():
        z, mu = pm.Bernoulli("z", 0.6, shape=16), pm.HalfNormal("mu", 10)
        parts = (pm.logp(pm.Poisson.dist(rate), y) for rate in (mu, 1))
        pm.Potential("y", SUMS[form](z, *parts))
        fit = ll.fit()
    assert fit.latent == ["z"]
    assert ll.log_likelihood(fit, pointwise=True).sizes["group"] == 16
    assert_allclose([fit.estimate["mu"], fit.log_likelihood], [best.x, -best.fun], rtol=1e-5)


def test_states_that_index_a_table_are_summed_out(rng):
    y, best = counts(rng)
    with pm.Model():
        z = pm.Categorical("z", [0.4, 0.6], shape=16)
        rate = pt.stack([1, pm.HalfNormal("mu", 10)])[z]
        pm.Potential("y", pm.logp(pm.Poisson.dist(rate), y).sum())
        assert_allclose(ll.fit().log_likelihood, -best.fun, rtol=1e-8)


def test_indicators_in_a_summed_custom_density_are_summed_out(rng):
    y, best = counts(rng)

    def logp(value, rate):
        return pm.logp(pm.Poisson.dist(rate), value).sum()

    with pm.Model():
        rate = pm.math.switch(pm.Bernoulli("z", 0.6, shape=16), pm.HalfNormal("mu", 10), 1)
        pm.CustomDist("y", rate, logp=logp, observed=y, dtype="int64")
        assert_allclose(ll.fit().log_likelihood, -best.fun, rtol=1e-8)


def test_a_summed_chain_is_still_refused(rng):
    with pm.Model():
        z = pm.Bernoulli("z", 0.5, shape=40)
        stays = pm.Flat("a") * pt.eq(z[1:], z[:-1]).sum()
        pm.Potential("y", stays - pt.sum((rng.normal(size=40) - z) ** 2))
        with pytest.raises(ll.ModelError, match="chain"):
            ll.fit()
