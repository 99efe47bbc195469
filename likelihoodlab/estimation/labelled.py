"""A NumPy array that remembers its labels, for the arguments of a user's function.

Such functions are called many thousands of times, and are written for NumPy's rules. A DataArray
would be too slow, and would change what products and broadcasting mean.
"""

from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.errors import ModelError

Axes = dict[str, pd.Index]


class Labelled(np.ndarray):
    """`axes` labels the leading axes. It survives elementwise operations and selection."""

    axes: Axes | None = None

    @classmethod
    def of(cls, values: Any, axes: Axes | None) -> Any:
        if not axes or not np.ndim(values):
            return values
        array = np.asarray(values).view(cls)
        array.axes = axes
        return array

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        def plain(value: Any) -> Any:
            return np.asarray(value) if isinstance(value, Labelled) else value

        if "out" in options:
            options["out"] = tuple(map(plain, options["out"]))
        result = getattr(ufunc, method)(*map(plain, inputs), **options)
        if method != "__call__" or ufunc.signature or not isinstance(result, np.ndarray):
            return result
        whole = [v.axes for v in inputs if isinstance(v, Labelled) and v.shape == result.shape]
        return Labelled.of(
            result, whole[0] if whole and all(a is whole[0] for a in whole) else None
        )

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if not self.axes or len(keys) > len(self.axes) or not all(map(_is_simple, keys)):
            return np.asarray(self)[key]
        pairs = zip(self.axes, keys, strict=False)
        return self._at({dim: self._position(dim, k) if _is_text(k) else k for dim, k in pairs})

    def sel(self, indexers: dict[str, Any] | None = None, **labels: Any) -> Any:
        """Pick by label along named dims, as xarray does."""
        return self._at({k: self._position(k, v) for k, v in ((indexers or {}) | labels).items()})

    def _position(self, dim: str, label: Any) -> Any:
        if isinstance(label, list):
            return [self._position(dim, one) for one in label]
        axes = self.axes or {}
        if dim not in axes or label not in axes[dim]:
            known = {name: index.tolist()[:20] for name, index in axes.items()}
            raise ModelError(f"The function picks {label!r} along {dim!r}. The labels are {known}.")
        return axes[dim].get_loc(label)

    def _at(self, positions: dict[str, Any]) -> Any:
        axes = self.axes or {}
        keys = tuple(positions.get(dim, slice(None)) for dim in axes)
        kept = {d: axes[d][k] for d, k in zip(axes, keys, strict=True) if not np.isscalar(k)}
        is_paired = sum(isinstance(key, list) for key in keys) > 1
        return Labelled.of(np.asarray(self)[keys], None if is_paired else kept)


def _is_text(key: Any) -> bool:
    return isinstance(key, str) or (isinstance(key, list) and bool(key) and all(map(_is_text, key)))


def _is_simple(key: Any) -> bool:
    return _is_text(key) or type(key) in (int, slice)
