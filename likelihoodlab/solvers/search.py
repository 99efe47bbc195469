"""Search one problem for its highest maximum, with no start values but guesses."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.climb import enter_support
from likelihoodlab.solvers.collapse import find_collapse
from likelihoodlab.solvers.integers import solve_mixed
from likelihoodlab.solvers.newton import Ascent, newton
from likelihoodlab.solvers.problem import Array, Problem, join, subset
from likelihoodlab.solvers.solution import Fate, Solution
from likelihoodlab.solvers.spikes import PILE_UP, is_eclipsed, pile_up, walk_to_edges
from likelihoodlab.solvers.starts import peaks, scatter, sweep

# Rows times squared parameters that a round of starts may cost. Larger models get fewer starts.
_BUDGET = 2e7
_STARTS_A_ROUND = 24
_MOST_ROUNDS = 8
# Rounds without a gain after which a likelihood with several maxima is left alone.
_PATIENCE = 2
_MOST_RIVALS = 4
_DISTINCT = 1e-6


class Found(NamedTuple):
    solution: Solution
    # Other maxima, close enough in height that a resample could favour them.
    rivals: Array
    # Points that give every row the same density as the estimate does, such as swapped labels.
    twins: Array


@np.errstate(all="ignore")
def search(problem: Problem, guesses: Array, hints: Array, seed: int) -> Found | None:
    """The best maximum, or None if the likelihood is zero everywhere that was tried.

    Of equal maxima, the one reached from the earliest guess is kept. `hints` holds sorted values
    from the data, which parameters such as locations may be near.
    """
    cost = problem.n_rows * max(problem.space.size, 4) ** 2
    count = int(min(_STARTS_A_ROUND, _BUDGET // cost))
    _compile_together(problem, guesses[:1])
    pool = _Pool(problem)
    pool.add(guesses[:1], iterations=500)
    if count < 2:
        pool.add(guesses[1:], iterations=200)
    if count >= 2 or not pool.ascents.converged.any():
        swept = [sweep(problem, guess, hints) for guess in guesses[: 3 if count >= 8 else 1]]
        pool.add(np.concatenate([guesses[1:], swept]), iterations=200)
        pool.add(_integer_grid(problem, pool.leader()), iterations=30)
    if not np.isfinite(pool.ascents.value).any():
        pool.add(enter_support(problem, pool.ascents.x), iterations=200)
    if not np.isfinite(pool.ascents.value).any():
        return None
    idle = 0
    for round_number in range(_MOST_ROUNDS if count >= 2 else 0):
        leader, height = pool.leader(), pool.height()
        around = scatter(problem, leader[None], count, (seed, round_number))[0]
        if round_number % 2:
            around[::2] = scatter(problem, pool.first_inside()[None], count, (seed, round_number))[
                0, ::2
            ]
        pool.add(np.concatenate([peaks(problem, leader, hints, count // 2), around]), iterations=80)
        idle = 0 if pool.height() > height + 1e-3 else idle + 1
        if idle >= (_PATIENCE if pool.has_several_maxima() else 1):
            break
    solution = _finish(problem, pool)
    if not solution.has(Fate.COLLAPSED, Fate.UNKNOWN)[0]:
        solution = _look_at_edges(problem, pool, solution)
    return _compare_maxima(problem, pool, solution)


def _compile_together(problem: Problem, x: Array) -> None:
    """The first call of each kernel compiles it, and two can do that side by side."""
    kernels, basis = problem.density.kernels, problem.axes(1)
    with ThreadPoolExecutor(1) as helper:
        helper.submit(kernels.values, x, problem.weights, problem.data)
        kernels.local(x, basis, problem.weights, problem.data)


class _Pool:
    """The end points of all the searches so far, in the order of their starts."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._parts: list[Ascent] = []
        self._starts = np.zeros((0, problem.space.size))
        self.collapsed = np.zeros(0, bool)
        self._eclipsed: list[int] = []

    def add(self, starts: Array, iterations: int) -> None:
        if len(starts):
            ascent = newton(self.problem, starts, iterations=iterations, tolerance=1e-10)
            self._parts.append(ascent)
            self.ascents = join(self._parts)
            self._starts = np.concatenate([self._starts, starts])
            collapsed = np.zeros(len(starts), bool)
            if (odd := np.flatnonzero(~ascent.converged | (ascent.noise > 1e-3))).size:
                collapsed[odd] = find_collapse(self.problem, ascent.x[odd], ascent.value[odd])[0]
            self.collapsed = np.append(self.collapsed, collapsed)

    def drop_eclipsed(self) -> None:
        """Beside an exact fit of all the data, a lower maximum is no answer."""
        if self.collapsed.any():
            x, heights = self.ascents.x, np.where(self.collapsed, self.ascents.value, -np.inf)
            eclipsed = is_eclipsed(self.problem, x, x[np.argmax(heights)])
            self._eclipsed = np.flatnonzero(eclipsed).tolist()

    def ranked(self) -> list[int]:
        """One end point of each height, best first, with the collapsed ones left out."""
        credible = np.where(self.collapsed, -np.inf, self.ascents.credible)
        credible[self._eclipsed] = -np.inf
        order = []
        while np.isfinite(top := credible.max()):
            equal = credible >= top - _DISTINCT - 4 * self.ascents.noise[np.argmax(credible)]
            order.append(int(np.argmax(equal)))
            credible = np.where(equal, -np.inf, credible)
        return order

    def leader(self) -> Array:
        return self.ascents.x[ranked[0]] if (ranked := self.ranked()) else self.first_inside()

    def height(self) -> float:
        return self.ascents.credible[ranked[0]] if (ranked := self.ranked()) else -np.inf

    def first_inside(self) -> Array:
        first = np.argmax(np.isfinite(self.ascents.value) * (2 - self.collapsed))
        return (self._starts if self.collapsed[first] else self.ascents.x)[first]

    def has_several_maxima(self) -> bool:
        return bool(self.collapsed.any() or self.ascents.converged[self.ranked()[1:]].any())


