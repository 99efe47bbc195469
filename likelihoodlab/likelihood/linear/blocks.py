"""Where the effects lie in the sparse matrix I + AᵀWA, which is their curvature given the data.

The factor with the most levels gives a block-diagonal part, and is eliminated first. The other
effects form a border, which is dense within each independent group: a few entries for nested
factors, and all the levels of the smaller factors for crossed ones.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import csgraph
from likelihoodlab.likelihood.integrating.elimination import LARGEST_DENSE, position_in_group

# The most pairs of links that are listed, and the most entries of a dense table of links.
_MOST_PAIRS, _LARGEST_TABLE = 3e7, 3e7
# A matrix product does about this many multiplications in the time that one listed pair takes.
_PRODUCTS_A_PAIR = 60


def sums(values: Array, index: Array, size: int) -> Array:
    """Along the last axis, each entry added to its position among `size`."""
    flat = values.reshape(-1, values.shape[-1])
    places = index if len(flat) == 1 else (index + size * np.arange(len(flat))[:, None]).ravel()
    return np.bincount(places, flat.ravel(), size * len(flat)).reshape(*values.shape[:-1], size)


def dot(a: Array, b: Array) -> Array:
    """The sum of a product along the last axis but one, which is short."""
    found = a[..., 0, :] * b[..., 0, :]
    for k in range(1, a.shape[-2]):
        found += a[..., k, :] * b[..., k, :]
    return found


def ranges(starts: Array, lengths: Array) -> Array:
    """The runs of whole numbers with these starts and lengths, end to end."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)


class Runs:
    """Consecutive runs along the last axis, none of them empty."""

    def __init__(self, lengths: Array) -> None:
        self.lengths, self.starts = lengths, np.cumsum(lengths) - lengths

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=-1)

    def spread(self, values: Array) -> Array:
        return np.repeat(values, self.lengths, axis=-1)

    def take(self, which: Array) -> tuple["Runs", Array]:
        """Some of the runs set end to end, and the positions that their entries had."""
        return Runs(self.lengths[which]), ranges(self.starts[which], self.lengths[which])


class Links:
    """The pairs of a block and a border slot that share a row, sorted by block and then by slot."""

    def __init__(self, block: Array, slot: Array, n_borders: int, side: int) -> None:
        self.slot, self.runs = slot, Runs(np.bincount(block))
        self.shape = n_borders, side, side
        border = slot[self.runs.starts] // side
        self._n_places = int(np.bincount(border).max())
        self._cell = (border * self._n_places + position_in_group(border))[
            block
        ] * side + slot % side
        self._n_cells = n_borders * self._n_places * side
        n_pairs = np.sum(self.runs.lengths.astype(float) ** 2) / 2
        is_quicker = self._n_cells * side < _PRODUCTS_A_PAIR * n_pairs or n_pairs > _MOST_PAIRS
        self._is_table = is_quicker and self._n_cells <= _LARGEST_TABLE
        self.fits = self._is_table or n_pairs <= _MOST_PAIRS
        self.cost = self._n_cells * (1 + side / _PRODUCTS_A_PAIR) if self._is_table else n_pairs

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array]:
        """Each link with each one up to it in its block, and their place in a lower triangle."""
        first = self.runs.spread(self.runs.starts)
        counts = np.arange(len(first)) - first + 1
        later, earlier = np.repeat(np.arange(len(first)), counts), ranges(first, counts)
        return later, earlier, self.slot[later] * self.shape[1] + self.slot[earlier] % self.shape[1]

    def _table(self, values: Array) -> Array:
        """From (..., colour, link) to (..., colour, border, block, slot)."""
        table = np.zeros((*values.shape[:-1], self._n_cells))
        table[..., self._cell] = values
        return table.reshape(*values.shape[:-1], self.shape[0], self._n_places, self.shape[1])

    def gram(self, values: Array) -> Array:
        """TᵀT for each border, of which at least the lower triangle is filled in."""
        if self._is_table:
            table = self._table(values)
            return np.sum(table.mT @ table, axis=-4)
        later, earlier, places = self._pairs
        products = np.sum(values.take(later, -1) * values.take(earlier, -1), axis=-2)
        found = sums(products, places, int(np.prod(self.shape)))
        return found.reshape(*values.shape[:-2], *self.shape)

    def times(self, values: Array, matrices: Array) -> Array:
        """T times a symmetric matrix for each border, at the links alone."""
        if self._is_table:
            product = self._table(values) @ matrices[..., None, :, :, :]
            return product.reshape(*product.shape[:-3], -1).take(self._cell, -1)
        later, earlier, places = self._pairs
        flat, side = matrices.reshape(*matrices.shape[:-3], 1, -1), self.shape[1]
        met, size = flat.take(places, -1), len(self.slot)
        # A link meets itself in both of these sums.
        twice = values * flat.take(self.slot * side + self.slot % side, -1)
        onto_later = sums(met * values.take(earlier, -1), later, size)
        return onto_later + sums(met * values.take(later, -1), earlier, size) - twice


