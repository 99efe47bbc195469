"""Special functions in JAX, where its own are missing or slow to compile."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor import scalar as ps
from scipy.special import bernoulli

from likelihoodlab.likelihood.tails import ScaledI0

# The recurrence moves an argument up this far, to where the asymptotic series has 15 digits.
_SHIFT = 8
_BERNOULLI = bernoulli(16)[2::2]


def _series(coefficients: Any, x: Any) -> Any:
    total = 0.0
    for coefficient in coefficients[::-1]:
        total = (total + coefficient) * x
    return total


def _trigamma(x: Any) -> Any:
    inverse = 1 / (x + _SHIFT)
    tail = inverse * (1 + inverse / 2 + _series(_BERNOULLI, inverse * inverse))
    return tail + sum(1 / (x + i) ** 2 for i in range(_SHIFT))


@jax.custom_jvp
def _digamma(x: Any) -> Any:
    inverse = 1 / (x + _SHIFT)
    terms = _BERNOULLI / np.arange(2, 2 * len(_BERNOULLI) + 1, 2)
    tail = jnp.log(x + _SHIFT) - inverse / 2 - _series(terms, inverse * inverse)
    # NaN hands the rare negative argument over to finite differences.
    return jnp.where(x > 0, tail - sum(1 / (x + i) for i in range(_SHIFT)), jnp.nan)


@jax.custom_jvp
def _gammaln(x: Any) -> Any:
    return jax.lax.lgamma(x)


_digamma.defjvps(lambda tangent, _, x: tangent * _trigamma(x))
_gammaln.defjvps(lambda tangent, _, x: tangent * _digamma(x))

SPECIAL_FUNCTIONS: dict[type, Callable[..., Any]] = {
    # JAX's own second derivative of this one takes seconds to compile.
    ps.GammaLn: lambda x: _gammaln(jnp.asarray(x, float)),
    # PyTensor lowers these only through TensorFlow Probability, or not in every release.
    ScaledI0: jax.scipy.special.i0e,
    ps.Erfcx: jax.scipy.special.erfcx,
    ps.Erfcinv: lambda x: -jax.scipy.special.ndtri(x / 2) / np.sqrt(2),
}
