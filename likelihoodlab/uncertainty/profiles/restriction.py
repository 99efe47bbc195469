"""Maximise a likelihood while some of the reported quantities are held at given values."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers.contact import yardstick
from likelihoodlab.solvers.curvature import finite, whiten
from likelihoodlab.solvers.penalties import Tether
from likelihoodlab.solvers.problem import Array, Problem, assign, subset
from likelihoodlab.solvers.reach import both_ways
from likelihoodlab.solvers.refit import come_inside, summit
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.solvers.spurious import has_narrowed
from likelihoodlab.solvers.starts import scatter

# A bounded coordinate that starts further than this from home may be stuck on a plateau.
_PLATEAU = 7.0
# Problems times coordinates from which gradient-only refits repay their compilation.
_WORTH_QUICK = 100
_RETRY_STARTS = 8


class Tops(NamedTuple):
    x: Array
    value: Array
    noise: Array


class Surroundings:
    """What restricted fits use of a fit in which every series has a maximum."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.space = fit, fit.problem.space
        self.is_regular = not fit.solution.fate.any()
        # The series in which a profile has risen above the fit.
        self.overtaken = np.zeros(len(fit.solution.x), bool)

    @cached_property
    def home(self) -> Array:
        return come_inside(self.fit.problem, self.fit.solution)

    @cached_property
    def columns(self) -> Array:
        """Moves of about one standard error, over (series, coordinate, move)."""
        problem, fate = self.fit.problem, self.fit.solution.fate
        if self.is_regular:
            return whiten(problem, self.home).root
        columns = yardstick(problem, self.home, problem.values(self.home)[0])
        limit = np.where(fate >= Fate.FLAT, np.maximum(np.abs(self.home), 1.0), np.inf)
        if (walled := fate == Fate.WALL).any():
            # Between two walls, a direction with no information is still a short one.
            alone = whiten(problem, self.home, outer=1.0).diagonal ** -0.5
            limit = np.where(walled, 3 * alone, limit)
        return columns / np.max(np.abs(columns) / limit[:, :, None], 1, keepdims=True, initial=1.0)

    def off_plateaus(self, x: Array, series: Array) -> Array:
        home = self.home[series]
        return np.where(self.space.bounded, np.clip(x, home - _PLATEAU, home + _PLATEAU), x)

    def root(self, series: Array) -> Array | None:
        """The whitening for a quick refit of these series, where that is the better route."""
        if not self.is_regular or len(series) * self.space.size < _WORTH_QUICK:
            return None
        return self.columns[series] if len(self.columns) > 1 else self.columns


