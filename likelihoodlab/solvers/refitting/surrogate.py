"""Predict the maximum under any weights, from a polynomial fitted once to each unit's term.

Weights enter the log-likelihood linearly, so one matrix product gives each resample's polynomial.
This is a response surface, fitted by least squares. Its maximum is only a start, which an exact
gradient then confirms or corrects.
"""

from functools import cache
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, eigenpairs
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.streams import stream

_HIGHEST_DEGREE = 7
_MOST_TERMS = 290
_MOST_COEFFICIENTS = 2**23
# A prediction further out than this, in units of the spread of the replicates, is not used.
_FARTHEST = 4.0
# The design is at least this variance wide in each whitened direction.
_LEAST_VARIANCE = 0.1
# A predicted covariance is used only if it is within about these multiples of the original's.
_LEAST_RATIO, _MOST_RATIO = 0.02, 20.0


class _Basis(NamedTuple):
    """Monomials over their factorials, by rising degree, so that a derivative only shifts them."""

    # Each is an earlier one times a coordinate, over its power of that coordinate.
    parent: Array
    coordinate: Array
    power: Array
    # Where each degree ends.
    ends: list[int]
    # For each coordinate and monomial, the monomial with one more power of it.
    raised: Array

    def at(self, z: Array, degree: int) -> Array:
        """From (coordinate, point) to (monomial, point)."""
        values = np.ones((self.ends[degree], z.shape[1]))
        for first, last in zip(self.ends, self.ends[1 : degree + 1], strict=False):
            some = slice(first, last)
            values[some] = (
                values[self.parent[some]] * z[self.coordinate[some]] / self.power[some, None]
            )
        return values


@cache
def _basis(size: int, degree: int) -> _Basis:
    terms = [t for d in range(degree + 1) for t in combinations_with_replacement(range(size), d)]
    index = {term: i for i, term in enumerate(terms)}
    lower = [term for term in terms if len(term) < degree]
    return _Basis(
        np.array([index[term[:-1]] for term in terms]),
        np.array([term[-1] if term else 0 for term in terms]),
        np.array([term.count(term[-1]) if term else 1 for term in terms], float),
        [comb(size + d, d) for d in range(degree + 1)],
        np.array([[index[tuple(sorted((*term, j)))] for term in lower] for j in range(size)]),
    )


@cache
def _design(size: int, degree: int) -> tuple[Array, Array, Array]:
    """Points that are spread like replicates, their monomials, and the least-squares inverse."""
    basis = _basis(size, degree)
    half = stream("surrogate design").normal(size=(basis.ends[-1] + 8, size)) * (1 + 0.5 / size)
    points = np.concatenate([half, -half])
    design = basis.at(points.T, degree).T
    unit = design / (norms := np.linalg.norm(design, axis=0))
    return points, design, solve(unit.T @ unit, unit.T, assume_a="pos") / norms[:, None]


class Surrogate(NamedTuple):
    x: Array
    # The polynomials' variables, as moves of the coordinates and of the whitened coordinates.
    axes: Array
    spread: Array
    basis: _Basis
    # Over (monomial, unit). Single precision is ample for a start, and twice as fast.
    coefficients: Array
    # By how much a resample's polynomial typically misses its log-likelihood.
    error: float

    @classmethod
    def of(cls, problem: Problem, x: Array, factor: Array, scores: Array) -> "Surrogate | None":
        """`scores` are the units' whitened scores. None if no polynomial is small and finite."""
        size, used = len(x), problem.weights[0] > 0
        most = min(_MOST_TERMS, _MOST_COEFFICIENTS // problem.n_units)
        degree = sum(comb(size + d, d) <= most for d in range(1, _HIGHEST_DEGREE + 1))
        if degree < 2:
            return None
        values, vectors = eigenpairs((scores.T * problem.weights) @ scores)
        points, design, to_coefficients = _design(size, degree)
        for shrink in (1.0, 0.5):
            spread = shrink * vectors * np.sqrt(np.maximum(values, _LEAST_VARIANCE))
            axes = factor @ spread
            terms = problem.terms(np.concatenate([x[None], x + points @ axes.T]))
            change = np.where(used, terms[1:] - terms[0], 0.0)
            if np.isfinite(change).all():
                coefficients = to_coefficients @ change
                typical = stream("surrogate error").poisson(problem.weights, (8, problem.n_units)).T
                error = 2 * np.std(change @ typical - design @ (coefficients @ typical))
                single = coefficients.astype(np.float32)
                return cls(x, axes, spread, _basis(size, degree), single, error)
        return None

    def predict(self, weights: Array) -> tuple[Array, Array]:
        """Each maximum, and the inverse of the whitened curvature there."""
        basis, (size, count) = self.basis, (len(self.x), len(weights))
        degree = len(basis.ends) - 1
        # The batch runs along the last axis, where NumPy is quickest.
        terms = (self.coefficients @ weights.astype(np.float32).T).astype(float)
        slopes, inner = terms[basis.raised], basis.ends[degree - 2]
        upper = np.triu_indices(size)
        curvatures = terms[basis.raised[upper[0][:, None], basis.raised[upper[1], :inner]]]

        def inverted(triangle: Array) -> Array:
            curvature = np.empty((count, size, size))
            curvature[:, upper[0], upper[1]] = curvature[:, upper[1], upper[0]] = -triangle.T
            return np.linalg.inv(curvature + tol.SAME_VALUE * np.eye(size))

        # Newton's method. The first step can do with the full data's curvature, which is known,
        # and some later ones with that of the step before.
        z = np.linalg.solve(self.spread.T @ self.spread, slopes[:, 0])
        for is_fresh in (True, False, degree > 3, False):
            monomials = basis.at(np.clip(z, -10, 10), degree - 1)
            if is_fresh:
                inverse = inverted(np.einsum("itb,tb->ib", curvatures, monomials[:inner]))
            z = z + np.einsum("bij,jb->ib", inverse, np.einsum("itb,tb->ib", slopes, monomials))
        z = z.T
        inverse = self.spread @ inverse @ self.spread.T
        sound = (np.linalg.norm(z, axis=1) < _FARTHEST + np.sqrt(size)) & _is_near_identity(inverse)
        z[~sound], inverse[~sound] = 0.0, np.eye(size)
        return self.x + z @ self.axes.T, inverse


def _is_near_identity(matrices: Array) -> Array:
    """Whether each is positive definite, and neither much flatter nor much sharper than one."""
    distance = np.linalg.norm(matrices - np.eye(matrices.shape[1]), axis=(1, 2))
    # The distance bounds every eigenvalue's own from one, which spares most decompositions.
    sound = distance < 1 - _LEAST_RATIO
    doubtful = np.flatnonzero(~sound & (distance < _MOST_RATIO))
    sound[doubtful] = eigenpairs(matrices[doubtful])[0][:, 0] > _LEAST_RATIO
    return sound
