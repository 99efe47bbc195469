"""Smooth terms that the solvers add to a log-likelihood to steer it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from likelihoodlab.solvers.problem import Array, Data, Kernels, pick

# A scalar function of a batch of points.
Function = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Pull:
    """A spring that draws each coordinate towards a centre."""

    centre: Array
    stiffness: Array

    def take(self, which: Array) -> Self:
        return replace(self, centre=self.centre[which], stiffness=self.stiffness[which])

    def values(self, x: Array) -> Array:
        return -np.sum(self.stiffness * (x - self.centre) ** 2, axis=1) / 2

    def derivatives(self, x: Array, basis: Array) -> tuple[Array, Array]:
        weighted = self.stiffness[:, :, None] * basis
        return -np.einsum("bi,bik->bk", x - self.centre, weighted), -basis.mT @ weighted


@dataclass(frozen=True, eq=False)
class Barrier:
    """A weighted sum over the edges of the support, which falls to -inf at each."""

    kernels: Kernels
    weights: Any
    data: Data

    def take(self, which: Array) -> Self:
        data = tuple(pick(array, which) for array in self.data)
        return replace(self, weights=pick(self.weights, which), data=data)

    def values(self, x: Array) -> Array:
        return self.kernels.values(x, self.weights, self.data)[0]

    def derivatives(self, x: Array, basis: Array) -> tuple[Array, Array]:
        return self.kernels.local(x, basis, self.weights, self.data)[:2]


@dataclass(frozen=True, eq=False)
class Tether:
    """A stiff spring that holds a function of the coordinates near a target.

    Whatever value the function then takes, the maximiser is exactly the constrained maximiser for
    that value. So a tether gives true points of a profile, and needs only rough derivatives.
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
        centre, slope, bend = differences(self.function, x, self.steps)
        miss = ((centre - self.target) / self.slack)[:, None]
        slope = np.einsum("bi,bik->bk", slope, basis) / self.slack[:, None]
        bend = basis.mT @ bend @ basis / self.slack[:, None, None]
        return -miss * slope, -slope[:, :, None] * slope[:, None, :] - miss[:, :, None] * bend


def differences(function: Function, x: Array, steps: Array) -> tuple[Array, Array, Array]:
    """A cheap function's value, gradient and Hessian, skipping coordinates with no step."""
    count, size = x.shape
    moving = np.flatnonzero(steps.any(axis=0))
    h = np.where(steps > 0, (x + steps) - x, 0.0)
    moves = (h[:, None, :] * np.eye(size))[:, moving]
    pairs = np.array(list(combinations(range(len(moving)), 2)), int).reshape(-1, 2).T
    joint = moves[:, pairs[0]] + moves[:, pairs[1]]
    stencil = np.concatenate([np.zeros((count, 1, size)), moves, -moves, joint, -joint], axis=1)
    values = function((x[:, None] + stencil).reshape(-1, size)).reshape(count, -1)
    changes = np.split(values[:, 1:] - values[:, :1], np.cumsum([len(moving)] * 2), axis=1)
    ahead = changes[0]
    behind = changes[1]
    up, down = np.split(changes[2], 2, axis=1)
    h = np.where(h > 0, h, np.inf)[:, moving]
    slope = np.zeros((count, size))
    bend = np.zeros((count, size, size))
    even = ahead + behind
    slope[:, moving] = (ahead - behind) / (2 * h)
    bend[:, moving, moving] = even / h / h
    i, j = pairs
    twist = (up + down - even[:, i] - even[:, j]) / 2 / h[:, i] / h[:, j]
    bend[:, moving[i], moving[j]] = bend[:, moving[j], moving[i]] = twist
    return values[:, 0], slope, bend
