"""`jackknife`: refit with each row, or each cluster, left out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.printing import Printed, Table
from likelihoodlab.running import run_all
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.uncertainty.delta import Spread
from likelihoodlab.uncertainty.figures import named
from likelihoodlab.uncertainty.resampling.plan import ENTRIES_AT_ONCE
from likelihoodlab.uncertainty.resampling.refits import Refits, Refitter, entries
from likelihoodlab.uncertainty.resampling.schemes import Units, repeated
from likelihoodlab.uncertainty.rows import (
    Point,
    require_separate_rows,
    row_groups,
    row_labels,
    row_weights,
)


@dataclass(frozen=True, eq=False, repr=False)
class Jackknife(Printed):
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

    source: Point
    units: Units
    refits: Refits

    @property
    def layout(self) -> Layout:
        return self.source.layout

    def select(self, var_names: Any) -> "Jackknife":
        return self if var_names is None else replace(self, source=self.source.select(var_names))

    def adding(self, functions: Mapping[str, Callable[..., Any]]) -> "Jackknife":
        return replace(self, source=self.source.adding(functions))

    @cached_property
    def values(self) -> Array:
        return entries(self.source, self.refits)

    @property
    def _left_out(self) -> dict[str, Array]:
        return {"left_out": np.concatenate(self.units.strata)}

    @property
    def replicates(self) -> xr.Dataset:
        return self.layout.dataset(self.values[:, None], before=self._left_out, method="jackknife")

    @property
    def status(self) -> xr.DataArray:
        return xr.DataArray(self.refits.statuses, self._left_out, name="status")

    @property
    def estimate(self) -> xr.Dataset:
        return self.source.estimate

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
    def _is_rough(self) -> Array:
        source = self.source
        if isinstance(source, Estimate):
            return np.full(source.values.shape, not source.estimator.is_smooth)
        return (source.fates != Fate.REGULAR) | source.problem.space.integer.any()

    @property
    def bias(self) -> xr.Dataset:
        biases = np.where(self._is_rough, np.nan, self._moments[3])
        return self.layout.dataset(biases, method="jackknife")

    @property
    def spread(self) -> Spread:
        counts, sizes, influence, _ = self._moments
        factor = (influence * np.sqrt(counts / (sizes * np.maximum(sizes - 1, 1)))).T[None]
        withheld = self._is_rough | ~np.isfinite(factor).all(axis=2)
        note = (
            "{}: no jackknife error, because the estimate does not change smoothly when a row is "
            "left out. Use a bootstrap."
        )
        notes = [note.format(named(self.layout, withheld))] if withheld.any() else []
        return Spread(np.where(withheld[:, :, None], np.nan, factor), "jackknife", notes)

    @property
    @np.errstate(all="ignore")
    def acceleration(self) -> Array:
        """Efron and Tibshirani (1993), equation 15.36."""
        counts, sizes, influence, _ = self._moments
        second, third = (np.sum(counts * (influence / sizes) ** power, axis=0) for power in (2, 3))
        return np.where(second == 0, 0.0, third / (6 * second**1.5))

    def table(self) -> Table:
        errors = self.spread.errors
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

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> variance = ll.estimate(ll.estimators.Variance(ddof=0), [1.0, 2.0, 6.0])
    >>> round(float(ll.jackknife(variance).bias["variance"]), 4)
    -2.3333
    """
    require(result, Fit | Estimate, "`jackknife`")
    result.layout.require_one_series("`jackknife`")
    require_separate_rows(result, "`jackknife`")
    if isinstance(result, Fit) and not result.solution.stands[0]:
        raise ModelError(f"There is no estimate to jackknife. {result.message}")
    codes = None if clusters is None else row_labels(result, clusters, "clusters")
    units = Units.of(row_weights(result)[0], row_groups(result), codes, None)
    return leave_each_out(Refitter(result), units, progressbar)


def leave_each_out(refitter: Refitter, units: Units, progressbar: bool = False) -> Jackknife:
    result = refitter.result
    left_out = np.concatenate(units.strata)
    size = max(1, ENTRIES_AT_ONCE // len(units.counts))

    def work(first: int) -> Refits:
        some = left_out[first : first + size]
        weights = units.of_rows(
            units.multiples - (some[:, None] == np.arange(len(units.multiples)))
        )
        return refitter.refit(
            refitter.reweighted(weights) if isinstance(result, Fit) else repeated(weights)
        )

    refits = Refits.blank(result, left_out.shape)
    firsts = range(0, len(left_out), size)
    outcomes = run_all(work, firsts, description="Jackknife", progressbar=progressbar)
    for first, part in zip(firsts, outcomes, strict=True):
        refits.put(slice(first, first + size), part)
    return Jackknife(result, units, refits)
