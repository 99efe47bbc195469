"""A PyTensor graph in a stable form, which can be traced by NumPy's expressions or by JAX."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.shape import Shape, Shape_i

from likelihoodlab.arrays import Array, Traced, namespace
from likelihoodlab.likelihood.compiling.jax_runtime import double_precision, import_dispatch
from likelihoodlab.likelihood.compiling.links import with_exact_links
from likelihoodlab.likelihood.compiling.rounding_error import rounding_error
from likelihoodlab.likelihood.compiling.speedups import (
    is_incomplete_function,
    streamlined,
    with_costly_functions_masked,
    with_logs_taken_once,
    with_shares_added_up,
)
from likelihoodlab.likelihood.compiling.tails import with_exact_tails
from likelihoodlab.likelihood.compiling.triangles import with_whole_matrices
from likelihoodlab.likelihood.evaluating.nodes import NumpyForms
from likelihoodlab.likelihood.graphs import (
    Interpreter,
    dependants,
    is_users_own,
    node_function,
    over_batch,
    rewriting,
)
from likelihoodlab.likelihood.numpy_code.row_function import RowFunction

Mode = Literal["exact", "with_errors", "fast"]
# The derivatives that are taken of a graph in each mode.
ORDERS: dict[Mode, int] = {"with_errors": 0, "fast": 1, "exact": 2}
# Constants with more entries are passed as arguments, because XLA is slow to compile them in.
_LARGEST_INLINE_CONSTANT = 64
# SciPy computes the incomplete gamma and beta functions, with differences in each of their shapes.
_COST_OF_A_SHAPE = 25.0


class Forms(Protocol):
    """How one kind of traced array carries out the nodes of a graph."""

    def __getitem__(self, node: Apply) -> Callable[..., Traced] | None: ...
    def is_traced(self, value: Traced) -> bool: ...
    def apply(self, node: Apply, values: list[Traced], order: int) -> Sequence[Traced]: ...


class Program:
    """`inputs` begin with `n_varying` variables, by which the outputs are differentiated."""

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], n_varying: int
    ) -> None:
        self._source = (inputs, outputs, n_varying)
        improved = with_exact_links(with_shares_added_up(outputs))
        graph = FunctionGraph(list(inputs), improved, clone=True)
        with np.errstate(all="ignore"), rewriting(), _scope_for_rewriting(graph):
            get_mode("JAX").excluding("fusion").optimizer.rewrite(graph)
            self._inputs, self._parameters = graph.inputs, graph.inputs[:n_varying]
            stable = with_exact_tails(with_whole_matrices(graph.outputs))
            masked = with_costly_functions_masked(stable, self._parameters)
            self._exact = streamlined(masked)
        self._nodes = list(toposort(self._exact))
        self._varying = dependants(self._exact, self._parameters)
        leaves = dict.fromkeys([*(v for node in self._nodes for v in node.inputs), *self._exact])
        self._large = [variable for variable in leaves if _is_large_constant(variable)]
        self.constants: tuple[Array, ...] = tuple(variable.data for variable in self._large)

    @cached_property
    def _fast(self) -> list[Variable]:
        """The outputs in a form that trades a digit or two for speed."""
        return with_logs_taken_once(self._exact, self._parameters)

    @cached_property
    def _jax_forms(self) -> Forms:
        from likelihoodlab.likelihood.compiling.jax_forms import JaxForms

        both = [*self._exact, *self._fast]
        return JaxForms(list(toposort(both)), dependants(both, self._parameters))

    @property
    def largest_array(self) -> int:
        """The most entries in any array that depends on the varying inputs."""
        shapes = (getattr(variable.type, "shape", ()) for variable in self._varying)
        return max(math.prod(length or 1 for length in shape) for shape in shapes)

    @property
    def calls_python(self) -> bool:
        """Whether it holds a function that compiled code could only call back."""
        return any(is_users_own(n.op) or isinstance(n.op, RowFunction) for n in self._nodes)

    @property
    def relative_cost(self) -> float:
        """The work for one entry, as a multiple of that of an ordinary density."""
        nodes = (node for node in self._nodes if is_incomplete_function(node.outputs[0]))
        return 1 + _COST_OF_A_SHAPE * sum(len(node.inputs) - 1 for node in nodes)

    @cached_property
    def over_batch(self) -> Interpreter:
        """The plain values, for inputs that have a leading axis."""
        return over_batch(*self._source[:2])

    @cached_property
    def interpreted(self) -> Interpreter:
        """The stable form, by each operation's own Python code."""
        return Interpreter(self._inputs, self._exact)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, self._source

    def __call__(self, inputs: Sequence[Traced], constants: Sequence[Traced]) -> list[Traced]:
        return self.run(inputs, constants, "exact")[0]

    def run(
        self, inputs: Sequence[Traced], constants: Sequence[Traced], mode: Mode
    ) -> tuple[list[Traced], list[Traced]]:
        """The outputs, and in one mode a bound on their rounding errors, in units of precision."""
        xp, wanted = namespace(*inputs), self._fast if mode == "fast" else self._exact
        forms = NumpyForms() if xp is np else self._jax_forms
        large = dict(zip(self._large, constants, strict=True))
        known = dict(zip(self._inputs, inputs, strict=True)) | large
        errors: dict[Variable, Traced] = {}

        def value_of(variable: Variable) -> Traced:
            is_inline = isinstance(variable, Constant) and variable not in large
            return variable.data if is_inline else known[variable]

        for node in toposort(wanted) if mode == "fast" else self._nodes:
            values = [value_of(variable) for variable in node.inputs]
            results = _if_known(node, values, forms) or forms.apply(node, values, ORDERS[mode])
            # An array with no entries depends on nothing.
            results = [np.zeros(r.shape, r.dtype) if _is_empty(r) else r for r in results]
            known.update(zip(node.outputs, results, strict=True))
            has_error = mode == "with_errors" and node.outputs[0] in self._varying
            has_error = has_error and not _is_empty(results[0])
            if has_error and len(results) == 1 and (function := forms[node]) is not None:
                incoming = [errors.get(variable) for variable in node.inputs]
                errors[node.out] = rounding_error(node, function, values, incoming, results[0])
        found = [value_of(output) for output in wanted]
        outputs = [one if forms.is_traced(one) else xp.asarray(one) for one in found]
        pairs = zip(outputs, map(errors.get, wanted), strict=True)
        return outputs, [xp.abs(output) if bound is None else bound for output, bound in pairs]


