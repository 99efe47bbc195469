"""Read a Bambi model. Bambi is optional, and is never imported here."""

import ast
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.traversal import graph_inputs

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError, silence
from likelihoodlab.models.formulas import Term

ROW_DIM = "__obs__"


def is_bambi(model: Any) -> bool:
    return any(kind.__module__ == "bambi.models" for kind in type(model).__mro__)


def rebuilt(model: Any) -> Any:
    """A built copy whose PyMC variables are the ones that Bambi reports.

    Bambi samples a centred intercept and scaled group effects, and converts them afterwards.
    """
    if _response(model).is_weighted:
        raise ModelError(
            "Bambi's `weighted(...)` would be taken for a true likelihood, which makes the errors "
            "wrong. Leave it out of the formula, and pass `weights=` to `ll.fit`."
        )
    other = copy(model)
    other.center_predictors = other.noncentered = False
    with silence():
        other.build()
    return other


def roles(model: pm.Model) -> dict[str, Any]:
    """Group effects and the weights of a Gaussian process are latent, and nothing else is."""
    found: dict[str, list[str]] = {"latent": [], "parameters": []}
    for rv in model.free_RVs:
        dims = model.named_vars_to_dims.get(rv.name, ())
        is_latent = any(str(dim).endswith(("__factor_dim", "_weights_dim")) for dim in dims)
        found["latent" if is_latent else "parameters"].append(rv.name)
    return found


def refuse_centred(model: pm.Model) -> None:
    """The PyMC model inside a Bambi model has an intercept that is not the one Bambi reports."""
    if ROW_DIM not in model.coords or not any("Intercept" in rv.name for rv in model.free_RVs):
        return
    for leaf in graph_inputs(model.observed_RVs):
        data = np.asarray(getattr(leaf, "data", 0))
        is_design = data.ndim == 2 and len(data) == len(model.coords[ROW_DIM])
        if is_design and np.all(abs(data.mean(axis=0)) <= tol.SAME_VALUE * abs(data).max(axis=0)):
            raise ModelError(
                "This is the PyMC model inside a Bambi model, whose intercept belongs to centred "
                "predictors. Pass the Bambi model itself to `ll.fit`."
            )


def _components(model: Any) -> dict[str, Any]:
    # Bambi's releases for PyMC 5 and 6 name this differently.
    is_new = hasattr(type(model), "conditional_parameters")
    return model.conditional_parameters if is_new else model.distributional_components


def _response(model: Any) -> Any:
    is_new = hasattr(type(model), "response_term")
    return model.response_term if is_new else model.response_component.term


def fitted_rows(model: Any) -> pd.DataFrame:
    """The data, less any rows that Bambi dropped for a missing value."""
    used = {name for part in _components(model).values() for name in part.design.model.var_names}
    return model.data.dropna(subset=[name for name in model.data if name in used])


def terms_of(model: Any, labels_of: Any) -> Iterator[Term]:
    for name, component in _components(model).items():
        for term in component.common_terms.values():
            factors = frozenset(part.name for part in term.term.components)
            yield Term(name, term.term.name, factors, labels_of(term.alias or term.name))


def variables(model: Any) -> tuple[list[str], list[str]]:
    """The columns that predict, and those that name groups."""
    common: set[str] = set()
    groups: set[str] = set()
    for component in _components(model).values():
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
    for component in _components(model).values():
        design = component.design
        if design.common:
            new = _evaluated(design.common, frame)
            terms = [term.term.name for term in component.common_terms.values()]
            if terms:
                old = np.column_stack([design.common[name] for name in terms])
                pairs.append((old, np.column_stack([new[name] for name in terms])))
            offsets = (term.term.name for term in component.offset_terms.values())
            pairs += [(design.common[k].ravel(), new[k].ravel()) for k in offsets]
        for term in component.group_specific_terms.values():
            for name in term.term.factor.var_names & set(factors):
                _require_known(name, groups[name], fitted_rows(model)[name])
            index = np.argmax(term.term.factor.eval_new_data(groups), axis=1)
            predictor = np.asarray(term.term.expr.eval_new_data(frame))
            shape = (len(frame), *np.shape(term.predictor)[1:])
            pairs += [(term.group_index, index), (term.predictor, predictor.reshape(shape))]
    return pairs + list(_trials(model, frame))


def _evaluated(design: Any, frame: pd.DataFrame) -> Any:
    try:
        return design.evaluate_new_data(frame)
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
    if model.family.likelihood.name in ("Binomial", "BetaBinomial", "ZeroInflatedBinomial"):
        call: Any = ast.parse(model.formula.main.partition("~")[0].strip(), mode="eval").body
        trials = call.args[1] if len(call.args) > 1 else call.keywords[-1].value
        names = {node.id for node in ast.walk(trials) if isinstance(node, ast.Name)}
        new = frame.eval(ast.unparse(trials)) if names <= set(frame.columns) else 1
        yield np.asarray(_response(model).data)[:, 1], np.broadcast_to(new, len(frame))
