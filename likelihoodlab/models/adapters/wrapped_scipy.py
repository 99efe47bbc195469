"""A SciPy distribution as a model object."""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt

from likelihoodlab.arrays import Array
from likelihoodlab.errors import silence
from likelihoodlab.likelihood.numpy_code.row_function import RowFunction
from likelihoodlab.likelihood.numpy_code.tracing import traced
from likelihoodlab.likelihood.numpy_code.user_code import is_users_instance
from likelihoodlab.likelihood.proving.violations import is_always
from likelihoodlab.models.adapters.scipy_moments import existing, tail_power
from likelihoodlab.models.adapters.scipy_ranges import valid_shapes
from likelihoodlab.models.adapters.wrapped_numpy import InNumpy
from likelihoodlab.models.family import Values
from likelihoodlab.models.ranges import Range
from likelihoodlab.models.sample import Sample
from likelihoodlab.private import of_scipy

# A start leaves this share of the data's spread between them and an end of the support.
_MARGIN = 0.2
# What some of SciPy's densities raise at the absurd values that a search tries.
_FAILURES = (ArithmeticError, RuntimeError, SystemError)
_MOMENTS = ("mean", "var")


@dataclass(frozen=True)
class _End:
    """The lower or the upper end of a SciPy distribution's support, as a function of its shapes."""

    distribution: Any
    side: int

    def __call__(self, *shapes: Any) -> Any:
        return of_scipy.support_of(
            getattr(self.distribution, "current", self.distribution), *shapes
        )[self.side]


