"""Each operation of a graph inside a JAX trace. Importing this module imports JAX.

PyTensor supplies the JAX form of each operation. Applying them ourselves lets us keep shapes
static, call back into Python for operations that JAX lacks, and keep NaN out of derivatives.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors

from likelihoodlab import tolerances as tol
from likelihoodlab.errors import ModelError, silence
from likelihoodlab.likelihood.compiling.jax_runtime import call_on_host, double_precision
from likelihoodlab.likelihood.compiling.special import SPECIAL_FUNCTIONS, is_special, jax_funcify
from likelihoodlab.likelihood.graphs import any_is_complex, node_function, output_shapes, scalar_op
from likelihoodlab.likelihood.proving.violations import is_always

_ALWAYS_FINITE_SLOPE = (
    ps.Add, ps.Sub, ps.Neg, ps.Switch, ps.Identity, ps.Second, ps.Cast, ps.Abs, ps.Sign,
    ps.Softplus,
)  # fmt: skip


class JaxForms:
    """Those of the nodes of a graph, in which these variables are differentiated."""

    def __init__(self, nodes: Sequence[Apply], varying: set[Variable]) -> None:
        # This runs inside the first trace. The constants of a loop would otherwise become values of
        # that trace, and be carried into every later one.
        with (
            np.errstate(all="ignore"),
            silence(),
            double_precision(),
            jax.ensure_compile_time_eval(),
        ):
            self._forms = {node: jax_form(node) for node in nodes}
        self._varying, self._at_risk = varying, _may_spoil_slopes(varying)

    def __getitem__(self, node: Apply) -> Callable[..., Any] | None:
        return self._forms[node]

    @staticmethod
    def is_traced(value: Any) -> bool:
        return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))

    def apply(self, node: Apply, values: list[Any], order: int) -> Sequence[Any]:
        """The results of a node, ready for derivatives up to this order."""
        function, varying = self._forms[node], [v in self._varying for v in node.inputs]
        is_log = isinstance(scalar_op(node.outputs[0]), ps.Log) and node.out.dtype == "float64"
        if order == 2 and is_log and any(varying):
            function = _log_with_finite_curvature
        if function is None:
            return _call_back(node, values)
        if isinstance(values[0], np.ndarray) and values[0].ndim and not scalar_op(node.outputs[0]):
            # NumPy can neither be indexed by a traced value nor be updated with one.
            values = [jnp.asarray(values[0]), *values[1:]]
        try:
            if order > 0 and node in self._at_risk:
                values = _hold_singular_entries(node, function, values, varying)
            results = function(*values)
        except NotImplementedError:
            return _call_back(node, values)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ModelError(
                "The shape of an array in this model depends on a parameter or on the observed "
                "values. Select entries with `pm.math.switch` in place of slicing or masking."
            ) from error
        return results if len(node.outputs) > 1 else [results]


def jax_form(node: Apply) -> Callable[..., Any] | None:
    """None if the operation has to run in Python."""
    operation = scalar_op(node.outputs[0])
    if is_special(operation):
        return None if any_is_complex(node.inputs) else SPECIAL_FUNCTIONS.get(type(operation))
    if isinstance(operation, ps.Add) and node.out.dtype == "bool":
        # PyTensor 2 would count three or more masks in JAX, where it otherwise takes their union.
        return lambda *masks: reduce(jnp.logical_or, masks)
    if isinstance(node.op, HasInnerGraph) and any(map(_lacks_jax_form, node.op.fgraph.variables)):
        return None
    try:
        return jax_funcify(operation or node.op, node=node)
    except (NotImplementedError, AttributeError, ImportError):
        return None


def _lacks_jax_form(variable: Variable) -> bool:
    """Inside a loop PyTensor picks the JAX forms, so a doubtful one sends the loop to Python."""
    operation = scalar_op(variable)
    return is_special(operation) and type(operation) not in SPECIAL_FUNCTIONS


def _log_with_finite_curvature(x: Any) -> Any:
    """The second derivative of a logarithm holds 1 / x², which overflows unless x is scaled up."""
    is_tiny = x < 1 / tol.LARGE
    scaled = x * jnp.where(is_tiny, tol.LARGE**2, 1.0)
    return jnp.log(scaled) - jnp.where(is_tiny, 2 * np.log(tol.LARGE), 0.0)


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

    shapes = output_shapes(node)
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
