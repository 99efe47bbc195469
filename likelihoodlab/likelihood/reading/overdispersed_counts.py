"""Densities of counts that keep their digits as the extra dispersion vanishes.

PyMC subtracts log-gamma functions of huge arguments there. The noise that is left hides whether the
likelihood still rises, and spoils the profiles of all the other parameters.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import binomln, check_parameters, factln
from pytensor import scalar as ps
from pytensor.tensor.elemwise import DimShuffle

from likelihoodlab.likelihood.graphs import scalar_op
from likelihoodlab.likelihood.reading.gamma_ratios import (
    log_rising_factorial,
    log_rising_factorial_by_row,
)

# An expansion is used while its second term is below this share, whose square is then its error.
_SECOND_TERM = 1e-6
# With a shape of this many times its mean, a negative binomial is a Poisson to half the digits.
AS_POISSON = 1e8


def _before_broadcasting(x: Any) -> Any:
    while x.owner and isinstance(x.owner.op, DimShuffle) and x.owner.op.is_left_expand_dims:
        [x] = x.owner.inputs
    return x


def _log_chances(p: Any) -> tuple[Any, Any]:
    """log(p) and log(1 - p). PyMC writes p as a sigmoid or as n / (mu + n), which round to one."""
    p = _before_broadcasting(p)
    if isinstance(scalar_op(p), ps.Sigmoid):
        return -pt.softplus(-p.owner.inputs[0]), -pt.softplus(p.owner.inputs[0])
    if isinstance(scalar_op(p), ps.TrueDiv) and isinstance(scalar_op(p.owner.inputs[1]), ps.Add):
        n, total = p.owner.inputs
        mu, *others = total.owner.inputs
        if [*map(_before_broadcasting, others)] == [_before_broadcasting(n)]:
            return -pt.log1p(mu / n), pt.log(mu) - pt.log(mu + n)
    return pt.log(p), pt.log(1 - p)


def with_moderate_shape(n: Any, p: Any) -> tuple[Any, Any]:
    """Those of a negative binomial with the same mean, whose `p` does not round to one."""
    log_p, log_rest = _log_chances(p)
    mean = n * pt.exp(log_rest - log_p)
    most = AS_POISSON * (1 + mean)
    return pt.minimum(n, most), pt.switch(n > most, most / (most + mean), p)


def negative_binomial_logp(
    op: Any, values: Any, rng: Any, size: Any, n: Any, p: Any, **_: Any
) -> Any:
    [value], (log_p, log_rest) = values, _log_chances(p)
    density = log_rising_factorial(n, value) - factln(value) + n * log_p
    density += pt.switch(pt.eq(value, 0), 0.0, value * log_rest)
    return check_parameters(pt.switch(value < 0, -np.inf, density), p >= 0, p <= 1, n > 0)


def negative_binomial_logcdf(
    op: Any, value: Any, rng: Any, size: Any, n: Any, p: Any, **_: Any
) -> Any:
    """From whichever of p and 1 - p is the smaller, since only that one has all its digits."""
    log_p, log_rest = _log_chances(p)
    count, rest = pt.maximum(value, 0) + 1.0, pt.exp(log_rest)
    below, above = pt.log(pt.betainc(n, count, p)), pt.log(pt.betainc(count, n, rest))
    area = pt.switch(p < 0.5, below, pt.log1mexp(above))
    # A hurdle needs only the probability of zero, which has exact derivatives.
    area = pt.switch(value < 1, n * log_p, pt.switch(*_nearly_poisson(count, n, log_p), area))
    return check_parameters(pt.switch(value < 0, -np.inf, area), p >= 0, p <= 1, n > 0)


def _nearly_poisson(count: Any, n: Any, log_p: Any) -> tuple[Any, Any]:
    """Where two terms of an expansion in 1 / n² give the log CDF, and what they give.

    There the slopes of the incomplete beta function in its shape and in its point cancel. This
    expansion of it in incomplete gamma functions has a shape that does not move.
    """
    shifted = n + (count - 1) / 2
    z, weight = -shifted * log_p, (count**3 - count) / 24 / shifted**2
    log_gap = count * pt.log(z) - z - factln(count) + pt.log1p(z / (count + 1))
    below, above = (
        tail + pt.log1p(sign * weight / (1 + weight) * pt.exp(log_gap - tail))
        for sign, tail in ((1, pt.log(pt.gammaincc(count, z))), (-1, pt.log(pt.gammainc(count, z))))
    )
    is_close = (count * ((count + z) / shifted) ** 2 / 24 < _SECOND_TERM) & (z > 0)
    return is_close, pt.switch(z > count, below, pt.log1mexp(above))


def beta_binomial_logp(
    op: Any, values: Any, rng: Any, size: Any, n: Any, alpha: Any, beta: Any, **_: Any
) -> Any:
    [value] = values
    ways = log_rising_factorial_by_row(alpha, value) + log_rising_factorial_by_row(beta, n - value)
    density = binomln(n, value) + ways - log_rising_factorial_by_row(alpha + beta, n)
    is_outside = (value < 0) | (value > n)
    return check_parameters(pt.switch(is_outside, -np.inf, density), n >= 0, alpha > 0, beta > 0)


def dirichlet_multinomial_logp(
    op: Any, values: Any, rng: Any, size: Any, n: Any, a: Any, **_: Any
) -> Any:
    [value] = values
    ways = pt.sum(log_rising_factorial(a, value) - factln(value), axis=-1)
    density = factln(n) + ways - log_rising_factorial(a.sum(axis=-1), n)
    is_outside = pt.any(value < 0, axis=-1) | pt.neq(value.sum(axis=-1), n)
    return check_parameters(pt.switch(is_outside, -np.inf, density), n >= 0, a > 0)
