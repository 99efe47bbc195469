"""Read the covariates of a model object's formulas, and line them up with its data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.alignment import along, common_labels, in_order, labels_of
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.inputs import refuse, with_rows_last
from likelihoodlab.models.data_input import COLUMN, read_bounds
from likelihoodlab.models.family import Family
from likelihoodlab.models.formulas import Predictor, variables_of
from likelihoodlab.models.observations import Intervals
from likelihoodlab.models.regression import Regression, design_name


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
        table = table.to_pandas()
    if not isinstance(table, pd.DataFrame):
        raise DataError(
            f"`{argument}` must be a DataFrame or a dict of columns, not {type(table).__name__}."
        )
    if (repeated := table.columns[table.columns.duplicated()]).size:
        raise DataError(f"`{argument}` has two columns named {repeated[0]!r}. Rename one.")
    return pd.DataFrame({k: _plain(column) for k, column in table.items()}, index=table.index)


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
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("integer", "boolean") and not column.isna().any():
        return column.to_numpy("int64" if kind == "integer" else bool)
    is_number = kind in ("integer", "boolean", "floating", "mixed-integer-float", "decimal")
    if kind == "string":
        return column.to_numpy(object, na_value=None)
    return column.to_numpy(float, na_value=np.nan) if is_number else column.array


def require_columns(names: Any, available: Any, argument: str) -> None:
    if absent := [name for name in names if name not in available]:
        raise DataError(
            f"`{argument}` has no column {absent[0]!r}, which the model needs. It has "
            f"{list(available)[:20]}."
        )


def with_covariates(
    model: Family, data: Any, covariates: Any, dim: str | None, nan_policy: str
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
        frame, template, is_used = (
            _by_row(model, labelled, covariates, len(lower)),
            None,
            ~np.isnan(lower),
        )
    else:
        frame, template = _on_grid(model, with_rows_last(labelled, dim), covariates)
    is_complete = frame.notna().all(axis=1).to_numpy()
    for name, column in frame.items() if nan_policy == "raise" else ():
        remedy = 'Pass `nan_policy="omit"` to leave those rows out.'
        refuse(column.isna().to_numpy(), np.nan, f"covariates[{name!r}]", "missing", remedy)
    if not (kept := is_complete & is_used).any():
        raise DataError("No row has both a value in `data` and all of its `covariates`.")
    complete = frame[kept].reset_index(drop=True)
    for name in complete.select_dtypes("category"):
        complete[name] = complete[name].cat.remove_unused_categories()
    predictors, designs = {}, {}
    for name, formula in model.formulas.items():
        _refuse_dates(name, formula, complete)
        predictors[name] = one = Predictor.of(name, formula, model.ranges[name], complete)
        design: Any = np.full((len(frame), len(one.centre)), np.nan)
        design[kept] = one.design(complete)
        if template is not None:
            design = xr.DataArray(
                design.reshape(*template.shape, -1), dims=(*template.dims, COLUMN)
            )
        designs[design_name(name)] = design
    return Covariates(Regression(model, predictors, {}), designs, frame if dim is None else None)


def _needed(model: Family, available: Any) -> list[str]:
    each = (variables_of(name, formula, available) for name, formula in model.formulas.items())
    names = list(dict.fromkeys(name for some in each for name in some))
    require_columns(names, available, "covariates")
    return names


def _by_row(model: Family, data: Any, covariates: Any, length: int) -> pd.DataFrame:
    if covariates is None:
        has_coords = isinstance(data, xr.DataArray) and data.indexes
        if not has_coords:
            return pd.DataFrame(columns=_needed(model, []), index=range(length))
        covariates = data.coords.to_dataset()
    frame = as_frame(covariates, "covariates")
    frame = frame[_needed(model, frame.columns)]
    # A dict of plain columns has no labels, and is paired by position.
    is_plain = isinstance(covariates, dict) and all(
        labels_of(v) is None for v in covariates.values()
    )
    if not is_plain:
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
    columns = {
        k: a.broadcast_like(template).transpose(*dims).values.ravel() for k, a in arrays.items()
    }
    return as_frame(pd.DataFrame(columns, index=range(template.size)), "covariates"), template


def _refuse_dates(name: str, formula: str, frame: pd.DataFrame) -> None:
    for column in variables_of(name, formula, frame.columns):
        kind = pd.api.types.infer_dtype(frame[column])
        if kind.startswith(("date", "time", "period")) and f"{column}.dt." not in formula:
            raise ModelError(
                f"The formula for `{name}` uses {column!r}, which holds dates or durations. Give "
                f"it numbers in a unit of your choice, such as `I({column}.dt.year)`."
            )
