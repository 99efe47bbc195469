"""Draws of the latent variables given the data, by split Hamiltonian Monte Carlo.

The chains run in the coordinates that make the normal approximation standard. The normal part of
the motion is then an exact rotation, so only the remainder limits the step (Shahbaba and others
2014). The chains come in pairs with mirrored momenta, whose errors largely cancel.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from likelihoodlab.arrays import Array
from likelihoodlab.streams import stream

PAIRS = 8
_WARM_UP, _LEAPFROG_STEPS = 8, 4
_TARGET_ACCEPTANCE = 0.8
# A check evaluates about this many terms, within these numbers of transitions of its chains.
_BUDGET, _TRANSITIONS = 1e7, (12, 250)

# From positions over (chain, entry) to each unit's joint log density, and the gradient of its
# difference from the standard normal one.
Remainder = Callable[[Array], tuple[Array, Array]]


def n_transitions(n_terms: int, budget: float = _BUDGET) -> int:
    return int(np.clip(budget / (2 * PAIRS * _LEAPFROG_STEPS * n_terms), *_TRANSITIONS))


def draws(remainder: Remainder, unit: Array, n_units: int, count: int, run: int) -> Iterator[Array]:
    """`count` positions over (chain, entry). `unit` is that of each entry.

    The second half of the chains mirror the first.
    """
    rng, longest = stream("exact score", run), np.pi / 2 / _LEAPFROG_STEPS
    members = sparse.csr_array(
        (np.ones(len(unit)), (unit, np.arange(len(unit)))), (n_units, len(unit))
    )
    z = force = np.zeros((2 * PAIRS, len(unit)))
    # A height of -inf makes the first move certain, which draws from the normal approximation.
    height, angle = np.full((2 * PAIRS, n_units), -np.inf), np.full(n_units, longest)
    for number in range(_WARM_UP + count):
        first = np.tile(rng.normal(size=(PAIRS, len(unit))), (2, 1))
        first[PAIRS:] *= -1
        step, (new, momentum, new_force) = angle[unit], (z, first, force)
        cos, sin = np.cos(step), np.sin(step)
        for _ in range(_LEAPFROG_STEPS):
            momentum = momentum + step / 2 * new_force
            new, momentum = new * cos + momentum * sin, momentum * cos - new * sin
            new_height, new_force = remainder(new)
            momentum = momentum + step / 2 * new_force
        log_ratio = new_height - height - (members @ (momentum**2 - first**2).T).T / 2
        accepted = np.tile(np.log(rng.random((PAIRS, n_units))), (2, 1)) < log_ratio
        z, force = np.where(accepted[:, unit], [new, new_force], [z, force])
        height = np.where(accepted, new_height, height)
        if number < _WARM_UP:
            # Each unit tunes its own step, and never goes past a quarter turn.
            angle = np.minimum(angle * np.exp(accepted.mean(axis=0) - _TARGET_ACCEPTANCE), longest)
        else:
            yield z
