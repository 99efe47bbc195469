"""Slopes of special functions, in forms that keep their digits, for NumPy and JAX alike."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from likelihoodlab.arrays import Array, Traced, namespace
from likelihoodlab.likelihood.compiling.tails import log_t_density

Function = Callable[[Traced], Traced]

# The step of a finite difference in a shape, as a share of the distance over which it matters.
_SHAPE_STEP = 1e-4
# The asymptotic series of 1 - I1(x) / I0(x) in 1 / x, and where it has all its digits.
_BESSEL_RATIO, _FAR_BESSEL = np.array([1 / 2, 1 / 8, 1 / 8, 25 / 128, 13 / 32, 1073 / 1024]), 500.0
# The recurrence moves an argument up this far, to where the asymptotic series has 15 digits.
SHIFT, _EVEN = 8, np.arange(2, 17, 2)
_BERNOULLI = special.bernoulli(16)[_EVEN]
# Beyond this argument the product of the recurrence could overflow, and a count no longer moves it.
_LARGEST_FACTOR = 1e35
# From here on, erfcx is given by its asymptotic series.
FAR_ERFCX = 8.0


def series(coefficients: Array, x: Traced) -> Traced:
    """A power series with no constant term, by Horner's rule."""
    total = 0.0
    for coefficient in coefficients[::-1].tolist():
        total = (total + coefficient) * x
    return total


def inverse_power(x: Traced, power: int) -> Traced:
    """By products, which take a tenth of the time of `np.power`."""
    inverse = 1 / x
    return math.prod([inverse] * (power - 1), start=inverse)


def log_gamma_remainder(order: int, x: Traced) -> Traced:
    """A derivative of log Γ(x) for a positive x, less the leading terms of Stirling's series.

    With y = x + `SHIFT`, those are (y - 1/2) log y - y + log √(2π) for order zero, log y for order
    one, and the derivatives of log y after that (DLMF 5.11.1 and 5.15.8).
    """
    xp, shifted = namespace(x), x + SHIFT
    weights = _BERNOULLI * special.gamma(_EVEN + order - 1) / special.gamma(_EVEN + 1)
    tail = (weights[0] + series(weights[1:], inverse_power(shifted, 2))) / shifted
    if order == 0:
        x = xp.minimum(x, _LARGEST_FACTOR)
        return tail - xp.log(math.prod((x + i for i in range(1, SHIFT)), start=x))
    steps = sum((inverse_power(x + i, order) for i in range(1, SHIFT)), inverse_power(x, order))
    weight = math.factorial(order - 1)
    return (-1) ** order * ((tail + weight / 2) * inverse_power(shifted, order) + weight * steps)


def digamma(x: Traced) -> Traced:
    xp = namespace(x)
    # NaN hands the rare negative argument over to finite differences.
    return xp.where(x > 0, xp.log(x + SHIFT) + log_gamma_remainder(1, x), np.nan)


def trigamma(x: Traced) -> Traced:
    """For a positive argument."""
    return 1 / (x + SHIFT) + log_gamma_remainder(2, x)


def tetragamma(x: Traced) -> Traced:
    """The slope of `trigamma`."""
    return log_gamma_remainder(3, x) - inverse_power(x + SHIFT, 2)


def log_i0e_slope(i0e: Function, i1e: Function, x: Traced) -> Traced:
    """I1(x) / I0(x) - 1, which cancels for large x, and is there taken from its series."""
    xp, is_far = namespace(x), x > _FAR_BESSEL
    near, far = xp.where(is_far, 1.0, x), xp.where(is_far, x, _FAR_BESSEL)
    return xp.where(is_far, -series(_BESSEL_RATIO, 1 / far), i1e(near) / i0e(near) - 1)


def erfcx_excess(x: Traced) -> Traced:
    """√π x erfcx(x) - 1 for a large x."""
    far = namespace(x).maximum(x, FAR_ERFCX)
    return series(np.cumprod(-np.arange(1.0, 30, 2)), 0.5 / far**2)


def erfcx_slope(x: Traced, erfcx: Traced) -> Traced:
    near, far = 2 * x * erfcx - 2 / np.sqrt(np.pi), 2 / np.sqrt(np.pi) * erfcx_excess(x)
    return namespace(x).where(x < FAR_ERFCX, near, far)


def shape_steps(shapes: Sequence[Traced], narrows: bool) -> list[Traced]:
    """Steps for differences in a distribution's shapes, shorter if it `narrows` as they grow."""
    xp = namespace(*shapes)
    # A shape matters over a share of itself that is the spread of the variable's log or logit.
    spread = xp.sqrt(sum(1 / shape for shape in shapes)) if narrows else 1.0
    return [_SHAPE_STEP * xp.minimum(spread, 1.0) * shape for shape in shapes]


def central_difference(ahead: Traced, behind: Traced, step: Traced) -> Traced:
    xp = namespace(ahead)
    usable = xp.isfinite(ahead - behind) & (step > 0) & (step < np.inf)
    return xp.where(usable, ahead - behind, 0.0) / xp.where(usable, 2 * step, 1.0)


def gamma_density(gammaln: Function, a: Traced, x: Traced, log_unit: Traced = 0.0) -> Traced:
    """Over exp(`log_unit`), so that its ratio to a remote tail area does not underflow."""
    xp = namespace(a, x)
    inside = (x > 0) & (x < np.inf) & xp.isfinite(log_unit)
    x, log_unit = xp.where(inside, x, 1.0), xp.where(inside, log_unit, 0.0)
    return inside * xp.exp((a - 1) * xp.log(x) - x - gammaln(a) - log_unit)


def beta_density(
    gammaln: Function, a: Traced, b: Traced, x: Traced, log_unit: Traced = 0.0
) -> Traced:
    xp = namespace(a, b, x)
    inside = (x > 0) & (x < 1) & xp.isfinite(log_unit)
    x, log_unit = xp.where(inside, x, 0.5), xp.where(inside, log_unit, 0.0)
    scale = gammaln(a + b) - gammaln(a) - gammaln(b) - log_unit
    return inside * xp.exp((a - 1) * xp.log(x) + (b - 1) * xp.log1p(-x) + scale)


def log_t_cdf_slope(log_cdf: Traced, nu: Traced, t: Traced) -> Traced:
    xp = namespace(nu, t)
    inside = xp.isfinite(t) & xp.isfinite(log_cdf)
    t, log_cdf = xp.where(inside, t, 0.0), xp.where(inside, log_cdf, 0.0)
    return inside * xp.exp(log_t_density(nu, t, xp) - log_cdf)
