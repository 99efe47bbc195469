"""Profile curves for single quantities, and joint regions for two."""

from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_count, check_probability
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError, warn
from likelihoodlab.estimation.checks import require, require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.restriction import Restriction
from likelihoodlab.execution import check_memory
from likelihoodlab.progress import shows_progress
from likelihoodlab.sampling_distributions import chi2_ppf
from likelihoodlab.uncertainty.profiles.ends import Profile
from likelihoodlab.uncertainty.profiles.profile_intervals import SIDES

# Curves run this much further in root deviance than the cut-off.
_BEYOND = 0.8


@np.errstate(all="ignore")
@shows_progress("Profiling")
def profile(
    fit: Fit,
    *,
    var_names: str | Iterable[str] | None = None,
    points: int = 41,
    ci_prob: float = 0.95,
) -> xr.Dataset:
    """The profile deviance of each quantity: twice the log-likelihood lost by holding it fixed.

    Each curve runs a little beyond the interval at `ci_prob`, or some way along a side that has
    no end. A negative deviance means that the fit was not the best, and warns.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    var_names : str or list of str, optional
        Variables, deterministics, or single entries such as "beta[age]".
    points : int
        The number of points on each curve.
    ci_prob : float
        The confidence level.

    Returns
    -------
    xarray.Dataset
        `value`, `deviance` and `log_likelihood`, over `parameter` and `point`.

    References
    ----------
    Venzon and Moolgavkar (1988), Applied Statistics 37, 87.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> curves = ll.profile(ll.fit(ll.Exponential(), [0.5, 1.5, 4.0]))
    >>> round(float(curves["deviance"].sel(parameter="lam").min()), 6)
    0.0
    """
    fit = _checked(fit, var_names, points, ci_prob)
    cutoff = float(chi2_ppf(ci_prob, 1))
    values, heights = np.zeros((2, fit.layout.size, points))
    for k, label in enumerate(fit.layout.labels):
        one = Profile(fit, label)
        positions, starts = _grid(one, np.sqrt(cutoff) + _BEYOND, points)
        series = np.zeros(points, int)
        found = one.restriction.maximise(
            fit.likelihood, series, positions[:, None], [starts, fit.warm_start.x[series]]
        )
        values[k], heights[k] = one.value(found.finite_x), found.value
    deviance = _deviance(fit, heights)
    arrays = {"value": values, "deviance": deviance, "log_likelihood": heights}
    return xr.Dataset(
        {name: (("parameter", "point"), array) for name, array in arrays.items()},
        {"parameter": fit.layout.labels},
        {"method": "profile", "ci_prob": ci_prob, "cutoff": cutoff},
    )


@np.errstate(all="ignore")
@shows_progress("Profiling")
def profile_region(
    fit: Fit, *, var_names: Sequence[str], points: int = 31, ci_prob: float = 0.95
) -> xr.DataArray:
    """The profile deviance on a grid of two quantities.

    The joint confidence region is where it is below `attrs["cutoff"]`, the point of χ² with two
    degrees of freedom.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    var_names : list of str
        Two scalar quantities.
    points : int
        The number of points along each axis.
    ci_prob : float
        The confidence level.

    Returns
    -------
    xarray.DataArray

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(), [4.1, 5.2, 6.3, 4.4, 5.9])
    >>> ll.profile_region(fit, var_names=["mu", "sigma"]).dims
    ('mu', 'sigma')
    """
    fit = _checked(fit, var_names, points, ci_prob)
    if len(labels := fit.layout.labels) != 2:
        raise ModelError(f"`var_names` must name two scalar quantities, not {labels}.")
    cutoff = float(chi2_ppf(ci_prob, 2))
    grids = [_grid(Profile(fit, label), np.sqrt(cutoff) + 0.4, points) for label in labels]
    kept = [np.unique(positions, return_index=True)[1] for positions, _ in grids]
    first, second = (index.ravel() for index in np.meshgrid(*kept, indexing="ij"))
    target = np.stack([grids[0][0][first], grids[1][0][second]], axis=1)
    restriction = Restriction(fit, labels)
    series = np.zeros(len(target), int)
    starts = [grids[0][1][first], grids[1][1][second], fit.warm_start.x[series]]
    heights = restriction.maximise(fit.likelihood, series, target, starts).value
    values = restriction.value_at(target).reshape(*map(len, kept), 2)
    return xr.DataArray(
        _deviance(fit, heights).reshape(values.shape[:2]),
        {labels[0]: values[:, 0, 0], labels[1]: values[0, :, 1]},
        name="deviance",
        attrs={"method": "profile", "ci_prob": ci_prob, "cutoff": cutoff},
    )


def _checked(fit: Fit, var_names: str | Iterable[str] | None, points: int, ci_prob: float) -> Fit:
    require(fit, Fit, "A profile")
    require_true_likelihood(fit, "A profile")
    fit.layout.require_one_series("A profile curve")
    check_count("points", points, 3)
    check_memory(f"`points={points}`", 200.0 * points * fit.n_parameters**2)
    check_probability("ci_prob", ci_prob)
    if not fit.solution.has_maximum[0]:
        raise ModelError(f"There is no maximum to profile around. {fit.message}")
    return fit.select(var_names)


def _deviance(fit: Fit, heights: Array) -> Array:
    deviance = 2 * (fit.solution.value[0] - heights)
    if np.any(deviance < -tol.BETTER):
        warn(["The profile found a better optimum than the fit, where its deviance is negative."])
    return np.where(deviance < -tol.BETTER, deviance, np.maximum(deviance, 0.0))


def _grid(one: Profile, reach: float, points: int) -> tuple[Array, Array]:
    """Positions on both sides of the maximum, and a start for each."""
    series, start_point = np.zeros(2, int), one.warm_start.x
    ends = one.ends(series, SIDES, np.full(2, reach))
    origin = one.position(start_point)[0]
    scale = one.restriction.scale(start_point, series[:1])[0, 0]
    found = one.position(ends.x)
    width = np.max(np.abs(found - origin), where=ends.crossed, initial=scale)
    far = origin + SIDES * (min(6 * width, 6.0) if one.is_bounded else 6 * width)
    # An edge of the support is shown, and so is the rise to a better optimum.
    found = np.where(
        np.isnan(ends.value), found + SIDES * np.maximum(np.abs(found - origin), scale), found
    )
    at_constraint = ~ends.crossed & np.isfinite(ends.value) & (ends.value != one.limits)
    found = found + SIDES * tol.STEP * scale * (at_constraint & one.restriction.direct)
    low, high = np.where(ends.crossed, found, np.clip(found, *far))
    centre = np.clip(one.position(one.fit.solution.finite_x)[0], low, high)
    before = int(
        np.clip(round((points - 1) * np.nan_to_num((centre - low) / (high - low))), 0, points - 1)
    )
    if low < centre < high:
        before = int(np.clip(before, points // 3, points - 1 - points // 3))
    positions = np.append(
        np.linspace(low, centre, before, endpoint=False), np.linspace(centre, high, points - before)
    )
    if one.is_integer and high > 30 * low > 0:
        positions = np.geomspace(low, high, points)
        positions[np.argmin(np.abs(positions - centre))] = centre
    if one.is_integer:
        positions = np.clip(np.round(positions), *one.limits)
    known = np.stack([ends.x[0], start_point[0], ends.x[1]])
    order = np.argsort(at := one.position(known))
    starts = np.stack(
        [np.interp(positions, at[order], column[order]) for column in known.T], axis=1
    )
    return positions, np.where(one.restriction.space.integer, np.round(starts), starts)
