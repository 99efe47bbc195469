"""Expressions as a straight line of NumPy calls, which runs on a batch of inputs.

A branch of `np.where` is skipped on any run in which no entry takes it. Most conditions check that
a parameter is valid or choose a form for extreme values, and so are the same in all entries.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array, Traced, finite
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.costs import STEP_EFFORT, effort_of
from likelihoodlab.likelihood.evaluating.expressions import Expression, ancestors
from likelihoodlab.likelihood.evaluating.operations import Kernel, Shape

_WHERE = ops.Elementwise(np.where)
# The share of the runs on which a branch is taken, for counting effort.
_SHARE_TAKEN = 0.6


class _Step(NamedTuple):
    """Each condition has a flag for being true in all entries. The next bit is for being false."""

    # None for the step that tests a condition.
    kernel: Kernel | None
    arguments: tuple[int, ...]
    result: int
    # The flags under any of which nothing needs the result, and that of the step's own condition.
    unless: int
    flag: int = 0
    # For a choice: what gives each branch the shape and the dtype of the result.
    conform: tuple[Kernel, ...] = ()


def finite_if_guarded(x: Array) -> Array:
    """On a guarded run of a tape, entries that are not finite become zero."""
    return x


def _product_with_strong_zero(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _quotient_with_strong_zero(a: Array, b: Array) -> Array:
    return np.where((a == 0) | np.isinf(b), 0.0, a / b)


def _inner_with_strong_zero(a: Array, b: Array) -> Array:
    return _product_with_strong_zero(a, b).sum(axis=-1, keepdims=True)


_GUARDED: dict[ops.Operation | None, Kernel] = {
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
        self._same_as = self._aliases(needed)
        self._slots: list[Array | None] = [None] * len(inputs)
        self._steps: list[_Step] = []
        self._operations: list[ops.Operation | None] = []
        # The effort of a run for each point, and that whatever their number.
        self.effort = 0.0
        self._outputs = self._lay_out(outputs)
        self.overhead = STEP_EFFORT * len(self._steps)

    def _padded(self, shape: Shape) -> Shape:
        return (1,) * (self._rank - len(shape)) + shape

    def _aliases(self, needed: list[Expression]) -> dict[Expression, Expression]:
        """For each expression, the first that has the same entries in the same padded shape."""
        same_as: dict[Expression, Expression] = {}
        for one in needed:
            first = one.arguments[0] if isinstance(one.operation, ops.Reshape) else None
            is_alias = first is not None and self._padded(first.shape) == self._padded(one.shape)
            same_as[one] = same_as[first] if first is not None and is_alias else one
        return same_as

    def _sources(self, values: Sequence[Traced]) -> list[Expression]:
        return [self._same_as[value] for value in values if isinstance(value, Expression)]

    def _condition_of(self, one: Expression) -> Expression | None:
        return next(iter(self._sources(one.arguments[: one.operation == _WHERE])), None)

    def _lay_out(self, outputs: Sequence[Traced]) -> list[int]:
        """Fill in the steps. A result takes over the slot of a value that is no longer needed."""
        kept = self._sources(outputs)
        needed = _depth_first(kept, lambda one: self._sources(one.arguments))
        conditions = dict.fromkeys(
            c for one in needed if (c := self._condition_of(one)) is not None
        )
        flags = {condition: 1 << 2 * k for k, condition in enumerate(conditions)}
        unless = self._when_unneeded(needed, kept, flags)
        last_use = {a: one for one in needed for a in self._sources(one.arguments)}
        slots, free = {one: i for i, one in enumerate(self._inputs)}, list[int]()

        def slot_of(value: Traced, is_elementwise: bool = False) -> int:
            if isinstance(value, Expression):
                return slots[self._same_as[value]]
            # NumPy is quicker with a number than with an array of one entry.
            is_number = is_elementwise and np.size(value) == 1
            shape = () if is_number else (1, *self._padded(np.shape(value)))
            self._slots.append(np.reshape(value, shape))
            return len(self._slots) - 1

        for one in needed:
            if one.arguments:
                is_elementwise = isinstance(one.operation, ops.Elementwise)
                arguments = tuple(slot_of(a, is_elementwise) for a in one.arguments)
                done = (a for a in {*self._sources(one.arguments)} - {*kept} if last_use[a] is one)
                free += sorted(slots[a] for a in done)
                if not free:
                    free.append(len(self._slots))
                    self._slots.append(None)
                slots[one], condition = free.pop(), self._condition_of(one)
                kernel = one.operation.kernel(self._padded(one.shape))
                choice = () if condition is None else (flags[condition], self._conforming(one))
                self._steps.append(_Step(kernel, arguments, slots[one], unless[one], *choice))
                self._operations.append(one.operation)
                self.effort += effort_of(one) * (_SHARE_TAKEN if unless[one] else 1.0)
            if one in flags:
                self._steps.append(_Step(None, (slots[one],), -1, unless[one], flags[one]))
                self._operations.append(None)
        return [slot_of(output) for output in outputs]

    def _conforming(self, choice: Expression) -> tuple[Kernel, ...]:
        shape = (1, *self._padded(choice.shape))

        def spread(a: Array) -> Array:
            return np.broadcast_to(a.astype(choice.dtype), np.broadcast_shapes(a.shape, shape))

        return tuple(
            np.asarray
            if isinstance(a, Expression) and (a.size, a.dtype) == (choice.size, choice.dtype)
            else spread
            for a in choice.arguments[1:]
        )

    def _when_unneeded(
        self, needed: list[Expression], kept: list[Expression], flags: dict[Expression, int]
    ) -> dict[Expression, int]:
        """The flags that rule out every use of each expression."""
        unless = dict.fromkeys(kept, 0)
        for one in reversed(needed):
            flag = 0 if (condition := self._condition_of(one)) is None else flags[condition]
            for i, argument in enumerate(one.arguments):
                own = unless[one] | (flag and (0, flag << 1, flag)[i])
                for source in self._sources([argument]):
                    unless[source] = unless.get(source, own) & own
        return unless

    @cached_property
    def _guarded_steps(self) -> list[_Step]:
        pairs = zip(self._operations, self._steps, strict=True)
        return [step._replace(kernel=_GUARDED.get(op, step.kernel)) for op, step in pairs]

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
        steps, known = self._guarded_steps if is_guarded else self._steps, 0
        for kernel, used, slot, unless, flag, conform in steps:
            if unless & known:
                continue
            if kernel is None:
                count = np.count_nonzero(condition := slots[used[0]])
                known |= flag if count == condition.size else 0 if count else flag << 1
            elif len(used) == 2:
                slots[slot] = kernel(slots[used[0]], slots[used[1]])
            elif known & 3 * flag:
                branch = 0 if known & flag else 1
                slots[slot] = conform[branch](slots[used[1 + branch]])
            else:
                slots[slot] = kernel(*[slots[i] for i in used])
        return [slots[i] for i in self._outputs]


def _depth_first(
    outputs: list[Expression], sources: Callable[[Expression], list[Expression]]
) -> list[Expression]:
    """Each expression after its sources in their order, so a condition precedes its branches."""
    found: dict[Expression, None] = {}
    waiting = [(one, False) for one in reversed(outputs)]
    while waiting:
        one, is_ready = waiting.pop()
        if is_ready:
            found[one] = None
        elif one not in found:
            waiting += [(one, True), *((source, False) for source in reversed(sources(one)))]
    return list(found)
