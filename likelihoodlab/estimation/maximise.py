"""Choose how to maximise a likelihood: by a closed form, from known starts, or by a search."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelihoodlab.arguments import check_names
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.estimation.symmetry import on_coordinates, relabelled, turned
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers.integers import solve_mixed
from likelihoodlab.solvers.problem import Array, assign, join
from likelihoodlab.solvers.refit import solve_from
from likelihoodlab.solvers.search import Found, search
from likelihoodlab.solvers.solution import Fate, Solution
from likelihoodlab.streams import stream

# Rows times data sets that are solved together.
_ENTRIES_AT_ONCE = 2**18
# Of a batch, this many failures get the full search, which takes a good part of a second each.
_MOST_SEARCHES = 20


@np.errstate(all="ignore")
def maximise(likelihood: Likelihood, initvals: Mapping[Any, Any] | None, seed: int) -> Found:
    """The maximum for a single data set, with all the care that can be taken."""
    guesses = _guesses(likelihood, initvals)
    none = guesses[:0]
    solution = closed_form(likelihood)
    if not solution.has(Fate.UNKNOWN)[0]:
        return Found(solution, none, none)
    if (
        likelihood.has_one_maximum
        and (solution := solve_mixed(likelihood.problem, guesses[:1])).stands[0]
    ):
        return Found(solution, none, none)
    found = search(likelihood.problem, guesses, likelihood.hints(), seed)
    if found is None:
        raise _impossible(likelihood, guesses)
    found.solution.spike[found.solution.stands] |= likelihood.known_spike
    return found._replace(solution=_in_conventional_order(likelihood, found.solution))


@np.errstate(all="ignore")
def maximise_each(
    likelihood: Likelihood,
    fallback: Array | None = None,
    *,
    with_values: bool = True,
    seed: int = 0,
) -> Solution:
    """The maximum for each data set. Starts over (start, coordinate) may add to the model's own."""
    size = max(1, _ENTRIES_AT_ONCE // likelihood.rows.size)
    parts = (likelihood.take(slice(i, i + size)) for i in range(0, len(likelihood), size))
    solution = join([_maximise_some(part, fallback, with_values, seed) for part in parts])
    failed = np.flatnonzero(solution.has(Fate.UNKNOWN))
    startless = failed.size and fallback is None and likelihood.take([0]).starts() is None
    for i in failed if startless else failed[:_MOST_SEARCHES]:
        one = likelihood.take([i])
        found = search(one.problem, _guesses(one, None), one.hints(), seed)
        nothing = Solution.at(solution.x[[i]] * np.nan, np.array([np.nan]), Fate.NO_DATA)
        assign(solution, [i], nothing if found is None else found.solution)
    solution.spike[solution.stands] |= likelihood.known_spike
    return _in_conventional_order(likelihood, solution)


def _maximise_some(
    likelihood: Likelihood, fallback: Array | None, with_values: bool, seed: int
) -> Solution:
    solution = closed_form(likelihood, with_values=with_values)
    empty = likelihood.n_obs == 0
    solution.x[empty] = np.nan
    solution.value[empty] = np.nan
    solution.fate[empty] = Fate.NO_DATA
    solution.anchor[empty] = likelihood.default_start
    if (rest := np.flatnonzero(solution.has(Fate.UNKNOWN))).size:
        part = likelihood.take(rest)
        given = None if fallback is None else np.tile(fallback, (len(rest), 1, 1))
        starts = [some for some in (part.starts(), given) if some is not None]
        if starts:
            kept = starts[:1] if likelihood.has_one_maximum else starts
            assign(solution, rest, solve_from(part.problem, np.concatenate(kept, axis=1), seed))
    return solution


def closed_form(likelihood: Likelihood, *, with_values: bool = True) -> Solution:
    """What a family's shortcut gives. The rest is unknown."""
    solution = likelihood.shortcut()
    if solution is None:
        x = np.zeros((len(likelihood), likelihood.parameters.space.size))
        return Solution.at(x, np.full(len(x), -np.inf), Fate.UNKNOWN)
    if with_values and (known := np.flatnonzero(solution.stands)).size:
        solution.value[known] = likelihood.problem.take(known).values(solution.anchor[known])[0]
        solution.fate[np.isneginf(solution.value)] = Fate.UNKNOWN
    return solution


def _in_conventional_order(likelihood: Likelihood, solution: Solution) -> Solution:
    solution = turned(likelihood, solution, likelihood.turn_from + np.pi)
    if not likelihood.disorder(solution.anchor).any():
        return solution
    maps = [on_coordinates(likelihood, swap) for swap in likelihood.relabellings()]
    return relabelled(likelihood.problem, solution, maps, likelihood.disorder)


def _guesses(likelihood: Likelihood, initvals: Mapping[Any, Any] | None) -> Array:
    """The user's start, completed from the default, and then the defaults themselves."""
    space = likelihood.parameters.space
    starts = likelihood.starts()
    defaults = [likelihood.default_start, space.centre] if starts is None else list(starts[0])
    if initvals is not None:
        given = coordinates_of(likelihood, initvals, "initvals")
        inside = np.where(space.bounded, np.clip(given, -20, 20), given)
        defaults.insert(
            0, np.select([np.isnan(given), np.isinf(given)], [defaults[0], inside], given)
        )
    first = np.unique(defaults, axis=0, return_index=True)[1]
    return np.array(defaults)[np.sort(first)]


def coordinates_of(likelihood: Likelihood, values: Mapping[Any, Any], argument: str) -> Array:
    """A user's parameter values as coordinates, with NaN for those that are not given."""
    parameters = likelihood.parameters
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
        if not (whole and np.isfinite(wanted).all() and np.allclose(regained, wanted, rtol=1e-6)):
            raise ModelError(
                f"`{argument}[{name!r}]` is {value!r}, which the model does not allow. Give a "
                "value within the support of its prior."
            )
    return parameters.coordinates(named)


def _impossible(likelihood: Likelihood, guesses: Array) -> DataError:
    """Name the first row that no trial value of the parameters could produce."""
    space, problem = likelihood.parameters.space, likelihood.problem
    sizes = np.geomspace(0.1, 1e6, 256)[:, None] ** np.where(space.bounded, 0.2, 1.0)
    trials = guesses[0] + sizes * stream("trial points").normal(size=(256, space.size))
    trials = np.where(space.integer, np.clip(trials.round(), space.lower, space.upper), trials)
    possible = (np.isfinite(problem.rows(space.confine(trials))) | (likelihood.weights == 0)).any(0)
    for group in likelihood.rows.groups:
        if (bad := np.flatnonzero(~possible[group.rows])).size:
            name, position = group.names[0], group.positions[bad[0]]
            values = likelihood.observations().get(name)
            shown = f" ({values[0, position]:g})" if values is not None and values.ndim == 2 else ""
            return DataError(
                f"{len(bad)} of the {len(group.rows)} rows of {name!r} have no finite log density "
                f"at any parameter values that were tried, the first at position "
                f"{position}{shown}. Check for values outside the support and for missing "
                "covariates, or give `initvals`."
            )
    return DataError(
        "No parameter values were found under which all the data are possible together. Check the "
        "data against the model's support and constraints, or give `initvals` at which they are."
    )
