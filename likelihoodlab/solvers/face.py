"""A face: the limit in which a supremum lies, and the limit of any quantity there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite

# A quantity is followed this far along each direction, in units of the predictor that moves most.
_DISTANCES, _FARTHEST = np.array([3.0, 60.0, 1e3, 3e4]), 1e6
# One that is still moving there has a finite limit if it is the same at these two distances.
_LATE = (1e8, 1e9)
# It has moved if it changes by this share of its size, or of its distance from an interior value.
_MOVED = 1e-6
# That value is taken this far inside. It can overflow there, so it counts only up to this distance.
_INSIDE, _LONGEST_REACH = 36.0, 1e3
# The share of a point's depth at which an entry that has underflowed is looked at again.
_SHALLOW = 0.02

# From a batch of points to the entries at each.
Function = Callable[[Array], Array]


def _without_traces(rows: Array) -> Array:
    return rows * (np.abs(rows) > tol.RANK * np.abs(rows).max(axis=1, keepdims=True, initial=0))


@dataclass(frozen=True, eq=False)
class Face:
    """Directions from a point that is as high as the supremum, over (direction, coordinate).

    The likelihood rises to its supremum along any positive combination of the `rays`, which span
    its cone of recession (Geyer 2009). A bounded coordinate that is at an end has its own axis as a
    ray. The likelihood is level along the `flats`, either way.
    """

    rays: Array
    flats: Array
    # For each coordinate, a move that is as large as those of the others.
    scale: Array

    @cached_property
    def _shares(self) -> tuple[Array, Array]:
        """The rays and the flats, with no trace in the coordinates that they leave alone."""
        return _without_traces(self.rays / self.scale), _without_traces(self.flats / self.scale)

    @cached_property
    def limits(self) -> Array:
        """That of each coordinate: an infinity, NaN if it depends on the way, and else zero."""
        rays, flats = self._shares
        rises, falls = (rays > 0).any(axis=0), (rays < 0).any(axis=0)
        is_open = rises & falls | flats.any(axis=0)
        return np.select([is_open, rises, falls], [np.nan, np.inf, -np.inf], 0.0)

    @property
    def is_level(self) -> Array:
        """Whether a flat moves each coordinate."""
        return np.asarray(self._shares[1].any(axis=0))

    @property
    def is_on_a_ray(self) -> Array:
        return np.asarray(self._shares[0].any(axis=0))

    def joined(self, other: "Face") -> "Face":
        """With the directions of a face in other coordinates too."""
        return Face(
            np.vstack([self.rays, other.rays]), np.vstack([self.flats, other.flats]), self.scale
        )

    def spanned(self, directions: Array) -> Array:
        """Independent columns that span these rows, with no trace of other coordinates."""
        shares = _without_traces(directions / self.scale)
        basis = linalg.orth(shares.T, tol.RANK) if shares.any() else shares.T[:, :0]
        return basis * (shares.any(axis=0) * self.scale)[:, None]

    @cached_property
    def directions(self) -> Array:
        """An orthonormal basis of them all, in the coordinates over `scale`."""
        rays, flats = self._shares
        level = linalg.orth(flats.T, tol.RANK) if len(flats) else flats.T
        rest = (rays - rays @ level @ level.T).T
        return np.hstack([level, linalg.orth(rest, tol.RANK) if len(rays) else rest])

    @cached_property
    def pivots(self) -> Array:
        """Coordinates that leave the rest identified when they are held, one for each direction."""
        return linalg.qr(self.directions.T, pivoting=True)[2][: self.directions.shape[1]]

    @np.errstate(all="ignore")
    def extremes(self, function: Function, x: Array) -> Array:
        """The least and the greatest limit of each entry along the face, over (entry, end)."""
        directions = np.vstack([self.rays, self.flats, -self.flats, self.rays.sum(axis=0)])
        distances = *_DISTANCES[-2:], _FARTHEST
        near, far, farthest = (function(x + distance * directions) for distance in distances)
        [here] = function(x[None])
        # An entry goes on for ever if it keeps its pace twice. A probability can turn once, late.
        is_steady = np.abs(far - here) > 2 * np.abs(near - here) + _MOVED * (np.abs(here) + 1)
        is_steady &= ~(np.abs(farthest - here) < 2 * np.abs(far - here))
        seen = np.vstack([here, near, np.where(is_steady, np.sign(far - here) * np.inf, far)])
        return np.column_stack([np.fmin.reduce(seen), np.fmax.reduce(seen)])

    @np.errstate(all="ignore")
    def limits_of(self, function: Function, x: Array, ranges: Array) -> Array:
        """Those of the entries of a function, from each of some points on this face.

        It is taken along the sum of the rays, and is NaN if any one direction leads away from it.
        `ranges` holds the least and the greatest value of each entry.
        """
        found, is_lost = self._limits_from(function, x, ranges)
        is_lost &= ~(np.isfinite(found) & (found != 0))
        if len(self.rays) and is_lost.any():
            # An entry such as a ratio of two probabilities can underflow before it shows its trend.
            depth = (x / self.scale) @ self.directions @ self.directions.T * self.scale
            shallow, _ = self._limits_from(function, x - (1 - _SHALLOW) * depth, ranges)
            found = np.where(is_lost & ~(np.isfinite(shallow) & (shallow != 0)), shallow, found)
        return found

    def _limits_from(self, function: Function, x: Array, ranges: Array) -> tuple[Array, Array]:
        """Also returns the entries that were lost on the way."""
        centre = self.rays.sum(axis=0, keepdims=True)

        def along(direction: Array) -> tuple[Array, Array, Array]:
            """The last two values of each entry, and whether a later one was lost, as 0 / 0 is."""
            points = x + _DISTANCES[:, None, None] * direction
            before, last, is_lost = here, here, np.zeros(here.shape, bool)
            for found in function(np.concatenate(points)).reshape(*points.shape[:2], -1):
                is_lost = is_lost | np.isnan(found)
                before, last = np.where(is_lost, before, last), np.where(is_lost, last, found)
            return before, last, is_lost

        here, inside = np.split(function(np.concatenate([x, x - _INSIDE * centre])), 2)
        reach = np.fmin(finite(np.abs(inside - here)), _LONGEST_REACH)

        def least(is_lost: Array) -> Array:
            """An entry that underflows is judged by its trend, however small it is."""
            return _MOVED * (np.abs(here) + reach * ~is_lost) + tol.TINY

        near, far, is_lost = along(centre)
        has_moved = np.abs(far - here) > least(is_lost)
        is_moving = has_moved & ~(np.abs(far - near) <= _MOVED * np.abs(near)) | np.isinf(far)
        vanishes = is_moving & (np.abs(far) < np.abs(near)) & (is_lost | (far == 0))
        endless = np.clip(np.sign(np.where(np.isinf(far), far, far - here)) * np.inf, *ranges.T)
        # Rounding grows with the distance, unless the entry has come to rest on a whole number.
        settled = np.where(has_moved | (far == np.round(far)), far, here)
        limits = np.select([vanishes, is_moving], [0.0, endless], settled)
        if (is_slow := np.isinf(limits) & np.isfinite(far)).any():
            # A probability close to a boundary between classes comes to rest only much further out.
            late, last = (function(x + distance * centre) for distance in _LATE)
            limits = np.where(is_slow & np.isfinite(last) & (late == last), last, limits)
        for direction in (*self.rays, *self.flats, *-self.flats):
            _, last, is_gone = along(direction)
            setback = np.where(
                np.isinf(limits),
                np.sign(limits) * (here - last),
                np.abs(last - limits) - np.abs(here - limits),
            )
            limits[setback > least(is_gone)] = np.nan
            is_lost = is_lost | is_gone
        return limits, is_lost
