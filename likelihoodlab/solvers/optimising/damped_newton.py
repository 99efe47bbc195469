"""Newton's method from a good start, for a batch of smooth problems that may each end at a limit.

Each step takes one pass over the data. On the way to a limit the likelihood rises as 1 - exp(-t),
so Newton's step is the same each time, where near a maximum it shrinks quadratically. A step that
repeats is therefore taken several times over, as for a multiple root (Schröder's method). That
needs no knowledge of which coordinate would make the limit a finite bound.
"""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, decompose, finite, subset
from likelihoodlab.effort import record
from likelihoodlab.solvers.problem import Problem, Quadratic

MOST_PASSES = 40
# In standard errors: a last step, whose square is the error that it leaves, and one that is a last
# step even with no earlier one to show that they shrink.
_LAST_STEP, _NO_STEP = 3e-3, 1e-5
# A rough search ends at steps that are this many times as long.
_ROUGHNESS = 25.0
# In standard errors, the first trust radius. Its growth after a step, and its cut after a failure.
_FIRST_RADIUS, _GROWTH, _CUT = 6.0, 2.5, 0.25
# The longest move of a bounded coordinate: in a plain step, in a repeated one, and in a last one.
_LONGEST_MOVE, _LONGEST_LEAP, _LONGEST_LAST_MOVE = 3.0, 10.0, 0.05
# Curvatures as shares of that at the start. Below the first a step may repeat, below the second the
# direction counts as level, and the third is rounding.
_FADING, _VANISHED, _ROUNDING = 0.5, 1e-5, 1e-10
# A step repeats if it is within this factor of the one before.
_SAME_STEP = 1.4
# The multiple of a repeated step grows by this factor each time, up to the second number, which is
# also that of the last one.
_MULTIPLE_GROWTH, _LARGEST_MULTIPLE = 3.0, 12.0
# A loss that is put down to error is allowed only where the gain left is under this multiple.
_GAIN_OVER_LOSS = 10.0


class Climb(NamedTuple):
    x: Array
    value: Array
    # A bound on the error of the value at a limit, and zero elsewhere.
    noise: Array
    converged: Array
    # The number of directions in which the likelihood has become level. It is regular in the rest.
    n_level: Array


class _Step(NamedTuple):
    """Newton's step in whitened coordinates, and the parts of it that are of note."""

    whole: Array
    repeated: Array
    level: Array
    gain: Array
    is_last: Array
    n_level: Array

    @classmethod
    def of(cls, found: Quadratic, is_used: Array, before: Array, looseness: float) -> "_Step":
        values, vectors, is_real = decompose(finite(-found.hessian), is_used)
        slopes, earlier = (np.vecdot(vectors.mT, v[:, None]) for v in (found.gradient, before))
        # Taking each curvature by its size leads off a plateau that should be left.
        steps = slopes / np.maximum(np.abs(values), _ROUNDING)
        gains, ratios = steps * slopes / 2, steps / earlier
        repeats = (values < _FADING) & (ratios < _SAME_STEP) & (ratios > 1 / _SAME_STEP)
        is_level = (
            is_real & (values < _VANISHED * looseness**2) & (gains < tol.NEGLIGIBLE * looseness**2)
        )
        shortest = np.where(before.any(axis=1, keepdims=True) & ~repeats, _LAST_STEP, _NO_STEP)
        is_last = (is_level | (np.abs(steps) < looseness * shortest)) & (values > -10 * _ROUNDING)
        whole, repeated, level = (
            np.vecdot(vectors, (steps * own)[:, None]) for own in (1, repeats, is_level)
        )
        return cls(
            whole, repeated, level, gains.sum(axis=1), is_last.all(axis=1), is_level.sum(axis=1)
        )


