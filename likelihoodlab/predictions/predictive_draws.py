"""Limits for unseen rows of a process, from draws of the parameters and then of the rows."""

import numpy as np
from scipy import special

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.predictions.conditioned_rows import ConditionedRows
from likelihoodlab.streams import stream

# The least and the most points of the parameters, and the entries that all of them may work out.
_POINTS, _ENTRIES_OF_POINTS = (32, 128), 3e7
# For each point: the proposals that it is chosen from, and the draws of the rows.
_PROPOSALS_EACH, _DRAWS_EACH = 8, 128
# The proposals have a t distribution with these degrees of freedom, and errors this much wider.
_FREEDOM, _WIDENING = 5.0, 1.2
# With more parameters than this, a few proposals would take all the weight.
_MOST_WEIGHTED = 10
# A Sobol sequence is more even than random numbers only in its first dimensions.
_MOST_SOBOL = 64


def normal_deviates(count: int, size: int, rng: np.random.Generator) -> Array:
    """In opposite pairs, so that a linear average is exact. `count` is a power of 2."""
    even = stats.qmc.Sobol(min(size, _MOST_SOBOL), rng=rng).random(count // 2)
    half = np.hstack([special.ndtri(even), rng.normal(size=(len(even), size - even.shape[1]))])
    return np.stack([half, -half], axis=1).reshape(count, size)


@np.errstate(all="ignore")
def parameter_draws(fit: Fit, count: int, rng: np.random.Generator) -> Array:
    """Points in proportion to their likelihood, by truncated importance resampling.

    That allows for the skewness of a variance and for a bound, as Wald's errors do not. See Ionides
    (2008), Journal of Computational and Graphical Statistics 17, 295.
    """
    [centre], [factor], space = fit.warm_start.x, fit.warm_start.factor, fit.problem.space
    if space.size > _MOST_WEIGHTED:
        return space.confine(centre + normal_deviates(count, space.size, rng) @ factor.T)
    z = normal_deviates(count * _PROPOSALS_EACH, space.size, rng)
    z /= np.sqrt(np.repeat(rng.chisquare(_FREEDOM, (len(z) // 2, 1)), 2, axis=0) / _FREEDOM)
    x = space.confine(centre + _WIDENING * z @ factor.T)
    logs = fit.problem.values(x)[0] + np.log(space.slope(x)).sum(axis=1)
    logs += (_FREEDOM + space.size) / 2 * np.log1p(np.vecdot(z, z) / _FREEDOM)
    weights = np.nan_to_num(np.exp(logs - np.nanmax(logs)))
    totals = np.cumsum(np.minimum(weights, np.sqrt(len(x)) * weights.mean()))
    return x[np.searchsorted(totals, (np.arange(count) + rng.random()) / count * totals[-1])]


def predictive_limits(fit: Fit, rows: ConditionedRows, tails: Array, seed: int) -> Array:
    """Over (..., row, end)."""
    rng = stream("unseen rows", seed)
    count = 2 ** int(np.log2(np.clip(_ENTRIES_OF_POINTS / rows.cost, *_POINTS)))
    points = parameter_draws(fit, count, rng)
    # The last deviate, which draws the observation itself, gets the most even dimension.
    deviates = np.roll(normal_deviates(count * _DRAWS_EACH, rows.n_deviates + 1, rng), -1, axis=1)
    draws = np.concatenate([*map(rows.observations, points, np.split(deviates, count))])
    limits = np.nanquantile(draws, [tails[0], 1 - tails[1]], axis=0, method="inverted_cdf")
    support = rows.distribution(points[0], deviates[:1, :-1]).support
    return np.where(tails > 0, np.moveaxis(limits, 0, -1), [support.lower, support.upper])
