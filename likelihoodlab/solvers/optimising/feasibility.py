"""Find a point at which the likelihood is positive: phase one of a constrained optimisation."""

from dataclasses import dataclass, field, replace

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.solvers.optimising.active_set import in_force, linearised
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.problem import Constraints, Data, Kernels, Problem
from likelihoodlab.solvers.space import Space

# The worst violation over the width of the soft edges. A narrow feasible set needs sharp ones.
_SHARPNESS = (1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4, 1e6)


@dataclass(frozen=True)
class _PhaseOne:
    """A smooth penalty on violated constraints, posing as a density."""

    space: Space
    kernels: Kernels
    constraints: Constraints
    is_bounded: bool = True
    is_concave: bool = False
    has_forward_model: bool = False
    is_integral: bool = False
    rough_kernels: None = None
    chart: None = None
    cost: int = 1
    responses: list[int] = field(default_factory=list)

    @property
    def latent_scales(self) -> Array:
        return np.zeros(self.space.size, bool)

    def predictors(self, data: Data) -> None:
        return None


def find_feasible(problem: Problem, x: Array) -> Array:
    """Move the points that have zero likelihood to where it is positive, if they can get there."""
    outside = np.flatnonzero(np.isinf(problem.values(x)[0]))
    if not outside.size or not (constraints := problem.density.constraints).is_edge.any():
        return x.copy()
    density = _PhaseOne(problem.space, constraints.phase_one, constraints)
    part, moved = problem.take(outside), x.copy()
    for sharpness in _SHARPNESS:
        distance, slopes = linearised(part, moved[outside])
        weights = in_force(part, len(outside)) * constraints.is_edge * slopes.any(axis=2)
        worst = np.max(np.where((weights > 0) & (distance > -tol.HUGE), -distance, 0.0), axis=1)
        scale = np.where(worst > 0, worst, tol.ON_CONSTRAINT)[:, None] / sharpness + 0 * weights
        data = (*part.data, scale)
        soft = replace(part, density=density, weights=weights, data=data, penalties=())
        # The penalty has no maximum, so each point is stopped as soon as it is feasible.
        for _ in range(4):
            pending = np.flatnonzero(np.isinf(part.values(moved[outside])[0]))
            if not pending.size:
                return moved
            which = outside[pending]
            moved[which] = newton(soft.take(pending), moved[which], iterations=2).x
    return np.where(np.isinf(problem.values(moved)[0])[:, None], x, moved)
