"""Follow the profile of one quantity outwards, to where its root deviance reaches a cut-off."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.curvature import finite
from likelihoodlab.solvers.problem import Array, assign, subset
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.uncertainty.profiles.restriction import Restriction, Surroundings
from likelihoodlab.uncertainty.profiles.rim import Rim

# The gain in log-likelihood that counts as a better optimum, and not as the solver's tolerance.
_BETTER = 5e-4
_TOLERANCE = 1e-6
# A profile that is still below its cut-off this many standard errors out has no end.
_FARTHEST = 1e9
_LONGEST_BOUNDED_STEP = 5.0
# Every value of an integer with a range this short is tried, as its profile may be jagged.
_MOST_SCANNED = 2000
# With more parameters than this, rays are too sparse to stand in for the search.
_MOST_FOR_RIM = 4


class Ends(NamedTuple):
    # On the user's scale. NaN where the profile rose above the fit, or could not be followed.
    value: Array
    # The last point within the cut-off, and its root deviance.
    x: Array
    root: Array
    # Whether the cut-off was met, as opposed to the end of the range or of the support.
    crossed: Array


class Profile:
    def __init__(self, surroundings: Surroundings, label: str) -> None:
        self.fit, self.surroundings = surroundings.fit, surroundings
        self.restriction = Restriction(surroundings, [label])
        self.fates = self.restriction.quantities.fates(self.fit.solution)[:, 0]
        self.estimate = self.fit.select([label]).values[:, 0]
        own = surroundings.space.part(self.restriction.coordinate)
        direct = self.restriction.direct[0]
        self.is_integer = bool(direct and own.integer[0])
        self.is_bounded = bool(direct and own.bounded[0])
        self.limits = self.restriction.quantities.limits[0]
        self._rims: dict[tuple[int, float], Rim] = {}

    def position(self, x: Array) -> Array:
        return self.restriction.position(x)[:, 0]

    def value(self, x: Array) -> Array:
        return self.restriction.quantities(x)[:, 0]

    def at(self, series: Array, position: Array, starts: list[Array]) -> tuple[Array, Array, Array]:
        """The restricted maxima, their root deviances, and the rounding error of their values.

        The root deviance is NaN at a point that is better than the fit.
        """
        likelihood = self.fit.likelihood.take(series)
        x, value, noise = self.restriction.maximise(likelihood, series, position[:, None], starts)
        drop = self.fit.solution.value[series] - value
        root = np.where(drop < -_BETTER - noise, np.nan, np.sqrt(2 * np.maximum(drop, 0)))
        self.surroundings.overtaken[series[np.isnan(root)]] = True
        return x, root, noise / np.fmax(drop, 1)

    def slope(self, x: Array, series: Array) -> Array:
        """How the coordinates move with the position, by the covariance."""
        rates = self.restriction.rates(x, series)
        moves = (self.surroundings.columns[series] @ rates)[:, :, 0]
        return finite(moves / np.sum(rates**2, axis=1))

    def is_level(self, x: Array, series: Array) -> Array:
        """Where a function has no slope, as a quantile of counts has none. No tether holds it."""
        return ~self.restriction.rates(x, series).any(axis=(1, 2)) & ~self.restriction.direct[0]

    @cached_property
    def scan(self) -> tuple[Array, Array] | None:
        """The points and root deviances at every value of a short integer range."""
        lower, upper = self.limits
        if not self.is_integer or upper - lower > _MOST_SCANNED or len(self.estimate) > 1:
            return None
        values = np.arange(lower, upper + 1)
        series = np.zeros(len(values), int)
        return self.at(series, values, [self.surroundings.home[series]])[:2]

    def ends(self, series: Array, side: Array, cutoff: Array, start: Array | None = None) -> Ends:
        """One end for each task, on the side -1 or 1 of its maximum or of another `start`."""
        if self.scan is not None:
            x, root = self.scan
            inside = (root <= cutoff[:, None]) * np.where(side[:, None] > 0, 1, -1)
            last = np.argmax(np.where(inside != 0, inside * np.arange(len(x)), -np.inf), axis=1)
            value = np.where(np.isnan(root).any(), np.nan, self.value(x[last]))
            return Ends(value, x[last], root[last], (last > 0) & (last < len(x) - 1))
        if start is not None or self.restriction.direct[0]:
            return self._searched(series, side, cutoff, start)
        return self._of_function(series, side, cutoff)

    def _of_function(self, series: Array, side: Array, cutoff: Array) -> Ends:
        """The search suits a function that is smooth. The rim checks it, and serves the others."""
        is_single, count = len(self.estimate) == 1, len(series)
        ends = Ends(
            np.full(count, np.nan),
            self.surroundings.home[series],
            np.zeros(count),
            np.zeros(count, bool),
        )
        smooth = np.flatnonzero([not is_single or self._is_tame(c) for c in cutoff])
        if smooth.size:
            tasks = series[smooth], side[smooth], cutoff[smooth]
            found = self._searched(*tasks, None)
            self._try_other_branch(*tasks, found)
            assign(ends, smooth, found)
        for i in np.flatnonzero((is_single | ~ends.crossed) & ~self.surroundings.overtaken[series]):
            rim = self._rim(series[i], cutoff[i])
            reached = side[i] * ends.value[i]
            if np.isnan(reached) or np.any(side[i] * self.value(rim.outline) > reached):
                further = self._from_rim(rim, series[[i]], side[[i]], cutoff[[i]])
                if not side[i] * further.value[0] < reached:
                    assign(ends, [i], further)
        return ends

    def _rim(self, series: int, cutoff: float) -> Rim:
        if (series, cutoff) not in self._rims:
            self._rims[series, cutoff] = Rim(self.surroundings, series, cutoff)
        return self._rims[series, cutoff]

    def _is_tame(self, cutoff: float) -> bool:
        """Whether the function's slope at the estimate tells its values all around the rim."""
        home, space = self.surroundings.home, self.surroundings.space
        if space.size > _MOST_FOR_RIM or space.integer.any():
            return True
        outline = self._rim(0, cutoff).outline
        if np.isnan(outline).any():
            return True
        rates = self.restriction.rates(home, np.zeros(1, int))[0, :, 0]
        predicted = np.linalg.lstsq(self.surroundings.columns[0], (outline - home).T)[0].T @ rates
        miss = self.value(outline) - self.value(home) - predicted
        return bool(
            np.abs(miss).max()
            < 0.8 * min(np.abs(predicted).max(), 6 * cutoff * np.linalg.norm(rates))
        )

    def _from_rim(self, rim: Rim, series: Array, side: Array, cutoff: Array) -> Ends:
        """One end, carried on by the search where the region bends out of sight of the rays."""
        top = rim.highest(lambda x: side[0] * self.value(x))
        fall = (
            self.fit.solution.value[series] - self.fit.problem.take(series).values(top.x[None])[0]
        )
        root = np.sqrt(2 * np.maximum(fall, 0))
        crossed = (root > cutoff - 1e-3) & np.isfinite(top.value)
        ends = Ends(side * top.value, top.x[None], root, crossed)
        if crossed[0] and not self.is_level(ends.x, series)[0]:
            x, root, _ = self.at(series, ends.value, [ends.x])
            if root[0] < cutoff[0] - 1e-4:
                further = self._searched(series, side, cutoff, x)
                return further if side[0] * further.value[0] > top.value else ends
        return ends

    def gap(self, cutoff: float) -> tuple[float, float] | None:
        """The values that a function with a pole skips, as a ratio does around some value."""
        if self.restriction.direct[0]:
            return None
        rim = self._rim(0, cutoff)
        values = np.sort(self.value(rim.outline))
        low, centre, high = np.quantile(values, [0.25, 0.5, 0.75])
        i = np.argmax(np.diff(np.arctan((values - centre) / (high - low))))
        split = (values[i] + values[i + 1]) / 2

        def nearest(side: float, x: Array) -> Array:
            values = side * self.value(x)
            return np.where(values < side * split, values, np.nan)

        below, above = (side * rim.highest(partial(nearest, side)).value for side in (1, -1))
        return (below, above) if above - below > (values[i + 1] - values[i]) / 10 else None

    def _try_other_branch(self, series: Array, side: Array, cutoff: Array, ends: Ends) -> None:
        """A function such as a square also rises on the far side of its minimum."""
        home = self.surroundings.home[series]
        space = self.surroundings.space
        mirror = np.where(space.integer, home, home - 0.6 * (ends.x - home))
        fall = self.fit.solution.value[series] - self.fit.problem.take(series).values(mirror)[0]
        same_way = side * (self.value(mirror) - self.value(home)) > 0
        if (i := np.flatnonzero(same_way & (2 * fall < cutoff**2) & ends.crossed)).size:
            other = self._searched(series[i], side[i], cutoff[i], mirror[i])
            further = side[i] * (other.value - ends.value[i]) > 0
            assign(ends, i[further], subset(other, further))

    def _searched(self, series: Array, side: Array, cutoff: Array, start: Array | None) -> Ends:
        search = _Search(self, series, side, cutoff, start)
        for _ in range(200):
            if not search.live.size:
                break
            search.advance()
        search.value[search.live] = np.nan
        return Ends(np.clip(search.value, *self.limits), search.x, search.root, search.crossed)


