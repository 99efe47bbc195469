"""Laplace's formula for each group, which is exact where the joint log density is quadratic."""

from typing import Any

import jax
import jax.numpy as jnp

from likelihoodlab import tolerances as tol
from likelihoodlab.likelihood.compiling.kernels import UNIT_ROUNDOFF
from likelihoodlab.likelihood.compiling.program import Mode
from likelihoodlab.likelihood.integrating.joint import (
    HALF_LOG_TWO_PI,
    JointDensity,
    Peak,
    find_modes,
    newton_step,
)


def laplace_terms(
    joint: JointDensity, is_quadratic: bool, x: Any, data: Any, constants: Any, mode: Mode
) -> tuple[Any, Any]:
    """A `TermFunction`. With no continuous latent variable, it is just the sum over states."""
    v = jnp.zeros(shape := constants[-1].idle.shape)
    if not shape[1]:
        return joint(x, data, constants, v, "with_errors" if mode == "with_errors" else "exact")

    def density(v: Any) -> Any:
        return joint(x, data, constants, v)[0]

    if is_quadratic:
        # One Newton step from anywhere reaches the mode, and the curvature is the same there.
        peak, gain = Peak.of(density, v), 0.0
        v = newton_step(peak.factor, peak.gradient)
    else:
        fixed = jax.lax.stop_gradient(x)
        v, factor, gain = find_modes(lambda v: joint(fixed, data, constants, v)[0], shape)
        # These steps leave the mode where it is, but each gives it one more exact derivative in x.
        for _ in range(0 if mode == "with_errors" else 2):
            v = v + newton_step(factor, jax.grad(lambda v: density(v).sum())(v))
        peak = Peak.of(density, v)
    height, error = joint(
        x, data, constants, v, "with_errors" if mode == "with_errors" else "exact"
    )
    terms = height + shape[1] * HALF_LOG_TWO_PI - peak.half_log_determinant
    # The determinant loses digits in proportion to the condition of the curvature.
    inflation = jnp.sum(jnp.diagonal(peak.curvature, 0, 1, 2) * jnp.sum(peak.factor**2, 2), 1)
    unfinished = jnp.where(gain > tol.NEARLY_CONVERGED, jnp.sqrt(gain), 0.0) / UNIT_ROUNDOFF
    return jnp.where(jnp.isnan(terms), -jnp.inf, terms), error + inflation + unfinished


def restricted_adjustment(
    joint: JointDensity, effects: Any, x: Any, data: Any, constants: Any, weights: Any
) -> Any:
    """What integrating over the fixed effects adds to a normal log-likelihood, which gives REML.

    That is minus half the log determinant of their information (Harville 1974, Biometrika 61, 383),
    which is a Schur complement in the joint Hessian. `effects` lists their coordinates.
    """
    v = jnp.zeros(constants[-1].idle.shape)

    def total(x: Any, v: Any) -> Any:
        return jnp.sum(weights * joint(x, data, constants, v)[0])

    def along(axis: Any) -> Any:
        return jax.jvp(lambda x: jax.grad(total, (0, 1))(x, v), (x,), (axis,))[1]

    own, mixed = jax.vmap(along)(jnp.eye(len(x))[effects])
    information = -own[:, effects]
    if v.shape[1]:
        factor = Peak.of(lambda v: joint(x, data, constants, v)[0], v).factor
        whitened = jnp.einsum("pgi,gik->pgk", mixed, factor)
        inverse_weights = 1 / jnp.where(weights > 0, weights, 1.0)
        information -= jnp.einsum("pgk,qgk,g->pq", whitened, whitened, inverse_weights)
    return (
        len(effects) * HALF_LOG_TWO_PI - jnp.log(jnp.diag(jnp.linalg.cholesky(information))).sum()
    )
