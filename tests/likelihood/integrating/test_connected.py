"""Crossed, serial and spatial latent variables in simulated data, against independent answers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, special, stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

import likelihoodlab as ll
from likelihoodlab.likelihood.integrating import choice


def maximum_of(log_likelihood, fit):
    """The maximum of an independent log-likelihood, found from near the fit's."""
    names = list(fit.likelihood.parameters.blocks)
    start, scale = (d[names].to_dataarray().values for d in (fit.estimate, ll.standard_error(fit)))

    def cost(z):
        return -log_likelihood(**dict(zip(names, start + scale * z, strict=True)))

    found = optimize.minimize(cost, np.full(len(names), 0.05), method="BFGS", tol=1e-4)
    return np.abs(found.x).max(), -found.fun


def check_exact(fit, log_likelihood):
    assert (fit.status, fit.integration_error) == ("ok", 0)
    distance, height = maximum_of(log_likelihood, fit)
    assert distance < 1e-3
    assert_allclose(fit.log_likelihood, height, atol=1e-6)


@pytest.mark.slow
def test_crossed_effects_with_reml_and_conditional_errors(rng):
    a, b = rng.integers(60, size=400), rng.integers(15, size=400)
    y = rng.normal(rng.normal(3, 1, 60)[a] + rng.normal(0, 2, 15)[b])
    with pm.Model():
        u = pm.Normal("u", 0, pm.HalfFlat("su"), shape=60)
        v = pm.Normal("v", 0, pm.HalfFlat("sv"), shape=15)
        pm.Deterministic("gap", v[0] - u[0])
        pm.Normal("y", pm.Flat("mu") + u[a] + v[b], pm.HalfFlat("s"), observed=y)
        fit, restricted = ll.fit(), ll.fit(reml=True)

    def variance(su, sv, s):
        return su**2 * (a == a[:, None]) + sv**2 * (b == b[:, None]) + s**2 * np.eye(400)

    def full(mu, **scales):
        return stats.multivariate_normal.logpdf(y - mu, cov=variance(**scales))

    def harville(mu, **scales):
        return full(mu, **scales) - np.log(np.linalg.inv(variance(**scales)).sum() / 2 / np.pi) / 2

    check_exact(fit, full)
    check_exact(restricted, harville)
    su, sv, mu, s = (float(fit.estimate[name]) for name in ("su", "sv", "mu", "s"))
    shared = sv**2 * (b == 0) - su**2 * (a == 0)
    gain = np.linalg.solve(variance(su, sv, s), shared)
    expected = gain @ (y - mu), np.sqrt(su**2 + sv**2 - gain @ shared)
    assert_allclose(ll.latent_values(fit, var_names="gap")["gap"], expected, rtol=1e-6)
    with pytest.raises(ll.ModelError, match=r"one group.*parametric bootstrap"):
        ll.bootstrap(fit, method="nonparametric")
    error = ll.standard_error(ll.bootstrap(fit, method="parametric", draws=200, random_seed=0))[
        "mu"
    ]
    assert abs(error - ll.standard_error(fit)["mu"]) < 4 * error.attrs["mc_error"][0]


def local_level(y):
    with pm.Model(coords={"year": 1500 + np.arange(len(y))}):
        first = pm.Normal.dist(10, 5)
        level = pm.GaussianRandomWalk("level", 0, pm.HalfFlat("step"), init_dist=first, dims="year")
        seen = np.isfinite(y)
        pm.Normal("y", level[seen], pm.HalfFlat("noise"), observed=y[seen])
        return ll.fit()


