"""A weighted sum of terms, plus an adjustment that belongs to no one unit."""

from typing import Any, Protocol

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.solvers import Data, Derivatives, Quadratic
from likelihoodlab.solvers.problem import Kernels


class Adjustment(Protocol):
    """Each method gives what is added to that of `solvers.problem.Kernels` with the same name."""

    def values(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]: ...
    def gradients(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]: ...
    def hessians(self, x: Array, basis: Array, weights: Any, data: Data) -> Quadratic: ...
    def scores(self, x: Array, weights: Any, data: Data) -> Array | float: ...


class AdjustedKernels:
    """See `solvers.problem.Kernels`. The terms and the outer product leave the adjustment out."""

    def __init__(self, plain: Kernels, adjustment: Adjustment) -> None:
        self._plain, self._adjustment = plain, adjustment
        self.prepare, self.terms = plain.prepare, plain.terms

    @np.errstate(all="ignore")
    def _sums(self, name: str, *arguments: Any) -> list[Array]:
        parts = (getattr(one, name)(*arguments) for one in (self._plain, self._adjustment))
        return [a + b for a, b in zip(*parts, strict=True)]

    def values(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        value, noise = self._sums("values", x, weights, data)
        return value, noise

    def gradients(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        value, gradient = self._sums("gradients", x, weights, data)
        return value, gradient

    def hessians(self, x: Array, basis: Array, weights: Any, data: Data) -> Quadratic:
        return Quadratic(*self._sums("hessians", x, basis, weights, data))

    @np.errstate(all="ignore")
    def derivatives(self, x: Array, basis: Array, weights: Any, data: Data) -> Derivatives:
        gradient, hessian, outer = self._plain.derivatives(x, basis, weights, data)
        added = self._adjustment.hessians(x, basis, weights, data)
        return Derivatives(gradient + added.gradient, hessian + added.hessian, outer)

    @np.errstate(all="ignore")
    def scores(self, x: Array, weights: Any, data: Data) -> Array:
        return self._plain.scores(x, weights, data) + self._adjustment.scores(x, weights, data)

    def terms_and_scores(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        return self.terms(x, data), self.scores(x, weights, data)
