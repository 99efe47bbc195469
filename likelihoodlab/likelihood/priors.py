"""Turn each free variable into a `Block`: its prior's support without its prior's density."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import (
    ChainedTransform,
    IntervalTransform,
    LogOddsTransform,
    LogTransform,
    SimplexTransform,
)
from pytensor.graph.basic import Variable

from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import Interpreter, snapshot, sources_of
from likelihoodlab.likelihood.lowering import Program
from likelihoodlab.likelihood.parameters import Block, Ordered, Simplex, Transformed
from likelihoodlab.likelihood.support import find_support
from likelihoodlab.likelihood.surfaces import as_constraint
from likelihoodlab.solvers.problem import Array

_BOUNDING = (LogTransform, LogOddsTransform, IntervalTransform, transforms.LogExpM1)


def read_prior(
    model: pm.Model,
    rv: Variable,
    inputs: Mapping[Variable, Variable],
    density: Variable,
    point: Mapping[Variable, Array],
) -> tuple[Block, list[Variable]]:
    """The block for `rv`, and constraints for the part of its support that the block lacks.

    `inputs` maps each random variable to its stand-in in `density` and `point`.
    """
    value, shape = inputs[rv], point[inputs[rv]].shape
    multivariate = density.ndim < value.ndim
    transform = model.rvs_to_transforms[rv]
    if transform is None and multivariate:
        transform = transforms._default_transform(rv.owner.op, rv)
    steps = _steps(transform)
    if steps and isinstance(steps[0], SimplexTransform | transforms.SumTo1) and len(steps) == 1:
        shares = (*shape[:-1], shape[-1] - 1)
        return Simplex(rv.name, shape, np.zeros(shares), np.ones(shares)), []
    order = next((step for step in steps if isinstance(step, transforms.Ordered)), None)
    bounding = [step for step in steps if isinstance(step, _BOUNDING)]
    if len(bounding) + (order is not None) < len(steps):
        return _transformed(rv, transform, inputs, point), []

    densities = [density]
    for step in bounding[:1]:
        densities += snapshot([step.forward(value, *rv.owner.inputs)], inputs)
    lower, upper, constraints = find_support(value, densities, point)
    if order is None:
        return Block(rv.name, shape, lower, upper, integer=value.dtype != "float64"), constraints
    if np.ptp(np.arctan(lower)) or np.ptp(np.arctan(upper)):
        constraints += as_constraint([lower - value, value - upper])
    return _ordered(rv.name, shape, lower.min(), upper.max(), order), constraints


def _steps(transform: Any) -> list[Any]:
    if isinstance(transform, ChainedTransform):
        return [step for part in transform.transform_list for step in _steps(part)]
    return [] if transform is None else [transform]


def _ordered(name: str, shape: tuple[int, ...], floor: float, ceiling: float, order: Any) -> Block:
    lower = np.zeros(shape)
    upper = np.full(shape, np.inf if np.isinf(ceiling) else 1.0)
    lower[..., 0] = max(floor, 0.0) if order.positive else floor
    upper[..., 0] = ceiling
    return Ordered(name, shape, lower, upper, ceiling=ceiling, descending=not order.ascending)


def _transformed(
    rv: Variable,
    transform: Any,
    inputs: Mapping[Variable, Variable],
    point: Mapping[Variable, Array],
) -> Block:
    value = inputs[rv]
    [forward] = snapshot([transform.forward(value, *rv.owner.inputs)], inputs)
    if others := sources_of(forward, [variable for variable in point if variable is not value]):
        raise ModelError(
            f"The transform of {rv.name!r} depends on {others[0].name!r}. Remove the transform, "
            "and state the constraint as a `pm.Potential` that is 0 or -inf."
        )
    to_free = Interpreter([value], [forward])
    free_shape = to_free(point[value])[0].shape
    free = pt.tensor(dtype="float64", shape=free_shape)
    backward = snapshot([transform.backward(free, *rv.owner.inputs)], inputs)
    return Transformed(
        rv.name,
        point[value].shape,
        np.full(free_shape, -np.inf),
        np.full(free_shape, np.inf),
        backward=Program([free], backward, n_varying=1),
        forward=to_free,
    )
