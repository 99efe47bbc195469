"""Keep the labels of refits, such as mixture components, in line with the original fit."""

from functools import cached_property

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.symmetry import (
    Map,
    find_symmetries,
    least_costly,
    relabelled,
    with_angles_wrapped,
)
from likelihoodlab.solvers import Problem, Solution, whiten


class Labelling:
    def __init__(self, fit: Fit) -> None:
        self.fit, self.x = fit, fit.solution.finite_x[0]

    @cached_property
    def _errors(self) -> Array:
        [errors] = whiten(self.fit.problem, self.x[None], outer=1.0).errors
        return np.where(errors > 0, np.minimum(errors, np.maximum(np.abs(self.x), 1.0)), 1.0)

    @cached_property
    def symmetries(self) -> list[Map]:
        fit, space = self.fit, self.fit.problem.space
        distinct = np.any(
            np.abs(fit.equivalents - self.x) > tol.SAME_POINT * space.magnitude(self.x), axis=1
        )
        if not distinct.any() and next(fit.likelihood.theory.relabellings(), None) is None:
            return []
        step = 0.1 * self._errors * np.sin(np.arange(1, space.size + 1)) * ~space.integer
        # At a limit, swapping two infinite coefficients would pass for a symmetry.
        inside = fit.warm_start.x[0]
        return find_symmetries(fit.likelihood, self.x, fit.equivalents[distinct], inside + step)

    def _distance(self, x: Array) -> Array:
        # The logarithm keeps one wild coordinate from deciding the labels of all.
        return np.log1p(((x - self.x) / self._errors) ** 2).sum(axis=1)

    def nearest(self, x: Array) -> Array:
        return least_costly(x, self.symmetries, self._distance) if self.symmetries else x

    def aligned(self, problem: Problem, solution: Solution) -> Solution:
        solution = relabelled(problem, solution, self.symmetries, self._distance)
        return with_angles_wrapped(self.fit.likelihood, solution, self.x)
