"""The rows of a fit or an estimate, as resampling and the sandwich see them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth

from likelihoodlab import tolerances as tol
from likelihoodlab.alignment import in_order, is_label, labels_of
from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.inputs import as_labels
from likelihoodlab.sampling_distributions import chi2_isf

# The level of the test for terms that are split by outcome. Pooling in error does little harm.
_SPLIT_LEVEL = 0.01
# A single row with this many entries is a data set of its own, as that of a Gaussian process is.
_LONGEST_CALIBRATION = 10


def row_groups(result: PointEstimate) -> Array:
    """A code for each row's observed variable, where these are resampled apart."""
    if not isinstance(result, Fit):
        return np.zeros(result.unit_weights.shape[1], int)
    codes = _term_codes(result)
    is_alone = (np.bincount(codes) == 1)[codes] & bool(calibration_terms(result))
    return np.where(is_alone, 1 + codes, 0) if is_split_by_outcome(result) else codes


def calibration_terms(result: PointEstimate) -> list[int]:
    """The observed variables of one row that stand beside rows which can be resampled.

    Such a measurement of a nuisance parameter has no other rows to show its spread, so a bootstrap
    simulates it.
    """
    if not isinstance(result, Fit) or result.latent or result.is_weighted:
        return []
    rows, observed = result.likelihood.rows, result.likelihood.graph.observed
    many = [group for group in rows.groups if len(group.rows) > 1]
    names = [name for group in rows.groups if group not in many for name in group.names]
    found = [
        i
        for i, one in enumerate(observed)
        if one.name in names and not one.is_time_series and one.data.size < _LONGEST_CALIBRATION
    ]
    is_usable = many and len(found) == len(names) and not rows.why_not_resampled(many)
    return found if is_usable else []


def _term_codes(fit: Fit) -> Array:
    sizes = [len(group.rows) for group in fit.likelihood.rows.groups]
    return np.repeat(np.arange(len(sizes)), sizes)


@np.errstate(all="ignore")
def is_split_by_outcome(fit: Fit) -> bool:
    """Whether the outcomes may have decided which term a row is in, as with events and survivors.

    The size of each term is then random, so the rows must be pooled. Terms whose sizes are fixed
    by design each have scores of mean zero, which an analysis of variance checks.
    """
    likelihood = fit.likelihood
    codes = _term_codes(fit)
    is_kept = (np.bincount(codes) > 1)[codes] | (not calibration_terms(fit))
    codes = np.unique(codes[is_kept], return_inverse=True)[1]
    n_terms, n_rows = codes.max() + 1, len(codes)
    if n_terms == 1 or len(likelihood.rows.terms) > len(likelihood.graph.observed):
        return bool(n_terms > 1)
    scores = finite(fit.problem.scores(fit.solution.finite_x)[0])[is_kept]
    # A calibration term takes up a part of the total score.
    scores = scores - scores.mean(axis=0) * (not is_kept.all())
    scores = orth(finite(scores / np.linalg.norm(scores, axis=0)), rcond=tol.RANK / 10)
    between = sum_by_group(scores[None], codes)[0] / np.sqrt(np.bincount(codes))[:, None]
    share = np.linalg.norm(between, 2) ** 2 if between.size else 0.0
    freedom = int(n_terms - 1) * max(scores.shape[1], 1)
    return bool(share * (n_rows - n_terms) > (1 - share) * chi2_isf(_SPLIT_LEVEL, freedom))


def sum_by_group(values: Array, codes: Array) -> Array:
    """Values over (series, row, ...), summed over the rows that share a code."""
    order = np.argsort(codes)
    firsts = np.unique(codes[order], return_index=True)[1]
    return np.add.reduceat(values[:, order], firsts, axis=1)


def count_groups(result: PointEstimate, codes: Array) -> Array:
    """How many of these clusters or strata have rows in each series."""
    return np.count_nonzero(sum_by_group(result.unit_weights, codes), axis=1)


def require_separate_rows(result: PointEstimate, action: str) -> None:
    if reason := result.why_not_exchangeable:
        raise ModelError(f"{action} needs separate rows, but {reason}.")


def require_order(result: PointEstimate, argument: str) -> None:
    if not result.in_order:
        raise DataError(
            f"{argument} needs the rows in their order, but `CensoredData` has sorted them by "
            "kind. Give the data as `ll.Intervals(lower, upper)`."
        )


class Codes(NamedTuple):
    """What `row_labels` has made already, to be passed where labels are expected."""

    codes: Array


def row_labels(result: PointEstimate, labels: Any, argument: str) -> Array:
    """A code for each row, from labels for the user's rows, missing ones included."""
    if isinstance(labels, Codes):
        return labels.codes
    require_order(result, f"`{argument}`")
    size = result.unit_weights.shape[1]
    used = result.unit_weights.any(axis=0)
    if isinstance(result, Fit) and result.likelihood.model is not None and result.latent:
        ordered = in_order(labels, result.layout.rows, argument)
        codes = as_labels(ordered, result.likelihood.observed.n_given, argument)
        codes = result.likelihood.rows.by_unit(codes, argument)
    elif not isinstance(result, Fit) or result.likelihood.model is not None:
        length = result.likelihood.observed.n_given if isinstance(result, Fit) else size
        codes = as_labels(in_order(labels, result.layout.rows, argument), length, argument)
        codes = np.append(codes, np.full(size - length, -1))
    else:
        codes = _codes_by_term(result, labels, argument)
    if np.any(used & (codes < 0)):
        first = np.argmax(used & (codes < 0))
        raise DataError(f"`{argument}` has no label at position {first}. Label every row.")
    # Among many series, one that has a single cluster gets NaN.
    counted = codes >= 0 if result.layout.series.ndim else used
    if argument == "clusters" and len(np.unique(codes[counted])) < 2:
        raise DataError("`clusters` puts all rows in one cluster, which shows no variation.")
    return np.maximum(codes, 0)


def _codes_by_term(fit: Fit, labels: Any, argument: str) -> Array:
    """The codes for a PyMC model, from labels for all its rows or for each observed variable."""
    groups = fit.likelihood.rows.data_rows.groups

    def by_coord(part: Any, dim: str | None) -> Any:
        coord = fit.layout.coords.get(dim or "")
        coord = None if coord is None else pd.Index(list(coord))
        return in_order(part, coord, argument) if is_label(labels_of(part), coord) else part

    if isinstance(labels, Mapping):
        if absent := [g.names[0] for g in groups if labels.keys().isdisjoint(g.names)]:
            raise DataError(f"`{argument}` has no labels for {absent[0]!r}. Add them.")
        parts = [by_coord(next(labels[k] for k in g.names if k in labels), g.dim) for g in groups]
        for part, group in zip(parts, groups, strict=True):
            as_labels(part, group.length, f"{argument}[{group.names[0]!r}]")
        labels = np.concatenate([np.asarray(part, object) for part in parts])
    elif len(groups) == 1:
        labels = by_coord(labels, groups[0].dim)
    starts = np.cumsum([0, *(group.length for group in groups)])
    positions = np.concatenate([g.positions + at for g, at in zip(groups, starts, strict=False)])
    return fit.likelihood.rows.by_unit(as_labels(labels, starts[-1], argument)[positions], argument)
