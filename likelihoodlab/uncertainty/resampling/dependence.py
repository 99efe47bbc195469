"""Serial dependence between rows: whether there is any, and how long a block it calls for."""

from typing import cast

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.sampling_distributions import normal_isf
from likelihoodlab.uncertainty.units import is_split_by_outcome

# The level of the test for serial correlation, which is shared among the columns.
_LEVEL = 0.01
# The share of steps that may go the other way in rows that count as sorted.
_RESTARTS = 0.1
# An outcome of a special kind, such as a zero, must be this common for an order by kind to count.
_LEAST_OF_A_KIND = 5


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
    if result.unit_weights.max() > 1 or not result.in_order:
        return None
    columns = influences(result)
    products = columns[1:] * columns[:-1]
    if not products.any():
        return None
    totals, squares = products.sum(axis=0), np.sum(columns**2, axis=0)
    # Fitting p parameters to n rows can itself cause a correlation of about p / n, as an effect for
    # each pair of rows does. Durbin and Watson's bounds make the same allowance.
    excess = np.abs(totals) - squares * result.n_parameters / len(columns)
    # Scaling by the products themselves allows for heavy tails and unequal variances.
    z = np.nan_to_num(excess / np.sqrt(np.sum(products**2, axis=0) + tol.TINY))
    j = np.argmax(z)
    if z[j] < normal_isf(_LEVEL / (2 * len(z))) or _is_ordered_by_outcome(result):
        return None
    return float(totals[j] / squares[j])


def _is_ordered_by_outcome(result: PointEstimate) -> bool:
    """Whether the rows are sorted by their outcomes, or split by kind, as deaths from survivors."""
    if not isinstance(result, Fit):
        return _is_sorted(cast(Estimate, result).data[0][result.unit_weights[0] > 0])
    observed = result.likelihood.observed
    used = observed.weights[0] > 0
    y = observed.values[0, used]
    if is_split_by_outcome(result):
        return True
    if not y.size:
        return False
    changes = _covariate_changes(result, len(y))
    # A sort may start again wherever a covariate that is constant over long runs changes.
    in_runs = np.count_nonzero(changes, axis=0) <= _RESTARTS * len(y)
    within = np.asarray(~changes[:, in_runs].any(axis=1))
    lower, upper = observed.recorded()[used, :2].T
    kinds = [k for k in (lower < upper, y == 0) if min(k.sum(), (~k).sum()) >= _LEAST_OF_A_KIND]
    # Outcomes that rise or fall along with a covariate show a trend, and not a sort.
    has_trend = np.any((changes > 0).all(axis=0) | (changes < 0).all(axis=0))
    return any(_is_sorted(1.0 * values, within) for values in [y] * (not has_trend) + kinds)


def _is_sorted(values: Array, within: Array | slice = slice(None)) -> bool:
    """Whether they only rise or only fall over these steps, apart from a few restarts."""
    steps = np.sign(np.diff(values, axis=0))[within]
    against = min(np.sum(steps > 0), np.sum(steps < 0))
    return bool(steps.any() and against <= _RESTARTS * np.count_nonzero(steps))


def _covariate_changes(fit: Fit, length: int) -> Array:
    """The change in each covariate from one row in use to the next, over (step, covariate)."""
    observed = fit.likelihood.observed
    used = observed.weights[0] > 0
    columns = [column[used] for column in observed.covariates()]
    return np.diff(np.reshape(columns, (-1, length)).T, axis=0)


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
