"""A batch of weighted samples, and the statistics from which families take their starts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array


@dataclass(frozen=True, eq=False)
class Sample:
    """Arrays over (sample, row), where one sample stands for all. Statistics are (sample, 1)."""

    y: Array
    weights: Array

    def of(self, values: Any) -> "Sample":
        """Other values on the same rows."""
        values = np.atleast_2d(values)
        return replace(self, y=np.broadcast_to(values, (len(values), self.y.shape[1])))

    def weighted(self, factor: Any) -> "Sample":
        return replace(self, weights=self.weights * factor)

    @cached_property
    def size(self) -> Array:
        return (self.weights @ np.ones(self.weights.shape[1]))[:, None]

    @cached_property
    def total(self) -> Array:
        if len(self.y) == 1:
            return (self.weights @ self.y[0])[:, None]
        return np.vecdot(self.weights, self.y)[:, None]

    @cached_property
    def mean(self) -> Array:
        return self.total / self.size

    @cached_property
    def variance(self) -> Array:
        """With divisor n. It is exactly zero for equal values, whose mean may be rounded."""
        deviations = self.of(self.y - self.mean)
        variance = self.of(deviations.y**2).mean - deviations.mean**2
        return np.where(variance > 100 * tol.ROUNDING * deviations.mean**2, variance, 0.0)

    def standard_moment(self, order: int) -> Array:
        return self.of(((self.y - self.mean) / np.sqrt(self.variance)) ** order).mean

    @cached_property
    def lowest(self) -> Array:
        return np.where(self.weights > 0, self.y, np.inf).min(axis=1, keepdims=True)

    @cached_property
    def highest(self) -> Array:
        return np.where(self.weights > 0, self.y, -np.inf).max(axis=1, keepdims=True)

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self.y, axis=1)
        below = np.cumsum(np.take_along_axis(self.weights, order, axis=1), axis=1)
        return np.take_along_axis(self.y, order, axis=1), below

    def quantile(self, share: float) -> Array:
        """The least value that has this share of the weight at or below it."""
        values, below = self._sorted
        position = np.argmax(below >= share * below[:, -1:], axis=1, keepdims=True)
        return np.take_along_axis(values, position, axis=1)

    @cached_property
    def median(self) -> Array:
        return self.quantile(0.5)

    @cached_property
    def spread(self) -> Array:
        """A positive scale that resists outliers, and is the deviation for normal data."""
        quartiles = (self.quantile(0.75) - self.quantile(0.25)) / 1.349
        choices = [quartiles, np.sqrt(self.variance), np.abs(self.median) / 10]
        return np.select([choice > 0 for choice in choices], choices, 1.0)
