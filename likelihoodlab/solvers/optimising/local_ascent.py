"""From a starting point to the nearest maximum, whether or not the likelihood is smooth there."""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, subset
from likelihoodlab.solvers.optimising.newton import Ascent, newton
from likelihoodlab.solvers.optimising.nonsmooth import ascend_nonsmooth
from likelihoodlab.solvers.optimising.ridges import newton_with_pattern_moves
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem

# The weight of the outer product of gradients, which gives a flat direction a finite length.
_OUTER_WEIGHT = 1e-6
# A move by this share of a point's size that gains nothing is driven by rounding.
_STRAYED = 1e-2


def ascend(
    problem: Problem, x: Array, *, iterations: int = 300, tolerance: float = tol.CONVERGED
) -> Ascent:
    """Newton's method, again in whitened coordinates if need be, and then along any constraints.

    A start of zero likelihood stays where it is.
    """
    ascent = newton_with_pattern_moves(problem, x, iterations=iterations, tolerance=tolerance)
    pending = np.flatnonzero(ascent.conditioning < tol.ILL_CONDITIONED)
    for _ in range(2):
        if not pending.size:
            break
        part, before = problem.take(pending), subset(ascent, pending)
        basis = whiten(part, before.x, outer=_OUTER_WEIGHT).factor
        again = newton(part, before.x, basis, iterations=min(iterations, 100), tolerance=tolerance)
        gained = again.lower_bound > before.lower_bound + 10 * tol.LEVEL
        # With nothing gained, the first run's account of why it stopped is the better one.
        again.stalled[:] &= gained | before.stalled
        again.converged[:] |= ~gained & before.converged
        moved = np.linalg.norm(again.x - before.x, axis=1)
        kept = gained | ~(moved > _STRAYED * np.linalg.norm(before.x, axis=1))
        assign(ascent, pending[kept], subset(again, kept))
        pending = pending[gained]
    if (stuck := np.flatnonzero(ascent.stalled)).size and problem.density.constraints.unit.size:
        part = problem.take(stuck)
        ascent.x[stuck] = ascend_nonsmooth(part, ascent.x[stuck])
        ascent.value[stuck], ascent.noise[stuck] = part.values(ascent.x[stuck])
    return ascent
