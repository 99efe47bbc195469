"""The covariance of a fit's coordinates, from each kind of information."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array, decompose, diagonal_of, finite, square_root_of
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.linear.kenward_roger import Adjustment
from likelihoodlab.likelihood.linear.objective import LinearObjective
from likelihoodlab.solvers import Diagnosis, free_directions, whiten
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.units import sum_by_group

INFORMATIONS = ("observed", "expected", "opg", "sandwich", "jackknife")
# These hold if the model is wrong, and can allow for clusters.
ROBUST = ("sandwich", "jackknife")
# These need no second derivative, and so hold at a corner.
FROM_SCORES = ("expected", "opg")
# The Monte Carlo error allowed in a simulated information. An error's is half of this.
_SIMULATION_ERROR = 0.005
_MOST_SIMULATIONS = 50_000
# A simulated information below this counts as none.
_LEAST_INFORMATION = 1e-9


def default_information(fit: Fit) -> str:
    if fit.is_weighted:
        return "sandwich"
    # With no data, as when a lazy result is laid out, only theory can tell.
    expected = fit.likelihood.theory.has_corner and not fit.solution.has_maximum.any()
    if not (expected or fit.solution.has(Diagnosis.KINK, Diagnosis.BETWEEN_KINKS).any()):
        return "observed"
    return "opg" if fit.likelihood.predictive.why_not_simulated else "expected"


@np.errstate(all="ignore")
def covariance_factor(fit: Fit, method: str) -> Array:
    """F such that F Fᵀ is the covariance. Every series must have a maximum.

    Coordinates that sit on an edge are held there. So is one for each unidentified direction, which
    gives a generalised inverse, and that is right for every estimable function.
    """
    # The information is that of the likelihood itself, at a penalised estimate too.
    problem = replace(fit.problem, density=fit.likelihood.objective.unpenalised)
    solution, x = fit.solution, fit.solution.finite_x
    basis = _regular_directions(fit, method)
    factor, used, _, _ = whiten(problem, x, basis, outer=float(method in FROM_SCORES))
    if method == "opg":
        factor = factor @ _inverse_factor(problem.derivatives(x, factor).outer_product, used)
    if method == "expected":
        kinked = solution.has(Diagnosis.KINK, Diagnosis.BETWEEN_KINKS)
        each = [
            expected_information(fit.likelihood.take([i]), x[i], factor[i], kinked[i])
            for i in range(len(x))
        ]
        factor = factor @ _inverse_factor(np.array(each), used)

    if method == "observed" and (effects := fit.criterion.fixed_effects) is not None:
        factor = _without_cross_terms(fit, factor, effects)
    return factor


def _without_cross_terms(fit: Fit, factor: Array, effects: Array) -> Array:
    """REML's covariance: that of generalised least squares, beside that of the variances."""
    is_effect, found = np.isin(np.arange(fit.n_parameters), effects), np.zeros(factor.shape)
    given_variances = whiten(fit.problem.holding(~is_effect[None]), fit.solution.finite_x).factor
    for own, whole in ((is_effect, given_variances), (~is_effect, factor)):
        found[0][np.ix_(own, own)] = square_root_of(whole[0, own])
    return found


@np.errstate(all="ignore")
def kenward_roger(fit: Fit) -> Adjustment | None:
    """That of a mixed model that was fitted by REML, if it is large enough to matter."""
    objective, x = fit.likelihood.objective, fit.solution.finite_x
    if not (fit.criterion.is_restricted and isinstance(objective, LinearObjective)):
        return None
    find = partial(objective.kenward_roger, x, fit.warm_start.x, fit.likelihood.data)
    return fit.once("Kenward-Roger", find)


