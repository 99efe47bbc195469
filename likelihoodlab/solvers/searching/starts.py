"""Starting points, found from the likelihood and the data alone."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.sampling_distributions import normal_ppf
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.streams import latin_hypercube, stream

# Units times coordinates up to which lines are searched in full detail.
_FULL_DETAIL = 1500
# A density that cannot be traced is taken to cost this many times as much as one that can.
_UNTRACED_COST = 3
# The most points of a grid over integers, and the most units times points.
_GRID_POINTS, _GRID_BUDGET = 5000, 2e6
# The loss within one standard error of a maximum. Points this close in height are as good a start.
_AS_GOOD = 0.5
# A narrow component starts with its log scale lower by one of these, and with a share of 5%.
_NARROWING, _SMALL_SHARE = (2.5, 4.5), (-3.0, 3.0)
# Scattered starts take turns at these multiples of the standard error from a single unit. None
# moves a bounded coordinate by more than the first limit, or another by the second times its size.
_SCATTER_WIDTHS, _SCATTER_LIMITS = (1.0, 0.4, 1.0, 2.5), (2.0, 3.0)


def _candidates(problem: Problem, x: Array, j: int, data_values: Array, detail: int) -> Array:
    """Points that differ from `x` in one coordinate: every size, and values from the data."""
    one = problem.space.part([j])
    lower, upper, current = one.lower[0], one.upper[0], one.natural(x[[j]])[0]
    cost = problem.density.cost * (_UNTRACED_COST if problem.is_differenced else 1)
    share = np.clip(_FULL_DETAIL / (cost * len(x)), 0.2, 1.0)
    detail = int(detail * share)
    powers = np.logspace(-15, 15, int(60 * share) + 1)
    values = [powers, -powers, lower + powers, upper - powers, [0.0, current]]
    values.append(current * np.geomspace(0.25, 4, detail // 2))
    if data_values.size:
        between = (data_values[1:] + data_values[:-1]) / 2
        values.append(data_values[np.linspace(0, len(data_values) - 1, detail).astype(int)])
        values.append(between[np.argsort(np.abs(between - current))[:detail]])
        values.append(data_values[[0, -1]] + np.array([-1, 1]) * np.ptp(data_values) / 10)
    if np.isfinite(upper - lower):
        values.append(np.linspace(lower, upper, 4 * detail))
    natural = np.concatenate(values)
    column = one.coordinates(np.round(natural) if one.integer[0] else natural)
    column = np.unique(column[np.isfinite(column)])
    return np.where(np.arange(len(x)) == j, column[:, None], x)


def sweep(problem: Problem, x: Array, data_values: Array, *, passes: int = 2) -> Array:
    """Coordinate search over all orders of magnitude, which finds the units of the data."""
    space = problem.space
    movable = np.flatnonzero(~problem.held[0])
    # Scales come first, because nothing else can be judged at a scale that is far too small.
    order = movable[np.argsort(~space.bounded[movable], kind="stable")]
    for j in np.tile(order, passes):
        points = np.concatenate([x[None], _candidates(problem, x, j, data_values, detail=16)])
        value, noise = problem.values(points)
        # Far out, cancellation can give any value, and a bound on its error that is no bound.
        usable = noise < tol.SWAMPED + tol.CLEAN * np.abs(value)
        lower_bound = np.where(usable, value - noise, -np.inf)
        # Of the values that are nearly as good as the best, the nearest is off any plateau.
        good = lower_bound >= lower_bound.max() - _AS_GOOD
        x = points[np.argmin(np.where(good, np.abs(points[:, j] - x[j]), np.inf))]
    return x


def peaks(problem: Problem, x: Array, data_values: Array, count: int) -> Array:
    """The highest other peaks along the lines through `x` in each coordinate."""
    found = []
    for j in np.flatnonzero(problem.free(1)[0]).tolist():
        points = _candidates(problem, x, j, data_values, detail=128)
        value, noise = problem.values(points)
        lower_bound = value - noise
        inner, slack = lower_bound[1:-1], 10 * tol.LEVEL + tol.SAFETY * noise[1:-1]
        is_peak = (inner > lower_bound[:-2] + slack) & (inner >= lower_bound[2:] - slack)
        is_other = np.abs(points[1:-1, j] - x[j]) > tol.SAME_VALUE * abs(x[j])
        others = 1 + np.flatnonzero(is_peak & is_other)
        ranked = others[np.argsort(-lower_bound[others], kind="stable")]
        found += [(rank, -lower_bound[i], points[i]) for rank, i in enumerate(ranked)]
    found.sort(key=lambda entry: entry[:2])
    return np.reshape([point for *_, point in found[:count]], (-1, len(x)))


def narrow_components(problem: Problem, x: Array, data_values: Array, count: int) -> Array:
    """Starts at which a small share of the density is narrow, and lies where the data are dense.

    A line on a broad background has a basin too small for scattered starts to hit. So each scale is
    shrunk and each share made small, the rest are refitted, and lines from there are scanned.
    """
    space, free = problem.space, problem.free(1)[0]
    is_share = space.has_lower & space.has_upper & free
    scales, shares = np.flatnonzero(space.bounded & ~is_share & free), np.flatnonzero(is_share)
    changes = list(product(scales, _NARROWING, shares, _SMALL_SHARE))
    if problem.density.is_bounded or not 0 < len(changes) <= 2 * count:
        return x[None][:0]
    points, held = np.tile(x, (len(changes), 1)), np.zeros((len(changes), space.size), bool)
    for k, (scale, depth, share, logit) in enumerate(changes):
        points[k, [scale, share]], held[k, [scale, share]] = (x[scale] - depth, logit), True
    refits = newton(problem.holding(held), points, iterations=6, tolerance=tol.SLIGHT)
    best = refits.x[np.argsort(-refits.lower_bound, kind="stable")[: count // 4]]
    scanned = problem.holding(space.bounded[None])
    return np.concatenate([best, *(peaks(scanned, one, data_values, 2) for one in best)])


def exchanges(problem: Problem, x: Array, height: float, count: int) -> Array:
    """Points as high as `x` at which two like coordinates have swapped, and the rest are refitted.

    Two rates of a compartment model can swap in this way, and scattered starts often miss that.
    """
    space = problem.space
    pairs = [
        (i, j)
        for i, j in combinations(np.flatnonzero(problem.free(1)[0]), 2)
        if (space.lower[i], space.upper[i]) == (space.lower[j], space.upper[j])
    ]
    if not 0 < len(pairs) <= count:
        return x[None][:0]
    swapped, held = np.tile(x, (len(pairs), 1)), np.zeros((len(pairs), space.size), bool)
    for k, (i, j) in enumerate(pairs):
        swapped[k, [i, j]], held[k, [i, j]] = x[[j, i]], True
    tolerance = tol.BETTER if problem.is_differenced else tol.NEGLIGIBLE / 10
    refits = newton(problem.rough.holding(held), swapped, iterations=25, tolerance=tolerance)
    return refits.x[refits.lower_bound > height - _AS_GOOD]


def integer_grid(problem: Problem, x: Array) -> Array:
    """Every combination of several integers, or a lattice of them, to start their search from."""
    space = problem.space
    which = np.flatnonzero(
        space.integer & ~problem.held[0] & np.isfinite(space.upper - space.lower)
    )
    each = int(min(_GRID_POINTS, _GRID_BUDGET / problem.n_units) ** (1 / max(len(which), 1)))
    if len(which) < 2 or each < 2:
        return x[None][:0]
    axes = [np.unique(np.linspace(space.lower[j], space.upper[j], each).round()) for j in which]
    combined = list(product(*axes))
    points = np.tile(x, (len(combined), 1))
    points[:, which] = combined
    return points


def scatter(problem: Problem, x: Array, count: int, seed: Sequence[int]) -> Array:
    """A Latin hypercube around each of `x`, over (problem, point, coordinate).

    It is as wide as the uncertainty from a single unit would be.
    """
    space = problem.space
    n_obs = problem.total_weight[:, None, None]
    whitening = whiten(problem, x, outer=1.0)
    sequence = latin_hypercube(stream("starts", seed), space.size, count).T
    draws = normal_ppf(sequence) * np.resize(_SCATTER_WIDTHS, count)[:, None]
    alone = np.where(whitening.diagonal > 0, whitening.diagonal**-0.5, space.magnitude(x))
    # Half follow the correlations, and half ignore them so as to leave a ridge.
    joint, separate = draws @ whitening.factor.mT, draws * alone[:, None, :]
    moves = np.sqrt(n_obs) * np.where((np.arange(count) // 4 % 2)[:, None], joint, separate)
    size = np.fmax(np.abs(x), np.sqrt(n_obs[:, 0]) * alone)
    longest = np.where(space.bounded, _SCATTER_LIMITS[0], _SCATTER_LIMITS[1] * size)
    moves = np.tanh(moves / longest[:, None, :]) * longest[:, None, :]
    # A coordinate with two bounds may have sunk onto one of them, so some start it afresh.
    afresh = space.has_lower & space.has_upper & (np.arange(count) % 3 == 2)[:, None]
    points = np.where(afresh, np.log(sequence / (1 - sequence)), x[:, None] + moves)
    return np.where(problem.free(len(x))[:, None, :], points, x[:, None])