class FromScipy(InNumpy):
    @property
    def is_users(self) -> bool:
        return is_users_instance(self.distribution)

    @property
    def kind(self) -> Any:
        """The graph of the density does not show a change in what its CDF or its sampler reads."""
        return super().kind, self.code

    def scipy(self) -> tuple[Any, ...]:
        return self.source, *self.given.values()

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        with silence():
            with suppress(*_FAILURES):
                found = super().evaluate(method, *first, **options)
                return (
                    existing(method, found, *self._tail_powers()) if method in _MOMENTS else found
                )
            arrays = (*first, *self.given.values())
            return np.full(
                options.get("size") or np.broadcast_shapes(*map(np.shape, arrays)), np.nan
            )

    @np.errstate(all="ignore")
    def _tail_powers(self) -> list[Array]:
        """Those of the lower tail and the upper one, on the standard scale."""
        shapes, distribution = self._shapes, self.source
        density = distribution.logpmf if self.whole else distribution.logpdf
        ndim, found = max(map(np.ndim, shapes), default=0), []
        for side, end in zip((-1, 1), distribution.support(*shapes), strict=True):
            power = np.array(np.inf)
            if np.isinf(end).any():
                with suppress(*_FAILURES, ValueError):
                    power = tail_power(lambda x, k=side: density(k * x, *shapes), ndim, self.whole)  # type: ignore[misc]
            found.append(power)
        return found

    @property
    def _shapes(self) -> list[Any]:
        return [value for name, value in self.given.items() if name not in ("loc", "scale")]

    def _standardised(self, value: Any) -> Any:
        shifted = value - self.values["loc"] if "loc" in self.ranges else value
        return shifted if self.whole else shifted / self.values["scale"]

    def _traced(self, method: str, value: Any) -> Any:
        """From the methods that SciPy has its subclasses write, which serve the support alone."""
        distribution, z = self.source, self._standardised(value)
        is_valid = traced(partial(_holds_for, distribution), *self._shapes)
        graph = traced(_unchecked(distribution, method, self.whole), z, *self._shapes)
        if graph is None or is_valid is None:
            return None
        if method == "logpdf" and not self.whole:
            graph = graph - pt.log(self.values["scale"])
        return pt.switch(is_valid, graph, -np.inf)

    def _end(self, side: int) -> Any:
        """That of the support on the standard scale."""
        function = _End(self.code or self.distribution, side)
        end = traced(function, *self._shapes)
        return RowFunction(function)(*self._shapes) if end is None else end

    def _within_support(self, method: str, value: Any, below: float, above: float) -> Any:
        """The ends of the support are in the graph, where the solvers find their constraints."""
        graph, z = self._graph(method, value), self._standardised(value)
        lower, upper = self._end(0), self._end(1)
        # SciPy's own formulas are not called on an end, except those of a density that is closed.
        is_open = of_scipy.has_open_support(self.source)
        has_upper = method == "logpdf" and not is_open
        has_lower = has_upper or self.whole
        if not is_always(lower, -np.inf):
            graph = pt.switch(z >= lower if has_lower else z > lower, graph, below)
        if not is_always(upper, np.inf):
            graph = pt.switch(z <= upper if has_upper else z < upper, graph, above)
        return graph

    def graph_logp(self, value: Any) -> Any:
        return self._within_support("logpdf", value, -np.inf, -np.inf)

    def graph_logcdf(self, value: Any) -> Any:
        return self._within_support("logcdf", value, -np.inf, 0.0)

    def graph_logsf(self, value: Any) -> Any:
        return self._within_support("logsf", value, 0.0, -np.inf)

    def starts(self, sample: Sample) -> list[Values]:
        """With middling shapes: the quartiles matched, and all the data within the support."""
        if self.whole:
            return []
        names = list(self.ranges)[:-2]
        shapes: list[Any] = [
            np.mean(self.given.get(k, _middling(self.ranges[k], i))) for i, k in enumerate(names)
        ]
        free = {
            k: Range(v, v, True) if k in self.given else self.ranges[k]
            for k, v in zip(names, shapes, strict=True)
        }
        shapes = valid_shapes(self.source, free, shapes) or shapes
        with silence():
            low, median, high = self.source.ppf([0.25, 0.5, 0.75], *shapes)
            least, most = self.source.support(*shapes)
        width = sample.highest - sample.lowest + 2 * _MARGIN * sample.spread
        scale = np.maximum(1.349 * sample.spread / (high - low), width / (most - least))
        loc = np.clip(
            sample.median - scale * median,
            sample.highest + _MARGIN * sample.spread - scale * most,
            sample.lowest - _MARGIN * sample.spread - scale * least,
        )
        return [{**dict(zip(names, shapes, strict=True)), "loc": loc, "scale": scale}]

    def search_starts(self, sample: Sample) -> list[Values]:
        """SciPy's own estimate, so that the search ends no lower than a maximum that it finds."""
        if self.whole or any(map(np.ndim, self.given.values())):
            return []
        y = np.repeat(sample.y[0], np.ceil(sample.weights[0]).clip(0, 100).astype(int))
        fixed = {f"f{name}": value for name, value in self.given.items()}
        with silence(), suppress(*_FAILURES, ValueError):
            found = dict(zip(self.ranges, self.source.fit(y, **fixed), strict=True))
            if all(self.ranges[name].holds(np.float64(value)) for name, value in found.items()):
                return [found]
        return []


def _holds_for(distribution: Any, *shapes: Any) -> Any:
    """SciPy's check of the shapes. Its default, that they are positive, cannot be traced."""
    if of_scipy.has_default_check(distribution):
        return reduce(operator.and_, (shape > 0 for shape in shapes), True)
    return of_scipy.shapes_are_valid(distribution, *shapes)


def _unchecked(distribution: Any, method: str, is_discrete: bool) -> Callable[..., Any]:
    name = "logpmf" if is_discrete and method == "logpdf" else method
    function, is_own = of_scipy.own_method(distribution, name)
    plain = of_scipy.own_method(distribution, name.removeprefix("log"))[0]
    return function if is_own else lambda *arguments: np.log(plain(*arguments))


def _middling(allowed: Range, position: int) -> float:
    """A value well inside a range. Later shapes get larger ones, as an upper end needs."""
    if np.isfinite(allowed.upper - allowed.lower):
        value = (allowed.lower + allowed.upper) / 2
    else:
        value = float(np.clip(0.5 + position, allowed.lower + 2 + position, allowed.upper - 1))
    return round(value) if allowed.whole else value
