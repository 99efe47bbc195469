"""The joint log density of each group's data and latent variables, inside a trace.

Groups are independent, so one evaluation of the whole model serves them all, each at a latent value
of its own, and one Hessian-vector product gives a column of every group's Hessian.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import namespace
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.likelihood.compiling.kernels import Constants
from likelihoodlab.likelihood.compiling.program import Mode, Program
from likelihoodlab.likelihood.evaluating.expressions import scatter
from likelihoodlab.likelihood.parameters import Parameters

HALF_LOG_TWO_PI = np.log(2 * np.pi) / 2
MOST_ITERATIONS = 100
# A step that loses height is cut by this factor, and given up once it is this short.
BACKTRACKING, SHORTEST_STEP = 4.0, 1e-12


@dataclass(frozen=True, eq=False)
class JointDensity:
    """The program's inputs are the parameters, the latent variables and then the data."""

    program: Program
    parameters: Parameters
    is_discrete: list[bool]
    shapes: list[tuple[int, ...]]
    n_terms: int

    def split(self, v: Any) -> list[Any]:
        """The latent inputs, from all their entries end to end."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes], dtype=int)
        parts = zip(jnp.split(v, ends), self.shapes, strict=False)
        return [part.reshape(shape) for part, shape in parts]

    def terms(
        self, x: Any, data: Any, constants: Constants, latent: list[Any], mode: Mode = "exact"
    ) -> tuple[Any, Any, Any]:
        """Every term end to end, their rounding errors, and whether the constraints hold."""
        count, xp = self.n_terms, namespace(x)
        inputs = [*self.parameters.traced(x), *latent, *data, *constants.of_graph]
        outputs, errors = self.program.run(inputs, constants.of_program, mode)
        checks = (xp.all(constraint == 0) for constraint in outputs[count:])
        terms, bounds = (xp.concatenate([a.ravel() for a in b[:count]]) for b in (outputs, errors))
        return terms, bounds, reduce(xp.logical_and, checks, True)

    @cached_property
    def at_entries(self) -> Callable[..., Any]:
        """`terms` from the entries end to end. JAX traces it once, however often it is used."""

        def terms(
            x: Any, data: Any, constants: Constants, v: Any, mode: Mode
        ) -> tuple[Any, Any, Any]:
            return self.terms(x, data, constants, self.split(v), mode)

        return jax.jit(terms, static_argnums=4)

    def at_state(
        self, x: Any, data: Any, constants: Constants, v: Any, state: Any, mode: Mode = "exact"
    ) -> tuple[Any, Any]:
        """Each unit's density and its rounding error, at latent tables over (unit, slot)."""
        placement, xp = constants.structure, namespace(x)
        latent = placement.inputs(self.is_discrete, v, state)
        terms, errors, is_allowed = self.terms(x, data, constants, latent, mode)
        sums = scatter if xp is np else jax.ops.segment_sum
        density, error = (sums(some, placement.unit_of_term, len(v)) for some in (terms, errors))
        # An idle slot holds a standard normal or a single state, whose integral is one.
        density = density - xp.sum(placement.idle * (v**2 / 2 + HALF_LOG_TWO_PI), axis=1)
        possible = xp.isfinite(density) & ~xp.any(placement.idle_discrete & (state > 0), axis=1)
        return xp.where(possible & is_allowed, density, -xp.inf), error


class _LocalQuadratic(NamedTuple):
    """Each group's log density at a latent value, with its gradient and negative Hessian there."""

    v: Any
    height: Any
    gradient: Any
    curvature: Any

    @classmethod
    def of(cls, density: Callable[[Any], Any], v: Any) -> "_LocalQuadratic":
        def total(v: Any) -> tuple[Any, Any]:
            return jnp.sum(height := density(v)), height

        def along(axis: Any) -> Any:
            tangent = jnp.broadcast_to(axis, v.shape)
            return jax.jvp(jax.grad(total, has_aux=True), (v,), (tangent,))

        (gradient, height), (columns, _) = jax.vmap(along, 0, (None, 1))(jnp.eye(v.shape[1]))
        return cls(v, height, gradient, -columns)

    @property
    def factor(self) -> Any:
        """F such that F Fᵀ inverts the curvature. Where that is not positive, a cautious scale."""
        if self.v.shape[1] == 1:
            exact = self.curvature**-0.5
        else:
            lower = jnp.linalg.cholesky(self.curvature)
            identity = jnp.broadcast_to(jnp.eye(self.v.shape[1]), lower.shape)
            exact = jax.scipy.linalg.solve_triangular(lower, identity, lower=True).mT
        scale = (jnp.abs(self.curvature).sum(axis=2) + jnp.abs(self.gradient) + 1) ** -0.5
        cautious = scale[:, None] * jnp.eye(self.v.shape[1])
        return jnp.where(jnp.isfinite(exact).all(axis=(1, 2), keepdims=True), exact, cautious)


def _newton_step(factor: Any, gradient: Any) -> Any:
    return jnp.sum(factor * jnp.sum(gradient[:, :, None] * factor, axis=1)[:, None], axis=2)


def find_modes(density: Callable[[Any], Any], shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """Damped Newton steps in all groups at once: the modes, their factors and the gains left."""

    def advance(state: Any) -> Any:
        v, height, factor, step, gain, length, iteration = state
        trial = _LocalQuadratic.of(density, v + length[:, None] * step)
        rises = trial.height >= height - tol.ROUNDING * jnp.abs(height)
        rises &= jnp.isfinite(trial.height + trial.gradient.sum(axis=1))
        new_factor = trial.factor
        new_step = _newton_step(new_factor, trial.gradient)
        new = trial.v, trial.height, new_factor, new_step, jnp.sum(new_step * trial.gradient, 1) / 2
        kept = [
            jnp.where(rises.reshape(-1, *[1] * (a.ndim - 1)), a, b)
            for a, b in zip(new, (v, height, factor, step, gain), strict=True)
        ]
        length = jnp.where(rises, jnp.minimum(BACKTRACKING * length, 1.0), length / BACKTRACKING)
        return *kept, length, iteration + 1

    def goes_on(state: Any) -> Any:
        *_, gain, length, iteration = state
        unfinished = (gain > tol.NEARLY_CONVERGED) & (length > SHORTEST_STEP)
        return (iteration == 0) | unfinished.any() & (iteration < MOST_ITERATIONS)

    zeros, ones = jnp.zeros(shape), jnp.ones(shape[0])
    start = zeros, -np.inf * ones, ones[:, None, None] * jnp.eye(shape[1]), zeros, 0 * ones, ones, 0
    v, _, factor, step, gain, *_ = jax.lax.while_loop(goes_on, advance, start)
    return v + step * (gain <= tol.NEARLY_CONVERGED)[:, None], factor, gain
