"""Each operation of a PyTensor graph as a function of expressions."""

import math
import pkgutil
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise

import numpy as np
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import CAReduce, DimShuffle

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.likelihood.compiling.tails import (
    LogBetaTail,
    LogGammaTail,
    LogI0e,
    log_beta_tail,
)
from likelihoodlab.likelihood.evaluating import expressions as ex
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating import slopes
from likelihoodlab.likelihood.evaluating.accepted import is_accepted
from likelihoodlab.likelihood.evaluating.expressions import Expression, elementwise
from likelihoodlab.likelihood.evaluating.user_functions import UserFunction
from likelihoodlab.likelihood.evaluating.whole_arrays import LOGISTIC_FUNCTIONS, clip
from likelihoodlab.likelihood.graphs import (
    any_is_complex,
    is_users_own,
    kinds_of,
    node_function,
    numpy_name,
    output_shapes,
    scalar_op,
)
from likelihoodlab.likelihood.numpy_code.row_function import RowFunction

Form = Callable[..., Traced]

_FUNCTIONS: dict[type, ops.Kernel] = {
    **LOGISTIC_FUNCTIONS,
    ps.TriGamma: slopes.trigamma,
    ps.Switch: np.where,
    LogI0e: slopes.log_i0e,
    LogBetaTail: log_beta_tail,
}
_ON_TRUTH_VALUES: dict[np.ufunc, np.ufunc] = {
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
}
_UNCHANGED = {"SpecifyShape", "ViewOp", "ScalarFromTensor", "TensorFromScalar"}
# Operations that copy entries of their first input, and of their first two.
_SELECTING = {
    "Subtensor",
    "AdvancedSubtensor",
    "AdvancedSubtensor1",
    "Repeat",
    "ExtractDiag",
    "Split",
}
_UPDATING = {"IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"}
# A user's function with more inputs than this is differenced in the model's parameters.
_MOST_DIFFERENCED = 12


def numpy_function(operation: object) -> ops.Kernel | None:
    """The elementwise function of arrays that a PyTensor operation stands for, if there is one."""
    if isinstance(operation, LogGammaTail):
        return slopes.log_upper_gamma if operation.upper else slopes.log_lower_gamma
    if type(operation) in _FUNCTIONS:
        return _FUNCTIONS[type(operation)]
    name = numpy_name(operation)
    if not (name and isinstance(operation, ps.ScalarOp)):
        return None
    return pkgutil.resolve_name(name) if "." in name else getattr(np, name)


class NumpyForms:
    def __getitem__(self, node: Apply) -> Form:
        return numpy_form(node)

    @staticmethod
    def is_traced(value: Traced) -> bool:
        return isinstance(value, Expression)

    def apply(self, node: Apply, values: list[Traced], order: int) -> Sequence[Traced]:
        results = numpy_form(node)(*values)
        return results if len(node.outputs) > 1 else [results]


def numpy_form(node: Apply) -> Form:
    op = getattr(node.op, "core_op", node.op)
    kinds, operation = kinds_of(op), scalar_op(node.outputs[0]) or op
    if is_users_own(node.op):
        return partial(_users_own, node)
    if isinstance(op, RowFunction):
        return partial(elementwise, op.on_arrays)
    if not is_accepted(node):
        return partial(_opaque, node)
    if isinstance(operation, ps.Identity) or kinds & _UNCHANGED:
        return lambda value, *_: value
    if isinstance(operation, ps.Cast):
        return lambda value: value.astype(_widened(node.out.dtype))
    if isinstance(operation, ps.Second):
        return lambda like, a: ex.broadcast_to(a, np.broadcast_shapes(np.shape(like), np.shape(a)))
    if isinstance(operation, ps.Clip):
        return lambda *values: clip(*(_typed(v, _widened(node.out.dtype)) for v in values))
    if isinstance(operation, ps.Composite):
        return partial(_composite, operation)
    if function := numpy_function(operation):
        return partial(_elementwise, function, _widened(node.outputs[0].dtype))
    if "Dot" in kinds:
        return ex.matmul
    if form := _matrix_form(op, kinds):
        return form
    return _structural_form(node, kinds)


