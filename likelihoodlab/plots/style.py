"""What all plots share: axes, colours and labels."""

import textwrap
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from likelihoodlab import tolerances as tol
from likelihoodlab.errors import ModelError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A flat array of Matplotlib's axes, which is what every plot returns.
Panels = NDArray[np.object_]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_SAFE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6B6B6B"]
MARKERS = "osD^vP*X"
DASHES = ["-", "--", "-.", ":"]
_MOST_PANELS = 36


def _matplotlib() -> Any:
    """It is slow to import, and many programs draw nothing."""
    return import_module("matplotlib")


def colour(i: int) -> str:
    """The active style's colour, or a safe one in place of Matplotlib's own defaults."""
    mpl = _matplotlib()
    cycle = mpl.rcParams["axes.prop_cycle"]
    return _SAFE[i % len(_SAFE)] if cycle == mpl.rcParamsDefault["axes.prop_cycle"] else f"C{i}"


def ink() -> str:
    return _matplotlib().rcParams["text.color"]


def plain(label: object) -> str:
    """A user's label, kept from being read as mathematics, or hidden for its first underscore."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def name_levels(axis: Any, levels: Any) -> None:
    """Put the user's own categories on an axis that runs over their codes."""
    axis.set_ticks(range(len(levels)), [plain(level) for level in levels])


def percent(probability: float) -> str:
    return f"{100 * probability:g}%"


def panels(
    ax: Any, count: int, *, columns: int = 3, size: tuple[float, float] = (4.0, 3.2)
) -> Panels:
    """A flat array of the given axes, or of new ones."""
    if ax is not None:
        axes = np.ravel(np.array(ax, object))
        if len(axes) < count:
            raise ModelError(f"`ax` holds {len(axes)} axes, but this plot has {count} panels.")
        return axes[:count]
    if count > _MOST_PANELS:
        raise ModelError(f"{count} panels are too many for a figure. Choose some with `var_names`.")
    import matplotlib.pyplot as plt

    rows = -(-count // columns)
    columns = -(-count // rows)
    figure_size = max(size[0] * columns, 5.0), size[1] * rows
    _, grid = plt.subplots(rows, columns, figsize=figure_size, layout="constrained", squeeze=False)
    axes = grid.ravel()
    for spare in axes[count:]:
        spare.remove()
    # A style made for large single panels has type too large for these.
    scale = max(1.0, float(axes[0].xaxis.label.get_fontsize()) / 11)
    axes[0].figure.set_size_inches(np.multiply(figure_size, scale))
    return axes[:count]


def legend(axes: Any, own_figure: bool) -> None:
    """One legend for all panels: below a figure of our own, and else inside the first panel."""
    found = {k: h for ax in axes for h, k in zip(*ax.get_legend_handles_labels(), strict=True)}
    if found and own_figure:
        figure = axes[0].figure
        columns = int(np.clip(figure.get_figwidth() * 11 // (max(map(len, found)) + 8), 1, 4))
        figure.legend(
            found.values(),
            found,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize="small",
        )
        figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(found) // columns))
    elif found:
        axes[0].legend(found.values(), found, fontsize="small")


def say(ax: "Axes", message: str) -> None:
    """Fill a panel with the reason that it has nothing to show."""
    ax.text(
        0.5,
        0.5,
        plain(textwrap.fill(message, 44)),
        ha="center",
        va="center",
        fontsize="small",
        transform=ax.transAxes,
    )
    ax.set(xticks=[], yticks=[])


def span(values: Any, margin: float = 0.08) -> tuple[float, float]:
    """Axis limits around the finite values."""
    finite = np.asarray(values, float)[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    room = margin * (high - low) or 0.1 * abs(high) or 1.0
    return low - room, high + room


def histogram_edges(values: Any) -> Any:
    """Bins over the bulk of the finite values, aligned with any lattice that they lie on."""
    finite = values[np.isfinite(values)]
    first, third = np.quantile(finite, [0.25, 0.75])
    reach = 4 * (third - first) or np.inf
    bulk = finite[(finite >= first - reach) & (finite <= third + reach)]
    count = int(np.clip(2 * len(bulk) ** (1 / 3), 5, 50))
    distinct = np.unique(bulk)
    step = np.diff(distinct).min() if len(distinct) > 1 else 0.0
    ticks = (distinct - distinct[0]) / (step or 1.0)
    if step and ticks[-1] < 1000 and np.allclose(ticks, ticks.round(), rtol=0, atol=tol.SAME_POINT):
        width = np.ceil(ticks[-1] / count)
        return distinct[0] + step * (np.arange(0, ticks[-1] + width + 0.5, width) - 0.5)
    return np.linspace(*span(bulk, tol.SAME_VALUE), count + 1)


def bars(ax: "Axes", values: Any, edges: Any, **options: Any) -> None:
    """A histogram on the scale of a density, in which values off the axis keep their share."""
    heights = np.histogram(values[np.isfinite(values)], edges)[0] / np.sum(~np.isnan(values))
    ax.stairs(heights / np.diff(edges), edges, **options)
