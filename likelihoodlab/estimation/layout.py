"""The labels of a result: how named arrays are laid end to end in one vector of entries."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.alignment import on_axes
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError

_MOST_SHOWN = 4


@dataclass(frozen=True, eq=False)
class Layout:
    shapes: dict[str, tuple[int, ...]]
    # Dims and coords may be given for more names than are in use, or for fewer.
    dims: Mapping[str, tuple[str | None, ...]] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)
    # A number for each series, under the dims and coords that tell them apart, if there are any.
    series: xr.DataArray = field(default_factory=lambda: xr.DataArray(0))
    # The labels of the data's rows, if they came with any.
    rows: pd.Index | None = None
    # For a dim that runs over new rows, their covariates. For a variable, what it stands for.
    covariates: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    descriptions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: xr.Dataset, series: Iterable[str] = ()) -> "Layout":
        """The layout of a dataset in which every variable begins with the `series` dims."""
        series = list(series)
        dims = {str(k): tuple(map(str, v.dims[len(series) :])) for k, v in dataset.items()}
        shapes = {name: dataset[name].shape[len(series) :] for name in dims}
        own = {dim for some in dims.values() for dim in some}
        coords = {dim: dataset[dim].values for dim in own}
        template = xr.DataArray(np.zeros([dataset.sizes[dim] for dim in series]), dims=series)
        outer = {k: v for k, v in dataset.coords.items() if set(v.dims) <= set(series)}
        return cls(shapes, dims, coords, template.assign_coords(outer))

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = [0, *accumulate(int(np.prod(shape)) for shape in self.shapes.values())]
        return {name: slice(ends[i], ends[i + 1]) for i, name in enumerate(self.shapes)}

    @property
    def size(self) -> int:
        return sum(part.stop - part.start for part in self.slices.values())

    def with_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> "Layout":
        return replace(self, shapes=dict(shapes))

    def adding(self, name: str, shape: tuple[int, ...], axes: Mapping[Any, Any] | None) -> "Layout":
        """With one more variable. A dim that has other labels here gets a name of its own."""
        dims, coords = [], dict(self.coords)
        for dim, labels in (axes or {}).items():
            is_same = dim in self.coords and np.array_equal(plain_labels(self.coords[dim]), labels)
            is_other = dim in self.coords and not is_same
            dims.append(
                None if labels is None or "_dim_" in dim else f"{name}_{dim}" if is_other else dim
            )
            coords |= {dims[-1]: labels} if dims[-1] else {}
        shapes = {**self.shapes, name: shape}
        return replace(self, shapes=shapes, dims={**self.dims, name: tuple(dims)}, coords=coords)

    def axes(self, name: str, shape: tuple[int, ...] | None = None) -> dict[str, Any]:
        """The labels along each dim of one variable."""
        shape = self.shapes[name] if shape is None else shape
        given = (*self.dims.get(name, ()), *[None] * len(shape))
        dims = [d if d and d not in given[:i] else f"{name}_dim_{i}" for i, d in enumerate(given)]
        return {
            dim: _labels(self.coords.get(dim), length)
            for dim, length in zip(dims, shape, strict=False)
        }

    def aligned(self, name: str, value: Any, argument: str) -> Any:
        """A user's values for one variable, put in the order of its dims and coords."""
        axes = {
            dim: pd.Index(labels) if dim in self.coords else len(labels)
            for dim, labels in self.axes(name).items()
        }
        return on_axes(value, axes, f"{argument}[{name!r}]")

    def labels_of(self, name: str, shape: tuple[int, ...] | None = None) -> list[str]:
        """A name for each entry of one variable, such as `beta[age]`."""
        axes = [self._described(*pair) for pair in self.axes(name, shape).items()]
        return [f"{name}[{', '.join(map(str, at))}]" if at else name for at in product(*axes)]

    def _described(self, dim: str, labels: Any) -> Any:
        """A new row goes by its label and its first few covariates."""
        return self._descriptions.get(dim, labels)

    @cached_property
    def _descriptions(self) -> dict[str, list[str]]:
        def text(column: pd.Series) -> list[str]:
            form = "{}={:.6g}" if column.dtype.kind == "f" else "{}={}"
            return [form.format(column.name, value) for value in column]

        found = {}
        for dim, frame in self.covariates.items():
            rows = zip(*(text(frame[name]) for name in frame.columns[:_MOST_SHOWN]), strict=True)
            # Each entry needs a name of its own, so a label that is repeated gets its position.
            labels = [
                str(k) if frame.index.is_unique else f"{k} (row {i})"
                for i, k in enumerate(frame.index)
            ]
            described = [f"{k}: {', '.join(row)}" for k, row in zip(labels, rows, strict=False)]
            found[dim] = described or labels
        return found

    @cached_property
    def labels(self) -> list[str]:
        return [label for name in self.shapes for label in self.labels_of(name)]

    @cached_property
    def names(self) -> list[str]:
        """Those of the variables and of their dims."""
        return [*self.shapes, *{dim for name in self.shapes for dim in self.axes(name)}]

    def require_one_series(self, action: str) -> None:
        if self.series.ndim:
            raise ModelError(f"{action} needs a single data set. Select one, and leave out `dim=`.")

    def require_unused(self, names: Iterable[str]) -> None:
        """A result's own names must differ from each other, and from those of the series."""
        taken = {*self.series.dims, *self.series.coords}
        for name in names:
            if name in taken:
                raise ModelError(
                    f"This result needs the name {name!r}, which a dim, coord or variable of the "
                    "data or the model already has. Rename that one."
                )
            taken.add(name)

    def per_series(self, values: Array) -> Any:
        """One value for each series: a plain scalar for a single data set."""
        if not self.series.ndim:
            return np.asarray(values).item(0)
        return self.series.copy(data=np.reshape(values, self.series.shape))

    def dataset(
        self,
        entries: Array,
        *,
        before: Mapping[str, Any] | None = None,
        after: Mapping[str, Any] | None = None,
        **attrs: Any,
    ) -> xr.Dataset:
        """Label an array over (*before, series, entry, *after)."""
        before, after = dict(before or {}), dict(after or {})
        self.require_unused([*before, *after, *self.names])
        coords: dict[Any, Any] = {**before, **after}
        coords.update(self.series.coords)
        variables = {}
        for name, part in self.slices.items():
            own = self.axes(name)
            values = entries.take(np.r_[part], axis=-1 - len(after))
            shape = (*map(len, before.values()), *self.series.shape, *self.shapes[name])
            dims = (*before, *self.series.dims, *own, *after)
            about = {"description": self.descriptions[name]} if name in self.descriptions else {}
            variables[name] = dims, values.reshape((*shape, *map(len, after.values()))), about
            coords |= own
        for dim in self.covariates.keys() & coords.keys():
            columns = self.covariates[dim].items()
            free = ((k, v) for k, v in columns if k not in coords and k not in variables)
            coords |= {name: (dim, plain_labels(column.to_numpy())) for name, column in free}
        return xr.Dataset(variables, coords, attrs)

    def labelling(self, arrays: Mapping[str, Array], dims: Mapping[str, Any]) -> xr.Dataset:
        """Label other arrays over (series, ...) with the same series and coords."""
        # The observations are called "y", and so is a dim of many a grid.
        taken = {*self.series.dims, *self.series.coords}
        names = {name: f"{name}_" if name in taken else name for name in arrays}
        shapes = {names[name]: array.shape[1:] for name, array in arrays.items()}
        layout = replace(self, shapes=shapes, dims={names.get(k, k): v for k, v in dims.items()})
        flat = (
            np.broadcast_to(a.reshape(len(a), -1), (self.series.size, a[0].size))
            for a in arrays.values()
        )
        return layout.dataset(np.hstack([np.zeros((self.series.size, 0)), *flat]))

    def entries(self, dataset: xr.Dataset, *, before: int = 0, after: int = 0) -> Array:
        """The inverse of `dataset`, given how many dims stand before and after."""
        parts = []
        for name in self.shapes:
            values = dataset[name].values
            outer = (
                *values.shape[:before],
                self.series.size,
                -1,
                *values.shape[values.ndim - after :],
            )
            parts.append(values.reshape(outer))
        return np.concatenate(parts, axis=before + 1)


def _labels(given: Any, length: int) -> Any:
    if given is None or len(given) != length:
        return np.arange(length)
    return plain_labels(given)


def plain_labels(given: Any) -> Array:
    """Only numbers, text and plain times can be saved, so tuples and periods become text."""
    if isinstance(given, np.ndarray) and given.dtype != object:
        return given
    labels = pd.Index(list(given), tupleize_cols=False).to_numpy()
    # The dates of climate models are objects with a calendar, which xarray knows how to save.
    is_plain = labels.dtype != object or all(hasattr(label, "calendar") for label in labels)
    return labels if is_plain else np.array([str(label) for label in labels])
