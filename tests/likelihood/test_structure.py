"""Models of one structure share compiled code, and never each other's data."""

import weakref

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.testing import assert_allclose
from pytensor.graph.op import Op

import likelihoodlab as ll
from likelihoodlab.caches import BoundedCache
from likelihoodlab.likelihood.compiling import objective


def fit_slope(x, y, offset=0.0, lower=-np.inf):
    with pm.Model():
        slope = pm.TruncatedNormal("slope", lower=lower)
        pm.Normal("y", offset + slope * pm.Data("x", x), 1.0, observed=y)
        return ll.fit()


def test_new_data_need_no_new_program(rng, monkeypatch):
    fit_slope(*rng.normal(size=(2, 37)))
    monkeypatch.setattr(objective, "Program", None)
    x, y = rng.normal(size=(2, 37))
    assert_allclose(fit_slope(x, y).estimate["slope"], x @ y / (x @ x))


def test_other_constants_and_bounds_are_another_structure(rng):
    x, y = rng.uniform(1, 2, size=(2, 37))
    for offset, lower in [(0.0, -np.inf), (0.5, -np.inf), (0.5, -3.0), (0.5, -4.0)]:
        estimate = fit_slope(x, y, offset, lower).estimate["slope"]
        assert_allclose(estimate, x @ (y - offset) / (x @ x))


def test_operations_that_hide_their_data_share_nothing():
    class Squares(Op):
        __props__ = ()
        itypes, otypes = (pt.dscalar,), (pt.dvector,)

        def __init__(self, y):
            self.y = np.array(y)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = -((self.y - inputs[0]) ** 2) / 2

    for y in ([1.0, 2.0, 6.0], [5.0, 7.0, 12.0]):
        with pm.Model():
            pm.Potential("squares", Squares(y)(pm.Flat("mu")))
            fit = ll.fit()
        assert_allclose(fit.estimate["mu"], np.mean(y), rtol=1e-6)
        assert fit.diagnostics.finite_differences


def test_cache_drops_what_was_used_least_recently():
    cache = BoundedCache(2)
    for key in "abac":
        cache.get(key, lambda: "first")
    assert [cache.get(key, lambda: "second") for key in "acb"] == ["first", "first", "second"]


def test_cache_keeps_a_result_only_while_its_source_lives():
    cache, first, second = BoundedCache(2), np.zeros(3), np.zeros(3)
    kept = weakref.ref(cache.get("key", first.copy, [first]))
    assert cache.get("key", first.copy, [first]) is kept()
    assert cache.get("key", second.copy, [second]) is not kept()
    del first
    assert kept() is None
