"""Intervals and tests from the modified signed likelihood root, r* = r + log(u / r) / r.

This is the form of Skovgaard (1996, Bernoulli 2, 145). It does not depend on the parametrisation,
so it serves any smooth function of the parameters.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array, assign, finite, pieces, subset
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.sampling_distributions import normal_isf
from likelihoodlab.solvers import chart_of
from likelihoodlab.uncertainty.profiles.contour import (
    ENTRIES_AT_ONCE,
    ChartContour,
    Contour,
    Points,
    all_ends,
)
from likelihoodlab.uncertainty.profiles.ends import Profile
from likelihoodlab.uncertainty.profiles.limiting_model import has_limiting_model, identified_factor
from likelihoodlab.uncertainty.profiles.profile_intervals import (
    SIDES,
    by_contour,
    explain_gaps,
    is_carried_around_rivals,
    signed_ends,
    with_other_pieces,
)
from likelihoodlab.uncertainty.profiles.region_boundary import values_if_extreme
from likelihoodlab.uncertainty.profiles.rivals import rivals_of
from likelihoodlab.uncertainty.profiles.score_covariances import (
    ScoreCovariances,
    has_long_vector,
    has_own_scores,
    is_dear_to_simulate,
)
from likelihoodlab.uncertainty.reporting import Method, Uncertainty, named

# Beyond this size the adjustment r* - r is itself inaccurate. It is 1.1 for the sigma of a
# regression with 5 coefficients and 20 rows, where r* covers 94.9%, and 2 with 10, for 93.7%.
LARGEST_ADJUSTMENT = 1.5
# The formula is 0 / 0 at the estimate, so within this root deviance it is interpolated.
_NEAR_ZERO = 0.2
# The search for r* = z ends after a change in r this small: with exact covariances, and others.
_SETTLED, _MOST_ROUNDS = (2e-4, 2e-2), 10
# The range of slopes of r* in r that a secant may take, and a step along it that is the last.
_SLOPES, _LAST_SECANT = (0.3, 3.0), 0.02
# Where the covariances are dear, a first step is the last if it is shorter than this. That
# moves an end by less than a hundredth of a standard error.
_SINGLE_STEP = 0.3
# A search that only gives another its start ends at this step.
_STEP_TO_A_START = 0.1
# With smaller standard errors than this, the logs and logits of a covariance serve as well.
_NEARLY_QUADRATIC = 0.3
_SERIES_AT_ONCE = 2**13


def why_no_modified_root(fit: Fit, may_simulate: bool) -> str | None:
    if fit.criterion.is_restricted or fit.criterion.is_penalised:
        return "a restricted or penalised likelihood is not the density of the data"
    if has_own_scores(fit) or (may_simulate and not fit.likelihood.predictive.why_not_simulated):
        return None
    return "the model has too few separate rows, and is not simulated"


def has_modified_root(fit: Fit) -> Array:
    """For each series, whether its maximum is regular, or is so within its face."""
    is_on_face = has_limiting_model(fit) and identified_factor(fit).size > 0
    return fit.is_regular | (is_on_face & ~fit.has_infinite_information)


def is_too_large(shift: Array, root: Array) -> Array:
    """Far from the estimate the adjustment of a test may grow in proportion, which does no harm."""
    return np.asarray(np.abs(shift) > LARGEST_ADJUSTMENT * np.maximum(1, np.abs(root) / 3))


class ModifiedRoot:
    """For a fit whose series all have regular maxima, or for the limiting model on a face."""

    def __init__(self, fit: Fit, may_simulate: bool) -> None:
        build = partial(ScoreCovariances, fit, may_simulate)
        self._covariances = fit.once(
            ("score covariances", may_simulate, has_long_vector(fit)), build
        )
        self._settled = _SETTLED[self._covariances.is_simulated or bool(fit.latent)]
        # The covariances then have a far larger error than a coarser integration has.
        fit = fit.with_coarse_integrals
        self._is_dear = self._covariances.is_simulated and is_dear_to_simulate(fit)
        self._is_on_face = has_limiting_model(fit)
        self.contour = Contour(fit, self._settled, keeps_face=self._is_on_face)

    def adjustment(self, points: Points, series: Array, entry: Array, root: Array) -> Array:
        """r* - r at the points that have these root deviances. NaN where it is undefined."""
        shift = self._formula(points, series, root)
        if (near := np.flatnonzero(np.abs(root) < _NEAR_ZERO)).size:
            tasks, ends = np.tile(near, 2), np.repeat([-_NEAR_ZERO, _NEAR_ZERO], len(near))
            beside = self.contour.points(series[tasks], entry[tasks], ends)
            below, above = np.split(self._formula(beside, series[tasks], ends), 2)
            shift[near] = below + (above - below) * (root[near] / _NEAR_ZERO + 1) / 2
        return shift

    def deviates(self, root: Array, x: Array) -> tuple[Array, Array]:
        """r* and its adjustment, for each entry of one series with its restricted maximum `x`.

        They are signed as the estimate less the value that is held, and `root` the other way.
        """
        series, entry = np.zeros(len(root), int), np.arange(len(root))
        shift = np.empty(len(root))
        for part in pieces(len(root), x.shape[1] ** 2, ENTRIES_AT_ONCE):
            tasks = series[part], entry[part], root[part]
            points = self.contour.points(*tasks, None if self._is_on_face else x[part])
            shift[part] = self.adjustment(points, *tasks)
        if self._is_on_face:
            # A curved function's null can lie on another branch than the limiting model's profile.
            shift[self.contour.fit.is_function & is_too_large(shift, root)] = np.nan
        return shift - root, shift

    def _formula(self, points: Points, series: Array, root: Array) -> Array:
        shift, which = np.full(len(root), np.nan), np.flatnonzero(points.found)
        if not which.size:
            return shift
        (x, _, frame, log_determinant), series = subset(points, which), series[which]
        both, r = self._covariances.with_point(x, series), -root[which]
        matrix = np.concatenate([both[:, :, :1], both[:, :, 1:] @ frame[:, :, 1:]], axis=2)
        # In whitened coordinates the observed information has a determinant of one.
        sign, log_u = np.linalg.slogdet(frame.mT @ finite(matrix))
        log_u -= np.linalg.slogdet(self._covariances.information[series])[1] + log_determinant / 2
        is_defined = np.isfinite(matrix).all(axis=(1, 2)) & (sign * r > 0)
        shift[which] = np.where(is_defined, (log_u - np.log(np.abs(r))) / r, np.nan)
        return shift

    def ends(self, series: Array, entry: Array, target: Array, shift: Array) -> tuple[Array, Array]:
        """Where -r* equals its target, by secants from a first `shift`: the values and shifts."""
        parts = pieces(len(entry), self.contour.fit.n_parameters**2, ENTRIES_AT_ONCE)
        found = [self._ends(series[p], entry[p], target[p], shift[p]) for p in parts]
        plain, x, shifts = map(np.concatenate, zip(*found, strict=True))
        is_found = np.isfinite(x).all(axis=1)
        if self._is_on_face:
            # The whole profile goes at least as far, so its ends are still to be found.
            return np.full(len(x), np.nan), np.where(is_found, shifts, np.nan)
        if not shift.any():
            is_found &= ~np.isnan(values_if_extreme(self.contour.fit, plain, entry, target))
        values = self.contour.values(finite(x), entry)
        return np.where(is_found, values, np.nan), np.where(is_found, shifts, np.nan)

    def _starts(self, entry: Array, root: Array) -> Array | None:
        """The formula needs the fit's own coordinates, but a chart finds the points sooner."""
        fit = self.contour.fit
        if self._is_on_face or not (own := np.flatnonzero(ChartContour.serves(fit)[entry])).size:
            return None
        errors = np.linalg.norm(self.contour.factor[0, chart_of(fit.problem).own], axis=1)
        if errors.max() < _NEARLY_QUADRATIC:
            return None
        chart = ChartContour(fit, _STEP_TO_A_START)
        starts = self.contour.centre + self.contour.wald_moves(entry, root)
        points = chart.points(0 * own, entry[own], root[own])
        starts[own[points.found]] = chart.coordinates(points.x[points.found])
        return starts

    def _ends(self, series: Array, entry: Array, target: Array, shift: Array) -> tuple[Array, ...]:
        """The points at the plain cut-off and at the ends, or NaN, and the shifts."""
        root = target + shift
        points = self.contour.points(series, entry, root, self._starts(entry, root))
        plain = np.where(points.found[:, None] & ~shift.any(), points.x, np.nan)
        live, last = np.flatnonzero(points.found), np.full((2, len(root)), np.nan)
        for done in range(_MOST_ROUNDS):
            if not live.size:
                break
            tasks = series[live], entry[live]
            miss = root[live] - self.adjustment(subset(points, live), *tasks, root[live])
            miss -= target[live]
            slope, longest = (miss - last[1, live]) / (root[live] - last[0, live]), _LAST_SECANT
            if self._is_dear and not done:
                slope = _across_ends(*tasks, root[live], miss + target[live])
                longest = _SINGLE_STEP
            slope, last[:, live] = np.clip(slope, *_SLOPES), (root[live], miss)
            root[live] -= (step := miss / np.nan_to_num(slope, nan=1.0))
            centre = self.contour.centre[series[live]]
            start = centre + (points.x[live] - centre) * (root[live] / last[0, live])[:, None]
            # The last change is too small to take a point off its profile.
            points.x[live], is_open = start, ~(np.abs(step) < self._settled)
            # A secant leaves an error of a higher order, so r* need not be worked out again.
            is_last = (np.abs(step) < longest) & np.isfinite(slope)
            live, start, is_last = live[is_open], start[is_open], is_last[is_open]
            assign(points, live, self.contour.points(series[live], entry[live], root[live], start))
            live = live[points.found[live] & ~is_last]
        points.found[live] = False
        return plain, np.where(points.found[:, None], points.x, np.nan), root - target


