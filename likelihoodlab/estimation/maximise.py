"""Choose how to maximise a likelihood: by a closed form, from known starts, or by a search."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_names
from likelihoodlab.arrays import Array, assign, join, pieces
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.mixed_search import from_few_starts
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.estimation.refit import refit
from likelihoodlab.estimation.symmetry import on_coordinates, relabelled, with_angles_wrapped
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.linear.objective import LinearObjective
from likelihoodlab.likelihood.proving.linearity import has_linear_predictors
from likelihoodlab.likelihood.subsample import subsample
from likelihoodlab.models.adapters.bambi_starts import SampledValues
from likelihoodlab.solvers import Diagnosis, Solution
from likelihoodlab.solvers.optimising.feasibility import find_feasible
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.refitting.from_starts import solve_from
from likelihoodlab.solvers.searching.multistart import (
    STARTS_A_ROUND,
    Breadth,
    Found,
    among,
    best_ends,
    search,
    starts_a_round,
)
from likelihoodlab.solvers.searching.shortcuts import common_maximum, single_maximum
from likelihoodlab.streams import stream

# Rows times data sets that are solved together.
_ENTRIES_AT_ONCE = 2**18
# Of a batch, this many failures get the full search, which takes a good part of a second each.
_MOST_SEARCHES = 20
# The least and greatest distance from the first guess at which impossible data are tried.
_TRIAL_SIZES = (0.1, 1e6)
# A problem that affords fewer starts a round than the first is searched on a subsample. That gets
# at least the second number, and is too slow if it affords less than the third.
_FEW_STARTS, _LEAST_STARTS, _LEAST_AFFORDABLE = 12, 6, 0.5
_MOST_SAMPLED_ROWS, _ROWS_PER_PARAMETER = 10_000, 10
_PILOT_STEPS = 20
# So many maxima that tie with the best are finished too, because they may show a symmetry.
_MOST_TWINS = 3


@np.errstate(all="ignore")
def maximise(
    likelihood: Likelihood, initvals: Mapping[Any, Any] | None, seed: int, is_local: bool = False
) -> Found:
    """The maximum for a single data set. If it `is_local`, only the first start is climbed."""
    if initvals is not None:
        # A mistake in them is reported even if a closed form leaves them unused.
        coordinates_of(likelihood, initvals, "initvals")
    if (solution := _by_closed_form(likelihood)) is not None:
        return Found.only(solution)
    if not is_local and (found := _by_own_search(likelihood, initvals, seed)) is not None:
        return found._replace(solution=_in_conventional_form(likelihood, found.solution))
    guesses = _guesses(likelihood, initvals)
    if is_local:
        start = find_feasible(likelihood.problem, guesses[:1])
        if np.isinf(likelihood.problem.values(start)[0][0]):
            raise _impossible(likelihood, guesses)
        return Found.only(
            _in_conventional_form(likelihood, single_maximum(likelihood.problem, start))
        )
    if (solution := _without_search(likelihood, guesses)) is not None:
        return Found.only(_in_conventional_form(likelihood, solution))
    guesses = np.concatenate([guesses, *likelihood.theory.search_starts()])
    numbers = likelihood.observed.distinct_numbers()
    leads = _maxima_of_a_subsample(likelihood, guesses, numbers, seed)
    # A subsample has its latent variables at zero, so it only adds to the search of such a model.
    breadth = Breadth.LINES if likelihood.theory.may_have_faint_peaks else Breadth.LEADS
    breadth = Breadth.FULL if leads is None or likelihood.graph.latents else breadth
    if (
        isinstance(objective := likelihood.objective, MarginalObjective)
        and objective.is_approximate
    ):
        # Far from the estimate, scattered starts would climb the error of the approximation.
        breadth, leads = Breadth.LEADS, guesses[1:] if leads is None else leads
    elif isinstance(objective, LinearObjective) and (cheap := objective.with_few_nodes):
        # The wide search is made with few nodes, and only its best ends are finished with all.
        starts = guesses if leads is None else np.vstack([guesses, leads])
        problem = replace(likelihood, objective=cheap).problem
        ends = best_ends(problem, starts, numbers, seed, most_twins=_MOST_TWINS)
        breadth, leads = (breadth, leads) if ends is None else (Breadth.LEADS, ends)
    found = search(likelihood.problem, guesses, numbers, seed, leads=leads, breadth=breadth)
    if found is None:
        raise _impossible(likelihood, guesses)
    return found._replace(solution=_in_conventional_form(likelihood, found.solution))


def _by_own_search(
    likelihood: Likelihood, initvals: Mapping[Any, Any] | None, seed: int
) -> Found | None:
    """The best of the maxima that the model's own method finds, provided that it is regular."""
    if (points := likelihood.theory.local_maxima(seed)) is None:
        return None
    leads = points[0, :-1][np.isfinite(points[0, :-1]).all(axis=1)]
    leads = leads if initvals is None else np.vstack([_guesses(likelihood, initvals)[:1], leads])
    found = among(likelihood.problem, leads) if len(leads) else None
    return found if found and np.all(found.solution.diagnosis == Diagnosis.REGULAR) else None


