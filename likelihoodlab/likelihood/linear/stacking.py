"""Write a joint log density as one vector of rows, each of which has a single linear predictor.

A hurdle is a sum of two such densities, and so is a model with two observed variables. The prior of
a random walk is one too, whose predictor is its steps. Set end to end, they all have the form
of an ordinary mixed model. Every step here rewrites the graph into an equal one.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import dependants, evaluate, kinds_of, node_function, scalar_op
from likelihoodlab.likelihood.proving.degrees import LINEAR, degrees_of_each
from likelihoodlab.likelihood.proving.violations import is_always
from likelihoodlab.likelihood.reading.model_graph import ModelGraph

# Operations each of whose results is an entry of the first input.
_SELECTIONS = {
    "DimShuffle", "Reshape", "Alloc", "SpecifyShape", "ViewOp", "DeepCopyOp", "Subtensor",
    "AdvancedSubtensor", "AdvancedSubtensor1",
}  # fmt: skip
# Each row works out the density of every part, so more parts than this would be slow.
_MOST_PARTS = 8


class Part(NamedTuple):
    """Rows of one form. They have no predictor if they use no latent variable."""

    density: Variable
    predictor: Variable | None
    # The position of each row's term among the entries of all the joint terms.
    terms: Array


class _NotByRowError(Exception):
    """An operation mixes the rows. If it only joins two arrays, the argument tells them apart."""


def predictor_of(density: Variable, graph: ModelGraph) -> Variable | None:
    """The last variable that is linear in the effects, and through which all of them pass."""
    latents = graph.latent_inputs
    known = degrees_of_each([density], dict.fromkeys(latents, LINEAR))
    # Another variable's observations may be a covariate, as they are where some are imputed.
    each = [dependants([density], [one.input]) for one in graph.observed]
    of_responses = set.intersection(*[some for some in each if density in some] or [set()])
    ordered = [*latents, *(v for node in toposort([density]) for v in node.outputs)]
    for variable in reversed(ordered):
        is_linear = max(known.get(variable, ()), default=0) == 1 and variable not in of_responses
        if is_linear and set(latents).isdisjoint(
            set(ancestors([density], [variable])) - {variable}
        ):
            return variable if variable.ndim == density.ndim else None
    return None


def parts_of(graph: ModelGraph) -> list[Part] | None:
    """Those of the densities, and of the priors that are not standard normal."""
    is_used = [True] * len(graph.densities) + [not one.is_standard_normal for one in graph.latents]
    selector, parts, first = _Selector(graph.joint_terms, graph.latent_inputs, graph.example), [], 0
    try:
        for term, has_rows in zip(graph.joint_terms, is_used, strict=True):
            size = selector.positions(term).size
            for density, index in selector.in_pieces(term, np.arange(size)) if has_rows else ():
                found = _by_predictor(density, graph)
                parts += [Part(one, predictor, first + index) for one, predictor in found]
            first += size
    except _NotByRowError:
        return None
    return parts if len(parts) <= _MOST_PARTS else None


def stacked(
    parts: Sequence[Part], predictor: Variable, point: Mapping[Variable, Array]
) -> Variable:
    """The density of all the parts' rows, given a stand-in for their predictors end to end."""
    own = [part.predictor for part in parts if part.predictor is not None]
    selector = _Selector([part.density for part in parts], own, point)
    rows, first, found = np.arange(sum(len(part.terms) for part in parts)), 0, None
    for part in parts:
        # The rows of other parts borrow the arguments of this one's, and their result is not used.
        index = np.clip(rows - first, 0, len(part.terms) - 1)
        if part.predictor is not None:
            selector.known[part.predictor, index.tobytes()] = predictor
        density = selector.at(part.density, index)
        found = density if found is None else pt.switch(rows >= first, density, found)
        first += len(part.terms)
    assert found is not None
    return pt.broadcast_to(found, rows.shape) if found.ndim == 0 else found


