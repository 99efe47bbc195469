"""`forecast`: the next values of a time series."""

from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.arguments import Seed, check_count, resolve_seed
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.execution import check_memory
from likelihoodlab.models.data.covariates import as_frame
from likelihoodlab.predictions.conditioned_rows import ConditionedRows, processes_of
from likelihoodlab.predictions.predictive_draws import normal_deviates, predictive_limits
from likelihoodlab.progress import shows_progress
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.intervals import tail_areas

# The paths that a mean is taken over, and the bytes that the draws of one step take.
_PATHS, _BYTES_A_STEP = 2**13, 1e6


@shows_progress("Forecasting")
@np.errstate(all="ignore")
def forecast(
    fit: Fit,
    new_data: Any = None,
    *,
    steps: int | None = None,
    ci_prob: float = 0.95,
    alternative: str | tuple[float, float] = "two-sided",
    random_seed: Seed = 0,
) -> xr.Dataset:
    """The mean of each of the next observations of a series, and an interval that will hold it.

    The series may be observed, as a `pm.AR`, a random walk or a `pm.GARCH11`. Or the observations
    may depend on latent autoregressions and random walks. The mean is that at the estimate. The
    limits also allow for the errors of the estimates, by averaging over values of the parameters in
    proportion to their likelihood.

    Parameters
    ----------
    fit : Fit
        Of a PyMC model with one observed variable.
    new_data : DataFrame, Dataset or dict, optional
        The value at each step of any covariates, which the model must hold as `pm.Data`.
    steps : int, optional
        How far ahead to go. The default is one step, or one for each row of `new_data`.
    ci_prob, alternative : optional
        As for `interval`. The level holds for each step by itself.
    random_seed : int or Generator
        The default is fixed, so the same call gives the same answer.

    Returns
    -------
    xarray.Dataset
        `mean` over `step`, which counts from 1, and `observation` over `step` and `ci_bound`.

    Examples
    --------
    >>> import likelihoodlab as ll, pymc as pm
    >>> with pm.Model():
    ...     y = pm.GaussianRandomWalk(
    ...         "y", pm.Flat("drift"), pm.HalfFlat("sigma"), init_dist=pm.Normal.dist(0, 10),
    ...         observed=[0.0, 1.5, 1.8, 3.4, 3.7, 5.2, 6.0],
    ...     )
    ...     fit = ll.fit()
    >>> ll.forecast(fit, steps=2)["mean"].values.round(4).tolist()
    [7.0, 8.0]
    """
    require_maximum(fit, "`forecast`")
    if steps is None:
        steps = 1 if new_data is None else len(as_frame(new_data, "new_data"))
    check_count("steps", steps, 1)
    check_memory(f"`steps={steps}`", _BYTES_A_STEP * steps)
    tails, seed = tail_areas(ci_prob, alternative), resolve_seed(random_seed)
    if not processes_of(fit):
        raise ModelError(
            "`forecast` needs a PyMC model with a `pm.AR`, a `pm.GARCH11` or a random walk of one "
            "variable, which is latent or has no missing values. For a trend, use "
            "`prediction_interval` with the times as covariates."
        )
    rows = ConditionedRows(fit, new_data, {"distribution"}, steps)
    paths = normal_deviates(_PATHS, rows.n_deviates, stream("paths", seed))
    mean = np.mean(rows.distribution(fit.typical_x, paths).mean(), axis=0)
    limits = predictive_limits(fit, rows, tails, seed)
    [observed] = fit.likelihood.graph.observed
    axes = dict(list(fit.layout.axes(observed.name, observed.data.shape).items())[: mean.ndim - 1])
    axes["step"] = 1 + np.arange(steps)
    attrs = {"method": "simulated", "ci_prob": ci_prob, "tails": tails, "random_seed": seed}
    variables = {"mean": (list(axes), mean), "observation": ([*axes, "ci_bound"], limits)}
    return xr.Dataset(variables, axes | {"ci_bound": ["lower", "upper"]}, attrs)
