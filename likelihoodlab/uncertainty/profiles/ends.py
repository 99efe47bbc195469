"""Follow the profile of one quantity outwards, to where its root deviance reaches a cut-off."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, finite, subset
from likelihoodlab.estimation.branches import higher_branch
from likelihoodlab.estimation.checks import require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.restriction import Restriction
from likelihoodlab.uncertainty.profiles.end_search import EndSearch
from likelihoodlab.uncertainty.profiles.region_boundary import RegionBoundary

# Every value of an integer with a range this short is tried, as its profile may be jagged.
_MOST_SCANNED = 2000
# With more parameters than this, rays are too sparse to stand in for the search.
_MOST_FOR_RAYS = 4
_MOST_BRANCHES = 4


class Ends(NamedTuple):
    # On the user's scale. NaN where the profile rose above the fit, or could not be followed.
    value: Array
    # The last point within the cut-off, and its root deviance.
    x: Array
    root: Array
    # Whether the cut-off was met, as opposed to the end of the range or of the support.
    crossed: Array


class Profile:
    """The profile of one entry of a fit, in each of its series."""

    def __init__(self, fit: Fit, label: str, seeks_branches: bool = True) -> None:
        self._seeks_branches = seeks_branches and len(fit.solution.x) == 1
        require_true_likelihood(fit, "A profile")
        self.fit, self.warm_start, self.space = fit, fit.warm_start, fit.problem.space
        self.restriction = Restriction(fit, [label])
        # The series in which the profile has risen above the fit.
        self.exceeded = np.zeros(len(fit.solution.x), bool)
        self.diagnoses = self.restriction.quantities.diagnoses(self.fit.solution)[:, 0]
        self.estimate = self.fit.select([label]).values[:, 0]
        own = self.space.part(self.restriction.coordinate)
        direct = self.restriction.direct[0]
        self.is_integer = bool(direct and own.integer[0])
        self.is_bounded = bool(direct and own.bounded[0])
        self.limits = self.restriction.quantities.limits[0]
        self._boundaries: dict[tuple[int, float], RegionBoundary] = {}

    def position(self, x: Array) -> Array:
        return self.restriction.position(x)[:, 0]

    def value(self, x: Array) -> Array:
        return self.restriction.quantities(x)[:, 0]

    def at(self, series: Array, position: Array, starts: list[Array]) -> tuple[Array, Array, Array]:
        """The restricted maxima, their root deviances, and the rounding error of their values.

        The root deviance is NaN at a point that is better than the fit. Its error is infinite if
        the likelihood collapses there.
        """
        likelihood = self.fit.likelihood.take(series)
        found = self.restriction.maximise(likelihood, series, position[:, None], starts)
        drop = self.fit.solution.value[series] - found.value
        root = np.where(
            drop < -tol.BETTER / 2 - found.noise, np.nan, np.sqrt(2 * np.maximum(drop, 0))
        )
        self.exceeded[series[np.isnan(root)]] = True
        noise = np.where(np.isposinf(found.value), np.inf, found.noise / np.fmax(drop, 1))
        return found.finite_x, root, noise

    def slope(self, x: Array, series: Array) -> Array:
        """How the coordinates move with the position, by the covariance."""
        rates = self.restriction.rates(x, series)
        moves = (self.warm_start.factor[series] @ rates)[:, :, 0]
        return finite(moves / np.sum(rates**2, axis=1))

    def is_level(self, x: Array, series: Array) -> Array:
        """Where a function has no slope, as a quantile of counts has none. No penalty holds it."""
        return ~self.restriction.rates(x, series).any(axis=(1, 2)) & ~self.restriction.direct[0]

    @cached_property
    def scan(self) -> tuple[Array, Array] | None:
        """The points and root deviances at every value of a short integer range."""
        lower, upper = self.limits
        if not self.is_integer or upper - lower > _MOST_SCANNED or len(self.estimate) > 1:
            return None
        values = np.arange(lower, upper + 1)
        series = np.zeros(len(values), int)
        return self.at(series, values, [self.warm_start.x[series]])[:2]

    def ends(self, series: Array, side: Array, cutoff: Array, start: Array | None = None) -> Ends:
        """One end for each task, on the side -1 or 1 of its maximum or of another `start`."""
        if self.scan is not None:
            x, root = self.scan
            inside = (root <= cutoff[:, None]) * np.where(side[:, None] > 0, 1, -1)
            last = np.argmax(np.where(inside != 0, inside * np.arange(len(x)), -np.inf), axis=1)
            value = np.where(np.isnan(root).any(), np.nan, self.value(x[last]))
            return Ends(value, x[last], root[last], (last > 0) & (last < len(x) - 1))
        if start is not None or self.restriction.direct[0]:
            ends = self._searched(series, side, cutoff, start)
        else:
            ends = self._of_function(series, side, cutoff)
        for i in np.flatnonzero(ends.crossed & self._seeks_branches):
            assign(ends, [i], self._on_highest_branch(subset(ends, [i]), side[[i]], cutoff[[i]]))
        return ends

    def _on_highest_branch(self, end: Ends, side: Array, cutoff: Array) -> Ends:
        """One end of one series, carried further for as long as a higher branch is found there."""
        for _ in range(_MOST_BRANCHES):
            value = self.fit.solution.value[0] - end.root[0] ** 2 / 2
            higher = higher_branch(
                self.fit, self.restriction, self.position(end.x), end.x[0], value
            )
            if higher is None:
                break
            self.exceeded |= higher[1] > self.fit.solution.value + tol.BETTER
            end = self._searched(np.zeros(1, int), side, cutoff, higher[0][None])
            if self.exceeded[0] or not end.crossed[0]:
                return end._replace(value=np.where(self.exceeded, np.nan, end.value))
        return end

    def _of_function(self, series: Array, side: Array, cutoff: Array) -> Ends:
        """The ends for a function of the parameters.

        They are its extremes over the likelihood region. The search finds them if the function is
        smooth. Points on the boundary of the region check that, and serve for other functions.
        """
        is_single, count = len(self.estimate) == 1, len(series)
        ends = Ends(
            np.full(count, np.nan),
            self.warm_start.x[series],
            np.zeros(count),
            np.zeros(count, bool),
        )
        smooth = np.flatnonzero([not is_single or self._is_nearly_linear(c) for c in cutoff])
        if smooth.size:
            tasks = series[smooth], side[smooth], cutoff[smooth]
            found = self._searched(*tasks, None)
            self._try_other_branch(*tasks, found)
            assign(ends, smooth, found)
        for i in np.flatnonzero((is_single | ~ends.crossed) & ~self.exceeded[series]):
            boundary = self._boundary(series[i], cutoff[i])
            reached = side[i] * ends.value[i]
            if np.isnan(reached) or np.any(side[i] * self.value(boundary.outline) > reached):
                further = self._from_boundary(boundary, series[[i]], side[[i]], cutoff[[i]])
                if not side[i] * further.value[0] < reached:
                    assign(ends, [i], further)
        return ends

    def _boundary(self, series: int, cutoff: float) -> RegionBoundary:
        if (series, cutoff) not in self._boundaries:
            self._boundaries[series, cutoff] = RegionBoundary(self.fit, series, cutoff)
        return self._boundaries[series, cutoff]

    def _is_nearly_linear(self, cutoff: float) -> bool:
        """Whether the slope at the estimate tells the function's values on the boundary."""
        start_point, space = self.warm_start.x, self.space
        if space.size > _MOST_FOR_RAYS or space.integer.any():
            return True
        outline = self._boundary(0, cutoff).outline
        if np.isnan(outline).any():
            return True
        rates = self.restriction.rates(start_point, np.zeros(1, int))[0, :, 0]
        predicted = (
            np.linalg.lstsq(self.warm_start.factor[0], (outline - start_point).T)[0].T @ rates
        )
        miss = self.value(outline) - self.value(start_point) - predicted
        return bool(
            np.abs(miss).max()
            < 0.8 * min(np.abs(predicted).max(), 6 * cutoff * np.linalg.norm(rates))
        )

    def _from_boundary(
        self, boundary: RegionBoundary, series: Array, side: Array, cutoff: Array
    ) -> Ends:
        """One end, carried on by the search where the region is not star-shaped."""
        top = boundary.highest(lambda x: side[0] * self.value(x))
        fall = (
            self.fit.solution.value[series] - self.fit.problem.take(series).values(top.x[None])[0]
        )
        root = np.sqrt(2 * np.maximum(fall, 0))
        crossed = (root > cutoff - tol.STEP) & np.isfinite(top.value)
        ends = Ends(side * top.value, top.x[None], root, crossed)
        if crossed[0] and not self.is_level(ends.x, series)[0]:
            x, root, _ = self.at(series, ends.value, [ends.x])
            if root[0] < cutoff[0] - tol.DISTINCT:
                further = self._searched(series, side, cutoff, x)
                return further if side[0] * further.value[0] > top.value else ends
        return ends

    def gap(self, cutoff: float) -> tuple[float, float] | None:
        """The values that a function with a pole skips, as a ratio does around some value."""
        if self.restriction.direct[0]:
            return None
        boundary = self._boundary(0, cutoff)
        values = np.sort(self.value(boundary.outline))
        low, centre, high = np.quantile(values, [0.25, 0.5, 0.75])
        i = np.argmax(np.diff(np.arctan((values - centre) / (high - low))))
        split = (values[i] + values[i + 1]) / 2

        def nearest(side: float, x: Array) -> Array:
            values = side * self.value(x)
            return np.where(values < side * split, values, np.nan)

        below, above = (side * boundary.highest(partial(nearest, side)).value for side in (1, -1))
        return (below, above) if above - below > (values[i + 1] - values[i]) / 10 else None

    def _try_other_branch(self, series: Array, side: Array, cutoff: Array, ends: Ends) -> None:
        """A function such as a square also rises on the far side of its minimum."""
        start_point = self.warm_start.x[series]
        space = self.space
        mirror = np.where(space.integer, start_point, start_point - 0.6 * (ends.x - start_point))
        fall = self.fit.solution.value[series] - self.fit.problem.take(series).values(mirror)[0]
        same_way = side * (self.value(mirror) - self.value(start_point)) > 0
        if (i := np.flatnonzero(same_way & (2 * fall < cutoff**2) & ends.crossed)).size:
            other = self._searched(series[i], side[i], cutoff[i], mirror[i])
            further = side[i] * (other.value - ends.value[i]) > 0
            assign(ends, i[further], subset(other, further))

    def _searched(self, series: Array, side: Array, cutoff: Array, start: Array | None) -> Ends:
        search = EndSearch(self, series, side, cutoff, start)
        for _ in range(200):
            if not search.live.size:
                break
            search.advance()
        search.value[search.live] = np.nan
        return Ends(np.clip(search.value, *self.limits), search.x, search.root, search.crossed)
