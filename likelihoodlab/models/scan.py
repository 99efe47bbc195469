"""A scan statistic, which finds any stretch of the data that a distribution describes badly."""

import numpy as np
from scipy.special import rel_entr

from likelihoodlab.arrays import Array

# Each length of window is about this many times the one before.
_GROWTH = 1.5


def scan_statistic(probabilities: Array) -> float:
    """The most that the log-likelihood gains if the share of one window is freed.

    This is the statistic of Kulldorff (1997, Communications in Statistics 26, 1481), on windows
    between values of the fitted CDF. If the distribution is right, it is near log n.
    """
    ends = np.concatenate([[0.0], np.sort(probabilities), [1.0]])
    gaps = len(ends) - 1
    lengths = np.unique(np.round(_GROWTH ** np.arange(np.log(gaps) / np.log(_GROWTH))).astype(int))

    def highest(length: int) -> float:
        expected, seen = ends[length:] - ends[:-length], length / gaps
        # The gain is convex in the expected share, so the extreme windows have the highest.
        expected = np.array([expected.min(), expected.max()])
        return float(gaps * np.max(rel_entr(seen, expected) + rel_entr(1 - seen, 1 - expected)))

    # Two neighbours can be very close by chance, so a lone gap counts only at an end.
    outermost = -np.log(gaps * min(ends[1], 1 - ends[-2]))
    return float(np.max([outermost, *map(highest, lengths[lengths > 2])]))
