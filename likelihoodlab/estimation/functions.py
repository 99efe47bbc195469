"""A user's function of named values, applied to a batch of them."""

import inspect
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.effort import spend
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.labelled import Axes, Labelled

Code = TypeVar("Code")
# A function that has not changed gives the same value to within this relative error.
_REPEATABLE = 1e-9
# The effort of one call of a typical function.
_CALL_EFFORT = 40.0


def frozen(code: Code) -> Code:
    """A copy of a user's function that keeps the present values of the variables that it reads.

    We call the function again for each interval, by when a loop variable may have moved on.
    """
    try:
        return cloudpickle.loads(cloudpickle.dumps(code))
    except (pickle.PickleError, TypeError, AttributeError, ValueError, RuntimeError):
        # It reads something that cannot be copied. `Derived` still notices if its value changes.
        return code


class Computed:
    """A quantity that is worked out from others, for a batch of their values."""

    arguments: Any
    shape: Any
    # The labels along its dims, where they are known, and the range of its entries.
    axes: Any = None
    limits: Any = (-np.inf, np.inf)
    # The value that a table tests it against, and whether a later prediction may take its name.
    null_value = np.nan
    is_prediction = False
    # Whether it is a difference quotient, which has lost some of its digits.
    is_differenced = False
    # About how many numbers it works out for each point.
    width = 1

    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        raise NotImplementedError

    def one_each(self, values: Mapping[str, Array], index: Array) -> Array:
        """For each point, just the entry at its own flat index."""
        return self(values, len(index)).reshape(len(index), -1)[np.arange(len(index)), index]

    def taking(self, rows: Array) -> "Computed | None":
        """The same for some of its rows, if these can be worked out without the others."""
        return None

    def straightened(self) -> "Computed":
        """One that has its null value at the same points, and is nearer to being linear."""
        return self

    def through_predictor(self) -> "tuple[Computed, Callable[[Array], Array]] | None":
        """If each entry depends on one linear predictor alone: those, and the function of them."""
        return None

    @property
    def latent_factor(self) -> Array | None:
        """F over (entry, column), if the latent variables' own uncertainty adds F Fᵀ to its."""
        return None


@dataclass(frozen=True, eq=False)
class Derived(Computed):
    name: str
    function: Callable[..., Any]
    # The arguments of its first call, and the result.
    example: Mapping[str, Array]
    first_result: Array
    axes: Axes | None = None
    argument_axes: Mapping[str, Axes] = field(default_factory=dict)

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(self.example)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first_result.shape

    @classmethod
    def of(
        cls,
        name: str,
        function: Callable[..., Any],
        known: Iterable[str],
        example: Callable[[str], Array],
        axes_of: Callable[[str], Axes] = lambda _: {},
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
        given = {argument: np.array([example(argument)]) for argument in arguments}
        labels = {argument: axes_of(argument) for argument in arguments}
        with np.errstate(all="ignore"):
            found = function(**{k: Labelled.of(v[0].copy(), labels[k]) for k, v in given.items()})
        result = np.array(found)
        if result.dtype.kind not in "biuf":
            raise ModelError(f"`{name}` must return real numbers, not {result.dtype} values.")
        return cls(
            name,
            function,
            given,
            result,
            found.axes if isinstance(found, Labelled) else None,
            labels,
        )

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        again = self._one(self.example, 0)
        if again.shape != self.shape or not np.allclose(
            again, self.first_result, _REPEATABLE, 0, equal_nan=True
        ):
            raise ModelError(
                f"`{self.name}` no longer gives the value that it gave to `derive`. It draws "
                "random numbers, or reads a variable that has changed. Fix that as a default "
                "argument, as in `lambda mu, p=p: ...`, and derive it again."
            )
        given = {name: values[name] for name in self.arguments}
        if count > 16 and not self.shape and (results := self._at_once(given, count)) is not None:
            return results
        return np.array([self._one(given, i) for i in range(count)]).reshape(count, *self.shape)

    def _called(self, given: Mapping[str, Array]) -> Array:
        labelled = {k: Labelled.of(v.copy(), self.argument_axes.get(k)) for k, v in given.items()}
        return np.asarray(self.function(**labelled), float)

    def _one(self, given: Mapping[str, Array], i: int) -> Array:
        spend(_CALL_EFFORT)
        try:
            return self._called({name: value[i] for name, value in given.items()})
        except (ArithmeticError, ValueError):
            # The functions of `math` raise where NumPy's return NaN.
            return np.full(self.shape, np.nan)

    def _at_once(self, given: Mapping[str, Array], count: int) -> Array | None:
        """All results from one call, if the function proves to work entry by entry."""
        try:
            results = self._called({k: np.moveaxis(value, 0, -1) for k, value in given.items()})
        except (ArithmeticError, IndexError, TypeError, ValueError):
            return None
        if results.shape != (count,):
            return None
        checked = [0, count // 2, count - 1, int(np.argmin(results)), int(np.argmax(results))]
        singly = [self._one(given, i) for i in checked]
        return (
            results
            if np.allclose(results[checked], singly, 10 * tol.LAST_DIGITS, 0, equal_nan=True)
            else None
        )


class Stacked(Computed):
    """Scalar quantities as one vector, any entry of which can be worked out by itself."""

    def __init__(self, parts: Sequence[Computed], limits: tuple[float, float]) -> None:
        self._parts, self.limits, self.shape = parts, limits, (len(parts),)
        self.arguments, self.axes = parts[0].arguments, {"point": None}
        self.width = sum(part.width for part in parts)

    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        return np.stack([part(values, count) for part in self._parts], axis=1)

    def one_each(self, values: Mapping[str, Array], index: Array) -> Array:
        found = np.empty(len(index))
        for k in np.unique(index):
            own = index == k
            found[own] = self._parts[k](
                {name: values[name][own] for name in self.arguments}, own.sum()
            )
        return found
