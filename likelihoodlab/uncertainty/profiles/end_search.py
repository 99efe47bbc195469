"""Find where profiles reach their cut-offs, for many ends at once, by a bracketing search."""

from enum import IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite, subset
from likelihoodlab.solvers import Diagnosis

if TYPE_CHECKING:
    from likelihoodlab.uncertainty.profiles.ends import Profile

# A profile that is still below its cut-off this many standard errors out has no end. The limits
# are for a coordinate or function, for a bounded coordinate, and for an integer over its size.
_FARTHEST, _FARTHEST_BOUNDED, _FARTHEST_INTEGER = 1e9, 40.0, 1e7
_LONGEST_BOUNDED_STEP = 5.0
# One that rounding error hides beyond this many standard errors has none either.
_FAR_OUT = 5.0
# A long step can pass over the end and onto a spike. It is then shortened by this factor and tried
# again, up to this many times for each end.
_SHORTENING, _MOST_OVERSHOOTS = 0.4, 3
# A function that has followed its target this many standard errors is taken to have no limit.
_ENDLESS = 1e4
# The multiples of the way out at which a function is looked at for a finite limit.
_MULTIPLES_AHEAD = np.geomspace(1, 64, 13)
# A bracket has closed at this share of a standard error, or of a function's own size. The second
# is the least size, as a share of a standard error, that is told from zero.
_CLOSED, _LEAST_SIZE = 1e-8, 1e-40
# A profile has levelled off once a step gains less than this share of the one before.
_LEVELLING = 0.3
# After that, a rise is believed only up to this rounding error, or this multiple of the one near
# the estimate. Beyond it, the search stops once a step gains under this share of what is left.
_NOISE_ONCE_LEVEL, _NOISE_GROWTH, _SPENT = 1e-9, 100.0, 1e-2


class State(IntEnum):
    """What the latest trial has shown about one end."""

    # The trial lies within the cut-off, or beyond it or in an overflow.
    INSIDE = auto()
    OUTSIDE = auto()
    # It lies on the cut-off.
    MET = auto()
    # The profile had levelled off before rounding error hid it, so it has no end.
    HIDDEN = auto()
    # The trial is higher than the fit, or on a spike.
    FAILED = auto()


class _Trial(NamedTuple):
    """One for each of the ends `which`."""

    which: Array
    x: Array
    position: Array
    root: Array
    is_noisy: Array
    is_usable: Array
    # Whether a function no longer follows its target, as at the end of its range.
    is_stuck: Array


