"""Draws of a whole batch at once, against the moments of each process."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose

import likelihoodlab as ll
from likelihoodlab.likelihood.predicting.sampler import _CATEGORICAL


@pytest.mark.slow
def test_a_loop_with_two_lags_has_the_moments_of_its_recursion():
    def series(rho, size):
        def step(two_ago, last, rho):
            x = rho * last - 0.3 * two_ago + pm.Normal.dist()
            return x, pm.pytensorf.collect_default_updates([x])

        start = {"initial": pytensor.tensor.as_tensor([1.0, 2.0]).astype(float), "taps": [-2, -1]}
        return pytensor.scan(step, outputs_info=[start], non_sequences=[rho], n_steps=30)[0]

    y = np.random.default_rng(0).normal(size=30)
    with pm.Model():
        pm.CustomDist("y", pm.Flat("rho"), dist=series, observed=y)
        fit = ll.fit()
    rho, drawn = (
        fit.estimate["rho"].item(),
        ll.simulate(fit, draws=20_000, random_seed=0)["y"].values,
    )
    first = 2 * rho - 0.3
    assert_allclose(drawn[:, :2].mean(axis=0), [first, rho * first - 0.6], atol=0.03)
    assert_allclose(np.cov(drawn[:, :2].T), [[1, rho], [rho, 1 + rho**2]], atol=0.04)


def test_an_autoregression_starts_from_its_data_and_follows_its_coefficients():
    y = np.random.default_rng(1).normal(3, 1, 40)
    with pm.Model():
        first = pm.Normal.dist(0, 100, shape=2)
        pm.AR("y", pm.Flat("rho", shape=3), 1.0, constant=True, init_dist=first, observed=y)
        fit = ll.fit()
    rho, drawn = fit.estimate["rho"].values, ll.simulate(fit, draws=500, random_seed=0)["y"].values
    assert np.all(drawn[:, :2] == y[:2])
    innovations = drawn[:, 2:] - rho[0] - rho[1] * drawn[:, 1:-1] - rho[2] * drawn[:, :-2]
    assert_allclose([innovations.mean(), innovations.std()], [0, 1], atol=0.025)


def test_a_spatial_field_has_the_covariance_of_its_graph():
    weights = np.eye(8, k=1, dtype=int) + np.eye(8, k=-1, dtype=int)
    y = np.random.default_rng(2).normal(size=8)
    with pm.Model():
        pm.Normal("y", pm.Flat("mu") + pm.ICAR("field", W=weights), 0.5, observed=y)
        drawn = ll.simulate(ll.fit(), draws=20_000, random_seed=0)["y"].values
    want = np.linalg.pinv(np.diag(weights.sum(axis=0)) - weights) + 0.25 * np.eye(8)
    assert_allclose(np.cov(drawn.T), want, atol=0.08)


def test_categories_are_drawn_as_pytensor_draws_them():
    p = np.random.default_rng(0).dirichlet(np.ones(4), 50) * [1, 0, 1, 1]
    p /= p.sum(axis=1, keepdims=True)
    for size in (None, (7, 50)):
        found, expected = (
            op.rng_fn(np.random.default_rng(1), p, size)
            for op in (_CATEGORICAL, pytensor.tensor.random.categorical)
        )
        assert_allclose(found, expected)
