"""The likelihood-ratio tests of many entries of one fit, each against its own null value."""

from dataclasses import replace

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.branches import is_nearly_quadratic
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.sampling_distributions import chi2_sf
from likelihoodlab.uncertainty.profiles.contour import ChartContour, Contour
from likelihoodlab.uncertainty.profiles.limiting_model import has_limiting_model, is_at_the_limit
from likelihoodlab.uncertainty.profiles.modified_root import ModifiedRoot
from likelihoodlab.uncertainty.profiles.near_quadratic import (
    UNDERFLOW,
    deviances_at_zero,
    has_one_regular_maximum,
    share_of_the_way,
)
from likelihoodlab.uncertainty.profiles.region_boundary import is_extreme

# Beyond this root deviance a p-value is below 1e-15, and no second branch is sought for it.
_DECISIVE_ROOT = 8.0


@np.errstate(all="ignore")
def p_values_at_once(fit: Fit, is_modified: bool) -> Array:
    """By the root deviance or by r*. They are NaN for the entries that need a test of their own."""
    p_values, theory = np.full(fit.layout.size, np.nan), fit.likelihood.theory
    is_regular = has_one_regular_maximum(fit)
    is_on_face = has_limiting_model(fit) and not fit.has_infinite_information[0]
    is_single = not (
        theory.has_components or fit.problem.is_unbounded or fit.criterion.is_penalised
    )
    # A coordinate is zero just where its parameter is, unless the parameter has bounds.
    is_plain = np.isinf(fit.limits).all(axis=1) & ~fit.is_function
    if is_regular and theory.has_plain_profiles and is_plain.any() and not is_modified:
        p_values[is_plain] = chi2_sf(deviances_at_zero(fit, fit.quantities.coordinate[is_plain]), 1)
    nulls = fit.quantities.null_values
    is_left = np.isnan(p_values) & (fit.limits[:, 0] < nulls) & (nulls < fit.limits[:, 1])
    is_left &= (
        is_single
        and not len(fit.other_maxima)
        and (is_regular or (is_on_face and ~is_at_the_limit(fit)))
    )
    if not is_left.any():
        return p_values
    root, x = _roots(fit.only(is_left))
    if is_modified and (is_found := np.isfinite(root)).any():
        modified = ModifiedRoot(fit.only(is_left).only(is_found), may_simulate=True)
        # Where r* is undefined, the interval has the plain root too.
        deviates = modified.deviates(root[is_found], x[is_found])[0]
        root[is_found] = np.where(np.isnan(deviates), root[is_found], deviates)
    p_values[is_left] = chi2_sf(root**2, 1)
    return p_values


def _roots(fit: Fit) -> tuple[Array, Array]:
    """The signed root deviances, or NaN where another branch may be higher, and their points."""
    nulls, entries = fit.quantities.null_values, np.arange(fit.layout.size)
    # A deviance has only the square of the error in its point, so a coarser integration finds that.
    coarse = replace(fit.with_coarse_integrals, quantities=fit.quantities.straightened())
    contour = ChartContour(coarse) if ChartContour.serves(coarse).all() else Contour(coarse)
    wald = contour.wald_roots(entries, nulls)
    shares, x = share_of_the_way(wald**2), np.full((len(nulls), fit.n_parameters), np.nan)
    if (is_far := shares < 1).any():
        centres = contour.values(contour.centre[0 * entries], entries)
        on_the_way = np.where(is_far, centres + shares * (nulls - centres), np.nan)
        x = contour.coordinates(contour.points_at(on_the_way))
    is_left = ~(_deviances(fit, x) > UNDERFLOW)
    x[is_left] = contour.coordinates(contour.points_at(np.where(is_left, nulls, np.nan)))[is_left]
    deviance = _deviances(fit, x)
    root = np.sign(nulls - fit.values[0]) * np.sqrt(np.maximum(deviance, 0))
    is_found = deviance > -tol.DISTINCT
    if fit.likelihood.theory.may_branch:
        is_found &= fit.is_function | is_nearly_quadratic(
            root, np.where(is_left, wald, shares * wald)
        )
    is_checked = is_found & (np.abs(root) < _DECISIVE_ROOT)
    is_found[is_checked] = is_extreme(
        contour.fit, nulls[is_checked], entries[is_checked], root[is_checked]
    )
    return np.where(is_found, root, np.nan), x


def _deviances(fit: Fit, x: Array) -> Array:
    """They are NaN for a point that is."""
    deviances = np.full(len(x), np.nan)
    if (is_found := np.isfinite(x).all(axis=1)).any():
        deviances[is_found] = 2 * (fit.solution.value - fit.problem.values(x[is_found])[0])
    return deviances
