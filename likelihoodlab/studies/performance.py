"""Bias, variance and coverage from simulated estimates, each with its Monte Carlo error."""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array


def tail_index(estimates: Array) -> float:
    """The order from which moments are clearly infinite, by Hill's estimator. Else infinity."""
    if np.isinf(estimates).any():
        return 0.0
    distance = np.sort(np.abs(estimates - np.median(estimates)))[::-1]
    # A power law has the same index at each depth, while a rare second mode does not.
    depths = [
        k for k in (int(f * np.sqrt(len(distance))) for f in (0.5, 2)) if 8 <= k < len(distance)
    ]
    if len(depths) < 2 or distance[depths[-1]] == 0:
        return np.inf
    indices = np.array([1 / np.mean(np.log(distance[:k] / distance[k])) for k in depths])
    clear = indices[-1] * (1 + 2 / np.sqrt(depths[-1])) < 2 and indices[0] < 2.5
    # An index that cannot be told from 1 is taken to leave no mean either.
    return float(indices[-1] * (1 - 2 / np.sqrt(depths[-1]))) if clear else np.inf


@np.errstate(all="ignore")
def accuracy(
    estimates: Array, truth: float, bound: float, known_index: float, is_complete: bool
) -> dict[str, float]:
    """The statistics of one estimator. Those that do not exist are NaN or infinite.

    Its tail index is `known_index`, or may be lower than that unless `is_complete`.
    """
    values = estimates[~np.isnan(estimates)]
    if len(values) < 2:
        values = np.full(2, np.nan)
    is_complete = is_complete and not np.isinf(values).any()
    index = known_index if is_complete else min(known_index, tail_index(values))
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75], method="nearest")
    # What an estimator with no mean gives for the whole distribution may be infinite too.
    if index <= 1 and abs(truth - middle) > high - low > 0 and np.isfinite(values).all():
        truth = bound = np.nan
    truth = 0.0 if abs(truth) < tol.SAME_VALUE * (high - low) < np.inf else truth
    errors, root = values - truth, np.sqrt(len(values))
    squares = (values - values.mean()) ** 2
    found = {
        "bias": (errors.mean(), errors.std(ddof=1) / root) if index > 1 else (np.nan, np.nan),
        "variance": (values.var(ddof=1), squares.std(ddof=1) / root),
        "mse": (np.mean(errors**2), np.std(errors**2, ddof=1) / root),
    }
    if index <= 2:
        found |= {"variance": (np.inf, np.nan), "mse": (np.inf, np.nan)}
        found["bias"] = found["bias"][0], np.nan
    efficiency = bound / found["variance"][0]
    found["efficiency"] = efficiency, efficiency * found["variance"][1] / found["variance"][0]
    statistics = {"truth": truth, "cramer_rao": bound, "median_error": np.median(np.abs(errors))}
    for name, (value, error) in found.items():
        statistics |= {name: value, f"{name}_mc_error": error}
    return statistics


@np.errstate(all="ignore")
def relative_efficiency(
    own: Array, reference: Array, mse: tuple[float, float]
) -> tuple[float, float]:
    """The reference's MSE over this one's, from the errors of both on the same samples."""
    ratio = np.float64(mse[1]) / mse[0]
    both = np.isfinite(own) & np.isfinite(reference)
    if not (0 < ratio < np.inf and both.sum() > 1):
        return ratio, np.nan
    paired = reference[both] ** 2 / mse[1] - own[both] ** 2 / mse[0]
    return ratio, ratio * paired.std(ddof=1) / np.sqrt(both.sum())


@np.errstate(all="ignore")
def coverage(limits: Array, truth: Array) -> dict[str, Array]:
    """From limits over (..., draw, end). Shares are of the intervals that exist."""
    exists = ~np.isnan(limits).any(axis=-1) & ~np.isnan(truth[..., None])
    count = exists.sum(axis=-1)
    below = np.sum(exists & (truth[..., None] < limits[..., 0]), axis=-1) / count
    above = np.sum(exists & (truth[..., None] > limits[..., 1]), axis=-1) / count
    covered = 1 - below - above
    widths = np.sort(np.where(exists, limits[..., 1] - limits[..., 0], np.nan), axis=-1)
    return {
        "coverage": covered,
        "coverage_mc_error": np.sqrt(covered * (1 - covered) / count),
        "truth_below": below,
        "truth_above": above,
        "median_width": np.take_along_axis(widths, count[..., None] // 2, axis=-1)[..., 0],
        "undefined": 1 - count / limits.shape[-2],
    }


@np.errstate(all="ignore")
def decay(values: Array, sizes: Array) -> Array:
    """The power of n with which each row of values falls."""
    centred = np.log(sizes) - np.log(sizes).mean()
    power = np.log(np.abs(values)) @ centred / (centred @ centred)
    return np.where(np.isfinite(power), power, np.nan)
