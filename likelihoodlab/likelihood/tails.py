"""Rewrite the forms in which PyMC's log densities overflow, or lose a far tail to rounding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Variable

from likelihoodlab.likelihood.graphs import rebuild, scalar_op
from likelihoodlab.likelihood.surfaces import is_always

# Below this a tail area is about to underflow, and its continued fraction converges at once.
_REMOTE = 1e-200


def with_exact_tails(outputs: Sequence[Variable]) -> list[Variable]:
    return rebuild(rebuild(outputs, _without_double_complement), _with_stable_log)


def _is(variable: Variable, operation: Any) -> bool:
    return isinstance(scalar_op(variable), operation)


def _without_double_complement(x: Variable) -> Variable | None:
    return _complement(x.owner.inputs[0]) if _is(x, ps.Log1mexp) else None


def _complement(x: Variable) -> Variable | None:
    """log(1 - exp(x)), if x has a form whose complement is known exactly."""
    if _is(x, ps.Switch):
        condition, *branches = x.owner.inputs
        found = [_complement(branch) for branch in branches]
        if found == [None, None]:
            return None
        pairs = zip(found, branches, strict=True)
        return pt.switch(condition, *(_plain(old) if new is None else new for new, old in pairs))
    if scalar_op(x) is None:
        return None
    inner = x.owner.inputs[0]
    if _is(x, ps.Log1mexp):
        return inner
    if _is(x, ps.Log) and _is(inner, ps.GammaInc | ps.GammaIncC):
        other = pt.gammaincc if _is(inner, ps.GammaInc) else pt.gammainc
        return pt.log(other(*inner.owner.inputs))
    if _is(x, ps.Neg) and _is(inner, ps.Softplus):
        return -pt.softplus(-inner.owner.inputs[0])
    return None


def _plain(x: Variable) -> Variable:
    if is_always(x, -np.inf) or is_always(x, 0.0):
        return pt.full_like(x, -np.inf if is_always(x, 0.0) else 0.0, dtype="float64")
    return pt.log1mexp(x)


def _with_stable_log(x: Variable) -> Variable | None:
    if not _is(x, ps.Log):
        return None
    [inner] = x.owner.inputs
    if _is(inner, ps.I0):
        size = pt.abs(inner.owner.inputs[0])
        return size + pt.log(pt.ive(0.0, size))
    if _is(inner, ps.GammaInc | ps.GammaIncC):
        shape, point = inner.owner.inputs
        fraction = _lower_fraction if _is(inner, ps.GammaInc) else _upper_fraction
        front = shape * pt.log(point) - point - pt.gammaln(shape)
        remote = (inner < _REMOTE) & (point > 0) & ~pt.isinf(point)
        return pt.switch(remote, front - pt.log(pt.abs(fraction(shape, point))), x)
    return None


def _upper_fraction(a: Variable, x: Variable) -> Variable:
    """DLMF 8.9.2, in its even form."""
    value = x + 9 - a
    for i in range(4, 0, -1):
        value = x + (2 * i - 1) - a - i * (i - a) / value
    return value


def _lower_fraction(a: Variable, x: Variable) -> Variable:
    """DLMF 8.9.1."""
    value = a + 8
    for i in range(4, 0, -1):
        value = a + (2 * i - 2) - (a + i - 1) * x / (a + (2 * i - 1) + i * x / value)
    return value
