"""Refit problems that are like one whose solution is known: reweighted, or with new data."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from likelihoodlab.solvers.curvature import finite, whiten
from likelihoodlab.solvers.integers import solve_mixed
from likelihoodlab.solvers.newton import newton
from likelihoodlab.solvers.problem import Array, Problem, assign
from likelihoodlab.solvers.refit import come_inside, keep_better, quick_refit, solve_from
from likelihoodlab.solvers.solution import Fate, Solution
from likelihoodlab.solvers.spurious import has_narrowed, is_much_narrower
from likelihoodlab.solvers.surrogate import Surrogate


class Origin:
    """One solved problem, with what its neighbours can use. `rivals` are its other maxima."""

    def __init__(self, problem: Problem, solution: Solution, rivals: Array) -> None:
        self.problem, self.rivals = problem, rivals
        self.x = come_inside(problem, solution)[0]
        # The whitening, if this is an ordinary maximum.
        self.root = None if solution.fate.any() else whiten(problem, solution.anchor).root[0]

    def refit(self, problem: Problem, count: int) -> Solution:
        """Solve `count` problems that have data or weights of their own."""
        x = np.tile(self.x, (count, 1))
        reweighted = all(a is b for a, b in zip(problem.data, self.problem.data, strict=True))
        if reweighted:
            problem = replace(problem, original_weights=self.problem.weights)
        if self.root is None:
            solution = Solution.at(x, np.full(count, -np.inf), Fate.UNKNOWN)
        elif reweighted:
            solution = self._quickly_reweighted(problem, x, self.root)
        else:
            solution = quick_refit(problem, x, self.root)
        solution.fate[self._among_far(is_much_narrower, problem, solution)] = Fate.UNKNOWN
        if (rest := np.flatnonzero(solution.has(Fate.UNKNOWN))).size:
            assign(solution, rest, solve_from(problem.take(rest), x[rest, None]))
        for rival in self.rivals:
            self._try_rival(problem, solution, rival)
        solution.fate[self._among_far(has_narrowed, problem, solution)] = Fate.COLLAPSED
        return solution

    def _among_far(self, test: Callable[..., Array], problem: Problem, solution: Solution) -> Array:
        """The refits of an unbounded likelihood that meet a test for being too narrow.

        Only those whose scales have moved far can, and testing the others would be slow.
        """
        moved = np.abs(solution.anchor - self.x) * problem.space.bounded > 1.0
        far = np.flatnonzero(moved.any(axis=1) & solution.stands & problem.is_unbounded)
        if not far.size:
            return far
        return far[test(problem.take(far), np.tile(self.x, (len(far), 1)), solution.anchor[far])]

    @cached_property
    def _scores(self) -> Array:
        return finite(self.problem.scores(self.x[None])[0])

    @cached_property
    def _surrogate(self) -> Surrogate | None:
        assert self.root is not None
        return Surrogate.of(self.problem, self.x, self.root, self._scores @ self.root)

    @cached_property
    def _rows(self) -> Array:
        return finite(self.problem.rows(self.x[None])[0])

    def _quickly_reweighted(self, problem: Problem, x: Array, root: Array) -> Solution:
        weights = problem.weights
        if self._surrogate is None:
            start = weights @ self._rows, weights @ self._scores
            solution = quick_refit(problem, x, root, last_step=1e-3, start=start)
        else:
            predicted, inverse = self._surrogate.predict(weights)
            # The last step is as good as the polynomial's curvature, and leaves 2e-4 at most.
            last_step = float(np.clip(1e-4 / self._surrogate.error, 1e-3, 2e-2))
            solution = quick_refit(problem, predicted, root, last_step=last_step, inverse=inverse)
        solution.fate[self._loses_a_direction(weights)] = Fate.UNKNOWN
        return solution

    @cached_property
    def _influential(self) -> tuple[Array, Array] | None:
        """The rows of high leverage and their normalised scores. None if one row fits exactly."""
        weights = self.problem.weights[0]
        scores = self._scores @ self.root
        values, vectors = np.linalg.eigh((scores.T * weights) @ scores)
        if values[0] < 1e-10:
            return None
        normalised = np.sqrt(weights)[:, None] * scores @ (vectors / np.sqrt(values))
        rows = np.flatnonzero(np.sum(normalised**2, axis=1) > 0.03)
        # Usually not even all of them together hold that much.
        if np.linalg.eigvalsh(normalised[rows].T @ normalised[rows])[-1] < 0.99:
            rows = rows[:0]
        return rows, normalised[rows]

    def _loses_a_direction(self, weights: Array) -> Array:
        """Whether the rows left out held all the information on something.

        There the slope is zero from the start, so a gradient method would never notice.
        """
        if self._influential is None:
            return np.ones(len(weights), bool)
        rows, scores = self._influential
        dropped = weights[:, rows] == 0
        lost = dropped @ np.sum(scores**2, axis=1) > 0.9
        shares = (scores.T * dropped[lost, None, :]) @ scores
        lost[lost] = np.linalg.eigvalsh(shares)[:, -1] > 0.99
        return lost

    def _try_rival(self, problem: Problem, solution: Solution, rival: Array) -> None:
        x = np.tile(rival, (len(solution.x), 1))
        # Refitting gains about half a unit for each parameter, and very rarely this much.
        within_reach = solution.value - problem.gradients(x)[0] < 6 + 1.5 * len(rival)
        if (close := np.flatnonzero(within_reach | ~solution.stands)).size:
            ascent = newton(problem.take(close), x[close], iterations=40, tolerance=1e-6)
            ahead = (ascent.credible > solution.value[close] + 1e-6) | ~solution.stands[close]
            if (which := close[ahead]).size:
                other = solve_mixed(problem.take(which), ascent.x[ahead])
                keep_better(problem, solution, which, other)
