"""Restricted maximum likelihood for a normal model that has no latent variables.

Integrating over the fixed effects adds minus half the log determinant of their information to the
log-likelihood (Harville 1974, Biometrika 61, 383).
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array, Traced, namespace
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.likelihood.compiling.adjusted_kernels import AdjustedKernels
from likelihoodlab.likelihood.compiling.backends import AdaptiveKernels
from likelihoodlab.likelihood.compiling.kernels import Constants, TermFunction, weighted_total
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.compiling.program import Mode, Program
from likelihoodlab.likelihood.criterion import Criterion
from likelihoodlab.likelihood.evaluating import expressions as ex
from likelihoodlab.likelihood.evaluating.derivatives import Derivatives, require_rules
from likelihoodlab.likelihood.evaluating.expressions import Expression
from likelihoodlab.likelihood.proving.linearity import fixed_effects, is_quadratic
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.solvers import Data, Quadratic
from likelihoodlab.solvers.problem import Kernels

# From the fixed effects and the other coordinates to the term of each row.
_Terms = Callable[[Traced, Traced], Traced]


class RestrictedObjective(Objective):
    """The log-likelihood of the rows, plus Harville's adjustment."""

    def __init__(self, graph: ModelGraph, row_dim: str | None = None) -> None:
        super().__init__(graph, row_dim)
        self._effects = fixed_effects(graph, is_quadratic(graph))
        self.criterion = Criterion(fixed_effects=self._effects)
        self._plain = Objective(graph, row_dim)

    @property
    def unadjusted(self) -> Objective:
        return self._plain

    @cached_property
    def kernels(self) -> Kernels:
        # The information does not depend on the fixed effects, so they are no coordinates of it.
        others = np.delete(np.arange(self.space.size), self._effects)
        # With known variances, one effect stands in as a coordinate that is never read.
        others = others if others.size else self._effects[:1]

        def build(program: Program, terms: TermFunction) -> AdaptiveKernels:
            function = partial(_adjustment, terms, self._effects, others)
            largest = max(program.largest_array, self.rows.size) * len(self._effects)
            return AdaptiveKernels(
                function, program.constants, 1, self.space.bounded[others], largest
            )

        own = self.kernels_from_terms(build, "restricted", self._effects)
        return AdjustedKernels(self._plain.kernels, _Adjustment(own, others))


def _adjustment(
    terms: TermFunction,
    effects: Array,
    others: Array,
    theta: Traced,
    data: Data,
    constants: Constants,
    _: Mode,
) -> tuple[Traced, Traced]:
    """A `TermFunction` of the other coordinates with one term. The rows' weights lead its data."""
    xp, count = namespace(theta), len(effects)
    order = np.unique(np.concatenate([effects, others]), return_index=True)[1]

    def of_rows(beta: Traced, theta: Traced) -> Traced:
        return terms(xp.concatenate([beta, theta])[order], data[1:], constants, "exact")[0]

    if xp is np:
        information = -_hessian_by_numpy(of_rows, count, theta, data[0])
        factor = ex.cholesky(information)
    else:
        hessian = jax.hessian(lambda beta: weighted_total(of_rows(beta, theta), data[0]))
        factor = jnp.linalg.cholesky(-(information := hessian(jnp.zeros(count))))
    diagonal = np.diag_indices(count)
    value = count * np.log(2 * np.pi) / 2 - xp.sum(xp.log(factor[diagonal]))
    # The determinant loses digits in proportion to the inflation of the variances.
    error = xp.abs(value) + xp.sum(xp.abs(information[diagonal]) / factor[diagonal] ** 2)
    return xp.reshape(value, (1,)), xp.reshape(error, (1,))


def _hessian_by_numpy(of_rows: _Terms, count: int, theta: Expression, weights: Traced) -> Traced:
    """That in the fixed effects, as an expression that can be differentiated in the others."""
    beta, fixed = Expression.input((count,), varies=True), Expression.input(theta.shape)
    require_rules(terms := of_rows(beta, fixed))
    # The point and the directions have to be expressions. As functions of data they cost nothing.
    zeros = ex.broadcast_to(0.0 * weights[0], (count,))
    hessian = Derivatives(terms, beta, weights, np.eye(count) + zeros).hessian
    return ex.replaced([hessian], {beta: zeros, fixed: theta})[0]


class _Adjustment:
    """The kernels of `_adjustment`, for all the coordinates."""

    _ONE = np.ones((1, 1))

    def __init__(self, kernels: Kernels, others: Array) -> None:
        self._kernels, self._others = kernels, others

    def values(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        return self._kernels.values(x[:, self._others], self._ONE, (weights, *data))

    def gradients(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        value, gradient = self._kernels.gradients(x[:, self._others], self._ONE, (weights, *data))
        return value, gradient @ np.eye(x.shape[1])[self._others]

    def hessians(self, x: Array, basis: Array, weights: Any, data: Data) -> Quadratic:
        moves, axes = basis[:, self._others], np.eye(len(self._others))[None]
        found = self._kernels.hessians(x[:, self._others], axes, self._ONE, (weights, *data))
        gradient = (found.gradient[:, None] @ moves)[:, 0]
        return Quadratic(found.value, gradient, moves.mT @ found.hessian @ moves)

    def scores(self, x: Array, weights: Any, data: Data) -> float:
        return 0.0
