"""Latent variables with several modes, against sums over a fine grid. The data are simulated."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.likelihood.proving.linearity import has_one_latent_mode
from likelihoodlab.likelihood.reading.pymc_model import read_model

GROUP = np.repeat(np.arange(12), 3)
GRID, STEP = np.linspace(-12, 12, 24001, retstep=True)


def assert_at_the_exact_maximum(fit, y, mean, log_prior, bounds):
    rows = stats.norm.logpdf(y[:, None], mean, 0.1).reshape(12, 3, -1).sum(axis=1)
    best = optimize.minimize_scalar(
        lambda a: -special.logsumexp(rows + log_prior(a) + np.log(STEP), axis=1).sum(),
        bounds=bounds,
        options={"xatol": 1e-8},
    )
    assert_allclose([fit.estimate["a"], fit.log_likelihood], [best.x, -best.fun], atol=1e-4)
    return rows + log_prior(best.x)


@pytest.mark.slow
@pytest.mark.parametrize("curve", [lambda u: u**3 - 3 * u, np.cosh, lambda u: 3 * np.sin(2 * u)])
def test_each_mode_of_a_normal_effect_is_integrated(rng, curve):
    y = rng.normal(curve(rng.normal(0.4, 1, 12))[GROUP], 0.1)
    with pm.Model():
        u = pm.Normal("u", 0.4, pm.HalfNormal("a"), shape=12)
        pm.Normal("y", curve(u[GROUP]), 0.1, observed=y)
        fit = ll.fit(search="local")
    prior = stats.norm.logpdf
    logs = assert_at_the_exact_maximum(fit, y, curve(GRID), lambda a: prior(GRID, 0.4, a), (0.2, 2))
    modes = ll.latent_values(fit)["u"].sel(statistic="mode")
    assert_allclose(modes, GRID[logs.argmax(axis=1)], atol=2 * STEP)


@pytest.mark.slow
def test_modes_are_sought_where_the_latent_distribution_lies(rng):
    u = rng.gamma(100, 0.2, 12)
    y = rng.normal((u[GROUP] - 20) ** 2, 0.1)
    with pm.Model():
        u = pm.Gamma("u", 100, pm.Gamma("a", 50, 10), shape=12)
        pm.Normal("y", (u[GROUP] - 20) ** 2, 0.1, observed=y)
        fit = ll.fit(search="local")
    prior = stats.gamma.logpdf
    assert_at_the_exact_maximum(fit, y, GRID**2, lambda a: prior(GRID + 20, 100, 0, 1 / a), (4, 6))


@pytest.mark.slow
def test_two_effects_of_a_group_have_four_modes(rng):
    """The two outcomes of a row are independent, so the exact integral is a product."""
    y = rng.normal(rng.normal(0.4, 1, (12, 2)) ** 2 + 0.5, 0.1)
    with pm.Model():
        u = pm.Normal("u", 0.4, pm.HalfNormal("a"), shape=(12, 2))
        pm.MvNormal("y", u**2, np.eye(2) / 100, observed=y)
        fit = ll.fit(search="local")
    rows = stats.norm.pdf(y.reshape(-1, 1), GRID**2, 0.1)
    exact = np.log(rows @ stats.norm.pdf(GRID, 0.4, float(fit.estimate["a"])) * STEP).sum()
    assert_allclose(fit.log_likelihood, exact, atol=1e-4)


@pytest.mark.slow
def test_too_many_modes_are_refused(rng):
    y = rng.normal(np.sin(12 * rng.normal(size=12))[GROUP], 0.05)
    with pm.Model():
        u = pm.Normal("u", pm.Normal("a"), 1, shape=12)
        pm.Normal("y", np.sin(12 * u[GROUP]), 0.05, observed=y)
        with pytest.raises(ll.ModelError, match="cannot be integrated out accurately"):
            ll.fit(search="local")


@pytest.mark.slow
@pytest.mark.parametrize("most", [63, 300])
def test_each_mode_of_a_count_is_summed(rng, most):
    """Up to 64 values are all summed, and more only as far as they matter."""
    y, values = rng.normal(most - rng.integers(0, 6, 12), 3), np.arange(most + 1)
    with pm.Model():
        n = pm.DiscreteUniform("n", 0, most, shape=12)
        pm.Normal("y", pm.math.maximum(n, most - n), pm.HalfNormal("a"), observed=y)
        fit = ll.fit(latent=["n"], search="local")
    scale = float(fit.estimate["a"])
    rows = stats.norm.pdf(y[:, None], np.maximum(values, most - values), scale)
    assert_allclose(fit.log_likelihood, np.log(rows.mean(axis=1)).sum(), atol=1e-6)


@pytest.mark.parametrize(
    ("effect", "rate", "is_proved"),
    [
        (pm.Normal, np.exp, True),
        (pm.Normal, lambda u: np.exp(u**2), False),
        (pm.Gumbel, np.exp, False),
        (pm.Gamma, lambda u: u * (1 + GROUP), True),
        (pm.Gamma, lambda u: u + 1, False),
        (pm.Gamma, lambda u: u * (u - 1), False),
    ],
)
def test_only_known_forms_prove_a_single_mode(effect, rate, is_proved):
    with pm.Model() as model:
        u = effect("u", pm.HalfNormal("a"), pm.HalfNormal("b"), shape=12)
        pm.Poisson("y", rate(u[GROUP]), observed=GROUP)
    assert has_one_latent_mode(read_model(model, None, parameters=[])) == is_proved
