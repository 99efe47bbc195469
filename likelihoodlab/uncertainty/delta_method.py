"""Carry the covariance of a fit's coordinates over to the quantities that it reports."""

from typing import Any, NamedTuple

import numpy as np

from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array, finite, square_root_of
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.messages import INFINITE_INFORMATION
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty import leverage
from likelihoodlab.uncertainty.cluster_jackknife import (
    FEWEST_CLUSTERS,
    TOO_FEW,
    jackknife_factor,
    of_high_leverage,
)
from likelihoodlab.uncertainty.information import (
    FROM_SCORES,
    INFORMATIONS,
    ROBUST,
    covariance_factor,
    default_information,
    kenward_roger,
    sandwich_factor,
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
_FITTED_EXACTLY = (
    "{}: no error, because it rests on a row that is fitted exactly, whose variance the sandwich "
    "cannot see. Merge that row's level with another."
)
_MOST_REFITS = 500
# The share of an entry's information that may come from such rows.
_MOST_UNSEEN = 0.05
# In standard errors, and as a share of a variance.
_NEGLIGIBLE_STEP, _MOST_VARIANCE_ERROR = 1e-5, 2e-3
# Beyond this cost, a marginal or unimodal likelihood is spared that check if its errors have a
# condition number below the second.
_DEAR_HESSIAN, _WELL_CONDITIONED = 1e5, 100.0


class CovarianceFactor(NamedTuple):
    """A square basis of the covariance of the entries, over (series, entry, column)."""

    factor: Array
    method: str
    notes: list[str]
    # The degrees of freedom of each series, where a t distribution applies.
    freedom: Array | None = None
    # For a fit, the same factor for the coordinates.
    basis: Array | None = None
    # For a fit, the slope of each entry in each coordinate.
    slopes: Array | None = None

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
    # The default corrects the sandwich for rows of high leverage, and REML for its few groups.
    is_default = method is None and clusters is None
    method = _checked_method(fit, method, clusters)
    codes = None if clusters is None else row_labels(fit, clusters, "clusters")
    diagnoses, size = _diagnoses(fit), fit.n_parameters
    slopes, factor = np.full((2, *diagnoses.shape, size), np.nan)
    bases, losses = np.full((len(factor), size, size), np.nan), {}
    if (which := np.flatnonzero(fit.has_estimate & ~fit.problem.space.integer.any())).size:
        found = _of_maxima(fit.take(which), method, codes, is_default)
        slopes[which] = found.slopes
        bases[which] = found.basis
        factor[which] = found.slopes @ found.basis
        method, losses[found.loss] = found.method, np.zeros(diagnoses.shape, bool)
        losses[found.loss][which] = found.is_lost
    if (own := fit.quantities.latent_factor) is not None:
        factor = np.concatenate([factor, own[None]], axis=2)
    withheld = diagnoses != Diagnosis.REGULAR
    if method in FROM_SCORES:
        withheld = ~Diagnosis.is_asymptotically_normal(diagnoses)
    notes = reasons(
        fit.layout, diagnoses, withheld, f"error from the {method} information", _REMEDIES
    )
    n_clusters = np.inf if codes is None else count_groups(fit, codes)[:, None]
    causes = {
        "{}: no error, because there is one cluster.": n_clusters < 2,
        TOO_FEW: (n_clusters < FEWEST_CLUSTERS) & (method == "jackknife"),
        f"{{}}: no error. {INFINITE_INFORMATION}": fit.has_infinite_information[:, None],
        **losses,
        "{}: no error, because it has no slope at the estimate.": ~finite(factor).any(axis=2),
    }
    for sentence, applies in causes.items():
        if (affected := ~withheld & applies).any():
            notes.append(sentence.format(named(fit.layout, affected)))
            withheld |= affected
    factor[withheld | np.isnan(factor).any(axis=2)] = np.nan
    is_of_clusters = method == "jackknife" and codes is not None
    freedom = np.ravel(n_clusters) - 1 if is_of_clusters else None
    return CovarianceFactor(factor, method, notes, freedom, bases, slopes)


def _checked_method(fit: Fit, method: str | None, clusters: Any) -> str:
    check_choice("method", method or "observed", INFORMATIONS)
    if clusters is not None and method not in (None, *ROBUST):
        raise ModelError('`clusters` applies only to "jackknife" and "sandwich". Leave it out.')
    method = method or ("jackknife" if clusters is not None else default_information(fit))
    if method not in ROBUST:
        require_true_likelihood(fit, f"The {method} information")
    is_extended = method == "sandwich" and clusters is None and fit.likelihood.graph.expected_totals
    if method in (*ROBUST, "opg") and not is_extended:
        require_separate_rows(fit, f"The {method} covariance")
    return method


def _diagnoses(fit: Fit) -> Array:
    """Those that decide whether each entry has an error, over (series, entry)."""
    diagnoses = fit.diagnoses
    if fit.has_own_effects:
        # A variance of zero takes the groups' effects out of a prediction, and leaves the rest.
        is_spared = (diagnoses == Diagnosis.BOUND) & ~fit.quantities.is_parameter
        diagnoses = np.where(is_spared, Diagnosis.REGULAR, diagnoses)
    # With a whole-number parameter, curvature would treat it as known and understate the rest.
    has_integer = Diagnosis.INTEGER * fit.problem.space.integer.any()
    worst = np.where(fit.has_estimate, has_integer, fit.solution.worst)
    return Diagnosis.most_severe(diagnoses, worst[:, None])


class _Covariance(NamedTuple):
    method: str
    basis: Array
    slopes: Array
    # The sentence for entries to which this method can give no error, and which those are.
    loss: str
    is_lost: Array


def _of_maxima(fit: Fit, method: str, codes: Array | None, is_default: bool) -> _Covariance:
    """The covariance of the coordinates, for a fit whose series all have a maximum."""
    basis = covariance_factor(fit, "observed" if method in ROBUST else method)
    slopes = fit.quantities.slopes(fit.solution.finite_x, np.linalg.norm(basis, axis=2))
    none_lost = np.zeros(slopes.shape[:2], bool)
    # Very many refits are slow, and the sandwich is as good but for clusters of high leverage.
    chosen = None
    if method == "jackknife" and codes is not None and codes.max() >= _MOST_REFITS:
        chosen = of_high_leverage(fit, basis, codes)
    if method == "jackknife" and (chosen is None or len(chosen)):
        basis, is_lost = jackknife_factor(fit, codes, basis, chosen)
        is_lost = is_lost @ fit.quantities.depends_on(fit.typical_x).T
        return _Covariance(method, basis, slopes, _LOST_IN_A_REFIT, is_lost)
    if method in FROM_SCORES:
        return _Covariance(method, basis, slopes, "", none_lost)
    if is_default and fit.is_weighted and not fit.likelihood.graph.expected_totals:
        leverages = leverage.leverages(fit, basis)
        if np.any((inflation := leverage.score_inflation(leverages)) > 1):
            shares = leverage.share_of_exact_rows(
                fit, leverages, leverage.directions_of(slopes, basis)
            )
            basis = sandwich_factor(fit, basis, None, inflation)
            return _Covariance(
                "adjusted sandwich", basis, slopes, _FITTED_EXACTLY, shares > _MOST_UNSEEN
            )
    if method in ROBUST:
        basis = sandwich_factor(fit, basis, codes)
    is_lost = _is_lost_to_rounding(fit, basis, slopes)
    if is_default and (adjustment := kenward_roger(fit)):
        method, effects = "kenward-roger", np.asarray(fit.criterion.fixed_effects)
        both = np.hstack([adjustment.plain, adjustment.added])
        basis[0, effects[:, None], effects] = square_root_of(both)
    return _Covariance(method, basis, slopes, _LOST_TO_ROUNDING, is_lost)


def _is_lost_to_rounding(fit: Fit, basis: Array, slopes: Array) -> Array:
    """Which variances change when the Hessian is taken again a negligible distance away.

    Such a step changes nothing but the rounding errors, so it shows how many digits are real.
    """
    problem, x = fit.problem, fit.solution.finite_x
    is_plain = fit.latent or problem.density.is_concave or fit.likelihood.theory.has_one_maximum
    if problem.density.cost > _DEAR_HESSIAN and is_plain and fit.is_regular.all():
        units = basis / np.linalg.norm(basis, axis=2, keepdims=True)
        if np.isfinite(units).all() and np.all(np.linalg.cond(units) < _WELL_CONDITIONED):
            return np.zeros(slopes.shape[:2], bool)
    step = _NEGLIGIBLE_STEP * basis.sum(axis=2)
    here, *others = (-problem.derivatives(x + k * step, basis).hessian for k in (0, -1, 1))
    directions = slopes @ basis @ np.linalg.pinv(finite(here))
    variance, *changes = (
        np.einsum("bei,bij,bej->be", directions, matrix, directions)
        for matrix in (here, *(other - here for other in others))
    )
    # A maximum on a knot of a spline has a jump in its curvature, but only to one side.
    return np.abs(changes).min(axis=0) > _MOST_VARIANCE_ERROR * variance