def _scope_for_rewriting(graph: FunctionGraph) -> AbstractContextManager[Any]:
    """Rewriting a loop may run JAX, which must not be left to PyTensor to import and set up."""
    operations = (getattr(node.op, "core_op", node.op) for node in graph.apply_nodes)
    if not any(isinstance(operation, HasInnerGraph) for operation in operations):
        return nullcontext()
    import_dispatch()
    return double_precision()


def _if_known(node: Apply, values: list[Traced], forms: Forms) -> list[Array] | None:
    """The results of a node that needs no traced value, or only the shape of one."""
    if isinstance(node.op, Shape):
        return [np.array(np.shape(values[0]), dtype="int64")]
    if isinstance(node.op, Shape_i):
        return [np.array(np.shape(values[0])[node.op.i], dtype="int64")]
    if not any(map(forms.is_traced, values)):
        with suppress(NotImplementedError), np.errstate(all="ignore"):
            return node_function(node)(*values)
    return None


def _is_empty(value: Traced) -> bool:
    return getattr(value, "size", 1) == 0


def _is_large_constant(variable: Variable) -> bool:
    # A boolean mask decides a shape, so it has to stay concrete.
    return (
        isinstance(variable, Constant)
        and isinstance(variable.data, np.ndarray)
        and variable.data.size > _LARGEST_INLINE_CONSTANT
        and variable.data.dtype != bool
    )
