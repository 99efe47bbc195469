"""Functions for whole arrays, which PyTensor's Python code takes an entry at a time.

The logistic ones are also several times as fast as SciPy's, because NumPy's exponential uses vector
instructions.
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


def clip(x: Array, low: Array, high: Array) -> Array:
    """PyTensor's, which gives the first end to a value below it even if the ends cross."""
    return np.where(x < low, low, np.where(x > high, high, x))


LOGISTIC_FUNCTIONS: dict[type, Callable[[Array], Array]] = {
    ps.Sigmoid: sigmoid,
    ps.Softplus: softplus,
    ps.Log1mexp: log1mexp,
}
