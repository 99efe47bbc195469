"""`jackknife`: refit with each row, or each cluster, left out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import refuse_own_effects, require
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.printing import Table
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.uncertainty.cluster_jackknife import FEWEST_CLUSTERS, TOO_FEW
from likelihoodlab.uncertainty.delta_method import CovarianceFactor
from likelihoodlab.uncertainty.reporting import Uncertainty, named
from likelihoodlab.uncertainty.resampling.refits import Replicates, leave_each_out, refitter_of
from likelihoodlab.uncertainty.resampling.schemes import Units
from likelihoodlab.uncertainty.units import require_separate_rows, row_groups, row_labels


@dataclass(frozen=True, eq=False, repr=False)
class Jackknife(Replicates):
    """The estimates with each unit left out. `jackknife` makes one.

    Attributes
    ----------
    replicates : xarray.Dataset
        Over `left_out`: the position of a row, or the number of a cluster in order of appearance.
    status : xarray.DataArray
    estimate, bias : xarray.Dataset

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> mean = ll.estimate(ll.estimators.Mean(), [1.0, 2.0, 6.0])
    >>> ll.jackknife(mean).replicates["mean"].values.tolist()
    [4.0, 3.5, 1.5]
    """

    units: Units

    @classmethod
    def of(
        cls, result: PointEstimate, codes: Array | None, progressbar: bool = False
    ) -> "Jackknife":
        units = Units.of(result.unit_weights[0], row_groups(result), codes, None)
        return cls(result, leave_each_out(refitter_of(result), units, progressbar), units)

    @property
    def _left_out(self) -> dict[str, Array]:
        return {"left_out": np.concatenate(self.units.strata)}

    @property
    def replicates(self) -> xr.Dataset:
        return self.layout.dataset(self.values[:, None], before=self._left_out, method="jackknife")

    @property
    def status(self) -> xr.DataArray:
        return xr.DataArray(self.refits.statuses, self._left_out, name="status")

    @cached_property
    @np.errstate(all="ignore")
    def _moments(self) -> tuple[Array, Array, Array, Array]:
        """For each unit its count, its stratum's size and its influence. Then the bias."""
        counts = self.units.multiples[self._left_out["left_out"]][:, None]
        sizes = np.zeros(counts.shape)
        influence = np.zeros(self.values.shape)
        bias = 0.0
        ends = np.cumsum([0, *map(len, self.units.strata)])
        for part in map(slice, ends[:-1], ends[1:]):
            sizes[part] = size = counts[part].sum()
            if size > 1:
                mean = np.sum(counts[part] * self.values[part], axis=0) / size
                influence[part] = (size - 1) * (mean - self.values[part])
                bias += (size - 1) * (mean - self.source.values[0])
        return counts, sizes, influence, np.asarray(bias)

    @property
    def bias(self) -> xr.Dataset:
        biases = np.where(self.source.is_smooth, self._moments[3], np.nan)
        return self.layout.dataset(biases, method="jackknife")

    @property
    def covariance_factor(self) -> CovarianceFactor:
        factor = self.units.jackknife_deviations(self.values).T[None]
        withheld = ~self.source.is_smooth | ~np.isfinite(factor).all(axis=2)
        note = (
            "{}: no jackknife error, because the estimate does not change smoothly when a row is "
            "left out. Use a bootstrap."
        )
        notes = [note.format(named(self.layout, withheld))] if withheld.any() else []
        freedom = None
        if self.units.cluster is not None:
            freedom = np.array([len(self.values) - 1])
            if len(self.values) < FEWEST_CLUSTERS:
                withheld = np.ones_like(withheld)
                notes = [TOO_FEW.format(named(self.layout, withheld))]
        factor = np.where(withheld[:, :, None], np.nan, factor)
        return CovarianceFactor(factor, "jackknife", notes, freedom)

    @property
    def errors(self) -> Uncertainty:
        return self.covariance_factor.errors

    @property
    @np.errstate(all="ignore")
    def acceleration(self) -> Array:
        """Efron and Tibshirani (1993), equation 15.36."""
        counts, sizes, influence, _ = self._moments
        second, third = (np.sum(counts * (influence / sizes) ** power, axis=0) for power in (2, 3))
        return np.where(second == 0, 0.0, third / (6 * second**1.5))

    def table(self) -> Table:
        errors = self.errors
        bias = self.layout.entries(self.bias)[0]
        columns = {"estimate": self.source.values[0], "bias": bias, "se": errors.values[0]}
        return Table(
            f"Jackknife, {len(self.values)} refits", self.layout.labels, columns, errors.notes
        )


def jackknife(
    result: Fit | Estimate, *, clusters: Any = None, progressbar: bool = True
) -> Jackknife:
    """Repeat a fit or an estimate with each independent row, or each cluster, left out.

    It gives a bias and a standard error with no random numbers. Both are NaN for an estimate that
    is not smooth, such as a median, for which the jackknife is inconsistent.

    Parameters
    ----------
    result : Fit or Estimate
    clusters : array-like, optional
        A label for each row. Clusters are left out whole.
    progressbar : bool
        Whether to show progress if the work takes more than a second.

    Returns
    -------
    Jackknife

    References
    ----------
    Efron and Tibshirani (1993), An Introduction to the Bootstrap.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> variance = ll.estimate(ll.estimators.Variance(ddof=0), [1.0, 2.0, 6.0])
    >>> round(float(ll.jackknife(variance).bias["variance"]), 4)
    -2.3333
    """
    require(result, PointEstimate, "`jackknife`")
    result.layout.require_one_series("`jackknife`")
    require_separate_rows(result, "`jackknife`")
    refuse_own_effects(result)
    if not result.has_estimate[0]:
        raise ModelError(f"There is no estimate to jackknife. {result.message}")
    codes = None if clusters is None else row_labels(result, clusters, "clusters")
    return Jackknife.of(result, codes, progressbar)