@dataclass(frozen=True, eq=False)
class Blocks:
    """Rows are sorted by unit and then by block. The colours of the border come last.

    A vector of effects has a slot for each colour of each block, and then one for each place of
    each border. A slot that no latent entry fills has no loading, and so stays standard normal.
    """

    # The original position of each row and of each colour.
    rows: Array
    colours: Array
    width: int
    runs: Runs
    # The slot of each (colour, row), and of each latent entry, or -1 if no row touches it.
    slots: Array
    slot_of_entry: Array
    unit_of_block: Array
    unit_of_slot: Array
    n_units: int
    links: Links | None
    # The link of each (colour of the border, row).
    link_of: Array
    # One for a slot that is standard normal, and zero for one whose prior is among the rows.
    prior: Array

    @classmethod
    def of(cls, entries: Array, unit_of_row: Array, prior: Array, n_units: int) -> "Blocks | None":
        """`entries` is over (colour, row). None if the border would take too much memory."""
        leading, block = _largest_blocks(entries, n_entries := len(prior))
        colours = np.array([*leading, *(c for c in range(len(entries)) if c not in leading)])
        rows, width = np.lexsort([block, unit_of_row]), len(leading)
        entries, unit_of_row = entries[colours][:, rows], unit_of_row[rows]
        block = np.cumsum(np.diff(block[rows], prepend=block[rows[0]]) != 0)
        runs = Runs(np.bincount(block))
        unit_of_block, count = unit_of_row[runs.starts], len(runs.starts)
        slots = np.arange(width)[:, None] * count + block
        unit_of_slot, links, link_of = np.tile(unit_of_block, width), None, slots[:0]
        if len(entries) > width:
            border, units, side = _border_slots(entries[width:], unit_of_row, n_entries)
            size = len(units) * side
            if side > LARGEST_DENSE or size * side > _LARGEST_TABLE:
                return None
            pairs, link_of = np.unique(block * size + border, return_inverse=True)
            links = Links(*np.divmod(pairs, size), len(units), side)
            if not links.fits:
                return None
            slots = np.concatenate([slots, width * count + border])
            unit_of_slot = np.concatenate([unit_of_slot, np.repeat(units, side)])
        slot_of_entry = np.full(n_entries, -1)
        slot_of_entry[entries[entries >= 0]] = slots[entries >= 0]
        places = slots, slot_of_entry, unit_of_block, unit_of_slot, n_units
        of_slots = np.ones(len(unit_of_slot))
        of_slots[slot_of_entry[slot_of_entry >= 0]] = prior[slot_of_entry >= 0]
        return cls(rows, colours, width, runs, *places, links, link_of, of_slots)

    @property
    def size(self) -> int:
        return len(self.unit_of_slot)

    @property
    def side(self) -> int:
        """The number of slots in each border."""
        return self.links.shape[1] if self.links else 0

    @cached_property
    def groups(self) -> Runs:
        """The runs of blocks that are independent of all the others."""
        if not self.links:
            return Runs(np.ones(len(self.unit_of_block), int))
        return Runs(np.unique_counts(self.unit_of_block).counts)

    @property
    def entries(self) -> float:
        """About how many one factorisation works on."""
        return self.slots.size + (self.links.cost + np.prod(self.links.shape) if self.links else 0)

    @cached_property
    def unit_of_row(self) -> Array:
        return self.runs.spread(self.unit_of_block)

    @cached_property
    def border_slots(self) -> Array:
        return self.slots[self.width :] - self.width * len(self.unit_of_block)

    @cached_property
    def border_pairs(self) -> Array:
        """Over (colour, colour, row): where two border slots of a row meet in their matrices."""
        return self.border_slots[:, None] * self.side + self.border_slots % self.side

    def split(self, v: Array) -> tuple[Array, Array]:
        """The blocks' part over (..., colour, block), and the border's."""
        end = self.width * len(self.unit_of_block)
        return v[..., :end].reshape(*v.shape[:-1], self.width, -1), v[..., end:]

    def at_rows(self, v: Array) -> Array:
        """Over (..., colour, row)."""
        return v.take(self.slots, -1) if self.links else self.runs.spread(self.split(v)[0])

    @property
    def n_links(self) -> int:
        """The length of the loadings of one colour."""
        return len(self.rows)

    def on_links(self, values: Array) -> Array:
        """Values for the rows, in the form that multiplies the loadings."""
        return values[..., None, :]

    def dot(self, a: Array, b: Array) -> Array:
        """For each row, the sum of a product over its effects."""
        return dot(a, b)

    def onto_slots(self, values: Array) -> Array:
        """The transpose of `at_rows`."""
        batch = values.shape[:-2]
        leading = self.runs.sum(values[..., : self.width, :]).reshape(*batch, -1)
        if not self.links:
            return leading
        rest = values[..., self.width :, :].reshape(*batch, -1)
        border = sums(rest, self.border_slots.ravel(), self.size - leading.shape[-1])
        return np.concatenate([leading, border], axis=-1)

    def sum_blocks(self, values: Array) -> Array:
        return sums(values, self.unit_of_block, self.n_units)

    def sum_rows(self, values: Array) -> Array:
        return self.sum_blocks(self.runs.sum(values))

    def sum_slots(self, values: Array) -> Array:
        return sums(values, self.unit_of_slot, self.n_units)


