"""A SciPy distribution, or a log density written in NumPy, as a model object."""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError, silence
from likelihoodlab.likelihood.compiling.structure import fingerprint
from likelihoodlab.likelihood.row_function import RowFunction
from likelihoodlab.likelihood.tracing import traced
from likelihoodlab.likelihood.violations import is_always
from likelihoodlab.models.custom_dist import custom_dist
from likelihoodlab.models.family import Values
from likelihoodlab.models.ranges import Range
from likelihoodlab.models.sample import Sample
from likelihoodlab.models.wrapped import Wrapped

# A start leaves this share of the data's spread between them and an end of the support.
_MARGIN = 0.2
# What some of SciPy's densities raise at the absurd values that a search tries.
_FAILURES = (ArithmeticError, RuntimeError, SystemError)


@dataclass(frozen=True)
class _Method:
    """One of a model's methods, as a function of the observations and of each parameter in turn."""

    kind: Callable[..., Wrapped]
    arguments: tuple[Any, ...]
    name: str

    def __call__(self, y: Array, *values: Array) -> Array:
        if not y.size:
            # Some of SciPy's densities refuse an empty array.
            return y
        model = self.kind(*self.arguments, values={})
        return model.at(**dict(zip(model.ranges, values, strict=True))).evaluate(self.name, y)


@dataclass(frozen=True)
class _End:
    """The lower or the upper end of a SciPy distribution's support, as a function of its shapes."""

    distribution: Any
    side: int

    def __call__(self, *shapes: Any) -> Any:
        return self.distribution._get_support(*shapes)[self.side]


class _InNumpy(Wrapped):
    @property
    def kind(self) -> Any:
        """A function may read a variable that has changed since it was last traced."""
        y, values = pt.dscalar(), {name: pt.dscalar() for name in self.ranges}
        structure = fingerprint([y, *values.values()], [self.at(**values).graph_logp(y)])
        return self.distribution, self.allowed, structure or object()

    def _traced(self, method: str, value: Any) -> Any:
        """The graph of one of the methods, or None if its code cannot be traced."""
        raise NotImplementedError

    def _graph(self, method: str, value: Any) -> Any:
        if (graph := self._traced(method, value)) is not None:
            return pt.broadcast_arrays(graph, value)[0]
        function = _Method(type(self), (self.distribution, self.allowed, self.whole), method)
        return RowFunction(function)(value, *self.given.values())

    def dist(self) -> Any:
        return custom_dist(self)

    def graph_logp(self, value: Any) -> Any:
        return self._graph("logpdf", value)


class FromLogDensity(_InNumpy):
    @property
    def has_sampler(self) -> bool:
        return False

    def _traced(self, method: str, value: Any) -> Any:
        def density(y: Any, *values: Any) -> Any:
            return self.distribution(y, **dict(zip(self.given, values, strict=True)))

        return traced(density, value, *self.given.values())

    def graph_logcdf(self, value: Any) -> Any:
        return self.evaluate("logcdf", value)

    @np.errstate(all="ignore")
    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        if method != "logpdf":
            raise ModelError(
                f"{self.name} is given by its log density alone, and this needs its CDF, its "
                "moments or a sampler. Give `family` a subclass of `scipy.stats.rv_continuous`."
            )
        self.require_given()
        y, *values = np.broadcast_arrays(np.asarray(first[0], float), *self.given.values())
        # The function sees plain columns, whatever batch they stand for.
        columns = {name: value.flatten() for name, value in zip(self.given, values, strict=True)}
        try:
            found = np.asarray(self.distribution(y.flatten(), **columns), float)
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"`{self.name}` failed: {error}. It gets an array for each parameter, with a value "
                "for each row, so write it with NumPy's functions, and `np.where` for `if`."
            ) from error
        if found.shape != (y.size,):
            raise ModelError(
                f"`{self.name}` must give the log density of each row, but gave the shape "
                f"{found.shape} for {y.size} rows. Do not sum over them."
            )
        return found.reshape(y.shape)[()]


