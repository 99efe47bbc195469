"""The few operations that an expression is made of, and how NumPy runs each on a batch.

At run time every array has the same number of axes. The first runs over the batch, and has length
one where all its entries agree. The array's own axes come last, after any padding of length one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack

from likelihoodlab.arrays import Array

Shape = tuple[int, ...]
Kernel = Callable[..., Array]


class NeedsCompilingError(Exception):
    """The graph holds something, such as a loop, that only JAX can differentiate."""


class Operation:
    def kernel(self, shape: Shape) -> Kernel:
        """The function that gives a result of this padded shape, less its batch axis."""
        raise NotImplementedError


class Input(Operation):
    """An argument of the whole computation."""


@dataclass(frozen=True)
class Elementwise(Operation):
    function: Kernel

    def kernel(self, shape: Shape) -> Kernel:
        return self.function


@dataclass(frozen=True)
class Broadcast(Operation):
    def kernel(self, shape: Shape) -> Kernel:
        return lambda a: np.broadcast_to(a, (len(a), *shape))


@dataclass(frozen=True)
class Reshape(Operation):
    def kernel(self, shape: Shape) -> Kernel:
        return lambda a: a.reshape(len(a), *shape)


@dataclass(frozen=True)
class Transpose(Operation):
    """Swaps the last two axes."""

    def kernel(self, shape: Shape) -> Kernel:
        return lambda a: a.mT


@dataclass(frozen=True)
class Take(Operation):
    """The entries of the last axis at a vector of positions."""

    def kernel(self, shape: Shape) -> Kernel:
        def take(a: Array, index: Array) -> Array:
            return a.take(index.ravel(), -1) if len(index) == 1 else _take_own(a, index)

        return take


def _take_own(a: Array, index: Array) -> Array:
    return np.take_along_axis(a, index, -1)


@dataclass(frozen=True)
class Scatter(Operation):
    """The transpose of `Take`, which adds each entry of the last axis to its position."""

    def kernel(self, shape: Shape) -> Kernel:
        def scatter(a: Array, index: Array) -> Array:
            count = max(len(a), len(index))
            size = count * math.prod(shape)
            places = np.arange(0, size, shape[-1]).reshape(count, *shape[:-1], 1) + index
            if len(a) < count:
                a = np.broadcast_to(a, places.shape)
            return np.bincount(places.ravel(), a.ravel(), size).reshape(count, *shape)

        return scatter


@dataclass(frozen=True)
class Concatenate(Operation):
    """Along the last axis."""

    def kernel(self, shape: Shape) -> Kernel:
        def concatenate(*parts: Array) -> Array:
            count = max(map(len, parts))
            return np.concatenate([p if len(p) == count else p.repeat(count, 0) for p in parts], -1)

        return concatenate


@dataclass(frozen=True)
class Reduce(Operation):
    """Along axes that are counted from the end, and that remain with length one."""

    function: np.ufunc
    axes: tuple[int, ...]

    def kernel(self, shape: Shape) -> Kernel:
        reduce, axes = self.function.reduce, self.axes
        return lambda a: reduce(a, axes, keepdims=True)


@dataclass(frozen=True)
class Inner(Operation):
    """The sum of a product along the last axis, which remains with length one."""

    def kernel(self, shape: Shape) -> Kernel:
        return lambda a, b: np.vecdot(a, b)[..., None]


@dataclass(frozen=True)
class MatMul(Operation):
    def kernel(self, shape: Shape) -> Kernel:
        def multiply(a: Array, b: Array) -> Array:
            if b.size != b.shape[-2] * b.shape[-1]:
                return a @ b
            # One product for the whole batch reads a shared matrix only once.
            product = a.reshape(-1, a.shape[-1]) @ b.reshape(b.shape[-2:])
            return product.reshape(len(a), *shape)

        return multiply


@dataclass(frozen=True)
class Cholesky(Operation):
    """The lower factor, which is NaN if the matrix is not positive definite."""

    def kernel(self, shape: Shape) -> Kernel:
        return partial(_each_matrix, partial(lapack.dpotrf, lower=True))


@dataclass(frozen=True)
class Inverse(Operation):
    """NaN if the matrix is singular."""

    is_lower_triangular: bool = False

    def kernel(self, shape: Shape) -> Kernel:
        if self.is_lower_triangular:
            return partial(_each_matrix, partial(lapack.dtrtri, lower=True))
        return partial(_each_matrix, lambda a: lapack.dgesv(a, np.eye(len(a)))[2:])


def _each_matrix(routine: Callable[[Array], tuple[Array, int]], stack: Array) -> Array:
    """NumPy's routines for a stack raise an error if any one matrix fails."""
    results = np.empty(stack.shape)
    for index in np.ndindex(stack.shape[:-2]):
        result, failure = routine(stack[index])
        results[index] = np.nan if failure else result
    return results


@dataclass(frozen=True, eq=False)
class Opaque(Operation):
    """A function that is called for each entry of the batch, and has no derivative."""

    function: Kernel
    shapes: tuple[Shape, ...]

    def kernel(self, shape: Shape) -> Kernel:
        def call(*arrays: Array) -> Array:
            pairs = list(zip(arrays, self.shapes, strict=True))
            results = [
                self.function(*(a[i % len(a)].reshape(own) for a, own in pairs))
                for i in range(max(map(len, arrays)))
            ]
            return np.reshape(results, (-1, *shape))

        return call
