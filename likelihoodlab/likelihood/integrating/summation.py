"""The marginal likelihood of groups whose latent entries are all discrete, as a sum over states."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import softmax

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, Traced, namespace
from likelihoodlab.deferred import jax
from likelihoodlab.likelihood.compiling.backends import AdaptiveKernels
from likelihoodlab.likelihood.compiling.kernels import Constants, Kernels
from likelihoodlab.likelihood.compiling.program import Mode
from likelihoodlab.likelihood.evaluating.expressions import elementwise, gather, held
from likelihoodlab.likelihood.integrating.groups import Groups
from likelihoodlab.likelihood.integrating.joint import JointDensity
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective
from likelihoodlab.likelihood.reading.model_graph import ModelGraph

# NumPy's sum is written out state by state, which for more of them is slower than compiling.
_MOST_WRITTEN_OUT = 8


class SummedObjective(MarginalObjective):
    """`states` holds each combination of a group's discrete entries, over (combination, slot)."""

    method = "summation"

    def __init__(
        self, graph: ModelGraph, row_dim: str | None, groups: Groups, states: Array, compiles: bool
    ) -> None:
        super().__init__(graph, row_dim, groups, states, compiles)
        self.states, self.cost = states, len(groups.unit_of_term) * len(states)
        self.may_use_numpy = not compiles and len(states) <= _MOST_WRITTEN_OUT

    @cached_property
    def kernels(self) -> Kernels:
        placement = self.rows.placement

        def build(joint: JointDensity) -> Kernels:
            sizes = joint.program.constants, self.rows.size, self.space.bounded, 4 * self.cost
            kind = AdaptiveKernels if self.may_use_numpy else Kernels
            return kind(partial(_summed, joint, self.states), *sizes)

        key = placement.idle_discrete.shape, self.method, self.states, self.may_use_numpy
        kernels, data = self.compile_joint(build, *key)
        return kernels.with_data(data, placement)

    @np.errstate(all="ignore")
    def state_densities(self, x: Array, data: Sequence[Array]) -> Array:
        """The joint log density of each combination in each group, by PyTensor's own code."""
        rows, values = self.rows, list(self.parameters.values(x).values())
        found = np.full((len(self.states), rows.size), -np.inf)
        for density, state in zip(found, self.states, strict=True):
            outputs = self.stabilised(
                [*values, *self._inputs(np.tile(state, (rows.size, 1)))], data
            )
            terms = np.concatenate(outputs[: len(self.graph.joint_terms)], axis=None)
            own = np.bincount(rows.unit_of_term, terms, rows.size)
            possible = np.isfinite(own) & ~np.any(rows.placement.idle_discrete & (state > 0), 1)
            density[possible] = own[possible]
        return found

    def _inputs(self, table: Array) -> list[Array]:
        return self.rows.placement.inputs([True] * len(self.graph.latents), None, table)

    def state_probabilities(self, x: Array, data: Sequence[Array]) -> tuple[Array, Array]:
        return softmax(self.state_densities(x, data), axis=0), self.states

    def modes(self, x: Array, data: Sequence[Array]) -> list[Array]:
        return self._inputs(self.states[self.state_densities(x, data).argmax(axis=0)])


def _summed(
    joint: JointDensity, states: Array, x: Traced, data: Any, constants: Constants, mode: Mode
) -> tuple[Traced, Traced]:
    """A `TermFunction`: the log-sum-exp of each unit's joint density over its states."""
    xp, (count, slots) = namespace(x), states.shape
    v, mode = np.zeros(constants.structure.idle.shape), "exact" if mode == "fast" else mode
    tables = np.repeat(states[:, None], len(v), axis=1)

    def at_each(x: Traced, tables: Traced) -> Sequence[Traced]:
        """The densities and their errors, over (combination, unit)."""
        at_one = partial(joint.at_state, x, data, constants, v, mode=mode)
        if xp is not np:
            return jax.vmap(at_one)(tables)
        each = zip(*(at_one(tables[i]) for i in range(count)), strict=True)
        return [np.concatenate(some).reshape(count, -1) for some in each]

    # An impossible state has no finite slope, so the likeliest is differentiated in its place.
    first = at_each(elementwise(held, x) if xp is np else jax.lax.stop_gradient(x), tables)[0]
    top = xp.max(first, axis=0)
    possible = first > top + np.log(tol.TINY)
    best = xp.max(xp.where(first == top, np.arange(count)[:, None], 0), axis=0)
    take = gather if xp is np else xp.take
    likeliest = take(states.ravel(), best[:, None] * slots + np.arange(slots))
    density, error = at_each(x, xp.where(possible[:, :, None], tables, likeliest))
    shares = xp.exp(xp.where(possible, density - top, -xp.inf))
    total = xp.sum(shares, axis=0)
    return top + xp.log(total), xp.sum(shares * error, axis=0) / total
