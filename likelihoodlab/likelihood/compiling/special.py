"""Special functions in JAX, where its own are missing or slow to compile."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from pytensor import scalar as ps
from scipy import special

from likelihoodlab.likelihood.compiling import special_slopes as formulas
from likelihoodlab.likelihood.compiling.jax_runtime import call_on_host, import_dispatch
from likelihoodlab.likelihood.compiling.rising_factorial import LogRisingFactorial, by_series
from likelihoodlab.likelihood.compiling.tails import (
    LogBetaTail,
    LogGammaTail,
    LogI0e,
    LogNdtr,
    LogTCdf,
    log_beta_tail,
    log_gamma_tail,
    log_t_cdf,
)

jax_funcify = import_dispatch().jax_funcify

_trigamma = jax.jit(formulas.trigamma)
_digamma = jax.custom_jvp(jax.jit(formulas.digamma))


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
    return formulas.log_i0e_slope(jax.scipy.special.i0e, jax.scipy.special.i1e, x)


@jax_funcify.register(LogI0e)
def _log_i0e_of(op: LogI0e, **_: Any) -> Callable[..., Any]:
    return _log_i0e


@jax.custom_jvp
@jax.jit
def _erfcx(x: Any) -> Any:
    near = jnp.minimum(x, formulas.FAR_ERFCX)
    far = (1 + formulas.erfcx_excess(x)) / (np.sqrt(np.pi) * x)
    return jnp.where(x < formulas.FAR_ERFCX, jnp.exp(near**2) * jax.lax.erfc(near), far)


@jax.custom_jvp
@jax.jit
def _erfcx_slope(x: Any) -> Any:
    return formulas.erfcx_slope(x, _erfcx(x))


@jax_funcify.register(LogNdtr)
def _log_ndtr_of(op: LogNdtr, **_: Any) -> Callable[..., Any]:
    """JAX's own loses the digits of a probability near one."""

    def log_ndtr(x: Any) -> Any:
        low, high = (jnp.where(own, x / np.sqrt(2), 0.0) for own in (x < 0, ~(x < 0)))
        below, above = jnp.log(_erfcx(-low) / 2) - low**2, jnp.log1p(-jax.lax.erfc(high) / 2)
        return jnp.where(x < 0, below, above)

    return log_ndtr


@jax_funcify.register(LogRisingFactorial)
def _log_rising_factorial_of(op: LogRisingFactorial, **_: Any) -> Callable[..., Any]:
    return lambda a, count: by_series(0, jnp.asarray(a, float), jnp.asarray(count, float))


def _digamma_anywhere(x: Any) -> Any:
    """With SciPy's infinity at zero, where some releases of JAX give NaN."""
    return jnp.where(x == 0, jnp.copysign(np.inf, -x), jax.scipy.special.digamma(x))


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
def _without_repeats(function: Callable[..., Any], arguments: Any) -> Any:
    """Skip the lanes that only pad a batch, and rows that share their censoring limit.

    The function's arguments run along the last axis.
    """
    *shape, count = arguments.shape
    lanes = arguments.reshape(*shape[:1] or (1,), -1)
    is_new = np.append(True, np.any(lanes[1:] != lanes[:-1], axis=1))
    entries = (lanes if is_new.all() else lanes[is_new]).reshape(-1, count)
    # Entries that nothing needs have their point at zero (see `speedups`), where no shape matters.
    results = np.full(len(entries), function(*np.ones(count - 1), 0.0))
    needed = np.flatnonzero(entries[:, -1])
    columns = [column.take(needed) for column in entries.T]
    differs = np.ones(len(needed), bool)
    differs[1:] = reduce(np.logical_or, (column[1:] != column[:-1] for column in columns))
    results[needed] = function(*(column[differs] for column in columns))[np.cumsum(differs) - 1]
    return results.reshape(is_new.sum(), -1)[np.cumsum(is_new) - 1].reshape(shape)


def _incomplete(
    function: Callable[..., Any], slope: Callable[..., Any], narrows: bool = True
) -> Callable[..., Any]:
    """SciPy's function of shapes and a point, with slopes in the shapes by central differences.

    `slope` gives the slope in the point, from the function's value and its arguments. A
    distribution that `narrows` as its shapes grow needs shorter steps in them.
    """

    @jax.custom_jvp
    def area(*arguments: Any) -> Any:
        result = jax.ShapeDtypeStruct(arguments[0].shape, np.float64)
        return call_on_host(
            lambda stacked: [_without_repeats(function, stacked)],
            [result],
            jnp.stack(arguments, -1),
        )[0]

    @partial(area.defjvp, symbolic_zeros=True)
    def _(arguments: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        *moving, is_point_moving = (not isinstance(t, SymbolicZero) for t in tangents)
        steps = formulas.shape_steps(jax.lax.stop_gradient(arguments[:-1]), narrows)
        moved = {i: step for i, step in enumerate(steps) if moving[i]}
        # A call back into Python is slow, so one serves the value and all its differences.
        shifts = [{}, *({i: side * step} for i, step in moved.items() for side in (1, -1))]
        value, *beside = area(
            *(jnp.stack([a + shift.get(i, 0) for shift in shifts]) for i, a in enumerate(arguments))
        )
        parts = [tangents[-1] * slope(value, *arguments)] if is_point_moving else []
        for (i, step), ahead, behind in zip(moved.items(), beside[::2], beside[1::2], strict=True):
            parts.append(tangents[i] * formulas.central_difference(ahead, behind, step))
        return value, sum(parts)

    return lambda *arguments: area(*(a.astype(float) for a in jnp.broadcast_arrays(*arguments)))


_gamma_density = partial(formulas.gamma_density, _gammaln)
_beta_density = partial(formulas.beta_density, _gammaln)


@jax_funcify.register(LogGammaTail)
def _log_gamma_tail(op: LogGammaTail, **_: Any) -> Callable[..., Any]:
    sign = -1 if op.upper else 1
    return _incomplete(
        partial(log_gamma_tail, op.upper), lambda value, a, x: sign * _gamma_density(a, x, value)
    )


@jax_funcify.register(LogBetaTail)
def _log_beta_tail(op: LogBetaTail, **_: Any) -> Callable[..., Any]:
    return _incomplete(log_beta_tail, lambda value, a, b, x: _beta_density(a, b, x, value))


@jax_funcify.register(LogTCdf)
def _log_t_cdf(op: LogTCdf, **_: Any) -> Callable[..., Any]:
    return _incomplete(log_t_cdf, formulas.log_t_cdf_slope, narrows=False)


SPECIAL_FUNCTIONS: dict[type, Callable[..., Any]] = {
    # JAX's own lack derivatives in the shapes, and take minutes at extreme ones.
    ps.GammaInc: _incomplete(special.gammainc, lambda _, a, x: _gamma_density(a, x)),
    ps.GammaIncC: _incomplete(special.gammaincc, lambda _, a, x: -_gamma_density(a, x)),
    ps.BetaInc: _incomplete(special.betainc, lambda _, a, b, x: _beta_density(a, b, x)),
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
    ps.Psi: lambda x: _digamma_anywhere(jnp.asarray(x, float)),
}


def is_special(operation: Any) -> bool:
    """Whether it is one of PyTensor's special functions.

    Many of JAX's forms of these hold on only a part of SciPy's domain. So the ones above, which
    are tested over all of it, are the only ones used, and SciPy computes the rest.
    """
    return type(operation).__module__ == ps.math.__name__
