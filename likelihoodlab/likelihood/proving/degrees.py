"""Prove that a graph is a polynomial in some of its inputs, by abstract interpretation.

Each variable gets the set of degrees that its monomials may have. An operation that is not known
here gives `UNKNOWN`, so a proof may be missed but is never wrong.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from itertools import product

import numpy as np
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan

from likelihoodlab.likelihood.graphs import kinds_of, scalar_op
from likelihoodlab.likelihood.proving.violations import constant_of

Degrees = frozenset[int]
# No model is treated specially for being cubic, so this degree stands for all that is not proved.
_BEYOND = 3
ZERO, CONSTANT, LINEAR, UNKNOWN = (frozenset(some) for some in ((), (0,), (1,), (_BEYOND,)))

# Operations that are linear in their first input, in their first two together, or in all together.
_LINEAR_IN_FIRST = {
    "DimShuffle", "Reshape", "Alloc", "SpecifyShape", "Repeat", "ExtractDiag", "Split", "ViewOp",
    "DeepCopyOp", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Sum", "ScalarFromTensor",
    "TensorFromScalar",
}  # fmt: skip
_UPDATING = {"IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"}
_GATHERING = {"MakeVector", "Join"}
_PRODUCTS = {"Dot", "BatchedDot", "Convolve1d"}
_SOLVERS = {"SolveBase", "CholeskySolve"}


def degrees(
    outputs: Sequence[Variable], sources: Iterable[Variable], zeros: Iterable[Variable] = ()
) -> Degrees:
    """The degrees in `sources` among all the outputs, when the inputs in `zeros` are zero."""
    known = degrees_of_each(outputs, dict.fromkeys(sources, LINEAR) | dict.fromkeys(zeros, ZERO))
    return _union(known[output] for output in outputs)


def is_polynomial(outputs: Sequence[Variable], sources: Iterable[Variable], degree: int) -> bool:
    return max(degrees(outputs, sources), default=0) <= degree


def degrees_of_each(
    outputs: Sequence[Variable], given: Mapping[Variable, Degrees]
) -> dict[Variable, Degrees]:
    """Those of every variable between the given ones and the outputs."""
    known = dict(given)

    def of(variable: Variable) -> Degrees:
        if variable not in known:
            is_array = isinstance(variable, Constant) and hasattr(variable.type, "dtype")
            known[variable] = ZERO if is_array and not np.any(variable.data) else CONSTANT
        return known[variable]

    for node in toposort(list(outputs), blockers=list(given)):
        inputs = [of(variable) for variable in node.inputs]
        if isinstance(node.op, Scan):
            found = _of_loop(node.op, inputs)
        else:
            found = [_of_operation(node, inputs)] * len(node.outputs)
        for output, some in zip(node.outputs, found, strict=True):
            known.setdefault(output, some)
    return known | {output: of(output) for output in outputs}


def linear_predictors(outputs: Sequence[Variable], sources: Collection[Variable]) -> list[Variable]:
    """The last variables that are linear in the sources, through which these reach the outputs."""
    known = degrees_of_each(outputs, dict.fromkeys(sources, LINEAR))
    nonlinear = [v.owner for v, some in known.items() if v.owner and max(some, default=0) > 1]
    used = [*outputs, *(variable for node in nonlinear for variable in node.inputs)]
    return list(dict.fromkeys(v for v in used if max(known[v], default=0) == 1))


def _union(parts: Iterable[Degrees]) -> Degrees:
    return ZERO.union(*parts)


def _times(a: Degrees, b: Degrees) -> Degrees:
    return frozenset(min(i + j, _BEYOND) for i, j in product(a, b))


def _is_fixed(parts: Iterable[Degrees]) -> bool:
    return _union(parts) <= CONSTANT


def _of_operation(node: Apply, inputs: list[Degrees]) -> Degrees:
    kinds = kinds_of(getattr(node.op, "core_op", node.op))
    if kinds & {"Shape", "Shape_i"}:
        return CONSTANT
    if "AllocEmpty" in kinds:
        return ZERO
    if scalar_op(node.outputs[0]) is not None:
        return _of_elementwise(node, inputs)
    is_sum = kinds & _LINEAR_IN_FIRST or ("CumOp" in kinds and node.op.mode == "add")
    if is_sum and _is_fixed(inputs[1:]):
        return inputs[0]
    if kinds & _UPDATING and _is_fixed(inputs[2:]):
        return inputs[0] | inputs[1]
    if kinds & _GATHERING:
        # In PyTensor 2 the axis of a join is its first input.
        has_axis = "Join" in kinds and node.inputs[0].ndim == 0
        return _union(inputs[1:] if has_axis else inputs)
    if kinds & _PRODUCTS and _is_fixed(inputs[2:]):
        return _times(inputs[0], inputs[1])
    if kinds & _SOLVERS and _is_fixed(inputs[:1]):
        return inputs[1]
    return CONSTANT if _is_fixed(inputs) else UNKNOWN


def _of_elementwise(node: Apply, inputs: list[Degrees]) -> Degrees:
    operation = scalar_op(node.outputs[0])
    is_widened = isinstance(operation, ps.Cast) and node.outputs[0].dtype == "float64"
    if is_widened or isinstance(operation, ps.Add | ps.Sub | ps.Neg | ps.Identity):
        return _union(inputs)
    if isinstance(operation, ps.Second):
        return inputs[1]
    if isinstance(operation, ps.Mul):
        return reduce(_times, inputs)
    if isinstance(operation, ps.TrueDiv) and _is_fixed(inputs[1:]):
        return inputs[0]
    if isinstance(operation, ps.Sqr):
        return _times(inputs[0], inputs[0])
    if isinstance(operation, ps.Switch) and _is_fixed(inputs[:1]):
        return inputs[1] | inputs[2]
    if isinstance(operation, ps.Pow) and (power := constant_of(node.inputs[1])) is not None:
        for whole in (1, 2):
            if np.all(power == whole):
                return reduce(_times, [inputs[0]] * whole)
    return CONSTANT if _is_fixed(inputs) else UNKNOWN


def _of_loop(loop: Scan, inputs: list[Degrees]) -> list[Degrees]:
    """The least fixed point, as each step's outputs feed the next one's inputs."""
    if not _is_fixed(inputs[:1]) or loop.info.as_while:
        return [UNKNOWN] * len(loop.output_types)
    links = loop.get_oinp_iinp_iout_oout_mappings()
    given = {
        v: inputs[links["outer_inp_from_inner_inp"][i]] for i, v in enumerate(loop.inner_inputs)
    }
    while True:
        known, before = degrees_of_each(loop.inner_outputs, given), dict(given)
        for k, output in enumerate(loop.inner_outputs):
            for i in links["inner_inp_from_inner_out"][k]:
                given[loop.inner_inputs[i]] |= known[output]
        if given == before:
            break
    # An output also holds the initial values that its recursion started from.
    return [
        _union(known[loop.inner_outputs[k]] for k in links["inner_out_from_outer_out"][j])
        | _union(given[loop.inner_inputs[i]] for i in links["inner_inp_from_outer_out"][j])
        for j in range(len(loop.output_types))
    ]
