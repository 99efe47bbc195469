"""Intervals for functions of one parameter, as the image of that parameter's interval.

Likelihood intervals are invariant, so the image is as exact as the interval that it comes from.
"""

from collections.abc import Callable

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.uncertainty.reporting import Method, Uncertainty, in_pieces

_POINTS, _ZOOMS = 33, 9
# From a fit and two tail areas to its limits.
_Limits = Callable[[Fit, Array], Uncertainty]


@np.errstate(all="ignore")
def limits_through_parameters(fit: Fit, tails: Array, limits_of: _Limits) -> Uncertainty:
    """`limits_of` for each entry, by way of its parameter where it has only one."""
    labels = fit.layout.labels
    sole = fit.quantities.sole_parameters
    if not sole:
        return limits_of(fit, tails)
    even = tails[0] == tails[1]
    sources = [sole.get(label, label) for label in labels]
    needed = list(dict.fromkeys(sources if even else (k for k in labels if k not in sole)))
    found = limits_of(fit.select(needed), tails) if needed else None

    values, errors = np.full((2, *fit.values.shape, 2), np.nan)
    methods, notes = [], [] if found is None else list(found.notes)
    for k, (label, source) in enumerate(zip(labels, sources, strict=True)):
        if label in sole and not even:
            own = _uneven_image(fit, label, source, tails, limits_of)
        else:
            assert found is not None
            own = found.of_entry(needed.index(source))
            own = _image(fit, label, source, own) if label in sole else own
        values[:, k] = own.values[:, 0]
        errors[:, k] = 0.0 if own.mc_error is None else own.mc_error[:, 0]
        methods += own.methods
        notes += own.notes
    return Uncertainty(values, methods, notes, errors if Method.CALIBRATED in methods else None)


def _uneven_image(
    fit: Fit, label: str, source: str, tails: Array, limits_of: _Limits
) -> Uncertainty:
    """Either end of the parameter can give an end of the function, so both get its tail area."""
    values = np.tile([-np.inf, np.inf], (len(fit.values), 1, 1))
    errors, notes = np.zeros(values.shape), []
    for end in np.flatnonzero(tails):
        below, above = (limits_of(fit.select([source]), one) for one in tails[end] * np.eye(2))
        both = below._replace(values=np.where([True, False], below.values, above.values))
        if below.mc_error is not None and above.mc_error is not None:
            both = both._replace(mc_error=np.where([True, False], below.mc_error, above.mc_error))
        image = _image(fit, label, source, both)
        values[..., end] = image.values[..., end]
        errors[..., end] = 0.0 if image.mc_error is None else image.mc_error[..., end]
        notes += below.notes + above.notes + image.notes
    return Uncertainty(values, below.methods, notes, errors)


def _image(fit: Fit, label: str, source: str, limits: Uncertainty) -> Uncertainty:
    quantity, j = fit.quantities.select([label]), fit.likelihood.parameters.slices[source].start
    own = fit.problem.space.part([j])

    def function(coordinate: Array) -> Array:
        x = np.tile(fit.problem.space.centre, (coordinate.size, 1))
        x[:, j] = np.round(coordinate).ravel() if own.integer[0] else coordinate.ravel()
        return quantity(x).reshape(coordinate.shape)

    ends = own.coordinates(limits.values[:, 0])
    grid = _grid(ends, np.nan_to_num(fit.solution.finite_x[:, [j]]), own.bounded[0])
    values = np.stack([-_highest(lambda x: -function(x), grid), _highest(function, grid)], axis=1)
    values[np.isnan(ends).any(axis=1)] = np.nan

    at_ends, notes, errors = function(ends), [], None
    if len(values) == 1 and np.isinf(values).all() and np.isfinite(at_ends).all():
        low, high = np.sort(at_ends[0])
        if not np.any(np.abs(function(grid)[0, 1:-1] - (low + high) / 2) < (high - low) / 2):
            notes.append(in_pieces(label, [(-np.inf, low), (high, np.inf)]))
    if limits.mc_error is not None:
        inner = own.coordinates(limits.values[:, 0] + [1, -1] * limits.mc_error[:, 0])
        order = np.argsort(at_ends, axis=1)
        errors = np.take_along_axis(np.abs(function(inner) - at_ends), order, axis=1)[:, None]
    return Uncertainty(values[:, None], limits.methods, notes, errors)


def _grid(ends: Array, finite_x: Array, is_bounded: bool) -> Array:
    """Coordinates from one end to the other, which crowd around the estimate if an end is far."""
    centre = np.clip(finite_x, ends[:, :1], ends[:, 1:])
    unit = np.where(is_bounded | (centre == 0), 1.0, np.abs(centre))
    reach = np.arcsinh(np.clip((ends - centre) / unit, -tol.LARGE, tol.LARGE))
    if is_bounded:
        reach = np.clip(reach, -7, 7)
    grid = centre + unit * np.sinh(np.linspace(reach[:, 0], reach[:, 1], 4 * _POINTS, axis=1))
    return np.hstack([ends[:, :1], grid[:, 1:-1], ends[:, 1:]])


def _highest(function: Callable[[Array], Array], grid: Array) -> Array:
    """The supremum along each row of the grid, closing in on one that lies between its ends."""
    values = function(grid)
    values = np.where(np.isnan(values), -np.inf, values)
    top = values.max(axis=1)
    rows = np.flatnonzero(np.isfinite(top) & (top > values[:, [0, -1]].max(axis=1)))
    grid, values, history = np.nan_to_num(grid[rows]), values[rows], []
    rounding = tol.LAST_DIGITS * np.abs(values[:, [0, -1]]).min(axis=1)
    for _ in range(_ZOOMS if rows.size else 0):
        beside = np.clip(np.add.outer(values.argmax(axis=1), [-1, 1]), 0, grid.shape[1] - 1)
        low, high = np.take_along_axis(grid, beside, axis=1).T
        grid = np.linspace(low, high, _POINTS, axis=1)
        values = function(grid)
        values = np.where(np.isnan(values), -np.inf, values)
        top[rows] = np.maximum(top[rows], values.max(axis=1))
        history.append(top[rows])
    if history:
        top[rows[np.abs(top[rows]) < finite(rounding)]] = 0.0
        # A peak has long settled by then, and a pole has not.
        top[rows[(history[-1] > 10 * history[3]) & (history[3] > 0)]] = np.inf
    return top
