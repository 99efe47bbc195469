"""Read the covariates of a model object's formulas, and line them up with its data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.alignment import along, common_labels, in_order, labels_of, like
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.inputs import refuse, with_rows_last
from likelihoodlab.models.data.data_input import COLUMN, as_rows, read_bounds, require_counts
from likelihoodlab.models.data.observations import Intervals
from likelihoodlab.models.family import Family
from likelihoodlab.models.formulas.effect_terms import split_formula
from likelihoodlab.models.formulas.predictor import (
    Predictor,
    all_variables_of,
    learns_from_rows,
    variables_of,
)
from likelihoodlab.models.formulas.random_effects import RandomEffects, groupings_of
from likelihoodlab.models.formulas.regression import Regression, design_name


class Covariates(NamedTuple):
    model: Family
    # Over (row, column), or a DataArray for many series. A row that lacks a covariate is NaN.
    designs: dict[str, Any]
    # For a single series, the columns that the formulas use.
    frame: pd.DataFrame | None


def as_frame(table: Any, argument: str) -> pd.DataFrame:
    """A copy, in which numbers are floats or integers whatever container they came in."""
    if isinstance(table, xr.Dataset) and len(table.dims) == 1:
        table = table.to_dataframe().assign(**{str(dim): table[dim].values for dim in table.dims})
    elif isinstance(table, pd.Series) and table.name is not None:
        table = table.to_frame()
    elif isinstance(table, Mapping):
        table = _of_columns(table, argument)
    elif hasattr(table, "to_pandas") and not isinstance(table, xr.DataArray | xr.Dataset):
        table = _of_arrow(table)
    if not isinstance(table, pd.DataFrame):
        raise DataError(
            f"`{argument}` must be a DataFrame or a dict of columns, not {type(table).__name__}."
        )
    if (repeated := table.columns[table.columns.duplicated()]).size:
        raise DataError(f"`{argument}` has two columns named {repeated[0]!r}. Rename one.")
    return pd.DataFrame({k: _plain(column) for k, column in table.items()}, index=table.index)


def has_row_labels(table: Any) -> bool:
    """Whether its rows came with labels. Those of a polars or Arrow table have only positions."""
    if isinstance(table, xr.Dataset):
        return bool(table.indexes)
    columns = table.values() if isinstance(table, Mapping) else [table]
    return any(labels_of(column) is not None for column in columns)


def _of_arrow(table: Any) -> Any:
    # Integers with missing values would otherwise become floats, which merges long identifiers.
    is_arrow = hasattr(table, "__arrow_c_stream__")
    frame = table.to_pandas(integer_object_nulls=True) if is_arrow else table.to_pandas()
    for name in frame.select_dtypes("category") if isinstance(frame, pd.DataFrame) else ():
        frame[name] = _in_sorted_order(frame[name].array)
    return frame


def _in_sorted_order(factor: pd.Categorical) -> pd.Categorical:
    """Arrow lists levels as they first appear, so the rows' order would pick the reference."""
    return factor if factor.ordered else factor.reorder_categories(factor.categories.sort_values())


def _of_columns(columns: Mapping[Any, Any], argument: str) -> pd.DataFrame:
    labels = next((own for own in map(labels_of, columns.values()) if own is not None), None)
    ordered = {k: in_order(v, labels, f"{argument}[{k!r}]") for k, v in columns.items()}
    arrays = {k: v.array if isinstance(v, pd.Series) else v for k, v in ordered.items()}
    arrays = {k: v.values if isinstance(v, xr.DataArray) else v for k, v in arrays.items()}
    try:
        is_one_row = not any(map(np.ndim, arrays.values()))
        return pd.DataFrame(arrays, index=[0] if is_one_row else labels)
    except ValueError as error:
        raise DataError(f"`{argument}` must hold columns of one length. {error}.") from None


