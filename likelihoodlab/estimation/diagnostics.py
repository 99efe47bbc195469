"""The record of how a fit was found, and of how well its maximum is determined."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab.arrays import Array, decompose, finite
from likelihoodlab.solvers import Diagnosis, Problem, Solution, whiten


class Diagnostics(NamedTuple):
    """docs/numerics.md explains each field."""

    route: str
    starts: int
    iterations: int
    gradient_norm: Any
    condition_number: Any
    finite_differences: bool

    @classmethod
    def of(cls, work: Mapping[str, int], gradient_norm: Any, condition: Any) -> "Diagnostics":
        routes = [("multistart search", "searches"), ("known starts", "starts")]
        route = next((name for name, kind in routes if work.get(kind)), "closed form")
        starts, iterations = work.get("starts", 0), work.get("iterations", 0)
        return cls(
            route, starts, iterations, gradient_norm, condition, "finite differences" in work
        )


@np.errstate(all="ignore")
def gradient_and_conditioning(problem: Problem, solution: Solution) -> tuple[Array, Array]:
    """Over the regular coordinates of each solution, and NaN where there are none."""
    regular = (solution.diagnosis == Diagnosis.REGULAR) & solution.has_maximum[:, None]
    problem, x = problem.holding(~regular), finite(solution.finite_x)
    whitening = whiten(problem, x)
    gradient = problem.derivatives(x, whitening.factor).gradient
    # Scaling the information to a unit diagonal makes its condition independent of units.
    scaled = whitening.factor * np.sqrt(whitening.diagonal)[:, :, None]
    values, _, real = decompose(finite(scaled @ scaled.mT), regular)
    condition = values.max(axis=1) / np.min(values, axis=1, where=real, initial=np.inf)
    found = np.where(regular.any(axis=1), [np.linalg.norm(gradient, axis=1), condition], np.nan)
    return found[0], found[1]
