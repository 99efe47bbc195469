"""Adaptive quadrature for each group, with nodes added until the integral stops moving.

The nodes are centred on the group's mode, scaled by its curvature, and spread by a sinh map so as
to reach long tails. On such a map the trapezoidal rule converges geometrically (Trefethen and
Weideman 2014, SIAM Review 56, 385), and halving its step keeps every node. A count with no upper
limit is summed in the same way, with the whole numbers as nodes.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.likelihood.compiling.kernels import (
    UNIT_ROUNDOFF,
    Constants,
    Kernels,
    weighted_total,
)
from likelihoodlab.likelihood.integrating.joint import JointDensity, find_modes
from likelihoodlab.likelihood.integrating.several_modes import MOST_MODES, Partition


class _Grid(NamedTuple):
    # The first step, in standard deviations, and the distance at which the sinh map sets in.
    step: float
    linear_range: float
    # By how much each level extends the grid before the map, and the number of levels.
    extension: float
    levels: int


_GRIDS = {1: _Grid(1.0, 3.0, 2.5, 6), 2: _Grid(1.3, 4.0, 1.5, 4), 3: _Grid(1.3, 4.0, 1.2, 3)}
MOST_DIMENSIONS = max(_GRIDS)
# Before the map: the radius of the first level, and the thickness of the outer shell, whose share
# of the integral stands for that of the tail beyond it.
_FIRST_RADIUS, _OUTER_SHELL = 5.0, 0.7
# Refining stops at this estimated error in the sum of all groups' log integrals. The second is for
# quick refits, which use gradients alone and need less.
_TOLERANCE, _QUICK_TOLERANCE = tol.CLEAN / 2, tol.DISTINCT
# Once a log integral changes by less than this, convergence has set in.
_SETTLED = 1e-2
# Two levels can also agree by chance, and a search would seek out such points. So the integrand's
# Fourier amplitude at three steps must be below the first of these, and fall by the second with
# each level. It does so only if the grid resolves the integrand.
_RESOLVED, _FALL_A_LEVEL = 0.02, 4.0
# The values of a count that have been summed after each level.
COUNTS_BY_LEVEL = 16 * 2 ** np.arange(11)
# A node with less than this share of its group's integral is left out of derivatives.
_NEGLIGIBLE_SHARE = 1e-20


class Rule(NamedTuple):
    """Nodes in chunks, over (chunk, node, ...), level after level."""

    nodes: Array
    log_weights: Array
    # What the checks of convergence sum. The first marks the outermost nodes of a level. The rest
    # are waves of three steps to the period, a cosine and a sine along each axis.
    probes: Array
    # For each level: the chunk at which it ends, and the log of a factor on all weights so far.
    ends: Array
    log_scales: Array
    # The power of the last change that estimates the error. Halving a step squares the error.
    order: int

    @property
    def usual_size(self) -> int:
        return int(self.ends[1] * self.nodes.shape[1])


def _rule(levels: list[tuple[Array, Array, Array]], chunk: int, *rest: Any) -> Rule:
    """Each level has its new nodes, their log weights and their probes."""

    def chunked(part: int, fill: float) -> Array:
        arrays = [level[part] for level in levels]
        pads = [np.full((-len(a) % chunk, *a.shape[1:]), fill, a.dtype) for a in arrays]
        whole = np.concatenate([part for pair in zip(arrays, pads, strict=True) for part in pair])
        return whole.reshape(-1, chunk, *whole.shape[1:])

    ends = np.cumsum([-(-len(level[0]) // chunk) for level in levels])
    return Rule(chunked(0, 0), chunked(1, -np.inf), chunked(2, 0), ends, *rest)


@cache
def trapezoidal_rule(size: int, chunk: int) -> Rule:
    grid, levels, covered = _GRIDS[size], [], -1.0
    steps = grid.step / 2.0 ** np.arange(grid.levels)
    for level, step in enumerate(steps):
        radius = _FIRST_RADIUS + level * grid.extension
        reach = int(radius / step)
        index = np.indices([2 * reach + 1] * size).reshape(size, -1).T - reach
        distance = np.linalg.norm(index * step, axis=1)
        is_new = (distance > covered) | np.any(index % 2, axis=1)
        index = index[is_new & (distance <= radius)]
        # Halving the step reverses such a wave, so each node keeps its phase at all levels.
        t, angle = index * step / grid.linear_range, (-1) ** level * 2 * np.pi / 3 * index
        is_outermost = np.linalg.norm(index * step, axis=1) > radius - _OUTER_SHELL
        probes = np.column_stack([is_outermost, np.cos(angle), np.sin(angle)])
        levels.append((grid.linear_range * np.sinh(t), np.log(np.cosh(t)).sum(axis=1), probes))
        covered = radius
    return _rule(levels, chunk, size * np.log(steps), 2)


@cache
def counting_rule(chunk: int, least: int = 0) -> Rule:
    """Its first level holds at least the `least` lowest values."""
    ends = COUNTS_BY_LEVEL[np.searchsorted(COUNTS_BY_LEVEL[:-2], least) :]
    parts = np.split(np.arange(ends[-1])[:, None], ends[:-1])
    levels = [(some, np.zeros(len(some)), np.zeros(some.shape)) for some in parts]
    return _rule(levels, chunk, np.zeros(len(ends)), 1)


def counts_needed(logs: Array) -> int:
    """How many values of a count matter, if its rule would stop short of them, and otherwise zero.

    `logs` are the joint log densities over (value, unit). The rule stops at the first level that
    adds nothing, although a second mode may lie further on.
    """
    sums = np.logaddexp.accumulate(logs)[np.minimum(COUNTS_BY_LEVEL, len(logs)) - 1]
    stop = 1 + np.argmax(np.append(np.diff(sums, axis=0).sum(axis=1)[:-1] < _TOLERANCE, True))
    enough = np.argmax(np.sum(sums[-1] - sums, axis=1) < tol.CLEAN)
    return int(COUNTS_BY_LEVEL[enough]) if enough > stop else 0


class Integral(NamedTuple):
    """Each group's log integral and its error, and what its derivatives need."""

    value: Any
    error: Any
    # The level that was reached, and the highest node of each group.
    level: Any
    best: Any
    # From a chunk's number to its latent values over (node, unit, slot), and their log weights.
    chunk: Callable[[Any], tuple[Any, Any]]


