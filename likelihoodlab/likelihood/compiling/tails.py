"""Rewrite the forms in which PyMC's log densities overflow, or lose a far tail to rounding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.elemwise import Elemwise
from scipy import special

from likelihoodlab.likelihood.graphs import Formula, rebuild, scalar_op
from likelihoodlab.likelihood.proving.violations import is_always

# Below this a tail area is about to underflow, and its continued fraction converges at once.
_REMOTE = 1e-200
# Above this, a tail of the incomplete beta function is taken as one less the other tail. The direct
# form needs 1 - x, which loses the digits of a tiny x.
_SMALL_AREA = 0.01
# The asymptotic series of log Γ(a + 1/2) - log Γ(a) - log(a) / 2 in odd powers of 1 / a, by DLMF
# 5.11.8. The recurrence first moves `a` up this far, to where the series has 15 digits.
_ODD, _SHIFT = np.arange(1, 14, 2), 8
_GAMMA_RATIO = (0.5**_ODD - 2) * special.bernoulli(14)[_ODD + 1] / (_ODD * (_ODD + 1))


def with_exact_tails(outputs: Sequence[Variable]) -> list[Variable]:
    return rebuild(rebuild(outputs, _without_double_complement), _with_stable_log)


def _is(variable: Variable, operation: Any) -> bool:
    return isinstance(scalar_op(variable), operation)


def _without_double_complement(x: Variable) -> Variable | None:
    return _complement(x.owner.inputs[0]) if _is(x, ps.Log1mexp) else None


def _complement(x: Variable) -> Variable | None:
    """log(1 - exp(x)), if x has a form whose complement is known exactly."""
    if _is(x, ps.Switch):
        condition, *branches = x.owner.inputs
        found = [_complement(branch) for branch in branches]
        if found == [None, None]:
            return None
        pairs = zip(found, branches, strict=True)
        return pt.switch(condition, *(_plain(old) if new is None else new for new, old in pairs))
    if scalar_op(x) is None:
        return None
    inner = x.owner.inputs[0]
    if _is(x, ps.Log1mexp):
        return inner
    if _is(x, ps.Log) and _is(inner, ps.GammaInc | ps.GammaIncC):
        other = pt.gammaincc if _is(inner, ps.GammaInc) else pt.gammainc
        return pt.log(other(*inner.owner.inputs))
    if _is(x, ps.Log) and _is(inner, ps.BetaInc):
        a, b, point = inner.owner.inputs
        return pt.switch(x < -_SMALL_AREA, pt.log1mexp(x), pt.log(pt.betainc(b, a, 1 - point)))
    if _is(x, ps.Neg) and _is(inner, ps.Softplus):
        return -pt.softplus(-inner.owner.inputs[0])
    return None


def _plain(x: Variable) -> Variable:
    if is_always(x, -np.inf) or is_always(x, 0.0):
        return pt.full_like(x, -np.inf if is_always(x, 0.0) else 0.0, dtype="float64")
    return pt.log1mexp(x)


def _with_stable_log(x: Variable) -> Variable | None:
    if not _is(x, ps.Log):
        return None
    [inner] = x.owner.inputs
    if _is(inner, ps.Ive) and is_always(inner.owner.inputs[0], 0):
        return LogI0e()(pt.abs(inner.owner.inputs[1]))
    if _is(inner, ps.I0):
        size = pt.abs(inner.owner.inputs[0])
        return size + LogI0e()(size)
    if _is(inner, ps.GammaInc | ps.GammaIncC):
        return LogGammaTail(upper=_is(inner, ps.GammaIncC))(*inner.owner.inputs)
    if _is(inner, ps.BetaInc):
        return LogBetaTail()(*inner.owner.inputs)
    return None


class LogI0e(Op):
    """The logarithm of the Bessel function I0(x) times exp(-x), for x of zero or more."""

    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.astype("float64").type()])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.asarray(np.log(special.i0e(inputs[0])))

    def infer_shape(self, *arguments: Any) -> Any:
        return arguments[-1]


class LogNdtr(ps.UnaryScalarOp):
    """The logarithm of the standard normal CDF."""

    nfunc_spec = ("scipy.special.log_ndtr", 1, 1)

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [ps.float64()])

    def impl(self, x: Any) -> Any:
        return special.log_ndtr(x)


class LogGammaTail(Op):
    """The logarithm of a regularised incomplete gamma function, however small that is."""

    __props__ = ("upper",)

    def __init__(self, upper: bool) -> None:
        self.upper = upper

    def make_node(self, shape: Variable, point: Variable) -> Apply:
        return Apply(self, [shape, point], [(shape + point).astype("float64").type()])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = log_gamma_tail(self.upper, *inputs)


@np.errstate(all="ignore")
def log_gamma_tail(upper: bool, a: Any, x: Any) -> Any:
    a, x = np.broadcast_arrays(np.asarray(a, float), np.asarray(x, float))
    area = (special.gammaincc if upper else special.gammainc)(a, x)
    result = np.array(np.log(area))
    remote = (area < _REMOTE) & (x > 0) & (x < np.inf)
    a, x = a[remote], x[remote]
    # The continued fractions are DLMF 8.9.2, in its even form, and 8.9.1.
    fraction = x + 17 - a if upper else a + 16
    for i in range(8, 0, -1):
        if upper:
            fraction = x + (2 * i - 1) - a - i * (i - a) / fraction
        else:
            fraction = a + (2 * i - 2) - (a + i - 1) * x / (a + (2 * i - 1) + i * x / fraction)
    result[remote] = a * np.log(x) - x - special.gammaln(a) - np.log(fraction)
    return result


class LogBetaTail(Op):
    """The logarithm of the regularised incomplete beta function, however small that is."""

    __props__ = ()

    def make_node(self, a: Variable, b: Variable, point: Variable) -> Apply:
        return Apply(self, [a, b, point], [(a + b + point).astype("float64").type()])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = log_beta_tail(*inputs)


@np.errstate(all="ignore")
def log_beta_tail(a: Any, b: Any, x: Any) -> Any:
    a, b, x = np.broadcast_arrays(*(np.asarray(argument, float) for argument in (a, b, x)))
    area = special.betainc(a, b, x)
    result = np.array(np.log(area))
    if not (remote := (area < _REMOTE) & (x > 0) & (x < 1)).any():
        return result
    a, b, x, fraction = a[remote], b[remote], x[remote], 1.0
    # The continued fraction is DLMF 8.17.22.
    for m in range(8, -1, -1):
        fraction = 1 + (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)) / fraction
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / fraction
    result[remote] = a * np.log(x) + b * np.log1p(-x) - special.betaln(a, b) - np.log(a * fraction)
    return result


def log_t_density(nu: Any, t: Any, xp: Any) -> Any:
    """The log density of Student's t, by an asymptotic series. `xp` is the array library.

    The usual difference of two log-gamma functions loses all its digits as `nu` grows.
    """
    half, series, steps = nu / 2, 0.0, 1.0
    inverse = 1 / (half + _SHIFT)
    for coefficient in _GAMMA_RATIO[::-1]:
        series = series * inverse**2 + coefficient
    for k in range(_SHIFT):
        steps = steps * (1 + 0.5 / (half + k))
    constant = series * inverse - xp.log(steps) + xp.log1p(_SHIFT / half) / 2
    return constant - np.log(2 * np.pi) / 2 - (half + 0.5) * xp.log1p(t**2 / nu)


@np.errstate(all="ignore")
def log_t_cdf(nu: Any, t: Any) -> Any:
    """The logarithm of the CDF of Student's t, however small that is."""
    nu, t = np.broadcast_arrays(np.asarray(nu, float), np.asarray(t, float))
    tail = special.stdtr(nu, -np.abs(t))
    log_tail = np.array(np.log(tail))
    if (remote := (tail < _REMOTE) & np.isfinite(t)).any():
        # The area is the density times a hypergeometric series, by DLMF 8.17.9.
        half, ratio, series = nu[remote] / 2, nu[remote] / t[remote] ** 2, 1.0
        for k in range(8, -1, -1):
            series = 1 - (k + 0.5) / (half + k + 1) * ratio * series
        kernel = np.log1p(ratio) / 2 - half * np.log1p(1 / ratio)
        log_tail[remote] = kernel + np.log(series / (2 * half)) - special.betaln(half, 0.5)
    return np.where(t < 0, log_tail, np.log1p(-np.exp(log_tail)))


