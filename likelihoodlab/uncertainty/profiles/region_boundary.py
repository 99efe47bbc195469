"""The extremes of a function on the boundary of a likelihood region, found without its derivatives.

A profile interval is the range of a quantity over that region. This search only ranks values, so
it also serves functions that jump, stay level or have a pole.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.branches import profile_directions
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.roots import arithmetic_mean, bisect
from likelihoodlab.streams import stream

# Multiples of the cut-off at which a ray is tried, so that it stops at the first way out.
_RAY_LENGTHS = np.array([0, 0.6, 0.9, 1.2, 1.6, 2.2, 3, 4.5, 7, 12, 30, 1e2, 1e3, 1e5, 1e8])
# From this cost of an evaluation a sample is large.
_DEAR_OUTLINE = 10_000
# The lengths at which rays are screened. The first is taken to be inside the region.
_SCREENED, _SCREENED_IF_LARGE = _RAY_LENGTHS[:7], np.array([0.0, 1.2])
# Screening saves nothing if the function costs this many times as much as the likelihood.
_DEAR_FUNCTION = 4
# Cut-offs this close count as alike.
_CLOSE_CUTOFFS = 0.2
_FIRST_RAYS, _RAYS_A_ROUND, _ROUNDS = 128, 24, 20


class Extreme(NamedTuple):
    # Infinite at a pole, and NaN if the function has no value on the boundary.
    value: float
    x: Array


class RegionBoundary:
    """Where the root deviance of one series reaches a cut-off."""

    def __init__(self, fit: Fit, series: int, cutoff: float) -> None:
        self._problem = fit.problem.take(np.array([series]))
        self._centre = fit.warm_start.x[series]
        self._columns = cutoff * fit.warm_start.factor[series]
        self._top = fit.solution.value[series]
        self._floor = self._top - cutoff**2 / 2
        self._is_function_dear = fit.quantities.width > _DEAR_FUNCTION * self._problem.density.cost

    def _holds(self, points: Array) -> Array:
        value, noise = self._problem.values_around(points[None])
        # A point above the fit belongs to another maximum, or to a spike.
        return (value[0] - noise[0] >= self._floor) & (value[0] < self._top + tol.BETTER)

    def along(self, directions: Array, halvings: int) -> Array:
        """The last point inside on each ray, or NaN if the rays start outside."""
        moves = directions / np.linalg.norm(directions, axis=1, keepdims=True) @ self._columns.T

        def at(distance: Array, which: Array | slice = slice(None)) -> Array:
            return self._problem.space.confine(self._centre + distance[:, None] * moves[which])

        near, far = np.full((2, len(moves)), np.nan)
        live = np.arange(len(moves))
        for length in _RAY_LENGTHS:
            far[live] = length
            live = live[self._holds(at(far[live], live))]
            near[live] = length
            if not live.size:
                break
        return at(bisect(lambda to: self._holds(at(to)), near, far, halvings, arithmetic_mean)[0])

    @cached_property
    def _first_directions(self) -> Array:
        axes = np.eye(len(self._centre))
        scattered = stream("first rays").normal(size=(_FIRST_RAYS, len(axes)))
        along_profiles = profile_directions(self._columns)
        return np.concatenate([axes, -axes, along_profiles, -along_profiles, scattered])

    @cached_property
    def outline(self) -> Array:
        """Points all around the boundary, each a little inside it."""
        return self.along(self._first_directions, halvings=5)

    def outline_where(self, matters: Callable[[Array], Array]) -> Array:
        """At least those points of the outline that might meet a condition.

        A ray is followed only if it is still inside at the last length before it meets it. A large
        sample's region is so close to an ellipsoid that one length is enough.
        """
        is_large = self._problem.density.cost >= _DEAR_OUTLINE
        if self._is_function_dear and not is_large:
            return self.outline
        rays = self._first_directions / np.linalg.norm(self._first_directions, axis=1)[:, None]
        lengths = _SCREENED_IF_LARGE if is_large else _SCREENED
        points = self._problem.space.confine(
            self._centre + lengths[:, None, None] * (rays @ self._columns.T)
        )
        is_met = np.array([matters(some) for some in points[1:]])
        is_met[-1] |= not is_large
        [which] = np.nonzero(is_met.any(axis=0))
        if which.size:
            which = which[self._holds(points[is_met.argmax(axis=0)[which], which])]
        return self.along(rays[which], halvings=5) if which.size else self._centre[None]

    def highest(self, function: Callable[[Array], Array]) -> Extreme:
        """A random search over directions, which narrows around the best one so far."""
        rng, size = stream("rays"), len(self._centre)
        directions, points = self._first_directions, self.outline
        spread, history = 0.5, []
        for _ in range(_ROUNDS):
            values = function(points)
            if np.isnan(values).all():
                return Extreme(np.nan, self._centre)
            best = np.nanargmax(values)
            history.append(values[best])
            x, ray = points[best], directions[best] / np.linalg.norm(directions[best])
            scattered = spread / np.sqrt(size) * rng.normal(size=(_RAYS_A_ROUND, size))
            directions = np.concatenate([ray[None], ray + scattered])
            points = self.along(directions, halvings=min(5 + len(history), 24))
            spread *= 0.6
        # A peak has long settled by the last rounds, and a pole has not.
        if history[-1] > 4 * history[-8] > 0:
            return Extreme(np.inf, x)
        return Extreme(np.fmax(history[-1], function(self._limit(x)[None])[0]), x)

    def _limit(self, x: Array) -> Array:
        """Where a ray leads that never leaves the region."""
        move, space = x - self._centre, self._problem.space
        endless = np.abs(move) > np.where(
            space.bounded,
            tol.OVERFLOWING,
            _RAY_LENGTHS[-1] / 100 * np.linalg.norm(self._columns, axis=1),
        )
        return np.where(endless, np.sign(move) * np.inf, x)


def boundaries_at(fit: Fit, root: Array) -> Iterator[tuple[Array, RegionBoundary]]:
    """Cut-offs of one series that are close share the likelihood region of the least of them."""
    classes, fit = np.floor(np.abs(root) / _CLOSE_CUTOFFS), fit.with_rough_integrals
    for own in np.unique(classes[np.isfinite(classes)]):
        which = np.flatnonzero(classes == own)
        yield which, RegionBoundary(fit, 0, np.abs(root[which]).min() * (1 - tol.STEP))


def is_extreme(fit: Fit, values: Array, entry: Array, root: Array) -> Array:
    """For one series, whether no point on the outline of the likelihood region goes further.

    One does where a function has a second branch, as the greater of two parameters has.
    """
    found, reached = np.ones(len(root), bool), np.sign(root) * values
    is_function = (fit.quantities.coordinate[entry] < 0) & np.isfinite(values)
    is_checked = is_function & (len(fit.solution.x) == 1)
    for which, boundary in boundaries_at(fit, np.where(is_checked, root, np.nan)):

        def goes_further(points: Array, which: Array = which) -> Array:
            return np.sign(root[which]) * fit.quantities(points)[:, entry[which]] > reached[which]

        outline = boundary.outline_where(lambda at: np.asarray(goes_further(at).any(axis=1)))
        found[which] = ~goes_further(outline).any(axis=0)
    return found


def values_if_extreme(fit: Fit, x: Array, entry: Array, root: Array) -> Array:
    """Each entry at its own point, or NaN if that point is, or if the outline goes further."""
    values, found = np.full(len(x), np.nan), np.flatnonzero(np.isfinite(x).all(axis=1))
    if found.size:
        values[found] = fit.quantities.each_own(x[found, None], entry[found])[:, 0]
    return np.where(is_extreme(fit, values, entry, root), values, np.nan)
