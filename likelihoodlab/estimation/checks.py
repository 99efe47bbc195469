"""Checks that a public function was given the right kind of result."""

from typing import Any

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.lazy import Lazy


def require(result: Any, kinds: Any, action: str) -> None:
    if isinstance(result, Lazy):
        raise ModelError(f"{action} cannot be lazy. Select some series and fit `data.compute()`.")
    if not isinstance(result, kinds):
        wanted = " or ".join(kind.__name__ for kind in getattr(kinds, "__args__", [kinds]))
        raise ModelError(f"{action} takes a result of type {wanted}, not {type(result).__name__}.")


def require_maximum(fit: Any, action: str) -> None:
    require(fit, Fit, action)
    fit.layout.require_one_series(action)
    if not fit.solution.stands[0]:
        raise ModelError(f"{action} needs a fit that has a maximum. {fit.message}")
