"""Laplace's formula with its gradient and Hessian, which is exact for normal responses.

It is the joint log density at the mode, less half the log determinant of the curvature there. The
first part has exact derivatives of both orders. The second has an exact gradient, from selected
entries of the inverse, and central differences of that gradient give its Hessian.
"""

from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite, pieces
from likelihoodlab.likelihood.compiling.kernels import UNIT_ROUNDOFF
from likelihoodlab.likelihood.integrating.joint import HALF_LOG_TWO_PI
from likelihoodlab.likelihood.linear.conditional import Conditional
from likelihoodlab.likelihood.linear.factor import inverse_factors
from likelihoodlab.likelihood.linear.integral import pairs_of, quadratic_form
from likelihoodlab.likelihood.linear.network import Network
from likelihoodlab.likelihood.linear.row_model import Layout, Order

# A step of the differences changes the curvatures and the loadings by about this share.
_RELATIVE_STEP = 1e-4
# The entries of the rows and of the borders that are worked on at once.
ENTRIES_AT_ONCE = 2**16
# The rounds of a sparse factorisation are short, and so need this many times as large a batch.
_FOR_ROUNDS = 4


def lanes_at_once(blocks: Layout) -> float:
    return ENTRIES_AT_ONCE * (_FOR_ROUNDS if isinstance(blocks, Network) else 1) / blocks.entries


class Determinant(NamedTuple):
    """What the log determinant depends on."""

    # For REML, the coordinates of the fixed effects, which then join the effects in it.
    fixed_effects: Array | None
    # The coordinates that can change it, and those that are bounded.
    moving: Array
    bounded: Array
    # Whether one-sided differences are close enough for its Hessian, as they are for a refit.
    is_rough: bool = False


