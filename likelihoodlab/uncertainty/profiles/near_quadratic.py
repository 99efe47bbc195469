"""Points of the profiles of many parameters at once, where these stay close to their quadratics.

Each starts where the quadratic puts it, and is corrected by the chord method: Newton's method with
the Hessian at the estimate. That needs only gradients, and in a large sample only one of them.
"""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers import quick_refit

_MOST_STEPS = 8
# The share by which the curvature may differ from that at the estimate.
_MOST_CHANGE = 0.5
# The longest move of another bounded coordinate. One with a large error could otherwise reach its
# plateau in what seems a short step, and have no slope there.
_LONGEST_MOVE = 0.5
# The error that is allowed in a deviance, as a share of it. Beyond the third number a p-value is
# zero in floating point, so the second share is enough.
_DEVIANCE_ERROR, _ROUGH_ERROR, UNDERFLOW = 2e-7, 0.02, 1600.0
# No refit is made beyond the point at which the quadratic gives this multiple of that deviance.
_FAR_ENOUGH = 2.0


def has_one_regular_maximum(fit: Fit) -> bool:
    is_single = len(fit.solution.x) == 1 and not len(fit.other_maxima)
    return is_single and not fit.problem.is_unbounded and bool(fit.is_regular[0])


@np.errstate(all="ignore")
def ends_near_wald(fit: Fit, coordinates: Array, roots: Array) -> Array:
    """The restricted maxima at these signed root deviances, or NaN where the profile strays."""
    [centre], [factor] = fit.solution.finite_x, fit.warm_start.factor
    rises = factor[coordinates] / np.linalg.norm(factor[coordinates], axis=1, keepdims=True)
    # In whitened coordinates the quadratic has a gradient of minus the point itself.
    points, found = roots[:, None] * rises, np.zeros(len(roots), bool)
    live = np.flatnonzero(roots)
    for _ in range(_MOST_STEPS):
        if not live.size:
            break
        point, rise, root = points[live], rises[live], roots[live]
        value, gradient = fit.problem.gradients(centre + point @ factor.T)
        gradient = gradient @ factor
        slope, distance = np.vecdot(gradient, rise), np.vecdot(point, rise)
        across = gradient - slope[:, None] * rise
        gain = np.vecdot(across, across) / 2
        reached = np.sqrt(2 * (fit.solution.value - value - gain))
        along = (reached - np.abs(root)) * reached / slope
        # The other coordinates leave their straight line with the square of the distance.
        bend = point + across - distance[:, None] * rise
        points[live] += across + along[:, None] * (rise + 2 * bend / distance[:, None])
        change = 2 * np.linalg.norm(gradient + point, axis=1) / np.linalg.norm(point, axis=1)
        is_near = change < _MOST_CHANGE
        found[live] = is_near & (change * (gain + along**2) / np.abs(root) < tol.PROFILE_END)
        live = live[is_near & ~found[live]]
    moves, is_own = points @ factor.T, np.eye(len(centre), dtype=bool)[coordinates]
    found &= np.all(np.abs(moves) * (fit.problem.space.bounded & ~is_own) < _LONGEST_MOVE, axis=1)
    return np.where(found[:, None], centre + moves, np.nan)


def share_of_the_way(wald_deviances: Array) -> Array:
    """How far to go towards a null value.

    A profile only falls on the way, so a point at which the p-value underflows is far enough.
    """
    return np.sqrt(np.fmin(_FAR_ENOUGH * UNDERFLOW / wald_deviances, 1.0))


@np.errstate(all="ignore")
def deviances_at_zero(fit: Fit, coordinates: Array) -> Array:
    """Those for each of these coordinates held at zero, or NaN where a quick refit is in doubt.

    The refits start far from the estimate, so the likelihood must have a single maximum.
    """
    [centre], [factor], first = fit.solution.finite_x, fit.warm_start.factor, np.zeros(1, int)
    variances = np.sum(factor[coordinates] ** 2, axis=1)
    held = np.eye(len(centre), dtype=bool)[coordinates]
    factors = np.concatenate([fit.warm_start.factor_given(first, [j]) for j in coordinates])
    by_wald = centre[coordinates] ** 2 / variances
    is_rough = by_wald > (1 + 10 * _ROUGH_ERROR) * UNDERFLOW
    shares = share_of_the_way(by_wald)
    moves = (shares * centre[coordinates] / variances)[:, None] * (factor[coordinates] @ factor.T)
    starts = np.where(held & (shares[:, None] == 1), 0.0, centre - moves)
    by_wald = by_wald * shares**2
    steps = np.sqrt(np.where(is_rough, _ROUGH_ERROR, _DEVIANCE_ERROR) * np.maximum(by_wald, 1))
    found = quick_refit(fit.problem.holding(held), starts, factors, last_step=steps)
    deviances = 2 * (fit.solution.value - found.value)
    is_found = found.has_maximum & (deviances > np.where(is_rough, UNDERFLOW, -tol.DISTINCT))
    return np.where(is_found, np.maximum(deviances, 0), np.nan)
