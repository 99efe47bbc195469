"""Many points of smooth profiles at once, each where the signed root deviance has a given value.

This is Newton's method on the Lagrange conditions (Venzon and Moolgavkar 1988, Applied Statistics
37, 87). It holds a function of the parameters as easily as a parameter, so a whole band is one
batch. What it fails to find, or cannot vouch for, is left to the careful search in `ends.py`.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from likelihoodlab import differences
from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite, pieces
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers import central_path, chart_of, has_narrowed, in_chart, whiten
from likelihoodlab.uncertainty.profiles.limiting_model import identified_factor
from likelihoodlab.uncertainty.profiles.near_quadratic import (
    ends_near_wald,
    has_one_regular_maximum,
)

# The second number is for a function of a fit at a limit, whose careful search is very dear.
_MOST_ITERATIONS, _MOST_IN_A_LAST_TRY = 40, 120
# Within a singular covariance, a search that takes more than these is on its way to another face.
_MOST_WITHIN_A_CHART = 8
# In standard errors: a step that ends the search, and the step of a second difference.
_LAST_STEP, _CURVATURE_STEP = 1e-5, 0.02
# Beyond this root deviance the first and last steps grow in proportion, as rounding errors do.
_FAR_ROOT = 8.0
# Steps of a bounded coordinate: the longest, since its error is no guide near its bound, and one
# that is too long for the point to be an interior maximum.
_LONGEST_BOUNDED_MOVE, _LONGEST_LAST_MOVE = 3.0, 0.1
# In standard errors, how far one direction may go in a first step, and the growth of that limit.
_FIRST_REACH, _REACH_GROWTH = 1.0, 1.5
# A predictor that is far out may move by this share of its size. So many of them are watched.
_SHARE_OF_DEPTH, _MOST_LOST_ROWS = 0.6, 200
# A level set that curves by less than this, in whitened coordinates, is a plane.
_PLANE = 1e-6
# A trial is drawn back if its root deviance exceeds its target by this much.
_OVERSHOOT = 1.5
# A root deviance that is predicted to be below this share of its target is taken as that.
_LEAST_REACHED = 0.1
# The root deviances along a profile from which a target that Wald's start missed is sought.
_RUNGS = np.array([0.5, 1.0, 1.5, 2.0, 2.7, 3.5, 5.0, 8.0])
# The shares of the way out at which a function is checked for moving steadily.
_WAY_OUT = np.linspace(0, 1, 7)
# On the way to a face, each of Newton's steps takes the information down by a factor of e. Where
# less than the first of these is left, steps are longer by the second. The third counts as none.
_FADING, _STRETCH, _NO_INFORMATION = 0.02, 3.0, 1e-6
# A log or a logit that has gone this far may have no end, which only the careful search can tell.
_FARTHEST_BOUNDED = 15.0
# A curvature of the wrong sign that the differences of a function's level set can leave.
_LOST_IN_DIFFERENCES = 1e-4
# The weights of the log barriers, down to about a millionth. Each is a quarter of the one before,
# because after a larger cut the last solution is too far away for Newton's method.
_BARRIERS = tuple(0.1 / 4**k for k in range(9))
# Tasks times squared coordinates that are solved together.
ENTRIES_AT_ONCE = 2**17


class Points(NamedTuple):
    """Arrays have an entry for each task."""

    x: Array
    found: Array
    # An orthonormal whitened basis, whose first column is the direction in which the entry rises.
    frame: Array
    # That of the information on the other directions, with the entry held. It is NaN on a face.
    log_determinant: Array


class _Step(NamedTuple):
    """Newton's step in each frame, which is NaN at a point that is no good to go on from."""

    whole: Array
    # The part of it that lies in directions whose information is fading.
    fading: Array
    # What the other coordinates can still gain, and the least of their curvatures.
    gain: Array
    least: Array
    frame: Array
    log_determinant: Array