def _across_ends(series: Array, entry: Array, root: Array, modified: Array) -> Array:
    """The slope of r* in r between the two ends of each interval, or NaN if it has only one."""
    slope = np.full(len(root), np.nan)
    first = np.flatnonzero((np.diff(series) == 0) & (np.diff(entry) == 0))
    slope[first] = slope[first + 1] = np.diff(modified)[first] / np.diff(root)[first]
    return slope


class ModifiedLimits(NamedTuple):
    uncertainty: Uncertainty
    # Over (series, entry): whether r* was found at each closed end, and is small enough to trust.
    is_trusted: Array


@np.errstate(all="ignore")
def modified_limits(fit: Fit, tails: Array, may_simulate: bool) -> ModifiedLimits:
    """An end at which r* cannot be worked out gets the other end's adjustment, or else none."""
    if reason := why_no_modified_root(fit, may_simulate):
        raise ModelError(f'There is no r* here, because {reason}. Use `method="profile"`.')
    limits, shifts = np.full((2, *fit.values.shape, 2), np.nan)
    regular, targets = np.flatnonzero(has_modified_root(fit)), SIDES * normal_isf(tails)
    width = fit.likelihood.rows.size * fit.n_parameters
    for part in pieces(len(regular), width, 1 if may_simulate else _SERIES_AT_ONCE):
        which, modified = regular[part], ModifiedRoot(fit.take(regular[part]), may_simulate)
        series, entry, end = all_ends(len(which), np.arange(fit.layout.size), tails)
        at = which[series], entry, end
        limits[at], shifts[at] = modified.ends(series, entry, targets[end], np.zeros(len(end)))
        # A profile can level off before the plain cut-off and yet reach the adjusted one.
        other = shifts[at[0], entry, 1 - end]
        if (again := np.isnan(shifts[at]) & (other * targets[end] < 0)).any():
            at = tuple(index[again] for index in at)
            found = modified.ends(series[again], entry[again], targets[end[again]], other[again])
            limits[at], shifts[at] = found
    limits = np.where(tails == 0, fit.limits, limits)
    is_open, exceeded, notes = _carefully(fit, limits, shifts, targets)
    is_small = (np.abs(shifts) < LARGEST_ADJUSTMENT) | is_open | (tails == 0)
    is_trusted = is_small.all(axis=2) & np.isfinite(shifts).any(axis=2)
    limits[~fit.solution.has_maximum] = np.nan
    notes += explain_gaps(fit, limits, exceeded)
    return ModifiedLimits(Uncertainty.by(Method.RSTAR, limits, notes), is_trusted)


