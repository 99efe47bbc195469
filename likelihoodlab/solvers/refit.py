"""Solve a batch of problems from good starts: quickly if they are regular, and else with care."""

import numpy as np

from likelihoodlab.solvers.climb import climb, enter_support
from likelihoodlab.solvers.collapse import find_collapse
from likelihoodlab.solvers.curvature import diagonal_of
from likelihoodlab.solvers.degenerate import pulled_inside
from likelihoodlab.solvers.integers import solve_mixed
from likelihoodlab.solvers.newton import newton
from likelihoodlab.solvers.problem import Array, Problem, assign, subset
from likelihoodlab.solvers.quasi_newton import bfgs
from likelihoodlab.solvers.solution import Fate, Solution
from likelihoodlab.solvers.spurious import best_genuine, is_much_narrower
from likelihoodlab.solvers.starts import scatter

# A quick refit is trusted only while its variances stay within this multiple of the original's.
_MOST_INFLATION = 30.0
_RETRY_STARTS = 12


def come_inside(problem: Problem, solution: Solution) -> Array:
    """Each anchor, or a point nearby that is off the plateau on which the anchor lies."""
    x = solution.anchor.copy()
    far = solution.has(Fate.EDGE, Fate.RUNAWAY) & solution.stands
    if (which := np.flatnonzero(far)).size:
        part = problem.take(which)
        x[which] = pulled_inside(part, x[which], part.values(x[which])[0], np.array(0.3))[1].x
    return x


def quick_refit(
    problem: Problem,
    x: Array,
    root: Array,
    *,
    last_step: float = 3e-4,
    start: tuple[Array, Array] | None = None,
    inverse: Array | None = None,
) -> Solution:
    """BFGS from a whitened start. What it cannot vouch for is left unknown.

    It stops at a step of `last_step` standard errors. Taking that step unchecked removes most of
    the error that is left.
    """
    most, gain = 30 + 2 * min(x.shape[1], 30), last_step**2 / 2
    path = bfgs(problem, x, root, evaluations=most, tolerance=gain, start=start, inverse=inverse)
    trusted = path.converged & np.all(diagonal_of(path.inverse) < _MOST_INFLATION, axis=1)
    # A slope that fades towards an edge also looks converged, but it leaves a long next step.
    move = (root @ path.step[:, :, None])[:, :, 0]
    trusted &= np.all((np.abs(move) < 1e-2) & (np.abs(path.x - x) < 8) | ~problem.space.bounded, 1)
    fate = np.where(trusted, Fate.REGULAR, Fate.UNKNOWN)
    return Solution.at(path.x + move, path.value + path.gain, fate[:, None])


def summit(problem: Problem, x: Array, root: Array | None = None) -> tuple[Array, Array, Array]:
    """The top that each start leads to, its value and its rounding error, with no verdict.

    The value is infinite where the likelihood collapses. `root` allows the quick route.
    """
    x, value, noise = x.copy(), np.full(len(x), -np.inf), np.zeros(len(x))
    rest = np.arange(len(x))
    if np.any(problem.space.integer & ~problem.held):
        solution = solve_mixed(problem, enter_support(problem, x))
        return solution.anchor, solution.value, problem.values(solution.anchor)[1]
    if root is not None:
        quick = quick_refit(problem, x, root)
        done = quick.stands
        x[done] = quick.x[done]
        value[done] = quick.value[done]
        rest = np.flatnonzero(~done)
    if rest.size:
        part = problem.take(rest)
        ascent = climb(part, enter_support(part, x[rest]), iterations=150, tolerance=1e-11)
        x[rest], value[rest], noise[rest] = ascent[:3]
        if (odd := rest[~ascent.converged & np.isfinite(ascent.value)]).size:
            value[odd[find_collapse(problem.take(odd).bare, x[odd], value[odd])[0]]] = np.inf
    return x, value, noise


def solve_from(problem: Problem, starts: Array, seed: int = 0) -> Solution:
    """The best maximum from starts over (problem, start, coordinate), retrying any that fail."""
    count, each, size = starts.shape
    spread = problem.take(np.repeat(np.arange(count), each))
    starts = enter_support(spread, starts.reshape(-1, size)).reshape(starts.shape)
    solution = _best_of(problem, starts)
    doubtful = ~solution.stands
    if problem.is_unbounded:
        doubtful |= is_much_narrower(problem, starts[:, 0], solution.anchor)
    if (failed := np.flatnonzero(doubtful)).size:
        part = problem.take(failed)
        again = _best_of(part, scatter(part, starts[failed, 0], _RETRY_STARTS, [seed]))
        keep_better(problem, solution, failed, again)
    return solution


def _best_of(problem: Problem, starts: Array) -> Solution:
    count, each, size = starts.shape
    if each == 1:
        return solve_mixed(problem, starts[:, 0])
    spread = problem.take(np.repeat(np.arange(count), each))
    ascent = newton(spread, starts.reshape(-1, size), iterations=60, tolerance=1e-8)
    sound = np.ones(count * each, bool)
    if (odd := np.flatnonzero(~ascent.converged | (ascent.noise > 1e-3))).size:
        sound[odd] = ~find_collapse(spread.take(odd), ascent.x[odd], ascent.value[odd])[0]
    heights = np.where(sound, ascent.credible, -np.inf).reshape(count, each)
    points = ascent.x.reshape(starts.shape)
    index = np.arange(count)
    is_maximum = (ascent.converged & sound).reshape(count, each)
    solution = solve_mixed(
        problem, points[index, best_genuine(problem, points, heights, is_maximum)]
    )
    # A leader that had not finished may yet collapse. Then the best that did finish stands.
    finished = np.where(is_maximum, heights, -np.inf)
    if (which := np.flatnonzero(~solution.stands & np.isfinite(finished).any(axis=1))).size:
        part = problem.take(which)
        second = best_genuine(part, points[which], finished[which], is_maximum[which])
        keep_better(problem, solution, which, solve_mixed(part, points[which, second]))
    return solution


def keep_better(problem: Problem, solution: Solution, which: Array, other: Solution) -> None:
    """Replace the solutions at `which` by the others, where those are higher and not spurious."""
    old = subset(solution, which)
    points = np.stack([old.anchor, other.anchor], axis=1)
    stands = np.stack([old.stands, other.stands], axis=1)
    heights = np.where(stands, np.stack([old.value, other.value], axis=1), -np.inf)
    better = best_genuine(problem.take(which), points, heights, stands) == 1
    assign(solution, which[better], subset(other, better))
