"""Randomised quantile residuals, for any model that has a CDF."""

import numpy as np
import xarray as xr
from scipy.special import ndtri

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.resampling.schemes import repeated


@np.errstate(all="ignore")
def uniform_residuals(
    batch: Likelihood, x: Array, rng: np.random.Generator, *, from_above: bool = False
) -> Array:
    """The CDF at each observation, over (data set, observation), with a table expanded.

    A count or a censored value stands for an interval, and gets a random place within it.
    """
    index = repeated(batch.observed.weights)
    area = batch.predictive.sf if from_above else batch.predictive.cdf
    low, high = (
        np.take_along_axis(area(x, end), index, axis=1) for end in batch.observed.brackets()
    )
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
        A variable for each observed one.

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
    likelihood = fit.likelihood
    values = normal_residuals(fit, resolve_seed(random_seed))
    if likelihood.observed.weights.max() > 1:
        return fit.layout.labelling({"y": values}, {})
    arrays, first = {}, 0
    for name in [one.name for one in likelihood.graph.observed] or ["y"]:
        arrays[name] = likelihood.observed.arrays()[name].astype(float)
        seen = ~np.isnan(arrays[name])
        arrays[name][seen] = values[0, first : (first := first + seen.sum())]
    return fit.layout.labelling(arrays, likelihood.graph.dims)
