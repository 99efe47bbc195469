"""`prediction_interval`: where a new observation will fall, allowing for the parameters' errors."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.execution import check_draws
from likelihoodlab.predictions.predict import new_rows, predict
from likelihoodlab.predictions.rows import NewRows
from likelihoodlab.progress import shows_progress
from likelihoodlab.uncertainty.intervals import tail_areas
from likelihoodlab.uncertainty.linear_model import residual_freedom, variance_inflation
from likelihoodlab.uncertainty.reporting import Uncertainty
from likelihoodlab.uncertainty.resampling.bootstrap import bootstrap
from likelihoodlab.uncertainty.standard_errors import errors_of

# Each refit meets new observations at this many quantiles, which differ from one refit to the next.
_QUANTILES_EACH, _SETS = 50, 19


@shows_progress("Predicting")
@np.errstate(all="ignore")
def prediction_interval(
    fit: Fit,
    new_data: Any = None,
    *,
    ci_prob: float = 0.95,
    alternative: str | tuple[float, float] = "two-sided",
    draws: int = 999,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """An interval that holds one new observation of each row with probability `ci_prob`.

    It is exact in a normal linear model. Otherwise it takes quantiles of the fitted distribution,
    at levels that a bootstrap calibrates for the error of the estimates. In a hierarchical model
    the observation comes from a new group. Limits for counts are counts, and so hold at least that
    probability.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    new_data : DataFrame, Dataset or dict, optional
        As for `predict`.
    ci_prob, alternative : optional
        As for `interval`.
    draws, random_seed : int
        For the bootstrap. The default seed is fixed, so the same call gives the same answer.
    progressbar : bool
        Whether to show progress if the work takes more than a second.

    Returns
    -------
    xarray.Dataset
        The variable `observation`, over `row` and `ci_bound`.

    References
    ----------
    Lawless and Fredette (2005), Biometrika 92, 529.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(mu="~ x"), [1.0, 2.1, 2.9, 4.2], covariates={"x": [1, 2, 3, 4]})
    >>> ll.prediction_interval(fit, {"x": [5]})["observation"].values.round(2).tolist()
    [[4.16, 6.14]]
    """
    require_maximum(fit, "`prediction_interval`")
    check_draws(draws, 19)
    tails, groups = tail_areas(ci_prob, alternative), "average" if fit.latent else None
    rows = new_rows(fit, new_data, groups, {"distribution"})
    means = predict(
        fit, new_data, groups=groups, observation=lambda distribution: distribution.mean()
    )
    fitted = rows.evaluator(["distribution"])(_values(fit, fit.solution.finite_x), True)[
        "distribution"
    ]
    if (freedom := residual_freedom(fit)) is not None and fit.is_regular[0]:
        variance = (fitted.variance() + errors_of(means).values[0] ** 2) * variance_inflation(fit)
        t = [-1, 1] * stats.t.isf(tails, freedom)
        method, limits = "exact", means.values[0, :, None] + t * np.sqrt(variance)[:, None]
    else:
        scheme = "nonparametric" if fit.likelihood.predictive.why_not_simulated else "parametric"
        options = {"draws": draws, "random_seed": resolve_seed(random_seed)}
        plain = fit.select(fit.likelihood.parameters.blocks)
        x = bootstrap(plain, method=scheme, progressbar=progressbar, **options).refits.arrays
        method, limits = "calibrated", _calibrated(fit, rows, fitted, x["finite_x"][:, 0], tails)
    about = {"observation": "The observation is from a new group."} if fit.latent else {}
    layout = replace(means.layout, descriptions=about)
    return Uncertainty.by(method, limits[None]).labelled(layout, ci_prob=ci_prob, tails=tails)


def _values(fit: Fit, x: Array) -> dict[str, Array]:
    return fit.likelihood.parameters.values(x)


def _calibrated(fit: Fit, rows: NewRows, fitted: Any, x: Array, tails: Array) -> Array:
    """The fitted quantiles at the levels which the refits' own CDFs give to new observations."""
    x, areas = x[np.isfinite(x).all(axis=1)], []
    # Equal shares of the refits meet interleaved grids of quantiles.
    count = _QUANTILES_EACH * _SETS
    quantiles = fitted.quantile((np.arange(count)[:, None] + 0.5) / count)
    for k, some in enumerate(np.array_split(x, _SETS)):
        y = quantiles[k::_SETS, None]
        refits = rows.evaluator(["distribution"])(_values(fit, some), False)["distribution"]
        both = refits.cdf(y), refits.sf(y - fitted.support.whole)
        areas.append(np.reshape(both, (2, -1, len(rows.frame))))
    pairs = zip(np.concatenate(areas, axis=1), tails, strict=True)
    lower, upper = (np.fmax(np.nanquantile(a, t, axis=0), tol.TINY) * (t > 0) for a, t in pairs)
    least = np.maximum(fitted.quantile(lower), fitted.support.lower)
    return np.column_stack([least, fitted.evaluate("isf", upper)])
