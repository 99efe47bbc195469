"""`slopes`: the derivative of a prediction in one covariate, averaged over the others."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.functions import Computed
from likelihoodlab.predictions.factors import levels_of_factors
from likelihoodlab.predictions.marginal_means import Grid, fit_of
from likelihoodlab.predictions.predict import (
    AnyResult,
    Prediction,
    default_functions,
    fitted_rows,
    frozen_functions,
    predicted,
)

# The first step of the central difference, as a share of the covariate's spread. It is divided by
# the second number, up to the third number of times, until that no longer changes the slope.
_STEP, _SHRINKAGE, _MOST_SHRINKS = 1e-4, 8.0, 9
# The change that is then allowed, as a share of the slope.
_SETTLED = 1e-4


def slopes(
    result: AnyResult,
    x: str,
    /,
    *,
    by: str | Iterable[str] | None = None,
    at: Mapping[str, Any] | None = None,
    average: str = "data",
    groups: str | None = None,
    **functions: Any,
) -> AnyResult:
    """The same result with the slope of the mean in a covariate, which gets every interval.

    By default that is the average marginal effect: the derivative on the scale of the response,
    averaged over the fitted rows. `coefficient_table` tests it against 0, and `contrasts` compares
    the slopes at different levels.

    Parameters
    ----------
    result : Fit, Bootstrap or Jackknife
        As for `predict`.
    x : str
        A covariate that is a number.
    by, at, groups : optional
        As for `marginal_means`. `by="x"` with `at={"x": [...]}` gives the slope at each value.
    average : {"data", "grid"}
        As for `marginal_means`.
    **functions : callable or str
        What to differentiate, as for `predict`. The default is the mean, and is named `slope`.

    Returns
    -------
    Fit, Bootstrap or Jackknife

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(mu="y ~ x"), {"y": [1.0, 2.9, 5.2, 6.9], "x": [1, 2, 3, 4]})
    >>> round(float(ll.slopes(fit, "x").estimate["slope"]), 6)
    2.0
    """
    fit = fit_of(result, "`slopes`")
    chosen = frozen_functions(functions) or {"slope": next(iter(default_functions(fit).values()))}
    fitted = fitted_rows(fit, chosen)
    check_choice("x", x, [name for name in fitted.frame if name not in fitted.group_columns])
    levels = levels_of_factors(fit, fitted.frame).get(x, ())
    if levels is None or len(levels) == fitted.frame[x].nunique():
        raise ModelError(
            f"{x!r} enters the model by its levels, so it has no slope. Compare those with "
            f'`contrasts(marginal_means(fit, "{x}"), "{x}")`.'
        )
    grid = Grid.of(fit, None, by, at, average, chosen, groups)
    predictions = partial(_at_estimate, fit, groups, chosen)
    behind, ahead = _either_side(predictions, grid.rows, x, fitted.frame[x].to_numpy(float))
    rows, weights = _with_values(grid.rows, x, behind, ahead), grid.weights / (ahead - behind)

    def differenced(prediction: Prediction) -> Computed:
        found = grid.sums(prediction, np.hstack([-weights, weights]))
        found.null_value, found.is_differenced = 0.0, True
        return found

    found = predicted(result, rows, groups, chosen, differenced)
    return grid.described(found, f"The slopes in {x} are taken")


def _with_values(rows: pd.DataFrame, x: str, *values: Array) -> pd.DataFrame:
    return pd.concat([rows.assign(**{x: some}) for some in values], ignore_index=True)


def _at_estimate(
    fit: Fit, groups: str | None, functions: Mapping[str, Any], rows: pd.DataFrame
) -> Array:
    """All that is predicted for each row, over (row, entry)."""
    found, parts = predicted(fit, rows, groups, dict(functions)), [np.zeros((len(rows), 0))]
    for name, values in found.estimate.items():
        if (axis := cast(Prediction, found.quantities.derived[str(name)]).row_axis) is not None:
            parts.append(np.moveaxis(values.to_numpy(), axis, 0).reshape(len(rows), -1))
    return np.hstack(parts)


@np.errstate(all="ignore")
def _either_side(
    predictions: Callable[[pd.DataFrame], Array], rows: pd.DataFrame, x: str, seen: Array
) -> Array:
    """Values of x around each row's own, so close that the predictions are straight between."""
    values = rows[x].to_numpy(float)
    # A transform may be undefined beyond the data, as a spline is, or at zero, as a log is.
    least, most = np.fmin(values, seen.min()), np.fmax(values, seen.max())
    steps = _STEP * np.fmin(seen.std(), np.abs(values) if seen.min() > 0 else np.inf + values)
    moves = np.outer([1, 1 / _SHRINKAGE], [-1, 1])[:, :, None]
    for _ in range(_MOST_SHRINKS):
        ends = np.clip(values + moves * steps, least, most)
        heights = predictions(_with_values(rows, x, *np.concatenate(ends)))
        heights, widths = heights.reshape(2, 2, len(rows), -1), np.diff(ends, axis=1)[:, 0, :, None]
        wide, narrow = np.diff(heights, axis=1)[:, 0] / widths
        rounding = tol.LAST_DIGITS * np.abs(heights[0, 0]) / widths[1]
        allowed = _SETTLED * (np.abs(narrow) + np.median(np.abs(narrow), axis=0)) + rounding
        if not (is_curved := np.any(np.abs(wide - narrow) > allowed, axis=1)).any():
            return ends[0]
        steps = np.where(is_curved, steps / _SHRINKAGE, steps)
    raise ModelError(
        f"The prediction jumps or is infinitely steep at {x} = {values[is_curved][0]:g}, so it has "
        f'no slope there. Take the slope at other values, as in `at={{"{x}": '
        f"{np.mean(seen):.3g}}}`."
    )
