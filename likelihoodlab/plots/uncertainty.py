"""Plots of intervals and of bootstrap replicates."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.plots import style
from likelihoodlab.plots.style import Panels
from likelihoodlab.report.saved import comparison_for, read_group
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap

# A vector of this many entries gets one panel, which is at most this many inches tall.
_LONG_VECTOR, _TALLEST, _MOST_LABELS = 4, 12.0, 70


def plot_uncertainty(
    *results: Any,
    methods: str | Iterable[str] | None = None,
    ci_prob: float | None = None,
    var_names: str | Iterable[str] | None = None,
    ax: Any = None,
) -> Panels:
    """Every method's interval for each quantity, side by side. An arrow marks an infinite end.

    Each quantity gets a panel, and the entries of a long vector share one as a forest plot.

    Parameters
    ----------
    *results : Fit, Estimate, Bootstrap or Jackknife
        Or one saved tree. The result of `pm.sample` may stand beside a fit.
    methods, ci_prob, var_names : optional
        As for `summary`.
    ax : matplotlib axes or array of them, optional
        Where to draw. By default a figure is made.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> axes = ll.plot_uncertainty(ll.fit(ll.Exponential(), [0.5, 1.5, 4.0]))
    >>> axes[0].get_xlabel()
    'lam'
    """
    table = _single(comparison_for(results, methods, ci_prob, var_names))
    names = _method_names(table)
    order = list(dict.fromkeys(names))
    variables = list(dict.fromkeys(table["variable"].values))
    wholes = pd.Series(variables).groupby([v.partition("[")[0] for v in variables], sort=False)
    forests = {str(name): list(some) for name, some in wholes if len(some) >= _LONG_VECTOR}
    variables = [v for v in variables if v.partition("[")[0] not in forests]
    height = 1.1 + 0.36 * len(order)
    rows = max(map(len, forests.values()), default=0) * (0.1 + 0.07 * len(order))
    size = (5.5, max(height, min(1.3 + rows, _TALLEST))) if forests else (3.6, height)
    axes = style.panels(ax, len(forests) + len(variables), size=size)
    for panel, (name, entries) in zip(axes, forests.items(), strict=False):
        _draw_forest(panel, table.assign_coords(name=("entry", names)), name, entries, order)
    for panel, variable in zip(axes[len(forests) :], variables, strict=True):
        own = np.flatnonzero(table["variable"].values == variable)
        estimate, lower, upper = (table[key].values[own] for key in ("estimate", "lower", "upper"))
        open_ended = np.isinf([*lower, *upper]).any()
        left, right = style.span([*estimate, *lower, *upper], 0.5 if open_ended else 0.08)
        for i, centre, ends in zip(own, estimate, zip(lower, upper, strict=True), strict=True):
            y = order.index(names[i])
            _draw_interval(panel, y, centre, ends, (left, right), y)
        leftmost = (
            panel.get_subplotspec() is None
            or panel.get_subplotspec().is_first_col()
            or ax is not None
            or bool(forests)
        )
        panel.set_yticks(range(len(order)), [style.plain(name) * leftmost for name in order])
        panel.set(xlim=(left, right), ylim=(len(order) - 0.5, -0.5), xlabel=style.plain(variable))
        panel.locator_params("x", nbins=4)
        status = "".join(
            f", {s}" for s in dict.fromkeys(table["status"].values[own]) if s not in ("ok", "")
        )
        panel.set_title(
            f"{style.percent(table.attrs['ci_prob'])} intervals{status}", fontsize="medium"
        )
    if ax is None:
        axes[0].figure.set_figwidth(axes[0].figure.get_figwidth() + 0.07 * max(map(len, order)))
    return axes


def _draw_forest(
    ax: Any, table: xr.Dataset, name: str, entries: list[str], order: list[str]
) -> None:
    rows = table.to_dataframe().query("variable in @entries")
    view = style.span(rows[["estimate", "lower", "upper"]].to_numpy().ravel())
    for row in rows.itertuples():
        k = order.index(row.name)
        y = entries.index(row.variable) + 0.7 * ((k + 0.5) / len(order) - 0.5)
        _draw_interval(ax, y, row.estimate, (row.lower, row.upper), view, k, size=0.55)
    for method in dict.fromkeys(rows["name"]):
        k = order.index(method)
        ax.plot(
            [],
            [],
            color=style.colour(k),
            marker=style.MARKERS[k % 8],
            ms=4,
            label=style.plain(method),
        )
    if view[0] < 0 < view[1]:
        ax.axvline(0, color=style.ink(), linewidth=0.6, zorder=0)
    labels = [style.plain(entry.partition("[")[2][:-1]) for entry in entries]
    step = 1 + len(labels) // _MOST_LABELS
    ax.set_yticks(range(0, len(labels), step), labels[::step], fontsize="small")
    ax.set(xlim=view, ylim=(len(entries) - 0.5, -0.5), xlabel=style.plain(name))
    ax.set_title(f"{style.percent(table.attrs['ci_prob'])} intervals", fontsize="medium")
    ax.legend(
        fontsize="small",
        loc="upper center",
        bbox_to_anchor=(0.5, -0.55 / ax.figure.get_figheight() - 0.03),
        ncols=2,
        frameon=False,
    )


def _single(table: xr.Dataset) -> xr.Dataset:
    if table["estimate"].ndim > 1:
        raise ModelError("This plot is for a single data set. Map `interval(fit)` with xarray.")
    return table


def _method_names(table: xr.Dataset) -> list[str]:
    sources = [str(source).replace("nonparametric ", "") for source in table["source"].values]
    methods = [
        str(m).replace("bca", "BCa").replace("wald", "Wald").replace("rstar", "r*")
        for m in table["method"].values
    ]
    return [m if s == "likelihood" else f"{m}, {s}" for m, s in zip(methods, sources, strict=True)]


def _draw_interval(
    ax: Any, y: float, estimate: float, ends: Any, view: Any, method: int, size: float = 1.0
) -> None:
    colour = style.colour(method)
    if np.isnan(ends).any():
        ax.annotate(
            "no interval",
            (0.02 if estimate > sum(view) / 2 else 0.98, y),
            xycoords=ax.get_yaxis_transform(),
            ha="left" if estimate > sum(view) / 2 else "right",
            va="center",
            fontsize="small",
            style="italic",
        )
    else:
        ax.plot(
            np.clip(ends, *view), [y, y], color=colour, linewidth=2 * size, solid_capstyle="butt"
        )
        for end, arrow in zip(ends, "<>", strict=True):
            ax.plot(
                np.clip(end, *view),
                y,
                marker=arrow if np.isinf(end) else "|",
                color=colour,
                markersize=8 * size,
                clip_on=False,
            )
    ax.plot(estimate, y, marker=style.MARKERS[method % 8], markersize=6 * size, color=colour)


def plot_bootstrap(
    boot: Bootstrap | xr.DataTree,
    *,
    method: str | None = None,
    ci_prob: float | None = None,
    var_names: str | Iterable[str] | None = None,
    ax: Any = None,
) -> Panels:
    """The replicates of each quantity, with the estimate, its interval and the asymptotic normal.

    It takes a bootstrap or a saved tree, and returns an array of axes. Replicates that are
    infinite or off the axis are counted in the panel.

    Parameters
    ----------
    boot : Bootstrap or xarray.DataTree
    method : str, optional
        The interval to show, as for `interval`.
    ci_prob : float
        The confidence level.
    var_names : str or list of str, optional
        Variables, deterministics, or single entries such as "beta[age]".
    ax : matplotlib axes or array of them, optional
        Where to draw. By default a figure is made.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [0.5, 1.5, 4.0, 2.2, 0.9])
    >>> len(ll.plot_bootstrap(ll.bootstrap(fit, random_seed=1)))
    1
    """
    require(boot, Bootstrap | xr.DataTree, "`plot_bootstrap`")
    if isinstance(boot, Bootstrap):
        boot = boot.select(var_names)
        table = comparison_for(
            [boot.source, boot], ["wald", *filter(None, [method])], ci_prob, None
        )
        replicates = boot.replicates
        source = table["source"].values[-1]
    else:
        replicates = read_group(boot, "bootstrap")
        table = comparison_for([boot], None, ci_prob, var_names)
        source = replicates.attrs["source"]
    frame = _single(table).to_dataframe().assign(name=_method_names(table))
    own = frame[(frame["source"] == source) & (frame["method"] == (method or frame["method"]))]
    if own.empty:
        raise ModelError(f"The tree has no {method!r} interval. Name it in `to_datatree`.")
    layout = Layout.of(replicates, ["chain", "draw"])
    values = dict(zip(layout.labels, layout.entries(replicates).T, strict=True))
    rows = own.drop_duplicates("variable")
    axes = style.panels(ax, len(rows))
    for panel, row in zip(axes, rows.itertuples(), strict=True):
        wald = frame[(frame["variable"] == row.variable) & frame["method"].str.startswith("wald")]
        _draw_replicates(panel, values[row.variable], row, wald, table.attrs["ci_prob"])
    style.legend(axes, ax is None)
    return axes


def _draw_replicates(ax: Any, values: Any, row: Any, wald: Any, ci_prob: float) -> None:
    ax.set(xlabel=style.plain(row.variable), ylabel="density")
    if not np.isfinite(values).any():
        style.say(ax, "No replicate is finite.")
        return
    edges = style.histogram_edges(values)
    style.bars(
        ax,
        values,
        edges,
        fill=True,
        alpha=0.45,
        color=style.colour(0),
        label=f"{len(values)} replicates",
    )
    width = edges[-1] - edges[0]
    marks = np.clip(
        [row.estimate, row.lower, row.upper], edges[0] - width / 2, edges[-1] + width / 2
    )
    view = style.span([*edges, *marks[np.isfinite([row.estimate, row.lower, row.upper])]], 0.04)
    if len(wald) and 0 < (error := wald["se"].iloc[0]) < np.inf:
        grid = np.linspace(*view, 300)
        kind = wald["method"].iloc[0].removeprefix("wald ")
        ax.plot(
            grid,
            stats.norm.pdf(grid, row.estimate, error),
            color=style.colour(1),
            label=f"asymptotic normal {kind}",
        )
    if np.isfinite(row.estimate):
        ax.axvline(row.estimate, color=style.ink(), linewidth=1.2, label="estimate")
    label = f"{style.percent(ci_prob)} {row.name.partition(',')[0]} interval"
    for end in filter(np.isfinite, (row.lower, row.upper)):
        ax.axvline(end, color=style.ink(), linestyle="--", linewidth=1, label=label)
    shares = {
        "infinite": np.isinf(values).mean(),
        "off the axis": np.mean(np.isfinite(values) & ((values < edges[0]) | (values > edges[-1]))),
        "failed": np.isnan(values).mean(),
    }
    remarks = [f"{100 * share:.2g}% {what}" for what, share in shares.items() if share]
    remarks += ["no valid interval"] * bool(np.isnan(row.lower))
    ax.set_title(", ".join(remarks), fontsize="small", loc="right")
    ax.set_xlim(view)
    ax.locator_params("x", nbins=5)