def _maxima_of_a_subsample(
    likelihood: Likelihood, guesses: Array, numbers: Array, seed: int
) -> Array | None:
    """The best ones of some of the rows, if all of them together are too many to be searched."""
    size, graph = likelihood.parameters.space.size, likelihood.graph
    if starts_a_round(likelihood.objective.cost, size) >= _FEW_STARTS:
        return None
    count = min(int(starts_a_round(STARTS_A_ROUND, size)), _MOST_SAMPLED_ROWS)
    count = max(count, _ROWS_PER_PARAMETER * size)
    if count >= likelihood.objective.cost and starts_a_round(count, size) >= _LEAST_STARTS:
        return None
    # With its latent variables at zero, a generalised linear model has no second maximum to show.
    if starts_a_round(count, size) < _LEAST_AFFORDABLE or (
        graph.latents and has_linear_predictors(graph)
    ):
        return None
    # A rough fit tells which rows fit worst.
    pilot = subsample(likelihood, count).problem
    [x] = newton(pilot, guesses[:1], iterations=_PILOT_STEPS, tolerance=tol.SLIGHT).x
    problem = subsample(likelihood, count, x).problem
    return best_ends(problem, guesses, numbers, seed, least_starts=_LEAST_STARTS)


def _by_closed_form(likelihood: Likelihood) -> Solution | None:
    if (solution := likelihood.theory.closed_form()) is None:
        return None
    if solution.has_maximum[0]:
        solution.value[:] = likelihood.problem.values(solution.finite_x)[0]
    return None if solution.has(Diagnosis.UNKNOWN)[0] or solution.value[0] == -np.inf else solution


def _without_search(likelihood: Likelihood, guesses: Array) -> Solution | None:
    """The maximum, if theory or a few starts show that a search could add nothing."""
    theory, problem = likelihood.theory, likelihood.problem
    if isinstance(objective := likelihood.objective, LinearObjective):
        return from_few_starts(likelihood, objective, guesses[:1])
    if theory.has_one_maximum:
        solution = single_maximum(problem, guesses[:1])
    elif (checks := theory.check_starts()) is not None:
        solution = common_maximum(problem, _distinct(np.concatenate([guesses, checks])))
    else:
        return None
    return solution if theory.is_settled_by(solution) else None


@np.errstate(all="ignore")
def maximise_each(
    likelihood: Likelihood,
    fallback: Array | None = None,
    *,
    with_values: bool = True,
    seed: int = 0,
) -> Solution:
    """The maximum for each data set. Starts over (start, coordinate) may add to the model's own."""

    def from_starts(part: Likelihood, _: Array) -> Solution:
        solution = Solution.unknown(np.zeros((len(part), part.parameters.space.size)))
        if (used := np.flatnonzero(part.n_units)).size:
            part = part.take(used)
            given = None if fallback is None else np.tile(fallback, (len(used), 1, 1))
            if starts := [some for some in (part.theory.starts(), given) if some is not None]:
                kept = np.concatenate(starts[:1] if part.theory.has_one_maximum else starts, axis=1)
                assign(solution, used, solve_from(part.problem, kept, seed))
        return solution

    parts = map(likelihood.take, pieces(len(likelihood), likelihood.rows.size, _ENTRIES_AT_ONCE))
    solution = join([refit(part, from_starts, with_values=with_values) for part in parts])
    nothing = Solution.at(likelihood.theory.default_start[None], np.nan, Diagnosis.NO_DATA)
    nothing.x[:] = np.nan
    assign(solution, likelihood.n_units == 0, nothing)
    failed = np.flatnonzero(solution.has(Diagnosis.UNKNOWN))
    startless = failed.size and fallback is None and likelihood.take([0]).theory.starts() is None
    for i in failed if startless else failed[:_MOST_SEARCHES]:
        one = likelihood.take([i])
        found = search(one.problem, _guesses(one, None), one.observed.distinct_numbers(), seed)
        assign(solution, [i], nothing if found is None else found.solution)
    return _in_conventional_form(likelihood, solution)


