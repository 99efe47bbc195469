"""`estimate`: a point estimate by any method other than maximum likelihood."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.errors import DataError, ModelError, warn
from likelihoodlab.estimation.functions import Derived
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.lazy import Lazy, is_chunked
from likelihoodlab.estimation.printing import Printed, Table, count_statuses
from likelihoodlab.estimators.base import Estimator
from likelihoodlab.estimators.custom import Function
from likelihoodlab.inputs import as_column, as_numbers, check_missing, refuse, split_series
from likelihoodlab.models.family import Family
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Status


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Printed):
    """The value of an estimator. `estimate` makes one.

    Attributes
    ----------
    estimate : xarray.Dataset
    status : Status
        "ok", "non_unique" for a tie, or "out_of_range" for an impossible moment estimate.
    message : str
    n_obs : int

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.estimate(ll.estimators.Mean(), [1.0, 2.0, 6.0]).n_obs
    3
    """

    estimator: Estimator
    # Over (series, row, ...), and which rows are in use.
    data: Array
    present: Array
    # The estimator's own answers, over (series, ...).
    answers: dict[str, Array]
    statuses: Array
    everything: Layout
    derived: Mapping[str, Derived] = field(default_factory=dict)
    chosen: Layout | None = None

    @property
    def layout(self) -> Layout:
        return self.chosen or self.everything

    @property
    def limits(self) -> Array:
        return np.tile([-np.inf, np.inf], (self.layout.size, 1))

    def select(self, var_names: Any, argument: str = "var_names") -> "Estimate":
        if var_names is None:
            return self
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        whole = self.everything
        if not names or (unknown := set(names) - {*whole.shapes, *whole.labels}):
            raise ModelError(
                f"`{argument}` names {sorted(unknown) if names else 'nothing'}. "
                f"Choose from {list(whole.shapes)}."
            )
        return replace(self, chosen=whole.with_shapes({k: whole.shapes.get(k, ()) for k in names}))

    def adding(self, functions: Mapping[str, Callable[..., Any]]) -> "Estimate":
        grown = self
        for name, function in functions.items():
            first = {key: value[0] for key, value in grown._named(self.answers).items()}
            derived = Derived.of(name, function, first, first.__getitem__)
            layout = grown.everything.with_shapes({**grown.everything.shapes, name: derived.shape})
            grown = replace(grown, everything=layout, derived={**grown.derived, name: derived})
        return grown

    def take(self, which: Array | list[int]) -> "Estimate":
        series = xr.DataArray(np.arange(len(which)), dims="series")
        return replace(
            self,
            data=self.data[which],
            present=self.present[which],
            answers={name: value[which] for name, value in self.answers.items()},
            statuses=self.statuses[which],
            everything=replace(self.everything, series=series),
            chosen=self.chosen and replace(self.chosen, series=series),
        )

    def _named(self, answers: Mapping[str, Array]) -> dict[str, Array]:
        values = dict(answers)
        count = len(next(iter(answers.values())))
        for name, derived in self.derived.items():
            values[name] = derived(values, count)
        return values

    def entries(self, answers: Mapping[str, Array]) -> Array:
        """The chosen entries for a batch of the estimator's answers."""
        flat = np.hstack([value.reshape(len(value), -1) for value in self._named(answers).values()])
        return flat[:, [self.everything.labels.index(label) for label in self.layout.labels]]

    @cached_property
    def values(self) -> Array:
        return self.entries(self.answers)

    @property
    def estimate(self) -> xr.Dataset:
        return self.layout.dataset(self.values).assign_attrs(self.estimator.attrs)

    @property
    def status(self) -> Any:
        status = self.layout.per_series(self.statuses)
        return Status(status) if isinstance(status, str) else status

    @property
    def n_obs(self) -> Any:
        return self.layout.per_series(self.present.sum(axis=1))

    @property
    def message(self) -> str:
        if self.layout.series.ndim:
            return f"Of {self.layout.series.size} series, {count_statuses(self.statuses)}."
        return self.estimator.explain(self.status, {k: v[0] for k, v in self.answers.items()})

    def table(self) -> Table:
        if self.layout.series.ndim:
            return Table.of_series(repr(self.estimator), self.layout, self.values, self.message)
        notes = [f"{self.n_obs} rows. {self.message}"]
        title = f"{self.estimator!r}: {self.status}"
        return Table(title, self.layout.labels, {"estimate": self.values[0]}, notes)


def estimate(
    estimator: Estimator | Callable[..., Any],
    data: Any,
    *,
    nan_policy: str = "raise",
    dim: str | None = None,
) -> Any:
    """Apply one of `ll.estimators`, or any function of a sample, to the data.

    `nan_policy` and `dim` are as for `fit`. The result can be given to `bootstrap`, `jackknife`,
    `standard_error`, `interval`, `derive` and `summary`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.estimate(ll.estimators.Median(), [1.0, 2.0, 60.0]).estimate["median"])
    2.0
    """
    estimator = as_estimator(estimator)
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
        result = estimate_each(estimator, values[None], present[None], xr.DataArray(0))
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
    return estimate_each(estimator, values, present & usable[:, None], series)


def estimate_each(
    estimator: Estimator, values: Array, present: Array, series: xr.DataArray
) -> Estimate:
    data = estimator.with_columns(values)
    index = np.sort(np.where(present, np.arange(present.shape[1]), -1), axis=1)
    answers, statuses = apply_to_rows(estimator, data, index)
    shapes = {name: value.shape[1:] for name, value in answers.items()}
    layout = Layout(shapes, *estimator.labels(), series=series)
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
    found = [(which, *estimator.apply(rows)) for which, rows in samples_by_length(data, index)]
    like = found[0][1] if found else estimator.apply(np.nan_to_num(data[:1]))[0]
    answers = {name: np.full((len(index), *v.shape[1:]), np.nan) for name, v in like.items()}
    statuses = np.full(len(index), Status.NO_DATA, "U13")
    for which, some, status in found:
        statuses[which] = status
        for name, value in some.items():
            answers[name][which] = value
    return answers, statuses
