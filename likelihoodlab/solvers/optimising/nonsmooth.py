"""Carry on where Newton's method stalls: along kinks, and along the edges of the support.

Kinks are followed by BFGS, and edges by a log-barrier method (Nocedal and Wright 2006, section
19.6). Newton steps within the active set then put the point exactly on its constraints.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, eigenpairs, finite
from likelihoodlab.solvers.optimising.active_set import (
    ActiveSet,
    find_active_set,
    in_force,
    linearised,
    preconditioner,
)
from likelihoodlab.solvers.optimising.bfgs import bfgs
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.optimising.penalties import Barrier
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem

# The weight below which a barrier is light, and the least whitened curvature that gets a step.
_LIGHT_BARRIER, _LEAST_CURVATURE = 1e-7, 1e-6
# The weights of the barrier, in log-likelihood. Each stage ends about that far below the maximum,
# and is solved to this share of it.
_BARRIER_WEIGHTS, _BARRIER_ACCURACY = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10), 1e-3
# Steps off the edges, in standard errors, among which the barrier method picks its start.
_INWARD_STEPS = np.append(0.0, np.logspace(-8, -1, 8))


def ascend_nonsmooth(problem: Problem, x: Array) -> Array:
    """The nearest maximum, placed exactly on the constraints that it touches."""
    x = x.copy()
    columns = preconditioner(problem, x, problem.values(x)[0])
    active = find_active_set(problem, x, columns, tol.NEAR_CONSTRAINT)
    blocked = np.asarray(active.on_edge.any(axis=1))
    if (kinked := np.flatnonzero(~blocked & active.on_kink.any(axis=1))).size:
        part = problem.take(kinked)
        x[kinked] = _along_kinks(part, x[kinked], columns[kinked])
        reached = find_active_set(part, x[kinked], columns[kinked], tol.NEAR_CONSTRAINT)
        blocked[kinked] = reached.on_edge.any(axis=1)
    if (edged := np.flatnonzero(blocked)).size:
        x[edged] = _along_edges(problem.take(edged), x[edged], columns[edged])
    if (which := np.flatnonzero(np.any(active.members >= 0, axis=1))).size:
        x[which] = _polish(problem.take(which), x[which])
    return x


def _along_kinks(problem: Problem, x: Array, columns: Array) -> Array:
    size = x.shape[1]
    # On a kink itself the gradient need not point uphill, so the search begins just beside it.
    # The sines give a fixed direction that is unlikely to lie along a kink.
    aside = x + columns @ (tol.STEP / 10 * np.sin(np.arange(1, size + 1)))
    start = np.where(np.isfinite(problem.values(aside)[0])[:, None], aside, x)
    path = bfgs(problem, start, columns, evaluations=300 + 200 * size, tolerance=tol.CONVERGED / 10)
    return np.where((path.value > problem.values(x)[0])[:, None], path.x, x)


def _along_edges(problem: Problem, x: Array, columns: Array) -> Array:
    *_, (_, end) = central_path(problem, x, _BARRIER_WEIGHTS, columns)
    no_worse = problem.values(end)[0] > problem.values(x)[0] - tol.NEGLIGIBLE
    return np.where(no_worse[:, None], end, x)


def central_path(
    problem: Problem, x: Array, weights: Sequence[float], columns: Array
) -> Iterator[tuple[Problem, Array]]:
    """The likelihood plus a barrier of each weight in turn, and the maximum of that sum.

    `columns` are moves of about a standard error.
    """
    constraints = problem.density.constraints
    distance, slopes = linearised(problem, x)
    # The barrier levels off beyond the distance that a large move of the coordinates covers.
    scale = np.einsum("bki,bi->bk", np.abs(slopes), problem.space.magnitude(x))
    used = (
        in_force(problem, len(x)) * constraints.is_edge * (scale > 0) * (abs(distance) < tol.HUGE)
    )
    data = (*problem.data, np.where(used > 0, np.abs(distance) + scale, 1.0))
    stages = [problem.adding(Barrier(constraints.barrier, w * used, data)) for w in weights]
    inward = find_active_set(problem, x, columns, tol.NEAR_CONSTRAINT).inward(problem)
    path = stages[0].best_of(x[:, None] + inward[:, None] * _INWARD_STEPS[:, None])
    for stage, weight in zip(stages, weights, strict=True):
        # A light barrier is so sharp that its Hessian needs whitening.
        basis = whiten(stage, path, outer=weight).factor if weight < _LIGHT_BARRIER else None
        ascent = newton(stage, path, basis, iterations=100, tolerance=_BARRIER_ACCURACY * weight)
        path = ascent.x
        if (kinked := np.flatnonzero(ascent.stalled)).size:
            part, start = stage.take(kinked), path[kinked]
            path[kinked] = _along_kinks(part, start, whiten(part, start, outer=1).factor)
        yield stage, path


def _polish(problem: Problem, x: Array) -> Array:
    """Alternate between projecting onto the active constraints and a Newton step along them."""
    value, noise = problem.values(x)
    active = find_active_set(problem, x, preconditioner(problem, x, value), tol.ON_CONSTRAINT)
    trial = x
    for is_last in (False, False, True):
        trial = _project(problem, trial, active)
        height = problem.values(trial)[0]
        kept = ~tol.is_higher(value, height, noise)
        x, value = np.where(kept[:, None], trial, x), np.where(kept, height, value)
        if not is_last:
            gradient, hessian, _ = map(finite, problem.derivatives(x, active.along))
            curvature, vectors = eigenpairs(-hessian)
            slope = np.einsum("bi,bik->bk", gradient, vectors)
            step = np.where(curvature > _LEAST_CURVATURE, slope / curvature, 0.0)
            trial = x + np.einsum("bik,bk->bi", active.along @ vectors, step)
    return x


def _project(problem: Problem, x: Array, active: ActiveSet) -> Array:
    """The nearest point on the active constraints, by two Newton steps on their distances."""
    kernels, problems = problem.density.constraints.distances, np.arange(len(x))
    for _ in range(2):
        distance = kernels.terms(x, problem.data)[problems[:, None], active.members]
        # Just outside an edge a distance may be undefined, and is then no guide to the way back.
        distance = np.where(np.abs(distance) < tol.HUGE, distance, 0.0)
        x = x - np.einsum("bik,bk->bi", active.away, finite(distance / active.rate))
    # Rounding may leave the point just outside an edge. The least step back inside is taken.
    inward = active.inward(problem)
    least = np.min(problem.space.resolution(x) / np.abs(inward), axis=1, keepdims=True)
    multiples = np.append(0.0, 4.0 ** np.arange(11))[:, None]
    trials = x[:, None] + finite(least * inward)[:, None] * multiples
    return trials[problems, np.argmax(np.isfinite(problem.values_around(trials)[0]), axis=1)]
