"""Exact inference in a normal linear model, whose deviance is a function of the F statistic."""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.roots import arithmetic_mean, bisect
from likelihoodlab.sampling_distributions import (
    chi2_cdf,
    chi2_isf,
    chi2_ppf,
    chi2_sf,
    f_sf,
    t_isf,
    t_sf,
)
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.information import covariance_factor

# A function is tested for being linear along lines of these lengths, in standard errors.
_LINE_LENGTHS = np.array([1.0, 3.0, 10.0, 30.0])
# These narrow the end of a scale's interval to ten digits.
_HALVINGS = 36


def n_values(fit: Fit) -> Array:
    """The number of observed values in each series, of which a row may hold several."""
    likelihood, data = fit.likelihood, fit.likelihood.graph.observed[0].data
    return likelihood.n_obs * (data.size // likelihood.rows.size if data.ndim > 1 else 1)


def residual_freedom(fit: Fit) -> Array | None:
    """That of each series, if the model is linear with one normal error scale."""
    effects = fit.likelihood.objective.linear_effects
    # The one parameter that is no coefficient is the scale.
    return None if effects is None else n_values(fit) - (fit.estimability.rank - 1)


def _factor(fit: Fit) -> Array:
    return (
        fit.warm_start.factor if fit.warm_start.is_regular else covariance_factor(fit, "observed")
    )


def variance_inflation(fit: Fit) -> Array:
    """The unbiased estimate of the error variance over its maximum-likelihood estimate."""
    return n_values(fit) / np.asarray(residual_freedom(fit))


@np.errstate(all="ignore")
def is_linear(fit: Fit) -> Array:
    """Which entries are linear in the coefficients of such a model, and free of its scale."""
    effects = fit.likelihood.objective.linear_effects
    which = np.flatnonzero(fit.is_regular_when_identified)
    if effects is None:
        return np.zeros(fit.layout.size, bool)
    is_identified = np.any(fit.diagnoses != Diagnosis.FLAT, axis=0)
    found = np.isin(fit.quantities.coordinate, effects) & is_identified
    if not (which.size and fit.is_function.any()):
        return found
    part = fit.take(which)
    x, factor = part.solution.finite_x, _factor(part)
    is_effect, holds = np.isin(np.arange(x.shape[1]), effects), np.ones_like(found)
    for length, line in zip(
        _LINE_LENGTHS, stream("generic point").normal(size=(4, x.shape[1])), strict=True
    ):
        move = length * factor @ line
        ahead, behind, rescaled = (
            part.quantities(x + m) - part.values
            for m in (move * is_effect, -move * is_effect, move)
        )
        errors = np.maximum(np.abs(ahead + behind), np.abs(rescaled - ahead))
        # A line can happen to leave a quantity nearly unchanged, and rounding then decides.
        allowed = tol.AS_TYPED * np.abs(ahead) + tol.ROUNDING * np.abs(part.values)
        holds &= np.all((errors <= allowed) & (ahead != 0), axis=0)
    return found | holds


@np.errstate(all="ignore")
def t_limits(fit: Fit, tails: Array) -> Array:
    """Student's limits for linear entries, and NaN for a series that is not regular."""
    limits = np.full((*fit.values.shape, 2), np.nan)
    which = np.flatnonzero(fit.is_regular_when_identified)
    if which.size:
        part = fit.take(which)
        t = [-1, 1] * t_isf(tails, np.asarray(residual_freedom(part)).reshape(-1, 1, 1))
        limits[which] = part.values[:, :, None] + t * _t_errors(part)[:, :, None]
    return limits


@np.errstate(all="ignore")
def t_p_values(fit: Fit) -> Array:
    """Those of the linear entries of one regular series, against their null values."""
    [t] = np.abs(fit.values - fit.quantities.null_values) / _t_errors(fit)
    return 2 * t_sf(t, np.asarray(residual_freedom(fit)))


def _t_errors(fit: Fit) -> Array:
    x, factor = fit.solution.finite_x, _factor(fit)
    moved = fit.quantities(np.concatenate(x[:, None] + factor.mT)).reshape(*x.shape, -1)
    errors = np.linalg.norm(moved - fit.values[:, None], axis=1)
    errors *= np.sqrt(variance_inflation(fit))[:, None]
    return np.where(fit.diagnoses == Diagnosis.FLAT, np.nan, errors)


def is_scale(fit: Fit) -> Array:
    """Which entry is the one parameter of such a model that is no coefficient."""
    effects, coordinate = fit.likelihood.objective.linear_effects, fit.quantities.coordinate
    if effects is None:
        return np.zeros(fit.layout.size, bool)
    return (coordinate >= 0) & ~np.isin(coordinate, effects)


def _scaled_squares(fit: Fit, x: Array) -> Array:
    """The sum of squared residuals over the variance at `x`, which is chi-squared at the truth."""
    likelihood, scale = fit.likelihood, fit.likelihood.graph.observed[0].location_and_scale[1]

    def largest(at: Array) -> Array:
        values = list(likelihood.parameters.values(at).values())
        data = tuple(array[:1] for array in likelihood.data)
        return (
            np.abs(likelihood.objective.interpret(scale, values, data)).reshape(len(at), -1).max(1)
        )

    fitted = fit.once("largest scale", lambda: largest(fit.solution.finite_x))
    return n_values(fit) * (fitted / largest(x)) ** 2


@np.errstate(all="ignore")
def scale_limits(fit: Fit, tails: Array) -> Array:
    """The chi-squared limits for a fit that reports just that parameter."""
    [j], x, space = fit.quantities.coordinate, fit.solution.finite_x, fit.problem.space
    freedom, limits = np.asarray(residual_freedom(fit)), np.tile(fit.limits, (len(x), 1, 1))

    def moved(by: Array) -> Array:
        return space.confine(x + by[:, None] * (np.arange(x.shape[1]) == j))

    # The parameter may be a precision, or have either sign.
    step = tol.STEP * space.magnitude(x)[:, j]
    grows = _scaled_squares(fit, moved(step)) < n_values(fit)
    for end in np.flatnonzero(tails):
        is_wider = grows == bool(end)
        target = np.where(is_wider, chi2_ppf(tails[end], freedom), chi2_isf(tails[end], freedom))
        # With many coefficients, both ends lie on the same side of the estimate.
        must_grow = target < n_values(fit)
        way, reach = np.where(must_grow == grows, 1.0, -1.0), np.zeros(len(x))

        def is_short(by: Array, target: Array = target, way: Array = way) -> Array:
            return (_scaled_squares(fit, moved(way * by)) > target) == (target < n_values(fit))

        beyond = step
        while (is_open := is_short(beyond) & (beyond < tol.LARGE)).any():
            reach, beyond = np.where(is_open, beyond, reach), np.where(is_open, 4 * beyond, beyond)
        reach = bisect(is_short, reach, beyond, _HALVINGS, arithmetic_mean)[0]
        limits[:, 0, end] = fit.quantities(moved(way * reach))[:, 0]
    return np.where(fit.is_regular_when_identified[:, None, None], limits, np.nan)


def scale_p_value(fit: Fit, x: Array) -> float:
    """That of the scale at `x`, from the test that inverts those limits."""
    squares, freedom = _scaled_squares(fit, x[None]), np.asarray(residual_freedom(fit))
    [above], [below] = chi2_sf(squares, freedom), chi2_cdf(squares, freedom)
    return float(2 * min(above, below))


def deviance_at_fitted_scale(fit: Fit, x: Array) -> float:
    """That of the coefficients of `x`, which no bound on the scale can affect."""
    fitted, effects = fit.solution.finite_x, fit.likelihood.objective.linear_effects
    is_effect = np.isin(np.arange(len(x)), np.asarray(effects))
    return 2 * float(
        fit.solution.value[0] - fit.problem.values(np.where(is_effect, x, fitted))[0][0]
    )


def f_p_value(fit: Fit, deviance: float, df: int) -> float:
    """From the deviance at the fitted scale: n times the relative rise in squared errors."""
    [freedom], [inflation] = np.asarray(residual_freedom(fit)), variance_inflation(fit)
    return float(f_sf(deviance / inflation / df, df, freedom))