class EndSearch:
    """Step out along secants until the cut-off is passed, then close in by false position.

    That is the Illinois method (Dowell and Jarratt 1971, BIT 11, 168). Arrays have an entry for
    each end, and `root` is the root deviance.
    """

    def __init__(
        self, profile: "Profile", series: Array, side: Array, cutoff: Array, start: Array | None
    ) -> None:
        self.profile = profile
        self.series = series
        self.side = side
        self.cutoff = cutoff
        solution, count = profile.fit.solution, len(series)
        # The last point inside: its coordinates, target position and root deviance.
        self.x = (solution.finite_x[series] if start is None else start).copy()
        start_point = profile.warm_start.x[series]
        problem = profile.fit.problem.take(series)
        height, noise = problem.values(self.x)
        fall = solution.value[series] - height
        self.inner = profile.position(self.x)
        self.root = np.sqrt(2 * np.maximum(fall, 0))
        # The first point outside, and the weight of each side in the next false position.
        self.outer, self.miss = np.full(count, np.nan), np.full((count, 2), np.nan)
        self.miss[:, 0] = cutoff - self.root
        self.last_rise, self.has_levelled = np.zeros(count), np.zeros(count, bool)
        self.last_side = np.full(count, -1)
        self.is_outer_noisy = np.zeros(count, bool)
        usual_noise = problem.values(start_point)[1]
        # Another parameter that has run far out makes the whole of a regular profile noisy.
        is_regular = profile.diagnoses[series] == Diagnosis.REGULAR
        self.own_noise = is_regular * noise
        usual_noise = np.maximum(usual_noise, self.own_noise)
        self.most_noise = np.maximum(_NOISE_ONCE_LEVEL, _NOISE_GROWTH * usual_noise)
        self.rechecked, self.overshoots = np.zeros(count, bool), np.zeros(count, int)
        self.origin = profile.position(start_point)
        self.slope = profile.slope(start_point if start is None else start, series)
        self.scale = profile.restriction.scale(start_point if start is None else start, series)[
            :, 0
        ]
        # From the far end of a plateau, the first step goes straight to its near end.
        off_plateau = np.maximum(side * (self.origin - self.inner), 0.0) * (start is None)
        self.step = np.where(off_plateau > self.scale, off_plateau, self.miss[:, 0] * self.scale)
        self.value = profile.value(self.x)
        self.crossed = np.zeros(count, bool)
        at_end = side * profile.position(solution.x[series]) == np.inf
        self.value[at_end] = profile.estimate[series][at_end]
        self.live = np.flatnonzero(~at_end & (self.miss[:, 0] > tol.PROFILE_END))
        self.crossed[~at_end & (self.miss[:, 0] <= tol.PROFILE_END)] = True

    def _next_position(self, i: Array) -> Array:
        below, above = self.miss[i].T
        share = np.where(np.isfinite(above), below / (below + above), 0.5)
        # At an edge of the support, the likelihood may be zero however short the step.
        untried = (
            np.isinf(above)
            & (self.profile.diagnoses[self.series[i]] == Diagnosis.CONSTRAINT)
            & (self.root[i] < tol.DISTINCT)
        )
        share = np.where(untried & (self.last_side[i] == 1), tol.SAME_VALUE, share)
        gap = np.where(
            np.isnan(self.outer[i]), self.step[i], share * np.abs(self.outer[i] - self.inner[i])
        )
        if self.profile.is_integer:
            gap = np.fmin(np.maximum(np.round(gap), 1), np.abs(self.outer[i] - self.inner[i]) - 1)
            return np.clip(self.inner[i] + self.side[i] * gap, *self.profile.limits)
        return self.inner[i] + self.side[i] * gap

    def advance(self) -> None:
        if (trial := self._try()) is None:
            return
        i, state = trial.which, self._states(trial)
        was_open, is_within = np.isnan(self.outer[i]), np.isin(state, [State.INSIDE, State.MET])
        is_spent = self._step_to(subset(trial, is_within))
        state[np.flatnonzero(is_within)[is_spent]] = State.HIDDEN
        beyond = subset(trial, state == State.OUTSIDE)
        self.outer[beyond.which] = beyond.position
        self.is_outer_noisy[beyond.which] = beyond.is_noisy
        self._record_misses(subset(trial, is_within), 0)
        self._record_misses(beyond, 1)

        self.value[i[state == State.FAILED]] = np.nan
        self.crossed[i[state == State.MET]] = True
        is_far = (state == State.INSIDE) & was_open & (trial.is_stuck | self._is_far(i))
        self._run_off(i[is_far | (state == State.HIDDEN)])
        goes_on = np.isin(state, [State.INSIDE, State.OUTSIDE]) & ~is_far
        self.live = i[goes_on & ~self._has_closed(i)]

    def _try(self) -> _Trial | None:
        """The next restricted maxima. None if some step met a spike, and has been shortened."""
        i, profile = self.live, self.profile
        position = self._next_position(i)
        starts = [self.x[i] + (position - self.inner[i])[:, None] * self.slope[i], self.x[i]]
        if not profile.warm_start.is_regular:
            # The maximum itself may lie far out on a plateau.
            starts.insert(1, profile.warm_start.x[self.series[i]])
        x, root, noise = profile.at(self.series[i], position, starts)
        has_overshot = np.isnan(root) & np.isinf(noise) & np.isnan(self.outer[i])
        if (again := i[has_overshot & (self.overshoots[i] < _MOST_OVERSHOOTS)]).size:
            self.overshoots[again] += 1
            self.step[again] *= _SHORTENING
            return None
        # A penalty cannot hold a function beyond its range, so its actual value is used then.
        rest = profile.position(x)
        lags = np.isfinite(root) & (
            np.abs(rest - position) > tol.MISSED_TARGET * np.fmin(self.scale[i], np.abs(rest))
        )
        is_stuck = lags & (np.abs(root - self.root[i]) < tol.PROFILE_END)
        is_noisy = noise > self.most_noise[i]
        is_usable = noise < np.clip(_NOISE_GROWTH * self.own_noise[i], tol.NOISY, tol.SWAMPED)
        is_usable &= ~(is_noisy & self.has_levelled[i] & (root > self.cutoff[i]))
        return _Trial(i, x, np.where(lags, rest, position), root, is_noisy, is_usable, is_stuck)

    def _states(self, trial: _Trial) -> Array:
        i = trial.which
        miss = trial.root - self.cutoff[i]
        is_met = np.abs(miss) < np.maximum(tol.PROFILE_END, self.own_noise[i])
        is_far = self.side[i] * (self.inner[i] - self.origin[i]) > _FAR_OUT * self.scale[i]
        has_no_end = self.has_levelled[i] | is_far & np.isnan(self.outer[i])
        cases = {
            State.MET: is_met & (not self.profile.is_integer),
            State.HIDDEN: ~trial.is_usable & has_no_end,
            State.FAILED: np.isnan(miss),
            State.INSIDE: trial.is_usable & (miss <= 0),
        }
        return np.select(list(cases.values()), list(cases), State.OUTSIDE)

    def _step_to(self, trial: _Trial) -> Array:
        """Make these the last points inside. Returns which profiles have no more to show."""
        i, profile = trial.which, self.profile
        left, gained = self.cutoff[i] - trial.root, trial.root - self.root[i]
        move, is_bracketed = trial.position - self.inner[i], ~np.isnan(self.outer[i])
        # Within a bracket, the steps also grow short as they close in on a true end.
        is_open = ~is_bracketed | self.is_outer_noisy[i] & (left > tol.SLIGHT)
        self.has_levelled[i] |= (
            is_open
            & (gained < _LEVELLING * np.minimum(self.last_rise[i], left))
            & (self.last_rise[i] > np.minimum(tol.STEP, _SPENT * left))
        )
        self.slope[i], self.last_rise[i] = finite((trial.x - self.x[i]) / move[:, None]), gained
        self.x[i], self.inner[i], self.root[i] = trial.x, trial.position, trial.root
        self.value[i] = profile.value(trial.x) if i.size else 0
        longest = 3 * np.maximum(np.abs(self.inner[i] - self.origin[i]), self.scale[i])
        longest = np.minimum(longest, _LONGEST_BOUNDED_STEP if profile.is_bounded else np.inf)
        rise = gained / np.abs(move)
        self.step[i] = np.fmin(np.where(rise > 0, left / rise, np.inf), longest)
        # No rise would be believed further out, where the rounding error is larger still.
        return self.has_levelled[i] & (gained < _SPENT * left) & trial.is_noisy & is_open

    def _record_misses(self, trial: _Trial, side: int) -> None:
        """A large miss is damped, and the miss of an end that is kept twice in a row is halved."""
        i = trial.which
        miss = trial.root - self.cutoff[i]
        softened = np.where(miss > 2, 2 + np.log1p(np.abs(miss - 2)), np.abs(miss))
        self.miss[i, side] = np.where(trial.is_usable, softened, np.inf)
        self.miss[i[self.last_side[i] == side], 1 - side] /= 2
        self.last_side[i] = side

    def _is_far(self, i: Array) -> Array:
        distance = self.side[i] * (self.inner[i] - self.origin[i])
        if self.profile.is_integer:
            return np.isin(self.inner[i], self.profile.limits) | (
                distance > _FARTHEST_INTEGER * np.maximum(np.abs(self.origin[i]), 1)
            )
        is_far = distance > (
            _FARTHEST_BOUNDED if self.profile.is_bounded else _FARTHEST * self.scale[i]
        )
        is_far[is_far] = ~self._levels_off(i[is_far])
        return is_far

    def _levels_off(self, i: Array) -> Array:
        """Whether a function rises to a finite limit on the way on from the last point inside.

        A probability that is all but zero has so small an error that any other value is far away.
        """
        if not i.size or self.profile.restriction.direct[0]:
            return np.zeros(len(i), bool)
        centre = self.profile.warm_start.x[self.series[i]]
        ahead = centre + _MULTIPLES_AHEAD[:, None, None] * (self.x[i] - centre)
        values = self.profile.value(np.concatenate(ahead)).reshape(len(ahead), -1)
        rises = self.side[i] * np.diff(values, axis=0)
        is_steady = np.all(np.isfinite(rises) & (rises >= 0), axis=0)
        return is_steady & (rises[-1] <= _CLOSED * np.abs(values[-1] - self.origin[i]))

    def _run_off(self, i: Array) -> None:
        """A coordinate ends at its bound. A function that no longer follows ends where it is."""
        follows = np.abs(self.value[i] - self.origin[i]) > _ENDLESS * self.scale[i]
        follows[follows] = ~self._levels_off(i[follows])
        stopped = np.where(np.abs(self.value[i]) < 10 * _CLOSED * self.scale[i], 0.0, self.value[i])
        endless = follows | self.profile.restriction.direct[0]
        self.value[i] = np.where(endless, self.side[i] * np.inf, stopped)

    def _has_closed(self, i: Array) -> Array:
        # A function such as a tail probability can end many decades nearer to zero than its error.
        size = np.fmax(np.abs(self.inner[i]), np.abs(self.outer[i])) + _LEAST_SIZE * self.scale[i]
        unit = self.scale[i] if self.profile.restriction.direct[0] else np.fmin(self.scale[i], size)
        least = 1.0 if self.profile.is_integer else _CLOSED * unit + 4 * np.spacing(size)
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
