"""Plots of the data against the fitted model."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import ndtri

from likelihoodlab.arguments import Seed, check_names, check_probability, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require, require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.execution import check_draws
from likelihoodlab.plots import style
from likelihoodlab.plots.multivariate import draw_ellipses
from likelihoodlab.plots.sequences import axis_of, draw_sequence
from likelihoodlab.plots.style import Panels
from likelihoodlab.predictions.predict import fitted_distribution, levels_of
from likelihoodlab.uncertainty.fitted_distribution import Fitted, Ranks, order_statistics
from likelihoodlab.uncertainty.residuals import require_whole_distribution

# A variable with fewer observations than this has no distribution to show.
_LEAST_SHOWN = 3


def plot_fit(
    fit: Fit,
    *,
    var_names: str | Iterable[str] | None = None,
    ci_prob: float = 0.95,
    draws: int = 199,
    random_seed: Seed = 0,
    ax: Any = None,
) -> Panels:
    """Four views of how well the model fits each observed variable, as an array of axes.

    Where all rows share a distribution they are its density, its CDF, and Q-Q and P-P plots. Binned
    counts have their pulls in place of the P-P plot. For a regression they are the quantile
    residuals against the fitted values and the rows, and their Q-Q and P-P plots. A time series, or
    a spectrum of counts on a grid, is drawn with the fitted model, and has its pulls beneath. A
    multivariate fit shows each pair of its first six columns, with an ellipse for each component.

    Where there is no CDF, each observation is ranked among simulated ones. Bands and envelopes are
    simultaneous: if the model is right, all the points lie inside with the probability `ci_prob` or
    more.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    var_names : str or list of str, optional
        The observed variables of a PyMC model to show. By default each has its own panels, and one
        with under three observations has only that of its residuals.
    ci_prob : float
        The level of the bands and envelopes.
    draws : int
        The number of data sets that are simulated and fitted for the envelopes.
    random_seed : int or Generator
        The default is fixed, so the same call gives the same answer.
    ax : matplotlib axes or array of them, optional
        Where to draw. By default a figure is made.

    Returns
    -------
    numpy.ndarray of matplotlib axes

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> len(ll.plot_fit(ll.fit(ll.Normal(), [4.1, 5.2, 6.3, 4.4, 5.9])))
    4
    """
    require(fit, Fit, "`plot_fit`")
    require_true_likelihood(fit, "`plot_fit`")
    fit.layout.require_one_series("`plot_fit`")
    check_probability("ci_prob", ci_prob)
    check_draws(draws, 19)
    if not fit.solution.has_maximum[0]:
        axes = style.panels(ax, 1)
        style.say(axes[0], fit.message)
        return axes
    if fit.likelihood.parts.multivariate:
        return draw_ellipses(fit, ci_prob, ax)
    require_whole_distribution(fit, "`plot_fit`")
    variables = _chosen(fit, var_names, draws, resolve_seed(random_seed))
    ordered = order_statistics(variables, ci_prob, draws)
    counts = [4 if one.is_alone or len(one.values) >= _LEAST_SHOWN else 1 for one in variables]
    # Single panels come last, so that each of the other variables has a block of its own.
    order = sorted(range(len(variables)), key=lambda i: -counts[i])
    columns = 4 if len(counts) > 1 and 1 not in counts else 2
    axes = style.panels(ax, sum(counts), columns=columns, size=(4.2, 3.4))
    for i, own in zip(order, np.split(axes, np.cumsum(sorted(counts)[::-1])), strict=False):
        if counts[i] == 1:
            _draw_against(own[0], variables[i], np.arange(len(variables[i].values)), "row")
        else:
            _draw_views(own, variables[i], *ordered[i], ci_prob)
    if ax is None:
        axes[0].figure.get_layout_engine().set(hspace=0.08)
    return axes


def _chosen(fit: Fit, var_names: str | Iterable[str] | None, draws: int, seed: int) -> list[Fitted]:
    if not (count := len(fit.likelihood.observed.entries_by_variable)):
        raise ModelError("A likelihood of potentials has no CDF. Give it an observed variable.")
    ranks = Ranks.if_needed(fit, draws, seed)
    variables = {(one := Fitted(fit, seed, i, ranks)).name: one for i in range(count)}
    names = [var_names] if isinstance(var_names, str) else list(var_names or variables)
    return [variables[name] for name in check_names("var_names", names, list(variables))]


def _draw_views(
    axes: Any, fitted: Fitted, ordered: Array, envelope: Array | None, ci_prob: float
) -> None:
    name = style.plain(fitted.name)
    of_name = "" if fitted.is_alone else f" of {name}"
    if fitted.rows_are_alike:
        _draw_density(axes[0], fitted)
        _draw_cdf(axes[1], fitted, ci_prob)
        for panel in axes[:2]:
            panel.set_xlabel(name)
            if fitted.bulk:
                _show_bulk(panel, fitted, fitted.bulk)
        scale = fitted.quantile
        quantities = (f"fitted quantile of {name}", f"observed {name}")
    else:
        if axis := axis_of(fitted):
            axes = axes[[0, 2, 1, 3]]
            draw_sequence(axes[0], axes[1], fitted, axis, *_centres(fitted)[::-1])
        else:
            _draw_residuals(axes[:2], fitted)
        scale = ndtri
        quantities = ("normal quantile", f"quantile residual{of_name}")
    if fitted.is_binned and fitted.rows_are_alike:
        _draw_pulls(axes[3], fitted, name, ci_prob)
    band = f"{style.percent(ci_prob)} simultaneous\nsimulated envelope"
    views: list[tuple[Any, tuple[str, str], str]] = [
        (scale, quantities, "Q-Q"),
        (np.asarray, ("empirical probability", f"fitted CDF{of_name} at the data"), "P-P"),
    ]
    views = views[:1] if fitted.is_binned and fitted.rows_are_alike else views
    for panel, (to_axis, names, title) in zip(axes[2:], views, strict=False):
        x = to_axis(fitted.positions)
        if envelope is not None:
            panel.fill_between(
                x, *to_axis(envelope), color=style.colour(0), alpha=0.2, linewidth=0, label=band
            )
            panel.legend(fontsize="small", loc="upper left", frameon=False)
        panel.plot(x, x, color=style.colour(1), linewidth=1)
        panel.plot(x, to_axis(ordered), ".", color=style.colour(0), markersize=4)
        randomised = fitted.is_discrete or fitted.is_censored.any()
        panel.set(xlabel=names[0], ylabel=names[1])
        how = " (randomised)" * bool(randomised) if fitted.ranks is None else " (simulated ranks)"
        panel.set_title(title + how, fontsize="medium")
    if fitted.rows_are_alike and len(levels := levels_of(fitted.fit)):
        for axis in (*(panel.xaxis for panel in axes[:3]), axes[2].yaxis):
            style.name_levels(axis, levels)
    if fitted.bulk and fitted.rows_are_alike:
        decade = 10 ** np.round(np.log10(np.abs(fitted.bulk).max()))
        axes[2].set_xscale("symlog", linthresh=decade)
        axes[2].set_yscale("symlog", linthresh=decade)


def _draw_pulls(ax: Any, fitted: Fitted, name: str, ci_prob: float) -> None:
    """Pearson's residual of each bin's count. Empty bins between the others count too."""
    edges = np.unique([fitted.lower, fitted.upper])
    counts = np.bincount(np.searchsorted(edges, fitted.lower), fitted.counts, len(edges) - 1)
    expected = fitted.counts.sum() * np.diff(fitted.cdf(edges))
    pulls, ends = (counts - expected) / np.sqrt(expected), fitted.with_closed_bins(edges)
    # An open bin is drawn as wide as a typical one.
    seen = ends[np.isfinite(ends)]
    width = np.median(np.diff(seen)) if len(seen) > 1 else 1.0
    ends = np.where(np.isfinite(ends), ends, np.clip(ends, seen[0] - width, seen[-1] + width))
    ax.stairs(pulls, ends, fill=True, color=style.colour(0), alpha=0.45)
    ax.axhline(0, color=style.colour(1), linewidth=1)
    # Binomial limits with Bonferroni's correction hold for all the bins at once.
    total = fitted.counts.sum()
    for limit in stats.binom.interval(1 - (1 - ci_prob) / len(counts), total, expected / total):
        pull = (limit - expected) / np.sqrt(expected)
        ax.stairs(pull, ends, baseline=None, color=style.ink(), linewidth=0.6, linestyle=":")
    ax.set(xlabel=name, ylabel="(count − fitted) / √fitted")
    ax.set_title("Pulls", fontsize="medium")


def _show_bulk(ax: Any, fitted: Fitted, bulk: tuple[float, float]) -> None:
    left, right = style.span(bulk, 0.03)
    hidden = np.average((fitted.values < left) | (fitted.values > right), weights=fitted.counts)
    ax.set_xlim(left, right)
    ax.set_title(f"{100 * hidden:.2g}% of the data are off the axis", fontsize="small", loc="right")


def _draw_density(ax: Any, fitted: Fitted) -> None:
    values, mass = fitted.empirical()
    values = fitted.with_closed_bins(values)
    seen = np.isfinite(values)
    values, mass = values[seen], mass[seen]
    if fitted.is_discrete and np.ptp(values) < 60:
        grid = np.arange(max(values[0] - 1, min(values[0], 0)), values[-1] + 2)
        ax.bar(values, mass, color=style.colour(0), alpha=0.45, label="data")
        ax.plot(
            grid,
            fitted.cdf(grid) - fitted.cdf(grid - 1),
            "o",
            markersize=4,
            color=style.colour(1),
            label="fitted",
        )
        ax.locator_params("x", integer=True)
    else:
        edges = style.histogram_edges(
            np.repeat(
                fitted.values, np.ceil(fitted.counts / fitted.counts.min()).clip(1, 100).astype(int)
            )
        )
        width = edges[1] - edges[0]
        below, above = np.ceil(
            np.clip([edges[0] - values[0], values[-1] - edges[-1]], 0, 200 * width) / width
        )
        edges = edges[0] + width * np.arange(-below, len(edges) + above)
        if fitted.is_censored.all():
            edges = fitted.with_closed_bins(np.unique([fitted.lower, fitted.upper]))
            edges = edges[np.isfinite(edges)][:: 1 + len(edges) // 40]
        # A mass at an upper bound belongs to the bin below it.
        shares = np.histogram(np.nextafter(values, -np.inf), edges, weights=mass)[0]
        heights = shares / np.diff(edges)
        is_censored = fitted.is_censored.any() and not fitted.is_binned
        label = "data, adjusted for censoring" if is_censored else "data"
        ax.stairs(heights, edges, fill=True, color=style.colour(0), alpha=0.45, label=label)
        cuts = np.linspace(*style.span(fitted.bulk or [*edges, *values], 0.05), 400)
        cuts = np.unique(np.round(cuts)) if fitted.is_discrete else cuts
        grid = (cuts[1:] + cuts[:-1]) / 2
        density = np.diff(fitted.cdf(cuts)) / np.diff(cuts)
        ax.plot(grid, density, color=style.colour(1), label="fitted")
        ax.set_ylim(0, 1.35 * max(heights.max(), min(np.nanmax(density), 2 * heights.max())))
    grid = np.round(grid) if fitted.is_discrete else grid
    for i, share in enumerate(fitted.components(grid)):
        ax.plot(
            grid,
            share,
            color=style.ink(),
            linestyle="--",
            linewidth=0.9,
            label="components" * (i == 0),
        )
    ax.set_ylabel("probability" if fitted.is_discrete else "density")
    ax.legend(fontsize="small", frameon=False)


def _draw_cdf(ax: Any, fitted: Fitted, ci_prob: float) -> None:
    (_draw_bin_edges if fitted.is_binned else _draw_steps)(ax, fitted, ci_prob)
    grid = np.linspace(*style.span(fitted.bulk or [*fitted.values, *fitted.upper], 0.05), 600)
    ax.plot(grid, fitted.cdf(grid), color=style.colour(1), label="fitted")
    ax.set_ylabel("cumulative probability")
    ax.legend(fontsize="small", frameon=False, loc="best")


def _draw_bin_edges(ax: Any, fitted: Fitted, ci_prob: float) -> None:
    """Binned data show their CDF only at the edges of the bins."""
    edges, mass = fitted.empirical()
    edges, below = edges[np.isfinite(edges)], np.cumsum(mass)[np.isfinite(edges)]
    reach = np.abs(np.asarray(fitted.band(edges, ci_prob)) - below)
    label = f"empirical, {style.percent(ci_prob)} DKW band"
    ax.errorbar(edges, below, reach, fmt="o", markersize=4, color=style.colour(0), label=label)


def _draw_steps(ax: Any, fitted: Fitted, ci_prob: float) -> None:
    values, mass = fitted.empirical()
    left, right = style.span(fitted.values, 0.05)
    x = np.concatenate([[left], values[np.isfinite(values)], [right]])
    below = np.append(0, np.cumsum(mass[np.isfinite(values)]))
    below = np.append(below, below[-1])
    censored = fitted.is_censored.any()
    ax.step(
        x,
        below,
        where="post",
        color=style.colour(0),
        label="Kaplan-Meier/Turnbull" if censored else "empirical",
    )
    if (band := fitted.band(x, ci_prob)) is not None:
        label = f"{style.percent(ci_prob)} {'Hall-Wellner' if censored else 'DKW'} band"
        ax.fill_between(
            x, *band, step="post", color=style.colour(0), alpha=0.2, linewidth=0, label=label
        )


def _centres(fitted: Fitted) -> tuple[str, Any]:
    """The fitted mean of each observation, or its median where it has no mean, and their name."""
    name, variables = style.plain(fitted.name), fitted.likelihood.graph.observed
    if (
        fitted.ranks is None
        and (ahead := fitted.likelihood.predictive.one_step_ahead(fitted.x)) is not None
    ):
        return f"{name} as its earlier values predict it", ahead[0, fitted.entries]
    kind, centres = "fitted mean", None
    # A prediction has one value for each row, so it cannot serve a matrix.
    is_vector = [(one.data if one.present is None else one.present).ndim == 1 for one in variables]
    # That of correlated values is smoothed, and so would follow their residuals.
    if all(is_vector) and all(one.sequential_location is None for one in variables):
        with suppress(ModelError):
            distribution = fitted_distribution(fitted.fit)
            with suppress(ModelError):
                centres = distribution.mean()
            if centres is None or not np.isfinite(centres).all():
                kind, centres = "fitted median", distribution.quantile(0.5)
    if centres is None or np.shape(centres) != fitted.counts.shape:
        kind, centres = "simulated mean", fitted.simulated_means()
    if centres is None or not np.ptp(centres) > 0:
        return "", None
    if list(levels := levels_of(fitted.fit)) != list(range(len(levels))):
        name = f"the level of {name}, counted from 0"
    return f"{kind} of {name}", np.repeat(centres, fitted.counts.astype(int))


def _draw_residuals(axes: Any, fitted: Fitted) -> None:
    label, centres = _centres(fitted)
    if centres is None:
        edges = style.histogram_edges(residuals := fitted.residuals)
        style.bars(axes[0], residuals, edges, fill=True, alpha=0.45, color=style.colour(0))
        axes[0].set(xlabel=_residual_label(fitted), ylabel="density")
    else:
        _draw_against(axes[0], fitted, centres, label)
    _draw_against(axes[1], fitted, np.arange(len(fitted.residuals)), "row")


def _draw_against(ax: Any, fitted: Fitted, x: Array, label: str) -> None:
    ax.plot(x, fitted.residuals, ".", color=style.colour(0), markersize=4)
    ax.axhline(0, color=style.colour(1), linewidth=1)
    ax.set(xlabel=label, ylabel=_residual_label(fitted))
    ax.locator_params("x", integer=x.dtype.kind == "i")


def _residual_label(fitted: Fitted) -> str:
    return "quantile residual" + f" of {style.plain(fitted.name)}" * (not fitted.is_alone)
