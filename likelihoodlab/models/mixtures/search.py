"""The local maxima of a mixture, by the EM algorithm from many starts, for many data sets at once.

K components are grown from the best fit of one fewer: by splitting each of its components, and by
adding one where rows are denser than it expects. Random partitions join those starts. All of them
take a few steps, and only the best distinct ones go on.

A start is the share of each row that each component takes, over (data set, start, component, row).
"""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, eigenpairs
from likelihoodlab.effort import record, spend
from likelihoodlab.models.family import Values
from likelihoodlab.models.mixtures.components import Components, standardised

# Two fits are one if their rows' log densities differ by less than this root mean square.
_SAME_FIT = 0.02
# No start gives a component less than this share of any row, so that none is singular.
_LEAST_SHARE = 1e-9
# An added component starts on this many rows more than it has columns, or on a multiple of that.
_SPARE_ROWS, _GROWTH, _MOST_SIZES = 3, 2.2, 7
# The steps between two looks at the heights, each of which takes a logarithm of every row.
_STRIDE = 4
_STEP_EFFORT, _ENTRY_EFFORT = 100.0, 0.004


class Thoroughness(NamedTuple):
    # The numbers of random partitions, and of the rows around which a component might be added.
    partitions: int
    centres: int
    # For each round: its most steps, and how many broad and how many added starts are then kept.
    rounds: tuple[tuple[int, int, int], ...]
    # The gain of a step at which EM stops.
    tolerance: float


FOR_A_FIT = Thoroughness(12, 160, ((12, 8, 5), (30, 4, 3), (60, 3, 2)), 1e-3)
FOR_A_REPLICATE = Thoroughness(3, 40, ((8, 3, 2), (25, 2, 1), (60, 2, 1)), 1e-3)
# For the fits of fewer components, from which the last one grows.
_ON_THE_WAY = ((8, 2, 2), (20, 1, 1))
# For the fits of a subsample, once they meet all the rows.
_ON_ALL_ROWS = ((5, 3, 0), (13, 3, 0))
# For the fits in which each component in turn has moved to the rows that fit worst.
_AFTER_A_MOVE = ((5, 2, 0), (13, 1, 0))
# Those are this share of the rows, and no more than this number.
_SHARE_WORST, _MOST_WORST = 0.1, 64


class _Fits(NamedTuple):
    shares: Array
    # Over (data set, start, row) and (data set, start), each up to a constant.
    rows: Array
    heights: Array

    def take(self, which: Array) -> "_Fits":
        return _Fits(*(part[np.arange(len(which))[:, None], which] for part in self))


class _Neighbourhoods(NamedTuple):
    """For some central rows: their nearest rows in order, and how far the first few reach."""

    nearest: Array
    sizes: Array
    squared_radii: Array


