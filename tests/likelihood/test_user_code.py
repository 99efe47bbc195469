"""A fit keeps the user's function as it was, and calls one that combines rows on its own rows."""

import pickle
from functools import cache, partial
from types import ModuleType, SimpleNamespace

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pytensor.compile.ops import wrap_py
from pytensor.graph import Apply, Op
from scipy import stats

import likelihoodlab as ll
from likelihoodlab.likelihood.graphs import evaluate

Y = np.random.default_rng(0).normal(3, 1, 37)
# The profile interval of the mean of a normal with a standard deviation of one.
LIMITS = Y.mean() + stats.norm.ppf([0.025, 0.975]) / np.sqrt(37)
GAIN = 1.0


def global_gain():
    return GAIN


def in_a_global():
    globals().update(GAIN=1.0)
    return global_gain, lambda: globals().update(GAIN=5.0)


def in_an_array():
    gain = np.ones(1)
    return partial(lambda table: table["gain"][0], {"gain": gain}), lambda: gain.fill(5)


def in_an_attribute(holder):
    holder.gain = 1.0
    return lambda: holder.gain, lambda: setattr(holder, "gain", 5.0)


def in_a_class():
    class Settings:
        gain = 1.0

        def read(self):
            return self.gain

    return Settings().read, lambda: setattr(Settings, "gain", 5.0)


def behind(decorator):
    """Each call has a new argument, which no cache has seen."""
    gain, rng = [1.0], np.random.default_rng(0)
    read = decorator(lambda _: gain[0])
    return lambda: read(rng.random()), lambda: gain.insert(0, 5.0)


PLACES = {
    "vectorised": lambda: behind(partial(np.vectorize, otypes=[float])),
    "cached": lambda: behind(cache),
    "decorated": lambda: behind(np.errstate(all="ignore")),
    "global": in_a_global,
    "array": in_an_array,
    "attribute": lambda: in_an_attribute(SimpleNamespace()),
    "module": lambda: in_an_attribute(ModuleType("settings")),
    "class": in_a_class,
}


def by_density(gain):
    return ll.fit(ll.family(lambda y, mu: stats.norm.logpdf(y, gain() * mu))(), Y)


def by_operation(forward):
    with pm.Model():
        mean = forward(pm.Flat("mu")) + pm.Data("x", np.zeros(37))
        pm.Normal("y", mean, 1, observed=Y, shape=mean.shape)
        return ll.fit(search="local")


def by_forward_model(gain):
    return by_operation(wrap_py([pt.dscalar], [pt.dscalar])(lambda mu: np.array(gain() * mu)))


