"""Run a PyTensor graph inside a JAX trace, one node at a time.

PyTensor supplies the JAX form of each operation. Walking the graph ourselves lets us keep shapes
static, call back into Python for operations that JAX lacks, and keep NaN out of derivatives.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from pytensor import scalar as ps
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.shape import Shape, Shape_i

from likelihoodlab import tolerances as tol
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.errors import ModelError, silence
from likelihoodlab.likelihood.compiling.jax_runtime import (
    call_on_host,
    double_precision,
)
from likelihoodlab.likelihood.compiling.links import with_exact_links
from likelihoodlab.likelihood.compiling.rounding_error import rounding_error
from likelihoodlab.likelihood.compiling.speedups import (
    is_incomplete_function,
    streamlined,
    with_costly_functions_masked,
    with_logs_taken_once,
)
from likelihoodlab.likelihood.compiling.tails import with_exact_tails
from likelihoodlab.likelihood.graphs import dependants, node_function, scalar_op
from likelihoodlab.likelihood.violations import is_always

Mode = Literal["exact", "with_errors", "fast"]
# Constants with more entries are passed as arguments, because XLA is slow to compile them in.
_LARGEST_INLINE_CONSTANT = 64
# SciPy computes the incomplete gamma and beta functions, with differences in each of their shapes.
_COST_OF_A_SHAPE = 25.0

_ALWAYS_FINITE_SLOPE = (
    ps.Add, ps.Sub, ps.Neg, ps.Switch, ps.Identity, ps.Second, ps.Cast, ps.Abs, ps.Sign,
    ps.Softplus,
)  # fmt: skip


class Program:
    """A stabilised graph as a function that JAX can trace.

    `inputs` begin with `n_varying` variables, the ones by which the outputs are differentiated.
    """

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], n_varying: int
    ) -> None:
        # This imports JAX, which has to happen before PyTensor's rewrites would do so.
        from likelihoodlab.likelihood.compiling.jax_forms import jax_form

        self._source = (inputs, outputs, n_varying)
        graph = FunctionGraph(list(inputs), with_exact_links(outputs), clone=True)
        with np.errstate(all="ignore"), silence(), double_precision():
            get_mode("JAX").excluding("fusion").optimizer.rewrite(graph)
            self._inputs, varying = graph.inputs, graph.inputs[:n_varying]
            # The exact graph, and one that trades a digit or two for speed.
            exact = streamlined(
                with_costly_functions_masked(with_exact_tails(graph.outputs), varying)
            )
            self._outputs = exact, with_logs_taken_once(exact, varying)
            self._steps = [
                [(node, jax_form(node)) for node in toposort(some)] for some in self._outputs
            ]
        both = [*self._outputs[0], *self._outputs[1]]
        self._varying = dependants(both, varying)
        self._at_risk = _may_spoil_slopes(self._varying)
        leaves = dict.fromkeys([*(v for node in toposort(both) for v in node.inputs), *both])
        self._large = [variable for variable in leaves if _is_large_constant(variable)]
        with double_precision():
            self.constants = tuple(jax.device_put(variable.data) for variable in self._large)

    @property
    def largest_array(self) -> int:
        """The most entries in any array that depends on the varying inputs."""
        shapes = (getattr(variable.type, "shape", ()) for variable in self._varying)
        return max(math.prod(length or 1 for length in shape) for shape in shapes)

    @property
    def relative_cost(self) -> float:
        """The work for one entry, as a multiple of that of an ordinary density."""
        nodes = (node for node, _ in self._steps[0] if is_incomplete_function(node.outputs[0]))
        return 1 + _COST_OF_A_SHAPE * sum(len(node.inputs) - 1 for node in nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, self._source

    def __call__(self, inputs: Sequence[Any], constants: Sequence[Any]) -> list[Any]:
        return self.run(inputs, constants, "exact")[0]

    def run(
        self, inputs: Sequence[Any], constants: Sequence[Any], mode: Mode
    ) -> tuple[list[Any], list[Any]]:
        """The outputs, and in one mode a bound on their rounding errors, in units of precision."""
        with_errors, fast = mode == "with_errors", mode == "fast"
        known = dict(zip([*self._inputs, *self._large], [*inputs, *constants], strict=True))
        errors: dict[Variable, Any] = {}

        def value_of(variable: Variable) -> Any:
            return variable.data if _is_inline(variable) else known[variable]

        for node, function in self._steps[fast]:
            values = [value_of(variable) for variable in node.inputs]
            varying = [variable in self._varying for variable in node.inputs]
            if mode == "exact" and isinstance(scalar_op(node.outputs[0]), ps.Log) and any(varying):
                function = _log_with_finite_curvature
            results = _apply(
                node, function, values, varying, protect=not with_errors and node in self._at_risk
            )
            known.update(zip(node.outputs, results, strict=True))
            if with_errors and function is not None and any(varying) and len(results) == 1:
                incoming = [errors.get(variable) for variable in node.inputs]
                errors[node.out] = rounding_error(node, function, values, incoming, results[0])
        outputs = [jnp.asarray(value_of(output)) for output in self._outputs[fast]]
        bounds = [errors.get(output) for output in self._outputs[fast]]
        pairs = zip(outputs, bounds, strict=True)
        return outputs, [jnp.abs(output) if bound is None else bound for output, bound in pairs]


def _log_with_finite_curvature(x: Any) -> Any:
    """The second derivative of a logarithm holds 1 / x², which overflows unless x is scaled up."""
    is_tiny = x < 1 / tol.LARGE
    scaled = x * jnp.where(is_tiny, tol.LARGE**2, 1.0)
    return jnp.log(scaled) - jnp.where(is_tiny, 2 * np.log(tol.LARGE), 0.0)


def _is_inline(variable: Variable) -> bool:
    return isinstance(variable, Constant) and not _is_large_constant(variable)


def _is_large_constant(variable: Variable) -> bool:
    # A boolean mask decides a shape, so it has to stay concrete.
    return (
        isinstance(variable, Constant)
        and isinstance(variable.data, np.ndarray)
        and variable.data.size > _LARGEST_INLINE_CONSTANT
        and variable.data.dtype != bool
    )


def _apply(
    node: Apply,
    function: Callable[..., Any] | None,
    values: list[Any],
    varying: list[bool],
    protect: bool,
) -> Sequence[Any]:
    if isinstance(node.op, Shape):
        return [np.array(np.shape(values[0]), dtype="int64")]
    if isinstance(node.op, Shape_i):
        return [np.array(np.shape(values[0])[node.op.i], dtype="int64")]
    if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values)):
        try:
            with np.errstate(all="ignore"):
                return node_function(node)(*values)
        except NotImplementedError:
            pass
    if function is None:
        return _call_back(node, values)
    if protect:
        values = _hold_singular_entries(node, function, values, varying)
    if isinstance(values[0], np.ndarray) and values[0].ndim and not scalar_op(node.outputs[0]):
        # NumPy can neither be indexed by a traced value nor be updated with one.
        values = [jnp.asarray(values[0]), *values[1:]]
    try:
        results = function(*values)
    except NotImplementedError:
        return _call_back(node, values)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ModelError(
            "The shape of an array in this model depends on a parameter or on the observed "
            "values. Select entries with `pm.math.switch` in place of slicing or masking."
        ) from error
    return results if len(node.outputs) > 1 else [results]


def _may_spoil_slopes(varying: set[Variable]) -> set[Apply]:
    """The nodes that can have no finite slope while the total is finite."""
    branches = []
    for variable in varying:
        if isinstance(scalar_op(variable), ps.Switch):
            condition, *options = variable.owner.inputs
            by_row = condition in varying and not all(condition.type.broadcastable)
            if by_row or not any(is_always(option, -np.inf) for option in options):
                branches += options
    discarded = set(ancestors(branches))
    return {
        variable.owner
        for variable in varying
        if (operation := scalar_op(variable)) is not None
        and len(variable.owner.outputs) == 1
        and variable.dtype == "float64"
        and not isinstance(operation, _ALWAYS_FINITE_SLOPE)
        and (variable in discarded or isinstance(operation, ps.Pow | ps.Sqrt | ps.Log))
    }


def _hold_singular_entries(
    node: Apply, function: Callable[..., Any], values: list[Any], varying: list[bool]
) -> list[Any]:
    """Stop derivatives at the entries where this operation has no finite slope.

    Such entries sit in branches that a switch discards, or in rows of weight zero. Reverse-mode
    differentiation would multiply their infinite slope by zero, and spread the NaN everywhere.
    """
    operation = scalar_op(node.out)
    held = [jax.lax.stop_gradient(value) for value in values]
    regular = jnp.isfinite(function(*held))
    if not isinstance(operation, ps.Mul | ps.Sqr | ps.Log | ps.Log1p):
        for value in held:
            regular &= jnp.isfinite(value)
    if isinstance(operation, ps.Sqrt):
        regular &= held[0] != 0
    if isinstance(operation, ps.Pow):
        regular &= (held[0] != 0) | (held[1] >= 2)
    triples = zip(values, held, varying, strict=True)
    return [
        jax.lax.select(*jnp.broadcast_arrays(regular, v, h)) if on else v for v, h, on in triples
    ]


def _call_back(node: Apply, values: list[Any]) -> Sequence[Any]:
    """Run an operation in Python from compiled code. JAX cannot differentiate through this."""
    run = node_function(node)
    traced = [i for i, value in enumerate(values) if isinstance(value, jax.Array)]

    def attempt(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        arguments = list(values)
        for position, array in zip(traced, arrays, strict=True):
            arguments[position] = np.array(array)
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in run(*arguments)]

    shapes = [getattr(output.tag, "known_shape", output.type.shape) for output in node.outputs]
    if any(None in shape for shape in shapes):
        shapes = [
            r.shape for r in attempt([np.ones(values[i].shape, values[i].dtype) for i in traced])
        ]
    kinds = [jax.ShapeDtypeStruct(s, v.dtype) for s, v in zip(shapes, node.outputs, strict=True)]

    def over_lanes(*arrays: np.ndarray) -> list[np.ndarray]:
        lanes = arrays[0].shape[: arrays[0].ndim - values[traced[0]].ndim]
        results = [np.empty((*lanes, *kind.shape), kind.dtype) for kind in kinds]
        previous: list[np.ndarray] = []
        for lane in np.ndindex(lanes):
            current = [array[lane] for array in arrays]
            # Idle lanes repeat their neighbour, and need no second call.
            if not previous or not all(map(np.array_equal, previous, current)):
                try:
                    outputs: Sequence[Any] = attempt(current)
                except Exception:
                    # The operation ran at the model's start, so its code works. A search also tries
                    # absurd values, and one at which it fails is impossible.
                    outputs = [np.nan if kind.dtype.kind == "f" else 0 for kind in kinds]
            for result, output in zip(results, outputs, strict=True):
                result[lane] = output
            previous = current
        return results

    return call_on_host(over_lanes, kinds, *(values[i] for i in traced))
