"""Read a user's data for a model object, and refuse what the model cannot have produced."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.alignment import common_labels, in_order, like
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.inputs import (
    as_column,
    as_numbers,
    check_missing,
    refuse,
    sampling_weights,
    split_series,
    with_rows_last,
)
from likelihoodlab.models.data.observations import (
    WEIGHTS,
    Intervals,
    Observations,
    censored_columns,
    on_edges,
    without_idle_bounds,
)
from likelihoodlab.models.ranges import COUNT
from likelihoodlab.private.of_scipy import parts_of

# Beyond these sizes, the powers of the data that a fit needs overflow or underflow.
_SMALLEST, _LARGEST = 1e-90, 1e150
# The dim along which a design has its columns.
COLUMN = "design column"


def read_observations(
    model: Any,
    data: Any,
    *,
    counts: Any = None,
    truncation: Any = None,
    nan_policy: str = "raise",
    dim: str | None = None,
    weights: Any = None,
    designs: Mapping[str, Any] | None = None,
    labels: pd.Index | None = None,
) -> Observations:
    """Check the data against the model. Among many series, an unusable one gets no weight."""
    found = aligned(model, data, (counts, weights), truncation, dim, labels)
    model, data, (counts, sampling), truncation, labels = found
    lower, upper, keeps_order = read_bounds(data, dim)
    if not lower.size:
        raise DataError("`data` is empty. Check the selection that produced it.")

    def by_row(value: Any, argument: str) -> Array:
        column = as_rows(value, argument, dim, lower.shape[1])
        if np.ndim(value) and not keeps_order:
            raise DataError(
                f"`{argument}` has a value for each row, but `CensoredData` has sorted the rows "
                "by kind. Give the data as `ll.Intervals(lower, upper)`, which keeps their order."
            )
        return column

    weights = np.ones((1, lower.shape[1])) if counts is None else by_row(counts, "counts")
    require_counts(weights)
    known = lower if lower is upper else np.where(np.isnan(upper), upper, lower)
    weights = weights * ~check_missing(known, "data", nan_policy)
    given = model.given.items()
    varying = {k: by_row(v, k) for k, v in given if np.ndim(v) and not model.ranges[k].is_vector}
    shared = {name: np.asarray(value)[None] for name, value in given if name not in varying}
    first = data.lower if isinstance(data, Intervals) else data
    for name, design in _designs_by_series(designs or {}, first, dim).items():
        is_known = ~np.isnan(design[..., :1])
        weights = weights * is_known[..., 0]
        # A row that is left out still has to be a number.
        varying[name] = np.where(is_known, design, design[is_known[..., 0]][:1].sum(axis=0))
    if sampling is not None:
        varying[WEIGHTS], weights = sampling_weights(
            by_row(sampling, "weights"), weights, nan_policy
        )
    columns = {"lower": lower, "upper": upper}
    if truncation is not None:
        for name, bound, side in zip(("floor", "ceiling"), truncation, (-1, 1), strict=True):
            columns[name] = by_row(side * np.inf if bound is None else bound, "truncation")
            unknown = np.isnan(columns[name]) & (weights > 0)
            refuse(unknown, np.nan, "truncation", "missing", "Write no bound as -inf or inf.")
    columns = _with_shared_edges(columns)
    read = Observations(columns, varying, shared, weights, lower.shape[1], keeps_order, labels)

    for bad, cause, remedy in _faults(model, read):
        if dim is None:
            shown = np.where(np.isfinite(lower), lower, upper)
            refuse(bad & (weights > 0), shown, "data", cause, remedy)
        weights = weights * ~np.any(bad & (weights > 0), axis=1, keepdims=True)
    largest = np.max(np.abs(lower), where=np.isfinite(lower), initial=0) if dim is None else 1
    if largest > _LARGEST or 0 < largest < _SMALLEST:
        raise DataError(f"`data` reach {largest:.0e} in size, where squares fail. Change the unit.")
    ranges = (model.ranges[name] for name in model.free)
    needed = max(sum(max(r.simplex - 1, 0) or len(model.coords.get(r.dim, [0])) for r in ranges), 1)
    if dim is None and weights.sum() < needed:
        raise DataError(
            f"`data` has too few rows: {weights.sum():.0f} usable, where {model!r} needs at least "
            f"{needed}. Add data, or give some of the parameters."
        )
    weights = weights * (weights.sum(axis=1, keepdims=True) >= needed)
    return _tidied(model, replace(read, weights=weights))


def require_counts(counts: Array) -> None:
    remedy = "Give how many times each value was seen."
    refuse(~COUNT.holds(counts), counts, "counts", "negative, fractional or missing", remedy)


def aligned(
    model: Any,
    data: Any,
    multiples: tuple[Any, Any],
    truncation: Any,
    dim: str | None,
    labels: pd.Index | None = None,
) -> tuple[Any, Any, Any, Any, pd.Index | None]:
    """The first four arguments with all their rows in one order, and the labels of those rows.

    `multiples` are the counts and the weights. Any `labels` are those of the covariates.
    """
    if truncation is not None and not (
        isinstance(truncation, tuple | list) and len(truncation) == 2
    ):
        raise ModelError("`truncation` must be a pair (lower, upper), with None for no bound.")
    ends = list(data) if isinstance(data, Intervals) else [data]
    others = {"upper": ends[-1], "counts": multiples[0], "weights": multiples[1], **model.given}
    others |= {} if labels is None else {"covariates": pd.Series(0, labels)}
    others |= {f"truncation[{i}]": bound for i, bound in enumerate(truncation or ())}
    labels = common_labels(ends[0], others, dim)
    if dim is not None:
        with_rows_last(ends[0], dim)

    def align(value: Any, argument: str) -> Any:
        if dim is None:
            return in_order(value, labels, argument)
        return like(value, ends[0], dim, argument)

    return (
        model.at(**{name: align(value, name) for name, value in model.given.items()}),
        Intervals(ends[0], align(ends[1], "upper")) if isinstance(data, Intervals) else data,
        (align(multiples[0], "counts"), align(multiples[1], "weights")),
        truncation and tuple(align(bound, "truncation") for bound in truncation),
        labels,
    )


def _is_censored_data(data: Any) -> bool:
    """Nobody can hold SciPy's class without its module, which is slow to import."""
    return "scipy.stats" in sys.modules and isinstance(data, stats.CensoredData)


