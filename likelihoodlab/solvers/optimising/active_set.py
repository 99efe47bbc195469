"""The active set: the constraints that a point touches, and the directions along and off them."""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, both_ways, eigenpairs, finite
from likelihoodlab.solvers.optimising.level_crossing import find_crossing
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem

# A coordinate with less room than this share of its size is pinched between constraints.
_PINCHED = 1e-4
# A distance is uncertain by this many changes of the last digit of each coordinate.
_DIGITS_OF_A_DISTANCE = 8
# A coordinate has no slope if its error is this many times the longest move that it may make.
_NO_SLOPE = 100.0


class ActiveSet(NamedTuple):
    # Linearly independent active constraints, over (problem, slot). Spare slots hold -1.
    members: Array
    # For each slot, a direction of unit length that leaves this constraint and keeps the others.
    away: Array
    # For each slot, how fast the distance from this constraint grows along that direction.
    rate: Array
    # A basis of the directions that keep all of them, padded with zeros.
    along: Array
    # Which coordinates move an active edge, and which move an active kink.
    on_edge: Array
    on_kink: Array

    def inward(self, problem: Problem) -> Array:
        """A direction that leaves every active edge, and stays on the kinks."""
        return np.einsum(
            "bik,bk->bi", self.away, 1.0 * problem.density.constraints.is_edge[self.members]
        )


def in_force(problem: Problem, count: int) -> Array:
    """One for each constraint that applies, and zero for those of units that have no weight."""
    unit = problem.density.constraints.unit
    present = np.asarray(problem.weights)[:, unit] > 0
    return np.broadcast_to(present | (unit < 0), (count, len(unit))).astype(float)


def linearised(problem: Problem, x: Array) -> tuple[Array, Array]:
    """The distance from each constraint, and its gradient in the free coordinates."""
    kernels = problem.density.constraints.distances
    slopes = finite(kernels.scores(x, in_force(problem, len(x)), problem.data))
    return kernels.terms(x, problem.data), slopes * problem.free(len(x))[:, None, :]


def preconditioner(
    problem: Problem, x: Array, value: Array, reach: Array | float = np.inf
) -> Array:
    """Columns about one standard error long, even for coordinates that have no derivatives.

    Those, such as the centre of a uniform distribution, are measured by how far they can move. So
    is any that has next to no slope within its `reach`, since its error would swamp every column.
    """
    axes, size = problem.axes(len(x)), problem.space.size
    information = problem.derivatives(x, axes).information
    blind = problem.free(len(x)) & (information <= (_NO_SLOPE * reach) ** -2.0)
    columns = whiten(problem, x, axes * ~blind[:, None, :], outer=1.0).factor
    if blind.any():
        large = np.where(np.isfinite(reach), reach, problem.space.magnitude(x))
        lines = both_ways(axes * (blind * large)[:, None, :])
        width = find_crossing(problem, x, lines, value - 0.5).distance
        width = width.reshape(-1, 2, size).sum(axis=1)
        if problem.density.constraints.unit.size and np.any(blind & (width < _PINCHED)):
            # One that cannot move alone gets the length at which it shifts the constraints as
            # far as the other columns do, by least squares.
            slopes = linearised(problem, x)[1]
            shift = np.abs(slopes @ columns).max(axis=2, keepdims=True)
            alike = finite(np.sum(shift * np.abs(slopes), 1) / np.sum(slopes**2, 1)) / large
            width = np.where(width < _PINCHED * alike, alike, width)
        # The whitened columns come first, so these take the last places.
        order = np.argsort(blind, axis=1, kind="stable")[:, None, :]
        columns += np.take_along_axis(axes * (np.minimum(width, 1) * large)[:, None, :], order, 2)
    # A bounded coordinate is far from linear over more than one unit.
    longest = np.max(np.abs(columns) * problem.space.bounded[:, None], axis=1, keepdims=True)
    return columns / np.maximum(longest, 1.0)


def free_directions(problem: Problem, x: Array, value: Array) -> Array:
    """A basis of the directions in which a maximum can move without leaving its constraints."""
    return find_active_set(problem, x, preconditioner(problem, x, value), tol.ON_CONSTRAINT).along


def find_active_set(problem: Problem, x: Array, columns: Array, within: float) -> ActiveSet:
    """The constraints that are no further than `within`, in the units of `columns`."""
    is_edge, problems = problem.density.constraints.is_edge, np.arange(len(x))[:, None]
    distance, slopes = linearised(problem, x)
    steepness = np.linalg.norm(slopes @ columns, axis=2)
    normals = finite(slopes @ columns / steepness[:, :, None])
    rounding = np.einsum("bki,bi->bk", np.abs(slopes), problem.space.resolution(x))
    rounding *= _DIGITS_OF_A_DISTANCE
    # A distance that moves by less than its rounding belongs to a coordinate at its own bound.
    touching = (rounding < steepness) & (np.abs(distance) <= within * steepness + rounding)
    touching &= _is_crossed(problem, x, columns, within)
    # Edges come first, because each is also listed as a kink. Then the nearest come first.
    members = _independent(normals * touching[:, :, None], np.abs(distance) / steepness - is_edge)
    chosen = normals[problems, members] * (members >= 0)[:, :, None]
    inverse = np.linalg.pinv(chosen, rcond=tol.ILL_CONDITIONED) * (members >= 0)[:, None, :]
    length = np.linalg.norm(inverse, axis=1)
    projector = np.eye(x.shape[1]) * columns.any(axis=1, keepdims=True) - inverse @ chosen
    values, vectors = eigenpairs((projector + projector.mT) / 2)
    shares = np.abs(slopes[problems, members]) * np.linalg.norm(columns, axis=2)[:, None, :]
    moves = (shares > tol.RANK * shares.max(axis=2, keepdims=True)) & (members >= 0)[:, :, None]
    return ActiveSet(
        members,
        away=columns @ finite(inverse / length[:, None, :]),
        rate=finite(steepness[problems, members] / length),
        along=columns @ (vectors * (values > 0.5)[:, None, :]),
        on_edge=np.any(moves & is_edge[members][:, :, None], axis=1),
        on_kink=np.any(moves & ~is_edge[members][:, :, None], axis=1),
    )


def _independent(normals: Array, priority: Array) -> Array:
    """Pick linearly independent normals, lowest `priority` first, by Gram-Schmidt elimination."""
    count, _, size = normals.shape
    members = np.full((count, size), -1)
    for slot in range(size):
        remaining = np.linalg.norm(normals, axis=2)
        if not (found := (remaining > tol.RANK).any(axis=1)).any():
            break
        best = np.arange(count), np.argmin(np.where(remaining > tol.RANK, priority, np.inf), axis=1)
        members[found, slot] = best[1][found]
        unit = finite(normals[best] / remaining[best][:, None]) * found[:, None]
        normals = normals - (normals @ unit[:, :, None]) * unit[:, None, :]
    return members


def _is_crossed(problem: Problem, x: Array, columns: Array, within: float) -> Array:
    """Which constraints are violated, or undefined, at some point near `x`.

    A probability that approaches 1 without reaching it is close to a limit that it never crosses.
    """
    count, size = x.shape
    lengths = np.array([4 * within * np.sqrt(size), 0.1, 2.0])[:, None, None, None]
    points = problem.space.confine(x[:, None] + lengths * both_ways(columns)).swapaxes(0, 1)
    data = problem.repeated(count, each := 2 * size * len(lengths)).data
    distances = problem.density.constraints.distances.terms(points.reshape(-1, size), data)
    return np.any(((distances < 0) | (distances == tol.HUGE)).reshape(count, each, -1), axis=1)
