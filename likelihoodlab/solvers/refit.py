"""Solve a batch of problems from good starts: quickly where they are regular, with care where not."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.climb import climb, enter_support
from likelihoodlab.solvers.collapse import find_collapse
from likelihoodlab.solvers.curvature import diagonal_of, whiten
from likelihoodlab.solvers.degenerate import inward_pull
from likelihoodlab.solvers.integers import solve_mixed
from likelihoodlab.solvers.newton import newton
from likelihoodlab.solvers.penalties import Pull
from likelihoodlab.solvers.problem import Array, Problem, assign, subset
from likelihoodlab.solvers.quasi_newton import bfgs
from likelihoodlab.solvers.solution import Fate, Solution
from likelihoodlab.solvers.starts import scatter

# The gain still predicted when a quick refit stops. It is 1e-4 standard errors from the maximum,
# and the step that it then takes unchecked removes most of that.
QUICK_TOLERANCE = 5e-9
# A quick refit is trusted only while its variances stay within this multiple of the original's.
_MOST_INFLATION = 30.0
_RETRY_STARTS = 12


class Origin(NamedTuple):
    """What refits keep from the solution of one problem."""

    x: Array
    # The whitening at `x`, if that is an ordinary maximum.
    root: Array | None
    # Other maxima that may be the best for a refit.
    rivals: Array


def origin_of(problem: Problem, solution: Solution, rivals: Array) -> Origin:
    ordinary = not solution.fate.any()
    root = whiten(problem, solution.anchor).root[0] if ordinary else None
    return Origin(come_inside(problem, solution)[0], root, rivals)


def come_inside(problem: Problem, solution: Solution) -> Array:
    """Each anchor, or a point nearby that is off the plateau on which the anchor lies."""
    x = solution.anchor.copy()
    far = solution.has(Fate.EDGE, Fate.RUNAWAY) & solution.stands
    if (which := np.flatnonzero(far)).size:
        part = problem.take(which)
        pull = inward_pull(part, x[which], part.values(x[which])[0])
        x[which] = climb(part.adding(Pull(pull.centre, 0.3 * pull.stiffness)), x[which]).x
    return x


def refit(
    problem: Problem, count: int, origin: Origin, start: tuple[Array, Array] | None = None
) -> Solution:
    """Solve `count` problems that are like the origin's. `start` is as for `bfgs`."""
    x = np.tile(origin.x, (count, 1))
    solution = Solution.at(x, np.full(count, -np.inf), Fate.UNKNOWN)
    if origin.root is not None:
        solution = quick_refit(problem, x, origin.root, start)
    if (rest := np.flatnonzero(solution.has(Fate.UNKNOWN))).size:
        assign(solution, rest, solve_from(problem.take(rest), x[rest, None]))
    for rival in origin.rivals:
        ascent = newton(problem, np.tile(rival, (count, 1)), iterations=40, tolerance=1e-6)
        if (which := np.flatnonzero(ascent.credible > solution.value + 1e-6)).size:
            _keep_better(solution, which, solve_mixed(problem.take(which), ascent.x[which]))
    return solution


def quick_refit(
    problem: Problem, x: Array, root: Array, start: tuple[Array, Array] | None = None
) -> Solution:
    """BFGS from a whitened start. What it cannot vouch for is left unknown."""
    size = x.shape[1]
    path = bfgs(problem, x, root, evaluations=30 + 2 * size, tolerance=QUICK_TOLERANCE, start=start)
    trusted = path.converged & np.all(diagonal_of(path.inverse) < _MOST_INFLATION, axis=1)
    # A slope that fades towards an edge also looks converged, but it leaves a long next step.
    move = (root @ path.step[:, :, None])[:, :, 0]
    trusted &= np.all((np.abs(move) < 1e-2) & (np.abs(path.x - x) < 8) | ~problem.space.bounded, 1)
    return Solution.at(
        path.x + move, path.value, np.where(trusted, Fate.REGULAR, Fate.UNKNOWN)[:, None]
    )


def solve_from(problem: Problem, starts: Array) -> Solution:
    """The best maximum from starts over (problem, start, coordinate), retrying any that fail."""
    count, each, size = starts.shape
    spread = problem.take(np.repeat(np.arange(count), each))
    starts = enter_support(spread, starts.reshape(-1, size)).reshape(starts.shape)
    solution = _best_of(problem, starts)
    if (failed := np.flatnonzero(~solution.stands)).size:
        part = problem.take(failed)
        _keep_better(
            solution, failed, _best_of(part, scatter(part, starts[failed, 0], _RETRY_STARTS, [0]))
        )
    return solution


def _best_of(problem: Problem, starts: Array) -> Solution:
    count, each, size = starts.shape
    if each == 1:
        return solve_mixed(problem, starts[:, 0])
    spread = problem.take(np.repeat(np.arange(count), each))
    ascent = newton(spread, starts.reshape(-1, size), iterations=60, tolerance=1e-8)
    sound = ~find_collapse(spread, ascent.x, ascent.value)[0]
    heights = np.where(sound, ascent.credible, -np.inf).reshape(count, each)
    points, index = ascent.x.reshape(starts.shape), np.arange(count)
    best = np.argmax(heights >= heights.max(axis=1, keepdims=True) - 1e-6, axis=1)
    solution = solve_mixed(problem, points[index, best])
    # A leader that had not finished may yet collapse. Then the best that did finish stands.
    finished = np.where(ascent.converged.reshape(count, each), heights, -np.inf)
    if (which := np.flatnonzero(~solution.stands & np.isfinite(finished).any(axis=1))).size:
        second = points[which, np.argmax(finished[which], axis=1)]
        _keep_better(solution, which, solve_mixed(problem.take(which), second))
    return solution


def _keep_better(solution: Solution, which: Array, other: Solution) -> None:
    old = subset(solution, which)
    better = other.stands & (~old.stands | (other.value > old.value))
    assign(solution, which[better], subset(other, better))