@pytest.mark.slow
def test_random_walk_with_gaps_agrees_with_the_kalman_smoother(rng):
    y = rng.normal(10 + np.cumsum(rng.normal(0, 0.3, 400)))
    y[100:130] = np.nan
    fit, kalman = local_level(y), UnobservedComponents(y, "llevel", loglikelihood_burn=0)
    kalman.ssm.initialize_known([10.0], [[25.0]])
    check_exact(fit, lambda step, noise: kalman.loglike([noise**2, step**2]))
    smoothed = kalman.smooth([float(fit.estimate[name]) ** 2 for name in ("noise", "step")])
    expected = smoothed.smoothed_state[0], np.sqrt(smoothed.smoothed_state_cov[0, 0])
    assert_allclose(ll.latent_values(fit)["level"].T, expected, rtol=1e-6)
    [panel] = ll.plot_latent(fit)
    assert_allclose(panel.lines[0].get_xydata().T, [1500 + np.arange(400), expected[0]], rtol=1e-6)


@pytest.mark.slow
def test_walk_that_does_not_move_is_a_boundary():
    with pytest.warns(ll.FitWarning, match="step = 0,"):
        assert local_level(10 + (-1.0) ** np.arange(60)).status == "boundary"


@pytest.mark.slow
def test_latent_gaussian_process(rng):
    x = np.sort(rng.uniform(0, 10, 50))
    y = rng.normal(np.sin(x), 0.3)
    with pm.Model():
        kernel = pm.gp.cov.Matern32(1, pm.HalfNormal("length"))
        f = pm.gp.Latent(cov_func=kernel).prior("f", x[:, None], jitter=1e-6)
        pm.Normal("y", f, pm.HalfNormal("noise"), observed=y)
        fit = ll.fit()

    def log_likelihood(length, noise):
        r = np.sqrt(3) * np.sqrt((x - x[:, None]) ** 2 / length**2 + 1e-12)
        variance = (1 + r) * np.exp(-r) + (noise**2 + 1e-6) * np.eye(50)
        return stats.multivariate_normal.logpdf(y, cov=variance)

    assert fit.latent == ["f_rotated_"]
    check_exact(fit, log_likelihood)


@pytest.mark.parametrize("kind", ["car", "icar"])
@pytest.mark.slow
def test_spatial_fields_are_normalised(kind, rng):
    links = np.eye(30, k=1) + np.eye(30, k=5)
    links += links.T
    y = rng.normal(2 * np.sin(np.arange(30) / 4), 0.5)
    with pm.Model():
        s = pm.HalfNormal("s")
        if kind == "car":
            field = pm.CAR("field", np.zeros(30), links, 0.9, 1 / s**2)
        else:
            field = pm.ICAR("field", links, s, zero_sum_stdev=0.1)
        pm.Normal("y", field, 0.5, observed=y)
        fit = ll.fit()

    def log_likelihood(s):
        precision = (np.diag(links.sum(0)) - (0.9 if kind == "car" else 1) * links) / s**2
        variance = np.linalg.inv(precision + (kind == "icar") / 3**2) + np.eye(30) / 4
        return stats.multivariate_normal.logpdf(y, cov=variance)

    check_exact(fit, log_likelihood)


def grid_filter(densities, rho, sigma):
    """The log-likelihood of a latent stationary AR(1), by the forward algorithm on a grid."""
    spread = sigma / np.sqrt(1 - rho**2)
    grid, width = np.linspace(-7 * spread, 7 * spread, 150, retstep=True)
    moves = width * stats.norm.pdf(grid, rho * grid[:, None], sigma)
    state, total = width * stats.norm.pdf(grid, 0, spread), 0.0
    for density in densities(grid):
        total += np.log(evidence := state @ density)
        state = state * density / evidence @ moves
    return total


