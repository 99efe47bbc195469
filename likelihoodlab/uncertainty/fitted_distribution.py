"""The fitted and the empirical distribution of a fit's observations, to be set side by side."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimators.ecdf import band_half_width
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.models.mixture import Mixture
from likelihoodlab.roots import invert
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.hypotheses.null_distribution import refitted
from likelihoodlab.uncertainty.hypotheses.smooth import rows_are_alike
from likelihoodlab.uncertainty.residuals import uniform_residuals

_MOST_POINTS, _LARGEST_COUNT = 400, 1e15
# Quantiles are sought within this multiple of the size of the data.
_FARTHEST = 1e6


class Fitted:
    def __init__(self, fit: Fit, seed: int) -> None:
        self.fit = fit
        self.seed = seed
        self.likelihood = fit.likelihood
        self.x = fit.solution.finite_x
        used = fit.likelihood.observed.weights[0] > 0
        self._used = used
        self.counts = fit.likelihood.observed.weights[0, used]
        self.lower, self.upper = (end[0, used] for end in fit.likelihood.observed.brackets())
        self.values = fit.likelihood.observed.values[0, used]
        self.is_discrete = fit.likelihood.observed.is_discrete
        self.is_censored = ~(self.upper <= np.nextafter(self.lower, np.inf)) & (
            not self.is_discrete
        )
        self.is_binned = fit.likelihood.observed.is_binned and not self.is_discrete

    def with_closed_bins(self, bounds: Array) -> Array:
        """A bin that reaches an end of the support is stored as open, but is drawn to that end."""
        if not (self.is_binned and self.likelihood.model):
            return bounds
        support = self.likelihood.model.support
        return np.clip(bounds, support.lower, support.upper)

    @cached_property
    def bulk(self) -> tuple[float, float] | None:
        """The range that holds most of the data, if a few lie so far out as to hide the rest."""
        low, high = np.quantile(
            self.values, [0.25, 0.75], weights=self.counts, method="inverted_cdf"
        )
        if not np.ptp(self.values) > 25 * (high - low) > 0:
            return None
        reach = 6 * (high - low)
        return max(low - reach, self.values.min()), min(high + reach, self.values.max())

    @cached_property
    def rows_are_alike(self) -> bool:
        return rows_are_alike(self.fit)

    @np.errstate(all="ignore")
    def cdf(self, values: Array) -> Array:
        """The CDF that all rows share."""
        width = len(self._used)
        y = np.resize(
            np.clip(values, -_LARGEST_COUNT, _LARGEST_COUNT) if self.is_discrete else values,
            (-(-values.size // width), width),
        )
        below = self.likelihood.predictive.cdf(self.x, np.floor(y) if self.is_discrete else y)
        return below.ravel()[: values.size].reshape(values.shape)

    def quantile(self, p: Array) -> Array:
        reach = _FARTHEST * (np.ptp(self.values) + np.abs(self.values).max())
        return invert(self.cdf, np.clip(p, tol.LEAST_TAIL, 1 - tol.LEAST_TAIL), -reach, reach)

    def components(self, grid: Array) -> list[Array]:
        """Each component's share of a mixture's density."""
        if (
            not isinstance(self.likelihood.model, Mixture)
            or not self.likelihood.observed.rows_are_alike
        ):
            return []
        mixture: Any = self.fit.distribution
        return [w * part.pdf(grid) for w, part in zip(mixture.w, mixture.components, strict=True)]

    @cached_property
    def uniform(self) -> Array:
        return uniform_residuals(self.likelihood, self.x, stream("residuals", self.seed))[0]

    def order_statistics(self, ci_prob: float, draws: int) -> tuple[Array, Array, Array | None]:
        """Plotting positions, the sorted residuals there, and their envelope from refitted data."""
        n = len(self.uniform)
        # Of many rows, all those in the tails are kept and the middle is thinned.
        spaced = np.round((n - 1) * (1 - np.cos(np.linspace(0, np.pi, _MOST_POINTS))) / 2)
        kept = np.arange(n) if n <= _MOST_POINTS else np.unique(spaced.astype(int))

        def measure(batch: Likelihood, x: Array, rng: np.random.Generator) -> Array:
            return np.sort(uniform_residuals(batch, x, rng), axis=1)[:, kept]

        envelope = None
        if not self.likelihood.predictive.why_not_simulated:
            simulated = refitted(self.fit, measure, draws, self.seed)
            envelope = np.nanquantile(simulated, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
        return (kept + 0.5) / n, np.sort(self.uniform)[kept], envelope

    def empirical(self) -> tuple[Array, Array]:
        """Where the empirical CDF jumps and by how much. Turnbull's (1976), if censored."""
        if not self.is_censored.any():
            values, kinds = np.unique(self.values, return_inverse=True)
            return values, np.bincount(kinds, self.counts) / self.counts.sum()
        return _turnbull(
            np.where(self.is_censored, self.lower, self.upper), self.upper, self.counts
        )

    @np.errstate(all="ignore")
    def band(self, x: Array, ci_prob: float) -> Array | None:
        """Around the empirical CDF: the DKW band, or Greenwood's limits under right censoring."""
        points, mass = self.empirical()
        steps = np.searchsorted(points, x, "right")
        below = np.append(0, np.cumsum(mass))[steps]
        if self.is_binned or not self.is_censored.any():
            half = band_half_width(self.counts.sum(), ci_prob)
        elif np.isinf(self.upper[self.is_censored]).all():
            at_risk = np.array([self.counts[self.values >= point].sum() for point in points])
            events = np.bincount(np.searchsorted(points, self.upper), self.counts)
            terms = np.append(0, np.cumsum(events / (at_risk * (at_risk - events))))
            half = np.nan_to_num(
                ndtri((1 + ci_prob) / 2) * (1 - below) * np.sqrt(terms[steps]), posinf=0
            )
        else:
            return None
        return np.clip([below - half, below + half], 0, 1)

    def simulated_means(self) -> Array | None:
        """For a distribution whose mean has no formula here."""
        likelihood = self.likelihood
        if likelihood.predictive.why_not_simulated or not likelihood.graph.observed:
            return None
        draws = likelihood.predictive.simulate(self.x[0], stream("fitted values", self.seed), 2000)
        return draws.observed.values.mean(axis=0)[self._used]


