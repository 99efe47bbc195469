"""The kernels of a weighted sum over units, for batches that NumPy works through in pieces."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array, Traced, pieces
from likelihoodlab.likelihood.compiling.program import Mode
from likelihoodlab.likelihood.evaluating import expressions as ex
from likelihoodlab.likelihood.evaluating.data_stage import DataStage
from likelihoodlab.likelihood.evaluating.derivatives import Derivatives, has_rules
from likelihoodlab.likelihood.evaluating.expressions import Expression
from likelihoodlab.likelihood.evaluating.operations import (
    Cholesky,
    Inverse,
    NeedsCompilingError,
    Shape,
)
from likelihoodlab.likelihood.evaluating.row_blocks import Sliced, for_block
from likelihoodlab.likelihood.evaluating.tape import Tape
from likelihoodlab.solvers import Data
from likelihoodlab.solvers.problem import is_shared

# Entries of a row's arrays, and of the largest array, that one pass over a tape works on.
_ENTRIES_A_PASS, _LARGEST_A_PASS = 2**15, 2**19
_ROWS_A_BLOCK = 2**12
# Beyond this many operations, a loop that was written out is better compiled.
_MOST_OPERATIONS = 5000
# The outputs of each kernel that have an entry for each unit, and those that rest on slopes.
_BY_UNIT = {"values": (2,), "derivatives": (3, 5)}
_SLOPES = {"values": (1,), "gradients": (1,), "derivatives": (0, 1, 2, 3)}

# From the coordinates and the data to each unit's term, and if asked a bound on its error.
Terms = Callable[[Expression, Data, Mode], tuple[Traced, Traced]]


class _Traced(NamedTuple):
    """The terms for all units, or for one block of them."""

    terms: Traced
    errors: Traced
    stage: DataStage
    sliced: list[Sliced]
    derivatives: Derivatives


class Evaluator:
    """For data of one shape. It raises `NeedsCompilingError` if it cannot evaluate them."""

    def __init__(
        self, function: Terms, size: int, n_units: int, data: Sequence[tuple[Shape, np.dtype]]
    ) -> None:
        self._function, self._n_units = function, n_units
        self._x = Expression.input((size,), varies=True)
        self._basis = Expression.input((size, size))
        self._data = tuple(Expression.input(*kind) for kind in data)
        self._traced: dict[str, _Traced] = {}
        self._tapes: dict[tuple[str, tuple[int, ...]], tuple[Tape, _Traced]] = {}
        self._lock = threading.Lock()
        self._weights: dict[int, Expression] = {}
        terms = self._in_mode("with_errors").terms
        self.n_blocks = -(-n_units // np.size(terms))
        self.has_derivatives = has_rules(terms)
        needed = ex.ancestors([terms])
        self.factorises = any(isinstance(one.operation, Cholesky | Inverse) for one in needed)
        if len(needed) > _MOST_OPERATIONS:
            raise NeedsCompilingError

    @np.errstate(all="ignore")
    def _in_mode(self, mode: Mode) -> _Traced:
        if mode not in self._traced:
            terms, errors = self._function(self._x, self._data, mode)
            stage = DataStage([terms, terms if errors is None else errors], self._data)
            outputs, sliced = stage.outputs, list[Sliced]()
            blocks = -(-self._n_units // _ROWS_A_BLOCK)
            if blocks > 2 and (
                found := for_block(outputs, self._n_units, -(-self._n_units // blocks))
            ):
                outputs, sliced = found
            length = np.size(outputs[0])
            weights = self._weights.setdefault(length, Expression.input((length,)))
            derivatives = Derivatives(outputs[0], self._x, weights, self._basis.mT)
            self._traced[mode] = _Traced(outputs[0], outputs[1], stage, sliced, derivatives)
        return self._traced[mode]

    def _outputs(self, traced: _Traced, name: str) -> list[Callable[[], Traced]]:
        """What each kernel of `compiling.kernels` gives."""
        weights, derivatives = self._weights[np.size(traced.terms)], traced.derivatives

        def total(terms: Traced) -> Traced:
            return np.sum(np.where(weights > 0, terms, 0.0) * weights)

        def scores() -> Traced:
            return np.where(weights > 0, derivatives.scores, 0.0)

        if name == "values":
            return [lambda: total(traced.terms), lambda: total(traced.errors), lambda: traced.terms]
        if name == "gradients":
            return [lambda: total(traced.terms), lambda: derivatives.gradient]
        return [
            lambda: ex.product(ex.reshape(derivatives.gradient, (1, -1)), self._basis).ravel(),
            lambda: derivatives.hessian,
            lambda: ex.product(scores() * weights, scores().mT),
            scores,
            lambda: total(traced.terms),
            lambda: traced.terms,
        ]

    @np.errstate(all="ignore")
    def _tape(self, name: str, keep: tuple[int, ...]) -> tuple[Tape, _Traced]:
        with self._lock:
            if (name, keep) not in self._tapes:
                traced = self._in_mode("fast" if name == "gradients" else "with_errors")
                makers, weights = self._outputs(traced, name), self._weights[np.size(traced.terms)]
                inputs = [self._x, self._basis, weights, *self._data, *traced.stage.inputs]
                inputs += [one.input for one in traced.sliced]
                self._tapes[name, keep] = Tape(inputs, [makers[i]() for i in keep]), traced
            return self._tapes[name, keep]

    def effort(self, name: str, keep: tuple[int, ...]) -> tuple[float, float]:
        """That of `run` for each point, and that of the call whatever their number."""
        tape, _ = self._tape(name, keep)
        return tape.effort * self.n_blocks, tape.overhead * self.n_blocks

    def run(
        self,
        name: str,
        keep: tuple[int, ...],
        x: Array,
        basis: Array | None,
        weights: Array,
        data: Data,
    ) -> list[Array]:
        """Some outputs of the kernel "values", "gradients" or "derivatives"."""
        tape, traced = self._tape(name, keep)
        count, length = len(x), np.size(traced.terms)
        basis = np.zeros((1, *self._basis.shape)) if basis is None else basis
        width = max(length / _ENTRIES_A_PASS, tape.largest / _LARGEST_A_PASS)
        by_unit = [i in _BY_UNIT.get(name, ()) for i in keep]
        results: list[Array] = []
        for part in pieces(max(count, 1), width * _ENTRIES_A_PASS, _ENTRIES_A_PASS):
            lanes = slice(part.start, part.stop)
            own = [a if is_shared(a) else a[lanes] for a in (x, basis, weights, *data)]
            own += traced.stage(own[3:])
            if len(own[0]) > 1 and np.all(own[0] == own[0][0]):
                # What depends only on the point is then worked out once for all the data sets.
                own[0] = own[0][:1]
            for units, arrays in self._blocks(traced, own):
                found = _run_with_care_if_needed(tape, name, keep, arrays)
                results = results or [
                    np.zeros(
                        (count, *a.shape[1:-1], self._n_units) if each else (count, *a.shape[1:])
                    )
                    for a, each in zip(found, by_unit, strict=True)
                ]
                for result, array, each in zip(results, found, by_unit, strict=True):
                    if each:
                        result[lanes, ..., units] = array[..., units.start - units.stop :]
                    else:
                        result[lanes] += array
        return results

    def _blocks(self, traced: _Traced, arrays: list[Array]) -> Iterator[tuple[slice, list[Array]]]:
        """The units of each block, and the tape's inputs for them."""
        x, basis, weights, *data = arrays
        if (length := np.size(traced.terms)) == self._n_units:
            yield slice(0, length), arrays
            return
        given = dict(zip([*self._data, *traced.stage.inputs], data, strict=True))
        sources = [
            given[one.source] if isinstance(one.source, Expression) else one.source[None]
            for one in traced.sliced
        ]
        for start in range(0, self._n_units, length):
            # The last block overlaps the one before, and gives the shared rows no weight.
            first = min(start, self._n_units - length)
            rows, own = slice(first, first + length), weights[:, first : first + length]
            own = own * (np.arange(length) >= start - first) if first < start else own
            pairs = zip(sources, traced.sliced, strict=True)
            blocks = [
                a.swapaxes(one.axis, -1)[..., rows].swapaxes(one.axis, -1) for a, one in pairs
            ]
            yield slice(start, rows.stop), [x, basis, own, *data, *blocks]


def _run_with_care_if_needed(
    tape: Tape, name: str, keep: tuple[int, ...], arrays: list[Array]
) -> list[Array]:
    """The guards against infinite slopes are slow, and so are used only after one has shown."""
    found = tape(arrays)
    # The values themselves are never changed, so that an undefined one stays so.
    guarded = [k for k, i in enumerate(keep) if i in _SLOPES.get(name, ())]
    is_possible = 0 in guarded or np.isfinite(found[0].reshape(len(found[0]), -1)[:, 0])
    for k in guarded:
        is_finite = np.isfinite(found[k].reshape(len(found[k]), -1)).all(axis=1)
        if np.any(is_possible & ~is_finite):
            careful = tape(arrays, is_guarded=True)
            return [careful[k] if k in guarded else array for k, array in enumerate(found)]
    return found
