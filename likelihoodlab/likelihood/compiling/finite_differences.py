"""Derivatives of a row function by central differences, for densities that JAX cannot derive."""

from collections.abc import Callable

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, pieces
from likelihoodlab.solvers.problem import Data, pick

# Steps are sized to change a typical row by this much, which makes them independent of units.
_ROW_CHANGE = 1e-3
_LONGEST_STEP, _MOST_RESIZINGS = 0.05, 11
# Factors on a step: after one that left the support, and the least and most in one round.
_AFTER_UNDEFINED, _STEP_CHANGES = 0.03, (1e-4, 1e2)
# The factors by which a step may be too long, and too short: for accurate and for rough results.
_TOO_LONG, _TOO_SHORT = 5.0, (5.0, 60.0)
# With up to this many directions a cross term takes all four corners, which suits a narrow ridge
# better than two, and adds few evaluations.
_FEW_DIRECTIONS = 3
# The most entries of the rows that one call works out.
_ENTRIES_AT_ONCE = 2**20

# From steps over (point, step, coordinate) to the change in each row, over (point, step, row).
_Change = Callable[[Array], Array]


@np.errstate(all="ignore")
def differentiate(
    terms: Callable[[Array, Data], Array],
    x: Array,
    basis: Array,
    weights: Array,
    data: Data,
    bounded: Array,
    *,
    second: bool,
    is_rough: bool = False,
) -> tuple[Array, Array, Array, Array]:
    """The gradient, Hessian, outer product and row scores along the columns of `basis`.

    The Hessian lacks its cross terms unless `second` is set. If it `is_rough`, nothing is
    extrapolated and the cross terms are one-sided, which takes half the evaluations.
    """
    (count, size), centre, weights = x.shape, terms(x, data)[:, None], weights[:, None]
    used = np.flatnonzero(np.any(basis != 0, axis=(0, 1)))
    directions = np.broadcast_to(basis, (count, size, size)).mT[:, used]

    def change(steps: Array) -> Array:
        owner = np.repeat(np.arange(count), steps.shape[1])
        found = terms((x[:, None] + steps).reshape(-1, size), tuple(pick(a, owner) for a in data))
        return np.where(weights > 0, found.reshape(count, -1, centre.shape[2]) - centre, 0.0)

    reach = _LONGEST_STEP * np.where(bounded, 1.0, np.maximum(1.0, np.abs(x)))[:, None]
    longest = np.minimum(np.min(reach / np.abs(directions), axis=2, keepdims=True), tol.HUGE)
    scores, hessian = np.zeros((count, size, centre.shape[2])), np.zeros((count, size, size))
    lengths, sides = np.zeros(longest.shape), [1] if is_rough else [1, -1]
    # The change in the total over each step, forwards and backwards.
    along = np.zeros((2, count, len(used)))
    for part in pieces(len(used), 2 * centre.size, _ENTRIES_AT_ONCE):
        h, ahead, behind = _sized_steps(
            change, directions[:, part], longest[:, part], weights, _TOO_SHORT[is_rough]
        )
        slopes, curvatures = (ahead - behind) / (2 * h), (ahead + behind) / h / h
        if not is_rough:
            # Richardson's extrapolation, from a step of half the length.
            ahead, behind = _both_ways(change, (h := h / 2) * directions[:, part])
            slopes = (4 * (ahead - behind) / (2 * h) - slopes) / 3
            curvatures = (4 * (ahead + behind) / h / h - curvatures) / 3
        scores[:, used[part]], lengths[:, part] = slopes, h
        hessian[:, used[part], used[part]] = np.vecdot(curvatures, weights)
        along[:, :, part] = np.vecdot([ahead, behind], weights)
    pairs, steps = np.array(np.triu_indices(len(used) if second else 0, 1)), lengths * directions
    turns = np.array([1] if is_rough or len(used) > _FEW_DIRECTIONS else [1, -1])
    for part in pieces(pairs.shape[1], len(turns) * len(sides) * centre.size, _ENTRIES_AT_ONCE):
        j, k = pairs[:, part]
        corners = [side * (steps[:, j] + turn * steps[:, k]) for side in sides for turn in turns]
        totals = np.vecdot(change(np.concatenate(corners, axis=1)), weights)
        totals = totals.reshape(count, len(sides), len(turns), len(j)).mean(axis=1)
        apart = (along[:, :, j] + along[:, :, k])[: len(sides)].mean(axis=0)
        mixed = np.mean(turns[:, None] * (totals - apart[:, None]), axis=1)
        mixed = mixed / lengths[:, j, 0] / lengths[:, k, 0]
        hessian[:, used[j], used[k]] = hessian[:, used[k], used[j]] = mixed
    weighted = scores * weights
    return weighted.sum(axis=2), hessian, weighted @ scores.mT, scores


def _both_ways(change: _Change, steps: Array) -> list[Array]:
    return np.split(change(np.concatenate([steps, -steps], axis=1)), 2, axis=1)


def _sized_steps(
    change: _Change, directions: Array, longest: Array, weights: Array, too_short: float
) -> tuple[Array, Array, Array]:
    """The length of a step in each direction, and the changes forwards and backwards."""
    h = longest / 50
    ahead, behind = _both_ways(change, h * directions)
    for _ in range(_MOST_RESIZINGS):
        squares = np.vecdot(ahead**2 + behind**2, weights) / (2 * weights.sum(axis=2))
        ratio = _ROW_CHANGE / np.sqrt(squares)[:, :, None]
        ratio = np.clip(np.where(ratio > 0, ratio, _AFTER_UNDEFINED), *_STEP_CHANGES)
        better = np.minimum(h * ratio, longest)
        is_poor = (h > _TOO_LONG * better) | (better > too_short * h)
        if not (again := np.flatnonzero(is_poor.any(axis=(0, 2)))).size:
            break
        h = np.where(is_poor, better, h)
        ahead[:, again], behind[:, again] = _both_ways(change, (h * directions)[:, again])
    return h, ahead, behind
