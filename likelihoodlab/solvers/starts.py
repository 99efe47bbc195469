"""Starting points, found from the likelihood and the data alone."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.stats import norm, qmc

from likelihoodlab.solvers.curvature import whiten
from likelihoodlab.solvers.newton import newton
from likelihoodlab.solvers.problem import Array, Problem
from likelihoodlab.streams import stream

# Rows times coordinates up to which lines are searched in full detail.
_FULL_DETAIL = 1500


def _candidates(problem: Problem, x: Array, j: int, hints: Array, detail: int) -> Array:
    """Points that differ from `x` in one coordinate: every size, and values from the data."""
    one = problem.space.part([j])
    (lower,) = one.lower
    (upper,) = one.upper
    (current,) = one.natural(x[[j]])
    share = np.clip(_FULL_DETAIL / (problem.n_rows * len(x)), 0.2, 1.0)
    detail = int(detail * share)
    powers = np.logspace(-15, 15, int(60 * share) + 1)
    values = [powers, -powers, lower + powers, upper - powers, [0.0, current]]
    values.append(current * np.geomspace(0.25, 4, detail // 2))
    if hints.size:
        between = (hints[1:] + hints[:-1]) / 2
        values.append(hints[np.linspace(0, len(hints) - 1, detail).astype(int)])
        values.append(between[np.argsort(np.abs(between - current))[:detail]])
        values.append([hints[0] - np.ptp(hints) / 10, hints[-1] + np.ptp(hints) / 10])
    if np.isfinite(upper - lower):
        values.append(np.linspace(lower, upper, 4 * detail))
    natural = np.concatenate(values)
    column = one.coordinates(np.round(natural) if one.integer[0] else natural)
    column = np.unique(column[np.isfinite(column)])
    return np.where(np.arange(len(x)) == j, column[:, None], x)


def sweep(problem: Problem, x: Array, hints: Array, *, passes: int = 2) -> Array:
    """Move each coordinate in turn to its best candidate. This finds the units of the data."""
    space = problem.space
    movable = np.flatnonzero(~problem.held[0])
    # Scales come first, because nothing else can be judged at a scale that is far too small.
    order = movable[np.argsort(~space.bounded[movable], kind="stable")]
    for j in np.tile(order, passes):
        points = np.concatenate([x[None], _candidates(problem, x, j, hints, detail=16)])
        value, noise = problem.values(points)
        # Far out, cancellation can give any value, and a bound on its error that is no bound.
        credible = np.where(noise < 0.1 + 1e-6 * np.abs(value), value - noise, -np.inf)
        # Of the values that are nearly as good as the best, the nearest is off any plateau.
        good = credible >= credible.max() - 0.5
        x = points[np.argmin(np.where(good, np.abs(points[:, j] - x[j]), np.inf))]
    return x


def peaks(problem: Problem, x: Array, hints: Array, count: int) -> Array:
    """The highest other peaks along the lines through `x` in each coordinate."""
    found = []
    for j in np.flatnonzero(problem.free(1)[0]).tolist():
        points = _candidates(problem, x, j, hints, detail=128)
        value, noise = problem.values(points)
        credible = value - noise
        inner, slack = credible[1:-1], 1e-9 + 4 * noise[1:-1]
        is_peak = (inner > credible[:-2] + slack) & (inner >= credible[2:] - slack)
        others = 1 + np.flatnonzero(is_peak & (np.abs(points[1:-1, j] - x[j]) > 1e-9 * abs(x[j])))
        ranked = others[np.argsort(-credible[others], kind="stable")]
        found += [(rank, -credible[i], points[i]) for rank, i in enumerate(ranked)]
    found.sort(key=lambda entry: entry[:2])
    return np.reshape([point for *_, point in found[:count]], (-1, len(x)))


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
    refits = newton(problem.holding(held), swapped, iterations=25, tolerance=1e-8)
    return refits.x[refits.credible > height - 0.5]


def scatter(problem: Problem, x: Array, count: int, seed: Sequence[int]) -> Array:
    """Points around each of `x`, as far off as a single row would allow, over (problem, point)."""
    space = problem.space
    n_obs = np.asarray(problem.weights).sum(axis=1)[:, None, None]
    whitening = whiten(problem, x, outer=1.0)
    sequence = qmc.Halton(space.size, rng=stream("starts", seed)).random(count)
    draws = norm.ppf(sequence) * np.resize([1.0, 0.4, 1.0, 2.5], count)[:, None]
    alone = np.where(whitening.diagonal > 0, whitening.diagonal**-0.5, space.magnitude(x))
    # Half follow the correlations, and half ignore them so as to leave a ridge.
    joint, separate = draws @ whitening.root.mT, draws * alone[:, None, :]
    moves = np.sqrt(n_obs) * np.where((np.arange(count) // 4 % 2)[:, None], joint, separate)
    longest = np.where(space.bounded, 2.0, 3 * np.fmax(np.abs(x), np.sqrt(n_obs[:, 0]) * alone))
    moves = np.tanh(moves / longest[:, None, :]) * longest[:, None, :]
    # A coordinate with two bounds may have sunk onto one of them, so some start it afresh.
    afresh = space.has_lower & space.has_upper & (np.arange(count) % 3 == 2)[:, None]
    points = np.where(afresh, np.log(sequence / (1 - sequence)), x[:, None] + moves)
    return np.where(problem.free(len(x))[:, None, :], points, x[:, None])
