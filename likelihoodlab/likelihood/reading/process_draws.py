"""Our own draws of three processes.

PyMC has none for an ICAR, and loops over an autoregression. For a CAR it divides by the whole
precision matrix in place of its square root, which gives the wrong covariance.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneConst
from scipy.linalg import lapack

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import distribution_name, rebuild


def autoregression(lags: Array, first: Array, innovations: Array) -> Array:
    """One series from its first values on, as the solution of a banded triangular system."""
    order = len(lags)
    bands = np.tile(np.r_[1.0, -lags][:, None], order + len(innovations))
    for lag in range(1, order):
        # The first values follow no earlier ones.
        bands[lag, : order - lag] = 0.0
    return np.asarray(lapack.dtbtrs(bands, np.r_[first, innovations], uplo="L")[0])


class _Autoregression(Op):
    __props__ = ()
    gufunc_signature = "(p),(p),(t)->(n)"

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(one) for one in inputs], [pt.dvector()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = autoregression(*inputs)


def _standard_normal(rv: Variable, size: Any) -> Variable:
    [generator] = (v for v in rv.owner.inputs if isinstance(v.type, RandomType))
    return pt.random.normal.make_node(generator, size, np.float64(0), np.float64(1)).outputs[1]


def _of_autoregression(rv: Variable) -> Variable:
    op, (rho, sigma, first, steps) = rv.owner.op, rv.owner.inputs[:4]
    innovations = sigma[..., None] * _standard_normal(rv, (*tuple(first.shape)[:-1], steps))
    if op.constant_term:
        innovations, rho = innovations + rho[..., :1], rho[..., 1:]
    first = pt.broadcast_to(first, (*tuple(first.shape)[:-1], op.ar_order))
    return Blockwise(_Autoregression())(rho, first, innovations)


def _of_icar(rv: Variable) -> Variable:
    """Its precision is the graph's Laplacian over sigma squared, with a term for the mean."""
    weights, sigma, spread_of_mean = rv.owner.op.dist_params(rv.owner)
    count = weights.shape[-1]
    precision = (pt.diag(weights.sum(axis=0)) - weights) / sigma**2 + (
        spread_of_mean * count
    ) ** -2.0
    root = pt.linalg.solve_triangular(pt.linalg.cholesky(precision), pt.eye(count), lower=True)
    return _standard_normal(rv, (count,)) @ root


def _of_car(rv: Variable) -> Variable:
    """Its precision is tau times the numbers of neighbours, less alpha times the weights."""
    mean, weights, alpha, tau = rv.owner.op.dist_params(rv.owner)[:4]
    if not isinstance(weights.type, pt.TensorType) or hasattr(weights.type, "format"):
        weights = weights.toarray()
    degrees = pt.eye(weights.shape[-1]) * weights.sum(axis=-1, keepdims=True)
    precision = tau[..., None, None] * (degrees - alpha[..., None, None] * weights)
    size, shape = rv.owner.op.size_param(rv.owner), (mean + precision[..., 0]).shape
    shape = shape if size.type == NoneConst.type else (*size, shape[-1])
    noise = _standard_normal(rv, shape)
    root = pt.linalg.cholesky(precision).mT
    return mean + pt.linalg.solve_triangular(root, noise, lower=False, b_ndim=1)


def with_own_draws(outputs: Sequence[Variable], given: Collection[Variable]) -> list[Variable]:
    """The `given` variables, and all that they are drawn from, stay as they are."""
    kept = set(ancestors(list(given)))

    def improve(x: Variable) -> Variable | None:
        if x in kept or isinstance(x.type, RandomType):
            return None
        if isinstance(x.owner.op, AutoRegressiveRV):
            return _of_autoregression(x)
        if distribution_name(x) == "car":
            return _of_car(x)
        return _of_icar(x) if distribution_name(x) == "icar" and x.ndim == 1 else None

    return rebuild(outputs, improve)
