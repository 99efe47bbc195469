"""The choice between NumPy, which starts at once, and JAX, which is quicker once it has compiled.

It rests on the structure of the graph and on the size of the work, and never on what ran before.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.likelihood.compiling.kernels import Kernels
from likelihoodlab.likelihood.evaluating.evaluator import Evaluator
from likelihoodlab.likelihood.evaluating.expressions import Expression
from likelihoodlab.likelihood.evaluating.operations import NeedsCompilingError
from likelihoodlab.solvers import Data

# Refits times the entries of a data set, from which compiling repays the second or two it takes.
_WORTH_COMPILING = 5e6
# A fit that starts cold takes about as long as this many refits from a nearby maximum.
COLD_FIT = 10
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
        return evaluator.run(name, keep, x, basis[0] if basis else None, weights, given)
