"""The support of a prior: the bounds of each entry, and whatever bounds cannot express."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import Interpreter, dependants, evaluate, scalar_op, sources_of
from likelihoodlab.likelihood.proving.violations import as_constraint, violations

_FAR = 1e100
_FAR_INTEGER = 2.0**52
_LONGEST_TABLE = 500


class Support(NamedTuple):
    lower: Array
    upper: Array
    # 0 or -inf, for limits that move with other parameters and for gaps.
    constraints: list[Variable]


def find_support(
    value: Variable, densities: list[Variable], point: Mapping[Variable, Array]
) -> Support:
    """Where none of `densities` rules `value` out. `point` holds a value of every parameter."""
    others = [variable for variable in point if variable is not value]
    found = [violation for density in densities for violation in violations(density, point)]
    found = [violation for violation in found if sources_of(violation.excess, [value])]
    fixed = [b.excess for b in found if b.aligned and not sources_of(b.excess, others)]
    left_over = [b.excess for b in found if not any(b.excess is excess for excess in fixed)]
    lower = np.full(point[value].shape, -np.inf)
    upper = np.full(point[value].shape, np.inf)
    if fixed:
        lower, upper, has_gaps = _bounds(value, fixed, point[value])
        left_over += fixed if has_gaps else []
    return Support(lower, upper, as_constraint(left_over))


def _bounds(value: Variable, excesses: list[Variable], start: Array) -> tuple[Array, Array, bool]:
    whole = value.dtype != "float64"
    interpreter = Interpreter([value], excesses)

    def inside(values: Array) -> Array:
        broken = reduce(np.logical_or, [excess > 0 for excess in interpreter(values)])
        return np.broadcast_to(broken, start.shape) == 0

    probes = _probes(value, excesses, start, whole)
    allowed = np.array([inside(probe) for probe in probes])
    if not allowed.any(axis=0).all():
        raise ModelError(f"The prior of {value.name!r} allows no value at all. Check its bounds.")
    first = allowed.argmax(axis=0)[None]
    last = len(probes) - 1 - allowed[::-1].argmax(axis=0)[None]

    def edge(index: Array, outward: int) -> Array:
        good = np.take_along_axis(probes, index, axis=0)[0]
        beyond = np.clip(index + outward, 0, len(probes) - 1)
        bad = np.take_along_axis(probes, beyond, axis=0)[0]
        for _ in range(500):
            middle = np.floor((good + bad) / 2) if whole else _between(good, bad)
            if np.all((middle == good) | (middle == bad) | (np.abs(good - bad) < tol.TINY)):
                break
            ok = inside(middle)
            good, bad = np.where(ok, middle, good), np.where(ok, bad, middle)
        if not whole:
            # Of two neighbouring floats, the edge is the one that a person would have typed.
            is_rounder = np.vectorize(lambda a, b: len(repr(float(a))) < len(repr(float(b))))
            good = np.where(is_rounder(bad, good), bad, good)
        return np.where(beyond[0] == index[0], outward * np.inf, good)

    has_gaps = bool(np.any(allowed.sum(axis=0) != (last - first + 1)[0]))
    return edge(first, -1), edge(last, 1), has_gaps


def _between(a: Array, b: Array) -> Array:
    distant = np.abs(a - b) > 1e3 * (1 + np.minimum(np.abs(a), np.abs(b)))
    return np.where(distant, np.sinh((np.arcsinh(a) + np.arcsinh(b)) / 2), (a + b) / 2)


def _probes(value: Variable, excesses: list[Variable], start: Array, whole: bool) -> Array:
    """Sorted trial values for each entry, with every constant that is subtracted from it."""
    moving = dependants(excesses, [value])
    limits = {
        side: None
        for variable in ancestors(excesses)
        if variable in moving and isinstance(scalar_op(variable), ps.Sub)
        for side in variable.owner.inputs
        if side not in moving
    }
    candidates = [np.zeros(start.shape)]
    for limit in evaluate(list(limits), {}):
        fits = limit.ndim <= start.ndim and all(
            length in (1, wanted)
            for length, wanted in zip(limit.shape[::-1], start.shape[::-1], strict=False)
        )
        parts = [limit] if fits else np.unique(limit)[:16]
        candidates += [np.broadcast_to(np.where(np.isfinite(p), p, 0), start.shape) for p in parts]
    exact = np.unique(np.array(candidates, float), axis=0)
    if whole:
        near = [np.round(exact) + offset for offset in (-1, 0, 1)]
        # A table of probabilities can have zeros anywhere.
        every = np.arange(*np.clip([exact.min(), exact.max()], 0, _LONGEST_TABLE).round())
        near.append(
            np.broadcast_to(every.reshape(-1, *[1] * start.ndim), (len(every), *start.shape))
        )
    else:
        near = [np.nextafter(exact, -np.inf), exact, np.nextafter(exact, np.inf)]
    far = np.full((1, *start.shape), _FAR_INTEGER if whole else _FAR)
    return np.sort(np.concatenate([-far, *near, np.nan_to_num(start)[None], far]), axis=0)
