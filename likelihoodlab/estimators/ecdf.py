"""The empirical distribution function, with its errors and a confidence band."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.arguments import check_probability
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError
from likelihoodlab.execution import check_memory
from likelihoodlab.inputs import as_column, check_missing, refuse


@dataclass(frozen=True, eq=False, repr=False)
class EmpiricalCDF:
    """The distribution that gives each row the same weight. `ecdf` makes one.

    Errors and the band assume independent rows. Methods that take `x` use each distinct value of
    the data by default.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.ecdf([1, 2, 3, 4]).expect(lambda x: x**2))
    7.5
    """

    ordered: Array

    def __repr__(self) -> str:
        return f"EmpiricalCDF of {len(self.ordered)} rows"

    def cdf(self, x: Any) -> Any:
        below = np.searchsorted(self.ordered, x, side="right") / len(self.ordered)
        return np.where(np.isnan(x), np.nan, below)[()]

    def quantile(self, p: Any) -> Any:
        """The least value at which the CDF reaches `p`."""
        return np.quantile(self.ordered, p, method="inverted_cdf")

    def expect(self, function: Callable[[Array], Any]) -> Any:
        return np.mean(function(self.ordered), axis=0)

    def estimate(self, x: Any = None) -> xr.DataArray:
        x = np.unique(self.ordered) if x is None else np.atleast_1d(x)
        return xr.DataArray(self.cdf(x), {"x": x}, name="ecdf")

    def standard_error(self, x: Any = None) -> xr.DataArray:
        """√(F (1 - F) / n) at each point."""
        below = self.estimate(x)
        return ((below * (1 - below) / len(self.ordered)) ** 0.5).rename("standard_error")

    def covariance(self, x: Any = None) -> xr.DataArray:
        """F(x) (1 - F(y)) / n between points x ≤ y."""
        below = self.estimate(x)
        check_memory("The covariance of all these points", 32.0 * below.size**2)
        low, high = (pick.outer(below.values, below.values) for pick in (np.minimum, np.maximum))
        coords = {"x": below["x"].values, "y": below["x"].values}
        return xr.DataArray(low * (1 - high) / len(self.ordered), coords, name="covariance")

    def band(self, x: Any = None, *, ci_prob: float = 0.95) -> xr.DataArray:
        """The Dvoretzky-Kiefer-Wolfowitz band, which holds the whole true CDF at once."""
        check_probability("ci_prob", ci_prob)
        half = band_half_width(len(self.ordered), ci_prob)
        band = self.estimate(x) + xr.DataArray([-half, half], {"ci_bound": ["lower", "upper"]})
        return band.clip(0, 1).rename("band").assign_attrs(method="dkw", ci_prob=ci_prob)


def band_half_width(n: float, ci_prob: float) -> float:
    return np.sqrt(np.log(2 / (1 - ci_prob)) / (2 * n))


def ecdf(data: Any, *, nan_policy: str = "raise") -> EmpiricalCDF:
    """The empirical CDF of one column of data.

    Parameters
    ----------
    data : array-like
    nan_policy : {"raise", "omit"}
        What to do with missing values.

    Returns
    -------
    EmpiricalCDF

    References
    ----------
    Massart (1990), Annals of Probability 18, 1269, for its confidence band.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.ecdf([3, 1, 2, 2]).cdf(2))
    0.75
    """
    values = as_column(data, "data")
    refuse(np.isinf(values), values, "data", "infinite", "Remove them.")
    values = values[~check_missing(values, "data", nan_policy)]
    if not values.size:
        raise DataError("`data` is empty. Check the selection that produced it.")
    return EmpiricalCDF(np.sort(values))
