"""`marginal_means`: predictions for each level of a factor, averaged over the other covariates."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from likelihoodlab.arguments import check_choice, check_names
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.functions import Computed
from likelihoodlab.estimation.results import Result
from likelihoodlab.predictions.contrasts import WeightedSums
from likelihoodlab.predictions.factors import MOST_LEVELS, levels_of_factors
from likelihoodlab.predictions.predict import (
    AnyResult,
    Prediction,
    fitted_rows,
    frozen_functions,
    predicted,
)

# The most rows of a grid.
_MOST_ROWS = 1_000_000


def marginal_means(
    result: AnyResult,
    factor: str,
    /,
    *,
    by: str | Iterable[str] | None = None,
    at: Mapping[str, Any] | None = None,
    average: str = "grid",
    scale: str = "response",
    groups: str | None = None,
    **functions: Any,
) -> AnyResult:
    """The same result with a mean for each level of a factor, which gets every error and interval.

    Each is an average of predictions, by default on the scale of the response. A mean that the
    design cannot estimate, as over an empty cell, is NaN with a reason. `contrasts` compares them.

    Parameters
    ----------
    result : Fit, Bootstrap or Jackknife
        As for `predict`.
    factor : str
        A covariate, whose levels give the dim of the same name.
    by : str or list of str, optional
        Other covariates, each of which gets a dim too.
    at : dict, optional
        The value or values of any covariates, in place of their levels or their mean.
    average : {"grid", "data"}
        "grid" weights the levels of the other factors equally, and holds numbers at their means.
        "data" averages over the fitted rows, with each of them given each level in turn.
    scale : {"response", "link"}
        "link" averages the linear predictors and transforms back, as R's emmeans does.
    groups : {"typical", "average"}, optional
        For a hierarchical model, as for `predict`. The default is a typical group.
    **functions : callable or str
        What to average, as for `predict`.

    Returns
    -------
    Fit, Bootstrap or Jackknife

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> rows = {"a": list("ppqqq"), "b": list("uvuvv")}
    >>> fit = ll.fit(ll.Poisson(mu="~ a * b"), [2, 4, 6, 9, 11], covariates=rows)
    >>> ll.marginal_means(fit, "a").estimate["mean"].values.round(6).tolist()
    [3.0, 8.0]
    """
    check_choice("scale", scale, ["response", "link"])
    chosen = frozen_functions(functions)
    grid = Grid.of(fit_of(result, "`marginal_means`"), factor, by, at, average, chosen, groups)
    on_link = scale == "link"

    def averaged(prediction: Prediction) -> Computed:
        means = grid.sums(prediction, np.eye(len(grid.weights)) if on_link else grid.weights)
        means.limits = prediction.limits
        return means

    found = predicted(
        result, grid.rows, groups, chosen, averaged, grid.weights if on_link else None
    )
    return grid.described(found, "The means are taken" + " on the scale of the link," * on_link)


def fit_of(result: Any, action: str) -> Fit:
    require(result, Result, action)
    require(result.point, Fit, action)
    return cast(Fit, result.point)


class Grid(NamedTuple):
    """The rows to predict at, and the weights over (mean, row) that average them."""

    rows: pd.DataFrame
    weights: Array
    axes: dict[str, pd.Index]
    # What they are averaged over, in words.
    over: str

    @classmethod
    def of(
        cls,
        fit: Fit,
        factor: str | None,
        by: str | Iterable[str] | None,
        at: Mapping[str, Any] | None,
        average: str,
        functions: Mapping[str, Any],
        groups: str | None,
    ) -> "Grid":
        check_choice("average", average, ["grid", "data"])
        if not isinstance(at := {} if at is None else at, Mapping):
            raise ModelError(
                f'`at` must map covariates to values, as in `{{"age": 50}}`, not {at!r}.'
            )
        rows, first = fitted_rows(fit, functions), [] if factor is None else [factor]
        dims = [*first, *(by := [by] if isinstance(by, str) else list(by or ()))]
        for argument, names in (("factor", first), ("by", by), ("at", at)):
            check_names(argument, names, list(rows.frame))
        if len(set(dims)) < len(dims):
            raise ModelError(
                f"`factor` and `by` name a covariate twice, in {dims}. Name each once."
            )
        unnamed = [k for k in rows.group_columns if k not in (*dims, *at)]
        if groups == "known" and unnamed and len(unnamed) == len(rows.group_columns):
            raise ModelError(
                f'`groups="known"` needs to be told which groups. Pass `by={unnamed[0]!r}`, or '
                '`groups="average"` for the average over all groups.'
            )
        frame = rows.frame.drop(columns=unnamed)
        factors = levels_of_factors(fit, rows.frame)
        levels = {k: _values(frame[k], factors, at.get(k), is_dim=k in dims) for k in (*dims, *at)}
        others, weights = frame.drop(columns=list(levels)), _row_weights(fit)
        others, shares = (
            _balanced(fit, others, factors, weights)
            if average == "grid"
            else _distinct(others, weights)
        )
        if len(others) * prod(map(len, levels.values())) > _MOST_ROWS:
            raise ModelError(
                f"The grid would have more than {_MOST_ROWS:,} rows. Hold covariates with `at`."
            )
        grid = _crossed(levels) if levels else others.reset_index(drop=True)
        grid = grid.merge(others, how="cross") if levels and others.shape[1] else grid
        axes = {name: pd.Index(levels[name].tolist()) for name in dims}
        count = prod(map(len, axes.values()))
        within = np.tile(shares, len(grid) // count // len(shares))
        over = _in_words(others) if average == "grid" else "over the fitted rows"
        return cls(grid, np.kron(np.eye(count), within / within.sum()), axes, over)

    def sums(self, prediction: Prediction, weights: Array) -> Computed:
        if prediction.row_axis is None:
            raise ModelError("A function that is averaged must give a value for each row.")
        sums = WeightedSums(prediction, prediction.row_axis, weights, self.axes)
        sums.is_prediction = True
        return sums

    def described(self, result: Any, opening: str) -> Any:
        """With a sentence that says what its quantities are averaged over."""
        fit, known = result.point, result.point.layout.descriptions
        about = {
            k: f"{opening} {self.over}. {known.get(k, '')}".strip()
            for k in fit.layout.shapes
            if self.over
        }
        layout = replace(fit.layout, descriptions={**known, **about})
        fit = replace(fit, quantities=replace(fit.quantities, layout=layout))
        return fit if isinstance(result, Fit) else replace(result, source=fit)


def _row_weights(fit: Fit) -> Array:
    likelihood = fit.likelihood
    counts, at = likelihood.observed.weights[0], likelihood.graph.weights_at
    return np.asarray(counts if at is None else counts * likelihood.data[at][0])[counts > 0]


def _values(column: pd.Series, factors: Mapping[str, Any], given: Any, is_dim: bool) -> pd.Series:
    """Those that a covariate takes in the grid."""
    levels = column.drop_duplicates().sort_values()
    own = factors.get(str(column.name))
    is_factor = own is not None and len(own) == len(levels)
    if given is None:
        if is_dim and len(levels) > MOST_LEVELS and not is_factor:
            raise ModelError(
                f"{column.name!r} is a number with {len(levels)} values. Choose some of "
                "them, as in "
                f'`at={{"{column.name}": [{levels.iloc[0]:.3g}, {levels.iloc[-1]:.3g}]}}`.'
            )
        return levels
    values = pd.Series(given if np.ndim(given) else [given], name=column.name).drop_duplicates()
    for value in values.tolist() if is_factor else ():
        check_choice(f"at[{column.name!r}]", value, levels.tolist())
    if not len(values):
        raise ModelError(f"`at[{column.name!r}]` is empty. Give a value, or leave it out.")
    return values


def _crossed(columns: Mapping[str, Any]) -> pd.DataFrame:
    return pd.MultiIndex.from_product(list(columns.values()), names=list(columns)).to_frame(
        index=False
    )


def _balanced(
    fit: Fit, frame: pd.DataFrame, factors: Mapping[str, Any], weights: Array
) -> tuple[pd.DataFrame, Array]:
    named, ranges = fit.quantities.origin.columns, getattr(fit.likelihood.model, "ranges", {})
    ranges = {named.get(name, name): allowed for name, allowed in ranges.items()}

    def values(name: str) -> Any:
        if name in factors:
            if factors[name] is None:
                raise ModelError(
                    f"{name!r} makes a factor together with another covariate, so its levels "
                    'cannot be weighted equally. Give its values in `at`, or pass `average="data"`.'
                )
            return factors[name]
        mean = np.average(frame[name], weights=weights)
        # A number of trials has to be whole.
        return [np.round(mean) if name in ranges and ranges[name].whole else mean]

    columns = {name: values(name) for name in frame}
    if prod(map(len, columns.values())) > _MOST_ROWS:
        raise ModelError(
            f'The grid would have more than {_MOST_ROWS:,} rows. Pass `average="data"`.'
        )
    grid = _crossed(columns) if columns else frame.iloc[:1]
    return grid, np.ones(len(grid))


def _distinct(frame: pd.DataFrame, weights: Array) -> tuple[pd.DataFrame, Array]:
    if not frame.shape[1]:
        return frame.iloc[:1], np.ones(1)
    kinds = frame.groupby(list(frame), sort=False, observed=True).ngroup().to_numpy()
    return frame.drop_duplicates(), np.bincount(kinds, weights)


def _in_words(others: pd.DataFrame) -> str:
    def of_one(name: Any, column: pd.Series) -> str:
        is_held = len(column.unique()) == 1 and column.dtype.kind in "iuf"
        return f"at {name} = {column.iloc[0]:.4g}" if is_held else f"over the levels of {name}"

    return ", ".join(of_one(*pair) for pair in others.items())
