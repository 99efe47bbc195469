"""`derive`: add functions of the parameters to a result."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.functions import frozen
from likelihoodlab.estimation.lazy import Lazy, for_each_chunk
from likelihoodlab.estimation.results import Result

AnyResult = TypeVar("AnyResult", bound=Result | Lazy)


def derive(result: AnyResult, /, **functions: Callable[..., Any]) -> AnyResult:
    """The same result with more quantities, which get every error and interval that it has.

    Each function's arguments are named after quantities of the result. It is ordinary Python or
    NumPy, written for one value of each. For the fit of a model object it may also take
    `distribution`, the model at those values. A bootstrap needs no new resampling. Other variables
    that a function reads, such as a loop's, keep the values that they have at this call.

    Parameters
    ----------
    result : Fit, Estimate, Bootstrap or Jackknife
    **functions : callable
        The new quantities, by name.

    Returns
    -------
    Fit, Estimate, Bootstrap or Jackknife
        The same kind as `result`, which is left unchanged.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [0.5, 1.5, 4.0])
    >>> fit = ll.derive(
    ...     fit, mean=lambda lam: 1 / lam, b10=lambda distribution: distribution.quantile(0.1)
    ... )
    >>> round(float(fit.estimate["mean"]), 6), round(float(fit.estimate["b10"]), 4)
    (2.0, 0.2107)
    """
    if not functions:
        raise ModelError("`derive` needs a named function, such as `mean=lambda lam: 1 / lam`.")
    return _adding(result, {name: frozen(function) for name, function in functions.items()})


@for_each_chunk
def _adding(result: Any, functions: Mapping[str, Callable[..., Any]]) -> Any:
    require(result, Result, "`derive`")
    return result.adding(functions)
