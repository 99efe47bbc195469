"""Whitening: coordinates in which one unit is one standard error."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.problem import Array, Local, Problem

# The smallest eigenvalue that one decomposition resolves, as a share of the largest.
EIGENVALUE_FLOOR = 1e-14


class Whitening(NamedTuple):
    # Its columns have unit curvature, so that `root @ root.T` is the covariance.
    root: Array
    # Which columns are in use, and which of them curve downwards by a resolved amount.
    used: Array
    concave: Array
    # The curvature of each column of the original basis, with the others fixed.
    diagonal: Array


def diagonal_of(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0.0)


def decompose(matrices: Array, used: Array) -> tuple[Array, Array, Array]:
    """Eigenvalues and eigenvectors within the used axes, and which of the pairs are real ones."""
    size = matrices.shape[-1]
    # Unused axes get an eigenvalue of their own, so that they mix with no flat direction.
    apart = 2 * np.abs(matrices).sum(axis=(1, 2)) + 1e-100
    values, vectors = np.linalg.eigh(matrices + np.eye(size) * (~used * apart[:, None])[:, None])
    real = np.arange(size) < used.sum(axis=1, keepdims=True)
    return values * real, vectors * real[:, None, :] * used[:, :, None], real


def whiten(
    problem: Problem, x: Array, basis: Array | None = None, *, outer: float = 0.0
) -> Whitening:
    """Whiten by the negative Hessian, or by its size plus `outer` times the outer product."""

    def information(local: Local) -> Array:
        if not outer:
            return finite(-local.hessian)
        values, vectors = np.linalg.eigh(finite(local.hessian))
        return (vectors * np.abs(values)[:, None, :]) @ vectors.mT + outer * finite(local.outer)

    basis = problem.axes(len(x)) if basis is None else basis
    local = problem.local(x, basis)
    diagonal = finite(np.abs(diagonal_of(local.hessian)) + outer * diagonal_of(local.outer))
    # A column with no curvature is given a length at which it is certain to count as loose.
    large = np.max(np.abs(basis) / problem.space.magnitude(x)[:, :, None], axis=1)
    scale = np.where(diagonal > 1e-250, np.sqrt(diagonal), np.where(large > 0, large, 1.0))
    both = scale[:, :, None] * scale[:, None, :]
    matrix = information(Local(local.gradient, local.hessian / both, local.outer / both))
    values, vectors, used = decompose(matrix, large > 0)
    floor = EIGENVALUE_FLOOR * np.maximum(np.abs(values).max(axis=1, keepdims=True), 1.0)
    root = (basis / scale[:, None, :]) @ (
        vectors / np.sqrt(np.fmax(np.abs(values), floor))[:, None]
    )
    concave = values > floor
    # Small eigenvalues are known only roughly. Differentiating along their directions mends that.
    if (rough := np.flatnonzero((used & (np.abs(values) < 1e-7)).any(axis=1))).size:
        matrix = information(problem.take(rough).local(x[rough], root[rough]))
        values, vectors, _ = decompose(matrix, used[rough])
        root[rough] = root[rough] @ (vectors / np.sqrt(np.fmax(np.abs(values), 1e-8))[:, None])
        concave[rough] = values > 1e-8
    return Whitening(root, used, concave, diagonal)
