"""Plan a sparse Cholesky factorisation from a matrix's pattern alone.

This is multiple minimum-degree elimination (Liu 1985, ACM TOMS 11, 141). Each round removes many
entries that are not neighbours, so its arithmetic is one vector operation. Nested effects go in a
round for each level, and a series in a number that grows as the logarithm of its length. What is
left of each group once it has filled in, such as the smaller of two crossed factors, is dense.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from likelihoodlab.arrays import Array
from likelihoodlab.streams import stream

# The longest side of a dense block. Several blocks may together have the area of one such.
LARGEST_DENSE = 2500
# An entry is eliminated sparsely if it has few neighbours, or at most this share of those left in
# its group. Beyond that, dense arithmetic is the faster.
_FEW_NEIGHBOURS, _SHARE_OF_GROUP = 8, 1 / 16
# The most sparse updates in one factorisation, which bounds the memory of their indices.
_MOST_UPDATES = 1e7
# Dense arithmetic does this many operations in the time of one sparse update, and one step of a
# loop takes as long as this many updates.
_DENSE_SPEED, _STEP_COST = 300, 200


class DenseBlockError(Exception):
    """What is left after the sparse rounds is too large. The argument is its longest side."""


class Plan(NamedTuple):
    """Index arrays for `cholesky.Factor`.

    A vector is stored in the order of elimination, with the dense blocks last. A matrix is stored
    as the diagonal of the sparse columns, then the rest of those columns, then the dense blocks.
    """

    # The place of each entry in a stored vector, and the entry at each sparse place.
    place: Any
    pivots: Any
    # The entry at each place of the dense blocks, over (block, slot), or -1 for padding.
    dense: Any
    # Over (step, index, lane): the stored target, the two factors and the divisor of each update.
    updates: Any
    # Over (step, index, lane): the row and column of each sparse element, and where it is stored.
    elements: Any
    # Row + column * length of the sparse elements off the diagonal, in their stored order.
    keys: Any

    @property
    def length(self) -> int:
        return len(self.pivots) + self.dense.size

    @property
    def n_stored(self) -> int:
        return len(self.pivots) + len(self.keys) + self.dense.size * self.dense.shape[1]

    @property
    def cost(self) -> int:
        """The time of one factorisation, in sparse updates."""
        dense = self.dense.size * self.dense.shape[1] ** 2 // _DENSE_SPEED
        return self.updates[:, 0].size + _STEP_COST * len(self.updates) + dense + self.n_stored

    def stored_at(self, row: Array, column: Array) -> Array:
        """Where an element is stored, given its places with row >= column. Else `n_stored`."""
        count, side = len(self.pivots), max(self.dense.shape[1], 1)
        key = row + column * np.int64(self.length)
        found = np.searchsorted(self.keys, key)
        in_column = np.where(np.append(self.keys, -1)[found] == key, count + found, self.n_stored)
        in_block = count + len(self.keys) + (row - count) * side + (column - count) % side
        cases = [row < column, column >= count, row == column]
        return np.select(cases, [self.n_stored, in_block, column], in_column)


class Round(NamedTuple):
    """The entries that are eliminated together, with indices as in `Plan`."""

    updates: list[Array]
    elements: list[Array]


def plan_elimination(neighbours: Any, group: Array) -> Plan:
    """`neighbours` is the matrix's boolean pattern, or None if every group is dense."""
    plan, rounds = in_rounds(neighbours, group)
    # Padding points beyond the stored array, where it reads zeros and writes nothing.
    beyond = plan.n_stored
    return plan._replace(
        updates=_in_steps([one.updates for one in rounds], [beyond, beyond, beyond, 0]),
        elements=_in_steps([one.elements for one in rounds], [0, 0, beyond]),
    )


