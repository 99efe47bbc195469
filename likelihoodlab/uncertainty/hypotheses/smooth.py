"""A goodness-of-fit test for regressions, with power against a wrong mean, spread or shape.

Its components are score statistics in the generalised residuals of Gourieroux, Monfort, Renault and
Trognon (1987): Neyman's smooth test for the shape, and Ramsey's RESET for the mean. They are
combined by their least p-value, whose null distribution is simulated (Westfall and Young 1993).
"""

from collections.abc import Callable
from itertools import combinations, islice

import numpy as np
from scipy.special import eval_hermitenorm, eval_legendre, ndtri

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.sampling_distributions import normal_cdf, normal_pdf, normal_sf
from likelihoodlab.uncertainty.hypotheses.resolution import Rounding
from likelihoodlab.uncertainty.resampling.schemes import repeated

_MOST_COVARIATES, _MOST_INTERACTIONS = 12, 10
_DEGREES = (1, 2, 3)
_SHAPES = ("the mean", "the dispersion", "the skewness", "the tails")
# A component with less than this share of its nominal spread is fixed by the score equations.
_LEAST_SPREAD = 0.02
# An interval of normal scores that is narrower than this is a point.
_POINT = 1e-6
# Normal scores are capped here, where tail areas still have digits.
_LARGEST_SCORE = 8.0


class SmoothTest:
    """Each component is the sum over rows of a weight times a Hermite polynomial of the score."""

    def __init__(self, fit: Fit) -> None:
        observed, self._rounding = fit.likelihood.observed, Rounding(fit.likelihood)
        index, self._probes = repeated(observed.weights)[0], _typical_values(fit)
        covariates = [column[index] for column in islice(observed.covariates(), _MOST_COVARIATES)]
        covariates = list(map(_ranks, covariates))
        fixed = [(name, order, np.ones(len(index))) for order, name in enumerate(_SHAPES, start=1)]
        fixed += [
            ("the mean along a covariate", 1, eval_legendre(degree, ranks))
            for ranks in covariates
            for degree in _DEGREES[: len(np.unique(ranks)) - 1]
        ]
        pairs = islice(combinations(covariates, 2), _MOST_INTERACTIONS)
        fixed += [("an interaction of two covariates", 1, a * b) for a, b in pairs]
        self._weights = [_of_unit_length(weight) for _, _, weight in fixed]
        along_fitted = [("the mean along the fitted values", 1)] * len(_DEGREES)
        along_fitted += [("the dispersion along the fitted values", 2)]
        self._names, self._orders = map(
            np.array, zip(*along_fitted, *(entry[:2] for entry in fixed), strict=True)
        )

    @np.errstate(all="ignore")
    def components(self, batch: Likelihood, x: Array, _: np.random.Generator) -> Array:
        index, batch = repeated(batch.observed.weights), self._rounding.off_the_edges(batch, x)
        cdf, ends = batch.predictive.cdf_at(x), batch.observed.brackets()
        low, high = (np.take_along_axis(ndtri(cdf(end)), index, axis=1) for end in ends)
        moments = [_hermite_mean(order, low, high) for order in range(1, len(_SHAPES) + 1)]
        # A limit that is known only for the rows that met it is no part of a fitted value.
        if (uncensored := batch.observed.without_limits()) is not None:
            cdf = uncensored.predictive.cdf_at(x)
        # Each data set has fitted values of its own. Those of a mixed model or a series follow its
        # outcomes, and so are related to its residuals even if the model is right.
        fitted = -_at_probes(cdf, self._probes, ends[1].shape[1]).mean(axis=0)
        ranks = _ranks(np.take_along_axis(fitted, index, axis=1))
        own = [eval_legendre(degree, ranks) for degree in (*_DEGREES, 1)]
        own = [_of_unit_length(w - w.mean(axis=1, keepdims=True)) for w in own]
        pairs = zip(self._orders, [*own, *self._weights], strict=True)
        return np.stack([np.vecdot(moments[order - 1], weight) for order, weight in pairs], axis=1)

    def extremeness(self, components: Array) -> Array:
        """A rank for each data set. The data come first, and a simulation that failed is NaN."""
        usable, pooled, _ = _comparable(components)
        tail, largest = _least_tails(pooled)
        found = np.full(len(usable), np.nan)
        # Among sets with the same least p-value, the one that is furthest out is the most extreme.
        found[usable] = largest.max(axis=1, initial=0) / np.sqrt(len(pooled)) - tail
        return found

    @np.errstate(all="ignore")
    def clearest(self, components: Array) -> tuple[float, str]:
        """The data's clearest departure in standard deviations, and what it concerns."""
        _, pooled, varies = _comparable(components)
        if not varies.any():
            return 0.0, _SHAPES[0]
        largest = _least_tails(pooled)[1][0]
        # A wrong mean also distorts the spread and the shape, so it is the one to name first.
        order = np.where(largest > 0, self._orders[varies], np.inf)
        worst = np.argmax(largest * (order == order.min()))
        departure = abs(pooled[0, worst] - pooled[1:, worst].mean()) / pooled[1:, worst].std()
        return departure, self._names[varies][worst]


