"""Tell a graph's structure from its data, so that models of one structure share compiled code."""

from collections.abc import Hashable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.type import TensorType

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import dependants, evaluate, is_users_own, snapshot

# The most entries of a constant that count as structure. Whole numbers may be shapes.
_LARGEST_STRUCTURAL = {"f": 8, "i": 64, "u": 64}
# The operations of these modules are equal only if they compute the same. A user's need not be.
_KNOWN_MODULES = ("pytensor.tensor", "pytensor.scalar", "pymc.distributions", "likelihoodlab")


def with_data_as_inputs(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], dict[Variable, Array]]:
    """The graph with a new input for each array of data, and the values of those inputs.

    What depends on data alone is worked out first, so that compiled code does not repeat it.
    """
    varying = dependants(outputs, inputs)
    used = (
        v for node in toposort(list(outputs)) if node.outputs[0] in varying for v in node.inputs
    )
    fixed = [v for v in dict.fromkeys(used) if v not in varying and isinstance(v.type, TensorType)]
    data, replacements = {}, {}
    for variable, found in zip(fixed, evaluate(fixed, {}), strict=True):
        value = np.asarray(found, variable.dtype)
        # An array of one number stays, because rewrites can drop its branches and factors.
        if value.size > _LARGEST_STRUCTURAL.get(value.dtype.kind, np.inf) and np.any(
            value != value.flat[0]
        ):
            replacements[variable] = pt.tensor(dtype=variable.dtype, shape=value.shape)
            data[replacements[variable]] = value
        elif variable.owner:
            replacements[variable] = pt.constant(value, dtype=variable.dtype)
    return snapshot(outputs, replacements), data


def fingerprint(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Hashable:
    """Equal for two graphs only if they compute the same. None where that cannot be known."""
    names: dict[Variable, Hashable] = {v: (i, v.type) for i, v in enumerate(inputs)}
    for leaf in set(graph_inputs(outputs)) - names.keys():
        if not isinstance(leaf, Constant):
            return None
        is_array = isinstance(leaf.type, TensorType)
        names[leaf] = leaf.type, np.asarray(leaf.data).tobytes() if is_array else repr(leaf.data)
    steps = []
    for step, node in enumerate(toposort(list(outputs))):
        op = getattr(node.op, "scalar_op", None) or getattr(node.op, "core_op", node.op)
        is_known = type(op).__module__.startswith(_KNOWN_MODULES) and not is_users_own(op)
        if isinstance(op, HasInnerGraph) or not is_known:
            return None
        steps.append((node.op, *(names[variable] for variable in node.inputs)))
        names |= {output: ("step", step, k) for k, output in enumerate(node.outputs)}
    return (*(names[variable] for variable in (*inputs, *outputs)), *steps)
