"""A shortcut for large problems gives the answer that small ones get. All data are simulated."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.estimation import maximise
from likelihoodlab.models.mixtures import maxima as mixture_maxima


def height_of_clusters(parts, fitted):
    """The log-likelihood at each true cluster's own estimate, which the maximum must reach."""
    y = np.concatenate(parts)
    logs = [np.log(len(part) / len(y)) + fitted(part)(y) for part in parts]
    return special.logsumexp(logs, axis=0).sum()


def normal(part):
    return stats.multivariate_normal(part.mean(axis=0), np.cov(part.T, bias=True)).logpdf


@pytest.mark.parametrize("n", [70, 900, 6000])
@pytest.mark.parametrize("strays", [[-11], [10], [-9, 35]])
def test_mixture_finds_small_clusters_at_any_size(rng, n, strays):
    assert 2 * 900 < mixture_maxima._MOST_ROWS < 2 * 6000
    parts = [rng.normal(0, 1, n), rng.normal(20, 1, n), *(rng.normal(c, 1, 7) for c in strays)]
    fit = ll.fit(ll.Mixture([ll.Normal()] * len(parts)), np.concatenate(parts))
    assert fit.log_likelihood > height_of_clusters(parts, normal) - 1e-6


@pytest.mark.parametrize("n", [60, 900, 8000])
def test_mixture_finds_a_cluster_that_the_first_column_does_not_show(rng, n):
    centres = {(0, 0, 0): n, (5, 5, 0): n, (2, 2, 11): 12}
    parts = [rng.normal(centre, size=(count, 3)) for centre, count in centres.items()]
    fit = ll.fit(ll.Mixture([ll.MvNormal()] * 3), np.concatenate(parts))
    assert fit.log_likelihood > height_of_clusters(parts, normal) - 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("n", [900, 3000])
def test_mixture_of_counts_finds_a_small_cluster(rng, n):
    parts = [rng.poisson(2, n), rng.poisson(25, n), rng.poisson(90, 5)]
    fit = ll.fit(ll.Mixture([ll.Poisson()] * 3), np.concatenate(parts))
    want = height_of_clusters(parts, lambda part: stats.poisson(part.mean()).logpmf)
    assert fit.log_likelihood > want - 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize("in_pymc", [False, True])
def test_general_search_finds_a_small_cluster(rng, monkeypatch, is_sampled, in_pymc):
    parts = [rng.normal(0, 1, 1500), rng.normal(6, 1, 1500), rng.normal(-12, 1, 7)]
    y = np.concatenate(parts)
    if is_sampled:
        monkeypatch.setattr(maximise, "_FEW_STARTS", np.inf)
        monkeypatch.setattr(maximise, "_MOST_SAMPLED_ROWS", 150)
    if in_pymc:
        with pm.Model():
            w, mu = pm.Dirichlet("w", np.ones(3)), pm.Normal("mu", 0, 5, shape=3)
            pm.NormalMixture("y", w, mu, pm.HalfNormal("sigma", shape=3), observed=y)
            fit = ll.fit()
    else:
        fit = ll.fit(ll.Mixture([ll.Normal(sigma=1), ll.Normal(), ll.Normal()]), y)
    unit = height_of_clusters(parts, lambda part: stats.norm(part.mean()).logpdf)
    assert fit.log_likelihood > (height_of_clusters(parts, normal) if in_pymc else unit) - 1e-6


@pytest.mark.parametrize("n", [200, pytest.param(8400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["binomial", "two counts", "potential", "formula"])
def test_a_component_ends_where_its_parameters_do(rng, n, kind):
    """The rate rises from the least x, so the maximum is that of a line through zero there."""
    x = np.linspace(0, 1, n)
    rate, is_own = np.maximum(0.9 * x - 0.25, 0), rng.random(n) < 0.6
    other = 9 if kind in ("two counts", "potential") else 0
    own = (lambda p: stats.binom(8, p)) if kind == "binomial" else (lambda p: stats.poisson(8 * p))
    y = np.where(is_own, own(rate).rvs(random_state=rng), rng.poisson(other, n))
    with pm.Model() as model:
        p = pm.Normal("a", 0.1, 1) + pm.Normal("b", 0.4, 1) * x
        parts = [pm.Poisson.dist(8 * p), pm.Poisson.dist(other)]
        if kind == "binomial":
            pm.ZeroInflatedBinomial("y", 0.6, 8, p, observed=y)
        elif kind == "two counts":
            pm.Mixture("y", [0.6, 0.4], parts, observed=y)
        else:
            first, second = (pm.logp(part, y) for part in parts)
            pm.Potential("y", pm.math.logaddexp(np.log(0.6) + first, np.log(0.4) + second))
    with pytest.warns(ll.FitWarning):
        if kind == "formula":
            family = ll.ZeroInflated(ll.Poisson(mu=ll.Formula("~ x", link="identity")), psi=0.6)
            fit = ll.fit(family, y, covariates={"x": x}, search="local")
        else:
            fit = ll.fit(model, search="local")
    best = optimize.minimize_scalar(
        lambda b: -np.log(0.6 * own(b * x).pmf(y) + 0.4 * stats.poisson(other).pmf(y)).sum(),
        bounds=(0.1, 0.9),
    )
    assert fit.status == "boundary"
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-4)
