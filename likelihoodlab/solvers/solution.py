"""What the solvers conclude about each problem."""

from enum import IntEnum, StrEnum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab.arrays import Array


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


class Diagnosis(IntEnum):
    """What was found about one coordinate at the end of a search.

    The order is one of precedence, for `most_severe`. What each diagnosis permits is stated by the
    predicates below, which take arrays of them.
    """

    # An interior maximum at which the log-likelihood is smooth and curved.
    REGULAR = 0
    # On a kink of the log-likelihood, or in a flat interval between two kinks.
    KINK = 1
    BETWEEN_KINKS = 2
    # A whole number.
    INTEGER = 3
    # At a unique maximum that has no curvature.
    SINGULAR = 4
    # At an end of the coordinate's own range.
    BOUND = 5
    # On a constraint beyond which the likelihood is zero, such as a support that moves with it.
    CONSTRAINT = 6
    # Different at a separate maximum of the same height.
    TIED = 7
    # Able to move with no loss of likelihood.
    FLAT = 8
    # Infinite in the limit at which the likelihood reaches its finite supremum.
    RUNAWAY = 9
    # Part of a limit at which the likelihood is infinite.
    COLLAPSED = 10
    UNKNOWN = 11
    NO_DATA = 12

    @staticmethod
    def most_severe(first: Any, second: Any) -> Array:
        """The diagnosis of a quantity that rests on both."""
        return np.maximum(first, second)

    @classmethod
    def is_asymptotically_normal(cls, found: Any) -> Array:
        """Whether errors from the scores hold. Those from the Hessian need `REGULAR`."""
        return _among(found, cls.REGULAR, cls.KINK, cls.BETWEEN_KINKS)

    @classmethod
    def is_interior(cls, found: Any) -> Array:
        """Whether it is an isolated interior maximum: no warning is due, and a bootstrap holds."""
        return cls.is_asymptotically_normal(found) | _among(found, cls.INTEGER, cls.SINGULAR)

    @classmethod
    def is_determined(cls, found: Any) -> Array:
        """Whether the data single out a finite value, or a few of them."""
        return cls.is_interior(found) | _among(found, cls.BOUND, cls.CONSTRAINT, cls.TIED)

    @classmethod
    def has_maximum(cls, found: Any) -> Array:
        """Whether a finite maximum or supremum was established, from which profiles can start."""
        return ~_among(found, cls.COLLAPSED, cls.UNKNOWN, cls.NO_DATA)


def _among(found: Any, *kinds: Diagnosis) -> Array:
    return reduce(np.logical_or, [np.equal(found, int(kind)) for kind in kinds])


class Solution(NamedTuple):
    """Arrays over (problem, ...)."""

    # The estimate: infinite at the end of a range, NaN where nothing is determined.
    x: Array
    # A finite point that is as good as the estimate, at which derivatives can be taken.
    finite_x: Array
    # The log-likelihood there, and a bound on its error where a caller needs one.
    value: Array
    noise: Array
    diagnosis: Array
    # The two ends of a flat interval, or two tied maxima, over (problem, end, coordinate).
    ends: Array
    # The way, -1 or 1, in which a coordinate leads to an unbounded likelihood elsewhere.
    spike: Array
    # The `Face` on which each lies, if it is at a limit that the linear predictors explain.
    face: Array

    @classmethod
    def at(cls, x: Array, value: Any, diagnosis: Array | int = Diagnosis.REGULAR) -> "Solution":
        diagnoses = np.full(x.shape, diagnosis, np.int8)
        ends, spike = np.full((len(x), 2, x.shape[1]), np.nan), np.zeros(x.shape, np.int8)
        value, noise = np.full(len(x), value, float), np.zeros(len(x))
        return cls(x.copy(), x.copy(), value, noise, diagnoses, ends, spike, np.full(len(x), None))

    @classmethod
    def unknown(cls, x: Array) -> "Solution":
        return cls.at(x, -np.inf, Diagnosis.UNKNOWN)

    @property
    def worst(self) -> Array:
        """The most severe diagnosis of each problem."""
        return self.diagnosis.max(axis=1)

    @property
    def is_on_face(self) -> Array:
        return self.face.astype(bool)

    def has(self, *kinds: Diagnosis) -> Array:
        return np.asarray(_among(self.diagnosis, *kinds).any(axis=1))

    @property
    def has_maximum(self) -> Array:
        return Diagnosis.has_maximum(self.worst)

    @property
    def status(self) -> Array:
        cases = {
            Status.NO_DATA: self.has(Diagnosis.NO_DATA),
            Status.NOT_CONVERGED: self.has(Diagnosis.UNKNOWN),
            Status.NO_MAXIMUM: self.has(Diagnosis.RUNAWAY, Diagnosis.COLLAPSED),
            Status.BOUNDARY: self.has(Diagnosis.BOUND, Diagnosis.CONSTRAINT),
            Status.NON_UNIQUE: self.has(Diagnosis.FLAT, Diagnosis.TIED, Diagnosis.BETWEEN_KINKS),
            Status.LOCAL: self.spike.any(axis=1),
        }
        return np.select(list(cases.values()), [str(status) for status in cases], str(Status.OK))
