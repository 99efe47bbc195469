"""The JAX function for each operation of a graph. Importing this module imports JAX."""

from collections.abc import Callable
from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph

from likelihoodlab.likelihood.compiling.special import SPECIAL_FUNCTIONS, is_special, jax_funcify
from likelihoodlab.likelihood.graphs import scalar_op


def jax_form(node: Apply) -> Callable[..., Any] | None:
    """None if the operation has to run in Python."""
    operation = scalar_op(node.outputs[0])
    if is_special(operation):
        return SPECIAL_FUNCTIONS.get(type(operation))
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
