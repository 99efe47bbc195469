"""Derivatives of a row function by central differences, for densities that JAX cannot derive."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array

# Steps are sized to change a typical row by this much, which makes them independent of units.
_ROW_CHANGE = 1e-3
_LONGEST_STEP = 0.05
# Factors on a step: after one that left the support, and the least and most in one round.
_AFTER_UNDEFINED, _STEP_CHANGES = 0.03, (1e-4, 1e2)


@np.errstate(all="ignore")
def differentiate(
    rows: Callable[[Array], Array],
    x: Array,
    basis: Array,
    weights: Array,
    bounded: Array,
    *,
    second: bool,
) -> tuple[Array, Array, Array, Array]:
    """The gradient, Hessian, outer product and row scores along the columns of `basis`.

    The Hessian is left at zero unless `second` is set.
    """
    count, size = x.shape
    basis = np.broadcast_to(basis, (count, size, size))
    centre = rows(x)

    def change(step: Array) -> Array:
        return np.where(weights > 0, rows(x + step) - centre, 0.0)

    scores = np.zeros((count, size, centre.shape[1]))
    hessian = np.zeros((count, size, size))
    lengths = np.ones((size, count, 1))
    used = [j for j in range(size) if basis[:, :, j].any()]
    reach = _LONGEST_STEP * np.where(bounded, 1.0, np.maximum(1.0, np.abs(x)))
    for j in used:
        direction = basis[:, :, j]
        longest = np.minimum(np.min(reach / np.abs(direction), axis=1, keepdims=True), tol.HUGE)
        h, ahead, behind = _sized_step(change, direction, longest, weights)
        half_ahead, half_behind = change(h * direction / 2), change(-h * direction / 2)
        scores[:, j] = (8 * (half_ahead - half_behind) - (ahead - behind)) / (6 * h)
        second_difference = (16 * (half_ahead + half_behind) - (ahead + behind)) / (3 * h) / h
        hessian[:, j, j] = np.sum(weights * second_difference, axis=1)
        lengths[j] = h / 2
    for j, k in combinations(used, 2) if second else ():
        a, b = lengths[j] * basis[:, :, j], lengths[k] * basis[:, :, k]
        mixed_partial = change(a + b) + change(-a - b) - change(a - b) - change(b - a)
        mixed_partial = mixed_partial / (4 * lengths[j]) / lengths[k]
        hessian[:, j, k] = hessian[:, k, j] = np.sum(weights * mixed_partial, axis=1)
    weighted = scores * weights[:, None, :]
    return weighted.sum(axis=2), hessian, weighted @ scores.swapaxes(1, 2), scores


def _sized_step(
    change: Callable[[Array], Array], direction: Array, longest: Array, weights: Array
) -> tuple[Array, Array, Array]:
    h = longest / 50
    for rounds_left in reversed(range(12)):
        ahead, behind = change(h * direction), change(-h * direction)
        squares = np.sum(weights * (ahead**2 + behind**2), axis=1) / (2 * weights.sum(axis=1))
        ratio = _ROW_CHANGE / np.sqrt(squares)[:, None]
        ratio = np.clip(np.where(ratio > 0, ratio, _AFTER_UNDEFINED), *_STEP_CHANGES)
        better = np.minimum(h * ratio, longest)
        poor = np.abs(np.log(better / h)) > np.log(5)
        if not poor.any() or not rounds_left:
            break
        h = np.where(poor, better, h)
    return h, ahead, behind
