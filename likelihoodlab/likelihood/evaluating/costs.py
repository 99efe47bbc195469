"""The effort of each operation, in the nominal microseconds of `effort.py`."""

import numpy as np

from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.expressions import Expression, held
from likelihoodlab.likelihood.evaluating.slopes import (
    RISING_FACTORIALS,
    erfcx_slope,
    inverse_mills_ratio,
    mean_shortfall,
)
from likelihoodlab.likelihood.evaluating.whole_arrays import sigmoid, softplus

# That of calling NumPy once.
STEP_EFFORT = 1.5
# For each entry: arithmetic, an exponential or a logarithm, a special function of one argument,
# and one of several, such as an incomplete gamma function. The last is for one product in a matrix.
_ARITHMETIC, _ELEMENTARY, _SPECIAL, _INCOMPLETE, _PRODUCT = 5e-4, 6e-3, 2e-2, 0.15, 2e-4
_PLAIN: set[object] = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.square}
_PLAIN |= {np.absolute, np.where, np.maximum, np.minimum, held, erfcx_slope, mean_shortfall}
_VIEWS = (ops.Input, ops.Reshape, ops.Transpose, ops.Broadcast)


def effort_of(one: Expression) -> float:
    """That of working it out from its arguments, at one point."""
    operation, largest = one.operation, max(np.size(a) for a in (one, *one.arguments))
    if isinstance(operation, _VIEWS):
        return 0.0
    if isinstance(operation, ops.MatMul | ops.Cholesky | ops.Inverse):
        return one.size * (_ARITHMETIC + _PRODUCT * one.arguments[0].shape[-1])
    if not isinstance(operation, ops.Elementwise):
        return largest * _ARITHMETIC
    function = operation.function
    if function in _PLAIN or one.dtype.kind != "f":
        return one.size * _ARITHMETIC
    if (
        function in (sigmoid, softplus, inverse_mills_ratio)
        or getattr(np, getattr(function, "__name__", ""), 0) is function
    ):
        return one.size * _ELEMENTARY
    is_quick = len(one.arguments) == 1 or function in RISING_FACTORIALS
    return one.size * (_SPECIAL if is_quick else _INCOMPLETE)
