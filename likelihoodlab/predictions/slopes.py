"""`slopes`: the derivative of a prediction in one covariate, averaged over the others."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.arguments import check_choice
from likelihoodlab.errors import ModelError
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

# The step of the central difference, as a share of the covariate's spread.
_STEP = 1e-4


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
    if x in levels_of_factors(fit, fitted.frame):
        raise ModelError(
            f"{x!r} enters the model by its levels, so it has no slope. Compare those with "
            f'`contrasts(marginal_means(fit, "{x}"), "{x}")`.'
        )
    grid, seen = Grid.of(fit, None, by, at, average, chosen), fitted.frame[x].to_numpy(float)
    values = grid.rows[x].to_numpy(float)
    # A transform may be undefined beyond the data, as a spline is, or at zero, as a log is.
    sizes = np.fmin(seen.std(), np.abs(values)) if seen.min() > 0 else seen.std()
    least, most = np.fmin(values, seen.min()), np.fmax(values, seen.max())
    behind, ahead = (np.clip(values + side * _STEP * sizes, least, most) for side in (-1, 1))
    rows = pd.concat([grid.rows.assign(**{x: end}) for end in (behind, ahead)], ignore_index=True)
    weights = grid.weights / (ahead - behind)

    def differenced(prediction: Prediction) -> Computed:
        found = grid.sums(prediction, np.hstack([-weights, weights]))
        found.null_value = 0.0
        return found

    found = predicted(result, rows, groups, chosen, differenced)
    return grid.described(found, f"The slopes in {x} are taken")
