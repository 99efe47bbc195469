"""Graphs of ratios of gamma functions, which keep their digits when an argument is huge."""

from typing import Any

import pytensor.tensor as pt
from pytensor.tensor.elemwise import Elemwise

from likelihoodlab.likelihood.compiling.rising_factorial import LogRisingFactorial
from likelihoodlab.likelihood.graphs import Formula

# From this argument up, three terms of Stirling's series (DLMF 5.11.1) give all 16 digits.
_STIRLING_FROM = 50.0


def _stirling_series(x: Any) -> Any:
    return (1 / 12 - (1 / 360 - 1 / 1260 / x / x) / x / x) / x


def log_rising_factorial(a: Any, count: Any) -> Any:
    """The logarithm of Γ(a + count) / Γ(a), for a count that is not negative."""
    leading = (a + count - 0.5) * pt.log1p(count / a) + count * (pt.log(a) - 1)
    return pt.switch(
        a > _STIRLING_FROM,
        leading + (_stirling_series(a + count) - _stirling_series(a)),
        pt.gammaln(a + count) - pt.gammaln(a),
    )


class _RisingFactorialFormula(Formula):
    operation = Elemwise(LogRisingFactorial())


def log_rising_factorial_by_row(a: Any, count: Any) -> Any:
    """The same for a positive `a`, in a form that is quicker where that differs between rows."""
    arguments = [pt.as_tensor(argument).astype("float64") for argument in (a, count)]
    inner = [argument.type() for argument in arguments]
    return _RisingFactorialFormula(inner, [log_rising_factorial(*inner)], inline=True)(*arguments)


def log_beta(a: Any, b: Any) -> Any:
    small, large = pt.switch(a < b, a, b), pt.switch(a < b, b, a)
    return pt.gammaln(small) - log_rising_factorial(large, small)
