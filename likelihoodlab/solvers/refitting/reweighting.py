"""Quick refits of one regular maximum under other weights, as in a bootstrap or a jackknife."""

from functools import cached_property

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, eigenpairs, finite
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.refitting.from_starts import quick_refit
from likelihoodlab.solvers.refitting.surrogate import Surrogate
from likelihoodlab.solvers.solution import Diagnosis, Solution

# The last step of BFGS, in standard errors, is taken unchecked. Its relative error is about the
# surrogate's error, so its length is chosen within this range to leave a third of `tol.REFIT`.
_LAST_STEPS = (1e-3, 2e-2)
# The units for each coordinate whose scores are tried first for spanning every direction.
_WITNESSES_EACH = 20
# Their outer product is clearly regular if its determinant exceeds this, times the second for each
# coordinate. A resample keeps about 63% of the units.
_LEAST_DETERMINANT, _SHARE_KEPT = 1e-8, 0.5
# A direction is lost if less than this share of its information is left.
_LEAST_SHARE = 0.01
# The most entries of the units' outer products that are held at once.
_MOST_PRODUCTS = 2**20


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
        is_lost = self._loses_a_direction(weights)
        solution.diagnosis[is_lost], solution.x[is_lost] = Diagnosis.UNKNOWN, self._x
        return solution

    @cached_property
    def _terms(self) -> Array:
        return finite(self._problem.terms(self._x[None])[0])

    @cached_property
    def _normalised(self) -> Array | None:
        """The scores, with an outer product of one. None if some direction fits exactly."""
        weights, scores = self._problem.weights[0], self._scores @ self._factor
        return _with_unit_outer_product(np.sqrt(weights)[:, None] * scores)

    @cached_property
    def _witnesses(self) -> tuple[Array, Array | None]:
        """A few units that together span every direction: those of high leverage, and others."""
        assert self._normalised is not None
        scores, count = self._normalised, _WITNESSES_EACH * len(self._x) // 2
        order = np.argsort(-np.sum(scores**2, axis=1), kind="stable")
        units = np.union1d(order[:count], order[:: max(len(order) // count, 1)])
        return units, _with_unit_outer_product(scores[units])

    def _loses_a_direction(self, weights: Array) -> Array:
        """Whether the units of weight zero held nearly all the information on some direction.

        There the slope is zero from the start, so a gradient method would never notice.
        """
        lost = np.ones(len(weights), bool)
        if self._normalised is None:
            return lost
        units, scores = self._witnesses
        if scores is not None:
            least = np.log(_LEAST_DETERMINANT) + len(self._x) * np.log(_SHARE_KEPT)
            lost = ~(np.linalg.slogdet(_outer_products(scores, weights[:, units]))[1] > least)
        for i in np.flatnonzero(lost):
            [left] = _outer_products(self._normalised, weights[[i]])
            lost[i] = eigenpairs(left)[0][0] < _LEAST_SHARE
        return lost


def _with_unit_outer_product(scores: Array) -> Array | None:
    values, vectors = eigenpairs(scores.T @ scores)
    return None if values[0] < tol.ILL_CONDITIONED else scores @ (vectors / np.sqrt(values))


def _outer_products(scores: Array, weights: Array) -> Array:
    """For each row of weights, the sum over the units that it keeps."""
    count, size = scores.shape
    if size < len(weights) and count * size**2 <= _MOST_PRODUCTS:
        # One large matrix product is several times as fast as many small ones.
        products = (scores[:, :, None] * scores[:, None, :]).reshape(count, -1)
        return (1.0 * (weights > 0) @ products).reshape(-1, size, size)
    return (scores.T * (weights > 0)[:, None, :]) @ scores
