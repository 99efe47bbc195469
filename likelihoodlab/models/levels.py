"""Categories under the user's own numbers or labels. A fit works with the codes 0, 1, 2."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.models.family import Family, Values
from likelihoodlab.models.ranges import Range


def are_numbers(levels: Sequence[Any]) -> bool:
    return all(isinstance(level, Real) for level in levels)


def decoded(codes: Any, levels: Sequence[Any]) -> Array:
    """The level that each code stands for. A missing one stays NaN."""
    if not len(levels):
        return np.asarray(codes)
    table = np.array([*levels, np.nan], float if are_numbers(levels) else object)
    inside = np.clip(np.round(codes), 0, len(levels) - 1)
    return table[np.nan_to_num(inside, nan=len(levels)).astype(int)]


def with_levels(distribution: Family, levels: Sequence[Any]) -> Family:
    """The distribution as the user sees it, which differs only if it is over categories."""
    is_coded = list(levels) == list(range(len(levels)))
    return distribution if is_coded else OverLevels(distribution, tuple(levels))


def in_codes(distribution: Any) -> Any:
    return distribution.codes if isinstance(distribution, OverLevels) else distribution


class OverLevels(Family):
    """A fitted distribution of `codes`, which takes and gives their `labels` in their place."""

    codes: Family
    labels: tuple[Any, ...]

    def __post_init__(self) -> None:
        """`codes` has checked its own values."""

    def __repr__(self) -> str:
        return repr(self.codes)

    def __getattr__(self, name: str) -> Any:
        if "codes" not in vars(self) or name not in self.codes.ranges:
            raise AttributeError(name)
        return getattr(self.codes, name)

    @property
    def levels(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.labels

    @property
    def stated(self) -> Values:
        return self.codes.stated

    @property
    def support(self) -> Range:  # type: ignore[override]
        if not are_numbers(self.labels):
            return self.codes.support
        is_whole = all(level % 1 == 0 for level in self.labels)
        return Range(min(self.labels), max(self.labels), closed=True, whole=is_whole)

    def dist(self) -> Any:
        raise ModelError("PyMC numbers categories from zero. Use this distribution's `codes`.")

    def inside_support(self, y: Array) -> Array:
        return y

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        if method in ("rvs", "ppf", "isf"):
            return decoded(self.codes.evaluate(method, *first, **options), self.labels)
        if method in ("mean", "var"):
            return self._moment(method)
        return self.codes.evaluate(method, *(self._coded(x, method) for x in first), **options)

    def _moment(self, method: str) -> Any:
        if not are_numbers(self.labels):
            raise ModelError(
                f"The levels {list(self.labels)} are not numbers, so they have no mean or "
                "variance. Use their probabilities, or give the response as numbers."
            )
        each = [(level, self.codes.pdf(k)) for k, level in enumerate(self.labels)]
        mean = sum(level * p for level, p in each)
        return mean if method == "mean" else sum((level - mean) ** 2 * p for level, p in each)

    def _coded(self, x: Any, method: str) -> Array:
        """Rising numbers have a CDF between their levels too, and no probability there."""
        codes = pd.Index(self.labels, object).get_indexer(np.ravel(np.asarray(x, object)))
        codes = codes.reshape(np.shape(x))
        is_number = are_numbers(self.labels) and np.asarray(x).dtype.kind in "biuf"
        if is_number and method.endswith("pdf"):
            return codes
        if is_number and np.all(np.diff(np.array(self.labels, float)) > 0):
            return np.searchsorted(self.labels, x, "right") - 1
        if np.any(codes < 0):
            unknown = np.asarray(x, object)[codes < 0][0]
            raise DataError(f"`x` holds {unknown!r}. Choose from the levels {list(self.labels)}.")
        return codes
