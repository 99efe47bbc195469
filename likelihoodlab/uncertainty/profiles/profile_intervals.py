"""Profile-likelihood intervals for every entry of a fit."""

from dataclasses import replace

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.functions import Computed
from likelihoodlab.estimation.label_switching import Labelling
from likelihoodlab.progress import progress
from likelihoodlab.sampling_distributions import normal_isf
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.profiles.contour import ChartContour, Contour, all_ends
from likelihoodlab.uncertainty.profiles.contour_ends import ends_on
from likelihoodlab.uncertainty.profiles.ends import Ends, Profile
from likelihoodlab.uncertainty.profiles.in_chart import ends_in_chart, ends_of_free_correlations
from likelihoodlab.uncertainty.profiles.limiting_model import is_at_the_limit
from likelihoodlab.uncertainty.profiles.near_quadratic import (
    ends_near_wald,
    has_one_regular_maximum,
)
from likelihoodlab.uncertainty.profiles.region_boundary import is_extreme, values_if_extreme
from likelihoodlab.uncertainty.profiles.rivals import ends_beyond, rivals_of
from likelihoodlab.uncertainty.profiles.score_covariances import has_long_vector
from likelihoodlab.uncertainty.reporting import Method, Uncertainty, in_pieces, named, reasons

SIDES = np.array([-1.0, 1.0])
# The values of a linear predictor at which a function must be seen to rise, and those at which
# a probability has reached its limit.
_PREDICTORS_CHECKED, _FAR_PREDICTORS = np.sinh(np.linspace(-4, 4, 33)), (-1000.0, 1000.0)


@np.errstate(all="ignore")
def profile_limits(fit: Fit, tails: Array, progressbar: bool = False) -> Uncertainty:
    limits = np.full((*fit.values.shape, 2), np.nan)
    exceeded, notes = np.zeros(len(limits), bool), []
    if (which := np.flatnonzero(fit.solution.has_maximum)).size:
        usable, cutoffs = fit.take(which), normal_isf(tails)
        # The parameters of a regular fit have the chord method, and then the careful search.
        is_left = ~usable.is_function & ~usable.solution.is_on_face.any() & ~_needs_chart(fit)
        roots = np.where(is_left[:, None], np.nan, SIDES * cutoffs)
        # The ends of a band are many, and a coarser integration moves them far less than shows.
        quick = usable.with_coarse_integrals if has_long_vector(fit) else usable
        limits[which] = by_contour(quick, np.broadcast_to(roots, limits[which].shape))
        if has_one_regular_maximum(fit) and is_left.any():
            limits[0, is_left] = _of_parameters_near_wald(fit, tails)
        if fit.warm_start.has_chart and (rest := np.isnan(limits) & is_left[:, None]).any():
            # A profile that meets a singular covariance is slow in the careful search.
            limits[rest] = by_contour(usable, np.where(rest, SIDES * cutoffs, np.nan))[rest]
        with progress("Profiling", fit.layout.size, progressbar) as advance:
            for k, label in enumerate(fit.layout.labels):
                if (rest := np.isnan(limits[which, k])).any():
                    profile = Profile(usable, label)
                    found = limits_at(profile, np.where(rest, cutoffs, np.nan))
                    limits[which, k] = np.where(rest, found, limits[which, k])
                    if len(limits) == 1:
                        notes += with_other_pieces(profile, label, cutoffs, limits[0, k])
                    exceeded[which] |= profile.exceeded
                advance(1)
    return Uncertainty.by(Method.PROFILE, limits, notes + explain_gaps(fit, limits, exceeded))


def by_contour(fit: Fit, roots: Array) -> Array:
    """The ends that batches of Newton steps can vouch for, and NaN for the others.

    Both they and their signed root deviances are over (series, entry, end). A root of NaN asks for
    no end, and an infinite one leaves that side open.
    """
    limits = np.where(np.isinf(roots), fit.limits, np.nan)
    is_on_edge, is_usable = _is_smooth_up_to_edges(fit), fit.is_regular
    if len(limits) == 1 and fit.solution.face[0] is not None:
        limits[0] = np.where(np.isnan(limits[0]), _ends_on_the_face(fit, roots[0]), limits[0])
        is_usable = ~fit.has_infinite_information
    if len(limits) == 1 and (fit.solution.face[0] is not None or fit.latent):
        rest = np.where(np.isnan(limits[0]), roots[0], np.nan)
        limits[0] = np.where(np.isnan(rest), limits[0], _through_predictor(fit, rest))
    if (
        len(limits) == 1
        and fit.likelihood.objective.has_correlated_effects
        and fit.warm_start.is_smooth
    ):
        limits[0] = np.where(
            np.isnan(limits[0]), ends_of_free_correlations(fit, roots[0]), limits[0]
        )
    is_wanted = np.isnan(limits) & np.isfinite(roots) & (is_usable | is_on_edge)[:, None, None]
    rivals = rivals_of(fit, np.abs(roots[is_wanted]).max(initial=0))
    if len(rivals):
        is_wanted &= is_carried_around_rivals(fit)[:, None]
    which = np.flatnonzero(is_wanted.any(axis=(1, 2)))
    if not which.size or (fit.problem.is_unbounded and fit.likelihood.theory.has_components):
        return limits
    contour, (series, entry, end) = Contour(fit.take(which)), np.nonzero(is_wanted[which])
    root = roots[which[series], entry, end]
    if is_on_edge:
        points = contour.points_within_edges(entry, root)
        x = np.where(points.found[:, None], points.x, np.nan)
        limits[which[series], entry, end] = values_if_extreme(contour.fit, x, entry, root)
        return limits
    if fit.warm_start.has_chart:
        values = _with_chart(contour, entry, root)
    else:
        values = ends_on(contour, series, entry, root)
    for rival in rivals:
        values = ends_beyond(contour, rival, values, entry, root)
    limits[which[series], entry, end] = values
    return limits


