"""Read off a graph the linear predictors through which alone it depends on its coefficients."""

from collections.abc import Callable, Sequence

import numpy as np
from pytensor.graph.basic import Variable

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import dependants
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.proving.degrees import linear_predictors
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.solvers import Data
from likelihoodlab.solvers.problem import Grouped, Predictors, is_shared

# The most entries of a design that are held.
_MOST_ENTRIES = 2**25

Interpret = Callable[[Variable, Sequence[Array], Data], Array]


def predictors_of(
    graph: ModelGraph, parameters: Parameters, units: Array, interpret: Interpret, data: Data
) -> Predictors | None:
    """Those that all the data sets of a batch share, unless they are too large to hold.

    A parameter that enters in no linear way is a predictor by itself, so every model has them.
    `units` holds that of each observation.
    """
    space, count = parameters.space, len(graph.parameters)
    if len(units) * space.size > _MOST_ENTRIES:
        return None
    is_linear = np.zeros(space.size, bool)
    for name, block in parameters.blocks.items():
        is_linear[parameters.slices[name]] = block.elementwise
    is_linear &= ~space.bounded
    # A product with data that differ between problems, or with an effect, ends a predictor.
    own = [v for v, array in zip(graph.inputs[count:], data, strict=True) if not is_shared(array)]
    outputs = [*graph.joint_terms, *graph.constraints]
    responses = [one.input for one in graph.observed]
    found = linear_predictors(outputs, {*graph.parameters, *graph.latent_inputs, *responses, *own})
    of_parameters = dependants(found, graph.parameters)
    values = list(parameters.values(np.eye(1 + space.size)[:, 1:] * is_linear).values())
    at_zero = [0 * one.example[None] for one in graph.latents]
    first = (*(array[:1] for array in data), *at_zero)
    others = np.eye(space.size)[~is_linear & ~space.bounded]
    rows, offsets, owners = [others], [np.zeros(len(others))], [np.full(len(others), -1)]
    for predictor in (one for one in found if one in of_parameters):
        at = interpret(predictor, values, first)
        is_by_observation = at.shape[1:2] == units.shape and len(graph.terms) == 1
        at = at.reshape(len(at), -1)
        if not np.isfinite(at[0]).all():
            # The bound of a censored row can be infinite, and the row then does not move.
            at = np.where(np.isfinite(at[0]), at, 0.0)
        slopes = (at[1:] - at[0]).T
        owner = np.arange(len(slopes)) // max(len(slopes) // len(units), 1)
        is_moved = slopes.any(axis=1)
        rows.append(slopes[is_moved])
        offsets.append(at[0, is_moved])
        owners.append(np.where(is_by_observation, owner, -1)[is_moved])

    def densities(x: Array, data: Data) -> Array:
        given = list(parameters.values(x).values())
        return interpret(graph.densities[0], given, (*data, *at_zero)).reshape(len(x), -1)

    grouped = Grouped(units, densities) if graph.latents else None
    whole = Predictors(np.vstack(rows), np.concatenate(offsets), np.concatenate(owners), grouped)
    return whole if np.isfinite(whole.rows).all() else None
