"""Walk towards each edge of the parameter space, to see whether the likelihood is unbounded."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.curvature import whiten
from likelihoodlab.solvers.newton import newton
from likelihoodlab.solvers.problem import Array, Problem
from likelihoodlab.solvers.reach import both_ways, reach

# The walk ends e**-32 from an edge, where a float can barely tell them apart.
_LAST_DEPTHS = (16.0, 22.0, 27.0, 32.0)
# The gain in the log density of one row that only a spike brings.
PILE_UP = 10.0


class Walk(NamedTuple):
    # The way, -1 or 1, in which each coordinate leads to growth without limit.
    spike: Array
    # The highest point on the other walks, which may lead to a better maximum.
    best: Array
    credible: float


def walk_to_edges(problem: Problem, x: Array, value: float) -> Walk:
    """Follow the profile of each coordinate of one problem, shrinking its gap by equal ratios."""
    space, size = problem.space, problem.space.size
    sides = np.repeat([-1.0, 1.0], size)
    coordinate = np.tile(np.arange(size), 2)
    wall = _walls_in_line(problem, x)
    walks = np.flatnonzero(
        problem.free(1)[0, coordinate] & (np.isfinite(wall) | space.bounded[coordinate])
    )
    sides, coordinate, wall = sides[walks], coordinate[walks], wall[walks]
    held = np.eye(size, dtype=bool)[coordinate]
    points = np.tile(x, (len(walks), 1))
    n_obs = float(np.sum(problem.weights))
    # Short steps come first, so that a narrowing component stays on its observations.
    depths = np.append(np.arange(1.0, min(np.log(n_obs) + 3, 14)), _LAST_DEPTHS)
    heights = np.full((len(walks), len(depths)), np.nan)
    summits = points.copy()
    live = np.arange(len(walks))
    patience = 4 if problem.n_rows < 10_000 else 2
    for stage, depth in enumerate(depths):
        gap = (wall - x[coordinate]) * np.exp(-depth)
        target = np.where(np.isfinite(wall), wall - gap, x[coordinate] + sides * depth)
        trial = np.where(held, target[:, None], points)
        step = np.where(np.isfinite(wall), np.abs(gap), 1.0)
        live = live[(space.resolution(trial)[held] < step / 16)[live]]
        if live.size:
            live = live[problem.values(trial[live])[0] > value - 100 * n_obs]
        if not live.size:
            break
        part = problem.holding(held[live])
        ascent = newton(part, trial[live], iterations=12, tolerance=1e-10)
        points[live] = ascent.x
        heights[live, stage] = np.where(ascent.noise < 0.1, ascent.value, np.nan)
        highest = ascent.credible >= np.fmax.reduce(heights[live], axis=1) - ascent.noise
        summits[live[highest]] = ascent.x[highest]
        # On the way to a spike the loss levels off. It does not if every row keeps getting worse.
        losses = -np.diff(heights[live, : stage + 1], axis=1, prepend=value)[:, -patience:]
        hopeless = np.sum(losses > 0.3 * n_obs, axis=1) >= patience
        live = live[(ascent.value > value - 20 - 10 * n_obs) & ~hopeless]
    grows = np.array([_grows(depths, row) for row in heights], bool)
    if grows.any():
        # A refit that is only catching up also rises, but piles no density on any row.
        grows[grows] = pile_up(problem, x, points[grows]) > 0.5
    spike = np.zeros(size, np.int8)
    spike[coordinate[grows]] = sides[grows]
    tops = np.where(grows, -np.inf, np.fmax.reduce(heights, axis=1, initial=-np.inf))
    if not tops.size:
        return Walk(spike, x, -np.inf)
    return Walk(spike, summits[np.argmax(tops)], float(tops.max()))


def pile_up(problem: Problem, x: Array, points: Array) -> Array:
    """How far the highest log density of a row at each point exceeds the highest at `x`."""
    rows = problem.rows(np.concatenate([x[None], points]))
    peak = np.max(rows, axis=1, where=problem.weights > 0, initial=-np.inf)
    return peak[1:] - peak[0]


def is_eclipsed(problem: Problem, points: Array, spike: Array) -> Array:
    """Which points the spike beats by far on every row, as only an exact fit does."""
    # At its very tip the residuals are rounding errors, some many times the scale. So step back.
    steps = 5.0 * np.eye(len(spike))[problem.space.bounded]
    around = problem.space.confine(spike + np.concatenate([0 * spike[None], steps, -steps]))
    used = problem.weights[0] > 0
    rows = problem.rows(points)[:, used]
    return np.any(
        [np.all(top > rows + PILE_UP, axis=1) for top in problem.rows(around)[:, used]], 0
    )


@np.errstate(all="ignore")
def edge_exponent(problem: Problem, x: Array) -> Array:
    """The power with which the density vanishes at an edge of the support that a parameter moves.

    The information is infinite if it is 1 or less (Smith 1985, Biometrika 72, 67). With no such
    edge, the power is infinite. The first problem shows which coordinate moves the edge.
    """
    first, exponent = problem.take(np.zeros(1, int)), np.full(len(x), np.inf)
    if np.isnan(gaps := _walls_in_line(first, x[0]) - np.tile(x[0], 2)).all():
        return exponent
    # The nearest edge is the one that the other parameters have had to change least for.
    curvature = np.tile(whiten(first, x[:1], outer=1.0).diagonal[0], 2)
    nearest = np.nanargmin(np.abs(gaps) * np.sqrt(curvature))
    line = gaps[nearest] * (np.arange(x.shape[1]) == nearest % x.shape[1])
    lines = np.tile(line, (len(x), 1, 1))
    distance = reach(problem, x, lines, np.full(len(x), -np.inf), rounds=64).distance
    far, near = (problem.rows(x + (1 - gap) * distance * line) for gap in (1e-4, 1e-6))
    used = (np.asarray(problem.weights) > 0) & np.isfinite(far - near)
    change = np.take_along_axis(
        far - near, np.argmax(np.where(used, np.abs(far - near), 0), 1)[:, None], 1
    )[:, 0]
    # A density that jumps at its edge has no row that changes, and does no harm so far from it.
    return np.where(np.abs(change) > 1e-2, change / np.log(100), exponent)


def _walls_in_line(problem: Problem, x: Array) -> Array:
    """Where each coordinate, moved alone, meets an edge that the data set. NaN if it does not."""
    walls, space = problem.density.walls, problem.space
    wall = np.full(2 * space.size, np.nan)
    if problem.density.is_bounded or not np.any(walls.is_edge & walls.moves_with_data):
        return wall
    lines = both_ways(problem.axes(1) * space.magnitude(x))
    for rounds, margin in ((10, 1.25), (64, 1 + 1e-6)):
        distance = reach(problem, x[None], lines, np.array([-np.inf]), rounds=rounds).distance[0]
        is_wall = np.isfinite(distance) & lines[0].any(axis=1)
        for i in np.flatnonzero(is_wall):
            # A density that merely underflows has no edge there.
            [inside] = walls.evaluate(
                space.confine(x + margin * distance[i] * lines[:, i]), problem.data
            )
            is_wall[i] = np.any(
                (inside < 0) & np.isfinite(inside) & walls.is_edge & walls.moves_with_data
            )
        lines = lines * is_wall[:, None]
    return np.where(is_wall, np.tile(x, 2) + lines[0].sum(axis=1) * distance, np.nan)


def _grows(depths: Array, heights: Array) -> bool:
    """Whether a profile still rises at its last steps, and is not levelling off."""
    known = np.isfinite(heights)
    if known.sum() < 3 or depths[known][-1] < _LAST_DEPTHS[0]:
        return False
    before, last = (np.diff(heights[known]) / np.diff(depths[known]))[-2:]
    return bool(before > 0 and last > 0.02 and last > 0.8 * before)
