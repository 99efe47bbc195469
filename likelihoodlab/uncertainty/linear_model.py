"""Exact inference in a normal linear model, whose deviance is a function of the F statistic."""

import numpy as np
from scipy import stats

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.streams import stream

# A function is tested for being linear along lines of these lengths, in standard errors.
_LINE_LENGTHS = np.array([1.0, 3.0, 10.0, 30.0])


def residual_freedom(fit: Fit) -> Array | None:
    """That of each series, if the model is linear with one normal error scale."""
    effects = fit.likelihood.objective.linear_effects
    return None if effects is None else fit.likelihood.n_obs - len(effects)


@np.errstate(all="ignore")
def is_linear(fit: Fit) -> Array:
    """Which entries are linear in the coefficients of such a model, and free of its scale."""
    effects, which = fit.likelihood.objective.linear_effects, np.flatnonzero(fit.is_regular)
    if effects is None:
        return np.zeros(fit.layout.size, bool)
    found = np.isin(fit.quantities.coordinate, effects)
    if not (which.size and fit.is_function.any()):
        return found
    first = fit.take(which[:1])
    [x], [factor] = first.solution.finite_x, first.warm_start.factor
    moves = _LINE_LENGTHS[:, None] * stream("generic point").normal(size=(4, len(x))) @ factor.T
    inner = moves * np.isin(np.arange(len(x)), effects)
    ahead, behind, rescaled = (
        first.quantities(x + m) - first.values for m in (inner, -inner, moves)
    )
    errors = np.abs([ahead + behind, rescaled - ahead]).max(axis=(0, 1))
    return found | (errors < tol.AS_TYPED * np.abs(ahead).max(axis=0))


@np.errstate(all="ignore")
def t_limits(fit: Fit, tails: Array) -> Array:
    """Student's limits for linear entries, and NaN for a series that is not regular."""
    limits, which = np.full((*fit.values.shape, 2), np.nan), np.flatnonzero(fit.is_regular)
    if which.size:
        part = fit.take(which)
        x, factor, freedom = part.solution.finite_x, part.warm_start.factor, residual_freedom(part)
        moved = part.quantities(np.concatenate(x[:, None] + factor.mT)).reshape(*x.shape, -1)
        errors = np.linalg.norm(moved - part.values[:, None], axis=1)
        errors *= np.sqrt(part.likelihood.n_obs / freedom)[:, None]
        t = [-1, 1] * stats.t.isf(tails, np.asarray(freedom).reshape(-1, 1, 1))
        limits[which] = part.values[:, :, None] + t * errors[:, :, None]
    return limits


def f_p_value(fit: Fit, deviance: float, df: int) -> float:
    [freedom] = np.asarray(residual_freedom(fit))
    return float(
        stats.f.sf(np.expm1(deviance / fit.likelihood.n_obs[0]) * freedom / df, df, freedom)
    )
