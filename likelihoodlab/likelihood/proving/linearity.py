"""Prove from a model's graph whether it is linear and normal, concave, or smooth."""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiling.interval_arithmetic import can_change_sign
from likelihoodlab.likelihood.graphs import (
    dependants,
    distribution_name,
    is_extremum,
    kinds_of,
    scalar_op,
    sources_of,
)
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.proving.degrees import (
    CONSTANT,
    degrees,
    is_polynomial,
    linear_predictors,
)
from likelihoodlab.likelihood.proving.violations import is_always
from likelihoodlab.likelihood.reading.model_graph import ModelGraph

_INVERSE_LINKS = {"bernoulli": ps.Sigmoid, "binomial": ps.Sigmoid, "poisson": ps.Exp}


# Functions that are monotone for a positive argument, and those of them that are powers.
_POWERS = (ps.Sqrt, ps.Sqr, ps.Abs, ps.Reciprocal, ps.Identity, ps.Cast)
_MONOTONE = (*_POWERS, ps.Exp, ps.Log, ps.Log1p, ps.Softplus, ps.Sigmoid, ps.Add, ps.Sub, ps.Neg)
_RESHAPING = {"DimShuffle", "Alloc", "ViewOp", "SpecifyShape", "Reshape"}


def is_quadratic(graph: ModelGraph) -> bool:
    """Whether a joint log density with no kink is quadratic in the latent variables."""
    if any(one.censoring for one in graph.observed) or any(
        one.is_discrete for one in graph.latents
    ):
        return False
    return is_polynomial(graph.joint_terms, graph.latent_inputs, 2)


def fixed_effects(graph: ModelGraph, is_quadratic: bool) -> Array:
    """The coordinates that REML integrates over: those of the parameters that move the mean."""
    refusal = "`reml=True` needs a model that is linear in its fixed effects, with normal errors"
    means = [one.normal_mean for one in graph.observed if one.normal_mean is not None]
    if not (len(means) == len(graph.terms) and is_quadratic):
        raise ModelError(f"{refusal} and normal latent variables. Leave it out.")
    # A quadratic log density has its mode at zero just when it has no linear term.
    if 1 in degrees([one.density for one in graph.latents], graph.latent_inputs):
        raise ModelError(
            f"{refusal}, but a latent variable has a mean of its own. Give it a mean of zero, and "
            "add its mean to that of the observations."
        )
    blocks = dict(zip(graph.parameters, graph.blocks, strict=True))
    effects = [v for v in blocks if degrees(means, [v], zeros=graph.latent_inputs) - CONSTANT]
    if not is_polynomial(graph.joint_terms, [*effects, *graph.latent_inputs], 2):
        raise ModelError(f"{refusal}, but its mean is not linear in them. Leave it out.")
    for block in (blocks[variable] for variable in effects):
        if not block.elementwise or block.integer or np.isfinite([block.lower, block.upper]).any():
            raise ModelError(
                f"{refusal}, but {block.name!r} is bounded. Give it a `pm.Flat` prior."
            )
    if not effects:
        raise ModelError(f"{refusal}, but this one has no fixed effect. Leave it out.")
    slices = Parameters(graph.blocks).slices
    return np.concatenate([np.r_[slices[blocks[variable].name]] for variable in effects])


def normal_linear_effects(graph: ModelGraph) -> Array | None:
    """The coordinates of the coefficients, if this is a linear model with one normal error scale.

    The scale may differ between rows by known factors.
    """
    if graph.latents or graph.constraints or len(graph.terms) != 1 or not graph.observed:
        return None
    [observed], parameters = graph.observed, Parameters(graph.blocks)
    if observed.distribution_name != "normal" or observed.censoring or observed.truncation:
        return None
    if observed.data.ndim > 1 and graph.terms[0].present is not None:
        return None
    mean, scale = observed.location_and_scale
    blocks = dict(zip(graph.parameters, graph.blocks, strict=True))
    effects, scales = sources_of(mean, blocks), sources_of(scale, blocks)
    if not effects or len(effects) + 1 != len(blocks) or set(scales) != blocks.keys() - {*effects}:
        return None
    columns = np.concatenate([np.r_[parameters.slices[blocks[v].name]] for v in effects])
    is_plain = all(block.elementwise and not block.integer for block in graph.blocks)
    if not is_plain or len(columns) + 1 != parameters.space.size:
        return None
    if parameters.space.bounded[columns].any():
        return None
    is_linear = is_polynomial([mean], effects, 1) and not sources_of(mean, [observed.input])
    return columns if is_linear and _is_common_factor(scale, *scales) else None


