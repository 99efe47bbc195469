"""What SciPy has no public name for: the parts of censored data, and of a distribution's class."""

from collections.abc import Callable
from typing import Any

from likelihoodlab.deferred import stats
from likelihoodlab.private import private


def parts_of(censored: Any) -> list[Any]:
    """The exact values, the left and the right censored ones, and the intervals."""
    return [private("scipy", censored, k) for k in ("_uncensored", "_left", "_right", "_interval")]


def shapes_are_valid(distribution: Any, *shapes: Any) -> Any:
    return private("scipy", distribution, "_argcheck")(*shapes)


def has_default_check(distribution: Any) -> bool:
    """That is, that every shape is positive."""
    own, default = (
        private("scipy", k, "_argcheck") for k in (type(distribution), stats.rv_continuous)
    )
    return own is default


def declared_shapes(distribution: Any) -> list[Any]:
    """Those that `scipy.stats.fit` uses, unless a subclass has a check of its own."""
    for kind in type(distribution).__mro__:
        if "_shape_info" in vars(kind):
            return list(distribution._shape_info())
        if "_argcheck" in vars(kind):
            break
    return []


def support_of(distribution: Any, *shapes: Any) -> Any:
    """The public method checks the shapes first, in a way that cannot be traced."""
    return private("scipy", distribution, "_get_support")(*shapes)


def has_open_support(distribution: Any) -> bool:
    own = private("scipy", type(distribution), "_support_mask")
    return own is private("scipy", stats.rv_continuous, "_open_support_mask")


def own_method(distribution: Any, name: str) -> tuple[Callable[..., Any], bool]:
    """The unchecked form of a method such as "logpdf", and whether the class writes it itself."""
    base = stats.rv_discrete if isinstance(distribution, stats.rv_discrete) else stats.rv_continuous
    own, default = (private("scipy", kind, f"_{name}") for kind in (type(distribution), base))
    return getattr(distribution, f"_{name}"), own is not default
