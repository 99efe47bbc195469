"""Recognise a search that an unbounded likelihood has driven to the limit of the arithmetic."""

import numpy as np

from likelihoodlab.solvers.contact import wall_slopes, wall_weights
from likelihoodlab.solvers.newton import newton
from likelihoodlab.solvers.problem import Array, Problem
from likelihoodlab.solvers.space import COORDINATE_LIMIT

# A bounded coordinate this far out is within 1e-11 of its end.
_AT_END = 25.0
# A point within this many last digits of an edge was stopped there by rounding.
_PRESSED = 1e3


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
    possible = np.isfinite(value) & (not problem.density.is_bounded)
    collapsed = np.any(pinned | exhausted, axis=1) & possible
    if (which := np.flatnonzero(collapsed & ~pinned.any(axis=1))).size:
        # A ridge that has levelled off can also run to the end of a coordinate.
        back = x[which] - np.sign(x[which]) * exhausted[which]
        ridge = newton(problem.take(which).holding(exhausted[which]), back, iterations=30)
        collapsed[which] = ridge.value < value[which] - 0.01

    blurred = np.flatnonzero(possible & (problem.values(x)[1] > 1e-5))
    if blurred.size and problem.density.walls.is_edge.any():
        moving = _pressed_on_pole(problem.take(blurred), x[blurred])
        which, moving = blurred[moving.any(axis=1)], moving[moving.any(axis=1)]
        # Only a coordinate that sets the edge alone has a limit there.
        alone = moving & (moving.sum(axis=1, keepdims=True) == 1)
        collapsed[which] = True
        limit[which] = np.where(alone | ~free[which], x[which], np.nan)
    return collapsed, limit


def _pressed_on_pole(problem: Problem, x: Array) -> Array:
    """The coordinates that press on an edge of the support where the density is infinite.

    The likelihood then falls by equal steps as the distance from that edge grows by equal ratios.
    """
    walls, index = problem.density.walls, np.arange(len(x))
    distance, slopes = wall_slopes(problem, x)
    digit = problem.space.resolution(x)
    in_digits = distance / np.einsum("bki,bi->bk", np.abs(slopes), digit)
    in_play = (wall_weights(problem, len(x)) > 0) & walls.is_edge & (in_digits >= 0)
    nearest = np.argmin(np.where(in_play, in_digits, np.inf), axis=1)
    gap = np.where(in_play, in_digits, np.inf)[index, nearest]
    inward = np.sign(slopes[index, nearest]) * digit
    steps = (1 + np.minimum(gap, _PRESSED))[:, None] * np.array([30.0, 1e3, 3e4])
    heights = problem.values_around(x[:, None] + steps[:, :, None] * inward[:, None])[0]
    falls = -np.diff(heights, axis=1)
    steady = (falls.min(axis=1) > 1e-5) & (falls.min(axis=1) > 0.8 * falls.max(axis=1))
    return (steady & (gap < _PRESSED))[:, None] & (inward != 0)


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
