"""The profile likelihood, adjusted for the bias that very many nuisance parameters cause.

With a few rows for each of hundreds of levels, a dispersion is too small by many standard errors,
and so is every interval. r* mends that, but needs Hessians at each end. Here the log-likelihood
gets one linear term instead, whose slope cancels the first-order bias of Cox and Snell's formula.
That is Firth's adjustment, with its value at the estimate. In a normal linear model it gives REML,
and for a dispersion it gives Cox and Reid's adjusted profile likelihood.
"""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite, pieces
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.refit import nearest_genuine_maximum
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.theory import Theory
from likelihoodlab.solvers import Data, Derivatives, Problem, Quadratic, quick_refit
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.information import covariance_factor
from likelihoodlab.uncertainty.leverage import directions_of
from likelihoodlab.uncertainty.profiles.profile_intervals import profile_limits
from likelihoodlab.uncertainty.profiles.score_covariances import has_own_scores
from likelihoodlab.uncertainty.reporting import Method, Uncertainty

# These leave a Monte Carlo error of under a tenth of a standard error. Refits stop at this step.
_DATA_SETS, _REFITS, _LAST_STEP = 400, 100, 0.02
# The step of a difference of gradients, in standard errors.
_STEP = 0.05
_ENTRIES_AT_ONCE = 2**20


def can_be_adjusted(fit: Fit) -> bool:
    """Whether the bias of one series takes only some hundreds of plain gradients."""
    is_plain = fit.criterion.is_log_density and not (fit.latent or fit.problem.space.integer.any())
    is_quick = not fit.likelihood.objective.has_forward_model
    return is_plain and is_quick and has_own_scores(fit) and len(fit.solution.x) == 1


def biases(fit: Fit) -> Array:
    """The first-order bias of each entry, in its standard errors."""
    factor = covariance_factor(fit, "observed")
    slopes = fit.quantities.slopes(fit.solution.finite_x, np.linalg.norm(factor, axis=2))
    return -directions_of(slopes, factor)[0] @ _adjustment(fit)


def adjusted_fit(fit: Fit) -> Fit | None:
    """The same quantities at the maximum of the adjusted likelihood, if that is a regular one."""
    found = fit.once("adjusted fit", partial(_adjusted_fit, fit))
    return found and replace(found, quantities=fit.quantities)


def require_adjusted_fit(fit: Fit) -> Fit:
    if (found := adjusted_fit(fit)) is None:
        raise ModelError(
            '`method="adjusted"` needs one data set of separate rows, no latent variables, and a '
            "maximum that is regular with and without the adjustment. Leave `method` out."
        )
    return found


def adjusted_limits(fit: Fit, tails: Array, progressbar: bool) -> Uncertainty:
    found = profile_limits(require_adjusted_fit(fit), tails, progressbar)
    return Uncertainty.by(Method.ADJUSTED, found.values, found.notes)


def _adjusted_fit(fit: Fit) -> Fit | None:
    if not (can_be_adjusted(fit) and fit.is_regular[0]):
        return None
    own = {field.name: getattr(fit.likelihood, field.name) for field in fields(Likelihood)}
    own["parts"] = replace(own["parts"], theory=partial(_AdjustedTheory, fit.likelihood.theory))
    likelihood = _Adjusted(**own, slope=_adjustment(fit), centre=fit.solution.finite_x[0])
    found = _maximised(likelihood, fit)
    has_dispersion = 0 < fit.problem.space.bounded.sum() < fit.n_parameters
    if found and has_dispersion and not likelihood.predictive.why_not_simulated:
        found = _maximised(
            replace(likelihood, slope=likelihood.slope - _mean_score(found, likelihood.slope)),
            found,
        )
    return found


def _maximised(likelihood: Likelihood, near: Fit) -> Fit | None:
    factor = near.warm_start.factor
    solution = quick_refit(
        likelihood.problem, near.solution.finite_x, factor, last_step=tol.PROFILE_END
    )
    if not solution.has_maximum[0]:
        solution = nearest_genuine_maximum(likelihood, near.solution.finite_x)
    found = Fit.of(likelihood, near.quantities, solution)
    return found if found.is_regular[0] else None


@np.errstate(all="ignore")
def _mean_score(fit: Fit, slope: Array) -> Array:
    """That of the adjusted profile of the bounded coordinates, in data simulated from the fit.

    With very few rows for each level, a dispersion has a bias beyond the first order. Taking this
    mean away makes its estimating equation unbiased, as McCullagh and Tibshirani proposed.
    """
    [x], is_held, first = fit.solution.finite_x, fit.problem.space.bounded, np.zeros(1, int)
    [factor] = fit.warm_start.factor_given(first, np.flatnonzero(is_held))
    [whole], rng, scores = fit.warm_start.factor, stream("bias of the profile"), []
    # The efficient score at the truth has a mean of zero, and most of the same noise.
    efficient = np.linalg.lstsq(whole[is_held].T, whole.T)[0]
    for part in pieces(_REFITS, max(fit.likelihood.rows.size, len(x) ** 2 / 4), _ENTRIES_AT_ONCE):
        drawn = fit.likelihood.predictive.simulate(x, rng, len(part))
        problem = replace(fit.problem, weights=drawn.weights, data=drawn.data)
        truth = np.tile(x, (len(part), 1))
        held = quick_refit(problem.holding(is_held[None]), truth, factor, last_step=_LAST_STEP).x
        at_truth = problem.gradients(truth)[1] - slope
        scores.append(problem.gradients(held)[1][:, is_held] - at_truth @ efficient.T)
    mean = np.zeros(len(x))
    mean[is_held] = finite(np.nanmean(np.concatenate(scores), axis=0))
    return mean


