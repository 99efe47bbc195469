"""Recognise a search that an unbounded likelihood has driven to the limit of the arithmetic."""

import numpy as np

from likelihoodlab.solvers.newton import newton
from likelihoodlab.solvers.problem import Array, Problem
from likelihoodlab.solvers.space import COORDINATE_LIMIT

# A bounded coordinate this far out is within 1e-11 of its end.
_AT_END = 25.0


def find_collapse(problem: Problem, x: Array, value: Array) -> tuple[Array, Array]:
    """Which points have collapsed, and the limit of each coordinate, or NaN if it has none.

    At such a point the likelihood still changes a great deal over the last digits of a
    parameter, or still rises at the end of a coordinate.
    """
    space, size = problem.space, problem.space.size
    free, natural = problem.free(len(x)), space.natural(x)
    digits = 4 * np.fmax(np.spacing(np.abs(natural)), space.slope(x) * np.spacing(np.abs(x)))
    moves = [space.coordinates(natural + side * digits) for side in (-1, 1)] + [x - np.sign(x)]
    points = np.concatenate([np.where(np.eye(size), m[:, None], x[:, None]) for m in moves], axis=1)
    heights, noise = problem.values_around(points)
    # Far out along a coordinate, its last digits matter only through rounding.
    remote = np.tile(space.bounded & (np.abs(x) > _AT_END), 3)
    drop = value[:, None] - heights - 4 * noise * remote
    behind, ahead, retreat = drop.reshape(len(x), 3, size).transpose(1, 0, 2)
    sharp = (behind > 0.05) & (ahead > 0.05) & (np.isfinite(behind) | np.isfinite(ahead))
    pinned = free & sharp
    exhausted = free & space.bounded & (np.abs(x) >= COORDINATE_LIMIT - 1) & (retreat > 0.01)
    at_end = free & space.bounded & (np.abs(x) > _AT_END) & (exhausted | ~pinned)
    at_end |= pinned & space.bounded & (space.resolution(x) > 1e-3)
    limit = np.select([at_end, pinned | ~free], [np.sign(x) * np.inf, x], np.nan)
    return np.any(pinned | exhausted, axis=1) & np.isfinite(value), limit


def grows_into_rounding(problem: Problem, x: Array) -> tuple[Array, Array]:
    """The same, for points at which rounding ended the search first.

    Their profile is followed back from there. An unbounded one falls by equal steps.
    """
    depth = np.abs(x) * problem.space.bounded * problem.free(len(x))
    deepest = np.arange(problem.space.size) == depth.argmax(axis=1, keepdims=True)
    points = [x]
    heights: list[Array] = []
    for _ in range(6):
        # The others move as they did in the step before.
        guess = 2 * points[-1] - points[-2] if heights else x
        start = np.where(deepest, points[-1] - 2 * np.sign(x), guess)
        ascent = newton(problem.holding(deepest), start, iterations=60, tolerance=1e-6)
        points.append(ascent.x)
        heights.append(np.where(ascent.noise < 0.02, ascent.value, np.nan))
    falls = -np.diff(heights[2:], axis=0)
    steady = (falls.min(axis=0) > 0.2) & (falls.min(axis=0) > 0.9 * falls.max(axis=0))
    travel = (x - points[-1]) * problem.space.bounded
    return steady, np.where(np.abs(travel) > 1, np.sign(travel) * np.inf, np.nan)
