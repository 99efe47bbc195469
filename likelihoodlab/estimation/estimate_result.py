"""The result of an estimator other than maximum likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.functions import Derived
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.printing import Table, count_statuses
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.estimators.base import Estimator
from likelihoodlab.solvers import Status


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(PointEstimate):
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
    in_order = True
    # What a rule of thumb for the sample size counts it as.
    n_parameters = 1

    @property
    def layout(self) -> Layout:
        return self.chosen or self.everything

    @property
    def limits(self) -> Array:
        return np.tile([-np.inf, np.inf], (self.layout.size, 1))

    @property
    def is_function(self) -> Array:
        return np.array([label.partition("[")[0] in self.derived for label in self.layout.labels])

    @property
    def periods(self) -> Array:
        return np.array([self.estimator.periods.get(k, np.nan) for k in self.layout.labels])

    @property
    def influences(self) -> Array:
        return self.data[0].reshape(self.data.shape[1], -1)

    def source_name(self, among_others: bool) -> str:
        return repr(self.estimator)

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
    def has_estimate(self) -> Array:
        return self.statuses != Status.NO_DATA

    @property
    def is_smooth(self) -> Array:
        return np.full(self.values.shape, self.estimator.is_smooth)

    @property
    def unit_weights(self) -> Array:
        return self.present * 1.0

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
