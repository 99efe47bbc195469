"""The default interval of a fit: the best one that theory supports and a budget allows."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.effort import OverBudgetError, counting
from likelihoodlab.errors import SimulationError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.exact import exact_limits, exact_where_known
from likelihoodlab.uncertainty.profiles.adjusted import (
    adjusted_fit,
    adjusted_limits,
    biases,
    can_be_adjusted,
)
from likelihoodlab.uncertainty.profiles.calibration import calibrated_limits
from likelihoodlab.uncertainty.profiles.change_points import change_point_limits
from likelihoodlab.uncertainty.profiles.column_pairs import limits_by_pairs
from likelihoodlab.uncertainty.profiles.limiting_model import has_limiting_model, mid_p_tails
from likelihoodlab.uncertainty.profiles.modified_root import doubts, modified_limits
from likelihoodlab.uncertainty.profiles.profile_intervals import profile_limits
from likelihoodlab.uncertainty.regime import (
    Regime,
    Route,
    calibration_budget,
    effort_of_a_hessian,
    has_many_parameters,
    routes_of,
)
from likelihoodlab.uncertainty.reporting import Method, Uncertainty, named
from likelihoodlab.uncertainty.request import Request

# The refits of one draw take at least this many Hessians: for a parameter, and for a function.
_LEAST_HESSIANS = (5, 15)
_TOO_SLOW = (
    "{}: this interval can be too short for a sample like this one, but calibrating it is slow or "
    'fails. Ask for that with `method="calibrated"`.'
)
# In standard errors. With this bias, an interval of 95% covers 83%. One event gives half as much.
_LARGEST_BIAS = 1.0
_BIASED = (
    "{}: no interval, because so many parameters for so few rows bias the estimate by more than "
    "its standard error. Make a factor with many levels a random effect, or ask for "
    '`method="calibrated"`.'
)
_NOT_TRUSTED = (
    "{}: r* is only a rough guide for a sample like this one, and the model cannot be simulated to "
    "calibrate it."
)


def default_limits(fit: Fit, request: Request) -> Uncertainty:
    limits, is_known = exact_where_known(fit, request.tails)
    if is_known.all():
        return exact_limits(fit, request.tails)
    rest = fit.only(~is_known)
    if not fit.layout.series.ndim:
        found = _of_one_series(rest, request)
    elif request.singly:
        pairs = enumerate(fit.layout.series.values.ravel().tolist())
        each = [
            _of_one_series(rest.take([i]), request._replace(seed=request.seed + k))
            for i, k in pairs
        ]
        found = Uncertainty.by("default", np.concatenate([one.values for one in each]))
    else:
        found = _of_many_series(rest, request)
    return Uncertainty.by(Method.EXACT, limits).updated(~is_known, found)


def _of_many_series(fit: Fit, request: Request) -> Uncertainty:
    regime = Regime.of(fit, singly=False)
    if regime.is_small.all() and regime.allows_modified_root:
        found = modified_limits(fit, request.tails, may_simulate=False)
        return found.uncertainty._replace(notes=found.uncertainty.notes + doubts(fit, found))
    return profile_limits(fit, request.tails, request.progressbar)


def default_method(fit: Fit, request: Request) -> tuple[str, bool]:
    """That of the interval of a fit's one entry, and whether it stands in for a calibrated one."""
    [label] = fit.layout.labels
    fit = fit.select([fit.quantities.sole_parameters.get(label, label)])
    if (route := routes_of(fit)[0]) in (Route.PROFILE, Route.CHANGE_POINT, Route.MID_P):
        return route.name.lower(), False
    [choice], _ = _choices(fit, request)
    return choice.limits.methods[0], choice.is_rough


class _Choice(NamedTuple):
    """The default interval of one entry."""

    limits: Uncertainty
    # Whether the rule wanted it calibrated, and that was impossible or too slow.
    is_rough: bool


def _of_one_series(fit: Fit, request: Request) -> Uncertainty:
    choices, notes = _choices(fit, request)
    limits = Uncertainty.joined([choice.limits for choice in choices])
    is_rough, sentence = np.array([choice.is_rough for choice in choices]), _TOO_SLOW
    if is_rough.any() and fit.likelihood.predictive.why_not_simulated:
        is_rough, sentence = is_rough & limits.is_by(Method.RSTAR), _NOT_TRUSTED
    rough = [sentence.format(named(fit.layout, is_rough[None]))] if is_rough.any() else []
    return limits._replace(notes=[*notes, *limits.notes, *rough])


def _choices(fit: Fit, request: Request) -> tuple[list[_Choice], list[str]]:
    """One for each entry, and the notes that several share. The fit keeps what is worked out."""
    places = _places(fit, request, "choice")
    found: list[Any] = [kept.get(key) for kept, key in places]
    is_new, notes = np.array([choice is None for choice in found]), list[str]()
    if is_new.any():
        new, notes = _chosen(fit.only(is_new), request)
        for k, choice in zip(np.flatnonzero(is_new), new, strict=True):
            found[k] = choice
            # A shared note would be lost to a later call, so such entries are worked out again.
            if not notes:
                places[k][0][places[k][1]] = choice
    return found, notes


