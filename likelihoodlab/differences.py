"""Central finite differences, for functions that JAX cannot differentiate.

A function takes points over (problem, point, coordinate), and gives values over (problem, point,
...). Each of `moves`, over (problem, move, coordinate), is one step, and is also the unit of the
derivative along it.
"""

from collections.abc import Callable

import numpy as np

from likelihoodlab.arrays import Array

Function = Callable[[Array], Array]


def pointwise(function: Function) -> Function:
    """Adapt a function of a flat batch of points."""

    def stacked(points: Array) -> Array:
        values = function(points.reshape(-1, points.shape[2]))
        return values.reshape(*points.shape[:2], *values.shape[1:])

    return stacked


def slopes(function: Function, x: Array, moves: Array) -> Array:
    """First derivatives, over (problem, move, ...)."""
    behind, ahead = np.split(function(x[:, None] + np.hstack([-moves, moves])), 2, axis=1)
    return (ahead - behind) / 2


def curvatures(function: Function, x: Array, moves: Array) -> Array:
    """Second derivatives of a scalar function, over (problem, move, move)."""
    count, size = moves.shape[:2]
    i, j = np.triu_indices(size, 1)
    steps = np.hstack([moves, moves[:, i] + moves[:, j]])
    values = function(x[:, None] + np.hstack([np.zeros_like(x[:, None]), -steps, steps]))
    second = np.add(*np.split(values[:, 1:] - values[:, :1], 2, axis=1))
    matrix = np.zeros((count, size, size))
    matrix[:, range(size), range(size)] = second[:, :size]
    matrix[:, i, j] = matrix[:, j, i] = (second[:, size:] - second[:, i] - second[:, j]) / 2
    return matrix


def extrapolated(rule: Callable[..., Array], function: Function, x: Array, moves: Array) -> Array:
    """`slopes` or `curvatures` to fourth order, by Richardson's extrapolation from two steps."""
    power = 1 if rule is slopes else 2
    return (4 * rule(function, x, moves) - rule(function, x, 2 * moves) / 2**power) / 3
