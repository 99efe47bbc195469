"""A goodness-of-fit test for regressions, with power against a wrong mean, spread or shape.

Its components are score statistics in the generalised residuals of Gourieroux, Monfort, Renault and
Trognon (1987): Neyman's smooth test for the shape, and Ramsey's RESET for the mean. They are
combined by their least p-value, whose null distribution is simulated (Westfall and Young 1993).
"""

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
        likelihood, self._rounding = fit.likelihood, Rounding(fit.likelihood)
        index = repeated(likelihood.observed.weights)[0]
        fitted = -probe_cdfs(fit).mean(axis=0)[index]
        found = [(name, order, np.ones(len(index))) for order, name in enumerate(_SHAPES, start=1)]
        found.append(("the dispersion along the fitted values", 2, _ranks(fitted)))
        found += [("the mean along the fitted values", 1, w) for w in _polynomials(fitted)]
        covariates = [
            column[index] for column in islice(likelihood.observed.covariates(), _MOST_COVARIATES)
        ]
        found += [("the mean along a covariate", 1, w) for c in covariates for w in _polynomials(c)]
        pairs = islice(combinations(map(_ranks, covariates), 2), _MOST_INTERACTIONS)
        found += [("an interaction of two covariates", 1, a * b) for a, b in pairs]
        found = [entry for entry in found if entry[2].any()]
        self.names = [name for name, _, _ in found]
        self._orders = np.array([order for _, order, _ in found])
        self._weights = np.array([weight / np.linalg.norm(weight) for _, _, weight in found])

    @np.errstate(all="ignore")
    def components(self, batch: Likelihood, x: Array, _: np.random.Generator) -> Array:
        index, batch = repeated(batch.observed.weights), self._rounding.off_the_edges(batch, x)
        low, high = (
            np.take_along_axis(ndtri(batch.predictive.cdf(x, end)), index, axis=1)
            for end in batch.observed.brackets()
        )
        moments = [_hermite_mean(order, low, high) for order in range(1, len(_SHAPES) + 1)]
        pairs = zip(self._orders, self._weights, strict=True)
        return np.stack([moments[order - 1] @ weight for order, weight in pairs], axis=1)

    def combine(self, seen: Array, null: Array) -> tuple[float, str, Array]:
        """The data's clearest departure, what it concerns, and a rank of extremeness for each set.

        The data come first among the ranks, and a simulation that failed is NaN.
        """
        usable = np.append(True, np.isfinite(null).all(axis=1))
        # Treating the data as one more simulation keeps the test exact.
        pooled = np.vstack([seen, null])[usable]
        varies = pooled.std(axis=0) > _LEAST_SPREAD * pooled.std(axis=0).max()
        pooled = pooled[:, varies]
        tail = np.minimum(*(stats.rankdata(side * pooled, "max", axis=0) for side in (-1, 1)))
        z = np.abs(pooled - pooled.mean(axis=0)) / pooled.std(axis=0)
        # Among sets with the same least p-value, the one that is furthest out is the most extreme.
        largest = np.where(tail == tail.min(axis=1, keepdims=True), z, 0.0)
        extremeness = np.full(len(usable), np.nan)
        extremeness[usable] = largest.max(axis=1) / np.sqrt(len(pooled)) - tail.min(axis=1)
        # A wrong mean also distorts the spread and the shape, so it is the one to name first.
        order = np.where(largest[0] > 0, self._orders[varies], np.inf)
        worst = np.argmax(largest[0] * (order == order.min()))
        departure = abs(pooled[0, worst] - pooled[1:, worst].mean()) / pooled[1:, worst].std()
        return departure, np.array(self.names)[varies][worst], extremeness


@np.errstate(all="ignore")
def probe_cdfs(fit: Fit) -> Array:
    """Each row's fitted CDF at a few typical values, over (value, entry)."""
    likelihood = fit.likelihood
    seen = likelihood.observed.values[0, likelihood.observed.weights[0] > 0]
    probes = np.quantile(seen, [0.0, 0.2, 0.5, 0.8, 1.0], method="nearest")
    return likelihood.predictive.cdf(
        fit.solution.finite_x, np.tile(probes[:, None], likelihood.observed.values.shape[1])
    )


def rows_are_alike(fit: Fit) -> bool:
    """Whether all rows have one fitted distribution, unlike those of a regression."""
    used = fit.likelihood.observed.weights[0] > 0
    return bool(np.ptp(probe_cdfs(fit)[:, used], axis=1).max() < tol.SAME_VALUE)


def _ranks(column: Array) -> Array:
    """Spread evenly between -1 and 1, so that no single row dominates."""
    return (2 * stats.rankdata(np.round(column / (np.ptp(column) or 1.0), 9)) - 1) / len(column) - 1


def _polynomials(column: Array) -> list[Array]:
    ranks = _ranks(column)
    return [eval_legendre(degree, ranks) for degree in (1, 2, 3)[: len(np.unique(ranks)) - 1]]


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