def _regular_directions(fit: Fit, method: str) -> Array:
    problem, solution = fit.problem, fit.solution
    held = [Diagnosis.SINGULAR, Diagnosis.BOUND, Diagnosis.CONSTRAINT]
    held += [] if method in FROM_SCORES else [Diagnosis.KINK, Diagnosis.BETWEEN_KINKS]
    is_held = np.isin(solution.diagnosis, held)
    for i, found in fit.estimability.unidentified().items():
        is_open = np.isin(solution.diagnosis[i], [Diagnosis.FLAT, Diagnosis.RUNAWAY])
        is_held[i] |= is_open & ~found.directions.any(axis=1)
        is_held[i, found.pivots] = True
    basis = problem.axes(len(is_held)) * ~is_held[:, None, :]
    # A constraint that several coordinates share leaves them free to move along it.
    if (
        which := np.flatnonzero(np.sum(solution.diagnosis == Diagnosis.CONSTRAINT, axis=1) > 1)
    ).size:
        others = is_held[which] & (solution.diagnosis[which] != Diagnosis.CONSTRAINT)
        part = problem.take(which).holding(others)
        x = solution.finite_x[which]
        basis[which] = free_directions(part, x, solution.value[which])
    return basis


def _inverse_factor(matrices: Array, used: Array) -> Array:
    values, vectors, _ = decompose(finite(matrices), used)
    return vectors / np.sqrt(np.maximum(values, np.finfo(float).eps))[:, None, :]


def sandwich_factor(
    fit: Fit, factor: Array, clusters: Array | None, inflation: Array | None = None
) -> Array:
    """From the factor of the observed information. `inflation` multiplies each unit's score."""
    x, weights = fit.solution.finite_x, fit.likelihood.weights[:, :, None]
    if expected := list(fit.likelihood.graph.expected_totals):
        # The events are a Poisson process, and their expected number does not vary.
        inflation = np.ones(weights.shape[:2])
        inflation[:, expected] = 0
    if clusters is not None:
        totals = sum_by_group(weights * finite(fit.problem.scores(x)) @ factor, clusters)
        variance = totals.mT @ totals
    elif inflation is not None:
        scores = inflation[:, :, None] * finite(fit.problem.scores(x)) @ factor
        variance = (weights * scores).mT @ scores
    else:
        variance = finite(fit.problem.derivatives(x, factor).outer_product)
    values, vectors = np.linalg.eigh(variance)
    return factor @ (vectors * np.sqrt(np.maximum(values, 0))[:, None, :])


@np.errstate(all="ignore")
def expected_information(likelihood: Likelihood, x: Array, basis: Array, kinked: Any) -> Array:
    """Along the columns of a whitened basis: by summation or quadrature, or else by simulation."""

    def derivatives(batch: Likelihood) -> Any:
        return batch.problem.derivatives(
            np.tile(x, (len(batch), 1)), np.tile(basis, (len(batch), 1, 1))
        )

    if (rule := likelihood.predictive.quadrature(x)) is not None:
        return np.sum(
            [finite(derivatives(batch).outer_product).sum(axis=0) for batch in rule], axis=0
        )
    if reason := likelihood.predictive.why_not_simulated:
        raise ModelError(
            f"The expected information needs a model that can be simulated, but {reason}. "
            'Use `method="observed"`.'
        )
    rng = stream("expected information")
    count = int(np.clip(2**18 // likelihood.rows.size, 8, 512))
    total, diagonals = np.zeros(basis.shape), np.zeros((0, len(x)))
    while len(diagonals) < _MOST_SIMULATIONS:
        found = derivatives(likelihood.predictive.simulate(x, rng, count))
        # The curvature varies less between data sets than the squared scores do.
        each = finite(found.outer_product if kinked else -found.hessian)
        total = total + each.sum(axis=0)
        diagonals = np.concatenate([diagonals, diagonal_of(each)])
        error = diagonals.std(axis=0) / np.sqrt(len(diagonals))
        if np.all(error <= _SIMULATION_ERROR * np.abs(diagonals.mean(axis=0)) + _LEAST_INFORMATION):
            break
    return total / len(diagonals)
