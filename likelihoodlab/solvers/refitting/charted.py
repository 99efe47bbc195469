"""Maximise in a density's chart, where a limit such as a singular covariance is a plain maximum."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, subset
from likelihoodlab.solvers.diagnosing.faces import CERTAIN, find_faces
from likelihoodlab.solvers.diagnosing.regularity import is_regular
from likelihoodlab.solvers.face import Face
from likelihoodlab.solvers.optimising.damped_newton import MOST_PASSES, Climb, damped_newton
from likelihoodlab.solvers.optimising.level_crossing import find_crossing
from likelihoodlab.solvers.optimising.newton import Ascent
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Chart, Data, Density, Derivatives, Problem, Quadratic
from likelihoodlab.solvers.refitting.from_starts import GROWN, growth, quick_refit
from likelihoodlab.solvers.solution import Diagnosis, Solution
from likelihoodlab.solvers.space import Space

# As shares of a large move: the complex step for a chart's slopes, and the real one between slopes.
_COMPLEX_STEP, _REAL_STEP = 1e-20, 1e-7
# The weight of the outer product of gradients, which gives every direction a finite error.
_OUTER_WEIGHT = 0.1
# What a start gives up to be off the saddle that a scale of either sign has at zero.
_FALL_TO_START = 0.3
# After so many passes of Newton's method, a search whose latent scale has grown goes no further.
_FIRST_PASSES = 11


class _Charted:
    """A density and its kernels as functions of the position, by the chain rule."""

    def __init__(self, density: Density, chart: Chart) -> None:
        self._density, self._chart, space = density, chart, density.space
        lower, upper = np.where(chart.own, [[-np.inf], [np.inf]], [space.lower, space.upper])
        self.space, self.kernels = Space(lower, upper, space.integer), self
        self.cost, self.is_concave, self.is_integral = density.cost, False, density.is_integral

    def jacobians(self, position: Array) -> Array:
        """Over (..., coordinate, entry of the position)."""
        own, axes = self._chart.own, np.eye(self.space.size)
        steps = _COMPLEX_STEP * self._chart.magnitudes(position)[..., own, None] + tol.TINY
        moved = self._chart.coordinates(position[..., None, :] + 1j * steps * axes[own])
        found = np.tile(axes, (*position.shape[:-1], 1, 1))
        found[..., own] = (moved.imag / steps).mT
        return found

    def _carried(self, position: Array, basis: Array, gradient: Array, hessian: Array) -> Any:
        """The gradient and the Hessian along a basis, and that basis in the coordinates."""
        own, jacobian = self._chart.own, self.jacobians(position)
        steps = _REAL_STEP * self._chart.magnitudes(position)[:, own, None] + tol.TINY
        ahead = self.jacobians(position[:, None] + steps * np.eye(len(own))[own])
        bending = np.einsum("bi,bjik->bjk", gradient, ahead - jacobian[:, None]) / steps
        moves = jacobian @ basis
        hessian = moves.mT @ hessian @ moves + basis[:, own].mT @ bending @ basis
        return np.vecdot(moves.mT, gradient[:, None]), hessian, moves

    def values(self, position: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        return self._density.kernels.values(self._chart.coordinates(position), weights, data)

    def gradients(self, position: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        x = self._chart.coordinates(position)
        value, gradient = self._density.kernels.gradients(x, weights, data)
        return value, np.vecdot(self.jacobians(position).mT, gradient[:, None])

    def hessians(self, position: Array, basis: Array, weights: Any, data: Data) -> Quadratic:
        x, axes = self._chart.coordinates(position), np.eye(self.space.size)[None]
        value, *derivatives = self._density.kernels.hessians(x, axes, weights, data)
        return Quadratic(value, *self._carried(position, basis, *derivatives)[:2])

    def derivatives(self, position: Array, basis: Array, weights: Any, data: Data) -> Derivatives:
        x, axes = self._chart.coordinates(position), np.eye(self.space.size)[None]
        *derivatives, outer = self._density.kernels.derivatives(x, axes, weights, data)
        gradient, hessian, moves = self._carried(position, basis, *derivatives)
        return Derivatives(gradient, hessian, moves.mT @ outer @ moves)


def chart_of(problem: Problem) -> Chart:
    return cast(Chart, problem.density.chart)


def in_chart(problem: Problem) -> Problem:
    """It has only the values and derivatives that Newton's method and BFGS ask for."""
    return replace(problem, density=cast(Density, _Charted(problem.density, chart_of(problem))))


