"""A model object whose parameters follow formulas. It stands in for that object in a fit."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pymc as pm

from likelihoodlab.arrays import Array
from likelihoodlab.models.family import Family, Values
from likelihoodlab.models.formulas.predictor import Predictor
from likelihoodlab.models.formulas.random_effects import RandomEffects
from likelihoodlab.models.ranges import REAL, Range
from likelihoodlab.models.sample import Sample


def coefficient_name(parameter: str) -> str:
    return f"{parameter}_coef"


def design_name(parameter: str) -> str:
    return f"{parameter}_design"


def effects_name(parameter: str) -> str:
    return f"{parameter}_effects"


def standard_name(latent: str) -> str:
    return f"{latent}_standard"


# Random effects start at this share of the rows' own scale, or at this size on a log or logit
# scale.
_FIRST_SPREAD = 0.5


class Regression(Family):
    """In place of a parameter `beta`, it has coefficients `beta_coef` and data `beta_design`.

    Random effects bring `beta_sd` and `beta_corr`. What they add to the linear predictor of each
    row is `beta_effects`, which is zero until it is given.
    """

    inner: Family
    predictors: Mapping[str, Predictor]
    # The coefficients and designs that have been given, by those names.
    values: Mapping[str, Any]
    effects: Mapping[str, RandomEffects]

    def __post_init__(self) -> None:
        """`inner` has checked its own values."""

    def __repr__(self) -> str:
        return repr(self.inner)

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def kind(self) -> Any:
        links = tuple(one.link for one in self.predictors.values())
        return self.inner.kind, links, tuple((dim, *labels) for dim, labels in self.coords.items())

    @property
    def support(self) -> Range:  # type: ignore[override]
        return self.inner.support

    @property
    def has_components(self) -> bool:  # type: ignore[override]
        return self.inner.has_components

    @property
    def has_mass_at_zero(self) -> bool:
        return self.inner.has_mass_at_zero

    @property
    def links(self) -> dict[str, str]:
        """The name of the link of each parameter's coefficients."""
        return {
            name: getattr(self.inner, "link", "") if one.allowed.is_relative else one.link.name
            for name, one in self.predictors.items()
        }

    @property
    def _keeps_concavity(self) -> bool:
        """Both tails of the normal and Gumbel distributions are log-concave too."""
        links = [one.link for one in self.predictors.values()]
        is_binary = self.inner.support.whole and all(
            link.name in ("probit", "cloglog") for link in links
        )
        return is_binary or all(link.is_default for link in links)

    @property
    def needs_few_starts(self) -> bool:  # type: ignore[override]
        return self.inner.needs_few_starts and self._keeps_concavity

    @property
    def levels(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.inner.levels

    @property
    def has_one_maximum(self) -> bool:  # type: ignore[override]
        is_smooth = not any(self.inner.ranges[name].whole for name in self.inner.free)
        return (
            is_smooth
            and not self.effects
            and self._keeps_concavity
            and set(self.predictors) == {self.inner.concave_predictor}
        )

    @property
    def has_concave_predictor(self) -> bool:
        name = self.inner.concave_predictor or self.inner.concave_given_others
        is_only = set(self.predictors) == {name} and self._keeps_concavity
        return is_only and self._without_formulas.has_concave_predictor

    @property
    def corner(self) -> str | None:  # type: ignore[override]
        return self.inner.corner and self._own_name(self.inner.corner)

    def _own_name(self, name: str) -> str:
        return coefficient_name(name) if name in self.predictors else name

    @property
    def ranges(self) -> dict[str, Range]:
        found: dict[str, Range] = {}
        for k, allowed in self.inner.ranges.items():
            found[self._own_name(k)] = Range(dim=f"{k}_term") if k in self.predictors else allowed
            found |= self.effects[k].ranges if k in self.effects else {}
        return found

    @property
    def _spreads(self) -> dict[str, list[str]]:
        """The labels of each vector of standard deviations or correlations, by its name."""
        return {k: labels for one in self.effects.values() for k, labels in one.labels.items()}

    @property
    def coords(self) -> dict[str, list[str]]:
        labels = {name: one.labels for name, one in self.predictors.items()} | self._spreads
        return self._without_formulas.coords | {
            f"{name}_term": some for name, some in labels.items()
        }

    @property
    def stated(self) -> Values:
        names = [*map(coefficient_name, self.predictors), *self._spreads]
        return self.inner.given | {name: self.values[name] for name in names if name in self.values}

    def at(self, **values: Any) -> Self:
        namings = coefficient_name, design_name, effects_name
        own = {*(name(k) for k in self.predictors for name in namings), *self._spreads}
        inner = self.inner.at(**{name: v for name, v in values.items() if name not in own})
        kept = {name: value for name, value in values.items() if name in own}
        return replace(self, inner=inner, values={**self.values, **kept})

    def with_effects(self, standard: Mapping[str, Any]) -> Self:
        """At the fitted rows, given the standard form of each grouping's effects."""
        effects = self.effects.items()
        return self.at(
            **{
                effects_name(k): one.on_rows(self.values, standard, one.fitted)
                for k, one in effects
            }
        )

    def with_latent_variables(self) -> Self:
        groupings = [grouping for one in self.effects.values() for grouping in one.groupings]
        standard = {
            one.name: pm.Normal(standard_name(one.name), shape=one.shape) for one in groupings
        }
        for one in self.effects.values():
            for name, graph in one.graphs(self.values, standard).items():
                pm.Deterministic(name, graph)
        return self.with_effects(standard)

    @property
    def by_row(self) -> Family:
        """The plain model object, with each formula worked out for the rows of its design."""
        values = self.values
        found = {
            k: one.value(
                values[design_name(k)], values[coefficient_name(k)], values.get(effects_name(k))
            )
            for k, one in self.predictors.items()
        }
        return self.inner.at(**found)

    def reduced_to(self, other: Family) -> Values | None:
        if (found := self.inner.reduced_to(other)) is None:
            return None
        if any(
            one.link != self.predictors[k].link
            for k, one in getattr(other, "predictors", {}).items()
            if k in self.predictors
        ):
            return None
        mine, theirs = (
            {(k, label) for k, labels in getattr(one, "_spreads", {}).items() for label in labels}
            for one in (self, other)
        )
        if mine != theirs:
            # A correlation with an effect that is absent has no value to be held at.
            return {} if theirs < mine else None
        kept = {name: one.labels for name, one in getattr(other, "predictors", {}).items()}
        return found | {
            f"{coefficient_name(name)}[{label}]": 0.0
            for name, one in self.predictors.items()
            for label in one.labels
            if label not in kept.get(name, ["Intercept"])
        }

    def dist(self) -> Any:
        return self.by_row.dist()

    def graph_logp(self, value: Any) -> Any:
        return self.by_row.graph_logp(value)

    def graph_logcdf(self, value: Any) -> Any:
        return self.by_row.graph_logcdf(value)

    def graph_logsf(self, value: Any) -> Any:
        return self.by_row.graph_logsf(value)

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        return self.by_row.evaluate(method, *first, **options)

    def limits(self) -> tuple[Any, Any]:
        return self._without_formulas.limits()

    def prepare(self, y: Array) -> Array:
        return self.inner.prepare(y)

    @property
    def _without_formulas(self) -> Family:
        return self.inner.at(**dict.fromkeys(self.predictors))

    def starts(self, sample: Sample) -> list[Values]:
        """The family's own, with every coefficient zero but the intercept."""
        located, sample = self._by_least_squares(sample)
        return [
            {
                self._own_name(k): self.predictors[k].start(self.values[design_name(k)], value)
                if k in self.predictors
                else value
                for k, value in start.items()
            }
            | self._first_spreads(start)
            | located
            for start in self._without_formulas.starts(sample)
        ]

    def _by_least_squares(self, sample: Sample) -> tuple[Values, Sample]:
        """A location with random effects starts from least squares, and the rest from residuals.

        Each step of such a fit is dear, and far from the maximum it is not even concave.
        """
        name = self.inner.concave_predictor or ""
        is_location = name in self.effects and self.inner.ranges[name] == self.support == REAL
        if not (is_location and self.predictors[name].link.is_default):
            return {}, sample
        [design] = self.values[design_name(name)]
        responses = (sample.y - design[:, -1]).T
        coefficients = np.linalg.lstsq(design[:, :-1], responses)[0]
        residuals = (responses - design[:, :-1] @ coefficients).T
        return {coefficient_name(name): coefficients.T[:, :, None]}, sample.of(residuals)

    def _first_spreads(self, start: Values) -> Values:
        """Effects on a parameter that has no link are in the unit of the family's scale."""
        name, way = self.inner.narrowing or ("", 0)
        scale = np.mean({**start, **self.inner.given}.get(name, 1.0)) ** -way
        found: Values = {}
        for k, one in self.effects.items():
            is_linked = self.inner.ranges[k] != REAL or not 0 < scale < np.inf
            found |= one.start(_FIRST_SPREAD * (1.0 if is_linked else scale))
        return {name: value[None, :, None] for name, value in found.items()}

    @property
    def collapsing(self) -> dict[str, int]:
        found = self._without_formulas.collapsing
        return {name: way for name, way in found.items() if name not in self.predictors}

    @property
    def collapsing_with_tails(self) -> dict[str, int]:
        is_of_location = list(self.predictors) == ["mu"] and not self.effects
        return self._without_formulas.collapsing_with_tails if is_of_location else {}

    @property
    def has_sampler(self) -> bool:
        return self.inner.has_sampler

    @property
    def has_finite_information(self) -> Any:
        return self.by_row.has_finite_information

    def relabellings(self) -> Iterator[Callable[[Mapping[str, Array]], Values]]:
        if not (self.effects or any(one.allowed.simplex for one in self.predictors.values())):
            yield from (partial(self._relabelled, swap) for swap in self.inner.relabellings())

    def _relabelled(self, swap: Callable[..., Values], values: Mapping[str, Array]) -> Values:
        swapped = swap({name: values[self._own_name(name)] for name in self.inner.free})
        return {self._own_name(name): value for name, value in swapped.items()}

    def disorder(self, values: Mapping[str, Array]) -> Array:
        """That of the components at the mean of the covariates."""
        if next(self.relabellings(), None) is None:
            return np.array(0)
        centred = {
            name: one.value(one.centre[None], values[coefficient_name(name)].T[:, :, None])[:, 0]
            for name, one in self.predictors.items()
        }
        return self.inner.disorder({**values, **centred})