def integrate(
    density: Callable[[Any], Any],
    rule: Rule,
    n_units: int,
    states: Any,
    tolerance: float = _TOLERANCE,
    starts: Any = None,
) -> Integral:
    """`density` takes a table over (unit, slot), of continuous values and then of discrete ones.

    Each of the `states` gets nodes around its own mode, because the modes can be far apart.
    With `starts` over (start, unit, slot), so does each mode that they lead to.
    """
    nodes, log_weights, probes, ends, log_scales = map(jnp.asarray, rule[:5])
    shape, is_count = (n_units, nodes.shape[2]), nodes.dtype != float
    tables = jnp.repeat(1.0 * states[:, None], n_units, axis=1)
    parts, omitted = None, 0.0
    if starts is not None:
        parts = jax.vmap(lambda s: Partition.of(lambda v: density(jnp.hstack([v, s])), starts))(
            tables
        )
        centre, factor = jnp.concatenate(parts.centre), jnp.concatenate(parts.factor)
        tables, omitted = jnp.repeat(tables, MOST_MODES, axis=0), parts.omitted.max(axis=0)
    elif not is_count:
        modes = jax.vmap(lambda s: find_modes(lambda v: density(jnp.hstack([v, s])), shape))
        centre, factor, _ = modes(tables)

    def chunk(k: Any) -> tuple[Any, Any]:
        if is_count:
            return nodes[k][:, None] + tables, log_weights[k][:, None]
        v = centre + jnp.sum(factor * nodes[k][:, None, None, None], axis=4)
        whole = jnp.concatenate([v, jnp.repeat(tables[None], len(v), axis=0)], axis=3)
        logs = log_weights[k][:, None, None] + jnp.log(jnp.diagonal(factor, 0, 2, 3)).sum(axis=2)
        if parts is not None:
            of_each_state = partial(jax.vmap(Partition.log_shares), parts)
            logs += jax.vmap(of_each_state)(v.reshape(-1, *parts.centre.shape)).reshape(logs.shape)
        return jnp.concatenate(whole), jnp.concatenate(logs)

    def add(k: Any, state: Any) -> Any:
        top, total, waves, best = state
        v, log_weight = chunk(k)
        terms = jax.vmap(density)(v) + log_weight
        higher = jnp.maximum(top, terms.max(axis=0))
        if is_count or len(tables) > 1:
            leader = v[terms.argmax(axis=0), jnp.arange(n_units)]
            best = jnp.where((higher > top)[:, None], leader, best)
        kept, added = jnp.exp(top - higher), jnp.exp(terms - higher)
        by_node = added.reshape(-1, len(tables), n_units).sum(axis=1)
        waves = kept * waves + jnp.sum(probes[k][:, :, None] * by_node[:, None], axis=0)
        return higher, kept * total + by_node.sum(axis=0), waves, best

    def refine(state: Any) -> Any:
        level, (top, total, waves, best), before, _ = state
        sums = top, total, waves.at[0].set(0.0), best
        sums = jax.lax.fori_loop(jnp.where(level < 0, 0, ends[level]), ends[level + 1], add, sums)
        value = sums[0] + jnp.log(sums[1]) + log_scales[level + 1]
        change = jnp.abs(value - before)
        tail, amplitude = sums[2][0] / sums[1], jnp.linalg.norm(sums[2][1:], axis=0) / sums[1]
        settled = (change < _SETTLED) & (amplitude < _RESOLVED / _FALL_A_LEVEL**level)
        error = tail + jnp.where(settled, change**rule.order, change + amplitude)
        return level + 1, sums, value, error

    def goes_on(state: Any) -> Any:
        level, _, value, error = state
        # A count may become possible further on. Around a mode of zero density nothing does.
        hopeless = jnp.isneginf(value).any() & (not is_count) & (level >= 0)
        return ~(error.sum() < tolerance) & (level < len(ends) - 1) & ~hopeless

    nothing = jnp.full(n_units, -np.inf)
    zeros = jnp.zeros(n_units), jnp.zeros((probes.shape[2], n_units))
    best = tables[0] if is_count else jnp.hstack([centre[0], tables[0]])
    start = -1, (jnp.full(n_units, -tol.HUGE), *zeros, best), nothing, -nothing
    level, (*_, best), value, error = jax.lax.while_loop(goes_on, refine, start)
    return Integral(value, error + omitted, level, best, chunk)


