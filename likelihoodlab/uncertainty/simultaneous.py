"""Intervals and p-values that hold for many quantities together, from their largest deviate.

For a curve that is the sup-t band, and for all pairs of means it is Tukey's method.
"""

import numpy as np
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.results import Result
from likelihoodlab.roots import bisect
from likelihoodlab.sampling_distributions import normal_ppf, normal_sf, t_isf
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.information import INFORMATIONS
from likelihoodlab.uncertainty.linear_model import is_linear, residual_freedom
from likelihoodlab.uncertainty.regime import takes_wald
from likelihoodlab.uncertainty.request import Request
from likelihoodlab.uncertainty.standard_errors import covariance_of
from likelihoodlab.uncertainty.wald_intervals import wald_freedom

_LOG2_DRAWS, _PIECES, _HALVINGS = 16, 16, 20
# The draws cannot show a chance below this, where Bonferroni's bound is close in any case.
_RESOLVED = 1e-4


class LargestDeviate:
    """Its distribution, at fixed quasi-random draws. A one-sided request takes their signs."""

    def __init__(self, result: Result, request: Request) -> None:
        result.layout.require_one_series("`simultaneous=True`")
        self._tails = tails = request.tails
        if tails.all() and tails[0] != tails[1]:
            raise ModelError("`simultaneous=True` needs equal tails, or a one-sided `alternative`.")
        method = request.method if request.method in INFORMATIONS else request.covariance
        matrix = covariance_of(result, method, request.clusters)[0].values
        errors = np.sqrt(np.diag(matrix))
        self._count, self._draws, self._freedom = len(errors), np.zeros(0), np.inf
        # An entry with no error has no known correlation, and all then get Bonferroni's share.
        if len(errors) < 2 or not np.all(np.isfinite(errors) & (errors > 0)):
            return
        values, vectors = np.linalg.eigh(matrix / errors / errors[:, None])
        factor = (vectors * np.sqrt(np.abs(values)))[:, values > tol.RANK * values.max()]
        sequence = stats.qmc.Sobol(factor.shape[1], rng=stream("simultaneous")).random_base2(
            _LOG2_DRAWS
        )
        deviates = (some @ factor.T for some in np.split(normal_ppf(sequence), _PIECES))
        self._draws = np.concatenate(
            [(np.abs(z) if tails.all() else z).max(axis=1) for z in deviates]
        )
        self._freedom = _freedom_of(result, request) if tails.all() else np.inf

    def _chance(self, tail: float) -> float:
        """That some entry is beyond its own quantile for this tail area."""
        cut = t_isf(tail, self._freedom)
        if np.isinf(self._freedom):
            return float(np.mean(self._draws > cut))
        return float(
            np.mean(special.chdtr(self._freedom, self._freedom * (self._draws / cut) ** 2))
        )

    @property
    def tails(self) -> Array:
        """The pointwise tail areas at which all the intervals hold together."""
        tails, level = self._tails, self._tails.sum()
        least = tails / self._count
        if not self._draws.size:
            return least
        if np.isinf(self._freedom):
            return np.clip(normal_sf(np.quantile(self._draws, 1 - level)), least, tails)
        found = bisect(
            lambda tail: self._chance(float(tail)) < level, least[0], tails[0], _HALVINGS
        )[0]
        return np.full(2, found)

    def adjusted(self, p_values: Array) -> Array:
        """Two-sided p-values, as the chance that any entry would have one as small."""
        found = np.minimum(self._count * p_values, 1.0)
        for k in np.flatnonzero((found > _RESOLVED) & bool(self._draws.size)):
            found[k] = np.clip(self._chance(p_values[k] / 2), p_values[k], found[k])
        return found


def _freedom_of(result: Result, request: Request) -> float:
    """That of the one error variance on which all the entries rest, if they have t intervals."""
    if not isinstance(result, Fit):
        return np.inf
    if request.method == "wald" or (request.method is None and takes_wald(result).all()):
        return float(np.min(wald_freedom(result, request)))
    # The profile takes its cut-off from chi-squared, and the other methods allow for the variance.
    freedom = None if request.method == "profile" else residual_freedom(result)
    return float(freedom[0]) if freedom is not None and is_linear(result).all() else np.inf
