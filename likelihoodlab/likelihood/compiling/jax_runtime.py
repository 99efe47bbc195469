"""Use JAX in double precision without changing what the rest of the process gets from it."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from importlib import import_module
from importlib.abc import MetaPathFinder
from typing import Any

import numpy as np

from likelihoodlab.deferred import jax, jnp

_DISPATCH = "pytensor.link.jax.dispatch"
# PyMC's JAX samplers need a device for each chain, and run up to four chains by default.
_LEAST_DEVICES = 4


class _DeferredPrecision(MetaPathFinder):
    """Sets the precision flag when someone else imports PyTensor's JAX backend."""

    def __init__(self, enable_x64: bool) -> None:
        self._enable_x64 = enable_x64

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == _DISPATCH:
            jax.config.update("jax_enable_x64", self._enable_x64)


def import_dispatch() -> Any:
    """PyTensor's JAX backend, whose first import sets the precision for the whole process.

    That setting is undone here. PyMC's JAX samplers rely on it, so it is made again when they
    import the backend, just as if we had not been there first.
    """
    if _DISPATCH in sys.modules:
        return sys.modules[_DISPATCH]
    before = jax.enable_x64.get_global()
    import_module(_DISPATCH)
    sys.meta_path.insert(0, _DeferredPrecision(jax.enable_x64.get_global()))
    jax.config.update("jax_enable_x64", before)
    return sys.modules.pop(_DISPATCH)


@cache
def _reserve_devices() -> None:
    """JAX fixes its number of CPU devices when it starts, before PyMC can ask for more."""
    chosen = "device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        # JAX raises if it has started already, and the count is then the user's own.
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", max(_LEAST_DEVICES, os.cpu_count() or 1))


def double_precision() -> AbstractContextManager[Any]:
    """The scope, private to this thread, in which all our JAX code runs."""
    _reserve_devices()
    return jax.enable_x64(True)


def call_on_host(
    function: Callable[..., Sequence[Any]], results: Sequence[Any], *arguments: Any
) -> list[Any]:
    """`jax.pure_callback`, with the axes of any `vmap` leading each argument and result.

    JAX may call back on a thread that is outside our scope, and would there round to 32 bits.
    Wider numbers therefore cross as pairs of 32-bit words.
    """

    def is_wide(array: Any) -> bool:
        return np.dtype(array.dtype).itemsize == 8

    dtypes = [argument.dtype if is_wide(argument) else None for argument in arguments]

    def on_words(*words: Any) -> list[np.ndarray]:
        arrays = (
            np.asarray(part) if dtype is None else np.ascontiguousarray(part).view(dtype)[..., 0]
            for part, dtype in zip(words, dtypes, strict=True)
        )
        found = zip(function(*arrays), results, strict=True)
        typed = (np.asarray(array, kind.dtype, order="C") for array, kind in found)
        return [array[..., None].view(np.uint32) if is_wide(array) else array for array in typed]

    @jax.custom_jvp
    def call(*arrays: Any) -> list[Any]:
        outputs = jax.pure_callback(
            on_words,
            [jax.ShapeDtypeStruct((*r.shape, 2), np.uint32) if is_wide(r) else r for r in results],
            *(jax.lax.bitcast_convert_type(a, jnp.uint32) if is_wide(a) else a for a in arrays),
            vmap_method="broadcast_all",
        )
        return [
            jax.lax.bitcast_convert_type(output, kind.dtype) if is_wide(kind) else output
            for output, kind in zip(outputs, results, strict=True)
        ]

    @call.defjvp
    def _(*_: Any) -> Any:
        # JAX would otherwise give the words a derivative of zero.
        raise NotImplementedError("A function that runs in Python has no derivative.")

    return call(*arguments)
