"""Predict the maximum under any row weights, from a polynomial fitted once to each row.

Weights enter the log-likelihood linearly, so one matrix product gives each resample's polynomial.
Its maximum is only a start, which an exact gradient then confirms or corrects.
"""

from functools import cache
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve

from likelihoodlab.solvers.curvature import diagonal_of
from likelihoodlab.solvers.problem import Array, Problem

_HIGHEST_DEGREE = 7
_MOST_TERMS = 290
_MOST_COEFFICIENTS = 2**23
# A prediction further out than this, in units of the spread of the replicates, is not used.
_FARTHEST = 4.0


class _Basis(NamedTuple):
    """Monomials by rising degree. Each is an earlier one times a coordinate."""

    parent: Array
    factor: Array
    # Where each degree ends.
    ends: list[int]
    # For each coordinate and monomial, the monomial with one more power of it, and that power.
    raised: Array
    power: Array

    def at(self, z: Array, degree: int) -> Array:
        values = np.ones((self.ends[degree], len(z)))
        for first, last in zip(self.ends, self.ends[1 : degree + 1], strict=False):
            values[first:last] = values[self.parent[first:last]] * z.T[self.factor[first:last]]
        return values.T


@cache
def _basis(size: int, degree: int) -> _Basis:
    terms = [t for d in range(degree + 1) for t in combinations_with_replacement(range(size), d)]
    index = {term: i for i, term in enumerate(terms)}
    lower = [term for term in terms if len(term) < degree]
    return _Basis(
        np.array([index[term[:-1]] for term in terms]),
        np.array([term[-1] if term else 0 for term in terms]),
        [comb(size + d, d) for d in range(degree + 1)],
        np.array([[index[tuple(sorted((*term, j)))] for term in lower] for j in range(size)]),
        np.array([[term.count(j) + 1.0 for term in lower] for j in range(size)]),
    )


@cache
def _design(size: int, degree: int) -> tuple[Array, Array]:
    """Points that are spread like replicates, and the map from values there to coefficients."""
    basis = _basis(size, degree)
    half = np.random.default_rng(0).normal(size=(basis.ends[-1] + 8, size)) * (1 + 0.5 / size)
    points = np.concatenate([half, -half])
    design = basis.at(points, degree)
    return points, solve(design.T @ design, design.T, assume_a="pos")


class Surrogate(NamedTuple):
    x: Array
    # The polynomials' coordinates, and the way from those to whitened ones.
    axes: Array
    spread: Array
    basis: _Basis
    # Over (row, monomial).
    coefficients: Array

    @classmethod
    def of(cls, problem: Problem, x: Array, root: Array, scores: Array) -> "Surrogate | None":
        """`scores` are the rows' whitened scores. None if no polynomial is small enough or finite."""
        size, used = len(x), problem.weights[0] > 0
        most = min(_MOST_TERMS, _MOST_COEFFICIENTS // problem.n_rows)
        degree = sum(comb(size + d, d) <= most for d in range(1, _HIGHEST_DEGREE + 1))
        if degree < 2:
            return None
        values, vectors = np.linalg.eigh((scores.T * problem.weights) @ scores)
        points, to_coefficients = _design(size, degree)
        for shrink in (1.0, 0.5):
            spread = shrink * vectors * np.sqrt(np.maximum(values, 0.1))
            rows = problem.rows(np.concatenate([x[None], x + points @ (root @ spread).T]))
            change = np.where(used, rows[1:] - rows[0], 0.0)
            if np.isfinite(change).all():
                coefficients = change.T @ to_coefficients.T
                return cls(x, root @ spread, spread, _basis(size, degree), coefficients)
        return None

    def predict(self, weights: Array) -> tuple[Array, Array]:
        """Each maximum, and the inverse of the whitened curvature there."""
        basis, (size, count) = self.basis, (len(self.x), len(weights))
        degree = len(basis.ends) - 1
        slopes = (weights @ self.coefficients)[:, basis.raised] * basis.power
        inner = basis.ends[degree - 2]
        bends = slopes[:, :, basis.raised[:, :inner]] * -basis.power[:, :inner]
        bends = bends.reshape(count, size * size, inner)
        ridge = 1e-9 * np.eye(size)
        inverse = np.linalg.inv(bends[:, :, 0].reshape(count, size, size) + ridge)
        z = (inverse @ slopes[:, :, :1])[:, :, 0]
        for is_fresh in (True, False, True, False) if degree > 2 else ():
            monomials = basis.at(np.clip(z, -10, 10), degree - 1)[:, :, None].copy()
            if is_fresh:
                inverse = np.linalg.inv(
                    (bends @ monomials[:, :inner]).reshape(inverse.shape) + ridge
                )
            z = z + (inverse @ (slopes @ monomials))[:, :, 0]
        inverse = self.spread @ inverse @ self.spread.T
        sound = (np.linalg.norm(z, axis=1) < _FARTHEST + np.sqrt(size)) & _is_near_identity(inverse)
        z[~sound], inverse[~sound] = 0.0, np.eye(size)
        return self.x + z @ self.axes.T, inverse


def _is_near_identity(matrices: Array) -> Array:
    """Whether each is positive definite, and neither much flatter nor much sharper than one."""
    diagonal = diagonal_of(matrices)
    sound = np.all((diagonal > 0.05) & (diagonal < 20), axis=1)
    # Diagonal dominance settles most of them without a decomposition.
    doubtful = np.flatnonzero(
        sound & np.any(np.abs(matrices).sum(axis=2) > 1.95 * diagonal, axis=1)
    )
    sound[doubtful] = np.linalg.eigvalsh(matrices[doubtful])[:, 0] > 0.02
    return sound
