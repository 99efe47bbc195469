"""Tell apart the ways in which a likelihood can fail to curve: edges, runaways and flat sets."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.climb import climb
from likelihoodlab.solvers.curvature import Whitening, diagonal_of, finite, whiten
from likelihoodlab.solvers.newton import Ascent
from likelihoodlab.solvers.penalties import Pull
from likelihoodlab.solvers.problem import Array, Problem
from likelihoodlab.solvers.reach import both_ways, reach

_FAR_OUT = 28.0


class Probed(NamedTuple):
    flat: Array
    # Whether the profile falls far faster than its curvature says, as a quartic does.
    singular: Array
    best: Array
    credible: Array


def loose_coordinates(problem: Problem, x: Array, whitening: Whitening) -> Array:
    """Those whose error dwarfs their size, or their error with the others fixed."""
    error = np.linalg.norm(whitening.root, axis=2)
    return (error > 30 * problem.space.magnitude(x)) | (error**2 * whitening.diagonal > 1e5)


def inward_pull(problem: Problem, x: Array, value: Array) -> Pull:
    """A spring of unit strength that draws a point back from the far reaches of the space."""
    space = problem.space
    # At the far end of a plateau, rounding can leave holes that would pass for its shore.
    nearer = np.where(space.bounded, np.clip(x, -_FAR_OUT, _FAR_OUT), x)
    if np.any(nearer != x):
        trials = np.where(np.eye(space.size), nearer[:, None], x[:, None])
        x = np.where(problem.values_around(trials)[0] > value[:, None] - 1e-6, nearer, x)
    lines = both_ways(problem.axes(len(x)) * space.bounded)
    behind, ahead = np.split(reach(problem, x, lines, value - 1).distance, 2, axis=1)
    # For a coordinate on a plateau, inwards is where the plateau ends. For the rest it is zero.
    plateau = np.fmax(behind, ahead) > 20
    shore = x + np.where(behind < ahead, -behind, ahead)
    centre = np.where(plateau & np.isfinite(shore), shore, 0.0)
    distance = np.where(plateau, 3.0, np.maximum(np.abs(x), space.magnitude(x)))
    return Pull(centre, problem.free(len(x)) / np.maximum(distance, 1e-100) ** 2)


def pulled_inside(problem: Problem, x: Array, value: Array, strength: Array) -> tuple[Pull, Ascent]:
    """The inward pull, and the maximum under this multiple of it.

    A slow runaway ends many powers of ten out. The pull is then renewed from where it leads.
    """
    pull = inward_pull(problem, x, value)
    pulled = problem.adding(Pull(pull.centre, strength * pull.stiffness))
    # A band of rounding error can bar the way in, so each coordinate also tries jumping it.
    jumps = ((pull.centre - x) * problem.free(len(x)))[:, None] * np.eye(x.shape[1])
    starts = x[:, None] + np.concatenate([0 * jumps[:, :1], jumps / 4, jumps / 2], axis=1)
    best = np.argmax(np.subtract(*pulled.values_around(starts)), axis=1)
    ascent = climb(pulled, starts[np.arange(len(x)), best])
    for _ in range(4):
        remote = (
            ~problem.space.bounded & (np.abs(x) > 30 * np.abs(ascent.x)) & (np.abs(ascent.x) > 100)
        )
        if not remote.any():
            break
        x = ascent.x
        pull = Pull(pull.centre, np.where(remote, x**-2.0, pull.stiffness))
        ascent = climb(problem.adding(Pull(pull.centre, strength * pull.stiffness)), x)
    return pull, ascent


def find_drift(problem: Problem, ascent: Ascent) -> tuple[Array, Ascent]:
    """The way, -1 or 1, in which each coordinate runs without end, and the point after the test.

    The point is pulled inwards by a weak spring, which is then relaxed. An attained maximum is
    regained at once. A supremum is chased as far at each relaxation as at the one before.
    """
    noise = ascent.noise
    for _ in range(2):
        # Both pulls have to be felt through the rounding that ends a search, also on the way back.
        weak = np.maximum(1e-5, 300 * noise)[:, None]
        strong = np.maximum(1e-2, 30 * weak)
        pull, firm = pulled_inside(problem, ascent.x, ascent.value, strong)
        gentle = climb(problem.adding(Pull(pull.centre, weak * pull.stiffness)), firm.x)
        released = climb(problem, gentle.x)
        noise = np.maximum(noise, released.noise)
        if np.all(30 * noise < weak[:, 0]):
            break
    first, second = gentle.x - firm.x, released.x - gentle.x
    local = problem.local(firm.x, problem.axes(len(first)))
    unit = finite(np.sqrt(np.abs(diagonal_of(local.hessian)) + diagonal_of(local.outer)))
    runs = (second * np.sign(first) > 0.3 * np.abs(first)) & (np.abs(second) * unit > 1e-2)
    # A coordinate with a finite limit also moves back, but its error does not grow on the way.
    errors = [
        np.linalg.norm(whiten(problem, one.x).root, axis=2) for one in (firm, gentle, released)
    ]
    runs &= np.fmax(errors[1], errors[2]) > 2 * errors[0]
    # Along a flat direction, rounding alone can carry a point away. But what a pull costs an
    # attained maximum goes with the square of its strength, and a supremum with the strength.
    firm_cost, gentle_cost = (released.value - problem.values(one.x)[0] for one in (firm, gentle))
    chased = gentle_cost > (weak / strong)[:, 0] ** 1.7 * firm_cost + 2 * released.noise
    runs &= chased[:, None]
    runs &= ~_falls_further_out(problem, released, released.x - firm.x, runs)
    return np.sign(second) * runs, released


def dragged_along(problem: Problem, ascent: Ascent, flat: Array) -> Array:
    """The way in which coordinates that seem flat, far out on a runaway, have to run too.

    Such a coordinate is held at a moderate value. If the supremum is then out of reach, and it is
    not at any larger value, its limit is infinite.
    """
    runs = np.zeros(flat.shape, bool)
    if not flat.any():
        return 0.0 * runs
    inside = pulled_inside(problem, ascent.x, ascent.value, np.array(0.3))[1].x
    owner, coordinate = np.nonzero(flat)
    held = np.eye(problem.space.size, dtype=bool)[coordinate]
    refit = climb(problem.take(owner).holding(held), inside[owner])
    lost = refit.value + refit.noise < ascent.credible[owner] - 1e-4
    runs[owner, coordinate] = lost & refit.converged
    runs &= ~_falls_further_out(problem, ascent, ascent.x - inside, runs)
    return np.sign(ascent.x - inside) * runs


def _falls_further_out(problem: Problem, ascent: Ascent, moved: Array, runs: Array) -> Array:
    """Which coordinates creep towards a finite limit, beside others that do run away.

    Those that have `moved` little are held well beyond where they are, and the rest refitted.
    """
    step = np.sign(moved) * problem.space.magnitude(ascent.x)
    owner, coordinate = np.nonzero(runs & (np.abs(moved) < 0.2 * np.abs(step)))
    falls = np.zeros(runs.shape, bool)
    if owner.size:
        held = np.eye(problem.space.size, dtype=bool)[coordinate]
        # Along with it the others stay, or go on as they were going, or scale with it.
        along = moved[owner] * (step / moved)[owner, coordinate, None]
        scaled = ascent.x[owner] * np.abs(step / ascent.x)[owner, coordinate, None]
        moves = np.where(held[:, None], step[owner, None], np.stack([0 * along, along, scaled], 1))
        starts = problem.space.confine(ascent.x[owner, None] + finite(moves))
        part = problem.take(owner).holding(held)
        best = np.argmax(np.subtract(*part.values_around(starts)), axis=1)
        refit = climb(part, starts[np.arange(len(owner)), best], iterations=60)
        falls[owner, coordinate] = refit.value + refit.noise < ascent.credible[owner] - 0.1
    return falls


def is_one_sided(problem: Problem, ascent: Ascent, whitening: Whitening) -> Array:
    """The coordinates that curve on one side only, as where a runaway sharpens into an edge."""
    errors = finite(whitening.diagonal**-0.5)
    lines = both_ways(problem.axes(len(errors)) * errors[:, None, :])
    heights = problem.values_around(problem.space.confine(ascent.x[:, None] + lines))[0]
    drops = (ascent.value[:, None] - heights).reshape(len(errors), 2, -1)
    return (drops.min(axis=1) < 0.02) & (drops.max(axis=1) > 0.2)


def probe_profiles(problem: Problem, ascent: Ascent, whitening: Whitening, loose: Array) -> Probed:
    """Move each loose coordinate well aside and refit the rest. If nothing is lost, it is flat."""
    x, space = ascent.x, problem.space
    flat, singular = np.zeros(x.shape, bool), np.zeros(x.shape, bool)
    best, credible = x.copy(), np.full(len(x), -np.inf)
    owner, coordinate = (np.tile(index, 2) for index in np.nonzero(loose))
    if not owner.size:
        return Probed(flat, singular, best, credible)
    error = np.linalg.norm(whitening.root, axis=2)
    alone = np.minimum(whitening.diagonal**-0.5, np.maximum(np.abs(x), 1.0))
    far = np.where(space.bounded, 0.5, np.maximum(np.abs(x) / 2, 10 * alone))
    step = np.minimum(error, far)[owner, coordinate] * np.repeat([-1, 1], len(owner) // 2)
    held = np.eye(space.size, dtype=bool)[coordinate]
    # The others start where the covariance says that they go with it, unless that is worse.
    covariance = np.einsum("bk,bik->bi", whitening.root[owner, coordinate], whitening.root[owner])
    following = finite(covariance / error[owner, coordinate, None] ** 2)
    starts = space.confine(x[owner, None] + step[:, None, None] * np.stack([held, following], 1))
    part = problem.take(owner).holding(held)
    value, noise = part.values_around(starts)
    refit = climb(part, starts[np.arange(len(owner)), np.argmax(value - noise, axis=1)])
    loss = ascent.value[owner] - refit.value
    level = loss < 1e-10 + 4 * (ascent.noise[owner] + np.minimum(refit.noise, 1e-6))
    np.logical_or.at(flat, (owner, coordinate), level)
    predicted = (step / error[owner, coordinate]) ** 2 / 2
    np.logical_or.at(singular, (owner, coordinate), np.isfinite(loss) & (loss > 1e3 * predicted))
    order = np.argsort(refit.credible, kind="stable")
    best[owner[order]] = refit.x[order]
    credible[owner[order]] = refit.credible[order]
    return Probed(flat, singular & ~flat, best, credible)
