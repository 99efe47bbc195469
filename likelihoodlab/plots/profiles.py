"""Plots of profile curves and of joint regions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.plots import style
from likelihoodlab.plots.style import Panels
from likelihoodlab.report.saved import comparison_for, read_group
from likelihoodlab.uncertainty.delta_method import asymptotic_covariance
from likelihoodlab.uncertainty.profiles.curves import profile, profile_region
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap

# The ratios of greatest to least value between which an axis is logarithmic.
_LOG_FROM, _LOG_TO = 30.0, 1e7


def plot_profile(
    fit: Fit | xr.DataTree,
    boot: Bootstrap | None = None,
    *,
    var_names: str | Iterable[str] | None = None,
    joint: bool = False,
    ci_prob: float | None = None,
    ax: Any = None,
) -> Panels:
    """The profile deviance of each quantity, against its quadratic approximation and the cut-off.

    With `joint=True`, or with a bootstrap, it draws the likelihood region of two quantities with
    the Wald ellipse and the replicates. Curves can also come from a tree that holds a `profile`.

    Parameters
    ----------
    fit : Fit or xarray.DataTree
    boot : Bootstrap, optional
    var_names : str or list of str, optional
        Variables, deterministics, or single entries such as "beta[age]".
    joint : bool
    ci_prob : float
        The confidence level.
    ax : matplotlib axes or array of them, optional
        Where to draw. By default a figure is made.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(), [4.1, 5.2, 6.3, 4.4, 5.9])
    >>> len(ll.plot_profile(fit)), len(ll.plot_profile(fit, joint=True))
    (2, 1)
    """
    joint = joint or boot is not None
    level = 0.95 if ci_prob is None else ci_prob
    require(fit, Fit if joint else Fit | xr.DataTree, "`plot_profile`")
    if isinstance(fit, xr.DataTree):
        curves = read_group(fit, "profile")
        if ci_prob not in (None, saved := curves.attrs["ci_prob"]):
            raise ModelError(
                f"The tree's curves are for ci_prob={saved}. Give others to `profile`."
            )
        table = comparison_for([fit], None, None, var_names)
    elif not fit.solution.has_maximum.any():
        axes = style.panels(ax, 1)
        style.say(axes[0], fit.message)
        return axes
    elif joint:
        return _plot_region(fit.select(var_names), boot, level, ax)
    else:
        curves = profile(fit, var_names=var_names, ci_prob=level)
        table = comparison_for([fit], "wald", level, var_names)
    rows = table.to_dataframe().groupby("variable", sort=False, as_index=False).first()
    rows = rows[rows["variable"].isin(curves["parameter"].values)]
    axes = style.panels(ax, len(rows))
    for panel, row in zip(axes, rows.itertuples(), strict=True):
        _draw_curve(panel, curves.sel(parameter=row.variable), row)
    style.legend(axes, ax is None)
    return axes


def _draw_curve(ax: Any, curve: xr.Dataset, row: Any) -> None:
    values, cutoff = curve["value"].values, curve.attrs["cutoff"]
    top = 2 * cutoff
    whole = np.all(values == np.round(values))
    deviance = np.minimum(curve["deviance"].values, 10 * top)
    ax.plot(
        values,
        deviance,
        color=style.colour(0),
        marker="." if whole else "",
        label="profile deviance",
    )
    logarithmic = (
        min(values.min(), row.estimate) > 0 and _LOG_FROM < values.max() / values.min() < _LOG_TO
    )
    # A curve that levels off towards zero has a value there, which a log axis would hide.
    logarithmic = logarithmic and deviance[0] - deviance[1] > np.log(values[1] / values[0])
    if np.isfinite(row.se):
        grid = (np.geomspace if logarithmic else np.linspace)(values.min(), values.max(), 200)
        ax.plot(
            grid,
            ((grid - row.estimate) / row.se) ** 2,
            color=style.colour(1),
            linestyle="--",
            label="quadratic (Wald)",
        )
    label = f"{style.percent(curve.attrs['ci_prob'])} cut-off (χ², 1 d.f.)"
    ax.axhline(cutoff, color=style.ink(), linestyle=":", linewidth=1, label=label)
    if np.isfinite(row.estimate):
        ax.plot(
            row.estimate,
            0,
            "o",
            color=style.ink(),
            clip_on=False,
            in_layout=False,
            label="estimate",
        )
    ax.set(
        xlabel=style.plain(row.variable),
        ylabel="deviance",
        ylim=(max(min(-0.15, deviance.min()), -top), top),
    )
    ax.set_xscale("log" if logarithmic else "linear")
    ax.set_title(row.status if row.status != "ok" else "", fontsize="small", loc="right")


def _plot_region(fit: Fit, boot: Bootstrap | None, ci_prob: float, ax: Any) -> Any:
    labels = fit.layout.labels
    region = profile_region(fit, var_names=labels, ci_prob=ci_prob, points=45)
    [panel] = axes = style.panels(ax, 1, size=(5.5, 4.4))
    x, y = (region[label].values for label in labels)
    cutoff, level = region.attrs["cutoff"], style.percent(ci_prob)
    seen = [x, y]
    if boot is not None:
        require(boot, Bootstrap, "`plot_profile`")
        cloud = boot.select(labels).values[:2000, 0].T
        panel.plot(
            *cloud,
            ".",
            color=style.colour(2),
            alpha=0.3,
            markersize=3,
            rasterized=True,
            label=f"{boot.name} replicates",
        )
    # The root deviance is nearly linear between grid points, so its contour is the smoother.
    root = np.sqrt(np.clip(region.values.T, 0, 100 * cutoff))
    panel.contour(x, y, root, [np.sqrt(cutoff)], colors=[style.colour(0)], linewidths=2)
    panel.plot([], [], color=style.colour(0), linewidth=2, label=f"{level} likelihood region")
    factor, method, *_ = asymptotic_covariance(fit)
    if np.isfinite(factor).all():
        directions, lengths, _ = np.linalg.svd(factor[0], full_matrices=False)
        turn = np.linspace(0, 2 * np.pi, 200)
        circle = np.array([np.cos(turn), np.sin(turn)])[: len(lengths)]
        ellipse = fit.values.T + np.sqrt(cutoff) * (directions * lengths) @ circle
        panel.plot(
            *ellipse,
            color=style.colour(1),
            linestyle="--",
            label=f"{level} Wald ellipse ({method})",
        )
        seen = [np.append(*pair) for pair in zip(seen, ellipse, strict=True)]
    panel.plot(*fit.values[0], "o", color=style.ink(), label="estimate")
    panel.set(xlabel=style.plain(labels[0]), ylabel=style.plain(labels[1]))
    panel.set(xlim=style.span(seen[0], 0.05), ylim=style.span(seen[1], 0.05))
    style.legend(axes, ax is None)
    return axes
