"""A likelihood of some of the rows, which costs in proportion to them and so can be searched."""

from dataclasses import replace
from functools import cache

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import CAReduce, DimShuffle

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.graphs import evaluate, kinds_of, scalar_op, with_values
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.reading.standardising import with_checks_by_entry
from likelihoodlab.likelihood.rows import Term
from likelihoodlab.streams import stream

# This many of each term's rows join a subsample for fitting worst.
_WORST_ROWS = 32


def subsample(likelihood: Likelihood, count: int, x: Array | None = None) -> Likelihood:
    """About `count` random entries of the terms' first axes, with any latent variables at zero.

    The rows that fit worst at `x` are added, since a few of them can hold up a maximum.
    """
    graph, rng = likelihood.graph, stream("subsample")
    point = graph.example | dict(
        zip(graph.inputs[len(graph.parameters) :], (a[0] for a in likelihood.data), strict=True)
    )
    if x is not None:
        point |= dict(zip(graph.parameters, likelihood.parameters.values(x).values(), strict=True))
    centred = {one.input: one.example for one in graph.latents}
    densities, constraints = (
        with_values(some, centred) for some in (graph.densities, graph.constraints)
    )
    densities = with_checks_by_entry(densities, graph.inputs, point)
    heights = [np.atleast_1d(values) for values in evaluate(densities, point)]
    counts = [np.ones(len(values)) for values in heights]
    if not graph.latents and [len(one) for one in counts] == [likelihood.rows.size]:
        counts = list(likelihood.weights[:1])
    share = min(count / sum(map(np.count_nonzero, counts)), 1.0)
    terms, parts, weights = [], [], []
    for term, density, values, own in zip(graph.terms, densities, heights, counts, strict=True):
        used, shape = np.flatnonzero(own), values.shape
        drawn = rng.choice(used, int(np.ceil(share * len(used))), replace=False)
        # A short term keeps more than its share of rows, which therefore count for less.
        factors = np.bincount(drawn, None, len(own)) * share * len(used) / len(drawn)
        if x is not None and len(used) > _WORST_ROWS:
            order = np.argsort(values.reshape(len(own), -1).sum(axis=1)[used], kind="stable")
            # Their fair weight is `share`, at which chance would drown what they show. At a weight
            # of one, ordinary tails would pass for clusters.
            factors[used[order[:_WORST_ROWS]]] = np.sqrt(share)
        index = np.flatnonzero(factors)
        part = _rows_of(density, index) if shape[0] > 1 else density
        if graph.weights_at is not None and len(shape) == 1:
            part = part * np.abs(likelihood.data[graph.weights_at][0, index])
        terms.append(Term(term.name, (len(index), *shape[1:]), (None,) * len(shape)))
        parts.append(part)
        weights.append((own * factors)[index])
    graph = replace(
        graph, terms=terms, densities=parts, constraints=constraints, latents=[], weights_at=None
    )
    weights = [np.concatenate(weights)]
    return Likelihood(
        Objective(graph), likelihood.data, np.array(weights), is_unbounded=likelihood.is_unbounded
    )


def _rows_of(output: Variable, index: Array) -> Variable:
    """`output[index]`, with the selection made as early in the graph as is known to be the same."""

    @cache
    def rows(x: Variable) -> Variable:
        if x.broadcastable[0]:
            return x
        op, inputs = (x.owner.op, x.owner.inputs) if x.owner else (None, [])
        kinds = kinds_of(getattr(op, "core_op", op))
        if scalar_op(x) is not None and len(x.owner.outputs) == 1:
            return op(*map(rows, inputs))  # type: ignore[misc]
        is_along_others = isinstance(op, CAReduce) and op.axis is not None and 0 not in op.axis
        keeps_first = isinstance(op, DimShuffle) and op.new_order[0] == 0
        is_product = "Dot" in kinds and inputs[0].ndim == 2 and x.ndim <= 2
        if is_along_others or keeps_first or is_product or "ViewOp" in kinds:
            return op(rows(inputs[0]), *inputs[1:])  # type: ignore[misc]
        if "SpecifyShape" in kinds or ("Alloc" in kinds and _has_all_entries(inputs[0], x)):
            return rows(inputs[0])
        is_lookup = any(kind.startswith("AdvancedSubtensor") for kind in kinds) and len(inputs) == 2
        if (
            is_lookup
            and x.ndim == inputs[0].ndim == inputs[1].ndim == 1
            and inputs[1].dtype != "bool"
        ):
            return inputs[0][rows(inputs[1])]
        return x[index]

    return rows(output)


def _has_all_entries(value: Variable, broadcast: Variable) -> bool:
    return value.broadcastable == broadcast.broadcastable
