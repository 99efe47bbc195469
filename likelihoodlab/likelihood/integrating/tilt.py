"""A term that gives an approximate log-likelihood the exact score at one point, and is bounded."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array, Traced, namespace


class Tilt(NamedTuple):
    """The coordinates run along the last axis of a point, or of a batch of them."""

    centre: Array
    slope: Array
    reach: Array

    def __call__(self, x: Traced) -> Traced:
        return (self.slope * self.reach * self._level(x)).sum(axis=-1)

    def _level(self, x: Traced) -> Traced:
        return namespace(x).tanh((x - self.centre) / self.reach)

    def slopes(self, x: Array) -> Array:
        return self.slope * (1 - self._level(x) ** 2)

    def curvatures(self, x: Array) -> Array:
        """The diagonal of the Hessian, which has no other entries."""
        return np.asarray(-2 * self._level(x) * self.slopes(x) / self.reach)
