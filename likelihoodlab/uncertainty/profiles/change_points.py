"""Intervals and tests for a change point, at which the log density of a row jumps.

Its log-likelihood is a random walk on either side of the truth, and not a parabola. The deviance
then tends to Siegmund's distribution, whose 95% point is 7.35 and not 3.84. That is the limit for a
small jump, and a large one makes it conservative.
"""

from functools import partial

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.profiles.ends import Profile
from likelihoodlab.uncertainty.profiles.profile_intervals import SIDES, explain_gaps
from likelihoodlab.uncertainty.reporting import Method, Uncertainty

# What the search makes of a coordinate in which the likelihood is not smooth.
_ROUGH = (
    Diagnosis.KINK, Diagnosis.BETWEEN_KINKS, Diagnosis.INTEGER, Diagnosis.SINGULAR, Diagnosis.TIED,
    Diagnosis.FLAT,
)  # fmt: skip
# A jump is sought among this many steps, and in a real number within this many ever finer ones.
_STEPS, _ZOOMS = 32, 5
# A step is a jump if a unit's change differs from the two beside it by this share of the largest
# change of any unit in those three steps. A corner reaches one half.
_ABRUPT = 0.75
# The chance that the walk comes back after its deviance has risen this much further is 0.001.
_NO_RETURN = 14.0
_MOST_SCANNED = 600


def siegmund_sf(deviance: float) -> float:
    beyond_one_side = np.exp(-deviance / 2)
    return float(beyond_one_side * (2 - beyond_one_side))


def _siegmund_isf(area: Array) -> Array:
    return -2 * np.log(-np.expm1(np.log1p(-np.minimum(area, 1.0)) / 2))


def is_change_point(fit: Fit) -> Array:
    """Which entries of one series are such parameters."""
    coordinate = fit.quantities.coordinate
    is_rough = (coordinate >= 0) & np.isin(fit.solution.diagnosis[0, coordinate], _ROUGH)
    is_rough &= fit.solution.has_maximum[0] and not fit.problem.density.is_concave
    pairs = zip(coordinate.tolist(), is_rough, strict=True)
    return np.array([r and fit.once(("jumps", j), partial(_jumps, fit, j)) for j, r in pairs])


@np.errstate(all="ignore")
def _jumps(fit: Fit, j: int) -> bool:
    """Whether some unit's term is seen to jump in one coordinate, which rules out chi-squared."""
    [x], space = fit.solution.finite_x, fit.problem.space
    offsets, is_used = np.arange(_STEPS + 1) - _STEPS // 2, fit.likelihood.weights[0] > 0
    centre, step = (
        x[j],
        1.0 if space.integer[j] else np.linalg.norm(fit.warm_start.factor[0, j]) / 4,
    )
    for _ in range(1 if space.integer[j] else _ZOOMS):
        points = np.where(np.arange(len(x)) == j, (centre + step * offsets)[:, None], x)
        changes = np.diff(fit.problem.terms(space.confine(points))[:, is_used], axis=0)
        # A step out of the parameter's range, or of the support, is no jump.
        changes[np.diff(space.confine(points)[:, j]) == 0] = np.nan
        three = np.stack([changes[:-2], changes[1:-1], changes[2:]])
        excess = np.abs(three[1] - (three[0] + three[2]) / 2)
        sizes = finite(excess).max(axis=1)
        sizes *= sizes > _ABRUPT * np.abs(finite(three)).max(axis=(0, 2))
        if sizes.max() < tol.DISTINCT:
            return False
        centre, step = centre + step * (offsets[1 + sizes.argmax()] + 0.5), 4 * step / _STEPS
    return True


@np.errstate(all="ignore")
def change_point_limits(fit: Fit, tails: Array) -> Uncertainty:
    """The span of all the values that Siegmund's cut-off accepts, which are seldom in one piece."""
    limits, exceeded = np.tile(fit.limits, (1, 1, 1)), np.zeros(1, bool)
    ends = np.flatnonzero(tails)
    for k, label in enumerate(fit.layout.labels):
        profile = Profile(fit, label)
        limits[0, k, ends] = _outermost(profile, SIDES[ends], _siegmund_isf(2 * tails[ends]))
        exceeded |= profile.exceeded
    return Uncertainty.by(Method.CHANGE_POINT, limits, explain_gaps(fit, limits, exceeded))


def _outermost(profile: Profile, sides: Array, deviances: Array) -> Array:
    first, cutoffs = np.zeros(len(sides), int), np.sqrt(deviances)
    if profile.scan is not None:
        return profile.ends(first, sides, cutoffs).value
    far = profile.ends(first, sides, np.sqrt(deviances + _NO_RETURN))
    starts = np.tile(profile.fit.solution.finite_x, (len(sides), 1))
    for i, end in enumerate(profile.value(far.x)):
        values = np.linspace(profile.estimate[0], end, _MOST_SCANNED)
        values = np.unique(values.round()) if profile.is_integer else values
        positions, series = (
            profile.restriction.position_of(values[:, None]),
            np.zeros(len(values), int),
        )
        x, roots, _ = profile.at(series, positions[:, 0], [starts[i + series]])
        if (inside := np.flatnonzero((roots <= cutoffs[i]) & np.isfinite(x).all(axis=1))).size:
            starts[i] = x[inside[np.argmax(sides[i] * values[inside])]]
    found = profile.ends(first, sides, cutoffs, starts).value
    return np.where(profile.exceeded[0], np.nan, found)
