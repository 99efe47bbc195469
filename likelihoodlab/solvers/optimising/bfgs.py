"""BFGS on gradients alone, for a batch of problems.

With a weak Wolfe line search it also converges onto kinks (Lewis and Overton 2013, Mathematical
Programming 141, 135).
"""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, diagonal_of
from likelihoodlab.solvers.problem import Problem

_MOST_TRIALS = 40
# The curvature condition: a step must reduce the slope along it to this share.
_WOLFE = 0.9


class Path(NamedTuple):
    x: Array
    value: Array
    converged: Array
    # The inverse curvature that was learnt, and the step that would come next, both whitened.
    inverse: Array
    step: Array
    # What that step should gain.
    gain: Array


def bfgs(
    problem: Problem,
    x: Array,
    factor: Array,
    *,
    evaluations: int,
    tolerance: float | Array,
    start: tuple[Array, Array] | None = None,
    inverse: Array | None = None,
    most_inflation: float = np.inf,
) -> Path:
    """Ascend along the whitened columns of `factor`, which all problems may share.

    `start` holds the values and gradients at `x`, if they are known already. A search is given up
    once one of its variances has grown by the factor `most_inflation`.
    """
    count, size = x.shape
    x, factor = x.copy(), np.broadcast_to(factor, (count, size, size))
    value, gradient = problem.gradients(x) if start is None else start
    value = value.copy()
    gradient = np.einsum("bi,bik->bk", gradient, factor)
    inverse = np.tile(np.eye(size), (count, 1, 1)) if inverse is None else inverse.copy()
    step = np.einsum("bij,bj->bi", inverse, gradient)
    rate = np.sum(step * gradient, axis=1)
    # The line search brackets a step between one that was too short and one that was too long.
    length, short, long = np.ones(count), np.zeros(count), np.full(count, np.inf)
    tries, is_lost = np.zeros(count, int), np.zeros(count, bool)
    live = np.flatnonzero(np.isfinite(value) & (rate >= 2 * tolerance))
    for _ in range(evaluations):
        if not live.size:
            break
        move = length[live, None] * step[live]
        trial = problem.space.confine(x[live] + np.einsum("bik,bk->bi", factor[live], move))
        height, slope = (problem if live.size == count else problem.take(live)).gradients(trial)
        slope = np.einsum("bi,bik->bk", slope, factor[live])
        end_rate = np.sum(slope * step[live], axis=1)
        # For an integral these are approximate Wolfe conditions, which trust slopes over values.
        is_near = (rate[live] / 2 < tol.SLIGHT) & (end_rate > -_WOLFE * rate[live])
        slack = tol.LOSS_OF_AN_INTEGRAL * is_near * problem.density.is_integral
        rises = (height > value[live] - slack) & np.isfinite(height) & np.isfinite(end_rate)
        levels = end_rate < _WOLFE * rate[live]
        tries[live] += 1
        accept = rises & (levels | (tries[live] >= _MOST_TRIALS))

        long[live[~rises]] = length[live[~rises]]
        short[live[rises]] = length[live[rises]]
        length[live] = np.where(
            np.isinf(long[live]), 3 * length[live], (short[live] + long[live]) / 2
        )
        took = live[accept]
        inverse[took] = _updated(inverse[took], move[accept], gradient[took] - slope[accept])
        x[took], value[took], gradient[took] = trial[accept], height[accept], slope[accept]
        step[took] = np.einsum("bij,bj->bi", inverse[took], gradient[took])
        rate[took] = np.sum(step[took] * gradient[took], axis=1)
        length[took], short[took], long[took] = 1.0, 0.0, np.inf
        tries[live[accept & levels]] = 0
        is_lost[took] = np.any(diagonal_of(inverse[took]) > most_inflation, axis=1)
        live = live[(rate >= 2 * tolerance)[live] & (tries[live] < _MOST_TRIALS) & ~is_lost[live]]
    is_lost |= np.any(diagonal_of(inverse) > most_inflation, axis=1)
    converged = (np.abs(rate) < 2 * tolerance) & np.isfinite(value) & ~is_lost
    return Path(x, value, converged, inverse, step, rate / 2)


def _updated(inverse: Array, move: Array, change: Array) -> Array:
    """The BFGS update of the inverse Hessian, skipped where the curvature is not positive."""
    product = np.sum(move * change, axis=1, keepdims=True)
    scaled = np.where(product > 0, move / product, 0.0)
    carried = np.einsum("bij,bj->bi", inverse, change)
    weight = (product + np.sum(change * carried, axis=1, keepdims=True)) / 2
    half = (weight * scaled - carried)[:, :, None] * scaled[:, None, :]
    return inverse + half + half.mT
