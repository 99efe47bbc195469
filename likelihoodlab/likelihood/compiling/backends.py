"""The choice between NumPy, which starts at once, and JAX, which is quicker once it has compiled.

It rests on the structure of the graph and on the size of the work, and never on what ran before.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

import numpy as np

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.caches import BoundedCache
from likelihoodlab.effort import spend
from likelihoodlab.likelihood.compiling.kernels import (
    CALL_EFFORT,
    LANE_EFFORT,
    Constants,
    Kernels,
    TermFunction,
)
from likelihoodlab.likelihood.compiling.program import Mode
from likelihoodlab.likelihood.evaluating.evaluator import Evaluator
from likelihoodlab.likelihood.evaluating.expressions import Expression
from likelihoodlab.likelihood.evaluating.operations import NeedsCompilingError
from likelihoodlab.solvers import Data, Quadratic
from likelihoodlab.solvers.problem import Picked, is_shared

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

    def __init__(self, *arguments: Any, calls_python: bool = False, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._calls_python = calls_python
        self._evaluators: dict[tuple[Any, ...], Evaluator | None] = {}
        # A fit, its errors and its intervals all ask for the same results at the estimate.
        self._latest = BoundedCache[list[Array]](_RESULTS_KEPT)
        self._shared = self._as_data()

    def with_data(self, arrays: Iterable[Array], structure: Any = None) -> Self:
        other = super().with_data(arrays, structure)
        other._shared = other._as_data()
        # An evaluator is traced with the structure in it, and JAX takes that as an argument.
        other._evaluators = self._evaluators if structure is None else {}
        return other

    def _as_data(self) -> Data:
        """The constants, as data that every data set shares."""
        return tuple(a[None] for a in (*self._constants.of_program, *self._constants.of_graph))

    def _evaluator(self, size: int, data: Data) -> Evaluator | None:
        if _REFITS.get() * self._entries >= _WORTH_COMPILING and not self._calls_python:
            return None
        arrays = [array.array if isinstance(array, Picked) else array for array in data]
        kinds = tuple((array.shape[1:], array.dtype) for array in (*arrays, *self._shared))
        if kinds not in self._evaluators:
            # The evaluator outlives this model, and so must not hold its data.
            counts, found = (len(data), len(self._constants.of_program)), None
            with suppress(NeedsCompilingError):
                terms = partial(_terms, self._function, counts, self._constants.structure)
                found = Evaluator(terms, size, self._n_units, kinds)
                found = found if found.has_derivatives or self._calls_python else None
            self._evaluators[kinds] = found
        return self._evaluators[kinds]

    def prepare(self, x: Array, weights: Array, data: Data) -> None:
        if self._evaluator(x.shape[1], data) is None:
            super().prepare(x, weights, data)

    def _differentiated(
        self,
        kernel: Callable[..., Any],
        width: int,
        arguments: tuple[Array, ...],
        data: Data,
        keep: tuple[int, ...],
    ) -> list[Array] | None:
        evaluator = self._evaluator(arguments[0].shape[1], data)
        if evaluator is not None and not evaluator.has_derivatives:
            return None
        return super()._differentiated(kernel, width, arguments, data, keep)

    def gradients(self, x: Array, weights: Array, data: Data) -> tuple[Array, Array]:
        """Reverse mode passes each data set back through a factorisation, at a cubic cost.

        Forward mode differentiates the factor once for all the data sets that share a point.
        """
        evaluator = self._evaluator(x.shape[1], data)
        if not (evaluator and evaluator.factorises and _has_few_points(x)):
            return super().gradients(x, weights, data)
        terms, scores = self.terms_and_scores(x, weights, data)
        totals = np.vecdot(np.where(weights > 0, terms, 0.0), weights)
        return totals, np.sum(scores * weights[:, :, None], axis=1)

    def hessians(self, x: Array, basis: Array, weights: Array, data: Data) -> Quadratic:
        evaluator = self._evaluator(x.shape[1], data)
        if evaluator is None or not evaluator.has_derivatives:
            return super().hessians(x, basis, weights, data)
        found = self._by_numpy(evaluator, "derivatives", (4, 0, 1), x, basis, weights, data)
        is_spoilt = np.isfinite(found[0]) & ~np.isfinite(found[2]).all(axis=(1, 2))
        return super().hessians(x, basis, weights, data) if is_spoilt.any() else Quadratic(*found)

    def terms_and_scores(self, x: Array, weights: Array, data: Data) -> tuple[Array, Array]:
        evaluator, axes = self._evaluator(x.shape[1], data), np.eye(x.shape[1])[None]
        if evaluator is None or not evaluator.has_derivatives:
            return super().terms_and_scores(x, weights, data)
        scores, terms = self._by_numpy(evaluator, "derivatives", (3, 5), x, axes, weights, data)
        is_spoilt = np.any(np.isfinite(terms) & ~np.isfinite(scores.sum(axis=1)))
        return terms, self.scores(x, weights, data) if is_spoilt else scores.mT

    def _run(
        self,
        kernel: Callable[..., Any],
        width: int,
        arguments: tuple[Array, ...],
        data: Data,
        keep: tuple[int, ...],
    ) -> list[Array]:
        x, *basis, weights = arguments
        if (evaluator := self._evaluator(x.shape[1], data)) is None:
            return super()._run(kernel, width, arguments, data, keep)
        if kernel == self._scores:
            axes = np.eye(x.shape[1])[None]
            return [self._by_numpy(evaluator, "derivatives", (3,), x, axes, weights, data)[0].mT]
        name = {self._values: "values", self._gradients: "gradients"}.get(kernel, "derivatives")
        return self._by_numpy(evaluator, name, keep, x, basis[0] if basis else None, weights, data)

    def _by_numpy(
        self,
        evaluator: Evaluator,
        name: str,
        keep: tuple[int, ...],
        x: Array,
        basis: Array | None,
        weights: Array,
        data: Data,
    ) -> list[Array]:
        each, overhead = evaluator.effort(name, keep)
        lane = LANE_EFFORT * (1 if basis is None else x.shape[1] / 2)
        spend(len(x) * (lane + each), CALL_EFFORT + overhead)
        given = (*data, *self._shared)
        run = partial(evaluator.run, name, keep, x, basis, weights, given)
        is_one = len(x) == 1 and all(map(is_shared, (weights, *data))) and 3 not in keep
        if self._entries < _WORTH_KEEPING or not is_one:
            return run()
        key = name, keep, *(a.tobytes() for a in (x, basis) if a is not None)
        return [array.copy() for array in self._latest.get(key, run, (weights, *given))]


def _has_few_points(x: Array) -> bool:
    """Whether the average run of one point is longer than the squared number of coordinates."""
    runs = 1 + np.count_nonzero(np.any(x[1:] != x[:-1], axis=1))
    return bool(runs * x.shape[1] ** 2 < len(x))


def _terms(
    function: TermFunction,
    counts: tuple[int, int],
    structure: Any,
    x: Expression,
    inputs: Data,
    mode: Mode,
) -> tuple[Traced, Traced]:
    """From one list of inputs, which begins with so many arrays of data and of the program."""
    first, second = counts[0], sum(counts)
    constants = Constants(inputs[first:second], inputs[second:], structure)
    return function(x, inputs[:first], constants, mode)
