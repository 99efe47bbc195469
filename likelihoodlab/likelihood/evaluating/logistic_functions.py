"""The logistic function and its relatives, for whole arrays.

PyTensor's Python code takes two of them an entry at a time. These forms are also several times as
fast as SciPy's, because NumPy's exponential uses vector instructions.
"""

from collections.abc import Callable

import numpy as np
from pytensor import scalar as ps

from likelihoodlab.arrays import Array


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


def log1mexp(x: Array) -> Array:
    return np.where(x < np.log(0.5), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


LOGISTIC_FUNCTIONS: dict[type, Callable[[Array], Array]] = {
    ps.Sigmoid: sigmoid,
    ps.Softplus: softplus,
    ps.Log1mexp: log1mexp,
}
