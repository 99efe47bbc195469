"""From the simulated estimates of a study to its statistics."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.estimators.base import whole_turns, within_half_a_turn
from likelihoodlab.studies import performance
from likelihoodlab.studies.estimators import StudyEstimator
from likelihoodlab.studies.study import Study


class Entry(NamedTuple):
    """What is known of one quantity of one estimator, at one sample size, before simulating."""

    truth: float
    bound: float
    # Its slope in the true parameters, if that can tell it from another with the same value.
    slopes: Array | None
    period: float
    tail_index: float
    tail_is_known: bool


def entries_of(estimator: StudyEstimator, example: PointEstimate) -> list[Entry]:
    truth, bound, slopes = estimator.estimand(example)
    if slopes is None or estimator.design.at_truth.likelihood.theory.has_components:
        slopes = np.full(len(truth), None)
    facts = truth, bound, slopes, example.periods, *estimator.tails(example)
    return [Entry(*one) for one in zip(*facts, strict=True)]


def with_statistics(
    samples: xr.Dataset, entries: list[list[Entry]], targets: Mapping[str, float]
) -> Study:
    """`entries` runs over sample sizes, and then over the labels of `samples`."""
    labels, rows = samples["estimator"].values.tolist(), []
    for i, some in enumerate(entries):
        pairs = zip(labels, some, strict=True)
        some = [one._replace(truth=targets.get(label, one.truth)) for label, one in pairs]
        values = samples["estimate"].values[:, i]
        for j, one in enumerate(some):
            # Each angle takes the form that is nearest to the truth, and its interval goes along.
            shift = whole_turns(values[j], one.truth, one.period)
            values[j] -= shift
            samples["limits"].values[j, :, i] -= shift[:, None]
        rows.append(_statistics(values, some, labels))

    variables = {
        name: (("estimator", "n"), np.array([[one[name] for one in row] for row in rows]).T)
        for name in rows[0][0]
    }
    statistics = xr.Dataset(variables, {"estimator": labels, "n": samples["n"]})
    for name in ("variance", "mse") if len(rows) > 1 else ():
        statistics[f"{name}_decay"] = (
            "estimator",
            performance.decay(statistics[name].values, samples["n"].values),
        )

    found = performance.coverage(samples["limits"].values, statistics["truth"].values[:, None])
    dims = ("estimator", "interval", "n")
    coverage = xr.Dataset(
        {k: (dims, v) for k, v in found.items()}, {d: samples[d] for d in dims}, samples.attrs
    )
    kinds = np.unique(samples["status"])
    counts = (samples["status"].values[..., None] == kinds).sum(axis=2)
    statuses = xr.Dataset(
        {"count": (("estimator", "n", "status"), counts)}, {**statistics.coords, "status": kinds}
    )
    return Study(samples, statistics, coverage, statuses)


def _statistics(values: Array, entries: list[Entry], labels: list[str]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for j, one in enumerate(entries):
        found.append(
            performance.accuracy(values[j], one.truth, one.bound, one.tail_index, one.tail_is_known)
        )
        first = next((r for r in range(j) if _same_target(entries[r], one, values[j])), j)
        errors = values[j] - one.truth, values[first] - entries[first].truth
        mses = found[j]["mse"], found[first]["mse"]
        ratio, error = performance.relative_efficiency(*errors, mses)
        found[j] |= {
            "relative_efficiency": ratio,
            "relative_efficiency_mc_error": error,
            "relative_to": labels[first],
        }
    return found


def _same_target(a: Entry, b: Entry, values: Array) -> bool:
    """Equal true values are not enough: a variance and a standard deviation may both be 1."""
    width = np.subtract(*np.nanquantile(np.nan_to_num(values), [0.75, 0.25]))
    gap = a.truth - b.truth
    if (
        not abs(within_half_a_turn(gap, 0, a.period) if a.period == b.period else gap)
        <= tol.MISSED_TARGET * width
    ):
        return False
    if a.slopes is None or b.slopes is None:
        return True
    return not a.slopes @ b.slopes < 0.6 * max(a.slopes @ a.slopes, b.slopes @ b.slopes)
