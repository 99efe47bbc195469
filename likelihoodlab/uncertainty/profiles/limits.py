"""Profile-likelihood intervals for every entry of a fit."""

import numpy as np
from scipy.stats import norm

from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.running import progress
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.uncertainty.figures import Figures, in_pieces, named, reasons
from likelihoodlab.uncertainty.labels import Labelling
from likelihoodlab.uncertainty.profiles.ends import Ends, Profile
from likelihoodlab.uncertainty.profiles.restriction import Surroundings

SIDES = np.array([-1.0, 1.0])


@np.errstate(all="ignore")
def profile_limits(fit: Fit, tails: Array, progressbar: bool = False) -> Figures:
    limits = np.full((*fit.values.shape, 2), np.nan)
    overtaken, notes = np.zeros(len(limits), bool), []
    if (which := np.flatnonzero(fit.solution.stands)).size:
        surroundings = Surroundings(fit.take(which))
        cutoffs = norm.isf(tails)
        with progress("Profiling", fit.layout.size, progressbar) as advance:
            for k, label in enumerate(fit.layout.labels):
                profile = Profile(surroundings, label)
                limits[which, k] = limits_at(profile, np.tile(cutoffs, (len(which), 1)))
                if len(limits) == 1:
                    notes += with_other_pieces(profile, label, cutoffs, limits[0, k])
                advance(1)
        overtaken[which] = surroundings.overtaken
    return Figures.by("profile", limits, notes + explain_gaps(fit, limits, overtaken))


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
    elif len(fit.rivals):
        rivals = Labelling(fit).nearest(fit.rivals)
        roots = np.sqrt(2 * np.maximum(fit.solution.value - fit.problem.values(rivals)[0], 0))
        for rival in rivals[roots < cutoffs.min()]:
            ends = profile.ends(np.zeros(2, int), SIDES, cutoffs, np.tile(rival, (2, 1))).value
            pieces.append(tuple(np.where(np.isnan(ends), profile.value(rival[None]), ends)))
    merged: list[list[float]] = []
    for low, high in sorted(pieces):
        if merged and low <= merged[-1][1]:
            merged[-1][1] = max(high, merged[-1][1])
        else:
            merged.append([low, high])
    limits[:] = min(limits[0], merged[0][0]), max(limits[1], merged[-1][1])
    return [in_pieces(label, merged)] if len(merged) > 1 else []


def explain_gaps(fit: Fit, limits: Array, overtaken: Array) -> list[str]:
    """Say why limits are NaN, and withdraw all those of a fit that proved not to be the best."""
    worst = np.broadcast_to(fit.solution.fate.max(axis=1, keepdims=True), limits.shape[:2])
    notes = reasons(fit.layout, worst, worst >= Fate.COLLAPSED, "interval", {})
    gaps = np.isnan(limits).any(axis=2) & fit.solution.stands[:, None]
    risen = gaps & overtaken[:, None]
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
