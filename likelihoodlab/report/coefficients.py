"""The tables of a paper: one row for each quantity, and one for each term of a formula."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError, collected_warnings, warn
from likelihoodlab.estimation.checks import require_maximum, require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.printing import Noted
from likelihoodlab.models import bambi_models
from likelihoodlab.models.formulas import Term
from likelihoodlab.progress import shows_progress
from likelihoodlab.sampling_distributions import chi2_sf
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.hypotheses.likelihood_ratio import METHODS, lr_test, p_value_beside
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.hypotheses.quadratic import wald_test
from likelihoodlab.uncertainty.intervals import limits_of, resolved, tail_areas
from likelihoodlab.uncertainty.profiles.near_quadratic import (
    deviances_at_zero,
    has_one_regular_maximum,
)
from likelihoodlab.uncertainty.regime import takes_wald
from likelihoodlab.uncertainty.reporting import Uncertainty
from likelihoodlab.uncertainty.request import Request
from likelihoodlab.uncertainty.standard_errors import errors_of
from likelihoodlab.uncertainty.wald_intervals import wald_p_values

# What a test raises when it cannot be made, as opposed to a fault in our code.
_FAILURES = (ArithmeticError, ValueError)


@shows_progress("Finding intervals")
def coefficient_table(
    fit: Fit,
    *,
    method: str | None = None,
    ci_prob: float = 0.95,
    var_names: str | Iterable[str] | None = None,
    clusters: Any = None,
) -> pd.DataFrame:
    """Each quantity's estimate, standard error, interval and p-value against zero.

    The p-value comes from the test that agrees with the interval. It is given for the parameters
    that can have either sign. For any other quantity, name a null value in `lr_test`.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    method, ci_prob, var_names, clusters : optional
        As for `interval`. `method="wald"` gives the table of most other software.

    Returns
    -------
    pandas.DataFrame
        One row for each quantity. It prints to the digits that the errors warrant.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> table = ll.coefficient_table(ll.fit(ll.Normal(), [0.5, 1.5, 1.0, 1.4]))
    >>> round(float(table.loc["mu", "p_value"]), 4)
    0.0168
    """
    require_maximum(fit, "`coefficient_table`")
    fit = fit.select(var_names)
    request = resolved(
        fit, Request(tail_areas(ci_prob), method, clusters=clusters, progressbar=True)
    )
    limits, errors = limits_of(fit, request), errors_of(fit, request.covariance, clusters)
    with collected_warnings() as notes:
        p_values = _p_values(fit, request, limits)
    frame = pd.DataFrame(
        {
            "estimate": fit.values[0],
            "se": errors.values[0],
            "lower": limits.values[0, :, 0],
            "upper": limits.values[0, :, 1],
            "p_value": p_values,
            "ci_prob": ci_prob,
            "method": limits.methods,
        },
        pd.Index(fit.layout.labels, name="variable"),
    )
    verdict = [fit.message] * (fit.status != "ok" or fit.integration.is_large)
    notes = [*fit.notes, *verdict, *errors.notes, *limits.notes, *notes]
    return Noted.of(frame, list(dict.fromkeys(notes)))


def _p_values(fit: Fit, request: Request, limits: Uncertainty) -> Array:
    """Against zero, each by the method of its interval. One that fails is NaN, with a warning."""
    is_testable = (fit.limits[:, 0] < 0) & (fit.limits[:, 1] > 0) & ~fit.is_function
    is_testable &= ~np.isnan(limits.values[0]).any(axis=1) & (fit.diagnoses[0] != Diagnosis.FLAT)
    p_values = np.full(fit.layout.size, np.nan)
    if (by_wald := is_testable & np.char.startswith(limits.methods, "wald")).any():
        p_values[by_wald] = wald_p_values(fit.only(by_wald), request)
    # A coordinate is zero just where its parameter is, unless the parameter has bounds.
    by_profile = (
        is_testable & np.equal(limits.methods, "profile") & np.isinf(fit.limits).all(axis=1)
    )
    if by_profile.any() and fit.likelihood.theory.has_one_maximum and has_one_regular_maximum(fit):
        deviances = deviances_at_zero(fit, fit.quantities.coordinate[by_profile])
        p_values[by_profile] = chi2_sf(deviances, 1)
    for k in np.flatnonzero(is_testable & ~by_wald & np.isnan(p_values)):
        label = fit.layout.labels[k]
        try:
            p_values[k] = p_value_beside(fit, label, limits.methods[k])
        except _FAILURES as error:
            warn([f"{label}: no p-value. {error}"])
    return p_values


@shows_progress("Testing")
def term_tests(fit: Fit, *, method: str | None = None, clusters: Any = None) -> pd.DataFrame:
    """Test each term of a formula that no interaction contains, as R's `drop1` does.

    Parameters
    ----------
    fit : Fit
        Of a model object with a formula, or of a Bambi model.
    method : str, optional
        As for `lr_test`, whose default allows for a small sample. "asymptotic" gives R's χ²
        p-values. "wald" is the default with weights, clusters or REML.
    clusters : array-like, optional
        A label for each row.

    Returns
    -------
    pandas.DataFrame
        By `parameter` and `term`: the `statistic`, which is the plain deviance unless the test is
        Wald's, its `df`, the `p_value` and its `method`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> site = {"site": ["a", "a", "b", "b"]}
    >>> fit = ll.fit(ll.Poisson(mu="~ site"), [11, 13, 24, 18], covariates=site)
    >>> round(float(ll.term_tests(fit).loc[("mu", "site"), "statistic"]), 3)
    4.972
    """
    require_maximum(fit, "`term_tests`")
    terms = terms_of(fit)
    if not terms:
        raise ModelError(
            "`term_tests` needs a formula with terms, on a model object or in Bambi. For a PyMC "
            "model, give `lr_test` the coefficients of each term."
        )
    if clusters is not None and method not in (None, "wald"):
        raise ModelError('`clusters` applies only to `method="wald"`. Leave one of them out.')
    if method != "wald":
        check_choice("method", method or "asymptotic", METHODS)
        if method is not None:
            require_true_likelihood(fit, f'`method="{method}"`')

    def test(term: Term) -> HypothesisTest:
        null = dict.fromkeys(term.labels, 0.0)
        by_default = method is None and (clusters is not None or takes_wald(fit.select(null)).all())
        if method == "wald" or by_default:
            return replace(wald_test(fit, null, clusters=clusters), method="wald")
        try:
            return lr_test(fit, null, method=method)
        except _FAILURES as error:
            warn([f"{term.name}: no test. {error}"])
            return HypothesisTest(term.name, np.nan, np.nan, len(term.labels), method or "")

    outer = [
        a
        for a in terms
        if not any(a.parameter == b.parameter and a.factors < b.factors for b in terms)
    ]
    with collected_warnings() as notes:
        tests = [test(term) for term in outer]
    columns = ["statistic", "df", "p_value", "mc_error", "method"]
    index = pd.MultiIndex.from_tuples([term[:2] for term in outer], names=["parameter", "term"])
    return Noted.of(pd.DataFrame(map(vars, tests), index)[columns], list(dict.fromkeys(notes)))


def terms_of(fit: Fit) -> list[Term]:
    if (bambi := fit.quantities.origin.bambi) is not None:
        return list(bambi_models.terms_of(bambi, lambda name: fit.select(name).layout.labels))
    predictors = getattr(fit.likelihood.model, "predictors", {})
    return [term for one in predictors.values() for term in one.terms]
