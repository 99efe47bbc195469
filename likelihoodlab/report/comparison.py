"""Errors and intervals from several results and methods, as one long labelled table."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.arguments import check_choice
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.printing import count_statuses
from likelihoodlab.estimation.results import PointEstimate, Result
from likelihoodlab.report.advice import Record, advice
from likelihoodlab.uncertainty.information import ROBUST
from likelihoodlab.uncertainty.intervals import (
    ALL_METHODS,
    OF_FITS,
    Request,
    limits_of,
    requests_for,
    tail_areas,
)
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap
from likelihoodlab.uncertainty.standard_errors import errors_of


def records_of(
    results: Sequence[Result],
    methods: str | Iterable[str] | None,
    ci_prob: float,
    var_names: str | Iterable[str] | None,
    clusters: Any = None,
) -> list[Record]:
    if not results:
        raise ModelError("Give at least one result, such as a fit or a bootstrap.")
    for result in results:
        require(result, Result, "A comparison")
        if not result.layout.series.equals(results[0].layout.series):
            raise ModelError("These results are for different series. Compare them one by one.")
    base = Request(tail_areas(ci_prob), progressbar=True)
    names = [methods] if isinstance(methods, str) else list(methods or ())
    for name in names:
        check_choice("methods", name, ALL_METHODS)
        if not any(requests_for(result, [name], base) for result in results):
            raise ModelError(f"`methods` names {name!r}, which applies to none of these results.")
    if clusters is not None and names and not set(ROBUST) & set(names):
        raise ModelError('`clusters` needs "jackknife" or "sandwich" among the `methods`.')
    records = []
    for result, source in zip(_selected(results, var_names), _sources(results), strict=True):
        if result is None:
            continue
        is_plain = isinstance(result, Fit) and not result.is_weighted
        usual = ["wald", None] if is_plain else [None]
        usual += ["jackknife"] * (clusters is not None)
        for request in requests_for(result, names, base) or requests_for(result, usual, base):
            if request.covariance in ROBUST:
                request = request._replace(clusters=clusters)
            errors = errors_of(result, request.covariance, request.clusters)
            limits = limits_of(result, request)
            records.append(Record(result, source, errors, limits, request.clusters is not None))
    return records


def _selected(results: Sequence[Result], var_names: Any) -> list[Any]:
    """Each result with those of the names that it has."""
    if var_names is None:
        return list(results)
    kept: list[list[str]] = [[] for _ in results]
    for name in [var_names] if isinstance(var_names, str) else list(var_names) or [""]:
        errors = []
        for result, own in zip(results, kept, strict=True):
            try:
                result.select([name])
                own.append(name)
            except ModelError as error:
                errors.append(error)
        if len(errors) == len(results):
            raise errors[0]
    return [result.select(own) if own else None for result, own in zip(results, kept, strict=True)]


def _sources(results: Sequence[Result]) -> list[str]:
    several = len({result.point.identity for result in results}) > 1
    names: list[str] = []
    for result in results:
        point = result.point
        own = point.source_name(several)
        if result is not point:
            kind = result.name if isinstance(result, Bootstrap) else "jackknife"
            own = f"{kind} of {own}" if several and isinstance(point, Fit) else kind
        names.append(own)
    labels = [set(result.layout.labels) for result in results]
    earlier = [
        sum(names[j] == name and bool(labels[j] & labels[i]) for j in range(i))
        for i, name in enumerate(names)
    ]
    return [
        f"{name} {count + 1}" if count else name for name, count in zip(names, earlier, strict=True)
    ]


def comparison_of(records: Sequence[Record], ci_prob: float) -> xr.Dataset:
    """An `entry` for each quantity, source and method. docs/saved-format.md describes it."""
    order = list(
        dict.fromkeys(label for record in records for label in record.result.layout.labels)
    )
    names, columns = [], []
    for result, source, errors, limits, _ in records:
        point = result.point
        names += [
            (label, source, m) for label, m in zip(result.layout.labels, limits.names, strict=True)
        ]
        noise = np.zeros(limits.values.shape) if limits.mc_error is None else limits.mc_error
        columns.append(
            {
                "estimate": point.values,
                # An interval from the likelihood itself rests on no standard error.
                "se": np.where(np.isin(limits.names, OF_FITS), np.nan, errors.values),
                "lower": limits.values[..., 0],
                "upper": limits.values[..., 1],
                "mc_error": np.fmax(noise[..., 0], noise[..., 1]),
                "status": np.broadcast_to(point.statuses[:, None], point.values.shape),
            }
        )
    rank = {label: i for i, label in enumerate(order)}
    rows = sorted(
        {name: i for i, name in enumerate(names)}.values(), key=lambda i: (rank[names[i][0]], i)
    )
    records[0].result.layout.require_unused(["entry", "variable", "source", "method", *columns[0]])
    series = records[0].result.layout.series
    variables = {
        key: (
            (*series.dims, "entry"),
            np.hstack([c[key] for c in columns])[:, rows].reshape(*series.shape, -1),
        )
        for key in columns[0]
    }
    labels = {
        key: ("entry", [names[i][j] for i in rows])
        for j, key in enumerate(("variable", "source", "method"))
    }
    if np.isfinite(periods := np.hstack([one.result.point.periods for one in records])).any():
        labels["period"] = "entry", periods[rows].tolist()
    attrs = {"ci_prob": ci_prob, "notes": "\n".join(dict.fromkeys(_notes(records)))}
    attrs |= _sizes(records[0].result.point)
    return xr.Dataset(variables, {**series.coords, **labels}, attrs)


def _sizes(point: PointEstimate) -> dict[str, float]:
    """What large-sample theory counts. A series is one unit, and counts at its length."""
    n_units = point.unit_weights.sum(axis=1).max()
    if n_units == 1 and isinstance(point, Fit):
        n_units = np.fmax(point.likelihood.observed.sample_size.max(), 1)
    return {"n_parameters": int(point.n_parameters), "n_units": float(n_units)}


def _notes(records: Sequence[Record]) -> list[str]:
    notes = []
    for identity in dict.fromkeys(record.identity for record in records):
        own = [record for record in records if record.identity == identity]
        point = own[0].result.point
        notes += point.notes
        if any(record.result.point.needs_verdict for record in own):
            notes.append(point.message)
        for result, source, errors, limits, _ in own:
            notes += errors.notes + limits.notes
            if (
                isinstance(result, Bootstrap)
                and not np.isin(result.refits.statuses, point.statuses).all()
            ):
                notes.append(
                    f"Replicates of the {source}: {count_statuses(result.refits.statuses)}."
                )
        if point.layout.series.ndim or not point.has_estimate[0]:
            continue
        notes += advice(point, own)
    return notes
