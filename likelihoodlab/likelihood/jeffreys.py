"""The likelihood times Jeffreys' prior, whose maximum is Firth's estimate in a logistic regression.

The penalty is half the log determinant of the information XᵀWX. It falls without limit wherever a
coefficient runs away, so the estimate is finite even under separation.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.special import expit

from likelihoodlab.arrays import Array, diagonal_of, pieces
from likelihoodlab.caches import BoundedCache
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiling.adjusted_kernels import AdjustedKernels
from likelihoodlab.likelihood.compiling.kernels import UNIT_ROUNDOFF
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.criterion import Criterion
from likelihoodlab.likelihood.linear.factor import inverse_factors
from likelihoodlab.likelihood.proving.linearity import canonical_terms
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.solvers import Data, Quadratic
from likelihoodlab.solvers.problem import Kernels, is_shared

_ENTRIES_AT_ONCE = 2**21


def takes_jeffreys(graph: ModelGraph) -> bool:
    """Whether it is a logistic or log-linear regression of one vector of observations."""
    return len(canonical_terms(graph)) == 1 and graph.observed[0].data.ndim == 1


class JeffreysObjective(Objective):
    """All the data sets of a batch must have the same covariates."""

    def __init__(self, graph: ModelGraph, row_dim: str | None = None) -> None:
        super().__init__(graph, row_dim)
        if not takes_jeffreys(graph) or graph.observed[0].data.size != self.rows.size:
            raise ModelError(
                '`penalty="jeffreys"` needs a binary or binomial regression with the logit '
                "link, or a Poisson one with the log link, and no weights, random effects or "
                "bounds. Leave it out."
            )
        [self._term], self.criterion = canonical_terms(graph), Criterion(is_penalised=True)
        self._plain, self._designs = Objective(graph, row_dim), BoundedCache[tuple[Array, Any]](2)

    @property
    def unpenalised(self) -> Objective:
        return self._plain

    @cached_property
    def is_concave(self) -> bool:
        return False

    @cached_property
    def kernels(self) -> Kernels:
        return AdjustedKernels(self._plain.kernels, _Adjustment(self))

    def design(self, data: Data) -> tuple[Array, Any]:
        """The offsets and then the columns of the design, and any numbers of trials."""
        return self._designs.get("design", partial(self._design, data), data[1:])

    def _design(self, data: Data) -> tuple[Array, Any]:
        first, term = tuple(array[:1] for array in data), self._term
        values = list(self.parameters.values(np.eye(1 + self.space.size)[:, 1:]).values())
        found = self.interpret(term.predictor, values, first).reshape(len(values[0]), -1)
        found = found + np.zeros(self.rows.size)
        found[1:] -= found[0]
        return found, None if term.trials is None else np.ravel(
            self.interpret(term.trials, values, first)[0]
        )

    def require_full_rank(self, weights: Array, data: Data) -> None:
        columns = self.design(data)[0][1:, weights[0] > 0]
        sizes = np.linalg.norm(columns, axis=1, keepdims=True)
        if not sizes.all() or np.linalg.matrix_rank(columns / sizes) < len(columns):
            raise ModelError(
                '`penalty="jeffreys"` is not defined, because the design has a redundant '
                "column or an empty cell. Drop that term, or merge levels."
            )


class _Penalty:
    """At a batch of points. Arrays for rows are over (point, row)."""

    _first: Any
    _second: Any

    def __init__(self, design: Array, trials: Any, x: Array, weights: Array) -> None:
        self._columns, eta = design[1:], design[0] + x @ design[1:]
        p, q = expit(eta), expit(-eta)
        variances = np.exp(eta) if trials is None else trials * p * q
        # The first and second derivatives of a row's variance, each over that variance.
        self._first, self._second = (1.0, 1.0) if trials is None else (q - p, 1 - 6 * p * q)
        self._variances, self._weights = np.where(weights > 0, variances, 0.0), weights
        information = (self._columns * (weights * self._variances)[:, None]) @ self._columns.T
        self._root = inverse_factors(information)
        self.value = np.nan_to_num(
            -np.log(diagonal_of(self._root)).sum(axis=1), nan=-np.inf, neginf=-np.inf
        )
        self.error = UNIT_ROUNDOFF * np.nansum(
            diagonal_of(information) * np.sum(self._root**2, axis=1), 1
        )

    @cached_property
    def _whitened(self) -> Array:
        return self._root @ self._columns * np.sqrt(self._variances)[:, None]

    @cached_property
    def _leverages(self) -> Array:
        return np.sum(self._whitened**2, axis=1)

    @property
    def scores(self) -> Array:
        """Over (point, row, coordinate)."""
        return (self._leverages * self._first / 2)[:, :, None] * self._columns.T

    @property
    def gradient(self) -> Array:
        return np.asarray((self._weights * self._leverages * self._first / 2) @ self._columns.T)

    def hessian(self, basis: Array) -> Array:
        moves = basis.mT @ self._columns
        own = (moves * (self._weights * self._leverages * self._second)[:, None]) @ moves.mT
        pulls = (moves * (self._weights * self._first)[:, None]).swapaxes(0, 1)
        changes = np.stack(
            [(self._whitened * one[:, None]) @ self._whitened.mT for one in pulls], 1
        )
        changes = changes.reshape(*changes.shape[:2], -1)
        return (own - changes @ changes.mT) / 2


class _Adjustment:
    """The penalty for a batch of any size."""

    def __init__(self, objective: JeffreysObjective) -> None:
        self._objective = objective

    @np.errstate(all="ignore")
    def _in_pieces(
        self, results: Callable[..., Sequence[Array]], data: Data, x: Array, *others: Any
    ) -> list[Array]:
        """`results` takes a piece's penalty, and its share of all but the first of `others`."""
        (design, trials), found = self._objective.design(data), []
        for part in pieces(len(x), design.size, _ENTRIES_AT_ONCE) or [range(0)]:
            lanes = slice(part.start, part.stop)
            weights, *rest = (a if is_shared(a) else a[lanes] for a in others)
            found.append(results(_Penalty(design, trials, x[lanes], weights), *rest))
        return [np.concatenate(some) for some in zip(*found, strict=True)]

    def values(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        value, error = self._in_pieces(attrgetter("value", "error"), data, x, weights)
        return value, error

    def gradients(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        value, gradient = self._in_pieces(attrgetter("value", "gradient"), data, x, weights)
        return value, gradient

    def hessians(self, x: Array, basis: Array, weights: Any, data: Data) -> Quadratic:
        def results(penalty: _Penalty, basis: Array) -> Sequence[Array]:
            return penalty.value, (penalty.gradient[:, None] @ basis)[:, 0], penalty.hessian(basis)

        return Quadratic(*self._in_pieces(results, data, x, weights, basis))

    def scores(self, x: Array, weights: Any, data: Data) -> Array:
        return self._in_pieces(lambda penalty: [penalty.scores], data, x, weights)[0]
