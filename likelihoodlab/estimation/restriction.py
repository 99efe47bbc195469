"""Maximise a likelihood while some of the reported quantities are held at given values."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import product

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, both_ways, finite, subset
from likelihoodlab.differences import pointwise, slopes
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.refit import refit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Care, Diagnosis, Problem, Solution
from likelihoodlab.solvers.diagnosing.spurious import has_narrowed
from likelihoodlab.solvers.optimising.penalties import QuadraticPenalty
from likelihoodlab.solvers.refitting.from_starts import local_maximum
from likelihoodlab.solvers.searching.starts import scatter

_RETRY_STARTS = 8
# A value at infinity is held this far out in its coordinate, and one on a bound twice as far.
TOWARDS_LIMIT = 18.0
# The most that each row may lose there before a refit, at a bound and at infinity.
_FALL_TO_BOUND, _FALL_TO_INFINITY = 1e6, 10.0
# The misses, in standard errors, that cost half a unit in each stage of the penalty method.
_SLACKS = (0.1, 1e-3)
# Starts on the way back from infinity, as shares of the distance to the centre of the space.
_SHARES_OF_WAY_IN = np.linspace(0, 1, 17)


class Restriction:
    """Holds the entries with these labels: as coordinates if they are such, else by a penalty.

    Targets are positions. An entry's position is its coordinate, or else its value. `series` says
    which of the fit's series each point belongs to, and each of those must have a maximum.
    """

    def __init__(self, fit: Fit, labels: Sequence[str]) -> None:
        self.warm_start, self.space = fit.warm_start, fit.problem.space
        self.quantities = fit.quantities.select(labels)
        self.coordinate = self.quantities.coordinate
        self.direct = self.coordinate >= 0
        self.held = np.isin(np.arange(self.space.size), self.coordinate)
        self._own = self.space.part(self.coordinate)
        self._runs_away = (fit.solution.diagnosis == Diagnosis.RUNAWAY) & ~self.space.bounded
        self._care = Care.CAUTIOUS if fit.likelihood.theory.has_components else Care.FULL

    @property
    def tentative(self) -> "Restriction":
        """The same for speculative starts, which are not worth a careful search."""
        other = copy(self)
        other._care = Care.TENTATIVE
        return other

    def position(self, x: Array) -> Array:
        direct = x[:, self.coordinate]
        return direct if self.direct.all() else np.where(self.direct, direct, self.quantities(x))

    def value_at(self, position: Array) -> Array:
        return np.where(self.direct, self._own.natural(position), position)

    def position_of(self, value: Array) -> Array:
        return np.where(self.direct, self._own.coordinates(value), value)

    def rates(self, x: Array, series: Array) -> Array:
        """Each position's slope along the covariance factor, over (point, column, entry)."""
        moves = tol.STEP * self.warm_start.factor[series].mT
        return finite(slopes(pointwise(self.position), x, moves)) / tol.STEP

    def scale(self, x: Array, series: Array) -> Array:
        """About a standard error of each position, from secants, as it may have no slope."""
        factor = self.warm_start.factor[series]
        longest = np.max(np.abs(factor) * self.space.bounded[:, None], 1, keepdims=True, initial=1)
        steps = np.broadcast_to(np.diag(self.space.integer * 1.0), factor.shape)
        moves = both_ways(np.concatenate([factor / longest, steps], axis=2) / 4)
        changes = finite(pointwise(self.position)(x[:, None] + moves) - self.position(x)[:, None])
        scale = 4 * np.linalg.norm(changes, axis=1) / np.sqrt(2)
        return np.where(scale > 0, scale, 1.0)

    def is_met(self, x: Array, target: Array) -> Array:
        """Over (point, entry), for points of one series. A penalty holds no impossible value."""
        scale = self.scale(self.warm_start.x, np.zeros(1, int))
        return ~(np.abs(self.position(x) - target) > tol.MISSED_TARGET * scale)

    def maximise(
        self, likelihood: Likelihood, series: Array, target: Array, starts: Sequence[Array]
    ) -> Solution:
        """One restricted maximum for each target, from the best of the starts, with no diagnosis.

        `likelihood` has a data set for each target, or one for all.
        """

        def solve(part: Likelihood, rest: Array) -> Solution:
            problem = part.problem.holding(self.held[None])
            return self._solve(problem, series[rest], target[rest], np.stack(starts, axis=1)[rest])

        names = self.quantities.layout.shapes.keys()
        if not (self.direct.all() and names <= likelihood.parameters.blocks.keys()):
            return solve(likelihood, np.arange(len(target)))
        return refit(likelihood, solve, held=dict(zip(names, self.value_at(target).T, strict=True)))

    def _solve(self, problem: Problem, series: Array, target: Array, starts: Array) -> Solution:
        starts[:, :, self.coordinate[self.direct]] = target[:, None, self.direct]
        starts, stages = self.space.confine(starts), [problem]
        if not self.direct.all():
            stages = [self._penalised(problem, series, target, starts[:, -1], s) for s in _SLACKS]
        start = stages[0].best_of(starts) if starts.shape[1] > 1 else starts[:, 0]
        found = self._from_inside(stages, series, starts, start)
        if problem.is_unbounded:
            self._leave_spurious(stages, series, start, found)
        if not self.direct.all():
            known = np.isfinite(found.value)
            found.value[known] = problem.values(found.x)[0][known]
        return found

    def _from_inside(
        self, stages: list[Problem], series: Array, starts: Array, start: Array
    ) -> Solution:
        """Search from where every coordinate has a slope, and from `start` only if it is higher."""
        if self._runs_away[series].any() and not self.direct.all():
            return self._from_both_sides(stages, series, starts, start)
        inside = np.where(self.held, start, self.warm_start.off_plateaus(start, series))
        found = self._through(stages, series, inside)
        others = [start] if np.any(inside != start) else []
        if self._runs_away[series].any():
            # Far out, a held coefficient can cost more than a search regains in all its steps.
            others.append(np.where(self.held | self.space.bounded, inside, self.space.centre))
        for other in others:
            is_moved = np.any(inside != other, axis=1)
            which = np.flatnonzero(is_moved & (stages[-1].values(other)[0] > found.value))
            if which.size:
                again = self._through([s.take(which) for s in stages], series[which], other[which])
                _keep_higher(found, which, again)
        return found

    def _from_both_sides(
        self, stages: list[Problem], series: Array, starts: Array, start: Array
    ) -> Solution:
        """Hold a function of a fit at infinity, from inside, from `start` and from between them.

        A penalty can hide a rise even from a concave likelihood. The searches share one batch,
        because their time goes on calls and not on arithmetic.
        """
        interior, runs_away = self.warm_start.x[series], self._runs_away[series]
        inside = np.where(runs_away, interior, self.warm_start.off_plateaus(start, series))
        ways_in = (self.space.centre - interior) * runs_away
        between = interior[:, None] + _SHARES_OF_WAY_IN[:, None] * ways_in[:, None]
        between = np.where(self.held, start[:, None], between)
        own = np.arange(len(start))
        twice, thrice = np.tile(own, 2), np.tile(own, 3)
        x = np.vstack([np.where(self.held, start, inside), start])
        x = self._through([stage.take(twice) for stage in stages[:-1]], series[twice], x).x
        # A function has no slope on the plateau, and a soft penalty would let it slide back there.
        x = np.vstack([x, stages[-1].best_of(np.hstack([starts, between]))])
        every = self._through([stages[-1].take(thrice)], series[thrice], x)
        found = subset(every, own)
        for others in np.arange(len(own), len(thrice)).reshape(2, -1):
            _keep_higher(found, own, subset(every, others))
        return found

    def _leave_spurious(
        self, stages: list[Problem], series: Array, start: Array, found: Solution
    ) -> None:
        """Search again where a refit has become spurious. If all do, there is no maximum."""
        if not (which := np.flatnonzero(has_narrowed(stages[0], start, found.x))).size:
            return
        starts = scatter(stages[0].take(which), start[which], _RETRY_STARTS, [0])
        owner = np.repeat(which, _RETRY_STARTS)
        parts = [stage.take(owner) for stage in stages]
        again = self._through(parts, series[owner], starts.reshape(len(owner), -1))
        narrowed = has_narrowed(parts[0], start[owner], again.x)
        heights = np.where(narrowed | np.isinf(again.value), -np.inf, again.value)
        best = np.arange(0, len(owner), _RETRY_STARTS) + heights.reshape(len(which), -1).argmax(1)
        assign(found, which, subset(again, best))
        found.value[which[np.isinf(heights[best])]] = np.inf

    def _through(self, stages: list[Problem], series: Array, x: Array) -> Solution:
        """Solve each stage in turn, from the maximum of the one before."""
        held = self.coordinate[self.direct]
        for stage in stages:
            x = (found := self.warm_start.local_maximum(stage, x, series, held, self._care)).x
        return found

    def _penalised(
        self, problem: Problem, series: Array, target: Array, x: Array, slack: float
    ) -> Problem:
        widths = np.linalg.norm(self.warm_start.factor[series], axis=2)
        widths = np.where(self.space.bounded, np.minimum(widths, 1.0), widths)
        steps = np.maximum(tol.STEP * widths, 100 * np.spacing(np.abs(x))) * problem.free(len(x))
        slacks = slack * self.scale(x, series)
        for k in np.flatnonzero(~self.direct):
            entry, own_steps = partial(self._entry, int(k)), steps * self._depends[k]
            problem = problem.adding(QuadraticPenalty(entry, target[:, k], slacks[:, k], own_steps))
        return problem

    @cached_property
    def _depends(self) -> Array:
        return self.quantities.depends_on(self.warm_start.x[0])

    def _entry(self, k: int, x: Array) -> Array:
        return self.quantities(x)[:, k]


