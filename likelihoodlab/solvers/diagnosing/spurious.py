"""Tell the spurious maxima of an unbounded likelihood from the ones that describe the data.

A mixture has a genuine local maximum at every close pair of rows. Following Seo and Kim (2012,
Computational Statistics and Data Analysis 56, 2454), maxima are compared with the most favourable
rows deleted: a narrow maximum is spurious if a much broader one then beats it.
"""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.solvers.problem import Problem

# The number of observations deleted is the larger of the first, and the second times log n.
# Chance clumps grow with the sample, at about that rate.
_LEAST_DELETED, _DELETED_PER_LOG_N = 3.0, 0.75
# A maximum is compared in this way only with those that are at least this many times as wide.
_WIDTH_RATIO = 3.0
# The step for the curvature of the density, as a share of the spread of the observations.
_DATA_STEP = 1e-4


def best_genuine(problem: Problem, points: Array, heights: Array, is_maximum: Array) -> Array:
    """For each problem, the position of its highest point that is not spurious.

    `points` is over (problem, point, coordinate), and a height of -inf rules a point out. Only
    points marked in `is_maximum` can show another to be spurious.
    """
    if problem.is_unbounded and points.shape[1] > 1:
        heights = np.where(is_spurious(problem, points, is_maximum), -np.inf, heights)
    return np.argmax(heights >= heights.max(axis=1, keepdims=True) - tol.SAME_HEIGHT, axis=1)


@np.errstate(all="ignore")
def is_much_narrower(problem: Problem, start: Array, x: Array) -> Array:
    """Whether each point is so much narrower than its start that it could be spurious."""
    before, after = (_log_width(problem, at, problem.terms(at)) for at in (start, x))
    return after < before - np.log(_WIDTH_RATIO)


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
    width = _log_width(repeated, points.reshape(-1, size), rows).reshape(count, each)
    rows = np.where(weights > 0, rows.reshape(count, each, -1), 0.0)
    is_maximum = is_maximum & np.isfinite(rows).all(axis=2)
    spurious = np.zeros((count, each), bool)
    for j in np.flatnonzero(is_maximum.any(axis=0)):
        narrower = is_maximum[:, [j]] & (width < width[:, [j]] - np.log(_WIDTH_RATIO)) & ~spurious
        owner, point = np.nonzero(narrower)
        lead = _lead_after_deletion(problem, rows[owner, point], rows[owner, j], weights[owner, 0])
        spurious[owner, point] = lead < 0
    return spurious


def _log_width(problem: Problem, x: Array, rows: Array) -> Array:
    """The width of the density's narrowest feature, from its curvature in the observations.

    Where the observations are hidden inside a potential, its highest value has to serve.
    """
    used = np.asarray(problem.weights) > 0
    if not (responses := problem.density.responses):
        return -np.max(rows, axis=1, where=used, initial=-np.inf)
    curvature = 2 * rows
    for side in (-1, 1):
        data = list(problem.data)
        for i in responses:
            y = np.asarray(data[i])
            data[i] = y + side * _DATA_STEP * y.std(axis=tuple(range(1, y.ndim)), keepdims=True)
        curvature = curvature - problem.density.kernels.terms(x, tuple(data))
    # No feature counts as wider than the data are, or any curvature would be narrow beside none.
    known = used & np.isfinite(curvature)
    return -np.log(np.max(curvature, axis=1, where=known, initial=_DATA_STEP**2)) / 2


def _lead_after_deletion(problem: Problem, narrow: Array, broad: Array, weights: Array) -> Array:
    """By how much `narrow` leads without its best observations. Arrays are over (pair, row)."""
    n = weights.sum(axis=1, keepdims=True)
    deleted = np.minimum(np.maximum(_LEAST_DELETED, _DELETED_PER_LOG_N * np.log(n)), (n - 1) / 3)
    # A row that the broad maximum cannot explain at all is evidence of a real cluster. So what
    # it gains up to the lowest density expected among n rows is never deleted.
    lowest = np.sum(weights * broad, axis=1, keepdims=True) / n - np.log(n)
    gain = np.where(weights > 0, np.maximum(narrow - np.maximum(broad, lowest), 0.0), 0.0)
    # The copies that a resample makes of one observation are deleted together.
    original = weights if problem.original_weights is None else problem.original_weights
    original = np.where(weights > 0, original, 0.0)
    gain = gain * np.where(original > 0, weights / original, 0.0)
    order = np.argsort(-gain, axis=1)
    gain, original = (np.take_along_axis(array, order, axis=1) for array in (gain, original))
    taken = np.clip(deleted - (np.cumsum(original, axis=1) - original), 0.0, original)
    return np.sum(weights * (narrow - broad) - taken * gain, axis=1)
