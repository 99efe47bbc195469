"""The one way in which any batch of data sets is fitted: by a closed form, and else by a solver."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from likelihoodlab.arrays import Array, assign, subset
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Care, Diagnosis, Problem, Solution, WarmStart
from likelihoodlab.solvers.diagnosing.spurious import best_genuine
from likelihoodlab.solvers.refitting.from_starts import local_maximum, solve_from
from likelihoodlab.solvers.searching.starts import scatter

_SCATTERED_STARTS = 8


@np.errstate(all="ignore")
def refit(
    batch: Likelihood,
    solve: Callable[[Likelihood, Array], Solution],
    *,
    held: Mapping[str, Array] | None = None,
    with_values: bool = True,
) -> Solution:
    """`solve` gets the data sets that no closed form settles, and their positions in the batch.

    `held` fixes parameters, with a value for each fit. A single data set then serves them all.
    """
    count = max([len(batch), *map(len, (held or {}).values())])
    known = batch.theory.closed_form(held)
    solution = known or Solution.unknown(np.zeros((count, batch.parameters.space.size)))
    if with_values and (which := np.flatnonzero(solution.has_maximum)).size:
        heights = batch.problem.take(which).values(solution.finite_x[which])
        solution.value[which], solution.noise[which] = heights
        # Only a held value can rightly make the data impossible.
        solution.diagnosis[np.isneginf(solution.value) & (held is None)] = Diagnosis.UNKNOWN
    if (rest := np.flatnonzero(solution.has(Diagnosis.UNKNOWN))).size:
        assign(solution, rest, solve(batch if len(rest) == count else batch.take(rest), rest))
    return solution


def nearest_maxima(
    batch: Likelihood, warm_start: WarmStart, x: Array | None = None, care: Care = Care.FULL
) -> Solution:
    """The maximum that `x` or the warm start leads to in each data set, with no diagnosis."""

    def solve(part: Likelihood, rest: Array) -> Solution:
        start = warm_start.x if x is None else warm_start.off_plateaus(x[None], 0 * rest[:1])
        part = replace(part, objective=part.objective.rough) if care == Care.ROUGH else part
        return warm_start.local_maximum(part.problem, start[0 * rest], 0 * rest, care=care)

    return refit(batch, solve)


def nearest_genuine_maximum(likelihood: Likelihood, x: Array) -> Solution:
    """The same with its diagnosis, for one data set."""
    return solve_from(likelihood.problem, x[None])


def highest_maxima(batch: Likelihood, warm_start: WarmStart, has_several: bool) -> Solution:
    """The best genuine maximum near the warm start or the model's own, with no diagnosis."""

    def solve(part: Likelihood, rest: Array) -> Solution:
        problem, centre = part.problem, warm_start.x[0 * rest]
        if (points := part.theory.local_maxima(None)) is not None:
            return _best_as_they_are(problem, points)
        if warm_start.is_smooth and not (has_several or problem.is_unbounded):
            return warm_start.local_maximum(problem, centre, 0 * rest)
        if (starts := part.theory.starts()) is None:
            others = [scatter(problem, centre, _SCATTERED_STARTS, [0])] if has_several else []
            starts = np.concatenate([centre[:, None], *others], axis=1)
        count, each, size = starts.shape
        found = local_maximum(problem.repeated(count, each), starts.reshape(-1, size))
        found.value[np.isinf(found.value)] = -np.inf
        heights = found.value.reshape(count, each)
        best = best_genuine(problem, found.x.reshape(starts.shape), heights, np.isfinite(heights))
        return subset(found, each * np.arange(count) + best)

    return refit(batch, solve)


def _best_as_they_are(problem: Problem, points: Array) -> Solution:
    """The best genuine one of `Theory.local_maxima`. They are close enough for a test."""
    is_sound = np.asarray(np.isfinite(points).all(axis=2))
    points = np.where(is_sound[:, :, None], points, points[:, -1:])
    heights = np.where(is_sound, problem.values_around(points)[0], -np.inf)
    best = np.arange(len(points)), best_genuine(problem, points, heights, np.isfinite(heights))
    return Solution.at(points[best], heights[best])