def _keep_higher(found: Solution, which: Array, again: Solution) -> None:
    """Replace those of the maxima at `which` that another start has improved on."""
    better = np.isfinite(again.value) & (again.value > found.value[which] + 10 * tol.LEVEL)
    assign(found, which[better], subset(again, better))


def maxima_on_edges(fit: Fit) -> Iterator[tuple[int, Array, float]]:
    """For each bounded coordinate and each of its ends, the maximum with it held out there."""
    problem, space = fit.problem, fit.problem.space
    for j, side in product(np.flatnonzero(space.bounded).tolist(), (-1, 1)):
        x, held = fit.warm_start.x.copy(), np.arange(space.size)[None] == j
        is_finite = (space.has_lower if side < 0 else space.has_upper)[j]
        x[0, j] += side * TOWARDS_LIMIT * (1 + is_finite)
        [height], [noise] = problem.values(x)
        # Only a limit that the likelihood approaches with a finite height can be a smaller model.
        most = problem.total_weight[0] * (_FALL_TO_BOUND if is_finite else _FALL_TO_INFINITY)
        if (
            height > fit.solution.value[0] - most * fit.likelihood.objective.unit_sizes.max()
            and noise < tol.NOISY
        ):
            found = local_maximum(problem.holding(held), x)
            yield j, found.x[0], float(found.value[0])
