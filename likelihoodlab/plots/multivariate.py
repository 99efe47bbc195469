"""The rows of a multivariate fit, two columns at a time, with each component's ellipse."""

from itertools import combinations
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.plots import style
from likelihoodlab.plots.style import Panels
from likelihoodlab.predictions.membership import membership

_MOST_COLUMNS, _POINTS = 6, 120


def draw_ellipses(fit: Fit, ci_prob: float, ax: Any) -> Panels:
    """Each ellipse holds `ci_prob` of its component. A row has the colour of its likeliest one."""
    table, parts = fit.quantities.origin.frame, fit.distribution.weighted_parts
    assert table is not None
    y, names = table.to_numpy(), [style.plain(name) for name in table.columns]
    if len(names) == 1:
        return _draw_one_column(y[:, 0], names[0], parts, ax)
    likeliest = membership(fit).values.argmax(axis=1) if len(parts) > 1 else np.zeros(len(y))
    pairs = list(combinations(range(min(len(names), _MOST_COLUMNS)), 2))
    axes = style.panels(ax, len(pairs), columns=min(len(pairs), 3), size=(4.2, 3.8))
    angles = np.linspace(0, 2 * np.pi, _POINTS)
    circle = np.sqrt(-2 * np.log1p(-ci_prob)) * np.array([np.cos(angles), np.sin(angles)])
    for panel, pair in zip(axes, map(list, pairs), strict=True):
        for k, (_, part) in enumerate(parts):
            look = {"color": style.colour(k), "marker": style.MARKERS[k % len(style.MARKERS)]}
            panel.plot(*y[likeliest == k][:, pair].T, ls="", ms=3, alpha=0.6, mew=0, **look)
            variances, directions = np.linalg.eigh(part.variance()[np.ix_(pair, pair)])
            outline = part.mean()[pair, None] + directions * np.sqrt(variances.clip(0)) @ circle
            panel.plot(*outline, color=style.colour(k), lw=1.4, label=f"component {k}")
        panel.set(xlabel=names[pair[0]], ylabel=names[pair[1]])
    axes[0].set_title(
        f"Ellipses hold {style.percent(ci_prob)} of each component", fontsize="small", loc="left"
    )
    if len(parts) > 1:
        axes[0].legend(frameon=False, fontsize="small")
    return axes


def _draw_one_column(y: Array, name: str, parts: Any, ax: Any) -> Panels:
    [panel] = axes = style.panels(ax, 1)
    edges, grid = style.histogram_edges(y), np.linspace(*style.span(y), _POINTS)
    style.bars(panel, y, edges, fill=True, color=style.colour(0), alpha=0.45, label="data")
    density = sum(weight * part.pdf(grid[:, None]) for weight, part in parts)
    panel.plot(grid, density, color=style.colour(1), label="fitted")
    panel.set(xlabel=name, ylabel="density")
    panel.legend(frameon=False, fontsize="small")
    return axes
