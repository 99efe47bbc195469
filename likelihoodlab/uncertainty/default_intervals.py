"""The default interval of a fit: the best one that theory supports and a budget allows."""

from contextlib import suppress

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.effort import OverBudgetError, counting
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.uncertainty.linear_model import is_linear, t_limits
from likelihoodlab.uncertainty.profiles.calibration import calibrated_limits
from likelihoodlab.uncertainty.profiles.modified_root import doubts, modified_limits
from likelihoodlab.uncertainty.profiles.profile_intervals import profile_limits
from likelihoodlab.uncertainty.regime import BUDGET, Regime
from likelihoodlab.uncertainty.reporting import Uncertainty, named
from likelihoodlab.uncertainty.request import Request

_TOO_SLOW = (
    "{}: this interval can be too short for a sample like this one, but calibrating it is slow. "
    'Ask for that with `method="calibrated"`.'
)
_NOT_TRUSTED = (
    "{}: r* is only a rough guide for a sample like this one, and the model cannot be simulated to "
    "calibrate it."
)


def _exact_where_known(fit: Fit, tails: Array) -> tuple[Array, Array]:
    known = fit.likelihood.theory.exact_limits(*tails)
    limits = np.full((*fit.values.shape, 2), np.nan)
    for name in known.keys() & fit.layout.slices.keys():
        limits[:, fit.layout.slices[name].start] = known[name]
    limits = np.where(tails == 0, np.where(np.isnan(limits), fit.limits, limits), limits)
    limits[~fit.solution.has_maximum] = np.nan
    is_known = np.isin(fit.layout.labels, list(known))
    # A single fit that is not regular, as with collinear columns, needs the profile's care.
    may_be_linear = fit.layout.series.ndim or fit.is_regular[0]
    if may_be_linear and not known and (linear := is_linear(fit)).any():
        limits[:, linear], is_known = t_limits(_only(fit, linear), tails), linear
    return limits, is_known


def exact_limits(fit: Fit, tails: Array) -> Uncertainty:
    limits, is_known = _exact_where_known(fit, tails)
    if not is_known.any():
        raise ModelError(
            f"No exact interval is known for {named(fit.layout, ~is_known[None])} with this model "
            "and data. Leave `method` out for one that is close to exact."
        )
    limits[:, ~is_known] = np.nan
    missing = np.isnan(limits).any(axis=2)
    notes = [f"{named(fit.layout, missing)}: no exact interval is known."] if missing.any() else []
    return Uncertainty.by("exact", limits, notes)


def default_limits(fit: Fit, request: Request) -> Uncertainty:
    limits, is_known = _exact_where_known(fit, request.tails)
    if is_known.all():
        return exact_limits(fit, request.tails)
    rest = _only(fit, ~is_known)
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
    return Uncertainty.by("exact", limits).updated(~is_known, found)


def _only(fit: Fit, entries: Array) -> Fit:
    return fit if entries.all() else fit.select(np.array(fit.layout.labels)[entries].tolist())


def _of_many_series(fit: Fit, request: Request) -> Uncertainty:
    regime = Regime.of(fit, singly=False)
    if regime.is_small.all() and regime.allows_modified_root:
        found = modified_limits(fit, request.tails, may_simulate=False)
        return found.uncertainty._replace(notes=found.uncertainty.notes + doubts(fit, found))
    return profile_limits(fit, request.tails, request.progressbar)


def _of_one_series(fit: Fit, request: Request) -> Uncertainty:
    regime, everything = Regime.of(fit), np.ones(fit.layout.size, bool)
    if not (fit.solution.has_maximum[0] and (regime.is_small[0] or regime.is_irregular[0])):
        return profile_limits(fit, request.tails, request.progressbar)
    has_root = fit.is_regular[0] and regime.allows_modified_root
    if not has_root or regime.has_very_few_events[0]:
        if found := _calibrated_within_budget(fit, request):
            return found
        if has_root:
            cheap = modified_limits(fit, request.tails, may_simulate=True).uncertainty
        else:
            cheap = profile_limits(fit, request.tails, request.progressbar)
        return _with_warning(fit, cheap, everything)
    cheap, [is_trusted] = modified_limits(fit, request.tails, may_simulate=True)
    if is_trusted.all():
        return cheap
    found = _calibrated_within_budget(_only(fit, ~is_trusted), request)
    return cheap.updated(~is_trusted, found) if found else _with_warning(fit, cheap, ~is_trusted)


def _calibrated_within_budget(fit: Fit, request: Request) -> Uncertainty | None:
    if not fit.likelihood.predictive.why_not_simulated:
        with suppress(OverBudgetError), counting(BUDGET):
            return calibrated_limits(
                fit, request.tails, request.draws, request.seed, request.progressbar
            )
    return None


def _with_warning(fit: Fit, limits: Uncertainty, entries: Array) -> Uncertainty:
    note = _TOO_SLOW
    if fit.likelihood.predictive.why_not_simulated:
        if "rstar" not in limits.methods:
            return limits
        note = _NOT_TRUSTED
    return limits._replace(notes=[*limits.notes, note.format(named(fit.layout, entries[None]))])
