"""Maximise over integer coordinates, by profiling: the rest are refitted at each candidate."""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, join, subset
from likelihoodlab.solvers.diagnosing.verdict import solve
from likelihoodlab.solvers.optimising.feasibility import find_feasible
from likelihoodlab.solvers.optimising.local_ascent import ascend
from likelihoodlab.solvers.optimising.newton import Ascent
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.solution import Diagnosis, Solution

# Where a range has no end, the search stops after this many doublings.
_DOUBLINGS = 40
_FARTHEST = 2.0**_DOUBLINGS
# In a profile with several peaks, every gap beside a value this close to the best is searched.
_CLOSE = 12.0
_MOST_CANDIDATES, _MOST_CYCLES = 5000, 20
# A coordinate runs away with the integer if it moves by this share of its size while the integer
# grows by this factor.
_RUNAWAY_MOVE, _RUNAWAY_FACTOR = 0.3, 8.0
# The predicted gain at which a rough refit takes its last step.
_ROUGH_GAIN = 0.5
# A step of this many noise bounds in a profile is real.
_REAL_STEP = 1e4


class _Peak(NamedTuple):
    """The best point of an integer's profile."""

    x: Array
    diagnosis: Diagnosis
    # The ends of a flat run, or a nearer and a further point of a profile that rises without end.
    ends: tuple[Array, Array] | None = None


def solve_mixed(
    problem: Problem, x: Array, *, exhaustive: int = 200, iterations: int = 300
) -> Solution:
    """The maximum over all free coordinates. Ranges of up to `exhaustive` values are tried whole.

    Several integers are searched in turn (cyclic coordinate ascent), until none of them moves.
    """
    searched = np.flatnonzero(problem.space.integer & ~problem.held.all(axis=0))
    peaks = {}
    for _ in range(_MOST_CYCLES):
        before = x[:, searched]
        for j in searched.tolist():
            peaks[j] = [_peak(problem, j, one) for one in _profiles(problem, x, j, exhaustive)]
            x = np.array([peak.x for peak in peaks[j]])
        unsettled = np.any(before != x[:, searched], axis=1) & (len(searched) > 1)
        if not unsettled.any():
            break
    solution = solve(problem, x, iterations=iterations)
    solution.diagnosis[unsettled] = Diagnosis.UNKNOWN
    for j, some in peaks.items():
        for i, (_, diagnosis, ends) in enumerate(some):
            solution.diagnosis[i, j] = Diagnosis.most_severe(diagnosis, solution.diagnosis[i, j])
            if ends and diagnosis == Diagnosis.FLAT:
                solution.ends[i, :, j] = ends[0][j], ends[1][j]
            if ends and diagnosis == Diagnosis.RUNAWAY:
                near, far = ends
                moving = np.abs(far - near) > _RUNAWAY_MOVE * problem.space.magnitude(near)
                solution.x[i, moving] = np.sign(far - near)[moving] * np.inf
                solution.diagnosis[i, moving] = Diagnosis.RUNAWAY
    return solution


def _with_values(x: Array, j: int, values: Array | float) -> Array:
    """A copy of the point for each of the values of its coordinate `j`."""
    return np.where(np.arange(len(x)) == j, np.asarray(values)[..., None], x)


def _profiles(problem: Problem, x: Array, j: int, exhaustive: int) -> list[Ascent]:
    """For each problem, refits at enough values of coordinate `j` to hold the best, in order."""
    lower, upper = np.clip([problem.space.lower[j], problem.space.upper[j]], -_FARTHEST, _FARTHEST)
    starts = [
        _with_values(one, j, one[[j]] if held else _first_values(one[j], lower, upper, exhaustive))
        for one, held in zip(x, np.broadcast_to(problem.held[:, j], len(x)), strict=True)
    ]
    profiles: dict[int, Ascent] = {}
    while (counts := np.array([len(some) for some in starts])).any():
        owner = np.repeat(np.arange(len(x)), counts)
        part, points = problem.take(owner), np.concatenate(starts)
        # A batch starts from known estimates, and repairing its many candidates would be slow.
        if problem.free(len(x)).any() and len(x) == 1:
            points = find_feasible(part, points)
        is_scan = len(x) > 1 and upper - lower < exhaustive
        refits = _scanned(part, points, owner) if is_scan else ascend(part, points, iterations=100)
        for i in np.flatnonzero(counts).tolist():
            new = subset(refits, slice(*np.searchsorted(owner, [i, i + 1])))
            merged = join([profiles[i], new]) if i in profiles else new
            profiles[i] = subset(merged, np.argsort(merged.x[:, j]))
            starts[i] = _refinements(profiles[i], j)
    return [profiles[i] for i in range(len(x))]


