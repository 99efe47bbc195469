"""Which entries of a graph's outputs depend on which entries of its inputs.

This is the sparsity pattern of the Jacobian, found by passing boolean matrices through the graph
(Griewank and Walther 2008, Evaluating Derivatives, chapter 7). It serves whole numbers too. An
operation that is not known here joins all its entries, so no dependence is ever missed.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from scipy import sparse

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import dependants, evaluate, kinds_of, scalar_op

_MOST_LINKS = 5e7
_SHAPES = {"Shape", "Shape_i"}
# Operations that copy the entries of their first input, or of all that are not an axis.
_COPYING = {
    "DimShuffle", "Reshape", "Alloc", "SpecifyShape", "Repeat", "ExtractDiag", "Split", "ViewOp",
    "DeepCopyOp", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Join",
}  # fmt: skip
_UPDATING = {"IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"}
_ALONG_AXES = {"CAReduce", "Softmax", "LogSoftmax", "CumOp", "Argmax"}
# For one input, a pair of matrices whose product links (entry of the output, entry of the input).
_Link = tuple[Variable, Any, Any]


class TooDenseError(Exception):
    """Too many entries depend on too many others for the pattern to be stored."""


def dependence(
    outputs: Sequence[Variable], sources: Sequence[Variable], point: Mapping[Variable, Array]
) -> Any:
    """A sparse boolean matrix over (entry of the outputs, entry of the sources), end to end."""
    moving = dependants(outputs, sources)
    nodes = [node for node in toposort(list(outputs)) if node.outputs[0] in moving]
    needed = list({*outputs, *(v for node in nodes for v in (*node.inputs, *node.outputs))})
    tracer = _Tracer(dict(zip(needed, evaluate(needed, point), strict=True)))
    tracer.varying = dependants(outputs, point)
    ends = np.cumsum([0, *(point[source].size for source in sources)])
    identity = sparse.eye_array(ends[-1], dtype=bool, format="csr")
    tracer.known |= {v: identity[ends[i] : ends[i + 1]] for i, v in enumerate(sources)}
    for node in nodes:
        tracer.visit(node)
    nothing = (sparse.csr_array((np.size(tracer.values[v]), ends[-1]), dtype=bool) for v in outputs)
    parts = [tracer.known.get(v, empty) for v, empty in zip(outputs, nothing, strict=True)]
    return sparse.vstack(parts, format="csr")


def _positions(array: Any) -> Array:
    return np.arange(np.size(array)).reshape(np.shape(array))


def _picking(index: Array, size: int) -> Any:
    """The matrix that takes entry `index[i]` to position i. An index of -1 takes nothing."""
    index = np.ravel(index).astype(int)
    rows = np.flatnonzero(index >= 0)
    return sparse.csr_array((np.ones(len(rows), bool), (rows, index[rows])), (len(index), size))


class _Tracer:
    def __init__(self, values: dict[Variable, Any]) -> None:
        self.values = values
        self.known: dict[Variable, Any] = {}
        self.varying: set[Variable] = set()

    def visit(self, node: Apply) -> None:
        kinds = kinds_of(node.op)
        if kinds & _SHAPES or not (sources := [v for v in node.inputs if v in self.known]):
            return
        for output in node.outputs:
            for source, outer, inner in self._links(node, kinds, output, sources):
                pooled = self.known[source] if inner is None else inner @ self.known[source]
                if np.sum(outer @ np.diff(pooled.tocsr().indptr).astype(float)) > _MOST_LINKS:
                    raise TooDenseError
                found = (outer @ pooled).tocsr()
                self.known[output] = found + self.known[output] if output in self.known else found

    def _links(
        self, node: Apply, kinds: set[str], output: Variable, sources: list[Variable]
    ) -> Iterator[_Link]:
        core = type(getattr(node.op, "core_op", node.op)).__name__
        is_matrix = (np.prod(np.shape(self.values[v])[:-2]) == 1 for v in node.inputs)
        is_product = core == "Dot" and all(is_matrix)
        for i, source in enumerate(node.inputs):
            if source not in sources:
                continue
            value, link = self.values[source], None
            if "Elemwise" in kinds:
                link = _picking(self._elementwise(node, i), np.size(value))
            elif "MakeVector" in kinds:
                link = _picking(np.where(np.arange(len(node.inputs)) == i, 0, -1), 1)
            elif kinds & _COPYING:
                link = self._copied(node, output, i, is_data=i == 0 or "Join" in kinds)
            elif kinds & _UPDATING and set(sources) <= set(node.inputs[:2]):
                link = self._updated(node, i)
            elif is_product:
                link = self._multiplied(node, i)
            yield (
                self._pooled(node, kinds, output, source) if link is None else (source, link, None)
            )

    def _elementwise(self, node: Apply, i: int) -> Array:
        """The entry of an input behind each of the output. Fixed zeros and switches cut links."""
        operation, used = scalar_op(node.outputs[0]), np.array(True)
        fixed = [v for v in node.inputs if v not in self.varying]
        for factor in fixed if isinstance(operation, ps.Mul) else ():
            used = used & (self.values[factor] != 0)
        if isinstance(operation, ps.Switch) and node.inputs[0] in fixed:
            used = (self.values[node.inputs[0]] != 0) == (i == 1)
        if isinstance(operation, ps.Second):
            used = np.array(i == 1)
        index = np.where(used, _positions(self.values[node.inputs[i]]), -1)
        return np.broadcast_to(index, np.shape(self.values[node.outputs[0]]))

    def _rerun(self, node: Apply, changes: Mapping[int, Any], output: int = 0) -> Array:
        """The node's output with some inputs changed, which may change their dtype too."""
        inputs, point = list(node.inputs), {v: self.values[v] for v in node.inputs}
        for i, value in changes.items():
            kind = inputs[i].type
            inputs[i] = (kind.clone(dtype="float64") if value.dtype == float else kind)()
            point[inputs[i]] = value
        return np.asarray(evaluate([node.op.make_node(*inputs).outputs[output]], point)[0])

    def _copied(self, node: Apply, output: Variable, i: int, is_data: bool) -> Any:
        """Run the operation on the positions of its entries, to see where they go."""
        value = self.values[node.inputs[i]]
        indices = [k for k, v in enumerate(node.inputs) if k and v in self.known]
        if type(node.op).__name__ == "Join":
            indices = []
        if is_data and not indices:
            parts = range(len(node.inputs)) if type(node.op).__name__ == "Join" else ()
            blank = {
                k: np.full(np.shape(self.values[node.inputs[k]]), -1.0)
                for k in parts
                if node.inputs[k].ndim
            }
            moved = self._rerun(
                node, blank | {i: 1.0 * _positions(value)}, node.outputs.index(output)
            )
            return _picking(moved, np.size(value))
        if not is_data:
            # Each of several indices is followed by itself, with the others at their values.
            indices = [i]
        if len(indices) != 1 or not hasattr(node.inputs[indices[0]].type, "shape"):
            return None
        # An index is itself traced, as in `mu[z]`. Its entry is read off bit by bit, and every
        # entry that it could choose is a source.
        [k], table = indices, {0: 1.0 * _positions(self.values[node.inputs[0]])}
        index = _positions(self.values[node.inputs[k]])
        first = self._rerun(node, table | {k: 0 * index})
        if not is_data:
            bits = range(int(index.max()).bit_length())
            digits = (
                2**b * (self._rerun(node, table | {k: index >> b & 1}) != first) for b in bits
            )
            with suppress(IndexError):
                return _picking(sum(digits, 0 * first), index.size)
            return None
        link = _picking(first, np.size(value))
        for choice in range(1, max(np.shape(value))):
            try:
                link += _picking(self._rerun(node, table | {k: 0 * index + choice}), np.size(value))
            except IndexError:
                break
        return link

    def _updated(self, node: Apply, i: int) -> Any:
        """`x[index] += y` or `x[index] = y`."""
        x, y = (self.values[v] for v in node.inputs[:2])

        def forward(first: Array, second: Array) -> Array:
            return self._rerun(node, {0: 1.0 * first, 1: 1.0 * second})

        if i == 0:
            return _picking(forward(_positions(x) + 1, np.zeros(np.shape(y))) - 1, np.size(x))
        zeros, ones = np.zeros(np.shape(x)), np.ones(np.shape(y))
        if forward(zeros, ones).max() <= 1:
            return _picking(forward(zeros, _positions(y) + 1) - 1, np.size(y))
        # Several entries are added to one. The adjoint then says where each of them goes.
        added, weights = node.inputs[1].type.clone(dtype="float64")(), pt.tensor(shape=np.shape(x))
        updated = node.op(pt.constant(zeros), added, *node.inputs[2:])
        adjoint = pytensor.grad(None, added, known_grads={updated: weights})
        point = {v: self.values[v] for v in node.inputs} | {added: ones}
        count, place = (
            evaluate([adjoint], point | {weights: w})[0] for w in (zeros + 1, _positions(x))
        )
        return _picking(place, np.size(x)).T.tocsr() if np.all(count == 1) else None

    def _multiplied(self, node: Apply, i: int) -> Any:
        """A matrix product, in which the zeros of a fixed factor cut links."""
        length = np.shape(self.values[node.inputs[0]])[-1]
        shapes = (-1, length), (length, -1)
        own = np.reshape(self.values[node.inputs[i]], shapes[i])
        other = np.reshape(self.values[node.inputs[1 - i]], shapes[1 - i])
        pattern = sparse.csr_array((other != 0) | (node.inputs[1 - i] in self.varying))
        if pattern.nnz * own.shape[i] > _MOST_LINKS:
            return None
        identity = sparse.eye_array(own.shape[i], dtype=bool)
        factors = (identity, pattern.T) if i == 0 else (pattern, identity)
        return sparse.kron(*factors, format="csr").astype(bool)

    def _pooled(self, node: Apply, kinds: set[str], output: Variable, source: Variable) -> _Link:
        """Each entry of the output depends on all entries of the input along some axes."""
        before, after = np.shape(self.values[source]), np.shape(self.values[output])
        kept: list[int] = []
        if kinds & _ALONG_AXES and node.op.axis is not None:
            kept = sorted(
                set(range(len(before))) - {a % len(before) for a in np.atleast_1d(node.op.axis)}
            )
        if "Blockwise" in kinds:
            kept = list(range(node.op.batch_ndim(node)))
        pools = _positions(np.empty([n if a in kept else 1 for a, n in enumerate(before)], bool))
        reduced = pools.reshape([before[a] for a in kept] + [1] * (len(after) - len(kept)))
        into = np.broadcast_to(pools if len(after) == len(before) else reduced, after)
        inner = _picking(np.broadcast_to(pools, before), pools.size).T
        return source, _picking(into, pools.size), inner
