"""`bootstrap`: refit resampled or simulated data, and keep the status of every replicate."""

from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from likelihoodlab.arguments import Seed, check_choice, check_count, resolve_seed
from likelihoodlab.errors import DataError, ModelError, warn
from likelihoodlab.estimation.checks import refuse_own_effects, require, require_true_likelihood
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.lazy import Lazy
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.execution import SentOnce, check_executor, check_memory, run_all
from likelihoodlab.likelihood.compiling.backends import expecting_refits
from likelihoodlab.progress import shows_progress
from likelihoodlab.uncertainty.resampling.dependence import choose_block_length
from likelihoodlab.uncertainty.resampling.plan import METHODS, Plan, Resampler
from likelihoodlab.uncertainty.resampling.refits import Refits, refitter_of
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap
from likelihoodlab.uncertainty.units import (
    calibration_terms,
    is_split_by_outcome,
    require_order,
    require_separate_rows,
    row_labels,
)


class _Options(TypedDict, total=False):
    draws: int
    method: str
    clusters: Any
    strata: Any
    block_length: int | None
    random_seed: Seed
    progressbar: bool
    executor: Any


@overload
def bootstrap(result: Fit | Estimate, **options: Unpack[_Options]) -> Bootstrap: ...
@overload
def bootstrap(result: Lazy, **options: Unpack[_Options]) -> Lazy: ...
@shows_progress("Bootstrap")
def bootstrap(
    result: Fit | Estimate | Lazy,
    *,
    draws: int = 2000,
    method: str = "nonparametric",
    clusters: Any = None,
    strata: Any = None,
    block_length: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Any = None,
) -> Bootstrap | Lazy:
    """Repeat a fit or an estimate on resampled data.

    A replicate that fails is tried again from other starts. If it still fails it is NaN, and one
    `FitWarning` counts them. Replicates on a boundary or at infinity are valid.

    Parameters
    ----------
    result : Fit or Estimate
        A `Lazy` one gives a lazy bootstrap.
    draws : int
        The number of replicates.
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
    progressbar : bool
        Whether to show progress if the work takes more than a second.
    executor : concurrent.futures.Executor or distributed.Client, optional

    Returns
    -------
    Bootstrap

    References
    ----------
    Efron and Tibshirani (1993), An Introduction to the Bootstrap.
    Politis and White (2004), Econometric Reviews 23, 53, for the block length.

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
    require(result, PointEstimate, "`bootstrap`")
    check_choice("method", method, METHODS)
    check_count("draws", draws, 2)
    plan = _plan(result, Plan(method, int(draws), seed), clusters, strata, block_length)
    boot = run_plan(result, plan, progressbar, executor)
    warn(boot.gaps)
    return boot


def _plan(
    result: PointEstimate, plan: Plan, clusters: Any, strata: Any, block_length: int | None
) -> Plan:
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
    if not result.layout.series.ndim and not result.has_estimate[0]:
        raise ModelError(f"There is no estimate to bootstrap. {result.message}")
    if plan.method == "residual" and result.latent:
        raise ModelError(
            '`method="residual"` would ignore the latent variables. Resample groups with the '
            'default method, or use `method="parametric"`.'
        )
    refuse_own_effects(result)
    if not plan.resamples_rows:
        require_true_likelihood(result, f'`method="{plan.method}"`')
    elif not (
        plan.method == "nonparametric" and clusters is None is strata and calibration_terms(result)
    ):
        require_separate_rows(result, f'`method="{plan.method}"`')
    if plan.method in ("block", "residual") and result.unit_weights.max() > 1:
        raise ModelError(f'`method="{plan.method}"` needs single rows, not a frequency table.')
    if plan.method == "block":
        require_order(result, '`method="block"`')
        if isinstance(result, Fit) and is_split_by_outcome(result):
            raise ModelError(
                '`method="block"` needs the rows in their order, but this model splits them among '
                "several terms. Write them as one variable, with `pm.Censored` for censoring."
            )
        if block_length is not None:
            check_count("block_length", block_length, 1)
            if block_length > (half := int(result.unit_weights.sum(axis=1).max()) // 2) > 0:
                raise ModelError(f"`block_length={block_length}` is over half the rows, {half}.")
        elif not result.layout.series.ndim:
            block_length = choose_block_length(result)
    plan = replace(
        plan,
        clusters=None if clusters is None else row_labels(result, clusters, "clusters"),
        strata=None if strata is None else row_labels(result, strata, "strata"),
        block_length=block_length,
    )
    if strata is not None and not result.layout.series.ndim and plan.is_frozen(result)[0]:
        raise DataError(
            "Each of the `strata` holds a single row or cluster, so every resample would be the "
            "data again. Merge strata. Rows that belong together are `clusters`."
        )
    return plan


def run_plan(
    result: PointEstimate, plan: Plan, progressbar: bool = False, executor: Any = None
) -> Bootstrap:
    count, size = result.values.shape
    size += max(3 * result.n_parameters, size)
    check_memory(f"A bootstrap of {plan.draws:,} draws", plan.draws * count * (16.0 * size + 60))
    refits = refitter_of(result).blank((plan.draws, count))
    job = _Job(result, plan)
    usable = np.flatnonzero(result.has_estimate).tolist()
    tasks = [(i, chunk) for i in usable for chunk in job.resampler(i).chunks]
    outcomes = run_all(
        job, tasks, description="Bootstrap", progressbar=progressbar, executor=executor
    )
    for (i, chunk), parts in zip(tasks, outcomes, strict=True):
        first = chunk.start
        for part in parts:
            refits.put((slice(first, first := first + len(part.statuses)), i), part)
    return Bootstrap(result, refits, plan)


class _Job(SentOnce):
    def __init__(self, result: PointEstimate, plan: Plan) -> None:
        super().__init__(result, plan)
        self._result, self._plan = result, plan
        self._latest: dict[int, Resampler] = {}

    def resampler(self, series: int) -> Resampler:
        found = self._latest.get(series) or Resampler(self._plan, self._result, series)
        self._latest = {series: found}
        return found

    def __call__(self, task: tuple[int, range]) -> list[Refits]:
        resampler = self.resampler(task[0])
        with expecting_refits(self._plan.draws * len(self._result.values)):
            return [resampler.refitter.refit(batch) for batch in resampler.batches(task[1])]
