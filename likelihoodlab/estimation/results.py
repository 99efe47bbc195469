"""What all results share, so that resampling and reports need not ask for their kind."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import xarray as xr

from likelihoodlab.arrays import Array
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.printing import Printed
from likelihoodlab.solvers import Status


class Result(Printed):
    """Something that has errors and intervals: a fit, an estimate or their replicates.

    Each reports some quantities. Their scalar entries are laid end to end, as `layout` describes.
    """

    @property
    def layout(self) -> Layout:
        raise NotImplementedError

    @property
    def point(self) -> "PointEstimate":
        """The fit or estimate whose uncertainty this describes."""
        raise NotImplementedError

    def select(self, var_names: Any, argument: str = "var_names") -> Self:
        """The same, reporting only the named quantities."""
        raise NotImplementedError

    def adding(self, functions: Mapping[str, Callable[..., Any]]) -> Self:
        """The same, with derived quantities."""
        raise NotImplementedError

    @property
    def estimate(self) -> xr.Dataset:
        return self.layout.dataset(self.point.values)


class PointEstimate(Result):
    """A fit or an estimate: something that can be worked out again from a resample."""

    # Over (series, entry): the estimate. Over (entry, end): its range. Over entries: a full turn
    # for an angle, and else NaN.
    values: Any
    limits: Any
    periods: Any
    # Over entries: whether it is a function of other quantities.
    is_function: Any
    # Over (series, entry): whether it changes smoothly with the weight of each unit.
    is_smooth: Any
    # Over series: the status, and whether there is an estimate to resample.
    statuses: Any
    has_estimate: Any
    # Over (series, unit): how often each independent unit was observed.
    unit_weights: Any
    # Whether the units are still in the user's order.
    in_order: Any
    message: Any
    n_obs: Any
    n_parameters: Any

    @property
    def point(self) -> Self:
        return self

    @property
    def status(self) -> Any:
        status = self.layout.per_series(self.statuses)
        return Status(status) if isinstance(status, str) else status

    # A fit overrides the answers below, which are those of an estimate that has no model.

    @property
    def identity(self) -> int:
        """The same for a result, what is derived from it and its replicates."""
        return id(self.statuses)

    @property
    def notes(self) -> list[str]:
        """What a reader of its numbers has to know about the model."""
        return []

    @property
    def needs_verdict(self) -> bool:
        """Whether the status concerns any of the quantities that are reported."""
        return bool(np.any(self.statuses != Status.OK))

    @property
    def is_determined(self) -> Array:
        """Over (series, entry): whether a replicate can be expected to have a value."""
        return np.ones(self.values.shape, bool)

    @property
    def latent(self) -> list[str]:
        return []

    @property
    def is_weighted(self) -> bool:
        return False

    @property
    def is_discrete(self) -> bool:
        """Whether its data are known to be counts."""
        return False

    @property
    def is_on_constraint(self) -> bool:
        return False

    @property
    def has_own_effects(self) -> bool:
        """Whether it predicts for known groups, whose effects no refit would vary."""
        return False

    @property
    def why_not_exchangeable(self) -> str | None:
        return None

    @property
    def influences(self) -> Array:
        """What each unit of the first series contributes, over (unit, column)."""
        raise NotImplementedError

    def source_name(self, among_others: bool) -> str:
        """What a table calls it, alone or beside other fits and estimates."""
        raise NotImplementedError

    def take(self, which: Array | list[int]) -> Self:
        """Some of the series, by position, without their labels."""
        raise NotImplementedError
