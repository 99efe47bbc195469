"""A trust-region Newton method for a batch of problems in any units.

It follows Nocedal and Wright (2006), Numerical Optimization, chapter 4, with the diagonal scaling
of Moré (1978). The Hessian's eigenvalues are replaced by their sizes, so every step goes uphill.
"""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, decompose, diagonal_of, finite
from likelihoodlab.effort import record
from likelihoodlab.solvers.problem import Problem

# The loss, beyond the noise, that a last step may cause.
_HARMLESS_LOSS = 1e-15
# Step lengths tried together, as multiples of the trust radius. The long ones cross flat tails.
_LENGTHS = np.array([1.0, 2.0, 5.0, 0.35, 0.1, 0.01])
# The new radius, as a multiple of a step that was accepted and of a radius at which none was.
_GROWTH, _SHRINKAGE = 1.5, 1e-3
# The search has stalled once the radius is this share of Newton's step, or of a standard error.
_LEAST_RADIUS = 1e-7
# Newton's own step is taken without trying others if it gains this share of what was predicted.
_AS_PREDICTED = (0.7, 1.15)
# A coordinate's scale may fall by this factor in a step, and lags at most so far behind.
_SCALE_DECAY, _MOST_SCALE_LAG = 0.7, 1e3
# The least curvature for which the first radius is widened.
_FLATTEST = 1e-30
_LONGEST_BOUNDED_STEP = 10.0
# A search that needs this many steps is slow. If they gained next to nothing, it has converged.
_WINDOW = 40


class Ascent(NamedTuple):
    """Where each search ended."""

    x: Array
    value: Array
    # A bound on the numerical error of the value.
    noise: Array
    # No gain is left to predict.
    converged: Array
    # A gain was predicted that no step could deliver, as at a kink or a constraint.
    stalled: Array
    # The smallest curvature as a share of the largest.
    conditioning: Array

    @property
    def lower_bound(self) -> Array:
        """The value less its error. Points are compared by this, so that noise wins nothing."""
        return self.value - self.noise

    @property
    def is_unfinished(self) -> Array:
        """Whether the search only ran out of iterations."""
        return np.isfinite(self.value) & ~self.converged & ~self.stalled


class _Quadratic(NamedTuple):
    """The quadratic model of each problem, along the eigenvectors of its scaled Hessian."""

    slope: Array
    curvature: Array
    # The eigenvectors as moves of the coordinates, and which of them are in use.
    directions: Array
    real: Array

    @classmethod
    def of(cls, gradient: Array, hessian: Array, basis: Array, scale: Array) -> "_Quadratic":
        unit = np.where(scale > np.sqrt(tol.TINY), scale, 1.0)
        scaled = finite(-hessian / unit[:, :, None] / unit[:, None, :])
        values, vectors, real = decompose(scaled, np.any(basis != 0, axis=1))
        slope = np.einsum("bi,bik->bk", finite(gradient / unit), vectors)
        largest = np.maximum(np.abs(values).max(axis=1, keepdims=True), 1 / tol.LARGE)
        curvature = np.maximum(np.abs(values), tol.EIGENVALUE_FLOOR * largest)
        # A saddle may have no slope to follow, so each direction that curves upwards gets the
        # slope that it would have a short step away.
        least = np.where(values < -tol.SAME_VALUE * largest, tol.STEP * np.sqrt(curvature), 0.0)
        slope = np.copysign(np.maximum(np.abs(slope), least), slope)
        return cls(slope, curvature, basis @ (vectors / unit[:, :, None]), real)

    @property
    def gain(self) -> Array:
        return np.sum(self.slope**2 / self.curvature, axis=1) / 2

    @property
    def newton_length(self) -> Array:
        return np.linalg.norm(self.slope / self.curvature, axis=1)

    def moves(self, lengths: Array) -> Array:
        """The best move of each length, or Newton's step stretched to a longer one.

        The damping that gives each length comes from Newton's method on the secular equation
        (Moré and Sorensen 1983).
        """
        slope, curvature = self.slope[:, None, :], self.curvature[:, None, :]
        lengths = np.clip(lengths, tol.TINY, _LENGTHS.max() * self.newton_length[:, None])
        lengths = lengths[:, :, None]
        damping = np.maximum(np.max(np.abs(slope) / lengths - curvature, axis=2, keepdims=True), 0)
        for _ in range(4):
            step = slope / (curvature + damping)
            squared = np.sum(step**2, axis=2, keepdims=True)
            shrinking = np.sum(step**2 / (curvature + damping), axis=2, keepdims=True)
            change = finite((np.sqrt(squared) / lengths - 1) * squared / shrinking)
            damping = np.maximum(damping + change, 0.0)
        step = slope / (curvature + damping)
        step = finite(step * lengths / np.linalg.norm(step, axis=2, keepdims=True))
        return finite(step @ self.directions.mT)