def _matrix_form(op: Op, kinds: set[str]) -> Form | None:
    if "Cholesky" in kinds:
        return ex.cholesky if op.lower else lambda matrix: ex.cholesky(matrix).mT
    if "MatrixInverse" in kinds:
        return ex.inverse
    if "Solve" in kinds:
        return lambda matrix, b: _applied(ex.inverse(matrix), b, op.b_ndim)
    if "SolveTriangular" in kinds:
        return lambda matrix, b: _applied(_triangular_inverse(matrix, op.lower), b, op.b_ndim)
    return None


def _triangular_inverse(matrix: Traced, is_lower: bool) -> Traced:
    lower = matrix if is_lower else matrix.mT
    if not isinstance(getattr(lower, "operation", None), ops.Cholesky):
        lower = np.where(np.tri(lower.shape[-1], dtype=bool), lower, 0.0)
    found = ex.inverse(lower, is_lower_triangular=True)
    return found if is_lower else found.mT


def _applied(matrix: Traced, b: Traced, b_ndim: int) -> Traced:
    if b_ndim == 2:
        return ex.matmul(matrix, b)
    found = ex.matmul(matrix, ex.reshape(b, (*b.shape, 1)))
    return ex.reshape(found, found.shape[:-1])


def _structural_form(node: Apply, kinds: set[str]) -> Form:
    op = node.op
    if isinstance(op, DimShuffle):
        return partial(_shuffled, op)
    if isinstance(op, CAReduce) and isinstance(function := numpy_function(op.scalar_op), np.ufunc):
        return partial(_reduced, function, op.axis)
    if "Reshape" in kinds:
        return lambda value, shape: ex.reshape(value, np.ravel(shape).tolist())
    if "Alloc" in kinds:
        return lambda value, *shape: ex.broadcast_to(value, [np.asarray(n).item() for n in shape])
    if "CumOp" in kinds:
        function = np.add if op.mode == "add" else np.multiply
        return lambda a: ex.accumulated(function, a.ravel() if op.axis is None else a, op.axis or 0)
    if kinds & {"Softmax", "LogSoftmax"}:
        return partial(_softmax, "LogSoftmax" in kinds, op.axis)
    if kinds & _UPDATING and not op.set_instead_of_inc:
        return partial(_incremented, node)
    if kinds & (_SELECTING | _UPDATING):
        return partial(_copied, node, range(2 if kinds & _UPDATING else 1))
    if "MakeVector" in kinds:
        dtype = _widened(node.out.dtype)
        return lambda *values: ex.concatenate([ex.reshape(v, [1]) for v in values]).astype(dtype)
    if "Join" in kinds:
        # In PyTensor 2 the axis of a join is its first input.
        has_axis = node.inputs[0].ndim == 0
        return partial(_copied, node, range(has_axis, len(node.inputs)))
    return partial(_opaque, node)


def _widened(dtype: str) -> np.dtype:
    return np.dtype(float if dtype.startswith("float") else dtype)


def _typed(value: Traced, dtype: np.dtype) -> Traced:
    return (value if isinstance(value, Expression) else np.asarray(value)).astype(dtype)


def _elementwise(function: ops.Kernel, dtype: np.dtype, *values: Traced) -> Traced:
    # NumPy would take a function of small integers in half precision.
    first = int(function is np.where)
    given = [v if isinstance(v, Expression) else np.asarray(v) for v in values]
    given[first:] = [v if dtype.kind == "b" else v.astype(dtype) for v in given[first:]]
    if isinstance(function, np.ufunc) and len(given) > function.nin:
        return reduce(partial(elementwise, function), given)
    return elementwise(function, *given)


def _composite(operation: ps.Composite, *values: Traced) -> Traced:
    """Several scalar operations in one, as PyTensor makes of a whole power."""
    known = dict(zip(operation.inputs, values, strict=True))
    for node in toposort(list(operation.outputs)):
        arguments = [v.data if isinstance(v, Constant) else known[v] for v in node.inputs]
        [known[node.outputs[0]]] = NumpyForms().apply(node, arguments, 0)
    found = [known[output] for output in operation.outputs]
    return found if len(found) > 1 else found[0]


