"""Divide a model's latent variables and observations into independent groups."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import evaluate
from likelihoodlab.likelihood.integrating.elimination import position_in_group
from likelihoodlab.likelihood.integrating.hessian import SparseHessian, components
from likelihoodlab.likelihood.proving.dependence import dependence
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.likelihood.rows import Group, Rows


class Placement(NamedTuple):
    """Where the entries of a model lie in two tables over (unit, slot): continuous and discrete."""

    # The unit of each entry of the densities, followed by those of the latent variables' priors.
    unit_of_term: Any
    # For each latent variable: the place of each entry in its flattened table, and its least value.
    places: list[Any]
    lowest: list[Any]
    # The slots that a unit with few latent entries does not use.
    idle: Any
    idle_discrete: Any

    def inputs(self, is_discrete: list[bool], v: Any, state: Any) -> list[Any]:
        """The value of each latent input, from the two tables."""
        parts = zip(is_discrete, self.places, self.lowest, strict=True)
        return [state.ravel()[at] + low if whole else v.ravel()[at] for whole, at, low in parts]


class Groups(Rows):
    """Independent units in the place of rows: the connected groups, then any rows outside them."""

    def __init__(self, graph: ModelGraph, row_dim: str | None) -> None:
        self._rows = rows = Rows(graph.terms, row_dim)
        self.terms, self.axes = rows.terms, rows.axes
        self._shapes = [np.shape(one) for one in evaluate(graph.densities, graph.example)]
        row = np.concatenate([_rows_of(rows, i, shape) for i, shape in enumerate(self._shapes)])
        # Which latent entries each term touches.
        self.pattern = dependence(graph.joint_terms, graph.latent_inputs, graph.example)
        of_term, of_latent = components(_with_shared_rows(self.pattern, self._paired(row)))
        count = int(of_latent.max(initial=-1)) + 1
        # An entry with no latent variable joins a group of its row, or else its row is a unit.
        of_data, linked = of_term[: len(row)], of_term[: len(row)] >= 0
        self.unit_of_row = np.full(rows.size, -1)
        self.unit_of_row[row[linked]] = of_data[linked]
        alone = self.unit_of_row < 0
        self.unit_of_row[alone] = count + np.arange(alone.sum())
        of_data[~linked] = self.unit_of_row[row[~linked]]
        self.size = count + int(alone.sum())
        self.unit_of_observation, self._row = of_data, row
        self.sizes = np.bincount(of_data, 1 / np.bincount(row)[row], self.size)
        # A level that has no data is a group of size zero, which gets no weight.
        self.n_groups = int(np.count_nonzero(self.sizes[:count]))
        self.groups = [Group(("groups",), "group", np.arange(count), np.arange(count), count)]
        for own in (group for group in rows.groups if alone[group.rows].any()):
            kept = alone[own.rows]
            units = self.unit_of_row[own.rows[kept]]
            self.groups.append(Group(own.names, own.dim, units, own.positions[kept], own.length))
        self.groups = self.groups[count == 0 :]
        self.unit_of_term, self.unit_of_entry = np.maximum(of_term, 0), of_latent
        self._latents, sizes = graph.latents, [one.example.size for one in graph.latents]
        self._is_discrete = np.repeat([one.is_discrete for one in graph.latents], sizes) > 0

    def most_entries(self, discrete: bool) -> int:
        """The most latent entries of one kind in any group."""
        return int(np.bincount(self.unit_of_entry[self._is_discrete == discrete]).max(initial=0))

    @cached_property
    def hessian(self) -> SparseHessian:
        return SparseHessian.of(self.pattern)

    @cached_property
    def placement(self) -> Placement:
        place, idle = np.zeros(len(self.unit_of_entry), int), []
        for kind in (~self._is_discrete, self._is_discrete):
            unit = self.unit_of_entry[kind]
            counts = np.bincount(unit, minlength=self.size)
            place[kind] = unit * counts.max() + position_in_group(unit)
            idle.append(np.arange(counts.max()) >= counts[:, None])
        ends = np.cumsum([one.example.size for one in self._latents], dtype=int)
        parts = zip(np.split(place, ends), self._latents, strict=False)
        places = [part.reshape(one.example.shape) for part, one in parts]
        lowest = [np.asarray(one.lowest, int) for one in self._latents]
        return Placement(self.unit_of_term, places, lowest, *idle)

    def _paired(self, row: Array) -> Any:
        """A matrix over (row, entry) that joins the single outcomes of one row to each other."""
        sizes = [int(np.prod(shape)) for shape in self._shapes]
        parts = np.split(row, np.cumsum(sizes)[:-1])
        single = np.flatnonzero(np.repeat([np.bincount(part).max() == 1 for part in parts], sizes))
        links = np.ones(len(single), bool), (row[single], single)
        return sparse.csr_array(links, (self._rows.size, len(row)))

    @property
    def data_rows(self) -> Rows:
        return self._rows

    def of_entries(self, i: int, shape: tuple[int, ...]) -> Array:
        if shape != self._shapes[i]:
            rows = self.data_rows.of_entries(i, shape)
            return np.where(rows < 0, -1, self.unit_of_row[rows])
        first = sum(int(np.prod(before)) for before in self._shapes[:i])
        return self.unit_of_observation[first : first + int(np.prod(shape))].reshape(shape)

    def by_unit(self, codes: Array, argument: str) -> Array:
        found = np.zeros(self.size, int)
        found[self.unit_of_observation] = codes[self._row]
        if np.any(found[self.unit_of_observation] != codes[self._row]):
            raise ModelError(
                f"`{argument}` divides a group of rows that share a latent variable. Give all the "
                "rows of each group one label."
            )
        return found

    def why_not_exchangeable(self) -> str | None:
        if self.n_groups == 1:
            return (
                "the latent variables join the data into one group. Use the observed information, "
                "a profile or a parametric bootstrap"
            )
        return super().why_not_exchangeable()


def _rows_of(rows: Rows, i: int, shape: tuple[int, ...]) -> Array:
    """The row of each entry of a density. One that does not line up is spread over its rows."""
    if (found := rows.of_entries(i, shape).ravel()).min() >= 0:
        return found
    [own] = (group.rows for group in rows.groups if rows.terms[i].name in group.names)
    return own[np.arange(found.size) * len(own) // found.size]


def _with_shared_rows(pattern: Any, paired: Any) -> Any:
    """The pattern, in which each outcome of a row also touches what the row's others touch."""
    count = paired.shape[1]
    shared = paired.T @ (paired @ pattern[:count])
    return sparse.vstack([pattern[:count] + shared, pattern[count:]])


def by_variable(graph: ModelGraph, entries: Array) -> dict[Variable, Array]:
    """The value of each latent input, from all their entries end to end along the last axis."""
    ends = np.cumsum([one.example.size for one in graph.latents])
    parts = zip(graph.latents, np.split(entries, ends, axis=-1), strict=False)
    return {one.input: part.reshape(entries.shape[:-1] + one.example.shape) for one, part in parts}
