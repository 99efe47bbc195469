"""Derivatives of the product, the inverse and the Cholesky factor of matrices.

Each satisfies an equation that is a product of two matrices, such as L Lᵀ = A. Differentiating
that twice leaves one term beyond the chain rule: the product of the two factors' tangents.
"""

from collections.abc import Callable, Sequence

import numpy as np

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.likelihood.evaluating import expressions as ex
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.expressions import Expression, product, varies

OPERATIONS = (ops.MatMul, ops.Cholesky, ops.Inverse)


def _lower_half(size: int) -> Array:
    """The weights that split a symmetric matrix into a lower triangle and its transpose."""
    return np.tri(size) - np.eye(size) / 2


def tangent(one: Expression, moves: Sequence[Traced | None]) -> Traced:
    """From the tangent of each argument, or None for one that is fixed."""
    if isinstance(one.operation, ops.Inverse):
        return -product(product(one, moves[0]), one)
    if isinstance(one.operation, ops.Cholesky):
        inverse = ex.inverse(one, is_lower_triangular=True)
        whitened = product(product(inverse, moves[0]), inverse.mT)
        return product(one, _lower_half(one.shape[-1]) * whitened)
    (a, b), (of_a, of_b) = one.arguments, moves
    return (0.0 if of_a is None else product(of_a, b)) + (0.0 if of_b is None else product(a, of_b))


def adjoints(one: Expression, adjoint: Traced) -> list[tuple[Expression, Traced]]:
    """The slope in each varying argument, before any sum over the axes that were broadcast."""
    first = one.arguments[0]
    if isinstance(one.operation, ops.Inverse):
        return [(first, -product(product(one.mT, adjoint), one.mT))]
    if isinstance(one.operation, ops.Cholesky):
        inverse = ex.inverse(one, is_lower_triangular=True)
        inner = _lower_half(one.shape[-1]) * product(one.mT, adjoint)
        found = product(product(inverse.mT, inner), inverse)
        return [(first, (found + found.mT) / 2)]
    second = one.arguments[1]
    of_first = [(first, product(adjoint, second.mT))] if varies(first) else []
    return of_first + ([(second, product(first.mT, adjoint))] if varies(second) else [])


def half_curvature(one: Expression, adjoint: Traced, moved: Callable[[Traced], Traced]) -> Traced:
    """What the operation adds to the Hessian is this matrix plus its transpose."""
    if isinstance(one.operation, ops.Inverse):
        weights, left, right = -product(one.mT, adjoint), moved(one.arguments[0]), moved(one)
    elif isinstance(one.operation, ops.Cholesky):
        weights, left, right = -adjoints(one, adjoint)[0][1], moved(one), moved(one).mT
    else:
        weights, (left, right) = adjoint, map(moved, one.arguments)
    pulled = product(weights, right.mT)
    flat = pulled.shape[0], -1
    return product(ex.broadcast_to(left, pulled.shape).reshape(flat), pulled.reshape(flat).mT)
