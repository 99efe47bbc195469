"""Terms for a block of rows at a time, whose arrays stay in the processor's cache.

The selection of rows is moved back through the expressions to the data. That succeeds only if no
row's term uses another row, so success proves that the blocks add up to the whole.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Traced
from likelihoodlab.likelihood.evaluating import expressions as ex
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.expressions import Expression

_ALL = (np.logical_and, np.bitwise_and)


class Sliced(NamedTuple):
    """An input that stands for a block of another input, or of a constant."""

    input: Expression
    source: Traced
    # The axis of the rows, counted from the end.
    axis: int


class _NotByRowError(Exception):
    pass


def for_block(
    outputs: Sequence[Traced], n_rows: int, length: int
) -> tuple[list[Traced], list[Sliced]] | None:
    """Vectors over `length` rows in place of the outputs, and their new inputs."""
    slicer = _Slicer(outputs, n_rows, length)
    try:
        return [slicer.rows(output, -1) for output in outputs], slicer.inputs
    except (_NotByRowError, RecursionError):
        return None


class _Slicer:
    def __init__(self, outputs: Sequence[Traced], n_rows: int, length: int) -> None:
        self._n_rows, self._length = n_rows, length
        self.inputs: list[Sliced] = []
        self._found: dict[tuple[int, int], Traced] = {}
        # The conditions under which the first output is -inf in every row.
        self._checks: set[Expression] = set()
        self._from_rows: set[Expression] = set()
        for one in ex.ancestors(outputs):
            used = (a in self._from_rows for a in one.arguments if isinstance(a, Expression))
            if one.size >= n_rows or any(used):
                self._from_rows.add(one)
            if one.operation == ops.Elementwise(np.where) and ex.is_number(
                one.arguments[2], -np.inf
            ):
                self._checks |= {a for a in one.arguments[:1] if isinstance(a, Expression)}

    def _whole(self, value: Traced) -> Traced:
        if isinstance(value, Expression) and value in self._from_rows:
            raise _NotByRowError
        return value

    def rows(self, value: Traced, axis: int) -> Traced:
        shape = list(np.shape(value))
        if len(shape) < -axis or shape[axis] == 1:
            return self._whole(value)
        if shape[axis] != self._n_rows:
            raise _NotByRowError
        shape[axis] = self._length
        if (key := (id(value), axis)) not in self._found:
            if isinstance(value, Expression) and value.arguments:
                self._found[key] = self._through(value, axis, tuple(shape))
            elif ex.varies(value):
                raise _NotByRowError
            else:
                self._found[key] = Expression.input(tuple(shape), value.dtype)
                self.inputs.append(Sliced(self._found[key], value, axis))
        return self._found[key]

    def _through(self, one: Expression, axis: int, shape: ops.Shape) -> Traced:
        operation, (first, *others) = one.operation, one.arguments
        match operation:
            case ops.Elementwise(function=np.where) if self._is_check_of_rows(first):
                holds = [self._by_row(part, one) for part in self._conditions(first)]
                value, otherwise = (self.rows(a, axis) for a in others)
                for condition in holds:
                    value = np.where(condition, value, otherwise)
                return ex.broadcast_to(value, shape)
            case ops.Elementwise() | ops.Broadcast():
                arguments = [self.rows(a, axis) for a in one.arguments]
            case ops.Reduce() | ops.Concatenate() if axis != -1 or isinstance(
                operation, ops.Reduce
            ):
                arguments = [self.rows(a, axis) for a in one.arguments]
            case ops.Reshape() if _long(first.shape) == _long(one.shape):
                place = [i for i, n in enumerate(one.shape) if n != 1].index(one.ndim + axis)
                own = [i for i, n in enumerate(first.shape) if n != 1][place] - first.ndim
                arguments = [self.rows(first, own)]
            case ops.Transpose():
                arguments = [self.rows(first, {-1: -2, -2: -1}.get(axis, axis))]
            case ops.MatMul() if axis == -2:
                arguments = [self.rows(first, axis), self._whole(others[0])]
            case ops.MatMul() | ops.Take() if axis == -1:
                arguments = [self._whole(first), self.rows(others[0], axis)]
            case _:
                raise _NotByRowError
        return ex.node(operation, arguments, shape, one.dtype)

    def _is_check_of_rows(self, condition: Traced) -> bool:
        """PyMC rules out all rows if one has invalid parameters. A block rules out that one."""
        is_check = isinstance(condition, Expression) and condition in self._checks
        return is_check and condition.size == 1 and condition in self._from_rows

    def _conditions(self, holds: Traced) -> Iterator[Traced]:
        operation = getattr(holds, "operation", None)
        gathers = isinstance(operation, ops.Reshape | ops.Concatenate)
        if np.size(holds) < self._n_rows and (gathers or getattr(operation, "function", 0) in _ALL):
            for part in holds.arguments:
                yield from self._conditions(part)
        else:
            yield holds

    def _by_row(self, condition: Traced, density: Expression) -> Traced:
        if np.size(condition) < self._n_rows:
            return np.all(self._whole(condition))
        if np.shape(condition)[:1] != (self._n_rows,) or density.shape[0] != self._n_rows:
            raise _NotByRowError
        block = self.rows(condition, -condition.ndim)
        holds = np.all(block, tuple(range(1, condition.ndim)))
        return ex.reshape(holds, (self._length, *[1] * (density.ndim - 1)))


def _long(shape: ops.Shape) -> list[int]:
    return [length for length in shape if length != 1]
