"""The joint log density of each group's data and latent variables, inside a JAX trace.

Groups are independent, so one evaluation of the whole model serves them all, each at a latent value
of its own, and one Hessian-vector product gives a column of every group's Hessian.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.compiling.program import Mode, Program
from likelihoodlab.likelihood.parameters import Parameters

HALF_LOG_TWO_PI = np.log(2 * np.pi) / 2
_MOST_ITERATIONS = 100
# A step that loses height is cut by this factor, and given up once it is this short.
_BACKTRACKING, _SHORTEST_STEP = 4.0, 1e-12


@dataclass(frozen=True, eq=False)
class JointDensity:
    """The program's inputs are the parameters, the latent variables and then the data."""

    program: Program
    parameters: Parameters
    is_discrete: list[bool]
    n_terms: int
    # Each combination of a group's discrete states, over (combination, slot).
    states: Array

    def at_state(
        self, x: Any, data: Any, constants: Any, v: Any, state: Any, mode: Mode = "exact"
    ) -> tuple[Any, Any]:
        """The density and its rounding error, at latent tables over (unit, slot)."""
        own, placement = len(self.program.constants), constants[-1]
        pairs = zip(self.is_discrete, placement.places, placement.lowest, strict=True)
        latent = [state.ravel()[at] + low if whole else v.ravel()[at] for whole, at, low in pairs]
        inputs = [*self.parameters.traced(x), *latent, *data, *constants[own:-1]]
        outputs, errors = self.program.run(inputs, constants[:own], mode)

        def by_unit(terms: list[Any]) -> Any:
            entries = jnp.concatenate([term.ravel() for term in terms[: self.n_terms]])
            return jax.ops.segment_sum(entries, placement.unit_of_term, len(v))

        # An idle slot holds a standard normal or a single state, whose integral is one.
        density = by_unit(outputs) - jnp.sum(placement.idle * (v**2 / 2 + HALF_LOG_TWO_PI), axis=1)
        possible = jnp.isfinite(density) & ~jnp.any(placement.idle_discrete & (state > 0), axis=1)
        for constraint in outputs[self.n_terms :]:
            possible &= jnp.all(constraint == 0)
        return jnp.where(possible, density, -jnp.inf), by_unit(errors)

    def __call__(
        self, x: Any, data: Any, constants: Any, v: Any, mode: Mode = "exact"
    ) -> tuple[Any, Any]:
        """The same, summed over the discrete states."""
        states = jnp.repeat(self.states[:, None], len(v), axis=1)
        if len(states) == 1:
            return self.at_state(x, data, constants, v, states[0], mode)

        def at_each(x: Any, v: Any, states: Any) -> tuple[Any, Any]:
            return jax.vmap(lambda one: self.at_state(x, data, constants, v, one, mode))(states)

        # An impossible state has no finite slope, so the likeliest is differentiated in its place.
        first = at_each(*jax.lax.stop_gradient((x, v)), states)[0]
        possible = first > first.max(axis=0) + np.log(tol.TINY)
        likeliest = jnp.asarray(self.states)[jnp.argmax(first, axis=0)]
        density, error = at_each(x, v, jnp.where(possible[:, :, None], states, likeliest))
        density = jnp.where(possible, density, -jnp.inf)
        return jax.nn.logsumexp(density, axis=0), jnp.sum(jax.nn.softmax(density, 0) * error, 0)


class Peak(NamedTuple):
    """Each group's log density at a latent value, with its gradient and negative Hessian there."""

    v: Any
    height: Any
    gradient: Any
    curvature: Any

    @classmethod
    def of(cls, density: Callable[[Any], Any], v: Any) -> "Peak":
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

    @property
    def half_log_determinant(self) -> Any:
        """That of the curvature, and NaN where it is not positive definite."""
        if self.v.shape[1] == 1:
            return jnp.log(self.curvature[:, 0, 0]) / 2
        return jnp.log(jnp.diagonal(jnp.linalg.cholesky(self.curvature), 0, 1, 2)).sum(axis=1)


def newton_step(factor: Any, gradient: Any) -> Any:
    return jnp.sum(factor * jnp.sum(gradient[:, :, None] * factor, axis=1)[:, None], axis=2)


def find_modes(density: Callable[[Any], Any], shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """Damped Newton steps in all groups at once: the modes, their factors and the gains left."""

    def advance(state: Any) -> Any:
        v, height, factor, step, gain, length, iteration = state
        trial = Peak.of(density, v + length[:, None] * step)
        rises = trial.height >= height - tol.ROUNDING * jnp.abs(height)
        rises &= jnp.isfinite(trial.height + trial.gradient.sum(axis=1))
        new_factor = trial.factor
        new_step = newton_step(new_factor, trial.gradient)
        new = trial.v, trial.height, new_factor, new_step, jnp.sum(new_step * trial.gradient, 1) / 2
        kept = [
            jnp.where(rises.reshape(-1, *[1] * (a.ndim - 1)), a, b)
            for a, b in zip(new, (v, height, factor, step, gain), strict=True)
        ]
        length = jnp.where(rises, jnp.minimum(_BACKTRACKING * length, 1.0), length / _BACKTRACKING)
        return *kept, length, iteration + 1

    def goes_on(state: Any) -> Any:
        *_, gain, length, iteration = state
        unfinished = (gain > tol.NEARLY_CONVERGED) & (length > _SHORTEST_STEP)
        return (iteration == 0) | unfinished.any() & (iteration < _MOST_ITERATIONS)

    zeros, ones = jnp.zeros(shape), jnp.ones(shape[0])
    start = zeros, -np.inf * ones, ones[:, None, None] * jnp.eye(shape[1]), zeros, 0 * ones, ones, 0
    v, _, factor, step, gain, *_ = jax.lax.while_loop(goes_on, advance, start)
    return v + step * (gain <= tol.NEARLY_CONVERGED)[:, None], factor, gain
