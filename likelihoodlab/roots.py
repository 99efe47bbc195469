"""Bisection, element by element. It needs only a yes or no, so it also finds jumps and edges."""

from collections.abc import Callable
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array

_SIGN = np.int64(np.iinfo(np.int64).min)


def arithmetic_mean(a: Array, b: Array) -> Array:
    return (a + b) / 2


def geometric_mean(a: Array, b: Array) -> Array:
    return np.sqrt(a * b)


def middle_float(a: Array, b: Array) -> Array:
    """The float with as many others on each side. Halving so takes 64 steps at any scale."""

    def mirror(bits: Array) -> Array:
        """Between the bits of floats and integers that are in the same order."""
        return np.where(bits < 0, np.subtract(_SIGN, bits), bits)

    low, high = (mirror(np.asarray(end, float).view(np.int64)) for end in (a, b))
    return mirror((low >> 1) + (high >> 1) + ((low | high) & 1)).view(float)


def bisect(
    holds: Callable[[Array], Any],
    inside: Any,
    outside: Any,
    steps: int = 64,
    middle: Callable[[Array, Array], Array] = middle_float,
) -> tuple[Array, Array]:
    """Narrow brackets between points at which a condition holds and points at which it fails."""
    for _ in range(steps):
        trial = middle(inside, outside)
        if np.all((trial == inside) | (trial == outside)):
            break
        held = holds(trial)
        inside, outside = np.where(held, trial, inside), np.where(held, outside, trial)
    return inside, outside


@np.errstate(all="ignore")
def invert(function: Callable[[Array], Any], target: Any, lower: Any, upper: Any) -> Array:
    """The least float in a range at which a rising function reaches the target."""
    shape = np.broadcast_shapes(*map(np.shape, (target, lower, upper, function(np.asarray(upper)))))
    below, top = np.nextafter(np.full(shape, lower, float), -np.inf), np.full(shape, upper, float)
    found = bisect(lambda x: function(x) >= target, top, below)[0]
    return np.where(np.isnan(target), np.nan, found)[()]
