"""Find the face on which a search has ended, from the model's linear predictors.

The Hessian shows which rows of the predictors have lost their information. The face is then worked
out from the design alone, as the directions that move those rows and no others. Values of the
likelihood along it can only veto it, and the decision tree then takes over.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, assign, eigenpairs, finite, subset
from likelihoodlab.deferred import spatial
from likelihoodlab.solvers.diagnosing.regularity import is_regular
from likelihoodlab.solvers.face import Face
from likelihoodlab.solvers.optimising.newton import Ascent
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Predictors, Problem
from likelihoodlab.solvers.solution import Diagnosis, Solution

# The information in a direction has vanished if it is less than this for the average row. A row
# lies along such a direction if it has the second share of its length there.
_VANISHED, _ALONG = 1e-6, 1e-3
# A search that has converged on a face leaves less than this, which collinear predictors seldom do.
_ALL_BUT_NONE = 1e-9
# In units of a predictor: where the edge of a plateau is sought, and how closely it is then found.
_DISTANCES, _RESOLUTION = (8.0, 16.0, 24.0, 32.0, 48.0, 64.0, 128.0, 256.0, 512.0, 1024.0), 2.0
# It is found this closely if the change there is steep, as a complementary log-log's is.
_FINE_RESOLUTION = 0.25
# Beyond that edge, the likelihood is within rounding of its limit at this depth. A scale that goes
# to zero is put further out, so that it prints as nothing beside data of any size.
_DEPTH, _DEPTH_OF_A_BOUND = 16.0, 28.0
# A row whose log probability is above minus this is certain.
CERTAIN = 1e-7
# The extreme rays of a cone in more dimensions than this are too many to list.
_MOST_DIMENSIONS = 7
_DECIMALS = 7


class _Candidate(NamedTuple):
    """Directions over (direction, coordinate), each of which moves some row by at most one."""

    # Those whose way is not yet known, because each moves a group of rows that no other moves.
    lines: Array
    # The extreme rays of a cone that is no product of lines, and the rows that it makes certain.
    rays: Array
    is_lost: Array
    # Those that move no row that was observed.
    flats: Array


@np.errstate(all="ignore")
def find_faces(problem: Problem, ascent: Ascent, n_level: Array | None = None) -> Solution:
    """The solutions of the searches that have converged on a face, and unknown for the others.

    A search may have shown already that it is regular in all but `n_level` directions.
    """
    solution = Solution.at(ascent.x, ascent.value, Diagnosis.UNKNOWN)
    is_plain = not (problem.penalties or problem.space.integer.any())
    which = np.flatnonzero(ascent.converged & (ascent.noise < tol.CLEAN) & is_plain)
    if not which.size or len(problem.held) > 1:
        return solution
    if (predictors := problem.density.predictors(problem.data)) is None:
        return solution
    design = _Design(predictors, problem.free(1)[0], problem.space.bounded)
    # Nearly collinear predictors also have little information, as a year and a cutpoint do. So a
    # stricter threshold is tried next, and then bounds alone.
    bounds_alone = [0.0] if problem.space.bounded.any() else []
    for least in (_VANISHED, _ALL_BUT_NONE, *bounds_alone):
        if (rest := which[~solution.is_on_face[which]]).size:
            levels = None if n_level is None else n_level[rest]
            found = _on_faces(problem.take(rest), subset(ascent, rest), design, least, levels)
            assign(solution, rest[found.is_on_face], subset(found, found.is_on_face))
    return solution


def _on_faces(
    problem: Problem, ascent: Ascent, design: "_Design", least: float, n_level: Array | None
) -> Solution:
    """With the rows taken as lost whose information is below `least`."""
    solution = Solution.at(ascent.x, ascent.value, Diagnosis.UNKNOWN)
    for candidate, own in design.grouped(problem, ascent.x, least):
        assign(solution, own, _checked(problem.take(own), subset(ascent, own), candidate, design))
    is_held = np.zeros(ascent.x.shape, bool)
    for i in np.flatnonzero(solution.is_on_face):
        is_held[i, solution.face[i].pivots] = True
    in_doubt = solution.is_on_face & (True if n_level is None else n_level != is_held.sum(axis=1))
    if (which := np.flatnonzero(in_doubt)).size:
        rest = problem.take(which).holding(is_held[which])
        point = ascent._replace(x=solution.finite_x, value=solution.value, noise=solution.noise)
        whitening = whiten(rest, point.x[which])
        for face in set(faces := solution.face[which]):
            whitening.factor[faces == face] = design.across(face, whitening.factor[faces == face])
        failed = which[~is_regular(rest, subset(point, which), whitening)]
        solution.diagnosis[failed], solution.face[failed] = Diagnosis.UNKNOWN, None
    solution.noise[:] = 0.0
    return solution


class _Design:
    """The rows of the predictors, in the coordinates that are free and unbounded."""

    def __init__(self, predictors: Predictors, is_free: Array, is_bounded: Array) -> None:
        self._predictors, self._is_used = predictors, is_free & ~is_bounded
        self._axes = np.eye(len(is_free))[is_free & is_bounded]
        sizes = np.linalg.norm(predictors.rows, axis=0)
        self.scale = np.where(sizes > 0, sizes, 1.0) ** -1.0
        self._rows = (predictors.rows * self.scale)[:, self._is_used]
        self._lengths = np.linalg.norm(self._rows, axis=1)
        # In the first columns of this basis the rows are orthonormal, and the others move no row.
        left, values, right = np.linalg.svd(self._rows, full_matrices=False)
        rank = np.sum(values > tol.RANK * values.max(initial=0))
        self._orthonormal = left[:, :rank]
        self._basis = np.vstack([self._placed(right[:rank] / values[:rank, None]), self._axes]).T

    def _placed(self, directions: Array) -> Array:
        whole = np.zeros((len(directions), len(self.scale)))
        whole[:, self._is_used] = directions * (np.abs(directions) > tol.ROUNDING)
        return whole * self.scale

    def grouped(
        self, problem: Problem, x: Array, least_information: float
    ) -> list[tuple[_Candidate, Array]]:
        """Each face that some of the problems may be on, with those problems."""
        (size, count), rank = self._basis.shape, self._orthonormal.shape[1]
        basis = np.hstack([self._basis, np.zeros((size, size - count))])
        information = -problem.derivatives(x, np.tile(basis, (len(x), 1, 1))).hessian
        values, vectors = eigenpairs(finite(information[:, :rank, :rank]))
        at_end = np.abs(np.diagonal(information, axis1=1, axis2=2)[:, rank:count]) < _VANISHED
        weights = np.broadcast_to(np.asarray(problem.weights), (len(x), problem.n_units))
        least = _ALONG * np.linalg.norm(self._orthonormal, axis=1)
        members: dict[bytes, list[int]] = defaultdict(list)
        kinds = {}
        for i in range(len(x)):
            vanished = self._orthonormal @ vectors[i][:, np.abs(values[i]) < least_information]
            is_lost = np.linalg.norm(vanished, axis=1) > least
            sides = np.where(self._predictors.at(x[i]) > 0, 1, -1).astype(np.int8) * is_lost
            # A row that was not observed neither fixes a direction nor confines one.
            is_absent = is_lost & ~self._predictors.are_observed(weights[i])
            key = sides.tobytes() + is_absent.tobytes() + at_end[i].tobytes()
            members[key].append(i)
            kinds[key] = sides, is_absent, at_end[i]
        found: dict[Hashable, tuple[_Candidate, list[int]]] = {}
        for key, own in members.items():
            if (candidate := self._candidate(*kinds[key])) is not None:
                # Resamples that lack different rows mostly have the same directions.
                same = key if len(candidate.rays) else self._key(candidate)
                found.setdefault(same, (candidate, []))[1].extend(own)
        return [(candidate, np.sort(own)) for candidate, own in found.values()]

    def _key(self, candidate: _Candidate) -> Hashable:
        """The same for candidates whose lines and flats differ only in order, sign or rounding."""

        def of(directions: Array) -> frozenset[bytes]:
            rounded = (directions / self.scale).round(_DECIMALS)
            signs = np.sign(rounded[np.arange(len(rounded)), np.argmax(rounded != 0, axis=1)])
            return frozenset(row.tobytes() for row in signs[:, None] * rounded + 0.0)

        return of(candidate.lines), of(candidate.flats)

    def _candidate(self, sides: Array, is_absent: Array, at_end: Array) -> _Candidate | None:
        is_lost = (sides != 0) & ~is_absent
        free = _null_space(self._rows[sides == 0])
        level = _null_space(self._rows[is_lost] @ free.T, self._lengths[is_lost].max(initial=0))
        moving = _null_space(level) @ free
        normals = sides[is_lost, None] * self._rows[is_lost] @ moving.T
        lengths = np.linalg.norm(normals, axis=1)
        # A row that the informative ones hold in place is far out, but cannot be at a limit.
        if np.any(lengths <= tol.RANK * self._lengths[is_lost]):
            return None
        normals /= lengths[:, None]
        distinct = _distinct_lines(normals)
        lines, rays = moving[:0], moving[:0]
        if len(distinct) == len(moving):
            lines = np.linalg.inv(distinct).T @ moving
        elif len(moving) > _MOST_DIMENSIONS or (extreme := _extreme_rays(normals)) is None:
            return None
        else:
            rays = extreme @ moving
        lines, rays = (
            self._placed(some / np.abs(some @ self._rows[is_lost].T).max(1, initial=0)[:, None])
            for some in (lines, rays)
        )
        flats = level @ free
        reach = np.abs(flats @ self._rows.T).max(axis=1, initial=0)
        flats = self._placed(flats / np.where(reach > tol.RANK, reach, 1.0)[:, None])
        lines = np.vstack([lines, self._axes[at_end]])
        is_empty = not len(lines) + len(rays) + len(flats)
        return None if is_empty else _Candidate(lines, rays, is_lost, flats)

    def across(self, face: Face, moves: Array) -> Array:
        """Columns, less as much of the face's directions as makes them move the rows least.

        With an intercept held, the slope of a covariate far from zero would carry the lost rows off
        their plateau.
        """
        directions = face.directions * self._is_used[:, None]
        shares = linalg.pinv(self._rows @ directions[self._is_used], rtol=tol.RANK) @ self._rows
        along = shares @ (moves / self.scale[:, None])[:, self._is_used]
        return moves - self.scale[:, None] * directions @ along

    def are_certain(self, problem: Problem, x: Array, rows: Array) -> Array:
        """At each point, whether the observations of these rows have a probability of one."""
        predictors, grouped = self._predictors, self._predictors.grouped
        if np.any((own := predictors.observations[rows]) < 0):
            return np.zeros(len(x), bool)
        densities = grouped.densities(x, problem.data) if grouped else problem.terms(x)
        is_used = predictors.are_observed(np.asarray(problem.weights))[:, rows]
        return np.all((densities[:, own] > -CERTAIN) | ~is_used, axis=1)


def _null_space(rows: Array, size: float | None = None) -> Array:
    """Orthonormal directions that move none of the rows, which are judged by their largest."""
    count = rows.shape[1]
    if not rows.size:
        return np.eye(count)
    _, values, right = linalg.svd(np.linalg.qr(rows, "r"))
    return right[np.sum(values > tol.RANK * (size or values.max())) :]


def _distinct_lines(normals: Array) -> Array:
    """One of each set of parallel unit vectors."""
    distinct, left = list[Array](), normals
    while len(left) and len(distinct) <= normals.shape[1]:
        distinct.append(left[0])
        across = left - np.outer(left @ left[0], left[0])
        left = left[np.linalg.norm(across, axis=1) > tol.RANK]
    return np.reshape(distinct, (len(distinct), normals.shape[1]))


def _extreme_rays(normals: Array) -> Array | None:
    """Those of the cone on the positive side of every normal, if it has an interior.

    They are the facets through the origin of the convex hull of the normals and the origin.
    """
    try:
        facets = spatial.ConvexHull(np.vstack([0 * normals[:1], normals])).equations
    except spatial.QhullError:
        return None
    rays = -facets[np.abs(facets[:, -1]) < tol.SAME_VALUE, :-1]
    rays = rays[np.unique(rays.round(_DECIMALS) + 0.0, axis=0, return_index=True)[1]]
    return rays if len(rays) and np.all(normals @ rays.sum(axis=0) > tol.SAME_VALUE) else None


def _checked(problem: Problem, ascent: Ascent, candidate: _Candidate, design: _Design) -> Solution:
    """The solutions on one face, with each line given its way, or unknown if a check fails."""
    ways, moves = _ways_along(problem, ascent, candidate.lines, design.scale)
    x = problem.space.confine(ascent.x + finite(ways * moves) @ candidate.lines)
    value, noise = problem.values(x)
    holds = ~np.isnan(ways).any(axis=1) & ~tol.is_higher(ascent.value, value, noise, tol.NEGLIGIBLE)
    if len(candidate.rays):
        # Rows that are certain can gain nothing, so no point further in could be higher.
        is_known = design.are_certain(problem, x, candidate.is_lost) | (value > -CERTAIN)
        holds &= is_known & problem.density.is_bounded
    solution = Solution.at(x, value, Diagnosis.UNKNOWN)
    for way in np.unique(ways[holds], axis=0) if holds.any() else ():
        own = holds & np.all(ways == way, axis=1)
        rays = np.vstack([candidate.rays, (way[:, None] * candidate.lines)[way != 0]])
        face = Face(rays, np.vstack([candidate.flats, candidate.lines[way == 0]]), design.scale)
        solution.face[own], solution.diagnosis[own] = face, _diagnoses(problem, face)
        if len(rays):
            solution.x[own] = np.where(face.limits == 0, x[own], face.limits)
    return solution._replace(noise=noise)


def _ways_along(
    problem: Problem, ascent: Ascent, lines: Array, scale: Array
) -> tuple[Array, Array]:
    """Over (problem, line): the way to the supremum, and the move that puts a point deep enough.

    The way is zero if the line is level, and NaN if it does not rise to a plateau. The first change
    on the way in has the sign of the slope in a coordinate such as 1 / alpha, in which the limit is
    a finite bound. So this is the Karush-Kuhn-Tucker condition for that bound.
    """
    space, shape = problem.space, (2, len(ascent.x), len(lines))

    def changes(moves: Array, is_wanted: Array) -> Array:
        """Zero where the height is the same, and minus infinity where it is lost to rounding."""
        *_, owner, line = np.nonzero(is_wanted)
        points = space.confine(ascent.x[owner] + moves[is_wanted][:, None] * lines[line])
        value, noise = problem.take(owner).values(points)
        change = value - ascent.value[owner]
        is_level = np.abs(change) < 10 * tol.LEVEL + tol.SAFETY * noise
        return np.select([noise > tol.CLEAN, is_level], [-np.inf, 0.0], change)

    # The last move either way that changes nothing, and the first that does, with its change.
    sides = np.broadcast_to(np.array([-1.0, 1.0])[:, None, None], shape)
    near, far, beyond = np.zeros((3, *shape))
    for distance in _DISTANCES:
        if not (is_live := (beyond == 0) & ((distance <= _DEPTH) | ~beyond.any(axis=0))).any():
            break
        far[is_live], beyond[is_live] = distance, changes(sides * distance, is_live)
        near[is_live & (beyond == 0)] = distance
    while True:
        resolution = np.where(np.abs(beyond) < tol.SLIGHT, _RESOLUTION, _FINE_RESOLUTION)
        if not (is_live := (beyond != 0) & (far - near > resolution)).any():
            break
        middle, found = (near + far) / 2, np.zeros(shape)
        found[is_live] = changes(sides * middle, is_live)
        near = np.where(is_live & (found == 0), middle, near)
        far, beyond = np.where(found == 0, far, middle), np.where(found == 0, beyond, found)
    # Only a change that begins gently is the likelihood's own, and no overflow.
    falls, rises = (beyond < 0) & (beyond > -tol.SLIGHT), (beyond > 0) & (beyond < tol.SLIGHT)
    is_level = (near >= _DEPTH) & ~falls
    cases = [
        rises.any(axis=0),
        falls[0] & is_level[1],
        falls[1] & is_level[0],
        is_level.all(axis=0),
    ]
    ways = np.select(cases, [np.nan, 1.0, -1.0, 0.0], np.nan)
    if (is_flat := ways == 0).any():
        # Far out, a tail that falls as a power seems level over such distances.
        sizes = (ascent.x / scale) @ (lines / scale).T / np.sum((lines / scale) ** 2, axis=1)
        ways[is_flat] = np.where(changes(-sizes, is_flat) == 0, 0.0, np.nan)
    depth = np.where(lines @ space.bounded != 0, _DEPTH_OF_A_BOUND, _DEPTH)
    return ways, depth - np.where(ways > 0, near[0], near[1])


def _diagnoses(problem: Problem, face: Face) -> Array:
    space, limits = problem.space, face.limits
    at_bound = np.where(limits < 0, space.has_lower, space.has_upper) & np.isinf(limits)
    kinds = [Diagnosis.FLAT, Diagnosis.BOUND, Diagnosis.RUNAWAY]
    found = np.select([np.isnan(limits), at_bound, np.isinf(limits)], kinds, Diagnosis.REGULAR)
    if not np.any(found == Diagnosis.RUNAWAY):
        # Each coordinate may go either way along a wide cone, but some of them have to go.
        found[np.isnan(limits) & face.is_on_a_ray] = Diagnosis.RUNAWAY
    return found
