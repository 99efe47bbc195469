"""How far a straight line runs before the log-likelihood falls below a given level."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.roots import bisect, geometric_mean
from likelihoodlab.solvers.problem import Problem

# The range of distances that is searched, in multiples of a direction.
_NEAREST, _FARTHEST = 1e-40, 1e40
# Steps of bisection over that range that find a distance to 5%, and to its last digit.
ROUGHLY, EXACTLY = 12, 64


class Crossing(NamedTuple):
    # Multiples of each direction, over (problem, direction). Infinite if it never falls.
    distance: Array
    # The best point that was seen on the way, and its value less its noise.
    best: Array
    lower_bound: Array


def find_crossing(
    problem: Problem, x: Array, directions: Array, level: Array, steps: int = ROUGHLY
) -> Crossing:
    """Bisect on the logarithm of the distance. Directions of zero length are skipped.

    `directions` is over (problem, direction, coordinate). A level of -inf finds the support's end.
    """
    owner, which = np.nonzero(np.any(directions != 0, axis=2))
    distance = np.zeros(directions.shape[:2])
    best, lower_bound = x.copy(), np.full(len(x), -np.inf)
    part, lines = problem.take(owner), directions[owner, which]

    def is_above(multiples: Array) -> Array:
        points = problem.space.confine(x[owner] + multiples[:, None] * lines)
        height = np.subtract(*part.values(points))
        np.maximum.at(lower_bound, owner, height)
        is_best = np.isfinite(height) & (height == lower_bound[owner])
        best[owner[is_best]] = points[is_best]
        return (height >= level[owner]) & np.isfinite(height)

    if owner.size:
        ends = np.full(len(owner), _NEAREST), np.full(len(owner), _FARTHEST)
        near, far = bisect(is_above, *ends, steps, geometric_mean)
        distance[owner, which] = np.where(far == _FARTHEST, np.inf, near)
    return Crossing(distance, best, lower_bound)