def _adjustment(fit: Fit) -> Array:
    return fit.once("bias of the score", partial(_first_order_adjustment, fit))


@np.errstate(all="ignore")
def _first_order_adjustment(fit: Fit) -> Array:
    """Minus the information times the bias, from the gradients of new data sets and of the data."""
    [x], width = fit.solution.finite_x, fit.likelihood.rows.size
    [factor] = fit.warm_start.factor if fit.is_regular[0] else covariance_factor(fit, "observed")

    def gradients(batch: Likelihood, moves: Array) -> Array:
        return batch.problem.gradients(x + moves)[1]

    own, third = gradients(fit.likelihood, np.zeros((1, len(x)))), np.zeros(len(x))
    for part in pieces(len(x), width, _ENTRIES_AT_ONCE):
        behind, ahead = (gradients(fit.likelihood, s * factor.T[part]) for s in (-_STEP, _STEP))
        third += np.sum(behind + ahead - 2 * own, axis=0) / _STEP**2
    # The covariance of the Hessian with the estimate, whose error is linear in the score.
    products, rng = [], stream("bias")
    for part in pieces(_DATA_SETS, width, _ENTRIES_AT_ONCE):
        batch = _new_data(fit, rng, len(part))
        errors = gradients(batch, np.zeros((len(part), len(x)))) @ factor
        lengths = np.linalg.norm(errors, axis=1, keepdims=True)
        steps = _STEP * errors / lengths @ factor.T
        changes = [gradients(b, steps) - gradients(b, -steps) for b in (batch, fit.likelihood)]
        products.append((changes[0] - changes[1]) * lengths / (2 * _STEP))
    return -finite(np.nanmean(np.concatenate(products), axis=0) + third / 2)


def _new_data(fit: Fit, rng: np.random.Generator, count: int) -> Likelihood:
    """Simulated data sets, or else random halves of the rows at twice their weight."""
    likelihood = fit.likelihood
    if not likelihood.predictive.why_not_simulated:
        return likelihood.predictive.simulate(fit.solution.finite_x[0], rng, count)
    halves = rng.binomial(likelihood.weights.astype(int), 0.5, (count, likelihood.rows.size))
    return replace(likelihood, weights=2.0 * halves)


class _AdjustedTheory(Theory):
    """No closed form holds with the linear term, but it adds no maximum."""

    def __init__(self, plain: Theory, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self._plain = plain

    @property
    def has_plain_profiles(self) -> bool:
        return self._plain.has_plain_profiles or not self._plain.may_branch

    def has_finite_information(self, x: Array) -> Array:
        return self._plain.has_finite_information(x)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Adjusted(Likelihood):
    slope: Array
    centre: Array

    @property
    def problem(self) -> Problem:
        density: Any = _AdjustedDensity(self)
        return replace(super().problem, density=density)


class _AdjustedDensity:
    """A `Density` that is its own `Kernels`. The terms and scores leave the linear term out."""

    def __init__(self, likelihood: _Adjusted) -> None:
        self._objective, self._plain = likelihood.objective, likelihood.objective.kernels
        self._slope, self._centre, self.kernels = likelihood.slope, likelihood.centre, self
        self.prepare, self.terms = self._plain.prepare, self._plain.terms
        self.scores, self.terms_and_scores = self._plain.scores, self._plain.terms_and_scores

    def __getattr__(self, name: str) -> Any:
        return getattr(self._objective, name)

    def values(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        value, noise = self._plain.values(x, weights, data)
        return value + (x - self._centre) @ self._slope, noise

    def gradients(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        value, gradient = self._plain.gradients(x, weights, data)
        return value + (x - self._centre) @ self._slope, gradient + self._slope

    def derivatives(self, x: Array, basis: Array, weights: Any, data: Data) -> Derivatives:
        found = self._plain.derivatives(x, basis, weights, data)
        return found._replace(gradient=found.gradient + self._slope @ basis)

    def hessians(self, x: Array, basis: Array, weights: Any, data: Data) -> Quadratic:
        value, gradient, hessian = self._plain.hessians(x, basis, weights, data)
        value = value + (x - self._centre) @ self._slope
        return Quadratic(value, gradient + self._slope @ basis, hessian)