class MixtureSearch:
    """`y` is over (data set, row, column), and `weights` over (data set, row)."""

    def __init__(
        self,
        components: Components,
        y: Array,
        weights: Array,
        effort: Thoroughness,
        rng: np.random.Generator,
    ) -> None:
        self._components, self._weights, self._effort, self._rng = components, weights, effort, rng
        self._z, self._count = standardised(y, weights)[0], weights.sum(axis=1, keepdims=True)

    def maxima(self, size: int) -> Array:
        """The shares of a few fits, with NaN for those that failed.

        The last is that of one component fewer with one of them doubled, which never fails.
        """
        base = self._climbed(np.ones((len(self._z), 1, 1, self._z.shape[1])), 1)
        neighbourhoods = self._neighbourhoods()
        for count in range(2, size + 1):
            broad = np.concatenate(
                [self._splits(base), self._partitions(count, count == size)], axis=1
            )
            added = self._additions(base, neighbourhoods)
            record("starts", len(broad) * (broad.shape[1] + added.shape[1]))
            rounds = self._effort.rounds if count == size else _ON_THE_WAY
            fits = self._with_doubled(
                self._survivors(broad + _LEAST_SHARE, added + _LEAST_SHARE, rounds), base
            )
            base = self._best(fits, n_broad=rounds[-1][1])
        return fits.shares

    def continued(self, shares: Array) -> Array:
        """The same after more steps. The shares need cover only some of the rows."""
        fits = self._survivors(shares[:, :-1], shares[:, :0], _ON_ALL_ROWS)
        return np.concatenate([fits.shares, shares[:, -1:]], axis=1)

    def with_stray_clusters(self, shares: Array) -> Array:
        """The same, with better fits that move a component onto the rows that fit worst.

        A subsample, or a few central rows, can miss a small cluster that lies far from the rest.
        """
        sets, size = np.arange(len(shares)), shares.shape[2]
        # The last fit counts too, since a lone row of such a cluster makes all the others collapse.
        fits = self._climbed(shares, 1)
        best = fits.take(np.argmax(fits.heights, axis=1)[:, None])
        for _ in range(size - 1):
            inside, gains = self._stray_cluster(best)
            # A small, wide component may cover several clusters, and hide what each would gain.
            is_covered = (
                np.vecdot(best.shares, self._weights[:, None, None]).min(axis=2) < _MOST_WORST
            )
            if not np.any(gains > self._penalty * ~is_covered):
                break
            moved = np.where(np.eye(size, dtype=bool)[:, :, None], inside, best.shares * ~inside)
            best = self._survivors(moved + _LEAST_SHARE, moved[:, :0], _AFTER_A_MOVE)
            highest = fits.heights.max(axis=1, keepdims=True)
            if not (is_better := np.any(best.heights > highest + self._penalty, axis=1)).any():
                break
            lowest = sets[is_better], np.argmin(fits.heights[:, :-1], axis=1)[is_better]
            shares[lowest], fits.heights[lowest] = (
                best.shares[is_better, 0],
                best.heights[is_better, 0],
            )
        return shares

    def _stray_cluster(self, fit: _Fits) -> tuple[Array, Array]:
        """Which of the rows that fit worst would gain most from a component, and about how much."""
        rows = np.where(self._weights > 0, fit.rows[:, 0], np.inf)
        count = min(_MOST_WORST, int(_SHARE_WORST * rows.shape[1]))
        worst = np.argpartition(rows, count, axis=1)[:, :count]
        z = np.take_along_axis(self._z, worst[:, :, None], 1)
        rows, weights = (np.take_along_axis(a, worst, 1)[:, None] for a in (rows, self._weights))
        # The candidates are the nearest neighbours of each such row, and the very worst rows.
        distances = np.sum((z[:, :, None] - z[:, None]) ** 2, axis=3)
        ranks = np.hstack([distances, rows]).argsort(axis=2).argsort(axis=2)
        sizes = self._sizes[: max(np.sum(self._sizes <= count), 1)]
        members = np.hstack([ranks < size for size in sizes])
        masses = members * weights
        own = self._components.of_rows(worst).log_densities(masses[:, :, None])[:, :, 0]
        gains = np.vecdot(np.logaddexp(0, own - rows), weights) - masses.sum(axis=2)
        gains = np.where(np.isfinite(gains), gains, -np.inf)
        inside = np.zeros(self._weights.shape, bool)
        np.put_along_axis(inside, worst, members[np.arange(len(z)), gains.argmax(axis=1)], 1)
        return inside[:, None, None], gains.max(axis=1, keepdims=True)

    @property
    def _sizes(self) -> Array:
        """The numbers of rows on which a component may be added."""
        least = self._z.shape[2] + _SPARE_ROWS
        return np.rint(least * _GROWTH ** np.arange(_MOST_SIZES)).astype(int)

    @property
    def _penalty(self) -> Array:
        """An added component has to gain what BIC asks, or it may be a chance clump."""
        size = self._z.shape[2]
        return np.log(self._count) * (1 + size * (size + 3) / 2) / 2

    def estimates(self, shares: Array) -> tuple[Values, Array]:
        """Those of the components, and their weights."""
        masses = shares * self._weights[:, None, None]
        return self._components.estimates(masses), masses.sum(axis=3) / masses.sum(axis=(2, 3))[
            :, :, None
        ]

    def _climbed(self, shares: Array, steps: int) -> _Fits:
        weights, before = self._weights[:, None, None], -np.inf
        for step in range(steps):
            spend(_ENTRY_EFFORT * shares.size, _STEP_EFFORT)
            shares = self._components.log_densities(shares * weights)
            highest = shares.max(axis=2, keepdims=True)
            np.exp(np.subtract(shares, highest, out=shares), out=shares)
            total = shares.sum(axis=2, keepdims=True)
            shares /= total
            if (steps - 1 - step) % _STRIDE == 0:
                rows = np.where(weights > 0, highest + np.log(total), 0.0)[:, :, 0]
                heights = np.nan_to_num(
                    np.vecdot(rows, weights[:, 0]), nan=-np.inf, posinf=-np.inf, neginf=-np.inf
                )
                if not np.any(heights - before > _STRIDE * self._effort.tolerance):
                    break
                before = heights
        return _Fits(shares, rows, heights)

    def _survivors(
        self, broad: Array, added: Array, rounds: tuple[tuple[int, int, int], ...]
    ) -> _Fits:
        """The two kinds are ranked apart, so that narrow maxima cannot crowd out the broad ones."""
        shares, n_broad = np.concatenate([broad, added], axis=1), broad.shape[1]
        for steps, *kept in rounds:
            fits = self._climbed(shares, steps)
            heights, chosen = fits.heights.copy(), []
            is_broad = np.arange(heights.shape[1]) < n_broad
            for kind in np.repeat([True, False], kept):
                own = np.where(is_broad == kind, heights, -np.inf)
                best = np.argmax(own, axis=1)[:, None]
                chosen.append((best, np.take_along_axis(own, best, 1)))
                gaps = (fits.rows - np.take_along_axis(fits.rows, best[:, :, None], 1)) ** 2
                is_same = np.vecdot(gaps, self._weights[:, None]) < _SAME_FIT**2 * self._count
                heights[is_same & np.isfinite(chosen[-1][1])] = -np.inf
            which, found = map(np.hstack, zip(*chosen, strict=True))
            fits = fits.take(which)._replace(heights=found)
            shares = np.where(np.isfinite(found)[:, :, None, None], fits.shares, np.nan)
            n_broad = kept[0]
        return fits._replace(shares=shares)

    def _with_doubled(self, fits: _Fits, base: _Fits) -> _Fits:
        half = base.shares[:, :, :1] / 2
        doubled = base._replace(shares=np.concatenate([half, half, base.shares[:, :, 1:]], axis=2))
        return _Fits(*(np.concatenate(pair, axis=1) for pair in zip(fits, doubled, strict=True)))

    def _best(self, fits: _Fits, n_broad: int) -> _Fits:
        position = np.arange(fits.heights.shape[1])
        scores = fits.heights - self._penalty * ((position >= n_broad) & (position < position[-1]))
        return fits.take(np.argmax(scores, axis=1)[:, None])

    def _splits(self, base: _Fits) -> Array:
        """Each component cut across its longest axis, and into a core and a halo."""
        shares, z = base.shares[:, 0], self._z[:, None]
        masses = shares * self._weights[:, None]
        masses = (masses / masses.sum(axis=2, keepdims=True))[:, :, None]
        centred = z - masses @ z
        variances, axes = eigenpairs(np.nan_to_num(masses * centred.mT @ centred))
        whitened = centred @ axes / np.sqrt(np.maximum(variances, tol.TINY))[:, :, None]
        sides = whitened[..., -1] > 0, np.mean(whitened**2, axis=3) < 0.5
        own = np.eye(shares.shape[1])[:, :, None]
        parts = [(shares * side)[:, :, None] for side in sides]
        return np.concatenate(
            [np.concatenate([shares[:, None] - own * part, part], axis=2) for part in parts], axis=1
        )

    def _drawn(self, odds: Array) -> Array:
        """A row for each of the odds over (data set, draw, row)."""
        totals = np.cumsum(odds, axis=2)
        levels = self._rng.random((*odds.shape[:2], 1)) * totals[:, :, -1:]
        return np.argmax(totals > levels, axis=2)

    def _distances(self, rows: Array) -> Array:
        """The squared ones from some rows to all, over (data set, chosen row, row)."""
        centres = np.take_along_axis(self._z, rows[:, :, None], 1)
        squares = np.sum(self._z**2, axis=2)
        found = np.take_along_axis(squares, rows, 1)[:, :, None] + squares[:, None]
        return np.maximum(found - 2 * centres @ self._z.mT, 0.0)

    def _partitions(self, count: int, is_last: bool) -> Array:
        """Each row goes to the nearest of some random centres, drawn as in k-means++."""
        shape = len(self._z), self._effort.partitions if is_last else 2, self._z.shape[1]
        nearest, distances = np.ones(shape), list[Array]()
        for _ in range(count):
            distances.append(self._distances(self._drawn(nearest * self._weights[:, None])))
            nearest = np.min(distances, axis=0)
        shares = 1.0 * (np.stack(distances, axis=2) == nearest[:, :, None])
        return shares / shares.sum(axis=2, keepdims=True)

    def _neighbourhoods(self) -> _Neighbourhoods:
        length, used = self._z.shape[1], self._weights > 0
        order = np.argsort(np.where(used, self._z[:, :, 0], np.inf), axis=1)
        levels = np.linspace(0, 1, min(self._effort.centres, length))
        centres = np.take_along_axis(
            order, np.rint(levels * (used.sum(axis=1, keepdims=True) - 1)).astype(int), 1
        )
        distances = np.where(used[:, None], self._distances(centres), np.inf)
        sizes = np.minimum(self._sizes[: max(np.sum(self._sizes <= length / 3), 1)], length)
        nearest = np.argsort(distances, axis=2)[:, :, : sizes[-1]]
        return _Neighbourhoods(
            nearest, sizes, np.take_along_axis(distances, nearest[:, :, sizes - 1], 2)
        )

    def _additions(self, base: _Fits, around: _Neighbourhoods) -> Array:
        """For each size, a new component on the rows that the fit explains worst for their spread.

        One more starts on the neighbours of the least likely centre.
        """
        (nearest, sizes, squared_radii), sets = around, np.arange(len(self._z))[:, None]
        fitted = np.cumsum(base.rows[sets[:, :, None], 0, nearest], axis=2)[:, :, sizes - 1] / sizes
        excess = np.where(
            squared_radii > 0, -fitted - self._z.shape[2] / 2 * np.log(squared_radii), -np.inf
        )
        chosen = np.hstack([np.argmax(excess, axis=1), np.argmin(fitted[:, :, :1], axis=1)])
        inside = np.zeros((*chosen.shape, self._z.shape[1]), bool)
        is_member = np.arange(sizes[-1]) < np.append(sizes, sizes[0])[:, None]
        np.put_along_axis(inside, nearest[sets, chosen], is_member, axis=2)
        return np.concatenate([base.shares * ~inside[:, :, None], inside[:, :, None]], axis=2)
