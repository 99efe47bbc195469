"""Search one problem for its highest maximum by the multistart method, from rough guesses."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, both_ways, finite, subset
from likelihoodlab.effort import record
from likelihoodlab.solvers.diagnosing.unbounded_edges import SPIKE_GAIN, peak_gain, profile_to_edges
from likelihoodlab.solvers.optimising.feasibility import find_feasible
from likelihoodlab.solvers.optimising.local_ascent import ascend
from likelihoodlab.solvers.optimising.newton import Ascent
from likelihoodlab.solvers.optimising.plateaus import drawn_in
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem
from likelihoodlab.solvers.searching.pool import Pool
from likelihoodlab.solvers.searching.shortcuts import by_gradients, if_regular
from likelihoodlab.solvers.searching.starts import (
    exchanges,
    integer_grid,
    narrow_components,
    peaks,
    scatter,
    sweep,
)
from likelihoodlab.solvers.solution import Diagnosis, Solution

# The cost of an evaluation, times squared parameters, that a round of starts may take.
_BUDGET = 2e7
# Beyond this cost of an evaluation, a search takes seconds, and is repeated only if it fails.
_DEAREST_SECOND_START = 2e6
STARTS_A_ROUND, _MOST_ROUNDS = 24, 8
# Rounds without a gain after which a likelihood with several maxima is left alone.
_PATIENCE = 2
# A resample could favour another maximum if its deficit is below this many standard deviations of
# that deficit (Vuong 1989, Econometrica 57, 307), or below this many units of log-likelihood.
_CLOSE_IN_DEVIATIONS, _CLOSE = 3.5, 5.0
_MOST_COMPARED, _MOST_OTHER_MAXIMA, _MOST_LISTED = 200, 4, 20
# In a large problem, a lead that is this far below the best one is not finished.
_FAR_BEHIND = 20.0
# With more parameters than this, a forward model is too slow to be tried at every order of
# magnitude. It climbs from a few starts, for so many steps from its own and from the others.
_MOST_SWEPT, _COSTLY_CLIMBS, _COSTLY_STEPS = 4, 3, (60, 6)


class Breadth(Enum):
    """What a search tries besides its guesses and the leads from a subsample."""

    LEADS = auto()
    # Lines through the best point, for a peak that is too faint to show in fewer rows.
    LINES = auto()
    # Scattered starts too.
    FULL = auto()


class Listed(NamedTuple):
    """End points of a search, one of each height, highest first."""

    x: Array
    value: Array
    is_spurious: Array


class Found(NamedTuple):
    solution: Solution
    # Other maxima, close enough in height that a resample could favour them.
    other_maxima: Array
    # Points that give every unit the same density as the estimate does, such as swapped labels.
    equivalents: Array
    # By how much the highest spurious maximum exceeds the estimate, or zero.
    passed_over: float = 0.0
    # Whether the problem was too large for any scattered starts.
    is_narrow: bool = False
    # The other points at which searches converged.
    listed: Listed | None = None

    @classmethod
    def only(cls, solution: Solution) -> "Found":
        return cls(solution, solution.x[:0], solution.x[:0])


def starts_a_round(cost: float, size: int) -> float:
    """How many the budget allows, for this cost of an evaluation and number of coordinates."""
    return _BUDGET / (cost * max(size, 4) ** 2)


@np.errstate(all="ignore")
def search(
    problem: Problem,
    guesses: Array,
    data_values: Array,
    seed: int,
    *,
    leads: Array | None = None,
    breadth: Breadth = Breadth.FULL,
) -> Found | None:
    """The best maximum, or None if the likelihood is zero everywhere that was tried.

    Of equal maxima, the one reached from the earliest guess is kept. `data_values` are sorted
    numbers from the data, which parameters such as locations may be near. `leads` are the maxima
    of a search on a subsample.
    """
    count = int(min(starts_a_round(problem.density.cost, problem.space.size), STARTS_A_ROUND))
    is_costly = problem.density.has_forward_model and problem.space.size > _MOST_SWEPT
    if is_costly and (found := _around_first_maximum(problem, guesses[:1], seed)) is not None:
        return found
    if (pool := _explored(problem, guesses, data_values, seed, count, leads, breadth)) is None:
        return None
    solution = _choose(problem, pool)
    if np.isposinf(solution.value[0]) and count >= 2 and breadth == Breadth.FULL:
        # Spikes draw in most starts, so the verdict that there is nothing else needs more of them.
        _add_rounds(problem, pool, data_values, count, seed, first_round=_MOST_ROUNDS)
        solution = _choose(problem, pool)
    found = _compare_maxima(problem, pool, solution)
    return found._replace(is_narrow=count < 2 and leads is None)


def _around_first_maximum(problem: Problem, guess: Array, seed: int) -> Found | None:
    """A short search for a costly model. None unless it finds one maximum, which is regular.

    A second maximum, or a better start, shows that the full search is needed.
    """
    pool = Pool(problem)
    pool.add(guess, iterations=_COSTLY_STEPS[0])
    if not pool.ascents.converged[0] or (solution := pool.best_solution()).diagnosis.any():
        return None
    record("searches", 1)
    starts = scatter(problem, solution.x, STARTS_A_ROUND, [seed])[0]
    best = np.argsort(-problem.values(starts)[0], kind="stable")[:_COSTLY_CLIMBS]
    pool.add(starts[best], iterations=_COSTLY_STEPS[1])
    gains = pool.ascents.value - solution.value
    if np.any((gains > tol.DISTINCT) | (pool.ascents.converged & (gains < -tol.DISTINCT))):
        return None
    return Found.only(solution)._replace(is_narrow=True)


@np.errstate(all="ignore")
def among(problem: Problem, leads: Array) -> Found | None:
    """The best maximum of those near some points, which another method has found."""
    record("searches", 1)
    pool, heights = Pool(problem), problem.values(leads)[0]
    if not np.isfinite(heights).any():
        return None
    if starts_a_round(problem.density.cost, problem.space.size) < 1:
        leads = leads[heights > heights.max() - _FAR_BEHIND]
        near = by_gradients(problem, leads) if len(leads) == 1 else None
        if near is not None and (solution := if_regular(problem, near)) is not None:
            return Found.only(solution)
    pool.add(leads, iterations=80)
    return _compare_maxima(problem, pool, _choose(problem, pool))


@np.errstate(all="ignore")
def best_ends(
    problem: Problem,
    guesses: Array,
    data_values: Array,
    seed: int,
    *,
    least_starts: int = 0,
    most_twins: int = 0,
) -> Array | None:
    """The highest points at which the same search ends, with no verdict on them."""
    allowed = starts_a_round(problem.density.cost, problem.space.size)
    count = int(np.clip(allowed, least_starts, STARTS_A_ROUND))
    pool = _explored(problem, guesses, data_values, seed, count, leads=None, breadth=Breadth.FULL)
    if pool is None:
        return None
    deficit = _CLOSE_IN_DEVIATIONS * np.sqrt(problem.total_weight[0])
    return np.vstack([pool.best_ends(1 + _MOST_OTHER_MAXIMA, deficit), pool.twins(most_twins)])


def _explored(
    problem: Problem,
    guesses: Array,
    data_values: Array,
    seed: int,
    count: int,
    leads: Array | None,
    breadth: Breadth,
) -> Pool | None:
    """The ends of searches from the guesses and leads, and from rounds of `count` other starts."""
    record("searches", 1)
    problem.density.kernels.prepare(guesses[:1], problem.weights, problem.data)
    pool = Pool(problem)
    pool.add(guesses[:1], iterations=500)
    if leads is not None:
        pool.add(leads, iterations=200)
    elif count < 2 and (
        problem.density.cost < _DEAREST_SECOND_START or not pool.ascents.converged.any()
    ):
        pool.add(guesses[1:], iterations=200)
    if (count >= 2 and breadth == Breadth.FULL) or not pool.ascents.converged.any():
        swept = [sweep(problem, guess, data_values) for guess in guesses[: 3 if count >= 8 else 1]]
        pool.add(np.concatenate([guesses[1:], swept]), iterations=200)
        pool.add(integer_grid(problem, pool.leader()[0]), iterations=30)
    if not pool.ascents.converged.any() and (infeasible := np.isinf(pool.ascents.value)).any():
        pool.add(find_feasible(problem, pool.ascents.x[infeasible]), iterations=200)
    if not np.isfinite(pool.ascents.value).any():
        return None
    if count >= 2 and breadth != Breadth.LEADS:
        if breadth == Breadth.FULL:
            _add_rounds(problem, pool, data_values, count, seed)
        else:
            pool.add(peaks(problem, pool.leader()[0], data_values, count // 2), iterations=80)
        if problem.is_unbounded or pool.has_several_maxima():
            pool.add(
                narrow_components(problem, pool.leader()[0], data_values, count), iterations=80
            )
        pool.add(exchanges(problem, *pool.leader(), 2 * count), iterations=80)
    return pool


def _add_rounds(
    problem: Problem, pool: Pool, data_values: Array, count: int, seed: int, first_round: int = 0
) -> None:
    """Add rounds of starts around the best point so far, until they stop finding better ones."""
    idle = 0
    for round_number in range(first_round, first_round + _MOST_ROUNDS):
        (leader, height), key = pool.leader(), (seed, round_number)
        around = scatter(problem, leader[None], count, key)[0]
        if round_number % 2:
            around[::2] = scatter(problem, pool.first_feasible()[None], count, key)[0, ::2]
        on_lines = peaks(problem, leader, data_values, count // 2)
        pool.add(np.concatenate([on_lines, around, pool.backed_off(count // 2)]), iterations=80)
        has_gained = abs(pool.leader()[1] - height) > tol.BETTER
        idle = 0 if has_gained and not pool.leader_may_climb_spike() else idle + 1
        if idle >= (_PATIENCE if pool.has_several_maxima() else 1):
            break


def _choose(problem: Problem, pool: Pool) -> Solution:
    """The highest maximum, or the highest genuine one if the likelihood proves to be unbounded."""
    if problem.is_unbounded:
        return pool.best_solution()
    genuine = _with_spikes(problem, pool, pool.best_solution())
    if not pool.skips_spurious or genuine.spike.any() or np.isposinf(genuine.value[0]):
        return genuine
    # No spike is in sight from here. Only one in sight of the highest maximum can disqualify that.
    pool.skips_spurious = False
    if not (highest := pool.best_solution()).value[0] > genuine.value[0] + tol.SAME_HEIGHT:
        return genuine
    highest = _with_spikes(problem, pool, highest)
    pool.skips_spurious = bool(highest.spike.any() and genuine.has_maximum[0])
    genuine.spike[:] = highest.spike
    return genuine if pool.skips_spurious else highest


def _with_spikes(problem: Problem, pool: Pool, solution: Solution) -> Solution:
    """Record where the likelihood is unbounded, and move to any better point on the way there."""
    if not solution.has_maximum[0]:
        return solution
    edges = profile_to_edges(problem, solution.finite_x[0], solution.value[0])
    if edges.height > solution.value[0] + tol.BETTER and not edges.spike.any():
        pool.add(edges.best[None], iterations=0)
        if (other := pool.best_solution()).has_maximum[0]:
            solution = other
    solution.spike[0] = edges.spike * (not problem.density.is_bounded)
    x, collapsed = solution.finite_x[0], subset(pool.ascents, pool.collapsed)
    if not edges.spike.any() and len(collapsed.x):
        # A collapsed search shows a spike if it beats the estimate, in total or by far on some
        # unit. The others are only places where the arithmetic gives out.
        gains = peak_gain(problem, x, collapsed.x) > SPIKE_GAIN
        for point in collapsed.x[gains | (collapsed.lower_bound > solution.value[0])][:1]:
            # It is put down to the bounded coordinate that moved furthest, or else to any that did.
            j = np.lexsort([np.abs(point - x), problem.space.bounded & (point != x)])[-1]
            solution.spike[0, j] = np.sign(point[j] - x[j])
    return solution


def _compare_maxima(problem: Problem, pool: Pool, solution: Solution) -> Found:
    """Sort the other end points into equivalent points, tied maxima and close lower maxima."""
    if not solution.has_maximum[0]:
        return Found.only(solution)
    spurious = pool.ascents.lower_bound[pool.spurious & pool.is_maximum]
    passed_over = float(np.max(spurious - solution.value[0], initial=0.0))
    finished = pool.ascents.converged | pool.is_maximum
    ascents = subset(pool.ascents, finished & ~pool.collapsed & ~pool.spurious)
    ascents = subset(ascents, np.argsort(-ascents.lower_bound, kind="stable")[:_MOST_COMPARED])
    weights, x = problem.weights[0], solution.finite_x[0]
    terms = problem.terms(np.concatenate([x[None], ascents.x]))
    deviation = np.sqrt(np.where(weights > 0, terms[1:] - terms[0], 0) ** 2 @ weights)
    deficit = solution.value[0] - ascents.value
    same = deviation < tol.SLIGHT + 10 * ascents.noise
    tied = ~same & (np.abs(deficit) < tol.NEGLIGIBLE / 10)
    if (
        tied.any()
        and not solution.has(Diagnosis.FLAT, Diagnosis.BETWEEN_KINKS, Diagnosis.RUNAWAY)[0]
    ):
        other, diagnosis = ascents.x[np.argmax(tied)], solution.diagnosis[0]
        differs = np.abs(other - x) > tol.SAME_POINT / 10 * problem.space.magnitude(x)
        diagnosis[differs] = Diagnosis.most_severe(diagnosis[differs], Diagnosis.TIED)
        solution.ends[0] = np.where(differs, [x, other], solution.ends[0])
    close = np.flatnonzero(~same & (deficit < np.maximum(_CLOSE_IN_DEVIATIONS * deviation, _CLOSE)))
    close = close[~_has_higher_neighbour(problem, subset(ascents, close), x)]
    distinct = close[np.diff(deficit[close], prepend=-np.inf) > tol.SAME_HEIGHT]
    others = _true_maxima(problem, subset(ascents, distinct), x)[:_MOST_OTHER_MAXIMA]
    # Where noise blurs the terms, any point would pass for an equivalent one.
    equivalents = ascents.x[same & (ascents.noise < tol.NOISY)]
    return Found(solution, others, equivalents, passed_over, listed=_listed(pool, solution))


def _listed(pool: Pool, solution: Solution) -> Listed:
    value = pool.ascents.value
    which = np.flatnonzero(pool.is_maximum & (np.abs(value - solution.value) > tol.DISTINCT))
    which = which[np.argsort(-value[which], kind="stable")]
    which = which[np.diff(-value[which], prepend=-np.inf) > tol.DISTINCT][:_MOST_LISTED]
    return Listed(pool.ascents.x[which], value[which], pool.spurious[which])


def _has_higher_neighbour(problem: Problem, ascents: Ascent, estimate: Array) -> Array:
    """Newton's method also stops on a branch with no slope, as for a shape that is exactly zero."""
    if not len(ascents.x):
        return np.zeros(0, bool)
    errors = finite(whiten(problem, estimate[None], outer=1.0).diagonal ** -0.5)
    steps = tol.STEP * np.minimum(errors, problem.space.magnitude(estimate))
    moves = both_ways(problem.axes(1) * steps[:, None])
    heights = np.subtract(*problem.values_around(ascents.x[:, None] + moves)).max(axis=1)
    return tol.is_higher(heights, ascents.value, ascents.noise, tol.NEGLIGIBLE)


def _true_maxima(problem: Problem, ascents: Ascent, estimate: Array) -> Array:
    """Those that are no plateau, on which a search rests although the way in rises."""
    x, inside = ascents.x.copy(), drawn_in(problem, ascents.x, estimate)
    is_kept = np.ones(len(x), bool)
    if (which := np.flatnonzero(np.any(inside != x, axis=1))).size:
        which = which[np.abs(problem.values(inside[which])[0] - ascents.value[which]) < tol.CLEAR]
    if which.size:
        again = ascend(problem, inside[which])
        gain = again.lower_bound - ascents.value[which]
        x[which] = np.where(gain[:, None] > -tol.SAME_HEIGHT, again.x, x[which])
        is_kept[which] = gain < tol.DISTINCT
    return x[is_kept]
