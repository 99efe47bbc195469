"""Keep both tails of the logit, probit and complementary log-log links, which round to 0 or 1.

PyTensor's rewrites would hide these forms, so this comes first.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import Elemwise

from likelihoodlab.likelihood.compiling.tails import LogNdtr
from likelihoodlab.likelihood.graphs import rebuild, scalar_op
from likelihoodlab.likelihood.proving.violations import is_always

# The ways to write 1 - exp(x): the outer operation, its constant, and the inner operation.
_ONE_LESS_AN_EXPONENTIAL = (
    (ps.Sub, 1.0, ps.Exp),
    (ps.Neg, None, ps.Expm1),
    (ps.Mul, -1.0, ps.Expm1),
)


def with_exact_links(outputs: Sequence[Variable]) -> list[Variable]:
    def improve(x: Variable) -> Variable | None:
        if isinstance(x.owner.op, ViewOp) or _is(x, ps.Identity):
            # A `pm.Deterministic` would hide a link from PyTensor's rewrites too.
            return x.owner.inputs[0]
        if isinstance(scalar_op(x), ps.Log) and (logs := _log_tails(x.owner.inputs[0])):
            return logs[0]
        if _is(x, ps.EQ) and is_always(x.owner.inputs[1], 0):
            # PyMC 5 asks whether a probability is zero, which it may be only by rounding.
            return pt.eq(logs[0], -np.inf) if (logs := _log_tails(x.owner.inputs[0])) else None
        is_in_range = (_is(x, ps.GE) and is_always(x.owner.inputs[1], 0)) or (
            _is(x, ps.LE) and is_always(x.owner.inputs[1], 1)
        )
        if is_in_range and (eta := _probit_of(x.owner.inputs[0])) is not None:
            # The check would cost a further error function for each row.
            return ~pt.isnan(eta + x.owner.inputs[1])
        if (p := _argument(x, ps.Sub, 1.0)) is not None and p.type == x.type:
            return _complement(p)
        negated = _argument(x.owner.inputs[0], ps.Neg) if _is(x, ps.Log1p) else None
        return logs[1] if negated is not None and (logs := _log_tails(negated)) else None

    return rebuild(outputs, improve)


def _is(x: Variable, operation: type) -> bool:
    return isinstance(scalar_op(x), operation)


def _argument(x: Variable, operation: type, constant: float | None = None) -> Variable | None:
    """The argument of the operation that gives `x`, beside a first argument of this constant."""
    if not _is(x, operation):
        return None
    if constant is None:
        return x.owner.inputs[0]
    first, *others = x.owner.inputs
    return others[0] if len(others) == 1 and is_always(first, constant) else None


def _matched(x: Variable | None, *steps: tuple[type, float | None]) -> Variable | None:
    for step in steps:
        x = None if x is None else _argument(x, *step)
    return x


def _log_tails(p: Variable) -> tuple[Variable, Variable] | None:
    """log(p) and log(1 - p), if `p` is one of the links or its complement."""
    if (eta := _argument(p, ps.Sigmoid)) is not None:
        return -pt.softplus(-eta), -pt.softplus(eta)
    if (eta := _probit_of(p)) is not None:
        log_cdf = Elemwise(LogNdtr())
        return log_cdf(eta), log_cdf(-eta)
    for outer, constant, inner in _ONE_LESS_AN_EXPONENTIAL:
        if (log_complement := _matched(p, (outer, constant), (inner, None))) is not None:
            return pt.log1mexp(log_complement), log_complement
    if (log := _matched(p, (ps.Add, 1.0), (ps.Expm1, None))) is not None:
        return log, pt.log1mexp(log)
    if (other := _argument(p, ps.Sub, 1.0)) is not None and (logs := _log_tails(other)):
        return logs[1], logs[0]
    return None


def _complement(p: Variable) -> Variable | None:
    """1 - p for a symmetric link, which keeps its digits as `p` rounds to one."""
    if (eta := _argument(p, ps.Sigmoid)) is not None:
        return pt.sigmoid(-eta)
    eta = _probit_of(p)
    return None if eta is None else 0.5 * pt.erfc(eta / np.sqrt(2))


def _probit_of(p: Variable) -> Variable | None:
    """The point at which `p` is written as the standard normal CDF, if it is."""
    if (z := _matched(p, (ps.Add, 0.5), (ps.Mul, 0.5), (ps.Erf, None))) is not None:
        return np.sqrt(2) * z.astype("float64")
    if (z := _matched(p, (ps.Mul, 0.5), (ps.Erfc, None))) is not None:
        return -np.sqrt(2) * z.astype("float64")
    return None
