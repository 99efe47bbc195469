"""The data for a model object: values, counts, censoring, truncation and fixed parameters."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.execution import check_expansion
from likelihoodlab.models.sample import Sample

# The name of sampling weights among the values by row.
WEIGHTS = "y_weights"


class Intervals(NamedTuple):
    """Observations that are known only to lie between two bounds, kept in their order.

    Equal bounds are an exact value, `upper=inf` is right censoring and `lower=-inf` is left
    censoring. Use it in place of `scipy.stats.CensoredData`, which sorts rows by their kind, when
    rows have their own counts, truncation or cluster. NaN at one end only is refused.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> hours = ll.Intervals(lower=[2.0, 3.0, 5.0], upper=[2.0, 3.0, float("inf")])
    >>> round(float(ll.fit(ll.Exponential(), hours).estimate["lam"]), 6)
    0.2
    """

    lower: Any
    upper: Any


@dataclass(frozen=True, eq=False)
class Observations:
    """Columns over (series, row), where one series stands for all.

    "y" is the value, or for a censored row a point of its interval. "lower" and "upper" bound
    that interval, and "floor" and "ceiling" the truncation. A bound that is infinite in every row
    is left out of the truncation.
    """

    columns: dict[str, Array]
    # Fixed parameters: those with a value for each row, and those that all rows share.
    by_row: dict[str, Array]
    shared: dict[str, Array]
    weights: Array
    # The rows before any padding, and whether they still have the user's order.
    length: int
    in_order: bool = True
    labels: pd.Index | None = None

    @property
    def sample(self) -> Sample:
        return Sample(
            np.asarray(self.columns["y"], float), self.weights * np.abs(self.by_row.get(WEIGHTS, 1))
        )

    @property
    def given(self) -> dict[str, Array]:
        return self.by_row | self.shared

    @property
    def is_complete(self) -> bool:
        return len(self.columns) == 1

    @property
    def is_plain(self) -> bool:
        """Whether a family's theory applies, as it does to complete rows of no negative weight."""
        return self.is_complete and not np.any(self.by_row.get(WEIGHTS, np.ones(1)) < 0)

    @property
    def is_truncated(self) -> bool:
        return "floor" in self.columns or "ceiling" in self.columns

    def bind(self, model: Any) -> Any:
        """The model, with its fixed parameters lined up with the rows."""
        by_row = {name: value for name, value in self.by_row.items() if name != WEIGHTS}
        return model.at(**by_row, **{name: value[0] for name, value in self.shared.items()})

    def rows(self, index: Array, weights: Array) -> Self:
        """The rows at these positions, under new weights."""
        by_row = {name: column[:, index] for name, column in self.by_row.items()}
        columns = {name: column[:, index] for name, column in self.columns.items()}
        return replace(self, columns=columns, by_row=by_row, weights=weights)

    def expanded(self) -> Self:
        """The first series, with a row for each observation."""
        check_expansion(self.weights[0].sum())
        index = np.repeat(np.arange(self.weights.shape[1]), self.weights[0].astype(int))
        return replace(self.rows(index, np.ones((1, len(index)))), length=len(index))

    def padded(self, size: int) -> Self:
        weights = np.zeros((len(self.weights), size))
        weights[:, : self.length] = self.weights[:, : self.length]
        return self.rows(np.minimum(np.arange(size), self.length - 1), weights)


def on_edges(bounds: Array, edges: Array, slack: float) -> Array:
    """Each bound, or the one of these sorted edges that lies within `slack` of it."""
    nearest = edges[np.searchsorted(edges, bounds - slack).clip(max=len(edges) - 1)]
    return np.where(np.abs(nearest - bounds) <= slack, nearest, bounds)


def without_idle_bounds(model: Any, lower: Array, upper: Array) -> tuple[Array, Array]:
    """A bound at the end of the support is no bound, and the density may be undefined there."""
    return (
        np.where(lower <= model.support.lower, -np.inf, lower),
        np.where(upper >= model.support.upper, np.inf, upper),
    )


@np.errstate(invalid="ignore")
def censored_columns(
    model: Any, lower: Array, upper: Array, others: dict[str, Array]
) -> dict[str, Array]:
    """The columns for rows that lie in these intervals, within any truncation among `others`."""
    exact = lower == upper
    lower = np.fmax(lower, others.get("floor", -np.inf))
    upper = np.fmin(upper, others.get("ceiling", np.inf))
    low, high = without_idle_bounds(model, lower, upper)
    choices = [exact, np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)]
    anywhere = np.clip(
        0.5, model.support.lower + tol.SAME_POINT, model.support.upper - tol.SAME_POINT
    )
    y = np.select(choices, [lower, (low + high) / 2, low, high], anywhere)
    return {"y": y, "lower": np.where(exact, y, low), "upper": np.where(exact, y, high)}