def _shuffled(op: DimShuffle, value: Traced) -> Traced:
    kept = [axis for axis in op.new_order if axis != "x"]
    moved = ex.transpose(value, [*(i for i in range(value.ndim) if i not in kept), *kept])
    return ex.reshape(moved, [1 if axis == "x" else value.shape[axis] for axis in op.new_order])


def _reduced(function: np.ufunc, axis: Sequence[int] | None, value: Traced) -> Traced:
    function = _ON_TRUTH_VALUES.get(function, function)
    if function is np.add or not ex.varies(value):
        return ex.reduce(function, value, axis)
    if function is np.multiply:
        for one in sorted(range(value.ndim) if axis is None else axis, reverse=True):
            value = np.moveaxis(ex.accumulated(function, value, one), one, -1)[..., -1]
        return value
    # An extremum follows the entries that attain it.
    is_extreme = value == ex.reduce(function, elementwise(ex.held, value), axis, keepdims=True)
    return ex.reduce(np.add, np.where(is_extreme, value, 0.0), axis) / is_extreme.sum(axis)


def _softmax(is_log: bool, axis: int | None, value: Traced) -> Traced:
    shifted = value - ex.reduce(np.maximum, elementwise(ex.held, value), axis, keepdims=True)
    total = ex.reduce(np.add, np.exp(shifted), axis, keepdims=True)
    return shifted - np.log(total) if is_log else np.exp(shifted) / total


def _copied(node: Apply, sources: range, *values: Traced) -> Traced:
    """Running the operation on the positions of the entries shows which one goes where."""
    flat = ex.concatenate([ex.reshape(values[i], [np.size(values[i])]) for i in sources])
    if node.outputs[0].dtype not in ("float64", "int64"):
        wide = [v.astype("int64") if i in sources else v for i, v in enumerate(node.inputs)]
        node = node.op.make_node(*wide)
    starts = np.cumsum([0, *(np.size(values[i]) for i in sources)])
    arguments = list(values)
    for i, start in zip(sources, starts, strict=False):
        arguments[i] = (start + ex.positions_in(values[i])).astype(node.outputs[0].dtype)
    if not any(isinstance(value, Expression) for value in arguments):
        positions = node_function(node)(*arguments)
        found = [ex.gather(flat, np.asarray(some).astype(int)) for some in positions]
        return found if len(found) > 1 else found[0]
    # The data choose the entries. An index that is out of range chooses NaN.
    (source, *index), size = values, np.size(flat)
    if len(index) == np.ndim(source) == 1 and _is_lookup(node):
        chosen = _places((size,), index)
    else:
        chosen = _opaque(node, *arguments, failure=size).astype(int)
    return ex.gather(ex.concatenate([flat, np.array([np.nan])]), chosen).astype(flat.dtype)


def _is_lookup(node: Apply) -> bool:
    """Whether it takes the entries of a vector at an array of positions."""
    is_advanced = bool(kinds_of(node.op) & {"AdvancedSubtensor", "AdvancedSubtensor1"})
    return is_advanced and getattr(node.inputs[1], "dtype", "bool") != "bool"


def _incremented(node: Apply, base: Traced, added: Traced, *index: Traced) -> Traced:
    if node.out.dtype != "float64":
        return _opaque(node, base, added, *index)
    is_known = not any(isinstance(value, Expression) for value in index)
    run, zeros = node_function(node), partial(np.zeros, np.shape(base))
    if is_known and run(zeros(), np.ones(np.shape(added)), *index)[0].max(initial=0) <= 1:
        [positions] = run(zeros(), 1.0 + ex.positions_in(added), *index)
        padded = ex.concatenate([np.zeros(1), ex.reshape(added, [np.size(added)])])
        return base + ex.gather(padded, positions.astype(int))
    # Only arrays of positions can name an entry twice.
    has_slices = any(isinstance(entry, slice) for entry in getattr(node.op, "idx_list", ()))
    if has_slices or not (is_known or all(map(_holds_positions, node.inputs[2:]))):
        return _opaque(node, base, added, *index)
    places = ex.positions_in(base)[index] if is_known else _places(np.shape(base), index)
    entries = ex.reshape(ex.broadcast_to(added, places.shape), [places.size])
    # One more entry collects what an index that is out of range names, and makes all of them NaN.
    size = np.size(base)
    sums = ex.scatter(entries, places.ravel(), size + 1)[:size]
    found = base + ex.reshape(sums, np.shape(base))
    return np.where(np.all(places < size), found, np.nan)


