"""The log-likelihood, the scores and the information of a fit, at any parameter values."""

from collections.abc import Mapping
from typing import Any, Literal, overload

import numpy as np
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.maximise import coordinates_of
from likelihoodlab.solvers import Diagnosis, whiten
from likelihoodlab.uncertainty.information import expected_information


@overload
def log_likelihood(
    fit: Fit, *, at: Mapping[str, Any] | None = None, pointwise: Literal[False] = False
) -> float: ...
@overload
def log_likelihood(
    fit: Fit, *, at: Mapping[str, Any] | None = None, pointwise: Literal[True]
) -> xr.Dataset: ...
def log_likelihood(
    fit: Fit, *, at: Mapping[str, Any] | None = None, pointwise: bool = False
) -> float | xr.Dataset:
    """The log-likelihood at some parameter values. Those left out of `at` keep their estimates.

    With `pointwise=True` it is a Dataset with the log density of each row, and NaN for a missing
    one. A row of a frequency table is not multiplied by its count.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    at : dict, optional
        Parameter values by name. Those left out keep their estimates.
    pointwise : bool

    Returns
    -------
    float or xarray.Dataset

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [0.5, 1.5, 4.0])
    >>> ll.log_likelihood(fit, at={"lam": 1.0})
    -6.0
    """
    x = _point(fit, at, "`log_likelihood`")
    return by_row(fit, fit.problem.terms(x)) if pointwise else float(fit.problem.values(x)[0][0])


def score(fit: Fit, *, at: Mapping[str, Any] | None = None) -> xr.DataArray:
    """The gradient of each row's log density, on the user's scale, over `row` and `parameter`.

    A simplex is described by all but its last entry. Integers have no score.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    at : dict, optional
        Parameter values by name. Those left out keep their estimates.

    Returns
    -------
    xarray.DataArray

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [0.5, 1.5, 4.0])
    >>> ll.score(fit, at={"lam": 1.0}).sel(parameter="lam").values.tolist()
    [0.5, -0.5, -3.0]
    """
    x = _point(fit, at, "`score`")
    labels, inverse, _ = _to_users_scale(fit, x[0])
    used = np.flatnonzero(fit.likelihood.weights[0])
    return xr.DataArray(
        fit.problem.scores(x)[0][used] @ inverse, {"row": used, "parameter": labels}, name="score"
    )


@np.errstate(all="ignore")
def information(
    fit: Fit, *, at: Mapping[str, Any] | None = None, method: str = "observed"
) -> xr.DataArray:
    """The whole sample's information on the user's scale, over `rows` and `columns`.

    `method` is "observed" (minus the Hessian), "expected" or "opg" (the rows' squared scores).

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    at : dict, optional
        Parameter values by name. Those left out keep their estimates.
    method : {"observed", "expected", "opg"}

    Returns
    -------
    xarray.DataArray

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [0.5, 1.5, 4.0])
    >>> round(float(ll.information(fit, at={"lam": 2.0})[0, 0]), 6)
    0.75
    """
    check_choice("method", method, ["observed", "expected", "opg"])
    x = _point(fit, at, "`information`")
    labels, inverse, curvature = _to_users_scale(fit, x[0])
    gradient, hessian, matrix = (
        part[0] for part in fit.problem.derivatives(x, fit.problem.axes(1))
    )
    if method == "observed":
        matrix = np.tensordot(gradient @ inverse, curvature, 1) - hessian
    if method == "expected":
        factor = whiten(fit.problem, x, outer=1.0).factor[0]
        kinked = fit.solution.has(Diagnosis.KINK, Diagnosis.BETWEEN_KINKS)[0]
        matrix = expected_information(fit.likelihood, x[0], factor, kinked)
        inverse = np.linalg.pinv(factor, rcond=0) @ inverse
    coords = {"rows": labels, "columns": labels}
    return xr.DataArray(
        inverse.T @ matrix @ inverse, coords, name="information", attrs={"method": method}
    )


def _point(fit: Fit, at: Mapping[str, Any] | None, action: str) -> Array:
    require(fit, Fit, action)
    fit.layout.require_one_series(action)
    if at is None:
        return fit.solution.finite_x
    given = coordinates_of(fit.likelihood, at, "at")
    if np.isnan(given).any() and not fit.solution.has_maximum[0]:
        raise ModelError("This fit has no estimate, so `at` must give every parameter.")
    return fit.problem.space.confine(np.where(np.isnan(given), fit.solution.finite_x, given))


def _to_users_scale(fit: Fit, x: Array) -> tuple[list[str], Array, Array]:
    """Independent entries, the coordinates' slopes in them, and their own curvatures."""
    parameters = fit.likelihood.parameters
    slopes, curvature = parameters.derivatives(x)
    kept: list[int] = []
    units = slopes / np.fmax(np.abs(slopes).max(axis=0), tol.TINY)
    for k in range(len(slopes)):
        if np.linalg.matrix_rank(units[[*kept, k]], tol=tol.ILL_CONDITIONED) > len(kept):
            kept.append(k)
    labels = fit.quantities.select(parameters.blocks).layout.labels
    inverse = np.zeros((len(x), len(kept)))
    smooth = ~parameters.space.integer
    inverse[smooth] = np.linalg.inv(slopes[kept][:, smooth])
    return [labels[k] for k in kept], inverse, curvature[kept]


def by_row(fit: Fit, values: Array) -> xr.Dataset:
    """Label values over (series, row), with a variable for each group of rows."""
    likelihood, arrays, dims = fit.likelihood, {}, {}
    values = np.where(likelihood.weights > 0, values, np.nan)
    for group in likelihood.rows.groups:
        name = "+".join(group.names) if likelihood.model is None else "y"
        full = np.full((len(values), group.length), np.nan)
        full[:, group.positions] = values[:, group.rows]
        arrays[name] = full[:, : likelihood.observed.n_given + group.length - len(group.rows)]
        dims[name] = (group.dim,)
    return fit.layout.labelling(arrays, dims)
