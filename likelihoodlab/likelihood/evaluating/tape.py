"""Expressions as a straight line of NumPy calls, which runs on a batch of inputs."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from likelihoodlab.arrays import Array, Traced, finite
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.expressions import Expression, ancestors
from likelihoodlab.likelihood.evaluating.operations import Kernel, Shape

# A function, the slots of its arguments, and the slot of its result.
_Step = tuple[Kernel, tuple[int, ...], int]


def finite_if_guarded(x: Array) -> Array:
    """On a guarded run of a tape, entries that are not finite become zero."""
    return x


def _product_with_strong_zero(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _quotient_with_strong_zero(a: Array, b: Array) -> Array:
    return np.where((a == 0) | np.isinf(b), 0.0, a / b)


def _inner_with_strong_zero(a: Array, b: Array) -> Array:
    return _product_with_strong_zero(a, b).sum(axis=-1, keepdims=True)


_GUARDED: dict[ops.Operation, Kernel] = {
    ops.Elementwise(np.multiply): _product_with_strong_zero,
    ops.Elementwise(np.divide): _quotient_with_strong_zero,
    ops.Inner(): _inner_with_strong_zero,
    ops.Elementwise(finite_if_guarded): finite,
}


class Tape:
    """Each input and output has a leading axis, with an entry for each point or one for all."""

    def __init__(self, inputs: Sequence[Expression], outputs: Sequence[Traced]) -> None:
        self._inputs = list(inputs)
        self._shapes = [np.shape(output) for output in outputs]
        needed = ancestors(outputs)
        arrays = [*inputs, *needed, *(a for one in needed for a in one.arguments)]
        self._rank = max(2, *map(len, self._shapes), *(a.ndim for a in arrays))
        # The most entries in one array that depends on the coordinates.
        self.largest = max((one.size for one in needed if one.varies), default=1)
        self._slots: list[Array | None] = [None] * len(inputs)
        self._steps: list[_Step] = []
        self._operations: list[ops.Operation] = []
        self._outputs = self._lay_out(needed, outputs)

    def _padded(self, shape: Shape) -> Shape:
        return (1,) * (self._rank - len(shape)) + shape

    def _lay_out(self, needed: list[Expression], outputs: Sequence[Traced]) -> list[int]:
        """Fill in the steps. A result takes over the slot of a value that is no longer needed."""
        same_as: dict[Expression, Expression] = {}
        for one in needed:
            first = one.arguments[0] if isinstance(one.operation, ops.Reshape) else None
            is_alias = first is not None and self._padded(first.shape) == self._padded(one.shape)
            same_as[one] = same_as[first] if first is not None and is_alias else one
        needed = [one for one in needed if same_as[one] is one and one.arguments]

        def expressions(values: Sequence[Traced]) -> set[Expression]:
            return {same_as[value] for value in values if isinstance(value, Expression)}

        last_use = {a: one for one in needed for a in expressions(one.arguments)}
        kept, free = expressions(outputs), list[int]()
        slots = {one: i for i, one in enumerate(self._inputs)}

        def slot_of(value: Traced, is_elementwise: bool = False) -> int:
            if isinstance(value, Expression):
                return slots[same_as[value]]
            # NumPy is quicker with a number than with an array of one entry.
            is_number = is_elementwise and np.size(value) == 1
            shape = () if is_number else (1, *self._padded(np.shape(value)))
            self._slots.append(np.reshape(value, shape))
            return len(self._slots) - 1

        for one in needed:
            is_elementwise = isinstance(one.operation, ops.Elementwise)
            arguments = tuple(slot_of(a, is_elementwise) for a in one.arguments)
            done = (a for a in expressions(one.arguments) - kept if last_use[a] is one)
            free += sorted(slots[a] for a in done)
            if not free:
                free.append(len(self._slots))
                self._slots.append(None)
            slots[one] = free.pop()
            self._steps.append(
                (one.operation.kernel(self._padded(one.shape)), arguments, slots[one])
            )
            self._operations.append(one.operation)
        return [slot_of(output) for output in outputs]

    @cached_property
    def _guarded_steps(self) -> list[_Step]:
        pairs = zip(self._operations, self._steps, strict=True)
        return [(_GUARDED.get(op, kernel), used, slot) for op, (kernel, used, slot) in pairs]

    def __call__(self, arrays: Sequence[Array], is_guarded: bool = False) -> list[Array]:
        """If it `is_guarded`, zero times anything is zero, even times infinity or NaN.

        That keeps the infinite slope of something with no influence out of the derivatives.
        """
        given = zip(self._inputs, arrays, strict=True)
        padded = [array.reshape(len(array), *self._padded(one.shape)) for one, array in given]
        pairs = zip(self.elementwise(padded, is_guarded), self._shapes, strict=True)
        return [found.reshape(len(found), *shape) for found, shape in pairs]

    @np.errstate(all="ignore")
    def elementwise(self, arrays: Sequence[Array], is_guarded: bool = False) -> list[Array]:
        """With the inputs as they are. A tape of scalars takes any that broadcast together."""
        slots: list = [*arrays, *self._slots[len(arrays) :]]
        for kernel, used, slot in self._guarded_steps if is_guarded else self._steps:
            if len(used) == 2:
                slots[slot] = kernel(slots[used[0]], slots[used[1]])
            else:
                slots[slot] = kernel(*[slots[i] for i in used])
        return [slots[i] for i in self._outputs]
