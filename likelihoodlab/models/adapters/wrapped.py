"""The base of the model objects that `family` makes of a distribution from elsewhere."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from likelihoodlab.models.family import Family, Values
from likelihoodlab.models.ranges import Range
from likelihoodlab.models.sample import Sample


class Wrapped(Family):
    distribution: Any
    allowed: tuple[tuple[str, Range], ...]
    whole: bool
    values: Mapping[str, Any]
    special_cases = None

    def __post_init__(self) -> None:
        """`family` has checked the values."""

    @property
    def name(self) -> str:
        return getattr(self.distribution, "__name__", None) or self.distribution.name

    @property
    def kind(self) -> Any:
        return self.distribution, self.allowed

    @property
    def support(self) -> Range:  # type: ignore[override]
        return Range(whole=self.whole)

    @property
    def ranges(self) -> dict[str, Range]:
        return dict(self.allowed)

    @property
    def stated(self) -> Values:
        return {
            name: self.values[name] for name in self.ranges if self.values.get(name) is not None
        }

    @property
    def tail_index(self) -> Any:
        return None

    @property
    def has_finite_information(self) -> Any:
        return None

    def starts(self, sample: Sample) -> list[Values]:
        return []

    def at(self, **values: Any) -> Self:
        return replace(self, values={**self.values, **values})
