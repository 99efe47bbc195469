"""Ever finer rules for an integral over a few nearly standard normal variables.

The first are Gauss-Hermite rules. The last are trapezoidal rules on a sinh map, which also converge
for an integrand with a long tail or a steep side. Each has null rules, whose results estimate its
error at no further cost. A rule over several variables is a product, with a level for each axis.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from math import prod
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
_RULES_KEPT = 256


class _Axis(NamedTuple):
    """The null rules along one axis, over (null rule, node), as multiples of the weights."""

    null_rules: Array
    # For a trapezoidal rule: null rules of half the frequency, and which nodes lie on its edge.
    slower_rules: Array | None = None
    edge: Array | None = None

    def errors(self, shares: Array) -> Array:
        found = np.linalg.norm(self.null_rules @ shares, axis=0)
        if self.slower_rules is None:
            return found**_ERROR_POWER
        slower = np.linalg.norm(self.slower_rules @ shares, axis=0)
        return found * np.fmin(found / slower, 1.0) ** _DECAY_POWER + self.edge @ shares


class Rule(NamedTuple):
    # Over (node, 1 + variable), with a first column of ones, and the products of those columns.
    nodes: Array
    products: Array
    # Over (node, 1), for the inner variables. They include the reciprocal of the standard normal
    # density but for its constant.
    log_weights: Array
    # Over (outer node, 1), for a mean under the standard normal density of the outer variables.
    outer_log_weights: Array
    axes: list[_Axis]

    def errors(self, shares: Array) -> Array:
        """The relative errors over (axis, integral), from the shares over (node, integral)."""
        return np.array([axis.errors(shares) for axis in self.axes])


def _counts(size: int) -> tuple[int, ...]:
    return _HERMITE[size] + _TRAPEZOIDAL[size]


def n_rules(size: int) -> int:
    return len(_counts(size))


def first_trapezoidal(size: int) -> int:
    return len(_HERMITE[size])


def n_nodes(size: int, level: int) -> int:
    return _counts(size)[level] ** size


def finest_within(size: int, count: float) -> int:
    """The last rule that has no more nodes than this, or else the first."""
    return max(sum(n_nodes(size, level) <= count for level in range(n_rules(size))) - 1, 0)


def next_level(size: int, level: int, errors: Array, tolerance: float) -> Array:
    """The first finer level of an axis that may meet the tolerance, if errors fall steadily."""
    counts = _counts(size)
    needed = _OPTIMISM * counts[level] * np.log(tolerance) / np.log(np.minimum(errors, _NO_GUIDE))
    return np.searchsorted(counts, needed).clip(level + 1, max(first_trapezoidal(size), level + 1))


@lru_cache(_RULES_KEPT)
def rule(levels: tuple[int, ...], has_tails: bool = False, n_outer: int = 0) -> Rule:
    """The product of one rule along each axis. The outer variables come first, and vary slowest."""
    size, counts = len(levels), [_counts(len(levels))[level] for level in levels]
    reach = _REACH_OF_TAILS if has_tails and size == 1 else _REACH[size]
    is_hermite = [level < first_trapezoidal(size) for level in levels]
    lines = (
        _hermite(count) if own else _trapezoidal(count, reach)
        for count, own in zip(counts, is_hermite, strict=True)
    )
    points, weights = zip(*lines, strict=True)
    z, log_weights = (
        np.reshape(np.meshgrid(*a, indexing="ij"), (size, -1)) for a in (points, weights)
    )
    nodes = np.column_stack([np.ones(z.shape[1]), *z])
    products = (nodes[:, :, None] * nodes[:, None, :]).reshape(len(nodes), -1)
    outer = (log_weights - z**2 / 2)[:n_outer, :: prod(counts[n_outer:])].sum(axis=0)
    axes = [_null_rules(points, axis, own) for axis, own in enumerate(is_hermite)]
    return Rule(nodes, products, log_weights[n_outer:].sum(axis=0)[:, None], outer[:, None], axes)


def _null_rules(points: Sequence[Array], axis: int, is_hermite: bool) -> _Axis:
    count = len(points[axis])

    def along(nulls: Array, across: Callable[[Array], Array]) -> Array:
        return reduce(np.kron, (nulls if k == axis else across(z) for k, z in enumerate(points)))

    if is_hermite:
        # The errors of two lines through a group can cancel, but hardly under all these weights.
        return _Axis(along(_hermite_nulls(count), _lowest_polynomials))
    angles = (2 * np.pi * np.arange(count) / period for period in (3, 6))
    faster, slower = (along(np.array([np.cos(a), np.sin(a)]), np.ones_like) for a in angles)
    return _Axis(faster, slower, along(1.0 * np.isin(range(count), [0, count - 1]), np.ones_like))


def _lowest_polynomials(z: Array) -> Array:
    return np.array([np.ones(len(z)), z, (z**2 - 1) / np.sqrt(2)])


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
