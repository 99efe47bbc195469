"""The pointwise level at which many intervals hold together: the sup-t band."""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.results import Result
from likelihoodlab.sampling_distributions import normal_ppf, normal_sf
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.information import INFORMATIONS
from likelihoodlab.uncertainty.request import Request
from likelihoodlab.uncertainty.standard_errors import covariance_of

_LOG2_DRAWS, _PIECES = 16, 16


def simultaneous_tails(result: Result, request: Request) -> Array:
    """From the largest of the entries' normal deviates, at fixed quasi-random draws."""
    result.layout.require_one_series("`simultaneous=True`")
    tails = request.tails
    if tails.all() and tails[0] != tails[1]:
        raise ModelError("`simultaneous=True` needs equal tails, or a one-sided `alternative`.")
    method = request.method if request.method in INFORMATIONS else request.covariance
    matrix = covariance_of(result, method, request.clusters)[0].values
    errors = np.sqrt(np.diag(matrix))
    # An entry with no error has no known correlation, and gets Bonferroni's share of the risk.
    known = np.isfinite(errors) & (errors > 0)
    rest = tails / len(errors)
    if known.sum() < 2 or not known.all():
        return rest
    values, vectors = np.linalg.eigh(matrix / errors / errors[:, None])
    factor = (vectors * np.sqrt(np.abs(values)))[:, values > tol.RANK * values.max()]
    sequence = stats.qmc.Sobol(factor.shape[1], rng=stream("simultaneous")).random_base2(
        _LOG2_DRAWS
    )
    deviates = (some @ factor.T for some in np.split(normal_ppf(sequence), _PIECES))
    largest = np.concatenate([(np.abs(z) if tails.all() else z).max(axis=1) for z in deviates])
    return np.clip(normal_sf(np.quantile(largest, 1 - tails.sum())), rest, tails)
