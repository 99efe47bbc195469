"""Hold a fit to the user's own model: when it is made, and whenever it is used."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.auditing.audit import OwnFunction, audit
from likelihoodlab.likelihood.auditing.reference import (
    InterpretedObjective,
    inputs_at,
    reference_of,
)
from likelihoodlab.likelihood.compiling.objective import CompiledObjective, Objective
from likelihoodlab.likelihood.graphs import holds_user_code
from likelihoodlab.likelihood.integrating.choice import compiled_objective
from likelihoodlab.likelihood.integrating.summation import SummedObjective
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.linear.objective import LinearObjective
from likelihoodlab.likelihood.numpy_code.user_code import collecting_user_code
from likelihoodlab.models.adapters.user_densities import callings, own_densities, wrapped_parts
from likelihoodlab.models.family import Family
from likelihoodlab.solvers import Solution

Arguments = ParamSpec("Arguments")


def fault_in(likelihood: Likelihood, solution: Solution) -> str | None:
    """What the audit of the first data set finds. Tests cover our own families, which need none."""
    model = likelihood.declared
    if isinstance(model, Family) and not any(wrapped_parts(model)):
        return None
    return audit(likelihood, solution, _own_function(likelihood))


def _own_function(likelihood: Likelihood) -> OwnFunction | None:
    is_in_numpy = likelihood.model is not None and callings(likelihood.model)
    return partial(own_densities, likelihood) if is_in_numpy else None


def refusal(fault: str) -> ModelError:
    return ModelError(
        "The fit failed its audit. Our evaluation of this model differs from the model's own, by "
        f"every route that we have: {fault}. Make sure that any function of yours gives the same "
        "result on each call, or write the unusual step of the model in another way."
    )


def more_general_kinds(objective: Objective) -> list[type[Objective]]:
    """JAX cannot differentiate a function in Python, so it has nothing to add for one."""
    if type(objective) is not Objective:
        return []
    calls_python = objective.has_forward_model or objective.has_row_function
    return [InterpretedObjective] if calls_python else [CompiledObjective, InterpretedObjective]


def routes_of_pymc_model(likelihood: Likelihood) -> Iterator[Likelihood]:
    """That of a PyMC model, and then the same by ever more general routes."""
    yield likelihood
    if isinstance(objective := likelihood.objective, LinearObjective | SummedObjective):
        yield replace(likelihood, objective=compiled_objective(objective))
    for kind in more_general_kinds(objective):
        yield replace(likelihood, objective=kind(objective.graph, objective.row_dim))


class _Witness(NamedTuple):
    """The log densities that the user's code gave at the estimate, when the fit was made."""

    likelihood: Likelihood
    x: Array
    densities: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, likelihood: Likelihood, x: Array) -> "_Witness":
        own = None if likelihood.graph.latents else _own_function(likelihood)
        if own and not np.isnan(found := own(x)).all():
            return cls(likelihood, x, found)
        latent = [one.example for one in likelihood.graph.latents]
        reference = reference_of(likelihood.objective, [array[0] for array in likelihood.data])
        return cls(likelihood, x, reference([*inputs_at(likelihood.parameters, x), *latent]))

    @property
    def holds(self) -> bool:
        try:
            now = self.of(self.likelihood, self.x).densities
        except Exception:
            # The same call worked when the fit was made.
            return False
        return np.allclose(now, self.densities, tol.SAME_VALUE, tol.SAME_VALUE, equal_nan=True)

    def __call__(self) -> None:
        if not self.holds:
            raise ModelError(
                "A function in this model no longer gives the values that it gave during the fit. "
                "Something that it reads has changed, which could not be copied, such as a file. "
                "Restore that, or fit the model again."
            )


def keeping_user_code(function: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """Give the fit that a function makes its own copy of any code of the user's."""

    @wraps(function)
    def keeping(*arguments: Arguments.args, **options: Arguments.kwargs) -> Any:
        with collecting_user_code() as codes:
            fit = function(*arguments, **options)
        witness = _witness_of(fit, bool(codes)) if isinstance(fit, Fit) else None
        for code in codes:
            code.freeze()
        if witness is None:
            return fit
        if not witness.holds:
            # The copy behaves otherwise, so the witness alone has to guard the fit.
            for code in codes:
                code.thaw()
            if not witness.holds:
                # The code keeps a state of its own, as a solver that starts warm does.
                return fit
        return replace(fit, likelihood=replace(fit.likelihood, require_unchanged=witness))

    return keeping


def _witness_of(fit: Fit, has_code: bool) -> _Witness | None:
    usable = np.flatnonzero(fit.solution.has_maximum)
    if not (usable.size and (has_code or holds_user_code(fit.likelihood.graph.densities))):
        return None
    return _Witness.of(fit.likelihood.take([usable[0]]), fit.solution.finite_x[usable[0]])