def _holds_positions(index: Variable) -> bool:
    return "int" in getattr(index.type, "dtype", "")


def _places(shape: ops.Shape, index: Sequence[Traced]) -> Traced:
    """The flat positions that arrays of positions name, or else the size of the whole array."""
    flat, is_inside = np.int64(0), np.True_
    for length, own in zip(shape, index, strict=False):
        own = np.where(own < 0, length, 0) + own.astype(int)
        flat, is_inside = flat * length + own, is_inside & (own >= 0) & (own < length)
    rest = shape[len(index) :]
    first, is_inside = (ex.reshape(a, (*a.shape, *[1] * len(rest))) for a in (flat, is_inside))
    places = first * math.prod(rest) + np.arange(math.prod(rest)).reshape(rest)
    return np.where(is_inside, places, math.prod(shape))


def _is_complex(node: Apply) -> bool:
    """An expression has a derivative only if it is real, so a complex one would seem fixed."""
    return any_is_complex([*node.inputs, *node.outputs])


def _users_own(node: Apply, *values: Traced) -> Traced:
    """A forward model, as a function of all its inputs end to end."""
    shapes = output_shapes(node)
    if any(None in shape for shape in shapes) or _is_complex(node):
        raise ops.NeedsCompilingError
    run = node_function(node)
    traced = {i: v for i, v in enumerate(values) if isinstance(v, Expression)}
    starts = np.cumsum([0, *(value.size for value in traced.values())])
    ends = np.cumsum([0, *(math.prod(shape) for shape in shapes)])

    def call(u: Array) -> Array:
        parts = zip(traced.items(), np.split(u, starts[1:-1]), strict=True)
        given = {i: part.reshape(v.shape).astype(node.inputs[i].dtype) for (i, v), part in parts}
        try:
            results = run(*(given.get(i, value) for i, value in enumerate(values)))
        except Exception:
            # The operation ran at the model's start, so its code works. A search also tries absurd
            # values, and one at which it fails is impossible.
            return np.full(ends[-1], np.nan)
        return np.concatenate([np.ravel(result) for result in results], dtype=float)

    flat = ex.concatenate([value.ravel().astype(float) for value in traced.values()])
    if all(map(ex.varies, traced.values())) and flat.size <= _MOST_DIFFERENCED:
        found = UserFunction.applied(call, flat, int(ends[-1]))
    else:
        found = ex.node(ops.Opaque(call, (flat.shape,)), [flat], (int(ends[-1]),), float)
    pairs = zip(pairwise(ends), shapes, node.outputs, strict=True)
    results = [
        ex.reshape(found[a:b], shape).astype(_widened(v.dtype)) for (a, b), shape, v in pairs
    ]
    return results if len(results) > 1 else results[0]


def _opaque(node: Apply, *values: Traced, failure: int | None = None) -> Traced:
    """Any operation whose shape is known, by its own Python code."""
    shapes = [getattr(output.type, "shape", [None]) for output in node.outputs]
    if any(None in shape for shape in shapes) or _is_complex(node):
        raise ops.NeedsCompilingError
    run = node_function(node)
    traced = [i for i, value in enumerate(values) if isinstance(value, Expression)]

    def call(k: int, *arrays: Array) -> Array:
        given = dict(zip(traced, arrays, strict=True))
        try:
            return run(*(given.get(i, value) for i, value in enumerate(values)))[k]
        except IndexError:
            if failure is None:
                raise
            return np.full(shapes[k], failure, node.outputs[k].dtype)

    arguments = [values[i] for i in traced]
    own = tuple(value.shape for value in arguments)
    found = [
        ex.node(ops.Opaque(partial(call, k), own), arguments, tuple(shapes[k]), output.dtype)
        for k, output in enumerate(node.outputs)
    ]
    return found if len(found) > 1 else found[0]
