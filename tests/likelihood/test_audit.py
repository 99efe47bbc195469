"""The audit catches an engine that is made wrong on purpose, and lets hard but right fits pass."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.ops import wrap_py
from scipy import optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.caches import BoundedCache
from likelihoodlab.estimation import audited
from likelihoodlab.likelihood.compiling import objective, program
from likelihoodlab.likelihood.evaluating import nodes, slopes
from likelihoodlab.likelihood.graphs import rebuild, scalar_op
from likelihoodlab.likelihood.numpy_code import tracing
from likelihoodlab.models.likelihoods import family_likelihood

Y = np.random.default_rng(0).normal(1.2, 0.5, 40)
GROUP = np.arange(40) // 4


@pytest.fixture(autouse=True)
def faults(monkeypatch):
    """What each audit found. Wrong engines must neither come from a cache nor stay in one."""
    monkeypatch.setattr(objective, "_COMPILED", BoundedCache(8))
    monkeypatch.setattr(family_likelihood, "_OBJECTIVES", BoundedCache(8))
    found, audit = [], audited.audit
    monkeypatch.setattr(audited, "audit", lambda *given: found.append(audit(*given)) or found[-1])
    return found


def assert_fits_a_sinh():
    with pm.Model():
        pm.Normal("y", pt.sinh(pm.Flat("a")), 0.5, observed=Y)
        fit = ll.fit(search="local")
    a = np.arcsinh(Y.mean())
    assert_allclose(fit.estimate["a"], a, rtol=1e-6)
    assert_allclose(ll.standard_error(fit)["a"], 0.5 / np.sqrt(40) / np.cosh(a), rtol=1e-4)


def with_tan_for_sinh(outputs):
    def change(x):
        return pt.tan(*x.owner.inputs) if str(scalar_op(x)) == "sinh" else None

    return rebuild(outputs, change)


def test_a_wrong_value_sends_the_fit_to_jax(monkeypatch, faults):
    monkeypatch.setitem(nodes._FUNCTIONS, type(pt.sinh.scalar_op), np.expm1)
    assert_fits_a_sinh()
    assert "log densities" in faults[0] and faults[1:] == [None]


@pytest.mark.slow
def test_a_wrong_derivative_sends_the_fit_to_jax(monkeypatch, faults):
    monkeypatch.setitem(slopes.RULES, np.sinh, [lambda t, out, x: 1.05 * t * np.cosh(x)])
    assert_fits_a_sinh()
    assert "curvature" in faults[0] and faults[1:] == [None]


@pytest.mark.slow
def test_a_wrong_rewrite_sends_the_fit_to_the_interpreter(monkeypatch, faults):
    monkeypatch.setattr(program, "streamlined", with_tan_for_sinh)
    assert_fits_a_sinh()
    assert all(faults[:2]) and faults[2:] == [None]


def test_a_wrong_trace_gives_way_to_the_function_itself(monkeypatch, faults):
    monkeypatch.setitem(tracing.UFUNCS["float64"], np.sinh, pt.expm1)
    fit = ll.fit(ll.family(lambda y, a: -((y - np.sinh(a)) ** 2))(), Y)
    assert_allclose(fit.estimate["a"], np.arcsinh(Y.mean()), rtol=1e-6)
    assert faults[0] and faults[1:] == [None]
    assert ll.standard_error(fit, method="sandwich")["a"] > 0


def counts_in_groups():
    counts = np.random.default_rng(1).poisson(np.exp(1 + np.sin(GROUP)))
    with pm.Model() as model:
        eta = pm.Normal("u", pm.Flat("a"), pm.HalfFlat("tau"), shape=10)[GROUP]
        pm.Poisson("y", pt.exp(eta), observed=counts)
    return model, counts


@pytest.mark.slow
def test_a_wrong_joint_density_sends_a_mixed_model_to_jax(monkeypatch, faults):
    monkeypatch.setitem(nodes._FUNCTIONS, type(pt.exp.scalar_op), np.exp2)
    model, counts = counts_in_groups()
    fit, (z, weights) = ll.fit(model), special.roots_hermitenorm(150)

    def loss(p):
        rows = stats.poisson.logpmf(counts[:, None], np.exp(p[0] + p[1] * z))
        return -np.log(np.exp(rows.reshape(10, 4, -1).sum(1)) @ weights / weights.sum()).sum()

    assert_allclose(fit.log_likelihood, -optimize.minimize(loss, [1, 0.5]).fun, atol=1e-4)
    assert faults[0] and faults[1:] == [None]


@pytest.mark.slow
def test_a_fit_is_refused_if_every_route_is_wrong(monkeypatch):
    monkeypatch.setattr(program, "streamlined", with_tan_for_sinh)
    with pytest.raises(ll.ModelError, match="failed its audit"), pm.Model():
        mu = (
            pt.sinh(pm.Uniform("a", -1, 1.4))
            + pm.Normal("u", 0, pm.HalfFlat("tau"), shape=10)[GROUP]
        )
        pm.Normal("y", mu, 0.5, observed=Y)
        ll.fit()


def lost_tails():
    """Some rows' probabilities round to one, and others keep few digits of their complement."""
    x = np.append(np.linspace(-2, 2, 20_000), [30, 34, 36, 50])
    y = np.random.default_rng(2).random(len(x)) < special.expit(x)
    pm.Bernoulli("y", pt.sigmoid(pm.Flat("b") * x), observed=y & (x < 3))


