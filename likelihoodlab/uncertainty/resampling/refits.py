"""Apply the estimator behind a result to other samples, and read off the replicates."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab.estimation.estimate import apply_to_rows
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.maximise import closed_form, maximise_each
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers.neighbours import Origin
from likelihoodlab.solvers.problem import Array, assign
from likelihoodlab.solvers.solution import Fate, Solution, Status
from likelihoodlab.uncertainty.labels import Labelling
from likelihoodlab.uncertainty.rows import Point


class Refits(NamedTuple):
    """Enough of each refit to work out any quantity later. Arrays share their leading axes."""

    arrays: dict[str, Array]
    statuses: Array

    @classmethod
    def blank(cls, result: Point, shape: tuple[int, ...]) -> "Refits":
        if isinstance(result, Estimate):
            arrays = {k: np.full((*shape, *v.shape[1:]), np.nan) for k, v in result.answers.items()}
        else:
            arrays = {k: np.full((*shape, result.n_parameters), np.nan) for k in ("x", "anchor")}
            arrays["loose"] = np.zeros((*shape, result.n_parameters), bool)
        return cls(arrays, np.full(shape, Status.NO_DATA, "U13"))

    def put(self, where: Any, other: "Refits") -> None:
        for name, array in self.arrays.items():
            array[where] = other.arrays[name]
        self.statuses[where] = other.statuses


class Refitter:
    """Refits one series of a result, which may hold true values and not a maximum."""

    def __init__(self, result: Point, at_maximum: bool = True) -> None:
        self.result, self._at_maximum = result, at_maximum

    @cached_property
    def _origin(self) -> Origin:
        assert isinstance(self.result, Fit)
        return Origin(self.result.problem, self.result.solution, self.result.rivals)

    @cached_property
    def _labelling(self) -> Labelling:
        assert isinstance(self.result, Fit)
        return Labelling(self.result)

    def reweighted(self, weights: Array) -> Likelihood:
        assert isinstance(self.result, Fit)
        return replace(self.result.likelihood, weights=weights)

    @np.errstate(all="ignore")
    def solve(self, batch: Likelihood) -> Solution:
        solution = closed_form(batch, with_values=False)
        if (rest := np.flatnonzero(solution.has(Fate.UNKNOWN))).size:
            part = batch if len(rest) == len(batch) else batch.take(rest)
            if self._at_maximum:
                assign(solution, rest, self._origin.refit(part.problem, len(rest)))
            else:
                assign(solution, rest, maximise_each(part, self._labelling.x[None]))
        return self._labelling.aligned(batch.problem, solution)

    def refit(self, batch: Likelihood | Array) -> Refits:
        """From data sets for a fit, and from positions of rows for an estimate."""
        result = self.result
        if isinstance(result, Estimate):
            assert not isinstance(batch, Likelihood)
            answers, statuses = apply_to_rows(result.estimator, result.data, batch)
            return Refits(result.estimator.near(answers, result.answers), statuses)
        assert isinstance(batch, Likelihood)
        solution = self.solve(batch)
        solution.spike[:] = result.solution.spike
        # The limit of a collapse is a replicate, unless the fit itself steers clear of collapses.
        failed = solution.has(Fate.UNKNOWN) | solution.has(Fate.COLLAPSED) & solution.spike.any(
            axis=1
        )
        solution.x[failed] = solution.anchor[failed] = np.nan
        loose = (solution.fate == Fate.FLAT) & np.isnan(solution.ends[:, 0])
        loose &= result.solution.fate != Fate.FLAT
        return Refits({"x": solution.x, "anchor": solution.anchor, "loose": loose}, solution.status)


@np.errstate(all="ignore")
def entries(result: Point, refits: Refits) -> Array:
    """The result's entries for each refit, along a last axis. What a refit leaves open is NaN."""
    shape = refits.statuses.shape
    flat = {
        name: array.reshape(-1, *array.shape[len(shape) :]) for name, array in refits.arrays.items()
    }
    if isinstance(result, Estimate):
        return result.entries(flat).reshape(*shape, -1)
    quantities, x = result.quantities, flat["x"]
    values = quantities(x)
    # A function such as k p has a limit where its arguments have none.
    unsettled = (
        np.isnan(values) & (quantities.coordinate < 0) & np.isinf(x).any(axis=1, keepdims=True)
    )
    if (which := np.flatnonzero(unsettled.any(axis=1))).size:
        values[which] = np.where(unsettled[which], quantities(flat["anchor"][which]), values[which])
    if flat["loose"].any():
        typical = result.solution.anchor[np.argmax(result.solution.stands)]
        values[flat["loose"] @ quantities.depends_on(typical).T] = np.nan
    values[np.isnan(flat["anchor"]).all(axis=1)] = np.nan
    return values.reshape(*shape, -1)
