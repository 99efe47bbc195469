"""The end points of many local searches of one problem, and the choice among them."""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, join, subset
from likelihoodlab.effort import record
from likelihoodlab.solvers.diagnosing.collapse import has_collapsed
from likelihoodlab.solvers.diagnosing.spurious import is_spurious
from likelihoodlab.solvers.diagnosing.unbounded_edges import is_dominated
from likelihoodlab.solvers.optimising.local_ascent import ascend
from likelihoodlab.solvers.optimising.newton import Ascent, newton
from likelihoodlab.solvers.optimising.ridges import (
    is_narrow,
    is_on_ridge,
    newton_with_pattern_moves,
)
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.searching.integers import solve_mixed
from likelihoodlab.solvers.solution import Diagnosis, Solution

# The most end points that are diagnosed. After half of them, the doubtful ones are dropped.
_MOST_DIAGNOSED = 12
# How far below the best maximum a search may be and still be continued: if it stalled, and if it
# only ran out of iterations.
_STALLED_DEFICIT, _UNFINISHED_DEFICIT = 1.0, 10.0
# A search of up to this many iterations only tries out a start, and follows no ridge.
_BRIEF = 100
# The most iterations to finish a search, and one that may only be climbing a known spike.
_ITERATIONS = (3000, 300)
# Units times values of an integer that may be tried one by one.
_EXHAUSTIVE_BUDGET = 5e6
# A move in a bounded coordinate that only the way to an edge takes.
_FAR = 5.0
# Two points are different maxima if some coordinate differs by this share of a large move.
_ELSEWHERE = 0.1
# A rough search ends after so many steps, or at this predicted gain. It has joined another if it is
# within about this many standard errors.
_ROUGH_STEPS, _ROUGH_GAIN, _SAME_FIT = 40, 3e-3, 0.5
# The logit beyond which a mixture's weight is taken to be at its end.
_VANISHED = 16.0
# With a forward model, only this many of a round's starts are climbed: the highest ones.
_MOST_COSTLY_CLIMBS = 6


