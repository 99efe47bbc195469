"""Profile intervals whose cut-offs come from a parametric bootstrap of the signed root deviance."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.effort import with_pilot
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.refit import nearest_maxima
from likelihoodlab.estimation.symmetry import with_angles_wrapped
from likelihoodlab.likelihood.compiling.backends import expecting_refits
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.progress import progress
from likelihoodlab.sampling_distributions import normal_isf, normal_pdf
from likelihoodlab.solvers import Diagnosis, Solution
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.profiles.ends import Ends, Profile
from likelihoodlab.uncertainty.profiles.limiting_model import has_limiting_model
from likelihoodlab.uncertainty.profiles.profile_intervals import (
    SIDES,
    by_contour,
    explain_gaps,
    limits_at,
    signed_ends,
    with_other_pieces,
)
from likelihoodlab.uncertainty.reporting import Method, Uncertainty

_ENTRIES_AT_ONCE = 2**20
# Root deviances this close are the same outcome.
_TIE = 1e-4
# With this share of simulations on one outcome or at an edge, the root deviance is no pivot.
_POINT_MASS = 0.02
# Nor is it for counts whose cut-off is this far above the normal one. Many samples from the
# estimate are then separated, and few from the end of the interval would be.
_FAR_FROM_NORMAL = 1.0
_MOST_ROUNDS, _LEAST_INVERSIONS = 12, 5
# Cut-offs this close differ by less than their Monte Carlo error.
_CLOSED = 0.02
# A bounded coordinate that has moved this far is on its way to an edge.
_AT_EDGE = 12.0


@np.errstate(all="ignore")
def calibrated_limits(
    fit: Fit, tails: Array, draws: int, seed: int, progressbar: bool = False
) -> Uncertainty:
    if reason := fit.likelihood.predictive.why_not_simulated:
        raise ModelError(
            f'A calibrated interval needs simulation, but {reason}. Use `method="profile"`.'
        )
    if (draws + 1) * (least := tails[tails > 0].min()) < 1 - tol.SAME_VALUE:
        raise ModelError(f"`draws={draws}` is too few for this level. Use {20 / least:.0f} or so.")
    limits, cutoffs = np.full((2, *fit.values.shape, 2), np.nan)
    is_pivot = np.zeros(fit.values.shape, bool)
    exceeded = np.zeros(len(limits), bool)
    which = np.flatnonzero(fit.solution.has_maximum)
    numbers = fit.layout.series.values.ravel()
    notes = []
    usable = fit.take(which) if which.size else None
    profiles = [Profile(usable, label) for label in fit.layout.labels if usable]
    with progress("Calibrating", is_pivot.size, progressbar) as advance:
        for i in which.tolist():
            calibration = _Calibration(fit.take([i]), tails, draws, (seed, numbers[i]))
            for k, profile in enumerate(calibration.profiles):
                # This comes as late as it can, because the first simulation may end the budget.
                if usable and i == which[0]:
                    one = usable.select([fit.layout.labels[k]])
                    is_pivot[which, k] = _is_clear_of_its_range(one, tails)
                found = calibration.pivot_cutoffs(k) if is_pivot[i, k] else None
                if found is None:
                    is_pivot[i, k] = False
                    limits[i, k], found = calibration.inverted(profile)
                cutoffs[i, k] = found
                advance(1)
            exceeded[i] = any(profile.exceeded[0] for profile in calibration.profiles)
            if calibration.failures > 0.05:
                notes.append(
                    f"{calibration.failures:.0%} of the simulated fits had no maximum and were "
                    "left out of the calibration."
                )
    is_quick = np.broadcast_to((is_pivot & fit.is_function)[:, :, None], limits.shape)
    limits[is_quick] = by_contour(fit, np.where(is_quick, SIDES * cutoffs, np.nan))[is_quick]
    for k, profile in enumerate(profiles):
        wanted = is_pivot[which, k, None] & np.isnan(limits[which, k])
        ends = limits_at(profile, np.where(wanted, cutoffs[which, k], np.nan))
        limits[which, k] = np.where(wanted, ends, limits[which, k])
        if len(limits) == 1 and np.all(cutoffs[0, k] > 0):
            notes += with_other_pieces(profile, fit.layout.labels[k], cutoffs[0, k], limits[0, k])
        exceeded[which] |= profile.exceeded
    # The error of a normal quantile, carried to the end along the secant of the profile.
    of_cutoff = np.sqrt(tails * (1 - tails) / draws) / normal_pdf(normal_isf(tails))
    mc_error = np.abs((limits - fit.values[:, :, None]) / cutoffs) * of_cutoff
    notes += explain_gaps(fit, limits, exceeded)
    return Uncertainty.by(
        Method.CALIBRATED, limits, notes, np.where(np.isfinite(mc_error + limits), mc_error, np.nan)
    )


def _is_clear_of_its_range(fit: Fit, tails: Array) -> Array:
    """Near an end of the one entry's range, the root deviance is cut short and so is no pivot."""
    count, cutoff = len(fit.values), max(normal_isf(tails[tails > 0].min()), 1.0)
    [quick] = by_contour(fit, np.tile(SIDES * cutoff, (count, 1, 1))).swapaxes(0, 1)
    is_clear = np.isfinite(quick) & (quick != fit.limits)
    if np.isnan(quick).any():
        profile, (series, end) = (
            Profile(fit, fit.layout.labels[0], False),
            np.nonzero(np.isnan(quick)),
        )
        ends = profile.ends(series, SIDES[end], np.full(len(end), cutoff))
        is_clear[series, end] = ends.crossed & ~profile.is_level(ends.x, series)
    return np.asarray(is_clear.all(axis=1))


