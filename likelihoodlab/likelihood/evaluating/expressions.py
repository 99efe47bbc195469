"""Arrays that record what NumPy is asked to do with them, so that it can be differentiated.

Whatever depends on no input stays a plain NumPy array, and so is worked out once. The same
operation on the same arguments gives the same expression, so nothing is worked out twice.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate, count
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.operations import Kernel, Shape

# An array of up to this many entries holds parameters, and not a value for each row.
_SMALL = 64
# A selection is moved ahead of at most this many operations.
_DEEPEST = 40
_SERIALS = count()


def held(x: Array) -> Array:
    """The same value, with no derivative."""
    return x


def share_of_maximum(a: Array, b: Array) -> Array:
    return (a > b) + 0.5 * (a == b)


_WITHOUT_SLOPE = {held, share_of_maximum, np.sign, np.floor, np.ceil, np.trunc, np.rint, np.around}
_WITHOUT_SLOPE |= {np.floor_divide}


class Expression(NDArrayOperatorsMixin):
    __hash__ = object.__hash__

    def __init__(
        self,
        operation: ops.Operation,
        arguments: Sequence[Traced],
        shape: Shape,
        dtype: np.dtype,
        varies: bool,
    ) -> None:
        self.operation, self.arguments = operation, tuple(arguments)
        self.shape, self.ndim, self.size, self.dtype = shape, len(shape), math.prod(shape), dtype
        # Whether it has a derivative in the coordinates.
        self.varies = varies
        # Every expression comes after its arguments in this order.
        self.serial = next(_SERIALS)
        self.uses: dict[Hashable, Expression] = {}

    @classmethod
    def input(cls, shape: Shape, dtype: Any = float, varies: bool = False) -> "Expression":
        return cls(ops.Input(), (), tuple(shape), np.dtype(dtype), varies)

    def __bool__(self) -> NoReturn:
        raise ops.NeedsCompilingError

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise ops.NeedsCompilingError

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Traced, **_: Any) -> Traced:
        return matmul(*inputs) if ufunc is np.matmul else elementwise(ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Traced:
        return _FUNCTIONS[function](*args, **kwargs)

    def __getitem__(self, key: Any) -> Traced:
        return gather(self, positions_in(self)[key])

    def reshape(self, *shape: Any) -> Traced:
        return reshape(self, np.ravel(shape).tolist())

    def ravel(self) -> Traced:
        return reshape(self, (-1,))

    def sum(self, axis: Any = None) -> Traced:
        return reduce(np.add, self, axis)

    def astype(self, dtype: Any) -> Traced:
        return self if self.dtype == dtype else elementwise(_cast_to(np.dtype(dtype)), self)

    @property
    def mT(self) -> Traced:
        *rest, rows, columns = self.shape
        if isinstance(self.operation, ops.Transpose):
            return self.arguments[0]
        operation = ops.Reshape() if 1 in (rows, columns) else ops.Transpose()
        return node(operation, [self], (*rest, columns, rows))


@cache
def _cast_to(dtype: np.dtype) -> Kernel:
    return lambda a: a.astype(dtype)


def varies(value: Traced) -> bool:
    return isinstance(value, Expression) and value.varies


def _is_expression(value: Traced) -> bool:
    return isinstance(value, Expression)


def ancestors(
    outputs: Iterable[Traced], through: Callable[[Traced], bool] = _is_expression
) -> list[Expression]:
    """The expressions of one kind that the outputs need, each after its own arguments."""
    found: set[Expression] = set()
    waiting = list(outputs)
    while waiting:
        if through(one := waiting.pop()) and one not in found:
            found.add(one)
            waiting += one.arguments
    return sorted(found, key=lambda one: one.serial)


def node(
    operation: ops.Operation, arguments: Sequence[Traced], shape: Shape, dtype: Any = None
) -> Expression:
    """The result of one operation, of which at least one argument is an expression."""
    arguments = [a if isinstance(a, Expression) else np.asarray(a) for a in arguments]
    first = next(a for a in arguments if isinstance(a, Expression))
    if isinstance(operation, ops.Reshape):
        while isinstance(first.operation, ops.Reshape):
            arguments = [first := first.arguments[0]]
        if first.shape == shape:
            return first
    key = (operation, shape, *map(_identity, arguments))
    if key not in first.uses:
        dtype = np.result_type(*(a.dtype for a in arguments)) if dtype is None else np.dtype(dtype)
        is_smooth = dtype.kind == "f" and getattr(operation, "function", 0) not in _WITHOUT_SLOPE
        moves = is_smooth and any(map(varies, arguments))
        first.uses[key] = Expression(operation, arguments, shape, dtype, moves)
    return first.uses[key]


def replaced(outputs: Sequence[Traced], new: Mapping[Expression, Expression]) -> list[Traced]:
    """The same functions of other expressions, which may differ in whether they vary."""
    found = dict(new)

    def copy_of(value: Traced) -> Traced:
        return found.get(value, value) if isinstance(value, Expression) else value

    for one in ancestors(outputs):
        if one.arguments and one not in found:
            arguments = [*map(copy_of, one.arguments)]
            if isinstance(one.operation, ops.Inner):
                # It only ever holds a derivative, and so has none of its own.
                found[one] = reduce(np.add, np.multiply(*arguments), -1, keepdims=True)
            else:
                found[one] = node(one.operation, arguments, one.shape, one.dtype)
    return [copy_of(output) for output in outputs]


def _identity(value: Traced) -> Hashable:
    if isinstance(value, Expression):
        return value.serial
    return (value.dtype, value.shape, value.tobytes()) if value.size <= _SMALL else (id(value),)


def _are_known(values: Iterable[Traced]) -> bool:
    return not any(isinstance(value, Expression) for value in values)


def is_number(value: Traced, number: float) -> bool:
    return not isinstance(value, Expression) and np.size(value) == 1 and value == number


@cache
@np.errstate(all="ignore")
def _result_dtype(function: Kernel, *dtypes: np.dtype) -> np.dtype:
    return np.asarray(function(*(np.ones(1, dtype) for dtype in dtypes))).dtype


_common_shape = cache(np.broadcast_shapes)


def elementwise(function: Kernel, *arguments: Traced) -> Traced:
    if _are_known(arguments):
        return function(*arguments)
    given = [a if isinstance(a, Expression) else np.asarray(a) for a in arguments]
    shape = _common_shape(*(a.shape for a in given))
    dtype = _result_dtype(function, *(a.dtype for a in given))
    same = _unchanged_argument(function, given)
    if same is not None and same.shape == shape and same.dtype == dtype:
        return same
    return node(ops.Elementwise(function), given, shape, dtype)


def _unchanged_argument(function: Kernel, given: Sequence[Traced]) -> Traced | None:
    """The argument that the result equals, as that of a product with one does."""
    if function is np.where and not isinstance(given[0], Expression):
        return given[1] if np.all(given[0]) else None if np.any(given[0]) else given[2]
    if function in (np.multiply, np.add):
        neutral = float(function is np.multiply)
        return next((a for a, b in (given, given[::-1]) if is_number(b, neutral)), None)
    inner = getattr(given[0], "operation", None)
    if function is np.negative and inner == ops.Elementwise(np.negative):
        return given[0].arguments[0]
    return None


def reshape(value: Traced, shape: Sequence[int]) -> Traced:
    if not isinstance(value, Expression):
        return np.reshape(value, shape)
    known = math.prod(int(length) for length in shape if length != -1)
    lengths = tuple(value.size // known if length == -1 else int(length) for length in shape)
    return node(ops.Reshape(), [value], lengths)


def broadcast_to(value: Traced, shape: Sequence[int]) -> Traced:
    if not isinstance(value, Expression):
        return np.broadcast_to(value, shape)
    shape = tuple(map(int, shape))
    operation = ops.Reshape() if math.prod(shape) == value.size else ops.Broadcast()
    return node(operation, [value], shape)


def positions_in(value: Traced) -> Array:
    return np.arange(np.size(value)).reshape(np.shape(value))


def gather(source: Traced, index: Traced, depth: int = 0) -> Traced:
    """The entries at these positions of the flattened source."""
    shape = np.shape(index)
    if _are_known([source, index]):
        return np.ravel(source)[index]
    if not isinstance(index, Expression):
        if np.array_equal(np.ravel(index), np.arange(source.size)):
            return reshape(source, shape)
        if depth < _DEEPEST and (found := _gathered_earlier(source, index, depth + 1)) is not None:
            return found
    flat = [reshape(source, (np.size(source),)), reshape(index, (np.size(index),))]
    return reshape(node(ops.Take(), flat, flat[1].shape, source.dtype), shape)


def _gathered_earlier(source: Expression, index: Array, depth: int) -> Traced | None:
    """Selecting first leaves each parameter an elementwise function of its own coordinates."""
    operation, arguments = source.operation, source.arguments
    if isinstance(operation, ops.Reshape):
        return gather(arguments[0], index, depth)
    if isinstance(operation, ops.Take) and source.ndim == 1 and _are_known(arguments[1:]):
        return gather(arguments[0], arguments[1][index], depth)
    if isinstance(operation, ops.Concatenate) and source.ndim == 1 and np.size(index):
        starts = [0, *accumulate(part.size for part in arguments)]
        first, last = np.searchsorted(starts, [np.min(index), np.max(index)], "right") - 1
        return gather(arguments[first], index - starts[first], depth) if first == last else None
    is_aligned = isinstance(operation, ops.Elementwise | ops.Broadcast)
    if not (is_aligned and np.size(index) <= source.size <= _SMALL):
        return None
    parts = [
        gather(a, np.broadcast_to(positions_in(a), source.shape).ravel()[index], depth)
        for a in arguments
    ]
    return elementwise(operation.function, *parts) if hasattr(operation, "function") else parts[0]


def scatter(value: Traced, index: Traced, length: int) -> Traced:
    """Sums along the last axis: each entry is added to its position among `length`."""
    if _are_known([value, index]):
        return np.bincount(index, value, length)
    return node(ops.Scatter(), [value, index], (*np.shape(value)[:-1], length), float)


def transpose(value: Traced, axes: Sequence[int]) -> Traced:
    long = [axis for axis in axes if value.shape[axis] != 1]
    if long == sorted(long):
        return reshape(value, [value.shape[axis] for axis in axes])
    if list(axes) == [*range(value.ndim - 2), value.ndim - 1, value.ndim - 2]:
        return value.mT
    return gather(value, positions_in(value).transpose(axes))


def _moveaxis(value: Traced, source: int, destination: int) -> Traced:
    axes = list(range(value.ndim))
    axes.insert(destination % value.ndim, axes.pop(source))
    return transpose(value, axes)


def concatenate(parts: Sequence[Traced], axis: int = -1) -> Traced:
    """Along the last axis, which is the only one that the package joins."""
    if len(parts) == 1 or _are_known(parts):
        return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)
    shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
    return node(ops.Concatenate(), parts, shape)


def reduce(function: np.ufunc, value: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    if not isinstance(value, Expression):
        return function.reduce(value, axis, keepdims=keepdims)
    axes = normalize_axis_tuple(range(value.ndim) if axis is None else axis, value.ndim)
    kept = tuple(1 if i in axes else length for i, length in enumerate(value.shape))
    if function in (np.logical_and, np.logical_or):
        value = value.astype(bool)
    elif function in (np.add, np.multiply) and value.dtype.kind != "f":
        value = value.astype(int)
    if kept != value.shape:
        operation = ops.Reduce(function, tuple(i - value.ndim for i in axes))
        value = node(operation, [value], kept)
    return value if keepdims else reshape(value, [n for i, n in enumerate(kept) if i not in axes])


def accumulated(function: np.ufunc, value: Traced, axis: int = -1) -> Traced:
    """Running sums or products, one entry after another."""
    if value.shape[axis] > _SMALL:
        raise ops.NeedsCompilingError
    last = _moveaxis(value, axis, -1)
    entries = (last[..., [k]] for k in range(last.shape[-1]))
    return _moveaxis(concatenate(list(accumulate(entries, function))), -1, axis)


def product(a: Traced, b: Traced) -> Traced:
    """That of two stacks of matrices. It is quickest if all of the batch shares the second."""
    if _are_known([a, b]):
        return a @ b
    return node(
        ops.MatMul(), [a, b], (*_common_shape(a.shape[:-1], (*b.shape[:-2], 1)), b.shape[-1])
    )


def matmul(a: Traced, b: Traced) -> Traced:
    left = reshape(a, (1, -1)) if a.ndim == 1 else a
    right = reshape(b, (-1, 1)) if b.ndim == 1 else b
    is_swapped = varies(b) and not varies(a)
    found = product(right.mT, left.mT).mT if is_swapped else product(left, right)
    *batch, rows, columns = found.shape
    return reshape(found, [*batch, *[rows][: a.ndim - 1], *[columns][: b.ndim - 1]])


def cholesky(matrix: Expression) -> Expression:
    """The matrix must be symmetric, as `compiling.triangles` makes it."""
    return node(ops.Cholesky(), [matrix], matrix.shape, float)


def inverse(matrix: Traced, is_lower_triangular: bool = False) -> Traced:
    operation = ops.Inverse(is_lower_triangular)
    if not isinstance(matrix, Expression):
        return operation.kernel(matrix.shape)(matrix)
    return node(operation, [matrix], matrix.shape, float)


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Traced]] = {
    np.where: partial(elementwise, np.where),
    np.clip: lambda a, low, high: np.minimum(np.maximum(a, low), high),
    np.round: partial(elementwise, np.rint),
    np.shape: lambda a: a.shape,
    np.size: lambda a: a.size,
    np.ndim: lambda a: a.ndim,
    np.ones_like: lambda a: np.ones(a.shape, a.dtype),
    np.zeros_like: lambda a: np.zeros(a.shape, a.dtype),
    np.reshape: reshape,
    np.broadcast_to: broadcast_to,
    np.moveaxis: _moveaxis,
    np.concatenate: concatenate,
    np.sum: partial(reduce, np.add),
    np.all: partial(reduce, np.logical_and),
    np.any: partial(reduce, np.logical_or),
    np.max: partial(reduce, np.maximum),
    np.cumsum: partial(accumulated, np.add),
    np.cumprod: partial(accumulated, np.multiply),
}
