"""Ever finer rules for an integral over a few nearly standard normal variables.

The first are Gauss-Hermite rules. The last are trapezoidal rules on a sinh map, which also converge
for an integrand with a long tail or a steep side. Each has null rules, whose results estimate its
error at no further cost.
"""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from likelihoodlab.arrays import Array

# By the number of variables: the nodes along each axis of the Gauss-Hermite rules, and of the
# others.
_HERMITE = {1: (5, 7, 10, 14, 20, 28, 40), 2: (5, 7, 9, 12, 16, 22), 3: (5, 7, 10, 14)}
_TRAPEZOIDAL = {1: (81, 161, 321, 641, 1281), 2: (41, 81, 161), 3: (27, 45)}
# The trapezoidal rules reach this far, and are evenly spaced to about the second number.
_REACH, _EVEN_WITHIN = {1: 60.0, 2: 25.0, 3: 14.0}, 3.0
# For a single effect that is not normal, they reach far enough for the tails of a Cauchy.
_REACH_OF_TAILS = 1e9
# Hermite null rules show the error of a rule with half the nodes. The rule's own error is the
# square of that if convergence is geometric, and about this power of it for a logistic curve, which
# has poles.
_ERROR_POWER = 1.6
# With its null rules on this scale, a Gauss-Hermite rule's error was below its estimate in 19 of 20
# simulated groups with logistic, Poisson and Student t rows.
_HERMITE_SCALE = 0.07
# A trapezoidal rule's error is a Fourier coefficient of the integrand. Those at a sixth and a third
# of its frequency show how they decay: geometric decay would go on to the fourth power of their
# ratio.
_DECAY_POWER = 3
# The next rule has at least this share of the nodes that seem needed. A larger error than the
# second number says no more than it does.
_OPTIMISM, _NO_GUIDE = 0.9, 0.02


class Rule(NamedTuple):
    # Over (node, 1 + variable), with a first column of ones, and the products of those columns.
    nodes: Array
    products: Array
    # Over (node, 1), for the inner variables. They include the reciprocal of the standard normal
    # density but for its constant.
    log_weights: Array
    # Over (outer node, 1), for a mean under the standard normal density of the outer variables.
    outer_log_weights: Array
    # Over (null rule, node), as multiples of the weights.
    null_rules: Array
    # For a trapezoidal rule: null rules of half the frequency, and which nodes lie on its edge.
    slower_rules: Array | None = None
    edge: Array | None = None

    def errors(self, shares: Array) -> Array:
        """The relative error of each integral, from the nodes' shares over (node, integral)."""
        found = np.linalg.norm(self.null_rules @ shares, axis=0)
        if self.slower_rules is None:
            return found**_ERROR_POWER
        slower = np.linalg.norm(self.slower_rules @ shares, axis=0)
        return found * np.fmin(found / slower, 1.0) ** _DECAY_POWER + self.edge @ shares


def n_rules(size: int) -> int:
    return len(_HERMITE[size] + _TRAPEZOIDAL[size])


def first_trapezoidal(size: int) -> int:
    return len(_HERMITE[size])


def n_nodes(size: int, level: int) -> int:
    return (_HERMITE[size] + _TRAPEZOIDAL[size])[level] ** size


def finest_within(size: int, count: float) -> int:
    """The last rule that has no more nodes than this, or else the first."""
    return max(sum(n_nodes(size, level) <= count for level in range(n_rules(size))) - 1, 0)


def next_level(size: int, level: int, errors: Array, tolerance: float) -> Array:
    """The first finer rule that may meet the tolerance, if the errors fall geometrically."""
    counts = _HERMITE[size] + _TRAPEZOIDAL[size]
    needed = _OPTIMISM * counts[level] * np.log(tolerance) / np.log(np.minimum(errors, _NO_GUIDE))
    return np.searchsorted(counts, needed).clip(level + 1, max(first_trapezoidal(size), level + 1))


@cache
def rule(size: int, level: int, has_tails: bool = False, n_outer: int = 0) -> Rule:
    """The product of one rule along each axis. The outer variables come first, and vary slowest."""
    count = (_HERMITE[size] + _TRAPEZOIDAL[size])[level]
    is_hermite = level < len(_HERMITE[size])
    reach = _REACH_OF_TAILS if has_tails and size == 1 else _REACH[size]
    z, log_weights = _hermite(count) if is_hermite else _trapezoidal(count, reach)
    index = np.indices([count] * size).reshape(size, -1)
    nodes = np.column_stack([np.ones(count**size), *z[index]])
    products = (nodes[:, :, None] * nodes[:, None, :]).reshape(len(nodes), -1)
    outer = index[:n_outer, :: count ** (size - n_outer)]
    of_outer = (log_weights - z**2 / 2)[outer].sum(axis=0)
    parts = nodes, products, log_weights[index[n_outer:]].sum(axis=0)[:, None], of_outer[:, None]

    def along_each_axis(nulls: Array, across: Array) -> Array:
        by_axis = ([nulls if k == axis else across for k in range(size)] for axis in range(size))
        return np.concatenate([reduce(np.kron, factors) for factors in by_axis])

    if is_hermite:
        # The errors of two lines through a group can cancel, but hardly under all these weights.
        lowest = np.array([np.ones(count), z, (z**2 - 1) / np.sqrt(2)])
        return Rule(*parts, along_each_axis(_hermite_nulls(count), lowest))
    angles = (2 * np.pi * np.arange(count) / period for period in (3, 6))
    waves = (along_each_axis(np.array([np.cos(a), np.sin(a)]), np.ones((1, count))) for a in angles)
    is_outermost = np.asarray(np.isin(index, [0, count - 1]).any(axis=0), float)
    return Rule(*parts, next(waves), next(waves), is_outermost)


def _hermite(count: int) -> tuple[Array, Array]:
    z, weights = hermite_e.hermegauss(count)
    return z, np.log(weights / weights.sum()) + z**2 / 2


def _hermite_nulls(count: int) -> Array:
    """They alternate in sign, and give zero for the lowest third of the polynomials."""
    z, weights = hermite_e.hermegauss(count)
    weights /= weights.sum()
    polynomials = hermite_e.hermevander(z, count // 3)
    polynomials /= np.sqrt(weights @ polynomials**2)
    nulls = (-1.0) ** np.arange(count) * np.array([np.ones(count), z])
    nulls -= (nulls * weights) @ polynomials @ polynomials.T
    return np.asarray(_HERMITE_SCALE * nulls)


def _trapezoidal(count: int, reach: float) -> tuple[Array, Array]:
    t, step = np.linspace(-1, 1, count, retstep=True)
    stretch = np.arcsinh(reach / _EVEN_WITHIN)
    weights = step * stretch * _EVEN_WITHIN * np.cosh(stretch * t) / np.sqrt(2 * np.pi)
    return _EVEN_WITHIN * np.sinh(stretch * t), np.log(weights)
