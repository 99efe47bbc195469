"""Follow profiles towards the edges of the parameter space, to see whether they are unbounded.

A spike is a limit at which the density of some units, and so the likelihood, grows without bound.
"""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, both_ways
from likelihoodlab.effort import within
from likelihoodlab.solvers.optimising.level_crossing import EXACTLY, ROUGHLY, find_crossing
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem

# At depth d, the distance from the edge has shrunk by e**d. At the last, floats barely resolve it.
_LAST_DEPTHS = (16.0, 22.0, 27.0, 32.0)
# The gain in the log density of one unit that only a spike brings.
SPIKE_GAIN = 10.0
# A profile is unbounded if it still rises by this much for each unit of depth, and by this share
# of its rise before. The highest density of any unit must also have gained this much.
_LEAST_RISE, _STEADY, _LEAST_PEAK_GAIN = 0.02, 0.8, 0.5
# Losses for each observation at which a profile is given up: before a refit, after one, and in
# each of several steps in a row. On the way to a spike, the loss levels off.
_HOPELESS_START, _HOPELESS_REFIT, _HOPELESS_STEP = 100.0, 10.0, 0.3
# An integral needs ever more nodes on the way to an edge, and is followed only for this effort.
_MOST_EFFORT = 5e5
# The two distances from an edge, as shares of the estimate's, between which an exponent is read.
_GAPS = (1e-4, 1e-6)


class EdgeProfiles(NamedTuple):
    # The way, -1 or 1, in which each coordinate leads to a spike.
    spike: Array
    # The highest point on the other profiles, which may lead to a better maximum, and its height.
    best: Array
    height: float


def profile_to_edges(problem: Problem, x: Array, value: float) -> EdgeProfiles:
    """Follow the profile of each coordinate of one problem towards each of its edges."""
    space, size = problem.space, problem.space.size
    sides, coordinate = np.repeat([-1.0, 1.0], size), np.tile(np.arange(size), 2)
    edge = _edges_set_by_data(problem, x)
    wanted = problem.free(1)[0, coordinate] & (np.isfinite(edge) | space.bounded[coordinate])
    if problem.density.is_bounded and problem.density.cost > problem.n_units:
        # There is no spike to find, and an integral over an ever wider scale is slow to evaluate.
        wanted &= np.concatenate([space.has_lower, space.has_upper])
    sides, coordinate, edge = sides[wanted], coordinate[wanted], edge[wanted]
    held = np.eye(size, dtype=bool)[coordinate]
    [n_obs] = problem.total_weight
    # Short steps come first, so that a narrowing component stays on its observations.
    depths = np.append(np.arange(1.0, min(np.log(n_obs) + 3, 14)), _LAST_DEPTHS)
    heights = np.full((len(held), len(depths)), np.nan)
    points, tops = np.tile(x, (2, len(held), 1))
    live, patience = np.arange(len(held)), 4 if problem.n_units < 10_000 else 2
    tolerance = tol.BETTER if problem.is_differenced else tol.NEARLY_CONVERGED
    with within(_MOST_EFFORT) if problem.density.is_integral else nullcontext():
        for stage, depth in enumerate(depths):
            gap = (edge - x[coordinate]) * np.exp(-depth)
            target = np.where(np.isfinite(edge), edge - gap, x[coordinate] + sides * depth)
            trial = np.where(held, target[:, None], points)
            step = np.where(np.isfinite(edge), np.abs(gap), 1.0)
            live = live[(space.resolution(trial)[held] < step / 16)[live]]
            if live.size:
                live = live[problem.values(trial[live])[0] > value - _HOPELESS_START * n_obs]
            if not live.size:
                break
            part = problem.rough.holding(held[live])
            ascent = newton(part, trial[live], iterations=12, tolerance=tolerance)
            points[live] = ascent.x
            heights[live, stage] = np.where(ascent.noise < tol.SWAMPED, ascent.value, np.nan)
            highest = ascent.value >= np.fmax.reduce(heights[live], axis=1)
            tops[live[highest]] = ascent.x[highest]
            losses = -np.diff(heights[live, : stage + 1], axis=1, prepend=value)[:, -patience:]
            hopeless = np.sum(losses > _HOPELESS_STEP * n_obs, axis=1) >= patience
            live = live[(ascent.value > value - _HOPELESS_REFIT * (n_obs + 2)) & ~hopeless]
    grows = np.array([_keeps_rising(depths, row) for row in heights], bool)
    if grows.any():
        # A refit that is only catching up also rises, but raises the density of no unit.
        grows[grows] = peak_gain(problem, x, points[grows]) > _LEAST_PEAK_GAIN
    spike = np.zeros(size, np.int8)
    spike[coordinate[grows]] = sides[grows]
    highest = np.where(grows, -np.inf, np.fmax.reduce(heights, axis=1, initial=-np.inf))
    if not highest.size:
        return EdgeProfiles(spike, x, -np.inf)
    return EdgeProfiles(spike, tops[np.argmax(highest)], float(highest.max()))


