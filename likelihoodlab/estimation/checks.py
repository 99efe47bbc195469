"""Checks that a public function was given the right kind of result."""

from typing import Any, get_args

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.lazy import Lazy
from likelihoodlab.estimation.results import PointEstimate, Result

_PUBLIC_KINDS = {
    PointEstimate: ["Estimate", "Fit"],
    Result: ["Estimate", "Fit", "Bootstrap", "Jackknife"],
}


def require(result: Any, kinds: Any, action: str) -> None:
    if isinstance(result, Lazy):
        raise ModelError(f"{action} cannot be lazy. Select some series and fit `data.compute()`.")
    if not isinstance(result, kinds):
        wanted, found = " or ".join(_public_kinds(kinds)), type(result).__name__
        advice = " A saved tree serves `summary`, `compare` and the plots." * (found == "DataTree")
        raise ModelError(f"{action} takes a result of type {wanted}, not {found}.{advice}")
    if isinstance(result, Fit) and result.likelihood.require_unchanged:
        result.likelihood.require_unchanged()


def _public_kinds(kinds: Any) -> list[str]:
    each = get_args(kinds) or [kinds]
    return [name for kind in each for name in _PUBLIC_KINDS.get(kind, [kind.__name__])]


def require_maximum(fit: Any, action: str) -> None:
    require(fit, Fit, action)
    fit.layout.require_one_series(action)
    if not fit.solution.has_maximum[0]:
        raise ModelError(f"{action} needs a fit that has a maximum. {fit.message}")


def require_true_likelihood(result: PointEstimate, action: str) -> None:
    if result.is_weighted:
        raise ModelError(
            f"{action} needs a true likelihood, which a fit with `weights` does not have. Use the "
            "sandwich, `wald_test` or a bootstrap of rows. For how often a value was seen, give "
            "`counts` instead."
        )


def refuse_own_effects(result: PointEstimate) -> None:
    if result.has_own_effects:
        raise ModelError(
            "Replicates would leave out the uncertainty of the groups' own effects. Predict from "
            'the fit and use `interval`, or predict with `groups="typical"` or `"average"`.'
        )
