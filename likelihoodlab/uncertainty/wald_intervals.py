"""Wald intervals: the estimate plus and minus a multiple of its error, on some scale."""

import numpy as np

from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array, finite
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.results import Result
from likelihoodlab.solvers import Space
from likelihoodlab.uncertainty.delta_method import CovarianceFactor, asymptotic_covariance
from likelihoodlab.uncertainty.profiles.profile_intervals import SIDES
from likelihoodlab.uncertainty.reporting import Uncertainty, named
from likelihoodlab.uncertainty.request import Request
from likelihoodlab.uncertainty.standard_errors import errors_of

# The shares of the way to an end at which a function is checked for moving steadily.
_WAY_OUT = np.linspace(0, 1, 7)


@np.errstate(all="ignore")
def wald_limits(result: Result, request: Request, unconstrained: bool = False) -> Uncertainty:
    """With clusters, or if `unconstrained`, that is the default scale."""
    check_choice("scale", request.scale or "natural", ["natural", "unconstrained"])
    source, covariance = result.point, None
    if isinstance(result, Fit):
        covariance = asymptotic_covariance(result, request.covariance, request.clusters)
    errors = (
        covariance.errors if covariance else errors_of(result, request.covariance, request.clusters)
    )
    name, freedom, notes = errors.methods[0], errors.freedom, list(errors.notes)
    unconstrained |= freedom is not None and isinstance(source, Fit)
    if isinstance(result, Estimate) and name != "jackknife":
        freedom = result.estimator.degrees_of_freedom(result.present.sum(axis=1))
    z = stats.t.isf(request.tails, np.reshape(np.inf if freedom is None else freedom, (-1, 1, 1)))
    limits = source.values[:, :, None] + SIDES * z * errors.values[:, :, None]
    if request.scale == "unconstrained" or (request.scale is None and unconstrained):
        found = _unconstrained(result, errors.values, finite(SIDES * z), covariance)
        if (
            failed := np.isnan(found).any(axis=2) & ~np.isnan(errors.values)
        ).any() and request.scale:
            raise ModelError(
                f'`scale="unconstrained"` cannot be applied to {named(source.layout, failed)}, '
                "whose range is not known. Derive its log or logit and transform the ends back, "
                "or use a profile or bootstrap interval."
            )
        limits, name = np.where(failed[:, :, None], limits, found), f"{name}, unconstrained"
    limits = np.where(
        (request.tails == 0) & ~np.isnan(errors.values[..., None]), source.limits, limits
    )
    return Uncertainty.by(f"wald ({name})", limits, notes)


def _unconstrained(
    result: Result, errors: Array, z: Array, covariance: CovarianceFactor | None
) -> Array:
    """Limits on the log or logit scale. NaN for a function whose scale cannot be found."""
    source = result.point
    lower, upper = source.limits.T
    space = Space(lower, upper, np.zeros(len(lower), bool))
    x = space.coordinates(source.values)
    ends = x + np.moveaxis(z * errors[:, :, None], 2, 0) / space.slope(x)
    limits = np.moveaxis(space.natural(ends), 0, 2)
    is_unknown = source.is_function & ~space.bounded
    limits[:, is_unknown] = np.nan
    if isinstance(result, Fit) and covariance and is_unknown.any():
        limits[:, is_unknown] = _along_the_gradient(
            result, covariance, z, np.flatnonzero(is_unknown)
        )
    return limits


def _along_the_gradient(fit: Fit, covariance: CovarianceFactor, z: Array, entries: Array) -> Array:
    """Each function at the ends of the line that the delta method follows in the coordinates.

    For a function of one linear predictor, that is the interval on the scale of its link.
    """
    factor = covariance.factor[:, entries]
    if fit.quantities.latent_factor is not None:
        return np.full((*factor.shape[:2], 2), np.nan)
    moves = factor / np.linalg.norm(factor, axis=2, keepdims=True) @ np.asarray(covariance.basis).mT
    shares = (z[..., None] * _WAY_OUT).reshape(-1, 1, 2 * len(_WAY_OUT), 1)
    points = finite(fit.solution.finite_x[:, None, None] + shares * moves[:, :, None])
    values = fit.quantities.each_own(np.concatenate(points), np.tile(entries, len(points)))
    values = values.reshape(*moves.shape[:2], 2, -1)
    is_steady = np.all(np.diff(values) * z[..., None] >= 0, axis=(2, 3)) & np.isfinite(moves).all(2)
    return np.where(is_steady[:, :, None], values[..., -1], np.nan)
