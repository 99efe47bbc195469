"""The choice between NumPy, which starts at once, and JAX, which is quicker once it has compiled.

It rests on the structure of the graph and on the size of the work, and never on what ran before.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.likelihood.compiling.kernels import Kernels
from likelihoodlab.likelihood.compiling.structure import BoundedCache
from likelihoodlab.likelihood.evaluating.evaluator import Evaluator
from likelihoodlab.likelihood.evaluating.expressions import Expression
from likelihoodlab.likelihood.evaluating.operations import NeedsCompilingError
from likelihoodlab.solvers import Data
from likelihoodlab.solvers.problem import is_shared

# Refits times the entries of a data set, from which compiling repays the second or two it takes.
_WORTH_COMPILING = 5e6
# A fit that starts cold takes about as long as this many refits from a nearby maximum.
COLD_FIT = 10
# Results at single points are kept for data of at least this many entries.
_WORTH_KEEPING, _RESULTS_KEPT = 10_000, 6
_REFITS: ContextVar[float] = ContextVar("refits", default=0.0)


@contextmanager
def expecting_refits(count: float) -> Iterator[None]:
    """Announce work that is part of a batch of this many refits."""
    token = _REFITS.set(max(count, _REFITS.get()))
    try:
        yield
    finally:
        _REFITS.reset(token)


class AdaptiveKernels(Kernels):
    """Kernels that are compiled only for a large batch, or for a graph that needs it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._evaluators: dict[tuple[Any, ...], Evaluator | None] = {}

    def with_data(self, arrays: Iterable[Any]) -> Self:
        other = super().with_data(arrays)
        vars(other).pop("_latest", None)
        return other

    @cached_property
    def _latest(self) -> BoundedCache[tuple[list[Array], Data]]:
        """A fit, its errors and its intervals all ask for the same results at the estimate."""
        return BoundedCache(_RESULTS_KEPT)

    def _evaluator(self, size: int, data: Data) -> Evaluator | None:
        if _REFITS.get() * self._entries >= _WORTH_COMPILING:
            return None
        arrays = [getattr(array, "array", array) for array in data]
        kinds = (
            *((a.shape[1:], a.dtype) for a in arrays),
            *((a.shape, a.dtype) for a in self._constants),
        )
        if kinds not in self._evaluators:
            count, function, found = len(data), self._function, None

            def terms(
                x: Expression, inputs: Sequence[Expression], mode: Any
            ) -> tuple[Traced, Traced]:
                return function(x, tuple(inputs[:count]), tuple(inputs[count:]), mode)

            with suppress(NeedsCompilingError):
                found = Evaluator(terms, size, self._n_units, kinds)
            self._evaluators[kinds] = found
        return self._evaluators[kinds]

    def prepare(self, x: Array, weights: Array, data: Data) -> None:
        if self._evaluator(x.shape[1], data) is None:
            super().prepare(x, weights, data)

    def _evaluate(
        self,
        kernel: Callable[..., Any],
        width: int,
        arguments: tuple[Array, ...],
        data: Data,
        keep: tuple[int, ...],
    ) -> list[Array]:
        x, *basis, weights = arguments
        if (evaluator := self._evaluator(x.shape[1], data)) is None:
            return super()._evaluate(kernel, width, arguments, data, keep)
        given = (*data, *(constant[None] for constant in self._constants))
        if kernel == self._scores:
            axes = np.eye(x.shape[1])[None]
            return [evaluator.run("derivatives", (3,), x, axes, weights, given)[0].mT]
        name = {self._values: "values", self._gradients: "gradients"}.get(kernel, "derivatives")
        run = partial(evaluator.run, name, keep, x, basis[0] if basis else None, weights, given)
        is_one = len(x) == 1 and all(map(is_shared, (weights, *data))) and keep[-1] < 3
        if self._entries < _WORTH_KEEPING or not is_one:
            return run()
        # The entry holds the arrays, so that no others can take their identities.
        owners = weights, *data, *self._constants
        key = name, keep, *(a.tobytes() for a in arguments[:-1]), *map(id, owners)
        return [array.copy() for array in self._latest.get(key, lambda: (run(), owners))[0]]
