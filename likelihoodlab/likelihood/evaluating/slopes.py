"""The chain rule for each elementwise function.

A rule takes the change in one argument, the result and all the arguments, and gives the change in
the result. Rules use only functions that have rules, so applying them twice gives curvatures.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.likelihood.compiling import rising_factorial
from likelihoodlab.likelihood.compiling import special_slopes as formulas
from likelihoodlab.likelihood.compiling.tails import log_beta_tail, log_gamma_tail, log_t_cdf
from likelihoodlab.likelihood.evaluating.expressions import elementwise, held, share_of_maximum
from likelihoodlab.likelihood.evaluating.operations import Kernel
from likelihoodlab.likelihood.evaluating.whole_arrays import log1mexp, sigmoid, softplus

Rule = Callable[..., Traced]
_TWO_OVER_ROOT_PI = 2 / np.sqrt(np.pi)
# By the order of the derivative. No method differentiates a density more often than this.
RISING_FACTORIALS = [rising_factorial.derivative(order) for order in range(6)]


def log_i0e(x: Array) -> Array:
    return np.log(special.i0e(x))


def trigamma(x: Array) -> Array:
    """SciPy's is the quicker for a parameter, and the series for rows."""
    if np.shape(x)[-1:] in ((), (1,)):
        return special.zeta(2.0, x)
    found = formulas.trigamma(x)
    found[x <= 0] = special.zeta(2.0, x[x <= 0])
    return found


def tetragamma(x: Array) -> Array:
    """As for `trigamma`."""
    if np.shape(x)[-1:] in ((), (1,)):
        return -2 * special.zeta(3.0, x)
    found = formulas.tetragamma(x)
    found[x <= 0] = -2 * special.zeta(3.0, x[x <= 0])
    return found


def _odds(x: Array) -> Array:
    """p / (1 - p) from log p."""
    return 1 / np.expm1(-x)


def erfcx_slope(x: Array, erfcx: Array) -> Array:
    """The series for a large argument is slow, and is seldom needed."""
    found = np.array(2 * x * erfcx - _TWO_OVER_ROOT_PI)
    if np.any(is_far := x >= formulas.FAR_ERFCX):
        found[is_far] = formulas.erfcx_slope(np.asarray(x)[is_far], np.asarray(erfcx)[is_far])
    return found


def inverse_mills_ratio(x: Array, log_cdf: Array) -> Array:
    """The slope of the normal's log CDF, whose value saves a second error function."""
    found = np.array(np.exp(-x * x / 2 - log_cdf) / np.sqrt(2 * np.pi))
    if np.any(is_far := x < -formulas.FAR_ERFCX):
        z = np.asarray(x)[is_far] / -np.sqrt(2)
        found[is_far] = np.sqrt(2 / np.pi) / special.erfcx(z)
    return found


def mean_shortfall(x: Array, ratio: Array) -> Array:
    """x plus its `inverse_mills_ratio`, which cancel far below zero."""
    found = np.array(x + ratio)
    if np.any(is_far := x < -np.sqrt(2) * formulas.FAR_ERFCX):
        excess = formulas.erfcx_excess(np.asarray(x)[is_far] / -np.sqrt(2))
        found[is_far] = -np.asarray(ratio)[is_far] * excess
    return found


def _slope_of_log_ndtr(x: Traced) -> Traced:
    return elementwise(inverse_mills_ratio, x, elementwise(held, elementwise(special.log_ndtr, x)))


def _of_rising_factorial(order: int) -> list[Rule | None]:
    def in_count(t: Traced, out: Traced, a: Traced, count: Traced) -> Traced:
        if order == 0:
            return t * elementwise(special.psi, a + count)
        size = (-1) ** (order + 1) * special.gamma(order + 1)
        return t * (size * elementwise(special.zeta, order + 1.0, a + count))

    following = RISING_FACTORIALS[order + 1]
    return [lambda t, out, a, count: t * elementwise(following, a, count), in_count]


log_lower_gamma, log_upper_gamma = partial(log_gamma_tail, False), partial(log_gamma_tail, True)
_gammaln = partial(elementwise, special.gammaln)
_gamma_density = partial(formulas.gamma_density, _gammaln)
_beta_density = partial(formulas.beta_density, _gammaln)


