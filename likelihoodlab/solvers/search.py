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
from likelihoodlab.solvers.spurious import is_spurious
from likelihoodlab.solvers.starts import exchanges, peaks, scatter, sweep

# Rows times squared parameters that a round of starts may cost. Larger models get fewer starts.
_BUDGET = 2e7
_STARTS_A_ROUND = 24
_MOST_ROUNDS = 8
# Rounds without a gain after which a likelihood with several maxima is left alone.
_PATIENCE = 2
_MOST_RIVALS = 4
_MOST_VERDICTS = 12
_DISTINCT = 1e-6
# The rounding error in the log-likelihood beyond which nothing can be concluded about a point.
_BLURRED = 0.1
# A move in a bounded coordinate that only the way to an edge takes.
_FAR = 5.0
# The logit beyond which a weight is taken to be at its end.
_VANISHED = 16.0


class Found(NamedTuple):
    solution: Solution
    # Other maxima, close enough in height that a resample could favour them.
    rivals: Array
    # Points that give every row the same density as the estimate does, such as swapped labels.
    twins: Array
    # By how much the highest spurious maximum exceeds the estimate, or zero.
    passed_over: float = 0.0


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
    if not pool.ascents.converged.any() and np.isinf(pool.ascents.value).any():
        pool.add(enter_support(problem, subset(pool.ascents, np.isinf(pool.ascents.value)).x), 200)
    if not np.isfinite(pool.ascents.value).any():
        return None
    if count >= 2:
        _multistart(problem, pool, hints, count, seed)
        pool.add(exchanges(problem, pool.leader(), pool.height(), 2 * count), iterations=80)
    solution = _choose(problem, pool)
    return _compare_maxima(problem, pool, solution)


