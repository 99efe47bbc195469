"""`estimate`: a point estimate by any method other than maximum likelihood."""

from collections.abc import Callable, Iterator
from typing import Any, overload

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.alignment import common_labels, in_order, labels_of
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError, warn
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.functions import frozen
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.lazy import Lazy, is_chunked
from likelihoodlab.estimators.base import Estimator
from likelihoodlab.estimators.custom import Function
from likelihoodlab.inputs import as_column, as_numbers, check_missing, refuse, split_series
from likelihoodlab.models.family import Family
from likelihoodlab.solvers import Status

# What a function raises for a sample that it cannot handle, as opposed to a fault in its code.
FAILURES = (ArithmeticError, RuntimeError, ValueError)


@overload
def estimate(estimator: Any, data: Any, *, nan_policy: str = ..., dim: str) -> Estimate | Lazy: ...
@overload
def estimate(estimator: Any, data: Any, *, nan_policy: str = ..., dim: None = ...) -> Estimate: ...
def estimate(
    estimator: Estimator | Callable[..., Any],
    data: Any,
    *,
    nan_policy: str = "raise",
    dim: str | None = None,
) -> Estimate | Lazy:
    """Apply one of `ll.estimators`, or any function of a sample, to the data.

    The result can be given to `bootstrap`, `jackknife`,
    `standard_error`, `interval`, `derive` and `summary`.

    Parameters
    ----------
    estimator : one of `ll.estimators`, or callable
    data : array-like
    nan_policy : {"raise", "omit"}
        What to do with missing values.
    dim : str, optional
        The dim of a DataArray that runs along each series.

    Returns
    -------
    Estimate
        For chunked data, a `Lazy` one.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.estimate(ll.estimators.Median(), [1.0, 2.0, 60.0]).estimate["median"])
    2.0
    """
    estimator = frozen(as_estimator(estimator))
    labels = common_labels(data, estimator.by_row, dim)
    estimator = estimator.with_rows(
        {name: in_order(column, labels, name) for name, column in estimator.by_row.items()}
    )
    if dim is not None and is_chunked(data):
        return Lazy.over(_estimate_series, estimator, data, dim, {"nan_policy": nan_policy})
    if dim is not None:
        series = split_series(data, dim)[1]
        result = _estimate_series(estimator, data, series, dim=dim, nan_policy=nan_policy)
    else:
        values = as_numbers(data, "data")
        if not (estimator.takes_tables and values.ndim == 2 and values.shape[1] > 1):
            values = as_column(values, "data")
        missing = check_missing(values, "data", nan_policy)
        refuse(np.isinf(values), values, "data", "infinite", "Remove them.")
        present = ~np.asarray(missing.any(axis=1) if missing.ndim > 1 else missing)
        if present.sum() < estimator.least_rows:
            raise DataError(
                f"`data` has too few rows: {present.sum()} usable, where {estimator!r} needs at "
                f"least {estimator.least_rows}."
            )
        estimator.check(values[present])
        result = estimate_each(estimator, values[None], present[None], xr.DataArray(0), labels)
    # A tie among medians is as ordinary as an even number of rows.
    if not np.isin(result.statuses, [Status.OK, Status.NON_UNIQUE]).all():
        warn([result.message])
    return result


def as_estimator(estimator: Any) -> Estimator:
    if isinstance(estimator, Family):
        raise ModelError(
            f"{estimator!r} is a model. Use `ll.fit` for maximum likelihood, or "
            "`ll.estimators.Moments(model)` for the method of moments."
        )
    if isinstance(estimator, type) or not (isinstance(estimator, Estimator) or callable(estimator)):
        raise ModelError(
            "`estimator` must be an instance such as `ll.estimators.Median()`, or a function of a "
            f"sample, not {estimator!r}."
        )
    return estimator if isinstance(estimator, Estimator) else Function(estimator)


def _estimate_series(
    estimator: Estimator, data: Any, series: xr.DataArray, *, dim: str, nan_policy: str
) -> Estimate:
    values = split_series(data, dim)[0]
    present = ~check_missing(values, "data", nan_policy)
    usable = ~np.isinf(values).any(axis=1) & (present.sum(axis=1) >= estimator.least_rows)
    for i in np.flatnonzero(usable):
        try:
            estimator.check(values[i, present[i]])
        except DataError:
            usable[i] = False
    return estimate_each(estimator, values, present & usable[:, None], series, labels_of(data, dim))


def estimate_each(
    estimator: Estimator,
    values: Array,
    present: Array,
    series: xr.DataArray,
    labels: pd.Index | None = None,
) -> Estimate:
    data = estimator.with_columns(values)
    index = np.sort(np.where(present, np.arange(present.shape[1]), -1), axis=1)
    answers, statuses = apply_to_rows(estimator, data, index)
    shapes = {name: value.shape[1:] for name, value in answers.items()}
    layout = Layout(shapes, *estimator.labels(), series=series, rows=labels)
    return Estimate(estimator, data, present, answers, statuses, layout)


def samples_by_length(data: Array, index: Array) -> Iterator[tuple[Array, Array]]:
    """Groups of equal size: their positions, and their rows of `data`. An index of -1 is no row."""
    if index.min() >= 0 and len(data) == 1:
        yield np.arange(len(index)), data[0].take(index, axis=0)
        return
    lengths = np.sum(index >= 0, axis=1)
    for length in np.unique(lengths[lengths > 0]):
        which = np.flatnonzero(lengths == length)
        rows = index[which][index[which] >= 0].reshape(len(which), length)
        yield which, data[which[:, None] % len(data), rows]


@np.errstate(all="ignore")
def apply_to_rows(
    estimator: Estimator, data: Array, index: Array
) -> tuple[dict[str, Array], Array]:
    """The answers and statuses for samples that are given as positions in `data`."""
    found, failures = [], []
    for which, rows in samples_by_length(data, index):
        try:
            found.append((which, *estimator.apply(rows)))
        except FAILURES:
            for i in which:
                [(_, row)] = samples_by_length(data[[i % len(data)]], index[[i]])
                try:
                    found.append((np.array([i]), *estimator.apply(row)))
                except FAILURES as error:
                    failures.append(error)
    if failures and not found:
        raise failures[0]
    # With no rows at all, made-up ones show the shape of the answers.
    like = (
        found[0][1]
        if found
        else estimator.apply(np.linspace(0.1, 0.9, data[0].size).reshape(data[:1].shape))[0]
    )
    answers = {name: np.full((len(index), *v.shape[1:]), np.nan) for name, v in like.items()}
    statuses = np.where(index.max(axis=1) < 0, Status.NO_DATA, Status.NOT_CONVERGED)
    for which, some, status in found:
        statuses[which] = status
        for name, value in some.items():
            answers[name][which] = value
    return answers, statuses
