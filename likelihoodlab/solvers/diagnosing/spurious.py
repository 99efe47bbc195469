"""Tell the spurious maxima of an unbounded likelihood from the ones that describe the data.

A mixture has a genuine local maximum at every close pair of rows. Seo and Kim (2012, Computational
Statistics and Data Analysis 56, 2454) compare maxima with the most favourable rows deleted. The
rest of the rule is our own: the number that is deleted, that only a much broader maximum can win in
this way, and that a cluster which lies apart from all the other rows is never spurious.
"""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.streams import stream

# The number of observations deleted is the larger of the first, and the second times log n.
# Chance clumps grow with the sample, at about that rate.
_LEAST_DELETED, _DELETED_PER_LOG_N = 3.0, 0.75
# A maximum is compared in this way only with those that are at least this many times as wide.
_WIDTH_RATIO = 3.0
# The step for the curvature of the density, as a share of the spread of the observations.
_DATA_STEP = 1e-4
# The surroundings of a row lie this many of the narrowest widths to either side of it.
_SURROUNDINGS = 6.0
# The rows of the narrowest feature are those at which the density is at most this many times wider.
_SAME_WIDTH = 1.5


def best_genuine(problem: Problem, points: Array, heights: Array, is_maximum: Array) -> Array:
    """For each problem, the position of its highest point that is not spurious.

    `points` is over (problem, point, coordinate), and a height of -inf rules a point out. Only
    points marked in `is_maximum` can show another to be spurious.
    """
    if problem.is_unbounded and points.shape[1] > 1:
        heights = np.where(is_spurious(problem, points, is_maximum), -np.inf, heights)
    return np.argmax(heights >= heights.max(axis=1, keepdims=True) - tol.SAME_HEIGHT, axis=1)


@np.errstate(all="ignore")
def is_much_narrower(
    problem: Problem, start: Array, x: Array, ratio: float = _WIDTH_RATIO
) -> Array:
    """Whether each point is so much narrower than its start that it could be spurious."""
    before, after = (_log_widths(problem, at, problem.terms(at)).min(axis=1) for at in (start, x))
    return after < before - np.log(ratio)


def has_narrowed(problem: Problem, start: Array, x: Array) -> Array:
    """Whether each point is spurious even beside the start that it was reached from."""
    return is_spurious(problem, np.stack([start, x], axis=1), np.array([[True, False]]))[:, 1]


@np.errstate(all="ignore")
def is_spurious(problem: Problem, points: Array, is_maximum: Array) -> Array:
    """Which points lose to a much broader maximum once their best rows are deleted."""
    count, each, size = points.shape
    repeated = problem.repeated(count, each)
    weights = np.broadcast_to(np.asarray(problem.weights), (count, problem.n_units))[:, None]
    rows = repeated.terms(points.reshape(-1, size))
    widths = _log_widths(repeated, points.reshape(-1, size), rows).reshape(count, each, -1)
    width, rows = widths.min(axis=2), np.where(weights > 0, rows.reshape(count, each, -1), 0.0)
    is_maximum = is_maximum & np.isfinite(rows).all(axis=2)
    spurious = np.zeros((count, each), bool)
    for j in np.flatnonzero(is_maximum.any(axis=0)):
        narrower = is_maximum[:, [j]] & (width < width[:, [j]] - np.log(_WIDTH_RATIO)) & ~spurious
        owner, point = np.nonzero(narrower)
        lead = _lead_after_deletion(problem, rows[owner, point], rows[owner, j], weights[owner, 0])
        spurious[owner, point] = lead < 0
    owner, point = np.nonzero(spurious)
    if owner.size and problem.density.responses:
        doubted = points[owner, point], rows[owner, point], widths[owner, point]
        spurious[owner, point] = ~_lies_apart(problem.take(owner), *doubted)
    return spurious


def _log_widths(problem: Problem, x: Array, rows: Array) -> Array:
    """The width of the density at each row, from its curvature in the observations.

    Where the observations are hidden inside a potential, its value has to serve.
    """
    used = np.asarray(problem.weights) > 0
    if not problem.density.responses:
        return np.where(used, -rows, np.inf)
    curvature = 2 * rows - _on_both_sides(problem, x, np.array([_DATA_STEP]))
    # No feature counts as wider than the data are, or any curvature would be narrow beside none.
    known = used & np.isfinite(curvature)
    return -np.log(np.maximum(np.where(known, curvature, 0.0), _DATA_STEP**2)) / 2


def _on_both_sides(problem: Problem, x: Array, shifts: Array) -> Array:
    """The sum of each row's log densities below and above it, by these shares of the spread."""
    total = np.zeros(())
    for side in (-1, 1):
        data = list(problem.data)
        for i in problem.density.responses:
            y = np.asarray(data[i])
            spread = y.std(axis=min(y.ndim - 1, 1), keepdims=True)
            if problem.density.is_integral:
                # A group's effect would take up a shift that its rows share.
                spread = spread * stream("shifts of rows").normal(size=y.shape[1:])
            data[i] = y + side * shifts.reshape(-1, *[1] * (y.ndim - 1)) * spread
        total = total + problem.density.kernels.terms(x, tuple(data))
    return total


def _lies_apart(problem: Problem, x: Array, rows: Array, widths: Array) -> Array:
    """Whether the narrowest feature is a cluster in a place where the rest would put no row.

    It must have twice as many rows as its shape needs to be defined.
    """
    weights, width = np.asarray(problem.weights), widths.min(axis=1, keepdims=True)
    around = _on_both_sides(problem, x, _SURROUNDINGS * _DATA_STEP * np.exp(width)) / 2
    lowest = _lowest_expected(rows, weights)
    is_member = (widths < width + np.log(_SAME_WIDTH)) & (around < lowest) & (rows > lowest)
    columns = sum(np.size(problem.data[i][0]) for i in problem.density.responses) // problem.n_units
    original = weights if problem.original_weights is None else problem.original_weights
    return np.sum(original * (is_member & (weights > 0)), axis=1) >= 2 * (columns + 1)


def _lowest_expected(rows: Array, weights: Array) -> Array:
    """About the least log density that is to be expected among so many rows."""
    n = weights.sum(axis=-1, keepdims=True)
    return np.sum(weights * rows, axis=-1, keepdims=True) / n - np.log(n)


def _lead_after_deletion(problem: Problem, narrow: Array, broad: Array, weights: Array) -> Array:
    """By how much `narrow` leads without its best observations. Arrays are over (pair, row)."""
    n = weights.sum(axis=1, keepdims=True)
    deleted = np.minimum(np.maximum(_LEAST_DELETED, _DELETED_PER_LOG_N * np.log(n)), (n - 1) / 3)
    # A row that the broad maximum cannot explain at all is evidence of a real cluster. So what
    # it gains up to the lowest density expected among n rows is never deleted.
    lowest = _lowest_expected(broad, weights)
    gain = np.where(weights > 0, np.maximum(narrow - np.maximum(broad, lowest), 0.0), 0.0)
    # The copies that a resample makes of one observation are deleted together.
    original = weights if problem.original_weights is None else problem.original_weights
    original = np.where(weights > 0, original, 0.0)
    gain = gain * np.where(original > 0, weights / original, 0.0)
    order = np.argsort(-gain, axis=1)
    gain, original = (np.take_along_axis(array, order, axis=1) for array in (gain, original))
    taken = np.clip(deleted - (np.cumsum(original, axis=1) - original), 0.0, original)
    return np.sum(weights * (narrow - broad) - taken * gain, axis=1)
