"""Small-sample inference for a fit that lies on a face.

Within the face the model is an ordinary one, with fewer rows or parameters. It gives the adjustment
of r*, which is then applied to the whole profile, because that may leave the face. An entry that is
itself at the limit, as the rate of a level with no events is, gets a mid-p cut-off instead.
"""

import numpy as np

from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.sampling_distributions import normal_sf
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.information import covariance_factor

# An entry is at the limit if less than this share of its error in the interior is left on the face.
_NO_ERROR_LEFT = 1e-4


def has_limiting_model(fit: Fit) -> bool:
    """Whether one series lies on a face, and is a density of the data there."""
    is_on_face = len(fit.solution.x) == 1 and fit.solution.face[0] is not None
    return is_on_face and fit.criterion.is_log_density


def identified_factor(fit: Fit) -> Array:
    """The covariance factor of each series. On a face it has fewer columns than rows."""
    if len(fit.solution.x) > 1 or fit.solution.face[0] is None:
        return fit.warm_start.factor
    factor = fit.once("factor on the face", lambda: covariance_factor(fit, "observed"))
    return factor[:, :, factor[0].any(axis=0)]


@np.errstate(all="ignore")
def is_at_the_limit(fit: Fit) -> Array:
    """Which entries have no finite value that could vary within the face."""
    on_face, inside = (
        np.linalg.norm(
            finite(fit.quantities.slopes(x, np.linalg.norm(factor, axis=2))) @ factor, axis=2
        )[0]
        for x, factor in (
            (fit.solution.finite_x, identified_factor(fit)),
            (fit.warm_start.x, fit.warm_start.factor),
        )
    )
    # A minute probability also has a far larger error inside, though no limit is behind it.
    has_limit = fit.solution.diagnosis[0] != Diagnosis.REGULAR
    rests_on_one = fit.quantities.depends_on(fit.warm_start.x[0]) @ has_limit
    return ~np.isfinite(fit.values[0]) | (on_face < _NO_ERROR_LEFT * inside) & rests_on_one


def mid_p_tails(tails: Array) -> Array:
    """The tail areas at which a profile interval is the mid-p one, if some outcomes are certain.

    No sample is more extreme than such a one. Its probability under a value is the likelihood
    ratio, and Lancaster's mid-p value counts half of that. Geyer (2009) gives the exact form.
    """
    with np.errstate(divide="ignore"):
        return normal_sf(np.sqrt(-2 * np.log(np.minimum(2 * tails, 1.0))))


def mid_p_value(deviance: float) -> float:
    """The two-sided one that agrees with that interval."""
    return float(np.exp(-deviance / 2))
