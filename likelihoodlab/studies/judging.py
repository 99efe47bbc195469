"""From the simulated estimates of a study to its statistics."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from likelihoodlab.solvers.problem import Array
from likelihoodlab.studies import performance
from likelihoodlab.studies.entrants import Aim, Entrant
from likelihoodlab.studies.study import Study


def judged(
    samples: xr.Dataset,
    entrants: list[list[Entrant]],
    aims: list[list[Aim]],
    targets: Mapping[str, float],
) -> Study:
    labels, rows = samples["estimator"].values.tolist(), []
    for i, (some, own_aims) in enumerate(zip(entrants, aims, strict=True)):
        entries = [
            (e, aim, k)
            for e, aim in zip(some, own_aims, strict=True)
            for k in range(len(aim.truth))
        ]
        values, row = samples["estimate"].values[:, i], []
        truths = np.array(
            [
                targets.get(label, aim.truth[k])
                for label, (_, aim, k) in zip(labels, entries, strict=True)
            ]
        )
        for j, (entrant, aim, k) in enumerate(entries):
            row.append(
                performance.accuracy(values[j], truths[j], aim.bound[k], _known_index(entrant))
            )
            same = (
                r
                for r in range(j)
                if _same_target(entries[r], entries[j], truths[[r, j]], values[j])
            )
            r = next(same, j)
            errors = values[j] - truths[j], values[r] - truths[r]
            ratio, error = performance.relative_efficiency(*errors, (row[j]["mse"], row[r]["mse"]))
            row[j] |= {
                "relative_efficiency": ratio,
                "relative_efficiency_mc_error": error,
                "relative_to": labels[r],
            }
        rows.append(row)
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


def _known_index(entrant: Entrant) -> float | None:
    """The estimator's tail index, where it follows from that of the data."""
    degree = getattr(entrant.method, "degree", None)
    truth = entrant.design.distribution
    if degree is None or truth is None or truth.tail_index is None:
        return None
    return np.min(truth.tail_index) / degree


def _same_target(
    a: tuple[Entrant, Aim, int], b: tuple[Entrant, Aim, int], truths: Array, values: Array
) -> bool:
    """Equal true values are not enough: a variance and a standard deviation may both be 1."""
    width = np.subtract(*np.nanquantile(np.nan_to_num(values), [0.75, 0.25]))
    if not abs(truths[0] - truths[1]) <= 1e-2 * width:
        return False
    if a[1].slopes is None or b[1].slopes is None or a[0].design.at_truth.likelihood.has_components:
        return True
    first, second = a[1].slopes[a[2]], b[1].slopes[b[2]]
    return not first @ second < 0.6 * max(first @ first, second @ second)
