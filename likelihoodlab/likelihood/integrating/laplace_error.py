"""Check Laplace's approximation at one point, against the exact score and for other modes.

By Fisher's identity, the exact score is the mean of the joint score given the data. That mean is
taken by Hamiltonian Monte Carlo in the coordinates that make the normal approximation standard.
The joint score hardly varies there, so a few hundred draws serve a series of any length, where the
weights of importance sampling would degenerate.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.likelihood.compiling.kernels import Constants
from likelihoodlab.likelihood.integrating.laplace import Conditional, Gaussian
from likelihoodlab.streams import stream

# Searches for other modes start this many standard deviations from the mode, or this far from the
# centre of the latent variables' own distribution.
_WIDTHS_FROM_MODE, _WIDTHS_FROM_CENTRE = (4.0, 10.0), (1.0, 3.0)
# A mode counts as another from this many standard deviations away, and if it is at most this far
# below in log density.
_APART, _MOST_DEFICIT = 0.5, 5.0


def exact_scores(
    conditional: Conditional, constants: Constants, x: Any, data: Any, weights: Any, draws: Any
) -> Any:
    """An estimate of the exact score from each pair of chains, over (pair, entry, draw)."""

    def in_standard_form(x: Any, z: Any) -> Any:
        given = conditional.given(x, data, constants)
        return jnp.sum(weights * given.log_weights(given.approximation(1), z).mean(axis=1))

    return jax.lax.map(lambda z: jax.grad(in_standard_form)(x, z), draws)


def remainder(
    conditional: Conditional, constants: Constants, x: Any, data: Any, gaussian: Gaussian, z: Any
) -> tuple[Any, Any, Any]:
    """What a `hamiltonian.Remainder` gives, and then the latent entries less their mode."""
    given, deviations = conditional.given(x, data, constants), gaussian.factor.colour(z.T).T
    at_each = jax.vmap(lambda v: (given.density(v)[0], given.gradient(v)))
    height, gradient = at_each(gaussian.mode + deviations)
    return height, gaussian.factor.whiten(gradient.T).T + z, deviations


def has_other_modes(
    find_modes: Callable[[Array], Sequence[Array]], unit: Array, deviation: Array
) -> Array:
    """For each unit, whether Newton's method finds a second mode of any weight from wide starts.

    `find_modes` gives the mode from each start, with each unit's gain left and its height.
    `deviation` is a draw from the normal approximation, less its mode.
    """
    [mode], _, [height] = find_modes(np.zeros((1, len(unit))))
    z = stream("other modes").normal(size=len(mode))
    moves = [mode + side * width * deviation for width in _WIDTHS_FROM_MODE for side in (-1, 1)]
    moves += [side * width * z for width in _WIDTHS_FROM_CENTRE for side in (-1, 1)]
    found, gains, heights = find_modes(np.array([-mode, *moves]))
    distances, sizes = (
        np.array([np.bincount(unit, one**2, len(height)) for one in some])
        for some in (found - mode, [deviation])
    )
    is_apart = distances > _APART**2 * sizes / np.maximum(np.bincount(unit, None, len(height)), 1)
    is_mode = (gains <= tol.NEARLY_CONVERGED) & (heights > height - _MOST_DEFICIT)
    return np.asarray(np.any(is_apart & is_mode, axis=0))
