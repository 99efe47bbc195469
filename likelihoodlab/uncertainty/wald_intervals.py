"""Wald intervals: the estimate plus and minus a multiple of its error, on some scale."""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.results import PointEstimate, Result
from likelihoodlab.roots import arithmetic_mean, bisect
from likelihoodlab.sampling_distributions import t_isf, t_sf
from likelihoodlab.solvers import Space
from likelihoodlab.uncertainty.cluster_spread import moves_at_widest_spread
from likelihoodlab.uncertainty.degrees_of_freedom import freedom_of, is_of_fixed_effects
from likelihoodlab.uncertainty.delta_method import CovarianceFactor, asymptotic_covariance
from likelihoodlab.uncertainty.profiles.profile_intervals import SIDES
from likelihoodlab.uncertainty.reporting import Method, Uncertainty, named
from likelihoodlab.uncertainty.request import Request
from likelihoodlab.uncertainty.standard_errors import errors_of

# The shares of the way to an end at which a function is checked for moving steadily.
_WAY_OUT = np.linspace(0, 1, 7)
# A null is sought up to this many standard errors along that way, by this many halvings.
_FARTHEST, _HALVINGS = 64.0, 24


class _Pivot(NamedTuple):
    """What a Wald interval and the test that agrees with it share."""

    errors: Uncertainty
    covariance: CovarianceFactor | None
    # Over (series, entry), or one for all the entries of a series.
    freedom: Array
    is_unconstrained: bool
    name: str


def _pivot(result: Result, request: Request) -> _Pivot:
    check_choice("scale", request.scale or "natural", ["natural", "unconstrained"])
    source, covariance = result.point, None
    if isinstance(result, Fit):
        covariance = asymptotic_covariance(result, request.covariance, request.clusters)
    errors = (
        covariance.errors if covariance else errors_of(result, request.covariance, request.clusters)
    )
    name, freedom = errors.methods[0], errors.freedom
    if isinstance(result, Estimate) and name != "jackknife":
        freedom = result.estimator.degrees_of_freedom(result.present.sum(axis=1))
    freedom = np.reshape(np.inf if freedom is None else freedom, (-1, 1))
    # The log or logit scale is the default for clusters, and wherever Wald's is the default method.
    stays_in_range = errors.freedom is not None and isinstance(source, Fit)
    if isinstance(result, Fit) and covariance and request.covariance is None is request.clusters:
        is_default = request.method is None and request.scale is None
        is_restricted = is_default and is_of_fixed_effects(result).all()
        if result.is_weighted or is_restricted:
            freedom = freedom_of(result, np.asarray(covariance.slopes))
        name += ", satterthwaite" * bool(is_restricted and name != "kenward-roger")
        stays_in_range = is_default and not (is_restricted and not result.is_function.any())
    # So it is for ratios of positive means, which are tested against 1.
    if isinstance(source, Fit) and np.all(source.quantities.null_values == 1):
        stays_in_range |= bool(np.all(source.limits[:, 0] == 0))
    is_unconstrained = request.scale == "unconstrained" or (
        request.scale is None and stays_in_range
    )
    return _Pivot(
        errors, covariance, freedom, is_unconstrained, name + ", unconstrained" * is_unconstrained
    )


@np.errstate(all="ignore")
def wald_limits(result: Result, request: Request) -> Uncertainty:
    source = result.point
    errors, covariance, freedom, is_unconstrained, name = _pivot(result, request)
    z = t_isf(request.tails, freedom[:, :, None])
    if isinstance(result, Fit) and covariance and covariance.freedom is not None:
        z = np.fmax(z, _reach_at_widest_spread(result, covariance, request.tails))
    limits = source.values[:, :, None] + SIDES * z * errors.values[:, :, None]
    if is_unconstrained:
        found = _unconstrained(result, errors.values, finite(SIDES * z), covariance)
        failed = np.isnan(found).any(axis=2) & ~np.isnan(errors.values)
        if failed.any() and request.scale:
            raise ModelError(
                f'`scale="unconstrained"` cannot be applied to {named(source.layout, failed)}, '
                "whose range is not known. Derive its log or logit and transform the ends back, "
                "or use a profile or bootstrap interval."
            )
        limits = np.where(failed[:, :, None], limits, found)
    limits = np.where(
        (request.tails == 0) & ~np.isnan(errors.values[..., None]), source.limits, limits
    )
    return Uncertainty.by(Method.WALD, limits, errors.notes)._replace(wald_basis=name)


