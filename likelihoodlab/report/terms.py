"""`term_tests`: one test for each term of a formula."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.arguments import check_choice
from likelihoodlab.errors import ModelError, collected_warnings, warn
from likelihoodlab.estimation.checks import require_maximum, require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.printing import Noted
from likelihoodlab.models.adapters import bambi_models
from likelihoodlab.models.formulas.predictor import Term
from likelihoodlab.models.formulas.regression import design_name
from likelihoodlab.models.likelihoods.family_data import data_of
from likelihoodlab.progress import shows_progress
from likelihoodlab.report import term_contrasts
from likelihoodlab.uncertainty.delta_method import asymptotic_covariance
from likelihoodlab.uncertainty.hypotheses.likelihood_ratio import METHODS, lr_test
from likelihoodlab.uncertainty.hypotheses.null import Null
from likelihoodlab.uncertainty.hypotheses.outcome import FAILURES, HypothesisTest
from likelihoodlab.uncertainty.hypotheses.quadratic import wald_test
from likelihoodlab.uncertainty.linear_model import residual_freedom
from likelihoodlab.uncertainty.regime import takes_wald


@shows_progress("Testing")
def term_tests(
    fit: Fit, *, type: int | None = None, method: str | None = None, clusters: Any = None
) -> pd.DataFrame:
    """Test the terms of a formula: by default those that no interaction contains, as in `drop1`.

    Parameters
    ----------
    fit : Fit
        Of a model object with a formula, or of a Bambi model.
    type : {2, 3}, optional
        Test the other terms too. Type 2 supposes that the interactions which contain a term are
        absent. Type 3 keeps them, and tests the term's average over the levels of the other
        factors, with any numbers at zero. Neither depends on which level is the reference.
    method : str, optional
        As for `lr_test`, whose default allows for a small sample. "asymptotic" gives R's χ²
        p-values. "wald" is the default with weights, clusters or REML.
    clusters : array-like, optional
        A label for each row.

    Returns
    -------
    pandas.DataFrame
        By `parameter` and `term`: the `statistic`, its `df`, the `p_value` and its `method`. The
        statistic is the plain deviance, or Wald's χ². After REML it is F, and `denominator_df`
        holds the degrees of freedom of `wald_test`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> site = {"site": ["a", "a", "b", "b"]}
    >>> fit = ll.fit(ll.Poisson(mu="~ site"), [11, 13, 24, 18], covariates=site)
    >>> round(float(ll.term_tests(fit).loc[("mu", "site"), "statistic"]), 3)
    4.972
    """
    require_maximum(fit, "`term_tests`")
    if type not in (None, 2, 3):
        raise ModelError(f"`type` must be 2 or 3, or be left out, and not {type!r}.")
    if not (terms := terms_of(fit)):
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
    tester, tests = _Tester(fit, terms, method, clusters), {}
    inner = [term for term in terms if tester.containing(term)]
    for term in inner if type == 3 else ():
        term_contrasts.require_type_3(tester.beside(term))
    with collected_warnings() as notes:
        for term in terms:
            if type or term not in inner:
                tests[term.parameter, term.name] = tester.test(
                    term, type if term in inner else None
                )
    index = pd.MultiIndex.from_tuples(tests, names=["parameter", "term"])
    frame = pd.DataFrame(map(vars, tests.values()), index)
    columns = ["statistic", "df", "p_value", "mc_error", "method"]
    if fit.criterion.is_restricted and frame["denominator_df"].notna().any():
        frame["statistic"] /= frame["df"].where(frame["denominator_df"].notna(), 1)
        columns.insert(2, "denominator_df")
    return Noted.of(frame[columns], list(dict.fromkeys(notes)))


def terms_of(fit: Fit) -> list[Term]:
    if (bambi := fit.quantities.origin.bambi) is not None:
        return list(bambi_models.terms_of(bambi, lambda name: fit.select(name).layout.labels))
    if not (predictors := getattr(fit.likelihood.model, "predictors", {})):
        return []
    table = data_of(fit.likelihood).table
    designs = {k: table.by_row[design_name(k)][0, table.weights[0] > 0] for k in predictors}
    return [term for name, one in predictors.items() for term in one.terms(designs[name])]


def _zeros(*terms: Term) -> dict[str, float]:
    return {label: 0.0 for term in terms for label in term.labels}


@dataclass(frozen=True)
class _Tester:
    fit: Fit
    terms: list[Term]
    method: str | None
    clusters: Any

    def beside(self, term: Term) -> list[Term]:
        return [other for other in self.terms if other.parameter == term.parameter]

    def containing(self, term: Term) -> list[Term]:
        return [other for other in self.beside(term) if term.factors < other.factors]

    def test(self, term: Term, kind: int | None) -> HypothesisTest:
        """`kind` is the type of the test, if an interaction contains the term."""
        fit, null = self.fit, _zeros(term)
        by_default = self.clusters is not None or takes_wald(fit.select(null)).all()
        by_wald = self.method == "wald" or (self.method is None and by_default)
        try:
            # In a normal linear model, a difference of deviances is that of a linear hypothesis.
            if kind == 2 and not by_wald and residual_freedom(fit) is None:
                return self._by_two_deviances(term)
            if kind:
                fit = term_contrasts.holding(fit, term.name, self._contrast(term, kind))
                null = dict.fromkeys(fit.layout.shapes, 0.0)
            if by_wald:
                return replace(wald_test(fit, null, clusters=self.clusters), method="wald")
            return lr_test(fit, null, method=self.method)
        except FAILURES as error:
            warn([f"{term.name}: no test. {error}"])
            return HypothesisTest(term.name, np.nan, np.nan, len(term.labels), self.method or "")

    def _contrast(self, term: Term, kind: int) -> pd.DataFrame:
        if kind == 3:
            return term_contrasts.of_type_3(term, self.beside(term))
        labels = [*_zeros(term, *self.containing(term))]
        if self.fit.criterion.is_restricted:
            # The hypothesis then depends on the design alone, as it does in lmerTest.
            return term_contrasts.of_type_2(
                term, term_contrasts.design_factor(self.beside(term)).loc[labels]
            )
        [factor] = asymptotic_covariance(self.fit.select(labels), None, self.clusters).factor
        return term_contrasts.of_type_2(term, pd.DataFrame(factor, labels))

    def _by_two_deviances(self, term: Term) -> HypothesisTest:
        if self.method not in (None, "asymptotic"):
            raise ModelError(f'`method="{self.method}"` needs a fit without its interactions.')
        others = self.containing(term)
        larger, smaller = (Null(self.fit, _zeros(*some)) for some in (others, [term, *others]))
        deviance = max(2 * (larger.of_the_data().value - smaller.of_the_data().value), 0.0)
        return HypothesisTest.asymptotic(term.name, deviance, smaller.df - larger.df)
