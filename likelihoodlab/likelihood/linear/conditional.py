"""The joint log density as a function of the effects alone, and its mode."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.effort import spend
from likelihoodlab.likelihood.integrating.joint import (
    BACKTRACKING,
    HALF_LOG_TWO_PI,
    MOST_ITERATIONS,
    SHORTEST_STEP,
)
from likelihoodlab.likelihood.linear.factor import Factor
from likelihoodlab.likelihood.linear.network import Network, NetworkFactor
from likelihoodlab.likelihood.linear.row_model import Layout, Order, RowDensity, RowModel
from likelihoodlab.solvers import Data

# The effort of a Newton step: that of its calls, and that of each row's effect or pair of links.
_STEP_EFFORT, _ENTRY_EFFORT = 200.0, 0.02
# A start that is impossible is drawn towards the origin at most this many times.
_MOST_RETREATS = 3
# After this many steps, the points that have not finished go on alone if they are so few.
_PATIENCE, _FEW_LEFT = 3, 0.25

AnyFactor = Factor | NetworkFactor


class Mode(NamedTuple):
    """Arrays begin with an axis for the points and one of length one."""

    v: Array
    factor: AnyFactor
    # For each unit: the gain that was still predicted, which is infinite if there is no mode.
    gain: Array


class Conditional:
    """At a batch of points. If the density `is_quadratic`, one Newton step finds the mode."""

    def __init__(
        self, model: RowModel, blocks: Layout, is_quadratic: bool, x: Array, data: Data
    ) -> None:
        self.model, self.blocks, self.is_quadratic = model, blocks, is_quadratic
        self.x, self.data, self.count = x, data, max(map(len, (x, *data)))
        self.offset, self.loadings = model.predictors(x, data)
        self._densities: dict[tuple[Order, ...], RowDensity] = {}

    def density(self, *orders: Order) -> RowDensity:
        if orders not in self._densities:
            self._densities[orders] = self.model.density(self.x, self.data, *orders)
        return self._densities[orders]

    def through_rows(self, v: Array) -> Array:
        """A v."""
        return self.blocks.dot(self.loadings, self.blocks.at_rows(v))

    def onto_slots(self, values: Array) -> Array:
        """Aᵀ times values for the rows."""
        return self.blocks.onto_slots(self.loadings * self.blocks.on_links(values))

    def derivatives(self, v: Array, *orders: Order) -> list[Array]:
        """Those of the rows' log densities, each with at least the axes of one vector of rows."""
        found = self.density(*orders)(self.offset + self.through_rows(v))
        return [a if a.shape[-1] > 1 else a + np.zeros(self.offset.shape[-1]) for a in found]

    def height(self, v: Array, densities: Array) -> Array:
        """The joint log density of each unit, times the constant of a Gaussian integral."""
        prior = self.blocks.prior
        of_effects = (1 - prior) * HALF_LOG_TWO_PI - prior * v**2 / 2
        height = self.blocks.sum_rows(densities) + self.blocks.sum_slots(of_effects)
        return np.where(np.isnan(height), -np.inf, height)

    def gradient(self, v: Array, slopes: Array) -> Array:
        """That of the joint log density, from the slopes of the rows in their predictor."""
        return self.onto_slots(slopes) - self.blocks.prior * v

    def factor(self, curvatures: Array) -> AnyFactor:
        """From the second derivatives of the rows in their predictor."""
        count = max(len(self.loadings), len(curvatures))
        if isinstance(self.blocks, Network):
            spend(
                _ENTRY_EFFORT * count * self.blocks.entries,
                _STEP_EFFORT * (2 + len(self.blocks.rounds) / 3),
            )
            return NetworkFactor(self.blocks, self.loadings, -curvatures)
        links = self.blocks.links
        entries = self.count * self.blocks.slots.size + (count * links.cost if links else 0)
        spend(_ENTRY_EFFORT * entries, _STEP_EFFORT)
        return Factor(self.blocks, self.loadings, -curvatures)

    @cached_property
    def origin(self) -> Array:
        return np.zeros((1, 1, self.blocks.size))

    def mode(self, start: Array | None = None, tolerance: float = tol.NEARLY_CONVERGED) -> Mode:
        """Damped Newton steps in all units at once. The last one of each is taken unchecked.

        The factor is that from before the last step.
        """
        if self.is_quadratic:
            slopes, curvatures = self.derivatives(self.origin, (0,), (0, 0))
            factor = self.factor(curvatures)
            return Mode(factor.solve(self.onto_slots(slopes)), factor, np.zeros((1, 1, 1)))
        (v, factor, gain), step = self._search(start, tolerance)
        return Mode(v + step * (gain <= tolerance).take(self.blocks.unit_of_slot, -1), factor, gain)

    def _search(self, start: Array | None, tolerance: float) -> tuple[Mode, Array]:
        """The last points and their next steps, which do not depend on the rest of the batch."""
        blocks, unit = self.blocks, self.blocks.unit_of_slot
        v = np.zeros((self.count, 1, blocks.size))
        step = v if start is None else v + start
        height = np.full((len(step), 1, blocks.n_units), -np.inf)
        gain, length = -height, np.ones(height.shape)
        retreats = 0 if start is None else _MOST_RETREATS
        for iteration in range(MOST_ITERATIONS):
            trial = v + length.take(unit, -1) * step
            densities, slopes, curvatures = self.derivatives(trial, (), (0,), (0, 0))
            found, gradient = self.height(trial, densities), self.gradient(trial, slopes)
            factor, new_step, new_gain = self._newton_step(gradient, curvatures)
            rises = (found >= height - tol.ROUNDING * np.abs(found)) & np.isfinite(found + new_gain)
            moves = rises.take(unit, -1)
            v, step = np.where(moves, trial, v), np.where(moves, new_step, step)
            height, gain = np.where(rises, found, height), np.where(rises, new_gain, gain)
            length = np.minimum(length * np.where(rises, BACKTRACKING, 1 / BACKTRACKING), 1.0)
            # A unit that has finished stays where it is, so that the others cannot affect it.
            is_lost = (length < SHORTEST_STEP) | (np.isinf(height) & (iteration >= retreats))
            length = np.where((gain <= tolerance) | is_lost, 0.0, length)
            if not (live := np.flatnonzero(length.any(axis=(1, 2)))).size:
                break
            if iteration >= _PATIENCE and live.size < _FEW_LEFT * self.count:
                (v[live], _, gain[live]), step[live] = self._only(live)._search(v[live], tolerance)
                slopes, curvatures = self.derivatives(v, (0,), (0, 0))
                factor = self._newton_step(self.gradient(v, slopes), curvatures)[0]
                break
        return Mode(v, factor, gain), step

    def _only(self, which: Array) -> "Conditional":
        x, *data = (a if len(a) == 1 else a[which] for a in (self.x, *self.data))
        return Conditional(self.model, self.blocks, self.is_quadratic, x, tuple(data))

    def _newton_step(self, gradient: Array, curvatures: Array) -> tuple[AnyFactor, Array, Array]:
        """Where the density is not concave, the rows that curve upwards count as straight."""
        factor = self.factor(curvatures)
        if np.any(curvatures > 0):
            is_saddle = np.isnan(self.blocks.sum_slots(factor.half_log_determinants))
            if is_saddle.any():
                upwards = is_saddle.take(self.blocks.unit_of_row, -1) & (curvatures > 0)
                factor = self.factor(np.where(upwards, 0.0, curvatures))
        step = factor.solve(gradient)
        return factor, step, self.blocks.sum_slots(step * gradient) / 2
