"""Plots of what a model predicts, over the data: fitted curves, return levels and survival."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array, finite
from likelihoodlab.deferred import interpolate, stats
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.functions import Stacked
from likelihoodlab.models.data.covariates import as_frame
from likelihoodlab.models.family import Family
from likelihoodlab.models.levels import are_numbers, decoded, in_codes
from likelihoodlab.plots import style
from likelihoodlab.plots.fitted_rows import FittedRows, levels_of, settings
from likelihoodlab.plots.style import Panels
from likelihoodlab.predictions.predict import fitted_distribution, predict
from likelihoodlab.predictions.predict import levels_of as categories_of
from likelihoodlab.uncertainty.fitted_distribution import empirical_survival
from likelihoodlab.uncertainty.intervals import interval

_POINTS = 41
# A smooth band is interpolated from every so many points, if that misses the curve and its Wald
# limits by less than this share of their range.
_STRIDES, _INVISIBLE = (5, 2), 0.004
# Two rules of interpolation may differ by this many times as much.
_CORNER_ALLOWANCE = 3
_SIZE = (6.0, 4.0)


def plot_predictions(
    fit: Fit,
    x: str | None = None,
    *,
    by: str | None = None,
    quantity: Callable[..., Any] | str | None = None,
    ci_prob: float = 0.95,
    ax: Any = None,
    **options: Any,
) -> Panels:
    """The data against one covariate, with the fitted curve and its confidence band.

    Other covariates are held at their median, or at their commonest level. In a hierarchical model
    the curve is that of a typical group, unless `by` names the groups. More than seven of those are
    drawn as thin lines around the typical one.

    Parameters
    ----------
    fit : Fit
        The fit of one data set, as for `predict`.
    x, by : str, optional
        The covariate along the axis, by default the first one, and one that gives each of its
        levels a curve.
    quantity : callable or str, optional
        What to draw, as a function for `predict`. The default is the mean, or for a binomial model
        the probability.
    ci_prob : float
        The level of the band.
    ax : matplotlib axes, optional
        Where to draw. By default a figure is made.
    **options : optional
        For `interval`, such as `simultaneous=True`.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(mu="~ x"), [1.0, 2.1, 2.9, 4.2], covariates={"x": [1, 2, 3, 4]})
    >>> ll.plot_predictions(fit)[0].get_xlabel()
    'x'
    """
    rows = FittedRows(fit, "`plot_predictions`", by, any_groups=True)
    choices = [name for name in rows.frame if name != by and name not in rows.groups]
    if not choices:
        raise ModelError("`plot_predictions` needs a model with a covariate. Use `plot_fit`.")
    x = x or choices[0]
    check_choice("x", x, choices)
    column, trials = rows.frame[x], _trials(fitted_distribution(fit) if quantity is None else None)
    is_numeric = column.dtype.kind in "iuf" and column.nunique() > 2
    ticks = None if is_numeric else levels_of(column)
    grids = [
        rows.along(members, x, ticks or np.linspace(*_range(column[members]), _POINTS))
        for members in rows.members.values()
    ]
    # Ratings are drawn at their own values, and other categories at their positions.
    categories = categories_of(fit) if trials is None else []
    has_scale = bool(len(categories)) and are_numbers(categories)
    function = quantity or (
        _probability if trials is not None else _mean if has_scale else _mean_code
    )
    curves = _curves(fit, grids, function, ci_prob, options)
    [panel] = axes = style.panels(ax, 1, size=_SIZE)
    if by is not None and rows.has_many_groups:
        places = np.arange(len(ticks)) if ticks else grids[0][x].to_numpy()
        each = predict(fit, rows.along_each_group(by, x, grids[0][x]), curve=function)
        lines = panel.plot(
            places, each.values.reshape(-1, len(places)).T, color=style.ink(), lw=0.5, alpha=0.35
        )
        lines[0].set_label(style.plain(f"each {by}"))
    y = decoded(rows.y, categories) if has_scale else rows.y if trials is None else rows.y / trials
    if len(categories) and not has_scale and quantity is None:
        style.name_levels(panel.yaxis, categories)
    for i, ((label, members), grid, curve) in enumerate(
        zip(rows.members.items(), grids, curves, strict=True)
    ):
        colour, at = style.colour(i), column[members]
        if ticks is None:
            _draw_band(panel, grid[x], curve, i, "typical" if rows.has_many_groups else label)
        else:
            shift = 0.6 * ((i + 0.5) / len(grids) - 0.5)
            at = pd.Index(ticks).get_indexer(at) + shift - 0.05
            reach = np.abs(curve[1:] - curve[0])
            panel.errorbar(
                np.arange(len(ticks)) + shift,
                curve[0],
                reach,
                fmt=style.MARKERS[i],
                color=colour,
                capsize=3,
                label=label,
            )
            panel.set_xticks(range(len(ticks)), [style.plain(tick) for tick in ticks])
        is_open = rows.is_censored[members]
        look = {"color": colour, "alpha": 0.45, "ls": "", "ms": 3.5}
        marker = "|" if np.isin(y, [0, 1]).all() else style.MARKERS[i]
        panel.plot(
            at[~is_open], y[members][~is_open], marker=marker, mew=0.8 * (marker == "|"), **look
        )
        panel.plot(at[is_open], y[members][is_open], marker="+", **look)
    if rows.is_censored.any():
        panel.plot([], [], "+", color=style.ink(), label="censored")
    name = rows.response if trials is None else f"probability of {rows.response}"
    panel.set(xlabel=style.plain(x), ylabel=style.plain(name))
    _finish(panel, ci_prob, options, rows.describe(but=x))
    return axes


def plot_return_levels(
    fit: Fit, new_data: Any = None, *, ci_prob: float = 0.95, ax: Any = None, **options: Any
) -> Panels:
    """Return levels against the return period, with their band and the ordered data.

    With covariates, the data are carried to the conditions of the curve by way of their quantiles.

    Parameters
    ----------
    fit : Fit
        The fit of one data set, whose rows are blocks such as years.
    new_data : DataFrame or dict, optional
        One row of covariates. The default is the last row that was fitted.
    ci_prob : float
        The level of the band.
    ax : matplotlib axes, optional
        Where to draw. By default a figure is made.
    **options : optional
        For `interval`.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> maxima = ll.Gumbel(4, 0.2).simulate(40, random_seed=1)
    >>> ll.plot_return_levels(ll.fit(ll.Gumbel(), maxima))[0].get_xscale()
    'log'
    """
    rows = FittedRows(fit, "`plot_return_levels`", None)
    row = rows.frame.tail(1) if new_data is None else as_frame(new_data, "new_data")
    if len(row) != 1:
        raise ModelError(f"`new_data` must be one row, but has {len(row)}. Draw each with `ax=`.")
    count = rows.counts.sum()
    periods = np.geomspace(1.1, max(20 * count, 200), _POINTS)
    grid = row.merge(pd.DataFrame({"return_period": periods}), how="cross")
    [curve] = _curves(fit, [grid], _return_level, ci_prob, options)
    [panel] = axes = style.panels(ax, 1, size=_SIZE)
    _draw_band(panel, periods, curve, 0, "return level")
    if not rows.is_censored.any():
        there = fitted_distribution(fit, grid.head(1))
        levels = there.evaluate("isf", fitted_distribution(fit).sf(rows.y))
        # Gringorten's (1963) plotting positions, which suit maxima.
        shares = (np.arange(count, 0, -1) - 0.44) / (count + 0.12)
        label = "data, carried to these covariates" if rows.frame.shape[1] else "data"
        ordered = np.sort(np.repeat(levels, rows.counts))
        panel.plot(1 / shares, ordered, "o", ms=3, color=style.ink(), label=label)
    panel.set(xscale="log", xlabel="return period", ylabel=style.plain(rows.response))
    panel.xaxis.get_major_locator().set_params(subs=(1, 2, 5))
    panel.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    _finish(panel, ci_prob, options, settings(row[list(rows.frame)].iloc[0]))
    return axes


def plot_survival(
    fit: Fit, *, by: str | None = None, ci_prob: float = 0.95, ax: Any = None, **options: Any
) -> Panels:
    """The fitted survival curve and its band, over the Kaplan-Meier estimate.

    With covariates the curve is the average over the rows of each group, which is what that
    estimate shows too. Other kinds of censoring get Turnbull's estimate.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    by : str, optional
        A covariate that gives each of its levels a curve.
    ci_prob : float
        The level of the band.
    ax : matplotlib axes, optional
        Where to draw. By default a figure is made.
    **options : optional
        For `interval`.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> lives = ll.Weibull(2, 10).simulate(40, random_seed=1)
    >>> ll.plot_survival(ll.fit(ll.Weibull(), lives))[0].get_ylabel()
    'probability of survival'
    """
    rows = FittedRows(fit, "`plot_survival`", by)
    times = np.linspace(min(rows.y.min(), 0), rows.y.max(), _POINTS + 1)
    [panel] = axes = style.panels(ax, 1, size=_SIZE)
    for i, (label, members) in enumerate(rows.members.items()):
        grid, shares = rows.distinct(members)
        curve = _average_survival(fit, grid, shares, times[1:], ci_prob, options)
        # At the first time the curve is one, unless the model gives some probability to it or less.
        first = _average_survival(fit, grid, shares, times[:1], ci_prob, options)
        first = np.where(np.isnan(first), first[0], first)
        _draw_band(panel, times, np.hstack([first, curve]), i, label or "fitted")
        at, survival = empirical_survival(
            rows.recorded[members], rows.counts[members] * rows.weights[members]
        )
        end = rows.y[members].max()
        panel.step(
            [times[0], *at, end],
            [1, *survival, survival[-1]],
            where="post",
            color=style.colour(i),
            lw=0.8,
        )
        marks = rows.y[members][np.isposinf(rows.recorded[members, 1])]
        panel.plot(
            marks,
            np.append(1, survival)[np.searchsorted(at, marks, "right")],
            "|",
            color=style.colour(i),
            ms=4,
        )
    is_right = np.all(
        (rows.recorded[:, 0] == rows.recorded[:, 1]) | np.isposinf(rows.recorded[:, 1])
    )
    panel.plot([], [], color=style.ink(), lw=0.8, label="Kaplan-Meier" if is_right else "Turnbull")
    panel.set(xlabel=style.plain(rows.response), ylabel="probability of survival", ylim=(0, 1.02))
    panel.set_xlim(left=times[0])
    _finish(panel, ci_prob, options, "")
    return axes


def _average_survival(
    fit: Fit, grid: pd.DataFrame, shares: Array, times: Array, ci_prob: float, options: Any
) -> Array:
    def survival_at(time: float) -> Callable[[Any], Array]:
        return lambda distribution: distribution.sf(time) @ shares

    functions = {f"survival {k}": survival_at(time) for k, time in enumerate(times)}
    each = predict(fit, grid, groups="average" if fit.latent else None, **functions)

    def curve(which: Array) -> Fit:
        parts = [each.quantities.derived[name] for name in np.array([*functions])[which]]
        return each.adding({"curve": Stacked(parts, (0.0, 1.0))}).select("curve")

    curves = np.vstack([each.values, np.full((2, len(times)), np.nan)])
    # Outside the support the curve is 0 or 1 whatever the parameters, and has no band.
    if (inside := (curves[0] > 0) & (curves[0] < 1 - tol.SAME_VALUE)).any():
        curves[1:, inside] = _band(curve(inside), 1, ci_prob, options, curve).T
    return curves


def _curves(
    fit: Fit, grids: list[pd.DataFrame], function: Any, ci_prob: float, options: Any
) -> Any:
    """For each grid the estimate and its limits, which are found together."""
    found = predict(fit, pd.concat(grids, ignore_index=True), curve=function)
    limits = _band(found, len(grids), ci_prob, options)
    return np.split(np.vstack([found.values, limits.T]), len(grids), axis=1)


def _band(
    found: Fit,
    n_curves: int,
    ci_prob: float,
    options: Any,
    only: Callable[[Array], Fit] | None = None,
) -> Array:
    """The limits of curves at even steps, over (point, end). Each may take many refits.

    `only` gives some of the points, if it can do so without working out the others.
    """
    if found.layout.size != n_curves * _POINTS or options:
        return interval(found, ci_prob=ci_prob, **options)["curve"].values
    strides, limits = _strides(found), np.full((n_curves, _POINTS, 2), np.nan)

    def work_out(is_wanted: Array) -> None:
        some = found if is_wanted.all() else (only or found.only)(is_wanted.ravel())
        limits[is_wanted] = interval(some, ci_prob=ci_prob).to_dataarray().values.reshape(-1, 2)

    work_out(is_node := np.arange(_POINTS) % strides[:, None] == 0)
    tolerance = _CORNER_ALLOWANCE * _INVISIBLE * np.ptp(finite(limits[is_node]))
    is_finite = np.isfinite(limits).all(axis=(1, 2), where=is_node[:, :, None])
    for k in np.flatnonzero((strides > 1) & is_finite):
        spline, local = (
            _interpolated(limits[k], strides[k], rule)
            for rule in (interpolate.CubicSpline, interpolate.Akima1DInterpolator)
        )
        # On a face a limit can have a corner, where two rules of interpolation differ.
        if found.is_regular[0] or np.abs(spline - local).max() < tolerance:
            limits[k], is_node[k] = spline, True
    if not is_node.all():
        work_out(~is_node)
    return limits.reshape(-1, 2).clip(*found.limits.T[:, :, None])


def _interpolated(curve: Array, stride: int, rule: Any = interpolate.CubicSpline) -> Array:
    steps = np.arange(_POINTS)
    return rule(steps[::stride], curve[::stride])(steps)


def _strides(found: Fit) -> Array:
    """For each curve, the longest that suits it and its Wald limits where all errors exist."""
    x, factor = found.warm_start.x, found.warm_start.factor
    slopes = found.quantities.slopes(x, np.linalg.norm(factor, axis=2))
    wald = found.quantities(x).T + [-2, 2] * np.linalg.norm(slopes @ factor, axis=2).T
    curves = np.hstack([found.values.T, wald]).reshape(-1, _POINTS, 3)
    tolerance = _INVISIBLE * np.ptp(finite(curves))

    def suits(curve: Array, stride: int) -> bool:
        is_usable = np.isfinite(curve).all() and np.all(curve[:, 1] < curve[:, 2])
        return bool(is_usable and np.abs(curve - _interpolated(curve, stride)).max() < tolerance)

    return np.array([next((k for k in _STRIDES if suits(curve, k)), 1) for curve in curves])


def _mean(distribution: Any) -> Any:
    return distribution.mean()


def _mean_code(distribution: Any) -> Any:
    return in_codes(distribution).mean()


def _probability(distribution: Any) -> Any:
    return _mean_code(distribution) / _trials(in_codes(distribution))


def _return_level(distribution: Any, return_period: Array) -> Any:
    return distribution.return_level(return_period)


def _trials(distribution: Any) -> Any:
    """The number of trials in each row, or None unless the distribution is of that kind."""
    if distribution is None or not distribution.support.whole:
        return None
    if distribution.support.upper == 1:
        return 1
    is_plain = type(distribution).scipy is not Family.scipy
    form = distribution.scipy() if is_plain else [None]
    return form[1] if form[0] in (stats.binom, stats.betabinom) else None


def _range(column: pd.Series) -> tuple[float, float]:
    return column.min(), column.max()


def _draw_band(panel: Any, x: Any, curve: Array, i: int, label: str) -> None:
    dashes = style.DASHES[i % len(style.DASHES)]
    panel.plot(x, curve[0], color=style.colour(i), linestyle=dashes, lw=1.8, label=label)
    panel.fill_between(x, *curve[1:], color=style.colour(i), alpha=0.18, linewidth=0)


def _finish(panel: Any, ci_prob: float, options: Any, held: str) -> None:
    kind = "simultaneous" if options.get("simultaneous") else "pointwise"
    title = f"{style.percent(ci_prob)} {kind} confidence limits" + f", at {held}" * bool(held)
    panel.set_title(style.plain(textwrap.fill(title, 80)), fontsize="small", loc="left")
    if panel.get_legend_handles_labels()[0]:
        panel.legend(frameon=False, fontsize="small")
