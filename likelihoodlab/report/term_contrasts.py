"""The linear hypotheses of types 2 and 3, for a term that an interaction contains.

A hypothesis is a matrix with a column for each coefficient that it uses, by label.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd

from likelihoodlab.arrays import Array, square_root_of
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.functions import Computed
from likelihoodlab.models.formulas.predictor import Term


def _design(columns: Sequence[Array], has_intercept: bool) -> Array:
    return np.hstack([*columns, np.ones((len(columns[0]), int(has_intercept)))])


def _inverse(design: Array) -> Array:
    """The matrix that takes values for the rows to their least-squares coefficients."""
    sizes = np.linalg.norm(design, axis=0)
    if not sizes.all() or np.linalg.matrix_rank(design / sizes) < len(sizes):
        raise ModelError(
            "The design has an empty cell or a redundant column, which leaves it open."
        )
    return np.asarray(np.linalg.pinv(design / sizes) / sizes[:, None])


def design_factor(terms: Sequence[Term]) -> pd.DataFrame:
    """F such that F Fᵀ is the covariance of the coefficients under ordinary least squares."""
    labels = [label for term in terms for label in term.labels]
    design = _design([term.columns for term in terms], terms[0].has_intercept)
    return pd.DataFrame(square_root_of(_inverse(design))[: len(labels)], labels)


def of_type_2(term: Term, factor: pd.DataFrame) -> pd.DataFrame:
    """The term's coefficients as they would be without the others, whose covariance is F Fᵀ."""
    own, others = factor.loc[term.labels].to_numpy(), factor.drop(term.labels).to_numpy()
    regression = (_inverse(others.T) @ own.T).T
    return pd.DataFrame(np.hstack([np.eye(len(own)), -regression]), columns=factor.index)


def require_type_3(terms: Sequence[Term]) -> None:
    present = {term.factors for term in terms}
    lower = (
        frozenset(some)
        for term in terms
        for k in range(1, len(term.factors))
        for some in combinations(term.factors, k)
    )
    is_plain = all(term.columns.shape[1] == len(term.labels) for term in terms)
    if not (is_plain and terms[0].has_intercept and present.issuperset(lower)):
        raise ModelError(
            "`type=3` needs a formula with an intercept, and with every term that an interaction "
            "contains, as in `~ a * b`. Add those, or use `type=2`."
        )


def of_type_3(term: Term, terms: Sequence[Term]) -> pd.DataFrame:
    """The term's coefficients as they would be if each factor's effects summed to zero."""
    centred = {
        min(one.factors): one.columns - one.is_factor * np.unique(one.columns, axis=0).mean(axis=0)
        for one in terms
        if len(one.factors) == 1
    }

    def crossed(a: Array, b: Array) -> Array:
        return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)

    ordered = [term, *(one for one in terms if one is not term)]
    recoded = [reduce(crossed, (centred[name] for name in sorted(one.factors))) for one in ordered]
    contained = [one for one in ordered if term.factors <= one.factors]
    rows = _inverse(_design(recoded, has_intercept=True))[: len(term.labels)]
    labels = [label for one in contained for label in one.labels]
    return pd.DataFrame(rows @ np.hstack([one.columns for one in contained]), columns=labels)


def holding(fit: Fit, name: str, hypothesis: pd.DataFrame) -> Fit:
    """The fit with the left side of the hypothesis as its one quantity."""
    name = f"contrast of {name}"
    return fit.adding({name: _Combination(fit, hypothesis)}).select([name])


class _Combination(Computed):
    def __init__(self, fit: Fit, hypothesis: pd.DataFrame) -> None:
        entries = fit.select(list(hypothesis)).quantities.entries
        self._entries = [entries.get(label, (label, 0)) for label in hypothesis]
        self._matrix, self.shape = hypothesis.to_numpy(), (len(hypothesis),)
        self.arguments = tuple(dict.fromkeys(name for name, _ in self._entries))

    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        given = np.array([values[name].reshape(count, -1)[:, k] for name, k in self._entries])
        return np.asarray((self._matrix @ given).T)
