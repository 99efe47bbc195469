"""Rewrite latent variables in the form that is integrated: standardised and unconstrained."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.timeseries import RandomWalkRV
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Dot

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError, silence
from likelihoodlab.likelihood.graphs import (
    dependants,
    distribution_name,
    evaluate,
    rebuild,
    scalar_op,
    snapshot,
)
from likelihoodlab.likelihood.proving.violations import is_always
from likelihoodlab.likelihood.reading.corrections import normalised
from likelihoodlab.likelihood.reading.model_graph import Latent
from likelihoodlab.likelihood.reading.support import find_support
from likelihoodlab.private.of_pymc import (
    default_transform,
)

# The distributions whose last two parameters are a location and a scale.
LOCATION_AND_SCALE_LAST = ("normal", "t", "laplace", "cauchy", "logistic", "gumbel")
_GATHERING = (All, DimShuffle, ScalarFromTensor, TensorFromScalar)


def read_latent(
    model: pm.Model,
    rv: Variable,
    inputs: Mapping[Variable, Variable],
    density: Variable,
    point: Mapping[Variable, Array],
) -> Latent:
    """One latent variable, with graphs that still use the stand-ins of other latent variables.

    A location and a scale are taken out wherever there are any. Centred and non-centred models
    then become one, whose density stays finite when the scale is zero.
    """
    value, op, name = inputs[rv], rv.owner.op, distribution_name(rv)
    if value.dtype != "float64":
        lower, upper, _ = find_support(value, [density], point)
        if op.ndim_supp and "MarkovChain" in name:
            raise ModelError(
                f"The latent {rv.name!r} is a Markov chain, whose paths are too many to sum one by "
                f'one. Fit `pymc_extras.marginalize(model, ["{rv.name}"])`, which has the forward '
                "algorithm."
            )
        if np.isinf(lower).any():
            raise ModelError(f"The latent {rv.name!r} has no least value, so it cannot be summed.")
        return Latent(
            rv.name, value, point[value], value, density, lower, np.max(upper - lower) + 1
        )
    transform = default_transform(rv)
    if type(model.rvs_to_transforms[rv]) not in (type(transform), type(None)):
        raise ModelError(
            f"The latent {rv.name!r} has a transform of its own, which changes its distribution. "
            f'Remove that, or estimate its entries with `parameters=["{rv.name}"]`.'
        )
    free = value.type(rv.name)
    if standardised := _location_and_scale(rv, free):
        natural, density = standardised
    elif name == "multivariate_normal":
        location, covariance = op.dist_params(rv.owner)
        natural = location + _times(_square_root(covariance), free)
        density = pm.logp(pm.Normal.dist(), free)
    elif standardised := _random_walk(rv, free):
        natural, density = standardised
    elif transform is None:
        natural, density = free, snapshot([density], {value: free})[0]
    else:
        [image] = evaluate(snapshot([transform.forward(value, *rv.owner.inputs)], inputs), point)
        free = pt.tensor(rv.name, dtype="float64", shape=image.shape)
        with silence():
            natural = transform.backward(free, *rv.owner.inputs)
            jacobian = transform.log_jac_det(free, *rv.owner.inputs)
        [natural] = snapshot([natural], inputs)
        density = snapshot([density], {value: natural})[0] + jacobian
    natural, density = snapshot([natural, normalised(density, rv, inputs, point)], inputs)
    is_normal = name in ("normal", "lognormal", "multivariate_normal")
    example = np.zeros(free.type.shape)
    return Latent(rv.name, free, example, natural, density, is_standard_normal=is_normal)


def _location_and_scale(rv: Variable, free: Variable) -> tuple[Variable, Variable] | None:
    """The variable in terms of its standard form `free`, and the log density of that."""
    if (name := distribution_name(rv)) not in (*LOCATION_AND_SCALE_LAST, "lognormal"):
        return None
    *shape, location, scale = rv.owner.op.dist_params(rv.owner)
    with silence():
        standard = pm.Normal.dist() if name == "lognormal" else rv.owner.op(*shape, 0.0, 1.0)
    natural = location + scale * free
    density = pt.switch(scale >= 0, pm.logp(standard, free, warn_rvs=False), -np.inf)
    return pt.exp(natural) if name == "lognormal" else natural, density


def _random_walk(rv: Variable, free: Variable) -> tuple[Variable, Variable] | None:
    """A walk as its start plus a scaled walk from zero, so that each row touches two entries.

    The start and the steps have time as their first axis.
    """
    if not isinstance(rv.owner.op, RandomWalkRV):
        return None
    start, steps = rv.owner.inputs[:2]
    first, walk = (pt.moveaxis(part, -1, 0) for part in (free[..., :1], free[..., 1:]))
    differences = walk - pt.concatenate([pt.zeros_like(first), walk[:-1]])
    if distribution_name(steps) not in LOCATION_AND_SCALE_LAST:
        return None
    drift, scale = steps.owner.op.dist_params(steps.owner)[-2:]
    if not (scale.type.broadcastable[0] and (of_steps := _location_and_scale(steps, differences))):
        return None
    level, of_start = _location_and_scale(start, first) or (first, pm.logp(start, first, False))
    later = level + pt.cumsum(pt.broadcast_to(drift, walk.shape), axis=0) + scale * walk
    return pt.moveaxis(pt.concatenate([level, later]), 0, -1), pt.concatenate(
        [of_start, of_steps[1]]
    )


def _times(matrix: Variable, vectors: Variable) -> Variable:
    if all(matrix.type.broadcastable[:-2]):
        return vectors @ matrix[(0,) * (matrix.ndim - 2)].T
    return pt.sum(matrix * vectors[..., None, :], axis=-1)


def _square_root(covariance: Variable) -> Variable:
    """A factor that the model itself gives still exists where the covariance is singular."""
    product = covariance
    while product.owner and isinstance(product.owner.op, DimShuffle):
        product = product.owner.inputs[0]
    if product.owner and isinstance(getattr(product.owner.op, "core_op", product.owner.op), Dot):
        left, right = product.owner.inputs
        is_shuffled = right.owner and isinstance(right.owner.op, DimShuffle)
        is_transposed = is_shuffled and tuple(right.owner.op.new_order) == (1, 0)
        if (
            is_transposed
            and right.owner.inputs[0] is left
            and getattr(left.tag, "lower_triangular", False)
        ):
            return left
    return pt.linalg.cholesky(covariance, on_error="nan")


def with_checks_by_entry(
    densities: Sequence[Variable], sources: Sequence[Variable], point: Mapping[Variable, Array]
) -> list[Variable]:
    """Let an invalid entry of the sources rule out only the entries of a density that use it.

    PyMC checks all entries of a parameter at once, which would tie every group to every other.
    """

    def improve(x: Variable) -> Variable | None:
        if not isinstance(scalar_op(x), ps.Switch):
            return None
        holds, density, otherwise = x.owner.inputs
        is_check = all(holds.broadcastable) and is_always(otherwise, -np.inf)
        if not is_check or holds not in (moving := dependants([holds], sources)):
            return None
        parts = [
            c.all(tuple(range(x.ndim, c.ndim))) if c.ndim > x.ndim else c
            for c in _conditions(holds, moving)
        ]
        shape, *shapes = map(np.shape, evaluate([density, *parts], point))
        with suppress(ValueError):
            if np.broadcast_shapes(shape, *shapes) == shape:
                for part in parts:
                    density = pt.switch(part, density, otherwise)
                return density
        return None

    return rebuild(densities, improve)


def _conditions(holds: Variable, moving: set[Variable]) -> Iterator[Variable]:
    """The arrays of conditions that were gathered into one."""
    op = holds.owner.op if holds.owner else None
    is_single = all(getattr(holds, "broadcastable", ()))
    if holds not in moving:
        yield pt.as_tensor(holds).all()
    elif isinstance(op, MakeVector) or (is_single and isinstance(op, _GATHERING)):
        for part in holds.owner.inputs:
            yield from _conditions(part, moving)
    else:
        yield holds
