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
from likelihoodlab.likelihood.integrating import hamiltonian, laplace_error
from likelihoodlab.likelihood.integrating.groups import Groups, by_variable
from likelihoodlab.likelihood.integrating.joint import JointDensity
from likelihoodlab.likelihood.integrating.laplace import (
    Conditional,
    Gaussian,
    LaplaceKernels,
    Structure,
    restricted_adjustment,
)
from likelihoodlab.likelihood.integrating.marginal import (
    NEWTON_STEPS,
    MarginalObjective,
    laplace_method,
)
from likelihoodlab.likelihood.integrating.tilt import Tilt
from likelihoodlab.likelihood.proving.linearity import fixed_effects
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.streams import latin_hypercube, stream

# About how many evaluations a second derivative costs.
_SECOND_DERIVATIVE = 4


class _Compiled(NamedTuple):
    kernels: LaplaceKernels
    gaussian: Callable[..., Any]
    remainder: Callable[..., Any]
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
        self.is_approximate, self.method = not is_exact, laplace_method(is_exact, draws, tilt)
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
            others = _gaussian, laplace_error.remainder, laplace_error.exact_scores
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
        mode = self._call(self._compiled[0].gaussian, x, self._with_modes(x, data)).mode
        return list(by_variable(self.graph, mode).values())

    @property
    def _draws_shape(self) -> tuple[int, int, int]:
        count = hamiltonian.n_transitions(len(self.rows.unit_of_term))
        return hamiltonian.PAIRS, len(self.rows.unit_of_entry), 2 * count

    def check_compiler(self) -> Callable[[], object]:
        # Both threads must find the same kernels.
        kernels, units = self.kernels, np.zeros(self.rows.size)
        data = *self.graph.data, np.zeros(len(self.rows.unit_of_entry)), units

        def compile_check() -> None:
            with double_precision():
                given = (
                    self.space.centre,
                    data,
                    units,
                    jax.ShapeDtypeStruct(self._draws_shape, float),
                )
                self._compiled[0].exact_scores.lower(kernels.constants, *given).compile()

        return compile_check if self.is_approximate else super().check_compiler()

    def check(
        self, x: Array, data: Sequence[Array], weights: Array, run: int
    ) -> tuple[Array, bool]:
        compiled, known = self._compiled[0], tuple(self._with_modes(x, data))
        unit, (pairs, size, count) = self.rows.unit_of_entry, self._draws_shape
        with double_precision():
            given = self.kernels.constants, *jax.device_put((x, known))
            at = partial(compiled.remainder, *given, compiled.gaussian(*given))

            def remainder(z: Array) -> tuple[Array, Array]:
                height, force, _ = at(z)
                return np.asarray(height), np.asarray(force)

            draws = np.array([*hamiltonian.draws(remainder, unit, len(weights), count // 2, run)])
            deviation = np.asarray(at(stream("other modes", run).normal(size=draws[0].shape))[2][0])
        by_pair = draws.reshape(count, pairs, size).transpose(1, 2, 0)
        scores = self._call(compiled.exact_scores, x, known, weights, by_pair)

        def find_modes(starts: Array) -> list[Array]:
            one = tuple(array[None] for array in data)
            return self.kernels.find_modes(np.tile(x, (len(starts), 1)), one, starts)

        others = laplace_error.has_other_modes(find_modes, unit, deviation)
        return scores, bool(np.any(others & (weights > 0)))


def _gaussian(conditional: Conditional, constants: Constants, x: Any, data: Any) -> Gaussian:
    return conditional.given(x, data, constants).approximation(0)


def _stratified_normals(count: int, draws: int) -> Array:
    """Standard normal draws over (entry, draw), stratified for each entry and in mirrored pairs."""
    rng = stream("importance sampling")
    levels = latin_hypercube(rng, count, draws // 2) / 2
    z = ndtri(levels) * rng.choice([-1, 1], levels.shape)
    return np.hstack([z, -z])
