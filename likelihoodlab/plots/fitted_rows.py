"""The rows of a fit as plots need them: in groups, and with their covariates held."""

from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.plots import style
from likelihoodlab.predictions.predict import new_rows

# The most groups in a panel, and the most rows that a curve averages.
_MOST_GROUPS, _MOST_AVERAGED = 7, 300
# The most groups that are drawn as thin lines.
_MOST_LINES = 400


class FittedRows:
    """The fitted rows: their covariates and observations, and the members of each group."""

    def __init__(self, fit: Fit, action: str, by: str | None, any_groups: bool = False) -> None:
        """With `any_groups`, `by` may name a factor of random effects with any number of levels."""
        require_maximum(fit, action)
        observed, fitted = fit.likelihood.observed, new_rows(fit, None, None, {"distribution"})
        used = observed.weights[0] > 0
        self.frame, self.by = fitted.frame.reset_index(drop=True), by
        self.groups, self.response = list(fitted.group_columns), fit.quantities.origin.response
        self.y, self.recorded = observed.values[0, used], observed.recorded()[used]
        self.counts = observed.weights[0, used].astype(int)
        if len(self.y) != len(self.frame):
            raise ModelError(f"{action} needs one observation for each row of covariates.")
        at = fit.likelihood.graph.weights_at
        self.weights = np.ones(len(self.y)) if at is None else fit.likelihood.data[at][0, used]
        self.is_censored = self.recorded[:, 0] < self.recorded[:, 1]
        self.members = {"": np.ones(len(self.y), bool)}
        self.has_many_groups = False
        if by is not None:
            check_choice("by", by, list(self.frame))
            is_many = len(levels := levels_of(self.frame[by])) > _MOST_GROUPS
            self.has_many_groups = is_many and any_groups and by in self.groups
            if self.has_many_groups:
                self.by = None
                return
            if is_many:
                raise ModelError(
                    f"`by={by!r}` has {len(levels)} levels, and a panel can show {_MOST_GROUPS}. "
                    "Draw the result of `predict` yourself."
                )
            self.members = {
                style.plain(f"{by} = {k}"): (self.frame[by] == k).to_numpy() for k in levels
            }

    def held(self, members: Array) -> pd.DataFrame:
        """One row: the group's own level, and a middling value of every other covariate."""

        def middle(column: pd.Series) -> Any:
            is_number = column.dtype.kind in "iuf" and column.nunique() > 2
            return (
                column.quantile(0.5, interpolation="lower") if is_number else column.mode().iloc[0]
            )

        names = [name for name in self.frame if name not in self.groups and name != self.by]
        row = {name: middle(self.frame[name]) for name in names}
        return pd.DataFrame(
            [row | ({self.by: self.frame[self.by][members].iloc[0]} if self.by else {})]
        )

    def along(self, members: Array, x: str, values: Any) -> pd.DataFrame:
        return self.held(members).drop(columns=x).merge(pd.DataFrame({x: values}), how="cross")

    def along_each_group(self, by: str, x: str, values: Any) -> pd.DataFrame:
        """The held row at these values for each group in turn, or for an even choice of many."""
        groups = self.frame[[by]].drop_duplicates().sort_values(by)
        groups = groups.iloc[:: 1 + len(groups) // _MOST_LINES]
        return groups.merge(self.along(self.members[""], x, values), how="cross")

    def describe(self, but: str) -> str:
        row = self.held(next(iter(self.members.values()))).iloc[0]
        typical = "a typical group" * bool(set(self.groups) - {self.by})
        return ", ".join(
            filter(None, [settings(row.drop([but, self.by], errors="ignore")), typical])
        )

    def distinct(self, members: Array) -> tuple[pd.DataFrame, Array]:
        """The group's rows, thinned evenly if they are many, and the share of each."""
        frame = self.frame[members].drop(columns=self.groups)
        shares = (self.counts * self.weights)[members]
        if not frame.shape[1]:
            return pd.DataFrame(index=[0]), np.ones(1)
        totals = frame.assign(**{" share": shares}).groupby(list(frame), observed=True).sum()
        totals = totals.iloc[:: 1 + len(totals) // _MOST_AVERAGED]
        return totals.index.to_frame(index=False), totals[" share"].to_numpy() / totals[
            " share"
        ].sum()


def levels_of(column: pd.Series) -> list[Any]:
    return column.drop_duplicates().sort_values().tolist()


def settings(row: pd.Series) -> str:
    return ", ".join(
        f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in row.items()
    )
