"""Ascend to a maximum and say what kind it is. docs/numerics.md draws this decision tree."""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, decompose, eigenpairs, finite, subset
from likelihoodlab.solvers.diagnosing.collapse import find_collapse, grows_into_rounding
from likelihoodlab.solvers.diagnosing.faces import find_faces
from likelihoodlab.solvers.diagnosing.flat_intervals import find_flat_intervals
from likelihoodlab.solvers.diagnosing.identifiability import (
    is_one_sided,
    probe_profiles,
    weakly_identified,
)
from likelihoodlab.solvers.diagnosing.regularity import is_regular, is_stationary
from likelihoodlab.solvers.diagnosing.runaways import dragged_along, find_runaways
from likelihoodlab.solvers.optimising.active_set import find_active_set, preconditioner
from likelihoodlab.solvers.optimising.local_ascent import ascend
from likelihoodlab.solvers.optimising.newton import Ascent
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.solution import Diagnosis, Solution

_NOISE_THAT_HIDES_COLLAPSE = 1e-2
# In a smooth model the outer product of gradients is near minus the Hessian. Where it is this many
# times as large, a kink is near.
_SCORES_OVER_CURVATURE = 1e3
# A search that ends within this many noise bounds of another, after a long way, is as high.
_NOISE_OF_A_PATH = 100.0
# How much further a coordinate is moved to put it on its bound.
_TO_BOUND = 20.0
# The weight of the outer product of gradients, which gives a flat direction a finite length. It is
# lighter than in an ascent, because here the errors of weak directions are compared.
_OUTER_WEIGHT = 1e-9


def solve(problem: Problem, x: Array, *, iterations: int = 300, restarts: int = 5) -> Solution:
    """The maximum nearest to each start, over the continuous coordinates, with its diagnosis."""
    ascent = ascend(problem, x, iterations=iterations)
    solution = Solution.at(ascent.x, ascent.value, Diagnosis.UNKNOWN)
    if (pending := np.flatnonzero(np.isfinite(ascent.value))).size:
        regular = is_regular(problem.take(pending), subset(ascent, pending))
        solution.diagnosis[pending[regular]] = Diagnosis.REGULAR
        pending = pending[~regular]
    if pending.size:
        found = find_faces(problem.take(pending), subset(ascent, pending))
        assign(solution, pending[found.has_maximum], subset(found, found.has_maximum))
        pending = pending[~found.has_maximum]
    if pending.size:
        collapsed, limit = find_collapse(problem.take(pending), *subset(ascent, pending)[:2])
        noisy = (ascent.noise[pending] > _NOISE_THAT_HIDES_COLLAPSE) & (
            not problem.density.is_bounded
        )
        if (lost := np.flatnonzero(~collapsed & noisy)).size:
            part = problem.take(pending[lost])
            collapsed[lost], limit[lost] = grows_into_rounding(part, ascent.x[pending[lost]])
        which = pending[collapsed]
        solution.x[which], solution.value[which] = limit[collapsed], np.inf
        solution.diagnosis[which] = Diagnosis.COLLAPSED
        # Where noise swamps the value, everything looks flat and nothing can be concluded.
        finished = (ascent.converged | ascent.stalled) & (ascent.noise < tol.SWAMPED)
        pending = pending[~collapsed & finished[pending]]
    if pending.size:
        found = _diagnose(problem.take(pending), subset(ascent, pending), restarts)
        assign(solution, pending, found)
    return solution


def _diagnose(problem: Problem, ascent: Ascent, restarts: int) -> Solution:
    """Examine points that are not ordinary maxima. A test that finds a higher point restarts."""
    solution, weak, best, height = _examine_lines(problem, ascent)
    ascent = ascent._replace(x=solution.finite_x.copy())
    risen = tol.is_higher(height, ascent.value, ascent.noise, tol.LEVEL)
    if (which := np.flatnonzero(weak.any(axis=1) & ~risen)).size:
        part, point, found = problem.take(which), subset(ascent, which), subset(solution, which)
        best[which], height[which] = _examine_weak(part, point, found, weak[which], restarts)
        assign(solution, which, found)
        margin = tol.NEGLIGIBLE + _NOISE_OF_A_PATH * ascent.noise
        risen[which] = (height > ascent.value + margin)[which]
    if (which := np.flatnonzero(risen)).size:
        found = Solution.at(best[which], height[which], Diagnosis.UNKNOWN)
        if restarts:
            # Finite differences smooth a sharp bend over, so each restart would miss its top again.
            is_slight = np.all(height[which] < ascent.value[which] + tol.DISTINCT)
            left = restarts // 3 if problem.is_differenced and is_slight else restarts - 1
            found = solve(problem.take(which), best[which], restarts=left)
        assign(solution, which, found)
    return solution


