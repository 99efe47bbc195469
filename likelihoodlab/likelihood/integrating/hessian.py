"""The exact Hessian of a sum of terms that each touch few entries, from few derivatives.

Entries are coloured so that no term touches two of one colour (Gebremedhin, Manne and Pothen 2005,
SIAM Review 47, 629). Second derivatives along two colours then give an element of every term's own
Hessian at once, so two crossed factors or a chain need three evaluations. Where terms touch many
entries, Hessian-vector products give one column of every group's Hessian at a time instead.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import csgraph, jax, jnp
from likelihoodlab.likelihood.integrating.elimination import (
    DenseBlockError,
    Plan,
    plan_elimination,
    position_in_group,
)

# With more pairs of entries in the terms than this, the groups are simply taken to be dense.
_MOST_PAIRS = 3e7
# The most second derivatives of single terms that one Hessian may take.
_MOST_DERIVATIVES = 3e7


class SparseHessian(NamedTuple):
    plan: Plan
    colour: Any
    # The pairs of colours to differentiate along. There are none if columns are taken instead.
    pairs: Any
    # Where each derivative is stored: over (pair, term), or over (colour, entry).
    targets: Any
    # Where the diagonal element of each entry is stored.
    diagonal: Any

    @classmethod
    def of(cls, pattern: Any) -> "SparseHessian":
        """`pattern` is a sparse boolean matrix over (term, entry)."""
        group, widths = components(pattern)[1], np.diff(pattern.indptr)
        is_sparse = np.sum(widths.astype(float) ** 2) < _MOST_PAIRS
        neighbours = (pattern.T @ pattern).tocsr() if is_sparse else None
        plan, slot = plan_elimination(neighbours, group), position_in_group(group)
        side, pairs = int(slot.max(initial=-1)) + 1, np.zeros((0, 2), int)
        if is_sparse and widths.max() * (widths.max() + 1) / 2 < side:
            colour = greedy_colours(neighbours)
            pairs = np.transpose(np.triu_indices(colour.max() + 1))
        if min(len(pairs) or side, side) * len(widths) > _MOST_DERIVATIVES:
            raise DenseBlockError(side)
        if 0 < len(pairs) < side:
            # The place of the entry of each colour that each term touches, or -1.
            touched, (term, entry) = np.full((colour.max() + 1, len(widths)), -1), pattern.nonzero()
            touched[colour[entry], term] = plan.place[entry]
            column, row = np.sort(touched[pairs.T], axis=0)
        else:
            colour, pairs, members = slot, pairs[:0], np.full((side, group.max(initial=-1) + 1), -1)
            members[slot, group] = plan.place
            column, row = members[:, group], plan.place
        targets = np.where(column < 0, plan.n_stored, plan.stored_at(row, column)).astype(np.int32)
        return cls(plan, colour, pairs, targets, plan.stored_at(plan.place, plan.place))

    def factor(self, curvature: Any) -> Any:
        """The `cholesky.Factor` of these entries. Its module imports JAX, so it is loaded late."""
        from likelihoodlab.likelihood.integrating.cholesky import Factor

        return Factor.of(self.plan, curvature)

    def curvature(self, terms: Callable[[Any], Any], v: Any) -> Any:
        """Minus the Hessian of the sum of `terms` at `v`, stored as the plan says."""

        def along(colour: Any) -> Any:
            return (self.colour == colour).astype(float)

        def of_each_term(pair: Any) -> Any:
            def slopes(v: Any) -> Any:
                return jax.jvp(terms, (v,), (along(pair[0]),))[1]

            return jax.jvp(slopes, (v,), (along(pair[1]),))[1]

        def column(colour: Any) -> Any:
            return jax.jvp(jax.grad(lambda v: terms(v).sum()), (v,), (along(colour),))[1]

        if len(self.pairs):
            found = jax.vmap(of_each_term)(self.pairs)
        else:
            found = jax.vmap(column)(jnp.arange(len(self.targets)))
        return jnp.zeros(self.plan.n_stored).at[self.targets].add(-found, mode="drop")


def components(pattern: Any) -> tuple[Array, Array]:
    """The connected group of each term, or -1 if it touches no entry, and that of each entry."""
    count = pattern.shape[1]
    links = sparse.block_array([[sparse.csr_array((count, count)), pattern.T], [pattern, None]])
    labels = csgraph.connected_components(links, directed=False)[1]
    # Components are numbered in the order of their first members, and the entries come first.
    of_entry, of_term = labels[:count], labels[count:]
    return np.where(of_term <= of_entry.max(initial=-1), of_term, -1), of_entry


def greedy_colours(neighbours: Any) -> Array:
    colour = np.full(neighbours.shape[0], -1)
    for entry, others in enumerate(np.split(neighbours.indices, neighbours.indptr[1:-1])):
        taken = set(colour[others].tolist())
        colour[entry] = next(k for k in range(len(taken) + 1) if k not in taken)
    return colour