def by_own_op(gain):
    class Amplifier(Op):
        def make_node(self, mu):
            return Apply(self, [mu], [mu.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.array(gain() * inputs[0])

    return by_operation(Amplifier())


def by_scipy_subclass(gain):
    class Shifted(stats.rv_continuous):
        def _pdf(self, x, mu):
            return stats.norm.pdf(x, gain() * mu)

        def _ppf(self, p, mu):
            return stats.norm.ppf(p, gain() * mu)

    return ll.fit(
        ll.family(Shifted(name="shifted", shapes="mu"))(loc=0, scale=1),
        Y,
        search="local",
        initvals={"mu": 3},
    )


@pytest.mark.parametrize(
    ("place", "make"),
    [(place, by_density) for place in PLACES]
    + [("global", by_forward_model), ("array", by_own_op), ("attribute", by_scipy_subclass)],
)
def test_a_fit_does_not_move_with_an_outside_variable(place, make):
    gain, change = PLACES[place]()
    fit = make(gain)
    change()
    assert_allclose(ll.interval(fit, method="profile")["mu"], LIMITS, rtol=1e-5)
    assert_allclose(ll.standard_error(fit)["mu"], 37**-0.5, rtol=1e-4)


def test_predictions_do_not_move_either():
    gain, change = in_an_array()
    fit = by_forward_model(gain)
    change()
    [found] = ll.predict(fit, {"x": [1.0]}).estimate.data_vars.values()
    assert_allclose(found, Y.mean() + 1, rtol=1e-5)


def test_another_process_gets_the_copy_of_a_forward_model():
    gain, change = in_a_global()
    fit = by_forward_model(gain)
    change()
    graph = pickle.loads(cloudpickle.dumps(fit.likelihood.graph))
    [terms] = evaluate(graph.densities, graph.example | {graph.parameters[0]: 2.0})
    assert_allclose(terms, stats.norm.logpdf(Y, 2.0))


def test_a_traced_density_keeps_its_distribution_and_can_be_pickled():
    gain, change = in_a_global()
    fit = ll.fit(ll.family(lambda y, mu: -((y - gain() * mu) ** 2) / 2)(), Y)
    change()
    assert_allclose(fit.distribution.logpdf(Y.mean()), 0, atol=1e-10)
    assert_allclose(pickle.loads(pickle.dumps(fit.distribution.code))(2.0, mu=2.0), 0)


def test_a_change_that_no_copy_escapes_is_refused(tmp_path):
    (file := tmp_path / "gain").write_text("1")
    fit = by_forward_model(lambda: float(file.read_text()))
    file.write_text("5")
    with pytest.raises(ll.ModelError, match="no longer gives"):
        ll.interval(fit)
    file.write_text("1")
    assert_allclose(ll.interval(fit, method="profile")["mu"], LIMITS, rtol=1e-5)


def about_the_mean(y, sigma):
    return stats.norm.logpdf(y, y.mean(), sigma)


def test_a_density_that_combines_rows_sees_only_the_users():
    data = pd.Series([*Y[:20], np.nan, *Y[20:]])
    fit = ll.fit(ll.family(about_the_mean, sigma=(0, np.inf))(), data, nan_policy="omit")
    assert_allclose(fit.estimate["sigma"], Y.std(), rtol=1e-6)
    assert_allclose(ll.standard_error(fit)["sigma"], Y.std() / np.sqrt(74), rtol=1e-4)
    falls = [
        fit.log_likelihood - about_the_mean(Y, end).sum()
        for end in ll.interval(fit, method="profile")["sigma"].values
    ]
    assert_allclose(falls, stats.chi2.ppf(0.95, 1) / 2, rtol=1e-4)
    assert ll.coefficient_table(fit)["lower"].item() < Y.std()
    for resample in (ll.bootstrap, ll.jackknife):
        with pytest.raises(ll.ModelError, match="other rows"):
            resample(fit)


@pytest.mark.parametrize(
    ("density", "expected"),
    [
        (lambda y, mu: -((y - mu[0]) ** 2), Y.mean()),
        (lambda y, mu: -((y - mu) ** 2) * np.arange(37), np.average(Y, weights=range(37))),
        (lambda y, mu: -((y - mu * np.roll(y, 1)) ** 2), Y @ np.roll(Y, 1) / (Y @ Y)),
        (lambda y, mu: -((y / y.max() - mu) ** 2), Y.mean() / Y.max()),
        (lambda y, mu: -((y - mu) ** 2) - mu / len(y), Y.mean() - 1 / 74),
    ],
)
def test_any_use_of_other_rows_is_seen(density, expected):
    fit = ll.fit(ll.family(density)(), Y)
    assert_allclose(fit.estimate["mu"], expected, rtol=1e-6)
    assert fit.why_not_exchangeable


def test_a_density_that_combines_rows_takes_a_formula_but_no_counts_or_series():
    model, group = ll.family(about_the_mean, sigma=(0, np.inf)), np.arange(37) % 2
    fit = ll.fit(model(sigma="~ 0 + C(g)"), Y, covariates={"g": group})
    each = [np.sqrt(np.mean((Y[group == k] - Y.mean()) ** 2)) for k in (0, 1)]
    assert_allclose(np.exp(fit.values[0]), each, rtol=1e-5)
    with pytest.raises(ll.ModelError, match="combines rows"):
        ll.fit(model(), Y, counts=1 + group)
    with pytest.raises(ll.ModelError, match="combines rows"):
        ll.fit(model(), xr.DataArray([Y, Y], dims=["series", "row"]), dim="row")
