"""Make a family of model objects from a distribution that is written elsewhere."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import Any

import numpy as np
import pytensor.tensor as pt

from likelihoodlab.arguments import check_names
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.models.family import Family
from likelihoodlab.models.ranges import REAL, Range
from likelihoodlab.models.wrapped import Wrapped
from likelihoodlab.models.wrapped_numpy import FromLogDensity, FromScipy, scipy_ranges
from likelihoodlab.models.wrapped_pymc import FromPymc


def family(distribution: Any, **ranges: tuple[float, float]) -> Callable[..., Family]:
    """Make a family from a univariate distribution of PyMC or SciPy, or from a log density.

    The result is used like `ll.Normal`. No theory is known for it, so each fit searches as it does
    for a `pm.Model`.

    Parameters
    ----------
    distribution : PyMC distribution class, SciPy distribution, or function
        A function `(y, **parameters)` takes NumPy arrays, and gives the log density of each row. It
        has no CDF or sampler, and so allows no censoring, residuals or parametric bootstrap.
    **ranges : (lower, upper)
        For PyMC, one for each parameter. For SciPy, any that should be narrower than SciPy's own.
        For a function, one for each parameter that is not free to take any value.

    Returns
    -------
    type
        A family, whose instances are model objects.

    Examples
    --------
    >>> import likelihoodlab as ll, numpy as np, pymc as pm
    >>> Wald = ll.family(pm.Wald, mu=(0, np.inf), lam=(0, np.inf))
    >>> Wald(lam=2.0)
    Wald(lam=2)
    >>> from scipy import stats
    >>> ll.family(stats.lomax)(loc=0).free
    ['c', 'scale']
    """
    for name, ends in ranges.items():
        if np.shape(ends) != (2,) or not ends[0] < ends[1]:
            raise ModelError(f"`{name}` must be a range (lower, upper), not {ends!r}.")
    stated = {name: Range(float(low), float(high)) for name, (low, high) in ranges.items()}
    kind: type[Wrapped]
    if isinstance(distribution, type) and hasattr(distribution, "dist") and ranges:
        kind, known, whole = FromPymc, stated, _is_discrete(distribution, list(ranges))
    elif isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        kind, known = FromScipy, scipy_ranges(distribution)
        whole = isinstance(distribution, stats.rv_discrete)
    elif names := _parameter_names(distribution, list(ranges)):
        kind, known, whole = FromLogDensity, dict.fromkeys(names, REAL), False
    else:
        raise ModelError(
            "`family` takes a PyMC distribution and the range of each parameter, as in "
            "`ll.family(pm.HalfNormal, sigma=(0, np.inf))`, a univariate SciPy distribution with "
            "no values given, as in `ll.family(scipy.stats.lomax)`, or a function "
            "`(y, **parameters)` that gives the log density of each row."
        )
    check_names("ranges", ranges, known)
    return partial(_instance, kind, distribution, tuple((known | stated).items()), whole)


def _is_discrete(distribution: Any, names: list[str]) -> bool:
    try:
        example = distribution.dist(**{name: pt.dscalar() for name in names})
    except (TypeError, ValueError) as error:
        raise ModelError(f"{names} are not this distribution's parameters: {error}") from None
    if example.ndim:
        raise ModelError("`family` takes univariate distributions. Write others as a `pm.Model`.")
    return not example.dtype.startswith("float")


def _parameter_names(function: Any, stated: list[str]) -> list[str]:
    """Those after a function's first argument that have a stated range, or no default value."""
    if not hasattr(function, "__name__") or isinstance(function, type) or not callable(function):
        return []
    rest = list(signature(function).parameters.values())[1:]
    if any(one.kind is Parameter.VAR_KEYWORD for one in rest):
        return stated
    return [p.name for p in rest if p.default is Parameter.empty or p.name in stated]


def _instance(
    kind: type[Wrapped],
    distribution: Any,
    allowed: tuple[tuple[str, Range], ...],
    whole: bool,
    /,
    **given: Any,
) -> Family:
    ranges = dict(allowed)
    check_names("parameters", given, ranges)
    values = {name: ranges[name].check(name, value) for name, value in given.items()}
    return kind(distribution, allowed, whole, values)
