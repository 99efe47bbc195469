"""Make a family of model objects from a distribution that is written elsewhere."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter, signature
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable

from likelihoodlab.arguments import check_names
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import sources_of
from likelihoodlab.models.adapters.scipy_ranges import scipy_ranges
from likelihoodlab.models.adapters.wrapped import Wrapped
from likelihoodlab.models.adapters.wrapped_numpy import FromLogDensity
from likelihoodlab.models.adapters.wrapped_pymc import FromPymc
from likelihoodlab.models.adapters.wrapped_scipy import FromScipy
from likelihoodlab.models.family import Family
from likelihoodlab.models.ranges import REAL, Range

_WHOLE = Range(whole=True)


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
        For PyMC, one for each parameter. For SciPy, any that should be narrower than SciPy's own,
        and one for the `loc` of a discrete distribution if that is to be estimated.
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
        kind, (known, whole) = FromPymc, _read_pymc(distribution, list(ranges))
    elif isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        kind, known = FromScipy, scipy_ranges(distribution)
        whole = isinstance(distribution, stats.rv_discrete)
        known |= {"loc": _WHOLE} if whole and "loc" in ranges else {}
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
    for name, narrower in stated.items():
        both = known[name].within(narrower)
        if both.lower > both.upper or (both.lower == both.upper and not both.whole):
            raise ModelError(
                f"`{name}` takes {known[name]}, and none lies in {ranges[name]!r}. Give it a range "
                "that holds some."
            )
        known[name] = both
    return partial(_instance, kind, distribution, tuple(known.items()), whole)


def _read_pymc(distribution: Any, names: list[str]) -> tuple[dict[str, Range], bool]:
    """Its parameters, of which those that PyMC rounds are whole, and whether it is discrete."""
    values = {name: pt.dscalar() for name in names}
    try:
        example = distribution.dist(**values)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{names} are not this distribution's parameters: {error}") from None
    if example.ndim:
        raise ModelError("`family` takes univariate distributions. Write others as a `pm.Model`.")
    ranges = {k: _WHOLE if _is_rounded(distribution, values, k) else REAL for k in values}
    return ranges, not example.dtype.startswith("float")


def _is_rounded(distribution: Any, values: dict[str, Any], name: str) -> bool:
    """PyMC rounds a count that is given as a number, and may leave a variable as it is."""
    general = _arguments(distribution.dist(**values))
    with suppress(TypeError, ValueError):
        pairs = zip(general, _arguments(distribution.dist(**values | {name: 2.5})), strict=True)
        return any("int" in fixed.dtype for one, fixed in pairs if sources_of(one, [values[name]]))
    return False


def _arguments(variable: Variable) -> list[Variable]:
    """Those of a distribution, with each component's own in the place of that component."""
    if not (variable.owner and isinstance(variable.owner.op, MeasurableOp)):
        return [variable]
    return [argument for one in variable.owner.inputs for argument in _arguments(one)]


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
    if kind is FromScipy and whole and "loc" in given and "loc" not in dict(allowed):
        allowed = (*allowed, ("loc", _WHOLE))
    ranges = dict(allowed)
    check_names("parameters", given, ranges)
    values = {name: ranges[name].check(name, value) for name, value in given.items()}
    return kind(distribution, allowed, whole, values)
