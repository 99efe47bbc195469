"""Prove from a graph that its latent variables enter through one linear predictor, η = o + A v.

The effects v are standard normal. The offset o holds the fixed effects, and the loadings A are a
design matrix times the Cholesky factor of the effects' covariance, but any smooth function of the
parameters will do for either.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from scipy import sparse

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import (
    dependants,
    evaluate,
    kinds_of,
    scalar_op,
    snapshot,
    with_values,
)
from likelihoodlab.likelihood.integrating.groups import by_variable
from likelihoodlab.likelihood.proving.degrees import LINEAR, degrees_of_each
from likelihoodlab.likelihood.reading.model_graph import ModelGraph

# The most effects that one row may have. Rows that share effects as a chain does need far more.
_MOST_COLOURS = 12


class LinearForm(NamedTuple):
    """A row touches at most one latent entry of each colour, and has a loading for each colour."""

    # The log density of the rows, as a graph of the parameters, the data and `predictor`.
    predictor: Variable
    density: Variable
    offset: Variable
    loadings: list[Variable]
    # Over (colour, row): the latent entry that the row touches, or -1.
    entries: Array


def linear_form(graph: ModelGraph, pattern: sparse.csr_array, n_rows: int) -> LinearForm | None:
    """`pattern` says which latent entries each term touches, and begins with the rows."""
    if len(graph.densities) != 1 or not all(one.is_standard_normal for one in graph.latents):
        return None
    predictor, entries = _predictor(graph), coloured(pattern[:n_rows])
    if predictor is None or entries is None:
        return None
    shape = np.shape(evaluate([predictor], graph.example)[0])
    if np.prod(shape) != n_rows:
        return None
    stand_in = pt.tensor("predictor", dtype="float64", shape=shape)
    [density] = snapshot(graph.densities, {predictor: stand_in})
    offset, moved = _parts(predictor, graph.latent_inputs, graph.example)
    size = pattern.shape[1]
    loadings = [
        with_values([moved], by_variable(graph, np.bincount(own[own >= 0], None, size) > 0))[0]
        for own in entries
    ]
    return LinearForm(stand_in, density, offset, loadings, entries)


def _predictor(graph: ModelGraph) -> Variable | None:
    """The last variable that is linear in the effects, and through which all of them pass."""
    [density], latents = graph.densities, graph.latent_inputs
    known = degrees_of_each([density], dict.fromkeys(latents, LINEAR))
    of_responses = dependants([density], [one.input for one in graph.observed])
    ordered = [*latents, *(v for node in toposort([density]) for v in node.outputs)]
    for variable in reversed(ordered):
        is_linear = max(known.get(variable, ()), default=0) == 1 and variable not in of_responses
        if is_linear and set(latents).isdisjoint(
            set(ancestors([density], [variable])) - {variable}
        ):
            return variable if variable.ndim == density.ndim else None
    return None


def _parts(
    output: Variable, sources: Collection[Variable], point: Mapping[Variable, Array]
) -> tuple[Variable, Variable]:
    """The constant and the linear part of a graph of degree one, with no subtraction to round."""
    moving = dependants([output], sources)
    known = degrees_of_each([output], dict.fromkeys(sources, LINEAR))
    nodes = [node for node in toposort([output]) if node.outputs[0] in moving]
    summands = {
        (node, i): v for node in nodes for i, v in enumerate(node.inputs) if i in _summed(node)
    }
    vanishing = [v for v in known if v in moving and known[v] <= LINEAR]
    needed = list({*summands.values(), *vanishing})
    # These are constants, because `pt.zeros_like` would seem to depend on the parameters.
    pairs = zip(needed, evaluate(needed, point), strict=True)
    zeros = {v: pt.constant(np.zeros(np.shape(value), v.dtype)) for v, value in pairs}
    linear: dict[Variable, Variable] = {source: source for source in sources}
    for node in nodes:
        inputs = [
            linear.get(v, zeros[v] if (node, i) in summands else v)
            for i, v in enumerate(node.inputs)
        ]
        copies = node.clone_with_new_inputs(inputs, strict=False).outputs
        linear.update(zip(node.outputs, copies, strict=True))
    return snapshot([output], {v: zeros[v] for v in vanishing})[0], linear[output]


def _summed(node: Apply) -> range:
    """The inputs that are added to each other or set side by side, and not multiplied."""
    kinds, operation = kinds_of(node.op), scalar_op(node.outputs[0])
    if isinstance(operation, ps.Add | ps.Sub) or "MakeVector" in kinds:
        return range(len(node.inputs))
    if isinstance(operation, ps.Switch):
        return range(1, 3)
    if "Join" in kinds:
        # In PyTensor 2 the axis of a join is its first input.
        return range(node.inputs[0].ndim == 0, len(node.inputs))
    return range(2 if any("IncSubtensor" in kind for kind in kinds) else 0)


def coloured(pattern: sparse.csr_array) -> Array | None:
    """The entries of each row of a pattern, over (colour, row), with -1 where a row has none.

    An entry's colour is one more than that of any entry which comes before it in some row.
    """
    pattern = pattern.sorted_indices()
    entry, row = pattern.indices, np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
    follows = np.flatnonzero(np.diff(row) == 0)
    earlier, later, colour = entry[follows], entry[follows + 1], np.zeros(pattern.shape[1], int)
    for _ in range(_MOST_COLOURS):
        if np.all(colour[later] > colour[earlier]):
            table = np.full((colour.max(initial=0) + 1, pattern.shape[0]), -1)
            table[colour[entry], row] = entry
            return table
        np.maximum.at(colour, later, colour[earlier] + 1)
    return None