def factor_in_chart(problem: Problem, x: Array) -> Array:
    """Moves of the position that are about one standard error long."""
    return whiten(in_chart(problem), chart_of(problem).position(x), outer=_OUTER_WEIGHT).factor


def ascend_in_chart(problem: Problem, x: Array) -> Array:
    """The coordinates of the maximum that each start leads to, or of the last point on the way."""
    chart = chart_of(problem)
    climb = damped_newton(in_chart(problem), chart.position(x), factor_in_chart(problem, x), True)
    return chart.coordinates(climb.x)


def maximum_in_chart(problem: Problem, x: Array) -> Solution:
    """The one near `x`, for a single problem. It is unknown unless it is regular within a face."""
    charted, factor = in_chart(problem), factor_in_chart(problem, x)
    position = chart_of(problem).position(x)
    for _ in range(2):
        position = (climb := damped_newton(charted, position, factor)).x
        if climb.n_level[0]:
            break
    value, noise = charted.values(position)
    is_found = np.ones(1, bool)
    is_plain = is_regular(charted, Ascent(position, value, noise, is_found, ~is_found, np.ones(1)))
    solution = _solution(problem, position, value, factor, is_plain | (climb.n_level > 0))
    return solution if is_plain[0] else _with_other_limits(problem, solution, None)


def refit_in_chart(problem: Problem, x: Array, factor: Array, by_gradients: bool) -> Solution:
    """The same from starts off any limit, along the columns of a factor in the chart."""
    climb = _climb(problem, x, factor, by_gradients, is_rough=False)
    solution = _solution(problem, climb.x, climb.value, factor, climb.converged)
    if (far := np.flatnonzero(climb.n_level)).size:
        found = _with_other_limits(problem.take(far), subset(solution, far), climb.n_level[far])
        assign(solution, far, found)
    return solution


def local_maximum_in_chart(
    problem: Problem, x: Array, factor: Array, by_gradients: bool, is_rough: bool
) -> Climb:
    """The same points with no diagnosis."""
    climb = _climb(problem, x, factor, by_gradients, is_rough)
    found = _solution(problem, climb.x, climb.value, factor, climb.converged)
    value = np.where(found.has_maximum, found.value, climb.value)
    return climb._replace(x=found.finite_x, value=value, converged=found.has_maximum)


def _climb(problem: Problem, x: Array, factor: Array, by_gradients: bool, is_rough: bool) -> Climb:
    chart, charted = chart_of(problem), in_chart(problem)
    start, factor = chart.position(x), np.broadcast_to(factor, (*x.shape, x.shape[1]))
    found, zeros = Solution.unknown(start), np.zeros(len(x))
    if by_gradients:
        found = quick_refit(charted, start, factor, may_be_zero=chart.own, is_rough=is_rough)
    climb = Climb(found.x, found.value, zeros, found.has_maximum, zeros.astype(int))
    rest = np.flatnonzero(~climb.converged)
    for passes in (_FIRST_PASSES, MOST_PASSES):
        if rest.size:
            last = damped_newton(charted.take(rest), climb.x[rest], factor[rest], is_rough, passes)
            assign(climb, rest, last)
            # With every outcome nearly certain, a scale has only drifted, and does not run away.
            has_grown = growth(problem, chart.coordinates(last.x), x[0]) > GROWN
            rest = rest[~last.converged & (~has_grown | (last.value > -tol.CLEAR))]
    return climb


