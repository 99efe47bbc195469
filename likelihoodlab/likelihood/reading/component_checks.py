"""Let a mixture be impossible wherever one of its components has invalid parameters."""

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All

from likelihoodlab.likelihood.graphs import scalar_op
from likelihoodlab.likelihood.proving.violations import is_always


def with_checks_of_components(density: Variable) -> Variable:
    """The log density, under each of PyMC's checks that a sum of densities would absorb.

    A failed check gives its component a density of zero, and the others would then stand in for it
    with weights that no longer add up to one. Outside the sum, the check is an edge like any other.
    """
    found, waiting, seen = dict[Variable, None](), [(density, False)], set()
    while waiting:
        x, is_mixed = step = waiting.pop()
        if step in seen or x.owner is None or not getattr(x, "dtype", "").startswith("float"):
            continue
        seen.add(step)
        operation, inputs = scalar_op(x), x.owner.inputs
        if isinstance(operation, ps.Switch) and all(inputs[0].broadcastable):
            if not is_always(inputs[2], -np.inf):
                # One of these branches is not used at all, so its checks need not hold.
                continue
            if is_mixed and _is_gathered(inputs[0]):
                found[inputs[0]] = None
        waiting += [(part, is_mixed or isinstance(operation, ps.Exp)) for part in inputs]
    for holds in found:
        density = pt.switch(holds.dimshuffle(()), density, np.float64(-np.inf))
    return density


def _is_gathered(holds: Variable) -> bool:
    """Whether it is a check of parameters, and not one of the support of a single observation."""
    while holds.owner and isinstance(holds.owner.op, DimShuffle):
        [holds] = holds.owner.inputs
    return holds.owner is not None and isinstance(holds.owner.op, All)
