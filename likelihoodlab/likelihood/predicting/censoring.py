"""Censoring limits for simulated data, where a limit is known only for the rows that met it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pytensor import scalar as ps
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.graphs import evaluate, scalar_op, snapshot


def draw_limits(time: Array, censored: Array, rng: np.random.Generator, count: int) -> Array:
    """Upper limits for `count` new samples, over (sample, row).

    A censored row keeps its limit. Any other draws one from the Kaplan-Meier estimate of the
    censoring distribution, given that it lies beyond the row's own time. This is the conditional
    bootstrap of Davison and Hinkley (1997), section 3.5.
    """
    limits, events = np.unique(time[censored], return_counts=True)
    if not limits.size:
        return np.full((count, len(time)), np.inf)
    # An event at a limit was seen, so it came first and was not at risk of that limit.
    at_risk = events + len(time) - np.searchsorted(np.sort(time), limits, side="right")
    survival = np.append(1.0, np.cumprod(1 - events / at_risk))
    level = survival[np.searchsorted(limits, time)] * rng.random((count, len(time)))
    drawn = np.append(limits, np.inf)[np.searchsorted(-survival[1:], -level)]
    return np.where(censored, time, drawn)


def bounds_set_by_outcomes(draw: Variable, data: Array) -> Iterator[tuple[int, Array]]:
    """The side and values of each `pm.Censored` bound that is met wherever it can be.

    The other rows hold a placeholder: infinity, or one number beyond all the data.
    """
    for variable in ancestors([draw]):
        if not isinstance(scalar_op(variable), ps.Clip):
            continue
        for side, bound in zip((-1, 1), variable.owner.inputs[1:], strict=True):
            if all(isinstance(leaf, Constant) for leaf in graph_inputs([bound])):
                [limit] = evaluate([bound], {})
                if limit.shape == data.shape and 0 < np.mean(met := limit == data) < 1:
                    others = np.unique(side * limit[~met])
                    if len(others) == 1 and others[0] > np.max(side * data):
                        yield side, limit.astype(float)


def with_bound_replaced(graphs: list[Any], bound: Array, stand_in: Variable) -> list[Any]:
    """The graphs with `stand_in` wherever the bound's values are computed from constants."""
    present = [graph for graph in graphs if graph is not None]
    fixed: dict[Variable, bool] = {}

    def is_fixed(variable: Variable) -> bool:
        if variable not in fixed:
            inputs = variable.owner.inputs if variable.owner else None
            fixed[variable] = (
                all(map(is_fixed, inputs)) if inputs else isinstance(variable, Constant)
            )
        return fixed[variable]

    shaped = [
        v for v in ancestors(present) if getattr(v.type, "ndim", -1) == bound.ndim and is_fixed(v)
    ]
    values = evaluate(shaped, {})
    equal = [v for v, value in zip(shaped, values, strict=True) if np.array_equal(value, bound)]
    copies = iter(snapshot(present, dict.fromkeys(equal, stand_in)))
    return [None if graph is None else next(copies) for graph in graphs]
