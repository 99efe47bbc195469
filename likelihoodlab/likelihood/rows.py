"""Which entries of a model's log densities make up each row of its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array, namespace
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.evaluating.expressions import scatter


@dataclass(frozen=True, eq=False)
class Term:
    """An observed variable or a likelihood potential."""

    name: str
    # The shape and dims of its log density, with any missing entries put back.
    shape: tuple[int, ...]
    dims: tuple[str | None, ...]
    # Which entries were observed, if some were not.
    present: Array | None = None


@dataclass(frozen=True, eq=False)
class Group:
    """Terms whose rows are resampled together."""

    names: tuple[str, ...]
    dim: str | None
    # Its rows among those of the whole model, and where each lies along `dim`.
    rows: Array
    positions: Array
    length: int


class Rows:
    """The rows of all terms, group after group."""

    # Whether the density of each row may depend on the other rows.
    _are_joint = False

    def __init__(self, terms: Sequence[Term], row_dim: str | None, are_joint: bool = False) -> None:
        self._are_joint = are_joint
        known = sorted({dim for term in terms for dim in term.dims if dim is not None})
        if row_dim is not None and row_dim not in known:
            raise ModelError(
                f"`row_dim={row_dim!r}` is not a dim of any observed variable's log density. "
                + (f"Choose from {known}." if known else "Name the rows with `dims=` in the model.")
            )
        self.terms = list(terms)
        self.axes = [
            term.dims.index(row_dim) if row_dim and row_dim in term.dims else 0 for term in terms
        ]
        members: dict[Any, list[int]] = {}
        for i, (term, axis) in enumerate(zip(terms, self.axes, strict=True)):
            members.setdefault((term.dims[axis] if term.shape else None) or i, []).append(i)
        self.groups: list[Group] = []
        self._members = list(members.values())
        self._row_of_entry: dict[int, Array] = {}
        self.size = 0
        for key, indices in members.items():
            self._add_group(key if isinstance(key, str) else None, indices)

    @property
    def data_rows(self) -> "Rows":
        """The rows as the user wrote them. A subclass joins them into larger units."""
        return self

    @cached_property
    def unit_of_observation(self) -> Array:
        return np.arange(self.size)

    def by_unit(self, codes: Array, argument: str) -> Array:
        """A code for each unit, from a code for each row of the data."""
        return codes

    def _add_group(self, dim: str | None, indices: list[int]) -> None:
        first = self.terms[indices[0]]
        length = first.shape[self.axes[indices[0]]] if first.shape else 1
        places = {
            i: np.nonzero(present)[self.axes[i]]
            for i in indices
            if (present := self.terms[i].present) is not None
        }
        positions = np.arange(length)
        if len(places) == len(indices):
            positions = np.unique(np.concatenate(list(places.values())))
        self._row_of_entry |= {i: np.searchsorted(positions, at) for i, at in places.items()}
        names = tuple(self.terms[i].name for i in indices)
        rows = self.size + np.arange(len(positions))
        self.groups.append(Group(names, dim, rows, positions, length))
        self.size += len(rows)

    def gather(self, densities: Sequence[Any]) -> Any:
        """Sum the terms' log densities into rows, inside a trace."""
        parts = [
            sum(self._by_row(i, densities[i], len(group.rows)) for i in members)
            for group, members in zip(self.groups, self._members, strict=True)
        ]
        return namespace(*parts).concatenate(parts)

    def _by_row(self, i: int, density: Any, count: int) -> Any:
        xp = namespace(density)
        if (rows := self._row_of_entry.get(i)) is not None:
            entries = density.reshape(len(rows), -1).sum(axis=1)
            return (
                scatter(entries, rows, count) if xp is np else xp.zeros(count).at[rows].add(entries)
            )
        density = xp.broadcast_to(density, self.terms[i].shape or (1,))
        return xp.moveaxis(density, self.axes[i], 0).reshape(count, -1).sum(axis=1)

    def of_entries(self, i: int, shape: tuple[int, ...]) -> Array:
        """The row of each entry of an array that lines up with term `i`, or -1 if it does not."""
        group = next(
            g for g, members in zip(self.groups, self._members, strict=True) if i in members
        )
        rows, axis = group.rows, self.axes[i]
        if i in self._row_of_entry:
            rows, axis = rows[self._row_of_entry[i]], 0
        if len(shape) <= axis or shape[axis] != len(rows):
            return np.full(shape, -1)
        return np.broadcast_to(rows.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)

    def why_not_exchangeable(self) -> str | None:
        """Why rows can neither be resampled nor treated as independent, if they cannot."""
        return self.why_not_resampled(self.groups)

    def why_not_resampled(self, groups: Sequence[Group]) -> str | None:
        if self._are_joint:
            return (
                "your function gives each row a density that depends on the other rows or on its "
                "position. Use the observed information or a profile, or work out what it needs of "
                "the data beforehand, and pass that as a fixed parameter"
            )
        for group in groups:
            if len(group.rows) == 1:
                return (
                    f"{group.names[0]!r} has a single row, as a time series or a scalar potential "
                    "does. Write its log density with one entry for each observation. If it is one "
                    "separate measurement, use the observed information or a bootstrap"
                )
        for i, a in enumerate(groups):
            for b in groups[:i]:
                if a.length == b.length and None in (a.dim, b.dim):
                    return (
                        f"{b.names[0]!r} and {a.names[0]!r} both have {a.length} rows, which may "
                        "or may not be paired. Give them the same `dims=` if they are, and "
                        "different `dims=` if they are not"
                    )
        return None
