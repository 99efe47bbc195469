"""Solve problems that resemble solved ones: with other weights, other data or a restriction."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, subset
from likelihoodlab.effort import OverBudgetError, counting, within
from likelihoodlab.solvers.diagnosing.runaways import interior_point
from likelihoodlab.solvers.diagnosing.spurious import best_genuine, has_narrowed, is_much_narrower
from likelihoodlab.solvers.optimising.active_set import preconditioner
from likelihoodlab.solvers.optimising.damped_newton import MOST_PASSES, damped_newton
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.optimising.plateaus import within_reach
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.refitting.charted import (
    factor_in_chart,
    local_maximum_in_chart,
    off_the_limits,
    refit_in_chart,
)
from likelihoodlab.solvers.refitting.from_starts import (
    GROWN,
    RETRY_STARTS,
    growth,
    keep_better,
    local_maximum,
    quick_refit,
    smooth_refit,
    solve_from,
)
from likelihoodlab.solvers.refitting.reweighting import Reweighting
from likelihoodlab.solvers.searching.integers import solve_mixed
from likelihoodlab.solvers.searching.starts import scatter
from likelihoodlab.solvers.solution import Diagnosis, Solution

# Refits by gradients alone take more steps than Newton's method. They can pay from the first number
# of problems times coordinates, and from the second of entries times coordinates.
_WORTH_QUICK, _DEAR_HESSIAN = 100, 1e5
# They do pay for many integrals, with this many units for each coordinate, or if a Hessian takes
# this many gradients.
_MANY_UNITS, _DEAR_RATIO = 30, 4.0
# In a batch of more than this, one integral may take so many Hessians, and this effort of calls.
_FEW_PROBLEMS, _MOST_HESSIANS, _MOST_OVERHEAD = 16, 200, 1.5e5
# Several cheap integrals that are solved together may take this many times that effort of calls.
_SHARED_OVERHEADS = 5
# Problems whose latent scales have grown are tried in the order of that growth, until so many in a
# row have used up their budgets.
_MOST_LOST_IN_A_ROW = 3
# A bootstrap of up to this many groups draws some resamples twice.
_FEW_GROUPS = 10
# In a rough search, up to this share of the problems may be left where Newton's method got to.
_FEW_UNFINISHED = 0.05
# A refit that has not converged, and is this many times as narrow, is on its way up a spike.
_COLLAPSING_WIDTH = 100.0
# On a spike an integral needs its finest rules. A regular maximum is reached in fewer passes.
_PASSES_OF_AN_INTEGRAL = 12
# Refitting gains about half a unit for each parameter. It very rarely gains more than the first of
# these, plus the second for each parameter.
_MOST_GAIN, _MOST_GAIN_EACH = 6.0, 1.5


class Care(Enum):
    """How far the search for a local maximum goes."""

    FULL = auto()
    # To about a hundredth of a standard error, which is enough for a simulated residual.
    ROUGH = auto()
    # A start that Newton's method cannot finish is left where it got to.
    TENTATIVE = auto()
    # With the short steps of a trust region, which keep each component of a mixture in its place.
    CAUTIOUS = auto()


class WarmStart:
    """What a batch of solved problems tells about problems near them."""

    def __init__(
        self, problem: Problem, solution: Solution, other_maxima: Array | Sequence[Array] = ()
    ) -> None:
        self._problem, self._solution, self._other_maxima = problem, solution, other_maxima
        self.is_regular = bool(np.all(solution.diagnosis == Diagnosis.REGULAR))
        # Whether each is a regular maximum, or is one within its face.
        self.is_smooth = bool(np.all((solution.worst == Diagnosis.REGULAR) | solution.is_on_face))
        self._chart = problem.density.chart if self.is_smooth and len(solution.x) == 1 else None
        self.has_chart = self._chart is not None

    @cached_property
    def x(self) -> Array:
        """Each estimate. One at a bound or at infinity is moved in to where there is a slope."""
        x = self._solution.finite_x.copy()
        far = self._solution.has(Diagnosis.BOUND, Diagnosis.RUNAWAY) & self._solution.has_maximum
        if self._chart and far[0] and not np.any(self._solution.diagnosis * ~self._chart.own):
            return off_the_limits(self._problem, x)
        if (which := np.flatnonzero(far)).size:
            x[which] = interior_point(self._problem.take(which), x[which])
        return x

    @cached_property
    def factor(self) -> Array:
        """Moves of about one standard error, over (problem, coordinate, move)."""
        problem, x, diagnosis = self._problem, self.x, self._solution.diagnosis
        if self.is_regular:
            return whiten(problem, x).factor
        longest = np.where(Diagnosis.is_determined(diagnosis), np.inf, np.maximum(np.abs(x), 1.0))
        columns = preconditioner(problem, x, problem.values(x)[0], longest)
        if (constrained := diagnosis == Diagnosis.CONSTRAINT).any():
            # Between two constraints, a direction with no information is still a short one.
            alone = whiten(problem, x, outer=1.0).diagonal ** -0.5
            longest = np.where(constrained, 3 * alone, longest)
        return columns / np.max(np.abs(columns) / longest[:, :, None], 1, keepdims=True, initial=1)

    @cached_property
    def factor_in_chart(self) -> Array:
        return factor_in_chart(self._problem, self.x)

    def off_plateaus(self, x: Array, which: Array) -> Array:
        """Points for the problems `which`, with the coordinates that may have no slope drawn in.

        Those are the bounded ones, and any that run away. A concave likelihood hides no rise.
        """
        near = within_reach(self._problem, x, self.x[which])
        runs_away = self._solution.diagnosis[which] == Diagnosis.RUNAWAY
        others = np.where(runs_away & (not self._problem.density.is_concave), self.x[which], x)
        return np.where(self._problem.space.bounded, near, others)

    def _effort_of(
        self, kernel: Callable[[Problem, Array], object], budget: float = np.inf
    ) -> float:
        """That for one problem in a large batch."""
        # The results at a single point might have been kept, and would then take no effort.
        twice = np.zeros(2, int)
        problem, x = self._problem.take(twice), self.x[twice]
        with counting(budget) as work, suppress(OverBudgetError):
            kernel(problem, x)
        return work["effort"] / 2

    @cached_property
    def _gradient_effort(self) -> float:
        """A single kernel counts its effort before it runs, so a budget of zero saves compiling."""
        budget = np.inf if self._problem.density.is_integral else 0.0
        return self._effort_of(Problem.gradients, budget)

    @cached_property
    def hessian_effort(self) -> float:
        return self._effort_of(lambda problem, x: problem.hessians(x, problem.axes(len(x))))

    def _suits_gradients(self, count: int) -> bool:
        """Whether BFGS would be quicker than Newton's method, for so many problems."""
        size, cost = self.x.shape[1], self._problem.density.cost
        if not self.is_smooth or (count * size < _WORTH_QUICK and cost * size < _DEAR_HESSIAN):
            return False
        if self._problem.density.is_integral and count * size >= _WORTH_QUICK:
            return True
        if self.is_regular and self._problem.total_weight.min() >= _MANY_UNITS * size:
            return True
        return self.hessian_effort > _DEAR_RATIO * self._gradient_effort

    def local_maximum(
        self,
        problem: Problem,
        x: Array,
        which: Array,
        held: Array | Sequence[int] = (),
        care: Care = Care.FULL,
    ) -> Solution:
        """`from_starts.local_maximum`, for problems that resemble the solved ones at `which`."""
        found, rest = Solution.unknown(x), np.arange(len(x))
        # A penalty makes a narrow curved ridge, which needs the trust region's longer steps.
        is_cautious = care == Care.CAUTIOUS and len(x) <= _FEW_PROBLEMS
        is_rough = care == Care.ROUGH
        if self.is_smooth and not (problem.penalties or is_cautious):
            factor = np.broadcast_to(self.factor_given(which, held), (*x.shape, x.shape[1]))
            by_gradients, is_open = self._suits_gradients(len(x)), np.ones(len(x), bool)
            if self._chart and not self._chart.own[list(held)].any():
                own = _with_held(self.factor_in_chart, held)
                climb = local_maximum_in_chart(problem, x, own, by_gradients, is_rough)
                found.x[:], found.value[:], found.noise[:] = climb[:3]
                rest, is_open = np.flatnonzero(~climb.converged), ~self._has_grown(found.x)
            elif by_gradients:
                found = quick_refit(problem, x, factor, is_rough=is_rough)
                rest = np.flatnonzero(~found.has_maximum)
            if (some := rest[is_open[rest]]).size:
                climb = damped_newton(problem.take(some), found.x[some], factor[some], is_rough)
                found.x[some], found.value[some], found.noise[some] = climb[:3]
                rest = np.setdiff1d(rest, some[climb.converged])
            if care == Care.TENTATIVE or (is_rough and len(rest) <= _FEW_UNFINISHED * len(x)):
                rest = rest[is_rough & ~np.isfinite(found.value[rest])]
            elif is_rough:
                # A careful search gets no further where a variance is running away.
                rest = rest[~self._has_grown(found.x[rest])]
        self._with_care(found, rest, lambda some: local_maximum(problem.take(some), x[some]))
        return Solution.unknown(found.x)._replace(value=found.value, noise=found.noise)

    def factor_given(self, which: Array, held: Array | Sequence[int]) -> Array:
        """It has a column of zeros for each held coordinate."""
        return _with_held(self.factor[which] if len(self.x) > 1 else self.factor, held)

    def _has_grown(self, x: Array) -> Array:
        return growth(self._problem, x, self.x[0]) > GROWN

    def _with_care(self, found: Solution, rest: Array, solve: Callable[[Array], Solution]) -> None:
        """Solve what Newton's method has left. In a batch of dear problems, each has a budget.

        The integral of a mixed model whose variance runs away would otherwise take minutes.
        """
        if not rest.size:
            return
        if not (
            self.is_smooth and len(found.x) > _FEW_PROBLEMS and self._problem.density.is_integral
        ):
            assign(found, rest, solve(rest))
            return
        each = _MOST_HESSIANS * self.hessian_effort
        if len(rest) > 1 and each * len(rest) < _MOST_OVERHEAD:
            # The calls cost more than their work, so these are first tried together.
            with within(_SHARED_OVERHEADS * _MOST_OVERHEAD):
                assign(found, rest, solve(rest))
                return
        rises = growth(self._problem, found.finite_x[rest], self.x[0])
        order, n_lost = np.argsort(rises, kind="stable"), 0
        for one, has_grown in zip(rest[order, None], rises[order] > GROWN, strict=True):
            n_lost += has_grown
            with within(_MOST_OVERHEAD + each):
                assign(found, one, solve(one))
                n_lost = 0
            if n_lost == _MOST_LOST_IN_A_ROW:
                # The scales of the others have run further still.
                break

    @cached_property
    def _reweighting(self) -> Reweighting:
        return Reweighting(self._problem, self.x[0], self.factor[0])

    def refit(self, problem: Problem, count: int) -> Solution:
        """Solve `count` problems that resemble the first, but have data or weights of their own."""
        x = np.tile(self.x[0], (count, 1))
        reweighted = all(a is b for a, b in zip(problem.data, self._problem.data, strict=True))
        if reweighted and problem.density.is_integral and problem.n_units <= _FEW_GROUPS:
            _, first, places = np.unique(
                problem.weights, return_index=True, return_inverse=True, axis=0
            )
            if len(first) < count:
                distinct = replace(problem, weights=np.asarray(problem.weights)[first])
                return subset(self.refit(distinct, len(first)), places)
        if reweighted:
            problem = replace(problem, original_weights=self._problem.weights)
        if self._chart:
            # BFGS can stop on the way to infinity, where Newton's method shows a limit.
            is_finite = not self._solution.has(Diagnosis.RUNAWAY)[0]
            by_gradients = is_finite and self._suits_gradients(count)
            solution = refit_in_chart(problem, x, self.factor_in_chart, by_gradients)
        elif not (self.is_regular and self._suits_gradients(count)):
            solution = Solution.unknown(x)
        elif reweighted:
            solution = self._reweighting.refit(problem, count)
        else:
            solution = quick_refit(problem, x, self.factor[0])
        is_open = solution.has(Diagnosis.UNKNOWN) & ~(self.has_chart & self._has_grown(solution.x))
        if self.is_smooth and (rest := np.flatnonzero(is_open)).size:
            assign(solution, rest, smooth_refit(problem.take(rest), solution.x[rest], self.factor))
        narrow, rest = (
            self._too_narrow(is_much_narrower, problem, solution.finite_x),
            np.flatnonzero(solution.has(Diagnosis.UNKNOWN)),
        )
        if self.is_smooth and rest.size and not problem.density.is_bounded:
            points = x[rest], solution.finite_x[rest]
            narrow = np.union1d(
                narrow, rest[is_much_narrower(problem.take(rest), *points, _COLLAPSING_WIDTH)]
            )
        rest = np.setdiff1d(rest, narrow)
        self._with_care(solution, rest, lambda some: solve_from(problem.take(some), x[some, None]))
        if narrow.size:
            self._off_spikes(problem, solution, narrow)
        for other in self._other_maxima:
            self._also_from(other, problem, solution)
        narrow = self._too_narrow(has_narrowed, problem, solution.finite_x)
        solution.diagnosis[narrow[solution.has_maximum[narrow]]] = Diagnosis.COLLAPSED
        return solution

    def _off_spikes(self, problem: Problem, solution: Solution, which: Array) -> None:
        """Seek a broader maximum from scattered starts. A refit that has none has collapsed."""
        part, (count, size) = problem.take(which), solution.x[which].shape
        starts = scatter(part, self.x[0 * which], RETRY_STARTS, [0]).reshape(-1, size)
        each = part.repeated(count, RETRY_STARTS)
        most = _PASSES_OF_AN_INTEGRAL if part.density.is_integral else MOST_PASSES
        climb = damped_newton(each, starts, self.factor, most_passes=most)
        # A limit such as a lost component is a smaller model, and proves no maximum spurious.
        is_maximum = (climb.converged & (climb.n_level == 0)).reshape(count, -1)
        points = climb.x.reshape(count, -1, size)
        heights = np.where(is_maximum, climb.value.reshape(count, -1), -np.inf)
        best = points[np.arange(count), best_genuine(part, points, heights, is_maximum)]
        lost = which[~solution.has_maximum[which]]
        way = np.sign(solution.x[lost] - within_reach(problem, solution.x[lost], self.x))
        # Behind a link, no coordinate shows which of them have a limit.
        limits = np.where(way.any(axis=1, keepdims=True), solution.x[lost], np.nan)
        solution.x[lost], solution.value[lost] = np.where(way, way * np.inf, limits), np.inf
        solution.diagnosis[lost] = Diagnosis.COLLAPSED
        if (found := np.flatnonzero(is_maximum.any(axis=1))).size:
            others = Solution.unknown(solution.finite_x.copy())
            others.x[which] = others.finite_x[which] = best
            self._with_care(
                others, which[found], lambda some: solve_mixed(problem.take(some), others.x[some])
            )
            keep_better(problem, solution, which[found], subset(others, which[found]))

    def _also_from(self, start: Array, problem: Problem, solution: Solution) -> None:
        """Improve the solutions by a search from another maximum, wherever that could win."""
        x, failed = np.tile(start, (len(solution.x), 1)), ~solution.has_maximum
        most = _MOST_GAIN + _MOST_GAIN_EACH * len(start)
        if (
            close := np.flatnonzero(failed | (solution.value - problem.gradients(x)[0] < most))
        ).size:
            part = problem.take(close)
            ascent = newton(part, x[close], iterations=40, tolerance=tol.ROUGHLY_CONVERGED)
            ahead = (ascent.lower_bound > solution.value[close] + tol.SAME_HEIGHT) | failed[close]
            if (which := close[ahead]).size:
                found = solve_mixed(problem.take(which), ascent.x[ahead])
                keep_better(problem, solution, which, found)

    def _too_narrow(self, test: Callable[..., Array], problem: Problem, x: Array) -> Array:
        """The refits of an unbounded likelihood that meet a test for being too narrow.

        Only those in which a scale has changed by a factor of e can, so only they are tested.
        """
        moved = np.abs(x - self.x[0]) * problem.space.bounded > 1.0
        far = np.flatnonzero(moved.any(axis=1) & problem.is_unbounded)
        return far[test(problem.take(far), self.x[0 * far], x[far])] if far.size else far


def _with_held(factor: Array, held: Array | Sequence[int]) -> Array:
    if not len(held):
        return factor
    factor = factor @ np.linalg.qr(factor[:, held].mT, "complete")[0]
    factor[:, held], factor[:, :, : len(held)] = 0.0, 0.0
    return factor
