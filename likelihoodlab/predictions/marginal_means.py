"""`marginal_means`: predictions for each level of a factor, averaged over the other covariates."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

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
    groups: str | None = None,
    **functions: Any,
) -> AnyResult:
    """The same result with a mean for each level of a factor, which gets every error and interval.

    Each is an average of predictions, taken on the scale of the response. A mean that the design
    cannot estimate, as over an empty cell, is NaN with a reason. `contrasts` compares them.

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
    require(result, Result, "`marginal_means`")
    given: Any = result
    require(fit := given.point, Fit, "`marginal_means`")
    check_choice("average", average, ["grid", "data"])
    if not isinstance(at := {} if at is None else at, Mapping):
        raise ModelError(f'`at` must map covariates to values, as in `{{"age": 50}}`, not {at!r}.')
    chosen = frozen_functions(functions)
    rows = fitted_rows(fit, chosen)
    dims = [factor, *([by] if isinstance(by, str) else by or ())]
    for argument, names in (("factor", dims[:1]), ("by", dims[1:]), ("at", at)):
        check_names(argument, names, list(rows.frame))
    if len(set(dims)) < len(dims):
        raise ModelError(f"`factor` and `by` name a covariate twice, in {dims}. Name each once.")
    frame = rows.frame.drop(columns=[k for k in rows.group_columns if k not in (*dims, *at)])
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
    grid = _crossed(levels).merge(others, how="cross") if others.shape[1] else _crossed(levels)
    axes = {name: pd.Index(levels[name].tolist()) for name in dims}
    count = prod(map(len, axes.values()))
    within = np.tile(shares, len(grid) // count // len(shares))
    weights = np.kron(np.eye(count), within / within.sum())

    def averaged(prediction: Prediction) -> Computed:
        if prediction.row_axis is None:
            raise ModelError("A function of `marginal_means` must give a value for each row.")
        means = WeightedSums(prediction, prediction.row_axis, weights, axes)
        means.limits, means.is_prediction = prediction.limits, True
        return means

    return _described(predicted(result, grid, groups, chosen, averaged), average, others)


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
    ranges = getattr(fit.likelihood.model, "ranges", {})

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


def _described(result: Any, average: str, others: pd.DataFrame) -> Any:
    """With a sentence that says what the means are averaged over."""
    fit, parts = result.point, []
    for name, column in others.items() if average == "grid" else ():
        is_held = len(column.unique()) == 1 and column.dtype.kind in "iuf"
        parts.append(
            f"at {name} = {column.iloc[0]:.4g}" if is_held else f"over the levels of {name}"
        )
    over = ", ".join(parts) if average == "grid" else "over the fitted rows"
    known = fit.layout.descriptions
    about = {
        k: f"The means are taken {over}. {known.get(k, '')}".strip()
        for k in fit.layout.shapes
        if over
    }
    layout = replace(fit.layout, descriptions={**known, **about})
    fit = replace(fit, quantities=replace(fit.quantities, layout=layout))
    return fit if isinstance(result, Fit) else replace(result, source=fit)
