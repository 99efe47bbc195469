"""Which covariates a model codes by their levels, as its design or its graph tells."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.models.adapters import bambi_models
from likelihoodlab.models.formulas.predictor import variables_of
from likelihoodlab.predictions import pymc_data

# A number with more distinct values than this has no levels of its own.
MOST_LEVELS = 12

# The covariates from which a factor is made, and its codes with an entry for each fitted row.
_Coding = tuple[set[str], Array]


def levels_of_factors(fit: Fit, frame: pd.DataFrame) -> dict[str, pd.Series | None]:
    """For each column of the fitted rows that makes a factor, one value for each level.

    A factor such as `C(age > 50)` takes many values to one level, and a middling one stands for
    them. It is None where the levels depend on two columns, and this one has too many values.
    """
    codings = [(names, codes) for names, codes in _codings(fit, frame) if len(codes) == len(frame)]
    found: dict[str, pd.Series | None] = {}
    for name in frame:
        column, own = frame[name], [coding for coding in codings if name in coding[0]]
        distinct = column.drop_duplicates().sort_values()
        if column.dtype.kind not in "iuf":
            found[name] = distinct
        elif any(len(names) > 1 for names, _ in own):
            found[name] = distinct if len(distinct) <= MOST_LEVELS else None
        elif own:
            codes = np.hstack([np.reshape(codes, (len(frame), -1)) for _, codes in own])
            cells = column.groupby(np.unique(codes, axis=0, return_inverse=True)[1].ravel())
            found[name] = cells.agg(_nearest_to_mean).astype(column.dtype).sort_values()
    return found


def _nearest_to_mean(values: pd.Series) -> float:
    return values.iloc[np.argmin(np.abs(values - values.mean()))]


def _codings(fit: Fit, frame: pd.DataFrame) -> Iterator[_Coding]:
    if (bambi := fit.quantities.origin.bambi) is not None:
        components = bambi_models.components_of(bambi).values()
        terms = (term.term for one in components for term in one.common_terms.values())
        for part in (part for term in terms for part in term.components):
            if part.kind == "categoric":
                yield set(part.var_names) & set(frame), np.asarray(part.value)
    elif fit.likelihood.model is None:
        yield from ((names, np.atleast_1d(codes)) for names, codes in pymc_data.codings(fit))
    else:
        yield from _of_formulas(fit, frame)


def _of_formulas(fit: Fit, frame: pd.DataFrame) -> Iterator[_Coding]:
    for name, predictor in getattr(fit.likelihood.model, "predictors", {}).items():
        from formulaic import SimpleFormula
        from formulaic.parser.types import Term

        from likelihoodlab.models.formulas.design_matrices import design_matrix

        factors = {one.expr: one for term in predictor.spec.terms for one in term.factors}
        for factor in (factors[expression] for expression in predictor.factors):
            # A column that is a factor as it stands is known by its type.
            if factor.eval_method.value == "python":
                alone, rows = SimpleFormula([Term([factor])]), frame.reset_index(drop=True)
                codes = np.asarray(design_matrix(name, alone, rows, "covariates"), float)
                yield set(variables_of(name, f"~ {{{factor.expr}}}", frame.columns)), codes
