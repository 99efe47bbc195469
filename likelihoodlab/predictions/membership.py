"""`membership`: which component of a mixture each row came from."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from likelihoodlab.alignment import in_order, labels_of
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.layout import plain_labels
from likelihoodlab.inputs import refuse
from likelihoodlab.models.data.covariates import as_frame, has_row_labels
from likelihoodlab.models.data.data_input import read_bounds
from likelihoodlab.models.data.observations import Intervals
from likelihoodlab.models.families.multivariate import read_table
from likelihoodlab.models.family import Family
from likelihoodlab.predictions.predict import fitted_distribution


@np.errstate(all="ignore")
def membership(fit: Fit, data: Any = None, *, covariates: Any = None) -> xr.DataArray:
    """The probability that each row came from each component, by Bayes' rule at the estimate.

    Parameters
    ----------
    fit : Fit
        Of a `Mixture`, or of a PyMC model that observes one mixture of univariate distributions.
    data : array-like, DataFrame or Intervals, optional
        New rows, in the form of the fitted ones. The default is the rows that were fitted.
    covariates : DataFrame, Dataset or dict, optional
        Those of the new rows, if the mixture has formulas.

    Returns
    -------
    xarray.DataArray
        Over `row` and `component`. `.argmax("component")` gives each row's likeliest component.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Mixture([ll.Normal(0, 1), ll.Normal(4, 1)]), [-0.5, 0.5, 3.5, 4.5])
    >>> ll.membership(fit, [2.0]).values.round(3).tolist()
    [[0.5, 0.5]]
    """
    require_maximum(fit, "`membership`")
    if not fit.likelihood.theory.has_components or (fit.latent and not fit.likelihood.declared):
        raise ModelError(
            "`membership` needs the fit of a mixture. For latent states, use `latent_values`."
        )
    if data is None and covariates is not None:
        raise ModelError("`covariates` belong to new rows. Give their `data` too.")
    if fit.likelihood.parts.multivariate:
        fitted = fit.quantities.origin.frame
        assert fitted is not None
        table = fitted if data is None else read_table(data, "raise", list(fitted.columns))
        parts, labels = fit.distribution.weighted_parts, table.index
        logs = [np.log(weight) + part.logpdf(table.to_numpy()) for weight, part in parts]
    else:
        lower, upper, labels, parts = _univariate(fit, data, covariates)
        logs = [np.log(weight) + _log_probability(part, lower, upper) for weight, part in parts]
    joint = np.column_stack(np.broadcast_arrays(*logs))
    refuse(
        ~np.isfinite(joint.max(axis=1)),
        np.nan,
        "data",
        "missing, or impossible in every component",
        "Drop those rows.",
    )
    rows = plain_labels(labels) if labels is not None and labels.is_unique else range(len(joint))
    coords = {"row": rows, "component": range(len(parts))}
    return xr.DataArray(special.softmax(joint, axis=1), coords, list(coords), "membership")


def _univariate(
    fit: Fit, data: Any, covariates: Any
) -> tuple[Array, Array, pd.Index | None, list[tuple[Any, Family]]]:
    """The ends of each row's interval, the rows' labels, and the components at those rows."""
    observed = fit.likelihood.observed
    if data is None:
        used, labels = observed.weights[0] > 0, fit.layout.rows
        lower, upper = observed.recorded()[used, :2].T
        if fit.likelihood.model is not None:
            labels = (pd.RangeIndex(observed.n_given) if labels is None else labels)[
                used[: observed.n_given]
            ]
        return lower, upper, labels, fitted_distribution(fit).weighted_parts
    [lower], [upper], _ = read_bounds(data, None)
    labels = labels_of(data.lower if isinstance(data, Intervals) else data)
    frame = (
        pd.DataFrame(index=range(len(lower)))
        if covariates is None
        else as_frame(covariates, "covariates")
    )
    frame = in_order(frame, labels, "covariates") if has_row_labels(covariates) else frame
    if len(frame) != len(lower):
        raise DataError(
            f"`covariates` has {len(frame)} rows, but `data` has {len(lower)}. Give one for each."
        )
    return lower, upper, labels, fitted_distribution(fit, frame).weighted_parts


def _log_probability(part: Family, lower: Array, upper: Array) -> Array:
    """The log density of an exact value, and the log probability of an interval."""
    if np.array_equal(lower, upper, equal_nan=True):
        return np.asarray(part.logpdf(lower))
    beyond, below = part.evaluate("logsf", lower), part.evaluate("logcdf", upper)
    from_above = beyond + np.log(-np.expm1(part.evaluate("logsf", upper) - beyond))
    from_below = below + np.log(-np.expm1(part.evaluate("logcdf", lower) - below))
    between = np.nan_to_num(
        np.where(beyond < below, from_above, from_below), nan=-np.inf, neginf=-np.inf
    )
    return np.where(lower == upper, part.logpdf(lower), between)
