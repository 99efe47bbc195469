"""Solve problems that resemble solved ones: with other weights, other data or a restriction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign
from likelihoodlab.solvers.diagnosing.runaways import interior_point
from likelihoodlab.solvers.diagnosing.spurious import has_narrowed, is_much_narrower
from likelihoodlab.solvers.optimising.active_set import preconditioner
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.refitting.from_starts import keep_better, quick_refit, solve_from
from likelihoodlab.solvers.refitting.reweighting import Reweighting
from likelihoodlab.solvers.searching.integers import solve_mixed
from likelihoodlab.solvers.solution import Diagnosis, Solution

# A bounded coordinate that is further than this from the warm start may be stuck on a plateau.
_PLATEAU = 7.0
# Refits by gradients alone take more steps than Newton's method. They pay from the first number of
# problems times coordinates, and from the second of entries times coordinates.
_WORTH_QUICK, _DEAR_HESSIAN = 100, 1e5
# Refitting gains about half a unit for each parameter. It very rarely gains more than the first of
# these, plus the second for each parameter.
_MOST_GAIN, _MOST_GAIN_EACH = 6.0, 1.5


class WarmStart:
    """What a batch of solved problems tells about problems near them."""

    def __init__(
        self, problem: Problem, solution: Solution, other_maxima: Array | Sequence[Array] = ()
    ) -> None:
        self._problem, self._solution, self._other_maxima = problem, solution, other_maxima
        self.is_regular = bool(np.all(solution.diagnosis == Diagnosis.REGULAR))

    @cached_property
    def x(self) -> Array:
        """Each estimate. One at a bound or at infinity is moved in to where there is a slope."""
        x = self._solution.finite_x.copy()
        far = self._solution.has(Diagnosis.BOUND, Diagnosis.RUNAWAY) & self._solution.has_maximum
        if (which := np.flatnonzero(far)).size:
            x[which] = interior_point(self._problem.take(which), x[which])
        return x

    @cached_property
    def factor(self) -> Array:
        """Moves of about one standard error, over (problem, coordinate, move)."""
        problem, x, diagnosis = self._problem, self.x, self._solution.diagnosis
        if self.is_regular:
            return whiten(problem, x).factor
        columns = preconditioner(problem, x, problem.values(x)[0])
        longest = np.where(Diagnosis.is_determined(diagnosis), np.inf, np.maximum(np.abs(x), 1.0))
        if (constrained := diagnosis == Diagnosis.CONSTRAINT).any():
            # Between two constraints, a direction with no information is still a short one.
            alone = whiten(problem, x, outer=1.0).diagonal ** -0.5
            longest = np.where(constrained, 3 * alone, longest)
        return columns / np.max(np.abs(columns) / longest[:, :, None], 1, keepdims=True, initial=1)

    def off_plateaus(self, x: Array, which: Array) -> Array:
        """Points for the problems `which`, with the coordinates that may have no slope drawn in.

        Those are the bounded ones, and any that run away. A concave likelihood hides no rise.
        """
        near = np.clip(x, self.x[which] - _PLATEAU, self.x[which] + _PLATEAU)
        runs_away = self._solution.diagnosis[which] == Diagnosis.RUNAWAY
        others = np.where(runs_away & (not self._problem.density.is_concave), self.x[which], x)
        return np.where(self._problem.space.bounded, near, others)

    def quick_factor(self, which: Array, held: Array | Sequence[int] = ()) -> Array | None:
        """The covariance factor given the held coordinates. None if quick refits would not pay."""
        size, cost = self.x.shape[1], self._problem.density.cost
        pays = len(which) * size >= _WORTH_QUICK or cost * size >= _DEAR_HESSIAN
        return self.factor_given(which, held) if self.is_regular and pays else None

    def factor_given(self, which: Array, held: Array | Sequence[int]) -> Array:
        factor = self.factor[which] if len(self.x) > 1 else self.factor
        for j in held:
            unit = factor[:, j] / np.linalg.norm(factor[:, j], axis=1, keepdims=True)
            factor = factor - factor @ unit[:, :, None] * unit[:, None, :]
            factor[:, j] = 0.0
        return factor

    @cached_property
    def _reweighting(self) -> Reweighting:
        return Reweighting(self._problem, self.x[0], self.factor[0])

    def refit(self, problem: Problem, count: int) -> Solution:
        """Solve `count` problems that resemble the first, but have data or weights of their own."""
        x = np.tile(self.x[0], (count, 1))
        reweighted = all(a is b for a, b in zip(problem.data, self._problem.data, strict=True))
        if reweighted:
            problem = replace(problem, original_weights=self._problem.weights)
        if not self.is_regular:
            solution = Solution.unknown(x)
        elif reweighted:
            solution = self._reweighting.refit(problem, count)
        else:
            solution = quick_refit(problem, x, self.factor[0])
        solution.diagnosis[self._too_narrow(is_much_narrower, problem, solution)] = (
            Diagnosis.UNKNOWN
        )
        if (rest := np.flatnonzero(solution.has(Diagnosis.UNKNOWN))).size:
            assign(solution, rest, solve_from(problem.take(rest), x[rest, None]))
        for other in self._other_maxima:
            _also_from(other, problem, solution)
        solution.diagnosis[self._too_narrow(has_narrowed, problem, solution)] = Diagnosis.COLLAPSED
        return solution

    def _too_narrow(
        self, test: Callable[..., Array], problem: Problem, solution: Solution
    ) -> Array:
        """The refits of an unbounded likelihood that meet a test for being too narrow.

        Only those in which a scale has changed by a factor of e can, so only they are tested.
        """
        moved = np.abs(solution.finite_x - self.x[0]) * problem.space.bounded > 1.0
        far = np.flatnonzero(moved.any(axis=1) & solution.has_maximum & problem.is_unbounded)
        if not far.size:
            return far
        start = np.tile(self.x[0], (len(far), 1))
        return far[test(problem.take(far), start, solution.finite_x[far])]


def _also_from(start: Array, problem: Problem, solution: Solution) -> None:
    """Improve the solutions by a search from another maximum, wherever that could win."""
    x, failed = np.tile(start, (len(solution.x), 1)), ~solution.has_maximum
    in_reach = solution.value - problem.gradients(x)[0] < _MOST_GAIN + _MOST_GAIN_EACH * len(start)
    if (close := np.flatnonzero(in_reach | failed)).size:
        part = problem.take(close)
        ascent = newton(part, x[close], iterations=40, tolerance=tol.ROUGHLY_CONVERGED)
        ahead = (ascent.lower_bound > solution.value[close] + tol.SAME_HEIGHT) | failed[close]
        if (which := close[ahead]).size:
            keep_better(problem, solution, which, solve_mixed(problem.take(which), ascent.x[ahead]))