class _Calibration:
    def __init__(self, fit: Fit, tails: Array, draws: int, seed: Sequence[int]) -> None:
        self.fit, self.tails, self.draws, self.seed = fit, tails, draws, seed
        # The simulated data get no search for another branch, and so neither do trial ends.
        self.profiles = [Profile(fit, k, seeks_branches=False) for k in fit.layout.labels]
        self.failures, self._inversions = 0.0, 0

    @cached_property
    def at_estimate(self) -> tuple[Array, Array]:
        return self._simulate(self.fit.solution.finite_x[0], self.profiles)

    def pivot_cutoffs(self, k: int) -> Array | None:
        """The cut-offs from simulating at the estimate, where that is enough."""
        is_apart = self.fit.diagnoses[0, k] == Diagnosis.REGULAR and has_limiting_model(self.fit)
        if not (is_apart or Diagnosis.is_asymptotically_normal(self.fit.solution.worst)):
            return None
        roots, at_edge = (part[:, k] for part in self.at_estimate)
        if self._has_point_mass(roots, at_edge):
            return None
        pairs = zip(SIDES, self.tails, strict=True)
        cutoffs = np.array([_cutoff(-side * roots, tail) for side, tail in pairs])
        is_far = np.any(cutoffs > normal_isf(self.tails) + _FAR_FROM_NORMAL)
        return None if is_far and self.fit.likelihood.observed.is_discrete else cutoffs

    def _has_point_mass(self, roots: Array, at_edge: Array) -> bool:
        ordered = np.sort(roots[np.abs(roots) > _TIE])
        run = max(int(_POINT_MASS * len(roots)), 4)
        return bool(at_edge.mean() > _POINT_MASS or np.any(ordered[run:] - ordered[:-run] < _TIE))

    def inverted(self, profile: Profile) -> tuple[Array, Array]:
        """Limits and cut-offs, from simulating at each candidate end's restricted maximum."""
        tails = self.tails.copy()
        if profile.diagnoses[0] == Diagnosis.CONSTRAINT and tails.all():
            # No value beyond an edge of the support is possible, so that side needs no risk.
            roots = self._simulate(self.fit.solution.finite_x[0], [profile])[0][:, 0]
            for end, side in enumerate(SIDES):
                if np.all(side * roots > -_TIE) and np.mean(np.abs(roots) < _TIE) < _POINT_MASS:
                    tails[end], tails[1 - end] = np.nan, tails.sum()
                    break
        limits, cutoffs = np.array(profile.limits), np.full(2, np.inf)
        for end in np.flatnonzero(tails != 0).tolist():
            if np.isnan(tails[end]):
                limits[end], cutoffs[end] = profile.estimate[0], 0.0
            else:
                found = self._last_accepted(profile, SIDES[end], tails[end])
                limits[end], cutoffs[end] = found.value[0], found.root[0]
        return limits, cutoffs

    def _last_accepted(self, profile: Profile, side: float, tail: float) -> Ends:
        wanted = cutoff = float(normal_isf(tail))
        low, high, accepted, seen = -np.inf, np.inf, None, {}
        at_edge = profile.diagnoses[0] in (Diagnosis.BOUND, Diagnosis.RUNAWAY)
        for _ in range(_MOST_ROUNDS):
            end = signed_ends(profile, np.zeros(1, int), np.array([side]), np.array([cutoff]))
            value, observed = end.value[0], end.root[0]
            if np.isnan(value) or (not end.crossed[0] and abs(observed) < _TIE):
                return end
            if (
                profile.is_level(end.x, np.zeros(1, int))[0]
                and not profile.fit.problem.space.integer.any()
            ):
                return accepted or end
            if value not in seen:
                seen[value] = -side * self._simulate(end.x[0], [profile], self._left())[0][:, 0]
            roots = seen[value][~np.isnan(seen[value])]
            p_value = (1 + np.sum(roots >= observed - _TIE)) / (len(roots) + 1)
            # At an edge, a one-sided test can reject every value. The two-sided test of Feldman
            # and Cousins (1998) cannot, so a value that passes either is kept.
            if at_edge and observed > 0:
                p_value = max(p_value, np.mean(np.abs(roots) >= observed - _TIE) / 2)
            miss = wanted - float(normal_isf(min(p_value, 0.999)))
            if p_value > tail and not end.crossed[0]:
                return end
            if abs(miss) < 2 * _CLOSED and not profile.is_integer:
                return end
            if p_value > tail:
                low, accepted = cutoff, end
            else:
                high = observed
            if high - low < _CLOSED:
                break
            # For a pivot the simulated quantile is the answer. Otherwise step by the p-value.
            guesses = [
                _cutoff(roots, tail),
                cutoff + miss + _CLOSED * np.sign(miss),
                (low + high) / 2,
            ]
            cutoff = next(
                (c for c in guesses[at_edge:] if low + _CLOSED / 2 < c < high - _CLOSED / 2),
                guesses[-1],
            )
        return accepted or end

    def _left(self) -> int:
        """The least number of simulations still to come: two for each end, less those so far."""
        self._inversions += 1
        return max(_LEAST_INVERSIONS - self._inversions, 1)

    def _simulate(self, x: Array, profiles: list[Profile], repeats: int = 1) -> tuple[Array, Array]:
        """Signed root deviances for the values at `x`, and whether each estimate hit an edge."""
        likelihood = self.fit.likelihood
        width, parts = max(likelihood.rows.size, self.fit.n_parameters**2), []
        for part in with_pilot(self.draws, width, _ENTRIES_AT_ONCE, repeats):
            # The same random numbers at every candidate keep the p-value smooth in it.
            rng = stream("calibration", [*self.seed, part.start])
            batch = likelihood.predictive.simulate(x, rng, len(part))
            with expecting_refits(self.draws * (1 + len(profiles))):
                parts.append(self._roots(batch, x, self._free(batch, x, part), profiles))
        roots, at_edge = map(np.concatenate, zip(*parts, strict=True))
        self.failures = max(self.failures, float(np.isnan(roots).mean()))
        return roots, at_edge

    def _free(self, batch: Likelihood, x: Array, part: range) -> Solution:
        """The maxima of simulated data sets. All entries share those that the estimate gave."""

        def find() -> Solution:
            return with_angles_wrapped(batch, nearest_maxima(batch, self.fit.warm_start, x), x)

        is_shared = self.fit.n_parameters > 1 and np.array_equal(x, self.fit.solution.finite_x[0])
        return self.fit.once(("simulated maxima", *self.seed, part), find) if is_shared else find()

    def _roots(
        self, batch: Likelihood, x: Array, free: Solution, profiles: list[Profile]
    ) -> tuple[Array, Array]:
        series, truth = np.zeros(len(batch), int), np.tile(x, (len(batch), 1))
        roots, at_edge = [], []
        for profile in profiles:
            target = np.tile(profile.position(x[None]), (len(batch), 1))
            held = profile.restriction.maximise(batch, series, target, [truth])
            shift = profile.position(free.finite_x) - target[:, 0]
            deviance = 2 * np.maximum(free.value - held.value, 0)
            roots.append(
                np.where(np.isfinite(deviance), np.sign(shift) * np.sqrt(deviance), np.nan)
            )
            at_edge.append(profile.is_bounded & (np.abs(shift) > _AT_EDGE))
        return np.stack(roots, axis=1), np.stack(at_edge, axis=1)


def _cutoff(roots: Array, tail: float) -> float:
    """The order statistic that makes a Monte Carlo test exact for a pivot."""
    if tail == 0:
        return np.inf
    ordered = np.sort(roots[~np.isnan(roots)])
    rank = int((len(ordered) + 1) * tail + tol.SAME_VALUE)
    return float(ordered[-max(rank, 1)]) if ordered.size else np.nan
