"""What is asked of an interval."""

from typing import Any, NamedTuple

from likelihoodlab.arrays import Array


class Request(NamedTuple):
    # The chance of missing the truth below the interval, and above it.
    tails: Array
    method: str | None = None
    covariance: str | None = None
    clusters: Any = None
    scale: str | None = None
    draws: int = 1999
    seed: int = 0
    progressbar: bool = False
    # Whether each of many series gets what it would get alone, as the samples of a study must.
    singly: bool = False
