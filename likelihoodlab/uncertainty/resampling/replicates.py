"""The result of a bootstrap, and which figures theory lets it give."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.arrays import Array
from likelihoodlab.errors import silence
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.printing import Table, count_statuses
from likelihoodlab.solvers import Diagnosis, Status
from likelihoodlab.uncertainty.reporting import Uncertainty, named, reasons
from likelihoodlab.uncertainty.resampling.plan import Plan
from likelihoodlab.uncertainty.resampling.refits import Replicates

# A resample leaves out one given unit 37% of the time, and two given units 14%.
_MOST_UNDETERMINED = 0.25
_USE_LIKELIHOOD = "Use `interval(fit)`, which holds there."
_REMEDIES = dict.fromkeys([Diagnosis.BOUND, Diagnosis.RUNAWAY, Diagnosis.TIED], _USE_LIKELIHOOD) | {
    Diagnosis.CONSTRAINT: "Resampling rows is inconsistent there. Use `interval(fit)`, which is "
    "exact or calibrated, or the basic interval of a parametric bootstrap."
}


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Replicates):
    """The replicates of a fit or an estimate. `bootstrap` makes one.

    Attributes
    ----------
    replicates : xarray.Dataset
        Over `chain` (of length one) and `draw`. A replicate that failed is NaN.
    status : xarray.DataArray
        The status of each replicate.
    estimate, bias : xarray.Dataset
        The original estimate, and the mean of the replicates less that.
    method : str
    random_seed : int
        Reproduces the replicates.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [0.5, 1.5, 4.0, 2.2])
    >>> dict(ll.bootstrap(fit, draws=100, random_seed=1).replicates.sizes)
    {'chain': 1, 'draw': 100}
    """

    # The refits are over (draw, series).
    plan: Plan

    @property
    def method(self) -> str:
        return self.plan.method

    @property
    def random_seed(self) -> int:
        return self.plan.seed

    @property
    def name(self) -> str:
        plan = self.plan
        kinds = ["stratified"] * (plan.strata is not None) + ["cluster"] * (
            plan.clusters is not None
        )
        return f"{' '.join(kinds) or plan.method} bootstrap"

    @property
    def attrs(self) -> dict[str, Any]:
        length = {"block_length": self.plan.block_length} if self.plan.block_length else {}
        return {"method": self.method, "random_seed": self.random_seed, **length}

    @property
    def _draws(self) -> dict[str, Any]:
        return {"chain": [0], "draw": np.arange(self.plan.draws)}

    @property
    def replicates(self) -> xr.Dataset:
        return self.layout.dataset(self.values[None], before=self._draws, **self.attrs)

    @property
    def status(self) -> xr.DataArray:
        layout = self.layout.with_shapes({"status": ()})
        return layout.dataset(self.refits.statuses[None, :, :, None], before=self._draws)["status"]

    @property
    def bias(self) -> xr.Dataset:
        return self.layout.dataset(self.biases, method=self.name)

    @property
    def biases(self) -> Array:
        with silence():
            biases = np.nanmean(self.values, axis=0) - self.source.values
        return np.where(self.withheld("bias")[0], np.nan, biases)

    @property
    def errors(self) -> Uncertainty:
        """The standard deviation of the replicates, which is infinite if any of them is."""
        withheld, notes = self.withheld("bootstrap error")
        with silence():
            errors = np.nanstd(self.values, axis=0, ddof=1)
            kurtosis = np.nanmean(((self.values - np.nanmean(self.values, 0)) / errors) ** 4, 0)
            mc_error = errors * np.sqrt(np.maximum(kurtosis - 1, 0) / (4 * self.plan.draws))
        errors = np.select([withheld, np.isinf(self.values).any(axis=0)], [np.nan, np.inf], errors)
        return Uncertainty.by(self.name, errors, notes + self.gaps, mc_error)

    def withheld(self, figure: str, *, holds_at_constraint: bool = True) -> tuple[Array, list[str]]:
        """The entries for which theory does not support a figure, and why."""
        fit = self.source
        withheld = np.zeros(self.values.shape[1:], bool)
        notes = []
        if isinstance(fit, Fit):
            diagnoses = np.where(fit.has_estimate, fit.diagnoses.T, fit.solution.worst).T
            withheld = ~Diagnosis.is_interior(diagnoses)
            if holds_at_constraint and self.method == "parametric":
                withheld &= diagnoses != Diagnosis.CONSTRAINT
            notes = reasons(self.layout, diagnoses, withheld, figure, _REMEDIES)
        if (frozen := ~withheld & self.plan.is_frozen(fit)[:, None]).any():
            notes.append(
                f"{named(self.layout, frozen)}: no {figure}, because there is one cluster."
            )
            withheld = withheld | frozen
        if (rare := ~withheld & (self._undetermined_share > _MOST_UNDETERMINED)).any():
            notes.append(
                f"{named(self.layout, rare)}: no {figure}, because it rests on a single row or "
                "cluster, whose variation a resample cannot show."
            )
            withheld = withheld | rare
        if (failing := ~withheld & (np.isnan(self.values).mean(axis=0) > 0.5)).any():
            notes.append(
                f"{named(self.layout, failing)}: no {figure}, because most replicates failed."
            )
        return withheld | failing, notes

    @property
    def _undetermined_share(self) -> Array:
        """That of the replicates which were fitted, but lack the rows to identify an entry."""
        lacks_rows = self.refits.statuses == Status.NON_UNIQUE
        return np.mean(np.isnan(self.values) & lacks_rows[:, :, None], axis=0)

    @property
    def gaps(self) -> list[str]:
        """A sentence that counts the replicates with no value, if there are any."""
        missing = np.isnan(self.values) & ~np.isnan(self.source.values) & self.source.is_determined
        if not missing.any():
            return []
        statuses = self.refits.statuses[missing.any(axis=2)]
        return [
            f"{statuses.size} of {self.refits.statuses.size} replicates give no value for "
            f"{named(self.layout, missing.any(axis=0))} ({count_statuses(statuses)}). They are "
            "NaN, and errors and intervals rest on the others."
        ]

    def table(self) -> Table:
        errors = self.errors
        title = f"{self.name.capitalize()}, {self.plan.draws} replicates"
        statuses = f"Replicates: {count_statuses(self.refits.statuses)}."
        if self.layout.series.ndim:
            return Table.of_series(f"{title}: errors", self.layout, errors.values, statuses)
        columns = {
            "estimate": self.source.values[0],
            "bias": self.biases[0],
            "se": errors.values[0],
        }
        return Table(title, self.layout.labels, columns, [statuses, *errors.notes])
