"""Carry the covariance of a fit's coordinates over to the quantities that it reports."""

from typing import Any, NamedTuple

import numpy as np

from likelihoodlab.arguments import check_choice
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.messages import INFINITE_INFORMATION
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.solvers.curvature import finite
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.uncertainty.figures import Figures, named, reasons
from likelihoodlab.uncertainty.information import (
    FROM_SCORES,
    INFORMATIONS,
    covariance_factor,
    default_information,
)
from likelihoodlab.uncertainty.rows import count_groups, require_separate_rows, row_labels

_USE_DEFAULT = "Use `interval(fit)`, which does not rest on curvature."
_REMEDIES = dict.fromkeys(
    [Fate.INTEGER, Fate.SINGULAR, Fate.EDGE, Fate.WALL, Fate.RUNAWAY], _USE_DEFAULT
) | dict.fromkeys([Fate.KINK, Fate.BETWEEN_KINKS], "Use the expected information, or bootstrap.")

# In standard errors, and as a share of a variance.
_NEGLIGIBLE_STEP, _MOST_VARIANCE_ERROR = 1e-5, 2e-3


class Spread(NamedTuple):
    """`factor @ factor.mT` is the covariance of the entries, over (series, entry, entry)."""

    factor: Array
    method: str
    notes: list[str]

    @property
    def errors(self) -> Figures:
        return Figures.by(self.method, np.linalg.norm(self.factor, axis=2), self.notes)


@np.errstate(all="ignore")
def asymptotic_spread(fit: Fit, method: str | None = None, clusters: Any = None) -> Spread:
    method = method or ("sandwich" if clusters is not None else default_information(fit))
    check_choice("method", method, INFORMATIONS)
    if clusters is not None and method != "sandwich":
        raise ModelError('`clusters` applies only to `method="sandwich"`. Leave one of them out.')
    if method in ("sandwich", "opg"):
        require_separate_rows(fit, f"The {method} covariance")
    codes = None if clusters is None else row_labels(fit, clusters, "clusters")

    solution, space = fit.solution, fit.problem.space
    # With a whole-number parameter, curvature would treat it as known and understate the rest.
    worst = np.where(solution.stands, Fate.INTEGER * space.integer.any(), solution.fate.max(axis=1))
    fates = np.maximum(fit.fates, worst[:, None])
    withheld = fates >= (Fate.INTEGER if method in FROM_SCORES else Fate.KINK)
    factor = np.full((*fates.shape, space.size), np.nan)
    spoilt = np.zeros(fates.shape, bool)
    if (which := np.flatnonzero(worst == 0)).size:
        part = fit.take(which)
        root, flat = covariance_factor(part, method, codes)
        slopes = gradients(part.quantities, part.solution.anchor, np.linalg.norm(root, axis=2))
        factor[which] = slopes @ root
        if method not in FROM_SCORES:
            spoilt[which] = _is_lost_to_rounding(part, root, slopes)
        # A combination of unidentified parameters is identified if no flat direction moves it.
        level = np.all(np.abs(slopes @ flat) <= 1e-5 * (np.abs(slopes) @ np.abs(flat)), axis=2)
        has_flat = np.count_nonzero(flat, axis=(1, 2))[:, None] > 0
        identified = level & has_flat & (part.quantities.coordinate < 0)
        withheld[which] &= ~(identified & (fates[which] == Fate.FLAT))
    notes = reasons(fit.layout, fates, withheld, f"error from the {method} information", _REMEDIES)
    if codes is not None and (alone := ~withheld & (count_groups(fit, codes) < 2)[:, None]).any():
        notes.append(f"{named(fit.layout, alone)}: no error, because there is one cluster.")
        withheld |= alone
    if (irregular := ~withheld & fit.has_infinite_information[:, None]).any():
        notes.append(f"{named(fit.layout, irregular)}: no error. {INFINITE_INFORMATION}")
        withheld |= irregular
    if (spoilt := ~withheld & spoilt).any():
        notes.append(
            f"{named(fit.layout, spoilt)}: no error, because the derivatives of this log density "
            "are lost to rounding at the estimate. Use a bootstrap, or reparametrise the model."
        )
        withheld |= spoilt
    if (still := ~withheld & ~(np.linalg.norm(factor, axis=2) > 0)).any():
        notes.append(
            f"{named(fit.layout, still)}: no error, because it has no slope at the estimate."
        )
    factor[withheld | still] = np.nan
    return Spread(factor, method, notes)


def _is_lost_to_rounding(fit: Fit, root: Array, slopes: Array) -> Array:
    """Which variances change when the Hessian is taken again a negligible distance away.

    Such a step changes nothing but the rounding errors, so it shows how many digits are real.
    """
    problem, x = fit.problem, fit.solution.anchor
    step = _NEGLIGIBLE_STEP * root.sum(axis=2)
    here, *others = (-problem.local(x + k * step, root).hessian for k in (0, -1, 1))
    directions = slopes @ root @ np.linalg.pinv(finite(here))
    variance, *changes = (
        np.einsum("bei,bij,bej->be", directions, matrix, directions)
        for matrix in (here, *(other - here for other in others))
    )
    # A maximum on a knot of a spline has a jump in its curvature, but only to one side.
    return np.abs(changes).min(axis=0) > _MOST_VARIANCE_ERROR * variance


def gradients(quantities: Quantities, x: Array, scale: Array) -> Array:
    """The slope of each entry in each coordinate, over (point, entry, coordinate).

    `scale` is a distance in each coordinate over which the entries are nearly linear.
    """
    space, (count, size) = quantities.likelihood.parameters.space, x.shape
    direct = quantities.coordinate[:, None] == np.arange(size)
    slopes = direct * np.nan_to_num(space.slope(x))[:, None, :]
    if (quantities.coordinate >= 0).all():
        return slopes
    scale = np.where(scale > 0, scale, space.magnitude(x))
    step = 1e-3 * np.where(space.bounded, np.minimum(scale, 1.0), scale)
    step = np.maximum(step, np.minimum(1e6 * space.resolution(x), 100 * step))
    step = (x + step) - x
    moves = np.array([1, -1, 2, -2])[:, None, None, None] * step[:, :, None] * np.eye(size)
    values = quantities((x[:, None] + moves).reshape(-1, size)).reshape(4, count, size, -1)
    found = (8 * (values[0] - values[1]) - (values[2] - values[3])) / (12 * step[:, :, None])
    return np.where(quantities.coordinate[:, None] >= 0, slopes, found.mT)
