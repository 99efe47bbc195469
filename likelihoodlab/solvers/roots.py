"""Invert a rising function, element by element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from likelihoodlab.solvers.problem import Array

_SIGN = np.int64(np.iinfo(np.int64).min)


def _mirror(bits: Array) -> Array:
    """Between the bits of floats and integers that are in the same order."""
    return np.where(bits < 0, _SIGN - bits, bits)


@np.errstate(all="ignore")
def invert(function: Callable[[Array], Any], target: Any, lower: Any, upper: Any) -> Array:
    """The least float in a range at which the function reaches the target.

    Halving the count of floats takes 64 steps at any scale, needs no bracket, and finds the jumps
    of a discrete CDF exactly.
    """
    shape = np.broadcast_shapes(*map(np.shape, (target, lower, upper, function(np.asarray(upper)))))
    low, high = (_mirror(np.full(shape, end, float).view(np.int64)) for end in (lower, upper))
    low = low - 1
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
        reached = function(_mirror(middle).view(float)) >= target
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.where(np.isnan(target), np.nan, _mirror(high).view(float))[()]
