"""The tables of a paper: one row for each quantity, and one for each term of a formula."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.errors import ModelError, collected_warnings
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.printing import Noted
from likelihoodlab.models import bambi_models
from likelihoodlab.models.formulas import Term
from likelihoodlab.progress import shows_progress
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.hypotheses.likelihood_ratio import lr_test
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.hypotheses.quadratic import wald_test
from likelihoodlab.uncertainty.information import INFORMATIONS
from likelihoodlab.uncertainty.intervals import limits_of, tail_areas
from likelihoodlab.uncertainty.request import Request
from likelihoodlab.uncertainty.standard_errors import errors_of

# The test that agrees with each kind of interval from the likelihood.
_TESTS = {"profile": "asymptotic", "calibrated": "bootstrap"}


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
    if method is None and clusters is None and fit.likelihood.objective.effects is not None:
        # A restricted likelihood cannot test a fixed effect.
        method = "wald"
    limits = limits_of(
        fit, Request(tail_areas(ci_prob), method, clusters=clusters, progressbar=True)
    )
    covariance = method if method in INFORMATIONS else None
    errors, labels = errors_of(fit, covariance, clusters), fit.layout.labels
    is_testable = (
        (fit.limits[:, 0] < 0) & (fit.limits[:, 1] > 0) & ~np.isnan(limits.values[0]).any(1)
    )
    is_testable &= ~fit.is_function & (fit.diagnoses[0] != Diagnosis.FLAT)
    p_values = np.full(len(labels), np.nan)
    with collected_warnings() as notes:
        for k in np.flatnonzero(is_testable):
            null, own = {labels[k]: 0.0}, limits.methods[k]
            if own.startswith("wald"):
                p_values[k] = wald_test(fit, null, covariance=covariance, clusters=clusters).p_value
            else:
                p_values[k] = lr_test(fit, null, method=method and _TESTS.get(own, own)).p_value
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
        pd.Index(labels, name="variable"),
    )
    verdict = [fit.message] * (fit.status != "ok" or fit.integration.is_large)
    return Noted.of(frame, list(dict.fromkeys(verdict + errors.notes + limits.notes + notes)))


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
    terms, objective = terms_of(fit), fit.likelihood.objective
    if not terms:
        raise ModelError(
            "`term_tests` needs a formula with terms, on a model object or in Bambi. For a PyMC "
            "model, give `lr_test` the coefficients of each term."
        )
    if clusters is not None and method not in (None, "wald"):
        raise ModelError('`clusters` applies only to `method="wald"`. Leave one of them out.')
    needs_wald = (
        clusters is not None or objective.graph.is_weighted or objective.effects is not None
    )
    is_wald = method == "wald" or (method is None and needs_wald)

    def test(term: Term) -> HypothesisTest:
        null = dict.fromkeys(term.labels, 0.0)
        if is_wald:
            return replace(wald_test(fit, null, clusters=clusters), method="wald")
        return lr_test(fit, null, method=method)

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
