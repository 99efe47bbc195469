"""Plots of a Monte Carlo study."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.arguments import check_count, check_names
from likelihoodlab.errors import ModelError
from likelihoodlab.plots import style
from likelihoodlab.plots.style import Panels
from likelihoodlab.report.saved import read_study
from likelihoodlab.studies.study import Study


def plot_study(
    study: Study | xr.DataTree, *, estimators: str | Iterable[str] | None = None, ax: Any = None
) -> Panels:
    """Sampling distributions at the largest n, and bias and MSE against n, as an array of axes.

    Estimators of one target share a row of three panels. Bars are two Monte Carlo errors.

    Parameters
    ----------
    study : Study or xarray.DataTree
    estimators : list of str, optional
        The labels to show.
    ax : matplotlib axes or array of them, optional
        Where to draw. By default a figure is made.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> study = ll.monte_carlo(ll.Exponential(lam=2), n=[10, 40], random_seed=1)
    >>> len(ll.plot_study(study))
    3
    """
    study = read_study(study)
    names = _chosen("estimators", estimators, study.statistics["estimator"])
    references = study.statistics["relative_to"].isel(n=-1).to_series()[names]
    groups = [list(group.index) for _, group in references.groupby(references, sort=False)]
    axes = style.panels(ax, 3 * len(groups))
    for group, (shapes, biases, errors) in zip(groups, axes.reshape(-1, 3), strict=True):
        values = study.samples["estimate"].sel(estimator=group).isel(n=-1).values
        edges = (
            style.histogram_edges(values.ravel()) if np.isfinite(values).any() else np.arange(2.0)
        )
        for i, (name, own) in enumerate(zip(group, values, strict=True)):
            row = study.statistics.sel(estimator=name)
            look = {"color": style.colour(i), "linestyle": style.DASHES[i % 4]}
            label = style.plain(name) + " (no variance)" * bool(np.isinf(row["variance"]).any())
            style.bars(shapes, own, edges, linewidth=1.5, label=label, **look)
            for panel, key in ((biases, "bias"), (errors, "mse")):
                shown = row[key].where(np.isfinite(row[key]))
                panel.errorbar(
                    row["n"] * 1.03 ** ((i - (len(group) - 1) / 2) * (key == "bias")),
                    shown,
                    2 * row[f"{key}_mc_error"],
                    marker=style.MARKERS[i % 8],
                    markersize=4,
                    capsize=2,
                    **look,
                )
        first = study.statistics.sel(estimator=group[0])
        if np.isfinite(truth := first["truth"].values[-1]):
            shapes.axvline(truth, color=style.ink(), linewidth=1, label="truth")
        if np.isfinite(first["cramer_rao"]).any():
            errors.plot(
                first["n"],
                first["cramer_rao"],
                color=style.ink(),
                linestyle=":",
                marker="_",
                label="Cramér-Rao bound",
            )
            errors.legend(fontsize="small", frameon=False)
        biases.axhline(0, color=style.ink(), linewidth=1)
        shapes.set(xlabel=f"estimate at n = {first['n'].values[-1]}", ylabel="density")
        shapes.set_ylim(top=1.3 * shapes.get_ylim()[1])
        shapes.legend(fontsize="small", frameon=False, loc="upper right")
        for panel, label in ((biases, "bias"), (errors, "MSE")):
            sizes = first["n"].values
            panel.set(
                xlim=(sizes[0] / 1.3, sizes[-1] * 1.3),
                xscale="log",
                xlabel="n",
                ylabel=f"{label} ± 2 Monte Carlo errors",
            )
            panel.set_xticks(sizes, map(str, sizes))
            panel.set_xticks([], minor=True)
        mse = study.statistics["mse"].sel(estimator=group)
        if np.any((mse > 0) & np.isfinite(mse)):
            errors.set_yscale("log")
    return axes


def plot_coverage(
    study: Study | xr.DataTree,
    *,
    estimators: str | Iterable[str] | None = None,
    methods: str | Iterable[str] | None = None,
    n: int | None = None,
    shown: int = 100,
    ax: Any = None,
) -> Panels:
    """The first `shown` intervals around the true value, with the misses marked.

    It returns an array of axes, one for each estimator and method, at the smallest `n` by default.
    Each title gives the coverage over all the draws.

    Parameters
    ----------
    study : Study or xarray.DataTree
    estimators, methods : list of str, optional
        The labels to show.
    n : int, optional
        The sample size.
    shown : int
        The number of intervals in each panel.
    ax : matplotlib axes or array of them, optional
        Where to draw. By default a figure is made.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> study = ll.monte_carlo(ll.Exponential(lam=2), n=10, intervals="exact", random_seed=1)
    >>> len(ll.plot_coverage(study))
    1
    """
    study = read_study(study)
    check_count("shown", shown, 1)
    sizes = study.samples["n"].values.tolist()
    if n not in (None, *sizes):
        raise ModelError(f"`n={n!r}` is not in this study. Choose from {sizes}.")
    size = n or sizes[0]
    coverage = study.coverage.sel(n=size)
    pairs = [
        {"estimator": estimator, "interval": method}
        for estimator in _chosen("estimators", estimators, coverage["estimator"])
        for method in _chosen("methods", methods, coverage["interval"])
        if np.isfinite(coverage["coverage"].sel(estimator=estimator, interval=method))
    ]
    if not pairs:
        raise ModelError("This study has no such intervals. Give `monte_carlo` some `intervals`.")
    axes = style.panels(ax, len(pairs), size=(4.4, 3.0))
    for panel, pair in zip(axes, pairs, strict=True):
        every = study.samples["limits"].sel(estimator=pair["estimator"], n=size)[:, :shown]
        limits = every.sel(interval=pair["interval"]).values
        truth = study.statistics["truth"].sel(estimator=pair["estimator"], n=size).item()
        view = style.span([truth, *every.values.ravel()])
        x = np.arange(1, len(limits) + 1)
        missed = (limits[:, 0] > truth) | (limits[:, 1] < truth)
        lower, upper = np.clip(limits, *view).T
        panel.vlines(
            x[~missed],
            lower[~missed],
            upper[~missed],
            color=style.colour(0),
            linewidth=0.8,
            label="covers",
        )
        panel.vlines(x[missed], lower[missed], upper[missed], color=style.colour(1), linewidth=1.6)
        panel.plot(
            x[missed],
            (lower + upper)[missed] / 2,
            "x",
            color=style.colour(1),
            markersize=5,
            label="misses",
        )
        panel.axhline(truth, color=style.ink(), linewidth=1, label="truth")
        level = style.percent(coverage.attrs["ci_prob"])
        found = coverage["coverage"].sel(pair).item()
        panel.set(
            xlabel=f"simulated sample (n = {size})",
            ylabel=style.plain(pair["estimator"]),
            ylim=view,
        )
        title = f"{level} {pair['interval']}: covers {found:.1%}"
        if undefined := coverage["undefined"].sel(pair).item():
            title += f"\nof those that exist; {undefined:.1%} do not"
        panel.set_title(title, fontsize="medium")
    style.legend(axes, ax is None)
    return axes


def _chosen(argument: str, names: str | Iterable[str] | None, known: xr.DataArray) -> list[str]:
    labels = [str(label) for label in known.values]
    return labels if names is None else check_names(argument, names, labels)
