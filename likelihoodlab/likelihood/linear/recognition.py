"""Prove from a graph that its latent variables enter each row by one linear predictor, η = o + A v.

The offset o holds the fixed effects. The loadings A are usually a design matrix times the Cholesky
factor of the effects' covariance, but any smooth function of the parameters will do for either. An
effect v is standard normal, unless its prior is among the rows.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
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
from likelihoodlab.likelihood.linear.stacking import parts_of, predictor_of, stacked
from likelihoodlab.likelihood.proving.degrees import LINEAR, degrees_of_each
from likelihoodlab.likelihood.proving.dependence import dependence
from likelihoodlab.likelihood.reading.model_graph import ModelGraph

# The most effects that one row may have. Rows that share effects as a chain does need far more.
_MOST_COLOURS = 12


class LinearForm(NamedTuple):
    # The log density of the rows, as a graph of the parameters, the data and `predictor`.
    predictor: Variable
    density: Variable
    offset: Variable
    # For each part of the rows: A v, and which latent entries each of its rows touches.
    moves: list[Variable]
    patterns: list[sparse.csr_array]
    # For each row, the position of its term among the entries of the joint terms.
    terms: Array
    # Whether the rows are anything but the entries of the model's one density.
    is_stacked: bool

    def loadings(self, graph: ModelGraph, entries: Array) -> list[Variable]:
        """Those of each colour. `entries` is over (colour, row), with -1 where a row has none."""
        moved = self.moves[0] if len(self.moves) == 1 else pt.concatenate(self.moves)
        size = self.patterns[0].shape[1]
        return [with_values([moved], by_variable(graph, _marked(own, size)))[0] for own in entries]

    def loadings_of_links(self, graph: ModelGraph, tables: list[Array]) -> Variable:
        """All of them in one vector, from a table of entries for each part."""
        found, size = [], self.patterns[0].shape[1]
        for moved, table in zip(self.moves, tables, strict=True):
            marks = by_variable(graph, np.array([_marked(own, size) for own in table]))
            if len(table) > _MOST_COLOURS:
                given = {v: pt.constant(np.asarray(some, v.dtype)) for v, some in marks.items()}
                found.append(vectorize_graph(moved, given).reshape((table.size,)))
                continue
            for c in range(len(table)):
                [one] = with_values([moved], {v: some[c] for v, some in marks.items()})
                found.append(one.reshape(table.shape[1:]))
        return pt.concatenate(found)


def _marked(entries: Array, size: int) -> Array:
    return np.bincount(entries[entries >= 0], None, size) > 0


def linear_form(graph: ModelGraph, pattern: sparse.csr_array, n_rows: int) -> LinearForm | None:
    """`pattern` says which latent entries each joint term touches, and begins with the rows."""
    latents, point = graph.latent_inputs, graph.example
    if any(one.is_discrete for one in graph.latents):
        return None
    if len(graph.densities) == 1 and all(one.is_standard_normal for one in graph.latents):
        predictor = predictor_of(graph.densities[0], graph)
        shape = () if predictor is None else np.shape(evaluate([predictor], point)[0])
        if predictor is not None and np.prod(shape) == n_rows:
            stand_in = pt.tensor("predictor", dtype="float64", shape=shape)
            [density] = snapshot(graph.densities, {predictor: stand_in})
            offset, moved = _parts(predictor, latents, point)
            rows = [pattern[:n_rows]], np.arange(n_rows)
            return LinearForm(stand_in, density, offset, [moved], *rows, is_stacked=False)
    if not (parts := parts_of(graph)):
        return None
    terms, offsets, moves, patterns = np.concatenate([one.terms for one in parts]), [], [], []
    for part in parts:
        if part.predictor is None:
            offset = moved = pt.constant(np.zeros(len(part.terms)))
            patterns.append(sparse.csr_array((len(part.terms), pattern.shape[1]), dtype=bool))
        else:
            offset, moved = _parts(part.predictor, latents, point)
            patterns.append(dependence([part.predictor], latents, point))
        offsets.append(offset)
        moves.append(moved)
    stand_in = pt.tensor("predictor", dtype="float64", shape=terms.shape)
    # What is left of the effects in the density are only their shapes.
    at_zero = {v: point[v] for v in latents}
    density, offset = with_values(
        [stacked(parts, stand_in, point), pt.concatenate(offsets)], at_zero
    )
    return LinearForm(stand_in, density, offset, moves, patterns, terms, is_stacked=True)


def _parts(
    output: Variable, sources: Collection[Variable], point: Mapping[Variable, Array]
) -> tuple[Variable, Variable]:
    """The constant and the linear part of a graph of degree one, with no subtraction to round."""
    known = degrees_of_each([output], dict.fromkeys(sources, LINEAR))
    # What takes only its shape from the effects, as a drift does, belongs to the constant part.
    moving = {v for v in dependants([output], sources) if max(known.get(v, ()), default=0) > 0}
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
