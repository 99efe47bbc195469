"""Carry on where Newton's method is held up by a narrow, curved ridge.

A straight step soon leaves such a ridge, so a trust region can need thousands of them. A pattern
move (Hooke and Jeeves 1961, Journal of the ACM 8, 212) repeats the last displacement several times
over instead. A line search across the ridge then regains its top.
"""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, finite, subset
from likelihoodlab.solvers.optimising.newton import Ascent, newton
from likelihoodlab.solvers.problem import Problem

# A ridge is narrow if its least curvature is below this share of its greatest.
_NARROW = 1e-4
# The iterations of Newton's method after each pattern move, and those that a move counts as.
_CORRECTIONS, _ITERATIONS_A_MOVE, _MOST_MOVES = 5, 10, 60
# The iterations of Newton's method after a move that gained nothing.
_LAST_STEPS = 15
# The moves that are tried side by side, as multiples of the last displacement and of the whole one.
# The last can zigzag, which cancels in the whole.
_MULTIPLES = np.array([[0.0, 0.0], [1.0, 0.0], [5.0, 0.0], [25.0, 0.0], [0.0, 0.7], [0.0, 3.0]])
# The first grid across a ridge, in standard errors. Each later one has this many steps to a side.
_FIRST_GRID, _GRID_STEPS, _MOST_GRIDS = np.sinh(np.linspace(-36, 36, 19)), 4, 30


def is_narrow(ascent: Ascent) -> Array:
    return ascent.conditioning < _NARROW


def is_on_ridge(ascent: Ascent) -> Array:
    """Whether each search ran out of iterations on a narrow ridge."""
    return ascent.is_unfinished & is_narrow(ascent)


def newton_with_pattern_moves(
    problem: Problem, x: Array, *, iterations: int, tolerance: float
) -> Ascent:
    """Newton's method, which hands over to pattern moves if it is slow on a narrow ridge."""
    ascent = newton(problem, x, iterations=iterations, tolerance=tolerance, narrowest=_NARROW)
    moves = min(iterations // _ITERATIONS_A_MOVE, _MOST_MOVES)
    which = np.flatnonzero(is_on_ridge(ascent))
    if which.size and moves:
        assign(ascent, which, _follow_ridge(problem.take(which), ascent.x[which], moves, tolerance))
    return ascent


def _follow_ridge(problem: Problem, x: Array, moves: int, tolerance: float) -> Ascent:
    ascent = newton(problem, x, iterations=_CORRECTIONS, tolerance=tolerance)
    pattern, live = ascent.x - x, np.flatnonzero(ascent.is_unfinished)
    last_gain = np.zeros(len(x))
    for _ in range(moves):
        if not live.size:
            break
        part, before = problem.take(live), subset(ascent, live)
        start = _pattern_move(part, before.x, pattern[live], before.x - x[live])
        found = newton(part, start, iterations=_CORRECTIONS, tolerance=tolerance)
        # The first moves are short, so a small gain counts for as long as it is growing.
        least = np.clip(last_gain[live], tolerance, tol.NEGLIGIBLE)
        has_gained = tol.is_higher(found.value, before.value, found.noise, least)
        last_gain[live] = found.value - before.value
        if (level := np.flatnonzero(~has_gained & found.is_unfinished)).size:
            # A few more steps tell a level ridge from a kink or an edge, on which they stall.
            last = newton(
                part.take(level), found.x[level], iterations=_LAST_STEPS, tolerance=tolerance
            )
            assign(found, level, last._replace(converged=~last.stalled))
        pattern[live] = found.x - before.x
        assign(ascent, live, found)
        # Newton's method sees no gain along a direction whose curvature is lost to rounding.
        is_open = found.is_unfinished | (found.conditioning < tol.ILL_CONDITIONED)
        live = live[has_gained & is_open]
    return ascent


def _pattern_move(problem: Problem, x: Array, last: Array, whole: Array) -> Array:
    """The best of several moves along the pattern, each with one coordinate then refitted.

    That is the coordinate which has moved by the most standard errors. The ridge is narrow in it,
    so a small change makes up for the bend.
    """
    (count, size), each = x.shape, len(_MULTIPLES)
    per_error = np.sqrt(problem.derivatives(x, problem.axes(count)).information)
    across = finite(np.eye(size)[np.argmax(np.abs(whole) * per_error, axis=1)] / per_error)
    trials = x[:, None] + _MULTIPLES @ np.stack([last, whole], axis=1)
    tops = _highest_on_lines(
        problem.repeated(count, each), trials.reshape(-1, size), np.repeat(across, each, axis=0)
    )
    return problem.best_of(tops.reshape(trials.shape))


def _highest_on_lines(problem: Problem, x: Array, direction: Array) -> Array:
    """A search on ever finer grids. It needs no slope, and copes with an edge of the support."""
    tops, live, grid = x.copy(), np.arange(len(x)), np.tile(_FIRST_GRID, (len(x), 1))
    for _ in range(_MOST_GRIDS):
        points = problem.space.confine(x[live, None] + grid[:, :, None] * direction[live, None])
        heights = np.subtract(*problem.take(live).values_around(points))
        each, best = np.arange(len(live)), np.argmax(heights, axis=1)
        tops[live] = points[each, best]
        low, middle, high = (
            grid[each, np.clip(best + k, 0, grid.shape[1] - 1)] for k in (-1, 0, 1)
        )
        is_open = (high - low > tol.STEP / 10) & np.isfinite(heights[each, best])
        if not (live := live[is_open]).size:
            break
        # The best point stays in the grid, as it may be the only one inside the support.
        below = np.linspace(low, middle, _GRID_STEPS, endpoint=False)
        grid = np.concatenate([below, np.linspace(middle, high, _GRID_STEPS + 1)]).T[is_open]
    return tops
