"""Work out the squared distances of a Gaussian process from the differences of its inputs.

PyMC expands each as a² + b² - 2ab, which leaves rounding errors where the distance is zero. A
Matérn kernel takes the square root of that, whose huge derivatives turn them into any curvature.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

from likelihoodlab.likelihood.graphs import kinds_of, rebuild, scalar_op, snapshot


def with_exact_distances(outputs: Sequence[Variable]) -> list[Variable]:
    """It has to come before PyTensor's rewrites, which change the expansion past recognition."""
    return rebuild(outputs, _from_differences)


def _from_differences(x: Variable) -> Variable | None:
    if not isinstance(scalar_op(x), ps.Clip) or x.ndim != 2:
        return None
    for product in ancestors([x]):
        if product.owner and "Dot" in kinds_of(product.owner.op):
            a, transposed = product.owner.inputs
            if a.ndim == 2 and isinstance(getattr(transposed.owner, "op", None), DimShuffle):
                [b] = transposed.owner.inputs
                if b.ndim == 2 and _is_expansion(x, a, b):
                    return x.type.filter_variable(_squared_distances(a, b).astype(x.dtype))
    return None


def _is_expansion(x: Variable, a: Variable, b: Variable) -> bool:
    """Whether it is the graph that `pm.gp.cov` builds, or a snapshot of that."""
    of_a, of_b = (pt.sum(pt.square(points), 1) for points in (a, b))
    squares = pt.reshape(of_a, (-1, 1)) + pt.reshape(of_b, (1, -1))
    built = pt.clip(-2.0 * pt.dot(a, pt.transpose(b)) + squares, 0.0, np.inf)
    return any(equal_computations([x], [one]) for one in (built, *snapshot([built], {a: a, b: b})))


def _squared_distances(a: Variable, b: Variable) -> Variable:
    """Length scales are applied last, so that a distance of zero has no derivative in them."""
    if all(isinstance(scalar_op(one), ps.Mul) and len(one.owner.inputs) == 2 for one in (a, b)):
        (left, scale), (right, other) = a.owner.inputs, b.owner.inputs
        if scale.type.broadcastable[0] and equal_computations([scale], [other]):
            gaps = left.astype("float64")[:, None] - right.astype("float64")[None]
            return pt.sum(pt.square(gaps) * pt.square(scale), axis=-1)
    return pt.sum(pt.square(a[:, None] - b[None]), axis=-1)