@pytest.mark.slow
def test_stochastic_volatility_and_the_error_of_laplace(rng):
    y = rng.normal(0, np.exp(signal.lfilter([0.6], [1, -0.8], rng.normal(size=3000)) / 2))
    with pm.Model():
        rho, sigma = pm.Uniform("rho", -1, 1), pm.HalfNormal("sigma")
        first = pm.Normal.dist(0, sigma / pt.sqrt(1 - rho**2))
        h = pm.AR("h", rho=[rho], sigma=sigma, init_dist=first, shape=len(y))
        pm.Normal("y", 0, pt.exp((pm.Flat("mu") + h) / 2), observed=y)
        fit = ll.fit()
        with pytest.warns(ll.FitWarning, match="moves an estimate by up to"):
            rough = ll.fit(integration="laplace")

    def log_likelihood(mu, **process):
        return grid_filter(lambda h: stats.norm.pdf(y[:, None], 0, np.exp((mu + h) / 2)), **process)

    assert maximum_of(log_likelihood, fit)[0] < 0.1
    assert_allclose(rough.integration_error, maximum_of(log_likelihood, rough)[0], rtol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("has_many_rows", [False, True])
def test_nested_binary_outcomes(has_many_rows, monkeypatch, rng):
    """Each of 40 families has three children, with three outcomes each."""
    monkeypatch.setattr(choice, "_MOST_NESTED_ROWS", 0 if has_many_rows else 120)
    effects = rng.normal(rng.normal(0, 1.5, (40, 1)), 1.5, (40, 3))
    y = rng.binomial(3, special.expit(effects))
    with pm.Model():
        family = pm.Normal("family", 0, pm.HalfFlat("a"), shape=(40, 1))
        child = pm.Normal("child", family, pm.HalfFlat("b"), shape=(40, 3))
        pm.Binomial("y", 3, logit_p=child, observed=y)
        fit = ll.fit()
    nodes, weights = special.roots_hermitenorm(40)
    weights /= weights.sum()

    def log_likelihood(a, b):
        p = special.expit(a * nodes[:, None] + b * nodes)
        children = stats.binom.pmf(y[:, :, None, None], 3, p) @ weights
        return np.log(children.prod(axis=1) @ weights).sum()

    distance, height = maximum_of(log_likelihood, fit)
    assert ("importance sampling" in " ".join(repr(fit).split())) == has_many_rows
    assert max(distance, fit.integration_error) < (0.05 if has_many_rows else 1e-3)
    assert abs(fit.log_likelihood - height) < (0.2 if has_many_rows else 1e-6)


@pytest.mark.slow
def test_several_modes_are_refused(rng):
    with pm.Model(), pytest.raises(ll.ModelError, match="several modes"):
        first = pm.Normal.dist(0.1, 3)
        walk = pm.GaussianRandomWalk("walk", 0, pm.HalfNormal("s"), init_dist=first, shape=20)
        pm.Normal("y", walk**2, 0.2, observed=rng.normal(np.linspace(4, 9, 20), 0.2))
        ll.fit()


@pytest.mark.slow
def test_large_dense_structure_is_refused_with_its_size():
    with (
        pm.Model(),
        pytest.raises(ll.ModelError, match=r"3000 of their entries.*GaussianRandomWalk"),
    ):
        steps = pm.Normal("steps", 0, pm.HalfNormal("s"), shape=3000)
        pm.Normal("y", steps.cumsum(), 1, observed=np.zeros(3000))
        ll.fit()


def test_simulated_data_are_refitted_with_the_correction_of_the_fit():
    """Laplace's approximation alone would give lower estimates of the spread."""
    rng, rows = np.random.default_rng(3), {"g": np.arange(240) // 4, "h": np.arange(240) % 4}
    eta = rng.normal(0, 1.2, 60)[rows["g"]] + rng.normal(size=4)[rows["h"]]
    y = rng.random(240) < special.expit(eta)
    fit = ll.fit(ll.Bernoulli(p="~ 1 + (1 | g) + (1 | h)"), y, covariates=rows)
    assert "corrected" in fit.likelihood.objective.method
    for count in (2, 200):
        batch = fit.likelihood.predictive.simulate(fit.solution.x[0], rng, count)
        assert batch.objective.method == fit.likelihood.objective.method
