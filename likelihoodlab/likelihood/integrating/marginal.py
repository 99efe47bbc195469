"""What the objectives of all models with latent variables share."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from pytensor.graph.basic import Variable

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax
from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.compiling.kernels import Kernels
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.compiling.program import Program
from likelihoodlab.likelihood.integrating import moments
from likelihoodlab.likelihood.integrating.groups import Groups
from likelihoodlab.likelihood.integrating.joint import JointDensity
from likelihoodlab.likelihood.integrating.tilt import Tilt
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.solvers import Data

# About how many steps finding a mode takes.
NEWTON_STEPS = 10


def latent_names(graph: ModelGraph) -> str:
    return ", ".join(repr(one.name) for one in graph.latents[:8])


def laplace_method(is_exact: bool, draws: int, tilt: Tilt | None) -> str:
    if is_exact:
        return "the exact normal formula"
    corrections = [
        name
        for name, used in {"importance sampling": draws, "the exact score": tilt}.items()
        if used
    ]
    return "Laplace's approximation" + (
        f", corrected by {' and '.join(corrections)}" if corrections else ""
    )


class MarginalObjective(Objective):
    """Its rows are groups. `method` says in words how the latent variables are integrated out."""

    rows: Groups
    method: str
    # Whether it rests on Laplace's approximation, and so has `with_draws` and what follows it.
    is_approximate = False
    # The error of that, in standard errors, from which importance sampling repays its compiling.
    worth_sampling = 0.1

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

        outputs = [*graph.joint_terms, *graph.constraints]
        n_varying = len(graph.parameters + latent)
        return self._compile(inputs, outputs, n_varying, of_program, self.rows.size, *key)

    def modes(self, x: Array, data: Sequence[Array]) -> list[Array]:
        """Each latent input at its mode or in its likeliest state, given one data set."""
        raise NotImplementedError

    def state_probabilities(self, x: Array, data: Sequence[Array]) -> tuple[Array, Array]:
        """That of each combination of discrete states in each group, and those combinations."""
        raise NotImplementedError

    def with_all_modes(self, x: Array, data: Sequence[Array]) -> "MarginalObjective | None":
        """A dearer objective, if this one's quadrature misses a mode of some group at `x`."""
        return None

    def with_draws(self, draws: int) -> "MarginalObjective":
        """The same, corrected by importance sampling."""
        raise NotImplementedError

    def with_tilt(self, tilt: Tilt) -> "MarginalObjective":
        raise NotImplementedError

    def check(
        self, x: Array, data: Sequence[Array], weights: Array, run: int
    ) -> tuple[Array, bool]:
        """Independent estimates of the exact score, and whether any group has a second mode."""
        raise NotImplementedError

    def check_compiler(self) -> Callable[[], object]:
        """A function that compiles `check`, as another thread can while the fit is made."""
        return lambda: None

    def point(
        self, x: Array, data: Sequence[Array]
    ) -> tuple[dict[Variable, Array], dict[Variable, Array]]:
        """The modes of the continuous latent inputs, and the values of all the other inputs."""
        graph = self.graph
        modes = dict(zip(graph.latent_inputs, self.modes(x, data), strict=True))
        fixed = dict(zip(graph.inputs, [*self.parameters.values(x).values(), *data], strict=True))
        return modes, fixed | {
            one.input: modes.pop(one.input) for one in graph.latents if one.is_discrete
        }

    def conditional_variances(
        self, functions: Sequence[Variable], x: Array, data: Sequence[Array]
    ) -> Array:
        """Those of all entries of these graphs given the data, from the curvature at the mode."""
        return moments.conditional_variances(
            self.graph.joint_terms, functions, *self.point(x, data)
        )

    def conditional_factor(self, entries: Array, x: Array, data: Sequence[Array]) -> Array:
        """A square F such that F Fᵀ is the covariance of some of the continuous latent entries."""
        return moments.conditional_factor(self.graph.joint_terms, *self.point(x, data), entries)

    def given_latent(self, x: Array, data: Data) -> list[Array]:
        count = max(map(len, (x, *data)))
        found = [self.modes(x[i % len(x)], [a[i % len(a)] for a in data]) for i in range(count)]
        return [np.stack(some) for some in zip(*found, strict=True)]

    def _call(self, function: Callable[..., Any], x: Array, data: Any, *rest: Any) -> Any:
        constants = cast(Kernels, self.kernels).constants
        with double_precision():
            return jax.tree.map(np.asarray, function(constants, x, tuple(data), *rest))
