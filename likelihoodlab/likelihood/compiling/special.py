"""Special functions in JAX, where its own are missing or slow to compile."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from pytensor import scalar as ps
from scipy import special

from likelihoodlab.likelihood.compiling.jax_runtime import call_on_host, jax_funcify
from likelihoodlab.likelihood.compiling.tails import LogGammaTail, LogI0e, log_gamma_tail

# The step of a finite difference in a shape, as a share of the distance over which it matters.
_SHAPE_STEP = 1e-4
# The recurrence moves an argument up this far, to where the asymptotic series has 15 digits.
_SHIFT = 8
_BERNOULLI = special.bernoulli(16)[2::2]
# The asymptotic series of 1 - I1(x) / I0(x) in 1 / x, and where it has all its digits.
_BESSEL_RATIO, _FAR_BESSEL = np.array([1 / 2, 1 / 8, 1 / 8, 25 / 128, 13 / 32, 1073 / 1024]), 500.0


def _series(coefficients: Any, x: Any) -> Any:
    # These primitives are traced several times as fast as the operators of an array.
    total = jnp.zeros_like(x)
    for coefficient in coefficients[::-1]:
        total = jax.lax.mul(jax.lax.add(total, coefficient), x)
    return total


@jax.jit
def _trigamma(x: Any) -> Any:
    inverse = 1 / (x + _SHIFT)
    tail = inverse * (1 + inverse / 2 + _series(_BERNOULLI, inverse * inverse))
    return tail + sum(1 / (x + i) ** 2 for i in range(_SHIFT))


@jax.custom_jvp
@jax.jit
def _digamma(x: Any) -> Any:
    inverse = 1 / (x + _SHIFT)
    terms = _BERNOULLI / np.arange(2, 2 * len(_BERNOULLI) + 1, 2)
    tail = jnp.log(x + _SHIFT) - inverse / 2 - _series(terms, inverse * inverse)
    # NaN hands the rare negative argument over to finite differences.
    return jnp.where(x > 0, tail - sum(1 / (x + i) for i in range(_SHIFT)), jnp.nan)


@jax.custom_jvp
def _gammaln(x: Any) -> Any:
    return jax.lax.lgamma(x)


@jax.custom_jvp
def _softplus(x: Any) -> Any:
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


@jax.custom_jvp
def _sigmoid(x: Any) -> Any:
    small = jnp.exp(-jnp.abs(x))
    return jnp.where(x > 0, 1, small) / (1 + small)


@jax.custom_jvp
def _log1mexp(x: Any) -> Any:
    return jnp.where(x < np.log(0.5), jnp.log1p(-jnp.exp(x)), jnp.log(-jnp.expm1(x)))


@jax.custom_jvp
def _odds(x: Any) -> Any:
    """p / (1 - p) from log p, which is minus the slope of `_log1mexp`."""
    return 1 / jnp.expm1(-x)


@jax.custom_jvp
def _log_i0e(x: Any) -> Any:
    return jnp.log(jax.scipy.special.i0e(x))


@jax.jit
def _log_i0e_slope(x: Any) -> Any:
    """I1(x) / I0(x) - 1, which cancels for large x, and is there taken from its series."""
    is_far = x > _FAR_BESSEL
    near, far = jnp.where(is_far, 1.0, x), jnp.where(is_far, x, _FAR_BESSEL)
    ratio = jax.scipy.special.i1e(near) / jax.scipy.special.i0e(near)
    return jnp.where(is_far, -_series(_BESSEL_RATIO, 1 / far), ratio - 1)


@jax_funcify.register(LogI0e)
def _log_i0e_of(op: LogI0e, **_: Any) -> Callable[..., Any]:
    return _log_i0e


@jax.jit
def _erfcx_excess(x: Any) -> Any:
    """√π x erfcx(x) - 1 for x of 8 or more, by its asymptotic series."""
    return _series(np.cumprod(-np.arange(1.0, 30, 2)), 0.5 / jnp.maximum(x, 8.0) ** 2)


@jax.custom_jvp
@jax.jit
def _erfcx(x: Any) -> Any:
    near = jnp.minimum(x, 8.0)
    return jnp.where(
        x < 8, jnp.exp(near**2) * jax.lax.erfc(near), (1 + _erfcx_excess(x)) / (np.sqrt(np.pi) * x)
    )


@jax.custom_jvp
@jax.jit
def _erfcx_slope(x: Any) -> Any:
    return jnp.where(
        x < 8, 2 * x * _erfcx(x) - 2 / np.sqrt(np.pi), 2 / np.sqrt(np.pi) * _erfcx_excess(x)
    )


def _trigamma_anywhere(x: Any) -> Any:
    """With the reflection formula, as the series serves only positive arguments."""
    negative = jnp.where(x > 0, -0.5, x)
    reflected = (np.pi / jnp.sin(np.pi * (negative - jnp.round(negative)))) ** 2
    return jnp.where(x > 0, _trigamma(jnp.abs(x)), reflected - _trigamma(1 - negative))


def _bessel_i(scaled: Callable[[Any], Any], x: Any) -> Any:
    return scaled(x) * jnp.exp(jnp.abs(x))


def _scaled_bessel(order: Any, x: Any) -> Any:
    if isinstance(order, jax.Array) or np.size(order) != 1 or np.ravel(order)[0] not in (0, 1):
        raise NotImplementedError
    return jax.scipy.special.i1e(x) if np.any(order) else jax.scipy.special.i0e(x)


_log1mexp.defjvps(lambda tangent, _, x: -tangent * _odds(x))
_odds.defjvps(lambda tangent, odds, x: tangent * odds * (1 + odds))
_log_i0e.defjvps(lambda tangent, _, x: tangent * _log_i0e_slope(x))
_erfcx.defjvps(lambda tangent, _, x: tangent * _erfcx_slope(x))
_erfcx_slope.defjvps(lambda tangent, slope, x: tangent * 2 * (_erfcx(x) + x * slope))
_softplus.defjvps(lambda tangent, _, x: tangent * _sigmoid(x))
_sigmoid.defjvps(lambda tangent, value, x: tangent * value * _sigmoid(-x))
_digamma.defjvps(lambda tangent, _, x: tangent * _trigamma(x))
_gammaln.defjvps(lambda tangent, _, x: tangent * _digamma(x))


@np.errstate(all="ignore")
def _without_repeats(function: Callable[..., Any], arguments: list[Any]) -> Any:
    """Skip the lanes that only pad a batch, and rows that share their censoring limit."""
    shape = arguments[0].shape
    lanes = np.stack(arguments).reshape(len(arguments), *shape[:1] or (1,), -1)
    is_new = np.append(True, np.any(lanes[:, 1:] != lanes[:, :-1], axis=(0, 2)))
    entries = lanes[:, is_new].reshape(len(arguments), -1)
    results = np.empty(entries.shape[1])
    # Entries that nothing needs have their point at zero. See `speedups`.
    for which in (entries[-1] == 0, entries[-1] != 0):
        some = entries[:, which]
        differs = np.append(True, np.any(some[:, 1:] != some[:, :-1], axis=0))[: some.shape[1]]
        results[which] = function(*some[:, differs])[np.cumsum(differs) - 1]
    return results.reshape(is_new.sum(), -1)[np.cumsum(is_new) - 1].reshape(shape)


def _incomplete(function: Callable[..., Any], density: Callable[..., Any]) -> Callable[..., Any]:
    """SciPy's function of shapes and a point, with slopes in the shapes by central differences."""

    def on_host(*arguments: Any) -> Any:
        return [_without_repeats(function, list(arguments))]

    @jax.custom_jvp
    def area(*arguments: Any) -> Any:
        result = jax.ShapeDtypeStruct(arguments[0].shape, np.float64)
        return call_on_host(on_host, [result], *arguments)[0]

    def slope(position: int, arguments: tuple[Any, ...]) -> Any:
        if position == len(arguments) - 1:
            return density(*arguments)
        shape = arguments[position]
        step = _SHAPE_STEP * jax.lax.stop_gradient(jnp.minimum(shape, jnp.sqrt(shape)))
        stacked = [
            jnp.stack([a + step, a - step] if i == position else [a, a])
            for i, a in enumerate(arguments)
        ]
        ahead, behind = area(*stacked)
        usable = jnp.isfinite(ahead - behind) & (step > 0) & (step < np.inf)
        return jnp.where(usable, ahead - behind, 0.0) / jnp.where(usable, 2 * step, 1.0)

    @partial(area.defjvp, symbolic_zeros=True)
    def _(arguments: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        moving = [(i, t) for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)]
        return area(*arguments), sum(tangent * slope(i, arguments) for i, tangent in moving)

    return lambda *arguments: area(*(a.astype(float) for a in jnp.broadcast_arrays(*arguments)))