def _in_conventional_form(likelihood: Likelihood, solution: Solution) -> Solution:
    """With known spikes recorded, angles in their usual turn and components in their order."""
    solution.spike[solution.has_maximum] |= likelihood.theory.known_spike
    is_interior = np.all(solution.diagnosis == Diagnosis.REGULAR, axis=1)
    solution.spike[is_interior] |= likelihood.theory.remote_spike
    solution = with_angles_wrapped(likelihood, solution, likelihood.theory.turn_from + np.pi)
    if not likelihood.theory.disorder(solution.finite_x).any():
        return solution
    maps = [on_coordinates(likelihood, swap) for swap in likelihood.theory.relabellings()]
    return relabelled(likelihood.problem, solution, maps, likelihood.theory.disorder)


def _guesses(likelihood: Likelihood, initvals: Mapping[Any, Any] | None) -> Array:
    """The user's start, completed from the default, and then the defaults themselves."""
    space = likelihood.parameters.space
    starts = likelihood.theory.starts()
    defaults = (
        [likelihood.theory.default_start, space.centre] if starts is None else list(starts[0])
    )
    if initvals is not None:
        given = coordinates_of(likelihood, initvals, "initvals")
        inside = np.where(space.bounded, np.clip(given, -20, 20), given)
        defaults.insert(
            0, np.select([np.isnan(given), np.isinf(given)], [defaults[0], inside], given)
        )
    return _distinct(np.array(defaults))


def _distinct(points: Array) -> Array:
    return points[np.sort(np.unique(points, axis=0, return_index=True)[1])]


def coordinates_of(likelihood: Likelihood, values: Mapping[Any, Any], argument: str) -> Array:
    """A user's parameter values as coordinates, with NaN for those that are not given."""
    parameters = likelihood.parameters
    values = values.reported if isinstance(values, SampledValues) else values
    if not isinstance(values, Mapping):
        raise ModelError(f"`{argument}` must map parameter names to values, not be {values!r}.")
    named = {getattr(key, "name", key): value for key, value in values.items()}
    check_names(argument, named, parameters.blocks)
    layout = Quantities.of(likelihood).layout
    named = {name: layout.aligned(name, value, argument) for name, value in named.items()}
    for name, value in named.items():
        block = parameters.blocks[name]
        try:
            wanted = np.broadcast_to(np.asarray(value, float), block.shape)
        except (TypeError, ValueError):
            raise ModelError(
                f"`{argument}[{name!r}]` must be numbers of shape {block.shape}, not {value!r}."
            ) from None
        regained = parameters.values(parameters.coordinates({name: wanted}))[name]
        whole = not block.integer or np.all(wanted == np.round(wanted))
        if not (
            whole and np.isfinite(wanted).all() and np.allclose(regained, wanted, rtol=tol.AS_TYPED)
        ):
            raise ModelError(
                f"`{argument}[{name!r}]` is {value!r}, which the model does not allow. Give a "
                "value within the support of its prior."
            )
    return parameters.coordinates(named)


def _impossible(likelihood: Likelihood, guesses: Array) -> DataError:
    """Name the first row that no trial value of the parameters could produce."""
    space, problem = likelihood.parameters.space, likelihood.problem
    sizes = np.geomspace(*_TRIAL_SIZES, 256)[:, None] ** np.where(space.bounded, 0.2, 1.0)
    trials = guesses[0] + sizes * stream("trial points").normal(size=(256, space.size))
    trials = np.where(space.integer, np.clip(trials.round(), space.lower, space.upper), trials)
    possible = (np.isfinite(problem.terms(space.confine(trials))) | (likelihood.weights == 0)).any(
        0
    )
    for group in likelihood.rows.groups:
        if (bad := np.flatnonzero(~possible[group.rows])).size:
            name, position = group.names[0], group.positions[bad[0]]
            values = likelihood.observed.arrays().get(name)
            shown = f" ({values[0, position]:g})" if values is not None and values.ndim == 2 else ""
            count = np.count_nonzero(likelihood.weights[0, group.rows])
            return DataError(
                f"{len(bad)} of the {count} rows of {name!r} have no finite log density "
                f"at any parameter values that were tried, the first at position "
                f"{position}{shown}. Check for values outside the support and for missing "
                "covariates, or give `initvals`."
            )
    return DataError(
        "No parameter values were found under which all the data are possible together. Check the "
        "data against the model's support and constraints, or give `initvals` at which they are."
    )
