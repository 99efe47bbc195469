"""Climb to a maximum and say what kind it is."""

import numpy as np

from likelihoodlab.solvers.climb import climb
from likelihoodlab.solvers.collapse import find_collapse, grows_into_rounding
from likelihoodlab.solvers.contact import find_contact, yardstick
from likelihoodlab.solvers.corners import TOUCHING
from likelihoodlab.solvers.curvature import finite, whiten
from likelihoodlab.solvers.degenerate import (
    dragged_along,
    find_drift,
    is_one_sided,
    loose_coordinates,
    probe_profiles,
)
from likelihoodlab.solvers.lines import probe_lines
from likelihoodlab.solvers.newton import Ascent
from likelihoodlab.solvers.problem import Array, Problem, assign, subset
from likelihoodlab.solvers.regular import is_regular
from likelihoodlab.solvers.solution import Fate, Solution


def solve(problem: Problem, x: Array, *, iterations: int = 300, attempts: int = 6) -> Solution:
    """The maximum nearest to each start, over the continuous coordinates."""
    ascent = climb(problem, x, iterations=iterations)
    solution = Solution.at(ascent.x, ascent.value, Fate.UNKNOWN)
    pending = np.flatnonzero(np.isfinite(ascent.value))
    if pending.size:
        regular = is_regular(problem.take(pending), subset(ascent, pending))
        solution.fate[pending[regular]] = Fate.REGULAR
        pending = pending[~regular]
    if pending.size:
        collapsed, limit = find_collapse(problem.take(pending), *subset(ascent, pending)[:2])
        blurred = (ascent.noise[pending] > 1e-2) & (not problem.density.is_bounded)
        if (lost := np.flatnonzero(~collapsed & blurred)).size:
            found = grows_into_rounding(problem.take(pending[lost]), ascent.x[pending[lost]])
            collapsed[lost], limit[lost] = found
        which = pending[collapsed]
        solution.x[which] = limit[collapsed]
        solution.value[which] = np.inf
        solution.fate[which] = Fate.COLLAPSED
        # Where rounding swamps the value, everything looks flat and nothing can be concluded.
        finished = (ascent.converged | ascent.stalled) & (ascent.noise < 0.1)
        pending = pending[~collapsed & finished[pending]]
    if pending.size:
        part = problem.take(pending)
        assign(solution, pending, _diagnose(part, subset(ascent, pending), attempts))
    return solution


def _diagnose(problem: Problem, ascent: Ascent, attempts: int) -> Solution:
    """Examine points that are not ordinary maxima. A test that finds a higher point restarts."""
    solution, loose, (best, credible) = _examine_lines(problem, ascent)
    ascent = ascent._replace(x=solution.anchor.copy())
    margin = ascent.value + 4 * ascent.noise + 1e-10
    if (which := np.flatnonzero(loose.any(axis=1) & (credible <= margin))).size:
        part, found = problem.take(which), subset(solution, which)
        best[which], credible[which] = _examine_loose(
            part, subset(ascent, which), found, loose[which], attempts
        )
        assign(solution, which, found)
        margin[which] += 1e-7 + 100 * ascent.noise[which]
    if (which := np.flatnonzero(credible > margin)).size:
        if attempts > 1:
            assign(solution, which, solve(problem.take(which), best[which], attempts=attempts - 1))
        else:
            assign(solution, which, Solution.at(best[which], credible[which], Fate.UNKNOWN))
    return solution


def _examine_lines(problem: Problem, ascent: Ascent) -> tuple[Solution, Array, tuple[Array, Array]]:
    """Find walls and flat intervals. Also returns the loose coordinates and the best point seen."""
    x = ascent.x
    solution = Solution.at(x, ascent.value)
    along = yardstick(problem, x, ascent.value)
    away = np.zeros_like(along)
    # Scores that vary where there is no curvature are the mark of a kink nearby.
    local = problem.local(x, along)
    excess = np.linalg.eigvalsh(finite(local.outer + 1e3 * local.hessian))[:, -1]
    cornered = np.flatnonzero(ascent.stalled | (excess > 0.1))
    if cornered.size and problem.density.walls.row.size:
        contact = find_contact(problem.take(cornered), x[cornered], along[cornered], TOUCHING)
        along[cornered], away[cornered] = contact.along, contact.away
        fates = [contact.on_edge, contact.on_kink], [Fate.WALL, Fate.KINK]
        solution.fate[cornered] = np.select(*fates, Fate.REGULAR)
    vectors = np.linalg.eigh(_set_apart(finite(problem.local(x, along).hessian), along))[1]
    columns = np.concatenate([away, along @ vectors], axis=2)
    kept = np.argsort(~columns.any(axis=1), axis=1, kind="stable")[:, None, : x.shape[1]]
    columns = np.take_along_axis(columns, kept, axis=2)
    lines = probe_lines(problem, ascent, columns, solution.has(Fate.WALL))
    solution.x[:] = lines.x
    solution.anchor[:] = lines.x
    solution.ends[:] = lines.ends
    between = np.where(lines.informative, Fate.BETWEEN_KINKS, Fate.FLAT)[:, None]
    solution.fate[:] = np.where(lines.flat, between, solution.fate)

    loose = loose_coordinates(problem, x, whiten(problem, x, outer=1.0)) | lines.suspect
    # A point with nothing else to explain it has every coordinate examined.
    loose |= ~solution.fate.any(axis=1, keepdims=True) & ~loose.any(axis=1, keepdims=True)
    return solution, loose & ~lines.flat & problem.free(len(x)), (lines.best, lines.credible)


