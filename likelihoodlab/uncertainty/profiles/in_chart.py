"""The ends of many profiles at once, in a model whose random effects are correlated.

Along a profile their covariance meets one singular form after another, which is an ordinary thing
in its chart. Each entry is drawn towards a target by a soft penalty. Where it comes to rest is a
point of its profile, and the pull there is the slope, so Newton's method gives the next target.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.differences import curvatures, slopes
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers import chart_of, damped_newton, in_chart

# In standard errors: the miss that costs half a unit of log-likelihood, and a last correction.
_SLACK, _LAST_STEP = 0.4, 3e-3
_MOST_ROUNDS = 12
# A round may take an entry this many times as far from the estimate as it was.
_MOST_GROWTH = 3.0
# A standard deviation cannot reach zero if Wald's limit takes less than this off its logarithm.
_LEAST_LOG_FALL = 0.4


@dataclass(frozen=True, eq=False)
class _Pull:
    """A `Penalty`. It holds a standard deviation by its square, which is smooth at zero."""

    fit: Fit
    entry: Array
    power: Array
    target: Array
    slack: Array

    def take(self, which: Array) -> Self:
        arrays = {
            name: getattr(self, name)[which] for name in ("entry", "power", "target", "slack")
        }
        return replace(self, **arrays)

    def entries(self, positions: Array) -> Array:
        """Over (task, point)."""
        x = chart_of(self.fit.problem).coordinates(positions)
        return self.fit.quantities.each_own(x, self.entry) ** self.power[:, None]

    def values(self, position: Array) -> Array:
        return -(((self.entries(position[:, None])[:, 0] - self.target) / self.slack) ** 2) / 2

    def derivatives(self, position: Array, basis: Array) -> tuple[Array, Array]:
        slack, moves = self.slack[:, None], tol.STEP * basis.mT
        miss = (self.entries(position[:, None]) - self.target[:, None]) / slack
        slope = slopes(self.entries, position, moves) / tol.STEP / slack
        curvature = curvatures(self.entries, position, moves) / tol.STEP**2 / slack[:, None]
        return -miss * slope, -slope[:, :, None] * slope[:, None] - miss[:, None] * curvature


@np.errstate(all="ignore")
def ends_in_chart(fit: Fit, entry: Array, root: Array) -> Array:
    """The value of each entry of one series at its signed root deviance, or else NaN."""
    chart, coordinate = chart_of(fit.problem), fit.quantities.coordinate[entry]
    power, side = np.where(chart.scales[coordinate] & (coordinate >= 0), 2.0, 1.0), np.sign(root)
    factor = np.repeat(fit.warm_start.factor_in_chart, len(root), axis=0)
    position = np.repeat(chart.position(fit.warm_start.x), len(root), axis=0)
    pull = _Pull(fit, entry, power, 0 * root, 0 * root)
    error = np.linalg.norm(slopes(pull.entries, position, tol.STEP * factor.mT), axis=1) / tol.STEP
    estimate = np.where(np.isnan(fit.values[0, entry]), 0.0, fit.values[0, entry]) ** power
    limit = np.where(side < 0, *fit.limits[entry].T) ** power
    # A correlation near one has a small error, and may yet range widely.
    error = np.fmax(error, finite(np.ptp(fit.limits[entry], axis=1)) / 10)
    pull = replace(pull, target=estimate + root * error * (1 + _SLACK**2), slack=_SLACK * error)
    found = np.where(estimate == limit, limit, np.nan)
    live = np.flatnonzero(np.isnan(found) & np.isfinite(pull.target))
    was_close = np.zeros(len(root), bool)
    for done in range(_MOST_ROUNDS):
        if not live.size:
            break
        own, goal = pull.take(live), np.abs(root[live])
        problem = in_chart(fit.problem).adding(own)
        climb = damped_newton(problem, position[live], factor[live], is_rough=not done)
        position[live], value = climb.x, own.entries(climb.x[:, None])[:, 0]
        fall = fit.solution.value - climb.value + own.values(climb.x)
        reached, force = np.sqrt(2 * fall.clip(0)), (own.target - value) / own.slack**2
        step, way = (goal - reached) * reached / np.abs(force), side[live]
        gone = np.maximum(way * (value - estimate[live]), 0.0)
        is_close = (np.abs(goal - reached) < _LAST_STEP) & (way * force * gone > 0)
        # The differences of the penalty can keep Newton's method from its last digits.
        is_met, was_close[live] = is_close & (climb.converged | was_close[live]), is_close
        is_at_limit = (reached < goal) & (np.abs(value - limit[live]) < tol.STEP * error[live])
        found[live] = np.select([is_met, is_at_limit], [value + way * step, limit[live]], np.nan)
        longest = _MOST_GROWTH * np.maximum(gone, error[live])
        distance = np.where(reached > tol.SLIGHT, gone + step, longest).clip(
            gone / _MOST_GROWTH, longest
        )
        # The slope of a profile is about in proportion to its root deviance.
        slope = np.where(
            reached > tol.SLIGHT, np.abs(force) * np.fmin(goal / reached, _MOST_GROWTH), 0.0
        )
        pull.target[live] = estimate[live] + way * (distance + slope * own.slack**2)
        live = live[~(is_met | is_at_limit) & (fall > -tol.BETTER)]
    return np.clip(found ** (1 / power), *fit.limits[entry].T)


@np.errstate(all="ignore")
def ends_of_free_correlations(fit: Fit, roots: Array) -> Array:
    """Those that are -1 or 1 because a standard deviation can be zero, and else NaN.

    An effect with next to no variance can have any correlation at no cost. Arrays are over
    (entry, end).
    """
    quantities, slices = fit.quantities, fit.likelihood.parameters.slices
    starts = np.array([slices[k].start if k in slices else 0 for k in quantities.variables])
    own = np.where(quantities.is_parameter, starts + quantities.positions, 0)
    pairs = chart_of(fit.problem).scales_of[own.clip(max=fit.n_parameters - 1)]
    is_wanted = (quantities.is_parameter & (pairs[:, 0] >= 0))[:, None] & np.isfinite(roots)
    is_wanted &= np.sign(roots) == [-1, 1]
    root = np.abs(roots[is_wanted]).min(initial=np.inf)
    scales = np.unique(pairs[is_wanted.any(axis=1)])
    errors = np.linalg.norm(fit.warm_start.factor[0, scales], axis=1)
    is_zero = np.isneginf(fit.solution.x[0, scales])
    if (doubtful := np.flatnonzero(~is_zero & (root * errors > _LEAST_LOG_FALL))).size:
        whole = fit.select(slices)
        entry = np.argmax(whole.quantities.coordinate == scales[doubtful, None], axis=1)
        is_zero[doubtful] = ends_in_chart(whole, entry, np.full(len(entry), -root)) == 0
    is_free = is_wanted & np.isin(pairs, scales[is_zero]).any(axis=1, keepdims=True)
    return np.where(is_free, np.sign(roots), np.nan)
