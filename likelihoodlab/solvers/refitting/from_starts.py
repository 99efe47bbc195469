"""Solve a batch of problems from good starts: quickly if they are regular, and else with care."""

from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, subset
from likelihoodlab.effort import record
from likelihoodlab.solvers.diagnosing.collapse import has_collapsed
from likelihoodlab.solvers.diagnosing.faces import find_faces
from likelihoodlab.solvers.diagnosing.spurious import best_genuine, is_much_narrower
from likelihoodlab.solvers.optimising.bfgs import bfgs
from likelihoodlab.solvers.optimising.damped_newton import damped_newton
from likelihoodlab.solvers.optimising.feasibility import find_feasible
from likelihoodlab.solvers.optimising.local_ascent import ascend
from likelihoodlab.solvers.optimising.newton import Ascent, newton
from likelihoodlab.solvers.optimising.plateaus import within_reach
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.searching.integers import solve_mixed
from likelihoodlab.solvers.searching.starts import scatter
from likelihoodlab.solvers.solution import Diagnosis, Solution

# A quick refit is trusted only while its variances stay within this multiple of the original's,
# and while each bounded coordinate has a last step and a whole move that are shorter than these.
_MOST_INFLATION, _LONGEST_LAST_STEP, _LONGEST_MOVE = 30.0, 1e-2, 8.0
# In standard errors: a coordinate that counts as zero, and the last step of a rough refit.
_AT_ZERO, _ROUGH_STEP = 1e-4, 0.03
RETRY_STARTS = 12
# A latent scale has grown if its log has risen by this much. One that goes on growing runs away.
GROWN = 1.5


def growth(problem: Problem, x: Array, origin: Array) -> Array:
    """The greatest rise in the log of a latent scale that could run away.

    That needs outcomes which can become certain, and so a bounded likelihood.
    """
    density = problem.density
    return np.max((x - origin) * (density.latent_scales & density.is_bounded), axis=1)


def quick_refit(
    problem: Problem,
    x: Array,
    factor: Array,
    *,
    last_step: float | Array = tol.REFIT,
    start: tuple[Array, Array] | None = None,
    inverse: Array | None = None,
    may_be_zero: Array | bool = False,
    is_rough: bool = False,
) -> Solution:
    """BFGS, preconditioned by a covariance factor. A result that is in doubt is left unknown.

    It stops at a step of `last_step` standard errors. Taking that step unchecked removes most of
    the error that is left.
    """
    most, gain = 30 + 2 * min(x.shape[1], 30), (_ROUGH_STEP if is_rough else last_step) ** 2 / 2
    limits: Any = {"evaluations": most, "tolerance": gain, "most_inflation": _MOST_INFLATION}
    path = bfgs(problem, x, factor, start=start, inverse=inverse, **limits)
    # A slope that fades towards a bound also looks converged, but it leaves a long next step.
    move = (factor @ path.step[:, :, None])[:, :, 0]
    short = np.abs(move) < (_ROUGH_STEP if is_rough else _LONGEST_LAST_STEP)
    short &= np.abs(path.x - x) < _LONGEST_MOVE
    trusted = path.converged & np.all(short | ~problem.space.bounded, axis=1)
    # A scale of either sign has no slope at zero, even where that is a saddle.
    is_zero = np.abs(path.x + move) < _AT_ZERO * np.linalg.norm(factor, axis=-1)
    trusted &= np.all(~is_zero | may_be_zero, axis=1)
    diagnosis = np.where(trusted, Diagnosis.REGULAR, Diagnosis.UNKNOWN)
    is_last = path.converged[:, None]
    x_found = np.where(is_last, path.x + move, within_reach(problem, path.x, x))
    return Solution.at(x_found, path.value + path.gain, diagnosis[:, None])


