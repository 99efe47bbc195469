"""Find the coordinates that the data do not pin down, by points of their profile likelihoods."""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, both_ways, finite
from likelihoodlab.solvers.optimising.local_ascent import ascend
from likelihoodlab.solvers.optimising.newton import Ascent
from likelihoodlab.solvers.optimising.whitening import Whitening
from likelihoodlab.solvers.problem import Problem

# A coordinate is weakly identified if its error is this many times its size, or if its variance
# inflation factor is this large.
_ERROR_OVER_SIZE, _VARIANCE_INFLATION = 30.0, 1e5
# A profile that falls this many times as far as its curvature predicts has no real curvature.
_FASTER_THAN_QUADRATIC = 1e3
# At one standard error to each side, falls below the first and above the second are one-sided.
_NO_FALL, _FULL_FALL = 0.02, 0.2


class Profiled(NamedTuple):
    flat: Array
    # Whether the profile falls far faster than its curvature says, as a quartic does.
    singular: Array
    # The best point that was seen, and its value less its noise.
    best: Array
    lower_bound: Array


def weakly_identified(problem: Problem, x: Array, whitening: Whitening) -> Array:
    errors = whitening.errors
    inflated = errors**2 * whitening.diagonal > _VARIANCE_INFLATION
    return inflated | (errors > _ERROR_OVER_SIZE * problem.space.magnitude(x))


def is_one_sided(problem: Problem, ascent: Ascent, whitening: Whitening) -> Array:
    """The coordinates that curve on one side only, as where a runaway sharpens into an edge."""
    errors = finite(whitening.diagonal**-0.5)
    lines = both_ways(problem.axes(len(errors)) * errors[:, None, :])
    heights = problem.values_around(problem.space.confine(ascent.x[:, None] + lines))[0]
    falls = (ascent.value[:, None] - heights).reshape(len(errors), 2, -1)
    return (falls.min(axis=1) < _NO_FALL) & (falls.max(axis=1) > _FULL_FALL)


def probe_profiles(problem: Problem, ascent: Ascent, whitening: Whitening, weak: Array) -> Profiled:
    """Hold each `weak` coordinate well to each side, and refit. If nothing is lost, it is flat."""
    x, space, errors = ascent.x, problem.space, whitening.errors
    flat, singular = np.zeros((2, *x.shape), bool)
    best, lower_bound = x.copy(), np.full(len(x), -np.inf)
    owner, coordinate = pair = tuple(np.tile(index, 2) for index in np.nonzero(weak))
    if not owner.size:
        return Profiled(flat, singular, best, lower_bound)
    # The step is one standard error, or less if that would change the coordinate's very size.
    alone = np.minimum(whitening.diagonal**-0.5, np.maximum(np.abs(x), 1.0))
    far = np.where(space.bounded, 0.5, np.maximum(np.abs(x) / 2, 10 * alone))
    step = np.minimum(errors, far)[pair] * np.repeat([-1, 1], len(owner) // 2)
    held = np.eye(space.size, dtype=bool)[coordinate]
    # The others start where they are, or where their regression on it puts them.
    covariance = np.einsum("bk,bik->bi", whitening.factor[pair], whitening.factor[owner])
    following = finite(covariance / errors[pair][:, None] ** 2)
    starts = space.confine(x[owner, None] + step[:, None, None] * np.stack([held, following], 1))
    part = problem.take(owner).holding(held)
    refit = ascend(part, part.best_of(starts))
    loss = ascent.value[owner] - refit.value
    noise = ascent.noise[owner] + np.minimum(refit.noise, tol.CLEAN)
    np.logical_or.at(flat, pair, ~tol.is_higher(loss, 0.0, noise, tol.LEVEL))
    predicted = (step / errors[pair]) ** 2 / 2
    np.logical_or.at(
        singular, pair, np.isfinite(loss) & (loss > _FASTER_THAN_QUADRATIC * predicted)
    )
    order = np.argsort(refit.lower_bound, kind="stable")
    best[owner[order]], lower_bound[owner[order]] = refit.x[order], refit.lower_bound[order]
    return Profiled(flat, singular & ~flat, best, lower_bound)
