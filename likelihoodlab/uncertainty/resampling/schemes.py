"""Ways of drawing rows with replacement: singly, by cluster, within strata, or in blocks."""

from dataclasses import dataclass

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError
from likelihoodlab.execution import check_expansion

# The least and greatest number of batches into which a series is cut.
_BATCHES = (4, 30)


def _tally(index: Array, size: int) -> Array:
    flat = (index + np.arange(len(index))[:, None] * size).ravel()
    return np.bincount(flat, minlength=len(index) * size).reshape(-1, size)


def _draw(rng: np.random.Generator, count: int, size: int) -> Array:
    return rng.integers(size, size=(count, size), dtype=np.uint16 if size < 2**12 else np.uint32)


def repeated(weights: Array) -> Array:
    """The positions that each row of weights stands for, padded with -1."""
    check_expansion(weights.sum())
    counts = weights.astype(int)
    index = np.full((len(counts), max(counts.sum(axis=1).max(), 1)), -1)
    filled = np.arange(index.shape[1]) < counts.sum(axis=1, keepdims=True)
    index[filled] = np.repeat(np.tile(np.arange(counts.shape[1]), len(counts)), counts.ravel())
    return index


@dataclass(frozen=True, eq=False)
class Units:
    """Rows, or clusters of rows, drawn within their strata."""

    # For each row: how often it was observed, and its cluster if there are any.
    counts: Array
    cluster: Array | None
    # The units of each stratum.
    strata: list[Array]

    @classmethod
    def of(
        cls, counts: Array, groups: Array, clusters: Array | None, strata: Array | None
    ) -> "Units":
        rows = np.flatnonzero(counts)
        strata = np.zeros(len(counts), int) if strata is None else strata
        if clusters is None:
            units = rows
            stratum = (groups * (strata.max() + 1) + strata)[rows]
        else:
            units, stratum = np.unique(np.stack([clusters[rows], strata[rows]]), axis=1)
            if len(np.unique(units)) < len(units):
                raise DataError("A cluster spans several `strata`. Give its rows one stratum.")
        order = np.argsort(stratum, kind="stable")
        return cls(
            counts, clusters, np.split(units[order], 1 + np.flatnonzero(np.diff(stratum[order])))
        )

    @property
    def multiples(self) -> Array:
        """How many observed units each unit stands for."""
        return self.counts if self.cluster is None else np.ones(self.cluster.max() + 1)

    def of_rows(self, unit_weights: Array) -> Array:
        return unit_weights if self.cluster is None else unit_weights[:, self.cluster] * self.counts

    @np.errstate(all="ignore")
    def jackknife_deviations(self, values: Array) -> Array:
        """From the values with each unit left out, rows whose products sum to the covariance."""
        parts = np.split(values, np.cumsum([len(units) for units in self.strata])[:-1])
        found = []
        for units, part in zip(self.strata, parts, strict=True):
            counts = self.multiples[units, None]
            mean = np.sum(counts * part, axis=0) / counts.sum()
            found.append((part - mean) * np.sqrt(counts * (1 - 1 / counts.sum())))
        return np.concatenate(found)

    def weights(self, rng: np.random.Generator, count: int) -> Array:
        multiples, [first, *others] = self.multiples, self.strata
        if not others and first[-1] == len(first) - 1 and multiples.max() == 1:
            return self.of_rows(_tally(_draw(rng, count, len(first)), len(multiples)))
        drawn = np.zeros((count, len(multiples)))
        for units in self.strata:
            if (total := int(multiples[units].sum())) == len(units):
                drawn[:, units] = _tally(_draw(rng, count, total), total)
            else:
                drawn[:, units] = rng.multinomial(total, multiples[units] / total, count)
        return self.of_rows(drawn)

    def indices(self, rng: np.random.Generator, count: int) -> Array:
        if self.cluster is not None:
            return repeated(self.weights(rng, count))
        if len(self.strata[0]) == len(self.counts):
            return _draw(rng, count, len(self.counts)).astype(np.intp)
        drawn = np.hstack([units[_draw(rng, count, len(units))] for units in self.strata])
        return drawn[:, np.argsort(np.concatenate(self.strata))]


@dataclass(frozen=True, eq=False)
class Blocks:
    """Runs of neighbouring rows, which wrap around the end (Politis and Romano 1992)."""

    counts: Array
    groups: Array
    length: int

    def indices(self, rng: np.random.Generator, count: int) -> Array:
        parts = []
        for group in np.unique(self.groups):
            rows = np.flatnonzero(self.counts * (self.groups == group))
            starts = rng.integers(len(rows), size=(count, -(-len(rows) // self.length), 1))
            runs = (starts + np.arange(self.length)).reshape(count, -1)[:, : len(rows)]
            parts.append(rows[runs % len(rows)])
        return np.hstack(parts)

    def weights(self, rng: np.random.Generator, count: int) -> Array:
        return _tally(self.indices(rng, count), len(self.counts))

    @property
    def units(self) -> Units:
        """Separate blocks as clusters, for the jackknife."""
        position = np.maximum(np.cumsum(self.counts > 0) - 1, 0)
        return Units.of(self.counts, self.groups, position // self.length, None)


def batches_of(used: Array, block_length: int | None = None) -> Array:
    """A code for each row that cuts a series into a few long runs, which are nearly independent.

    This is the method of batch means. That their number grows as the cube root of the length is our
    own choice. None is shorter than a block.
    """
    n = int(used.sum())
    count = min(round(np.cbrt(n)) + 1, n // (block_length or 1), _BATCHES[1])
    return np.maximum(np.cumsum(used) - 1, 0) * min(max(count, _BATCHES[0]), n) // max(n, 1)
