"""The maximum of a generalised linear mixed model, which a few starts are enough to find."""

from dataclasses import replace

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.effort import record
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.linear.objective import LinearObjective
from likelihoodlab.solvers import Diagnosis, Problem, Solution
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.refitting.charted import ascend_in_chart, maximum_in_chart
from likelihoodlab.solvers.searching.shortcuts import by_gradients, if_regular, single_maximum

# The search is repeated with the spread of the effects this far off, on a log scale.
_CHECK_MOVES, _MOST_STEPS = (-2.0, 1.5), 40
# A parameter that shapes the effects is also moved by itself, this far.
_SHAPE_MOVES = (-4.0, -2.0, 2.0)
# Beyond this cost of an evaluation times coordinates, a problem gets one start.
_DEAR = 3e5


def from_few_starts(
    likelihood: Likelihood, objective: LinearObjective, start: Array
) -> Solution | None:
    """None unless it is regular within its face, and the rows' log densities are concave there.

    A family that needs only a few starts of its own is spared the second condition, and may also
    end with its spread at infinity.
    """
    space, (data, weights) = objective.space, (likelihood.data, likelihood.weights)
    if likelihood.theory.has_components or space.integer.any():
        return None
    others = likelihood.theory.check_starts()
    if others is None and objective.scales is None:
        return None
    is_dear, rough = objective.cost * space.size > _DEAR, Problem.of(objective.rough, weights, data)
    moves = np.outer(_CHECK_MOVES, objective.spreads & space.bounded)
    if objective.has_shaped_effects:
        # A length scale has a plateau at either end, and often a second maximum.
        axes = np.eye(space.size)[objective.spreads & space.bounded]
        moves = np.vstack([moves, np.kron(axes, np.reshape(_SHAPE_MOVES, (-1, 1)))])
    if objective.has_correlated_effects:
        # Correlated effects often have a second maximum, on another face. So all starts compete.
        starts = start if is_dear else np.vstack([start, start + moves])
        record("starts", len(starts))
        near = rough.best_of(ascend_in_chart(rough, starts)[None])
    elif is_dear and (reached := by_gradients(rough, start)) is not None:
        near = reached
    else:
        near = newton(rough, start, iterations=_MOST_STEPS, tolerance=tol.DISTINCT).x
    problem = replace(likelihood, objective=objective.anchored_at(near[0], data)).problem
    solution = _maximum_near(problem, near, is_dear, objective.has_correlated_effects)
    is_smooth = solution.is_on_face[0] or np.all(solution.diagnosis == Diagnosis.REGULAR)
    if not (is_smooth or (others is not None and solution.worst[0] == Diagnosis.RUNAWAY)):
        return None
    [x] = solution.finite_x
    if others is None and not objective.is_concave_at(x, data):
        return None
    if is_dear or (objective.has_correlated_effects and objective.is_concave_at(x, data)):
        return solution
    # A spread of zero says nothing of where a second maximum would lie.
    moved = np.where(solution.diagnosis == Diagnosis.REGULAR, x, start) + moves
    moved = moved if others is None else np.vstack([moved, others])
    record("starts", len(moved))
    ends = newton(rough, moved, iterations=_MOST_STEPS, tolerance=tol.DISTINCT).x
    is_lower = np.subtract(*problem.values(ends)) < solution.value + tol.SAME_HEIGHT
    return solution if is_lower.all() else None


def _maximum_near(problem: Problem, x: Array, is_dear: bool, is_correlated: bool) -> Solution:
    if is_correlated:
        if (found := maximum_in_chart(problem, x)).is_on_face[0]:
            return found
        x = found.finite_x
    return (if_regular(problem, x) if is_dear else None) or single_maximum(problem, x)