def _reach_at_widest_spread(fit: Fit, covariance: CovarianceFactor, tails: Array) -> Array:
    """How many jackknife errors each end must be from the estimate, over (series, entry, end).

    An entry that a table tests is left out, so that it keeps to its t test.
    """
    reach = np.zeros((*fit.values.shape, 2))
    basis, freedom = np.asarray(covariance.basis), np.asarray(covariance.freedom)
    is_wanted = np.isnan(fit.quantities.null_values)
    for tail in np.unique(tails[tails > 0]) if is_wanted.any() else ():
        moves = moves_at_widest_spread(fit, basis, np.resize(freedom, len(basis)), tail)
        shifts = np.vecdot(np.asarray(covariance.slopes), moves[:, None]) / covariance.errors.values
        reach[:, :, tails == tail] = (SIDES * (is_wanted * shifts)[:, :, None])[:, :, tails == tail]
    return reach


@np.errstate(all="ignore")
def wald_p_values(fit: Fit, request: Request) -> Array:
    """For each parameter of one series, the level at which its Wald interval reaches the null."""
    pivot, [values] = _pivot(fit, request), fit.values
    distance = values - (nulls := fit.quantities.null_values)
    if pivot.is_unconstrained:
        space = _space_of(fit)
        x = space.coordinates(values)
        distance = (x - space.coordinates(nulls)) * space.slope(x)
    [deviates] = np.abs(distance) / pivot.errors.values
    if pivot.is_unconstrained and pivot.covariance:
        entries = np.flatnonzero(fit.is_function & ~_space_of(fit).bounded)
        z = t_isf(request.tails.max(), np.broadcast_to(pivot.freedom, fit.values.shape)[0, entries])
        along = _deviates_along_the_gradient(fit, pivot.covariance, z, entries)
        deviates[entries] = np.where(np.isnan(along), deviates[entries], along)
    return 2 * t_sf(deviates, pivot.freedom)[0]


def _deviates_along_the_gradient(
    fit: Fit, covariance: CovarianceFactor, z: Array, entries: Array
) -> Array:
    """Where that line meets each null. NaN if the interval at `z` is the plain one after all."""
    found = np.full(len(entries), np.nan)
    if not entries.size:
        return found

    def limits(z: Array, which: Array) -> Array:
        return _along_the_gradient(fit, covariance, (z[:, None] * SIDES)[None], which)[0]

    plain = 2 * z * covariance.errors.values[0, entries]
    ends = limits(z, entries) - fit.values[0, entries, None]
    is_curved = np.any(np.abs(2 * SIDES * ends / plain[:, None] - 1) > tol.AS_TYPED, axis=1)
    if (which := entries[is_curved]).size:
        nulls = fit.quantities.null_values[which]

        def excludes(z: Array) -> Array:
            lower, upper = limits(z, which).T
            return (nulls < lower) | (nulls > upper)

        near, far = np.zeros(len(which)), np.full(len(which), _FARTHEST)
        found[is_curved] = bisect(excludes, near, far, _HALVINGS, arithmetic_mean)[0]
    return found


def wald_freedom(fit: Fit, request: Request) -> Array:
    """The degrees of freedom behind each Wald interval of one series."""
    return _pivot(fit, request).freedom[0]


def _space_of(source: PointEstimate) -> Space:
    lower, upper = source.limits.T
    return Space(lower, upper, np.zeros(len(lower), bool))


def _unconstrained(
    result: Result, errors: Array, z: Array, covariance: CovarianceFactor | None
) -> Array:
    """Limits on the log or logit scale. NaN for a function whose scale cannot be found."""
    source, space = result.point, _space_of(result.point)
    x = space.coordinates(source.values)
    ends = x + np.moveaxis(z * errors[:, :, None], 2, 0) / space.slope(x)
    limits = np.moveaxis(space.natural(ends), 0, 2)
    is_unknown = source.is_function & ~space.bounded
    limits[:, is_unknown] = np.nan
    if isinstance(result, Fit) and covariance and is_unknown.any():
        own = np.broadcast_to(z, limits.shape)[:, is_unknown]
        limits[:, is_unknown] = _along_the_gradient(
            result, covariance, own, np.flatnonzero(is_unknown)
        )
    return limits


def _along_the_gradient(fit: Fit, covariance: CovarianceFactor, z: Array, entries: Array) -> Array:
    """Each function at the ends of the line that the delta method follows in the coordinates.

    For a function of one linear predictor, that is the interval on the scale of its link.
    """
    factor = covariance.factor[:, entries]
    if fit.has_own_effects:
        return np.full((*factor.shape[:2], 2), np.nan)
    moves = factor / np.linalg.norm(factor, axis=2, keepdims=True) @ np.asarray(covariance.basis).mT
    shares = (z[..., None] * _WAY_OUT).reshape(*z.shape[:2], 2 * len(_WAY_OUT), 1)
    points = finite(fit.solution.finite_x[:, None, None] + shares * moves[:, :, None])
    values = fit.quantities.each_own(np.concatenate(points), np.tile(entries, len(points)))
    values = values.reshape(*moves.shape[:2], 2, -1)
    is_steady = np.all(np.diff(values) * z[..., None] >= 0, axis=(2, 3)) & np.isfinite(moves).all(2)
    return np.where(is_steady[:, :, None], values[..., -1], np.nan)
