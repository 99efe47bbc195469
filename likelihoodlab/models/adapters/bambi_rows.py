"""The arrays that a Bambi model would hold at new rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.models.adapters.bambi_models import components_of, fitted_rows, response_of
from likelihoodlab.models.formulas.predictor import agrees_row_by_row

# Those of formulae's functions that keep no state and treat each row by itself.
_ROW_WISE = ("C", "I", "S", "T", "offset")


def variables(model: Any) -> tuple[list[str], list[str]]:
    """The columns that predict, and those that name groups."""
    common: set[str] = set()
    groups: set[str] = set()
    for component in components_of(model).values():
        design = component.design
        for term in design.common.terms.values() if design.common else ():
            common |= term.var_names
        for term in design.group.terms.values() if design.group else ():
            common, groups = common | term.expr.var_names, groups | term.factor.var_names
    columns = list(model.data.columns)
    return [c for c in columns if c in common], [c for c in columns if c in groups]


def arrays_at(model: Any, frame: pd.DataFrame, groups: pd.DataFrame) -> list[tuple[Array, Array]]:
    """Each array that Bambi built into the graph, with the one that takes its place at new rows."""
    common, factors = variables(model)
    for name in (name for name in common if not pd.api.types.is_numeric_dtype(model.data[name])):
        _require_known(name, frame[name], fitted_rows(model)[name])
    pairs = []
    for component in components_of(model).values():
        if terms := list(component.common_terms.values()):
            old, new = [term.data for term in terms], [_evaluated(term, frame) for term in terms]
            pairs.append((np.column_stack(old), np.column_stack(new)))
        offsets = component.offset_terms.values()
        pairs += [(np.ravel(term.data), np.ravel(_evaluated(term, frame))) for term in offsets]
        for term in component.group_specific_terms.values():
            for name in term.term.factor.var_names & set(factors):
                _require_known(name, groups[name], fitted_rows(model)[name])
            index = np.argmax(term.term.factor.eval_new_data(groups), axis=1)
            predictor = np.asarray(term.term.expr.eval_new_data(frame))
            shape = (len(frame), *np.shape(term.predictor)[1:])
            pairs += [(term.group_index, index), (term.predictor, predictor.reshape(shape))]
    if model.family.name == "categorical":
        # Bambi pads the predictor with a column of zeros for the reference level.
        count = len(fitted_rows(model))
        pairs += [(np.full((count, 1), k), np.full((len(frame), 1), k)) for k in (0.0, 1.0)]
    return pairs + list(_trials(model, frame))


def _evaluated(term: Any, frame: pd.DataFrame) -> Any:
    try:
        return term.term.eval_new_data(frame)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"Bambi cannot work its formula out from `new_data`. {error}") from None


def _require_known(name: str, new: pd.Series, old: pd.Series) -> None:
    if (unseen := new[~new.isin(old)]).size:
        raise DataError(
            f"`new_data[{name!r}]` has the level {unseen.tolist()[0]!r}, which the model was not "
            'fitted to. Correct it, or for a new group pass `groups="average"` or `"typical"`.'
        )


def _trials(model: Any, frame: pd.DataFrame) -> Iterator[tuple[Array, Array]]:
    """A binomial response's trials, from their column. Without it, a row is a single trial."""
    [component] = response_of(model).term.components
    if component.kind == "proportion":
        trials = component.call.kwargs.get("trials") or component.call.args[1]
        names = _names_in(trials) & set(model.data.columns)
        new = trials.eval(frame, component.env) if names <= set(frame.columns) else 1
        yield np.asarray(response_of(model).data)[:, 1], np.broadcast_to(new, len(frame))


def _names_in(node: Any) -> set[str]:
    """The variables in formulae's tree of a call."""
    return (
        {node.name}
        if hasattr(node, "name")
        else set().union(*map(_names_in, getattr(node, "args", ())))
    )


def require_rows_apart(model: Any) -> None:
    """Refuse a transform that would take its mean or range from the new rows."""
    frame = fitted_rows(model)
    for part in _calls(model):
        if _is_row_wise(part.call, part.env, frame.columns):
            continue
        columns = frame[[name for name in frame if name in part.var_names]]
        if not agrees_row_by_row(part.eval_new_data, columns, np.asarray(part.value)):
            raise ModelError(
                f"The term `{part.name}` cannot be used at new rows, because a row's value depends "
                "on the other rows. Use `center(x)`, `scale(x)` or a fixed number, as in "
                "`I(year - 1980)`."
            )


def _calls(model: Any) -> list[Any]:
    """The factors of the formula's terms that call a function."""
    terms: list[Any] = []
    for design in (component.design for component in components_of(model).values()):
        terms += design.common.terms.values() if design.common else []
        for term in design.group.terms.values() if design.group else ():
            terms += [term.expr, term.factor]
    parts = (part for term in terms for part in getattr(term, "components", ()))
    return [part for part in parts if hasattr(part, "call")]


def _is_row_wise(node: Any, environment: Any, columns: pd.Index) -> bool:
    """Whether formulae's tree of a call proves that each row's value depends on that row alone."""
    from formulae.terms.call_resolver import LazyCall, LazyVariable, get_function_from_module

    if isinstance(node, LazyVariable):
        return node.name in columns or not np.ndim(environment.namespace[node.name])
    if isinstance(node, LazyCall):
        if node.stateful_transform:
            # Its options, such as knots, are used only for the rows that were fitted.
            return _is_row_wise(node.args[0], environment, columns)
        is_ufunc = isinstance(get_function_from_module(node.callee, environment), np.ufunc)
        has_level = node.callee in ("B", "binary") and len(node.args) + len(node.kwargs) > 1
        if not (is_ufunc or has_level or node.callee in _ROW_WISE):
            return False
    return all(_is_row_wise(part, environment, columns) for part in getattr(node, "args", ()))
