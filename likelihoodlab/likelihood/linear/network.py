"""The curvature of effects that are linked in any sparse way, as those of a series or a map are.

It is factorised by the rounds of `elimination.py`, each of which is a few operations on the whole
batch. A link is a row together with an effect that it touches, and stands where `Blocks` has a row
of each colour.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from likelihoodlab.arrays import Array, diagonal_of
from likelihoodlab.likelihood.integrating.elimination import Round, in_rounds
from likelihoodlab.likelihood.integrating.hessian import components, greedy_colours
from likelihoodlab.likelihood.linear.blocks import sums
from likelihoodlab.likelihood.linear.factor import inverse_factors, times

# Each round has its own overhead, so what is left of a group at this size is factorised densely.
_SMALLEST_SPARSE = 12
# The most products of two loadings that are listed, and the most links.
_MOST_PAIRS, _MOST_LINKS = 4e6, 2e6
# From this many effects that all its rows share, a part is assembled by a matrix product.
_MANY_SHARED = 4
# A matrix product does about this many multiplications in the time of one listed product.
_PRODUCTS_A_PAIR = 60


def _summing(targets: Array, size: int) -> sparse.csr_array:
    """The matrix that adds each entry of a vector to its target."""
    count = len(targets)
    return sparse.csr_array((np.ones(count), (targets, np.arange(count))), (size, count))


def _product(matrix: sparse.csr_array, values: Array) -> Array:
    return (matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


class _Scatter(NamedTuple):
    targets: Array
    matrix: sparse.csr_array

    @classmethod
    def of(cls, targets: Array) -> "_Scatter":
        distinct, index = np.unique(targets, return_inverse=True)
        return cls(distinct, _summing(index, len(distinct)))

    def subtract(self, array: Array, values: Array) -> None:
        array[self.targets] -= _product(self.matrix, values)


class _Round:
    """A `Round`, with its elements counted from its own first one."""

    def __init__(self, given: Round) -> None:
        self.row, self.column, stored = given.elements
        self.stored = slice(stored[0], stored[-1] + 1)
        self.target, self.a, self.b = given.updates[0], *(k - stored[0] for k in given.updates[1:3])
        self.onto_targets, self.onto_rows, self.onto_columns = map(
            _Scatter.of, (self.target, self.row, self.column)
        )
        # Each pair of two elements serves both of them, and an element with itself serves once.
        is_two = self.a != self.b
        self.met, self.other = (
            np.r_[self.target, self.target[is_two]],
            np.r_[self.b, self.a[is_two]],
        )
        self.onto_elements = _summing(np.r_[self.a, self.b[is_two]], len(stored))


class _Part(NamedTuple):
    rows: slice
    links: slice
    width: int
    # Where the effects of two colours meet: over (colour, colour), and then the rows unless all of
    # those touch the same effects.
    meetings: Array

    def table(self, values: Array) -> Array:
        """From (..., 1, link) to (..., colour, row)."""
        return values[..., 0, self.links].reshape(*values.shape[:-2], self.width, -1)


class Network:
    """It has the members of `Blocks` that Laplace's formula uses. Each latent entry is a slot."""

    colours = np.zeros(1, int)

    def __init__(
        self, tables: list[Array], unit_of_row: Array, unit_of_entry: Array, prior: Array, n: int
    ) -> None:
        self.tables, self.unit_of_row, self.unit_of_slot = tables, unit_of_row, unit_of_entry
        self.prior, self.n_units, self.size = prior, n, len(prior)
        self.rows, self.slot_of_entry = np.arange(len(unit_of_row)), np.arange(self.size)
        starts = np.cumsum([0, *(table.shape[1] for table in tables)])
        rows = [
            first + np.indices(table.shape)[1] for first, table in zip(starts, tables, strict=False)
        ]
        self.row_of_link, entry = (np.concatenate(some, axis=None) for some in (rows, tables))
        # A row with no effect of some colour has a loading of zero there, so any slot will do.
        self.slots, is_real = np.maximum(entry, 0), entry >= 0
        links = np.ones(is_real.sum(), bool), (self.row_of_link[is_real], entry[is_real])
        pattern = sparse.csr_array(links, (len(self.rows), self.size))
        self.plan, rounds = in_rounds(
            (pattern.T @ pattern).tocsr(), components(pattern)[1], _SMALLEST_SPARSE
        )
        self.rounds = [_Round(one) for one in rounds if len(one.elements[0])]
        self.parts, first = [], 0
        for start, table in zip(starts, tables, strict=False):
            entries = table[:, 0] if _is_shared(table) else table
            places = slice(start, start + table.shape[1]), slice(first, first + table.size)
            self.parts.append(_Part(*places, len(table), self.stored_at(entries[:, None], entries)))
            first += table.size
        met = np.concatenate([one.meetings[np.tril_indices(one.width)] for one in self.parts], None)
        self.assembly = _summing(met, self.plan.n_stored + 1)
        updates, side = sum(len(one.a) for one in self.rounds), self.plan.dense.shape[1]
        # About how many entries one factorisation works on.
        self.entries = len(entry) + len(met) + updates + self.plan.n_stored
        self.entries += self.plan.dense.size * side**2 / _PRODUCTS_A_PAIR

    @classmethod
    def of(
        cls, patterns: list[sparse.csr_array], units: Array, of_entry: Array, prior: Array, n: int
    ) -> "Network | None":
        """From the entries that the rows of each part touch. None if there are too many links."""
        if sum(one.nnz for one in patterns) > _MOST_LINKS:
            return None
        tables = list(map(_table_of, patterns))
        pairs = sum(len(table) * table.size / 2 for table in tables if not _is_shared(table))
        return None if pairs > _MOST_PAIRS else cls(tables, units, of_entry, prior, n)

    def stored_at(self, first: Array, second: Array) -> Array:
        """Where two slots meet, or the spare last place if they do not or if either is -1."""
        a, b = self.plan.place[first], self.plan.place[second]
        found, (count, side) = self.plan.stored_at(np.maximum(a, b), np.minimum(a, b)), self._sizes
        is_apart = (np.minimum(a, b) >= count) & ((a - count) // side != (b - count) // side)
        return np.where((first < 0) | (second < 0) | is_apart, self.plan.n_stored, found)

    @property
    def _sizes(self) -> tuple[int, int]:
        return len(self.plan.pivots), max(self.plan.dense.shape[1], 1)

    @property
    def n_links(self) -> int:
        return len(self.slots)

    def at_rows(self, v: Array) -> Array:
        return v.take(self.slots, -1)[..., None, :]

    def on_links(self, values: Array) -> Array:
        return values.take(self.row_of_link, -1)[..., None, :]

    def dot(self, a: Array, b: Array) -> Array:
        products = a * b
        return np.concatenate([part.table(products).sum(axis=-2) for part in self.parts], axis=-1)

    @cached_property
    def _onto_slots(self) -> sparse.csr_array:
        return _summing(self.slots, self.size)

    def onto_slots(self, values: Array) -> Array:
        flat = values.reshape(-1, self.n_links)
        return (self._onto_slots @ flat.T).T.reshape(*values.shape[:-2], -1)

    def sum_rows(self, values: Array) -> Array:
        return self._by_unit(values, self.unit_of_row)

    def sum_slots(self, values: Array) -> Array:
        return self._by_unit(values, self.unit_of_slot)

    def _by_unit(self, values: Array, units: Array) -> Array:
        is_one = self.n_units == 1
        return values.sum(axis=-1, keepdims=True) if is_one else sums(values, units, self.n_units)


def _table_of(pattern: sparse.csr_array) -> Array:
    """The entry that each row touches, over (colour, row), or -1."""
    row, entry = pattern.nonzero()
    used = np.unique(entry)
    if len(used) >= _MANY_SHARED and 2 * pattern.nnz >= len(used) * pattern.shape[0]:
        return np.repeat(used[:, None], pattern.shape[0], axis=1)
    colour = greedy_colours((pattern.T @ pattern).tocsr())
    table = np.full((colour.max() + 1, pattern.shape[0]), -1)
    table[colour[entry], row] = entry
    return table


def _is_shared(table: Array) -> bool:
    return len(table) >= _MANY_SHARED and bool(np.all(table == table[:, :1]))


class NetworkFactor:
    """A `Factor`, as L D Lᵀ. Inside it, the axes of the batch come last."""

    def __init__(self, network: Network, loadings: Array, weights: Array) -> None:
        self.blocks, self._plan = network, (plan := network.plan)
        pieces = []
        for part in network.parts:
            table, (a, b) = part.table(loadings), np.tril_indices(part.width)
            weighted = table * weights[..., None, part.rows]
            if part.meetings.ndim == 2:
                pieces.append((weighted @ table.mT)[..., a, b])
            else:
                products = weighted[..., a, :] * table[..., b, :]
                pieces.append(products.reshape(*products.shape[:2], -1))
        stored = _product(network.assembly, np.moveaxis(np.concatenate(pieces, axis=-1), -1, 0))
        diagonal = network.stored_at(network.slot_of_entry, network.slot_of_entry)
        stored[diagonal] += network.prior[:, None, None]
        original, self._multipliers = stored[diagonal], []
        for one in network.rounds:
            elements = stored[one.stored]
            self._multipliers.append(multipliers := elements / stored[one.column])
            one.onto_targets.subtract(stored, multipliers[one.a] * elements[one.b])
        count, (n_blocks, side) = len(plan.pivots), plan.dense.shape
        self._inverse_roots = stored[:count] ** -0.5
        dense = np.moveaxis(stored[count + len(plan.keys) : -1], 0, -1)
        dense = dense.reshape(*stored.shape[1:], n_blocks, side, side)
        self._dense = inverse_factors(dense + (plan.dense < 0)[:, None] * np.eye(side))
        pivots = np.moveaxis(self._inverse_roots, 0, -1), diagonal_of(self._dense)
        pivots = pivots[0], pivots[1].reshape(*stored.shape[1:], n_blocks * side)
        inverse_pivots = np.concatenate(pivots, axis=-1).take(plan.place, -1)
        self.half_log_determinants = -np.log(inverse_pivots)
        self.inflation = np.moveaxis(original, 0, -1) * inverse_pivots**2

    def _placed(self, vectors: Array) -> Array:
        batch = np.broadcast_shapes(vectors.shape[:2], self._dense.shape[:2])
        found = np.zeros((self._plan.length, *batch))
        found[self._plan.place] = np.moveaxis(vectors, -1, 0)
        return found

    def _scale(self, y: Array, dense: Array) -> None:
        count = len(self._plan.pivots)
        y[:count] *= self._inverse_roots
        if dense.size:
            rest = np.moveaxis(y[count:], 0, -1).reshape(*y.shape[1:], *self._plan.dense.shape, 1)
            y[count:] = np.moveaxis((dense @ rest).reshape(*y.shape[1:], -1), -1, 0)

    def whiten(self, gradient: Array) -> Array:
        y = self._placed(gradient)
        for one, multipliers in zip(self.blocks.rounds, self._multipliers, strict=True):
            one.onto_rows.subtract(y, multipliers * y[one.column])
        self._scale(y, self._dense)
        return np.moveaxis(y[self._plan.place], 0, -1)

    def colour(self, z: Array) -> Array:
        self._scale(y := self._placed(z), self._dense.mT)
        for one, multipliers in zip(self.blocks.rounds[::-1], self._multipliers[::-1], strict=True):
            one.onto_columns.subtract(y, multipliers * y[one.row])
        return np.moveaxis(y[self._plan.place], 0, -1)

    def solve(self, gradient: Array) -> Array:
        return self.colour(self.whiten(gradient))

    @cached_property
    def _selected_inverse(self) -> Array:
        """The inverse wherever the factor has an element, by the recursions of Takahashi."""
        plan, batch = self._plan, self._dense.shape[:2]
        found, count = np.zeros((plan.n_stored + 1, *batch)), len(plan.pivots)
        found[:count] = self._inverse_roots**2
        dense = (self._dense.mT @ self._dense).reshape(*batch, -1 if self._dense.size else 0)
        found[count + len(plan.keys) : -1] = np.moveaxis(dense, -1, 0)
        for one, multipliers in zip(self.blocks.rounds[::-1], self._multipliers[::-1], strict=True):
            elements = -_product(one.onto_elements, found[one.met] * multipliers[one.other])
            found[one.stored] = elements
            one.onto_columns.subtract(found, multipliers * elements)
        return np.moveaxis(found, 0, -1)

    def covariances(self, loadings: Array) -> Array:
        found = []
        for part in self.blocks.parts:
            inverse, table = self._selected_inverse[..., part.meetings], part.table(loadings)
            own = inverse @ table if part.meetings.ndim == 2 else times(inverse, table)
            found.append(own.reshape(*own.shape[:2], 1, -1))
        return np.concatenate(found, axis=-1)

    def between(self, first: Array, second: Array) -> Array:
        places = self.blocks.stored_at(first, second)
        is_unknown = (places == self._plan.n_stored) & (first >= 0) & (second >= 0)
        return np.where(is_unknown, np.nan, self._selected_inverse[0, 0, places])