def _turnbull(lower: Array, upper: Array, counts: Array) -> tuple[Array, Array]:
    """The self-consistent masses at the upper ends. Equal ends are an exact value."""
    points = np.unique(upper)
    first = np.where(
        lower < upper, np.searchsorted(points, lower, "right"), np.searchsorted(points, upper)
    )
    last, size = np.searchsorted(points, upper, "right"), len(points) + 1
    mass = np.full(len(points), 1 / len(points))
    for _ in range(2000):
        below = np.append(0, np.cumsum(mass))
        share = counts / (below[last] - below[first]) / counts.sum()
        changes = np.bincount(first, share, size) - np.bincount(last, share, size)
        mass = mass * np.cumsum(changes)[:-1]
    return points, mass


def empirical_survival(recorded: Array, counts: Array) -> tuple[Array, Array]:
    """Where it drops and to what, from `ObservedData.recorded`.

    This is the estimate of Kaplan and Meier, with late entry, or else that of Turnbull.
    """
    lower, upper, entry, ceiling = recorded.T
    is_right = np.all((lower == upper) | np.isposinf(upper))
    if np.isfinite(ceiling).any() or (np.isfinite(entry).any() and not is_right):
        raise ModelError(
            "No empirical survival curve is known for this truncation. Use `plot_fit`."
        )
    if not is_right:
        points, mass = _turnbull(lower, upper, counts)
        return points[np.isfinite(points)], 1 - np.cumsum(mass)[np.isfinite(points)]
    times, kinds = np.unique(lower, return_inverse=True)
    leaving, events = np.bincount(kinds, counts), np.bincount(kinds, counts * (lower == upper))
    entering = np.bincount(np.searchsorted(times, entry, "right"), counts, len(times) + 1)[:-1]
    at_risk = np.cumsum(entering) - (np.cumsum(leaving) - leaving)
    return times, np.cumprod(1 - events / np.maximum(at_risk, leaving))
