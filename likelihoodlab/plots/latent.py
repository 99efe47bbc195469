"""Plots of a fit's latent variables: caterpillars of effects, and smoothed series."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_names, check_probability
from likelihoodlab.deferred import stats
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.plots import style
from likelihoodlab.plots.style import Panels
from likelihoodlab.report.saved import read_group
from likelihoodlab.uncertainty.latent_values import latent_values

_MOST_LABELS = 40
# Along a dim this short, such as that of intercepts and slopes, each entry gets its own panel.
_MOST_SPLIT = 4


def plot_latent(
    fit: Fit | xr.DataTree,
    *,
    var_names: str | Iterable[str] | None = None,
    ci_prob: float = 0.95,
    ax: Any = None,
) -> Panels:
    """Each latent entry's mode with a normal interval around it, in order of size.

    A series or a Gaussian process is instead drawn in its own order, as a line with a band. It is
    drawn over any data that are normal about it. A discrete variable shows its mean and standard
    deviation given the data, so that a state of 0 or 1 shows its probability. Scalars, as from a
    loop, share a panel.

    Parameters
    ----------
    fit : Fit or xarray.DataTree
    var_names : str or list of str, optional
        As for `latent_values`.
    ci_prob : float
        The level of the intervals.
    ax : matplotlib axes or array of them, optional
        Where to draw. By default a figure is made.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll, pymc as pm
    >>> with pm.Model():
    ...     u = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=2)
    ...     y = pm.Normal("y", u, 1, observed=[-2.0, 2.0])
    ...     fit = ll.fit()
    >>> ll.plot_latent(fit)[0].get_xlabel()
    'u'
    """
    check_probability("ci_prob", ci_prob)
    if isinstance(fit, xr.DataTree):
        values = read_group(fit, "latent_values")
        names = [var_names] if isinstance(var_names, str) else list(var_names or map(str, values))
        values = values[list(check_names("var_names", names, list(map(str, values))))]
    else:
        values = latent_values(fit, var_names=var_names)
    found = [_centres_and_widths(array, ci_prob) for array in values.values()]
    panels = [part for array in found if array.ndim > 1 for part in _split(array)]
    if scalars := {str(array.name): array for array in found if array.ndim == 1}:
        panels.append(xr.Dataset(scalars).to_dataarray("entry").T.rename("value"))
    has_series = any("series_dim" in array.attrs for array in panels)
    axes = style.panels(ax, len(panels), size=(6.0, 3.5) if has_series else (4.0, 4.5))
    for panel, array in zip(axes, panels, strict=True):
        draw = _draw_series if array.attrs.get("series_dim") in array.dims else _draw_caterpillar
        draw(panel, array)
        if isinstance(fit, Fit) and draw is _draw_series and array.ndim == 2:
            _draw_data(panel, fit, array)
        panel.set_title(str(array.attrs.get("title", "")), fontsize="medium")
    return axes


def _draw_caterpillar(panel: Any, array: xr.DataArray) -> None:
    centre, width = array.values.reshape(2, -1)
    order, places = np.argsort(centre, kind="stable"), np.arange(len(centre))
    panel.errorbar(centre[order], places, xerr=width[order], fmt="o", ms=3, color=style.colour(0))
    if np.nanmin(centre - width, initial=0) < 0 < np.nanmax(centre + width, initial=0):
        panel.axvline(0, color=style.ink(), linewidth=0.6, zorder=0)
    labels = [", ".join(map(str, at)) for at in product(*(array[d].values for d in array.dims[1:]))]
    shown = places if len(places) <= _MOST_LABELS else places[:0]
    panel.set_yticks(shown, [style.plain(labels[order[i]]) for i in shown], fontsize="small")
    panel.set_xlabel(style.plain(array.name))


def _draw_series(panel: Any, array: xr.DataArray) -> None:
    dim = array.attrs["series_dim"]
    is_ordered = array[dim].dtype.kind in "iufM"
    array = array.sortby(dim) if is_ordered else array
    times = array[dim].values if is_ordered else np.arange(array.sizes[dim])
    centres, widths = array.transpose("statistic", ..., dim).values.reshape(2, -1, len(times))
    for i, (centre, width) in enumerate(zip(centres, widths, strict=True)):
        label = style.plain(array.name) if len(centres) == 1 else None
        panel.plot(times, centre, color=style.colour(i), lw=1.2, label=label)
        panel.fill_between(
            times, centre - width, centre + width, color=style.colour(i), alpha=0.2, lw=0
        )
    panel.set(xlabel=style.plain(dim), ylabel=style.plain(array.name))


def _draw_data(panel: Any, fit: Fit, array: xr.DataArray) -> None:
    """Data are on the scale of a series if it is their mean, but for a term in the parameters."""
    likelihood, times = fit.likelihood, array[array.attrs["series_dim"]]
    objective, data, x = likelihood.objective, likelihood.data, fit.solution.finite_x
    values = list(likelihood.parameters.values(x).values())
    given = *data, *objective.given_latent(x, data)
    for one in likelihood.graph.observed:
        y = likelihood.observed.arrays()[one.name][0]
        if one.normal_mean is None or y.shape != times.shape:
            continue
        mean = objective.interpret(one.normal_mean, values, given)[0]
        centre = array.values[0] if one.present is None else array.values[0][one.present]
        offset, negligible = mean - centre, tol.SAME_VALUE * np.nanstd(y)
        if np.ptp(offset) <= negligible + tol.ROUNDING * np.abs(mean).max():
            shift = f", less {offset[0]:.4g}" if abs(offset[0]) > negligible else ""
            at = times.values if times.dtype.kind in "iufM" else np.arange(times.size)
            label = f"observed {style.plain(one.name)}{shift}"
            panel.plot(at, y - offset[0], ".", color=style.ink(), ms=3, zorder=1, label=label)
            # A frame keeps the legend's marker from passing for an observation.
            panel.legend(fontsize="small")


def _centres_and_widths(array: xr.DataArray, ci_prob: float) -> xr.DataArray:
    """Both, along a first dim."""
    if "statistic" in array.dims:
        scaled = array.transpose("statistic", ...) * xr.DataArray(
            [1, stats.norm.isf((1 - ci_prob) / 2)], dims="statistic"
        )
        return scaled.rename(array.name).assign_attrs(
            array.attrs, title=f"Modes, {style.percent(ci_prob)} intervals"
        )
    states = array[array.dims[-1]]
    mean = (array * states).sum(states.dims)
    deviation = (array * (states - mean) ** 2).sum(states.dims) ** 0.5
    both = xr.concat([mean, deviation], "statistic").rename(array.name)
    return both.assign_attrs(title="Means and standard deviations")


def _split(array: xr.DataArray) -> list[xr.DataArray]:
    dim = min(array.dims[1:], key=array.sizes.__getitem__)
    if array.ndim < 3 or array.sizes[dim] > _MOST_SPLIT:
        return [array]
    return [
        array.isel({dim: i}).rename(f"{array.name}[{k}]") for i, k in enumerate(array[dim].values)
    ]