def _gamma_density(a: Any, x: Any) -> Any:
    inside = (x > 0) & (x < np.inf)
    x = jnp.where(inside, x, 1.0)
    return inside * jnp.exp((a - 1) * jnp.log(x) - x - _gammaln(a))


@jax_funcify.register(LogGammaTail)
def _log_gamma_tail(op: LogGammaTail, **_: Any) -> Callable[..., Any]:
    def hazard(a: Any, x: Any) -> Any:
        value: Any = function(a, x)
        inside = (x > 0) & (x < np.inf) & jnp.isfinite(value)
        x, value = jnp.where(inside, x, 1.0), jnp.where(inside, value, 0.0)
        size = inside * jnp.exp((a - 1) * jnp.log(x) - x - _gammaln(a) - value)
        return -size if op.upper else size

    function: Any = _incomplete(partial(log_gamma_tail, op.upper), hazard)
    return function


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    inside = (x > 0) & (x < 1)
    x = jnp.where(inside, x, 0.5)
    scale = _gammaln(a + b) - _gammaln(a) - _gammaln(b)
    return inside * jnp.exp((a - 1) * jnp.log(x) + (b - 1) * jnp.log1p(-x) + scale)


SPECIAL_FUNCTIONS: dict[type, Callable[..., Any]] = {
    # JAX's own lack derivatives in the shapes, and take minutes at extreme ones.
    ps.GammaInc: _incomplete(special.gammainc, _gamma_density),
    ps.GammaIncC: _incomplete(special.gammaincc, lambda a, x: -_gamma_density(a, x)),
    ps.BetaInc: _incomplete(special.betainc, _beta_density),
    # One exponential serves each of these and all its derivatives, which stay exact in the tails.
    ps.Softplus: lambda x: _softplus(jnp.asarray(x, float)),
    ps.Sigmoid: lambda x: _sigmoid(jnp.asarray(x, float)),
    ps.Log1mexp: lambda x: _log1mexp(jnp.asarray(x, float)),
    # JAX's own second derivatives of these take seconds to compile.
    ps.GammaLn: lambda x: _gammaln(jnp.asarray(x, float)),
    ps.Erfcx: lambda x: _erfcx(jnp.asarray(x, float)),
    # PyTensor lowers these only through TensorFlow Probability, or not in every release.
    ps.Ive: _scaled_bessel,
    ps.Erfcinv: lambda x: -jax.scipy.special.ndtri(x / 2) / np.sqrt(2),
    ps.TriGamma: lambda x: _trigamma_anywhere(jnp.asarray(x, float)),
    ps.I0: lambda x: _bessel_i(jax.scipy.special.i0e, jnp.asarray(x, float)),
    ps.I1: lambda x: _bessel_i(jax.scipy.special.i1e, jnp.asarray(x, float)),
    ps.Erf: jax.scipy.special.erf,
    ps.Erfc: jax.scipy.special.erfc,
    ps.Erfinv: jax.scipy.special.erfinv,
    ps.Gamma: jax.scipy.special.gamma,
    ps.Psi: jax.scipy.special.digamma,
}


def is_special(operation: Any) -> bool:
    """Whether it is one of PyTensor's special functions.

    Many of JAX's forms of these hold on only a part of SciPy's domain. So the ones above, which
    are tested over all of it, are the only ones used, and SciPy computes the rest.
    """
    return type(operation).__module__ == ps.math.__name__
