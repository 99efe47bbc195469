"""`prediction_interval`: where a new observation will fall, allowing for the parameters' errors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, check_choice, resolve_seed
from likelihoodlab.arrays import Array, pieces
from likelihoodlab.errors import DataError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.execution import check_draws
from likelihoodlab.models.family import Family
from likelihoodlab.models.levels import decoded, in_codes
from likelihoodlab.predictions.conditioned_rows import ConditionedRows
from likelihoodlab.predictions.predict import levels_of, new_rows, predict
from likelihoodlab.predictions.predictive_draws import predictive_limits
from likelihoodlab.predictions.rows import NewRows
from likelihoodlab.progress import shows_progress
from likelihoodlab.roots import invert
from likelihoodlab.sampling_distributions import normal_cdf, normal_isf, normal_pdf, t_isf
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.information import covariance_factor
from likelihoodlab.uncertainty.intervals import tail_areas
from likelihoodlab.uncertainty.linear_model import residual_freedom, variance_inflation
from likelihoodlab.uncertainty.profiles.contour import Contour
from likelihoodlab.uncertainty.profiles.ends import Profile
from likelihoodlab.uncertainty.profiles.near_quadratic import has_one_regular_maximum
from likelihoodlab.uncertainty.profiles.profile_intervals import SIDES
from likelihoodlab.uncertainty.regime import Route, routes_of
from likelihoodlab.uncertainty.reporting import Uncertainty, reasons
from likelihoodlab.uncertainty.resampling.bootstrap import bootstrap
from likelihoodlab.uncertainty.standard_errors import errors_of

# Each refit meets new observations at this many normal scores, which differ from one set of refits
# to the next. They reach this far beyond the score of the smaller tail area.
_SCORES_EACH, _SETS, _BEYOND_THE_TAIL = 20, 19, 2.0
_ENTRIES_AT_ONCE = 2**20
# The longest move of a log or logit, whose error is no guide to it when it is near its bound.
_LONGEST_BOUNDED_MOVE = 1.0
_DESCRIPTIONS = {
    "known": "The observation is from each row's own group.",
    "average": "The observation is from a new group.",
}
_GIVEN_THE_REST = "The observation is conditioned on the fitted rows."
_BEFORE_CENSORING = "The observation is taken before any censoring."
# A count whose fitted variance is below this has become certain.
_NO_VARIANCE = 1e-9
# So many such rows are profiled at once. A point serves another row too if it moves the logarithm
# of that row's variance by this share as much, as it does within one level.
_PROFILES_AT_ONCE, _AS_FAR = 32, 0.9
# The cost of an evaluation from which a bootstrap takes over a second.
_DEAR_REFIT = 5000
# With this many groups in each factor, the errors of their variances are a small part of the width.
_MANY_GROUPS = 30


@shows_progress("Predicting")
@np.errstate(all="ignore")
def prediction_interval(
    fit: Fit,
    new_data: Any = None,
    *,
    groups: str | None = None,
    ci_prob: float = 0.95,
    alternative: str | tuple[float, float] = "two-sided",
    draws: int = 999,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """An interval that holds one new observation of each row with probability `ci_prob`.

    It is exact in a normal linear model. Otherwise it takes quantiles of the fitted distribution,
    at levels that a bootstrap calibrates for the error of the estimates. For a known group it
    averages that distribution over the errors of the estimates and of the group's own effect.
    A Gaussian process is conditioned on the fitted rows, as a series is in `forecast`.
    Limits for counts are counts, and so hold at least that probability. Those for categories are
    levels, as they were given.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    new_data : DataFrame, Dataset or dict, optional
        As for `predict`.
    groups : {"known", "average"}, optional
        For a hierarchical model, whether the observation is from each row's own group or from a
        new one. The default is "known" if `new_data` names the groups.
    ci_prob, alternative : optional
        As for `interval`.
    draws, random_seed : int
        For the simulation. The default seed is fixed, so the same call gives the same answer.
    progressbar : bool
        Whether to show progress if the work takes more than a second.

    Returns
    -------
    xarray.Dataset
        The variable `observation`, over `row` and `ci_bound`.

    References
    ----------
    Lawless and Fredette (2005), Biometrika 92, 529.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(mu="~ x"), [1.0, 2.1, 2.9, 4.2], covariates={"x": [1, 2, 3, 4]})
    >>> ll.prediction_interval(fit, {"x": [5]})["observation"].values.round(2).tolist()
    [[4.16, 6.14]]
    """
    require_maximum(fit, "`prediction_interval`")
    check_draws(draws, 19)
    check_choice("groups", groups or "known", _DESCRIPTIONS)
    tails, seed = tail_areas(ci_prob, alternative), resolve_seed(random_seed)
    rows = new_rows(fit, new_data, groups, {"distribution"})
    if rows.is_partly_known:
        raise DataError(
            f"`new_data` names the groups of only some of {list(rows.group_columns)}. Name all of "
            'them, or pass `groups="average"` for an observation from new groups.'
        )
    if rows.groups == "typical":
        groups, rows = "average", new_rows(fit, new_data, "average", {"distribution"})
    means = predict(
        fit, new_data, groups=groups, observation=lambda distribution: in_codes(distribution).mean()
    )
    about = _DESCRIPTIONS.get(rows.groups, "")
    if isinstance(rows, ConditionedRows):
        method, limits, about = (
            "simulated",
            predictive_limits(fit, rows, tails, seed),
            _GIVEN_THE_REST,
        )
    elif rows.groups == "known":
        method, limits = "simulated", _in_known_groups(fit, rows, tails, draws, seed)
    elif (freedom := residual_freedom(fit)) is not None and fit.is_regular_when_identified[0]:
        noise = _distribution(fit, rows, fit.solution.finite_x, is_single=True).variance()
        variance = (noise + errors_of(means).values[0] ** 2) * variance_inflation(fit)
        t = [-1, 1] * t_isf(tails, freedom)
        method, limits = "exact", means.values[0, :, None] + t * np.sqrt(variance)[:, None]
    else:
        x = _sampling_errors(fit.select(fit.likelihood.parameters.blocks), draws, seed, progressbar)
        method, limits = "calibrated", _calibrated(fit, rows, x, tails)
        if (means.diagnoses == Diagnosis.RUNAWAY).any():
            limits = _widened_at_infinity(means, rows, limits, tails)
    limits[means.estimability.is_aliased[0]] = np.nan
    notes = reasons(means.layout, means.diagnoses, means.estimability.is_aliased, "interval", {})
    about = f"{about} {_BEFORE_CENSORING * rows.is_censored}".strip()
    layout = replace(means.layout, descriptions={"observation": about} if about else {})
    found = Uncertainty.by(method, limits[None], notes).labelled(
        layout, ci_prob=ci_prob, tails=tails
    )
    codes = found["observation"]
    return found.assign(observation=codes.copy(data=decoded(codes.values, levels_of(fit))))


def _widened_at_infinity(means: Fit, rows: NewRows, limits: Array, tails: Array) -> Array:
    """The limits, with those of rows such as a level with no events widened.

    Every refit repeats an infinite coefficient, so the bootstrap shows none of its uncertainty.
    Such rows also span the quantiles where the deviance of their mean is one. For a rate with no
    events that is half an event, as Jeffreys' predictive distribution allows.
    """
    [mean], [estimate] = means.values, means.solution.finite_x
    fitted = _distribution(means, rows, estimate[None], is_single=True)
    is_certain = means.is_discrete & (fitted.variance() < _NO_VARIANCE)
    is_open = (means.diagnoses[0] == Diagnosis.RUNAWAY) & (is_certain | ~np.isfinite(mean))
    if not is_open.any() or means.is_weighted:
        return np.where(is_open[:, None], np.nan, limits)

    def log_variance(distribution: Family) -> Array:
        return np.log(np.clip(distribution.variance(), tol.TINY, tol.HUGE)) + np.zeros(len(mean))

    # A mean that is at an end of the support can only move inwards.
    may_move = ~(SIDES * mean[:, None] >= SIDES * [fitted.support.lower, fitted.support.upper])
    found, waiting, at_limit = [limits], is_open & may_move.any(axis=1), log_variance(fitted)
    while (some := np.flatnonzero(waiting)).size:
        some = some[:: -(-len(some) // _PROFILES_AT_ONCE)]
        which, end = np.nonzero(may_move[some])
        points = Contour(means).points(0 * which, some[which], SIDES[end])
        waiting[some] = False
        for row, x in zip(some[which][points.found], points.x[points.found], strict=True):
            there = _distribution(means, rows, x[None], is_single=True)
            found.append(_quantiles(there, tails))
            moves = np.abs(log_variance(there) - at_limit)
            waiting &= ~(moves > _AS_FAR * moves[row])
        if not points.found.all():
            # Under separation each row's profile is slow, and those of the coefficients span them.
            for x in _ends_of_infinite_coefficients(means):
                found.append(_quantiles(_distribution(means, rows, x[None], is_single=True), tails))
            break
    widest = SIDES * np.fmax.reduce(SIDES * np.array(found))
    widest = np.where(mean[:, None] == SIDES * np.inf, mean[:, None], widest)
    return np.where(is_open[:, None], widest, limits)


def _sampling_errors(fit: Fit, draws: int, seed: int, progressbar: bool) -> Array:
    """Draws of the estimate: refits, or normal draws if every parameter has a large sample."""
    is_dear = fit.likelihood.objective.cost >= _DEAR_REFIT and has_one_regular_maximum(fit)
    if is_dear and not fit.is_weighted and set(routes_of(fit)) == {Route.PROFILE}:
        [factor] = fit.warm_start.factor
        moves = stream("estimates", seed).normal(size=((draws + 1) // 2, len(factor))) @ factor.T
        return fit.solution.finite_x + np.concatenate([moves, -moves])
    levels = min(
        (len(np.atleast_1d(one.example)) for one in fit.likelihood.graph.latents), default=0
    )
    if levels >= _MANY_GROUPS and fit.warm_start.is_smooth:
        return _normal_draws(fit, draws, stream("estimates", seed))
    scheme = "nonparametric" if fit.likelihood.predictive.why_not_simulated else "parametric"
    boot = bootstrap(fit, method=scheme, draws=draws, random_seed=seed, progressbar=progressbar)
    x = boot.refits.arrays["finite_x"][:, 0]
    return x[np.isfinite(x).all(axis=1)]


def _ends_of_infinite_coefficients(means: Fit) -> Iterator[Array]:
    """The points at which the deviance of each is one."""
    fit = means.select(means.likelihood.parameters.blocks)
    for label in np.array(fit.layout.labels)[fit.diagnoses[0] == Diagnosis.RUNAWAY].tolist():
        yield from Profile(fit, label).ends(np.zeros(2, int), SIDES, np.ones(2)).x


def _distribution(fit: Fit, rows: NewRows, x: Array, *, is_single: bool = False) -> Family:
    values = fit.likelihood.parameters.values(x)
    return rows.evaluator(["distribution"])(values, is_single)["distribution"]


def _quantiles(distribution: Family, tails: Array) -> Array:
    """Both limits over (row, end). SciPy puts the quantile at zero of a count below its support."""
    lower = np.maximum(distribution.quantile(tails[0]), distribution.support.lower)
    return np.column_stack([lower, distribution.evaluate("isf", tails[1])])


def _in_known_groups(fit: Fit, rows: NewRows, tails: Array, draws: int, seed: int) -> Array:
    """Quantiles of the mixture over normal errors in the coordinates and in the groups' effects."""
    rng = stream("known groups", seed)
    return _quantiles(rows.with_own_effects(_normal_draws(fit, draws, rng), rng), tails)