def _by(function: Kernel) -> Rule:
    """The rule of a function whose slope is this other function."""
    return lambda t, out, x: t * elementwise(function, x)


def _bessel_slope(function: Kernel, order: Traced, x: Traced) -> Traced:
    return (elementwise(function, order - 1, x) + elementwise(function, order + 1, x)) / 2


def _of_scaled_bessel(t: Traced, out: Traced, order: Traced, x: Traced) -> Traced:
    return t * (_bessel_slope(special.ive, order, x) - np.sign(x) * out)


def _of_incomplete(function: Kernel, slope: Rule, shapes: int, narrows: bool = True) -> list[Rule]:
    """For a function of shapes and a point. Its slopes in the shapes are central differences."""

    def in_shape(i: int, t: Traced, out: Traced, *arguments: Traced) -> Traced:
        step = formulas.shape_steps([elementwise(held, a) for a in arguments[:-1]], narrows)[i]
        ahead, behind = (
            elementwise(function, *arguments[:i], arguments[i] + shift, *arguments[i + 1 :])
            for shift in (step, -step)
        )
        return t * formulas.central_difference(ahead, behind, step)

    return [*(partial(in_shape, i) for i in range(shapes)), lambda t, *rest: t * slope(*rest)]


# A quotient is taken last, because the square of a reciprocal overflows where the result does not.
RULES: dict[Kernel, list[Rule | None]] = {
    np.add: [lambda t, *_: t] * 2,
    np.subtract: [lambda t, *_: t, lambda t, *_: -t],
    np.multiply: [lambda t, out, a, b: t * b, lambda t, out, a, b: a * t],
    np.divide: [lambda t, out, a, b: t / b, lambda t, out, a, b: -out * (t / b)],
    np.power: [
        lambda t, out, a, b: t * (b * a ** (b - 1)),
        lambda t, out, a, b: t * (out * np.log(a)),
    ],
    np.where: [
        None,
        lambda t, _, c, *__: np.where(c, t, 0.0),
        lambda t, _, c, *__: np.where(c, 0.0, t),
    ],
    np.maximum: [
        lambda t, out, a, b: t * elementwise(share_of_maximum, a, b),
        lambda t, out, a, b: t * elementwise(share_of_maximum, b, a),
    ],
    np.minimum: [
        lambda t, out, a, b: t * elementwise(share_of_maximum, b, a),
        lambda t, out, a, b: t * elementwise(share_of_maximum, a, b),
    ],
    np.logaddexp: [
        lambda t, out, a, b: t * elementwise(sigmoid, a - b),
        lambda t, out, a, b: t * elementwise(sigmoid, b - a),
    ],
    np.mod: [lambda t, *_: t, lambda t, out, a, b: -t * (a // b)],
    np.arctan2: [
        lambda t, out, a, b: t * b / (a * a + b * b),
        lambda t, out, a, b: -t * a / (a * a + b * b),
    ],
    np.negative: [lambda t, *_: -t],
    np.absolute: [lambda t, out, x: t * np.where(x >= 0, 1.0, -1.0)],
    np.square: [lambda t, out, x: t * (2 * x)],
    np.sqrt: [lambda t, out, x: t / (2 * out)],
    np.reciprocal: [lambda t, out, x: -out * (t / x)],
    np.exp: [lambda t, out, x: t * out],
    np.exp2: [lambda t, out, x: t * (np.log(2) * out)],
    np.expm1: [_by(np.exp)],
    np.log: [lambda t, out, x: t / x],
    np.log2: [lambda t, out, x: t / (np.log(2) * x)],
    np.log10: [lambda t, out, x: t / (np.log(10) * x)],
    np.log1p: [lambda t, out, x: t / (1 + x)],
    np.sin: [_by(np.cos)],
    np.cos: [lambda t, out, x: -t * np.sin(x)],
    np.tan: [lambda t, out, x: t * (1 + out * out)],
    np.sinh: [_by(np.cosh)],
    np.cosh: [_by(np.sinh)],
    np.tanh: [
        lambda t, out, x: t * (4 * elementwise(sigmoid, 2 * x) * elementwise(sigmoid, -2 * x))
    ],
    np.arcsin: [lambda t, out, x: t / np.sqrt((1 - x) * (1 + x))],
    np.arccos: [lambda t, out, x: -t / np.sqrt((1 - x) * (1 + x))],
    np.arctan: [lambda t, out, x: t / (1 + x * x)],
    np.arcsinh: [lambda t, out, x: t / np.cosh(out)],
    np.arccosh: [lambda t, out, x: t / np.sinh(out)],
    np.arctanh: [lambda t, out, x: t / ((1 - x) * (1 + x))],
    softplus: [_by(sigmoid)],
    sigmoid: [lambda t, out, x: t * (out * elementwise(sigmoid, -x))],
    log1mexp: [lambda t, out, x: -t * elementwise(_odds, x)],
    _odds: [lambda t, out, x: t * out * (1 + out)],
    special.erf: [lambda t, out, x: t * (_TWO_OVER_ROOT_PI * np.exp(-np.square(x)))],
    special.erfc: [lambda t, out, x: t * (-_TWO_OVER_ROOT_PI * np.exp(-np.square(x)))],
    special.erfinv: [lambda t, out, x: t * (np.exp(np.square(out)) / _TWO_OVER_ROOT_PI)],
    special.erfcinv: [lambda t, out, x: t * (np.exp(np.square(out)) / -_TWO_OVER_ROOT_PI)],
    special.erfcx: [lambda t, out, x: t * elementwise(erfcx_slope, x, elementwise(held, out))],
    erfcx_slope: [lambda t, out, x, _: t * (2 * (elementwise(special.erfcx, x) + x * out)), None],
    special.log_ndtr: [lambda t, out, x: t * _slope_of_log_ndtr(x)],
    inverse_mills_ratio: [
        lambda t, out, x, _: t * (-out * elementwise(mean_shortfall, x, elementwise(held, out))),
        None,
    ],
    mean_shortfall: [lambda t, out, x, _: t * (1 - out * _slope_of_log_ndtr(x)), None],
    **{one: _of_rising_factorial(k) for k, one in enumerate(RISING_FACTORIALS[:-1])},
    special.gamma: [lambda t, out, x: t * (out * elementwise(special.psi, x))],
    special.gammaln: [_by(special.psi)],
    special.psi: [_by(trigamma)],
    trigamma: [_by(tetragamma)],
    tetragamma: [lambda t, out, x: t * (6 * elementwise(special.zeta, 4.0, x))],
    special.zeta: [None, lambda t, out, s, x: t * (-s * elementwise(special.zeta, s + 1, x))],
    special.i0: [_by(special.i1)],
    special.i1: [lambda t, out, x: t * _bessel_slope(special.iv, 1.0, x)],
    special.iv: [None, lambda t, out, order, x: t * _bessel_slope(special.iv, order, x)],
    special.ive: [None, _of_scaled_bessel],
    special.i0e: [lambda t, out, x: t * (elementwise(special.i1e, x) - np.sign(x) * out)],
    special.i1e: [lambda t, out, x: _of_scaled_bessel(t, out, 1.0, x)],
    log_i0e: [
        lambda t, out, x: (
            t
            * formulas.log_i0e_slope(
                partial(elementwise, special.i0e), partial(elementwise, special.i1e), x
            )
        )
    ],
    special.gammainc: [*_of_incomplete(special.gammainc, lambda _, a, x: _gamma_density(a, x), 1)],
    special.gammaincc: [
        *_of_incomplete(special.gammaincc, lambda _, a, x: -_gamma_density(a, x), 1)
    ],
    special.betainc: [*_of_incomplete(special.betainc, lambda _, *rest: _beta_density(*rest), 2)],
    log_lower_gamma: [
        *_of_incomplete(log_lower_gamma, lambda out, a, x: _gamma_density(a, x, out), 1)
    ],
    log_upper_gamma: [
        *_of_incomplete(log_upper_gamma, lambda out, a, x: -_gamma_density(a, x, out), 1)
    ],
    log_beta_tail: [
        *_of_incomplete(log_beta_tail, lambda out, a, b, x: _beta_density(a, b, x, out), 2)
    ],
    log_t_cdf: [*_of_incomplete(log_t_cdf, formulas.log_t_cdf_slope, 1, narrows=False)],
}
