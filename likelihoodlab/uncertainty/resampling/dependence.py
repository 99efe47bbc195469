"""Serial dependence between rows: whether there is any, and how long a block it calls for."""

from typing import cast

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.results import PointEstimate

# Autocorrelations this many standard errors from zero are clear, even among many columns.
_CLEAR = 4.0
# The share of steps that may go the other way in rows that count as sorted.
_RESTARTS = 0.1


@np.errstate(all="ignore")
def influences(result: PointEstimate) -> Array:
    """Columns over the rows in use that show what each row contributes: scores, or the data."""
    columns = result.influences[result.unit_weights[0] > 0]
    # Centring a constant column would leave only its rounding error.
    varies = np.ptp(columns, axis=0) > tol.AS_TYPED * np.abs(columns).max(axis=0)
    columns = columns[:, varies] - columns[:, varies].mean(axis=0)
    return columns / np.abs(columns).max(axis=0)


def serial_correlation(result: PointEstimate) -> float | None:
    """The strongest correlation between neighbouring rows, if it is clearly not chance."""
    if result.unit_weights.max() > 1 or not result.in_order or _is_sorted(result):
        return None
    columns = influences(result)
    products = columns[1:] * columns[:-1]
    if not products.any():
        return None
    # Scaling by the products themselves allows for heavy tails and unequal variances.
    z = np.nan_to_num(products.sum(axis=0) / np.sqrt(np.sum(products**2, axis=0) + tol.TINY))
    j = np.argmax(np.abs(z))
    return float(products[:, j].sum() / np.sum(columns[:, j] ** 2)) if abs(z[j]) > _CLEAR else None


def _is_sorted(result: PointEstimate) -> bool:
    """Whether the outcomes only rise or only fall, apart from a few restarts as at a new group."""
    if isinstance(result, Fit):
        observed = result.likelihood.observed
        y = observed.values[0, observed.weights[0] > 0]
        if _has_time_covariate(result, len(y)):
            return False
    else:
        y = cast(Estimate, result).data[0][result.unit_weights[0] > 0]
    steps = np.sign(np.diff(y, axis=0))
    against = min(np.sum(steps > 0), np.sum(steps < 0))
    return bool(y.size and against <= _RESTARTS * np.count_nonzero(steps))


def _has_time_covariate(fit: Fit, length: int) -> bool:
    """Whether a covariate only rises or only falls. Outcomes that do so too then show a trend."""
    frame, arrays = fit.quantities.origin.frame, fit.likelihood.objective.constants
    if frame is not None:
        arrays = [frame.dropna().select_dtypes("number").to_numpy()]
    steps = (np.diff(a.reshape(len(a), -1), axis=0) for a in arrays if len(a) >= length and a.size)
    return any(np.any((step > 0).all(axis=0) | (step < 0).all(axis=0)) for step in steps)


def choose_block_length(result: PointEstimate) -> int:
    """The rule of Politis and White (2004), corrected by Patton, Politis and White (2009)."""
    columns = influences(result)
    n = len(columns)
    run = max(5, int(np.sqrt(np.log10(n))))
    most = min(int(np.ceil(np.sqrt(n))) + run, n - 1)
    lengths = [1.0]
    for column in columns.T:
        covariances = np.array([column[lag:] @ column[: n - lag] for lag in range(most + 1)]) / n
        small = np.abs(covariances[1:] / covariances[0]) < 2 * np.sqrt(np.log10(n) / n)
        quiet = next((lag for lag in range(most) if small[lag : lag + run].all()), most)
        lags = np.arange(1, min(2 * max(quiet, 1), most) + 1)
        tapered = np.minimum(1, 2 * (1 - lags / lags[-1])) * covariances[lags]
        spectrum = covariances[0] + 2 * tapered.sum()
        lengths.append(
            (1.5 * n * (2 * lags @ tapered) ** 2 / max(spectrum**2, tol.TINY)) ** (1 / 3)
        )
    return int(np.clip(np.ceil(max(lengths)), 1, max(min(3 * np.sqrt(n), n / 3), 1)))