def scipy_ranges(distribution: Any) -> dict[str, Range]:
    """Those that `scipy.stats.fit` uses. A distribution of counts is not shifted."""
    names = distribution.shapes.replace(",", " ").split() if distribution.shapes else []
    # SciPy has no public list of its ranges, and a user's own subclass may state none.
    known = distribution._shape_info() if hasattr(distribution, "_shape_info") else []
    ranges = {name: Range(0) for name in names}
    for one in known:
        ends = (
            (np.ceil(one.domain[0]), np.floor(one.domain[1])) if one.integrality else one.endpoints
        )
        is_closed = one.integrality or all(one.inclusive[k] or np.isinf(ends[k]) for k in (0, 1))
        ranges[one.name] = Range(
            float(ends[0]),
            float(ends[1]),
            bool(is_closed and np.isfinite(ends).any()),
            bool(one.integrality),
        )
    if isinstance(distribution, stats.rv_continuous):
        ranges |= {"loc": Range(), "scale": Range(0)}
    return ranges


class FromScipy(_InNumpy):
    def scipy(self) -> tuple[Any, ...]:
        return self.distribution, *self.given.values()

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        with silence():
            with suppress(*_FAILURES):
                return super().evaluate(method, *first, **options)
            arrays = (*first, *self.given.values())
            return np.full(
                options.get("size") or np.broadcast_shapes(*map(np.shape, arrays)), np.nan
            )

    @property
    def _shapes(self) -> list[Any]:
        return [value for name, value in self.given.items() if name not in ("loc", "scale")]

    def _standardised(self, value: Any) -> Any:
        return value if self.whole else (value - self.values["loc"]) / self.values["scale"]

    def _traced(self, method: str, value: Any) -> Any:
        """From the methods that SciPy has its subclasses write, which serve the support alone."""
        distribution, z = self.distribution, self._standardised(value)
        is_valid = traced(partial(_holds_for, distribution), *self._shapes)
        graph = traced(_unchecked(distribution, method, self.whole), z, *self._shapes)
        if graph is None or is_valid is None:
            return None
        if method == "logpdf" and not self.whole:
            graph = graph - pt.log(self.values["scale"])
        return pt.switch(is_valid, graph, -np.inf)

    def _end(self, side: int) -> Any:
        """That of the support on the standard scale."""
        function = _End(self.distribution, side)
        end = traced(function, *self._shapes)
        return RowFunction(function)(*self._shapes) if end is None else end

    def _within_support(self, method: str, value: Any, below: float, above: float) -> Any:
        """The ends of the support are in the graph, where the solvers find their constraints."""
        graph, z = self._graph(method, value), self._standardised(value)
        lower, upper = self._end(0), self._end(1)
        # SciPy's own formulas are not called on an end, except those of a density that is closed.
        is_open = type(self.distribution)._support_mask is stats.rv_continuous._open_support_mask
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
        shapes = [
            np.mean(self.given.get(k, _middling(self.ranges[k], i))) for i, k in enumerate(names)
        ]
        with silence():
            low, median, high = self.distribution.ppf([0.25, 0.5, 0.75], *shapes)
            least, most = self.distribution.support(*shapes)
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
            found = dict(zip(self.ranges, self.distribution.fit(y, **fixed), strict=True))
            if all(self.ranges[name].holds(np.float64(value)) for name, value in found.items()):
                return [found]
        return []


def _holds_for(distribution: Any, *shapes: Any) -> Any:
    """SciPy's check of the shapes. Its default, that they are positive, cannot be traced."""
    if type(distribution)._argcheck is stats.rv_continuous._argcheck:
        return reduce(operator.and_, (shape > 0 for shape in shapes), True)
    return distribution._argcheck(*shapes)


def _unchecked(distribution: Any, method: str, is_discrete: bool) -> Callable[..., Any]:
    name = "_logpmf" if is_discrete and method == "logpdf" else f"_{method}"
    base = stats.rv_discrete if is_discrete else stats.rv_continuous
    if getattr(type(distribution), name) is not getattr(base, name):
        return getattr(distribution, name)
    return lambda *arguments: np.log(getattr(distribution, name.replace("log", ""))(*arguments))


def _middling(allowed: Range, position: int) -> float:
    """A value well inside a range. Later shapes get larger ones, as an upper end needs."""
    if np.isfinite(allowed.upper - allowed.lower):
        value = (allowed.lower + allowed.upper) / 2
    else:
        value = float(np.clip(0.5 + position, allowed.lower + 2 + position, allowed.upper - 1))
    return round(value) if allowed.whole else value
