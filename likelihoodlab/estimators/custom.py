"""Estimators that users write as functions."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimators.base import Answers, Estimator
from likelihoodlab.estimators.ecdf import EmpiricalCDF


class Function(Estimator):
    """Any function of a sample that returns a number, an array, or a dict of them.

    The sample is a NumPy array: a column, or a table whose rows are resampled whole. With
    `vectorized=True` the function gets many samples at once, and `axis=1` for their rows. Among
    resamples or series, one on which it raises an arithmetic or value error counts as failed.

    Examples
    --------
    >>> import likelihoodlab as ll, numpy as np
    >>> spread = ll.estimators.Function(np.ptp, name="range", vectorized=True)
    >>> float(ll.estimate(spread, [1, 4, 2]).estimate["range"])
    3.0
    """

    function: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    vectorized: bool = False
    takes_tables = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ModelError(f"`function` must be a function of a sample, not {self.function!r}.")
        own = getattr(self.function, "__name__", "")
        object.__setattr__(self, "name", self.name or (own if own.isidentifier() else "statistic"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"

    def _named(self, result: Any) -> Answers:
        results = result if isinstance(result, Mapping) else {self.name: result}
        arrays = {str(name): np.asarray(value) for name, value in results.items()}
        if not arrays or any(array.dtype.kind not in "biuf" for array in arrays.values()):
            raise ModelError(f"{self!r} must return real numbers, not {result!r}.")
        return {name: array.astype(float) for name, array in arrays.items()}

    def _of_one(self, sample: Array) -> Any:
        return self.function(sample)

    def compute(self, samples: Array) -> Answers:
        if self.vectorized:
            answers = self._named(self.function(samples, axis=1))
            if any(value.shape[:1] != samples.shape[:1] for value in answers.values()):
                raise ModelError(f"{self!r} must return one answer for each sample along axis 0.")
            return answers
        each = [self._named(self._of_one(sample)) for sample in samples]
        return {name: np.array([answers[name] for answers in each]) for name in each[0]}


class PlugIn(Function):
    """A functional of the distribution, applied to the empirical one. See `EmpiricalCDF`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> above = ll.estimators.PlugIn(lambda F: 1 - F.cdf(2), name="above_2")
    >>> float(ll.estimate(above, [1, 2, 3, 4]).estimate["above_2"])
    0.5
    """

    takes_tables = False

    def _of_one(self, sample: Array) -> Any:
        return self.function(EmpiricalCDF(np.sort(sample)))
