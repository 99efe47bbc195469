"""The marginal likelihood of groups of any size, by Laplace's formula."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax
from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.compiling.kernels import Constants
from likelihoodlab.likelihood.criterion import Criterion
from likelihoodlab.likelihood.integrating import laplace_error
from likelihoodlab.likelihood.integrating.groups import Groups
from likelihoodlab.likelihood.integrating.joint import JointDensity
from likelihoodlab.likelihood.integrating.laplace import (
    Conditional,
    LaplaceKernels,
    Structure,
    Tilt,
    restricted_adjustment,
)
from likelihoodlab.likelihood.integrating.marginal import NEWTON_STEPS, MarginalObjective
from likelihoodlab.likelihood.linearity import fixed_effects
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.streams import latin_hypercube, stream

# About how many evaluations a second derivative costs.
_SECOND_DERIVATIVE = 4
# The check of Laplace's approximation evaluates about this many terms, within these numbers of
# transitions of its chains.
_CHECK_BUDGET, _TRANSITIONS = 1e7, (12, 250)


class _Compiled(NamedTuple):
    kernels: LaplaceKernels
    modes: Callable[..., Any]
    exact_scores: Any


class LaplaceObjective(MarginalObjective):
    """Groups of any size, by Laplace's formula. `draws` and `tilt` are its two corrections."""

    def __init__(
        self,
        graph: ModelGraph,
        row_dim: str | None,
        groups: Groups,
        is_exact: bool,
        reml: bool,
        draws: int = 0,
        tilt: Tilt | None = None,
    ) -> None:
        super().__init__(graph, row_dim, groups, is_exact, reml, draws, tilt)
        self.is_quadratic, self._draws, self._tilt = is_exact, draws, tilt
        self.criterion = Criterion(fixed_effects=fixed_effects(graph, is_exact) if reml else None)
        self.method = "the exact normal formula" if is_exact else "Laplace's approximation"
        corrections = ["importance sampling"] * bool(draws) + ["the exact score"] * bool(tilt)
        self.method += f", corrected by {' and '.join(corrections)}" if corrections else ""
        terms, hessian = len(groups.unit_of_term), groups.hessian
        step = _SECOND_DERIVATIVE * terms * len(hessian.targets) + hessian.plan.cost
        self.cost = step * (1 if is_exact else NEWTON_STEPS) + (1 + draws) * terms

    def with_draws(self, draws: int) -> "LaplaceObjective":
        return LaplaceObjective(self.graph, self.row_dim, self.rows, False, False, draws)

    def with_tilt(self, tilt: Tilt) -> "LaplaceObjective":
        other = LaplaceObjective(
            self.graph, self.row_dim, self.rows, False, False, self._draws, tilt
        )
        other._compiled = self._compiled
        return other

    @cached_property
    def _compiled(self) -> tuple[_Compiled, list[Array]]:
        effects = self.criterion.fixed_effects

        def build(joint: JointDensity) -> _Compiled:
            conditional = Conditional(joint, self.rows.size, self.is_quadratic)
            reml = partial(restricted_adjustment, conditional, effects)
            sizes = joint.program.constants, self.rows.size, self.space.bounded, 4 * self.cost
            kernels = LaplaceKernels(conditional, *sizes, None if effects is None else reml)
            others = _modes, laplace_error.exact_scores
            return _Compiled(kernels, *(jax.jit(partial(one, conditional)) for one in others))

        return self.compile_joint(build, self.is_quadratic, self._draws, effects)

    @cached_property
    def kernels(self) -> LaplaceKernels:
        rows, zeros = self.rows, np.zeros(self.space.size)
        structure = Structure(
            rows.unit_of_term,
            rows.unit_of_entry,
            rows.hessian,
            _stratified_normals(len(rows.unit_of_entry), self._draws),
            self._tilt or Tilt(zeros, zeros, zeros + 1),
            rows.sizes / rows.sizes.sum(),
        )
        return self._compiled[0].kernels.with_data(self._compiled[1], structure)

    def _with_modes(self, x: Array, data: Sequence[Array]) -> list[Array]:
        if self.is_quadratic:
            return list(data)
        [mode], [gain], _ = self.kernels.find_modes(x[None], tuple(a[None] for a in data))
        return [*data, mode, gain]

    def modes(self, x: Array, data: Sequence[Array]) -> list[Array]:
        return self._call(self._compiled[0].modes, x, self._with_modes(x, data))

    @property
    def _momenta_shape(self) -> tuple[int, int, int]:
        each = 2 * laplace_error.PAIRS * laplace_error.LEAPFROG_STEPS * len(self.rows.unit_of_term)
        count = laplace_error.WARM_UP + int(np.clip(_CHECK_BUDGET / each, *_TRANSITIONS))
        return count, len(self.rows.unit_of_entry) + self.rows.size, laplace_error.PAIRS

    def compile_check(self) -> None:
        """Compile `check` without running it, as another thread can while the fit is made."""
        units, mode = np.zeros(self.rows.size), np.zeros(len(self.rows.unit_of_entry))
        given = self.space.centre, (*self.graph.data, mode, units), units
        with double_precision():
            momenta = jax.ShapeDtypeStruct(self._momenta_shape, float)
            self._compiled[0].exact_scores.lower(self.kernels.constants, *given, momenta).compile()

    def check(
        self, x: Array, data: Sequence[Array], weights: Array, run: int
    ) -> tuple[Array, bool]:
        """Independent estimates of the exact score, and whether any group has a second mode."""
        momenta = stream("exact score", run).normal(size=self._momenta_shape)
        given = x, self._with_modes(x, data), weights, momenta
        scores, draw = self._call(self._compiled[0].exact_scores, *given)
        others = laplace_error.has_other_modes(self.kernels, x, tuple(a[None] for a in data), draw)
        return scores, bool(np.any(others & (weights > 0)))


def _modes(conditional: Conditional, constants: Constants, x: Any, data: Any) -> list[Any]:
    return conditional.joint.split(conditional.given(x, data, constants).approximation(0).mode)


def _stratified_normals(count: int, draws: int) -> Array:
    """Standard normal draws over (entry, draw), stratified for each entry and in mirrored pairs."""
    rng = stream("importance sampling")
    levels = latin_hypercube(rng, count, draws // 2) / 2
    z = ndtri(levels) * rng.choice([-1, 1], levels.shape)
    return np.hstack([z, -z])
