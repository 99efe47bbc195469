"""A running bound on rounding error, carried through a graph beside its values.

Log densities cancel large terms at extreme parameters: a Student t with nu = 1e16 reads far above
its true value. The solvers believe no gain that is smaller than this bound.
"""

import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from types import ModuleType

from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Max, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from likelihoodlab.arrays import Traced, namespace
from likelihoodlab.likelihood.compiling.tails import LogNdtr
from likelihoodlab.likelihood.evaluating.expressions import Expression, elementwise
from likelihoodlab.likelihood.evaluating.nodes import numpy_function
from likelihoodlab.likelihood.evaluating.slopes import RULES
from likelihoodlab.likelihood.evaluating.tape import finite_if_guarded
from likelihoodlab.likelihood.graphs import any_is_complex, is_extremum, scalar_op

_CARRY_ERRORS = (
    DimShuffle, Sum, Alloc, Join, MakeVector, Reshape, SpecifyShape, Subtensor,
    AdvancedSubtensor, Max,
)  # fmt: skip

# The spacing of subnormal numbers, in units of the precision.
_SUBNORMAL_ERROR = sys.float_info.min
# Operations whose rule for derivatives is plain arithmetic, and so serves JAX too.
_BY_RULE = (ps.Sqr, ps.Sqrt, ps.Exp, ps.Log, ps.Log1p, ps.Reciprocal, ps.TrueDiv)
# For others: a bound on the slope in the first argument, from the result and the arguments.
_SLOPE_BOUNDS: dict[type, Callable[..., Traced]] = {
    ps.Expm1: lambda out, x: out + 1,
    ps.Erfc: lambda out, x: namespace(x).exp(-x * x),
    ps.Erf: lambda out, x: namespace(x).exp(-x * x),
    LogNdtr: lambda out, x: (namespace(x).abs(x) + 1) * namespace(x).minimum(-2 * out, 1),
    ps.Pow: lambda out, x, power: power * out / x,
    ps.Softplus: lambda out, x: namespace(x).minimum(out, 1),
    ps.Sigmoid: lambda out, x: out * (1 - out),
    ps.Sin: lambda out, x: 1.0,
    ps.Cos: lambda out, x: 1.0,
    ps.Tanh: lambda out, x: 1 - out * out,
}


def rounding_error(
    node: Apply,
    function: Callable[..., Traced],
    values: list[Traced],
    errors: list[Traced | None],
    out: Traced,
) -> Traced | None:
    """The error of a node's result in units of the precision. None stands for no error."""
    if getattr(node.out.type, "dtype", None) != "float64":
        return None
    xp = namespace(out)
    if any_is_complex(node.inputs):
        return xp.abs(out)
    if isinstance(node.op, Dot):
        sizes = [xp.abs(value) for value in values]
        total = function(sizes[0] if errors[0] is None else sizes[0] + errors[0], sizes[1])
        return total if errors[1] is None else total + function(sizes[0], errors[1])
    if isinstance(node.op, Softmax | LogSoftmax) and errors[0] is not None:
        # An entry that is far below the others passes none of its error on to them.
        shares = out if isinstance(node.op, Softmax) else xp.exp(out)
        carried = xp.where(shares > 0, shares * errors[0], 0.0)
        of_log = errors[0] - 2 * carried + xp.sum(carried, axis=node.op.axis, keepdims=True)
        return out + out * of_log if isinstance(node.op, Softmax) else xp.abs(out) + of_log
    operation = scalar_op(node.out)
    if isinstance(node.op, _CARRY_ERRORS) or isinstance(operation, ps.Switch | ps.Second):
        if all(error is None for error in errors):
            return None
        return function(*map(partial(_error_or_index, xp), node.inputs, values, errors))
    if isinstance(operation, ps.Neg | ps.Abs | ps.Identity):
        return errors[0]
    total = xp.abs(out)
    if operation is None:
        return total
    if isinstance(operation, ps.Log1mexp):
        # A subnormal argument has few digits, and its reciprocal overflows, so it divides last.
        carried = _SUBNORMAL_ERROR + (0.0 if errors[0] is None else errors[0])
        return total + _finite(carried / xp.abs(xp.expm1(-values[0])))
    if isinstance(operation, ps.Add) and len(values) > 2:
        total = reduce(xp.add, map(xp.abs, values))
    for position, error in enumerate(errors):
        if error is not None:
            if not isinstance(operation, ps.Add | ps.Sub):
                error = _finite(xp.abs(_slope(operation, position, values, out)) * error)
            total = total + error
    return total


def _finite(error: Traced) -> Traced:
    if isinstance(error, Expression):
        return elementwise(finite_if_guarded, error)
    return namespace(error).where(namespace(error).isfinite(error), error, 0.0)


def _error_or_index(
    xp: ModuleType, variable: Variable, value: Traced, error: Traced | None
) -> Traced:
    if error is not None:
        return error
    is_float = getattr(variable.type, "dtype", None) == "float64"
    return xp.zeros_like(value) if is_float else value


def _slope(operation: ps.ScalarOp, position: int, values: list[Traced], out: Traced) -> Traced:
    if isinstance(operation, ps.Mul):
        return math.prod(values[:position] + values[position + 1 :])
    if isinstance(operation, ps.Clip) or is_extremum(operation):
        return 1.0 * (values[position] == out)
    function = numpy_function(operation) if isinstance(operation, _BY_RULE) else None
    if function and (rule := RULES[function][position]):
        return rule(1.0, out, *values)
    if position == 0 and type(operation) in _SLOPE_BOUNDS:
        return _SLOPE_BOUNDS[type(operation)](out, *values)
    return 0.0
