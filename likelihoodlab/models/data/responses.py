"""Take the response, and any parameters that are given by row, from the columns of a table."""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.inputs import as_column, refuse
from likelihoodlab.models.data.covariates import as_frame, has_row_labels, require_columns
from likelihoodlab.models.data.observations import Intervals
from likelihoodlab.models.family import Family
from likelihoodlab.models.formulas.links import Formula


class FromTable(NamedTuple):
    """The arguments of a fit, with the response apart from its covariates."""

    model: Family
    data: Any
    covariates: Any
    # The column that holds each parameter which was given by its name.
    columns: dict[str, str]


def from_table(model: Family, data: Any, covariates: Any, nan_policy: str) -> FromTable:
    texts = model.formulas
    responses = list(dict.fromkeys(k.partition("~")[0].strip() for k in texts.values() if "~" in k))
    responses = [text for text in responses if text]
    if len(responses) > 1:
        raise ModelError(f"The formulas have the responses {responses}. Name one, in any of them.")
    if responses:
        if covariates is not None or not _is_table(data):
            raise DataError(
                f"The formula names its response, {responses[0]!r}, so `data` must be the whole "
                "table, as in `ll.fit(model, frame)`. To give the response apart from "
                "`covariates=`, begin the formula with its ~."
            )
        covariates = as_frame(data, "data")
        data = _response(responses[0], covariates)
    elif texts and covariates is None and _is_table(data) and as_frame(data, "data").shape[1] > 1:
        name, text = next(((k, v) for k, v in texts.items() if "~" in v), (model.free[-1], "~ 1"))
        raise DataError(
            "`data` is a table, but no formula says which column is the response. Write "
            f'`{name}="y {text.strip()}"`, or pass the response as `data` and the table as '
            "`covariates=`."
        )
    columns = {name: text for name, text in texts.items() if "~" not in text}
    values = {name: _right_side(text) for name, text in texts.items() if "~" in text}
    frame = as_frame(covariates, "covariates") if columns and covariates is not None else {}
    for name, column in columns.items():
        if column not in frame:
            formula = f' A formula has a ~, as in `{name}="y ~ {column}"`.'
            raise ModelError(
                f"`{name}={column!r}` names a column, but the table has none of that name. Add it, "
                f"and give the table as `data`.{formula * (not model.ranges[name].whole)}"
            )
        given = frame[column]
        if responses and (is_missing := given.isna()).any() and not is_missing.all():
            if nan_policy != "omit":
                remedy = 'Pass `nan_policy="omit"` to leave those rows out.'
                raise DataError(f"The column {column!r} has missing values. {remedy}")
            given, data = given.fillna(given.dropna().iloc[0]), _masked(data, is_missing)
        given = given if has_row_labels(covariates) else given.to_numpy()
        values[name] = model.ranges[name].check(name, given)
    has_formula = len(columns) < len(texts) or not texts
    return FromTable(model.at(**values), data, covariates if has_formula else None, columns)


def _masked(response: Any, is_missing: pd.Series) -> Any:
    if isinstance(response, Intervals):
        return Intervals(response.lower.mask(is_missing), response.upper.mask(is_missing))
    return response.mask(is_missing)


def _is_table(data: Any) -> bool:
    is_column = isinstance(data, pd.Series | xr.DataArray) or not hasattr(data, "columns")
    return isinstance(data, Mapping) or not is_column


def _right_side(text: str) -> str:
    formula, link = text[text.index("~") :], getattr(text, "link", None)
    return Formula(formula, link=link) if link else formula


def _response(text: str, frame: pd.DataFrame) -> pd.Series | Intervals:
    if text.strip("`") in frame:
        return frame[text.strip("`")]
    from likelihoodlab.models.formulas.design_matrices import syntax_of

    try:
        tree, aliases = syntax_of(text)
    except SyntaxError:
        raise ModelError(
            f"The response {text!r} cannot be read. Put a name with spaces between backticks."
        ) from None
    called, arguments = (
        getattr(getattr(tree.body, "func", None), "id", None),
        getattr(tree.body, "args", []),
    )
    if called == "cbind":
        raise ModelError(
            "The response is R's `cbind(successes, failures)`. Name a column of trials in its "
            'place, as in `ll.Binomial(k="trials", p="successes ~ x")`.'
        )
    if called != "Surv":
        return _evaluated(tree.body, aliases, frame).rename(text)
    if len(arguments) != 2 or getattr(tree.body, "keywords", None):
        raise ModelError(
            "`Surv` takes a time and an event, as in `Surv(days, died) ~ x`. For late entry, add "
            "`truncation=(entry, None)`, and for other censoring give the data as `ll.Intervals`."
        )
    time, event = (_evaluated(node, aliases, frame) for node in arguments)
    is_missing, name = time.isna() | event.isna(), ast.unparse(arguments[1])
    if not (is_missing | event.isin([0, 1])).all():
        raise DataError(
            f"The event {name!r} must be 1 or true where it happened, and else 0 or false. Write a "
            f"comparison, as in `Surv(time, {name} == {event.dropna().tolist()[-1]!r})`."
        )
    lower = pd.Series(as_column(time, "data"), frame.index, name=time.name).mask(is_missing)
    return Intervals(lower, lower.mask(~is_missing & event.isin([0]), np.inf))


@np.errstate(all="ignore")
def _evaluated(node: ast.expr, aliases: Mapping[str, str], frame: pd.DataFrame) -> pd.Series:
    """An expression of the columns, which is missing just where one of them is."""
    from likelihoodlab.models.formulas.design_matrices import FUNCTIONS

    called = [one.func for one in ast.walk(node) if isinstance(one, ast.Call)]
    used = [one.id for one in ast.walk(node) if isinstance(one, ast.Name) and one not in called]
    names = {k: aliases.get(k, k) for k in used if k in frame or k not in FUNCTIONS}
    require_columns(names.values(), frame.columns, "data")
    if isinstance(node, ast.Name):
        return frame[names[node.id]]
    text, own = ast.unparse(node), frame[list(dict.fromkeys(names.values()))]
    # Powers of integers overflow silently.
    own = own.astype(dict.fromkeys(own.select_dtypes("integer"), float))
    try:
        values = eval(text, FUNCTIONS | {k: own[column] for k, column in names.items()})
        values = pd.Series(as_column(np.asarray(values), "data"), frame.index, name=text)
    except (ArithmeticError, AttributeError, NameError, TypeError, ValueError) as error:
        raise DataError(f"The response {text!r} cannot be worked out: {error}") from None
    is_missing = own.isna().any(axis=1)
    is_bad = ~(np.isfinite(values) | is_missing)
    remedy = "Correct those rows, or change the transform."
    refuse(is_bad.to_numpy(), values.to_numpy(), "data", f"not finite in {text!r}", remedy)
    return values.mask(is_missing)


def column_of(data: Any) -> pd.Series:
    return as_frame(data.to_frame() if hasattr(data, "to_frame") else {"y": data}, "data").iloc[
        :, 0
    ]


def is_text(column: pd.Series) -> bool:
    is_factor = isinstance(column.dtype, pd.CategoricalDtype)
    return pd.api.types.infer_dtype(column.cat.categories if is_factor else column) == "string"


def codes_like(data: Any, factor: pd.Categorical) -> Any:
    """The codes of the data's categories, under the labels of its rows."""
    codes = np.where(factor.codes < 0, np.nan, factor.codes)
    if isinstance(data, pd.Series):
        return pd.Series(codes, data.index, name=data.name)
    return data.copy(data=codes) if isinstance(data, xr.DataArray) else codes
