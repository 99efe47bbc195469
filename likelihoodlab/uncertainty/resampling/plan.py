"""Which resamples a bootstrap draws. They follow from its seed, and so can be drawn again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from likelihoodlab.arrays import Array, pieces
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.likelihood.likelihood import Likelihood, joined
from likelihoodlab.likelihood.predicting.sampler import Sampler
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.resampling.dependence import choose_block_length
from likelihoodlab.uncertainty.resampling.refits import ENTRIES_AT_ONCE, refitter_of
from likelihoodlab.uncertainty.resampling.schemes import Blocks, Units, batches_of
from likelihoodlab.uncertainty.units import calibration_terms, count_groups, row_groups

METHODS = ("nonparametric", "parametric", "block", "residual")
# Each stream of random numbers serves up to this many replicates and entries, however they are
# grouped for solving.
_STREAM, _STREAM_ENTRIES = 64, 2**19


@dataclass(frozen=True, eq=False)
class Plan:
    method: str
    draws: int
    seed: int
    # A code for each row.
    clusters: Array | None = None
    strata: Array | None = None
    block_length: int | None = None

    @property
    def resamples_rows(self) -> bool:
        return self.method in ("nonparametric", "block")

    def is_frozen(self, result: PointEstimate) -> Array:
        """The series whose clusters or strata leave nothing to draw."""
        weights = result.unit_weights
        if self.clusters is None and self.strata is None:
            return np.zeros(len(weights), bool)
        units = (
            weights.sum(axis=1) if self.clusters is None else count_groups(result, self.clusters)
        )
        return (units > 0) & (
            units <= (1 if self.strata is None else count_groups(result, self.strata))
        )


class Resampler:
    """The resamples of one series."""

    def __init__(self, plan: Plan, result: PointEstimate, series: int) -> None:
        self.plan, self.result = plan, result.take([series])
        self._number = int(result.layout.series.values.flat[series])
        self.refitter = refitter_of(self.result)
        counts = self.result.unit_weights[0]
        is_table = plan.resamples_rows or result.is_discrete
        width = len(counts) if is_table else max(len(counts), int(counts.sum()))
        width = max(width, result.n_parameters**2)
        self._stream = int(np.clip(_STREAM_ENTRIES // width, 1, _STREAM))
        self._streams_at_once = int(np.clip(ENTRIES_AT_ONCE // (width * self._stream), 1, 32))

    @property
    def chunks(self) -> list[range]:
        return pieces(self.plan.draws, 1, self._stream * self._streams_at_once)

    @cached_property
    def scheme(self) -> Units | Blocks:
        plan = self.plan
        counts = self.result.unit_weights[0]
        groups = row_groups(self.result)
        if plan.method == "block":
            return Blocks(counts, groups, plan.block_length or choose_block_length(self.result))
        return Units.of(counts, groups, plan.clusters, plan.strata)

    def batches(self, chunk: range) -> Iterator[Any]:
        """The resamples at these positions: data sets for a fit, and rows for an estimate."""
        parts = (self._stream_from(first, chunk.stop) for first in chunk[:: self._stream])
        if isinstance(self.result, Estimate):
            yield from parts
        elif self.plan.resamples_rows and not self._calibrations:
            yield self.refitter.reweighted(np.concatenate(list(parts), dtype=float))
        else:
            yield from (
                joined(list(same)) for _, same in groupby(parts, lambda part: part.objective)
            )

    def groupings(self) -> Iterator[Array]:
        """The data and then each resample, as weights over (cluster or batch, row)."""
        scheme, counts = self.scheme, self.result.unit_weights[0]
        firsts = range(0, self.plan.draws, self._stream)
        streams = (stream("bootstrap", [self.plan.seed, self._number, first]) for first in firsts)
        if isinstance(scheme, Blocks):
            orders = (order for rng in streams for order in scheme.indices(rng, self._stream))
            batch = batches_of(counts[counts > 0] > 0, scheme.length)
            for order in chain([np.flatnonzero(counts)], islice(orders, self.plan.draws)):
                yield coo_array(
                    (np.ones(len(order)), (batch, order)), (batch[-1] + 1, len(counts))
                ).toarray()
            return
        members = scheme.of_rows(np.eye(len(scheme.multiples)))
        members = members[members.any(axis=1)]
        drawn = (weights for rng in streams for weights in scheme.weights(rng, self._stream))
        for weights in chain([counts], islice(drawn, self.plan.draws)):
            times = np.round((members > 0) @ weights / members.sum(axis=1)).astype(int)
            yield np.repeat(members, times, axis=0)

    def _stream_from(self, first: int, stop: int) -> Any:
        """A stream is always drawn whole, so that fewer draws are the first of more."""
        part = self._draw(stream("bootstrap", [self.plan.seed, self._number, first]))
        return (
            part.take(range(stop - first)) if isinstance(part, Likelihood) else part[: stop - first]
        )

    def _draw(self, rng: np.random.Generator) -> Any:
        result, count = self.result, self._stream
        if not isinstance(result, Fit):
            return self.scheme.indices(rng, count)
        if self.plan.resamples_rows:
            weights = self.scheme.weights(rng, count)
            return self._with_calibrations(result, weights, rng) if self._calibrations else weights
        if self.plan.method == "parametric":
            return result.likelihood.predictive.simulate(result.solution.finite_x[0], rng, count)
        return _with_resampled_residuals(result, rng, count)

    @cached_property
    def _calibrations(self) -> dict[int, Sampler]:
        if not isinstance(self.result, Fit):
            return {}
        graph = self.result.likelihood.graph
        return {
            i: Sampler(graph.inputs, [graph.observed[i].draw])
            for i in calibration_terms(self.result)
        }

    def _with_calibrations(self, fit: Fit, weights: Array, rng: np.random.Generator) -> Likelihood:
        likelihood, data = fit.likelihood, list(fit.likelihood.data)
        given = [*likelihood.parameters.values(fit.typical_x).values(), *(a[0] for a in data)]
        for i, sampler in self._calibrations.items():
            data[i] = sampler(given, rng, len(weights))[0].astype(data[i].dtype)
        return replace(likelihood, weights=weights.astype(float), data=tuple(data))


def _with_resampled_residuals(fit: Fit, rng: np.random.Generator, count: int) -> Likelihood:
    """Each variable's standardised residuals, drawn with replacement and put back on its mean."""
    likelihood, data = fit.likelihood, list(fit.likelihood.data)
    used = np.split(likelihood.observed.weights[0] > 0, np.cumsum([a.size for a in data])[:-1])
    for i, (location, scale) in enumerate(
        likelihood.predictive.location_and_scale(fit.solution.finite_x[0])
    ):
        residuals = ((data[i][0] - location) / scale).ravel()[used[i]]
        # A normal model without an intercept leaves a mean in its residuals.
        if likelihood.graph.observed[i].distribution_name == "normal":
            residuals = residuals - residuals.mean()
        data[i] = location + scale * rng.choice(residuals, (count, *data[i].shape[1:]))
    return replace(likelihood, data=tuple(data))
