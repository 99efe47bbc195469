"""Our special functions and their first two derivatives, against SciPy."""

from itertools import product

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor import scalar as ps
from scipy import special, stats

import likelihoodlab as ll
from likelihoodlab.likelihood.compiling import rising_factorial
from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.compiling.special import SPECIAL_FUNCTIONS
from likelihoodlab.likelihood.compiling.tails import (
    log_beta_tail,
    log_gamma_tail,
    log_t_cdf,
    log_t_density,
)
from likelihoodlab.likelihood.evaluating import slopes
from likelihoodlab.likelihood.evaluating.derivatives import Derivatives
from likelihoodlab.likelihood.evaluating.expressions import Expression, elementwise
from likelihoodlab.likelihood.evaluating.tape import Tape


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
        with double_precision():
            found = np.asarray(jax.jit(jax.vmap(ours))(x))
        assert_allclose(found, expected, rtol=rtol)
        ours = jax.grad(ours)


@pytest.mark.parametrize("operation", SPECIAL_FUNCTIONS, ids=lambda kind: kind.__name__)
def test_values_over_the_whole_domain(operation):
    scalar = next(op for op in vars(ps.math).values() if type(op) is operation)
    sizes = np.concatenate([1.13 * np.logspace(-9, 9, 37), np.arange(0.3, 30, 0.5), [0.999, 170.5]])
    # Beyond -100, the poles at the whole numbers make the last digits of the argument matter.
    x = np.concatenate([sizes, -sizes[sizes < 100]])
    orders = {ps.Ive: [[1.0]], ps.BetaInc: [[0.01, 2.5, 900.0]] * 2}
    shapes = orders.get(operation, [[0.01, 1.0, 2.5, 900.0]] * (scalar.nin - 1))
    reference = {
        ps.TriGamma: lambda x: special.zeta(2, x),
        ps.Ive: lambda order, x: special.i1e(x),
    }.get(operation, scalar.impl)
    for first in product(*shapes):
        with np.errstate(all="ignore"), double_precision():
            found = np.asarray(SPECIAL_FUNCTIONS[operation](*first, x))
            expected = np.array([reference(*first, one) for one in x], float)
        assert_allclose(found, expected, rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (lambda x: pt.hyp2f1(0.5, 2.0, 3.5, -4 * x), lambda x: special.hyp2f1(0.5, 2, 3.5, -4 * x)),
        (lambda x: pt.polygamma(2, x), lambda x: special.polygamma(2, x)),
        (lambda x: pt.iv(2.5, x), lambda x: special.iv(2.5, x)),
    ],
    ids=["hyp2f1", "polygamma", "iv"],
)
def test_other_special_functions_come_from_scipy(ours, reference):
    t = np.linspace(0.5, 3, 6)
    with pm.Model():
        pm.Normal("y", ours(pm.Uniform("k", 0.5, 2) * t), 0.01, observed=reference(1.25 * t))
        assert_allclose(ll.fit().estimate["k"], 1.25, rtol=1e-6)


def test_gamma_tails_beyond_underflow():
    k = np.arange(3000)
    terms = k * np.log(1000) - 1000 - special.gammaln(k + 1)
    assert_allclose(log_gamma_tail(True, 20, 1000), special.logsumexp(terms[:20]), rtol=1e-13)
    assert_allclose(log_gamma_tail(False, 2500, 1000), special.logsumexp(terms[2500:]), rtol=1e-12)


@pytest.mark.parametrize(
    ("n", "k", "p"), [(3000, 2500, 0.3), (10**5, 99_990, 0.99), (50, 40, 1e-20)]
)
def test_beta_tails_beyond_underflow(n, k, p):
    expected = special.logsumexp(stats.binom.logpmf(np.arange(k, n + 1), n, p))
    assert_allclose(log_beta_tail(k, n - k + 1, p), expected, rtol=1e-11)


