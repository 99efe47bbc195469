"""`standard_error` and `covariance`, for every kind of result."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.arguments import check_choice
from likelihoodlab.errors import ModelError, warn
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.lazy import for_each_chunk
from likelihoodlab.estimation.results import Result
from likelihoodlab.progress import shows_progress
from likelihoodlab.uncertainty.delta_method import asymptotic_covariance
from likelihoodlab.uncertainty.reporting import Uncertainty, named
from likelihoodlab.uncertainty.resampling.jackknife import Jackknife, jackknife
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap
from likelihoodlab.uncertainty.textbook import textbook_errors
from likelihoodlab.uncertainty.units import row_labels

OF_ESTIMATES = ("textbook", "normal_theory", "jackknife")


@for_each_chunk
@shows_progress("Finding errors")
def standard_error(
    result: Result,
    *,
    method: str | None = None,
    clusters: Any = None,
    var_names: str | Iterable[str] | None = None,
) -> xr.Dataset:
    """The standard error of each quantity, shaped like the estimate.

    An error that theory does not support is NaN. The reason is in `attrs["note"]`, and is raised
    as a `FitWarning`.

    Parameters
    ----------
    result : Fit, Estimate, Bootstrap or Jackknife
    method : str, optional
        For a fit: the "observed" (the default) or "expected" Fisher information (the default at a
        corner), the outer product of the rows' scores, "opg", or the "sandwich" or "jackknife",
        which stay valid if the model is wrong. After REML, the default has Kenward and Roger's
        adjustment where that matters, and "observed" leaves it out.
        For an estimate: "textbook" (the default), "normal_theory", which
        assumes normal data, or "jackknife". A bootstrap or a jackknife takes none.
    clusters : array-like, optional
        A label for each row, to allow any dependence within a cluster. The default is then the
        "jackknife". The "sandwich" has no small-sample factor, and needs some tens of clusters.
    var_names : str or list of str, optional
        Variables, any deterministics, or single entries such as "beta[age]".

    Returns
    -------
    xarray.Dataset

    References
    ----------
    Efron and Hinkley (1978), Biometrika 65, 457, for observed against expected information.
    White (1982), Econometrica 50, 1, for the sandwich.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [0.5, 1.5, 4.0, 2.0])
    >>> round(float(ll.standard_error(fit)["lam"]), 6)
    0.25
    """
    require(result, Result, "`standard_error`")
    result = result.select(var_names)
    return errors_of(result, method, clusters).labelled(result.layout)


def errors_of(result: Result, method: str | None = None, clusters: Any = None) -> Uncertainty:
    if isinstance(result, Fit):
        return asymptotic_covariance(result, method, clusters).errors
    if isinstance(result, Estimate):
        return _of_estimate(result, method, clusters)
    if method is not None or clusters is not None:
        raise ModelError(
            "Replicates have only one standard error. Give `method` and `clusters` to `bootstrap`."
        )
    return cast(Bootstrap | Jackknife, result).errors


def _method_for_estimate(method: str | None, clusters: Any) -> str:
    method = method or ("textbook" if clusters is None else "jackknife")
    check_choice("method", method, OF_ESTIMATES)
    if clusters is not None and method != "jackknife":
        raise ModelError('For an estimate, `clusters` applies only to `method="jackknife"`.')
    return method


def _of_estimate(result: Estimate, method: str | None, clusters: Any) -> Uncertainty:
    if (method := _method_for_estimate(method, clusters)) == "jackknife":
        if not result.layout.series.ndim:
            return jackknife(result, clusters=clusters).errors
        return _jackknife_of_each(result, clusters)
    index = np.where(result.present, np.arange(result.present.shape[1]), -1)
    errors = textbook_errors(result, index, assume_normal=method == "normal_theory")
    if not (missing := np.isnan(errors)).any():
        return Uncertainty.by(method, errors)
    note = f"{named(result.layout, missing)}: theory gives no error here. Use a bootstrap."
    return Uncertainty.by(method, errors, [note])


def _jackknife_of_each(result: Estimate, clusters: Any) -> Uncertainty:
    codes = None if clusters is None else row_labels(result, clusters, "clusters")
    errors, freedom = np.full(result.values.shape, np.nan), np.full(len(result.values), np.inf)
    notes: list[str] = []
    for i in np.flatnonzero(result.has_estimate).tolist():
        found = Jackknife.of(result.take([i]), codes).errors
        errors[i], notes = found.values[0], notes + found.notes
        freedom[i] = np.inf if found.freedom is None else found.freedom[0]
    return Uncertainty.by("jackknife", errors, notes)._replace(freedom=freedom)


@for_each_chunk
@shows_progress("Finding errors")
def covariance(
    result: Result,
    *,
    method: str | None = None,
    clusters: Any = None,
    var_names: str | Iterable[str] | None = None,
) -> xr.DataArray:
    """The covariance of all the entries, over the dims `rows` and `columns`.

    Parameters
    ----------
    result : Fit, Estimate, Bootstrap or Jackknife
    method, clusters, var_names : optional
        As for `standard_error`.

    Returns
    -------
    xarray.DataArray

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(), [4.0, 6.0])
    >>> round(float(ll.covariance(fit).sel(rows="mu", columns="mu")), 6)
    0.5
    """
    require(result, Result, "`covariance`")
    matrix, notes = covariance_of(result.select(var_names), method, clusters)
    warn(notes)
    return matrix


def covariance_of(
    result: Result, method: str | None = None, clusters: Any = None
) -> tuple[xr.DataArray, list[str]]:
    if isinstance(result, Estimate) and _method_for_estimate(method, clusters) == "jackknife":
        result, method, clusters = jackknife(result, clusters=clusters), None, None
    if isinstance(result, Fit):
        found = asymptotic_covariance(result, method, clusters)
        errors, matrix = found.errors, found.matrix
    else:
        errors = errors_of(result, method, clusters)
        if isinstance(result, Jackknife):
            matrix = result.covariance_factor.matrix
        elif isinstance(result, Bootstrap):
            usable = np.where(np.isfinite(errors.values), result.values, np.nan)
            matrix = np.array([pd.DataFrame(series).cov() for series in usable.swapaxes(0, 1)])
        else:
            matrix = np.full((*errors.values.shape, result.layout.size), np.nan)
        matrix = np.where(np.eye(result.layout.size), errors.values[:, :, None] ** 2, matrix)
    result.layout.require_unused(["rows", "columns"])
    series, labels = result.layout.series, result.layout.labels
    attrs = {"method": errors.methods[0]} | (
        {"note": " ".join(errors.notes)} if errors.notes else {}
    )
    labelled = xr.DataArray(
        matrix.reshape(*series.shape, len(labels), len(labels)),
        {**series.coords, "rows": labels, "columns": labels},
        (*series.dims, "rows", "columns"),
        "covariance",
        attrs,
    )
    return labelled, errors.notes
