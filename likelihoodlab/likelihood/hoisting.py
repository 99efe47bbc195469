"""Take the logarithm of the data once for a whole batch, in place of once for each refit.

A power or a logarithm of every row costs several times what an exponential does.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Variable

from likelihoodlab.likelihood.graphs import dependants, rebuild, scalar_op

# Stands in for the logarithm of zero under a power, where its slope has to stay finite.
_HUGE = 1e10


def with_logs_taken_once(outputs: Sequence[Variable], varying: Sequence[Variable]) -> list[Variable]:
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
        if isinstance(operation, ps.Log):
            return log_of(x.owner.inputs[0], np.inf)
        base, power = x.owner.inputs
        log = log_of(base, _HUGE) if moves(power) and power.dtype == "float64" else None
        return None if log is None else pt.exp(power * log)

    return rebuild(outputs, improve)