def read_bounds(data: Any, dim: str | None) -> tuple[Array, Array, bool]:
    if _is_censored_data(data):
        exact, left, right, both = parts_of(data)
        lower = np.concatenate([exact, np.full(len(left), -np.inf), right, both[:, 0]])
        upper = np.concatenate([exact, left, np.full(len(right), np.inf), both[:, 1]])
        kinds = sum(len(part) > 0 for part in (exact, left, right, both))
        return lower[None].astype(float), upper[None].astype(float), kinds < 2
    parts = data if isinstance(data, Intervals) else [data]
    bounds = [as_column(p, "data")[None] if dim is None else split_series(p, dim)[0] for p in parts]
    if bounds[0].shape != bounds[-1].shape:
        raise DataError(
            f"`Intervals` has {bounds[0].size} lower and {bounds[-1].size} upper bounds. "
            "Give both for every row."
        )
    lower, upper = bounds[0], bounds[-1]
    refuse(
        (np.isnan(lower) & np.isfinite(upper)) | (np.isfinite(lower) & np.isnan(upper)),
        np.fmax(lower, upper),
        "data",
        "intervals with NaN at one end only",
        "Write an open end as `lower=-np.inf` or `upper=np.inf`, where R has NA. For a row that is "
        "missing, make both ends NaN.",
    )
    return lower, upper, True


@np.errstate(all="ignore")
def _with_shared_edges(columns: dict[str, Array]) -> dict[str, Array]:
    """Give one value to bounds that differ by rounding alone, as 0.1 + 0.2 and 0.3 do."""
    lower, upper = columns["lower"], columns["upper"]
    if lower is upper or not (is_bin := (lower < upper) & np.isfinite(upper - lower)).any():
        return columns
    cuts = [bound.ravel() for name, bound in columns.items() if name in ("floor", "ceiling")]
    edges = np.unique(np.concatenate([lower[is_bin], upper[is_bin], *cuts]))
    edges, narrowest = edges[np.isfinite(edges)], np.min((upper - lower)[is_bin])
    was_single = np.array_equal(lower[is_bin], lower[is_bin].astype(np.float32))
    precision = tol.AS_TYPED if was_single else tol.ROUNDING
    slack = min(precision * np.abs(edges).max(), tol.SAME_POINT * narrowest)
    edges = edges[np.diff(edges, prepend=-np.inf) > slack]
    is_exact = lower == upper
    return {
        name: np.where(is_exact, bound, on_edges(bound, edges, slack))
        for name, bound in columns.items()
    }