def _plain(column: pd.Series) -> Any:
    """Numbers that are held as objects would otherwise be taken for the levels of a factor."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    if hasattr(getattr(column.dtype, "pyarrow_dtype", None), "index_type"):
        return _in_sorted_order(column.array.__arrow_array__().to_pandas().array)
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("integer", "boolean"):
        return _whole_numbers(column, kind)
    is_number = kind in ("floating", "mixed-integer-float", "decimal")
    if kind == "string":
        return column.to_numpy(object, na_value=None)
    return column.to_numpy(float, na_value=np.nan) if is_number else column.array


def _whole_numbers(column: pd.Series, kind: str) -> Any:
    """In the first type that holds them exactly, with any missing ones masked."""
    if column.dtype in (bool, "int64"):
        return column.to_numpy()
    values = column.to_numpy(object, na_value=None)
    known = values[column.notna().to_numpy()]
    least, most = min(known, default=0), max(known, default=0)
    if kind == "boolean" or -(2**63) <= least <= most < 2**63:
        array = pd.array(values, "boolean" if kind == "boolean" else "Int64")
    elif 0 <= least <= most < 2**64:
        array = pd.array(values, "UInt64")
    else:
        # Only an identifier is so long, and as text it is a factor.
        return np.where(column.isna(), None, values.astype(str))
    return array if len(known) < len(array) else array.to_numpy(array.dtype.numpy_dtype)


def require_columns(names: Any, available: Any, argument: str) -> None:
    if absent := [name for name in names if name not in available]:
        raise DataError(
            f"`{argument}` has no column {absent[0]!r}, which the model needs. It has "
            f"{list(available)[:20]}."
        )


def with_covariates(
    model: Family, data: Any, covariates: Any, dim: str | None, nan_policy: str, counts: Any = None
) -> Covariates:
    """The regression that a model's formulas make of it. A model with none stays as it is."""
    if not model.formulas:
        if covariates is not None:
            example = f'll.{model.name}({(model.free or ["..."])[0]}="~ x")'
            raise ModelError(f"`covariates` needs a model with a formula, such as `{example}`.")
        return Covariates(model, {}, None)
    labelled = data.lower if isinstance(data, Intervals) else data
    is_used: Any = True
    if dim is None:
        [lower], _, keeps_order = read_bounds(data, None)
        if not keeps_order:
            raise DataError(
                "`covariates` has a value for each row, but `CensoredData` has sorted the rows by "
                "kind. Give the data as `ll.Intervals(lower, upper)`, which keeps their order."
            )
        frame = _by_row(model, labelled, covariates, len(lower))
        template = None
        is_used = ~np.isnan(lower)
    else:
        frame, template = _on_grid(model, with_rows_last(labelled, dim), covariates)
    is_complete = frame.notna().all(axis=1).to_numpy()
    for name, column in frame.items() if nan_policy == "raise" else ():
        remedy = 'Pass `nan_policy="omit"` to leave those rows out.'
        refuse(column.isna().to_numpy(), np.nan, f"covariates[{name!r}]", "missing", remedy)
    if not (kept := is_complete & is_used).any():
        raise DataError("No row has both a value in `data` and all of its `covariates`.")
    predictors, designs, effects = {}, {}, {}
    for name, formula in model.formulas.items():
        _refuse_dates(name, formula, frame)
        given = name, formula, model.ranges[name], frame, kept
        if counts is not None and learns_from_rows(name, formula, frame.columns):
            labels = common_labels(
                labelled, {"covariates": frame} if has_row_labels(covariates) else {}, dim
            )
            repeats = _repeats(counts, labels, template, len(frame))
            predictors[name], rows = Predictor.of_repeated_rows(*given, repeats)
        else:
            predictors[name], rows = Predictor.of(*given)
        design: Any = np.full((len(frame), rows.shape[1]), np.nan)
        design[kept] = rows
        if template is not None:
            design = xr.DataArray(
                design.reshape(*template.shape, -1), dims=(*template.dims, COLUMN)
            )
        designs[design_name(name)] = design
        if split_formula(name, formula)[1]:
            if dim is not None:
                raise ModelError("Random effects do not apply to many series. Leave `dim` out.")
            effects[name] = RandomEffects(
                name, groupings_of(name, formula, model.ranges[name], frame[kept])
            )
    regression = Regression(model, predictors, {}, effects)
    return Covariates(regression, designs, frame if dim is None else None)


