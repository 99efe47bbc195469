"""From a starting point to the nearest maximum, by whichever method the terrain calls for."""

from dataclasses import dataclass, field, replace

import numpy as np

from likelihoodlab.solvers.contact import wall_slopes, wall_weights
from likelihoodlab.solvers.corners import climb_corners
from likelihoodlab.solvers.curvature import whiten
from likelihoodlab.solvers.newton import TOLERANCE, Ascent, newton
from likelihoodlab.solvers.problem import Array, Kernels, Problem, Walls, assign, subset
from likelihoodlab.solvers.space import Space


def climb(
    problem: Problem, x: Array, *, iterations: int = 300, tolerance: float = TOLERANCE
) -> Ascent:
    """A start of zero likelihood stays where it is. `stalled` marks a point that is on a corner."""
    ascent = newton(problem, x, iterations=iterations, tolerance=tolerance)
    for _ in range(2):
        if not (blurred := np.flatnonzero(ascent.conditioning < 1e-10)).size:
            break
        part, start = problem.take(blurred), ascent.x[blurred]
        basis = whiten(part, start, outer=1e-6).root
        again = newton(part, start, basis, iterations=min(iterations, 100), tolerance=tolerance)
        gained = again.credible > ascent.credible[blurred] + 1e-9
        again.conditioning[:] = np.where(gained, 0.0, 1.0)
        # With nothing gained, the first run's account of why it stopped is the better one.
        again.stalled[~gained] &= ascent.stalled[blurred[~gained]]
        again.converged[~gained] |= ascent.converged[blurred[~gained]]
        # A long way for no gain is rounding, which pushes freely along a flat direction.
        strayed = np.linalg.norm(again.x - start, axis=1) > 1e-2 * np.linalg.norm(start, axis=1)
        kept = gained | ~strayed
        assign(ascent, blurred[kept], subset(again, kept))
        ascent.conditioning[blurred[~kept]] = 1.0
    if (stuck := np.flatnonzero(ascent.stalled)).size and problem.density.walls.row.size:
        part = problem.take(stuck)
        ascent.x[stuck] = climb_corners(part, ascent.x[stuck])
        ascent.value[stuck], ascent.noise[stuck] = part.values(ascent.x[stuck])
    return ascent


@dataclass(frozen=True)
class _Invitation:
    """A density whose maximum lies inside the support of another."""

    space: Space
    kernels: Kernels
    walls: Walls
    is_bounded: bool = True
    responses: list[int] = field(default_factory=list)


def enter_support(problem: Problem, x: Array) -> Array:
    """Move the points that have zero likelihood to where it is positive, if they can get there."""
    x = x.copy()
    outside = np.flatnonzero(np.isinf(problem.values(x)[0]))
    if not outside.size or not (walls := problem.density.walls).is_edge.any():
        return x
    density = _Invitation(problem.space, walls.invitation, walls)
    before = x.copy()
    for sharpness in (1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4, 1e6):
        part = problem.take(outside)
        distance, slopes = wall_slopes(part, x[outside])
        weights = wall_weights(part, len(outside)) * walls.is_edge * slopes.any(axis=2)
        breach = np.max(np.where((weights > 0) & (distance > -1e299), -distance, 0.0), axis=1)
        scale = np.where(breach > 0, breach, 1e-6)[:, None] / sharpness + 0 * weights
        invited = replace(part, density=density, weights=weights, penalties=())
        invited = replace(invited, data=(*part.data, scale))
        # Left alone it would run ever further inside, so look after every few steps.
        for _ in range(4):
            pending = np.flatnonzero(np.isinf(part.values(x[outside])[0]))
            if not pending.size:
                return x
            x[outside[pending]] = newton(invited.take(pending), x[outside[pending]], iterations=2).x
    failed = outside[np.isinf(problem.take(outside).values(x[outside])[0])]
    x[failed] = before[failed]
    return x
