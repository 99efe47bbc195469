"""New rows of a model that may have latent effects: for known, typical or all groups."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.reading.model_graph import Latent
from likelihoodlab.models.adapters.described import Integrated
from likelihoodlab.models.family import Family
from likelihoodlab.predictions.group_average import NormalRule
from likelihoodlab.predictions.rows import Evaluator, NewRows

GROUPS = {
    "known": "for each row's own group, with the uncertainty of that group's effect",
    "typical": "for a typical group, whose effects are zero",
    "average": "averaged over the population of groups",
}


class GroupedRows(NewRows):
    """A subclass supplies the first four members, and calls `_prepare`."""

    _fit: Fit
    # The latent variables that the rows use.
    _latents: Sequence[Latent]

    @property
    def _used(self) -> Array:
        """The entries of those, end to end, that the rows use."""
        raise NotImplementedError

    @property
    def _varying(self) -> set[str]:
        """The names whose values differ between groups, apart from "distribution"."""
        raise NotImplementedError

    def _given_effects(
        self, values: Mapping[str, Array], effects: list[Array], is_single: bool
    ) -> dict[str, Any]:
        """The model's own values, given each latent input at each point."""
        raise NotImplementedError

    def _at_nodes(
        self, values: Mapping[str, Array], nodes: Array, is_single: bool
    ) -> dict[str, Any]:
        """The same for the groups with these standard normal deviates, along a last axis."""
        raise NotImplementedError

    def _prepare(self, n_deviates: int) -> None:
        """`n_deviates` is the number that an average over groups has to run over."""
        self.description = GROUPS.get(self.groups, "")
        self.width = len(self.frame) + sum(one.example.size for one in self._latents)
        self._rule = NormalRule(n_deviates) if n_deviates else None
        if self._rule is not None:
            self._rule.refine(self._averages_at_the_estimate)
            self.width *= len(self._rule.weights)

    def _column(self, name: str) -> Array:
        return self.frame[name].to_numpy()

    def _chosen(self, names: Collection[str], found: Mapping[str, Any]) -> dict[str, Any]:
        return {k: found[k] if k in found else self._column(k) for k in names}

    def _split(self, entries: Array) -> list[Array]:
        ends = np.cumsum([one.example.size for one in self._latents])
        parts = zip(np.split(entries, ends, axis=1), self._latents, strict=False)
        return [part.reshape(-1, *one.example.shape) for part, one in parts]

    @property
    def _estimate(self) -> dict[str, Array]:
        return self._fit.likelihood.parameters.values(self._fit.typical_x[None])

    def _averages_at_the_estimate(self) -> Array:
        """Those that a rule must get right: of each value, and of the CDF at a few places."""
        assert self._rule is not None
        found = self._at_nodes(self._estimate, self._rule.nodes, False)
        if (each := found.pop("distribution", None)) is not None:
            some = self._at_nodes(self._estimate, self._rule.off_the_grid, False)
            medians = np.moveaxis(some["distribution"].quantile(0.5), -1, 0)
            found["distribution"] = each.cdf(medians[..., None])
        return np.concatenate([np.ravel(v @ self._rule.weights) for v in found.values()])

    def _modes(self, values: Mapping[str, Array]) -> list[Array]:
        likelihood, count = self._fit.likelihood, max(map(len, values.values()))
        x = likelihood.parameters.space.confine(likelihood.parameters.coordinates(values, (count,)))
        pairs = zip(
            likelihood.objective.given_latent(x, likelihood.data),
            likelihood.graph.latents,
            strict=True,
        )
        return [mode for mode, one in pairs if one in self._latents]

    def evaluator(self, names: Collection[str]) -> Evaluator:
        def evaluate(values: Mapping[str, Array], is_single: bool) -> dict[str, Any]:
            if (rule := self._rule) is not None:
                whole = {
                    k: Integrated(v, rule.weights) if k == "distribution" else v @ rule.weights
                    for k, v in self._at_nodes(values, rule.nodes, is_single).items()
                }
                return self._chosen(names, whole)
            count = max(map(len, values.values()))
            zeros = [np.zeros((count, *one.example.shape)) for one in self._latents]
            effects = self._modes(values) if self.groups == "known" else zeros
            return self._chosen(names, self._given_effects(values, effects, is_single))

        return evaluate

    def apply(
        self,
        function: Callable[[dict[str, Any]], Array],
        names: Collection[str],
        values: Mapping[str, Array],
        is_single: bool,
    ) -> Array:
        if self._rule is None or not self._varying.intersection(names):
            return super().apply(function, names, values, is_single)
        if "distribution" in names:
            raise ModelError(
                'With `groups="average"`, a function cannot take both `distribution`, which is the '
                f"population's, and {min(self._varying.intersection(names))!r}, which is a "
                "group's. Predict them apart."
            )
        found = self._at_nodes(values, self._rule.nodes, is_single)
        found = {name: value for name, value in found.items() if name in names}
        terms = (
            weight * function(self._chosen(names, {k: v[..., node] for k, v in found.items()}))
            for node, weight in enumerate(self._rule.weights)
        )
        return np.asarray(sum(terms))

    def with_own_effects(self, x: Array, rng: np.random.Generator) -> Family:
        values = self._fit.likelihood.parameters.values(x)
        effects = np.hstack([mode.reshape(len(x), -1) for mode in self._modes(values)])
        half = rng.normal(size=((len(x) + 1) // 2, len(self._used))) @ self._conditional_factor.T
        effects[:, self._used] += np.concatenate([half, -half])[: len(x)]
        found = self._given_effects(values, self._split(effects), False)
        # A parameter that was given is the same at every point.
        by_draw = found["distribution"].mapped(lambda a: np.moveaxis(np.atleast_2d(a), 0, -1))
        return Integrated(by_draw, np.full(len(x), 1 / len(x)))

    def latent_factor(
        self, names: Collection[str], function: Callable[[dict[str, Any]], Array]
    ) -> Array | None:
        if self.groups != "known":
            return None
        values = self._estimate
        centre = np.hstack([mode.reshape(1, -1) for mode in self._modes(values)])

        def at(move: Array) -> Array:
            effects = centre.copy()
            effects[:, self._used] += move
            found = self._given_effects(values, self._split(effects), True)
            return function(self._chosen(names, found)).ravel()

        moves = tol.STEP * self._conditional_factor.T
        return np.transpose([at(move) - at(-move) for move in moves]) / (2 * tol.STEP)

    @cached_property
    def _conditional_factor(self) -> Array:
        return self._fit.conditional_factor(self._entries)

    @property
    def _entries(self) -> Array:
        """The places of those that are `_used` among all continuous latent entries."""
        continuous = [one for one in self._fit.likelihood.graph.latents if not one.is_discrete]
        sizes = [one.example.size for one in continuous]
        is_used = np.repeat([one in self._latents for one in continuous], sizes)
        return np.flatnonzero(is_used)[self._used]
