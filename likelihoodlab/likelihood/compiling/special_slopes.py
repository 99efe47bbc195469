"""Slopes of special functions, in forms that keep their digits, for NumPy and JAX alike."""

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
_SHIFT = 8
_BERNOULLI = special.bernoulli(16)[2::2]
# From here on, erfcx is given by its asymptotic series.
FAR_ERFCX = 8.0


def series(coefficients: Array, x: Traced) -> Traced:
    """A power series with no constant term, by Horner's rule."""
    total = 0.0
    for coefficient in coefficients[::-1].tolist():
        total = (total + coefficient) * x
    return total


def trigamma(x: Traced) -> Traced:
    """For a positive argument."""
    inverse = 1 / (x + _SHIFT)
    tail = inverse * (1 + inverse / 2 + series(_BERNOULLI, inverse * inverse))
    return tail + sum(1 / (x + i) ** 2 for i in range(_SHIFT))


def tetragamma(x: Traced) -> Traced:
    """The slope of `trigamma`."""
    inverse, weights = 1 / (x + _SHIFT), _BERNOULLI * np.arange(3, 2 * len(_BERNOULLI) + 2, 2)
    tail = inverse**2 * (1 + inverse + series(weights, inverse * inverse))
    return -tail - 2 * sum(1 / ((x + i) ** 2 * (x + i)) for i in range(_SHIFT))


def digamma(x: Traced) -> Traced:
    xp, inverse = namespace(x), 1 / (x + _SHIFT)
    terms = _BERNOULLI / np.arange(2, 2 * len(_BERNOULLI) + 1, 2)
    tail = xp.log(x + _SHIFT) - inverse / 2 - series(terms, inverse * inverse)
    # NaN hands the rare negative argument over to finite differences.
    return xp.where(x > 0, tail - sum(1 / (x + i) for i in range(_SHIFT)), np.nan)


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
