"""Copy, tidy and evaluate PyTensor graphs without compiling them or touching the user's."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncationCheck
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar as ps
from pytensor import sparse
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.type import TensorType

from likelihoodlab.errors import GLOBAL_SETTINGS, ModelError, silence
from likelihoodlab.likelihood.evaluating.whole_arrays import LOGISTIC_FUNCTIONS, clip
from likelihoodlab.likelihood.numpy_code.user_code import UserCode, is_users_instance

_NARROW_FLOATS = ("float16", "float32")
_LOOPS_KEPT = 16
_COPIES: ContextVar[dict[Any, Any]] = ContextVar("copies")
# A thunk keeps its values in shared storage, and the loops and users' operations that different
# nodes share keep state of their own. So only one thread runs a node at a time.
_RUNNING = threading.RLock()


def scalar_op(variable: Variable) -> Any:
    """The scalar operation that computes this variable element by element, if one does."""
    op = variable.owner.op if variable.owner else None
    return op.scalar_op if isinstance(op, Elemwise) else None


def kinds_of(op: object) -> set[str]:
    """The names of an operation's classes, whose modules differ between releases of PyTensor."""
    return {kind.__name__ for kind in type(op).__mro__}


def distribution_name(rv: Variable) -> str:
    """PyMC's name for a random variable's distribution."""
    return getattr(rv.owner.op, "name", None) or type(rv.owner.op).__name__


def is_flat(rv: Variable) -> bool:
    return distribution_name(rv) in ("flat", "half_flat")


def numpy_name(operation: object) -> str:
    """That of the function which a scalar operation stands for, or an empty one."""
    return (getattr(operation, "nfunc_spec", None) or [""])[0]


def is_extremum(operation: object) -> bool:
    return numpy_name(operation) in ("maximum", "minimum")


def dependants(outputs: Iterable[Variable], sources: Iterable[Variable]) -> set[Variable]:
    """The sources, and every variable on the way to the outputs that is computed from them."""
    found = set(sources)
    for node in toposort(list(outputs), blockers=found):
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def sources_of(output: Variable, candidates: Iterable[Variable]) -> list[Variable]:
    """The candidates from which the output is computed, looking no further back than them."""
    candidates = list(candidates)
    found = set(ancestors([output], blockers=candidates))
    return [candidate for candidate in candidates if candidate in found]


def rebuild(
    outputs: Sequence[Variable], improve: Callable[[Variable], Variable | None]
) -> list[Variable]:
    """A copy of the graph in which `improve` may replace each variable, from the inputs up."""
    memo: dict[Variable, Variable] = {}
    for node in toposort(list(outputs)):
        inputs = [memo.get(variable, variable) for variable in node.inputs]
        changed = any(new is not old for new, old in zip(inputs, node.inputs, strict=True))
        copies = (
            node.clone_with_new_inputs(inputs, strict=False).outputs if changed else node.outputs
        )
        for old, new in zip(node.outputs, copies, strict=True):
            better = improve(new)
            memo[old] = new if better is None else better
    return [memo.get(output, output) for output in outputs]


class Formula(OpFromGraph):
    """A subgraph for PyMC's own use. A snapshot has the equivalent `operation` in its place."""

    operation: Elemwise


def snapshot(outputs: Sequence[Variable], replace: Mapping[Variable, Variable]) -> list[Variable]:
    """A copy of the graph in double precision, with its data frozen and its subgraphs inlined.

    PyMC's parameter checks become switches to -inf. JAX would otherwise drop them.
    """
    memo = dict(replace)

    def copy_of(variable: Variable) -> Variable:
        if variable not in memo:
            memo[variable] = _frozen(variable)
        return memo[variable]

    for node in toposort(list(outputs), blockers=list(replace)):
        copies = _copy_node(node, [copy_of(variable) for variable in node.inputs])
        for old, new in zip(node.outputs, copies, strict=True):
            memo.setdefault(old, new)
    return [copy_of(output) for output in outputs]


def with_values(outputs: Sequence[Variable], values: Mapping[Variable, Any]) -> list[Variable]:
    """A snapshot in which these variables are constants."""
    return snapshot(outputs, {v: pt.constant(np.asarray(a, v.dtype)) for v, a in values.items()})


