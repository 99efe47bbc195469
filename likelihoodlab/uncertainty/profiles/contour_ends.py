"""The ends of profile intervals from points of a contour, with the checks that vouch for them."""

from dataclasses import replace

import numpy as np

from likelihoodlab.arrays import Array, pieces
from likelihoodlab.estimation.branches import higher_branch
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.restriction import Restriction
from likelihoodlab.uncertainty.profiles.contour import ENTRIES_AT_ONCE, Contour
from likelihoodlab.uncertainty.profiles.region_boundary import boundaries_at, values_if_extreme


def ends_on(contour: Contour, series: Array, entry: Array, root: Array) -> Array:
    """The value of each entry at its root deviance, or NaN if that needs the careful search."""
    fit, values = contour.fit, ends_from(contour, series, entry, root)
    is_function = fit.quantities.coordinate[entry] < 0
    if len(contour.centre) == 1 and (rest := np.flatnonzero(np.isnan(values) & is_function)).size:
        # A function may go furthest on a second branch, or on another face.
        starts = np.empty((len(rest), fit.n_parameters))
        for which, boundary in boundaries_at(fit, root[rest]):
            outline, own = boundary.outline, rest[which]
            reached = np.sign(root[own]) * fit.quantities(outline)[:, entry[own]]
            starts[which] = outline[np.nan_to_num(reached, nan=-np.inf).argmax(axis=0)]
        values[rest] = ends_from(contour, series[rest], entry[rest], root[rest], starts)
    return _also_from_nulls(contour, values, entry, root) if len(contour.lost_rows[0]) else values


def ends_from(
    contour: Contour, series: Array, entry: Array, root: Array, starts: Array | None = None
) -> Array:
    """The same from one start each, which by default is Wald's end."""
    fit, x = contour.fit, np.empty((len(root), contour.fit.n_parameters))
    for part in pieces(len(root), x.shape[1] ** 2, ENTRIES_AT_ONCE):
        start = None if starts is None else contour.position(starts[part])
        tasks = series[part], entry[part], root[part]
        points = contour.points(*tasks, start, may_turn=starts is not None)
        x[part] = np.where(points.found[:, None], contour.coordinates(points.x), np.nan)
    if contour.is_at_limit and fit.likelihood.theory.may_branch:
        for i in np.flatnonzero((fit.quantities.coordinate[entry] >= 0) & ~np.isnan(x[:, 0])):
            if _has_higher_branch(fit, x[i], entry[i], root[i]):
                x[i] = np.nan
    return values_if_extreme(fit, x, entry, root)


def _also_from_nulls(contour: Contour, values: Array, entry: Array, root: Array) -> Array:
    """The ends of one series, with those that stop short of a null value sought from there.

    A rate of zero can near a small one with both going to zero, or with both well above it. The
    search from the estimate finds only the first way, which never reaches the null.
    """
    fit, nulls, side = contour.fit, contour.quantities.null_values, np.sign(root)
    own = np.flatnonzero(contour.is_curved[0, entry] & (side * values < side * nulls[entry]))
    if own.size:
        straight = Contour(replace(fit, quantities=fit.quantities.straightened()))
        x = straight.points_at(np.where(np.isin(range(len(nulls)), entry[own]), nulls, np.nan))
        again = ends_from(contour, 0 * own, entry[own], root[own], x[entry[own]])
        values[own] = side[own] * np.fmax(side[own] * values[own], side[own] * again)
    return values


def _has_higher_branch(fit: Fit, x: Array, entry: int, root: float) -> bool:
    """With a slope held, a t regression can have a maximum at the normal and another inside."""
    restriction = Restriction(fit, [fit.layout.labels[entry]])
    target, value = restriction.position(x[None])[0], fit.solution.value[0] - root**2 / 2
    return higher_branch(fit, restriction, target, x, value) is not None