class LogTCdf(ps.BinaryScalarOp):
    """`log_t_cdf` as one operation, which compiles several times as fast as its formula."""

    nfunc_spec = (f"{__name__}.log_t_cdf", 2, 1)

    def make_node(self, nu: Variable, t: Variable) -> Apply:
        return Apply(self, [nu, t], [ps.float64()])

    def impl(self, nu: Any, t: Any) -> Any:
        return log_t_cdf(nu, t)[()]


class _LogTCdfFormula(Formula):
    operation = Elemwise(LogTCdf())


def student_t_logcdf(nu: Any, t: Any) -> Variable:
    """A graph that PyMC can differentiate and compile, and that a snapshot turns into `LogTCdf`."""
    arguments = [pt.as_tensor(argument).astype("float64") for argument in (nu, t)]
    nu, t = (argument.type() for argument in arguments)
    # Each form of the incomplete beta function keeps its digits on one side of |t| = 1.
    is_near = pt.abs(t) < 1
    shapes = pt.switch(is_near, 0.5, nu / 2), pt.switch(is_near, nu / 2, 0.5)
    area = pt.betainc(*shapes, pt.switch(is_near, t**2, nu) / (nu + t**2))
    tail = pt.switch(is_near, 1 - area, area) / 2
    log_cdf = pt.switch(t < 0, pt.log(tail), pt.log1p(-tail))
    return _LogTCdfFormula([nu, t], [log_cdf], inline=True)(*arguments)
