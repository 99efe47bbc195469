"""A batch of maximisation problems that share one density."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from likelihoodlab.arrays import Array, diagonal_of, finite
from likelihoodlab.solvers.space import Space

Data = tuple[Any, ...]
# The cost of an evaluation times coordinates beyond which a problem is large.
_LARGE = 1e6


class Derivatives(NamedTuple):
    """Derivatives of the log-likelihood along the columns of a basis."""

    gradient: Array
    hessian: Array
    # The weighted sum, over units, of the outer product of each one's gradient with itself.
    outer_product: Array

    @property
    def information(self) -> Array:
        """A scale for each column that holds at kinks and far from a maximum too."""
        return finite(np.abs(diagonal_of(self.hessian)) + diagonal_of(self.outer_product))


class Quadratic(NamedTuple):
    """The log-likelihood, with its derivatives along the columns of a basis."""

    value: Array
    gradient: Array
    hessian: Array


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


class Kernels(Protocol):
    """A weighted sum of one term for each independent unit, which is a row or a group of rows.

    Points are over (problem, coordinate), and weights over (problem, unit).
    """

    def prepare(self, x: Array, weights: Any, data: Data) -> None:
        """Do at once any slow work, such as compiling, that a search would soon ask for."""

    def values(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        """The sums, and bounds on their numerical error, which the solvers call noise."""

    def terms(self, x: Array, data: Data) -> Array:
        """The unweighted terms, over (problem, unit)."""

    def gradients(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        """The sums and their gradients."""

    def derivatives(self, x: Array, basis: Array, weights: Any, data: Data) -> Derivatives: ...

    def hessians(self, x: Array, basis: Array, weights: Any, data: Data) -> Quadratic:
        """All that a step of Newton's method needs, in one pass."""

    def scores(self, x: Array, weights: Any, data: Data) -> Array:
        """The gradient of each term, over (problem, unit, coordinate)."""

    def terms_and_scores(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        """Both in one pass. The term of a unit of weight zero may be anything."""


class Constraints(Protocol):
    """Surfaces on which the density drops to zero (edges) or may have a kink.

    Each kernel has a term for each surface. That of `distances` is a function d that is zero on
    the surface, and positive inside an edge. With a scale s as a last array of data, that of
    `barrier` is log(d / (d + s)), and that of `phase_one` is log sigmoid(d / s). A distance
    of `tol.HUGE` in size stands for one that is infinite or undefined.
    """

    is_edge: Array
    moves_with_data: Array
    # The unit of the data that each surface belongs to, or -1.
    unit: Array

    def evaluate(self, x: Array, data: Data) -> Array:
        """The distances at a few points, for one data set, with nothing prepared."""

    @property
    def distances(self) -> Kernels: ...
    @property
    def barrier(self) -> Kernels: ...
    @property
    def phase_one(self) -> Kernels: ...


class Grouped(NamedTuple):
    """For each observation: its unit, and its log density with the latent variables at zero."""

    units: Array
    densities: Callable[[Array, Data], Array]


class Predictors(NamedTuple):
    """Linear functions of the unbounded coordinates, through which alone the density has them."""

    # Over (row, coordinate), and the value of each row at zero.
    rows: Array
    offsets: Array
    # The observation that each row belongs to, or -1 if that is not known.
    observations: Array
    # Where the units are groups of observations and not single ones.
    grouped: Grouped | None = None

    def at(self, x: Array) -> Array:
        return self.rows @ x + self.offsets

    def are_observed(self, weights: Array) -> Array:
        """Over (..., row), from the weights of the units."""
        weights = weights[..., self.grouped.units] if self.grouped else weights
        return (weights[..., self.observations] > 0) | (self.observations < 0)


class Chart(Protocol):
    """Other coordinates, called a position, in which some limits are ordinary points."""

    # The coordinates that it replaces, and those of them that are logs of scales.
    own: Array
    scales: Array
    # For the coordinate of each correlation, those of its two scales. The others have -1.
    scales_of: Array
    # The most scales that are tied to each other.
    size: int

    def position(self, x: Array) -> Array: ...
    def coordinates(self, position: Array) -> Array:
        """The inverse, but for a slight move off any limit. It takes complex numbers too."""

    def magnitudes(self, position: Array) -> Array:
        """A large move in each entry."""

    def limits(self, position: Array, errors: Array) -> tuple[Array, Array, Array]:
        """The coordinates of a maximum, with entries far below their errors taken as zero.

        Also returns finite ones that are as good, and which have become redundant.
        """


class Density(Protocol):
    @property
    def space(self) -> Space: ...
    @property
    def kernels(self) -> Kernels: ...
    @property
    def rough_kernels(self) -> Kernels | None:
        """If derivatives are finite differences: the same with cheaper and less accurate ones."""

    @property
    def constraints(self) -> Constraints: ...
    @property
    def is_bounded(self) -> bool:
        """Whether the likelihood is known to be bounded, as one of counts is."""

    @property
    def is_concave(self) -> bool:
        """Whether the log-likelihood is known to be smooth and concave in the coordinates."""

    @property
    def cost(self) -> int:
        """About how many entries of a log density one evaluation works out."""

    @property
    def is_integral(self) -> bool:
        """Whether each evaluation integrates latent variables out."""

    @property
    def latent_scales(self) -> Array:
        """Which coordinates are known to be the logs of their standard deviations or variances."""

    @property
    def has_forward_model(self) -> bool:
        """Whether each evaluation calls a function of the user's, which may be slow."""

    @property
    def chart(self) -> Chart | None: ...
    @property
    def responses(self) -> list[int]:
        """The positions in the data of the continuous observations."""

    def predictors(self, data: Data) -> Predictors | None:
        """Those that all the data sets of a batch share, if they are known."""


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
    # If the weights are a resample, how often each unit was observed in the original data.
    original_weights: Array | None = None
    # Whether `derivatives` come from the density's rough kernels, if it has any.
    is_rough: bool = False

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
    def n_units(self) -> int:
        return self.weights[0].size

    @property
    def total_weight(self) -> Array:
        """The number of units that each problem observed, which padding does not raise."""
        return np.asarray(self.weights).sum(axis=1)

    @property
    def is_large_and_concave(self) -> bool:
        """Whether Hessians and probes are dear, and theory allows fewer of them."""
        return self.density.cost * self.space.size > _LARGE and self.density.is_concave

    @property
    def is_differenced(self) -> bool:
        """Whether its derivatives are finite differences, which take dozens of evaluations."""
        return self.density.rough_kernels is not None

    @property
    def rough(self) -> "Problem":
        return replace(self, is_rough=True)

    @property
    def unpenalised(self) -> "Problem":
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
            self.is_rough,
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
        """The objective, and a bound on its error."""
        value, noise = self.density.kernels.values(x, self.weights, self.data)
        for penalty in self.penalties:
            value = value + penalty.values(x)
        return np.where(np.isfinite(value), value, -np.inf), noise

    def repeated(self, count: int, each: int) -> "Problem":
        """Each of `count` problems, `each` times in a row."""
        return self.take(np.repeat(np.arange(count), each))

    def values_around(self, points: Array) -> tuple[Array, Array]:
        """`values` at several points for each problem, given over (problem, point, coordinate)."""
        count, each, size = points.shape
        value, noise = self.repeated(count, each).values(points.reshape(-1, size))
        return value.reshape(count, each), noise.reshape(count, each)

    def best_of(self, points: Array) -> Array:
        """For each problem, the one of its points that is highest after allowing for noise."""
        best = np.argmax(np.subtract(*self.values_around(points)), axis=1)
        return points[np.arange(len(points)), best]

    def gradients(self, x: Array) -> tuple[Array, Array]:
        value, gradient = self.density.kernels.gradients(x, self.weights, self.data)
        for penalty in self.penalties:
            value = value + penalty.values(x)
            gradient = gradient + penalty.derivatives(x, self.axes(len(x)))[0]
        return value, gradient

    def derivatives(self, x: Array, basis: Array, needs_outer: bool = True) -> Derivatives:
        """Derivatives along the columns of `basis`. Those that do not exist are NaN."""
        if not needs_outer and self.is_large_and_concave:
            _, gradient, hessian = self.hessians(x, basis)
            return Derivatives(gradient, hessian, np.zeros_like(hessian))
        kernels = (self.is_rough and self.density.rough_kernels) or self.density.kernels
        gradient, hessian, outer = kernels.derivatives(x, basis, self.weights, self.data)
        return Derivatives(*self._with_penalties(x, basis, gradient, hessian), outer)

    def hessians(self, x: Array, basis: Array) -> Quadratic:
        value, gradient, hessian = self.density.kernels.hessians(x, basis, self.weights, self.data)
        for penalty in self.penalties:
            value = value + penalty.values(x)
        value = np.where(np.isfinite(value), value, -np.inf)
        return Quadratic(value, *self._with_penalties(x, basis, gradient, hessian))

    def _with_penalties(
        self, x: Array, basis: Array, gradient: Array, hessian: Array
    ) -> tuple[Array, Array]:
        for penalty in self.penalties:
            slope, curvature = penalty.derivatives(x, basis)
            gradient, hessian = gradient + slope, hessian + curvature
        return gradient, (hessian + hessian.mT) / 2

    def terms(self, x: Array) -> Array:
        return self.density.kernels.terms(x, self.data)

    def scores(self, x: Array) -> Array:
        return self.density.kernels.scores(x, self.weights, self.data)

    def terms_and_scores(self, x: Array) -> tuple[Array, Array]:
        return self.density.kernels.terms_and_scores(x, self.weights, self.data)