def _comparable(components: Array) -> tuple[Array, Array, Array]:
    """Which sets were fitted, their components that vary, and which those are.

    Treating the data as one more simulation keeps the test exact.
    """
    usable = np.append(True, np.isfinite(components[1:]).all(axis=1))
    spread = components[usable].std(axis=0)
    varies = spread > _LEAST_SPREAD * spread.max()
    return usable, components[usable][:, varies], varies


def _least_tails(pooled: Array) -> tuple[Array, Array]:
    """Each set's least rank from either end, and the z-scores of the components that have it."""
    tail = np.minimum(*(stats.rankdata(side * pooled, "max", axis=0) for side in (-1, 1)))
    least = tail.min(axis=1, initial=len(pooled))
    z = np.abs(pooled - pooled.mean(axis=0)) / pooled.std(axis=0)
    return least, np.where(tail == least[:, None], z, 0.0)


def _typical_values(fit: Fit, entries: slice = slice(None)) -> Array:
    observed = fit.likelihood.observed
    seen = observed.values[0, entries][observed.weights[0, entries] > 0]
    return np.quantile(seen, [0.0, 0.2, 0.5, 0.8, 1.0], method="nearest")


def _at_probes(cdf: Callable[[Array], Array], probes: Array, width: int) -> Array:
    """Each row's fitted CDF at a few values, over (value, data set, entry)."""
    return np.stack([cdf(np.full((1, width), probe)) for probe in probes])


@np.errstate(all="ignore")
def rows_are_alike(fit: Fit, entries: slice = slice(None)) -> bool:
    """Whether these entries all have one fitted distribution, unlike those of a regression."""
    cdf = fit.likelihood.predictive.cdf_at(fit.solution.finite_x)
    [weights] = fit.likelihood.observed.weights
    found = _at_probes(cdf, _typical_values(fit, entries), len(weights))[:, 0, entries]
    return bool(np.ptp(found[:, weights[entries] > 0], axis=1).max() < tol.SAME_VALUE)


def _ranks(values: Array) -> Array:
    """Spread evenly between -1 and 1 along the last axis, so that no single row dominates."""
    span = np.ptp(values, axis=-1, keepdims=True)
    rounded = np.round(values / np.where(span > 0, span, 1.0), 9)
    return (2 * stats.rankdata(rounded, axis=-1) - 1) / values.shape[-1] - 1


def _of_unit_length(weights: Array) -> Array:
    """Along the last axis. Weights that are only rounding error become zero."""
    length = np.linalg.norm(weights, axis=-1, keepdims=True)
    return weights / np.where(length > tol.SAME_VALUE, length, np.inf)


def _hermite_mean(order: int, low: Array, high: Array) -> Array:
    """The mean of a Hermite polynomial of a standard normal that lies between two limits."""
    low, high = np.clip([low, high], -_LARGEST_SCORE, _LARGEST_SCORE)
    ends = [normal_pdf(end) * eval_hermitenorm(order - 1, end) for end in (low, high)]
    mass = np.where(
        low > 0,
        normal_sf(low) - normal_sf(high),
        normal_cdf(high) - normal_cdf(low),
    )
    return np.where(high - low > _POINT, (ends[0] - ends[1]) / mass, eval_hermitenorm(order, high))
