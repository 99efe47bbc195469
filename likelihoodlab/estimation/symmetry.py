"""Points that differ only in their labels, such as a mixture with its components swapped."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, subset
from likelihoodlab.estimators.base import whole_turns
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Problem, Solution
from likelihoodlab.solvers.searching.integers import solve_mixed

# From a batch of points to a batch of points, or to a number for each.
Map = Callable[[Array], Array]


def on_coordinates(
    likelihood: Likelihood, swap: Callable[[Mapping[str, Array]], dict[str, Array]]
) -> Map:
    parameters = likelihood.parameters

    def mapped(x: Array) -> Array:
        return parameters.space.confine(
            parameters.coordinates(swap(parameters.values(x)), (len(x),))
        )

    return mapped


def find_symmetries(
    likelihood: Likelihood, x: Array, equivalents: Array, beside: Array
) -> list[Map]:
    """The guessed relabellings, and the swaps that lead to `equivalents`, that change no term.

    They are tested at a point `beside` the maximum `x`, where no coincidence can pass.
    """
    guesses = [on_coordinates(likelihood, swap) for swap in likelihood.theory.relabellings()]
    swaps: dict[tuple[float, ...], Map] = {}
    for equivalent in equivalents:
        source = np.argmin(np.abs(np.abs(equivalent)[:, None] - np.abs(x)), axis=1)
        sign = np.where(equivalent * x[source] < 0, -1.0, 1.0)
        swaps[*source, *sign] = partial(_signed_swap, source, sign)
    maps = [*guesses, *swaps.values()]
    if not maps:
        return []
    point, step = beside[None], beside - x
    images = np.concatenate([point, *(mapped(point) for mapped in maps)])
    rows = likelihood.problem.terms(images)[:, likelihood.weights[0] > 0]
    same = np.all(np.abs(rows[1:] - rows[0]) < 10 * tol.SAME_VALUE * (1 + np.abs(rows[0])), axis=1)
    moved = np.any(np.abs(images[1:] - point) > tol.AS_TYPED * np.abs(step), axis=1)
    return [mapped for mapped, holds in zip(maps, same & moved, strict=True) if holds]


def _signed_swap(source: Array, sign: Array, x: Array) -> Array:
    return sign * x[:, source]


def least_costly(x: Array, maps: Sequence[Map], cost: Map) -> Array:
    """Apply the maps to each point for as long as that lowers its cost."""
    x, lowest = x.copy(), cost(x)
    for _ in range(len(maps)):
        before = lowest
        for mapped in maps:
            image = mapped(x)
            better = (price := cost(image)) < lowest
            x[better] = image[better]
            lowest = np.where(better, price, lowest)
        if not np.any(lowest < before):
            break
    return x


def with_angles_wrapped(likelihood: Likelihood, solution: Solution, centre: Array) -> Solution:
    """With each angle within half a turn of its centre."""
    if not np.isnan(periods := likelihood.theory.periods).all():
        shift = whole_turns(solution.finite_x, centre, periods)
        solution.x[:] -= shift
        solution.finite_x[:] -= shift
    return solution


def relabelled(problem: Problem, solution: Solution, maps: Sequence[Map], cost: Map) -> Solution:
    """The solutions under their least costly labels. Solving again carries the diagnoses across."""
    if not maps:
        return solution
    x = least_costly(solution.finite_x, maps, cost)
    if (
        which := np.flatnonzero(np.any(x != solution.finite_x, axis=1) & solution.has_maximum)
    ).size:
        again = solve_mixed(problem.take(which), x[which])
        again.spike[:] = solution.spike[which]
        assign(solution, which[again.has_maximum], subset(again, again.has_maximum))
    return solution
