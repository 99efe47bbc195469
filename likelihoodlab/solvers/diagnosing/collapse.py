"""Recognise a collapse: a search that an unbounded likelihood has driven to the end of precision.

Near such a limit the log-likelihood grows as minus the logarithm of a vanishing scale or distance.
It therefore rises by equal amounts as that shrinks by equal ratios, and never levels off.
"""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.solvers.optimising.active_set import in_force, linearised
from likelihoodlab.solvers.optimising.newton import Ascent, newton
from likelihoodlab.solvers.problem import Problem

# Successive falls are equal if the least is this share of the greatest: along a line, and along a
# profile. Each must also exceed a least fall.
_STEADY_LINE, _STEADY_PROFILE = (0.5, 1e-5), (0.9, 0.2)
# A point within this many last digits of an edge was stopped there by rounding. It is moved back
# by these multiples of its distance.
_PRESSED, _STEPS_BACK = 1e3, np.array([30.0, 1e3, 3e4])
# A point on a pole has at least this much noise.
_NOISE_AT_POLE = 1e-5


def has_collapsed(problem: Problem, ascent: Ascent) -> Array:
    """`find_collapse` for the ends of searches, of which only unfinished or noisy ones can have."""
    collapsed = np.zeros(len(ascent.x), bool)
    odd = (~ascent.converged | (ascent.noise > tol.NOISY)) & np.isfinite(ascent.value)
    if odd.any():
        part = problem.take(np.flatnonzero(odd)).unpenalised
        collapsed[odd] = find_collapse(part, ascent.x[odd], ascent.value[odd])[0]
    return collapsed


def find_collapse(problem: Problem, x: Array, value: Array) -> tuple[Array, Array]:
    """Which points have collapsed, and the limit of each coordinate, or NaN if it has none.

    There are four signs. A coordinate is pinned if the likelihood falls clearly when its last
    digits change. It is exhausted if the likelihood still rises at the end of its range. Or the
    point is pressed against an edge of the support at which the density is infinite. Or a scale
    behind a link has become smaller than the last digit of an observation.
    """
    space, size = problem.space, problem.space.size
    free, natural = problem.free(len(x)), space.natural(x)
    digits = 4 * np.fmax(np.spacing(np.abs(natural)), space.slope(x) * np.spacing(np.abs(x)))
    moves = [space.coordinates(natural + side * digits) for side in (-1, 1)] + [x - np.sign(x)]
    points = np.concatenate([np.where(np.eye(size), m[:, None], x[:, None]) for m in moves], axis=1)
    heights, noise = problem.values_around(points)
    # Next to a bound, a coordinate's last digits matter only through rounding.
    at_bound = space.bounded & (np.abs(x) > tol.AT_BOUND)
    falls = value[:, None] - heights - tol.SAFETY * noise * np.tile(at_bound, 3)
    behind, ahead, inwards = falls.reshape(len(x), 3, size).transpose(1, 0, 2)
    least = np.minimum(behind, ahead)
    pinned = free & (least > tol.CLEAR / 2) & np.isfinite(least)
    exhausted = free & at_bound & (np.abs(x) >= tol.COORDINATE_LIMIT - 1) & (inwards > tol.SLIGHT)
    reaches_bound = free & at_bound & (exhausted | ~pinned)
    reaches_bound |= pinned & space.bounded & (space.resolution(x) > tol.SAME_POINT)
    limit = np.select([reaches_bound, pinned | ~free], [np.sign(x) * np.inf, x], np.nan)
    possible = np.isfinite(value) & (not problem.density.is_bounded)
    collapsed = np.any(pinned | exhausted, axis=1) & possible
    if (which := np.flatnonzero(collapsed & ~pinned.any(axis=1))).size:
        # A level ridge can also run to the end of a range. Its profile then shows no fall.
        back = x[which] - np.sign(x[which]) * exhausted[which]
        ridge = newton(problem.take(which).holding(exhausted[which]), back, iterations=30)
        collapsed[which] = ridge.value < value[which] - tol.SLIGHT

    is_point_mass = possible & ~collapsed & _is_finer_than_floats(problem, x)
    collapsed, limit[is_point_mass] = collapsed | is_point_mass, np.nan
    noisy = np.flatnonzero(possible & (problem.values(x)[1] > _NOISE_AT_POLE))
    if noisy.size and problem.density.constraints.is_edge.any():
        moving = _pressed_on_pole(problem.take(noisy), x[noisy])
        which, moving = noisy[moving.any(axis=1)], moving[moving.any(axis=1)]
        # Only a coordinate that sets the edge alone has a limit there.
        alone = moving & (moving.sum(axis=1, keepdims=True) == 1)
        collapsed[which] = True
        limit[which] = np.where(alone | ~free[which], x[which], np.nan)
    return collapsed, limit


def _is_finer_than_floats(problem: Problem, x: Array) -> Array:
    """Whether the density of some row puts a probability above one on its float alone."""
    responses = [np.asarray(problem.data[i]) for i in problem.density.responses]
    if len(responses) != 1 or responses[0].shape[1:] != (problem.n_units,):
        return np.zeros(len(x), bool)
    log_mass = problem.terms(x) + np.log(np.spacing(np.abs(responses[0])))
    return np.any((log_mass > 0) & (np.asarray(problem.weights) > 0), axis=1)


def _falls_steadily(heights: Array, share: float, least: float) -> Array:
    falls = -np.diff(heights, axis=1)
    return falls.min(axis=1) > np.maximum(least, share * falls.max(axis=1))


def _pressed_on_pole(problem: Problem, x: Array) -> Array:
    """The coordinates that press on an edge of the support where the density is infinite."""
    distance, slopes = linearised(problem, x)
    digit = problem.space.resolution(x)
    in_digits = distance / np.einsum("bki,bi->bk", np.abs(slopes), digit)
    used = (in_force(problem, len(x)) > 0) & problem.density.constraints.is_edge & (in_digits >= 0)
    in_digits = np.where(used, in_digits, np.inf)
    nearest = np.arange(len(x)), np.argmin(in_digits, axis=1)
    gap, inward = in_digits[nearest], np.sign(slopes[nearest]) * digit
    steps = (1 + np.minimum(gap, _PRESSED))[:, None] * _STEPS_BACK
    heights = problem.values_around(x[:, None] + steps[:, :, None] * inward[:, None])[0]
    return (_falls_steadily(heights, *_STEADY_LINE) & (gap < _PRESSED))[:, None] & (inward != 0)


def grows_into_rounding(problem: Problem, x: Array) -> tuple[Array, Array]:
    """`find_collapse` for points at which noise ended the search before any of its signs showed.

    The profile of the coordinate nearest to its bound is followed back, two units at a time.
    """
    depth = np.abs(x) * problem.space.bounded * problem.free(len(x))
    deepest = np.arange(problem.space.size) == depth.argmax(axis=1, keepdims=True)
    part, points, heights = problem.holding(deepest), [x, x], []
    for _ in range(6):
        # The others start by repeating their last move.
        start = np.where(deepest, points[-1] - 2 * np.sign(x), 2 * points[-1] - points[-2])
        ascent = newton(part, start, iterations=60, tolerance=tol.ROUGHLY_CONVERGED)
        points.append(ascent.x)
        heights.append(np.where(ascent.noise < 2 * tol.SLIGHT, ascent.value, np.nan))
    travel = (x - points[-1]) * problem.space.bounded
    # The first two points are still in the noise.
    steady = _falls_steadily(np.transpose(heights[2:]), *_STEADY_PROFILE)
    return steady, np.where(np.abs(travel) > 1, np.sign(travel) * np.inf, np.nan)
