"""The marginal likelihood of small groups, by summation and quadrature."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiling.kernels import Constants, Kernels
from likelihoodlab.likelihood.integrating import quadrature
from likelihoodlab.likelihood.integrating.groups import Groups
from likelihoodlab.likelihood.integrating.joint import JointDensity, find_modes
from likelihoodlab.likelihood.integrating.marginal import (
    NEWTON_STEPS,
    MarginalObjective,
    latent_names,
)
from likelihoodlab.likelihood.integrating.several_modes import (
    MOST_MODES,
    Partition,
    Peaks,
    is_cut_off,
    peaks_from,
    wide_starts,
)
from likelihoodlab.likelihood.proving.linearity import has_one_latent_mode
from likelihoodlab.likelihood.reading.model_graph import ModelGraph

# The most combinations of discrete states in a group, and the most states of one entry that are
# all summed. A count with more is summed only as far as it matters.
_MOST_COMBINATIONS, _MOST_STATES = 1024, 64
# Entries of the joint density that are worked on at once, and the most nodes that this takes.
_ENTRIES_A_CHUNK, _LARGEST_CHUNKS = 2**15, {1: 4, 2: 16, 3: 64}


class _Compiled(NamedTuple):
    """The kernels, and functions of this module that JAX compiles when they are first called."""

    kernels: Kernels
    modes_and_shares: Callable[..., Any]
    all_peaks: Callable[..., Any]
    densities: Callable[..., Any]


def discrete_states(graph: ModelGraph, groups: Groups) -> tuple[Array, bool]:
    """Each combination of a group's discrete states, or else whether it has one long count."""
    placement = groups.placement
    slots, lengths = placement.idle_discrete.shape[1], np.ones(placement.idle_discrete.shape[1])
    for one, places in zip(graph.latents, placement.places, strict=True):
        if one.is_discrete:
            np.maximum.at(lengths, places.ravel() % slots, one.n_states)
    if slots == 1 and lengths[0] > _MOST_STATES and not placement.idle.shape[1]:
        return np.zeros((1, 1), int), True
    if np.log(lengths).sum() > np.log(_MOST_COMBINATIONS):
        raise ModelError(
            f"{latent_names(graph)} cannot be summed out: one connected group has {slots} "
            f"discrete entries, with more than {_MOST_COMBINATIONS} combinations of states. "
            "Sum a chain of states by the forward algorithm, and give any count an upper limit."
        )
    return np.array(list(np.ndindex(*lengths.astype(int))), int), False


