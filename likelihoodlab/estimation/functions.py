"""A user's function of named values, applied to a batch of them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from likelihoodlab.errors import ModelError
from likelihoodlab.solvers.problem import Array


@dataclass(frozen=True, eq=False)
class Derived:
    function: Callable[..., Any]
    arguments: tuple[str, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(
        cls,
        name: str,
        function: Callable[..., Any],
        known: Iterable[str],
        example: Callable[[str], Array],
    ) -> "Derived":
        """Check a function against the `known` names, and find its shape from their `example`."""
        known = list(known)
        if name in known:
            raise ModelError(f"{name!r} is already a name in this result. Choose another.")
        if not callable(function):
            raise ModelError(f"`{name}` must be a function of some of {known}, not {function!r}.")
        arguments: list[str] = []
        for argument in inspect.signature(function).parameters.values():
            if argument.kind is argument.VAR_KEYWORD:
                arguments += [other for other in known if other not in arguments]
            elif argument.name in known:
                arguments.append(argument.name)
            elif argument.default is argument.empty:
                raise ModelError(
                    f"`{name}` takes {argument.name!r}, which this result does not have. "
                    f"Name its arguments after some of {known}."
                )
        with np.errstate(all="ignore"):
            result = np.asarray(function(**{argument: example(argument) for argument in arguments}))
        if result.dtype.kind not in "biuf":
            raise ModelError(f"`{name}` must return real numbers, not {result.dtype} values.")
        return cls(function, tuple(arguments), result.shape)

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        given = {name: values[name] for name in self.arguments}
        if count > 16 and not self.shape and (results := self._at_once(given, count)) is not None:
            return results
        return np.array([self._one(given, i) for i in range(count)]).reshape(count, *self.shape)

    def _one(self, given: Mapping[str, Array], i: int) -> Array:
        try:
            return np.asarray(self.function(**{k: v[i].copy() for k, v in given.items()}), float)
        except (ArithmeticError, ValueError):
            # The functions of `math` raise where NumPy's return NaN.
            return np.full(self.shape, np.nan)

    def _at_once(self, given: Mapping[str, Array], count: int) -> Array | None:
        """All results from one call, if the function proves to work entry by entry."""
        try:
            moved = {name: np.moveaxis(value, 0, -1).copy() for name, value in given.items()}
            results = np.asarray(self.function(**moved), float)
        except (ArithmeticError, IndexError, TypeError, ValueError):
            return None
        if results.shape != (count,):
            return None
        checked = [0, count // 2, count - 1, int(np.argmin(results)), int(np.argmax(results))]
        singly = [self._one(given, i) for i in checked]
        return results if np.allclose(results[checked], singly, 1e-13, 0, equal_nan=True) else None
