"""The fitted and the empirical distribution of a fit's observations, to be set side by side."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimators.ecdf import band_half_width
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.models.mixtures.mixture import Mixture
from likelihoodlab.roots import invert
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.hypotheses.resolution import Rounding
from likelihoodlab.uncertainty.hypotheses.simulated_checks import Check, global_envelope
from likelihoodlab.uncertainty.hypotheses.smooth import rows_are_alike
from likelihoodlab.uncertainty.residuals import normal_residuals, uniform_residuals

_MOST_POINTS, _LARGEST_COUNT = 400, 1e15
# Quantiles are sought within this multiple of the size of the data.
_FARTHEST = 1e6
# Simulated means must vary this many times as much as so many draws would make equal ones vary.
_BEYOND_CHANCE, _DRAWS_FOR_A_MEAN = 3.0, 2000


class Ranks(NamedTuple):
    """Data sets from the estimate, among which the data are ranked entry by entry."""

    # Both are over (data set, entry), and the data come first.
    values: Array
    uniform: Array

    @classmethod
    def if_needed(cls, fit: Fit, draws: int, seed: int) -> "Ranks | None":
        likelihood, rng = fit.likelihood, stream("simulated ranks", seed)
        has_cdf = all(one.log_cdf is not None for one in likelihood.graph.observed)
        if has_cdf or likelihood.model is not None or likelihood.predictive.why_not_simulated:
            return None
        simulated = likelihood.predictive.simulate(fit.typical_x, rng, draws)
        values = np.vstack([likelihood.observed.values, simulated.observed.values])
        below, up_to = (stats.rankdata(values, side, axis=0) for side in ("min", "max"))
        uniform = (below - 1 + (up_to - below + 1) * rng.random(values.shape)) / len(values)
        return cls(values, uniform)


class Fitted:
    """One of a fit's observed variables, by its position among them."""

    def __init__(self, fit: Fit, seed: int, position: int = 0, ranks: Ranks | None = None) -> None:
        """`ranks` stand in for the CDF of a model that has none."""
        self.ranks, self.position = ranks, position
        self.fit, self.seed, self.likelihood = fit, seed, fit.likelihood
        self.x, observed = fit.solution.finite_x, fit.likelihood.observed
        self.entries = observed.entries_by_variable[position]
        self.is_alone = len(observed.entries_by_variable) == 1
        variables = fit.likelihood.graph.observed
        self.name = fit.quantities.origin.response if self.is_alone else variables[position].name
        [weights] = observed.weights
        self._used = np.arange(len(weights))[self.entries][weights[self.entries] > 0]
        self.counts, self.values = weights[self._used], observed.values[0, self._used]
        self.lower, self.upper = (end[0, self._used] for end in observed.brackets())
        self.is_discrete = observed.is_discrete or (
            not self.is_alone and bool(observed.is_count[self.entries].all())
        )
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
        return self.ranks is None and rows_are_alike(self.fit, self.entries)

    @cached_property
    def residuals(self) -> Array:
        if self.ranks is not None:
            return ndtri(self.ranks.uniform[0, self.entries])
        return normal_residuals(self.fit, self.seed)[0, self.entries]

    @np.errstate(all="ignore")
    def cdf(self, values: Array) -> Array:
        """The CDF that all rows share."""
        width = len(self._used)
        if self.is_discrete:
            values = np.floor(np.clip(values, -_LARGEST_COUNT, _LARGEST_COUNT))
        y = np.tile(1.0 * self.likelihood.observed.values, (-(-values.size // width), 1))
        y[:, self._used] = np.resize(values, (len(y), width))
        return self._cdf(y)[:, self._used].ravel()[: values.size].reshape(values.shape)

    @cached_property
    def _cdf(self) -> Callable[[Array], Array]:
        return self.likelihood.predictive.cdf_at(self.x)

    def quantile(self, p: Array) -> Array:
        reach = _FARTHEST * (np.ptp(self.values) + np.abs(self.values).max())
        top = self.values.max()

        def rising(values: Array) -> Array:
            """Some CDFs drop to zero beyond the upper end of their support."""
            found = self.cdf(values)
            return np.where((values > top) & ~(found > 0), 1.0, found)

        return invert(rising, np.clip(p, tol.LEAST_TAIL, 1 - tol.LEAST_TAIL), -reach, reach)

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
    def kept(self) -> Array:
        """The ranks that are drawn. Of many rows, the tails are kept and the middle is thinned."""
        if (n := int(self.counts.sum())) <= _MOST_POINTS:
            return np.arange(n)
        spaced = np.round((n - 1) * (1 - np.cos(np.linspace(0, np.pi, _MOST_POINTS))) / 2)
        return np.unique(spaced.astype(int))

    @property
    def positions(self) -> Array:
        return (self.kept + 0.5) / self.counts.sum()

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
        """Around the empirical CDF: the DKW band, or Hall and Wellner's under right censoring."""
        points, mass = self.empirical()
        steps = np.searchsorted(points, x, "right")
        below = np.append(0, np.cumsum(mass))[steps]
        if self.is_binned or not self.is_censored.any():
            half = band_half_width(self.counts.sum(), ci_prob)
        elif np.isinf(self.upper[self.is_censored]).all():
            at_risk = np.array([self.counts[self.values >= point].sum() for point in points])
            events = np.bincount(np.searchsorted(points, self.upper), self.counts)
            terms = np.append(0, np.cumsum(events / (at_risk * (at_risk - events))))
            n = self.counts.sum()
            widths = (
                band_half_width(n, ci_prob) * (1 - np.append(0, np.cumsum(mass))) * (1 + n * terms)
            )
            # The width stays as it was once nobody is left at risk.
            half = widths[np.minimum(steps, np.isfinite(widths[: len(points) + 1]).sum() - 1)]
        else:
            return None
        return np.clip([below - half, below + half], 0, 1)

    def simulated_means(self) -> Array | None:
        """For a distribution whose mean has no formula here. None if they differ only by chance."""
        likelihood, rng = self.likelihood, stream("fitted values", self.seed)
        if self.ranks is not None:
            draws = self.ranks.values[1:, self._used]
        elif likelihood.predictive.why_not_simulated or not likelihood.graph.observed:
            return None
        else:
            simulated = likelihood.predictive.simulate(self.x[0], rng, _DRAWS_FOR_A_MEAN)
            draws = simulated.observed.values[:, self._used]
        means, by_chance = draws.mean(axis=0), draws.var(axis=0).mean() / len(draws)
        return means if means.var() > _BEYOND_CHANCE * by_chance else None


def order_statistics(
    variables: Sequence[Fitted], ci_prob: float, draws: int
) -> list[tuple[Array, Array | None]]:
    """Each one's sorted uniform residuals, and its part of an envelope that holds them all."""
    fit, seed = variables[0].fit, variables[0].seed
    rounding = Rounding(fit.likelihood)

    def scores(u: Array) -> Array:
        return ndtri(np.hstack([np.sort(u[:, one.entries])[:, one.kept] for one in variables]))

    def measure(batch: Likelihood, x: Array, rng: np.random.Generator) -> Array:
        return scores(uniform_residuals(rounding.off_the_edges(batch, x), x, rng))

    check, cuts = Check(fit, measure), np.cumsum([len(one.kept) for one in variables])[:-1]
    if (ranks := variables[0].ranks) is not None:
        # Without refits the envelope is somewhat wide, but each refit would need its own draws.
        pooled = scores(ranks.uniform)
    elif fit.likelihood.predictive.why_not_simulated:
        return [(part, None) for part in np.split(ndtr(check.seen(seed)[0]), cuts)]
    else:
        pooled = np.concatenate([check.seen(seed), *check.simulated(draws, seed, draws)])
    envelope = np.clip(ndtr(global_envelope(pooled, ci_prob)), tol.TINY, np.nextafter(1, 0))
    return list(zip(np.split(ndtr(pooled[0]), cuts), np.split(envelope, cuts, axis=1), strict=True))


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