def _is_common_factor(scale: Variable, parameter: Variable) -> bool:
    """Whether the scale of every row is a fixed number times one monotone function of it."""
    moving = dependants([scale], [parameter])

    def is_factor(x: Variable) -> bool:
        if x is parameter:
            return True
        operation, inputs = scalar_op(x), x.owner.inputs
        if kinds_of(x.owner.op) & _RESHAPING:
            return inputs[0] in moving and is_factor(inputs[0])
        # PyMC multiplies by the sign of a precision, which is positive wherever it is valid.
        own = [v for v in inputs if v in moving and not isinstance(scalar_op(v), ps.Sign)]
        if len(own) != 1:
            return False
        if isinstance(operation, ps.Pow):
            other = inputs[1] if own[0] is inputs[0] else inputs[0]
            is_common = all(other.broadcastable) and (own[0] is inputs[0] or all(x.broadcastable))
            return is_common and is_factor(own[0])
        allowed = _MONOTONE if all(x.broadcastable) else _POWERS
        return isinstance(operation, (ps.Mul, ps.TrueDiv, *allowed)) and is_factor(own[0])

    return is_factor(scale)


class CanonicalTerm(NamedTuple):
    """An observed variable whose linear predictor is its natural parameter."""

    predictor: Variable
    # The number of trials, or None for Poisson counts.
    trials: Variable | None


def canonical_terms(graph: ModelGraph) -> list[CanonicalTerm]:
    """Those of a logistic or log-linear regression with unbounded coefficients, and else none.

    Its log-likelihood is smooth and concave (Wedderburn 1976, Biometrika 63, 27).
    """
    is_free = all(
        block.elementwise and not block.integer and np.isinf([block.lower, block.upper]).all()
        for block in graph.blocks
    )
    has_more = graph.latents or graph.constraints or len(graph.terms) != len(graph.observed)
    if has_more or graph.is_weighted or not is_free:
        return []
    found = []
    for one in graph.observed:
        if (name := one.distribution_name) not in _INVERSE_LINKS:
            return []
        *others, mean = one.draw.owner.op.dist_params(one.draw.owner)
        mean = _unwrapped(mean)
        is_linked = isinstance(scalar_op(mean), _INVERSE_LINKS[name])
        if not is_linked or any(sources_of(other, graph.parameters) for other in others):
            return []
        trials = others[0] if others else pt.constant(1) if name == "bernoulli" else None
        found.append(CanonicalTerm(mean.owner.inputs[0], trials))
    predictors = [one.predictor for one in found]
    # The draw of one observed variable may hold the draw of another.
    if any(isinstance(leaf.type, RandomType) for leaf in graph_inputs(predictors)):
        return []
    return found if is_polynomial(predictors, graph.parameters, 1) else []


def _unwrapped(x: Variable) -> Variable:
    while x.owner and (
        isinstance(x.owner.op, ViewOp | DimShuffle) or isinstance(scalar_op(x), ps.Identity)
    ):
        x = x.owner.inputs[0]
    return x


