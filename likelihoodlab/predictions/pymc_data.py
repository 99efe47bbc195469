"""Which arrays of a PyMC or Bambi model are covariates, and what takes their place at new rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.variable import TensorConstant

from likelihoodlab.alignment import on_axes
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.inputs import as_numbers, refuse
from likelihoodlab.likelihood.graphs import (
    dependants,
    distribution_name,
    evaluate,
    scalar_op,
    snapshot,
    sources_of,
)
from likelihoodlab.models.adapters import bambi_models, bambi_rows
from likelihoodlab.models.data.covariates import as_frame, require_columns
from likelihoodlab.predictions.rows import require_complete

# The name under which a function gets the probabilities of a categorical response.
PROBABILITY = "probability"


class Covariates(NamedTuple):
    """Arrays by the variable that holds them, each with the rows first."""

    frame: pd.DataFrame
    fitted: dict[Variable, Array]
    new: dict[Variable, Array]
    # Whether the new rows say which groups they are in.
    has_groups: bool
    # The indices of groups that were not given, and were filled in.
    filled: list[Variable]
    group_columns: list[str]


def of_bambi(fit: Fit, new_data: Any, groups: str | None) -> Covariates:
    origin = fit.quantities.origin
    model, (common, factors) = origin.bambi, bambi_rows.variables(origin.bambi)
    frame = bambi_models.fitted_rows(model) if new_data is None else as_frame(new_data, "new_data")
    has_groups = groups == "known" or (groups is None and any(k in frame for k in factors))
    needed = list(dict.fromkeys(common + factors * has_groups))
    require_columns(needed, frame.columns, "new_data")
    require_complete(shown := frame[needed])
    group_columns = [name for name in factors if name not in common]
    # Any known group will do for a prediction that does not use its effect.
    stand_ins = {} if has_groups else bambi_models.fitted_rows(model)[factors].iloc[0].to_dict()
    if new_data is None:
        return Covariates(shown, {}, {}, has_groups, [], group_columns)
    bambi_rows.require_rows_apart(model)
    pairs = bambi_rows.arrays_at(model, frame, frame.assign(**stand_ins))
    fitted: dict[Variable, Array] = {}
    new: dict[Variable, Array] = {}
    outputs = [*origin.source.observed, *origin.source.deterministics]
    for leaf in (leaf for leaf in graph_inputs(outputs) if isinstance(leaf, TensorConstant)):
        for old, array in (pair for pair in pairs if np.array_equal(pair[0], leaf.data)):
            if leaf in new and not np.array_equal(new[leaf], array):
                raise DataError("Two columns that were equal in the fit differ in `new_data`.")
            fitted[leaf], new[leaf] = np.asarray(old), np.asarray(array)
    return Covariates(shown, fitted, new, has_groups, [], group_columns)


def levels_of(fit: Fit) -> list[Any]:
    """Those of a model's one observed variable, if it is categorical."""
    origin = fit.quantities.origin
    if (
        len(observed := origin.source.observed) != 1
        or distribution_name(observed[0]) != "categorical"
    ):
        return []
    if origin.bambi is not None:
        return list(bambi_models.response_of(origin.bambi).levels)
    [draw] = (one.draw for one in fit.likelihood.graph.observed)
    [p] = evaluate([draw.owner.op.dist_params(draw.owner)[0].shape], fit.likelihood.graph.example)
    return list(range(p[-1]))


def level_probabilities(
    bambi: Any, observed: Sequence[Variable], wanted: Collection[str]
) -> dict[str, list[Variable]]:
    """Bambi reports each level's probability under a name that its graph gives to their sums."""
    if len(observed) != 1 or distribution_name(rv := observed[0]) != "categorical":
        return {}
    names = [PROBABILITY]
    if bambi is not None:
        parent = bambi.family.likelihood.parent
        names.append(bambi_models.components_of(bambi)[parent].alias or parent)
    return {name: list(rv.owner.op.dist_params(rv.owner)) for name in names if name in wanted}