class _Selector:
    """Takes entries of a graph by moving the selection down to its sources."""

    def __init__(
        self,
        outputs: Sequence[Variable],
        sources: Collection[Variable],
        point: Mapping[Variable, Array],
    ) -> None:
        variables = [v for v in ancestors(outputs) if hasattr(v.type, "dtype")]
        self._values = dict(zip(variables, evaluate(variables, point), strict=True))
        self._moving = dependants(outputs, sources)
        self._degrees = degrees_of_each(outputs, dict.fromkeys(sources, LINEAR))
        self.known: dict[tuple[Variable, bytes], Variable] = {}

    def positions(self, x: Variable) -> Array:
        return np.arange(np.size(self._values[x])).reshape(np.shape(self._values[x]))

    def in_pieces(self, x: Variable, index: Array) -> Iterator[tuple[Variable, Array]]:
        """`at`, for each set of entries that comes from one side of every join."""
        try:
            yield self.at(x, index), index
        except _NotByRowError as error:
            if not error.args:
                raise
            for side in np.unique(error.args[0]):
                yield from self.in_pieces(x, index[error.args[0] == side])

    def at(self, x: Variable, index: Array) -> Variable:
        """The flattened variable at these positions. A single fixed number stays a scalar."""
        if (key := (x, index.tobytes())) not in self.known:
            self.known[key] = self._selected(x, index)
        return self.known[key]

    def _selected(self, x: Variable, index: Array) -> Variable:
        positions = self.positions(x)
        if x not in self._moving:
            return x.reshape(()) if positions.size == 1 else _gathered(x, positions, index)
        node, kinds = x.owner, kinds_of(x.owner and x.owner.op)
        if scalar_op(x) is not None:
            each = (np.broadcast_to(self.positions(v), positions.shape) for v in node.inputs)
            pairs = zip(node.inputs, each, strict=True)
            return node.op(*(self.at(v, own.ravel()[index]) for v, own in pairs))
        if kinds & _SELECTIONS and self._is_fixed(node.inputs[1:]):
            first, *others = node.inputs
            given = (self._values.get(v, getattr(v, "data", None)) for v in others)
            [source] = node_function(node)(self.positions(first).astype(first.dtype), *given)
            if first.dtype in ("float64", "int64"):
                return self.at(first, source.astype(int).ravel()[index])
        if max(self._degrees[x], default=0) <= 1:
            return _gathered(x, positions, index)
        if "Join" in kinds:
            return self._of_join(x, index)
        if kinds & {"Sum", "All"} and self.positions(node.inputs[0]).size == positions.size:
            return self.at(node.inputs[0], index)
        raise _NotByRowError

    def _is_fixed(self, inputs: Sequence[Variable]) -> bool:
        """Whether they are the same at every point, as an index or a shape is."""
        shapes = [v for v in ancestors(inputs) if v.owner and "Shape" in type(v.owner.op).__name__]
        leaves = (v for v in ancestors(inputs, shapes) if v.owner is None)
        return all(hasattr(leaf, "data") for leaf in leaves)

    def _of_join(self, x: Variable, index: Array) -> Variable:
        # In PyTensor 2 the axis of a join is its first input.
        has_axis = x.owner.inputs[0].ndim == 0
        joined, axis = x.owner.inputs[has_axis:], x.owner.inputs[:has_axis]
        tags = [1.0 * (k + len(joined) * self.positions(v)) for k, v in enumerate(joined)]
        [source] = node_function(x.owner)(*(self._values[v] for v in axis), *tags)
        own, side = np.divmod(source.astype(int).ravel()[index], len(joined))
        if np.ptp(side):
            raise _NotByRowError(side)
        return self.at(joined[side[0]], own)


def _gathered(x: Variable, positions: Array, index: Array) -> Variable:
    is_whole = np.array_equal(positions, index)
    return x if is_whole else x.reshape((positions.size,))[index]


def _by_predictor(density: Variable, graph: ModelGraph) -> list[tuple[Variable, Variable | None]]:
    """Summands of an elementwise graph, as few as leave each with a single predictor."""
    moving = dependants([density], graph.latent_inputs)
    if density not in moving:
        return [(density, None)]
    if (predictor := _row_predictor(density, graph)) is not None:
        return [(density, predictor)]
    found: list[tuple[Variable, Variable | None]] = []
    summands = _summands(density, moving)
    moving = dependants(summands, graph.latent_inputs)
    for summand in sorted(summands, key=lambda one: one not in moving):
        for k, (total, _) in enumerate(found):
            if (predictor := _row_predictor(total := total + summand, graph)) is not None:
                found[k] = total, predictor
                break
        else:
            if (predictor := _row_predictor(summand, graph)) is None:
                raise _NotByRowError
            found.append((summand, predictor))
    return found


def _row_predictor(density: Variable, graph: ModelGraph) -> Variable | None:
    """The predictor, if only elementwise operations lead from it to the density."""
    if (predictor := predictor_of(density, graph)) is None:
        return None
    between = dependants([density], [predictor]) - {predictor}
    return predictor if all(scalar_op(v) is not None for v in between) else None


def _summands(x: Variable, moving: set[Variable]) -> list[Variable]:
    operation = scalar_op(x)
    if x not in moving or operation is None:
        return [x]
    first, *rest = inputs = x.owner.inputs
    if isinstance(operation, ps.Add | ps.Identity):
        return [one for v in inputs for one in _summands(v, moving)]
    if isinstance(operation, ps.Sub):
        return _summands(first, moving) + [-one for one in _summands(rest[0], moving)]
    if isinstance(operation, ps.Neg):
        return [-one for one in _summands(first, moving)]
    if isinstance(operation, ps.Mul) and len(own := [v for v in inputs if v in moving]) == 1:
        others = [v for v in inputs if v not in moving]
        return [pt.mul(one, *others) for one in _summands(own[0], moving)]
    if isinstance(operation, ps.Switch):
        zero = np.float64(0)
        if is_always(rest[1], -np.inf):
            return [*_summands(rest[0], moving), pt.switch(first, zero, rest[1])]
        if first not in moving:
            return [pt.switch(first, one, zero) for one in _summands(rest[0], moving)] + [
                pt.switch(first, zero, one) for one in _summands(rest[1], moving)
            ]
    return [x]
