"""Carry the covariance of a fit's coordinates over to the quantities that it reports."""

from typing import Any, NamedTuple

import numpy as np

from likelihoodlab import differences
from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.messages import INFINITE_INFORMATION
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.cluster_jackknife import FEWEST_CLUSTERS, TOO_FEW, jackknife_factor
from likelihoodlab.uncertainty.information import (
    FROM_SCORES,
    INFORMATIONS,
    ROBUST,
    covariance_factor,
    default_information,
)
from likelihoodlab.uncertainty.reporting import Uncertainty, named, reasons
from likelihoodlab.uncertainty.units import count_groups, require_separate_rows, row_labels

_USE_DEFAULT = "Use `interval(fit)`, which does not rest on curvature."
_REMEDIES = dict.fromkeys(
    [
        Diagnosis.INTEGER,
        Diagnosis.SINGULAR,
        Diagnosis.BOUND,
        Diagnosis.CONSTRAINT,
        Diagnosis.RUNAWAY,
    ],
    _USE_DEFAULT,
) | dict.fromkeys(
    [Diagnosis.KINK, Diagnosis.BETWEEN_KINKS], "Use the expected information, or bootstrap."
)

_LOST_IN_A_REFIT = (
    "{}: no jackknife error, because without one of the clusters or rows it is undetermined or on "
    'an edge of its range. The "sandwich" gives one, which may be too small.'
)
_LOST_TO_ROUNDING = (
    "{}: no error, because the derivatives of this log density are lost to rounding at the "
    "estimate. Use a bootstrap, or reparametrise the model."
)
_MOST_REFITS = 500
# In standard errors, and as a share of a variance.
_NEGLIGIBLE_STEP, _MOST_VARIANCE_ERROR = 1e-5, 2e-3


class CovarianceFactor(NamedTuple):
    """A square basis of the covariance of the entries, over (series, entry, column)."""

    factor: Array
    method: str
    notes: list[str]
    # The degrees of freedom of each series, where a t distribution applies.
    freedom: Array | None = None
    # For a fit, the same factor for the coordinates.
    basis: Array | None = None

    @property
    def matrix(self) -> Array:
        return self.factor @ self.factor.mT

    @property
    def errors(self) -> Uncertainty:
        errors = Uncertainty.by(self.method, np.linalg.norm(self.factor, axis=2), self.notes)
        return errors._replace(freedom=self.freedom)


