"""Turn what users pass as data into arrays of floats, or say why that cannot be done."""

import datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from pandas.api.types import is_extension_array_dtype, is_hashable

from likelihoodlab.arguments import check_choice
from likelihoodlab.errors import DataError, ModelError

_TIMES = (np.timedelta64, np.datetime64, datetime.timedelta, datetime.date)


def _refuse_datasets(data: Any, argument: str) -> None:
    if isinstance(data, xr.Dataset | xr.DataTree):
        raise DataError(
            f"`{argument}` is a {type(data).__name__}, with the variables {list(data.data_vars)}. "
            f'Pick one, as in `{argument}["name"]`.'
        )


def as_numbers(data: Any, argument: str) -> NDArray[Any]:
    """A new array of doubles, with NaN for each missing value."""
    _refuse_datasets(data, argument)
    data = data.data if isinstance(data, xr.DataArray) else data
    if hasattr(data, "compute"):
        # Converting a Dask array directly would drop the masks of its chunks.
        data = data.compute()
    if isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data)):
        data = [as_numbers(part, argument) for part in data]
    if isinstance(data, np.ma.MaskedArray):
        numbers = as_numbers(data.data, argument)
        return np.where(np.ma.getmaskarray(data), np.nan, numbers)
    try:
        array = np.asarray(data)
    except ValueError:
        raise DataError(f"`{argument}` has rows of different lengths. Give one array.") from None
    if array.dtype.kind in "biuf":
        return array.astype(float)
    objects = np.asarray(data, dtype=object)
    missing = np.asarray(pd.isna(objects))
    # NumPy counts a duration as an integer, and would drop its unit.
    if array.dtype.kind in "mM" or any(isinstance(one, _TIMES) for one in objects[~missing]):
        raise DataError(
            f"`{argument}` holds dates or durations. Divide them by a unit of your choice, "
            'such as `np.timedelta64(1, "D")`.'
        )
    numeric = np.vectorize(lambda one: isinstance(one, Real | Decimal | np.bool_), otypes=[bool])
    refuse(
        ~missing & ~numeric(objects),
        objects,
        argument,
        "text or otherwise not real numbers",
        "Give a list or array of numbers, converting text with `pandas.to_numeric`.",
    )
    return np.where(missing, np.nan, objects).astype(float)


def as_column(data: Any, argument: str) -> NDArray[Any]:
    numbers = as_numbers(data, argument)
    if numbers.ndim == 2 and numbers.shape[1] == 1:
        numbers = numbers[:, 0]
    if numbers.ndim != 1:
        raise DataError(
            f"`{argument}` must be one column of numbers, but has shape {numbers.shape}. Pick a "
            "column. For many series at once, give a DataArray and name its rows with `dim=`."
        )
    return numbers


def refuse(bad: Any, values: Any, argument: str, cause: str, remedy: str) -> None:
    """Raise if any value is bad, counting them and showing the first."""
    if (count := int(np.sum(bad))) == 0:
        return
    first = np.unravel_index(np.argmax(bad), np.shape(bad))
    shown = np.broadcast_to(values, np.shape(bad))[first]
    shown = f"{shown:.15g}" if isinstance(shown, float) else repr(shown)
    position = ", ".join(map(str, first[1:] if np.shape(bad)[:-1] == (1,) else first)) or "0"
    raise DataError(
        f"{count} of the {np.size(bad)} values in `{argument}` {'is' if count == 1 else 'are'} "
        f"{cause}. The first is {shown[:60]}, at position {position}. {remedy}"
    )


def check_missing(values: NDArray[Any], argument: str, nan_policy: str) -> NDArray[Any]:
    """Which values are missing, provided that the policy allows any."""
    check_choice("nan_policy", nan_policy, ["raise", "omit"])
    missing = np.isnan(values)
    if nan_policy == "raise":
        refuse(missing, values, argument, "missing", 'Pass `nan_policy="omit"` to leave them out.')
    return missing


def sampling_weights(given: NDArray[Any], counts: NDArray[Any], nan_policy: str) -> tuple[Any, Any]:
    """Weights scaled to a mean of one in each series, and the counts of rows that have one."""
    given = np.where(counts > 0, given, 0.0)
    given = np.where(check_missing(given, "weights", nan_policy), 0.0, given)
    refuse(np.isinf(given), given, "weights", "infinite", "Correct them.")
    counts = counts * (given != 0)
    total, size = np.sum(counts * given, 1, keepdims=True), counts.sum(axis=1, keepdims=True)
    if np.any((total <= 0) & (size > 0)):
        raise DataError("`weights` must have a positive sum. Check their signs.")
    return given * size / np.where(total > 0, total, 1.0), counts


def split_series(data: Any, dim: str) -> tuple[NDArray[Any], xr.DataArray]:
    """The values over (series, row), and a labelled array that numbers the series."""
    rows_last = with_rows_last(data, dim)
    if not data.size:
        raise DataError(f"`data` is empty, with sizes {dict(data.sizes)}. Check the selection.")
    series = rows_last.isel({dim: 0}, drop=True).drop_attrs(deep=False).rename(None)
    values = as_numbers(rows_last, "data").reshape(series.size, -1)
    return values, series.copy(data=np.arange(series.size).reshape(series.shape))


def with_rows_last(data: Any, dim: str) -> xr.DataArray:
    _refuse_datasets(data, "data")
    if not isinstance(data, xr.DataArray):
        raise DataError(
            f"`dim={dim!r}` needs `data` as an xarray DataArray, not {type(data).__name__}. "
            "Wrap it with `xarray.DataArray(data, dims=...)`."
        )
    if dim not in data.dims:
        raise ModelError(f"`dim={dim!r}` is not a dim of `data`. Choose from {list(data.dims)}.")
    return data.transpose(..., dim)


def as_labels(labels: Any, length: int, argument: str) -> NDArray[Any]:
    """A code from 0 up for the group of each row, and -1 where its label is missing."""
    _refuse_datasets(labels, argument)
    # Read as objects, the labels 1 and "1" stay distinct, and ragged input keeps its length.
    is_mixed = isinstance(labels, list | tuple) or is_extension_array_dtype(labels)
    array = np.asarray(labels, object if is_mixed else None)
    if array.shape == (length, 1):
        array = array[:, 0]
    if array.shape != (length,) or (array.dtype == object and not all(map(is_hashable, array))):
        raise DataError(
            f"`{argument}` must hold one label for each of the {length} rows, such as the name of "
            f"the row's group, and not lists of rows. It has shape {array.shape}."
        )
    masked = np.ma.getmaskarray(labels).ravel() if np.ma.isMaskedArray(labels) else False
    return np.where(masked, -1, pd.factorize(array)[0])
