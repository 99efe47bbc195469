"""Smooth terms that the solvers add to a log-likelihood to steer it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from likelihoodlab.arrays import Array, finite
from likelihoodlab.differences import curvatures, pointwise, slopes
from likelihoodlab.solvers.problem import Data, Kernels, pick

# A scalar function of a batch of points.
Function = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class ProximalPenalty:
    """A quadratic in the distance of each coordinate from a centre."""

    centre: Array
    stiffness: Array

    def take(self, which: Array) -> Self:
        return replace(self, centre=self.centre[which], stiffness=self.stiffness[which])

    def times(self, weight: Array) -> Self:
        return replace(self, stiffness=weight * self.stiffness)

    def values(self, x: Array) -> Array:
        return -np.sum(self.stiffness * (x - self.centre) ** 2, axis=1) / 2

    def derivatives(self, x: Array, basis: Array) -> tuple[Array, Array]:
        weighted = self.stiffness[:, :, None] * basis
        return -np.einsum("bi,bik->bk", x - self.centre, weighted), -basis.mT @ weighted


@dataclass(frozen=True, eq=False)
class Barrier:
    """A log barrier: a weighted sum over the edges of the support, which is -inf on each."""

    kernels: Kernels
    weights: Any
    data: Data

    def take(self, which: Array) -> Self:
        data = tuple(pick(array, which) for array in self.data)
        return replace(self, weights=pick(self.weights, which), data=data)

    def values(self, x: Array) -> Array:
        return self.kernels.values(x, self.weights, self.data)[0]

    def derivatives(self, x: Array, basis: Array) -> tuple[Array, Array]:
        return self.kernels.derivatives(x, basis, self.weights, self.data)[:2]


@dataclass(frozen=True, eq=False)
class QuadraticPenalty:
    """The quadratic penalty method, which holds a function of the coordinates near a target.

    Whatever value the function then takes, the maximiser is exactly the constrained maximiser for
    that value. So it gives true points of a profile, and needs only rough derivatives.
    """

    function: Function
    target: Array
    # The miss that costs half a unit of log-likelihood.
    slack: Array
    # Steps for finite differences, over (problem, coordinate).
    steps: Array

    def take(self, which: Array) -> Self:
        return replace(
            self, target=self.target[which], slack=self.slack[which], steps=self.steps[which]
        )

    def values(self, x: Array) -> Array:
        return -(((self.function(x) - self.target) / self.slack) ** 2) / 2

    def derivatives(self, x: Array, basis: Array) -> tuple[Array, Array]:
        moving = np.flatnonzero(self.steps.any(axis=0))
        # These are the steps that floats can take exactly.
        steps = (x + self.steps) - x
        moves = (steps[:, None, :] * np.eye(x.shape[1]))[:, moving]
        in_steps = finite(basis[:, moving] / steps[:, moving, None])
        function, slack = pointwise(self.function), self.slack[:, None]
        miss = (self.function(x) - self.target)[:, None] / slack
        slope = np.einsum("bi,bik->bk", slopes(function, x, moves), in_steps) / slack
        curvature = in_steps.mT @ curvatures(function, x, moves) @ in_steps / slack[:, None]
        return -miss * slope, -slope[:, :, None] * slope[:, None, :] - miss[:, None] * curvature