def _scanned(problem: Problem, points: Array, owner: Array) -> Ascent:
    """Rough refits at every value, which are finished only where they are close to the best."""
    refits = ascend(problem, points, iterations=100, tolerance=_ROUGH_GAIN)
    best = np.full(owner[-1] + 1, -np.inf)
    np.maximum.at(best, owner, refits.lower_bound)
    if (close := np.flatnonzero(refits.lower_bound > best[owner] - _CLOSE)).size:
        assign(refits, close, ascend(problem.take(close), refits.x[close], iterations=100))
    return refits


def _first_values(current: float, lower: float, upper: float, exhaustive: int) -> Array:
    """The whole range if it is short. Else steps that double, and a grid if it has two ends."""
    if upper - lower < exhaustive:
        return np.arange(lower, upper + 1)
    steps = np.append(0.0, 2.0 ** np.arange(_DOUBLINGS + 1))
    values = [current - steps, current + steps, [lower, upper]]
    if upper - lower < _FARTHEST / 2:
        values.append(np.linspace(lower, upper, exhaustive // 8))
    return np.unique(np.clip(np.round(np.concatenate(values)), lower, upper))


def _refinements(profile: Ascent, j: int) -> Array:
    """Starts within each gap between tried values that might hide a better one."""
    height, gaps = profile.lower_bound, np.diff(profile.x[:, j])
    best, starts = np.argmax(height), [profile.x[:0]]
    if np.isinf(profile.value[best]) or len(height) > _MOST_CANDIDATES:
        return starts[0]
    away_from_best = np.where(np.arange(len(gaps)) < best, -1, 1) * np.diff(profile.value)
    noise = profile.noise[1:] + profile.noise[:-1]
    has_other_peaks = tol.is_higher(away_from_best, 0.0, noise, tol.SAME_HEIGHT).any()
    close = has_other_peaks & (height > height[best] - _CLOSE)
    close[best] = True
    # The two ends of a run of ties are wanted as well.
    tied = _ties(profile, best)
    wanted = (close[1:] | close[:-1]) & ~(tied[1:] & tied[:-1]) | (tied[1:] != tied[:-1])
    for i in np.flatnonzero(wanted & (gaps > 1)):
        values = np.unique(np.round(np.linspace(profile.x[i, j], profile.x[i + 1, j], 6)))[1:-1]
        starts.append(_with_values(profile.x[i + np.argmax(height[i : i + 2])], j, values))
    return np.concatenate(starts)


def _ties(profile: Ascent, best: int | np.integer) -> Array:
    """Which values cannot be shown to be lower than the best."""
    return profile.value + profile.noise >= profile.lower_bound[best] - tol.ROUNDING


def _peak(problem: Problem, j: int, profile: Ascent) -> _Peak:
    best = int(np.argmax(profile.lower_bound))
    x, values = profile.x[best], profile.x[:, j]
    if len(values) == 1 or np.isinf(profile.value[best]):
        return _Peak(x, Diagnosis.INTEGER)
    # The values from `first` to `last` tie with the best.
    lower = np.flatnonzero(~_ties(profile, best))
    first = lower[lower < best].max(initial=-1) + 1
    last = lower[lower > best].min(initial=len(values)) - 1
    # An exactly flat run ends in a real step. A run that only rounding has levelled does not.
    beside = profile.value[[i for i in (first - 1, last + 1) if 0 <= i < len(values)]]
    real_step = min(
        tol.DISTINCT, _REAL_STEP * (profile.noise[first : last + 1].max() + tol.ROUNDING)
    )
    is_flat = last > first and bool(np.all(profile.value[best] - beside > real_step))
    for end, index, bounds in ((last, -1, problem.space.upper), (first, 0, problem.space.lower)):
        if values[end] == values[index] and not is_flat:
            if np.isfinite(bounds[j]):
                return _Peak(profile.x[index], Diagnosis.BOUND)
            nearer = np.argmin(np.abs(values - values[best] / _RUNAWAY_FACTOR))
            return _Peak(x, Diagnosis.RUNAWAY, (profile.x[nearer], x))
    for near, far in ((first, last), (last, first)):
        if last > first and abs(values[far]) == _FARTHEST:
            endless = _with_values(x, j, np.sign(values[far]) * np.inf)
            return _Peak(profile.x[near], Diagnosis.FLAT, (profile.x[near], endless))
    if last > first:
        middle = _with_values(x, j, (values[first] + values[last]) // 2)
        diagnosis = Diagnosis.FLAT if is_flat else Diagnosis.INTEGER
        return _Peak(middle, diagnosis, (profile.x[first], profile.x[last]))
    return _Peak(x, Diagnosis.CONSTRAINT if np.isinf(beside).any() else Diagnosis.INTEGER)