def _keeps_rising(depths: Array, heights: Array) -> bool:
    known = np.isfinite(heights)
    if known.sum() < 3 or depths[known][-1] < _LAST_DEPTHS[0]:
        return False
    before, last = (np.diff(heights[known]) / np.diff(depths[known]))[-2:]
    return bool(before > 0 and last > max(_LEAST_RISE, _STEADY * before))


def peak_gain(problem: Problem, x: Array, points: Array) -> Array:
    """How far the highest log density of a unit at each point exceeds the highest at `x`."""
    terms = problem.terms(np.concatenate([x[None], points]))
    peak = np.max(terms, axis=1, where=problem.weights > 0, initial=-np.inf)
    return peak[1:] - peak[0]


def is_dominated(problem: Problem, points: Array, spike: Array) -> Array:
    """Which points the spike beats by far on every unit, as only an exact fit of all data does."""
    # At its very tip the residuals are rounding errors, some many times the scale. So each bounded
    # coordinate is also tried five units to either side.
    steps = 5.0 * np.eye(len(spike))[problem.space.bounded]
    around = problem.space.confine(spike + np.concatenate([0 * spike[None], steps, -steps]))
    terms, tops = (problem.terms(at)[:, problem.weights[0] > 0] for at in (points, around))
    return np.any([np.all(top > terms + SPIKE_GAIN, axis=1) for top in tops], axis=0)


@np.errstate(all="ignore")
def edge_exponent(problem: Problem, x: Array) -> Array:
    """The power with which the density vanishes at an edge of the support that a parameter moves.

    The information is infinite if it is 1 or less (Smith 1985, Biometrika 72, 67). With no such
    edge, the power is infinite. The first problem shows which coordinate moves the edge.
    """
    first, exponent = problem.take(np.zeros(1, int)), np.full(len(x), np.inf)
    if np.isnan(gaps := _edges_set_by_data(first, x[0]) - np.tile(x[0], 2)).all():
        return exponent
    # The exponent may itself be a parameter, so the shortest way there, in errors, is taken.
    curvature = np.tile(whiten(first, x[:1], outer=1.0).diagonal[0], 2)
    nearest = np.nanargmin(np.abs(gaps) * np.sqrt(curvature))
    line = gaps[nearest] * (np.arange(x.shape[1]) == nearest % x.shape[1])
    distance = find_crossing(
        problem, x, np.tile(line, (len(x), 1, 1)), np.full(len(x), -np.inf), EXACTLY
    ).distance
    changes = np.subtract(*(problem.terms(x + (1 - gap) * distance * line) for gap in _GAPS))
    changes = np.where((np.asarray(problem.weights) > 0) & np.isfinite(changes), changes, 0.0)
    change = changes[np.arange(len(x)), np.argmax(np.abs(changes), axis=1)]
    # A density that jumps at its edge has no unit that changes, and does no harm so far from it.
    return np.where(np.abs(change) > tol.SLIGHT, change / np.log(_GAPS[0] / _GAPS[1]), exponent)


def _edges_set_by_data(problem: Problem, x: Array) -> Array:
    """Where each coordinate, moved alone down and then up, first excludes a datum. Else NaN."""
    constraints, space = problem.density.constraints, problem.space
    if problem.density.is_bounded or not np.any(
        of_data := constraints.is_edge & constraints.moves_with_data
    ):
        return np.full(2 * space.size, np.nan)
    lines, level = both_ways(problem.axes(1) * space.magnitude(x)), np.array([-np.inf])
    for steps, beyond in ((ROUGHLY, 1.25), (EXACTLY, 1 + tol.AS_TYPED)):
        distance = find_crossing(problem, x[None], lines, level, steps).distance[0]
        is_edge = np.isfinite(distance) & lines[0].any(axis=1)
        for i in np.flatnonzero(is_edge):
            # A density that merely underflows violates no constraint there.
            point = space.confine(x + beyond * distance[i] * lines[:, i])
            [inside] = constraints.evaluate(point, problem.data)
            is_edge[i] = np.any((inside < 0) & np.isfinite(inside) & of_data)
        lines = lines * is_edge[:, None]
    return np.where(is_edge, np.tile(x, 2) + lines[0].sum(axis=1) * distance, np.nan)
