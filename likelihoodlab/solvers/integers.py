"""Maximise over integer coordinates, by refitting the rest at each candidate value."""

import numpy as np

from likelihoodlab.solvers.climb import climb, enter_support
from likelihoodlab.solvers.newton import Ascent
from likelihoodlab.solvers.problem import Array, Problem, join, subset
from likelihoodlab.solvers.solution import Fate, Solution
from likelihoodlab.solvers.verdict import solve

# Where a range has no end, the search stops here.
_FARTHEST = 2.0**40
# In a profile with several peaks, every gap beside a value this close to the best is searched.
_RIVALRY = 12.0
_MOST_CANDIDATES = 5000


def solve_mixed(
    problem: Problem, x: Array, *, exhaustive: int = 200, iterations: int = 300
) -> Solution:
    """The maximum over all free coordinates. Ranges of up to `exhaustive` values are tried whole.

    Several integers are searched in turn, until none of them moves.
    """
    searched = np.flatnonzero(problem.space.integer & ~problem.held.all(axis=0))
    if not searched.size:
        return solve(problem, x, iterations=iterations)
    x, found = x.copy(), {}
    for _ in range(20):
        before = x[:, searched].copy()
        for j in searched.tolist():
            found[j] = [_read(problem, j, line) for line in _lines(problem, x, j, exhaustive)]
            x = np.array([point for point, *_ in found[j]])
        if len(searched) == 1 or np.array_equal(before, x[:, searched]):
            break
    solution = solve(problem, x, iterations=iterations)
    for j, readings in found.items():
        for i, (_, fate, low, high) in enumerate(readings):
            solution.fate[i, j] = max(fate, solution.fate[i, j])
            if fate == Fate.FLAT:
                solution.ends[i, :, j] = low[j], high[j]
            if fate == Fate.RUNAWAY:
                solution.x[i] = _limit(problem, low, high)
                solution.fate[i, np.isinf(solution.x[i])] = Fate.RUNAWAY
    return solution


def _limit(problem: Problem, near: Array, far: Array) -> Array:
    """The limit of each coordinate, from two points of a profile that rises without end."""
    moving = np.abs(far - near) > 0.3 * problem.space.magnitude(near)
    return np.where(moving, np.sign(far - near) * np.inf, far)


def _lines(problem: Problem, x: Array, j: int, exhaustive: int) -> list[Ascent]:
    """For each problem, refits at enough values of coordinate `j` to hold the best, in order."""
    lower, upper = np.clip([problem.space.lower[j], problem.space.upper[j]], -_FARTHEST, _FARTHEST)
    held = np.broadcast_to(problem.held[:, j], len(x))
    starts = []
    for point, is_held in zip(x, held, strict=True):
        values = point[[j]] if is_held else _first_values(point[j], lower, upper, exhaustive)
        starts.append(np.where(np.arange(len(point)) == j, values[:, None], point))
    lines: dict[int, Ascent] = {}
    while (counts := np.array([len(some) for some in starts])).any():
        owner = np.repeat(np.arange(len(x)), counts)
        part, points = problem.take(owner), np.concatenate(starts)
        if problem.free(len(x)).any() and len(x) == 1:
            points = enter_support(part, points)
        refits = climb(part, points, iterations=100)
        for i, end in enumerate(np.cumsum(counts)):
            if counts[i]:
                new = subset(refits, slice(end - counts[i], end))
                line = join([lines[i], new]) if i in lines else new
                lines[i] = subset(line, np.argsort(line.x[:, j]))
                starts[i] = _refinements(lines[i], j)
    return [lines[i] for i in range(len(x))]


def _first_values(current: float, lower: float, upper: float, exhaustive: int) -> Array:
    if upper - lower < exhaustive:
        return np.arange(lower, upper + 1)
    ladder = np.append(0.0, 2.0 ** np.arange(41))
    values = [current - ladder, current + ladder, [lower, upper]]
    if upper - lower < _FARTHEST / 2:
        values.append(np.linspace(lower, upper, exhaustive // 8))
    return np.unique(np.clip(np.round(np.concatenate(values)), lower, upper))


def _refinements(line: Ascent, j: int) -> Array:
    """Starts within each gap of the line that might hide a better value."""
    best, gaps = np.argmax(line.credible), np.diff(line.x[:, j])
    if np.isinf(line.value[best]) or len(line.value) > _MOST_CANDIDATES:
        return line.x[:0]
    towards = np.where(np.arange(len(gaps)) < best, 1, -1) * np.diff(line.value)
    rough = np.any(towards < -1e-6 - 4 * (line.noise[1:] + line.noise[:-1]))
    rival = (
        line.credible > line.credible[best] - _RIVALRY if rough else np.zeros(len(gaps) + 1, bool)
    )
    rival[best] = True
    # The two ends of a run of ties are wanted as well.
    tied = _ties(line, best)
    wanted = (rival[1:] | rival[:-1]) & ~(tied[1:] & tied[:-1]) | (tied[1:] != tied[:-1])
    starts = [line.x[:0]]
    for i in np.flatnonzero(wanted & (gaps > 1)):
        values = np.unique(np.round(np.linspace(line.x[i, j], line.x[i + 1, j], 6)))[1:-1]
        nearby = line.x[i + np.argmax(line.credible[i : i + 2])]
        starts.append(np.where(np.arange(len(nearby)) == j, values[:, None], nearby))
    return np.concatenate(starts)


def _ties(line: Ascent, best: int | np.integer) -> Array:
    """Which values cannot be shown to be lower than the best."""
    return line.value + line.noise >= line.credible[best] - 1e-12


def _read(problem: Problem, j: int, line: Ascent) -> tuple[Array, Fate, Array, Array]:
    """The best point of a line, the fate of its integer, and two points that describe that."""
    best = int(np.argmax(line.credible))
    point, values = line.x[best], line.x[:, j]
    if len(values) == 1 or np.isinf(line.value[best]):
        return point, Fate.INTEGER, point, point
    lower_than_best = np.flatnonzero(~_ties(line, best))
    first = lower_than_best[lower_than_best < best].max(initial=-1) + 1
    last = lower_than_best[lower_than_best > best].min(initial=len(values)) - 1
    # An exactly flat run ends in a real step. A run that only rounding has levelled does not.
    outside = [i for i in (first - 1, last + 1) if 0 <= i < len(values)]
    real_step = min(1e-4, 1e4 * (line.noise[first : last + 1].max() + 1e-12))
    is_flat = last > first and all(line.value[best] - line.value[i] > real_step for i in outside)
    for end, index, bound in (
        (last, -1, problem.space.upper[j]),
        (first, 0, problem.space.lower[j]),
    ):
        if values[end] == values[index] and not is_flat:
            if np.isfinite(bound):
                return line.x[index], Fate.EDGE, point, point
            nearer = np.argmin(np.abs(values - values[best] / 8))
            return point, Fate.RUNAWAY, line.x[nearer], point
    if last > first and values[last] == _FARTHEST:
        endless = np.where(np.arange(len(point)) == j, np.inf, point)
        return line.x[first], Fate.FLAT, line.x[first], endless
    if last > first:
        middle = np.where(np.arange(len(point)) == j, (values[first] + values[last]) // 2, point)
        fate = Fate.FLAT if is_flat else Fate.INTEGER
        return middle, fate, line.x[first], line.x[last]
    beside_wall = np.isinf(line.value[outside]).any()
    return point, Fate.WALL if beside_wall else Fate.INTEGER, point, point