def _multistart(problem: Problem, pool: "_Pool", hints: Array, count: int, seed: int) -> None:
    """Add rounds of starts around the best point so far, until they stop finding better ones."""
    idle = 0
    for round_number in range(_MOST_ROUNDS):
        leader, height, key = pool.leader(), pool.height(), (seed, round_number)
        around = scatter(problem, leader[None], count, key)[0]
        if round_number % 2:
            around[::2] = scatter(problem, pool.first_inside()[None], count, key)[0, ::2]
        starts = [peaks(problem, leader, hints, count // 2), around, pool.backed_off(count // 2)]
        pool.add(np.concatenate(starts), iterations=80)
        idle = 0 if abs(pool.height() - height) > 1e-3 else idle + 1
        if idle >= (_PATIENCE if pool.has_several_maxima() else 1):
            break


def _choose(problem: Problem, pool: "_Pool") -> Solution:
    """The highest maximum, or the highest genuine one if the likelihood proves to be unbounded."""
    solution = _look_at_edges(problem, pool, _finish(pool))
    if pool.screens and not (problem.is_unbounded or solution.spike.any()):
        pool.screens = False
        if (highest := _finish(pool)).value[0] > solution.value[0] + _DISTINCT:
            highest = _look_at_edges(problem, pool, highest)
            pool.screens = bool(highest.spike.any() and solution.stands[0])
            solution.spike[:] = highest.spike
            return solution if pool.screens else highest
    return solution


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
        self._starts = np.zeros((0, problem.space.size))
        self.collapsed = np.zeros(0, bool)
        # The verdicts on some of the points, and the points that are out of the running.
        self.solutions: dict[int, Solution] = {}
        self.dropped: set[int] = set()
        # Whether maxima that would be spurious in an unbounded likelihood are passed over.
        self.screens = not problem.density.is_bounded
        self._spurious: Array | None = None
        self._backed_off: set[int] = set()

    def add(self, starts: Array, iterations: int) -> None:
        if len(starts):
            ascent = newton(self.problem, starts, iterations=iterations, tolerance=1e-10)
            self.ascents: Ascent = join([self.ascents, ascent]) if len(self._starts) else ascent
            self._starts = np.concatenate([self._starts, starts])
            collapsed = np.zeros(len(starts), bool)
            if (odd := np.flatnonzero(~ascent.converged | (ascent.noise > 1e-3))).size:
                collapsed[odd] = find_collapse(self.problem, ascent.x[odd], ascent.value[odd])[0]
            self.collapsed = np.append(self.collapsed, collapsed)
            self._spurious = None

    def solve(self, i: int) -> Solution:
        """Carry one end point on to a verdict, and put the result in its place."""
        exhaustive = int(np.clip(5e6 / self.problem.n_rows, 200, 2000))
        start = self.ascents.x[[i]]
        solution = solve_mixed(self.problem, start, exhaustive=exhaustive, iterations=3000)
        self.solutions[i], self.collapsed[i] = solution, solution.has(Fate.COLLAPSED)[0]
        self.ascents.x[i] = solution.anchor[0]
        self.ascents.value[[i]], self.ascents.noise[[i]] = self.problem.values(solution.anchor)
        self._spurious = None
        return solution

    def drop_eclipsed(self) -> None:
        """Beside an exact fit of all the data, a lower maximum is no answer."""
        if self.collapsed.any():
            x, heights = self.ascents.x, np.where(self.collapsed, self.ascents.value, -np.inf)
            eclipsed = is_eclipsed(self.problem, x, x[np.argmax(heights)])
            self.dropped |= set(np.flatnonzero(eclipsed).tolist())

    @property
    def is_maximum(self) -> Array:
        found = self.ascents.converged & (self.ascents.noise < _BLURRED) & ~self.collapsed
        # A search also comes to rest where a weight vanishes, which is seldom a maximum.
        space = self.problem.space
        found &= np.all(
            np.abs(self.ascents.x) * space.has_lower * space.has_upper < _VANISHED, axis=1
        )
        for i, solution in self.solutions.items():
            found[i] = solution.stands[0]
        return found

    @property
    def spurious(self) -> Array:
        if self._spurious is None:
            self._spurious = np.zeros(len(self.collapsed), bool)
            # Points of one height are one maximum, which needs only one test.
            value = np.round(self.ascents.value / _DISTINCT)
            usable = np.flatnonzero(np.isfinite(value) & ~self.collapsed)
            usable = usable[np.argsort(~self.is_maximum[usable], kind="stable")]
            _, first, same = np.unique(value[usable], return_index=True, return_inverse=True)
            if len(tested := usable[first]) > 1:
                points, is_maximum = self.ascents.x[None, tested], self.is_maximum[None, tested]
                self._spurious[usable] = is_spurious(self.problem, points, is_maximum)[0, same]
        return self._spurious & self.screens

    def ranked(self) -> list[int]:
        """One end point of each height, best first, without the collapsed and spurious ones."""
        credible = np.where(self.collapsed | self.spurious, -np.inf, self.ascents.credible)
        credible[list(self.dropped)] = -np.inf
        if self.collapsed.any() and self.is_maximum.any():
            # These are searches that rounding stopped on their way up a spike.
            credible[self.ascents.noise > _BLURRED] = -np.inf
        order = []
        while np.isfinite(top := credible.max()):
            noise = self.ascents.noise[np.argmax(credible)]
            equal = credible >= top - _DISTINCT - 4 * min(noise, _BLURRED)
            order.append(int(np.argmax(equal)))
            credible = np.where(equal, -np.inf, credible)
        return order

    def _best(self) -> int | None:
        """Where rounding swamps the value, a point is of no use as a centre for further starts."""
        ranked = self.ranked()
        clear = (i for i in ranked if self.ascents.noise[i] < _BLURRED)
        return next(clear, ranked[0] if ranked else None)

    def leader(self) -> Array:
        return self.first_inside() if (i := self._best()) is None else self.ascents.x[i]

    def height(self) -> float:
        return -np.inf if (i := self._best()) is None else self.ascents.credible[i]

    def first_inside(self) -> Array:
        first = np.argmax(np.isfinite(self.ascents.value) * (2 - self.collapsed))
        return (self._starts if self.collapsed[first] else self.ascents.x)[first]

    def backed_off(self, count: int) -> Array:
        """Starts part of the way back from spikes, which may have a maximum at their foot."""
        new = [i for i in np.flatnonzero(self.collapsed) if i not in self._backed_off][:count]
        self._backed_off.update(new)
        x, start = self.ascents.x[new], self._starts[new]
        is_far = self.problem.space.bounded & (np.abs(x - start) > _FAR)
        return np.where(is_far, start + np.sign(x - start), x)

    def has_several_maxima(self) -> bool:
        others = self.ascents.converged[self.ranked()[1:]]
        return bool(self.collapsed.any() or self.spurious.any() or others.any())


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


def _finish(pool: _Pool) -> Solution:
    """Carry the most promising end points on to a verdict, and return the best of them."""
    for verdicts in range(_MOST_VERDICTS):
        pool.drop_eclipsed()
        if verdicts == _MOST_VERDICTS // 2 and pool.is_maximum.any():
            pool.dropped |= set(np.flatnonzero(~pool.is_maximum).tolist())
        if (i := _next_to_solve(pool)) is None:
            break
        was_blurred = pool.ascents.noise[i] > _BLURRED
        # A search that fails on its way up a spike, or in rounding error, rules out no maximum.
        if pool.solve(i).has(Fate.UNKNOWN)[0] and (pool.collapsed.any() or was_blurred):
            pool.dropped.add(i)
    standing = [
        solution
        for i, solution in pool.solutions.items()
        if solution.stands[0] and i not in pool.dropped
    ]
    if solved := [pool.solutions[i] for i in pool.ranked() if i in pool.solutions] or standing:
        heights = np.array([s.value[0] - 1e-4 * s.has(Fate.UNKNOWN)[0] for s in solved])
        return solved[np.argmax(heights >= heights.max() - 1e-9)]
    failures = [pool.solutions[i] for i in pool.solutions if pool.collapsed[i]]
    if pool.collapsed.any():
        return failures[0] if failures else pool.solve(int(np.argmax(pool.collapsed)))
    return max(pool.solutions.values(), key=lambda solution: solution.value[0])


def _next_to_solve(pool: _Pool) -> int | None:
    """The leader, and then any search that has not finished and could still overtake it."""
    ranked, ascents = pool.ranked()[:3], pool.ascents
    if ranked and ranked[0] not in pool.solutions:
        return ranked[0]
    ahead = max(
        (ascents.value[i] for i in ranked if i in pool.solutions and pool.is_maximum[i]),
        default=-np.inf,
    )
    for i in ranked:
        within_reach = ascents.value[i] > ahead - (1 if ascents.stalled[i] else 10)
        if i not in pool.solutions and not ascents.converged[i] and within_reach:
            return i
    return None


def _look_at_edges(problem: Problem, pool: _Pool, solution: Solution) -> Solution:
    """Record where the likelihood is unbounded, and move to any better point on the way."""
    if not solution.stands[0]:
        return solution
    walk = walk_to_edges(problem, solution.anchor[0], solution.value[0])
    if walk.credible > solution.value[0] + 1e-3 and not walk.spike.any():
        pool.add(walk.best[None], iterations=0)
        if (other := _finish(pool)).stands[0]:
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
    ascents = subset(pool.ascents, pool.ascents.converged & ~pool.collapsed & ~pool.spurious)
    none = ascents.x[:0]
    if not solution.stands[0]:
        return Found(solution, none, none)
    spurious = pool.ascents.credible[pool.spurious & pool.is_maximum]
    passed_over = float(np.max(spurious - solution.value[0], initial=0.0))
    if not len(ascents.x):
        return Found(solution, none, none, passed_over)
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
    return Found(solution, ascents.x[close[distinct][:_MOST_RIVALS]], twins, passed_over)
