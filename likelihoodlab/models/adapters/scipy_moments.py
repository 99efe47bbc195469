"""Which moments of a SciPy distribution exist, from the powers with which its tails fall.

For a moment that does not, SciPy may give NaN, or a finite number from a formula or an integral.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array

# The logarithms of the distances at which a tail is measured. That of counts stops where the
# differences of their log-gamma functions would lose their digits.
_DISTANCES, _OF_COUNTS = np.geomspace(4, 300, 12), np.array([10.0, 13.0, 16.0])
# A tail is a power if its last two exponents agree to this share. A lognormal's differ by a third.
_SAME_POWER = 0.05


def tail_power(logpdf: Callable[[Array], Array], ndim: int, is_discrete: bool) -> Array:
    """The order from which moments are infinite, for a log density of the distance.

    Its parameters have `ndim` axes. It is infinite for a tail that falls faster than any power.
    """
    distances = np.round(np.exp(_OF_COUNTS if is_discrete else _DISTANCES))
    logs = np.log(distances).reshape(-1, *[1] * ndim)
    heights = logpdf(distances.reshape(logs.shape))
    # A density that is not worked out as a logarithm loses digits before it underflows.
    heights = np.where(heights > np.log(tol.TINY), heights, np.nan)
    powers = -np.diff(heights, axis=0) / np.diff(logs, axis=0) - 1
    last = np.cumprod(np.isfinite(powers), axis=0).sum(axis=0, keepdims=True) - 1
    near, far = (np.take_along_axis(powers, (last - k).clip(0), 0)[0] for k in (1, 0))
    is_power = (last[0] > 0) & (far > 0) & (np.abs(far - near) < _SAME_POWER * (1 + far))
    return np.where(is_power, far, np.inf)


def existing(moment: str, value: Any, lower: Array, upper: Array) -> Any:
    """SciPy's "mean" or "var", unless the powers of the two tails say that it does not exist."""
    no_mean = [power <= 1 + tol.AS_TYPED for power in (lower, upper)]
    if moment == "mean":
        cases, results = no_mean, [-np.inf, np.inf]
    else:
        cases, results = [np.minimum(lower, upper) <= 2 + tol.AS_TYPED], [np.inf]
    conditions = np.broadcast_arrays(no_mean[0] & no_mean[1], *cases, value)[:-1]
    return np.select(conditions, [np.nan, *results], value)[()]
