"""Newton's method in a trust region, for a batch of problems in any units."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.curvature import EIGENVALUE_FLOOR, decompose, diagonal_of, finite
from likelihoodlab.solvers.problem import Array, Problem

# Step lengths tried together, as multiples of the trust radius. The long ones cross flat tails.
_FAN = np.array([1.0, 2.0, 5.0, 0.35, 0.1, 0.01])
_LONGEST_BOUNDED_STEP = 10.0
TOLERANCE = 1e-14
# A search that gains no more than this in so many steps is creeping along a level, curved ridge.
_LEAST_PROGRESS, _WINDOW = 1e-7, 40


class Ascent(NamedTuple):
    x: Array
    value: Array
    noise: Array
    # No gain is left to predict, or else a predicted gain could not be had.
    converged: Array
    stalled: Array
    # The smallest curvature as a share of the largest.
    conditioning: Array

    @property
    def credible(self) -> Array:
        """The value less its rounding error, by which points are compared."""
        return self.value - self.noise


def newton(
    problem: Problem,
    x: Array,
    basis: Array | None = None,
    *,
    iterations: int,
    tolerance: float = TOLERANCE,
) -> Ascent:
    """Ascend from `x` along the columns of `basis`, by default the free coordinates."""
    count = len(x)
    x, space = x.copy(), problem.space
    basis = problem.axes(count) if basis is None else basis
    used = np.any(basis != 0, axis=1)
    value, noise = problem.values(x)
    converged = np.isfinite(value) & ~used.any(axis=1)
    stalled = np.zeros(count, bool)
    scale, radius = np.zeros(x.shape), np.full(count, np.nan)
    conditioning = np.ones(count)
    live = np.flatnonzero(np.isfinite(value) & ~converged)
    earlier = value.copy()
    for iteration in range(1, iterations + 1):
        if not live.size:
            break
        part = problem.take(live)
        gradient, hessian, outer = part.local(x[live], basis[live])
        defined = np.isfinite(gradient).all(axis=1)
        # A scale that shrinks slowly keeps a parameter from leaping onto a plateau.
        now = finite(np.sqrt(np.fmax(np.abs(diagonal_of(hessian)), diagonal_of(outer))))
        scale[live] = np.clip(0.7 * scale[live], now, 1e3 * now)
        unit = np.where(scale[live] > 1e-150, scale[live], 1.0)
        scaled = finite(-hessian / unit[:, :, None] / unit[:, None, :])
        curvature, vectors, real = decompose(scaled, used[live])
        slope = np.einsum("bi,bik->bk", finite(gradient / unit), vectors)
        steepest = np.maximum(np.abs(curvature).max(axis=1, keepdims=True), 1e-100)
        bend = np.maximum(np.abs(curvature), EIGENVALUE_FLOOR * steepest)
        conditioning[live] = np.where(real, bend / steepest, 1.0).min(axis=1)
        # At a saddle there may be no slope to follow, so lend one to the directions that rise.
        lent = np.where(curvature < -1e-9 * steepest, 1e-3 * np.sqrt(bend), 0.0)
        slope = np.copysign(np.maximum(np.abs(slope), lent), slope)
        gain = np.sum(slope**2 / bend, axis=1) / 2
        full = np.linalg.norm(slope / bend, axis=1)
        first = np.sqrt(problem.n_rows) / np.clip(steepest[:, 0], 1e-30, 1.0)
        radius[live] = np.minimum(np.where(np.isnan(radius[live]), first, radius[live]), full)

        steps = _steps(slope, bend, radius[live, None] * _FAN, full)
        moves = steps @ (basis[live] @ (vectors / unit[:, :, None])).mT
        longest = np.where(space.bounded, _LONGEST_BOUNDED_STEP, np.inf)
        trials = space.confine(x[live, None] + np.clip(finite(moves), -longest, longest))
        # The last step gains less than can be measured, and is taken on the derivatives' word.
        done = gain < tolerance + noise[live]
        heights = np.full(trials.shape[:2], -np.inf)
        noises = np.zeros(trials.shape[:2])
        heights[:, 0], noises[:, 0] = part.values(trials[:, 0])
        # Other lengths are tried only if Newton's own step did not do as predicted.
        ratio = (heights[:, 0] - value[live]) / gain
        as_predicted = (
            (radius[live] >= full) & (ratio > 0.7) & (ratio < 1.15) & (noises[:, 0] < 0.1 * gain)
        )
        if (rest := np.flatnonzero(~done & ~as_predicted)).size:
            heights[rest, 1:], noises[rest, 1:] = part.take(rest).values_around(trials[rest, 1:])
        best = np.argmax(heights - noises, axis=1)
        index = np.arange(len(live))
        improvement = (heights - noises)[index, best] - (value - noise)[live]
        harmless = (improvement >= -2 * noise[live] - 1e-15) & (noises[:, 0] <= 2 * noise[live])
        accept = np.where(done, harmless, improvement > 0)
        moved = live[accept]
        x[moved] = trials[index, best][accept]
        value[moved] = heights[index, best][accept]
        noise[moved] = noises[index, best][accept]
        radius[live] *= np.where(accept, 1.5 * _FAN[best], 1e-3)
        if iteration % _WINDOW == 0:
            done |= value[live] - earlier[live] < _LEAST_PROGRESS
            earlier = value.copy()
        stuck = ~done & (radius[live] < 1e-7 * np.minimum(full, 1.0)) | ~defined
        converged[live], stalled[live] = done & defined, stuck
        live = live[~done & ~stuck]
    return Ascent(x, value, noise, converged, stalled, conditioning)


def _steps(slope: Array, bend: Array, lengths: Array, full: Array) -> Array:
    """The best step of each length for the quadratic model, or Newton's step stretched to it."""
    slope, bend = slope[:, None, :], bend[:, None, :]
    lengths = np.maximum(np.minimum(lengths, _FAN.max() * full[:, None]), 1e-300)[:, :, None]
    damping = np.maximum(np.max(np.abs(slope) / lengths - bend, axis=2, keepdims=True), 0.0)
    for _ in range(4):
        step = slope / (bend + damping)
        squared = np.sum(step**2, axis=2, keepdims=True)
        shrinking = np.sum(step**2 / (bend + damping), axis=2, keepdims=True)
        change = finite((np.sqrt(squared) / lengths - 1) * squared / shrinking)
        damping = np.maximum(damping + change, 0.0)
    step = slope / (bend + damping)
    return finite(step * lengths / np.linalg.norm(step, axis=2, keepdims=True))
