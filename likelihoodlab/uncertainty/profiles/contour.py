"""Many points of smooth profiles at once, each where the signed root deviance has a given value.

This is Newton's method on the Lagrange conditions (Venzon and Moolgavkar 1988, Applied Statistics
37, 87). It holds a function of the parameters as easily as a parameter, so a whole band is one
batch. What it fails to find, or cannot vouch for, is left to the careful search in `ends.py`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from likelihoodlab import differences
from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers import Diagnosis, ProximalPenalty, central_path, whiten
from likelihoodlab.uncertainty.profiles.near_quadratic import (
    ends_near_wald,
    has_one_regular_maximum,
)
from likelihoodlab.uncertainty.profiles.region_boundary import RegionBoundary

_MOST_ITERATIONS = 25
# In standard errors: a step that ends the search, and the step of a second difference.
_LAST_STEP, _CURVATURE_STEP = 1e-5, 0.02
# A step of a bounded coordinate that is too long to be the last.
_LONGEST_LAST_MOVE = 0.1
# A level set that curves by less than this, in whitened coordinates, is a plane.
_PLANE = 1e-6
# A trial is drawn back if its root deviance exceeds its target by this much.
_OVERSHOOT = 1.5
# The shares of the way out at which a function is checked for moving steadily.
_WAY_OUT = np.linspace(0, 1, 7)
# Moves of a bounded coordinate, from the warm start towards its bound, at which it is tried.
_TOWARDS_BOUND = np.array([0.0, 1.0, 2.0, 4.0, 8.0])
# That of the penalty which holds it there, against the rounding errors of its own slope.
_STIFFNESS = 1e6
# The weights of the log barriers, down to about a millionth. Each is a quarter of the one before,
# because after a larger cut the last solution is too far away for Newton's method.
_BARRIERS = tuple(0.1 / 4**k for k in range(9))


class Points(NamedTuple):
    """Arrays have an entry for each task."""

    x: Array
    found: Array
    # An orthonormal whitened basis, whose first column is the direction in which the entry rises.
    frame: Array
    # That of the information on the other directions, with the entry held.
    log_determinant: Array


class Contour:
    """For a fit whose series all have regular maxima, or for regular functions of one series."""

    def __init__(self, fit: Fit, last_step: float = _LAST_STEP) -> None:
        self.fit, self.quantities, self._last_step = fit, fit.quantities, last_step
        self.centre, self._problem = fit.solution.finite_x, fit.problem
        # Coordinates that are held: on a bound, or along a direction that the data leave open. An
        # estimable function is the same wherever the latter are.
        diagnosis, is_bounded = fit.solution.diagnosis[0], fit.problem.space.bounded
        runs_out = (diagnosis == Diagnosis.RUNAWAY) & is_bounded
        self._on_bound = (diagnosis == Diagnosis.BOUND) | runs_out
        self._is_free_and_bounded = is_bounded & ~self._on_bound
        stiffness = _STIFFNESS * self._on_bound
        if found := fit.unidentified.get(0):
            stiffness += np.isin(np.arange(fit.n_parameters), found.pivots) / found.scale**2
        self.factor = fit.warm_start.factor
        if found or stiffness.any():
            self._problem = fit.problem.adding(ProximalPenalty(self.centre, stiffness[None]))
            self.factor = whiten(self._problem, self.centre).factor
        self._is_plane = np.tile(self.quantities.coordinate >= 0, (len(self.centre), 1))
        self._is_plane |= fit.n_parameters == 1
        self._height = fit.solution.value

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

    def points(
        self, series: Array, entry: Array, root: Array, start: Array | None = None
    ) -> Points:
        """The restricted maxima at these root deviances, which are positive above the estimate."""
        count = len(root)
        centre, factor = self.centre[series], self.factor[series]
        if start is None:
            rise = self._frames(centre, series, entry)[0][:, :, :1]
            start = centre + root[:, None] * (factor @ rise)[:, :, 0]
            own = np.flatnonzero(self.quantities.coordinate[entry] >= 0)
            if self.fit.latent and has_one_regular_maximum(self.fit):
                # A Hessian of a marginal likelihood costs as much as many gradients.
                near = ends_near_wald(self.fit, self.quantities.coordinate[entry[own]], root[own])
                start[own] = np.where(np.isnan(near), start[own], near)
        found = Points(start.copy(), np.zeros(count, bool), np.zeros(factor.shape), np.zeros(count))
        last_good, live = centre.copy(), np.flatnonzero(np.isfinite(start.sum(axis=1) + root))
        for _ in range(_MOST_ITERATIONS):
            if not live.size:
                break
            x = self.fit.problem.space.confine(found.x[live])
            step, found.frame[live], found.log_determinant[live] = self._step(
                x, series[live], entry[live], root[live]
            )
            is_good = np.asarray(np.isfinite(step).all(axis=1))
            length = np.linalg.norm(step, axis=1)
            last_good[live[is_good]] = x[is_good]
            move = (factor[live] @ found.frame[live] @ step[:, :, None])[:, :, 0]
            found.x[live] = np.where(is_good[:, None], x + move, (x + last_good[live]) / 2)
            # A slope that fades towards a bound also looks converged, but it leaves a long step.
            is_short = np.abs(move) * self._is_free_and_bounded < _LONGEST_LAST_MOVE
            found.found[live] = (length < self._last_step) & is_short.all(axis=1)
            live = live[~found.found[live]]
        if (which := np.flatnonzero(found.found & (self.quantities.coordinate[entry] < 0))).size:
            way = centre[which, None] + _WAY_OUT[:, None] * (found.x - centre)[which, None]
            changes = np.diff(self.quantities.each_own(way, entry[which])) * root[which, None]
            found.found[which] = np.all(changes > 0, axis=1)
        if self._on_bound.any():
            found.found[found.found] = self._stays_on_bounds(found.x[found.found])
        if (
            self.fit.solution.has(Diagnosis.RUNAWAY)[0]
            and self.fit.unidentified
            and found.found.any()
        ):
            found.found[found.found] = self._stays_at_infinity(
                found.x[found.found], entry[found.found]
            )
        return found

    def _stays_at_infinity(self, x: Array, entry: Array) -> Array:
        """Whether the Lagrangian falls when the coordinates that run away are brought back in."""
        [centre], [interior] = self.centre, self.fit.warm_start.x
        way_in = centre - self.fit.unidentified[0].further(centre, interior)
        step = tol.STEP * (x - centre)
        probes = np.stack([x - step, x + step, x, x + way_in], axis=1)
        heights, noise = self.fit.problem.values_around(probes)
        values = self.quantities.each_own(probes, entry)
        multiplier = np.diff(heights[:, :2]) / np.diff(values[:, :2])
        gain = np.diff(heights[:, 2:]) - multiplier * np.diff(values[:, 2:])
        return ~(gain[:, 0] > tol.NEGLIGIBLE + noise.max(axis=1))

    def _stays_on_bounds(self, x: Array) -> Array:
        """Whether no coordinate that is on a bound at the estimate would now gain by leaving it."""
        [inside], probes = self.fit.warm_start.x, [x]
        for j in np.flatnonzero(self._on_bound):
            for value in inside[j] + np.sign(self.centre[0, j]) * _TOWARDS_BOUND:
                probes.append(np.where(np.arange(len(inside)) == j, value, x))
        values, noise = self.fit.problem.values_around(np.stack(probes, axis=1))
        return ~tol.is_higher(values, values[:, :1], noise, tol.NEGLIGIBLE).any(axis=1)

    def is_extreme(self, x: Array, entry: Array, root: Array) -> Array:
        """For one series, whether no point on the outline of the likelihood region goes further.

        One does where a function has a second branch, as the greater of two parameters has.
        """
        is_extreme, reached = np.ones(len(root), bool), np.sign(root) * self.values(x, entry)
        is_function = self.quantities.coordinate[entry] < 0
        for cutoff in np.unique(np.abs(root[is_function])) if len(self.centre) == 1 else ():
            which = np.flatnonzero(is_function & (np.abs(root) == cutoff))

            def goes_further(points: Array, which: Array = which) -> Array:
                values = np.sign(root[which]) * self.quantities(points)[:, entry[which]]
                return values > reached[which]

            boundary = RegionBoundary(self.fit, 0, cutoff * (1 - tol.STEP))
            outline = boundary.outline_where(lambda at: np.asarray(goes_further(at).any(axis=1)))
            is_extreme[which] = ~goes_further(outline).any(axis=0)
        return is_extreme

    def _frames(self, x: Array, series: Array, entry: Array) -> tuple[Array, Array]:
        """The frame at each point, and the entry's slope along its first column."""
        factor, coordinate = self.factor[series], self.quantities.coordinate[entry]
        rates = factor[np.arange(len(x)), coordinate]
        if (which := np.flatnonzero(coordinate < 0)).size:
            own = partial(self.quantities.each_own, entry=entry[which])
            rates[which] = differences.slopes(own, x[which], tol.STEP * factor[which].mT) / tol.STEP
        frames, slopes = np.linalg.qr(finite(rates)[:, :, None], "complete")
        slopes = np.where(np.isfinite(rates).all(axis=1), slopes[:, 0, 0], 0.0)
        frames[:, :, 0] *= np.where(slopes == 0, np.nan, np.sign(slopes))[:, None]
        return frames, np.abs(slopes)

    def _step(self, x: Array, series: Array, entry: Array, root: Array) -> tuple[Array, ...]:
        """Newton's step in each frame, or NaN at a point that is no good to go on from."""
        problem, (frames, rates) = self._problem.take(series), self._frames(x, series, entry)
        basis = finite(self.factor[series] @ frames)
        fall = self._height[series] - problem.values(x)[0]
        gradient, hessian, _ = problem.derivatives(x, basis)
        information = -hessian[:, 1:, 1:]
        if (which := np.flatnonzero(~self._is_plane[series, entry])).size:
            own = partial(self.quantities.each_own, entry=entry[which])
            moves = _CURVATURE_STEP * basis[which, :, 1:].mT
            scale = _CURVATURE_STEP**2 * rates[which, None, None]
            curvature = differences.curvatures(own, x[which], moves) / scale
            information[which] += gradient[which, :1, None] * curvature
            # A function of one linear predictor has flat level sets, which need no second look.
            self._is_plane[series[which], entry[which]] = (
                np.abs(curvature).max(axis=(1, 2)) < _PLANE
            )
        values, vectors = np.linalg.eigh(finite(information))
        # With next to no information left, a coordinate has run onto a plateau.
        inverse = vectors / np.where(values > tol.RANK, values, np.nan)[:, None] @ vectors.mT
        across, following = (np.vecdot(inverse, v[:, None, 1:]) for v in (gradient, hessian[:, 0]))
        reached = np.sqrt(2 * fall - np.vecdot(gradient[:, 1:], across))
        slope = gradient[:, 0] + np.vecdot(hessian[:, 0, 1:], across)
        along = (root + np.sign(slope) * reached) * reached / np.abs(slope)
        step = np.column_stack([along, across + following * along[:, None]])
        # No step is longer than the distance from the estimate, or than one standard error.
        longest = np.maximum(np.linalg.norm(self._whitened(x, series), axis=1), 1.0)
        step /= np.maximum(np.linalg.norm(step, axis=1) / longest, 1.0)[:, None]
        step[~(2 * fall < (np.abs(root) + _OVERSHOOT) ** 2) | ~(rates > 0)] = np.nan
        return step, frames, np.log(values).sum(axis=1)

    def _whitened(self, x: Array, series: Array) -> Array:
        return np.linalg.solve(self.factor[series], (x - self.centre[series])[:, :, None])[:, :, 0]


def all_ends(n_series: int, entries: Array, tails: Array) -> tuple[Array, Array, Array]:
    """The series, entry and end of each limit that is not left open."""
    grids = np.meshgrid(np.arange(n_series), entries, np.flatnonzero(tails), indexing="ij")
    series, entry, end = (grid.ravel() for grid in grids)
    return series, entry, end
