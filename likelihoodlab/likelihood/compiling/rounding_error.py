"""A running bound on rounding error, carried through a graph beside its values.

Log densities cancel large terms at extreme parameters: a Student t with nu = 1e16 reads far above
its true value. The solvers believe no gain that is smaller than this bound.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from pytensor import scalar as ps
from pytensor.graph.basic import Apply
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Max, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from likelihoodlab.deferred import jnp
from likelihoodlab.likelihood.graphs import is_extremum, scalar_op

_CARRY_ERRORS = (
    DimShuffle, Sum, Alloc, Join, MakeVector, Reshape, SpecifyShape, Subtensor,
    AdvancedSubtensor, Max,
)  # fmt: skip

# The size of an operation's slope in its first argument, from its arguments and its result.
_SLOPES: dict[type, Callable[..., Any]] = {
    ps.Sqr: lambda out, x: 2 * x,
    ps.Sqrt: lambda out, x: 0.5 / out,
    ps.Exp: lambda out, x: out,
    ps.Expm1: lambda out, x: out + 1,
    ps.Log: lambda out, x: 1 / x,
    ps.Log1p: lambda out, x: 1 / (1 + x),
    ps.Log1mexp: lambda out, x: 1 / jnp.expm1(-x),
    ps.Erfc: lambda out, x: jnp.exp(-x * x),
    ps.Erf: lambda out, x: jnp.exp(-x * x),
    ps.Reciprocal: lambda out, x: out / x,
    ps.Pow: lambda out, x, power: power * out / x,
    ps.Softplus: lambda out, x: jnp.minimum(out, 1),
    ps.Sigmoid: lambda out, x: out * (1 - out),
    ps.Sin: lambda out, x: 1.0,
    ps.Cos: lambda out, x: 1.0,
    ps.Tanh: lambda out, x: 1 - out * out,
}


def rounding_error(
    node: Apply, function: Callable[..., Any], values: list[Any], errors: list[Any], out: Any
) -> Any:
    """The error of a node's result in units of the precision. None stands for no error."""
    if getattr(node.out.type, "dtype", None) != "float64":
        return None
    if isinstance(node.op, Dot):
        sizes = [jnp.abs(value) for value in values]
        total = function(sizes[0] if errors[0] is None else sizes[0] + errors[0], sizes[1])
        return total if errors[1] is None else total + function(sizes[0], errors[1])
    if isinstance(node.op, Softmax | LogSoftmax) and errors[0] is not None:
        # An entry that is far below the others passes none of its error on to them.
        shares = out if isinstance(node.op, Softmax) else jnp.exp(out)
        carried = jnp.where(shares > 0, shares * errors[0], 0.0)
        of_log = errors[0] - 2 * carried + jnp.sum(carried, node.op.axis, keepdims=True)
        return out + out * of_log if isinstance(node.op, Softmax) else jnp.abs(out) + of_log
    operation = scalar_op(node.out)
    if isinstance(node.op, _CARRY_ERRORS) or isinstance(operation, ps.Switch | ps.Second):
        if all(error is None for error in errors):
            return None
        return function(*map(_error_or_index, node.inputs, values, errors))
    if isinstance(operation, ps.Neg | ps.Abs | ps.Identity):
        return errors[0]
    total = jnp.abs(out)
    if operation is None:
        return total
    if isinstance(operation, ps.Add) and len(values) > 2:
        total = reduce(jnp.add, map(jnp.abs, values))
    for position, error in enumerate(errors):
        if error is not None:
            inherited = jnp.abs(_slope(operation, position, values, out)) * error
            total = total + jnp.where(jnp.isfinite(inherited), inherited, 0)
    return total


def _error_or_index(variable: Any, value: Any, error: Any) -> Any:
    if error is not None:
        return error
    return jnp.zeros_like(value) if getattr(variable.type, "dtype", None) == "float64" else value


def _slope(operation: Any, position: int, values: list[Any], out: Any) -> Any:
    if isinstance(operation, ps.Add | ps.Sub):
        return 1.0
    if isinstance(operation, ps.Mul):
        return math.prod(values[:position] + values[position + 1 :])
    if isinstance(operation, ps.TrueDiv):
        return (out if position else 1.0) / values[1]
    if isinstance(operation, ps.Clip) or is_extremum(operation):
        return 1.0 * (values[position] == out)
    if position == 0 and type(operation) in _SLOPES:
        return _SLOPES[type(operation)](out, *values)
    return 0.0
