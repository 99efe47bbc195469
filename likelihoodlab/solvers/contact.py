"""Which walls a point touches, and the directions along them and away from them."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.curvature import diagonal_of, finite, whiten
from likelihoodlab.solvers.problem import Array, Problem
from likelihoodlab.solvers.reach import both_ways, reach


class Contact(NamedTuple):
    # An independent set of the touching walls, over (problem, slot). Spare slots hold -1.
    wall: Array
    # For each slot, a unit direction that leaves this wall and stays on the others.
    away: Array
    # For each slot, how fast the distance from this wall grows along that direction.
    rate: Array
    # A basis of the directions that stay on all of them, padded with zeros.
    along: Array
    # Which coordinates move a touching edge, and which move a touching kink.
    on_edge: Array
    on_kink: Array


def wall_weights(problem: Problem, count: int) -> Array:
    """One for each wall that is in play, and zero for those of rows that have no weight."""
    row = problem.density.walls.row
    present = np.asarray(problem.weights)[:, row] > 0
    return np.broadcast_to(present | (row < 0), (count, len(row))).astype(float)


def wall_slopes(problem: Problem, x: Array) -> tuple[Array, Array]:
    """The distance from each wall, and its gradient in the free coordinates."""
    kernels = problem.density.walls.distances
    weights = wall_weights(problem, len(x))
    slopes = finite(kernels.scores(x, weights, problem.data)) * problem.free(len(x))[:, None, :]
    return kernels.rows(x, problem.data), slopes


def yardstick(problem: Problem, x: Array, value: Array) -> Array:
    """Whitened columns for a point at which curvature may say nothing about the scale."""
    axes, size = problem.axes(len(x)), problem.space.size
    local = problem.local(x, axes)
    information = finite(np.abs(diagonal_of(local.hessian)) + diagonal_of(local.outer))
    blind = problem.free(len(x)) & (information == 0)
    root = whiten(problem, x, axes * ~blind[:, None, :], outer=1.0).root
    if blind.any():
        large = problem.space.magnitude(x)
        lines = both_ways(axes * (blind * large)[:, None, :])
        width = reach(problem, x, lines, value - 0.5).distance.reshape(-1, 2, size).sum(axis=1)
        if problem.density.walls.row.size and np.any(blind & (width < 1e-4)):
            # Pinched between walls, it is measured by what moves them as far as the others do.
            slopes = wall_slopes(problem, x)[1]
            sway = np.abs(slopes @ root).max(axis=2, keepdims=True)
            alike = (
                finite(np.sum(sway * np.abs(slopes), axis=1) / np.sum(slopes**2, axis=1)) / large
            )
            width = np.where(width < 1e-4 * alike, alike, width)
        # The whitened columns come first, so the spare ones are last.
        order = np.argsort(blind, axis=1, kind="stable")[:, None, :]
        root += np.take_along_axis(axes * (np.minimum(width, 1) * large)[:, None, :], order, 2)
    # A bounded coordinate is far from linear over more than a few units.
    longest = np.max(np.abs(root) * problem.space.bounded[:, None], axis=1, keepdims=True)
    return root / np.maximum(longest, 1.0)


def _is_crossed(problem: Problem, x: Array, root: Array, within: float) -> Array:
    """Which walls have points on both sides of them near `x`.

    A probability that approaches 1 without reaching it is close to a wall that it never crosses.
    """
    count, size = x.shape
    lengths = np.array([4 * within * np.sqrt(size), 0.1, 2.0])[:, None, None, None]
    points = (x[:, None] + lengths * both_ways(root)).swapaxes(0, 1).reshape(-1, size)
    spread = problem.take(np.repeat(np.arange(count), len(points) // count))
    distances = problem.density.walls.distances.rows(problem.space.confine(points), spread.data)
    distances = distances.reshape(count, len(points) // count, -1)
    return np.any((distances < 0) | (distances > 1e299), axis=1)


def find_contact(problem: Problem, x: Array, root: Array, within: float) -> Contact:
    """The walls that are no further than `within`, in the units of `root`."""
    count, size = x.shape
    is_edge = problem.density.walls.is_edge
    index = np.arange(count)
    distance, slopes = wall_slopes(problem, x)
    normals = slopes @ root
    steepness = np.linalg.norm(normals, axis=2)
    rounding = 8 * np.einsum("bki,bi->bk", np.abs(slopes), problem.space.resolution(x))
    # A wall that only rounding has reached is the end of a range, and is not handled here.
    resolved = (steepness > 0) & (rounding < steepness)
    touching = resolved & (np.abs(distance) <= within * steepness + rounding)
    touching &= _is_crossed(problem, x, root, within)
    left = np.where(touching[:, :, None], finite(normals / steepness[:, :, None]), 0.0)
    # Edges come first, because each is also listed as a corner. Then the nearest come first.
    rank = np.where(touching, np.abs(distance) / steepness - is_edge, np.inf)
    wall = np.full((count, size), -1)
    chosen = np.zeros((count, size, size))
    for slot in range(size):
        remaining = np.linalg.norm(left, axis=2)
        found = (remaining > 1e-7).any(axis=1)
        if not found.any():
            break
        best = np.argmin(np.where(remaining > 1e-7, rank, np.inf), axis=1)
        wall[found, slot] = best[found]
        chosen[found, slot] = (normals[index, best] / steepness[index, best, None])[found]
        unit = finite(left[index, best] / remaining[index, best, None]) * found[:, None]
        left -= (left @ unit[:, :, None]) * unit[:, None, :]
    inverse = np.linalg.pinv(chosen, rcond=1e-10) * (wall >= 0)[:, None, :]
    length = np.linalg.norm(inverse, axis=1)
    staying = np.eye(size) * np.any(root != 0, axis=1)[:, None, :] - inverse @ chosen
    values, vectors = np.linalg.eigh((staying + staying.mT) / 2)
    shares = np.abs(slopes[index[:, None], wall]) * np.linalg.norm(root, axis=2)[:, None, :]
    moves = (shares > 1e-7 * shares.max(axis=2, keepdims=True)) & (wall >= 0)[:, :, None]
    return Contact(
        wall,
        away=root @ finite(inverse / length[:, None, :]),
        rate=finite(steepness[index[:, None], wall] / length),
        along=root @ (vectors * (values > 0.5)[:, None, :]),
        on_edge=np.any(moves & is_edge[wall][:, :, None], axis=1),
        on_kink=np.any(moves & ~is_edge[wall][:, :, None], axis=1),
    )