@np.errstate(all="ignore")
def asymptotic_covariance(
    fit: Fit, method: str | None = None, clusters: Any = None
) -> CovarianceFactor:
    check_choice("method", method or "observed", INFORMATIONS)
    if clusters is not None and method not in (None, *ROBUST):
        raise ModelError('`clusters` applies only to "jackknife" and "sandwich". Leave it out.')
    method = method or ("jackknife" if clusters is not None else default_information(fit))
    if method not in ROBUST:
        require_true_likelihood(fit, f"The {method} information")
    if method in (*ROBUST, "opg"):
        require_separate_rows(fit, f"The {method} covariance")
    codes = None if clusters is None else row_labels(fit, clusters, "clusters")
    units = fit.likelihood.n_units if codes is None else count_groups(fit, codes)

    solution, space = fit.solution, fit.problem.space
    # With a whole-number parameter, curvature would treat it as known and understate the rest.
    worst = np.where(solution.has_maximum, Diagnosis.INTEGER * space.integer.any(), solution.worst)
    diagnoses = Diagnosis.most_severe(fit.diagnoses, worst[:, None])
    withheld = diagnoses != Diagnosis.REGULAR
    if method in FROM_SCORES:
        withheld = ~Diagnosis.is_asymptotically_normal(diagnoses)
    factor = np.full((*diagnoses.shape, space.size), np.nan)
    spoilt, lost = np.zeros((2, *diagnoses.shape), bool)
    bases = np.full((len(factor), space.size, space.size), np.nan)
    if (which := np.flatnonzero(worst == Diagnosis.REGULAR)).size:
        part = fit.take(which)
        # With very many clusters the jackknife is slow, and the sandwich is as good.
        is_refitted = method == "jackknife" and (codes is None or codes.max() < _MOST_REFITS)
        basis, flat = covariance_factor(part, "sandwich" if method in ROBUST else method, codes)
        slopes = gradients(part.quantities, part.solution.finite_x, np.linalg.norm(basis, axis=2))
        if is_refitted:
            basis, is_lost = jackknife_factor(part, codes)
            lost[which] = is_lost @ part.quantities.depends_on(part.typical_x).T
        elif method not in FROM_SCORES:
            spoilt[which] = _is_lost_to_rounding(part, basis, slopes)
        factor[which], bases[which] = slopes @ basis, basis
        # A combination of unidentified parameters is identified if no flat direction moves it.
        level = np.all(
            np.abs(slopes @ flat) <= tol.ROUGH_RANK * (np.abs(slopes) @ np.abs(flat)), axis=2
        )
        has_flat = np.count_nonzero(flat, axis=(1, 2))[:, None] > 0
        identified = level & has_flat & (part.quantities.coordinate < 0)
        withheld[which] &= ~(identified & (diagnoses[which] == Diagnosis.FLAT))
    notes = reasons(
        fit.layout, diagnoses, withheld, f"error from the {method} information", _REMEDIES
    )
    if (own := fit.quantities.latent_factor) is not None:
        factor = np.concatenate([factor, own[None]], axis=2)
    clusters_seen = units[:, None] if codes is not None else np.inf
    causes = {
        "{}: no error, because there is one cluster.": clusters_seen < 2,
        TOO_FEW: (clusters_seen < FEWEST_CLUSTERS) & (method == "jackknife"),
        f"{{}}: no error. {INFINITE_INFORMATION}": fit.has_infinite_information[:, None],
        _LOST_IN_A_REFIT: lost,
        _LOST_TO_ROUNDING: spoilt,
        "{}: no error, because it has no slope at the estimate.": ~finite(factor).any(axis=2),
    }
    for sentence, applies in causes.items():
        if (affected := ~withheld & applies).any():
            notes.append(sentence.format(named(fit.layout, affected)))
            withheld |= affected
    factor[withheld | np.isnan(factor).any(axis=2)] = np.nan
    freedom = units - 1 if method == "jackknife" and codes is not None else None
    return CovarianceFactor(factor, method, notes, freedom, bases)


def _is_lost_to_rounding(fit: Fit, basis: Array, slopes: Array) -> Array:
    """Which variances change when the Hessian is taken again a negligible distance away.

    Such a step changes nothing but the rounding errors, so it shows how many digits are real.
    """
    problem, x = fit.problem, fit.solution.finite_x
    step = _NEGLIGIBLE_STEP * basis.sum(axis=2)
    here, *others = (-problem.derivatives(x + k * step, basis).hessian for k in (0, -1, 1))
    directions = slopes @ basis @ np.linalg.pinv(finite(here))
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
    space, size = quantities.likelihood.parameters.space, x.shape[1]
    direct = quantities.coordinate[:, None] == np.arange(size)
    slopes = direct * np.nan_to_num(space.slope(x))[:, None, :]
    if (quantities.coordinate >= 0).all():
        return slopes
    scale = np.where(scale > 0, scale, space.magnitude(x))
    step = tol.STEP * np.where(space.bounded, np.minimum(scale, 1.0), scale)
    step = np.maximum(step, np.minimum(space.resolution(x) / tol.AS_TYPED, 100 * step))
    step = (x + step) - x
    moves = step[:, :, None] * np.eye(size)
    found = differences.extrapolated(
        differences.slopes, differences.pointwise(quantities), x, moves
    )
    return np.where(quantities.coordinate[:, None] >= 0, slopes, found.mT / step[:, None, :])
