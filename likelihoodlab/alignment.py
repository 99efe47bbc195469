"""Pair a user's arrays by their labels. Arrays that have no labels are paired by position."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.errors import DataError


def labels_of(array: Any, dim: str | None = None) -> pd.Index | None:
    """The labels of the rows: a pandas index, or the coord of `dim` or else of the first dim."""
    if isinstance(array, pd.Series | pd.DataFrame):
        return array.index
    if isinstance(array, xr.DataArray) and array.ndim:
        return array.indexes.get(dim if dim in array.dims else array.dims[0])
    return None


def common_labels(data: Any, others: Mapping[str, Any], dim: str | None = None) -> pd.Index | None:
    """The labels of the data's rows. Unlabelled data take those on which all `others` agree."""
    if (labels := labels_of(data, dim)) is not None or dim is not None:
        return labels
    found = {name: own for name, one in others.items() if (own := labels_of(one)) is not None}
    first = next(iter(found), None)
    for name, own in found.items():
        if first is not None and not own.equals(found[first]):
            raise DataError(
                f"`{first}` and `{name}` have different labels, and `data` has none to say which "
                "order is meant. Give `data` as a Series with their labels."
            )
    return None if first is None else found[first]


def in_order(array: Any, labels: pd.Index | None, argument: str) -> Any:
    """The array with its rows in the order of `labels`, if both it and they exist."""
    own = labels_of(array)
    if own is None or labels is None:
        return array
    order = _positions(own, labels, argument)
    return array[order] if isinstance(array, xr.DataArray) else array.iloc[order]


def like(array: Any, data: xr.DataArray, dim: str, argument: str) -> Any:
    """A DataArray broadcast to the dims and coords of `data`, or a column in the order of `dim`."""
    if not isinstance(array, xr.DataArray):
        return in_order(array, labels_of(data, dim), argument)
    axes = {name: data.indexes.get(name, size) for name, size in data.sizes.items()}
    return along(array, axes, argument).broadcast_like(data).transpose(*data.dims)


def on_axes(array: Any, axes: Mapping[str, Any], argument: str) -> Any:
    """The values of one variable of a model, whose dims map to their labels or their lengths."""
    names = list(axes)
    if isinstance(array, pd.Series | pd.DataFrame) and 0 < array.ndim <= len(names):
        names = names[-array.ndim :]
        indexes = zip(names, array.axes, strict=True)
        coords = {k: (k, index.to_flat_index()) for k, index in indexes if is_label(index, axes[k])}
        array = xr.DataArray(array.to_numpy(), coords, names)
    if not isinstance(array, xr.DataArray):
        return array
    array = along(array, axes, argument)
    absent = [name for name in axes if name not in array.dims]
    return array.expand_dims(absent).transpose(*axes).values


def is_label(index: pd.Index | None, coord: Any) -> bool:
    """Whether an index is to be matched with a model's coord.

    PyMC takes pandas objects by position. So the row numbers that pandas supplies by default count
    as labels only where the coord holds those same numbers.
    """
    if index is None or not isinstance(coord, pd.Index):
        return False
    return not index.equals(pd.RangeIndex(len(index))) or bool(np.all(index.isin(coord)))


def along(array: xr.DataArray, axes: Mapping[Any, Any], argument: str) -> xr.DataArray:
    for name, size in array.sizes.items():
        if name not in axes:
            raise DataError(
                f"`{argument}` has the dim {name!r}, which is not among {list(axes)}. Rename it."
            )
        wanted = axes[name]
        if isinstance(wanted, pd.Index) and name in array.indexes:
            array = array.isel({name: _positions(array.indexes[name], wanted, argument)})
        elif size != (length := len(wanted) if isinstance(wanted, pd.Index) else wanted):
            raise DataError(f"`{argument}` has {size} values along {name!r}. Give {length}.")
    # The labels now agree, and any other coords could only conflict with those of the data.
    return xr.DataArray(array.variable)


def _positions(own: pd.Index, wanted: pd.Index, argument: str) -> Any:
    """Where each wanted label stands among an array's own."""
    if own.equals(wanted):
        return slice(None)
    remedy = f"Give it the same labels, or pass `{argument}` as a plain array to pair by position."
    if not (own.is_unique and wanted.is_unique):
        raise DataError(f"`{argument}` cannot be matched by label, as labels repeat. {remedy}")
    order = own.to_flat_index().get_indexer(wanted.to_flat_index())
    if (absent := wanted[order < 0]).size:
        raise DataError(
            f"`{argument}` lacks {absent.size} of the {wanted.size} labels that it must match, "
            f"such as {absent.tolist()[0]!r}. {remedy}"
        )
    if len(own) > len(wanted):
        raise DataError(
            f"`{argument}` has {len(own)} labels where there should be {len(wanted)}, among them "
            f"{own.delete(order).tolist()[0]!r}. {remedy}"
        )
    return order