def as_rows(value: Any, argument: str, dim: str | None, length: int) -> Array:
    if dim is not None and isinstance(value, xr.DataArray):
        return split_series(value, dim)[0]
    column = as_column(value, argument) if np.ndim(value) else as_numbers(value, argument)
    if column.ndim and len(column) != length:
        raise DataError(
            f"`{argument}` has {len(column)} values, but `data` has {length} rows. Give one value "
            "for each row."
        )
    return np.broadcast_to(column, (1, length))


def _faults(model: Any, read: Observations) -> list[tuple[Array, str, str]]:
    lower, upper = read.columns["lower"], read.columns["upper"]
    exact, support = lower == upper, model.support
    is_continuous = not (support.whole or support.circular or model.has_mass_at_zero)
    if not is_continuous and ("floor" in read.columns or np.any(lower < upper)):
        raise ModelError(
            f"{model.name} cannot be censored or truncated here, as it is not continuous on "
            "the line. Write it in PyMC, with `pm.Censored` or `pm.Truncated`."
        )
    least, most = read.bind(model).limits()
    if (
        lower is upper
        and len(read.columns) == 2
        and np.all(support.holds(lower) & (lower >= least) & (lower <= most))
    ):
        return []
    beyond = (upper <= np.fmax(least, support.lower)) | (lower >= np.fmin(most, support.upper))
    other = "Correct them, or choose another model."
    faults = [
        (exact & np.isinf(lower), "infinite", "Remove them, or give them as censored."),
        (lower > upper, "intervals with the lower bound above the upper", "Swap the bounds."),
        (np.isinf(lower) & np.isinf(upper), "intervals with no finite bound", "Remove them."),
        (exact & support.whole & (lower != np.round(lower)), "fractional, so not counts", other),
        (
            exact & ~support.holds(lower),
            f"outside the support of {model.name}, which takes {support}",
            "Give angles in radians." if support.circular else other,
        ),
        (
            np.where(exact, (lower < least) | (lower > most), beyond),
            f"outside the support of {model!r}",
            other,
        ),
    ]
    if "floor" in read.columns:
        floor, ceiling = read.columns["floor"], read.columns["ceiling"]
        inside = np.where(
            exact, (lower >= floor) & (lower <= ceiling), (upper > floor) & (lower < ceiling)
        )
        remedy = "A truncated sample has no values beyond its bounds, so check `truncation`."
        faults.append((~inside | ~(floor < ceiling), "outside their truncation bounds", remedy))
    return faults


def _tidied(model: Any, read: Observations) -> Observations:
    """Fill the unused rows with usable values, and drop the bounds that say nothing."""
    columns, used = dict(read.columns), read.weights > 0
    if not used.all():
        source = np.where(used, np.arange(read.length), used.argmax(axis=1, keepdims=True))
        series = np.where(used.any(axis=1), np.arange(len(used)), used.any(axis=1).argmax())
        for name, column in columns.items():
            columns[name] = np.broadcast_to(column, used.shape)[series[:, None], source[series]]
    lower, upper = columns.pop("lower"), columns.pop("upper")
    if np.array_equal(lower, upper):
        lower = upper = _level_if_only_rounded(lower)
    kept = {"y": model.prepare(lower if used.any() else np.zeros(lower.shape))}
    for name, bound in columns.items():
        if np.any((bound > model.support.lower) & (bound < model.support.upper)):
            kept[name] = without_idle_bounds(model, bound, bound)[name == "ceiling"]
    if np.any(lower < upper):
        kept |= censored_columns(model, lower, upper, kept)
    return replace(read, columns=kept)


def _level_if_only_rounded(y: Array) -> Array:
    """A series whose values differ as 0.1 + 0.2 and 0.3 do is constant, and has no spread."""
    is_level = np.ptp(y, axis=1, keepdims=True) < tol.LAST_DIGITS * np.abs(y[:, :1])
    return np.where(is_level, y[:, :1], y) if is_level.any() else y


def _designs_by_series(designs: Mapping[str, Any], data: Any, dim: str | None) -> dict[str, Array]:
    """Each design over (series, row, column), where one series may stand for all."""

    def stacked(design: Any) -> Array:
        if dim is None or design.ndim == 2:
            return np.asarray(design)[None]
        rows_last = with_rows_last(data, dim)
        whole = design.broadcast_like(rows_last).transpose(*rows_last.dims, COLUMN).values
        return whole.reshape(-1, *whole.shape[-2:])

    return {name: stacked(design) for name, design in designs.items()}
