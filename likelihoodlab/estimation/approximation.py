"""Measure how far Laplace's approximation has moved an estimate, and correct it if that pays."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective
from likelihoodlab.likelihood.integrating.tilt import Tilt
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Diagnosis, Solution, WarmStart
from likelihoodlab.solvers.refitting.from_starts import solve_from
from likelihoodlab.solvers.searching.multistart import Found

# In standard errors: the error that is worth correcting, and the one that is worth a warning.
_WORTH_CORRECTING, _WORTH_A_WARNING = 0.02, 0.1
# Importance sampling evaluates at most this many terms, within these numbers of draws.
_SAMPLING_BUDGET, _DRAWS = 2**18, (32, 1024)
# A tilt levels off beyond this move in a log or logit, or this many standard errors in any other
# coordinate. It is worked out again at the new estimate at most this many times.
_BOUNDED_REACH, _REACH, _MOST_TILTS = 0.5, 10.0, 3
_SEVERAL_MODES = (
    "Given the data, the latent variables have several modes of like height, and Laplace's "
    "approximation sees only one."
)


class IntegrationError(NamedTuple):
    """The most that the exact likelihood would move any parameter, in its standard errors."""

    size: float = 0.0
    mc_error: float = 0.0

    @property
    def is_large(self) -> bool:
        return bool(self.size > _WORTH_A_WARNING)

    @property
    def is_worth_correcting(self) -> bool:
        return bool(self.size >= _WORTH_CORRECTING + 2 * self.mc_error)

    @property
    def message(self) -> str:
        if np.isinf(self.size):
            return f"{_SEVERAL_MODES} Its error is unknown, so do not rely on this fit."
        if not self.size > 0:
            return ""
        message = (
            f"The approximate integration moves an estimate by up to {self.size:.2g} standard "
            f"errors (Monte Carlo error {self.mc_error:.1g})."
        )
        advice = " Allow for that when you report it, or compare with `pm.sample`."
        return message + advice * self.is_large


class _Checked(NamedTuple):
    likelihood: Likelihood
    solution: Solution
    error: IntegrationError
    # The exact score at the estimate, and the standard errors there.
    score: Array
    widths: Array


@contextmanager
def compiling_check(likelihood: Likelihood) -> Iterator[None]:
    """Tracing the fit's own kernels leaves a core idle, which compiles the check meanwhile."""
    objective = likelihood.objective
    with ThreadPoolExecutor(1) as helper:
        if isinstance(objective, MarginalObjective):
            helper.submit(objective.check_compiler())
        yield


def maximised_over_all_modes(
    likelihood: Likelihood, maximise: Callable[[Likelihood], Found]
) -> tuple[Likelihood, Found]:
    """The maximum. It is sought again if quadrature proves to have missed a mode of some group."""
    found, objective = maximise(likelihood), likelihood.objective
    if not isinstance(objective, MarginalObjective) or found.solution.has(Diagnosis.COLLAPSED)[0]:
        return likelihood, found
    x, data = found.solution.finite_x[0], [array[0] for array in likelihood.data]
    if (wider := objective.with_all_modes(x, data)) is None:
        return likelihood, found
    likelihood = replace(likelihood, objective=wider)
    return likelihood, maximise(likelihood)


@np.errstate(all="ignore")
def with_error_measured(
    likelihood: Likelihood, solution: Solution, may_correct: bool
) -> tuple[Likelihood, Solution, IntegrationError]:
    """The fit with its error. A correction is kept only if a new check finds a smaller one."""
    plain = likelihood.objective
    if not (isinstance(plain, MarginalObjective) and plain.is_approximate):
        return likelihood, solution, IntegrationError()
    if not solution.has_maximum[0]:
        return likelihood, solution, IntegrationError(np.nan, np.nan)
    runs = count()

    def refitted(objective: MarginalObjective, best: _Checked) -> _Checked:
        other = replace(likelihood, objective=objective)
        found = solve_from(other.problem, WarmStart(best.likelihood.problem, best.solution).x[None])
        if not found.has_maximum[0]:
            return best
        checked = _check(plain, other, found._replace(spike=solution.spike), next(runs))
        return checked if checked.error.size < best.error.size else best

    def with_tilts(untilted: MarginalObjective, best: _Checked) -> _Checked:
        for _ in range(_MOST_TILTS):
            if not best.error.is_worth_correcting:
                break
            before, best = best, refitted(_tilted(untilted, best), best)
            if best is before:
                break
        return best

    best = _check(plain, likelihood, solution, next(runs))
    if not may_correct:
        return best[:3]
    if np.isinf(best.error.size):
        raise ModelError(
            f"{_SEVERAL_MODES} Use distributions with lighter tails, or remove any symmetry such "
            'as a square. `integration="laplace"` accepts the one mode, with a warning.'
        )
    # Importance sampling also corrects the height and the curvature, but has to be compiled.
    draws = min(_SAMPLING_BUDGET // len(plain.rows.unit_of_term) // 2 * 2, _DRAWS[1])
    may_sample = draws >= _DRAWS[0]
    if not (may_sample and best.error.size > plain.worth_sampling):
        tilted = with_tilts(plain, best)
        # A tilt cannot move an estimate off its bound, so it may leave a large error.
        if not (may_sample and tilted.error.is_large):
            return tilted[:3]
    sampled = refitted(sampling := plain.with_draws(draws), best)
    return with_tilts(plain if sampled is best else sampling, sampled)[:3]


def _tilted(objective: MarginalObjective, at: _Checked) -> MarginalObjective:
    problem, x = replace(at.likelihood, objective=objective).problem, at.solution.finite_x
    bias = at.score - problem.derivatives(x, problem.axes(1)).gradient[0]
    reach = np.where(objective.space.bounded, _BOUNDED_REACH, _REACH * at.widths)
    is_regular = at.solution.diagnosis[0] == Diagnosis.REGULAR
    return objective.with_tilt(Tilt(x[0], bias * is_regular, np.where(is_regular, reach, 1.0)))


def _check(plain: MarginalObjective, fitted: Likelihood, solution: Solution, run: int) -> _Checked:
    """The error is one Newton step on the difference between the exact score and the fitted one.

    The exact score is the same function under any correction, so the plain objective supplies it.
    """
    start = WarmStart(fitted.problem, solution)
    [x], [factor], data = start.x, start.factor, [array[0] for array in fitted.data]
    scores, has_other_modes = plain.check(x, data, fitted.weights[0], run)
    bias = scores @ factor - fitted.problem.derivatives(start.x, start.factor).gradient
    if not (has_other_modes or np.isfinite(bias).all()):
        raise ModelError(
            "The error of Laplace's approximation cannot be measured, because the density of the "
            "latent variables is undefined close to their mode. Keep every argument of a "
            "distribution in range with a link, such as `pm.math.exp`."
        )
    shifts = finite(bias @ factor.T / (widths := np.linalg.norm(factor, axis=1)))
    worst = shifts[:, np.argmax(np.abs(shifts.mean(axis=0)))]
    size = np.inf if has_other_modes else abs(worst.mean())
    error = IntegrationError(size, worst.std(ddof=1) / np.sqrt(len(worst)))
    return _Checked(fitted, solution, error, scores.mean(axis=0), widths)