def _integer_grid(problem: Problem, x: Array) -> Array:
    """Every combination of several integers, or a lattice of them, to start their search from."""
    space = problem.space
    which = np.flatnonzero(space.integer & np.isfinite(space.upper - space.lower))
    each = int(min(5000, 2e6 / problem.n_rows) ** (1 / max(len(which), 1)))
    if len(which) < 2 or each < 2:
        return x[None][:0]
    axes = [np.unique(np.linspace(space.lower[j], space.upper[j], each).round()) for j in which]
    points = np.tile(x, (math.prod(map(len, axes)), 1))
    points[:, which] = list(product(*axes))
    return points


def _solve(problem: Problem, starts: Array) -> Solution:
    exhaustive = int(np.clip(5e6 / problem.n_rows / len(starts), 200, 2000))
    return solve_mixed(problem, starts, exhaustive=exhaustive, iterations=3000)


def _finish(problem: Problem, pool: _Pool) -> Solution:
    """Carry the most promising end points on to a verdict, and return the best of them."""
    pool.drop_eclipsed()
    ranked, ascents = pool.ranked(), pool.ascents
    solutions: list[Solution] = []
    for first in range(0, len(ranked), 3):
        # Beside the leader, only a search that has not finished can still overtake it.
        group = [
            i for i in ranked[first : first + 3] if i == ranked[first] or not ascents.converged[i]
        ]
        for i in group:
            ahead = [s.value[0] for s in solutions if not s.has(Fate.COLLAPSED, Fate.UNKNOWN)[0]]
            if ascents.value[i] > max(ahead, default=-np.inf) - (1 if ascents.stalled[i] else 10):
                solutions.append(_solve(problem, ascents.x[[i]]))
                pool.collapsed[i] = solutions[-1].has(Fate.COLLAPSED)[0]
        if pool.collapsed[ranked[first]]:
            if first < 12 and pool.ranked():
                return _finish(problem, pool)
            continue
        break
    standing = [solution for solution in solutions if not solution.has(Fate.COLLAPSED)[0]]
    if pool.collapsed.any() and all(solution.has(Fate.UNKNOWN)[0] for solution in standing):
        standing = []
        solutions = [s for s in solutions if s.has(Fate.COLLAPSED)[0]]
    if not standing:
        return (
            solutions[0] if solutions else _solve(problem, ascents.x[[np.argmax(pool.collapsed)]])
        )
    heights = np.array([s.value[0] - 1e-4 * s.has(Fate.UNKNOWN)[0] for s in standing])
    return standing[np.argmax(heights >= heights.max() - 1e-9)]


