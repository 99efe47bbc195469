"""Libraries that are slow to import, and so are imported when they are first used.

Together they take longer than PyMC does, and a fit by a closed form needs none of them.
"""

from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["csgraph", "integrate", "interpolate", "jax", "jnp", "spatial", "stats"]


class _Deferred:
    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _module(self) -> Any:
        return import_module(self._name)

    def __getattr__(self, attribute: str) -> Any:
        # Tools that inspect a module's contents ask each object for special names.
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(self._module, attribute)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    from scipy import integrate, interpolate, spatial, stats
    from scipy.sparse import csgraph
else:
    jax, jnp = _Deferred("jax"), _Deferred("jax.numpy")
    stats, csgraph = _Deferred("scipy.stats"), _Deferred("scipy.sparse.csgraph")
    interpolate, spatial = _Deferred("scipy.interpolate"), _Deferred("scipy.spatial")
    integrate = _Deferred("scipy.integrate")
