"""Take a log density apart into the terms that it adds up, which a sum would hide."""

from collections.abc import Collection, Mapping
from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import dependants, evaluate, kinds_of, scalar_op
from likelihoodlab.likelihood.proving.violations import is_always

Point = Mapping[Variable, Array]


def without_sums(density: Variable, source: Variable, point: Point) -> Variable:
    """A log density as a vector of the terms that it adds up.

    PyMC sums the density of a series or a field, which would hide that each term is local.
    """
    terms = _summands(density, point, [source], is_whole=True)
    moving = dependants(terms, [source])
    constants = [term.sum() for term in terms if term not in moving]
    return _end_to_end(
        [*(t for t in terms if t in moving), *([reduce(pt.add, constants)] if constants else [])]
    )


def by_entry(density: Variable, sources: Collection[Variable], point: Point) -> Variable:
    """A log density that was summed to one number, as it was before. Any other stays as it is.

    Only a sum over the sources is undone. Terms of one shape are taken to be of the same rows.
    """
    if np.size(evaluate([density], point)[0]) > 1 or density not in dependants([density], sources):
        return density
    terms, alike = _summands(density, point, sources), dict[object, list[Variable]]()
    moving = dependants(terms, sources)
    for i, (term, values) in enumerate(zip(terms, evaluate(terms, point), strict=True)):
        # A sum that was written as a loop has a single number for each row.
        is_row = np.size(values) == 1 and term in moving
        alike.setdefault(i if is_row else np.shape(values), []).append(term)
    return _end_to_end([reduce(pt.add, some) for some in alike.values()]).astype("float64")


def _end_to_end(terms: list[Variable]) -> Variable:
    return terms[0] if len(terms) == 1 else pt.concatenate([term.ravel() for term in terms])


def _summands(
    density: Variable, point: Point, sources: Collection[Variable], is_whole: bool = False
) -> list[Variable]:
    """Of two single numbers in a product, the one that holds the sources is taken apart.

    Unless it `is_whole`, an array is left as it is.
    """
    variables = [v for v in ancestors([density]) if isinstance(v, pt.TensorVariable)]
    size = dict(zip(variables, map(np.size, evaluate(variables, point)), strict=True))
    moving = dependants([density], sources)

    def is_even(x: Variable) -> bool:
        return {size[v] for v in x.owner.inputs} == {size[x]}

    def terms(x: Variable) -> list[Variable]:
        if x.owner is None or (not is_whole and size[x] > 1):
            return [x]
        op, operation, inputs = x.owner.op, scalar_op(x), x.owner.inputs
        is_widened = isinstance(operation, ps.Cast) and x.dtype == "float64"
        is_copy = is_widened or isinstance(operation, ps.Identity) or "ViewOp" in kinds_of(op)
        is_copy |= "Alloc" in kinds_of(op) and size[inputs[0]] == size[x]
        if (
            is_copy
            or isinstance(op, Sum | DimShuffle)
            or ("Reshape" in kinds_of(op) and not is_whole)
        ):
            return [t if t.dtype == "float64" else t.astype("float64") for t in terms(inputs[0])]
        if isinstance(getattr(op, "core_op", op), Dot) and size[x] == 1:
            return [inputs[0].ravel() * inputs[1].ravel()]
        if isinstance(operation, ps.Neg):
            return [-t for t in terms(inputs[0])]
        if isinstance(operation, ps.Sub) and is_even(x):
            return terms(inputs[0]) + [-t for t in terms(inputs[1])]
        if isinstance(operation, ps.Add) and is_even(x):
            # Python's `sum` makes a chain of additions that is too deep for recursion.
            later: list[Variable] = []
            while isinstance(scalar_op(x), ps.Add) and is_even(x):
                x, *others = x.owner.inputs
                later[:0] = others
            return [t for v in (x, *later) if not is_always(v, 0) for t in terms(v)] or [x]
        # A factor, or a check of the parameters, that is a single number applies to every term.
        if isinstance(operation, ps.Mul) and len(inputs) == 2:
            factor, rest = inputs[::-1] if inputs[0] in moving else inputs
            if size[factor] == 1:
                return [factor.sum() * t for t in terms(rest)]
        if isinstance(operation, ps.TrueDiv) and size[inputs[1]] == 1:
            return [t / inputs[1].sum() for t in terms(inputs[0])]
        is_check = isinstance(operation, ps.Switch) and is_always(inputs[2], -np.inf)
        if is_check and size[inputs[0]] == 1:
            return [pt.switch(inputs[0].all(), t, np.float64(-np.inf)) for t in terms(inputs[1])]
        return [x]

    return terms(density)
