"""Results for a chunked DataArray, as one delayed result for each chunk of series."""

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
import xarray as xr

from likelihoodlab.errors import MUTED
from likelihoodlab.estimation.printing import Documented
from likelihoodlab.inputs import with_rows_last

Function = TypeVar("Function", bound=Callable[..., Any])
_ARRAYS = ("estimate", "status", "log_likelihood", "aic", "bic", "n_obs", "replicates")


def is_chunked(data: Any) -> bool:
    return isinstance(data, xr.DataArray) and bool(data.chunks)


def _quietly(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    # Nobody would see a worker's warning, and the statuses say the same.
    context = copy_context()
    context.run(MUTED.set, True)
    return context.run(function, *arguments, **options)


@dataclass(frozen=True, eq=False)
class Lazy(Documented):
    """A `Fit`, `Estimate` or `Bootstrap` of a chunked DataArray, which Dask computes on demand.

    `standard_error`, `covariance`, `interval`, `derive` and `bootstrap` take it, and stay lazy.

    Attributes
    ----------
    estimate, status, n_obs, log_likelihood, aic, bic, replicates : xarray.Dataset or DataArray
        Chunked forms of those that the result would have.
    persist : method
        Computes every chunk once and keeps it.

    Examples
    --------
    >>> import likelihoodlab as ll, xarray as xr
    >>> data = xr.DataArray([[1.0, 3.0], [2.0, 6.0]], dims=("site", "year")).chunk(site=1)
    >>> ll.fit(ll.Normal(), data, dim="year").estimate["mu"].compute().values.tolist()
    [2.0, 4.0]
    """

    # Delayed results, over the chunks along each dim of `series`.
    blocks: Any
    chunks: tuple[tuple[int, ...], ...]
    series: xr.DataArray
    # The same result for one empty series, which shows the shape of every answer.
    template: Any

    @classmethod
    def over(
        cls, function: Callable[..., Any], method: Any, data: Any, dim: str, options: dict[str, Any]
    ) -> "Lazy":
        """Delay `function(method, data, series, dim=dim, **options)` on each chunk."""
        from dask import delayed

        data = with_rows_last(data, dim).chunk({dim: -1})
        series = data.isel({dim: 0}, drop=True).drop_attrs(deep=False).rename(None)
        series = series.copy(data=np.arange(series.size).reshape(series.shape))
        chunks = data.chunks[:-1]
        ends = [np.cumsum([0, *sizes]) for sizes in chunks]

        def arguments(part: dict[Any, slice]) -> tuple[Any, dict[str, Any]]:
            def cut(value: Any) -> Any:
                if isinstance(value, tuple):
                    return tuple(map(cut, value))
                if isinstance(value, dict):
                    return {name: cut(part) for name, part in value.items()}
                labelled = isinstance(value, xr.DataArray)
                return value.isel(part, missing_dims="ignore") if labelled else value

            given = getattr(method, "given", {})
            own = (
                method.at(**{name: cut(value) for name, value in given.items()})
                if given
                else method
            )
            return own, {"dim": dim} | {name: cut(value) for name, value in options.items()}

        blocks = np.empty([len(sizes) for sizes in chunks], object)
        for index in np.ndindex(blocks.shape):
            part = {
                d: slice(e[i], e[i + 1]) for d, e, i in zip(series.dims, ends, index, strict=True)
            }
            own, rest = arguments(part)
            task = delayed(partial(_quietly, function, own, **rest))
            blocks[index] = task(data.isel(part), series.isel(part))
        first = dict.fromkeys(series.dims, slice(1))
        own, rest = arguments(first)
        empty = data.isel(first).copy(data=np.full(data.isel(first).shape, np.nan))
        template = _quietly(
            function, own, empty, series.isel(first), **rest | {"nan_policy": "omit"}
        )
        return cls(blocks, chunks, series, template)

    def __repr__(self) -> str:
        kind = type(self.template).__name__
        return f"A lazy {kind} over {dict(self.series.sizes)}, in {self.blocks.size} chunks."

    def __getattr__(self, name: str) -> Any:
        if name not in _ARRAYS:
            raise AttributeError(f"A lazy result has only {_ARRAYS}, not {name!r}.")
        return self.map(getattr, name)

    def persist(self) -> "Lazy":
        """Compute every chunk once and keep it, so that later questions do not fit again."""
        from dask import persist

        blocks = self.blocks.copy()
        for index, block in zip(np.ndindex(blocks.shape), persist(*blocks.flat), strict=True):
            blocks[index] = block
        return replace(self, blocks=blocks)

    def map(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        from dask import delayed

        def apply(result: Any) -> Any:
            return _quietly(function, result, *arguments, **options)

        template = apply(self.template)
        blocks = self.blocks.copy()
        for index in np.ndindex(blocks.shape):
            blocks[index] = delayed(apply)(blocks[index])
        mapped = replace(self, blocks=blocks, template=template)
        if isinstance(template, xr.Dataset):
            attrs = {key: value for key, value in template.attrs.items() if key != "note"}
            return xr.Dataset({k: mapped._assemble(v, k) for k, v in template.items()}, attrs=attrs)
        return mapped._assemble(template, None) if isinstance(template, xr.DataArray) else mapped

    def _assemble(self, like: xr.DataArray, name: Any) -> xr.DataArray:
        import dask.array
        from dask import delayed

        dims = self.series.dims
        dtype = "U16" if like.dtype.kind == "U" else like.dtype
        inner = like.isel(dict.fromkeys(dims, 0), drop=True)

        def values(result: Any) -> Any:
            return (
                (result if name is None else result[name])
                .transpose(..., *dims)
                .values.astype(dtype)
            )

        def nested(index: tuple[int, ...]) -> Any:
            if len(index) < len(dims):
                return [nested((*index, i)) for i in range(self.blocks.shape[len(index)])]
            shape = (*inner.shape, *(sizes[i] for sizes, i in zip(self.chunks, index, strict=True)))
            return dask.array.from_delayed(delayed(values)(self.blocks[index]), shape, dtype)

        coords = {**inner.coords, **self.series.coords}
        array = xr.DataArray(dask.array.block(nested(())), coords, (*inner.dims, *dims))
        return array.transpose(*like.dims).assign_attrs(like.attrs)


def for_each_chunk(function: Function) -> Function:
    """Let a function of a result take a lazy one, and give a lazy answer."""

    @wraps(function)
    def either(result: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(result, Lazy):
            return result.map(function, *arguments, **options)
        return function(result, *arguments, **options)

    return cast(Function, either)
