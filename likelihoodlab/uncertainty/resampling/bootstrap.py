"""`bootstrap`: refit resampled or simulated data, and keep the status of every replicate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.arguments import Seed, check_choice, check_count, resolve_seed
from likelihoodlab.errors import ModelError, silence, warn
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.estimate import Estimate
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.lazy import Lazy
from likelihoodlab.estimation.printing import Printed, Table, count_statuses
from likelihoodlab.estimation.result import Fit
from likelihoodlab.running import SentOnce, check_executor, check_memory, run_all
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate, Status
from likelihoodlab.uncertainty.delta import asymptotic_spread
from likelihoodlab.uncertainty.figures import Figures, named, reasons
from likelihoodlab.uncertainty.resampling.dependence import choose_block_length
from likelihoodlab.uncertainty.resampling.plan import METHODS, Plan, Resampler
from likelihoodlab.uncertainty.resampling.refits import Refits, entries
from likelihoodlab.uncertainty.rows import (
    Point,
    require_order,
    require_separate_rows,
    row_labels,
    row_weights,
)

_USE_LIKELIHOOD = "Use `interval(fit)`, which holds there."
_REMEDIES = dict.fromkeys([Fate.EDGE, Fate.RUNAWAY, Fate.TIED], _USE_LIKELIHOOD) | {
    Fate.WALL: "Resampling rows is inconsistent there. Use `interval(fit)`, which is exact or "
    "calibrated, or the basic interval of a parametric bootstrap."
}


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Printed):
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

    source: Point
    plan: Plan
    # Over (draw, series).
    refits: Refits

    @property
    def layout(self) -> Layout:
        return self.source.layout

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

    def select(self, var_names: Any) -> "Bootstrap":
        return self if var_names is None else replace(self, source=self.source.select(var_names))

    def adding(self, functions: Mapping[str, Callable[..., Any]]) -> "Bootstrap":
        return replace(self, source=self.source.adding(functions))

    @cached_property
    def values(self) -> Array:
        """Over (draw, series, entry)."""
        return entries(self.source, self.refits)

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
    def estimate(self) -> xr.Dataset:
        return self.source.estimate

    @property
    def bias(self) -> xr.Dataset:
        return self.layout.dataset(self.biases, method=self.name)

    @property
    def biases(self) -> Array:
        with silence():
            biases = np.nanmean(self.values, axis=0) - self.source.values
        return np.where(self.withheld("bias")[0], np.nan, biases)

    @property
    def errors(self) -> Figures:
        """The standard deviation of the replicates, which is infinite if any of them is."""
        withheld, notes = self.withheld("bootstrap error")
        with silence():
            errors = np.nanstd(self.values, axis=0, ddof=1)
            kurtosis = np.nanmean(((self.values - np.nanmean(self.values, 0)) / errors) ** 4, 0)
            mc_error = errors * np.sqrt(np.maximum(kurtosis - 1, 0) / (4 * self.plan.draws))
        errors = np.select([withheld, np.isinf(self.values).any(axis=0)], [np.nan, np.inf], errors)
        return Figures.by(self.name, errors, notes + self.gaps, mc_error)

    def withheld(self, figure: str, *, holds_at_wall: bool = True) -> tuple[Array, list[str]]:
        """The entries for which theory does not support a figure, and why."""
        fit = self.source
        withheld = np.zeros(self.values.shape[1:], bool)
        notes = []
        if isinstance(fit, Fit):
            worst = fit.solution.fate.max(axis=1, keepdims=True)
            fates = np.where(worst >= Fate.COLLAPSED, worst, fit.fates)
            withheld = fates >= Fate.EDGE
            if holds_at_wall and self.method == "parametric":
                withheld &= fates != Fate.WALL
            # Among unidentified parameters, a combination that has a Wald error is identified.
            if np.any(fates == Fate.FLAT):
                withheld &= (fates != Fate.FLAT) | np.isnan(asymptotic_spread(fit).errors.values)
            notes = reasons(self.layout, fates, withheld, figure, _REMEDIES)
        if (failing := ~withheld & (np.isnan(self.values).mean(axis=0) > 0.5)).any():
            notes.append(
                f"{named(self.layout, failing)}: no {figure}, because most replicates failed."
            )
        return withheld | failing, notes

    @property
    def gaps(self) -> list[str]:
        """A sentence that counts the replicates with no value, if there are any."""
        missing = np.isnan(self.values) & ~np.isnan(self.source.values)
        if isinstance(self.source, Fit):
            missing &= (self.source.fates < Fate.FLAT) & self.source.solution.stands[:, None]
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


def bootstrap(
    result: Fit | Estimate,
    *,
    draws: int = 2000,
    method: str = "nonparametric",
    clusters: Any = None,
    strata: Any = None,
    block_length: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Any = None,
) -> Any:
    """Repeat a fit or an estimate on resampled data.

    A replicate that fails is tried again from other starts. If it still fails it is NaN, and one
    `FitWarning` counts them. Replicates on a boundary or at infinity are valid.

    Parameters
    ----------
    method : str
        "nonparametric" draws independent rows, with their covariates. "block" draws runs of
        neighbouring rows, for serial dependence. "parametric" simulates from the fitted model.
        "residual" draws the residuals of a regression with additive errors.
    clusters, strata : array-like, optional
        A label for each row. Clusters are drawn whole, and strata each keep their size.
    block_length : int, optional
        By default it is chosen from the autocorrelation of the rows.
    random_seed : int or Generator, optional
        The same seed gives the same replicates, on any number of workers.
    executor : concurrent.futures.Executor or distributed.Client, optional

    Returns
    -------
    Bootstrap

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(), [4.1, 5.2, 6.3, 4.4, 5.9, 5.0, 4.8, 5.5])
    >>> boot = ll.bootstrap(fit, random_seed=1)
    >>> round(float(ll.standard_error(boot)["mu"]), 1)
    0.2
    """
    seed = resolve_seed(random_seed)
    executor = check_executor(executor)
    if isinstance(result, Lazy):
        if executor is not None:
            raise ModelError("A lazy result runs on Dask's scheduler. Leave `executor` out.")
        labels = {"clusters": clusters, "strata": strata, "block_length": block_length}
        return result.map(
            bootstrap, draws=draws, method=method, random_seed=seed, progressbar=False, **labels
        )
    require(result, Fit | Estimate, "`bootstrap`")
    check_choice("method", method, METHODS)
    check_count("draws", draws, 2)
    plan = _plan(result, Plan(method, int(draws), seed), clusters, strata, block_length)
    boot = run_plan(result, plan, progressbar, executor)
    warn(boot.gaps)
    return boot


def _plan(result: Point, plan: Plan, clusters: Any, strata: Any, block_length: int | None) -> Plan:
    for name, value, method in (
        ("clusters", clusters, "nonparametric"),
        ("strata", strata, "nonparametric"),
        ("block_length", block_length, "block"),
    ):
        if value is not None and plan.method != method:
            raise ModelError(f'`{name}` applies only to `method="{method}"`, not "{plan.method}".')
    if isinstance(result, Estimate) and not plan.resamples_rows:
        raise ModelError(
            f'`method="{plan.method}"` needs a model, and an estimate has none. Resample rows, or '
            "use `monte_carlo` with a fit."
        )
    if isinstance(result, Fit) and not result.layout.series.ndim and not result.solution.stands[0]:
        raise ModelError(f"There is no estimate to bootstrap. {result.message}")
    if plan.resamples_rows:
        require_separate_rows(result, f'`method="{plan.method}"`')
    if plan.method in ("block", "residual") and row_weights(result).max() > 1:
        raise ModelError(f'`method="{plan.method}"` needs single rows, not a frequency table.')
    if plan.method == "block":
        require_order(result, '`method="block"`')
        if block_length is not None:
            check_count("block_length", block_length, 1)
            if block_length > (half := int(row_weights(result).sum(axis=1).max()) // 2) > 0:
                raise ModelError(f"`block_length={block_length}` is over half the rows, {half}.")
        elif not result.layout.series.ndim:
            block_length = choose_block_length(result)
    return replace(
        plan,
        clusters=None if clusters is None else row_labels(result, clusters, "clusters"),
        strata=None if strata is None else row_labels(result, strata, "strata"),
        block_length=block_length,
    )


def usable_series(result: Point) -> Array:
    if isinstance(result, Fit):
        return np.flatnonzero(result.solution.stands)
    return np.flatnonzero(result.statuses != Status.NO_DATA)


def run_plan(
    result: Point, plan: Plan, progressbar: bool = False, executor: Any = None
) -> Bootstrap:
    count, size = result.values.shape
    size += 3 * result.n_parameters if isinstance(result, Fit) else size
    check_memory(f"A bootstrap of {plan.draws:,} draws", plan.draws * count * (16.0 * size + 60))
    refits = Refits.blank(result, (plan.draws, count))
    job = _Job(result, plan)
    tasks = [(i, chunk) for i in usable_series(result) for chunk in job.resampler(i).chunks]
    outcomes = run_all(
        job, tasks, description="Bootstrap", progressbar=progressbar, executor=executor
    )
    for (i, chunk), parts in zip(tasks, outcomes, strict=True):
        first = chunk.start
        for part in parts:
            refits.put((slice(first, first := first + len(part.statuses)), i), part)
    return Bootstrap(result, plan, refits)


class _Job(SentOnce):
    def __init__(self, result: Point, plan: Plan) -> None:
        super().__init__(result, plan)
        self._result, self._plan = result, plan
        self._latest: dict[int, Resampler] = {}

    def resampler(self, series: int) -> Resampler:
        found = self._latest.get(series) or Resampler(self._plan, self._result, series)
        self._latest = {series: found}
        return found

    def __call__(self, task: tuple[int, range]) -> list[Refits]:
        resampler = self.resampler(task[0])
        return [resampler.refitter.refit(batch) for batch in resampler.batches(task[1])]