def _look_at_edges(problem: Problem, pool: _Pool, solution: Solution) -> Solution:
    """Record where the likelihood is unbounded, and move to any better point on the way."""
    walk = walk_to_edges(problem, solution.anchor[0], solution.value[0])
    if walk.credible > solution.value[0] + 1e-3 and not walk.spike.any():
        other = _solve(problem, walk.best[None])
        if solution.value[0] < other.value[0] < np.inf:
            solution = other
    solution.spike[0] = walk.spike * (not problem.density.is_bounded)
    if not walk.spike.any() and len(spikes := _seen_to_grow(problem, pool, solution)):
        fallen = spikes[0]
        moved = np.abs(fallen - solution.anchor[0]) * (problem.space.bounded + 1e-9)
        j = np.argmax(moved)
        solution.spike[0, j] = np.sign(fallen[j] - solution.anchor[0, j])
    return solution


def _seen_to_grow(problem: Problem, pool: _Pool, solution: Solution) -> Array:
    """The collapsed points that beat the estimate, in total or by far on some row.

    The others are only places where the arithmetic gives out.
    """
    fallen = subset(pool.ascents, pool.collapsed)
    if not len(fallen.x):
        return fallen.x
    piled = pile_up(problem, solution.anchor[0], fallen.x) > PILE_UP
    return fallen.x[piled | (fallen.credible > solution.value[0])]


def _compare_maxima(problem: Problem, pool: _Pool, solution: Solution) -> Found:
    """Sort the other maxima into twins, rivals and ties."""
    ascents = subset(pool.ascents, pool.ascents.converged & ~pool.collapsed)
    none = ascents.x[:0]
    if not len(ascents.x) or solution.has(Fate.COLLAPSED, Fate.UNKNOWN)[0]:
        return Found(solution, none, none)
    ascents = subset(ascents, np.argsort(-ascents.credible, kind="stable")[:200])
    weights, x = problem.weights[0], solution.anchor[0]
    rows = problem.rows(np.concatenate([x[None], ascents.x]))
    spread = np.sqrt(np.where(weights > 0, rows[1:] - rows[0], 0) ** 2 @ weights)
    deficit = solution.value[0] - ascents.value
    same = spread < 1e-2 + 10 * ascents.noise
    tied = ~same & (np.abs(deficit) < 1e-8)
    if tied.any() and not solution.has(Fate.FLAT, Fate.BETWEEN_KINKS, Fate.RUNAWAY)[0]:
        other = ascents.x[np.argmax(tied)]
        differs = np.abs(other - x) > 1e-4 * problem.space.magnitude(x)
        solution.fate[0, differs] = np.maximum(solution.fate[0, differs], Fate.TIED)
        solution.ends[0] = np.where(differs, [x, other], solution.ends[0])
    close = np.flatnonzero(~same & (deficit < np.maximum(3.5 * spread, 5)))
    distinct = np.diff(deficit[close], prepend=-np.inf) > _DISTINCT
    # Where rounding blurs the rows, any point would pass for a twin.
    twins = ascents.x[same & (ascents.noise < 1e-3)]
    return Found(solution, ascents.x[close[distinct][:_MOST_RIVALS]], twins)
