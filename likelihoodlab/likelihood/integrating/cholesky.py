"""A sparse Cholesky factorisation in plain JAX, which can therefore be differentiated."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from likelihoodlab.likelihood.integrating.elimination import Plan


class Factor(NamedTuple):
    """R such that Rᵀ R is a symmetric matrix. It is NaN in a group that is not positive definite.

    Vectors run over (entry, column), in the entries' own order.
    """

    plan: Plan
    # The sparse columns as L D Lᵀ: D, and L's elements over (step, lane).
    pivots: Any
    multipliers: Any
    # The Schur complement that is left for the dense blocks, and its lower Cholesky factor.
    blocks: Any
    lower: Any

    @classmethod
    def of(cls, plan: Plan, stored: Any) -> "Factor":
        def eliminate(stored: Any, step: Any) -> tuple[Any, None]:
            target, a, b, pivot = step
            change = _read(stored, a) * (_read(stored, b) / stored[pivot])
            return stored.at[target].add(-change, mode="drop"), None

        if plan.updates.size:
            stored = jax.lax.scan(eliminate, stored, plan.updates)[0]
        count, (n_blocks, side) = len(plan.pivots), plan.dense.shape
        multipliers = _read(stored, plan.elements[:, 2]) / stored[plan.elements[:, 1]]
        blocks = stored[count + len(plan.keys) :].reshape(n_blocks, side, side)
        blocks = blocks + jnp.tril(blocks, -1).mT + (plan.dense < 0)[:, None] * jnp.eye(side)
        return cls(plan, stored[:count], multipliers, blocks, _cholesky(blocks))

    @property
    def half_log_determinants(self) -> Any:
        """A share for each entry, such that those of a group sum to that of its matrix."""
        shares = jnp.zeros(self.plan.dense.shape)
        if shares.size:
            shares = shares.at[:, 0].set(_half_log_determinant(self.blocks))
        return jnp.concatenate([jnp.log(self.pivots) / 2, shares.ravel()])[self.plan.place]

    @jax.jit
    def whiten(self, b: Any) -> Any:
        """R⁻ᵀ b, which turns a gradient into one along unit standard deviations."""
        return self._scaled(self._substitute(self._stored(b), False), False)[self.plan.place]

    @jax.jit
    def colour(self, z: Any) -> Any:
        """R⁻¹ z, which turns standard normal draws into draws with this precision."""
        return self._substitute(self._scaled(self._stored(z), True), True)[self.plan.place]

    def solve(self, b: Any) -> Any:
        return self.colour(self.whiten(b[:, None]))[:, 0]

    def _stored(self, b: Any) -> Any:
        entries = jnp.concatenate([self.plan.pivots, self.plan.dense.ravel()])
        return jnp.where(entries[:, None] < 0, 0.0, jnp.asarray(b)[entries])

    def _substitute(self, y: Any, backwards: bool) -> Any:
        """Forward or back substitution through the sparse columns."""

        def subtract(y: Any, step: Any) -> tuple[Any, None]:
            (row, column, _), multipliers = step
            target, source = (column, row) if backwards else (row, column)
            return y.at[target].add(-multipliers[:, None] * y[source]), None

        steps = self.plan.elements, self.multipliers
        return jax.lax.scan(subtract, y, steps, reverse=backwards)[0] if steps[0].size else y

    def _scaled(self, y: Any, transposed: bool) -> Any:
        sparse, dense = jnp.split(y, [len(self.pivots)])
        if dense.size:
            blocks = dense.reshape(*self.plan.dense.shape, -1)
            dense = jax.scipy.linalg.solve_triangular(
                self.lower, blocks, trans=int(transposed), lower=True
            )
        return jnp.concatenate(
            [sparse / self.pivots[:, None] ** 0.5, dense.reshape(-1, y.shape[1])]
        )


def _read(stored: Any, index: Any) -> Any:
    return stored.at[index].get(mode="fill", fill_value=0.0)


def _cholesky(blocks: Any) -> Any:
    return jax.lax.linalg.cholesky(blocks, symmetrize_input=False) if blocks.size else blocks


# Derivatives from the inverse take a fraction of the time of those through a Cholesky factor.


@jax.custom_jvp
def _half_log_determinant(blocks: Any) -> Any:
    return jnp.log(jnp.diagonal(_cholesky(blocks), 0, 1, 2)).sum(axis=1)


@_half_log_determinant.defjvp
def _half_log_determinant_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    change = jnp.sum(_inverse(*primals) * tangents[0], axis=(1, 2)) / 2
    return _half_log_determinant(*primals), change


@jax.custom_jvp
def _inverse(blocks: Any) -> Any:
    identity = jnp.broadcast_to(jnp.eye(blocks.shape[1]), blocks.shape)
    return jax.scipy.linalg.cho_solve((_cholesky(blocks), True), identity)


@_inverse.defjvp
def _inverse_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    inverse = _inverse(*primals)
    return inverse, -inverse @ tangents[0] @ inverse
