"""The logarithm of Γ(a + count) / Γ(a) as one operation, with derivatives of any order in `a`.

Differentiating its formula four times, as Laplace's approximation does, takes thousands of steps.
"""

import math
from functools import cache, partial
from typing import Any

import numpy as np
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Variable

from likelihoodlab.arrays import Array, Traced, namespace
from likelihoodlab.likelihood.compiling.special_slopes import (
    SHIFT,
    inverse_power,
    log_gamma_remainder,
)

# Up to this whole count, a sum with a term for each factor is quicker than the asymptotic series.
_MOST_FACTORS = 48


def by_series(order: int, a: Traced, count: Traced) -> Traced:
    """The leading terms of Stirling's series are differenced in a form that does not cancel."""
    xp, base = namespace(a, count), a + SHIFT
    growth = xp.log1p(count / base)
    if order == 0:
        leading = (base + count - 0.5) * growth + count * (xp.log(base) - 1)
    elif order == 1:
        leading = growth
    else:
        size = -math.factorial(order - 2) * (-1 / base) ** (order - 1)
        leading = size * xp.expm1((1 - order) * growth)
    return leading + (log_gamma_remainder(order, a + count) - log_gamma_remainder(order, a))


def _by_factors(order: int, a: Array, count: Array) -> Array:
    """For falling counts along the last axis, so that each factor concerns a leading part of it."""
    total = np.zeros(a.shape)
    for j, end in enumerate(np.searchsorted(-count, -np.arange(count[0])).tolist()):
        factor = a[..., :end] + j
        total[..., :end] += np.log(factor) if order == 0 else inverse_power(factor, order)
    return total if order == 0 else (-1) ** (order - 1) * math.factorial(order - 1) * total


@np.errstate(all="ignore")
def _derivative(order: int, a: Any, count: Any) -> Array:
    shape = np.broadcast_shapes(np.shape(a), np.shape(count))
    # The leading axes, such as that of a rule's nodes, often share their counts.
    padded = (1,) * (len(shape) - np.ndim(count)) + np.shape(count)
    first = next((i for i, length in enumerate(padded) if length != 1), len(shape))
    count = np.broadcast_to(np.reshape(count, padded[first:]), shape[first:]).ravel()
    a, found = np.broadcast_to(a, shape).reshape(-1, len(count) or 1), []
    is_short = (count == np.rint(count)) & (count >= 0) & (count <= _MOST_FACTORS)
    rank = np.where(is_short, _MOST_FACTORS - count, _MOST_FACTORS + 1).astype(np.uint8)
    ordering = np.argsort(rank, kind="stable")
    parts = np.split(ordering, [np.count_nonzero(is_short)])
    for method, own in zip((_by_factors, by_series), parts, strict=True):
        found += [method(order, a.take(own, 1), count[own])] if own.size else []
    places = np.empty_like(ordering)
    places[ordering] = np.arange(len(ordering))
    return np.hstack([a[:, :0], *found]).take(places, 1).reshape(shape)


@cache
def derivative(order: int) -> partial[Array]:
    """The function of `a` and the count, which is the same object at each call."""
    return partial(_derivative, order)


log_rising_factorial = derivative(0)


class LogRisingFactorial(ps.BinaryScalarOp):
    """For a positive `a` and a count that is not negative."""

    nfunc_spec = (f"{__name__}.log_rising_factorial", 2, 1)

    def make_node(self, a: Variable, count: Variable) -> Apply:
        return Apply(self, [a, count], [ps.float64()])

    def impl(self, a: Any, count: Any) -> Any:
        return log_rising_factorial(a, count)[()]
