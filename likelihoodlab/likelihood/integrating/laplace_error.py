"""Check Laplace's approximation at one point, against the exact score and for other modes.

By Fisher's identity, the exact score is the mean of the joint score given the data. That mean is
taken by Hamiltonian Monte Carlo in the coordinates that make the normal approximation standard.
The joint score hardly varies there, so a few hundred draws serve a series of any length, where the
weights of importance sampling would degenerate.
"""

from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.likelihood.compiling.kernels import Constants
from likelihoodlab.likelihood.integrating.laplace import Conditional, Gaussian, LaplaceKernels
from likelihoodlab.solvers import Data
from likelihoodlab.streams import stream

# Pairs of chains with mirrored momenta, whose errors largely cancel.
PAIRS = 8
WARM_UP, LEAPFROG_STEPS = 8, 4
_TARGET_ACCEPTANCE = 0.8
# Searches for other modes start this many standard deviations from the mode, or this far from the
# centre of the latent variables' own distribution.
_WIDTHS_FROM_MODE, _WIDTHS_FROM_CENTRE = (4.0, 10.0), (1.0, 3.0)
# A mode counts as another from this many standard deviations away, and if it is at most this far
# below in log density.
_APART, _MOST_DEFICIT = 0.5, 5.0


def exact_scores(
    conditional: Conditional, constants: Constants, x: Any, data: Any, weights: Any, momenta: Any
) -> Any:
    """An estimate of the exact score from each pair of chains, and a draw less the mode.

    `momenta` holds standard normal numbers over (transition, entry or unit, pair). Those of the
    units decide which moves are accepted.
    """

    def in_standard_form(x: Any, z: Any) -> Any:
        given = conditional.given(x, data, constants)
        return jnp.sum(weights * given.log_weights(given.approximation(1), z).mean(axis=1))

    given = conditional.given(x, data, constants)
    draws = _sample(given, gaussian := given.approximation(0), momenta)[WARM_UP:]
    by_pair = draws.reshape(*draws.shape[:2], 2, PAIRS).transpose(3, 1, 0, 2)
    by_pair = by_pair.reshape(PAIRS, draws.shape[1], -1)
    deviation = gaussian.factor.colour(momenta[0, : draws.shape[1], :1])[:, 0]
    return jax.lax.map(lambda z: jax.grad(in_standard_form)(x, z), by_pair), deviation


def _sample(given: Conditional, gaussian: Gaussian, momenta: Any) -> Any:
    """Split Hamiltonian Monte Carlo (Shahbaba and others 2014), over (draw, entry, chain).

    The normal part of the motion is an exact rotation, so only the remainder limits the step.
    """
    count = len(gaussian.mode)

    def remainder(z: Any) -> tuple[Any, Any]:
        v = gaussian.mode[:, None] + gaussian.factor.colour(z)
        height, gradient = jax.vmap(lambda v: (given.density(v)[0], given.gradient(v)), 1, 1)(v)
        return height, gaussian.factor.whiten(gradient) + z

    def transition(state: Any, numbers: Any) -> tuple[Any, Any]:
        z, height, force, angle, number = state
        momentum = jnp.hstack([numbers[:count], -numbers[:count]])
        step = given.by_entry(angle)[:, None]

        def leapfrog(_: Any, path: Any) -> Any:
            z, p, _, force = path
            p = p + step / 2 * force
            z, p = z * jnp.cos(step) + p * jnp.sin(step), p * jnp.cos(step) - z * jnp.sin(step)
            height, force = remainder(z)
            return z, p + step / 2 * force, height, force

        end = jax.lax.fori_loop(0, LEAPFROG_STEPS, leapfrog, (z, momentum, height, force))
        log_ratio = end[2] - height - given.sum_entries(end[1] ** 2 - momentum**2) / 2
        accepted = jnp.tile(jax.scipy.special.log_ndtr(numbers[count:]), 2) < log_ratio
        moves = given.by_entry(accepted)
        # Each group tunes its own step while warming up, and never goes past a quarter turn.
        tuned = angle * jnp.exp(accepted.mean(axis=1) - _TARGET_ACCEPTANCE)
        angle = jnp.where(number < WARM_UP, jnp.minimum(tuned, longest), angle)
        z, force = jnp.where(moves, end[0], z), jnp.where(moves, end[3], force)
        return (z, jnp.where(accepted, end[2], height), force, angle, number + 1), z

    # A height of -inf makes the first move certain, which draws from the normal approximation.
    z, longest = jnp.zeros((count, 2 * PAIRS)), np.pi / 2 / LEAPFROG_STEPS
    start = z, jnp.full((given.n_units, 2 * PAIRS), -np.inf), z, jnp.full(given.n_units, longest), 0
    return jax.lax.scan(transition, start, momenta)[1]


def has_other_modes(kernels: LaplaceKernels, x: Array, data: Data, deviation: Array) -> Array:
    """For each unit, whether Newton's method finds a second mode of any weight from wide starts.

    `deviation` is a draw from the normal approximation, less its mode.
    """
    [mode], _, [height] = kernels.find_modes(x[None], data)
    z = stream("other modes").normal(size=len(mode))
    moves = [mode + side * width * deviation for width in _WIDTHS_FROM_MODE for side in (-1, 1)]
    moves += [side * width * z for width in _WIDTHS_FROM_CENTRE for side in (-1, 1)]
    starts = np.array([-mode, *moves])
    found, gains, heights = kernels.find_modes(np.tile(x, (len(starts), 1)), data, starts)
    unit = kernels.constants.structure.unit_of_entry
    distances, sizes = (
        np.array([np.bincount(unit, one**2, len(height)) for one in some])
        for some in (found - mode, [deviation])
    )
    is_apart = distances > _APART**2 * sizes / np.maximum(np.bincount(unit, None, len(height)), 1)
    is_mode = (gains <= tol.NEARLY_CONVERGED) & (heights > height - _MOST_DEFICIT)
    return np.asarray(np.any(is_apart & is_mode, axis=0))
