"""Quick refits of one regular maximum under other weights, as in a bootstrap or a jackknife."""

from functools import cached_property

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.refitting.from_starts import quick_refit
from likelihoodlab.solvers.refitting.surrogate import Surrogate
from likelihoodlab.solvers.solution import Diagnosis, Solution

# The last step of BFGS, in standard errors, is taken unchecked. Its relative error is about the
# surrogate's error, so its length is chosen within this range to leave a third of `tol.REFIT`.
_LAST_STEPS = (1e-3, 2e-2)
# Shares of the information on one direction: that which makes a unit influential, and nearly all.
_INFLUENTIAL, _NEARLY_ALL = 0.03, 0.99


class Reweighting:
    def __init__(self, problem: Problem, x: Array, factor: Array) -> None:
        self._problem, self._x, self._factor = problem, x, factor
        self._scores = finite(problem.scores(x[None])[0])
        self.surrogate = Surrogate.of(problem, x, factor, self._scores @ factor)

    def refit(self, problem: Problem, count: int) -> Solution:
        weights, factor = problem.weights, self._factor
        if self.surrogate is None:
            # The first value and gradient are linear in the weights, and need no kernel.
            start = weights @ self._terms, weights @ self._scores
            x = np.tile(self._x, (count, 1))
            solution = quick_refit(problem, x, factor, last_step=_LAST_STEPS[0], start=start)
        else:
            predicted, inverse = self.surrogate.predict(weights)
            last_step = float(np.clip(tol.REFIT / 3 / self.surrogate.error, *_LAST_STEPS))
            solution = quick_refit(problem, predicted, factor, last_step=last_step, inverse=inverse)
        solution.diagnosis[self._loses_a_direction(weights)] = Diagnosis.UNKNOWN
        return solution

    @cached_property
    def _terms(self) -> Array:
        return finite(self._problem.terms(self._x[None])[0])

    @cached_property
    def _influential(self) -> tuple[Array, Array] | None:
        """The units of high leverage and their normalised scores. None if one fits exactly."""
        weights, scores = self._problem.weights[0], self._scores @ self._factor
        values, vectors = np.linalg.eigh((scores.T * weights) @ scores)
        if values[0] < tol.ILL_CONDITIONED:
            return None
        normalised = np.sqrt(weights)[:, None] * scores @ (vectors / np.sqrt(values))
        units = np.flatnonzero(np.sum(normalised**2, axis=1) > _INFLUENTIAL)
        # Usually not even all of them together hold nearly all the information on anything.
        if np.linalg.eigvalsh(normalised[units].T @ normalised[units])[-1] < _NEARLY_ALL:
            units = units[:0]
        return units, normalised[units]

    def _loses_a_direction(self, weights: Array) -> Array:
        """Whether the units of weight zero held nearly all the information on some direction.

        There the slope is zero from the start, so a gradient method would never notice.
        """
        if self._influential is None:
            return np.ones(len(weights), bool)
        units, scores = self._influential
        dropped = weights[:, units] == 0
        # The trace bounds the largest eigenvalue, and is much cheaper.
        lost = dropped @ np.sum(scores**2, axis=1) > _NEARLY_ALL
        shares = (scores.T * dropped[lost, None, :]) @ scores
        lost[lost] = np.linalg.eigvalsh(shares)[:, -1] > _NEARLY_ALL
        return lost
