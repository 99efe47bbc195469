"""A change point takes Siegmund's cut-off, and its interval spans every piece of the set."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special

import likelihoodlab as ll

CUT_OFF = -2 * np.log(1 - np.sqrt(0.95))


def counts_with_a_change(rng, n):
    """Simulated counts, and the deviance of each number of rows before the change."""
    y, before = rng.poisson(np.where(np.arange(n) < n // 2, 3.0, 4.2)), np.arange(1, n)
    first, rest = np.cumsum(y)[:-1], y.sum() - np.cumsum(y)[:-1]
    heights = special.xlogy(first, first / before) + special.xlogy(rest, rest / (n - before))
    return y, 2 * (heights.max() - heights)


def fitted(y, prior):
    with pm.Model():
        early, late, k = pm.HalfFlat("early"), pm.HalfFlat("late"), prior("k", 1, len(y) - 1)
        pm.Poisson("y", pm.math.switch(np.arange(len(y)) < k, early, late), observed=y)
        return ll.fit()


@pytest.mark.parametrize("n", [150, pytest.param(2100, marks=pytest.mark.slow)])
def test_a_whole_number(rng, n):
    y, deviances = counts_with_a_change(rng, n)
    fit = fitted(y, pm.DiscreteUniform)
    found = ll.interval(fit, var_names="k")
    assert found.attrs["method"] == "change_point"
    assert found["k"].values.tolist() == (1 + np.flatnonzero(deviances < CUT_OFF))[[0, -1]].tolist()
    want = 1 - (1 - np.exp(-deviances[59] / 2)) ** 2
    assert_allclose(ll.lr_test(fit, {"k": 60}).p_value, want, rtol=1e-4, atol=1e-12)


def test_a_real_number(rng):
    y, deviances = counts_with_a_change(rng, 150)
    with pytest.warns(ll.FitWarning, match="flat top"):
        fit = fitted(y, pm.Uniform)
    first, last = np.flatnonzero(deviances < CUT_OFF)[[0, -1]]
    assert_allclose(ll.interval(fit, var_names="k")["k"], [max(first, 1), last + 1], atol=1e-4)


@pytest.mark.slow
def test_a_bend_without_a_jump_keeps_chi_squared(rng):
    t = np.arange(120)
    y = rng.normal(0.1 * np.maximum(t - 60, 0))
    with pm.Model():
        k = pm.DiscreteUniform("k", 1, 119)
        pm.Normal("y", pm.math.switch(t < k, 0, pm.Flat("slope") * (t - k)), 1, observed=y)
        assert ll.interval(ll.fit(), var_names="k").attrs["method"] != "change_point"