def _with_chart(contour: Contour, entry: Array, root: Array) -> Array:
    """The ends of a mixed model with several variances, each by the quickest way that finds it."""
    fit, values = contour.fit, np.full(len(root), np.nan)
    is_served = ChartContour.serves(fit)[entry]
    if (own := np.flatnonzero(is_served)).size:
        values[own] = ends_on(ChartContour(fit), 0 * own, entry[own], root[own])
    if (own := np.flatnonzero(~is_served & ~_needs_chart(fit))).size:
        values[own] = ends_on(contour, 0 * own, entry[own], root[own])
    # The careful search of any other parameter is in the chart too.
    if (own := np.flatnonzero(np.isnan(values) & (fit.is_function[entry] | ~is_served))).size:
        found = ends_in_chart(fit, entry[own], root[own])
        of_functions = np.where(fit.quantities.is_parameter[entry[own]], np.nan, found)
        values[own] = np.where(is_extreme(fit, of_functions, entry[own], root[own]), found, np.nan)
    return values


def _needs_chart(fit: Fit) -> np.bool_:
    """Whether three or more random effects are correlated, and so can be singular in many ways."""
    chart = fit.problem.density.chart
    return np.bool_(chart is not None and chart.size > 2 and fit.warm_start.is_smooth)


def is_carried_around_rivals(fit: Fit) -> Array:
    """For each entry, whether `by_contour` allows for the other maxima within a cut-off.

    The careful search of a parameter is cheap, and looks for more branches.
    """
    has_components = fit.likelihood.theory.has_components
    return fit.is_function & (not (has_components or fit.is_on_constraint or _needs_chart(fit)))


def _ends_on_the_face(fit: Fit, roots: Array) -> Array:
    """Those that an entry reaches with no loss of likelihood, as a rate of zero does, or NaN."""
    [face], [x], quantities = fit.solution.face, fit.solution.finite_x, fit.quantities
    ends = np.clip(face.extremes(quantities.confined, x), *fit.limits.T[:, :, None])
    # The face is followed only as far as numbers go, which is short of a level scale's limits.
    is_level = face.is_level[quantities.coordinate] & (quantities.coordinate >= 0)
    ends[is_level] = fit.limits[is_level]
    ends = SIDES * np.fmax(SIDES * ends, SIDES * fit.values.T)
    is_beyond = SIDES * ends > SIDES * quantities(fit.warm_start.x).T
    entry, end = np.nonzero(is_beyond & is_at_the_limit(fit)[:, None] & (SIDES * roots > 0))
    found, values = np.full(ends.shape, np.nan), ends[entry, end]
    found[entry, end] = np.where(is_extreme(fit, values, entry, roots[entry, end]), values, np.nan)
    return found


def _through_predictor(fit: Fit, roots: Array) -> Array:
    """The ends of rising functions of one linear predictor, from those of the predictor, or NaN.

    Under separation, or with a large variance, a probability rounds to 0 or 1, and then has no
    slope to follow.
    """
    quantities, found = fit.quantities, np.full(roots.shape, np.nan)
    name, *others = set(quantities.variables)
    if others or not (parts := quantities.derived.get(name, Computed()).through_predictor()):
        return found
    linear, function = parts
    on_link = replace(quantities, derived={**quantities.derived, name: linear})
    ends = np.zeros((linear.shape[0], 2))
    [ends[quantities.positions]] = by_contour(replace(fit, quantities=on_link), roots[None])
    checked = np.array([function(np.full(len(ends), at)) for at in _PREDICTORS_CHECKED])
    found = np.column_stack([function(np.nan_to_num(at).clip(*_FAR_PREDICTORS)) for at in ends.T])
    is_known = np.all(np.diff(checked, axis=0) >= 0, axis=0)[:, None] & ~np.isnan(ends)
    return np.where(is_known & np.isfinite(found), found, np.nan)[quantities.positions]


