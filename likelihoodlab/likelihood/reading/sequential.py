"""The distribution of each value of an observed series or vector, given the earlier ones.

Its CDFs make the values independent and uniform, which is Rosenblatt's transformation. Each value
is a location that the earlier ones set, plus an innovation that is independent of them.
"""

from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor.graph.basic import Variable

from likelihoodlab.likelihood.graphs import distribution_name


class Sequential(NamedTuple):
    location: Any
    # That of the innovations.
    log_cdf: Any


def sequential(rv: Variable, history: Any, innovation: Any) -> Sequential:
    """Along the last axis. It raises `NotImplementedError` where PyMC has no CDF to build on."""
    op, inputs = rv.owner.op, rv.owner.inputs
    if isinstance(op, AutoRegressiveRV):
        rho, sigma, first = inputs[:3]
        order, lags = op.ar_order, rho[..., int(op.constant_term) :]
        location = sum(
            lags[..., k, None] * history[..., order - k - 1 : -k - 1] for k in range(order)
        )
        location += rho[..., :1] if op.constant_term else 0.0
        start = sequential(first, history[..., :order], innovation[..., :order])
        steps = pm.logcdf(
            pm.Normal.dist(0.0, sigma[..., None]), innovation[..., order:], warn_rvs=False
        )
        return _joined(start, Sequential(location, steps))
    if isinstance(op, RandomWalkRV) and op.ndim_supp == 1:
        # PyMC holds the first value and the steps with time as their first axis.
        by_time = pt.moveaxis(innovation, -1, 0)
        first, steps = (
            pt.moveaxis(pm.logcdf(one, values, warn_rvs=False), 0, -1)
            for one, values in zip(inputs[:2], (by_time[:1], by_time[1:]), strict=True)
        )
        start = Sequential(pt.zeros_like(history[..., :1]), first)
        return _joined(start, Sequential(history[..., :-1], steps))
    if distribution_name(rv) == "multivariate_normal":
        mean, covariance = op.dist_params(rv.owner)
        factor = pt.linalg.cholesky(covariance)
        scale = pt.diagonal(factor, axis1=-2, axis2=-1)
        whitened = pt.linalg.solve_triangular(factor, history - mean, lower=True, b_ndim=1)
        log_cdf = pm.logcdf(pm.Normal.dist(0.0, scale), innovation, warn_rvs=False)
        return Sequential(history - scale * whitened, log_cdf)
    return Sequential(pt.zeros_like(history), pm.logcdf(rv, innovation, warn_rvs=False))


def _joined(first: Sequential, rest: Sequential) -> Sequential:
    return Sequential(*(pt.concatenate(pair, axis=-1) for pair in zip(first, rest, strict=True)))
