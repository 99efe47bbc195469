"""Find the coordinates that run to a bound or to infinity while the likelihood stays finite.

The test follows a regularisation path. A proximal penalty draws the point inwards, and is then
weakened and removed. An attained maximum is nearly regained at the first weakening, whereas the
approach to a supremum goes about as far again at the second.
"""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, both_ways, finite
from likelihoodlab.solvers.optimising.level_crossing import find_crossing
from likelihoodlab.solvers.optimising.local_ascent import ascend
from likelihoodlab.solvers.optimising.newton import Ascent
from likelihoodlab.solvers.optimising.penalties import ProximalPenalty
from likelihoodlab.solvers.optimising.whitening import whiten
from likelihoodlab.solvers.problem import Problem

# Weights of the penalty, which costs about its weight in log-likelihood. The weak one is also at
# least `_OVER_NOISE` times the noise, and the strong one `_WEIGHT_RATIO` times the weak one.
_WEAK, _STRONG, _OVER_NOISE, _WEIGHT_RATIO = 1e-5, 1e-2, 300.0, 30.0
# The weight that moves a point off its plateau, but stays within about one standard error.
_MODERATE = 0.3
# A bounded coordinate is on a plateau if it can go this far at a loss of one unit. Its penalty
# then has this width. Rounding makes the likelihood ragged beyond `_RAGGED`.
_PLATEAU_LENGTH, _PLATEAU_WIDTH, _RAGGED = 20.0, 3.0, 28.0
# A runaway's second move is at least this share of its first. A regular coordinate's is at most
# 1 / `_WEIGHT_RATIO`. The move must also be this many standard errors, to stand out from rounding.
_SECOND_MOVE, _LEAST_MOVE = 0.3, 1e-2
# The loss under a penalty goes with the square of its weight at an attained maximum, and with the
# weight itself on the way to a supremum. This exponent separates the two.
_LOSS_EXPONENT = 1.7
# A runaway's standard error grows by at least this factor along the path.
_ERROR_GROWTH = 2.0
# One that has moved less than this share of its size may be heading for a finite limit.
_SHORT_MOVE = 0.2
# An unbounded coordinate is still remote if it is this large, after shrinking by this factor.
_REMOTE, _REMOTE_SHRINKAGE = 1.0, 30.0


def interior_point(problem: Problem, x: Array) -> Array:
    """A point near each `x` that is off its plateau, where derivatives mean something."""
    return _penalised(problem, x, problem.values(x)[0], np.array(_MODERATE))[1].x


def find_runaways(problem: Problem, ascent: Ascent) -> tuple[Array, Ascent]:
    """The way, -1, 0 or 1, in which each coordinate runs without end, and the path's last point."""
    noise = ascent.noise
    for _ in range(2):
        weak = np.maximum(_WEAK, _OVER_NOISE * noise)[:, None]
        strong = np.maximum(_STRONG, _WEIGHT_RATIO * weak)
        penalty, inner = _penalised(problem, ascent.x, ascent.value, strong)
        middle = ascend(problem.adding(penalty.times(weak)), inner.x)
        outer = ascend(problem, middle.x)
        # If the way back out was noisier than the start, the weights were too small.
        noise = np.maximum(noise, outer.noise)
        if np.all(_OVER_NOISE * noise < 10 * weak[:, 0]):
            break
    first, second = middle.x - inner.x, outer.x - middle.x
    per_error = np.sqrt(problem.derivatives(inner.x, problem.axes(len(first))).information)
    runs = second * np.sign(first) > _SECOND_MOVE * np.abs(first)
    runs &= np.abs(second) * per_error > _LEAST_MOVE
    # A coordinate with a finite limit also moves back, but its error does not grow on the way.
    errors = [whiten(problem, point.x).errors for point in (inner, middle, outer)]
    runs &= np.fmax(errors[1], errors[2]) > _ERROR_GROWTH * errors[0]
    # Along a flat direction rounding alone can carry a point away, but it gains nothing.
    inner_loss, middle_loss = (outer.value - problem.values(one.x)[0] for one in (inner, middle))
    if_attained = (weak / strong)[:, 0] ** _LOSS_EXPONENT * inner_loss
    runs &= (middle_loss > if_attained + 2 * outer.noise)[:, None]
    runs &= ~_has_finite_limit(problem, outer, outer.x - inner.x, runs)
    return np.sign(second) * runs, outer