def frozen_leaves(outputs: Sequence[Variable]) -> dict[Variable, Variable]:
    """A constant copy of each array or shared variable in the graph, which its owner may change."""
    leaves = (v for v in ancestors(outputs) if isinstance(v, SharedVariable | Constant))
    return {leaf: copy for leaf in leaves if (copy := _frozen(leaf)) is not leaf}


def _frozen(leaf: Variable) -> Variable:
    if isinstance(leaf.type, SparseTensorType):
        matrix = leaf.get_value() if isinstance(leaf, SharedVariable) else leaf.data
        return sparse.as_sparse_variable(matrix.astype(float))
    if not isinstance(leaf.type, TensorType):
        is_data = isinstance(leaf, SharedVariable) and hasattr(leaf.type, "dtype")
        return leaf.type.make_constant(leaf.get_value()) if is_data else leaf
    dtype = "float64" if leaf.dtype in _NARROW_FLOATS else leaf.dtype
    if not isinstance(leaf, SharedVariable | Constant):
        return leaf
    # The user may change an array later, so it is copied, but a copy needs no copying again.
    copies = _COPIES.get({})
    if getattr(leaf.tag, "is_copy", False):
        copies[leaf] = leaf.data
    elif leaf not in copies:
        value = leaf.get_value() if isinstance(leaf, SharedVariable) else leaf.data
        copies[leaf] = np.array(value, dtype=dtype)
    frozen = pt.constant(copies[leaf])
    frozen.tag.is_copy = True
    return frozen


@contextmanager
def rewriting() -> Iterator[None]:
    """For graphs that no user sees, whose nodes need not record where they were made."""
    with silence(), pytensor.config.change_flags(traceback__limit=0):
        yield


@contextmanager
def sharing_copies() -> Iterator[None]:
    """Within this scope, all snapshots share one copy of each of the user's arrays."""
    token = _COPIES.set(_COPIES.get({}))
    try:
        yield
    finally:
        _COPIES.reset(token)