class _Search:
    """Step out along secants until the cut-off is passed, then close in by false position."""

    def __init__(
        self, profile: Profile, series: Array, side: Array, cutoff: Array, start: Array | None
    ) -> None:
        self.profile = profile
        self.series = series
        self.side = side
        self.cutoff = cutoff
        solution, count = profile.fit.solution, len(series)
        # The last point inside: its coordinates, target position and root deviance.
        self.x = (solution.anchor[series] if start is None else start).copy()
        home = profile.surroundings.home[series]
        fall = solution.value[series] - profile.fit.problem.take(series).values(self.x)[0]
        self.inner = profile.position(self.x)
        self.root = np.sqrt(2 * np.maximum(fall, 0))
        # The first point outside, and the weight of each side in the next false position.
        self.outer, self.miss = np.full(count, np.nan), np.full((count, 2), np.nan)
        self.miss[:, 0] = cutoff - self.root
        self.last_rise, self.has_levelled = np.zeros(count), np.zeros(count, bool)
        self.last_side = np.full(count, -1)
        self.rechecked = np.zeros(count, bool)
        self.origin = profile.position(home)
        self.slope = profile.slope(home if start is None else start, series)
        self.scale = profile.restriction.scale(home if start is None else start, series)[:, 0]
        # From the far end of a plateau, the first step goes straight to its near end.
        ashore = np.maximum(side * (self.origin - self.inner), 0.0) * (start is None)
        self.step = np.where(ashore > self.scale, ashore, self.miss[:, 0] * self.scale)
        self.value = profile.value(self.x)
        self.crossed = np.zeros(count, bool)
        at_end = side * profile.position(solution.x[series]) == np.inf
        self.value[at_end] = profile.estimate[series][at_end]
        self.live = np.flatnonzero(~at_end & (self.miss[:, 0] > _TOLERANCE))
        self.crossed[~at_end & (self.miss[:, 0] <= _TOLERANCE)] = True

    def _next_position(self, i: Array) -> Array:
        below, above = self.miss[i].T
        share = np.where(np.isfinite(above), below / (below + above), 0.5)
        # At an edge of the support, the likelihood may be zero however short the step.
        untried = (
            np.isinf(above)
            & (self.profile.fates[self.series[i]] == Fate.WALL)
            & (self.root[i] < 1e-4)
        )
        share = np.where(untried & (self.last_side[i] == 1), 1e-9, share)
        gap = np.where(
            np.isnan(self.outer[i]), self.step[i], share * np.abs(self.outer[i] - self.inner[i])
        )
        if self.profile.is_integer:
            gap = np.fmin(np.maximum(np.round(gap), 1), np.abs(self.outer[i] - self.inner[i]) - 1)
            return np.clip(self.inner[i] + self.side[i] * gap, *self.profile.limits)
        return self.inner[i] + self.side[i] * gap

    def advance(self) -> None:
        i, profile = self.live, self.profile
        position = self._next_position(i)
        move = position - self.inner[i]
        bracketed = ~np.isnan(self.outer[i])
        starts = [self.x[i] + move[:, None] * self.slope[i], self.x[i]]
        if not profile.surroundings.is_regular:
            # The maximum itself may lie far out on a plateau.
            starts.insert(1, profile.surroundings.home[self.series[i]])
        x, root, noise = profile.at(self.series[i], position, starts)
        # A function cannot follow a target beyond its range, so go by where it came to rest.
        rest = profile.position(x)
        lags = np.isfinite(root) & (
            np.abs(rest - position) > 1e-2 * np.fmin(self.scale[i], np.abs(rest))
        )
        position = np.where(lags, rest, position)
        miss = root - self.cutoff[i]
        move = position - self.inner[i]
        stuck = lags & (np.abs(root - self.root[i]) < _TOLERANCE)
        usable = noise < np.where(self.has_levelled[i] & (miss > 0), 1e-9, 1e-3)
        met = (np.abs(miss) < _TOLERANCE) & (not profile.is_integer)
        inside, outside = (miss < 0) & usable | met, (miss > 0) & ~met & usable
        # Far out, rounding hides the profile. If it had levelled off by then, it has no end.
        far = self.side[i] * (self.inner[i] - self.origin[i]) > 5 * self.scale[i]
        lost = ~usable & (self.has_levelled[i] | far & ~bracketed)
        outside |= ~usable & ~lost

        j, rise = i[inside], ((root - self.root[i]) / np.abs(move))[inside]
        gained = (root - self.root[i])[inside]
        self.has_levelled[j] |= (
            ~bracketed[inside]
            & (gained < 0.3 * np.minimum(self.last_rise[j], -miss[inside]))
            & (self.last_rise[j] > 1e-3)
        )
        self.last_rise[j] = gained
        self.slope[j] = finite((x - self.x[i]) / move[:, None])[inside]
        self.x[j] = x[inside]
        self.inner[j] = position[inside]
        self.root[j] = root[inside]
        self.value[j] = profile.value(x[inside]) if j.size else 0
        longest = 3 * np.maximum(np.abs(self.inner[j] - self.origin[j]), self.scale[j])
        longest = np.minimum(longest, _LONGEST_BOUNDED_STEP if profile.is_bounded else np.inf)
        self.step[j] = np.fmin(np.where(rise > 0, -miss[inside] / rise, np.inf), longest)
        self.outer[i[outside]] = position[outside]
        # A steep far side is flattened, and a side that is kept twice counts for half (Illinois).
        softened = np.where(miss > 2, 2 + np.log1p(np.abs(miss - 2)), np.abs(miss))
        for side, moved in enumerate((inside, outside)):
            self.miss[i[moved], side] = np.where(usable, softened, np.inf)[moved]
            self.miss[i[moved & (self.last_side[i] == side)], 1 - side] /= 2
            self.last_side[i[moved]] = side

        self.value[i[np.isnan(root)]] = np.nan
        self.crossed[i[met]] = True
        endless = lost | inside & ~met & ~bracketed & (stuck | self._is_far(i))
        self._run_off(i[endless])
        self.live = i[~(met | endless | np.isnan(root) | self._has_closed(i))]

    def _is_far(self, i: Array) -> Array:
        distance = self.side[i] * (self.inner[i] - self.origin[i])
        if self.profile.is_integer:
            return np.isin(self.inner[i], self.profile.limits) | (
                distance > 1e7 * np.maximum(np.abs(self.origin[i]), 1)
            )
        return distance > (40 if self.profile.is_bounded else _FARTHEST * self.scale[i])

    def _run_off(self, i: Array) -> None:
        """A coordinate ends at its bound. A function that no longer follows ends where it is."""
        follows = np.abs(self.value[i] - self.origin[i]) > 1e4 * self.scale[i]
        stopped = np.where(np.abs(self.value[i]) < 1e-7 * self.scale[i], 0.0, self.value[i])
        endless = follows | self.profile.restriction.direct[0]
        self.value[i] = np.where(endless, self.side[i] * np.inf, stopped)

    def _has_closed(self, i: Array) -> Array:
        # A function such as a tail probability can end many decades nearer to zero than its error.
        size = np.fmax(np.abs(self.inner[i]), np.abs(self.outer[i])) + 1e-40 * self.scale[i]
        unit = self.scale[i] if self.profile.restriction.direct[0] else np.fmin(self.scale[i], size)
        least = 1.0 if self.profile.is_integer else 1e-8 * unit + 4 * np.spacing(size)
        width = np.abs(self.outer[i] - self.inner[i])
        closed, is_drop = width <= least, np.isfinite(self.miss[i, 1])
        # A refit from afar may have missed its maximum, so an apparent jump is tried from nearby.
        again = closed & is_drop & ~self.rechecked[i]
        self.step[i[again]] = width[again]
        self.outer[i[again]] = np.nan
        self.rechecked[i[again]] = True
        self.rechecked[i[~closed & np.isnan(self.outer[i])]] = False
        self.crossed[i[closed & is_drop]] = True
        return closed & ~again
