"""Our special functions and their first two derivatives, against SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytensor import scalar as ps
from scipy import special

from likelihoodlab.likelihood.special import SPECIAL_FUNCTIONS
from likelihoodlab.likelihood.tails import log_gamma_tail


@pytest.mark.parametrize(
    ("operation", "reference", "arguments"),
    [
        (ps.GammaLn, special.gammaln, lambda x: [x]),
        (ps.Erfcx, special.erfcx, lambda x: [x - 2]),
        (ps.Softplus, special.softplus, lambda x: [3 - x / 4]),
        (ps.GammaInc, special.gammainc, lambda x: [x, 0.8 * x + 1]),
        (ps.BetaInc, special.betainc, lambda x: [x, 3.0, 0.7]),
        (ps.BetaInc, special.betainc, lambda x: [2.0, 3.0, x / 50]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_values_and_derivatives(operation, reference, arguments):
    x = np.array([0.6, 2.5, 9.9, 10.1, 40.0])

    def ours(x):
        return SPECIAL_FUNCTIONS[operation](*arguments(x))

    step = 2e-3 * x
    stencil = np.array([reference(*arguments(x + i * step)) for i in range(-2, 3)])
    here, slope = stencil[2], [1, -8, 0, 8, -1] @ stencil / (12 * step)
    bend = [-1, 16, -30, 16, -1] @ stencil / (12 * step**2)
    for expected, rtol in ((here, 1e-13), (slope, 1e-6), (bend, 1e-3)):
        assert_allclose(jax.jit(jax.vmap(ours))(x), expected, rtol=rtol)
        ours = jax.grad(ours)


def test_gamma_tails_beyond_underflow():
    k = np.arange(3000)
    terms = k * np.log(1000) - 1000 - special.gammaln(k + 1)
    assert_allclose(log_gamma_tail(True, 20, 1000), special.logsumexp(terms[:20]), rtol=1e-13)
    assert_allclose(log_gamma_tail(False, 2500, 1000), special.logsumexp(terms[2500:]), rtol=1e-12)
