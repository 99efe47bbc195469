"""A log density that is written in NumPy, as a model object."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pytensor.tensor as pt

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiling.structure import fingerprint
from likelihoodlab.likelihood.numpy_code.row_function import JointFunction, RowFunction
from likelihoodlab.likelihood.numpy_code.tracing import traced
from likelihoodlab.likelihood.numpy_code.user_code import UserCode
from likelihoodlab.models.adapters.wrapped import Wrapped
from likelihoodlab.models.custom_dist import custom_dist


class Calling(IntEnum):
    """How a density becomes part of a likelihood, from the quickest way to the most general."""

    # As a graph, if it can be traced.
    TRACED = 0
    # Called on a batch: the rows of many points and data sets end to end, with any padding.
    BY_ROW = 1
    # Called on the user's rows alone, at one point at a time.
    JOINT = 2


@dataclass(frozen=True)
class _Method:
    """One of a model's methods, as a function of the observations and of each parameter in turn."""

    kind: Callable[..., Wrapped]
    arguments: tuple[Any, ...]
    code: UserCode | None
    name: str

    def __call__(self, y: Array, *values: Array) -> Array:
        if not y.size:
            # Some of SciPy's densities refuse an empty array.
            return y
        model = self.kind(*self.arguments, values={}, code=self.code)
        return model.at(**dict(zip(model.ranges, values, strict=True))).evaluate(self.name, y)


class InNumpy(Wrapped):
    # The distribution as a fit keeps it, if it is the user's own.
    code: UserCode | None = None
    calling: Calling = Calling.TRACED

    @property
    def is_users(self) -> bool:
        return True

    @property
    def source(self) -> Any:
        """The function or the distribution to call."""
        return self.distribution if self.code is None else self.code.current

    @property
    def is_traced(self) -> bool:
        model = self.at(**{name: pt.dscalar() for name in self.ranges})
        return self.calling is Calling.TRACED and model._traced("logpdf", pt.dscalar()) is not None

    @property
    def kind(self) -> Any:
        """A function may read a variable that has changed since it was last traced."""
        y, values = pt.dscalar(), {name: pt.dscalar() for name in self.ranges}
        structure = fingerprint([y, *values.values()], [self.at(**values).graph_logp(y)])
        return self.distribution, self.allowed, self.calling, structure or self.code or object()

    def _traced(self, method: str, value: Any) -> Any:
        """The graph of one of the methods, or None if its code cannot be traced."""
        raise NotImplementedError

    def _graph(self, method: str, value: Any) -> Any:
        if self.calling is Calling.TRACED and (graph := self._traced(method, value)) is not None:
            return pt.broadcast_arrays(graph, value)[0]
        arguments = self.distribution, self.allowed, self.whole
        operation = JointFunction if self.calling is Calling.JOINT else RowFunction
        function = _Method(type(self), arguments, self.code, method)
        return operation(function)(value, *self.given.values())

    def dist(self) -> Any:
        return custom_dist(self)

    def graph_logp(self, value: Any) -> Any:
        return self._graph("logpdf", value)


class FromLogDensity(InNumpy):
    @property
    def has_sampler(self) -> bool:
        return False

    def _traced(self, method: str, value: Any) -> Any:
        def density(y: Any, *values: Any) -> Any:
            return self.source(y, **dict(zip(self.given, values, strict=True)))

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
            found = np.asarray(self.source(y.flatten(), **columns), float)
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
