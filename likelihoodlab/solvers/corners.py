"""Climb on where Newton's method stalls: along kinks, and along the edges of the support."""

import numpy as np

from likelihoodlab.solvers.contact import (
    Contact,
    find_contact,
    wall_slopes,
    wall_weights,
    yardstick,
)
from likelihoodlab.solvers.curvature import finite, whiten
from likelihoodlab.solvers.newton import newton
from likelihoodlab.solvers.penalties import Barrier
from likelihoodlab.solvers.problem import Array, Problem
from likelihoodlab.solvers.quasi_newton import bfgs

# Distances from a wall, in standard errors: where a stalled search is, and a finished one.
_NEAR, TOUCHING = 1e-3, 1e-6
_BARRIER_HEIGHTS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)


def climb_corners(problem: Problem, x: Array) -> Array:
    """The nearest maximum, placed exactly on the walls that it touches."""
    x = x.copy()
    value = problem.values(x)[0]
    root = yardstick(problem, x, value)
    contact = find_contact(problem, x, root, _NEAR)
    blocked = np.asarray(contact.on_edge.any(axis=1))
    if (kinked := np.flatnonzero(~blocked & contact.on_kink.any(axis=1))).size:
        part = problem.take(kinked)
        x[kinked] = _along_kinks(part, x[kinked], root[kinked])
        blocked[kinked] = find_contact(part, x[kinked], root[kinked], _NEAR).on_edge.any(axis=1)
    if (edged := np.flatnonzero(blocked)).size:
        x[edged] = _along_edges(problem.take(edged), x[edged], root[edged])
    if (which := np.flatnonzero(np.any(contact.wall >= 0, axis=1))).size:
        x[which] = _settle(problem.take(which), x[which])
    return x


def _along_kinks(problem: Problem, x: Array, root: Array) -> Array:
    size = x.shape[1]
    # On a kink itself the gradient need not point uphill, so begin beside it.
    aside = x + root @ (1e-4 * np.sin(np.arange(1, size + 1)))
    value = problem.values(x)[0]
    start = np.where(np.isfinite(problem.values(aside)[0])[:, None], aside, x)
    path = bfgs(problem, start, root, evaluations=300 + 200 * size, tolerance=1e-15)
    return np.where((path.value > value)[:, None], path.x, x)


def _along_edges(problem: Problem, x: Array, root: Array) -> Array:
    """Follow the maxima of the likelihood plus a barrier, as the barrier is lowered."""
    walls, count = problem.density.walls, len(x)
    distance, slopes = wall_slopes(problem, x)
    sway = np.einsum("bki,bi->bk", np.abs(slopes), problem.space.magnitude(x))
    in_play = wall_weights(problem, count) * walls.is_edge * (sway > 0) * (np.abs(distance) < 1e299)
    data = (*problem.data, np.where(in_play > 0, np.abs(distance) + sway, 1.0))

    def fenced(height: float) -> Problem:
        return problem.adding(Barrier(walls.barrier, height * in_play, data))

    contact = find_contact(problem, x, root, _NEAR)
    inward = np.einsum("bik,bk->bi", contact.away, walls.is_edge[contact.wall] * 1.0)
    trials = x[:, None] + inward[:, None] * np.append(0.0, np.logspace(-8, -1, 8))[:, None]
    heights = fenced(_BARRIER_HEIGHTS[0]).values_around(trials)[0]
    path = trials[np.arange(count), np.argmax(heights, axis=1)]
    for height in _BARRIER_HEIGHTS:
        stage = fenced(height)
        basis = whiten(stage, path, outer=height).root if height < 1e-7 else None
        ascent = newton(stage, path, basis, iterations=100, tolerance=1e-3 * height)
        path = ascent.x
        if (kinked := np.flatnonzero(ascent.stalled)).size:
            part = stage.take(kinked)
            path[kinked] = _along_kinks(
                part, path[kinked], whiten(part, path[kinked], outer=1).root
            )
    no_worse = problem.values(path)[0] > problem.values(x)[0] - 1e-7
    return np.where(no_worse[:, None], path, x)


def _settle(problem: Problem, x: Array) -> Array:
    """Alternate between stepping onto the touching walls and a Newton step along them."""
    value, noise = problem.values(x)
    root = yardstick(problem, x, value)
    contact = find_contact(problem, x, root, TOUCHING)
    trial = x
    for is_last in (False, False, True):
        trial = _onto_walls(problem, trial, contact)
        height = problem.values(trial)[0]
        better = height >= value - 4 * noise
        x, value = np.where(better[:, None], trial, x), np.where(better, height, value)
        if not is_last:
            gradient, hessian, _ = map(finite, problem.local(x, contact.along))
            curvature, vectors = np.linalg.eigh(-hessian)
            slope = np.einsum("bi,bik->bk", gradient, vectors)
            step = np.where(curvature > 1e-6, slope / curvature, 0.0)
            trial = x + np.einsum("bik,bk->bi", contact.along @ vectors, step)
    return x


def _onto_walls(problem: Problem, x: Array, contact: Contact) -> Array:
    walls, index = problem.density.walls, np.arange(len(x))
    for _ in range(2):
        distance = walls.distances.rows(x, problem.data)[index[:, None], contact.wall]
        x = x - np.einsum("bik,bk->bi", contact.away, finite(distance / contact.rate))
    # Rounding may leave the point just outside an edge. Take the least step that is back inside.
    inward = np.einsum("bik,bk->bi", contact.away, walls.is_edge[contact.wall] * 1.0)
    least = np.min(problem.space.resolution(x) / np.abs(inward), axis=1, keepdims=True)
    multiples = np.append(0.0, 4.0 ** np.arange(11))[:, None]
    trials = x[:, None] + finite(least * inward)[:, None] * multiples
    return trials[index, np.argmax(np.isfinite(problem.values_around(trials)[0]), axis=1)]
