"""`simulate`: new data from a fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.arguments import Seed, check_count, resolve_seed
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.execution import check_memory
from likelihoodlab.models.levels import decoded
from likelihoodlab.predictions.predict import levels_of
from likelihoodlab.progress import shows_progress
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.resampling.schemes import repeated
from likelihoodlab.uncertainty.residuals import labelled_rows

_BYTES_AN_ENTRY = 40.0


@shows_progress("Simulating")
@np.errstate(all="ignore")
def simulate(fit: Fit, *, draws: int = 1, random_seed: Seed = None) -> xr.Dataset:
    """New data sets from the model at its estimate, with the covariates that were fitted.

    Latent variables are drawn afresh, so each data set has new groups. Censored data are censored
    again, and the first values of an observed series are kept, as in a parametric bootstrap.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    draws : int
        The number of data sets.
    random_seed : int or Generator, optional
        By default each call gives new data.

    Returns
    -------
    xarray.Dataset
        Each observed variable with its own name, dims and coords, behind the dim `draw`. A missing
        row is NaN or absent. Censored data of a model object have `<name>_lower` and
        `<name>_upper`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.simulate(ll.fit(ll.Poisson(), [3, 1, 2, 2]), draws=5, random_seed=1)["y"].shape
    (5, 4)
    """
    require_maximum(fit, "`simulate`")
    check_count("draws", draws, 1)
    likelihood, rows = fit.likelihood, fit.layout.rows
    check_memory(f"`draws={draws}`", _BYTES_AN_ENTRY * draws * likelihood.observed.weights.sum())
    rng = stream("simulated data", resolve_seed(random_seed))
    batch = likelihood.predictive.simulate(fit.typical_x, rng, draws).observed
    arrays = {k: np.broadcast_to(v, (draws, *v.shape[1:])) for k, v in batch.arrays().items()}
    if likelihood.observed.weights.max() > 1:
        index = np.broadcast_to(repeated(batch.weights), (draws, fit.n_obs))
        arrays, rows = {k: np.take_along_axis(v, index, 1) for k, v in arrays.items()}, None
    elif likelihood.model is not None:
        # The rows that were omitted from the fit are not simulated.
        is_used = ~np.isnan(likelihood.observed.arrays()["y"][0])
        rows = pd.RangeIndex(len(is_used)) if rows is None else rows
        rows = rows if arrays["y"].shape[1] == len(rows) else rows[is_used]
    dims = dict(likelihood.graph.dims)
    if likelihood.model is not None:
        name, kept = fit.quantities.origin.response, ["y_lower", "y_upper"]
        arrays = {name + k[1:]: arrays[k] for k in (kept if kept[0] in arrays else ["y"])}
        dims = dict.fromkeys(arrays, ("row",))
    layout = fit.layout.with_shapes({name: array.shape[1:] for name, array in arrays.items()})
    layout = replace(layout, dims=dims, coords=likelihood.graph.coords, covariates={})
    flat = np.hstack([array.reshape(draws, -1) for array in arrays.values()])
    found = layout.dataset(flat[:, None], before={"draw": np.arange(draws)})
    family = getattr(likelihood.model, "inner", likelihood.model)
    levels = getattr(family, "outcomes", ()) or levels_of(fit)
    for variable, array in found.items():
        values = decoded(array.values, levels)
        is_whole = (
            likelihood.observed.is_discrete and values.dtype == float and np.all(values % 1 == 0)
        )
        found[variable] = array.copy(data=values.astype(int) if is_whole else values)
    return labelled_rows(found, likelihood.graph.coords, rows, axis=1)