def _solution(
    problem: Problem, position: Array, value: Array, factor: Array, is_found: Array
) -> Solution:
    """With the limits that the chart shows, and every other coordinate taken as regular."""
    chart = chart_of(problem)
    errors = np.broadcast_to(np.linalg.norm(factor, axis=2), position.shape)
    x, finite_x, is_redundant = chart.limits(position, errors)
    kinds = [np.isnan(x), np.isinf(x) | is_redundant]
    diagnosis = np.select(kinds, [Diagnosis.FLAT, Diagnosis.BOUND], Diagnosis.REGULAR)
    solution = Solution.at(x, value, diagnosis)._replace(finite_x=finite_x)
    is_found, axes = is_found.copy(), np.eye(x.shape[1])
    if (far := np.flatnonzero(is_found & diagnosis.any(axis=1))).size:
        # A refit's gradients come with a coarser integral than `values` has, and so are quicker.
        points = np.vstack([finite_x[far], chart.coordinates(position[far])])
        change = np.subtract(*np.split(problem.take(np.tile(far, 2)).gradients(points)[0], 2))
        solution.value[far] += change
        # A maximum can be nearer to a limit than the chart reaches, as with an uncentred slope.
        is_found[far] = np.abs(change) < tol.BETTER
        ways = np.where(np.isnan(x), 2, np.sign(x) * np.isinf(x))
        for way in np.unique(ways[far], axis=0):
            face = Face((way * axes)[np.abs(way) == 1], axes[way == 2], np.ones(len(way)))
            solution.face[np.all(ways == way, axis=1)] = face
    others = Solution.unknown(chart.coordinates(position))
    assign(solution, ~is_found, subset(others, ~is_found))
    return solution


def _with_other_limits(problem: Problem, solution: Solution, n_level: Array | None) -> Solution:
    """The faces of searches that have also reached a limit such as separation, or else unknown."""
    if problem.density.is_bounded:
        # If the predictors tell every outcome, the random effects no longer matter.
        own, is_certain = chart_of(problem).own, solution.has_maximum & (solution.value > -CERTAIN)
        is_flat, axes = is_certain[:, None] & own, np.eye(len(own))[own]
        solution.x[is_flat], solution.diagnosis[is_flat] = np.nan, Diagnosis.FLAT
        solution.face[is_certain] = Face(axes[:0], axes, np.ones(len(own)))
    joined, is_held = Solution.unknown(solution.finite_x), solution.diagnosis != Diagnosis.REGULAR
    for held in np.unique(is_held[solution.has_maximum], axis=0):
        which = np.flatnonzero(solution.has_maximum & np.all(is_held == held, axis=1))
        some, part, is_over = subset(solution, which), problem.take(which), which >= 0
        value, noise = part.values(some.finite_x)
        ascent = Ascent(some.finite_x, value, noise, is_over, ~is_over, np.ones(len(which)))
        levels = None if n_level is None else n_level[which]
        found = find_faces(part.holding(held[None]), ascent, levels)
        found.x[:, held], found.diagnosis[:, held] = some.x[:, held], some.diagnosis[:, held]
        for i in np.flatnonzero(found.is_on_face & some.is_on_face):
            found.face[i] = found.face[i].joined(some.face[i])
        assign(joined, which[found.is_on_face], subset(found, found.is_on_face))
    return joined


def off_the_limits(problem: Problem, x: Array) -> Array:
    """A point near the maximum of a single problem, at which every coordinate has a slope."""
    chart, charted = chart_of(problem), in_chart(problem)
    position, errors = chart.position(x), np.linalg.norm(factor_in_chart(problem, x), axis=2)
    is_zero = chart.scales & (position[0] < tol.MISSED_TARGET * errors[0])
    lines, [height] = np.diag(errors[0])[None, is_zero], charted.values(position)[0]
    distance = find_crossing(charted, position, lines, np.array([height - _FALL_TO_START])).distance
    return chart.coordinates(position + np.fmin(distance, 1.0) @ lines[0])