@np.errstate(all="ignore")
def damped_newton(
    problem: Problem,
    x: Array,
    factor: Array,
    is_rough: bool = False,
    most_passes: int = MOST_PASSES,
) -> Climb:
    """Ascend along the columns of a covariance factor, which all the problems may share.

    It gives up at a kink, an edge or a saddle, and cannot tell a start on a plateau from a limit.
    """
    (count, size), space = x.shape, problem.space
    factor = np.broadcast_to(factor, (count, size, size))
    is_used, zeros = np.asarray(factor.any(axis=1)), np.zeros(count)
    climb = Climb(x.copy(), zeros - np.inf, zeros.copy(), zeros > 0, zeros.astype(int))
    whole, repeated, level = np.zeros((3, count, size))
    steps = _Step(whole, repeated, level, zeros.copy(), zeros > 0, zeros.astype(int))
    radius, multiple, length = zeros + _FIRST_RADIUS, zeros + 1, zeros.copy()
    live, trial, looseness = np.arange(count), x, _ROUGHNESS if is_rough else 1.0
    loss = tol.LOSS_OF_AN_INTEGRAL if problem.density.is_integral else tol.DISTINCT

    def move_of(whitened: Array, which: Array) -> Array:
        return np.vecdot(factor[which], whitened[:, None])

    def longest_bounded(moves: Array) -> Array:
        return np.max(np.abs(moves) * space.bounded, axis=1)

    for _ in range(most_passes):
        record("iterations", live.size)
        found = problem.take(live).hessians(trial, factor[live])
        slack = loss * (steps.gain[live] < _GAIN_OVER_LOSS * loss) * (multiple[live] == 1)
        rises = found.value > climb.value[live] - slack - tol.LEVEL
        rises &= np.isfinite(found.gradient.sum(axis=1) + found.hessian.sum(axis=(1, 2)))
        took, failed = live[rises], live[~rises]
        climb.x[took], climb.value[took] = trial[rises], found.value[rises]
        assign(
            steps, took, _Step.of(subset(found, rises), is_used[took], steps.whole[took], looseness)
        )
        radius[took] = np.maximum(radius[took], _GROWTH * length[took])
        radius[failed] = np.where(multiple[failed] > 1, radius[failed], _CUT * length[failed])
        grown = np.minimum(_MULTIPLE_GROWTH * multiple[took], _LARGEST_MULTIPLE)
        multiple[took], multiple[failed] = np.where(steps.repeated[took].any(axis=1), grown, 1), 1

        whole, unsettled = steps.whole[live], steps.whole[live] - steps.level[live]
        is_short = longest_bounded(move_of(unsettled, live)) < _LONGEST_LAST_MOVE * np.sqrt(
            looseness
        )
        climb.converged[live] = steps.is_last[live] & is_short
        plain, full = move_of(whole, live), np.linalg.norm(whole, axis=1)
        share = np.minimum(radius[live] / full, _LONGEST_MOVE / longest_bounded(plain)).clip(max=1)
        multiple[live[share < 1]], length[live] = 1, share * full
        leap = (multiple[live, None] - 1) * move_of(steps.repeated[live], live)
        leap *= np.minimum(_LONGEST_LEAP / longest_bounded(leap), 1)[:, None]
        trial = space.confine(climb.x[live] + share[:, None] * plain + leap)
        is_open = ~climb.converged[live] & (length[live] > _NO_STEP**2)
        is_open &= (share == 1) | (length[live] > _LAST_STEP)
        live, trial = live[is_open], trial[is_open]
        if not live.size:
            break
    done = np.flatnonzero(climb.converged)
    climb.x[done] += move_of(steps.whole[done] - steps.level[done], done)
    climb.value[done] += steps.gain[done]
    climb.n_level[done] = steps.n_level[done]
    if not is_rough and (far := np.flatnonzero(climb.n_level)).size:
        further = climb.x[far] + _LARGEST_MULTIPLE * move_of(steps.level[far], far)
        _finish_limits(problem, climb, far, space.confine(further))
    return climb


def _finish_limits(problem: Problem, climb: Climb, far: Array, further: Array) -> None:
    """Go `further` if that loses nothing. Far out, a value needs a bound on its rounding error."""
    points = np.stack([climb.x[far], further], axis=1)
    values, noise = problem.take(far).values_around(points)
    is_kept = (values[:, 1] > values[:, 0] - tol.LEVEL - noise[:, 0]) & (noise[:, 1] < tol.CLEAN)
    best = np.arange(len(far)), 1 * is_kept
    climb.x[far], climb.value[far], climb.noise[far] = points[best], values[best], noise[best]
    climb.converged[far] = (noise[best] < tol.CLEAN) & np.isfinite(values[best])