def _is_smooth_up_to_edges(fit: Fit) -> bool:
    """Whether one series is irregular only in ending on a constraint, as a risk of one is."""
    kinds = [Diagnosis.REGULAR, Diagnosis.CONSTRAINT]
    is_one = len(fit.solution.x) == 1 and not fit.problem.space.integer.any()
    return is_one and fit.is_on_constraint and bool(np.isin(fit.solution.diagnosis, kinds).all())


def _of_parameters_near_wald(fit: Fit, tails: Array) -> Array:
    """The limits of the entries that are coordinates, with NaN for those that need a search."""
    entries, limits = np.flatnonzero(~fit.is_function), fit.limits.copy()
    _, entry, end = all_ends(1, entries, tails)
    coordinates, roots = fit.quantities.coordinate[entry], (SIDES * normal_isf(tails))[end]
    x = fit.problem.space.natural(ends_near_wald(fit, coordinates, roots))
    limits[entry, end] = x[np.arange(len(x)), coordinates]
    return limits[entries]


def signed_ends(profile: Profile, series: Array, side: Array, cutoff: Array) -> Ends:
    """A negative cut-off puts the end on the other side of the estimate."""
    ends = profile.ends(series, np.where(cutoff < 0, -side, side), np.abs(cutoff))
    return ends._replace(root=np.copysign(ends.root, cutoff))


def limits_at(profile: Profile, cutoffs: Array) -> Array:
    """Both ends over (series, end). An infinite cut-off leaves that side open."""
    limits = np.tile(profile.limits, (len(cutoffs), 1))
    series, end = np.nonzero(np.isfinite(cutoffs))
    if series.size:
        limits[series, end] = signed_ends(profile, series, SIDES[end], cutoffs[series, end]).value
    return np.where(np.isnan(cutoffs), np.nan, limits)


def with_other_pieces(profile: Profile, label: str, cutoffs: Array, limits: Array) -> list[str]:
    """Widen `limits` over any separate pieces of the confidence set, and say where they lie."""
    fit, pieces = profile.fit, [tuple(limits)]
    if np.isnan(limits).any():
        return []
    cutoffs = np.where(np.isfinite(cutoffs), cutoffs, cutoffs.min())
    if profile.scan is not None:
        values = profile.value(profile.scan[0])
        inside = values[profile.scan[1] <= cutoffs[(values > profile.estimate[0]) * 1]]
        runs = np.split(inside, 1 + np.flatnonzero(np.diff(inside) > 1))
        pieces = [(run[0], run[-1]) for run in runs if run.size]
    elif np.isinf(limits).all() and (gap := profile.gap(cutoffs.min())):
        pieces = [(-np.inf, gap[0]), (gap[1], np.inf)]
    elif len(rivals := rivals_of(fit, cutoffs.min())):
        rivals = Labelling(fit).nearest(rivals)
        for other in rivals[~np.isnan(profile.value(rivals))]:
            pieces.append(_piece_around(profile, other, cutoffs, limits))
    merged: list[list[float]] = []
    for low, high in sorted(pieces):
        if merged and low <= merged[-1][1]:
            merged[-1][1] = max(high, merged[-1][1])
        else:
            merged.append([low, high])
    limits[:] = min(limits[0], merged[0][0]), max(limits[1], merged[-1][1])
    return [in_pieces(label, merged)] if len(merged) > 1 else []


def _piece_around(profile: Profile, x: Array, cutoffs: Array, first: Array) -> tuple[float, ...]:
    """The piece of the confidence set around another maximum, given the ends of the first piece."""
    ends = np.repeat(profile.value(x[None]), 2)
    # From within the first piece, nothing is left to find on a side where that piece has no end.
    is_within = first[0] <= ends[0] <= first[1]
    if (end := np.flatnonzero(~(is_within & (first == profile.limits)))).size:
        found = profile.ends(0 * end, SIDES[end], cutoffs[end], np.tile(x, (len(end), 1))).value
        ends[end] = np.where(np.isnan(found), ends[end], found)
    return tuple(ends)


def explain_gaps(fit: Fit, limits: Array, exceeded: Array) -> list[str]:
    """Say why limits are NaN, and withdraw all those of a fit that proved not to be the best."""
    worst = np.broadcast_to(fit.solution.worst[:, None], limits.shape[:2])
    notes = reasons(fit.layout, worst, ~Diagnosis.has_maximum(worst), "interval", {})
    gaps = np.isnan(limits).any(axis=2) & fit.solution.has_maximum[:, None]
    risen = gaps & exceeded[:, None]
    unbounded = fit.solution.spike.any(axis=1, keepdims=True)
    limits[np.any(risen & ~unbounded, axis=1)] = np.nan
    causes = {
        "an end is NaN, because the profile could not be followed. Use a bootstrap.": gaps & ~risen,
        "an end is NaN, because the profile runs into the part of the likelihood that is "
        "unbounded. Use a bootstrap.": risen & unbounded,
        "the profile found a better optimum than the fit, so no interval is given. "
        "`profile(fit)` shows where: fit again with `initvals` there.": risen & ~unbounded,
    }
    return notes + [f"{named(fit.layout, at)}: {cause}" for cause, at in causes.items() if at.any()]
