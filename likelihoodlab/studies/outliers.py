"""Which moments an estimator has, read from how it answers to outliers.

If k wild rows of size M move it as M to the power d, and the data have moments below order α,
then it has them below order kα/d.
"""

from collections.abc import Callable

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.models.family import Family
from likelihoodlab.streams import stream

_MOST_OUTLIERS = 12
_SIZES = np.array([1e5, 1e7])


@np.errstate(all="ignore")
def tail_indices(
    estimates: Callable[[Array], Array], truth: Family, n: int, size: int
) -> tuple[Array, Array]:
    """For each entry: the order from which its moments are infinite, and whether that is all.

    It is all for an entry that follows a change of units, which the range of the data then bounds.
    Any other, such as a reciprocal, may have heavier tails for reasons of its own.
    """
    if truth.tail_index is None or np.isfinite(truth.support.upper):
        return np.full(size, np.inf), np.zeros(size, bool)
    sample = truth.simulate(n, random_seed=stream("outliers")) * 1.0
    unit = np.abs(sample).max() or 1.0
    plain, shifted, doubled = estimates(np.array([sample, sample + unit, 2 * sample]))
    tolerance = tol.AS_TYPED * np.abs(plain)
    is_location = np.abs(shifted - plain - unit) < tol.AS_TYPED * unit
    is_spread = (np.abs(shifted - plain) < tolerance) & (doubled / plain > 1.99)

    indices, alpha = np.full(size, np.inf), np.min(truth.tail_index)
    for k in range(1, min(n, _MOST_OUTLIERS) + 1 if alpha < _MOST_OUTLIERS else 0):
        wild = np.tile(sample, (2, 1))
        wild[:, :k] = unit * np.outer(_SIZES, np.arange(1, k + 1))
        near, far = np.abs(estimates(wild) - plain)
        power = np.round(np.log(far / near) / np.log(_SIZES[1] / _SIZES[0]), 1)
        indices = np.fmin(indices, np.where(power > 0.3, k * alpha / power, np.inf))
    return indices, is_location | is_spread
