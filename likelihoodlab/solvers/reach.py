"""How far a straight line runs before the likelihood falls by a given amount."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.problem import Array, Problem

_NEAREST, _FARTHEST = 1e-40, 1e40


class Reach(NamedTuple):
    # Multiples of each direction, over (problem, direction). Infinite if it never falls.
    distance: Array
    # The best point that was seen on the way, and its value less its rounding error.
    best: Array
    credible: Array


def reach(
    problem: Problem, x: Array, directions: Array, floor: Array, *, rounds: int = 12
) -> Reach:
    """Bisect, by ratios, for where the value drops below `floor`. Zero directions are skipped.

    `directions` is over (problem, direction, coordinate). The default finds 5%, and 64 rounds
    find the last digit.
    """
    owner, which = np.nonzero(np.any(directions != 0, axis=2))
    distance = np.zeros(directions.shape[:2])
    best, credible = x.copy(), np.full(len(x), -np.inf)
    if not owner.size:
        return Reach(distance, best, credible)
    part, line = problem.take(owner), directions[owner, which]
    near, far = np.full(len(owner), _NEAREST), np.full(len(owner), _FARTHEST)
    top = np.zeros(len(owner))
    height = np.full(len(owner), -np.inf)
    for _ in range(rounds):
        middle = np.sqrt(near * far)
        value, noise = part.values(problem.space.confine(x[owner] + middle[:, None] * line))
        holds = (value - noise >= floor[owner]) & np.isfinite(value)
        near, far = np.where(holds, middle, near), np.where(holds, far, middle)
        top = np.where(value - noise > height, middle, top)
        height = np.fmax(value - noise, height)
    distance[owner, which] = np.where(far == _FARTHEST, np.inf, near)
    order = np.argsort(height, kind="stable")
    best[owner[order]] = problem.space.confine(x[owner] + top[:, None] * line)[order]
    credible[owner[order]] = height[order]
    return Reach(distance, best, credible)


def both_ways(columns: Array) -> Array:
    """The columns of each basis as directions: all backwards, then all forwards."""
    return np.concatenate([-columns.mT, columns.mT], axis=1)
