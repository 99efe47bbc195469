"""Serial dependence between rows: whether there is any, and how long a block it calls for."""

import numpy as np

from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers.curvature import finite
from likelihoodlab.solvers.problem import Array
from likelihoodlab.uncertainty.rows import Point, row_weights

# Autocorrelations this many standard errors from zero are clear, even among many columns.
_CLEAR = 4.0


@np.errstate(all="ignore")
def influences(result: Point) -> Array:
    """Columns over the rows in use that show what each row contributes: scores, or the data."""
    used = row_weights(result)[0] > 0
    if isinstance(result, Fit):
        columns = finite(result.problem.scores(result.solution.anchor)[0][used])
    else:
        columns = result.data[0][used].reshape(used.sum(), -1)
    columns = columns - columns.mean(axis=0)
    return columns[:, columns.any(axis=0)] / np.abs(columns).max(axis=0)[columns.any(axis=0)]


def serial_correlation(result: Point) -> float | None:
    """The strongest correlation between neighbouring rows, if it is clearly not chance."""
    if row_weights(result).max() > 1 or (
        isinstance(result, Fit) and not result.likelihood.in_order
    ):
        return None
    columns = influences(result)
    products = columns[1:] * columns[:-1]
    if not products.any():
        return None
    # Scaling by the products themselves allows for heavy tails and unequal variances.
    z = np.nan_to_num(products.sum(axis=0) / np.sqrt(np.sum(products**2, axis=0) + 1e-300))
    j = np.argmax(np.abs(z))
    return float(products[:, j].sum() / np.sum(columns[:, j] ** 2)) if abs(z[j]) > _CLEAR else None


def choose_block_length(result: Point) -> int:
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
        lengths.append((1.5 * n * (2 * lags @ tapered) ** 2 / max(spectrum**2, 1e-300)) ** (1 / 3))
    return int(np.clip(np.ceil(max(lengths)), 1, max(min(3 * np.sqrt(n), n / 3), 1)))
