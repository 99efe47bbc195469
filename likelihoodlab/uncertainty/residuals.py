"""Randomised quantile residuals, for any model that has a CDF."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, resolve_seed
from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.sampling_distributions import chi2_sf
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.resampling.schemes import repeated

# The level of the test that a likelihood's potentials pull the fit away from its observed rows.
_PULL_LEVEL = 0.01


@np.errstate(all="ignore")
def uniform_residuals(
    batch: Likelihood, x: Array, rng: np.random.Generator, *, from_above: bool = False
) -> Array:
    """The CDF at each observation, over (data set, observation), with a table expanded.

    A count or a censored value stands for an interval, and gets a random place within it.
    """
    index = repeated(batch.observed.weights)
    area = partial(batch.predictive.sf, x) if from_above else batch.predictive.cdf_at(x)
    low, high = (np.take_along_axis(area(end), index, axis=1) for end in batch.observed.brackets())
    return np.clip(low + (high - low) * rng.random(low.shape), tol.TINY, np.nextafter(1, 0))


def normal_residuals(fit: Fit, seed: int) -> Array:
    """Each from its nearer tail, where the area keeps its digits."""
    below, above = (
        uniform_residuals(
            fit.likelihood, fit.solution.finite_x, stream("residuals", seed), from_above=side
        )
        for side in (False, True)
    )

    return np.where(below < 0.5, ndtri(below), -ndtri(above))


@np.errstate(all="ignore")
def require_whole_distribution(fit: Fit, action: str) -> None:
    """Refuse observed rows that a potential shows to be a selection, as deaths are of lives.

    They do not follow their own distribution even if the model is right. Their scores then have a
    mean other than zero, unlike those beside the potential of a separate measurement.
    """
    likelihood = fit.likelihood
    graph, names = likelihood.graph, {one.name for one in likelihood.graph.observed}
    if not names or not (potentials := graph.terms[len(names) :]):
        return
    groups = [group for group in likelihood.rows.groups if names.intersection(group.names)]
    if not graph.latents and all(names.issuperset(group.names) for group in groups):
        scores = finite(fit.influences[np.concatenate([group.rows for group in groups])])
        scores = finite(scores / np.linalg.norm(scores, axis=0))
        slopes, _, rank, _ = np.linalg.lstsq(scores, np.ones(len(scores)), tol.RANK)
        if not chi2_sf(np.sum(scores @ slopes), int(rank)) < _PULL_LEVEL:
            return
    raise ModelError(
        f"{action} compares the observed rows with their own distribution, but the potential "
        f"{potentials[0].name!r} changes that, as one for censored or truncated rows does. Write "
        "all the rows as one observed variable, with `pm.Censored` or `pm.Truncated`."
    )


def residuals(fit: Fit, *, random_seed: Seed = 0) -> xr.Dataset:
    """Randomised quantile residuals (Dunn and Smyth 1996), standard normal if the model is right.

    They need a CDF. Only counts and censored values use the random numbers. A frequency table gets
    one residual for each observation. None is beyond ±37.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    random_seed : int or Generator
        The default is fixed, so the same call gives the same answer.

    Returns
    -------
    xarray.Dataset
        A variable for each observed one, under the labels of its rows. A row that was left out is
        NaN or absent.

    References
    ----------
    Dunn and Smyth (1996), Journal of Computational and Graphical Statistics 5, 236.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(), [4.0, 6.0])
    >>> ll.residuals(fit)["y"].values.round(6).tolist()
    [-1.0, 1.0]
    """
    require_maximum(fit, "`residuals`")
    require_whole_distribution(fit, "`residuals`")
    likelihood, rows = fit.likelihood, fit.layout.rows
    values = normal_residuals(fit, resolve_seed(random_seed))
    if (weights := likelihood.observed.weights).max() > 1:
        found = fit.layout.labelling({"y": values}, {})
        rows = None if rows is None else rows[repeated(weights)[0]]
    else:
        arrays, first = {}, 0
        for name in [one.name for one in likelihood.graph.observed] or ["y"]:
            arrays[name] = likelihood.observed.arrays()[name].astype(float)
            seen = ~np.isnan(arrays[name])
            arrays[name][seen] = values[0, first : (first := first + seen.sum())]
        found = fit.layout.labelling(arrays, likelihood.graph.dims)
    return labelled_rows(found, likelihood.graph.coords, rows)


def labelled_rows(
    found: xr.Dataset, coords: Any, rows: pd.Index | None, axis: int = 0
) -> xr.Dataset:
    """Each variable has its rows along this axis."""
    for dim in {str(one.dims[axis]) for one in found.values() if one.ndim > axis}:
        if (labels := coords.get(dim) if rows is None else rows) is not None:
            found = _with_index(found, dim, labels)
    return found


def _with_index(found: xr.Dataset, dim: str, labels: Any) -> xr.Dataset:
    """With the user's own kind of index along the rows, so that a series of them joins the data."""
    index = labels if isinstance(labels, pd.Index) else pd.Index(list(labels))
    if not isinstance(index, pd.MultiIndex):
        return found.assign_coords({dim: index.rename(dim)})
    index = index.set_names([None if name in found.variables else name for name in index.names])
    return found.drop_vars(dim).assign_coords(xr.Coordinates.from_pandas_multiindex(index, dim))
