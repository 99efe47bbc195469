"""Simulations of a series start where the data did, unless the start is informative."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import likelihoodlab as ll

SERIES = signal.lfilter([1], [1, -0.5], np.random.default_rng(4).normal(size=(2, 40)))


def vague(shape=None):
    return pm.Normal.dist(0, 300, shape=shape)


def simulated(build):
    with pm.Model():
        build(pm.HalfFlat("sigma"))
        fit = ll.fit()
    x, rng = fit.solution.finite_x[0], np.random.default_rng(0)
    return fit.likelihood.predictive.simulate(x, rng, 200).observed.arrays()["y"]


def ar(sigma, first, y=SERIES[0], rho=(0.5,)):
    return pm.AR("y", list(rho), sigma, init_dist=first, observed=y)


def diffusion(sigma):
    pm.EulerMaruyama("y", 1, lambda x, s: (-x / 2, s), [sigma], init_dist=vague(), observed=SERIES)


def walks(sigma):
    pm.GaussianRandomWalk("y", 0, sigma, init_dist=vague(), observed=SERIES)


HELD = {
    "two lags": (lambda s: ar(s, vague(2), rho=[0.4, 0.1]), np.s_[0, :2]),
    "panel": (lambda s: ar(s, vague(), SERIES), np.s_[:, :1]),
    "flat": (lambda s: ar(s, pm.Flat.dist()), np.s_[0, :1]),
    "scaled": (lambda s: ar(s, pm.Normal.dist(0, 90 * s)), np.s_[0, :1]),
    "walks": (walks, np.s_[:, :1]),
    "garch": (lambda s: pm.GARCH11("y", s, 0.1, 0.3, 50.0, observed=SERIES[0]), np.s_[0, :1]),
    "diffusions": (diffusion, np.s_[:, :1]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HELD)
def test_simulations_keep_the_first_values(name):
    build, first = HELD[name]
    drawn, expected = simulated(build), SERIES[first]
    count = expected.shape[-1]
    assert_array_equal(drawn[..., :count], np.broadcast_to(expected, drawn[..., :count].shape))
    assert drawn[..., count].std(axis=0).min() > 0.3


def test_a_walk_of_vectors_keeps_its_first_vector():
    def build(sigma):
        first = pm.MvNormal.dist(np.zeros(2), 1e4 * np.eye(2))
        pm.MvGaussianRandomWalk(
            "y", mu=np.zeros(2), cov=sigma * np.eye(2), init_dist=first, observed=SERIES.T
        )

    assert_array_equal(simulated(build)[:, 0], np.tile(SERIES[:, 0], (200, 1)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_a_series_with_gaps_keeps_its_first_value():
    y = np.where(np.arange(40) % 9 == 4, np.nan, SERIES[0])
    drawn = simulated(lambda s: pm.AR("y", [0.5], s, init_dist=vague(), observed=y))
    assert_array_equal(drawn[:, 0], y[0])


def test_a_stationary_start_is_drawn():
    def build(sigma):
        first = pm.Normal.dist(0, sigma / np.sqrt(0.75))
        pm.AR("y", [0.5], sigma, init_dist=first, observed=SERIES[0])

    y = SERIES[0]
    variance = (0.75 * y[0] ** 2 + np.sum((y[1:] - 0.5 * y[:-1]) ** 2)) / 40
    assert_allclose(simulated(build)[:, 0].std(), np.sqrt(variance / 0.75), rtol=0.15)


def test_the_estimated_start_of_a_panel_keeps_its_error():
    y = np.random.default_rng(1).normal(size=(25, 3)).cumsum(axis=1)
    with pm.Model():
        first = pm.Normal.dist(pm.Flat("start"), 1)
        pm.GaussianRandomWalk("y", 0, pm.HalfFlat("sigma"), init_dist=first, observed=y)
        boot = ll.bootstrap(ll.fit(), method="parametric", draws=300, random_seed=0)
    assert_allclose(ll.standard_error(boot)["start"], 1 / 5, rtol=0.15)


@pytest.mark.slow
def test_expected_information_is_that_given_the_first_value():
    y = SERIES[1]
    with pm.Model():
        pm.AR("y", pm.Flat("rho", shape=1), 1.0, init_dist=vague(), observed=y)
        fit = ll.fit()
    rho, powers = (y[1:] @ y[:-1]) / (y[:-1] @ y[:-1]), 2 * np.arange(39)
    squares = y[0] ** 2 * rho**powers + (1 - rho**powers) / (1 - rho**2)
    error = ll.standard_error(fit, method="expected")["rho"]
    assert_allclose(error, squares.sum() ** -0.5, rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("has_intercept", [False, True])
def test_a_latent_start_is_held_if_the_data_fix_it(has_intercept):
    y = 30 + SERIES[0].cumsum()

    def build(sigma):
        level = pm.GaussianRandomWalk("level", 0, sigma, init_dist=vague(), shape=40)
        pm.Normal("y", level + (pm.Flat("a") if has_intercept else 0), 0.2, observed=y)

    first = simulated(build)[:, 0]
    # Beside an intercept the start is all that the intercept's error comes from.
    assert_allclose(first.std(), 300 if has_intercept else 0.2, rtol=0.15)
    assert has_intercept or abs(first.mean() - y[0]) < 0.2