def _set_apart(hessian: Array, basis: Array) -> Array:
    """Give the unused columns an eigenvalue that no direction of a maximum has."""
    unused = ~basis.any(axis=1) * (1 + 2 * np.abs(hessian).sum(axis=(1, 2)))[:, None]
    return hessian + unused[:, None, :] * np.eye(hessian.shape[1])


def _examine_loose(
    problem: Problem, ascent: Ascent, solution: Solution, loose: Array, attempts: int
) -> tuple[Array, Array]:
    """Record edges, runaways and flat directions in `solution`. Returns the best point seen."""
    space = problem.space
    drift, released = find_drift(problem, ascent)
    best, credible = released.x.copy(), released.credible
    # The pull can drag a point to a lower maximum, and then it has shown nothing.
    returned = released.value > ascent.value - 1e-6 - 100 * (ascent.noise + released.noise)
    drift *= returned[:, None]
    # The point that the pull leaves is the more central one of a flat set.
    central = np.flatnonzero(returned & ~solution.has(Fate.FLAT, Fate.BETWEEN_KINKS))
    assign(ascent, central, subset(released, central))
    solution.x[:] = ascent.x
    solution.anchor[:] = ascent.x
    solution.value[:] = ascent.value

    edge = np.where(drift < 0, space.has_lower, space.has_upper) & (drift != 0)
    deeper = space.confine(ascent.x + 20 * drift * edge)
    height, noise = problem.values(deeper)
    reached = edge.any(axis=1) & (height + noise >= ascent.credible - 1e-9) & (noise < 1e-6)
    alone = ~reached & edge.any(axis=1) & np.all(edge == (drift != 0), axis=1)
    # A clear fall means that the maximum is inside, however near to the edge.
    falls = alone & np.isfinite(height) & (noise < 1e-10)
    drift[falls], alone = 0, alone & ~falls
    # Where the density cannot be computed so near the edge, the point has to do as it is.
    deeper[alone], reached = ascent.x[alone], reached | alone
    if (which := np.flatnonzero(reached)).size:
        rest = solve(problem.take(which).holding(edge[which]), deeper[which], attempts=attempts)
        rest.x[edge[which]] = drift[which][edge[which]] * np.inf
        rest.fate[edge[which]] = np.maximum(rest.fate[edge[which]], Fate.EDGE)
        assign(solution, which, rest)
    if (which := np.flatnonzero(~reached)).size:
        part = problem.take(which)
        point = subset(ascent, which)
        runs = drift[which] != 0
        whitening = whiten(part, point.x, outer=1e-9)
        probed = probe_profiles(part, point, whitening, loose[which] & ~runs)
        undetermined = probed.flat & runs.any(axis=1, keepdims=True)
        drift[which] += dragged_along(part, point, undetermined)
        runs = drift[which] != 0
        fate = solution.fate[which]
        fate[probed.singular & (fate == Fate.REGULAR)] = Fate.SINGULAR
        fate[probed.flat], fate[runs] = Fate.FLAT, Fate.RUNAWAY
        if runs.any():
            sharpened = runs.any(axis=1, keepdims=True) & (fate == Fate.REGULAR)
            fate[sharpened & is_one_sided(part, point, whitening)] = Fate.WALL
        limit = np.select([runs, undetermined], [drift[which] * np.inf, np.nan], point.x)
        # With no finding at all, only a point that the search converged to can be trusted.
        fate[~fate.any(axis=1) & ~(returned[which] & _is_level(part, point))] = Fate.UNKNOWN
        solution.x[which], solution.fate[which] = limit, fate
        higher = probed.credible > credible[which]
        best[which[higher]] = probed.best[higher]
        credible[which[higher]] = probed.credible[higher]
    return best, credible


def _is_level(problem: Problem, ascent: Ascent) -> Array:
    root, used, concave, _ = whiten(problem, ascent.x)
    gain = np.sum(problem.local(ascent.x, root).gradient ** 2, axis=1) / 2
    return (gain < 1e-8 + 10 * ascent.noise) & np.all(concave | ~used, axis=1)
