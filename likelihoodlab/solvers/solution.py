"""What the solvers conclude about each problem."""

from enum import IntEnum, StrEnum
from functools import reduce
from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.problem import Array


class Status(StrEnum):
    """What kind of maximum a fit has. docs/statuses.md says what to do about each.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.fit(ll.Normal(), [4.9, 5.3, 6.1]).status == ll.Status.OK == "ok"
    True
    """

    OK = "ok"
    LOCAL = "local"
    BOUNDARY = "boundary"
    NON_UNIQUE = "non_unique"
    NO_MAXIMUM = "no_maximum"
    NOT_CONVERGED = "not_converged"
    # Only for one of many series, whose data could not be used.
    NO_DATA = "no_data"
    # Only for the method of moments, whose answer can lie outside the parameter space.
    OUT_OF_RANGE = "out_of_range"


class Fate(IntEnum):
    """What became of one coordinate. Where several make up a quantity, the highest counts."""

    REGULAR = 0
    # On a corner of the likelihood, or in a flat interval between two corners.
    KINK = 1
    BETWEEN_KINKS = 2
    INTEGER = 3
    # At a unique maximum that has no curvature.
    SINGULAR = 4
    # At an end of its range, or where the likelihood drops to zero.
    EDGE = 5
    WALL = 6
    # Different at a separate maximum of the same height.
    TIED = 7
    FLAT = 8
    RUNAWAY = 9
    # Part of a point at which the likelihood is unbounded.
    COLLAPSED = 10
    UNKNOWN = 11
    NO_DATA = 12


class Solution(NamedTuple):
    """Arrays over (problem, ...)."""

    # The estimate: infinite at the end of a range, NaN where nothing is determined.
    x: Array
    # A finite point that is as good as the estimate, at which derivatives can be taken.
    anchor: Array
    value: Array
    fate: Array
    # The two ends of a flat interval, or two tied maxima, over (problem, end, coordinate).
    ends: Array
    # The way, -1 or 1, in which a coordinate leads to an unbounded likelihood elsewhere.
    spike: Array

    @classmethod
    def at(cls, x: Array, value: Array, fate: Array | int = Fate.REGULAR) -> "Solution":
        fates = np.array(np.broadcast_to(fate, x.shape), dtype=np.int8)
        ends = np.full((len(x), 2, x.shape[1]), np.nan)
        return cls(x.copy(), x.copy(), value.copy(), fates, ends, np.zeros(x.shape, np.int8))

    def has(self, *fates: Fate) -> Array:
        return reduce(np.logical_or, [self.fate == int(fate) for fate in fates]).any(axis=1)

    @property
    def stands(self) -> Array:
        """Whether a finite maximum or supremum was established."""
        return self.fate.max(axis=1) < Fate.COLLAPSED

    @property
    def status(self) -> Array:
        cases = {
            Status.NO_DATA: self.has(Fate.NO_DATA),
            Status.NOT_CONVERGED: self.has(Fate.UNKNOWN),
            Status.NO_MAXIMUM: self.has(Fate.RUNAWAY, Fate.COLLAPSED),
            Status.BOUNDARY: self.has(Fate.EDGE, Fate.WALL),
            Status.NON_UNIQUE: self.has(Fate.FLAT, Fate.TIED, Fate.BETWEEN_KINKS),
            Status.LOCAL: self.spike.any(axis=1),
        }
        return np.select(list(cases.values()), [str(status) for status in cases], str(Status.OK))
