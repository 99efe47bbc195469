"""Bounds on the values that a graph can take, by interval arithmetic.

A link such as the probit keeps a probability below 1, although it may round to 1. Bounds show
that the check `p <= 1` can then never fail, so that it is not taken for an edge of the model.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from pytensor import scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import special

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import is_extremum, numpy_name, scalar_op

Interval = tuple[float, float]
_ANYTHING = (-np.inf, np.inf)
_KEEP_VALUES = (DimShuffle, Alloc, Reshape, SpecifyShape, Subtensor, AdvancedSubtensor, ViewOp)
_MONOTONE = {
    ps.Neg: np.negative, ps.Identity: np.positive, ps.Exp: np.exp, ps.Expm1: np.expm1,
    ps.Log: np.log, ps.Log1p: np.log1p, ps.Sqrt: np.sqrt, ps.Tanh: np.tanh, ps.ArcTan: np.arctan,
    ps.Erf: special.erf, ps.Erfc: special.erfc, ps.Erfcx: special.erfcx,
    ps.Sigmoid: special.expit, ps.Softplus: special.softplus,
    ps.Log1mexp: lambda x: np.log(-np.expm1(x)),
}  # fmt: skip
# Bounds are themselves rounded, so one this close to zero counts as zero.
_ROUNDING = 1e-15


def can_change_sign(graphs: Sequence[Variable], inputs: Mapping[Variable, Interval]) -> list[bool]:
    """Whether each graph might take values on both sides of zero, given its inputs' ranges."""
    known = dict(inputs)

    def range_of(variable: Variable) -> Interval:
        if isinstance(variable, Constant) and np.asarray(variable.data).dtype.kind in "biuf":
            values = np.asarray(variable.data, float)
            return (values.min(), values.max()) if values.size else _ANYTHING
        return known.get(variable, _ANYTHING)

    with np.errstate(all="ignore"):
        for node in toposort(graphs):
            found = np.array(_propagate(node.outputs[0], [range_of(v) for v in node.inputs]), float)
            known[node.outputs[0]] = (
                _ANYTHING if np.isnan(found).any() else (found.min(), found.max())
            )
    return [low < -_ROUNDING and high > _ROUNDING for low, high in map(range_of, graphs)]


def _propagate(variable: Variable, ranges: list[Interval]) -> Sequence[float] | Array:
    """Values among which the least and the greatest of one operation's results are found."""
    operation, op = scalar_op(variable), variable.owner.op
    if isinstance(op, _KEEP_VALUES) or (
        isinstance(operation, ps.Cast) and variable.dtype == "float64"
    ):
        return ranges[0]
    if isinstance(op, Softmax) or getattr(variable, "dtype", None) == "bool":
        return 0.0, 1.0
    if type(operation) in _MONOTONE:
        return _MONOTONE[type(operation)](np.array(ranges[0]))
    if isinstance(operation, ps.Add):
        return np.sum(ranges, axis=0)
    if isinstance(operation, ps.Sub):
        return np.subtract(ranges[0], ranges[1][::-1])
    if isinstance(operation, ps.Mul):
        return _product(ranges)
    if isinstance(operation, ps.TrueDiv | ps.Reciprocal) and not ranges[-1][0] < 0 < ranges[-1][1]:
        sign = 1.0 if ranges[-1][1] > 0 else -1.0
        return _product([*ranges[:-1], tuple(sign / np.abs(ranges[-1]))])
    if isinstance(operation, ps.Abs | ps.Sqr):
        sizes = np.abs([np.clip(0.0, *ranges[0]), *ranges[0]])
        return sizes**2 if isinstance(operation, ps.Sqr) else sizes
    if isinstance(operation, ps.Pow) and ranges[0][0] >= 0:
        return np.power.outer(ranges[0], ranges[1]).ravel().tolist()
    if isinstance(operation, ps.Switch | ps.Clip):
        return [*ranges[1], *ranges[2]]
    if is_extremum(operation):
        return getattr(np, numpy_name(operation)).reduce(ranges)
    return _ANYTHING


def _product(ranges: Sequence[Sequence[float]]) -> Sequence[float]:
    corners = np.ones(1)
    for factor in ranges:
        # An end that is zero stays zero, however large the other factor.
        corners = np.nan_to_num(np.outer(corners, factor), posinf=np.inf, neginf=-np.inf)
        corners = np.array([corners.min(), corners.max()])
    return corners.tolist()
