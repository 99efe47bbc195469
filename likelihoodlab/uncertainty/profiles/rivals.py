"""The parts of a profile that lie around another maximum than the estimate."""

import numpy as np

from likelihoodlab.arrays import Array, finite, pieces
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.label_switching import Labelling
from likelihoodlab.uncertainty.profiles.contour import ENTRIES_AT_ONCE, Contour


def rivals_of(fit: Fit, cutoff: float) -> Array:
    """The other maxima that are within the cut-off."""
    if not len(others := fit.other_maxima):
        return others
    return others[fit.solution.value - fit.problem.values(others)[0] < cutoff**2 / 2]


def has_rival_before(fit: Fit, value: float, root: float) -> bool:
    """Whether the one entry's profile passes another maximum on its way to this value.

    r* is an expansion about the estimate, and does not hold beyond that.
    """
    if not len(rivals := rivals_of(fit, root)):
        return False
    passed = fit.quantities(Labelling(fit).nearest(rivals))[:, 0]
    return bool(np.any((passed - fit.values[0, 0]) * (value - passed) > 0))


def ends_beyond(contour: Contour, rival: Array, values: Array, entry: Array, root: Array) -> Array:
    """The ends of one series, carried further where the region around another maximum is.

    An end that the maximum itself lies beyond becomes NaN, as a gap may lie between them.
    """
    fit, side = contour.fit, np.sign(root)
    left = root**2 - 2 * (fit.solution.value - fit.problem.values(rival[None])[0])
    further = np.where(left > 0, np.nan, values)
    is_within = side * fit.quantities(rival[None])[0, entry] < side * values
    wanted = np.flatnonzero((left > 0) & is_within)
    for part in pieces(len(wanted), len(rival) ** 2, ENTRIES_AT_ONCE):
        own = wanted[part]
        starts = rival + contour.wald_moves(entry[own], side[own] * np.sqrt(left[own]))
        points = contour.points(0 * own, entry[own], root[own], starts, may_turn=True, origin=rival)
        further[own] = np.where(points.found, contour.values(points.x, entry[own]), np.nan)
    return side * np.maximum(side * values, side * further)


def points_from(contour: Contour, rivals: Array, target: Array, root: float) -> Array:
    """The restricted maximum of one entry near each rival, or NaN.

    The one near the estimate has the root deviance `root`.
    """
    series = entry = np.zeros(len(rivals), int)
    wald = contour.wald_roots(entry, target, rivals)
    starts = rivals + contour.wald_moves(entry, finite(wald))
    # Only a trial that is far below both maxima is drawn back.
    roots = np.sign(target - contour.fit.values[0, entry]) * (2 * root + np.abs(wald))
    found = contour.points(
        series, entry, roots, starts, target[entry], may_turn=True, origin=rivals
    )
    return np.where(found.found[:, None], found.x, np.nan)
