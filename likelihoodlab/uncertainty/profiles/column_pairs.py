"""Intervals for the covariances of a multivariate normal, each from just its own two columns.

Those are a bivariate normal sample, whatever the other columns hold. Its likelihood and its r*
depend only on the sample's first two moments, so a few weighted rows with those moments stand in
for all the rows. The pairs are then one batch, whose cost does not grow with the table.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss

from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.maximise import maximise_each
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.models.families.multivariate import MvNormal
from likelihoodlab.models.likelihoods.multivariate_likelihood import multivariate_likelihood
from likelihoodlab.uncertainty.profiles.modified_root import ModifiedLimits, doubts, modified_limits
from likelihoodlab.uncertainty.reporting import Method, Uncertainty

# The nodes along each axis. Three are the fewest whose scores span all five parameters.
_NODES = 3


def is_of_two_columns(fit: Fit) -> Array:
    """Which entries are covariances between two different columns of a multivariate normal."""
    if not (isinstance(fit.likelihood.declared, MvNormal) and fit.is_regular.all()):
        return np.zeros(fit.layout.size, bool)
    return np.equal(fit.quantities.variables, "cov") & np.not_equal(*_columns(fit))


def _columns(fit: Fit) -> tuple[Array, Array]:
    return np.divmod(fit.quantities.positions, fit.likelihood.data[0].shape[2])


def limits_by_pairs(fit: Fit, tails: Array) -> Uncertainty:
    """Those of r*, for one series that reports only such entries."""
    pairs, owner = np.unique(np.sort(np.column_stack(_columns(fit))), axis=0, return_inverse=True)
    cov = fit.likelihood.parameters.values(fit.solution.finite_x[0])["cov"]
    each = _bivariate_fits(fit, cov[pairs[:, :, None], pairs[:, None, :]])
    found = modified_limits(each, tails, may_simulate=False)
    limits = Uncertainty.by(Method.RSTAR, found.uncertainty.values[None, owner, 0])
    notes = doubts(fit, ModifiedLimits(limits, found.is_trusted[None, owner, 0]))
    return limits._replace(notes=notes)


def _bivariate_fits(fit: Fit, covariances: Array) -> Fit:
    """A series for each 2 x 2 matrix, which reports the covariance of its columns."""
    nodes, masses = hermegauss(_NODES)
    grid, weights = np.dstack(np.meshgrid(nodes, nodes)).reshape(-1, 2), np.outer(masses, masses)
    model = MvNormal() if "mu" in fit.likelihood.parameters.blocks else MvNormal(mu=np.zeros(2))
    one = multivariate_likelihood(model, pd.DataFrame(grid))
    batch = replace(
        one,
        data=(grid @ np.linalg.cholesky(covariances).mT,),
        weights=fit.n_obs * weights.reshape(1, -1) / weights.sum(),
    )
    template = replace(fit, quantities=Quantities.of(one).select(["cov[0, 1]"]))
    return template.with_batch(batch, maximise_each(batch))
