"""Whitening: a change of coordinates after which one unit is one standard error."""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, decompose, diagonal_of, eigenpairs, finite
from likelihoodlab.solvers.problem import Derivatives, Problem

# After a second pass, a curvature below this share of the floor of the first counts as zero.
_SECOND_FLOOR = 1e-8
# A curvature below this has underflowed.
_NO_CURVATURE = 1e-250


class Whitening(NamedTuple):
    # The covariance factor: its columns have unit curvature, so `factor @ factor.T` is the inverse
    # of the information.
    factor: Array
    # Which columns are in use, and which of them curve downwards by a resolved amount.
    used: Array
    concave: Array
    # The curvature of each column of the original basis, with the others fixed.
    diagonal: Array

    @property
    def errors(self) -> Array:
        """The standard error of each coordinate."""
        return np.linalg.norm(self.factor, axis=2)


def whiten(
    problem: Problem, x: Array, basis: Array | None = None, *, outer: float = 0.0
) -> Whitening:
    """Whiten by the eigenvectors of the negative Hessian, within the span of `basis`.

    With a weight `outer`, the Hessian's eigenvalues are made positive and that multiple of the
    outer product of gradients is added. That gives a scale at kinks and saddles too.
    """

    def information(found: Derivatives) -> Array:
        if not outer:
            return finite(-found.hessian)
        values, vectors = eigenpairs(finite(found.hessian))
        positive = (vectors * np.abs(values)[:, None, :]) @ vectors.mT
        return positive + outer * finite(found.outer_product)

    basis = problem.axes(len(x)) if basis is None else basis
    gradient, hessian, products = problem.derivatives(x, basis, needs_outer=outer > 0)
    diagonal = finite(np.abs(diagonal_of(hessian)) + outer * diagonal_of(products))
    # Each column is first scaled to unit curvature. One that has none is scaled to the size of its
    # coordinate, so that its error comes out as many times that size.
    relative = np.max(np.abs(basis) / problem.space.magnitude(x)[:, :, None], axis=1)
    scale = np.select([diagonal > _NO_CURVATURE, relative > 0], [np.sqrt(diagonal), relative], 1.0)
    both = scale[:, :, None] * scale[:, None, :]
    matrix = information(Derivatives(gradient, hessian / both, products / both))
    values, vectors, used = decompose(matrix, relative > 0)
    floor = tol.EIGENVALUE_FLOOR * np.maximum(np.abs(values).max(axis=1, keepdims=True), 1.0)
    lengths = np.fmax(np.abs(values), floor) ** -0.5
    factor = (basis / scale[:, None, :]) @ (vectors * lengths[:, None])
    concave = values > floor
    # Small eigenvalues are known only roughly. Differentiating again along the whitened columns
    # measures them at their own scale.
    if (rough := np.flatnonzero((used & (np.abs(values) < tol.RANK)).any(axis=1))).size:
        matrix = information(problem.take(rough).derivatives(x[rough], factor[rough]))
        values, vectors, _ = decompose(matrix, used[rough])
        factor[rough] @= vectors * np.fmax(np.abs(values), _SECOND_FLOOR)[:, None] ** -0.5
        concave[rough] = values > _SECOND_FLOOR
    return Whitening(factor, used, concave, diagonal)