def _carefully(
    fit: Fit, limits: Array, shifts: Array, targets: Array
) -> tuple[Array, Array, list[str]]:
    """Fill in the missing ends by the profile's own search. Returns those that are never met."""
    is_open, exceeded, notes = np.zeros(limits.shape, bool), np.zeros(len(limits), bool), []
    borrowed = np.where(np.isnan(shifts), finite(shifts[:, :, ::-1]), shifts)
    cutoffs = SIDES * (targets + borrowed)
    has_rivals = len(rivals_of(fit, finite(cutoffs).max())) > 0
    is_carried = is_carried_around_rivals(fit) & has_rivals
    limits[np.isfinite(cutoffs) & is_carried[:, None]] = np.nan
    is_served = fit.is_function | has_limiting_model(fit) | fit.warm_start.has_chart
    wanted = np.isnan(limits) & is_served[:, None]
    # The shifts are less certain than a coarser integration is.
    roots = np.where(wanted, targets + borrowed, np.nan)
    limits[wanted] = by_contour(fit.with_coarse_integrals, roots)[wanted]
    is_open[wanted] = (limits == fit.limits)[wanted]
    for k, label in enumerate(fit.layout.labels):
        missing = np.isnan(limits[:, k]) & fit.solution.has_maximum[:, None]
        which = np.flatnonzero(missing.any(axis=1))
        is_single = len(limits) == 1 and fit.solution.has_maximum[0]
        if not (which.size or (is_single and has_rivals and not is_carried[k])):
            continue
        profile = Profile(fit if is_single else fit.take(which), label)
        if which.size:
            series, end = np.nonzero(missing[which])
            found = signed_ends(profile, series, SIDES[end], cutoffs[which[series], k, end])
            at = which[series], k, end
            limits[at], is_open[at] = found.value, ~found.crossed
            exceeded[which] |= profile.exceeded
        if is_single and np.all(cutoffs[0, k] > 0):
            notes += with_other_pieces(profile, label, cutoffs[0, k], limits[0, k])
    return is_open, exceeded, notes


def doubts(fit: Fit, found: ModifiedLimits) -> list[str]:
    doubtful = ~found.is_trusted & fit.solution.has_maximum[:, None]
    if not doubtful.any():
        return []
    return [
        f"{named(fit.layout, doubtful)}: r* is undefined or too large to trust, because the fit or "
        'the quantity is irregular or the sample is very small. Use `method="calibrated"`.'
    ]