def test_t_density_keeps_its_digits_up_to_the_normal():
    t, nu = np.array([-30.0, 0, 0.5, 7]), np.array([[1e-3], [0.5], [1], [7], [60]])
    assert_allclose(log_t_density(nu, t, np), stats.t.logpdf(t, nu), rtol=1e-13)
    # Fisher's expansion about the normal has this first term.
    expected = stats.norm.logpdf(t) + (t**4 - 2 * t**2 - 1) / 4e12
    assert_allclose(log_t_density(1e12, t, np), expected, rtol=1e-14)


def test_t_tails_reach_the_normal_and_the_power_law():
    t = np.array([-200.0, -40, -3, -1e-9, 0, 0.5, 7])
    assert_allclose(log_t_cdf(1e18, t), special.log_ndtr(t), rtol=1e-10)
    # With two degrees of freedom, the far tail is 1 / (2 t²).
    assert_allclose(log_t_cdf(2, -1e120), -np.log(2e240), rtol=1e-14)


def test_tetragamma_of_rows():
    x = np.append(np.geomspace(1e-12, 1e12, 200), -0.5)
    assert_allclose(slopes.tetragamma(x), special.polygamma(2, x), rtol=1e-14)


def derivatives_of(function, points, count):
    x = Expression.input(points.shape, varies=True)
    found = [function(x)]
    chain = Derivatives(found[0], x, x, np.eye(len(points)))
    for _ in range(count):
        found.append(chain.partials(found[-1])[x])
    return [one[0] for one in Tape([x], found)([points[None]])]


@pytest.mark.parametrize("count", [0, 1, 7, 48, 49, 3000])
def test_the_derivatives_of_a_rising_factorial_are_sums_over_its_factors(count):
    a = np.array([1e-8, 0.3, 1, 7.5, 60, 1e6, 1e15, 1e40])
    factors, function = a[:, None] + np.arange(count), rising_factorial.log_rising_factorial
    value, *others = derivatives_of(lambda x: elementwise(function, x, 1.0 * count), a, 4)
    assert_allclose(value, np.log(factors).sum(axis=1), rtol=1e-13)
    for order, (found, size) in enumerate(zip(others, [1, -1, 2, -6], strict=True), 1):
        assert_allclose(found, size * np.sum(factors**-order, axis=1), rtol=1e-12)


@pytest.mark.parametrize("shapes", [((5, 9), (9,)), ((1, 1), (3, 9)), ((2, 4, 9), (2, 1, 9))])
def test_a_rising_factorial_broadcasts_over_counts_of_every_kind(shapes):
    rng = np.random.default_rng(0)
    a, count = rng.gamma(2, size=shapes[0]), rng.choice([0, 2, 2.5, 11, 90], shapes[1])
    found = derivatives_of(lambda n: elementwise(slopes.RISING_FACTORIALS[1], 0.7, n), a.ravel(), 1)
    assert_allclose(found[1], special.polygamma(1, 0.7 + a.ravel()), rtol=1e-12)
    expected = special.gammaln(a + count) - special.gammaln(a)
    assert_allclose(rising_factorial.log_rising_factorial(a, count), expected, 1e-12, 1e-13)


def test_the_derivatives_of_the_normal_log_cdf_hold_in_both_tails():
    x = np.array([-1e6, -300, -12, -9, -3, 0, 2, 9])
    _, slope, curvature, third = derivatives_of(lambda x: elementwise(special.log_ndtr, x), x, 3)
    ratio = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    assert_allclose(slope, ratio, rtol=1e-13)
    # Far below zero, x plus the ratio is Laplace's continued fraction.
    t, fraction = -x[:4], 0.0
    for k in range(40, 0, -1):
        fraction = k / (t + fraction)
    gap = np.append(fraction, (x + ratio)[4:])
    assert_allclose(curvature, -ratio * gap, rtol=1e-11)
    assert_allclose(third[2:], (ratio * (gap * (gap + ratio) - 1))[2:], rtol=1e-7)