def _places(fit: Fit, request: Request, kind: str) -> list[tuple[dict[Hashable, Any], Hashable]]:
    """Where the fit keeps a result for each entry. A derived one may use all those before it."""
    derived, settings = fit.quantities.derived, (kind, *request.tails, request.draws, request.seed)
    newest = next(reversed(list(derived.values())), None)
    pairs = zip(fit.quantities.variables, fit.layout.labels, strict=True)
    return [
        (fit.kept.of(newest if k in derived else None), (*settings, label)) for k, label in pairs
    ]


def _chosen(fit: Fit, request: Request) -> tuple[list[_Choice], list[str]]:
    routes, size, notes = np.array(routes_of(fit)), fit.layout.size, list[str]()
    is_rough = routes == Route.SIMULATION
    found = {k: _calibrated(fit, k, request) for k in np.flatnonzero(is_rough).tolist()}

    def take(entries: Array, limits: Uncertainty) -> None:
        notes.extend(limits.notes)
        found.update(
            {k: limits.of_entry(i) for i, k in enumerate(np.flatnonzero(entries).tolist())}
        )

    if (own := routes == Route.CHANGE_POINT).any():
        take(own, change_point_limits(fit.only(own), request.tails))
    if (own := routes == Route.MID_P).any():
        limits = profile_limits(fit.only(own), mid_p_tails(request.tails), request.progressbar)
        take(own, Uncertainty.by(Method.MID_P, limits.values, limits.notes))
    if (own := routes == Route.BY_PAIRS).any():
        take(own, limits_by_pairs(fit.only(own), request.tails))
    if (own := routes == Route.ADJUSTED).any():
        take(own, adjusted_limits(fit.only(own), request.tails, request.progressbar))
    if (own := _is_too_biased(fit, is_rough & [found.get(k) is None for k in range(size)])).any():
        blank, note = (
            np.full((1, own.sum(), 2), np.nan),
            _BIASED.format(named(fit.layout, own[None])),
        )
        take(own, Uncertainty.by(Method.PROFILE, blank, [note]))
        is_rough &= ~own
    is_left = np.array([found.get(k) is None for k in range(size)])
    has_root = is_rough & is_left & fit.is_regular[0] & Regime.of(fit).allows_modified_root
    if (by_root := (routes == Route.MODIFIED_ROOT) | has_root).any():
        limits, [is_trusted] = modified_limits(fit.only(by_root), request.tails, may_simulate=True)
        notes += limits.notes
        # A constant, such as the diagonal of a correlation matrix, has nothing to calibrate.
        is_trusted |= np.equal(*limits.values[0].T)
        for i, k in enumerate(np.flatnonzero(by_root).tolist()):
            # On a face nearly every simulated data set is on another, which is slow to refit.
            is_final = is_trusted[i] or is_rough[k] or has_limiting_model(fit)
            better = None if is_final else _calibrated(fit, k, request)
            found[k], is_rough[k] = better or limits.of_entry(i), is_rough[k] or not is_trusted[i]
        if (own := is_rough & by_root).any() and has_many_parameters(fit) and adjusted_fit(fit):
            take(own, adjusted_limits(fit.only(own), request.tails, request.progressbar))
            is_rough &= ~own
    if (by_profile := is_left & ~by_root).any():
        take(by_profile, profile_limits(fit.only(by_profile), request.tails, request.progressbar))
    each = (cast(Uncertainty, found[k]) for k in range(size))
    pairs = zip(each, is_rough, strict=True)
    return [
        _Choice(one, rough and not one.is_by(Method.CALIBRATED)[0]) for one, rough in pairs
    ], notes


def _is_too_biased(fit: Fit, is_uncorrected: Array) -> Array:
    """Which of these entries would get a plain profile that often misses the truth."""
    is_open = is_uncorrected & (fit.diagnoses[0] == Diagnosis.REGULAR)
    has_root = fit.is_regular[0] and Regime.of(fit).allows_modified_root
    if has_root or not (is_open.any() and can_be_adjusted(fit)):
        return np.zeros(fit.layout.size, bool)
    return is_open & (np.abs(biases(fit)) > _LARGEST_BIAS)


def _calibrated(fit: Fit, k: int, request: Request) -> Uncertainty | None:
    """The calibrated interval of one entry, if the model can be simulated within its budget."""
    one = fit.select([fit.layout.labels[k]])
    if fit.likelihood.predictive.why_not_simulated or not (budget := calibration_budget(one)):
        return None
    if request.draws * _LEAST_HESSIANS[int(one.is_function[0])] * effort_of_a_hessian(fit) > budget:
        return None
    [(kept, key)] = _places(one, request, "calibrated")
    if key not in kept:
        # The warm start is kept too, so its effort must not depend on what was asked for before.
        found, _ = None, fit.warm_start.factor
        with suppress(OverBudgetError, SimulationError), counting(budget):
            found = calibrated_limits(
                one, request.tails, request.draws, request.seed, request.progressbar
            )
        kept[key] = found
    return kept[key]
