"""The objective of a model with latent variables: the marginal log density of each group."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.compiling.kernels import Kernels
from likelihoodlab.likelihood.compiling.objective import KERNELS, Objective
from likelihoodlab.likelihood.compiling.program import Program
from likelihoodlab.likelihood.compiling.structure import fingerprint, with_data_as_inputs
from likelihoodlab.likelihood.integrating import quadrature
from likelihoodlab.likelihood.integrating.groups import Groups
from likelihoodlab.likelihood.integrating.joint import JointDensity, Peak, find_modes
from likelihoodlab.likelihood.integrating.laplace import laplace_terms, restricted_adjustment
from likelihoodlab.likelihood.integrating.linearity import fixed_effects, is_quadratic, refuse_kinks
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.solvers import Data

# The most combinations of discrete states in a group, and the most states of one entry that are
# all summed. A count with more is summed only as far as it matters.
_MOST_COMBINATIONS, _MOST_STATES = 1024, 64
# The most continuous latent entries in one group, whose Hessian is dense.
_LARGEST_GROUP = 200
# Entries of the joint density that are worked on at once, and the most nodes that this takes.
_ENTRIES_A_CHUNK, _LARGEST_CHUNKS = 2**15, {1: 4, 2: 16, 3: 64}
# Finding the modes, and the second pass for derivatives, cost about this many evaluations.
_OVERHEAD = 10


class MarginalObjective(Objective):
    """Its rows are groups. `method` says in words how the latent variables are integrated out."""

    rows: Groups

    def __init__(self, graph: ModelGraph, row_dim: str | None, laplace: bool, reml: bool) -> None:
        super().__init__(graph, row_dim, laplace, reml)
        self.rows = Groups(graph, row_dim)
        self.unit_sizes, placement = self.rows.sizes, self.rows.placement
        size, entries = placement.idle.shape[1], len(placement.unit_of_term)
        self._states, has_count = self._discrete_states()
        self._is_quadratic = is_quadratic(graph, self.parameters)
        self.effects = fixed_effects(graph, self.parameters) if reml else None
        refuse_kinks(graph)
        if laplace and size and len(self._states) > 1:
            raise ModelError(
                '`integration="laplace"` does not cover discrete states. Leave it out.'
            )
        chunk = int(np.clip(_ENTRIES_A_CHUNK // entries, 1, _LARGEST_CHUNKS.get(size, 16)))
        self._rule = None
        if has_count:
            self._rule, self.method = quadrature.counting_rule(chunk), "summation"
        elif not size:
            self.method = "summation"
        elif size <= _LARGEST_GROUP and (self._is_quadratic or laplace):
            self.method = (
                "the exact normal formula" if self._is_quadratic else "Laplace's approximation"
            )
        elif size <= quadrature.MOST_DIMENSIONS:
            self._rule, self.method = (
                quadrature.trapezoidal_rule(size, chunk),
                "adaptive quadrature",
            )
        else:
            remedy = 'Accept an approximation of unknown error with `integration="laplace"`.'
            raise ModelError(
                f"{self._names} cannot be integrated out: one connected group has {size} "
                f"continuous entries. The limit is {quadrature.MOST_DIMENSIONS} for quadrature, "
                f"and {_LARGEST_GROUP} for a linear normal model or Laplace's approximation. "
                + (remedy if size <= _LARGEST_GROUP else "Use fewer crossed or serial effects.")
            )
        evaluations = self._rule.usual_size + _OVERHEAD if self._rule else _OVERHEAD * size + 1
        self.cost = entries * len(self._states) * evaluations

    @property
    def _names(self) -> str:
        return ", ".join(repr(one.name) for one in self.graph.latents[:8])

    def _discrete_states(self) -> tuple[Array, bool]:
        """Each combination of a group's discrete states, or else whether it has one long count."""
        placement = self.rows.placement
        slots, lengths = placement.idle_discrete.shape[1], np.ones(placement.idle_discrete.shape[1])
        for one, places in zip(self.graph.latents, placement.places, strict=True):
            if one.is_discrete:
                np.maximum.at(lengths, places.ravel() % slots, one.n_states)
        if slots == 1 and lengths[0] > _MOST_STATES and not placement.idle.shape[1]:
            return np.zeros((1, 1), int), True
        if np.log(lengths).sum() > np.log(_MOST_COMBINATIONS):
            raise ModelError(
                f"{self._names} cannot be summed out: one connected group has {slots} discrete "
                f"entries, with more than {_MOST_COMBINATIONS} combinations of states. Sum a chain "
                "of states by the forward algorithm, and give any count an upper limit."
            )
        return np.array(list(np.ndindex(*lengths.astype(int))), int), False

    @cached_property
    def _compiled(self) -> tuple[JointDensity, Kernels]:
        graph, placement = self.graph, self.rows.placement
        latent = graph.latent_inputs
        given = [*graph.parameters, *latent, *graph.inputs[len(graph.parameters) :]]
        outputs, data = with_data_as_inputs(given, [*graph.joint_terms, *graph.constraints])
        inputs = [*given, *data]

        def build() -> tuple[JointDensity, Kernels]:
            program = Program(inputs, outputs, len(graph.parameters) + len(latent))
            is_discrete = [one.is_discrete for one in graph.latents]
            joint = JointDensity(
                program, self.parameters, is_discrete, len(graph.joint_terms), self._states
            )
            sizes = program.constants, self.rows.size, self.space.bounded, 4 * self.cost
            if self._rule is not None:
                return joint, quadrature.QuadratureKernels(joint, self._rule, *sizes)
            reml = (
                None
                if self.effects is None
                else partial(restricted_adjustment, joint, self.effects)
            )
            return joint, Kernels(partial(laplace_terms, joint, self._is_quadratic), *sizes, reml)

        structure = fingerprint(inputs, outputs)
        shapes = placement.idle.shape, placement.idle_discrete.shape
        layout = cloudpickle.dumps((graph.blocks, shapes, self.method, self._states, self.effects))
        joint, kernels = KERNELS.get(structure and (structure, layout), build)
        return joint, kernels.with_data([*data.values(), placement])

    @property
    def kernels(self) -> Kernels:  # type: ignore[override]
        return self._compiled[1]

    @cached_property
    def _posterior(self) -> Callable[..., Any]:
        joint, rule, (units, size) = self._compiled[0], self._rule, self.rows.placement.idle.shape
        is_count = rule is not None and not size
        states = np.unique(rule.nodes)[:, None] if rule is not None and is_count else self._states

        def posterior(constants: Any, x: Any, data: Any) -> tuple[Any, ...]:
            def density(table: Any) -> Any:
                v, state = jnp.split(table, [size], axis=1)
                return joint.at_state(x, data, constants, v, state.astype(int))[0]

            def weight(state: Any) -> Any:
                if rule is None or is_count:
                    return density(jnp.tile(1.0 * state, (units, 1)))
                return quadrature.integrate(density, rule, units, state[None]).value

            shares = jnp.ones((1, units))
            if len(states) > 1:
                shares = jax.nn.softmax(jax.lax.map(weight, states), axis=0)
            v, factor = jnp.zeros((units, size)), jnp.zeros((units, size, size))
            if size:
                likeliest = jnp.asarray(states)[shares.argmax(axis=0)]
                v = find_modes(given := lambda v: density(jnp.hstack([v, likeliest])), v.shape)[0]
                factor = Peak.of(given, v).factor
            return v, factor, shares, states

        return jax.jit(posterior)

    def posterior(self, x: Array, data: Sequence[Array]) -> list[Array]:
        """The latent variables given one data set, at one point.

        Returns the modes, their covariance factors, the probability of each combination of states
        in each group, and those combinations.
        """
        with double_precision():
            return [
                np.asarray(part) for part in self._posterior(self.kernels.constants, x, tuple(data))
            ]

    def latent_inputs(self, v: Array, states: Array) -> list[Array]:
        """The value of each latent input, from tables over (unit, slot)."""
        pairs = zip(self.graph.latents, self.rows.placement.places, strict=True)
        return [
            (states.ravel()[at] + one.lowest).astype(int) if one.is_discrete else v.ravel()[at]
            for one, at in pairs
        ]

    def given_latent(self, x: Array, data: Data) -> list[Array]:
        """Each latent input at its mode or in its likeliest state, for a batch."""
        found = []
        for i in range(max(map(len, (x, *data)))):
            v, _, shares, states = self.posterior(x[i % len(x)], [a[i % len(a)] for a in data])
            found.append(self.latent_inputs(v, states[shares.argmax(axis=0)]))
        return [np.stack(some) for some in zip(*found, strict=True)]
