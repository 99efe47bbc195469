"""Satterthwaite's degrees of freedom, for errors that are themselves estimated from little data.

They serve the two kinds of fit whose default is Wald's: those by REML and those with weights.
"""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.uncertainty import leverage
from likelihoodlab.uncertainty.information import covariance_factor, kenward_roger


def is_of_fixed_effects(fit: Fit) -> Array:
    """Which entries of a REML fit depend on its fixed effects alone."""
    if (effects := fit.criterion.fixed_effects) is None:
        return np.zeros(fit.layout.size, bool)
    on_variances = np.delete(fit.quantities.depends_on(fit.typical_x), effects, axis=1)
    return np.asarray(~on_variances.any(axis=1))


@np.errstate(all="ignore")
def freedom_of(fit: Fit, slopes: Array) -> Array:
    """Over (series, function), for functions with these slopes in the coordinates."""
    freedom = np.full(slopes.shape[:2], np.inf)
    if (which := np.flatnonzero(fit.has_estimate)).size:
        part, rule = fit.take(which), _of_weighted if fit.is_weighted else _of_reml
        freedom[which] = rule(part, slopes[which], covariance_factor(part, "observed"))
    return np.where(freedom > 0, freedom, np.inf)


def _of_weighted(fit: Fit, slopes: Array, factor: Array) -> Array:
    """One less than the effective number of rows in the variance, as for the mean of a group."""
    weights = fit.likelihood.data[fit.likelihood.graph.weights_at or 0][:, None].copy()
    weights[..., list(fit.likelihood.graph.expected_totals)] = 0
    groups = leverage.in_pieces(fit, leverage.directions_of(slopes, factor))
    variances = (weights * leverage.along(fit, moves)[1] for moves in groups)
    counts = np.hstack([leverage.effective_number(one, fit.unit_weights) for one in variances])
    return np.maximum(counts - 1, 1.0)


def _of_reml(fit: Fit, slopes: Array, factor: Array) -> Array:
    """Twice the squared variance over its own variance, which the delta method gives."""
    effects = np.asarray(fit.criterion.fixed_effects)
    if adjustment := kenward_roger(fit):
        return adjustment.freedom(finite(slopes[0])[:, effects])[None]
    moves = tol.STEP * np.delete(factor[0], effects, axis=1).T
    points = fit.solution.finite_x + np.concatenate([0 * fit.solution.finite_x, -moves, moves])
    hessians = fit.problem.derivatives(points, factor).hessian[:, effects[:, None], effects]
    contrasts = finite(slopes[0]) @ factor[0][:, effects]
    variances = np.einsum("ci,pij,cj->pc", contrasts, np.linalg.inv(-hessians), contrasts)
    behind, ahead = np.split(variances[1:], 2)
    return 2 * variances[:1] ** 2 / np.sum(((ahead - behind) / (2 * tol.STEP)) ** 2, axis=0)


def f_test_of(fit: Fit, contrasts: Array) -> tuple[str, float, float]:
    """For uncorrelated contrasts: the method, the factor on F, and the denominator's freedom."""
    if not fit.is_weighted and (adjustment := kenward_roger(fit)):
        return "kenward-roger", *adjustment.f_test(contrasts[:, fit.criterion.fixed_effects])
    return "satterthwaite", 1.0, _joint_freedom(freedom_of(fit, contrasts[None])[0])


def _joint_freedom(each: Array) -> float:
    """It matches the mean of F."""
    if each.min() <= 2:
        return float(each.min())
    excess = np.mean(2 / (each - 2))
    return float(2 + 2 / excess) if excess else np.inf