# From the constants, a point and data to the starts of a search for several modes.
Starts = Callable[[Constants, Any, Any], Any]


class QuadratureKernels(Kernels):
    """The nodes are held while differentiating, so derivatives are posterior expectations.

    The score is the mean of the joint score. The Hessian is the mean of the joint Hessian plus the
    variance of the joint score (Louis 1982, JRSS B 44, 226).
    """

    has_plain_terms = False

    def __init__(
        self, joint: JointDensity, rule: Rule, states: Array, starts: Starts | None, *arguments: Any
    ) -> None:
        super().__init__(self._terms_at_nodes, *arguments)
        self._joint, self._rule, self._states, self._starts = joint, rule, states, starts

    def _terms_at_nodes(
        self, x: Any, data: Any, constants: Constants, mode: Any, v: Any = None
    ) -> Any:
        continuous, state = jnp.split(v, [constants.structure.idle.shape[1]], axis=1)
        return self._joint.at_state(x, data, constants, continuous, state.astype(int), mode)

    def _integral(
        self, x: Any, data: Any, constants: Constants, tolerance: float = _TOLERANCE
    ) -> Integral:
        def density(v: Any) -> Any:
            return self._terms_at_nodes(x, data, constants, "exact", v)[0]

        starts = self._starts and self._starts(constants, x, data)
        return integrate(density, self._rule, self._n_units, self._states, tolerance, starts)

    def _values(self, constants: Constants, data: Any, x: Any, weights: Any) -> tuple[Any, ...]:
        found = self._integral(x, data, constants)
        rounding = self._terms_at_nodes(x, data, constants, "with_errors", found.best)[1]
        errors = rounding + jnp.minimum(found.error, tol.LARGE) / UNIT_ROUNDOFF
        return weighted_total(found.value, weights), weighted_total(errors, weights), found.value

    def _expected(
        self,
        constants: Constants,
        data: Any,
        x: Any,
        weights: Any,
        found: Integral,
        moments: Any,
        zeros: Any,
    ) -> Any:
        """The sum over chunks of `moments` of their terms and their shares of the integrals."""
        log_scale = jnp.asarray(self._rule.log_scales)[found.level]

        def of_chunk(k: Any) -> Any:
            def terms(x: Any, v: Any) -> Any:
                return jax.vmap(
                    lambda one: self._terms_at_nodes(x, data, constants, "exact", one)[0]
                )(v)

            v, log_weight = found.chunk(k)
            shares = jnp.exp(terms(x, v) + log_weight + log_scale - found.value)
            # A remote node may have no finite slope, so the best is differentiated in its place.
            counts = (shares > _NEGLIGIBLE_SHARE) & (weights > 0)
            v = jnp.where(counts[:, :, None], v, found.best)
            return moments(lambda x: terms(x, v), jnp.where(counts, shares, 0.0))

        stop = jnp.asarray(self._rule.ends)[found.level]
        return jax.lax.fori_loop(0, stop, lambda k, s: jax.tree.map(jnp.add, s, of_chunk(k)), zeros)

    def _gradients(self, constants: Constants, data: Any, x: Any, weights: Any) -> tuple[Any, ...]:
        def gradient(terms: Callable[[Any], Any], shares: Any) -> Any:
            return jax.grad(lambda x: weighted_total(terms(x), shares * weights))(x)

        found = self._integral(x, data, constants, _QUICK_TOLERANCE)
        total = self._expected(constants, data, x, weights, found, gradient, 0 * x)
        return weighted_total(found.value, weights), total

    def _derivatives(
        self, constants: Constants, data: Any, x: Any, basis: Any, weights: Any
    ) -> Any:
        def moments(terms: Callable[[Any], Any], shares: Any) -> Any:
            def total(x: Any) -> tuple[Any, Any]:
                return weighted_total(at_nodes := terms(x), shares * weights), at_nodes

            def along(direction: Any) -> Any:
                return jax.jvp(jax.grad(total, has_aux=True), (x,), (direction,))[1]

            curvature, scores = jax.vmap(along, 1)(basis)
            scores = jnp.where(shares > 0, scores, 0.0)
            squares = jnp.einsum("ing,jng->ij", scores * shares * weights, scores)
            return curvature @ basis + squares, jnp.sum(scores * shares, axis=1)

        found = self._integral(x, data, constants)
        zeros = jnp.zeros_like(basis), jnp.zeros((len(x), len(weights)))
        second, scores = self._expected(constants, data, x, weights, found, moments, zeros)
        products = (scores * weights) @ scores.T
        return scores @ weights, second - products, products, scores
