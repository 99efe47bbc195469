"""The blocked Cholesky factorisation of I + AᵀWA, its solves, and some entries of its inverse.

Every array begins with two axes: one for a batch of points, and one for several vectors at each.
Either may have length one where all its entries agree.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from likelihoodlab.arrays import Array, diagonal_of
from likelihoodlab.likelihood.linear.blocks import Blocks, dot, sums

# Matrices with a longer side go to LAPACK one at a time: to be factored, and to be multiplied.
_LONGEST_VECTORISED, _LONGEST_MULTIPLIED = 6, 100


def times(matrices: Array, vectors: Array) -> Array:
    """Small matrices over (..., row, column, item) times vectors over (..., column, item)."""
    return dot(matrices, vectors[..., None, :, :])


def outer(a: Array, b: Array) -> Array:
    return a[..., :, None, :] * b[..., None, :, :]


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-3, -2)


def product(a: Array, b: Array) -> Array:
    return dot(a[..., :, None, :, :], transposed(b)[..., None, :, :, :])


def _inverse_factors(matrices: Array) -> Array:
    """L⁻¹ for lower triangles over (..., row, column, item). NaN unless positive definite."""
    side = matrices.shape[-2]
    rest, found = matrices.copy(), np.zeros(matrices.shape) + np.eye(side)[:, :, None]
    for k in range(side):
        pivot = np.sqrt(rest[..., k : k + 1, k, :])
        found[..., k, :, :] /= pivot
        if k + 1 < side:
            column = rest[..., k + 1 :, k, :] / pivot
            rest[..., k + 1 :, k + 1 :, :] -= outer(column, column)
            found[..., k + 1 :, :, :] -= outer(column, found[..., k, :, :])
    return found


def inverse_factors(matrices: Array) -> Array:
    """The same for an ordinary stack of matrices."""
    if matrices.shape[-1] <= _LONGEST_VECTORISED:
        return np.moveaxis(_inverse_factors(np.moveaxis(matrices, -3, -1)), -1, -3)
    found = np.empty(matrices.shape)
    for index in np.ndindex(matrices.shape[:-2]):
        # The transpose is in Fortran's order, so LAPACK needs to copy nothing.
        upper, failure = lapack.dpotrf(matrices[index].T)
        found[index] = np.nan if failure else lapack.dtrtri(upper, overwrite_c=True)[0].T
    return found


def _grams(triangles: Array) -> Array:
    """LᵀL for a stack of lower triangles. LAPACK uses their shape, to do a third of the work."""
    if triangles.shape[-1] <= _LONGEST_MULTIPLIED:
        return triangles.mT @ triangles
    found = np.empty(triangles.shape)
    for index in np.ndindex(triangles.shape[:-2]):
        upper = lapack.dlauum(triangles[index].T)[0]
        np.add(upper, upper.T, out=found[index])
        np.fill_diagonal(found[index], upper.diagonal())
    return found


class Factor:
    """`loadings` are over (..., colour, row), and `weights` are the rows' curvatures W."""

    def __init__(self, blocks: Blocks, loadings: Array, weights: Array) -> None:
        self.blocks, self.loadings, width = blocks, loadings, blocks.width
        weighted = loadings * weights[..., None, :]
        own = blocks.runs.sum(outer(weighted[..., :width, :], loadings[..., :width, :]))
        own += np.eye(width)[:, :, None] * blocks.split(blocks.prior)[0]
        # L⁻¹ of each block, over (..., colour, colour, block).
        self.leading = _inverse_factors(own)
        diagonals, pivots = (
            [np.diagonal(a, 0, -3, -2).mT.reshape(*a.shape[:2], -1)] for a in (own, self.leading)
        )
        if links := blocks.links:
            cross = outer(weighted[..., :width, :], loadings[..., width:, :])
            cross = sums(
                cross.reshape(*cross.shape[:3], -1), blocks.link_of.ravel(), len(links.slot)
            )
            # The part of L below the blocks, over (..., colour, link).
            self._below = times(links.runs.spread(self.leading), cross)
            border = outer(weighted[..., width:, :], loadings[..., width:, :])
            places, batch = blocks.border_pairs.ravel(), border.shape[:2]
            border = sums(border.reshape(*batch, -1), places, int(np.prod(links.shape)))
            border = border.reshape(*batch, *links.shape)
            np.einsum("...ii->...i", border)[:] += 1.0
            diagonals.append(diagonal_of(border).reshape(*batch, -1).copy())
            border -= links.gram(self._below)
            self._border = inverse_factors(border)
            pivots.append(diagonal_of(self._border).reshape(*batch, -1))
        inverse_pivots = np.concatenate(pivots, axis=-1)
        # For each slot: its share of half the log determinant, and the factor by which elimination
        # has shrunk its diagonal, which is that by which rounding errors have grown.
        self.half_log_determinants = -np.log(inverse_pivots)
        self.inflation = np.concatenate(diagonals, axis=-1) * inverse_pivots**2

    def _through_border(self, matrices: Array, vectors: Array) -> Array:
        found = matrices @ vectors.reshape(*vectors.shape[:2], -1, matrices.shape[-1], 1)
        return found.reshape(*found.shape[:2], -1)

    def whiten(self, gradient: Array) -> Array:
        """L⁻¹ times vectors."""
        first, rest = self.blocks.split(gradient)
        first = times(self.leading, first)
        found = first.reshape(*first.shape[:2], -1)
        if not (links := self.blocks.links):
            return found
        rest = rest - sums(dot(self._below, links.runs.spread(first)), links.slot, rest.shape[-1])
        return np.concatenate([found, self._through_border(self._border, rest)], axis=-1)

    def colour(self, z: Array) -> Array:
        """L⁻ᵀ times vectors, which makes standard normal ones draws from the approximation."""
        first, rest = self.blocks.split(z)
        if links := self.blocks.links:
            rest = self._through_border(self._border.mT, rest)
            first = first - links.runs.sum(self._below * rest.take(links.slot, -1)[..., None, :])
        first = times(transposed(self.leading), first)
        found = first.reshape(*first.shape[:2], -1)
        return np.concatenate([found, rest], axis=-1) if links else found

    def solve(self, gradient: Array) -> Array:
        return self.colour(self.whiten(gradient))

    @cached_property
    def selected_inverse(self) -> tuple[Array, ...]:
        """The inverse within each block, at the links, and within each border.

        These are the recursions of Takahashi, which are all that a gradient needs.
        """
        upper = transposed(self.leading)
        if not (links := self.blocks.links):
            return (product(upper, self.leading),)
        border = _grams(self._border)
        carried = links.times(self._below, border)
        inner = links.runs.sum(outer(carried, self._below)) + np.eye(self.blocks.width)[:, :, None]
        own = product(product(upper, inner), self.leading)
        return own, -times(links.runs.spread(upper), carried), border.reshape(*border.shape[:2], -1)

    def covariances(self, loadings: Array) -> Array:
        """Over (..., colour, row): that of each of a row's effects with this sum of them."""
        blocks, (own, *others) = self.blocks, self.selected_inverse
        first, rest = loadings[..., : blocks.width, :], loadings[..., blocks.width :, :]
        found = times(blocks.runs.spread(own), first)
        if not others:
            return found
        cross, border = others[0].take(blocks.link_of, -1), others[1].take(blocks.border_pairs, -1)
        of_border = times(transposed(cross), first) + times(border, rest)
        return np.concatenate([found + times(cross, rest), of_border], axis=-2)

    def between(self, first: Array, second: Array) -> Array:
        """The covariances of pairs of slots at one point, or NaN where they are not at hand.

        A slot of -1 is none.
        """
        blocks, (own, *others) = self.blocks, self.selected_inverse
        first, second = np.broadcast_arrays(first, second)
        count, found = len(blocks.unit_of_block), np.where((first < 0) | (second < 0), 0.0, np.nan)
        end, is_pair = blocks.width * count, np.isnan(found)
        shared = is_pair & (np.maximum(first, second) < end) & (first % count == second % count)
        found[shared] = own[
            0, 0, first[shared] // count, second[shared] // count, first[shared] % count
        ]
        if blocks.links:
            side, first, second = blocks.side, first - end, second - end
            shared = (np.minimum(first, second) >= 0) & (first // side == second // side)
            found[shared] = others[1][0, 0, first[shared] * side + second[shared] % side]
        return found
