"""Chance clumps are passed over in unbounded likelihoods, and real ones are kept."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodlab as ll

TWO_NORMALS = ll.Mixture([ll.Normal(), ll.Normal()])
SCORES = stats.norm.ppf((np.arange(50) + 0.5) / 50)
# Two smooth humps, and one row that nearly repeats another.
WITH_A_PAIR = np.concatenate([SCORES, 3 + SCORES, [SCORES[10] + 1e-7]])


def by_em(y, mu):
    w, mu, sigma = np.full(2, 0.5), np.array(mu, float), np.ones(2)
    for _ in range(2000):
        shares = w * stats.norm.pdf(y[:, None], mu, sigma)
        shares /= shares.sum(axis=1, keepdims=True)
        w, mu = shares.mean(axis=0), y @ shares / shares.sum(axis=0)
        sigma = np.sqrt(np.average((y[:, None] - mu) ** 2, weights=shares, axis=0))
    return mu, sigma


@pytest.fixture(scope="module")
def paired_fit():
    spike = {
        "w": [0.02, 0.98],
        "mu_0": SCORES[10] + 5e-8,
        "sigma_0": 5e-8,
        "mu_1": 1.5,
        "sigma_1": 2,
    }
    return ll.fit(TWO_NORMALS, WITH_A_PAIR, initvals=spike)


def test_higher_maximum_on_a_pair_is_passed_over_and_mentioned(paired_fit):
    mu, sigma = by_em(WITH_A_PAIR, [0, 3])
    found = paired_fit.estimate[["mu_0", "mu_1", "sigma_0", "sigma_1"]].to_dataarray()
    assert_allclose(found, [*mu, *sigma], atol=1e-6)
    assert paired_fit.status == "local"
    assert "passed over" in paired_fit.message


@pytest.mark.slow
def test_replicates_and_profiles_keep_off_the_pair(paired_fit):
    boot = ll.bootstrap(paired_fit, draws=100, random_seed=0)
    assert boot.replicates[["sigma_0", "sigma_1"]].to_dataarray().min() > 0.1
    lower, upper = ll.interval(paired_fit, method="profile", var_names="mu_1")["mu_1"]
    assert 2 < lower < 3 < upper < 4


@pytest.mark.slow
def test_pymc_mixture_is_treated_alike():
    def fitted(sigma):
        mu = pm.Normal("mu", shape=2)
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mu, sigma, observed=WITH_A_PAIR)
        return ll.fit(
            initvals={"w": [0.02, 0.98], "mu": [SCORES[10] + 5e-8, 1.5], "sigma": [5e-8, 2]}
        )

    with pm.Model():
        fit = fitted(pm.HalfNormal("sigma", shape=2))
    assert_allclose(np.sort(fit.estimate["mu"]), by_em(WITH_A_PAIR, [0, 3])[0], atol=1e-6)


@pytest.mark.parametrize(
    ("count", "centre", "width"), [(15, 0.5, 1e-4), (4, 7, 0.05), (3, 30, 0.01)]
)
@pytest.mark.slow
def test_real_line_or_cluster_survives(count, centre, width, rng):
    rows = rng.normal(centre, width, count)
    fit = ll.fit(TWO_NORMALS, np.append(rng.normal(size=120), rows))
    assert_allclose(fit.estimate["mu_1"], rows.mean(), atol=width / 10)
    assert_allclose(fit.estimate["sigma_1"], rows.std(), rtol=0.05)


@pytest.mark.slow
def test_censored_weibull_mixture_with_ties_has_an_interior_maximum():
    times, counts = np.array([3.0, 11, 12, 13, 30]), np.array([2, 6, 8, 3, 7])

    def loss(x):
        w, parts = 1 / (1 + np.exp(-x[0])), stats.weibull_min(np.exp(x[1:3]), scale=np.exp(x[3:]))
        density = parts.pdf(times[:, None]) @ [w, 1 - w]
        return -counts @ np.log(density) - 60 * np.log(parts.sf(30) @ [w, 1 - w])

    best = optimize.minimize(loss, [-1.5, 3, 0.5, 2.5, 4.5], method="BFGS")
    lives = stats.CensoredData(np.repeat(times, counts), right=np.full(60, 30.0))
    fit = ll.fit(ll.Mixture([ll.Weibull(), ll.Weibull()]), lives)
    assert fit.status == "local"
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-5)
