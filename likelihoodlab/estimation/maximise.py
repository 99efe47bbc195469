"""Choose how to maximise a likelihood: by a closed form, from known starts, or by a search."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelihoodlab.arguments import check_names
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers.problem import Array, assign, subset
from likelihoodlab.solvers.refit import solve_from
from likelihoodlab.solvers.search import Found, search
from likelihoodlab.solvers.solution import Fate, Solution


@np.errstate(all="ignore")
def maximise(likelihood: Likelihood, initvals: Mapping[Any, Any] | None, seed: int) -> Found:
    """The maximum for a single data set, with all the care that can be taken."""
    guesses = _guesses(likelihood, initvals)
    none = guesses[:0]
    solution = closed_form(likelihood)
    if not solution.stands[0] and likelihood.has_one_maximum:
        solution = solve_from(likelihood.problem, guesses[None, :1])
    if solution.stands[0]:
        return Found(solution, none, none)
    found = search(likelihood.problem, guesses, likelihood.hints(), seed)
    if found is None:
        raise _impossible(likelihood, guesses)
    return found


@np.errstate(all="ignore")
def maximise_each(likelihood: Likelihood, starts: Array) -> Solution:
    """The maximum for each data set of a batch, from starts over (data set, start, coordinate)."""
    solution = closed_form(likelihood)
    if (rest := np.flatnonzero(~solution.stands)).size:
        assign(solution, rest, solve_from(likelihood.take(rest).problem, starts[rest]))
    return solution


def closed_form(likelihood: Likelihood, *, with_values: bool = True) -> Solution:
    """What a family's shortcut gives. The rest is unknown."""
    solution = likelihood.shortcut()
    if solution is None:
        x = np.tile(likelihood.default_start, (len(likelihood), 1))
        return Solution.at(x, np.full(len(x), -np.inf), Fate.UNKNOWN)
    if with_values and (known := np.flatnonzero(solution.stands)).size:
        part = subset(solution, known)
        value = likelihood.problem.take(known).values(part.anchor)[0]
        solution.value[known] = np.where(np.isnan(part.value), value, part.value)
        solution.fate[np.isinf(solution.value)] = Fate.UNKNOWN
    return solution


def _guesses(likelihood: Likelihood, initvals: Mapping[Any, Any] | None) -> Array:
    """The user's start, completed from the default, and then the defaults themselves."""
    space, starts = likelihood.parameters.space, likelihood.starts()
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
                f"`{argument}[{name!r}]` is {value!r}, which the model does not allow. Give a value "
                "within the support of its prior."
            )
    return parameters.coordinates(named)


def _impossible(likelihood: Likelihood, guesses: Array) -> DataError:
    """Name the first row that no trial value of the parameters could produce."""
    space, problem = likelihood.parameters.space, likelihood.problem
    sizes = np.geomspace(0.1, 1e6, 256)[:, None] ** np.where(space.bounded, 0.2, 1.0)
    trials = guesses[0] + sizes * np.random.default_rng(0).normal(size=(256, space.size))
    trials = np.where(space.integer, np.clip(trials.round(), space.lower, space.upper), trials)
    possible = (np.isfinite(problem.rows(space.confine(trials))) | (likelihood.weights == 0)).any(0)
    for group in likelihood.rows.groups:
        if 0 < (bad := np.flatnonzero(~possible[group.rows])).size:
            name, position = group.names[0], group.positions[bad[0]]
            values = likelihood.observations().get(name)
            shown = f" ({values[0, position]:g})" if values is not None and values.ndim == 2 else ""
            return DataError(
                f"{len(bad)} of the {len(group.rows)} rows of {name!r} have no finite log density "
                f"at any parameter values that were tried, the first at position {position}{shown}. "
                "Check for values outside the support and for missing covariates, or give `initvals`."
            )
    return DataError(
        "No parameter values were found under which all the data are possible together. Check the "
        "data against the model's support and constraints, or give `initvals` at which they are."
    )
