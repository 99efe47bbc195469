"""The table of a paper, with one row for each quantity."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import pandas as pd

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError, collected_warnings, warn
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.messages import listing
from likelihoodlab.estimation.printing import Noted
from likelihoodlab.models.adapters import bambi_models
from likelihoodlab.models.formulas.regression import coefficient_name
from likelihoodlab.progress import shows_progress
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.exact import p_value_from_theory
from likelihoodlab.uncertainty.hypotheses.agreement import agreed, contradict
from likelihoodlab.uncertainty.hypotheses.batched import p_values_at_once
from likelihoodlab.uncertainty.hypotheses.likelihood_ratio import p_value_beside
from likelihoodlab.uncertainty.hypotheses.outcome import FAILURES
from likelihoodlab.uncertainty.intervals import by_few_units, limits_of, resolved, tail_areas
from likelihoodlab.uncertainty.linear_model import is_linear, t_p_values
from likelihoodlab.uncertainty.profiles.adjusted import require_adjusted_fit
from likelihoodlab.uncertainty.reporting import Method, Uncertainty
from likelihoodlab.uncertainty.request import Request
from likelihoodlab.uncertainty.resampling.bootstrap_intervals import bootstrap_p_values
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap
from likelihoodlab.uncertainty.simultaneous import LargestDeviate
from likelihoodlab.uncertainty.standard_errors import errors_of
from likelihoodlab.uncertainty.wald_intervals import wald_freedom, wald_p_values

_RATIO_LINKS = ("log", "logit", "softmax")


@shows_progress("Finding intervals")
def coefficient_table(
    fit: Fit | Bootstrap,
    *,
    method: str | None = None,
    ci_prob: float = 0.95,
    var_names: str | Iterable[str] | None = None,
    clusters: Any = None,
    simultaneous: bool = False,
    exponentiate: bool = False,
) -> pd.DataFrame:
    """Each quantity's estimate, standard error, interval and p-value against zero.

    The p-value comes from the test that agrees with the interval. It is given for the parameters
    that can have either sign, and for `contrasts`, where a ratio is tested against 1. For any other
    quantity, name a null value in `lr_test`.

    Parameters
    ----------
    fit : Fit or Bootstrap
        Of one data set. A bootstrap gives the same table from its replicates, with no p-value below
        2 / (draws + 1).
    method, ci_prob, var_names, clusters : optional
        As for `interval`. `method="wald"` gives the table of most other software.
    simultaneous : bool
        Make the intervals and the p-values hold for all rows at once. For all pairs of means that
        is Tukey's method.
    exponentiate : bool
        Give the coefficients of log and logit links as rate and odds ratios, with their limits and
        their errors by the delta method. Other rows and all p-values stay as they are.

    Returns
    -------
    pandas.DataFrame
        One row for each quantity. It prints to the digits that the errors warrant. After REML, `df`
        holds the degrees of freedom of each t interval, and `method` says whose they are.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> table = ll.coefficient_table(ll.fit(ll.Normal(), [0.5, 1.5, 1.0, 1.4]))
    >>> round(float(table.loc["mu", "p_value"]), 4)
    0.0168
    """
    result = fit
    require_maximum(
        fit := cast(Fit, fit.point if isinstance(fit, Bootstrap) else fit), "`coefficient_table`"
    )
    result, fit = result.select(var_names), fit.select(var_names)
    is_ratio = _is_log_of_ratio(fit) if exponentiate else np.zeros(fit.layout.size, bool)
    request = resolved(
        result, Request(tail_areas(ci_prob), method, clusters=clusters, progressbar=True)
    )
    if largest := LargestDeviate(result, request) if simultaneous else None:
        request = request._replace(tails=largest.tails)
    limits, errors = limits_of(result, request), errors_of(result, request.covariance, clusters)
    with collected_warnings() as notes:
        if isinstance(result, Bootstrap):
            p_values = _of_replicates(result, request, limits)
        else:
            limits, p_values = _in_agreement(fit, request, limits, _p_values(fit, request, limits))
    frame = pd.DataFrame(
        {
            "estimate": fit.values[0],
            "se": errors.values[0],
            "lower": limits.values[0, :, 0],
            "upper": limits.values[0, :, 1],
            "p_value": largest.adjusted(p_values) if largest else p_values,
            "ci_prob": ci_prob,
            "method": limits.names,
        },
        pd.Index(fit.layout.labels, name="variable"),
    )
    if exponentiate:
        ends = ["estimate", "lower", "upper"]
        frame.loc[is_ratio, ends] = np.exp(frame.loc[is_ratio, ends])
        frame.loc[is_ratio, "se"] *= frame.loc[is_ratio, "estimate"]
        names = listing(np.array(fit.quantities.variables)[is_ratio].tolist())
        notes.insert(
            0, f"The rows of {names} are exponentiated, so each p-value tests a ratio of 1."
        )
    if fit.criterion.is_restricted and isinstance(result, Fit):
        frame.insert(4, "df", _freedom(fit, request, limits))
    verdict = [fit.message] * (fit.status != "ok" or fit.integration.is_large)
    about = [fit.layout.descriptions[k] for k in fit.layout.shapes if k in fit.layout.descriptions]
    together = ["The intervals and p-values hold for all rows at once."] if largest else []
    notes = [*about, *together, *fit.notes, *verdict, *errors.notes, *limits.notes, *notes]
    return Noted.of(frame, list(dict.fromkeys(notes)))


def _is_log_of_ratio(fit: Fit) -> Array:
    """Which entries are coefficients on a log or logit link."""
    if (bambi := fit.quantities.origin.bambi) is not None:
        names = bambi_models.coefficients_on(bambi, _RATIO_LINKS)
    else:
        links = getattr(fit.likelihood.model, "links", {})
        names = [coefficient_name(name) for name, link in links.items() if link in _RATIO_LINKS]
    if not (found := np.isin(fit.quantities.variables, names)).any():
        raise ModelError(
            "`exponentiate=True` needs the coefficients of a formula with a log or logit link, and "
            "this table has none. For any other, use `derive`, as in `ratio=lambda b: np.exp(b)`."
        )
    return found


def _of_replicates(boot: Bootstrap, request: Request, limits: Uncertainty) -> Array:
    fit = cast(Fit, boot.source)
    if by_unit := by_few_units(boot, request):
        p_values = wald_p_values(fit, by_unit)
    else:
        p_values = bootstrap_p_values(boot, limits.methods[0], fit.quantities.null_values)
    return np.where(np.isnan(limits.values[0]).any(axis=1), np.nan, p_values)


def _freedom(fit: Fit, request: Request, limits: Uncertainty) -> Array:
    freedom = np.full(fit.layout.size, np.nan)
    if (by_wald := limits.is_by(Method.WALD)).any():
        freedom[by_wald] = wald_freedom(fit.only(by_wald), request)
    return np.where(np.isfinite(freedom), freedom, np.nan)


def _in_agreement(
    fit: Fit, request: Request, limits: Uncertainty, p_values: Array
) -> tuple[Uncertainty, Array]:
    level, [ends] = request.tails.sum(), limits.values.copy()
    for k in np.flatnonzero(contradict(ends, fit.quantities.null_values, p_values, level)):
        one = fit.select([fit.layout.labels[k]])
        ends[k], p_values[k], notes = agreed(one, limits.methods[k], ends[k], p_values[k], level)
        warn(list(notes))
    return limits._replace(values=ends[None]), p_values


def _p_values(fit: Fit, request: Request, limits: Uncertainty) -> Array:
    """Each by the method of its interval. One that fails is NaN, with a warning."""
    is_testable = ~np.isnan(nulls := fit.quantities.null_values)
    is_testable &= ~np.isnan(limits.values[0]).any(axis=1) & (fit.diagnoses[0] != Diagnosis.FLAT)
    p_values = np.full(fit.layout.size, np.nan)
    if (by_wald := is_testable & limits.is_by(Method.WALD)).any():
        p_values[by_wald] = wald_p_values(fit.only(by_wald), request)
    is_exact = is_testable & limits.is_by(Method.EXACT) & fit.is_regular_when_identified
    if is_exact.any() and (by_t := is_exact & is_linear(fit)).any():
        p_values[by_t] = t_p_values(fit.only(by_t))
    for k in np.flatnonzero(is_exact & np.isnan(p_values)):
        p_values[k] = p_value_from_theory(fit.select([fit.layout.labels[k]]), nulls[k])
    for method in (Method.PROFILE, Method.ADJUSTED, Method.RSTAR):
        if (at_once := is_testable & limits.is_by(method)).any():
            own = require_adjusted_fit(fit) if method == Method.ADJUSTED else fit
            p_values[at_once] = p_values_at_once(own.only(at_once), method == Method.RSTAR)
    for k in np.flatnonzero(is_testable & ~by_wald & np.isnan(p_values)):
        label = fit.layout.labels[k]
        try:
            p_values[k] = p_value_beside(fit, label, nulls[k], limits.methods[k])
        except FAILURES as error:
            warn([f"{label}: no p-value. {error}"])
    return p_values