def _repeats(counts: Any, labels: pd.Index | None, template: Any, length: int) -> Array:
    """The count of each row of the covariates. With many series, `template` has their dims."""
    if template is not None and isinstance(counts, xr.DataArray):
        if not set(counts.dims) <= set(template.dims):
            raise ModelError(
                "`counts` differ between series that share a formula, so its transforms would too. "
                "Give them fixed numbers, as in `I((x - 50) / 10)`."
            )
        counts = like(counts, template, "", "counts").values.ravel()
    elif template is not None:
        counts = as_rows(in_order(counts, labels, "counts"), "counts", None, template.shape[-1])
        counts = np.broadcast_to(counts[0], template.shape).ravel()
    [found] = as_rows(in_order(counts, labels, "counts"), "counts", None, length)
    require_counts(found)
    return found.astype(int)


def _needed(model: Family, available: Any) -> list[str]:
    each = (all_variables_of(name, formula, available) for name, formula in model.formulas.items())
    names = list(dict.fromkeys(name for some in each for name in some))
    require_columns(names, available, "covariates")
    return names


def _by_row(model: Family, data: Any, covariates: Any, length: int) -> pd.DataFrame:
    if covariates is None:
        has_coords = isinstance(data, xr.DataArray) and data.indexes
        if not has_coords:
            for name, formula in model.formulas.items():
                if names := all_variables_of(name, formula, []):
                    raise DataError(
                        f"The formula for `{name}` uses {names[0]!r}, but there is no table to "
                        f'take it from. Pass one as `covariates=`, or write `{name}="y '
                        f'{formula.strip()}"` '
                        "and pass the table as `data`."
                    )
            return pd.DataFrame(index=range(length))
        covariates = data.coords.to_dataset()
    frame = as_frame(covariates, "covariates")
    frame = frame[_needed(model, frame.columns)]
    if has_row_labels(covariates):
        frame = in_order(frame, common_labels(data, {"covariates": frame}), "covariates")
    if len(frame) != length:
        raise DataError(
            f"`covariates` has {len(frame)} rows, but `data` has {length}. Give one for each."
        )
    return frame.set_axis(labels_of(data)) if labels_of(data) is not None else frame


def _on_grid(model: Family, data: xr.DataArray, covariates: Any) -> tuple[pd.DataFrame, Any]:
    """The covariates with one row for each point of the dims that they have, and those dims."""
    dim, given = str(data.dims[-1]), {} if covariates is None else covariates
    if isinstance(given, xr.DataArray | pd.Series) and given.name is not None:
        given = {given.name: given}
    if not isinstance(given, Mapping | pd.DataFrame):
        raise DataError("With `dim=`, `covariates` must be a Dataset, a DataFrame or a dict.")
    available = {**data.coords, **{name: given[name] for name in given}}
    axes = {name: data.indexes.get(name, size) for name, size in data.sizes.items()}
    arrays = {}
    for name in _needed(model, available):
        argument, array = f"covariates[{name!r}]", available[name]
        if not isinstance(array, xr.DataArray):
            array = xr.DataArray(
                np.asarray(in_order(array, labels_of(data, dim), argument)), dims=dim
            )
        arrays[name] = along(array, axes, argument)
    dims = [d for d in data.dims if d == dim or any(d in array.dims for array in arrays.values())]
    template = xr.DataArray(np.zeros([data.sizes[d] for d in dims], bool), dims=dims)
    template = template.assign_coords({d: data.indexes[d] for d in dims if d in data.indexes})
    columns = {
        k: a.broadcast_like(template).transpose(*dims).values.ravel() for k, a in arrays.items()
    }
    return as_frame(pd.DataFrame(columns, index=range(template.size)), "covariates"), template


def _refuse_dates(name: str, formula: str, frame: pd.DataFrame) -> None:
    parts = [formula, *(term.effects for term in split_formula(name, formula)[1])]
    for column in (k for part in parts for k in variables_of(name, part, frame.columns)):
        kind = pd.api.types.infer_dtype(frame[column])
        if kind.startswith(("date", "time", "period")) and f"{column}.dt." not in formula:
            raise ModelError(
                f"The formula for `{name}` uses {column!r}, which holds dates or durations. Give "
                f"it numbers in a unit of your choice, such as `I({column}.dt.year)`."
            )
