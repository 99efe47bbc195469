"""Solve one problem with no search, where its maximum is known or expected to be the only one."""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, subset
from likelihoodlab.effort import record
from likelihoodlab.solvers.diagnosing.regularity import is_regular
from likelihoodlab.solvers.optimising.bfgs import bfgs
from likelihoodlab.solvers.optimising.newton import Ascent, newton
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.searching.integers import solve_mixed
from likelihoodlab.solvers.solution import Diagnosis, Solution

_MOST_STEPS = 30


def single_maximum(problem: Problem, start: Array) -> Solution:
    """The maximum that one start leads to, with its diagnosis."""
    record("starts", 1)
    if problem.is_large_and_concave and (near := by_gradients(problem, start)) is not None:
        if (found := if_regular(problem, near)) is not None:
            return found
        start = near
    return solve_mixed(problem, start)


def by_gradients(problem: Problem, start: Array) -> Array | None:
    """Where BFGS converges, if it does. In a large problem one Hessian costs many gradients."""
    factor = whiten(problem, start).factor
    path = bfgs(problem, start, factor, evaluations=_MOST_STEPS, tolerance=tol.NEARLY_CONVERGED)
    return path.x + np.einsum("bik,bk->bi", factor, path.step) if path.converged[0] else None


def if_regular(problem: Problem, x: Array) -> Solution | None:
    """BFGS also stops where curvature has vanished, so the gain is judged by the Hessian at `x`."""
    (value, noise), whitening = problem.values(x), whiten(problem, x)
    gain = np.sum((problem.gradients(x)[1] @ whitening.factor[0]) ** 2, axis=1) / 2
    converged = gain < tol.NEARLY_CONVERGED + noise
    ascent = Ascent(x, value, noise, converged, ~converged, np.ones(1))
    is_found = converged[0] and is_regular(problem, ascent, whitening)[0]
    return Solution.at(x, value) if is_found else None


def common_maximum(problem: Problem, starts: Array) -> Solution:
    """The regular maximum to which all the starts lead, or unknown if any leads elsewhere."""
    record("starts", len(starts))
    ascent = newton(problem, starts, iterations=_MOST_STEPS)
    # Equal heights are not enough, as two maxima of symmetric data have them.
    terms = problem.terms(ascent.x)[:, problem.weights[0] > 0]
    if not (ascent.converged.all() and np.ptp(terms, axis=0).max() < tol.DISTINCT):
        return Solution.unknown(starts[:1])
    best = subset(ascent, [np.argmax(ascent.lower_bound)])
    is_found = is_regular(problem, best)[0]
    return Solution.at(best.x, best.value, Diagnosis.REGULAR if is_found else Diagnosis.UNKNOWN)
