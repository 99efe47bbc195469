"""The covariance of a fit's coordinates from leaving out one cluster at a time.

With t quantiles it holds its level with few or unequal clusters, where the sandwich does not
(MacKinnon, Nielsen and Webb 2023, Journal of Applied Econometrics 38, 671).
"""

import numpy as np

from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.uncertainty.resampling.refits import FitRefitter, leave_each_out
from likelihoodlab.uncertainty.resampling.schemes import Units
from likelihoodlab.uncertainty.units import row_groups

# With fewer clusters no method holds its level.
FEWEST_CLUSTERS = 4
TOO_FEW = (
    f"{{}}: no error, because no method is reliable with fewer than {FEWEST_CLUSTERS} clusters. "
    "Give each cluster a parameter of its own, and draw conclusions about those clusters only."
)


def jackknife_factor(fit: Fit, clusters: Array | None) -> tuple[Array, Array]:
    """A square covariance factor, and the coordinates that some refit leaves without a value."""
    size = fit.n_parameters
    factor = np.zeros((len(fit.solution.x), size, size))
    is_lost = np.zeros(fit.solution.x.shape, bool)
    for i in range(len(factor)):
        one = fit.take([i])
        units = Units.of(one.unit_weights[0], row_groups(one), clusters, None)
        refits = leave_each_out(FitRefitter(one), units).arrays
        x = np.where(refits["undetermined"], np.nan, refits["x"])
        is_lost[i] = ~np.isfinite(x).all(axis=0)
        deviations = finite(units.jackknife_deviations(x)) * ~is_lost[i]
        triangle = np.asarray(np.linalg.qr(deviations, "r"))
        factor[i, :, : len(triangle)] = triangle.T
    return factor, is_lost