def smooth_refit(problem: Problem, x: Array, factor: Array) -> Solution:
    """Newton's method, which also finds each problem's own face. Anything else is left unknown."""
    climb = damped_newton(problem, x, factor)
    diagnosis = np.where(
        climb.converged & (climb.n_level == 0), Diagnosis.REGULAR, Diagnosis.UNKNOWN
    )
    solution = Solution.at(climb.x, climb.value, diagnosis[:, None])
    if (far := np.flatnonzero(climb.converged & (climb.n_level > 0))).size:
        x, value, noise, converged, n_level = subset(climb, far)
        ascent = Ascent(x, value, noise, converged, ~converged, 0 * value)
        assign(solution, far, find_faces(problem.take(far), ascent, n_level))
    return solution


def local_maximum(problem: Problem, x: Array) -> Solution:
    """The maximum that each start leads to, with its value and noise but with no diagnosis.

    The value is infinite where the likelihood collapses.
    """
    start = find_feasible(problem, x)
    if np.any(problem.space.integer & ~problem.held):
        solution = solve_mixed(problem, start)
        x, value, noise = solution.finite_x, solution.value, problem.values(solution.finite_x)[1]
    else:
        ascent = ascend(problem, start, iterations=150, tolerance=tol.NEARLY_CONVERGED / 10)
        x, value, noise = ascent[:3]
        value = np.where(has_collapsed(problem, ascent), np.inf, value)
    return Solution.unknown(x)._replace(value=value, noise=noise)


def solve_from(problem: Problem, starts: Array, seed: int = 0) -> Solution:
    """The best maximum from starts over (problem, start, coordinate), retrying any that fail."""
    count, each, size = starts.shape
    feasible = find_feasible(problem.repeated(count, each), starts.reshape(-1, size))
    starts = feasible.reshape(starts.shape)
    solution = _best_of(problem, starts)
    doubtful = ~solution.has_maximum
    if problem.is_unbounded:
        doubtful |= is_much_narrower(problem, starts[:, 0], solution.finite_x)
    if (failed := np.flatnonzero(doubtful)).size:
        part = problem.take(failed)
        again = _best_of(part, scatter(part, starts[failed, 0], RETRY_STARTS, [seed]))
        keep_better(problem, solution, failed, again)
    return solution


def _best_of(problem: Problem, starts: Array) -> Solution:
    count, each, size = starts.shape
    record("starts", count * each)
    if each == 1:
        return solve_mixed(problem, starts[:, 0])
    repeated = problem.repeated(count, each)
    ascent = newton(
        repeated, starts.reshape(-1, size), iterations=60, tolerance=tol.NEGLIGIBLE / 10
    )
    sound = ~has_collapsed(repeated, ascent)
    heights = np.where(sound, ascent.lower_bound, -np.inf).reshape(count, each)
    points = ascent.x.reshape(starts.shape)
    is_maximum = (ascent.converged & sound).reshape(count, each)
    best = best_genuine(problem, points, heights, is_maximum)
    solution = solve_mixed(problem, points[np.arange(count), best])
    # A leader that had not finished may yet collapse. The best that did finish then replaces it.
    finished = np.where(is_maximum, heights, -np.inf)
    if (which := np.flatnonzero(~solution.has_maximum & is_maximum.any(axis=1))).size:
        part = problem.take(which)
        second = best_genuine(part, points[which], finished[which], is_maximum[which])
        keep_better(problem, solution, which, solve_mixed(part, points[which, second]))
    return solution


def keep_better(problem: Problem, solution: Solution, which: Array, other: Solution) -> None:
    """Replace the solutions at `which` by the others, where those are higher and not spurious."""
    old = subset(solution, which)
    points = np.stack([old.finite_x, other.finite_x], axis=1)
    has_maximum = np.stack([old.has_maximum, other.has_maximum], axis=1)
    heights = np.where(has_maximum, np.stack([old.value, other.value], axis=1), -np.inf)
    better = best_genuine(problem.take(which), points, heights, has_maximum) == 1
    assign(solution, which[better], subset(other, better))