def _copy_node(node: Apply, inputs: list[Variable]) -> list[Variable]:
    op = node.op
    if isinstance(op, CheckParameterValue):
        holds = pt.all([pt.as_tensor(condition) for condition in inputs[1:]])
        return [pt.switch(holds, inputs[0], np.float64(-np.inf))]
    if isinstance(op, CheckAndRaise) and not isinstance(op, TruncationCheck):
        return [inputs[0]]
    if isinstance(op, Sum) and inputs[0].ndim == 0:
        # PyMC's `CAR` sums a scalar along an axis, which NumPy refuses to do.
        return [_as_type_of(node.out, inputs[0])]
    if any(isinstance(x.type, SparseTensorType) for x in inputs):
        return _without_sparse(node, inputs)
    if isinstance(op, Formula):
        return [op.operation(*inputs)]
    if isinstance(op, OpFromGraph):
        return snapshot(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
    if isinstance(op, Elemwise) and node.outputs[0].dtype in _NARROW_FLOATS:
        wide = [x if x.dtype == "bool" else x.astype("float64") for x in inputs]
        if isinstance(op.scalar_op, ps.Cast):
            return [inputs[0].astype("float64")]
        return list(op.make_node(*wide).outputs)
    if not isinstance(node, Apply):
        # The nodes of a subgraph are frozen in PyTensor 3, and cannot be cloned.
        node = Apply(op, node.inputs, [output.type() for output in node.outputs])
    if (own := _with_own_code(op)) is not op:
        op, node = own, Apply(own, node.inputs, [output.type() for output in node.outputs])
    if isinstance(op, MakeVector) and op.dtype in _NARROW_FLOATS:
        return [MakeVector("float64")(*(x.astype("float64") for x in inputs))]
    if isinstance(op, HasInnerGraph) or getattr(op, "itypes", None):
        # These were built for exact types, so give them what they had.
        inputs = [_as_type_of(*pair) for pair in zip(node.inputs, inputs, strict=True)]
        if isinstance(op, Scan) and _has_checks(op):
            return loop_with(node, op.inner_inputs, op.inner_outputs, inputs)
        return list(node.clone_with_new_inputs(inputs).outputs)
    return list(node.clone_with_new_inputs(inputs, strict=False).outputs)


def _is_users(op: Any) -> bool:
    core = getattr(op, "core_op", None) or getattr(op, "scalar_op", op)
    return bool(getattr(core, "itypes", None)) or is_users_instance(core)


def holds_user_code(outputs: Sequence[Variable]) -> bool:
    """Whether any operation runs Python code of the user's, also within a loop."""
    return any(
        _is_users(op) or (isinstance(op, HasInnerGraph) and holds_user_code(op.inner_outputs))
        for op in (node.op for node in toposort(list(outputs)))
    )


class _ForwardModel(FromFunctionOp):
    """What `wrap_py` makes is pickled by its name, under which a copy would not be found."""

    __reduce__ = object.__reduce__


def _shallow_copy(op: Any) -> Any:
    new: Any = object.__new__(_ForwardModel if type(op) is FromFunctionOp else type(op))
    vars(new).update(vars(op))
    return new


def _with_own_code(op: Any) -> Any:
    """While a model is read, a copy of a user's operation whose code a fit can freeze."""
    copies, core = _COPIES.get(None), getattr(op, "core_op", op)
    if copies is None or isinstance(op, Elemwise) or not _is_users(op) or "perform" in vars(core):
        return op
    if id(op) not in copies:
        new = _shallow_copy(op)
        if op is core:
            source = _shallow_copy(op) if type(op) is FromFunctionOp else op
            new.perform = UserCode(source.perform)
        else:
            new.core_op = _with_own_code(core)
        copies[id(op)] = new, op
    return copies[id(op)][0]


def with_own_code(outputs: Sequence[Variable]) -> list[Variable]:
    """The same graph, with the copies of the user's operations that its snapshots have."""
    nodes = [node for node in toposort(list(outputs)) if _with_own_code(node.op) is not node.op]
    memo: dict[Variable, Variable] = {}
    for node in toposort(list(outputs)) if nodes else ():
        inputs = [memo.get(variable, variable) for variable in node.inputs]
        if node in nodes or inputs != list(node.inputs):
            copy = Apply(_with_own_code(node.op), inputs, [v.clone() for v in node.outputs])
            memo.update(zip(node.outputs, copy.outputs, strict=True))
    return [memo.get(output, output) for output in outputs]


def _has_checks(op: HasInnerGraph) -> bool:
    inner = (node.op for node in toposort(list(op.inner_outputs)))
    return any(
        isinstance(one, CheckParameterValue)
        or (isinstance(one, HasInnerGraph) and _has_checks(one))
        for one in inner
    )


def loop_with(
    node: Apply, arguments: Sequence[Variable], results: Sequence[Variable], inputs: Sequence[Any]
) -> list[Variable]:
    """The outputs of a loop like that of `node`, whose step is a snapshot of these results."""
    fresh = {argument: argument.type() for argument in arguments}
    # Equal loops share their compiled step, so none may hold code that belongs to one fit.
    _COPIES.get({}).update({id(step.op): (step.op,) * 2 for step in toposort(list(results))})
    pairs = zip(node.op.inner_outputs, snapshot(results, fresh), strict=True)
    step = [_as_type_of(*pair) for pair in pairs]
    return Scan(list(fresh.values()), step, node.op.info, node.op.mode)(*inputs, return_list=True)


def _without_sparse(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """A product with fixed sparse data as a sum over its entries, which JAX can differentiate."""
    if all(isinstance(x, Constant) for x in inputs):
        results = node_function(node)(*(x.data for x in inputs))
        return [
            _frozen(v.type.make_constant(r)) for v, r in zip(node.outputs, results, strict=True)
        ]
    fixed = [isinstance(x, Constant) and isinstance(x.type, SparseTensorType) for x in inputs]
    if type(node.op).__name__ not in ("Dot", "StructuredDot") or sum(fixed) != 1:
        raise ModelError(
            f"The sparse operation {node.op} cannot be read. A sparse matrix may only be fixed "
            "data in a matrix product, so make this one dense with `.toarray()`."
        )
    matrix, dense = (inputs[0].data, inputs[1]) if fixed[0] else (inputs[1].data.T, inputs[0].T)
    entries = matrix.tocoo()
    terms = entries.data.reshape(-1, *[1] * (dense.ndim - 1)) * dense[entries.col]
    product = pt.zeros((matrix.shape[0], *tuple(dense.shape)[1:]))[entries.row].inc(terms)
    return [product if fixed[0] else product.T]


def _as_type_of(old: Variable, new: Variable) -> Variable:
    if not isinstance(old.type, TensorType):
        return new
    return new.astype(old.dtype)


@lru_cache(_LOOPS_KEPT)
def _copy_to_run(loop: Scan) -> Scan:
    """PyTensor 2 rewrites the step of a loop that it runs, which could then no longer be read."""
    return loop.clone()


def node_function(node: Apply) -> Callable[..., list[Any]]:
    """One node as a function of NumPy arrays, through the operation's Python implementation."""
    if function := LOGISTIC_FUNCTIONS.get(type(scalar_op(node.outputs[0]))):
        return lambda x: [np.asarray(function(np.asarray(x, float)), node.out.dtype)]
    if isinstance(scalar_op(node.outputs[0]), ps.Clip):
        return lambda *values: [np.asarray(clip(*values), node.out.dtype)]
    storage: dict[Variable, list[Any]] = {v: [None] for v in (*node.inputs, *node.outputs)}
    computed = {variable: [True] for variable in storage}
    with GLOBAL_SETTINGS, pytensor.config.change_flags(mode="FAST_COMPILE"):
        op = _copy_to_run(node.op) if isinstance(node.op, Scan) else node.op
        thunk = op.make_thunk(node, storage, computed, [], impl="py")

    def run(*values: Any) -> list[Any]:
        with _RUNNING:
            for variable, value in zip(node.inputs, values, strict=True):
                storage[variable][0] = value
            for output in node.outputs:
                storage[output][0] = None
            thunk()
            return [storage[output][0] for output in node.outputs]

    return run


def output_shapes(node: Apply) -> list[tuple[Any, ...]]:
    """Those that were seen at the model's start, or else the static ones, with None if unknown."""
    return [getattr(output.tag, "known_shape", output.type.shape) for output in node.outputs]


class Interpreter:
    """Evaluates a graph with NumPy, through PyTensor's own code, with no derivatives."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        nodes = toposort(self.outputs, blockers=self.inputs)
        self._steps = [(node, node_function(node)) for node in nodes]

    def __reduce__(self) -> tuple[Any, ...]:
        return Interpreter, (self.inputs, self.outputs)

    def __call__(self, *values: Any, after: Callable[[Any], Any] | None = None) -> list[Any]:
        """`after` may change the result of each step."""
        known = {
            variable: np.asarray(value, variable.dtype) if hasattr(variable, "dtype") else value
            for variable, value in zip(self.inputs, values, strict=True)
        }

        def value_of(variable: Variable) -> Any:
            if variable in known:
                return known[variable]
            return variable.data if isinstance(variable, Constant) else variable.get_value()

        with np.errstate(all="ignore"):
            for node, run in self._steps:
                results = run(*map(value_of, node.inputs))
                for output, result in zip(node.outputs, results, strict=True):
                    known.setdefault(output, after(result) if after else result)
        return [value_of(output) for output in self.outputs]


def over_batch(
    inputs: Sequence[Variable], outputs: Sequence[Variable], shared: Sequence[Variable] = ()
) -> Interpreter:
    """An interpreter whose inputs and outputs all have a leading axis of one length.

    Any `shared` inputs come after the others, and have no such axis.
    """
    stacked = [pt.tensor(dtype=one.dtype, shape=(None, *one.type.shape)) for one in inputs]
    results = vectorize_graph(list(outputs), dict(zip(inputs, stacked, strict=True)))
    pairs = zip(results, outputs, strict=True)
    batches = [new if new.ndim > old.ndim else new[None] for new, old in pairs]
    return Interpreter([*stacked, *shared], batches)


def evaluate(outputs: Sequence[Variable], values: Mapping[Variable, Any]) -> list[Any]:
    return Interpreter(list(values), outputs)(*values.values())


def any_is_complex(variables: Sequence[Variable]) -> bool:
    return any("complex" in getattr(variable.type, "dtype", "") for variable in variables)


def is_users_own(op: object) -> bool:
    """Whether an operation runs the user's own Python code, as `wrap_py` and `pm.ode` do."""
    return any(getattr(op, mark, None) for mark in ("itypes", "_itypes", "is_called_whole"))


def note_shapes(outputs: Sequence[Variable], point: Mapping[Variable, Any]) -> None:
    """Tag the results of users' own operations with the shapes that they have at a valid point.

    JAX needs them before any value exists, and such an operation may fail at made-up values.
    """
    own = [v for v in ancestors(outputs) if v.owner and is_users_own(v.owner.op)]
    for variable, value in zip(own, evaluate(own, point), strict=True):
        variable.tag.known_shape = np.shape(value)