class Laplace:
    """An `Integral`. `weights` are over (point, unit), and `mode` is known if it is given.

    If it `needs_slopes`, all that those use of the rows is worked out in one pass.
    """

    def __init__(
        self,
        given: Conditional,
        weights: Array,
        determinant: Determinant,
        start: Array | None = None,
        mode: Array | None = None,
        needs_slopes: bool = False,
    ) -> None:
        self.given, self._weights, self._determinant = given, weights, determinant
        self._others, self._known = range(1, 1 + given.model.n_others), dict[Order, Array]()
        found = None if mode is not None else given.mode(start)
        self.v = cast(Array, mode if found is None else found.v)
        self._gain = np.zeros((1, 1, 1)) if found is None else found.gain
        if needs_slopes and not given.is_quadratic:
            in_channels = [(*first, j) for first in ((), (0,), (0, 0)) for j in (0, *self._others)]
            self._at_mode((), *in_channels)
        if found is not None and given.is_quadratic:
            self.factor = found.factor
        else:
            self.factor = given.factor(*self._at_mode((0, 0)))

    def _at_mode(self, *orders: Order) -> list[Array]:
        """Derivatives of the rows' log densities, each of which is worked out only once."""
        if missing := [order for order in orders if order not in self._known]:
            self._known.update(zip(missing, self.given.derivatives(self.v, *missing), strict=True))
        return [self._known[order] for order in orders]

    @cached_property
    def _row_weights(self) -> Array:
        return self._weights[:, None].take(self.given.blocks.unit_of_row, -1)

    @cached_property
    def _slot_weights(self) -> Array:
        return self._weights[:, None].take(self.given.blocks.unit_of_slot, -1)

    @cached_property
    def terms(self) -> Array:
        height = self.given.height(self.v, *self._at_mode(()))
        terms = height - self.given.blocks.sum_slots(self.factor.half_log_determinants)
        return np.where(np.isnan(terms), -np.inf, terms)[:, 0]

    @property
    def errors(self) -> Array:
        given, blocks = self.given, self.given.blocks
        own, slopes = self._at_mode(None, (0,))
        own = own + np.abs(slopes) * given.model.offset_errors(given.x, given.data)
        rounding = blocks.sum_rows(own) + blocks.sum_slots(self.factor.inflation + self.v**2)
        unfinished = np.where(self._gain > tol.NEARLY_CONVERGED, np.sqrt(self._gain), 0.0)
        return (UNIT_ROUNDOFF * rounding + np.minimum(unfinished, tol.LARGE))[:, 0]

    @cached_property
    def _restricted(self) -> tuple[Array, Array, Array]:
        """REML's adjustment, and the fixed effects' whitened residuals and their effects.

        The adjustment is minus half the log determinant of the information on the fixed effects
        (Harville 1974, Biometrika 61, 383).
        """
        given, columns = self.given, self._determinant.fixed_effects
        axes = np.eye(given.x.shape[1])[None]
        design = given.model.jacobians(given.x[:1], axes, given.data)[0][:, columns]
        weights = -self._at_mode((0, 0))[0]
        effects = self.factor.solve(given.onto_slots(weights * design))
        residuals = design - given.through_rows(effects)
        information = (self._row_weights * weights * residuals) @ residuals.mT
        information += (self._slot_weights * given.blocks.prior * effects) @ effects.mT
        root = inverse_factors(information)
        value = np.sum(HALF_LOG_TWO_PI + np.log(np.diagonal(root, 0, 1, 2)), axis=1)
        return value, root @ residuals, root @ effects

    @property
    def adjustment(self) -> Array:
        return np.zeros(1) if self._determinant.fixed_effects is None else self._restricted[0]

    @cached_property
    def covariances(self) -> tuple[Array, Array]:
        """The variance of each row's predictor, and its covariance with each of its effects."""
        loadings = self.given.loadings
        covariances = self.factor.covariances(loadings)
        variances = self.given.blocks.dot(loadings, covariances)
        if self._determinant.fixed_effects is not None:
            _, residuals, effects = self._restricted
            variances = variances + np.sum(residuals**2, axis=1, keepdims=True)
            shared = self.given.blocks.at_rows(effects) * self.given.blocks.on_links(residuals)
            covariances = covariances - shared.sum(axis=1, keepdims=True)
        return variances, covariances

    def joint_slopes(self, v: Array) -> list[Array]:
        """Those of the joint log density with the effects at `v`, over (point, vector, row)."""
        orders = [(j,) for j in (0, *self._others)]
        first, *others = (
            self._at_mode(*orders) if v is self.v else self.given.derivatives(v, *orders)
        )
        return [
            first,
            *np.moveaxis(self.given.blocks.on_links(first) * self.given.blocks.at_rows(v), 2, 0),
            *others,
        ]

    def determinant_slopes(
        self, variances: Array, covariances: Array, pull: Array | None = None
    ) -> list[Array]:
        """Those of minus half the log determinant, in which the mode follows the parameters.

        A `pull` on the effects is multiplied by the movement of their mode, and added.
        """
        given, others, count = self.given, self._others, len(self._others)
        second, *of_others = self._at_mode((0, 0), *((0, 0, j) for j in others))
        loadings = given.blocks.on_links(second) * covariances
        of_others = [variances * third / 2 for third in of_others]
        offset = np.zeros((1, 1, 1))
        if not given.is_quadratic:
            orders = (0,), (0, 0, 0), *((0, j) for j in others)
            first, third, *mixed = self._at_mode(*orders)
            offset = variances * third / 2
            moved = self.factor.solve(given.onto_slots(offset) + (0.0 if pull is None else pull))
            change = given.through_rows(moved)
            offset = offset + change * second
            loadings = loadings + given.blocks.on_links(offset) * given.blocks.at_rows(self.v)
            loadings = loadings + given.blocks.on_links(first) * given.blocks.at_rows(moved)
            of_others = [of_others[j] + change * mixed[j] for j in range(count)]
        return [offset, *np.moveaxis(loadings, 2, 0), *of_others]

    @cached_property
    def _of_determinant(self) -> list[Array]:
        return self.determinant_slopes(*self.covariances)

    @cached_property
    def slopes(self) -> list[Array]:
        pairs = zip(self.joint_slopes(self.v), self._of_determinant, strict=True)
        return [(a + b)[:, 0] for a, b in pairs]

    def curvature(self, basis: Array) -> Array:
        given, model = self.given, self.given.model
        moving, axes = self._determinant.moving, np.eye(len(self._determinant.moving))[None]
        hessian, moves, rates = self._of_joint(basis)
        directions = basis
        if not moving.all():
            # With normal responses only the variances matter, and they are few.
            directions, moves = axes, 0.0 * moves[:1, :, :1]
            rates = self._rates(model.jacobians(given.x, axes, given.data))
        rates = np.maximum(rates, np.abs(directions * self._determinant.bounded[:, None]).max(1))
        steps = finite(_RELATIVE_STEP / rates)[:, moving]
        changes = self._differences(directions.mT[:, moving], moves[:, moving], steps)
        changes = changes @ basis if moving.all() else basis[:, moving].mT @ changes @ basis
        # The differences include the part in which the channels curve.
        arguments = self._row_weights[:, 0], [a[:, 0] for a in self._of_determinant], given.data
        return hessian + changes - model.pulled_back("hessian", given.x, basis, *arguments)

    def _of_joint(self, basis: Array) -> tuple[Array, Array, Array]:
        """The Hessian of the joint density at its mode, the moves of that mode, and `_rates`."""
        given, blocks = self.given, self.given.blocks
        jacobians = given.model.jacobians(given.x, basis, given.data)
        of_loadings, channels = self._channels(jacobians)
        first, *seconds = self._at_mode((0,), *pairs_of(len(channels)))
        hessian = quadratic_form(channels, [self._row_weights * second for second in seconds])
        pulls = sum(second * channel for second, channel in zip(seconds, channels, strict=False))
        mixed = (
            given.loadings * blocks.on_links(np.asarray(pulls))
            + blocks.on_links(first) * of_loadings
        )
        whitened = self.factor.whiten(blocks.onto_slots(mixed))
        hessian = hessian + (self._slot_weights * whitened) @ whitened.mT
        if given.is_quadratic and not self._determinant.moving.all():
            return hessian, whitened, np.zeros(0)
        return hessian, self.factor.colour(whitened), self._rates(jacobians)

    def _channels(self, jacobians: list[Array]) -> tuple[Array, list[Array]]:
        """The Jacobians of the loadings, and of the density's channels with the effects held."""
        end = 1 + len(self.given.blocks.colours)
        of_loadings = np.stack(np.broadcast_arrays(*jacobians[1:end]), axis=2)
        of_predictor = jacobians[0] + self.given.blocks.dot(
            of_loadings, self.given.blocks.at_rows(self.v)
        )
        return of_loadings, [of_predictor, *jacobians[end:]]

    def _rates(self, jacobians: list[Array]) -> Array:
        """About the relative change in the curvature for a unit step along each direction."""
        given, (of_loadings, channels) = self.given, self._channels(jacobians)
        orders, dot = [(0, 0), *((0, 0, j) for j in range(len(channels)))], given.blocks.dot
        second, *thirds = map(np.abs, self._at_mode(*orders))
        spread = given.blocks.size + np.sum(second * dot(given.loadings, given.loadings), axis=2)
        rates = np.sqrt(np.sum(second * dot(of_loadings, of_loadings), axis=2) / spread)
        for third, channel in zip(thirds, channels, strict=True):
            squares = channel**2
            rates = rates + finite(
                np.vecdot(third * np.abs(channel), squares) / np.vecdot(second, squares)
            )
        if not given.is_quadratic:
            # The third derivative vanishes where a probability is one half, but the fourth does
            # not.
            rates = rates + np.sqrt(np.max(second * channels[0] ** 2, axis=2))
        return finite(rates)

    def _differences(self, directions: Array, moves: Array, steps: Array) -> Array:
        """The change in the determinant's gradient, over (point, direction, coordinate).

        The mode is moved along its tangent. The error of that is the same on both sides, and
        cancels.
        """
        given, blocks = self.given, self.given.blocks
        count = max(len(a) for a in (directions, moves, steps, given.x, self._weights))
        count = (
            count
            if given.is_quadratic and len(self.factor.inflation) == 1
            else max(count, given.count)
        )
        each, size = directions.shape[1:]
        sides = 1 if self._determinant.is_rough else 2
        point, direction, side = np.indices((count, each, sides)).reshape(3, -1)

        def at(array: Array, which: Array) -> Array:
            return array if len(array) == 1 else array[which]

        signed = (1 - 2 * side) * steps[point % len(steps), direction]
        x = at(given.x, point) + signed[:, None] * directions[point % len(directions), direction]
        gradients = np.empty((len(point), size))
        for part in map(np.array, pieces(len(point), 1, int(lanes_at_once(blocks)))):
            own, v = point[part], given.origin
            if not given.is_quadratic:
                shifts = signed[part, None] * moves[own % len(moves), direction[part]]
                v = at(self.v, own) + shifts[:, None]
            data = tuple(at(array, own) for array in given.data)
            moved = Conditional(given.model, blocks, given.is_quadratic, x[part], data)
            weights = at(self._weights, own)
            other = Laplace(moved, weights, self._determinant, mode=v, needs_slopes=True)
            gradients[part] = other._gradient_of_determinant
        ahead, *others = np.moveaxis(gradients.reshape(count, each, sides, size), 2, 0)
        behind = others[0] if others else self._gradient_of_determinant[:, None]
        return np.where(steps[:, :, None] > 0, (ahead - behind) / (sides * steps[:, :, None]), 0.0)

    @property
    def _gradient_of_determinant(self) -> Array:
        given, slopes = self.given, [a[:, 0] for a in self._of_determinant]
        arguments = np.eye(given.x.shape[1])[None], self._row_weights[:, 0], slopes, given.data
        return given.model.pulled_back("gradient", given.x, *arguments)
