"""Rewrites that make a log density cheaper to compute over many rows."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import permutations, product

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Variable, equal_computations
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Max, Sum

from likelihoodlab.likelihood.compiling.tails import LogBetaTail, LogGammaTail, LogNdtr, LogTCdf
from likelihoodlab.likelihood.graphs import dependants, rebuild, scalar_op
from likelihoodlab.likelihood.proving.violations import is_always

# Stands in for the logarithm of zero under a power, where its slope has to stay finite.
_HUGE = 1e10
_MOST_COLUMNS = 4
_COSTLY = (ps.GammaInc, ps.GammaIncC, ps.BetaInc, LogBetaTail, LogGammaTail, LogTCdf)


def streamlined(outputs: Sequence[Variable]) -> list[Variable]:
    """The same numbers from less work."""
    column = cache(lambda x, k: _column(x, k, column))

    def improve(x: Variable) -> Variable | None:
        op = x.owner.op
        operation = scalar_op(x)
        inputs = x.owner.inputs
        if isinstance(operation, ps.Switch):
            return _shared_once(*inputs)
        if isinstance(operation, ps.LE) and isinstance(scalar_op(inputs[0]), ps.Sigmoid):
            return (
                pt.ones(x.type.shape, "bool")
                if is_always(inputs[1], 1) and None not in x.type.shape
                else None
            )
        # A short last axis, such as a mixture's components, defeats vector instructions.
        if isinstance(op, Sum | Max) and inputs[0].ndim == 2 and tuple(op.axis or ()) == (1,):
            rows, count = inputs[0].type.shape
            if (
                x.dtype == inputs[0].dtype == "float64"
                and count
                and count <= _MOST_COLUMNS < (rows or 0)
            ):
                columns = [column(inputs[0], k) for k in range(count)]
                return reduce(pt.add if isinstance(op, Sum) else pt.maximum, columns)
        return None

    return rebuild(outputs, improve)


def with_shares_added_up(outputs: Sequence[Variable]) -> list[Variable]:
    """Put k for p k + (1 - p) k, so that the sum of a beta's shapes is free of its mean."""

    def improve(x: Variable) -> Variable | None:
        parts = _operands(x, ps.Add)
        factors = [_operands(part, ps.Mul) for part in parts]
        for first, second in permutations(factors) if parts and all(factors) else ():
            for (p, k), (rest, same) in product(permutations(first), permutations(second)):
                one, taken = _operands(rest, ps.Sub) or (None, None)
                if taken is p and is_always(one, 1) and equal_computations([k], [same]):
                    return pt.second(p, k).astype(x.dtype)
        return None

    return rebuild(outputs, improve)


def _operands(x: Variable, operation: type) -> list[Variable]:
    """The two that this operation makes it from, if it does."""
    is_made = isinstance(scalar_op(x), operation) and len(x.owner.inputs) == 2
    return x.owner.inputs if is_made else []


def is_incomplete_function(x: Variable) -> bool:
    return x.owner is not None and isinstance(scalar_op(x) or x.owner.op, _COSTLY)


def with_costly_functions_masked(
    outputs: Sequence[Variable], varying: Sequence[Variable]
) -> list[Variable]:
    """Give incomplete gamma and beta functions the point zero in rows that do not use them."""

    def masked(branch: Variable, needed: Variable) -> Variable:
        @cache
        def visit(x: Variable) -> Variable:
            costly = is_incomplete_function(x)
            if not (costly or scalar_op(x)) or x.broadcastable != needed.broadcastable:
                return x
            inputs = [visit(part) for part in x.owner.inputs]
            if costly:
                inputs[-1] = pt.switch(needed, inputs[-1], np.float64(0))
            return x if inputs == list(x.owner.inputs) else x.owner.op(*inputs)

        return visit(branch)

    def improve(x: Variable) -> Variable | None:
        if not isinstance(scalar_op(x), ps.Switch):
            return None
        condition, if_true, if_false = x.owner.inputs
        if all(condition.broadcastable) or condition in dependants([condition], varying):
            return None
        branches = masked(if_true, condition), masked(if_false, pt.eq(condition, 0))
        return None if branches == (if_true, if_false) else pt.switch(condition, *branches)

    return rebuild(outputs, improve)


def _column(x: Variable, k: int, column: Callable[[Variable, int], Variable]) -> Variable:
    if k and x.type.broadcastable[1]:
        return column(x, 0)
    if scalar_op(x) is not None and len(x.owner.outputs) == 1:
        return x.owner.op(*(column(part, k) for part in x.owner.inputs))
    if x.owner and isinstance(x.owner.op, DimShuffle) and tuple(x.owner.op.new_order) == (0, "x"):
        return x.owner.inputs[0]
    return x[:, k]


def _shared_once(condition: Variable, a: Variable, b: Variable) -> Variable | None:
    """Choose between the arguments of one function, and not between two calls of it."""
    first, second = scalar_op(a), scalar_op(b)
    if not isinstance(first, ps.Neg | ps.Softplus | ps.Log | ps.Exp | LogNdtr) or first != second:
        return None
    arguments = a.owner.inputs[0], b.owner.inputs[0]
    chosen = _shared_once(condition, *arguments)
    return a.owner.op(pt.switch(condition, *arguments) if chosen is None else chosen)


def with_logs_taken_once(
    outputs: Sequence[Variable], varying: Sequence[Variable]
) -> list[Variable]:
    """Take logarithms of the data once for a batch. A power costs several exponentials."""

    def moves(x: Variable) -> bool:
        return x in dependants([x], varying)

    def is_scalar(x: Variable) -> bool:
        return all(x.type.broadcastable)

    def log_of(x: Variable, limit: float) -> Variable | None:
        """log(x) as a part from the data and a part that all rows share, if it splits so."""
        if not moves(x):
            return pt.clip(pt.log(x.astype("float64")), -limit, limit)
        operation = scalar_op(x)
        if not isinstance(operation, ps.Mul | ps.TrueDiv):
            return None
        factors = x.owner.inputs
        if any(moves(factor) and not is_scalar(factor) for factor in factors):
            return None
        logs = [pt.log(pt.abs(factor.astype("float64"))) for factor in factors]
        logs = [log if moves(log) else pt.clip(log, -limit, limit) for log in logs]
        total = logs[0] - logs[1] if isinstance(operation, ps.TrueDiv) else pt.add(*logs)
        signs = pt.mul(*(pt.switch(factor < 0, -1.0, 1.0) for factor in factors))
        return total + pt.switch(signs > 0, np.float64(0), np.float64(np.nan))

    def improve(x: Variable) -> Variable | None:
        operation = scalar_op(x)
        if not isinstance(operation, ps.Log | ps.Pow) or is_scalar(x) or not moves(x):
            return None
        if x.dtype != "float64":
            return None
        if isinstance(operation, ps.Log):
            return log_of(x.owner.inputs[0], np.inf)
        base, power = x.owner.inputs
        log = log_of(base, _HUGE) if moves(power) and power.dtype == "float64" else None
        return None if log is None else pt.exp(power * log)

    return rebuild(outputs, improve)
