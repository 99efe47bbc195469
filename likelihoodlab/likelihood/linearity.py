"""Find from a model's own density whether it is linear and normal, concave, or smooth."""

from collections.abc import Callable, Sequence

import numpy as np
from pytensor import scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiling.interval_arithmetic import can_change_sign
from likelihoodlab.likelihood.graphs import (
    Interpreter,
    dependants,
    evaluate,
    is_extremum,
    scalar_op,
    sources_of,
)
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.likelihood.violations import is_always
from likelihoodlab.streams import stream

# The lengths of the random lines along which a density has to be quadratic, and the sizes at
# which the rows' scales have to be proportional. They cover any units of measurement.
_LINE_LENGTHS = (1.0, 30.0, 1e4, 1e8, 1e12)
_SCALE_SIZES = np.geomspace(1e-30, 1e30, 21)
_GENERIC_SHIFT = (0.1, 0.5)
_INVERSE_LINKS = {"bernoulli": ps.Sigmoid, "binomial": ps.Sigmoid, "poisson": ps.Exp}


def _along_lines(
    graph: ModelGraph, outputs: Sequence[Variable]
) -> Callable[[Sequence[Variable], int], bool]:
    """A test of whether the outputs are polynomials of some degree in some of the inputs."""
    parameters = Parameters(graph.blocks)
    rng, space = stream("generic point"), parameters.space
    start = np.nan_to_num(parameters.coordinates(graph.start), posinf=0, neginf=0)
    x = np.where(space.integer, start, start + rng.uniform(*_GENERIC_SHIFT, space.size))
    point = graph.example | dict(zip(graph.parameters, parameters.values(x).values(), strict=True))
    interpreter = Interpreter(list(point), outputs)

    def is_polynomial(moving: Sequence[Variable], degree: int) -> bool:
        # Any short line shows that something is not constant, and a long one may overflow.
        for length in _LINE_LENGTHS if degree else _LINE_LENGTHS[:2]:
            moves = {v: length * rng.normal(size=np.shape(point[v])) for v in moving}
            found = (
                interpreter(*(at + k * moves.get(v, 0) for v, at in point.items()))
                for k in range(-1, degree + 1)
            )
            for output in zip(*found, strict=True):
                terms = np.reshape(output, (degree + 2, -1))
                with np.errstate(invalid="ignore"):
                    rest = np.abs(np.diff(terms, degree + 1, axis=0))
                # An entry that is small by cancellation has the rounding error of a typical one.
                size = np.abs(terms).max(axis=0)
                allowed = 100 * tol.ROUNDING * (1 + size + np.median(size))
                if not np.all(np.isfinite(rest) & (rest <= allowed)):
                    return False
        return True

    return is_polynomial


def is_quadratic(graph: ModelGraph) -> bool:
    """Whether a joint log density with no kink is quadratic in the latent variables."""
    if any(one.censoring for one in graph.observed) or any(
        one.is_discrete for one in graph.latents
    ):
        return False
    return _along_lines(graph, graph.joint_terms)(graph.latent_inputs, 2)


def fixed_effects(graph: ModelGraph, is_quadratic: bool) -> Array:
    """The coordinates that REML integrates over: those of the parameters that move the mean."""
    refusal = "`reml=True` needs a model that is linear in its fixed effects, with normal errors"
    is_normal = all(one.distribution_name == "normal" for one in graph.observed)
    if not (is_normal and len(graph.observed) == len(graph.terms) and is_quadratic):
        raise ModelError(f"{refusal} and normal latent variables. Leave it out.")
    priors = [one.density for one in graph.latents]
    ahead, behind = (
        evaluate(priors, graph.example | {one.input: one.example + k for one in graph.latents})
        for k in (1, -1)
    )
    if not all(map(np.allclose, ahead, behind)):
        raise ModelError(
            f"{refusal}, but a latent variable has a mean of its own. Give it a mean of zero, and "
            "add its mean to that of the observations."
        )
    mean_is = _along_lines(graph, [one.location_and_scale[0] for one in graph.observed])
    blocks = dict(zip(graph.parameters, graph.blocks, strict=True))
    effects = [variable for variable in blocks if not mean_is([variable], 0)]
    if not _along_lines(graph, graph.joint_terms)([*effects, *graph.latent_inputs], 2):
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
    is_linear = _along_lines(graph, [mean])(effects, 1) and not sources_of(mean, [observed.input])
    return columns if is_linear and _keeps_its_proportions(graph, scale, *scales) else None


@np.errstate(all="ignore")
def _keeps_its_proportions(graph: ModelGraph, scale: Variable, parameter: Variable) -> bool:
    """Whether the parameter moves the scale of every row by the same factor."""
    interpreter, shape = (
        Interpreter(list(graph.example), [scale]),
        np.shape(graph.example[parameter]),
    )
    points = (graph.example | {parameter: np.full(shape, size)} for size in _SCALE_SIZES)
    found = np.log([np.ravel(interpreter(*point.values())[0]) for point in points])
    found = found[np.isfinite(found).all(axis=1)]
    return len(found) > 1 and bool(np.ptp(found - found[0], axis=1).max() < tol.SAME_VALUE)


def is_concave_glm(graph: ModelGraph) -> bool:
    """Whether this is a logistic or log-linear regression with coefficients that are not bounded.

    Its log-likelihood is smooth and concave (Wedderburn 1976, Biometrika 63, 27).
    """
    is_free = all(
        block.elementwise and not block.integer and np.isinf([block.lower, block.upper]).all()
        for block in graph.blocks
    )
    has_more = graph.latents or graph.constraints or len(graph.terms) != len(graph.observed)
    if has_more or graph.is_weighted or not is_free:
        return False
    predictors = []
    for one in graph.observed:
        if one.distribution_name not in _INVERSE_LINKS:
            return False
        *others, mean = one.draw.owner.op.dist_params(one.draw.owner)
        while mean.owner and (
            isinstance(mean.owner.op, ViewOp | DimShuffle)
            or isinstance(scalar_op(mean), ps.Identity)
        ):
            mean = mean.owner.inputs[0]
        is_linked = isinstance(scalar_op(mean), _INVERSE_LINKS[one.distribution_name])
        if not is_linked or any(sources_of(other, graph.parameters) for other in others):
            return False
        predictors.append(mean.owner.inputs[0])
    # The draw of one observed variable may hold the draw of another.
    if any(isinstance(leaf.type, RandomType) for leaf in graph_inputs(predictors)):
        return False
    return _along_lines(graph, predictors)(graph.parameters, 1)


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
