"""A time series or a spectrum, drawn along its own axis with the fitted model."""

from typing import Any, NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.layout import plain_labels
from likelihoodlab.likelihood.reading.observed_variables import is_time_series
from likelihoodlab.plots import style
from likelihoodlab.uncertainty.fitted_distribution import Fitted

# Fewer counts than this are no spectrum, and more than the second are too close for error bars.
_FEWEST_BINS, _MOST_BARS = 10, 150


class Axis(NamedTuple):
    name: str
    values: Array


def axis_of(fitted: Fitted) -> Axis | None:
    """That along which the observations of a series or of a spectrum of counts lie."""
    graph, count = fitted.likelihood.graph, len(fitted.values)
    if not graph.observed or fitted.counts.max() > 1:
        return None
    variable = graph.observed[fitted.position]
    present = np.ones(variable.data.shape, bool) if variable.present is None else variable.present
    if present.ndim != 1:
        return None
    [dim] = graph.dims.get(variable.name) or [None]
    labels = graph.coords.get(dim or "")
    own = [] if labels is None else [Axis(str(dim), plain_labels(labels)[present])]
    source = fitted.fit.quantities.origin.source
    # The entries of a spatial field or of a Gaussian process need not be in any order.
    in_time = [
        one for one in graph.latents if source and is_time_series(source.variables[one.name])
    ]
    lengths = (one.example.shape[-1] for one in in_time)
    if variable.is_time_series or len(present) in lengths:
        named = [one for one in own if one.values.dtype.kind in "iufM"]
        return (named or [Axis(dim or "time", np.flatnonzero(present))])[0]
    if not fitted.is_discrete or fitted.values.max() < 2 or count < _FEWEST_BINS:
        return None
    origin = fitted.fit.quantities.origin
    if origin.frame is not None:
        columns = origin.frame.items() if origin.frame.shape[1] == 1 else ()
        others = [Axis(str(name), column.to_numpy()) for name, column in columns]
    else:
        others = [Axis(*pair) for pair in origin.source.data.items()] if origin.source else []
    others = [one for one in own if one.values[0] != 0] + others
    others += [Axis("bin", one) for one in fitted.likelihood.observed.covariates()] * (
        origin.frame is None
    )
    return next((one for one in others if _is_grid(one.values, count)), None)


def _is_grid(values: Array, count: int) -> bool:
    """Whether they rise by equal steps or by equal ratios."""
    if np.shape(values) != (count,) or values.dtype.kind not in "iuf":
        return False
    scales = [values, np.log(values)] if values.min() > 0 else [values]
    return any(np.ptp(np.diff(one)) < tol.SAME_POINT * (one[1] - one[0]) for one in scales)


def draw_sequence(
    above: Any, below: Any, fitted: Fitted, axis: Axis, centres: Any, label: str
) -> None:
    """The data with the fitted `centres`, and beneath them the pulls."""
    x, y, look = axis.values, fitted.values, {"color": style.colour(0), "markersize": 3}
    if fitted.is_discrete and y.max() > 1 and len(x) <= _MOST_BARS:
        above.errorbar(x, y, np.sqrt(y), fmt="o", linewidth=0.6, label="data ± √count", **look)
    else:
        above.plot(x, y, "o", markeredgewidth=0, label="data", **look)
    if centres is not None:
        steps = "steps-mid" if fitted.is_discrete else "default"
        above.plot(x, centres, color=style.colour(1), linewidth=1.2, drawstyle=steps, label=label)
    above.set(xlabel=style.plain(axis.name), ylabel=style.plain(fitted.name))
    above.legend(fontsize="small", frameon=False)
    below.sharex(above)
    below.plot(x, fitted.residuals, "o", markeredgewidth=0, **look)
    below.axhline(0, color=style.colour(1), linewidth=1)
    below.set(xlabel=style.plain(axis.name), ylabel="pull (quantile residual)")
