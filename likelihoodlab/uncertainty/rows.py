"""The rows of a fit or an estimate, as resampling and the sandwich see them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.inputs import as_labels
from likelihoodlab.solvers.problem import Array

Point = Fit | Estimate


def row_weights(result: Point) -> Array:
    """How often each row was observed, over (series, row)."""
    return result.likelihood.weights if isinstance(result, Fit) else result.present * 1.0


def row_groups(result: Point) -> Array:
    """A code for each row's observed variable, where these are resampled apart."""
    if isinstance(result, Estimate):
        return np.zeros(result.present.shape[1], int)
    sizes = [len(group.rows) for group in result.likelihood.rows.groups]
    return np.repeat(np.arange(len(sizes)), sizes)


def sum_by_group(values: Array, codes: Array) -> Array:
    """Values over (series, row, ...), summed over the rows that share a code."""
    order = np.argsort(codes)
    firsts = np.unique(codes[order], return_index=True)[1]
    return np.add.reduceat(values[:, order], firsts, axis=1)


def count_groups(result: Point, codes: Array) -> Array:
    """How many of these clusters or strata have rows in each series."""
    return np.count_nonzero(sum_by_group(row_weights(result), codes), axis=1)


def require_separate_rows(result: Point, action: str) -> None:
    if isinstance(result, Fit) and (reason := result.likelihood.rows.why_not_exchangeable()):
        raise ModelError(f"{action} needs separate rows, but {reason}.")


def require_order(result: Point, argument: str) -> None:
    if isinstance(result, Fit) and not result.likelihood.in_order:
        raise DataError(
            f"{argument} needs the rows in their order, but `CensoredData` has sorted them by "
            "kind. Give the data as `ll.Intervals(lower, upper)`."
        )


def row_labels(result: Point, labels: Any, argument: str) -> Array:
    """A code for each row, from labels for the user's rows, missing ones included."""
    require_order(result, f"`{argument}`")
    size = row_weights(result).shape[1]
    used = row_weights(result).any(axis=0)
    if isinstance(result, Estimate) or result.likelihood.n_given < size:
        length = size if isinstance(result, Estimate) else result.likelihood.n_given
        codes = np.append(as_labels(labels, length, argument), np.full(size - length, -1))
    else:
        groups = result.likelihood.rows.groups
        if isinstance(labels, Mapping):
            if absent := [g.names[0] for g in groups if labels.keys().isdisjoint(g.names)]:
                raise DataError(f"`{argument}` has no labels for {absent[0]!r}. Add them.")
            parts = [next(labels[name] for name in g.names if name in labels) for g in groups]
            labels = np.concatenate([np.asarray(part, object) for part in parts])
        starts = np.cumsum([0, *(group.length for group in groups)])
        positions = np.concatenate(
            [g.positions + at for g, at in zip(groups, starts, strict=False)]
        )
        codes = as_labels(labels, starts[-1], argument)[positions]
    if np.any(used & (codes < 0)):
        first = np.argmax(used & (codes < 0))
        raise DataError(f"`{argument}` has no label at position {first}. Label every row.")
    # Among many series, one that has a single cluster gets NaN.
    counted = codes >= 0 if result.layout.series.ndim else used
    if argument == "clusters" and len(np.unique(codes[counted])) < 2:
        raise DataError("`clusters` puts all rows in one cluster, which shows no variation.")
    return np.maximum(codes, 0)
