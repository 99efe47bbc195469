"""Intervals from bootstrap replicates. Formulas follow Davison and Hinkley (1997), chapter 5."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array, finite
from likelihoodlab.deferred import stats
from likelihoodlab.errors import silence
from likelihoodlab.estimation.estimate import apply_to_rows
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers import Status
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.delta_method import asymptotic_covariance
from likelihoodlab.uncertainty.information import covariance_factor, default_information
from likelihoodlab.uncertainty.reporting import Uncertainty, named
from likelihoodlab.uncertainty.resampling.jackknife import Jackknife
from likelihoodlab.uncertainty.resampling.plan import Resampler
from likelihoodlab.uncertainty.resampling.refits import entries, leave_each_out
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap
from likelihoodlab.uncertainty.resampling.schemes import Blocks, Units
from likelihoodlab.uncertainty.textbook import textbook_errors
from likelihoodlab.uncertainty.units import calibration_terms

METHODS = ("percentile", "basic", "normal", "bca", "studentized")
# Beyond this many units, the acceleration comes from leaving out random groups of them.
_MOST_LEFT_OUT = 1000
_HALVINGS = 24
_INNER_DRAWS = 50
# A p-value is read off the limits at this many levels.
_LEVELS = 1001

# From the positions of some of the draws to limits over (series, entry, end).
_Rule = Callable[[Array], Array]


def default_method(boot: Bootstrap) -> str:
    source = boot.source
    if source.is_on_constraint and boot.method == "parametric":
        return "basic"
    smooth = source.is_smooth.all() and np.all(source.statuses != Status.BOUNDARY)
    plain = boot.method != "block" and not boot.layout.series.ndim
    # No jackknife can leave out a calibration term.
    plain &= not (boot.plan.resamples_rows and calibration_terms(source))
    return "bca" if smooth and plain and np.isfinite(boot.values).all() else "percentile"


@np.errstate(all="ignore")
def bootstrap_limits(boot: Bootstrap, method: str | None, tails: Array) -> Uncertainty:
    method = method or default_method(boot)
    check_choice("method", method, METHODS)
    withheld, notes = boot.withheld(f"{method} interval", holds_at_constraint=method == "basic")
    levels = np.array([tails[0], 1 - tails[1]])
    rule = _rule(boot, method, levels)
    draws = np.arange(boot.plan.draws)
    with silence():
        limits, mc_error = rule(draws), None
        if not boot.layout.series.ndim:
            # Random halves of the draws vary about the whole as the whole does about the truth.
            rng = stream("half samples")
            halves = [rule(rng.permutation(draws)[::2]) for _ in range(_HALVINGS)]
            mc_error = np.where(withheld[:, :, None], np.nan, np.std(halves, axis=0, ddof=1))
    limits = np.where(tails == 0, boot.source.limits, limits)
    if (failed := ~withheld & np.isnan(limits).any(axis=2)).any():
        notes.append(
            f"{named(boot.layout, failed)}: no {method} interval, because the refits that it needs "
            "are infinite, undefined or all on one side. Use the percentile interval."
        )
    if boot.plan.draws * tails[tails > 0].min() < 2 and method != "normal":
        notes.append(
            f"{boot.plan.draws} draws are too few for this level, so the interval is too short."
        )
    limits[withheld | failed] = np.nan
    return Uncertainty.by(method, limits, notes + boot.gaps, mc_error)


@np.errstate(all="ignore")
def bootstrap_p_values(boot: Bootstrap, method: str, nulls: Array) -> Array:
    """For each entry of one series, the level at which its two-sided interval reaches the null."""
    least = 1 / (boot.plan.draws + 1)
    levels = ndtr(np.linspace(-1, 1, _LEVELS) * -ndtri(least))
    with silence():
        [limits] = _rule(boot, method, levels)(np.arange(boot.plan.draws))
    # Ties with the null, as on a bound, count against rejecting it.
    above = np.append(levels, 1.0)[np.sum(limits <= nulls[:, None], axis=1)]
    below = np.append(levels, 1.0)[np.sum(limits >= nulls[:, None], axis=1)]
    return np.where(
        np.isnan(nulls + limits[:, _LEVELS // 2]), np.nan, np.fmin(2 * np.fmin(above, below), 1)
    )


def quantiles(values: Array, levels: Array) -> Array:
    """Along the first axis, skipping NaN and allowing infinities. Levels run along the last."""
    ordered = np.moveaxis(np.sort(values, axis=0), 0, -1)
    position = levels * np.maximum(np.sum(~np.isnan(ordered), axis=-1, keepdims=True) - 1, 0)
    low, high = (
        np.take_along_axis(ordered, np.nan_to_num(whole(position)).astype(int), axis=-1)
        for whole in (np.floor, np.ceil)
    )
    between = np.where(np.isinf(low) | (low == high), low, low + (high - low) * (position % 1))
    return np.where(np.isnan(position), np.nan, between)


class Draws(NamedTuple):
    """All that most intervals need, so that saved replicates can give them too."""

    # Over (draw, series, entry), and the others over (series, entry).
    values: Array
    estimate: Array
    acceleration: Array
    # The share of the replicates' spread within which one equals the estimate.
    tolerance: float = tol.REFIT / 3

    def percentile(self, levels: Array) -> Array:
        return quantiles(self.values, levels)

    def basic(self, levels: Array) -> Array:
        return 2 * self.estimate[:, :, None] - quantiles(self.values, 1 - levels)

    def normal(self, levels: Array) -> Array:
        centre = 2 * self.estimate - np.nanmean(self.values, axis=0)
        error = np.nanstd(self.values, axis=0, ddof=1)
        return centre[..., None] + error[..., None] * ndtri(levels)

    def bca(self, levels: Array) -> Array:
        width = np.diff(quantiles(self.values, np.array([0.16, 0.84])))[..., 0]
        gaps = self.values - self.estimate
        below = (1 - np.sign(np.where(np.abs(gaps) <= finite(width) * self.tolerance, 0, gaps))) / 2
        bias = ndtri(np.nanmean(below, axis=0))[..., None]
        shifted = bias + ndtri(levels)
        adjusted = ndtr(bias + shifted / np.maximum(1 - self.acceleration[..., None] * shifted, 0))
        return quantiles(self.values, np.where(np.isfinite(bias), adjusted, np.nan))


def acceleration_of(boot: Bootstrap) -> Array:
    return _per_series(boot, _acceleration, boot.source.values.shape)


def _rule(boot: Bootstrap, method: str, levels: Array) -> _Rule:
    if method == "studentized":
        return _studentized(boot, levels)
    estimate = boot.source.values
    draws = Draws(boot.values, estimate, acceleration_of(boot) if method == "bca" else 0 * estimate)
    # A refit that equals the estimate is found only to the solver's tolerance.
    draws = draws if isinstance(boot.source, Fit) else draws._replace(tolerance=tol.ROUNDING)
    return lambda some: getattr(draws._replace(values=boot.values[some]), method)(levels)


def _studentized(boot: Bootstrap, levels: Array) -> _Rule:
    estimate, shape = boot.source.values, boot.values.shape
    errors = _per_series(boot, _errors, (shape[1], 1 + shape[0], shape[2])).swapaxes(0, 1)
    pivots = (boot.values - estimate) / errors[1:]
    scale = np.where(np.isnan(pivots).mean(axis=0) < 0.1, errors[0], np.nan)
    return lambda some: estimate[..., None] - scale[..., None] * quantiles(pivots[some], 1 - levels)


def _per_series(
    boot: Bootstrap, function: Callable[[Resampler], Array], shape: tuple[int, ...]
) -> Array:
    found = np.full(shape, np.nan)
    for i in np.flatnonzero(boot.source.has_estimate).tolist():
        found[i] = function(Resampler(boot.plan, boot.source, i))
    return found


def _acceleration(resampler: Resampler) -> Array:
    result = resampler.result
    if isinstance(result, Fit) and not resampler.plan.resamples_rows:
        # A sixth of the skewness of the score in the least favourable direction (Efron 1987).
        x = result.solution.finite_x
        root = covariance_factor(result, default_information(result))
        direction = (
            result.quantities.slopes(x, np.linalg.norm(root, axis=2))[0] @ root[0] @ root[0].T
        )
        batches = (batch for chunk in resampler.chunks for batch in resampler.batches(chunk))
        scores = np.concatenate([b.problem.gradients(np.tile(x, (len(b), 1)))[1] for b in batches])
        with silence():
            return stats.skew(scores @ direction.T, nan_policy="omit") / 6
    units = resampler.scheme.units if isinstance(resampler.scheme, Blocks) else resampler.scheme
    if sum(map(len, units.strata)) > _MOST_LEFT_OUT and units.multiples.max() == 1:
        units = _in_random_groups(units)
    return Jackknife(result, leave_each_out(resampler.refitter, units), units).acceleration


def _in_random_groups(units: Units) -> Units:
    rng = stream("jackknife groups")
    total = sum(map(len, units.strata))
    group = np.zeros(len(units.multiples), int)
    strata = []
    first = 0
    for members in units.strata:
        count = min(len(members), max(2, _MOST_LEFT_OUT * len(members) // (2 * total)))
        group[members] = first + rng.permutation(len(members)) % count
        strata.append(np.arange(first, first := first + count))
    return Units(units.counts, group if units.cluster is None else group[units.cluster], strata)


def _errors(resampler: Resampler) -> Array:
    """The standard error of the estimate, and then that of each replicate."""
    result, plan, refitter = resampler.result, resampler.plan, resampler.refitter
    if plan.method == "block" or plan.clusters is not None:
        return np.array([_error_by_groups(resampler, one) for one in resampler.groupings()])
    batches = (batch for chunk in resampler.chunks for batch in resampler.batches(chunk))
    if isinstance(result, Estimate):
        whole = np.flatnonzero(result.present[0])[None]
        return np.concatenate([_estimate_errors(result, index) for index in (whole, *batches)])
    assert isinstance(result, Fit)
    method = default_information(result)
    if plan.method == "nonparametric" and method == "observed":
        method = "sandwich"
    fits = chain([result], (result.with_batch(batch, refitter.solve(batch)) for batch in batches))
    return np.concatenate([asymptotic_covariance(fit, method).errors.values for fit in fits])


def _error_by_groups(resampler: Resampler, groups: Array) -> Array:
    """The jackknife error of one resample, whose rows' weights are over (cluster or batch, row)."""
    refitter, count = resampler.refitter, len(groups)
    refits = refitter.refit(refitter.reweighted(1.0 * (groups.sum(axis=0) - groups)))
    return entries(resampler.result, refits).std(axis=0) * np.sqrt(count - 1)


def _estimate_errors(result: Estimate, index: Array) -> Array:
    errors = textbook_errors(result, index, assume_normal=False)
    if not np.isnan(errors).all(axis=0).any():
        return errors
    # With no formula, a small bootstrap within each replicate gives its error.
    rng = stream("inner bootstrap")
    for i, rows in enumerate(index):
        inner = rng.choice(
            rows[rows >= 0], (_INNER_DRAWS * (20 if len(index) == 1 else 1), np.sum(rows >= 0))
        )
        answers = result.estimator.near(
            apply_to_rows(result.estimator, result.data, inner)[0], result.answers
        )
        errors[i] = result.entries(answers).std(axis=0, ddof=1)
    return errors