def newton(
    problem: Problem,
    x: Array,
    basis: Array | None = None,
    *,
    iterations: int,
    tolerance: float = tol.CONVERGED,
    narrowest: float = 0.0,
) -> Ascent:
    """Ascend from `x` along the columns of `basis`, by default the free coordinates.

    A slow search is left unfinished if its conditioning is below `narrowest`.
    """
    count, space = len(x), problem.space
    x, basis = x.copy(), problem.axes(count) if basis is None else basis
    value, noise = problem.values(x)
    converged = np.isfinite(value) & ~basis.any(axis=(1, 2))
    stalled, conditioning = np.zeros(count, bool), np.ones(count)
    scale, radius, earlier = np.zeros(x.shape), np.full(count, np.nan), value.copy()
    longest = np.where(space.bounded, _LONGEST_BOUNDED_STEP, np.inf)
    live = np.flatnonzero(np.isfinite(value) & ~converged)
    for iteration in range(1, iterations + 1):
        if not live.size:
            break
        record("iterations", live.size)
        part = problem.take(live)
        gradient, hessian, products = part.derivatives(x[live], basis[live])
        defined = np.isfinite(gradient).all(axis=1)
        # Where a coordinate's curvature fades, a scale that fell with it would allow a leap onto
        # a plateau from which there is no slope back.
        now = finite(np.sqrt(np.fmax(np.abs(diagonal_of(hessian)), diagonal_of(products))))
        scale[live] = np.clip(_SCALE_DECAY * scale[live], now, _MOST_SCALE_LAG * now)
        model = _Quadratic.of(gradient, hessian, basis[live], scale[live])
        gain, full, largest = model.gain, model.newton_length, model.curvature.max(axis=1)
        conditioning[live] = np.where(model.real, model.curvature / largest[:, None], 1).min(axis=1)
        # The first radius is the distance over which a single unit's term changes appreciably.
        first = np.sqrt(problem.n_units) / np.clip(largest, _FLATTEST, 1.0)
        radius[live] = np.minimum(np.where(np.isnan(radius[live]), first, radius[live]), full)

        moves = np.clip(model.moves(radius[live, None] * _LENGTHS), -longest, longest)
        trials = space.confine(x[live, None] + moves)
        done = gain < tolerance + noise[live]
        heights, noises = _try_steps(part, trials, value[live], gain, radius[live] >= full, done)
        best = np.arange(len(live)), np.argmax(heights - noises, axis=1)
        improvement = (heights - noises)[best] - (value - noise)[live]
        # The last step gains less than can be measured, so it is taken unless it does harm.
        harmless = improvement >= -2 * noise[live] - _HARMLESS_LOSS
        accept = np.where(done, harmless & (noises[:, 0] <= 2 * noise[live]), improvement > 0)
        for state, found in ((x, trials), (value, heights), (noise, noises)):
            state[live[accept]] = found[best][accept]
        radius[live] *= np.where(accept, _GROWTH * _LENGTHS[best[1]], _SHRINKAGE)
        is_left = np.zeros(len(live), bool)
        if iteration % _WINDOW == 0:
            is_left = conditioning[live] < narrowest
            done |= (value[live] - earlier[live] < tol.NEGLIGIBLE) & ~is_left
            earlier = value.copy()
        stuck = ~done & (radius[live] < _LEAST_RADIUS * np.minimum(full, 1.0)) | ~defined
        converged[live], stalled[live] = done & defined, stuck
        live = live[~done & ~stuck & ~is_left]
    return Ascent(x, value, noise, converged, stalled, conditioning)


def _try_steps(
    problem: Problem, trials: Array, value: Array, gain: Array, is_newton: Array, is_last: Array
) -> tuple[Array, Array]:
    """The values and noise of the trials. Most are tried only if the first one disappoints."""
    heights, noises = np.full(trials.shape[:2], -np.inf), np.zeros(trials.shape[:2])
    heights[:, 0], noises[:, 0] = problem.values(trials[:, 0])
    ratio = (heights[:, 0] - value) / gain
    as_predicted = (
        is_newton & (ratio == np.clip(ratio, *_AS_PREDICTED)) & (noises[:, 0] < gain / 10)
    )
    if (rest := np.flatnonzero(~is_last & ~as_predicted)).size:
        heights[rest, 1:], noises[rest, 1:] = problem.take(rest).values_around(trials[rest, 1:])
    return heights, noises
