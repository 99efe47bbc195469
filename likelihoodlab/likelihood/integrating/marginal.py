"""What the objectives of all models with latent variables share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax
from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.compiling.program import Program
from likelihoodlab.likelihood.integrating.groups import Groups
from likelihoodlab.likelihood.integrating.joint import JointDensity
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.solvers import Data

# About how many steps finding a mode takes.
NEWTON_STEPS = 10


def latent_names(graph: ModelGraph) -> str:
    return ", ".join(repr(one.name) for one in graph.latents[:8])


class MarginalObjective(Objective):
    """Its rows are groups. `method` says in words how the latent variables are integrated out."""

    rows: Groups
    method: str

    def __init__(
        self, graph: ModelGraph, row_dim: str | None, groups: Groups, *options: Any
    ) -> None:
        super().__init__(graph, row_dim, groups, *options)
        self.rows, self.unit_sizes, self.row_dim = groups, groups.sizes, row_dim

    def compile_joint(
        self, build: Callable[[JointDensity], Any], *key: Any
    ) -> tuple[Any, list[Any]]:
        """What `build` makes of the joint density, and the data that follow its constants."""
        graph, latent = self.graph, self.graph.latent_inputs
        inputs = [*graph.parameters, *latent, *graph.inputs[len(graph.parameters) :]]
        kinds = [one.is_discrete for one in graph.latents]
        shapes, count = [one.example.shape for one in graph.latents], len(graph.joint_terms)

        def of_program(program: Program) -> Any:
            return build(JointDensity(program, self.parameters, kinds, shapes, count))

        outputs, n_varying = (
            [*graph.joint_terms, *graph.constraints],
            len(graph.parameters + latent),
        )
        return self._compile(inputs, outputs, n_varying, of_program, self.rows.size, *key)

    def modes(self, x: Array, data: Sequence[Array]) -> list[Array]:
        """Each latent input at its mode or in its likeliest state, given one data set."""
        raise NotImplementedError

    def given_latent(self, x: Array, data: Data) -> list[Array]:
        count = max(map(len, (x, *data)))
        found = [self.modes(x[i % len(x)], [a[i % len(a)] for a in data]) for i in range(count)]
        return [np.stack(some) for some in zip(*found, strict=True)]

    def _call(self, function: Callable[..., Any], x: Array, data: Any, *rest: Any) -> Any:
        with double_precision():
            return jax.tree.map(np.asarray, function(self.kernels.constants, x, tuple(data), *rest))