def dragged_along(problem: Problem, ascent: Ascent, flat: Array) -> Array:
    """The way in which coordinates that seem flat, far out on a runaway, have to run too.

    Such a coordinate is held at an interior value. If the supremum is then out of reach, but is not
    with the coordinate held further out, its limit is infinite.
    """
    runs = np.zeros(flat.shape, bool)
    if not flat.any():
        return 0.0 * runs
    inside = interior_point(problem, ascent.x)
    owner, coordinate = np.nonzero(flat)
    held = np.eye(problem.space.size, dtype=bool)[coordinate]
    refit = ascend(problem.take(owner).holding(held), inside[owner])
    lost = tol.is_higher(ascent.lower_bound[owner], refit.value, refit.noise, tol.DISTINCT)
    runs[owner, coordinate] = lost & refit.converged
    runs &= ~_has_finite_limit(problem, ascent, ascent.x - inside, runs)
    return np.sign(ascent.x - inside) * runs


def _has_finite_limit(problem: Problem, ascent: Ascent, moved: Array, runs: Array) -> Array:
    """Which of the coordinates that `moved` little lose height when held well further on."""
    step = np.sign(moved) * problem.space.magnitude(ascent.x)
    owner, coordinate = np.nonzero(runs & (np.abs(moved) < _SHORT_MOVE * np.abs(step)))
    falls = np.zeros(runs.shape, bool)
    if owner.size:
        held = np.eye(problem.space.size, dtype=bool)[coordinate]
        # The others start where they are, or go on as they were going, or scale with it.
        along = moved[owner] * (step / moved)[owner, coordinate, None]
        scaled = ascent.x[owner] * np.abs(step / ascent.x)[owner, coordinate, None]
        moves = np.where(held[:, None], step[owner, None], np.stack([0 * along, along, scaled], 1))
        part = problem.take(owner).holding(held)
        start = part.best_of(problem.space.confine(ascent.x[owner, None] + finite(moves)))
        refit = ascend(part, start, iterations=60)
        top = ascent.lower_bound[owner]
        falls[owner, coordinate] = tol.is_higher(top, refit.value, refit.noise, tol.CLEAR)
    return falls


def _penalised(
    problem: Problem, x: Array, value: Array, weight: Array
) -> tuple[ProximalPenalty, Ascent]:
    """The inward penalty of unit weight, and the maximum under `weight` times it."""
    penalty = _inward_penalty(problem, x, value)
    # A band of rounding error can bar the way in, so each coordinate also tries a jump across it.
    jumps = ((penalty.centre - x) * problem.free(len(x)))[:, None] * np.eye(x.shape[1])
    starts = x[:, None] + np.concatenate([0 * jumps[:, :1], jumps / 4, jumps / 2], axis=1)
    penalised = problem.adding(penalty.times(weight))
    ascent = ascend(penalised, penalised.best_of(starts))
    # A slow runaway ends many powers of ten out, and the penalty is then rescaled as it comes in.
    for _ in range(4):
        size = np.abs(ascent.x) * ~problem.space.bounded
        if not (remote := (size > _REMOTE) & (np.abs(x) > _REMOTE_SHRINKAGE * size)).any():
            break
        x = ascent.x
        penalty = ProximalPenalty(penalty.centre, np.where(remote, x**-2.0, penalty.stiffness))
        ascent = ascend(problem.adding(penalty.times(weight)), x)
    return penalty, ascent


def _inward_penalty(problem: Problem, x: Array, value: Array) -> ProximalPenalty:
    """Centred on zero, or for a coordinate on a plateau, on the end of that plateau."""
    space = problem.space
    # Far out, rounding leaves dips that would be taken for the plateau's end. So the search for
    # that end starts further in, if the height is the same there.
    nearer = np.where(space.bounded, np.clip(x, -_RAGGED, _RAGGED), x)
    if np.any(nearer != x):
        heights = problem.values_around(np.where(np.eye(space.size), nearer[:, None], x[:, None]))
        x = np.where(heights[0] > value[:, None] - tol.SAME_HEIGHT, nearer, x)
    lines = both_ways(problem.axes(len(x)) * space.bounded)
    behind, ahead = np.split(find_crossing(problem, x, lines, value - 1).distance, 2, axis=1)
    on_plateau = np.fmax(behind, ahead) > _PLATEAU_LENGTH
    end = x + np.where(behind < ahead, -behind, ahead)
    width = np.where(on_plateau, _PLATEAU_WIDTH, np.maximum(np.abs(x), space.magnitude(x)))
    stiffness = problem.free(len(x)) / np.maximum(width, 1 / tol.LARGE) ** 2
    return ProximalPenalty(np.where(on_plateau & np.isfinite(end), end, 0.0), stiffness)
