"""Helpers for batches: arrays, and named tuples of them, with one entry for each problem."""

from contextlib import suppress
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# An array of NumPy or of JAX, or an expression that stands for one while a function is traced.
Traced = Any
Batch = TypeVar("Batch", bound=tuple[Any, ...])


def subset(batch: Batch, which: Any) -> Batch:
    return type(batch)(*(field[which] for field in batch))


def assign(batch: Batch, which: Any, source: Batch) -> None:
    for field, values in zip(batch, source, strict=True):
        field[which] = values


def join(batches: list[Batch]) -> Batch:
    return type(batches[0])(*map(np.concatenate, zip(*batches, strict=True)))


def pieces(count: int, width: float, entries: int, least: int = 1) -> list[range]:
    """Cut `count` items of `width` entries each into runs of about `entries` entries."""
    size = max(least, int(entries // max(width, 1)))
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def namespace(*arrays: Traced) -> ModuleType:
    """`jax.numpy` if any of the arrays is JAX's, and else NumPy."""
    spaces = (a.__array_namespace__() for a in arrays if hasattr(a, "__array_namespace__"))
    return next((space for space in spaces if space is not np), np)


def finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0.0)


def diagonal_of(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def both_ways(columns: Array) -> Array:
    """The columns of each basis as directions: all backwards, then all forwards."""
    return np.concatenate([-columns.mT, columns.mT], axis=1)


def eigenpairs(matrices: Array) -> tuple[Array, Array]:
    """NumPy's `eigh`, which no matrix of a batch can make fail.

    LAPACK may not converge if entries span hundreds of orders of magnitude, as they do at a wild
    start. Such a matrix loses those that are below the rounding error of its largest.
    """
    with suppress(np.linalg.LinAlgError):
        return np.linalg.eigh(matrices)
    if matrices.ndim > 2:
        values, vectors = map(np.stack, zip(*map(eigenpairs, matrices), strict=True))
        return values, vectors
    largest = np.abs(finite(matrices)).max() or 1.0
    values, vectors = np.linalg.eigh(
        np.round(finite(matrices) / largest, np.finfo(float).precision)
    )
    return largest * values, vectors


def decompose(matrices: Array, used: Array) -> tuple[Array, Array, Array]:
    """Eigenvalues and eigenvectors within the used axes, and which of the pairs are real ones."""
    size = matrices.shape[-1]
    # Unused axes get an eigenvalue above all others, so that they mix with no flat direction.
    apart = 2 * np.abs(matrices).sum(axis=(1, 2))
    apart = np.where(apart > 0, apart, 1.0)
    values, vectors = eigenpairs(matrices + np.eye(size) * (~used * apart[:, None])[:, None])
    real = np.arange(size) < used.sum(axis=1, keepdims=True)
    return values * real, vectors * real[:, None, :] * used[:, :, None], real


def square_root_of(factor: Array) -> Array:
    """For a factor F with any number of columns, a lower triangle L such that L Lᵀ is F Fᵀ."""
    return np.asarray(np.linalg.qr(factor.T, "r")).T