class QuadratureObjective(MarginalObjective):
    """Small groups with continuous entries beside any discrete states, or with one long count."""

    def __init__(
        self,
        graph: ModelGraph,
        row_dim: str | None,
        groups: Groups,
        has_several_modes: bool = False,
        least_counts: int = 0,
    ) -> None:
        """The last two come from `with_all_modes`, for continuous entries and for a long count."""
        super().__init__(graph, row_dim, groups, has_several_modes, least_counts)
        self._has_several_modes, self._least_counts = has_several_modes, least_counts
        size, entries = groups.most_entries(False), len(groups.unit_of_term)
        self._states = discrete_states(graph, groups)[0]
        chunk = int(np.clip(_ENTRIES_A_CHUNK // entries, 1, _LARGEST_CHUNKS.get(size, 16)))
        self._rule = (
            quadrature.trapezoidal_rule(size, chunk)
            if size
            else quadrature.counting_rule(chunk, least_counts)
        )
        self.method = "adaptive quadrature" if size else "summation"
        evaluations = self._rule.usual_size + NEWTON_STEPS
        if has_several_modes:
            self.method += " around each mode"
            evaluations = MOST_MODES * evaluations + len(wide_starts(size)) * NEWTON_STEPS
        self.cost = entries * len(self._states) * evaluations

    @cached_property
    def _compiled(self) -> _Compiled:
        rule, states, placement = self._rule, self._states, self.rows.placement
        is_standard = all(one.is_standard_normal or one.is_discrete for one in self.graph.latents)
        n_observed = None if is_standard else len(self.rows.unit_of_observation)

        def build(joint: JointDensity) -> _Compiled:
            sizes = joint.program.constants, self.rows.size, self.space.bounded, 4 * self.cost
            wide = partial(_wide_starts, joint, n_observed)
            starts = wide if self._has_several_modes else None
            return _Compiled(
                quadrature.QuadratureKernels(joint, rule, states, starts, *sizes),
                jax.jit(partial(_modes_and_shares, joint, rule, states, starts)),
                jax.jit(partial(_all_peaks, joint, wide)),
                jax.jit(partial(_densities, joint)),
            )

        key = placement.idle.shape, placement.idle_discrete.shape, self.method, states
        found, data = self.compile_joint(build, *key, n_observed, self._least_counts)
        return found._replace(kernels=found.kernels.with_data(data, placement))

    @property
    def kernels(self) -> Kernels:  # type: ignore[override]
        return self._compiled.kernels

    @np.errstate(all="ignore")
    def with_all_modes(self, x: Array, data: Sequence[Array]) -> "QuadratureObjective | None":
        is_settled = self._has_several_modes or self._least_counts
        if is_settled or has_one_latent_mode(self.graph):
            return None
        same = partial(QuadratureObjective, self.graph, self.row_dim, self.rows)
        densities = partial(self._call, self._compiled.densities, x, data)
        if not self.rows.most_entries(False):
            most = max(one.n_states for one in self.graph.latents)
            counts = np.arange(min(most, quadrature.COUNTS_BY_LEVEL[-1]), dtype=float)
            tables = np.repeat(counts[:, None, None], self.rows.size, axis=1)
            needed = quadrature.counts_needed(densities(tables))
            return same(least_counts=needed) if needed else None
        for state in self._states:
            table = np.tile(1.0 * state, (self.rows.size, 1))
            main, *others = map(Peaks, *self._call(self._compiled.all_peaks, x, data, table))
            if is_cut_off(main, others, lambda table: densities(table[None])[0]).any():
                return same(has_several_modes=True)
        return None

    def state_probabilities(self, x: Array, data: Sequence[Array]) -> tuple[Array, Array]:
        return self._call(self._compiled.modes_and_shares, x, data)[1:]

    def modes(self, x: Array, data: Sequence[Array]) -> list[Array]:
        v, shares, states = self._call(self._compiled.modes_and_shares, x, data)
        kinds = [one.is_discrete for one in self.graph.latents]
        return self.rows.placement.inputs(kinds, v, states[shares.argmax(axis=0)])


def _density(joint: JointDensity, constants: Constants, x: Any, data: Any) -> Callable[[Any], Any]:
    """As a function of a table over (unit, slot), of continuous values and then discrete ones."""

    def density(table: Any) -> Any:
        v, state = jnp.split(table, [constants.structure.idle.shape[1]], axis=1)
        return joint.at_state(x, data, constants, v, state.astype(int))[0]

    return density


def _densities(joint: JointDensity, constants: Constants, x: Any, data: Any, tables: Any) -> Any:
    return jax.lax.map(_density(joint, constants, x, data), tables)


def _wide_starts(
    joint: JointDensity, n_observed: int | None, constants: Constants, x: Any, data: Any
) -> Any:
    """Over (start, unit, slot). `n_observed` is None if the latent variables are standard."""
    placement = constants.structure
    units, size = placement.idle.shape
    if n_observed is None:
        return jnp.repeat(wide_starts(size)[:, None], units, axis=1)
    # Without the terms of the observations, which are sent to no unit, the density is the prior.
    own = placement._replace(unit_of_term=placement.unit_of_term.at[:n_observed].set(units))
    prior = _density(joint, constants._replace(structure=own), x, data)
    state = jnp.zeros(placement.idle_discrete.shape)
    centre, factor, _ = find_modes(lambda v: prior(jnp.hstack([v, state])), (units, size))
    return centre + jnp.sum(factor * wide_starts(size)[:, None, None], axis=3)


def _all_peaks(
    joint: JointDensity,
    starts: quadrature.Starts,
    constants: Constants,
    x: Any,
    data: Any,
    state: Any,
) -> Peaks:
    """The mode on which the nodes are centred, and then those from wide starts, as whole tables."""
    density, wide = _density(joint, constants, x, data), starts(constants, x, data)
    wide = jnp.concatenate([jnp.zeros_like(wide[:1]), wide])
    (v, log_mass), _ = peaks_from(lambda v: density(jnp.hstack([v, state])), wide)
    return Peaks(jnp.concatenate([v, jnp.repeat(state[None], len(v), axis=0)], axis=2), log_mass)


def _modes_and_shares(
    joint: JointDensity,
    rule: Any,
    states: Array,
    starts: quadrature.Starts | None,
    constants: Constants,
    x: Any,
    data: Any,
) -> tuple[Any, ...]:
    units, size = constants.structure.idle.shape
    states = np.unique(rule.nodes)[:, None] if not size else states
    density, wide = _density(joint, constants, x, data), starts and starts(constants, x, data)

    def weight(state: Any) -> Any:
        if not size:
            return density(jnp.tile(1.0 * state, (units, 1)))
        return quadrature.integrate(density, rule, units, state[None], starts=wide).value

    v, shares = jnp.zeros((units, size)), jnp.ones((1, units))
    if len(states) > 1:
        shares = jax.nn.softmax(jax.lax.map(weight, states), axis=0)
    if size:
        likeliest = jnp.asarray(states)[shares.argmax(axis=0)]

        def given(v: Any) -> Any:
            return density(jnp.hstack([v, likeliest]))

        v = find_modes(given, v.shape)[0] if wide is None else Partition.of(given, wide).centre[0]
    return v, shares, states