class Contour:
    """For a fit whose series all have regular maxima, or for one series on a face.

    Every search starts in the interior, so each point finds a face of its own if it has one. If
    it `keeps_face`, the profiles are those of the limiting model instead.
    """

    def __init__(self, fit: Fit, last_step: float | None = None, keeps_face: bool = False) -> None:
        self.fit, self.quantities = fit, fit.quantities
        # The last step is taken unchecked and leaves its square, which an integral's error hides.
        self._last_step = last_step or max(_LAST_STEP, fit.likelihood.objective.accuracy**0.5)
        self.centre, self.factor = fit.warm_start.x, fit.warm_start.factor
        if keeps_face:
            self.centre, self.factor = fit.solution.finite_x, identified_factor(fit)
        self._problem, self._height = fit.problem, fit.solution.value
        is_in_chart = keeps_face and fit.likelihood.objective.has_correlated_effects
        self._most_iterations = _MOST_WITHIN_A_CHART if is_in_chart else _MOST_ITERATIONS
        self._is_plane = np.tile(self.quantities.coordinate >= 0, (len(self.centre), 1))
        self._is_plane |= self.factor.shape[2] == 1
        self.is_curved = np.zeros_like(self._is_plane)
        self._longest = np.where(fit.problem.space.bounded, _LONGEST_BOUNDED_MOVE, np.inf)
        self.is_at_limit = not np.array_equal(self.centre, fit.solution.finite_x)
        self._starts_by_chords = bool(fit.latent) and has_one_regular_maximum(fit)

    def position(self, x: Array) -> Array:
        """From the fit's coordinates to those that are searched, in which all points here are."""
        return x

    def coordinates(self, position: Array) -> Array:
        return position

    def points_within_edges(self, entry: Array, root: Array) -> Points:
        """Those of one series whose maximum is on an edge, by a barrier of falling weight."""
        series, start, fit = np.zeros(len(root), int), None, self.fit
        for stage, centre in central_path(fit.problem, self.centre, _BARRIERS, self.factor):
            self._problem, self.centre, self._height = stage, centre, stage.values(centre)[0]
            if start is None:
                self.factor = whiten(stage, centre).factor
            points = self.points(series, entry, root, start)
            if not points.found.any():
                break
            start = np.where(points.found[:, None], points.x, np.nan)
        return points

    def values(self, x: Array, entry: Array) -> Array:
        return self.quantities.each_own(x[:, None], entry)[:, 0]

    def wald_roots(self, entry: Array, targets: Array, origins: Array | None = None) -> Array:
        """For one series, the standard errors from the centre or from `origins` to each target."""
        series = np.zeros(len(entry), int)
        x = self.centre[series] if origins is None else origins
        return (targets - self.values(x, entry)) / self._frames(x, series, entry)[1]

    def wald_moves(self, entry: Array, root: Array) -> Array:
        """For one series, those from the centre to where its searches would start."""
        return self._starts(0 * entry, entry, root) - self.centre

    def points_at(self, targets: Array) -> Array:
        """For each entry of one series, the restricted maximum at any target, or NaN."""
        wanted = np.flatnonzero(~np.isnan(targets))
        x = np.full((len(targets), self.fit.n_parameters), np.nan)
        for part in pieces(len(wanted), x.shape[1] ** 2, ENTRIES_AT_ONCE):
            entry, series = wanted[part], np.zeros(len(part), int)
            wald = self.wald_roots(entry, targets[entry])
            # Only a trial that is far beyond Wald's deviance is drawn back.
            start, root = self._starts(series, entry, finite(wald)), 2 * wald + np.sign(wald)
            found = self.points(series, entry, root, start, targets[entry])
            x[entry] = np.where(found.found[:, None], found.x, np.nan)
        missed = wanted[np.isnan(x[wanted, 0])]
        for part in pieces(len(missed), len(_RUNGS) * x.shape[1] ** 2, ENTRIES_AT_ONCE):
            x[missed[part]] = self._along_profiles(missed[part], targets[missed[part]])
        return x

    def _along_profiles(self, entry: Array, targets: Array) -> Array:
        """`points_at`, from whichever of a few points of each profile is nearest its target."""
        side, each = np.sign(targets - self.fit.values[0, entry]), np.repeat(entry, len(_RUNGS))
        rungs = self.points(0 * each, each, np.outer(side, _RUNGS).ravel())
        values = np.where(rungs.found, self.values(rungs.x, each), np.nan).reshape(len(entry), -1)
        best = np.nan_to_num(np.abs(values - targets[:, None]), nan=np.inf).argmin(axis=1)
        start = rungs.x.reshape(*values.shape, -1)[np.arange(len(entry)), best]
        start[np.isnan(values).all(axis=1)] = np.nan
        found = self.points(0 * entry, entry, side * (2 * _RUNGS[best] + 1), start, targets, True)
        return np.where(found.found[:, None], found.x, np.nan)

    def points(
        self,
        series: Array,
        entry: Array,
        root: Array,
        start: Array | None = None,
        target: Array | None = None,
        may_turn: bool = False,
        origin: Array | None = None,
    ) -> Points:
        """The restricted maxima at these root deviances, which are positive above the estimate.

        With a `target`, they are where the entries have those values instead. Unless a function
        `may_turn`, it has to move steadily on the way out from the centre, or from its `origin`.
        """
        count, size, space = len(root), self.factor.shape[2], self._problem.space
        centre, factor = self.centre[series], self.factor[series]
        start = self._starts(series, entry, root) if start is None else start
        found = Points(
            start.copy(), np.zeros(count, bool), np.zeros((count, size, size)), np.zeros(count)
        )
        last_good, live = centre.copy(), np.flatnonzero(np.isfinite(start.sum(axis=1) + root))
        last, last_fading = np.zeros((2, count, size))
        radius, may_stretch = np.full(count, np.inf), np.ones(count, bool)
        reach, last_step = np.outer(
            [_FIRST_REACH, self._last_step], np.maximum(np.abs(root) / _FAR_ROOT, 1)
        )
        allowed = (np.abs(root) + _OVERSHOOT) ** 2 / 2 + self._fall_to_centre[series]
        is_own = self.quantities.coordinate[entry, None] == np.arange(space.size)
        is_watched = is_own & space.bounded & (target is None)
        is_last_try = may_turn and self.is_at_limit and not self.fit.latent
        for _ in range(_MOST_IN_A_LAST_TRY if is_last_try else self._most_iterations):
            if not live.size:
                break
            x = space.confine(found.x[live])
            miss = None if target is None else target[live] - self.values(x, entry[live])
            task = series[live], entry[live], root[live]
            step = self._step(x, *task, allowed[live], miss, np.minimum(radius[live], reach[live]))
            whole, fading = (np.vecdot(step.frame, part[:, None]) for part in step[:2])
            # A step that turns back shows a maximum inside, which a longer one would pass again.
            agreement = np.vecdot(finite(fading), last_fading[live])
            may_stretch[live] &= agreement >= 0
            last_fading[live] = finite(fading)
            whole += (_STRETCH - 1) * fading * (may_stretch[live] & (agreement > 0))[:, None]
            # After a step that failed or turned back by as much, the next ones are shorter.
            length, before = np.linalg.norm(whole, axis=1), np.linalg.norm(last[live], axis=1)
            is_rash = ~(np.vecdot(whole, last[live]) > -(before**2) / 2) & (before > 0)
            radius[live] = np.where(is_rash, before / 2, 2 * radius[live])
            reach[live] *= np.where(is_rash, 0.5, _REACH_GROWTH)
            whole *= np.minimum(radius[live] / length, 1.0)[:, None]
            last[live] = np.where(np.isnan(whole), last[live] / 2, whole)
            move = np.vecdot(factor[live], whole[:, None])
            move = self._shortened(move, x)
            is_good = np.asarray(np.isfinite(move).all(axis=1))
            last_good[live[is_good]] = x[is_good]
            found.x[live] = np.where(is_good[:, None], x + move, (x + last_good[live]) / 2)
            is_short = np.linalg.norm(step.whole, axis=1) < last_step[live]
            is_short &= np.all(np.abs(move) * space.bounded < _LONGEST_LAST_MOVE, axis=1)
            is_inside = is_short & (step.least > _NO_INFORMATION)
            is_level = np.abs(step.whole[:, 0]) < last_step[live]
            is_level &= step.gain < tol.ROUGHLY_CONVERGED
            is_level &= (step.least < _NO_INFORMATION) & (step.least > -_LOST_IN_DIFFERENCES)
            found.found[live] = is_inside | is_level
            found.frame[live] = step.frame
            found.log_determinant[live] = np.where(is_inside, step.log_determinant, np.nan)
            gone = np.max(np.abs(x - centre[live]) * is_watched[live], axis=1)
            live = live[~found.found[live] & (gone < _FARTHEST_BOUNDED)]
        if self._problem.is_unbounded and (which := np.flatnonzero(found.found)).size:
            problem = self._problem.take(series[which])
            found.found[which] = ~has_narrowed(problem, centre[which], found.x[which])
        if (which := np.flatnonzero(found.found & (self.quantities.coordinate[entry] < 0))).size:
            origins = centre if origin is None else np.broadcast_to(origin, centre.shape)
            found.found[which] = self._is_steady(
                origins[which], found.x[which], entry[which], root[which], may_turn
            )
        return found

    @cached_property
    def lost_rows(self) -> tuple[Array, Array]:
        """The distinct linear predictors that are infinite on the face, and their offsets."""
        face = self.fit.solution.face[0] if self.is_at_limit else None
        problem = self.fit.problem
        if face is None or not (found := problem.density.predictors(problem.data)):
            return np.zeros((0, self.fit.n_parameters)), np.zeros(0)
        is_lost = np.any(np.abs(found.rows @ face.rays.T) > tol.ROUGH_RANK, axis=1)
        both = np.unique(np.column_stack([found.rows, found.offsets])[is_lost], axis=0)
        both = both[:: 1 + len(both) // _MOST_LOST_ROWS]
        return both[:, :-1], both[:, -1]

    def _shortened(self, move: Array, x: Array) -> Array:
        """The errors of a log or a logit near its limit are no guide to a safe step."""
        rows, offsets = self.lost_rows
        longest = np.maximum(_SHARE_OF_DEPTH * np.abs(x @ rows.T + offsets), _LONGEST_BOUNDED_MOVE)
        shares = np.hstack([move / self._longest, move @ rows.T / longest])
        return move / np.max(np.abs(shares), axis=1, keepdims=True, initial=1)

    @property
    def _fall_to_centre(self) -> Array:
        return (
            self._height - self._problem.values(self.centre)[0]
            if self.is_at_limit
            else 0 * self._height
        )

    def _starts(self, series: Array, entry: Array, root: Array) -> Array:
        """Wald's ends, or better ones where a Hessian costs as much as many gradients."""
        rise = self._frames(self.centre[series], series, entry)[0][:, :, :1]
        move = root[:, None] * (self.factor[series] @ rise)[:, :, 0]
        start = self.centre[series] + self._shortened(
            np.clip(move, -self._longest, self._longest), self.centre[series]
        )
        if self._starts_by_chords:
            own = np.flatnonzero(self.quantities.coordinate[entry] >= 0)
            near = ends_near_wald(self.fit, self.quantities.coordinate[entry[own]], root[own])
            start[own] = np.where(np.isnan(near), start[own], near)
        return start

    def _is_steady(
        self, centre: Array, x: Array, entry: Array, root: Array, may_turn: bool
    ) -> Array:
        """Whether each function has no pole on the straight way out to its point."""
        way = centre[:, None] + _WAY_OUT[:, None] * (x - centre)[:, None]
        changes = np.diff(self.quantities.each_own(way, entry)) * np.sign(root)[:, None]
        if may_turn:
            return np.asarray(np.all(np.cumsum(changes[:, ::-1], axis=1) > 0, axis=1))
        if not self.is_at_limit:
            return np.asarray(np.all(changes > 0, axis=1))
        # The centre is then not the estimate, and the way from it to a face can bend.
        return -np.minimum(changes, 0).sum(axis=1) < np.maximum(changes, 0).sum(axis=1)

    @cached_property
    def _used(self) -> Array:
        """For each entry, as many coordinates as any function has, with its own first."""
        depends = self.quantities.depends_on(self.fit.warm_start.x[0])
        return np.argsort(~depends, axis=1, kind="stable")[:, : max(depends.sum(axis=1).max(), 2)]

    def _spans(self, series: Array, entry: Array) -> Array:
        """Orthonormal whitened directions, outside which each function does not change."""
        size = self.factor.shape[2]
        if len(self.centre) > 1 or 2 * self._used.shape[1] > size:
            return np.broadcast_to(np.eye(size), (len(entry), size, size))
        return np.asarray(np.linalg.qr(self.factor[series[:, None], self._used[entry]].mT)[0])

    def _level_spans(self, series: Array, entry: Array, frames: Array) -> Array:
        """Those of them that lie in its level set. Differences along a plane are exactly zero."""
        span, level = self._spans(series, entry), frames[:, :, 1:]
        if span.shape[2] == span.shape[1]:
            return level
        within = np.linalg.svd(finite(level.mT @ span), full_matrices=False)[0]
        return level @ within[:, :, :-1]

    def _frames(self, x: Array, series: Array, entry: Array) -> tuple[Array, Array]:
        """The frame at each point, and the entry's slope along its first column."""
        factor, coordinate = self.factor[series], self.quantities.coordinate[entry]
        rates = factor[np.arange(len(x)), coordinate]
        if (which := np.flatnonzero(coordinate < 0)).size:
            own = partial(self.quantities.each_own, entry=entry[which])
            span = self._spans(series[which], entry[which])
            moves = tol.STEP * (factor[which] @ span).mT
            # Off a face the errors are long, and a small slant would pass for a slope on it.
            if self.is_at_limit:
                slopes = differences.extrapolated(differences.slopes, own, x[which], moves)
            else:
                slopes = differences.slopes(own, x[which], moves)
            rates[which] = np.vecdot(span, slopes[:, None]) / tol.STEP
        frames, slopes = np.linalg.qr(finite(rates)[:, :, None], "complete")
        slopes = np.where(np.isfinite(rates).all(axis=1), slopes[:, 0, 0], 0.0)
        frames[:, :, 0] *= np.where(slopes == 0, np.nan, np.sign(slopes))[:, None]
        return frames, np.abs(slopes)

    def _step(
        self,
        x: Array,
        series: Array,
        entry: Array,
        root: Array,
        allowed: Array,
        miss: Array | None,
        reach: Array,
    ) -> _Step:
        problem, (frames, rates) = self._problem.take(series), self._frames(x, series, entry)
        basis = finite(self.factor[series] @ frames)
        size = basis.shape[2]
        padded = np.pad(basis, [(0, 0), (0, 0), (0, x.shape[1] - size)])
        value, gradient, hessian = problem.hessians(x, padded)
        fall = self._height[series] - value
        gradient, hessian = gradient[:, :size], hessian[:, :size, :size]
        information = -hessian[:, 1:, 1:]
        if (which := np.flatnonzero(~self._is_plane[series, entry])).size:
            own = partial(self.quantities.each_own, entry=entry[which])
            span = self._level_spans(series[which], entry[which], frames[which])
            moves, within = (self.factor[series[which]] @ span).mT, span.mT @ frames[which, :, 1:]
            steps = _CURVATURE_STEP / np.max(
                np.abs(moves) / self._longest, 2, keepdims=True, initial=1
            )
            scale = steps * steps.mT * rates[which, None, None]
            curvature = differences.curvatures(own, x[which], steps * moves) / scale
            curvature = within.mT @ curvature @ within
            information[which] += gradient[which, :1, None] * curvature
            # A function of one linear predictor has flat level sets, which need no second look.
            # Those of any other also become flat on a face, so one curved point settles it.
            at, is_flat = (series[which], entry[which]), np.all(np.abs(curvature) < _PLANE, (1, 2))
            np.logical_or.at(self.is_curved, at, ~is_flat)
            self._is_plane[at] = ~self.is_curved[at]
        values, vectors = np.linalg.eigh(finite(information))
        # Taking each curvature by its size leads off a plateau that should be left.
        sizes = np.maximum(np.abs(values), _NO_INFORMATION)
        slopes, pulls = (np.vecdot(vectors.mT, v[:, None, 1:]) for v in (gradient, hessian[:, 0]))
        is_level = (sizes == _NO_INFORMATION) & (np.abs(slopes) < tol.DISTINCT)
        slopes, pulls = slopes * ~is_level, pulls * ~is_level
        # A direction of little curvature would otherwise take up the whole of a shortened step.
        sizes = np.maximum(sizes, np.abs(slopes) / reach[:, None])
        gain = np.vecdot(slopes, slopes / sizes) / 2
        reached = np.sqrt(np.maximum(2 * (fall - gain), (_LEAST_REACHED * root) ** 2))
        slope = gradient[:, 0] + np.vecdot(pulls, slopes / sizes)
        along = (root + np.sign(slope) * reached) * reached / np.abs(slope)
        along = along if miss is None else miss / rates
        across = (slopes + pulls * along[:, None]) / sizes
        is_fading = (values > 0) & (values < _FADING)
        whole, fading = (
            np.column_stack([first, np.vecdot(vectors, rest[:, None])])
            for first, rest in ((along, across), (0 * along, across * is_fading))
        )
        # No step is longer than the distance from the estimate, or than one standard error.
        longest = np.maximum(np.linalg.norm(self._whitened(x, series), axis=1), 1.0)
        shortening = np.maximum(np.linalg.norm(whole, axis=1) / longest, 1.0)[:, None]
        shortening[~(fall < allowed) | ~(rates > 0)] = np.nan
        least, log_determinant = values.min(axis=1, initial=1.0), np.log(values).sum(axis=1)
        return _Step(whole / shortening, fading / shortening, gain, least, frames, log_determinant)

    @cached_property
    def _inverse_factor(self) -> Array:
        """The factor is settled before the first step, which is the first to need this."""
        return np.linalg.pinv(self.factor, rcond=0)

    def _whitened(self, x: Array, series: Array) -> Array:
        return np.vecdot(self._inverse_factor[series], (x - self.centre[series])[:, None])


class ChartContour(Contour):
    """For entries that do not depend on the covariances of random effects, which are in a chart.

    A profile meets a singular covariance there in a few steps, where its logs and logits take many.
    """

    def __init__(self, fit: Fit, last_step: float | None = None) -> None:
        super().__init__(fit, last_step)
        self._chart, self._problem = chart_of(fit.problem), in_chart(fit.problem)
        self.centre, self.factor = self._chart.position(self.centre), fit.warm_start.factor_in_chart
        self._longest = np.where(self._chart.own, np.inf, self._longest)
        self._starts_by_chords = False

    @staticmethod
    def serves(fit: Fit) -> Array:
        """Which entries it is for."""
        if not fit.warm_start.has_chart or fit.problem.is_unbounded:
            return np.zeros(fit.layout.size, bool)
        return ~(fit.quantities.depends_on(fit.warm_start.x[0]) @ chart_of(fit.problem).own)

    def position(self, x: Array) -> Array:
        return self._chart.position(x)

    def coordinates(self, position: Array) -> Array:
        return self._chart.coordinates(position)


def all_ends(n_series: int, entries: Array, tails: Array) -> tuple[Array, Array, Array]:
    """The series, entry and end of each limit that is not left open."""
    grids = np.meshgrid(np.arange(n_series), entries, np.flatnonzero(tails), indexing="ij")
    series, entry, end = (grid.ravel() for grid in grids)
    return series, entry, end