def in_rounds(neighbours: Any, group: Array, smallest: int = 0) -> tuple[Plan, list[Round]]:
    """A plan with no steps, and its rounds. A group of `smallest` entries or fewer stays dense."""
    rounds, left = _sparse_rounds(neighbours, group, smallest)
    pivots = np.concatenate([np.zeros(0, int), *(chosen for chosen, _ in rounds)])
    block = np.unique(group[left], return_inverse=True)[1]
    slot = position_in_group(block)
    shape = int(block.max(initial=-1)) + 1, int(slot.max(initial=-1)) + 1
    if shape[0] * shape[1] ** 2 > LARGEST_DENSE**2:
        raise DenseBlockError(shape[1])
    place, dense = np.empty(len(group), int), np.full(shape, -1)
    place[pivots], dense[block, slot] = np.arange(len(pivots)), left
    place[left] = len(pivots) + block * shape[1] + slot

    length = len(pivots) + dense.size
    keys = [np.sort(place[at.col] + place[chosen[at.row]] * length) for chosen, at in rounds]
    nothing = np.zeros(0, int)
    plan = Plan(place, pivots, dense, nothing, nothing, np.concatenate([nothing, *keys]))
    found, first = [], len(pivots)
    for some in keys:
        (column, row), stored = np.divmod(some, length), first + np.arange(len(some))
        a, b = _pairs_in_columns(column)
        updates = [plan.stored_at(row[a], row[b]), stored[a], stored[b], column[a]]
        found.append(Round(updates, [row, column, stored]))
        first += len(some)
    return plan, found


def position_in_group(group: Array) -> Array:
    """How many earlier entries have the same group."""
    order, counts = np.argsort(group, kind="stable"), np.bincount(group)
    position = np.empty(len(group), int)
    position[order] = np.arange(len(group)) - (np.cumsum(counts) - counts)[group[order]]
    return position


def _sparse_rounds(
    neighbours: Any, group: Array, smallest: int
) -> tuple[list[tuple[Array, Any]], Array]:
    """The entries of each round with their neighbours at that time, and the entries left over."""
    rounds, left, work = [], np.arange(len(group)), 0.0
    rng = stream("elimination")
    while neighbours is not None and left.size:
        neighbours = neighbours > sparse.eye_array(len(left), dtype=bool)
        degree, size = np.diff(neighbours.indptr), np.bincount(group[left])[group[left]]
        eligible = (degree <= np.maximum(_FEW_NEIGHBOURS, _SHARE_OF_GROUP * size)) & (
            size > smallest
        )
        chosen = _independent_set(neighbours, degree + rng.random(len(left)), eligible)
        work += np.sum(degree[chosen] * (degree[chosen] + 1.0)) / 2
        if not chosen.any() or work > _MOST_UPDATES:
            break
        links = neighbours[chosen][:, ~chosen]
        at = links.tocoo()
        places = (at.row, left[~chosen][at.col])
        rounds.append(
            (left[chosen], sparse.coo_array((at.data, places), (at.shape[0], len(group))))
        )
        # The neighbours of an eliminated entry become neighbours of each other.
        neighbours = (neighbours[~chosen][:, ~chosen] + links.T @ links).tocsr()
        left = left[~chosen]
    return rounds, left


def _independent_set(neighbours: Any, priority: Array, eligible: Array) -> Array:
    """Eligible entries of which no two are neighbours, lowest priority first (Luby 1986)."""
    chosen, undecided = np.zeros(len(priority), bool), eligible.copy()
    row, column = neighbours.nonzero()
    while undecided.any():
        is_live = undecided[row] & undecided[column]
        row, column, wins = row[is_live], column[is_live], undecided.copy()
        wins[row[priority[column] < priority[row]]] = False
        chosen |= wins
        undecided &= ~wins
        undecided[row[wins[column]]] = False
    return chosen


def _pairs_in_columns(column: Array) -> tuple[Array, Array]:
    """All positions a >= b of a sorted array that hold the same column."""
    depth = np.arange(len(column)) - np.searchsorted(column, column) + 1
    a = np.repeat(np.arange(len(column)), depth)
    return a, a - (np.arange(len(a)) - np.repeat(np.cumsum(depth) - depth, depth))


def _in_steps(rounds: list[list[Array]], padding: list[int]) -> Array:
    """The rounds cut into steps of one width, so that a single compiled loop runs them all."""
    rounds = [some for some in rounds if len(some[0])]
    sizes = np.array([len(some[0]) for some in rounds], int)
    widths = np.unique(-(-sizes[:, None] // 2 ** np.arange(8)))
    width = min(widths, key=lambda w: np.sum(-(-sizes // w)) * (w + _STEP_COST), default=1)
    fill = np.array(padding, np.int32)[:, None]
    parts = [fill[:, :0]]
    for some in rounds:
        parts += [np.array(some, np.int32), np.repeat(fill, -len(some[0]) % width, axis=1)]
    return np.hstack(parts).reshape(len(padding), -1, width).swapaxes(0, 1)
