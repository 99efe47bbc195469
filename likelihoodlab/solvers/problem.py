"""A batch of maximisation problems that share one compiled density."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from likelihoodlab.solvers.space import Space

Array = NDArray[Any]
Data = tuple[Any, ...]
Batch = TypeVar("Batch", bound=tuple[Any, ...])


class Local(NamedTuple):
    """Derivatives along the columns of a basis. `outer` sums the squares of the rows' scores."""

    gradient: Array
    hessian: Array
    outer: Array


class Picked:
    """Entries of an array, gathered only when used, so that many trials can share their data."""

    def __init__(self, array: Array, index: Array) -> None:
        self.array, self.index = array, index

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Any) -> Array:
        return self.array[self.index[which]]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.array[self.index]


def is_shared(array: Array | Picked) -> bool:
    return not isinstance(array, Picked) and len(array) == 1


def pick(array: Any, which: Array) -> Any:
    """Some problems' share of an array that has an entry for each problem, or one for all."""
    if isinstance(array, Picked):
        return Picked(array.array, array.index[which])
    return array if len(array) == 1 else Picked(array, np.arange(len(array))[which])


def subset(batch: Batch, which: Any) -> Batch:
    return type(batch)(*(field[which] for field in batch))


def assign(batch: Batch, which: Any, source: Batch) -> None:
    for field, values in zip(batch, source, strict=True):
        field[which] = values


def join(batches: list[Batch]) -> Batch:
    return type(batches[0])(*map(np.concatenate, zip(*batches, strict=True)))


class Kernels(Protocol):
    """The weighted sum of a row function. See `likelihood.kernels`."""

    def values(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]: ...
    def rows(self, x: Array, data: Data) -> Array: ...
    def gradients(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]: ...
    def local(self, x: Array, basis: Array, weights: Any, data: Data) -> Local: ...
    def scores(self, x: Array, weights: Any, data: Data) -> Array: ...


class Walls(Protocol):
    """Surfaces on which the density ends (edges) or may have a corner.

    `distances` has a row for each surface, zero on it and positive inside an edge. `barrier` is
    log(d / (d + s)) and `invitation` is log sigmoid(d / s), with s as a last array of data.
    """

    is_edge: Array
    moves_with_data: Array
    # The row of the data that each surface belongs to, or -1.
    row: Array

    def evaluate(self, x: Array, data: Data) -> Array:
        """The distances at a few points, for one data set, with nothing compiled."""

    @property
    def distances(self) -> Kernels: ...
    @property
    def barrier(self) -> Kernels: ...
    @property
    def invitation(self) -> Kernels: ...


class Density(Protocol):
    @property
    def space(self) -> Space: ...
    @property
    def kernels(self) -> Kernels: ...
    @property
    def walls(self) -> Walls: ...
    @property
    def is_bounded(self) -> bool:
        """Whether the likelihood is known to be bounded, as one of counts is."""

    @property
    def responses(self) -> list[int]:
        """The positions in the data of the continuous observations."""


class Penalty(Protocol):
    """A smooth term that is added to the log-likelihood."""

    def take(self, which: Array) -> Self: ...
    def values(self, x: Array) -> Array: ...
    def derivatives(self, x: Array, basis: Array) -> tuple[Array, Array]: ...


@dataclass(frozen=True, eq=False)
class Problem:
    """Each array has a leading axis with an entry for each problem, or one entry for all."""

    density: Density
    weights: Any
    data: Data
    # Coordinates that keep their starting values.
    held: Array
    penalties: tuple[Penalty, ...] = ()
    # Whether the likelihood is known to grow without limit, so that a maximum can be spurious.
    is_unbounded: bool = False
    # If the weights are a resample, how often each row was observed in the original data.
    original_weights: Array | None = None

    @classmethod
    def of(
        cls, density: Density, weights: Array, data: Data, is_unbounded: bool = False
    ) -> "Problem":
        held = np.zeros((1, density.space.size), bool)
        return cls(density, weights, data, held, is_unbounded=is_unbounded)

    @property
    def space(self) -> Space:
        return self.density.space

    @property
    def n_rows(self) -> int:
        return self.weights[0].size

    @property
    def bare(self) -> "Problem":
        return replace(self, penalties=())

    def take(self, which: Array) -> "Problem":
        return Problem(
            self.density,
            pick(self.weights, which),
            tuple(pick(array, which) for array in self.data),
            self.held if len(self.held) == 1 else self.held[which],
            tuple(penalty.take(which) for penalty in self.penalties),
            self.is_unbounded,
            self.original_weights,
        )

    def holding(self, held: Array) -> "Problem":
        return replace(self, held=self.held | held)

    def adding(self, penalty: Penalty) -> "Problem":
        return replace(self, penalties=(*self.penalties, penalty))

    def free(self, count: int) -> Array:
        """Which coordinates can move continuously, over (problem, coordinate)."""
        return np.broadcast_to(~self.held & ~self.space.integer, (count, self.space.size))

    def axes(self, count: int) -> Array:
        """The basis of the free coordinates. The others have columns of zeros."""
        return self.free(count)[:, None, :] * np.eye(self.space.size)

    def values(self, x: Array) -> tuple[Array, Array]:
        """The objective, and a bound on its rounding error."""
        value, noise = self.density.kernels.values(x, self.weights, self.data)
        for penalty in self.penalties:
            value = value + penalty.values(x)
        return np.where(np.isfinite(value), value, -np.inf), noise

    def values_around(self, points: Array) -> tuple[Array, Array]:
        """`values` at several points for each problem, given over (problem, point, coordinate)."""
        count, each, size = points.shape
        value, noise = self.take(np.repeat(np.arange(count), each)).values(points.reshape(-1, size))
        return value.reshape(count, each), noise.reshape(count, each)

    def gradients(self, x: Array) -> tuple[Array, Array]:
        value, gradient = self.density.kernels.gradients(x, self.weights, self.data)
        for penalty in self.penalties:
            value = value + penalty.values(x)
            gradient = gradient + penalty.derivatives(x, self.axes(len(x)))[0]
        return value, gradient

    def local(self, x: Array, basis: Array) -> Local:
        """Derivatives along the columns of `basis`. Those that do not exist are NaN."""
        gradient, hessian, outer = self.density.kernels.local(x, basis, self.weights, self.data)
        for penalty in self.penalties:
            slope, bend = penalty.derivatives(x, basis)
            gradient, hessian = gradient + slope, hessian + bend
        return Local(gradient, (hessian + hessian.mT) / 2, outer)

    def rows(self, x: Array) -> Array:
        return self.density.kernels.rows(x, self.data)

    def scores(self, x: Array) -> Array:
        return self.density.kernels.scores(x, self.weights, self.data)
