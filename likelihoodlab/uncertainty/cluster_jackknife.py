"""The covariance of a fit's coordinates from leaving out one cluster at a time.

With t quantiles it holds its level with few or unequal clusters, where the sandwich does not
(MacKinnon, Nielsen and Webb 2023, Journal of Applied Econometrics 38, 671).
"""

from dataclasses import replace

import numpy as np

from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.uncertainty.leverage import leverages
from likelihoodlab.uncertainty.resampling.refits import FitRefitter, leave_each_out
from likelihoodlab.uncertainty.resampling.schemes import Units
from likelihoodlab.uncertainty.units import row_groups, sum_by_group

# With fewer clusters no method holds its level.
FEWEST_CLUSTERS = 4
TOO_FEW = (
    f"{{}}: no error, because no method is reliable with fewer than {FEWEST_CLUSTERS} clusters. "
    "Give each cluster a parameter of its own, and draw conclusions about those clusters only."
)
# A cluster's leverage is high above this value, and above this multiple of the average.
_HIGH_LEVERAGE, _TIMES_AVERAGE = 0.05, 3


def of_high_leverage(fit: Fit, factor: Array, clusters: Array) -> Array:
    """The clusters that pull the fit so near that their scores understate their influence."""
    each = np.stack(
        [np.bincount(clusters, one) for one in leverages(fit, factor) * fit.unit_weights]
    )
    least = np.maximum(_HIGH_LEVERAGE, _TIMES_AVERAGE * each.mean(axis=1, keepdims=True))
    return np.flatnonzero((each > least).any(axis=0))


def _refitted(fit: Fit, units: Units) -> Array:
    refits = leave_each_out(FitRefitter(fit), units).arrays
    return np.where(refits["undetermined"], np.nan, refits["x"])


def _partly_refitted(fit: Fit, units: Units, factor: Array, chosen: Array) -> Array:
    """Refits without each chosen cluster. One Newton step stands in for each of the others."""
    [left_out], solution = units.strata, fit.solution
    assert units.cluster is not None
    scores = fit.likelihood.weights[:, :, None] * finite(fit.problem.scores(solution.finite_x))
    x = solution.x - sum_by_group(scores, units.cluster)[0, left_out] @ factor @ factor.T
    if (is_chosen := np.isin(left_out, chosen)).any():
        x[is_chosen] = _refitted(fit, replace(units, strata=[left_out[is_chosen]]))
    return x


def jackknife_factor(
    fit: Fit, clusters: Array | None, observed: Array, chosen: Array | None
) -> tuple[Array, Array]:
    """A square covariance factor, and the coordinates that some refit leaves without a value.

    With `chosen`, only those clusters are refitted. `observed` is the inverse information's factor.
    """
    size = fit.n_parameters
    factor = np.zeros((len(fit.solution.x), size, size))
    is_lost = np.zeros(fit.solution.x.shape, bool)
    for i in range(len(factor)):
        one = fit.take([i])
        units = Units.of(one.unit_weights[0], row_groups(one), clusters, None)
        if chosen is None:
            x = _refitted(one, units)
        else:
            x = _partly_refitted(one, units, observed[i], chosen)
        is_lost[i] = ~np.isfinite(x).all(axis=0)
        deviations = finite(units.jackknife_deviations(x)) * ~is_lost[i]
        triangle = np.asarray(np.linalg.qr(deviations, "r"))
        factor[i, :, : len(triangle)] = triangle.T
    return factor, is_lost
