"""The likelihood of a regression that has random effects, or that is fitted by REML."""

from dataclasses import dataclass, field, replace

import numpy as np

from likelihoodlab.execution import check_size
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.integrating.choice import marginal_objective
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.parameters import Block
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.models.data.observations import Observations
from likelihoodlab.models.formulas.correlations import Correlations
from likelihoodlab.models.formulas.regression import Regression, standard_name
from likelihoodlab.models.likelihoods.building import censored_sides
from likelihoodlab.models.likelihoods.family_likelihood import (
    column_names,
    graph_of,
    n_coordinates,
    with_family_parts,
)


@dataclass(frozen=True, eq=False)
class MixedModel:
    """Its groups are part of its graph, so it serves only observations of the fitted rows."""

    model: Regression
    laplace: bool
    reml: bool
    # Simulated data may be censored on other sides than the real ones.
    _objectives: dict[object, Objective] = field(default_factory=dict)

    def likelihood_of(self, observed: Observations, _: int | None = None) -> Likelihood:
        """Any padding is dropped."""
        if observed.weights.shape[1] > observed.length:
            observed = observed.rows(
                np.arange(observed.length), observed.weights[:, : observed.length]
            )
        if (key := (column_names(observed), censored_sides(observed))) not in self._objectives:
            check_size(n_coordinates(self.model), observed.length)
            self._objectives[key] = marginal_objective(
                self._graph(observed), None, self.laplace, self.reml
            )
        objective = self._objectives[key]
        weights = 1.0 * (objective.unit_sizes[None] > 0)
        return with_family_parts(self.model, objective, observed, weights, self.likelihood_of)

    def _graph(self, observed: Observations) -> ModelGraph:
        """With the effects themselves, by their labels, as the values of the latent variables."""
        effects = self.model.effects.values()
        groupings = {standard_name(one.name): one for some in effects for one in some.groupings}
        graph = graph_of(self.model, observed, groupings)
        latents, dims, coords = [], dict(graph.dims), dict(graph.coords)
        for latent in graph.latents:
            one = groupings[latent.name]
            value = graph.latent_deterministics[one.name]
            axes = {one.factor.replace("/", "_"): one.level_labels, f"{one.name}_term": one.effects}
            if dims.keys() & axes.keys() or any(coords.get(k, v) != v for k, v in axes.items()):
                axes = {f"{one.name}_group": one.level_labels, f"{one.name}_term": one.effects}
            is_single = len(one.effects) == 1
            latents.append(
                replace(latent, name=one.name, value=value[:, 0] if is_single else value)
            )
            dims[one.name], coords = tuple(axes)[: 1 if is_single else 2], coords | axes
        blocks = [self._with_joint_range(block) for block in graph.blocks]
        return replace(
            graph,
            blocks=blocks,
            latents=latents,
            latent_deterministics={},
            dims=dims,
            coords=coords,
            covariances=tuple(some.covariances for some in effects),
        )

    def _with_joint_range(self, block: Block) -> Block:
        """The correlations of three or more effects restrict each other."""
        for name, effects in self.model.effects.items():
            sizes = [size for one in effects.groupings for size in one.sizes]
            if block.name == f"{name}_corr" and max(sizes) > 2:
                return Correlations(block.name, block.shape, block.lower, block.upper, sizes=sizes)
        return block