def corners():
    y = np.random.default_rng(3).standard_t(2, 12)
    size = pt.abs(y - pm.Flat("mu"))
    pm.Potential("huber", -pt.switch(size < 1, size**2 / 2, size - 0.5))


def a_rough_solver():
    forward = wrap_py([pt.dscalar], [pt.dscalar])(lambda a: np.array(np.round(np.sinh(a), 8)))
    pm.Normal("y", forward(pm.Flat("a")), 0.5, observed=Y)


def far_from_zero():
    pm.Normal("y", pm.Normal("mu", 1e11), pm.HalfFlat("sigma"), observed=1e11 + Y)


@pytest.mark.parametrize("build", [lost_tails, corners, a_rough_solver, far_from_zero])
def test_a_right_fit_passes_where_the_reference_is_rough(build, faults):
    with pm.Model():
        build()
        ll.fit(search="local")
    assert faults == [None]


def wave(z, phase):
    return np.sin(2 * np.pi * (z - phase))


def edge(z, centre):
    return np.tanh(z - centre)


def dip_on_a_slope(z, centre):
    return 100 + 1e-3 * centre - np.exp(-((z - centre) ** 2))


@pytest.mark.parametrize("curve", [wave, edge, dip_on_a_slope])
@pytest.mark.parametrize(("epoch", "unit"), [(2_460_000.5, 0.01), (0.0, 1e-9), (2000.0, 1.0)])
def test_a_forward_model_has_its_errors_on_any_scale(curve, epoch, unit):
    z = np.linspace(-3, 3, 50)
    y = np.random.default_rng(4).normal(curve(z, 0.1), 0.05)
    forward = wrap_py([pt.dscalar], [pt.dvector])(lambda t: curve(z, (t - epoch) / unit))
    with pm.Model():
        pm.Normal("y", forward(pm.Normal("t", epoch, unit)), 0.05, observed=y)
        fit = ll.fit(search="local")
    [best], [[variance]] = optimize.curve_fit(curve, z, y, [0.1], np.full(50, 0.05), True)
    assert fit.status == "ok"
    assert_allclose((fit.estimate["t"] - epoch) / unit, best, atol=0.01 * variance**0.5)
    assert_allclose(ll.standard_error(fit)["t"] / unit, variance**0.5, rtol=0.02)
