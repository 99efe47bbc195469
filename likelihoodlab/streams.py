"""Streams of random numbers that are independent of each other and of the user's own."""

import zlib
from collections.abc import Sequence

import numpy as np

from likelihoodlab.arrays import Array


def stream(purpose: str, key: int | Sequence[int] = 0) -> np.random.Generator:
    """The generator for one purpose and one key, such as a seed and the number of a replicate.

    Users often simulate their data from `default_rng(0)` or from the seed that they then give us.
    Mixing in the purpose keeps our draws from repeating theirs.
    """
    seed, *position = np.atleast_1d(key).tolist()
    salt = zlib.crc32(f"likelihoodlab {purpose}".encode())
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(salt, *position)))


def latin_hypercube(rng: np.random.Generator, size: int, count: int) -> Array:
    """`count` points of the unit cube, over (axis, point).

    SciPy's is in `scipy.stats`, which takes longer to import than a search takes to run.
    """
    strata = rng.permuted(np.tile(np.arange(count), (size, 1)), axis=1)
    return (strata + rng.random(strata.shape)) / max(count, 1)