class Pool:
    """Arrays have an entry for each search, in the order of their starts."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._starts = np.zeros((0, problem.space.size))
        self.collapsed = np.zeros(0, bool)
        # Whether maxima that would be spurious in an unbounded likelihood are passed over.
        self.skips_spurious = not problem.density.is_bounded
        # The points that have been diagnosed, and those that can no longer be chosen.
        self._solutions: dict[int, Solution] = {}
        self._dropped: set[int] = set()
        self._spurious: Array | None = None
        self._backed_off: set[int] = set()

    def add(self, starts: Array, iterations: int) -> None:
        if not len(starts):
            return
        if self.problem.density.has_forward_model and len(starts) > _MOST_COSTLY_CLIMBS:
            # A height costs one call of the user's function, and a climb costs hundreds.
            heights = self.problem.values(starts)[0]
            starts = starts[np.sort(np.argsort(-heights, kind="stable")[:_MOST_COSTLY_CLIMBS])]
        record("starts", len(starts))
        points = starts
        if self.problem.is_differenced and len(self._starts) and iterations:
            which, points = self._screened(starts)
            if not len(starts := starts[which]):
                return
        method = newton_with_pattern_moves if iterations > _BRIEF else newton
        ascent = method(self.problem, points, iterations=iterations, tolerance=tol.NEARLY_CONVERGED)
        self.ascents: Ascent = join([self.ascents, ascent]) if len(self._starts) else ascent
        self._starts = np.concatenate([self._starts, starts])
        self.collapsed = np.append(self.collapsed, has_collapsed(self.problem, ascent))
        self._spurious = None

    def _screened(self, starts: Array) -> tuple[Array, Array]:
        """Which starts do not merely lead to an end that is known, and how far rough searches got.

        Two points give the same fit if their units' terms agree. Away from a ridge they must also
        be near each other, since they might otherwise show a symmetry.
        """
        problem, known = self.problem, self.ascents
        found = newton(problem.rough, starts, iterations=_ROUGH_STEPS, tolerance=_ROUGH_GAIN)
        order = np.argsort(-found.lower_bound, kind="stable")
        ends = join([known, subset(found, order)])
        terms = np.where(problem.weights > 0, problem.terms(ends.x), 0.0)
        is_kept = np.arange(len(terms)) < len(known.x)
        for i in range(len(known.x), len(terms)):
            is_same = (terms - terms[i]) ** 2 @ problem.weights[0] < _SAME_FIT**2
            is_same &= ends.value[i] < ends.value + tol.DISTINCT
            is_same &= is_narrow(ends) | ~self._is_elsewhere(ends.x, ends.x[i])
            is_kept[i] = not np.any(is_same & is_kept)
        which = np.sort(order[is_kept[len(known.x) :]])
        return which, found.x[which]

    def _is_elsewhere(self, points: Array, x: Array) -> Array:
        return np.any(np.abs(points - x) > _ELSEWHERE * self.problem.space.magnitude(x), axis=1)

    @property
    def is_maximum(self) -> Array:
        found = self.ascents.converged & (self.ascents.noise < tol.SWAMPED) & ~self.collapsed
        # A search also comes to rest where a weight vanishes, which is seldom a maximum.
        is_share = self.problem.space.has_lower & self.problem.space.has_upper
        found &= np.all(np.abs(self.ascents.x[:, is_share]) < _VANISHED, axis=1)
        for i, solution in self._solutions.items():
            found[i] = solution.has_maximum[0]
        found[list(self._dropped)] = False
        return found

    @property
    def spurious(self) -> Array:
        if self._spurious is None:
            self._spurious = np.zeros(len(self.collapsed), bool)
            # Points of one height are one maximum, which needs only one test.
            value = np.round(self.ascents.value / tol.SAME_HEIGHT)
            usable = np.flatnonzero(np.isfinite(value) & ~self.collapsed)
            usable = usable[np.argsort(~self.is_maximum[usable], kind="stable")]
            _, first, same = np.unique(value[usable], return_index=True, return_inverse=True)
            if len(tested := usable[first]) > 1:
                points, is_maximum = self.ascents.x[None, tested], self.is_maximum[None, tested]
                self._spurious[usable] = is_spurious(self.problem, points, is_maximum)[0, same]
        return self._spurious & self.skips_spurious

    def _ranked(self) -> list[int]:
        """One end point of each height, best first, without the collapsed and spurious ones."""
        height = np.where(self.collapsed | self.spurious, -np.inf, self.ascents.lower_bound)
        height[list(self._dropped)] = -np.inf
        if self.collapsed.any() and self.is_maximum.any():
            # These are searches that rounding stopped on their way up a spike.
            height[self.ascents.noise > tol.SWAMPED] = -np.inf
        order = []
        while np.isfinite(top := height.max()):
            noise = min(self.ascents.noise[np.argmax(height)], tol.SWAMPED)
            equal = ~tol.is_higher(top, height, noise, tol.SAME_HEIGHT)
            order.append(int(np.argmax(equal)))
            height = np.where(equal, -np.inf, height)
        return order

    def leader(self) -> tuple[Array, float]:
        """The best point and its height. One that is swamped by noise is a last resort."""
        if not (ranked := self._ranked()):
            return self.first_feasible(), -np.inf
        i = next((i for i in ranked if self.ascents.noise[i] < tol.SWAMPED), ranked[0])
        return self.ascents.x[i], self.ascents.lower_bound[i]

    def best_ends(self, count: int, deficit: float) -> Array:
        """The leader, and the next maxima that are no further below it than this."""
        best, height = self.leader()
        is_close = self.is_maximum & (self.ascents.lower_bound > height - deficit)
        others = [i for i in self._ranked()[1:] if is_close[i]]
        return np.vstack([best, self.ascents.x[others[: count - 1]]])

    def twins(self, count: int) -> Array:
        """Maxima that are as high as the leader and lie elsewhere, as swapped labels do."""
        (best, height), ends = self.leader(), self.ascents
        is_far = self._is_elsewhere(ends.x, best)
        is_level = ends.value + ends.noise > height - tol.SAME_HEIGHT
        return ends.x[is_far & is_level & self.is_maximum & ~self.spurious][:count]

    @property
    def _may_climb_spike(self) -> Array:
        """The searches that are unfinished on a narrow ridge, in a likelihood that has a spike."""
        is_held_up = self.ascents.is_unfinished & (self.ascents.conditioning < tol.RANK)
        return is_held_up & self.collapsed.any() & ~self.is_maximum

    def leader_may_climb_spike(self) -> bool:
        return bool(self._may_climb_spike[self._ranked()[:1]].any())

    def first_feasible(self) -> Array:
        """The first end point of finite likelihood. If all collapsed, the start of the first."""
        feasible = np.isfinite(self.ascents.value)
        if (sound := feasible & ~self.collapsed).any():
            return self.ascents.x[np.argmax(sound)]
        first = np.argmax(feasible)
        return (self._starts if self.collapsed[first] else self.ascents.x)[first]

    def backed_off(self, count: int) -> Array:
        """Starts part of the way back from spikes, which may have a maximum at their foot."""
        new = [i for i in np.flatnonzero(self.collapsed).tolist() if i not in self._backed_off][
            :count
        ]
        self._backed_off.update(new)
        x, start = self.ascents.x[new], self._starts[new]
        is_far = self.problem.space.bounded & (np.abs(x - start) > _FAR)
        return np.where(is_far, start + np.sign(x - start), x)

    def has_several_maxima(self) -> bool:
        others = self.ascents.converged[self._ranked()[1:]]
        return bool(self.collapsed.any() or self.spurious.any() or others.any())

    def best_solution(self) -> Solution:
        """Finish and diagnose the most promising searches, and return the best of them."""
        for count in range(_MOST_DIAGNOSED):
            self._drop_dominated()
            if count == _MOST_DIAGNOSED // 2:
                self._drop_doubtful()
            if (i := self._next_to_solve()) is None:
                break
            if self._joins_runaway(i):
                self._dropped.add(i)
                continue
            # A search that fails on its way up a spike, or in noise, rules out no maximum.
            excused = self.ascents.noise[i] > tol.SWAMPED
            may_climb_spike, solution = self._may_climb_spike, self._solve(i)
            is_lost = solution.has(Diagnosis.FLAT)[0] and self.ascents.noise[i] > tol.CLEAN
            if (solution.has(Diagnosis.UNKNOWN)[0] or is_lost) and (
                excused or self.collapsed.any()
            ):
                self._dropped.add(i)
            # Other searches that are unfinished on the same ridge would end in the same way.
            if may_climb_spike[i] and not solution.has_maximum[0]:
                self._dropped |= set(np.flatnonzero(may_climb_spike).tolist())
            if solution.has(Diagnosis.RUNAWAY)[0]:
                is_level = np.abs(self.ascents.value - solution.value) < tol.SLIGHT
                behind = is_on_ridge(self.ascents) & is_level & ~self.is_maximum
                self._dropped |= set(np.flatnonzero(behind).tolist())
        solutions = self._solutions
        maxima = [s for i, s in solutions.items() if s.has_maximum[0] and i not in self._dropped]
        if solved := [solutions[i] for i in self._ranked() if i in solutions] or maxima:
            # A failed search has to be distinctly higher to displace an established maximum.
            heights = np.array([s.value - tol.DISTINCT * s.has(Diagnosis.UNKNOWN) for s in solved])
            return solved[np.argmax(heights >= heights.max() - 10 * tol.LEVEL)]
        if self.collapsed.any():
            failures = [solutions[i] for i in solutions if self.collapsed[i]]
            return failures[0] if failures else self._solve(int(np.argmax(self.collapsed)))
        return max(solutions.values(), key=lambda solution: solution.value[0])

    def _next_to_solve(self) -> int | None:
        """The leader, and then any search that has not finished and could still overtake it."""
        ranked, ascents = self._ranked()[:3], self.ascents
        if ranked and ranked[0] not in self._solutions:
            return ranked[0]
        solved = [i for i in ranked if i in self._solutions and self.is_maximum[i]]
        deficit = ascents.value[solved].max(initial=-np.inf) - ascents.value
        in_reach = deficit < np.where(ascents.stalled, _STALLED_DEFICIT, _UNFINISHED_DEFICIT)
        unfinished = (i for i in ranked if i not in self._solutions and not ascents.converged[i])
        return next((i for i in unfinished if in_reach[i]), None)

    def _joins_runaway(self, i: int) -> bool:
        """Whether a search on a ridge only goes on to a supremum that has been diagnosed."""
        suprema = [s.value for s in self._solutions.values() if s.has(Diagnosis.RUNAWAY)[0]]
        if not suprema or not is_on_ridge(self.ascents)[i]:
            return False
        end = ascend(self.problem, self.ascents.x[[i]])
        return bool(np.any(np.abs(end.value - suprema) < tol.SAME_HEIGHT))

    def _solve(self, i: int) -> Solution:
        """Finish and diagnose one search, and put the result in its place."""
        exhaustive = int(np.clip(_EXHAUSTIVE_BUDGET / self.problem.n_units, 200, 2000))
        start, iterations = self.ascents.x[[i]], _ITERATIONS[int(self.collapsed.any())]
        solution = solve_mixed(self.problem, start, exhaustive=exhaustive, iterations=iterations)
        self._solutions[i], self.collapsed[i] = solution, solution.has(Diagnosis.COLLAPSED)[0]
        self.ascents.x[i] = solution.finite_x[0]
        self.ascents.value[[i]], self.ascents.noise[[i]] = self.problem.values(solution.finite_x)
        self._spurious = None
        return solution

    def _drop_doubtful(self) -> None:
        """Keep the diagnoses that are left for the searches most likely to be at a maximum."""
        kept = self.is_maximum
        # Rounding also brings searches to rest on their way up a spike, with a singular Hessian.
        is_clear = self.ascents.conditioning > tol.ILL_CONDITIONED
        is_clear[list(self._solutions)] = True
        if self.collapsed.any() and np.any(kept & is_clear):
            kept &= is_clear
        if kept.any():
            self._dropped |= set(np.flatnonzero(~kept).tolist())
            self._spurious = None

    def _drop_dominated(self) -> None:
        """Beside an exact fit of all the data, a lower maximum is no answer."""
        if self.collapsed.any():
            x, heights = self.ascents.x, np.where(self.collapsed, self.ascents.value, -np.inf)
            dominated = is_dominated(self.problem, x, x[np.argmax(heights)])
            self._dropped |= set(np.flatnonzero(dominated).tolist())
