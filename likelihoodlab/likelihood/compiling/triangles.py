"""Say in the graph which entries a routine for symmetric or banded matrices reads.

PyTensor's routines ignore the others, so a model may leave those empty. JAX and our own
derivatives take the whole matrix.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from likelihoodlab.likelihood.graphs import kinds_of, rebuild

_SYMMETRIC = {"Cholesky", "Eigh", "Eigvalsh"}
# For the kinds of solver that read only a band: its greatest distance from the diagonal.
_BANDS = {"diagonal": 0, "tridiagonal": 1}


def with_whole_matrices(outputs: Sequence[Variable]) -> list[Variable]:
    def improve(x: Variable) -> Variable | None:
        node = x.owner
        op = getattr(node.op, "core_op", node.op)
        kinds, assumed = kinds_of(op), getattr(op, "assume_a", "gen")
        if not (kinds & _SYMMETRIC or ("Solve" in kinds and assumed != "gen")):
            return None
        is_lower = getattr(op, "lower", getattr(op, "UPLO", "L") == "L")
        inputs = list(node.inputs)
        # A solver's second input is its right-hand side, and that of the others is a matrix too.
        for i, matrix in enumerate(inputs[:1] if "Solve" in kinds else inputs):
            if getattr(matrix, "ndim", 0) >= 2:
                inputs[i] = _as_read(matrix, assumed, is_lower)
        return node.clone_with_new_inputs(inputs, strict=False).outputs[x.index]

    return rebuild(outputs, improve)


def _as_read(matrix: Variable, assumed: str, is_lower: bool) -> Variable:
    size = matrix.type.shape[-1]
    positions = pt.arange(matrix.shape[-1]) if size is None else np.arange(size)
    below = positions[:, None] - positions
    if assumed in _BANDS:
        return pt.switch(abs(below) <= _BANDS[assumed], matrix, np.float64(0))
    if assumed == "banded":
        return matrix
    mirrored = pt.conj(matrix.mT) if "complex" in matrix.dtype and assumed != "sym" else matrix.mT
    return pt.switch(below >= 0 if is_lower else below <= 0, matrix, mirrored)