def of_pymc(
    fit: Fit, new_data: Any, groups: str | None, outputs: Sequence[Variable], length: int = 0
) -> Covariates:
    """`length` is that of the arrays by row, if it is not the number of independent rows."""
    source, rows = fit.quantities.origin.source, fit.likelihood.rows.data_rows.groups
    model, lengths = source.variables, {length} if length else {group.length for group in rows}
    latent = [model[name] for name in fit.latent]
    used = set(ancestors(outputs, blockers=source.free))
    by_row = {
        k: v
        for k, v in source.data.items()
        if model[k] in used and len(np.atleast_1d(v)) in lengths and np.ndim(v)
    }
    for name in source.data.keys() - by_row.keys() if new_data is not None else ():
        if (
            name in new_data
            and model[name] in used
            and not np.array_equiv(np.asarray(new_data[name]), source.data[name])
        ):
            raise DataError(
                f"`new_data` changes {name!r}, which is not a covariate because the model has no "
                "value of it for each row. Give it one in the model, or leave it out."
            )
    indices = _indices(outputs, source.free)
    of_groups = [k for k in by_row if indices.get(model[k], set()) & dependants(outputs, latent)]
    given, labels = (by_row, None) if new_data is None else _arrays(fit, new_data, by_row)
    has_groups = groups == "known" or (groups is None and all(k in given for k in of_groups))
    absent = [] if has_groups else [name for name in of_groups if name not in given]
    require_columns([name for name in by_row if name not in absent], given, "new_data")
    sizes = {name: len(array) for name, array in given.items() if name in by_row}
    if len(set(sizes.values())) > 1:
        raise DataError(f"The arrays of `new_data` must have one length, but have {sizes}.")
    count = len(labels) if labels is not None else max(sizes.values(), default=min(lengths))
    new = {k: np.repeat(by_row[k][:1], count, axis=0) if k in absent else given[k] for k in by_row}
    for name in (name for name in by_row if model[name] in indices):
        is_bad = (new[name] != np.round(new[name])) | (new[name] < 0)
        refuse(
            is_bad, new[name], f"new_data[{name!r}]", "not the position of a level", "Correct it."
        )
    frame = pd.DataFrame(
        {k: v for k, v in new.items() if v.ndim == 1 and k not in absent}, range(count)
    )
    for name, array in new.items():
        if array.ndim == 2 and (columns := _columns_of(fit, name)):
            frame = frame.assign(**dict(zip(map(str, columns), array.T, strict=True)))
    return Covariates(
        frame if labels is None else frame.set_axis(labels),
        {model[name]: array for name, array in by_row.items()},
        {model[k]: v.astype(by_row[k].dtype) if model[k] in indices else v for k, v in new.items()},
        has_groups,
        [model[name] for name in absent],
        of_groups,
    )


def _indices(outputs: Sequence[Variable], free: list[Variable]) -> dict[Variable, set[Variable]]:
    """The variables that serve as an index, each with the arrays that it picks from."""
    found: dict[Variable, set[Variable]] = {}
    for node in (v.owner for v in ancestors(outputs, blockers=free) if v.owner):
        if type(node.op).__name__.startswith("AdvancedSubtensor"):
            for index in graph_inputs(node.inputs[1:]):
                found.setdefault(index, set()).add(node.inputs[0])
    return found


def codings(fit: Fit) -> Iterator[tuple[set[str], Array]]:
    """Each index or test of equality made of `pm.Data` alone: their names, and its value."""
    source = fit.quantities.origin.source
    outputs = [*source.observed, *source.deterministics]
    unknown = dependants(outputs, [*source.free, *source.observed])
    data = {source.variables[name]: name for name in source.data}
    for variable in (v for v in ancestors(outputs, blockers=source.free) if v.owner):
        coders = [variable] if isinstance(scalar_op(variable), ps.EQ | ps.NEQ) else []
        if type(variable.owner.op).__name__.startswith("AdvancedSubtensor"):
            coders = variable.owner.inputs[1:]
        for coder in (one for one in coders if one not in unknown):
            if names := {data[one] for one in sources_of(coder, data)}:
                yield names, evaluate(snapshot([coder], source.leaves), {})[0]


def _columns_of(fit: Fit, name: str) -> list[Any]:
    graph = fit.likelihood.graph
    dims = graph.dims.get(name, ())[1:]
    return list(graph.coords.get(dims[0] or "", ())) if len(dims) == 1 else []


def _arrays(fit: Fit, new_data: Any, by_row: Mapping[str, Array]) -> tuple[dict[str, Array], Any]:
    """The new value of each `pm.Data`. A frame gives a matrix the columns that its coord names."""
    graph, labels = fit.likelihood.graph, None
    if not isinstance(new_data, dict | xr.Dataset):
        new_data = as_frame(new_data, "new_data")
        labels = new_data.index
    found = {}
    for name, old in by_row.items():
        dims, argument = graph.dims.get(name, ())[1:], f"new_data[{name!r}]"
        columns = _columns_of(fit, name)
        if name not in new_data and not (columns and labels is not None):
            continue
        if name not in new_data:
            require_columns(columns, new_data.columns, "new_data")
        value = new_data[name if name in new_data else columns]
        if columns and isinstance(value, pd.DataFrame | xr.DataArray):
            rows = value.dims[0] if isinstance(value, xr.DataArray) else "row"
            value = on_axes(
                value, {str(rows): len(value), str(dims[0]): pd.Index(columns)}, argument
            )
        found[name] = array = np.atleast_1d(as_numbers(value, argument))
        refuse(~np.isfinite(array), array, argument, "missing or infinite", "Correct them.")
        if array.shape[1:] != old.shape[1:]:
            raise DataError(f"`{argument}` must have rows of shape {old.shape[1:]}, as in the fit.")
    return found, labels