def _examine_lines(problem: Problem, ascent: Ascent) -> tuple[Solution, Array, Array, Array]:
    """Find active constraints and flat intervals.

    Also returns the coordinates that need a further look, and the best point seen with its height.
    """
    x, diagnosis = ascent.x, np.zeros(ascent.x.shape, np.int8)
    along = preconditioner(problem, x, ascent.value)
    away = np.zeros_like(along)
    _, hessian, products = problem.derivatives(x, along)
    excess = eigenpairs(finite(products + _SCORES_OVER_CURVATURE * hessian))[0][:, -1]
    which = np.flatnonzero(ascent.stalled | (excess > tol.CLEAR))
    if which.size and problem.density.constraints.unit.size:
        active = find_active_set(problem.take(which), x[which], along[which], tol.ON_CONSTRAINT)
        along[which], away[which] = active.along, active.away
        kinds = [Diagnosis.CONSTRAINT, Diagnosis.KINK]
        diagnosis[which] = np.select([active.on_edge, active.on_kink], kinds, Diagnosis.REGULAR)
    # The lines run off each active constraint, and along the Hessian's eigenvectors within them.
    vectors = decompose(finite(problem.derivatives(x, along).hessian), np.any(along != 0, axis=1))[
        1
    ]
    columns = np.concatenate([away, along @ vectors], axis=2)
    kept = np.argsort(~columns.any(axis=1), axis=1, kind="stable")[:, None, : x.shape[1]]
    on_edge = np.any(diagnosis == Diagnosis.CONSTRAINT, axis=1)
    lines = find_flat_intervals(problem, ascent, np.take_along_axis(columns, kept, 2), on_edge)
    between = np.where(lines.informative, Diagnosis.BETWEEN_KINKS, Diagnosis.FLAT)[:, None]
    solution = Solution.at(lines.x, ascent.value, np.where(lines.flat, between, diagnosis))
    solution.ends[:] = lines.ends

    weak = weakly_identified(problem, x, whiten(problem, x, outer=1.0)) | lines.suspect
    # The point is not regular, so if nothing explains that, every coordinate is examined.
    weak |= ~solution.diagnosis.any(axis=1, keepdims=True) & ~weak.any(axis=1, keepdims=True)
    return solution, weak & ~lines.flat & problem.free(len(x)), lines.best, lines.lower_bound


def _examine_weak(
    problem: Problem, ascent: Ascent, solution: Solution, weak: Array, restarts: int
) -> tuple[Array, Array]:
    """Record bounds, runaways and flat directions in `solution`.

    Returns the best point seen, and its height.
    """
    way, last = find_runaways(problem, ascent)
    best, height = last.x.copy(), last.lower_bound
    # The penalty can drag a point to a lower maximum, and its path then shows nothing.
    slack = tol.SAME_HEIGHT + _NOISE_OF_A_PATH * (ascent.noise + last.noise)
    returned = last.value > ascent.value - slack
    way *= returned[:, None]
    # Within a flat set, the point at which the path ends is the more central one.
    central = np.flatnonzero(returned & ~solution.has(Diagnosis.FLAT, Diagnosis.BETWEEN_KINKS))
    assign(ascent, central, subset(last, central))
    solution.x[:], solution.finite_x[:], solution.value[:] = ascent.x, ascent.x, ascent.value
    if (which := np.flatnonzero(~_settle_on_bounds(problem, ascent, solution, way, restarts))).size:
        part, point = problem.take(which), subset(ascent, which)
        whitening = whiten(part, point.x, outer=_OUTER_WEIGHT)
        profiled = probe_profiles(part, point, whitening, weak[which] & (way[which] == 0))
        any_runs = way[which].any(axis=1, keepdims=True)
        way = way[which] + dragged_along(part, point, profiled.flat & any_runs)
        diagnosis = solution.diagnosis[which]
        diagnosis[profiled.singular & (diagnosis == Diagnosis.REGULAR)] = Diagnosis.SINGULAR
        diagnosis[profiled.flat], diagnosis[way != 0] = Diagnosis.FLAT, Diagnosis.RUNAWAY
        if any_runs.any():
            sharpened = any_runs & is_one_sided(part, point, whitening)
            diagnosis[sharpened & (diagnosis == Diagnosis.REGULAR)] = Diagnosis.CONSTRAINT
        # With no finding at all, only a stationary point that the path returned to is trusted.
        trusted = diagnosis.any(axis=1) | returned[which] & is_stationary(part, point)
        solution.diagnosis[which] = np.where(trusted[:, None], diagnosis, Diagnosis.UNKNOWN)
        undetermined = np.where(profiled.flat & any_runs, np.nan, point.x)
        solution.x[which] = np.where(way != 0, way * np.inf, undetermined)
        higher = profiled.lower_bound > height[which]
        best[which[higher]] = profiled.best[higher]
        height[which[higher]] = profiled.lower_bound[higher]
    return best, height


def _settle_on_bounds(
    problem: Problem, ascent: Ascent, solution: Solution, way: Array, restarts: int
) -> Array:
    """Where coordinates run to finite bounds, hold them there and solve for the rest.

    Returns the problems that this settles. A `way` that proves false is set to zero.
    """
    space = problem.space
    to_bound = np.where(way < 0, space.has_lower, space.has_upper) & (way != 0)
    on_bound = space.confine(ascent.x + _TO_BOUND * way * to_bound)
    height, noise = problem.values(on_bound)
    no_loss = (height + noise >= ascent.lower_bound - 10 * tol.LEVEL) & (noise < tol.CLEAN)
    settled = to_bound.any(axis=1) & no_loss
    only_bounds_run = ~settled & to_bound.any(axis=1) & np.all(to_bound == (way != 0), axis=1)
    # If every running coordinate heads for a finite bound but the move there loses height, there
    # are two cases. A fall that is free of noise shows a maximum inside, however near to the bound.
    falls = only_bounds_run & np.isfinite(height) & (noise < tol.LEVEL)
    way[falls], only_bounds_run = 0, only_bounds_run & ~falls
    # Otherwise the density cannot be computed so near the bound. The coordinates are then held
    # where they are, and reported as on their bounds.
    on_bound[only_bounds_run], settled = ascent.x[only_bounds_run], settled | only_bounds_run
    if (which := np.flatnonzero(settled)).size:
        held = to_bound[which]
        rest = solve(problem.take(which).holding(held), on_bound[which], restarts=restarts)
        rest.x[held] = way[which][held] * np.inf
        rest.diagnosis[held] = Diagnosis.most_severe(rest.diagnosis[held], Diagnosis.BOUND)
        assign(solution, which, rest)
    return settled
