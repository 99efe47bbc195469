"""Simulate observations from a family, under the censoring and truncation of a real sample."""

from dataclasses import replace

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.predicting.censoring import draw_limits
from likelihoodlab.models.data.observations import Observations, censored_columns, on_edges
from likelihoodlab.models.family import Family
from likelihoodlab.roots import invert

# The chance that a simulated table would have a count beyond either end of its range.
_OMITTED = 1e-9


@np.errstate(all="ignore")
def draw_like(
    model: Family, observed: Observations, rng: np.random.Generator, count: int
) -> Observations:
    """`count` samples like the first series. `model` has every parameter given."""
    truncated = observed.is_truncated
    if (
        not observed.by_row
        and not truncated
        and (table := _draw_table(model, observed, rng, count))
    ):
        return table
    observed = observed.expanded()
    model, columns = observed.bind(model), dict(observed.columns)
    shape = (count, observed.length)
    if truncated:
        floor, ceiling = columns.get("floor", -np.inf), columns.get("ceiling", np.inf)
        y = _between(model, floor, ceiling, rng.random(shape))
    else:
        y = model.evaluate("rvs", size=shape, random_state=rng)
    columns["y"] = y = model.inside_support(y)
    if "lower" in columns:
        bounds = _censor(y, columns["lower"][0], columns["upper"][0], rng)
        columns |= censored_columns(model, *bounds, columns)
    return replace(observed, columns=columns)


def _draw_table(
    model: Family, observed: Observations, rng: np.random.Generator, count: int
) -> Observations | None:
    """New counts for each value or bin, where the data are a frequency table or are binned."""
    used = observed.weights[0] > 0
    total = int(observed.weights[0].sum())
    if "lower" in observed.columns:
        lower, upper = (observed.columns[name][0, used] for name in ("lower", "upper"))
        edges = np.unique(np.concatenate([[-np.inf, np.inf], lower, upper]))
        if np.any(np.searchsorted(edges, upper) - np.searchsorted(edges, lower) != 1):
            return None
        columns = censored_columns(model, edges[None, :-1], edges[None, 1:], {})
    elif model.support.whole and total > used.sum():
        first = model.quantile(_OMITTED / total)
        last = model.evaluate("isf", max(_OMITTED / total, tol.LEAST_TAIL))
        if not last - first < total:
            return None
        values = np.arange(first, last + 1)
        edges = np.append(-np.inf, values)
        columns = {"y": values[None]}
    else:
        return None
    shares = np.diff(np.concatenate([[0], model.cdf(edges[1:-1]), [1]])).clip(0)
    weights = rng.multinomial(total, shares / shares.sum(), count).astype(float)
    return replace(observed, columns=columns, weights=weights, length=len(shares))


def _between(model: Family, floor: Array | float, ceiling: Array | float, level: Array) -> Array:
    below, above = model.cdf(floor), model.sf(floor)
    if np.all(below < 0.5):
        y = model.quantile(below + level * (model.cdf(ceiling) - below))
    else:
        y = model.evaluate("isf", above - level * (above - model.sf(ceiling)))
    if not np.all((y >= floor) & (y <= ceiling) & np.isfinite(y)):
        # So far out that the tail areas underflow.
        near, far = model.evaluate("logsf", floor), model.evaluate("logsf", ceiling)
        target = near + np.log1p(level * np.expm1(far - near))
        y = invert(lambda x: -model.evaluate("logsf", x), -target, floor, ceiling)
    return y


def _censor(y: Array, lower: Array, upper: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The interval in which each new value is seen, given those of the real rows."""
    left, right = np.isinf(lower), np.isinf(upper)
    if np.all(left | right):
        # Each row was inspected once.
        cut = np.where(left, upper, lower)
        return np.where(y > cut, cut, -np.inf), np.where(y > cut, np.inf, cut)
    # A row that was seen within an interval is inspected on a grid of that width.
    width = np.where(left | right, 0.0, upper - lower)
    low = np.where(width > 0, lower + np.floor((y - lower) / width) * width, y)
    high = low + width
    if width.any():
        # Arithmetic on the grid misses the edges that were recorded by a rounding error.
        edges = np.unique([lower[width > 0], upper[width > 0]])
        slack = tol.SAME_POINT * width[width > 0].min()
        low, high = (np.where(width > 0, on_edges(end, edges, slack), end) for end in (low, high))
    ceiling = draw_limits(np.where(left, upper, lower), right, rng, len(y))
    floor = -draw_limits(-np.where(right, lower, upper), left, rng, len(y))
    cases = [y > ceiling, y < floor]
    return np.select(cases, [ceiling, -np.inf], low), np.select(cases, [np.inf, floor], high)