class Restriction:
    """Holds the entries with these labels: as coordinates if they are such, and else by a tether.

    Targets are positions. An entry's position is its coordinate, or else its value.
    """

    def __init__(self, surroundings: Surroundings, labels: Sequence[str]) -> None:
        self.surroundings = surroundings
        self.space = surroundings.space
        self.quantities = surroundings.fit.quantities.select(labels)
        self.coordinate = self.quantities.coordinate
        self.direct = self.coordinate >= 0
        self.held = np.isin(np.arange(self.space.size), self.coordinate)
        self._own = self.space.part(self.coordinate)

    def position(self, x: Array) -> Array:
        direct = x[:, self.coordinate]
        return direct if self.direct.all() else np.where(self.direct, direct, self.quantities(x))

    def value_at(self, position: Array) -> Array:
        return np.where(self.direct, self._own.natural(position), position)

    def position_of(self, value: Array) -> Array:
        return np.where(self.direct, self._own.coordinates(value), value)

    def rates(self, x: Array, series: Array) -> Array:
        """How fast each position moves along each of the columns, over (point, column, entry)."""
        behind, ahead = np.split(self._changes(x, 1e-3 * self.surroundings.columns[series]), 2, 1)
        return (ahead - behind) / 2e-3

    def scale(self, x: Array, series: Array) -> Array:
        """About a standard error of each position, even where it has no slope."""
        columns = self.surroundings.columns[series]
        longest = np.max(np.abs(columns) * self.space.bounded[:, None], 1, keepdims=True, initial=1)
        steps = np.broadcast_to(np.diag(self.space.integer * 1.0), columns.shape)
        changes = self._changes(x, np.concatenate([columns / longest, steps], axis=2) / 4)
        scale = 4 * np.linalg.norm(changes, axis=1) / np.sqrt(2)
        return np.where(scale > 0, scale, 1.0)

    def _changes(self, x: Array, columns: Array) -> Array:
        points = x[:, None] + both_ways(columns)
        moved = self.position(points.reshape(-1, x.shape[1])).reshape(*points.shape[:2], -1)
        return finite(moved - self.position(x)[:, None])

    def maximise(
        self, likelihood: Likelihood, series: Array, target: Array, starts: Sequence[Array]
    ) -> Tops:
        """One restricted maximum for each target, from the best of the starts.

        `likelihood` has a data set for each target, or one for all. `series` says which of the
        fit's series each of them resembles.
        """
        tops = Tops(starts[0].copy(), np.full(len(target), -np.inf), np.zeros(len(target)))
        rest = np.arange(len(target))
        names = list(self.quantities.layout.shapes)
        if self.direct.all() and set(names) <= likelihood.parameters.blocks.keys():
            known = likelihood.shortcut(dict(zip(names, self.value_at(target).T, strict=True)))
            if known is not None and (done := np.flatnonzero(known.stands)).size:
                tops.x[done] = known.anchor[done]
                rest = np.flatnonzero(~known.stands)
                heights = likelihood.problem.take(done).values(tops.x[done])
                tops.value[done], tops.noise[done] = heights
        if rest.size:
            problem = likelihood.problem.take(rest).holding(self.held[None])
            found = self._climb(problem, series[rest], target[rest], np.stack(starts, axis=1)[rest])
            tops.x[rest], tops.value[rest], tops.noise[rest] = found
        return tops

    def _climb(self, problem: Problem, series: Array, target: Array, starts: Array) -> Tops:
        starts[:, :, self.coordinate[self.direct]] = target[:, None, self.direct]
        starts = self.space.confine(starts)
        stages = [problem]
        if not self.direct.all():
            stages = [
                self._tethered(problem, series, target, starts[:, -1], s) for s in (0.1, 1e-3)
            ]
        best = np.zeros(len(target), int)
        if starts.shape[1] > 1:
            best = np.argmax(stages[0].values_around(starts)[0], axis=1)
        start = starts[np.arange(len(target)), best]
        tops = self._through(stages, series, start)
        inside = np.where(self.held, start, self.surroundings.off_plateaus(start, series))
        if (which := np.flatnonzero(np.any(inside != start, axis=1))).size:
            again = self._through(
                [stage.take(which) for stage in stages], series[which], inside[which]
            )
            better = np.isfinite(again.value) & (again.value > tops.value[which] + 1e-9)
            for field, other in zip(tops, again, strict=True):
                field[which[better]] = other[better]
        if problem.is_unbounded:
            self._leave_spurious(stages, series, start, tops)
        if problem is not stages[0]:
            tops.value[:] = np.where(np.isfinite(tops.value), problem.values(tops.x)[0], tops.value)
        return tops

    def _leave_spurious(
        self, stages: list[Problem], series: Array, start: Array, tops: Tops
    ) -> None:
        """Search again where a refit has slid onto a few rows. If all do, it has no maximum."""
        if not (which := np.flatnonzero(has_narrowed(stages[0], start, tops.x))).size:
            return
        parts = [stage.take(which) for stage in stages]
        starts = scatter(parts[0], start[which], _RETRY_STARTS, [0]).reshape(-1, start.shape[1])
        owner = np.repeat(np.arange(len(which)), _RETRY_STARTS)
        again = self._through([part.take(owner) for part in parts], series[which][owner], starts)
        narrowed = has_narrowed(parts[0].take(owner), start[which][owner], again.x)
        heights = np.where(narrowed | np.isinf(again.value), -np.inf, again.value)
        best = np.arange(0, len(owner), _RETRY_STARTS) + heights.reshape(len(which), -1).argmax(1)
        assign(tops, which, subset(again, best))
        tops.value[which[np.isinf(heights[best])]] = np.inf

    def _through(self, stages: list[Problem], series: Array, x: Array) -> Tops:
        root = self.surroundings.root(series) if self.direct.all() else None
        for j in self.coordinate if root is not None else ():
            assert root is not None
            unit = root[:, j] / np.linalg.norm(root[:, j], axis=1, keepdims=True)
            root = (root - root @ unit[:, :, None] * unit[:, None, :]) * (
                np.arange(x.shape[1]) != j
            )[:, None]
        for stage in stages:
            tops = Tops(*summit(stage, x, root))
            x = tops.x
        return tops

    def _tethered(
        self, problem: Problem, series: Array, target: Array, x: Array, slack: float
    ) -> Problem:
        widths = np.linalg.norm(self.surroundings.columns[series], axis=2)
        widths = np.where(self.space.bounded, np.minimum(widths, 1.0), widths)
        steps = np.maximum(1e-3 * widths, 100 * np.spacing(np.abs(x))) * problem.free(len(x))
        scale = self.scale(x, series)
        for k in np.flatnonzero(~self.direct):
            function = partial(self._entry, int(k))
            tether = Tether(function, target[:, k], slack * scale[:, k], steps * self._depends[k])
            problem = problem.adding(tether)
        return problem

    @cached_property
    def _depends(self) -> Array:
        return self.quantities.depends_on(self.surroundings.home[0])

    def _entry(self, k: int, x: Array) -> Array:
        return self.quantities(x)[:, k]