def has_one_latent_mode(graph: ModelGraph) -> bool:
    """Whether the joint density is concave in the latent inputs, by one of two known forms.

    They are a logistic or log-linear model with normal effects, and the conjugate pairs.
    """
    if len(graph.terms) != len(graph.observed):
        return False
    for one in graph.observed:
        link = _INVERSE_LINKS.get(one.distribution_name)
        if link is None or one.censoring or one.truncation:
            return False
        # In the graph of a draw, the effects are themselves draws.
        *others, mean = map(_unwrapped, one.draw.owner.op.dist_params(one.draw.owner))
        if any(map(_draws_in, others)) or not (effects := _draws_in(mean)):
            return False
        # Each effect must be a latent variable whose distribution no other draw moves.
        if len(effects) != len(graph.latents) or _draws_in(
            *(v for e in effects for v in e.owner.inputs)
        ):
            return False
        names = set(map(distribution_name, effects))
        if names <= {"normal", "multivariate_normal"}:
            is_known = isinstance(scalar_op(mean), link) and is_polynomial(
                mean.owner.inputs, effects, 1
            )
        else:
            is_count = link is ps.Exp
            is_known = names == {"gamma" if is_count else "beta"} and _is_one_draw(mean, is_count)
        if not is_known:
            return False
    return True


def _is_one_draw(x: Variable, may_be_scaled: bool) -> bool:
    """Whether each entry is an entry of one draw, or perhaps a fixed multiple of that."""
    if _is_draw(x := _unwrapped(x)):
        return True
    is_product = may_be_scaled and isinstance(scalar_op(x), ps.Mul)
    is_lookup = kinds_of(x.owner.op) & {"Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"}
    drawn = [part for part in x.owner.inputs if _draws_in(part)]
    return (
        bool(is_product or is_lookup) and len(drawn) == 1 and _is_one_draw(drawn[0], may_be_scaled)
    )


def _draws_in(*graphs: Variable) -> list[Variable]:
    return [v for v in ancestors(graphs) if _is_draw(v)]


def _is_draw(x: Variable) -> bool:
    takes_generator = x.owner and any(isinstance(v.type, RandomType) for v in x.owner.inputs)
    return bool(takes_generator) and not isinstance(x.type, RandomType)


def has_linear_predictors(graph: ModelGraph) -> bool:
    """Whether the latent variables are added to sums of coefficients, as in most mixed models."""
    predictors = linear_predictors(graph.densities, graph.latent_inputs)
    # A normal density divides the predictor by its scale, so that one is read before the division.
    located = [one.location_and_scale[0] for one in graph.observed if one.location_and_scale]
    found = degrees(located or predictors, graph.parameters, zeros=graph.latent_inputs)
    return max(found, default=0) <= 1


def _kinks(graph: ModelGraph) -> bool:
    """Whether an absolute value, an extremum or a step of a continuous latent variable is used."""
    continuous = [one.input for one in graph.latents if not one.is_discrete]
    moving, crossings = dependants(graph.joint_terms, continuous), []
    # A check of validity, such as that probabilities sum to one, is no part of the value.
    conditions = [v for v in moving if getattr(v, "dtype", None) == "bool"]
    for variable in moving.intersection(ancestors(graph.joint_terms, blockers=conditions)):
        if isinstance(operation := scalar_op(variable), ps.Abs | ps.Sign):
            crossings.append(variable.owner.inputs[0])
        elif is_extremum(operation):
            crossings.append(variable.owner.inputs[0] - variable.owner.inputs[1])
        elif _is_step(variable, moving):
            crossings += [
                v.owner.inputs[0] - v.owner.inputs[1]
                for v in variable.owner.inputs
                if v in moving and isinstance(scalar_op(v), ps.LT | ps.LE | ps.GT | ps.GE)
            ]
    return any(can_change_sign(crossings, graph.ranges))


def _is_step(variable: Variable, moving: set[Variable]) -> bool:
    """Whether a comparison among its inputs would make it jump or level off.

    A switch to -inf only checks validity, and one between two formulas is usually for accuracy.
    """
    if not isinstance(operation := scalar_op(variable), ps.Switch):
        return operation is not None and variable.dtype != "bool"
    return any(b not in moving and not is_always(b, -np.inf) for b in variable.owner.inputs[1:])


def refuse_kinks(graph: ModelGraph) -> None:
    if _kinks(graph):
        raise ModelError(
            "The density has a corner or a step in a latent variable, as a Laplace distribution or "
            "a maximum gives, so it cannot be integrated accurately. Use a smooth one, such as "
            "`pm.StudentT`."
        )
