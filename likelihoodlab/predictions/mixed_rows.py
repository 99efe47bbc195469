"""New rows for a model object with random effects."""

from collections.abc import Collection, Mapping
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.models.data.covariates import require_columns
from likelihoodlab.models.families.location import Normal
from likelihoodlab.models.formulas.random_effects import GroupedDesign, Grouping
from likelihoodlab.models.formulas.regression import effects_name
from likelihoodlab.predictions.grouped_rows import GroupedRows
from likelihoodlab.predictions.rows import FamilyRows, NewRows, SolePredictor, require_complete


class MixedRows(GroupedRows):
    def __init__(
        self, fit: Fit, new_data: Any, groups: str | None, wanted: Collection[str]
    ) -> None:
        self._fit, self._latents = fit, fit.likelihood.graph.latents
        self._fixed, self._effects = FamilyRows(fit, new_data), fit.likelihood.model.effects
        self.names, frame = self._fixed.names, self._fixed.columns
        self._wanted = {"distribution", *self._fixed.own_names}.intersection(wanted)
        groupings = [one for some in self._effects.values() for one in some.groupings]
        factors = [name for one in groupings for name in one.columns]
        slopes = [name for one in groupings for part in one.parts for name in part.variables]
        covariates = [*self._fixed.needed, *slopes]
        self.group_columns = [name for name in dict.fromkeys(factors) if name not in covariates]
        is_named = any(name in frame for name in self.group_columns or factors)
        self.groups = groups or ("known" if is_named else "typical")
        # Unless all are asked for, the rows are typical of any factor that they do not name.
        self._named = [
            one
            for one in groupings
            if self.groups == "known" and (groups or all(name in frame for name in one.columns))
        ]
        if self.groups == "known" and not self._named:
            require_columns(factors, frame.columns, "new_data")
        if self.groups == "typical":
            groupings, covariates = [], self._fixed.needed
        needed = list(
            dict.fromkeys([*covariates, *(k for one in self._named for k in one.columns)])
        )
        require_columns(needed, frame.columns, "new_data")
        require_complete(frame[needed])
        self.frame = frame[needed] if needed else frame
        self._designs = {
            name: some.fitted
            if new_data is None
            else [self._design_of(one, frame) for one in some.groupings]
            for name, some in self._effects.items()
            if groupings
        }
        # Normal effects on the mean of a normal distribution only widen it.
        self._is_widened = (
            self.groups == "average"
            and type(fit.likelihood.model.inner) is Normal
            and set(self._effects) == {"mu"}
            and "mu" not in wanted
        )
        self._prepare(
            len(self._effects) if self.groups == "average" and not self._is_widened else 0
        )
        self.is_partly_known = bool(self._named) and len(self._named) < len(groupings)
        if absent := [one.factor for one in groupings if self._named and one not in self._named]:
            self.description += f", and for a typical {' and '.join(absent)}"

    def _design_of(self, grouping: Grouping, frame: pd.DataFrame) -> GroupedDesign:
        rows = grouping.at_rows(frame, "new_data", grouping in self._named)
        is_typical = self.groups == "known" and grouping not in self._named
        return rows._replace(design=0 * rows.design) if is_typical else rows

    def averaged(self, weights: Array) -> "MixedRows":
        if self.groups != "typical":
            raise ModelError('`scale="link"` is for a typical group. Leave `groups` out.')
        some = copy(self)
        some._fixed = self._fixed.averaged(weights)
        some.frame = some._fixed.frame
        some._prepare(0)
        return some

    def taking(self, part: Array) -> NewRows | None:
        return self._fixed.taking(part) if self.groups == "typical" else None

    def sole_predictor(self) -> SolePredictor | None:
        return self._fixed.sole_predictor() if self.groups == "typical" else None

    def _column(self, name: str) -> Array:
        return self._fixed.columns[name].to_numpy()

    @property
    def _varying(self) -> set[str]:
        return set(self._effects)

    @cached_property
    def _used(self) -> Array:
        found, first = [], 0
        for name, some in self._effects.items():
            for one, rows in zip(some.groupings, self._designs[name], strict=True):
                entries = first + np.arange(np.prod(one.shape)).reshape(one.shape)
                found.append(entries[np.unique(rows.codes)].ravel())
                first += entries.size
        return np.concatenate(found)

    def _spreads(self, own: Mapping[str, Array]) -> dict[str, Array]:
        """The standard deviation of what the effects add to each row's linear predictor."""
        found = {}
        for name, designs in self._designs.items():
            loadings = self._effects[name].loadings(own, designs)
            found[name] = np.sqrt(sum(loading**2 for some in loadings for loading in some))
        return found

    def _given_effects(
        self, values: Mapping[str, Array], effects: list[Array], is_single: bool
    ) -> dict[str, Any]:
        own, added = self._fixed.broadcasting(values, is_single), {}
        if self.groups == "known":
            pairs = zip(self._latents, effects, strict=True)
            standard = {one.name: value[0] if is_single else value for one, value in pairs}
            added = {
                effects_name(name): self._effects[name].on_rows(own, standard, designs)
                for name, designs in self._designs.items()
            }
        found = self._fixed.values_at(own, added)
        if self._is_widened:
            sigma = np.hypot(found["sigma"], self._spreads(own)["mu"])
            found["distribution"] = found["distribution"].at(sigma=sigma)
        return found

    def _at_nodes(
        self, values: Mapping[str, Array], nodes: Array, is_single: bool
    ) -> dict[str, Any]:
        own = self._fixed.broadcasting(values, is_single)
        spreads = zip(self._spreads(own).items(), nodes.T, strict=True)
        added = {effects_name(k): np.multiply.outer(z, spread) for (k, spread), z in spreads}
        found, n_axes = self._fixed.values_at(own, added), next(iter(added.values())).ndim

        def nodes_last(value: Array) -> Array:
            return np.moveaxis(value, -n_axes, -1)

        def at_each_node(name: str) -> Array:
            if name in self._varying:
                return nodes_last(found[name])
            return np.multiply.outer(found[name], np.ones(len(nodes)))

        plain = found["distribution"]
        given = {name: at_each_node(name) for name in plain.given}
        return {
            k: plain.at(**given) if k == "distribution" else at_each_node(k) for k in self._wanted
        }
