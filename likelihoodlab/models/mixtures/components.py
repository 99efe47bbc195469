"""The two steps of EM for components of one family, over (data set, start, component, row)."""

from copy import copy
from typing import Protocol

import numpy as np

from likelihoodlab.arrays import Array, diagonal_of
from likelihoodlab.likelihood.linear.factor import inverse_factors
from likelihoodlab.models.family import Family, Irregular, Values
from likelihoodlab.models.sample import Sample

# A component has collapsed once its width is below this share of that of the data.
_NARROWEST = 3e-7


class Components(Protocol):
    def estimates(self, masses: Array) -> Values:
        """Each component's weighted estimate, over (data set, start, component, ...)."""

    def log_densities(self, masses: Array) -> Array:
        """Those of the rows under those estimates, times each component's mass. NaN at a spike."""

    def of_rows(self, rows: Array) -> "Components":
        """The same densities at some rows of each data set, over (data set, row)."""


def standardised(y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Values over (data set, row, column) with a mean of 0 and a variance of 1, and both undone."""
    shares = (weights / weights.sum(axis=1, keepdims=True))[:, None]
    centre = shares @ y
    scale = np.sqrt(shares @ (y - centre) ** 2)
    return (y - centre) / scale, centre, scale


class NormalComponents:
    """In any number of columns. Each step is one matrix product with the sufficient statistics."""

    def __init__(self, y: Array, weights: Array) -> None:
        z, self._centre, self._scale = standardised(y, weights)
        squares = (z[..., None] * z[:, :, None]).reshape(*z.shape[:2], -1)
        self._statistics = np.concatenate([np.ones((*z.shape[:2], 1)), z, squares], axis=2)
        self._by_row, self._size = np.ascontiguousarray(self._statistics.mT), z.shape[2]

    def of_rows(self, rows: Array) -> "NormalComponents":
        other = copy(self)
        other._statistics = np.take_along_axis(self._statistics, rows[:, :, None], 1)
        other._by_row = other._statistics.mT
        return other

    def _moments(self, masses: Array) -> tuple[Array, Array, Array]:
        """Over (data set, start and component, ...): the mass, the mean and the covariance."""
        sums, size = masses.reshape(len(masses), -1, masses.shape[3]) @ self._statistics, self._size
        total = sums[..., :1]
        mean, squares = sums[..., 1 : 1 + size] / total, sums[..., 1 + size :] / total
        return total, mean, squares.reshape(*mean.shape, size) - mean[..., None] * mean[:, :, None]

    def estimates(self, masses: Array) -> Values:
        _, mean, covariance = self._moments(masses)
        scales = self._scale[..., None] * self._scale[:, :, None]
        found = {"mu": self._centre + self._scale * mean, "cov": scales * covariance}
        return {k: v.reshape(*masses.shape[:3], *v.shape[2:]) for k, v in found.items()}

    def log_densities(self, masses: Array) -> Array:
        total, mean, covariance = self._moments(masses)
        root = covariance**-0.5 if self._size == 1 else inverse_factors(covariance)
        precision, pivots = root.mT @ root, diagonal_of(root)
        linear = np.sum(precision * mean[:, :, None], axis=3)
        logs = np.where(pivots < 1 / _NARROWEST, np.log(pivots), np.nan) - linear * mean / 2
        constant = np.log(total) + logs.sum(axis=2, keepdims=True)
        natural = np.concatenate([constant, linear, precision.reshape(*mean.shape[:2], -1) / -2], 2)
        return (natural @ self._by_row).reshape(masses.shape)


class UnivariateNormalComponents(NormalComponents):
    def estimates(self, masses: Array) -> Values:
        found = super().estimates(masses)
        return {"mu": found["mu"][..., 0], "sigma": np.sqrt(found["cov"][..., 0, 0])}


class ClosedFormComponents:
    """For any family whose estimate from weighted rows has a closed form."""

    def __init__(self, family: Family, y: Array) -> None:
        self._family, self._y = family, y

    def of_rows(self, rows: Array) -> "ClosedFormComponents":
        return ClosedFormComponents(self._family, np.take_along_axis(self._y, rows, 1))

    def estimates(self, masses: Array) -> Values:
        y = np.broadcast_to(self._y[:, None, None], masses.shape).reshape(-1, masses.shape[3])
        found = self._family.closed_form(Sample(y, masses.reshape(y.shape))) or {}
        plain = {k: v.value if isinstance(v, Irregular) else v for k, v in found.items()}
        return {name: plain[name].reshape(masses.shape[:3]) for name in self._family.free}

    def log_densities(self, masses: Array) -> Array:
        fitted = self._family.at(**{k: v[..., None] for k, v in self.estimates(masses).items()})
        return np.log(masses.sum(axis=3, keepdims=True)) + fitted.logpdf(self._y[:, None, None])
