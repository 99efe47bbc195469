"""Adaptive quadrature over the effects of each group, with as many nodes as that group needs.

The nodes are centred on the group's mode and scaled by its curvature. Derivatives are moments under
the distribution of the effects given the data: the gradient by Fisher's identity, and the Hessian
by that of Louis (1982).

Given the effects of a border, such as a site's, those of its blocks are independent. So each block
is integrated at each node of the border, and the work grows only in proportion to the rows.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from likelihoodlab.arrays import Array, finite
from likelihoodlab.effort import spend
from likelihoodlab.likelihood.compiling.kernels import UNIT_ROUNDOFF
from likelihoodlab.likelihood.integrating.joint import HALF_LOG_TWO_PI
from likelihoodlab.likelihood.linear import rules
from likelihoodlab.likelihood.linear.blocks import Blocks, Runs, sums
from likelihoodlab.likelihood.linear.conditional import Conditional
from likelihoodlab.likelihood.linear.factor import Factor
from likelihoodlab.likelihood.linear.integral import pairs_of, quadratic_form
from likelihoodlab.likelihood.linear.row_model import Order, RowDensity
from likelihoodlab.likelihood.linear.rules import Rule

# The nodes need only a rough centre, so the search for it ends at this predicted gain.
_ROUGH_MODE = 1e-2
# Nodes times rows that are worked on at once, and up to which a finer rule costs no more time.
_ENTRIES_AT_ONCE, _FREE_ENTRIES = 2**15, 2**11
# The effort of a pass over some groups, and of one row at one node for each result.
_PASS_EFFORT, _ENTRY_EFFORT = 200.0, 0.008
# The errors of the rules are measured on about this many rows, and are then allowed for with this
# margin and within these factors of their estimates.
_ROWS_CALIBRATED, _MARGIN, _FACTORS = 4000, 2.0, (1e-3, 1e3)


class Accuracy(NamedTuple):
    # The error that is allowed in each group's log-likelihood, and the first levels of its rule,
    # over (axis, group).
    tolerance: float
    first_levels: Array
    # For each level, the multiple of its estimated errors that was found to bound the true ones.
    factors: Array
    # The finest level that may be used, counted from the end if it is negative.
    last_level: int = -1


class _Pass(NamedTuple):
    """One rule on some of the groups of all points. They lie end to end, as do their rows."""

    rule: Rule
    groups: Array
    rows: Array
    # The blocks of each group, and the rows of each block.
    nests: Runs
    runs: Runs
    # Each node's share of the integral, over (outer node, group) and over (node, block).
    outer_shares: Array
    shares: Array
    # Over (node, row), or smaller: the derivatives of the rows' log densities that were asked for.
    derivatives: list[Array]


def dimensions(blocks: Blocks) -> int:
    """The number of axes of the rules."""
    return blocks.side + blocks.width


class Quadrature:
    """An `Integral`. `order` is that of the derivatives that are needed.

    Groups whose weight is zero are left out, and get a term of zero.
    """

    adjustment = np.zeros(1)

    def __init__(
        self,
        given: Conditional,
        weights: Array,
        accuracy: Accuracy,
        order: int,
        start: Array | None,
    ) -> None:
        self.given, self._accuracy = given, accuracy
        self._blocks = blocks = cast(Blocks, given.blocks)
        self._count, self._n_others = max(given.count, len(weights)), given.model.n_others
        self.v, found, _ = given.mode(start, _ROUGH_MODE)
        factor, axes = cast(Factor, found), _axes(blocks)
        moves = factor.colour(axes[None])
        # The effects and the predictors as multiples of a rule's columns, (1, z).
        effects = np.concatenate([self.v, np.broadcast_to(moves, (len(self.v), *axes.shape))], 1)
        self._effects = blocks.at_rows(effects)
        predictors = blocks.dot(given.loadings, self._effects)
        predictors[:, :1] += given.offset
        self._predictors = self._flat(predictors)
        self._priors = self._flat(_log_priors(blocks, effects, factor.half_log_determinants))
        self._units = blocks.unit_of_block[blocks.groups.starts]
        self._weights = self._flat(weights.take(self._units, -1)[:, None])[0]
        self._nests, self._runs = (
            Runs(np.tile(runs.lengths, self._count)) for runs in (blocks.groups, blocks.runs)
        )
        self._n_rows = self._nests.sum(self._runs.lengths)
        size = dimensions(blocks)
        least = rules.finest_within(size, _FREE_ENTRIES / len(blocks.rows))
        self._last = accuracy.last_level % rules.n_rules(size)
        self.levels = np.tile(
            np.maximum(accuracy.first_levels, least).clip(max=self._last), self._count
        )
        self.group_terms, self.group_errors = np.zeros(len(self._weights)), 0.0 * self.levels
        self._moments: Array | None = None
        if order < 2:
            self._integrate(order)

    def _flat(self, values: Array) -> Array:
        """From (point, component, item) to (component, point and item)."""
        whole = np.broadcast_to(values, (self._count, *values.shape[1:]))
        return whole.swapaxes(0, 1).reshape(values.shape[1], -1)

    def _by_point(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], self._count, -1)

    def _by_unit(self, values: Array) -> Array:
        return sums(self._by_point(values), self._units, self._blocks.n_units)

    def _passes(self, *orders: Order) -> Iterator[_Pass]:
        """Each group at ever finer rules until its error is small. Its last pass is what counts."""
        density, blocks = self.given.density((), *orders), self._blocks
        n_rows, size = len(blocks.rows), dimensions(blocks)
        arguments = [
            a.ravel() if a.size == 1 else self._flat(np.broadcast_to(a, (len(a), 1, n_rows)))[0]
            for a in density.arguments
        ]
        waiting, tolerance = np.flatnonzero(self._weights > 0), self._accuracy.tolerance
        while waiting.size:
            # A finer rule comes later in this order, so each rule is used only once.
            rank = np.ravel_multi_index(tuple(self.levels[:, waiting]), [self._last + 1] * size)
            groups, waiting = waiting[rank == rank.min()], waiting[rank > rank.min()]
            levels = self.levels[:, groups[0]].tolist()
            rule = rules.rule(tuple(levels), not blocks.prior.all(), blocks.side)
            entries = np.cumsum(self._n_rows[groups]) * len(rule.nodes)
            for some in np.split(groups, np.flatnonzero(np.diff(entries // _ENTRIES_AT_ONCE)) + 1):
                yield self._pass(rule, some, density._replace(arguments=arguments))
            errors = self.group_errors[:, groups] * self._accuracy.factors[levels, None]
            self.group_errors[:, groups] = errors
            is_coarse = (errors.sum(axis=0) > tolerance) & (errors > tolerance / size)
            is_coarse &= np.less(levels, self._last)[:, None]
            for axis in np.flatnonzero(is_coarse.any(axis=1)):
                own = is_coarse[axis]
                finer = rules.next_level(size, levels[axis], errors[axis, own], tolerance / size)
                self.levels[axis, groups[own]] = finer.clip(max=self._last)
            waiting = np.concatenate([waiting, groups[is_coarse.any(axis=0)]])

    def _pass(self, rule: Rule, groups: Array, density: RowDensity) -> _Pass:
        nests, blocks = self._nests.take(groups)
        runs, rows = self._runs.take(blocks)
        each = density.tape.effort + _ENTRY_EFFORT * len(density.orders)
        spend(each * len(rows) * len(rule.nodes), _PASS_EFFORT + density.tape.overhead)
        own = density._replace(arguments=[a if a.size == 1 else a[rows] for a in density.arguments])
        predictors = rule.nodes @ self._predictors.take(rows, 1)
        densities, *whole = (
            np.broadcast_to(a.reshape(a.shape[-2:]), predictors.shape) for a in own(predictors)
        )
        logs = runs.sum(densities) + rule.products @ self._priors.take(blocks, 1) + rule.log_weights
        inner, shares = _log_sum(logs.reshape(len(rule.outer_log_weights), -1, len(blocks)))
        self.group_terms[groups], outer = _log_sum(nests.sum(inner) + rule.outer_log_weights)
        if self._blocks.side:
            shares = finite(shares) * nests.spread(outer)[:, None]
        shares = shares.reshape(logs.shape)
        self.group_errors[:, groups] = nests.sum(rule.errors(shares))
        if np.any(is_remote := shares == 0):
            # A node that has no share may have no finite slope either.
            whole = [np.where(runs.spread(is_remote), 0.0, a) for a in whole]
        return _Pass(rule, groups, rows, nests, runs, outer, shares, whole)

    def _first_moments(self, one: _Pass, by_row: Array) -> None:
        """The means of the predictor's slope times (1, z), and of the other channels' slopes."""
        size = len(self._predictors)
        if self._moments is None:
            self._moments = np.zeros((size + self._n_others, self._predictors.shape[1]))
        first, *others = one.derivatives[: 1 + self._n_others]
        self._moments[:size, one.rows] = one.rule.nodes.T @ (by_row * first)
        for j, slopes in enumerate(others):
            self._moments[size + j, one.rows] = np.einsum("kr,kr->r", by_row, slopes)

    def _integrate(self, order: int) -> None:
        for one in self._passes(*[(j,) for j in range(1 + self._n_others) if order]):
            if order:
                self._first_moments(one, one.runs.spread(one.shares))

    @property
    def terms(self) -> Array:
        terms = self._by_unit(self.group_terms)
        return np.where(np.isnan(terms), -np.inf, terms)

    @property
    def errors(self) -> Array:
        given, blocks = self.given, self._blocks
        own, slopes = given.derivatives(self.v, None, (0,))
        own = own + np.abs(slopes) * given.model.offset_errors(given.x, given.data)
        rounding = UNIT_ROUNDOFF * (blocks.sum_rows(own)[:, 0] + 1)
        # On a bound the slope may be undefined, which must not hide the error of the rule.
        return finite(rounding) + self._by_unit(self.group_errors.sum(axis=0))

    @cached_property
    def slopes(self) -> list[Array]:
        size = len(self._predictors)
        shape = size + self._n_others, self._predictors.shape[1]
        moments = self._by_point(np.zeros(shape) if self._moments is None else self._moments)
        loadings = sum(self._effects[:, a].swapaxes(0, 1) * moments[a] for a in range(size))
        return [moments[0], *np.asarray(loadings), *moments[size:]]

    def curvature(self, basis: Array) -> Array:
        """The mean of the joint Hessian plus the covariance of the joint score."""
        given, size, n_others = self.given, len(self._predictors), self._n_others
        offset, *rest = given.model.jacobians(given.x, basis, given.data)
        colours = range(len(self._blocks.colours))
        channels = [
            sum((rest[c] * self._effects[:, a, None, c] for c in colours), offset * (a == 0))
            for a in range(size)
        ] + rest[len(colours) :]
        jacobians = np.stack([self._flat(channel).T for channel in channels], axis=1)
        # Each of these channels stands for one of the density's, times a column of the rule.
        pairs = pairs_of(1 + n_others)
        meaning = [(0, a) for a in range(size)] + [(1 + j, 0) for j in range(n_others)]
        wanted = [
            (pairs.index((meaning[a][0], meaning[b][0])), meaning[a][1] * size + meaning[b][1])
            for a, b in np.transpose(np.triu_indices(len(meaning)))
        ]
        means = np.zeros((len(wanted), self._predictors.shape[1]))
        spread = np.zeros((len(self._weights), basis.shape[-1], basis.shape[-1]))
        for one in self._passes(*((j,) for j in range(1 + n_others)), *pairs):
            self._first_moments(one, by_row := one.runs.spread(one.shares))
            weighted = [by_row * second for second in one.derivatives[1 + n_others :]]
            for k, (pair, column) in enumerate(wanted):
                means[k, one.rows] = one.rule.products[:, column] @ weighted[pair]
            spread[one.groups] = _score_covariances(one, jacobians)
        means = self._by_point(means * np.repeat(self._weights, self._n_rows))
        covariance = self._by_point(np.moveaxis(spread, 0, -1) * self._weights).sum(axis=-1)
        return quadratic_form(channels, list(means[:, :, None])) + np.moveaxis(covariance, -1, 0)


def _axes(blocks: Blocks) -> Array:
    """Over (axis of a rule, slot), with ones in the whitened slots that lie along it."""
    own, border = blocks.split(np.arange(blocks.size))
    of_blocks = blocks.side + own.ravel() // own.shape[1]
    axis = np.concatenate([of_blocks, np.arange(len(border)) % max(blocks.side, 1)])
    return np.eye(dimensions(blocks))[:, axis]


def _log_priors(blocks: Blocks, effects: Array, half_log_determinants: Array) -> Array:
    """The effects' log density and Jacobian, over (point, product of a rule's columns, block).

    A border's part goes to the first of its blocks, less what the rule's weights already hold.
    """
    size = effects.shape[1]
    found = (-blocks.prior * effects[:, :, None] * effects[:, None] / 2).reshape(
        len(effects), size**2, -1
    )
    found[:, :1] += (1 - blocks.prior) * HALF_LOG_TWO_PI - half_log_determinants
    own, border = blocks.split(found)
    own = own.sum(axis=2)
    if blocks.side:
        slots = np.arange(border.shape[-1])
        border[:, (1 + slots % blocks.side) * (size + 1), slots] += 1 / 2
        first = np.searchsorted(blocks.unit_of_block, blocks.split(blocks.unit_of_slot)[1])
        own += sums(border, first, own.shape[-1])
    return own


def _log_sum(logs: Array) -> tuple[Array, Array]:
    """The log of the sum of the exponentials along the last axis but one, and their shares."""
    logs[np.isnan(logs)] = -np.inf
    highest = logs.max(axis=-2, keepdims=True)
    shares = np.exp(logs - highest)
    total = shares.sum(axis=-2, keepdims=True)
    shares /= total
    return (highest + np.log(total))[..., 0, :], shares


def _score_covariances(one: _Pass, jacobians: Array) -> Array:
    """That of each group's joint score, from Jacobians over (row, channel, direction).

    By the law of total variance, it is the mean over the outer nodes of each block's covariance,
    plus the covariance of the sum of the blocks' means.
    """
    nodes, outer, (_, n_channels, width) = one.rule.nodes.T, one.outer_shares.T, jacobians.shape
    scores = np.empty((len(one.runs.lengths), width, nodes.shape[1]))
    # Blocks with equally many rows make a stack of matrices, which is quickly multiplied.
    for length in np.unique(one.runs.lengths):
        blocks = np.flatnonzero(one.runs.lengths == length)
        rows = (one.runs.starts[blocks, None] + np.arange(length)).ravel()
        slopes = np.empty((len(rows), n_channels, nodes.shape[1]))
        np.multiply(one.derivatives[0].T[rows, None], nodes, out=slopes[:, : len(nodes)])
        for j in range(len(nodes), n_channels):
            slopes[:, j] = one.derivatives[1 + j - len(nodes)].T[rows]
        own = jacobians[one.rows[rows]].reshape(len(blocks), -1, width)
        scores[blocks] = own.mT @ slopes.reshape(len(blocks), -1, nodes.shape[1])
    shares = np.ascontiguousarray(one.shares.T)[:, None]
    by_outer = (*scores.shape[:2], outer.shape[1], -1)
    inner = shares.reshape(len(shares), 1, outer.shape[1], -1)
    means = finite(np.vecdot(scores.reshape(by_outer), inner) / inner.sum(axis=3))
    scores = (scores.reshape(by_outer) - means[..., None]).reshape(scores.shape)
    within = np.add.reduceat((scores * shares) @ scores.mT, one.nests.starts)
    if outer.shape[1] == 1:
        return within
    means = np.add.reduceat(means, one.nests.starts)
    means -= means @ outer[:, :, None]
    return within + (means * outer[:, None]) @ means.mT


def calibrated_factors(given: Conditional, weights: Array, tolerance: float) -> Array:
    """`Accuracy.factors`, from each rule's true errors in some groups at one point.

    The estimates that null rules give are often a hundred times too large.
    """
    blocks = cast(Blocks, given.blocks)
    shape = dimensions(blocks), len(blocks.groups.starts)
    factors = np.ones(rules.n_rules(dimensions(blocks)))
    step = 1 + len(given.blocks.rows) // _ROWS_CALIBRATED
    weights = weights * (np.arange(weights.shape[1]) % step == 0)
    finest = Quadrature(given, weights, Accuracy(tolerance, np.zeros(shape, int), factors), 0, None)
    for level in range(finest.levels.max()):
        first = np.minimum(finest.levels, level)
        found = Quadrature(given, weights, Accuracy(np.inf, first, factors), 0, finest.v)
        is_coarser = (finest.levels > level) & (found.levels == level)
        if is_coarser.any():
            true = np.abs(found.group_terms - finest.group_terms)[is_coarser.any(axis=0)].sum()
            ratio = _MARGIN * true / found.group_errors[is_coarser].sum()
            factors[level] = np.clip(np.nan_to_num(ratio, nan=1.0), *_FACTORS)
    return factors