def _normal_draws(fit: Fit, draws: int, rng: np.random.Generator) -> Array:
    """Each move from the estimate is taken in both directions."""
    [factor] = covariance_factor(fit, "observed")
    moves = np.repeat(rng.normal(size=((draws + 1) // 2, len(factor))) @ factor.T, 2, axis=0)
    moves[1::2] *= -1
    limited = np.clip(moves, -_LONGEST_BOUNDED_MOVE, _LONGEST_BOUNDED_MOVE)
    return fit.solution.finite_x + np.where(fit.problem.space.bounded, limited, moves)


def _calibrated(fit: Fit, rows: NewRows, x: Array, tails: Array) -> Array:
    """The limits from the refits `x`, for a few rows at a time."""
    fitted, count = _distribution(fit, rows, fit.solution.finite_x, is_single=True), len(rows.frame)
    sets = [some for some in np.array_split(x, _SETS) if len(some)]
    refits = [_distribution(fit, rows, some) for some in sets]
    width = max(len(x) * _SCORES_EACH, len(sets[0]) * _SCORES_EACH * rows.width // count)
    found = []
    for part in pieces(count, width, _ENTRIES_AT_ONCE):
        of_part = partial(_of_rows, part, count)
        found.append(
            _at_calibrated_levels(
                fitted.mapped(of_part), [one.mapped(of_part) for one in refits], tails
            )
        )
    return np.concatenate(found)


def _of_rows(part: range, count: int, values: Array) -> Array:
    is_by_row = values.shape[-1] == count > len(part)
    return values[..., part.start : part.stop] if is_by_row else values


def _at_calibrated_levels(fitted: Family, refits: list[Family], tails: Array) -> Array:
    """The fitted quantiles at the levels which the refits' own CDFs give to new observations.

    Beyond the data those levels are minute, so they are kept as logarithms.
    """
    reach = normal_isf(tails[tails > 0].min()) + _BEYOND_THE_TAIL
    scores = np.linspace(-reach, reach, _SCORES_EACH * len(refits))
    new = fitted.quantile(normal_cdf(scores)[:, None])
    limits, ends = _quantiles(fitted, tails), (fitted.support.lower, fitted.support.upper)
    for end in np.flatnonzero(tails):
        # The upper tail of a count includes the count itself.
        name, y = ("logsf", new - fitted.support.whole) if end else ("logcdf", new)
        each = [one.evaluate(name, y[k :: len(refits), None]) for k, one in enumerate(refits)]
        masses = [
            np.repeat(normal_pdf(scores[k :: len(refits)]), a.shape[1]) for k, a in enumerate(each)
        ]
        areas = np.concatenate([a.reshape(-1, len(limits)) for a in each])
        level = np.quantile(
            np.where(np.isnan(areas), 0.0, areas),
            tails[end],
            axis=0,
            weights=np.concatenate(masses),
            method="inverted_cdf",
        )
        # A count that is certain has an area of one, and no limit may pass the median.
        limits[:, end] = _at_log_level(fitted, name, np.minimum(level, -np.log(2)), ends)
        if np.isinf(level).any():
            # Where even a logarithm underflows, the errors of the estimates swamp the noise.
            quantiles = np.concatenate([one.quantile(0.5) for one in refits])
            plain = np.nanquantile(
                quantiles, 1 - tails[end] if end else tails[end], axis=0, method="nearest"
            )
            limits[:, end] = np.where(np.isinf(level), plain, limits[:, end])
    if fitted.support.whole:
        # A level may fall just inside the jump of a likely count, which would then be left out.
        return SIDES * np.maximum(SIDES * limits, SIDES * _quantiles(fitted, tails))
    return limits


def _at_log_level(fitted: Family, name: str, level: Array, ends: tuple[float, float]) -> Array:
    sign = 1.0 if name == "logcdf" else -1.0
    least, most = np.clip(ends, -tol.LARGE, tol.LARGE)
    return invert(lambda y: sign * fitted.evaluate(name, y), sign * level, least, most)