def _largest_blocks(entries: Array, n_entries: int) -> tuple[list[int], Array]:
    """The colours that have the most entries and form separate blocks, and each row's block."""
    n_rows = entries.shape[1]
    members = [np.flatnonzero(np.bincount(own[own >= 0], None, n_entries)) for own in entries]
    chosen: list[int] = []
    for colour in np.argsort([-len(some) for some in members], kind="stable").tolist():
        trial = entries[[*chosen, colour]]
        # A row that touches none of these colours is a block by itself.
        first = np.where(trial.max(axis=0) < 0, n_entries + np.arange(n_rows), trial.max(axis=0))
        labels = np.arange(n_entries + n_rows)
        if chosen:
            ends = np.broadcast_to(first, trial.shape)[trial >= 0], trial[trial >= 0]
            joined = sparse.coo_array((np.ones(len(ends[0]), bool), ends), (len(labels),) * 2)
            labels = csgraph.connected_components(joined, directed=False)[1]
        if all(np.bincount(labels[members[c]]).max(initial=0) <= 1 for c in [*chosen, colour]):
            chosen, block = [*chosen, colour], labels[first]
    return sorted(chosen), np.unique(block, return_inverse=True)[1]


def _border_slots(entries: Array, unit_of_row: Array, n_entries: int) -> tuple[Array, Array, int]:
    """The slot of each (colour, row) in the borders, the unit of each border, and their side."""
    unit = np.full(n_entries, -1)
    unit[entries[entries >= 0]] = np.broadcast_to(unit_of_row, entries.shape)[entries >= 0]
    used = np.flatnonzero(unit >= 0)
    units, border = np.unique(unit[used], return_inverse=True)
    side = int(np.bincount(border).max())
    slot = np.zeros(n_entries, int)
    slot[used] = border * side + position_in_group(border)
    # A row with no entry of a colour has a loading of zero, so any slot of its border will do.
    nearest = np.searchsorted(units, unit_of_row).clip(max=len(units) - 1)
    return np.where(entries >= 0, slot[entries], nearest * side), units, side
