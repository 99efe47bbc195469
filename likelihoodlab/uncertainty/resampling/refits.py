"""Apply the estimator behind a result to other samples, and read off the replicates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from likelihoodlab.arrays import Array, pieces
from likelihoodlab.estimation.estimate import apply_to_rows
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.label_switching import Labelling
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.maximise import maximise_each
from likelihoodlab.estimation.refit import refit
from likelihoodlab.estimation.results import PointEstimate, Result
from likelihoodlab.execution import run_all
from likelihoodlab.likelihood.compiling.backends import expecting_refits
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Diagnosis, Solution, Status
from likelihoodlab.uncertainty.resampling.schemes import Units, repeated

# Rows times replicates that are solved together.
ENTRIES_AT_ONCE = 2**19


class Refits(NamedTuple):
    """Enough of each refit to work out any quantity later. Arrays share their leading axes."""

    arrays: dict[str, Array]
    statuses: Array

    def put(self, where: Any, other: "Refits") -> None:
        for name, array in self.arrays.items():
            array[where] = other.arrays[name]
        self.statuses[where] = other.statuses


class FitRefitter:
    """Refits one series of a fit, which may hold true values and not a maximum."""

    def __init__(self, result: Fit, at_maximum: bool = True) -> None:
        self.result, self._at_maximum = result, at_maximum
        self._labelling = Labelling(result)

    def blank(self, shape: tuple[int, ...]) -> Refits:
        x, finite_x = np.full((2, *shape, self.result.n_parameters), np.nan)
        arrays = {"x": x, "finite_x": finite_x, "undetermined": np.zeros(x.shape, bool)}
        arrays["face"] = np.full(shape, None)
        return Refits(arrays, np.full(shape, Status.NO_DATA, "U13"))

    def reweighted(self, weights: Array) -> Likelihood:
        return replace(self.result.likelihood, weights=weights)

    @np.errstate(all="ignore")
    def solve(self, batch: Likelihood) -> Solution:
        def numerically(part: Likelihood, rest: Array) -> Solution:
            if self._at_maximum:
                return self.result.warm_start.refit(part.problem, len(rest))
            return maximise_each(part, self._labelling.x[None])

        return self._labelling.aligned(batch.problem, refit(batch, numerically, with_values=False))

    def refit(self, batch: Likelihood) -> Refits:
        solution, original = self.solve(batch), self.result.solution
        solution.spike[:] = original.spike
        # The limit of a collapse is a replicate, unless the fit itself steers clear of collapses.
        collapsed = solution.has(Diagnosis.COLLAPSED) & original.spike.any()
        failed = solution.has(Diagnosis.UNKNOWN) | collapsed
        solution.x[failed] = solution.finite_x[failed] = np.nan
        undetermined = (solution.diagnosis == Diagnosis.FLAT) & np.isnan(solution.ends[:, 0])
        undetermined &= original.diagnosis != Diagnosis.FLAT
        arrays = {"x": solution.x, "finite_x": solution.finite_x, "undetermined": undetermined}
        return Refits(arrays | {"face": solution.face}, solution.status)

    def entries(self, x: Array, finite_x: Array, undetermined: Array, face: Array) -> Array:
        quantities = self.result.quantities
        values = quantities(x)
        # A function such as k p has a limit where its arguments have none.
        is_limit = np.isinf(x).any(axis=1, keepdims=True)
        unsettled = np.isnan(values) & (quantities.coordinate < 0) & is_limit
        if (which := np.flatnonzero(unsettled.any(axis=1))).size:
            values[which] = np.where(unsettled[which], quantities(finite_x[which]), values[which])
        if undetermined.any():
            values[undetermined @ quantities.depends_on(self.result.typical_x).T] = np.nan
        quantities.at_faces(values, face, finite_x)
        values[np.isnan(finite_x).all(axis=1)] = np.nan
        return values


class EstimateRefitter(NamedTuple):
    """The same for an estimate, whose resamples are positions of rows."""

    result: Estimate

    def blank(self, shape: tuple[int, ...]) -> Refits:
        arrays = {
            k: np.full((*shape, *v.shape[1:]), np.nan) for k, v in self.result.answers.items()
        }
        return Refits(arrays, np.full(shape, Status.NO_DATA, "U13"))

    def reweighted(self, weights: Array) -> Array:
        return repeated(weights)

    def refit(self, batch: Array) -> Refits:
        answers, statuses = apply_to_rows(self.result.estimator, self.result.data, batch)
        return Refits(self.result.estimator.near(answers, self.result.answers), statuses)

    def entries(self, /, **answers: Array) -> Array:
        return self.result.entries(answers)


def refitter_of(result: Any) -> Any:
    return FitRefitter(result) if isinstance(result, Fit) else EstimateRefitter(result)


def leave_each_out(refitter: Any, units: Units, progressbar: bool = False) -> Refits:
    left_out = np.concatenate(units.strata)
    parts = pieces(len(left_out), len(units.counts), ENTRIES_AT_ONCE)

    def work(part: range) -> Refits:
        some = left_out[part]
        weights = units.of_rows(
            units.multiples - (some[:, None] == np.arange(len(units.multiples)))
        )
        with expecting_refits(len(left_out)):
            return refitter.refit(refitter.reweighted(weights))

    refits = refitter.blank(left_out.shape)
    outcomes = run_all(work, parts, description="Jackknife", progressbar=progressbar)
    for part, outcome in zip(parts, outcomes, strict=True):
        refits.put(part, outcome)
    return refits


@np.errstate(all="ignore")
def entries(result: PointEstimate, refits: Refits) -> Array:
    """The result's entries for each refit, along a last axis. What a refit leaves open is NaN."""
    shape = refits.statuses.shape
    flat = {k: array.reshape(-1, *array.shape[len(shape) :]) for k, array in refits.arrays.items()}
    return refitter_of(result).entries(**flat).reshape(*shape, -1)


@dataclass(frozen=True, eq=False, repr=False)
class Replicates(Result):
    """What a bootstrap and a jackknife share."""

    source: PointEstimate
    refits: Refits

    @property
    def point(self) -> PointEstimate:
        return self.source

    @property
    def layout(self) -> Layout:
        return self.source.layout

    @property
    def estimate(self) -> xr.Dataset:
        return self.source.estimate

    def select(self, var_names: Any, argument: str = "var_names") -> Self:
        return self if var_names is None else replace(self, source=self.source.select(var_names))

    def adding(self, functions: Mapping[str, Callable[..., Any]]) -> Self:
        return replace(self, source=self.source.adding(functions))

    @cached_property
    def values(self) -> Array:
        return entries(self.source, self.refits)
