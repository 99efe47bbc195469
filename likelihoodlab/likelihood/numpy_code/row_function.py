"""A NumPy function that broadcasts its arguments, as an operation of a PyTensor graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from likelihoodlab.arrays import Array


class RowFunction(Op):
    """It has no derivative, so a likelihood that holds one is differentiated by differences."""

    __props__ = ("function",)

    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function

    def make_node(self, *inputs: Any) -> Apply:
        arrays = pt.broadcast_arrays(*(pt.as_tensor(one).astype("float64") for one in inputs))
        return Apply(self, arrays, [arrays[0].type()])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        # The shapes of the inputs come last, in each version of PyTensor.
        return [arguments[-1][0]]

    @np.errstate(all="ignore")
    def on_arrays(self, *arrays: Array) -> Array:
        return self.function(*arrays) + np.zeros(np.broadcast_shapes(*map(np.shape, arrays)))

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.asarray(self.on_arrays(*inputs))


class JointFunction(RowFunction):
    """One that may combine rows. Like a forward model, it is called for one point at a time."""

    is_called_whole = True
