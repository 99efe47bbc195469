"""Intervals for functions of the parameters that are level, jump, or have a pole."""

import threading

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll

CUTOFF = stats.chi2.ppf(0.95, 1)
Y = np.array([3.4, 2.7, 8.9, 2.2, 4.1, 6.3, 2.5, 3.0, 5.6, 2.9])
irregular = pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")


@irregular
def test_functions_of_a_share_on_its_boundary():
    fit = ll.fit(ll.Bernoulli(), [1] * 20)
    fit = ll.derive(fit, risk=lambda p: 1 - p, odds=lambda p: p / (1 - p))
    for method, least in [(None, 0.025**0.05), ("profile", np.exp(-CUTOFF / 40))]:
        limits = ll.interval(fit, method=method)
        assert_allclose(limits["risk"], [0, 1 - least], rtol=1e-5)
        assert_allclose(limits["odds"], [least / (1 - least), np.inf], rtol=1e-5)
    assert_allclose(ll.interval(fit, alternative="less")["risk"][1], 1 - 0.05**0.05)


@irregular
def test_functions_of_two_shares_with_one_on_its_boundary():
    with pm.Model():
        p, q = pm.Uniform("p"), pm.Uniform("q")
        pm.Binomial("y", 20, pm.math.stack([p, q]), observed=[0, 3])
        fit = ll.derive(ll.fit(), ratio=lambda p, q: q / p)
    p, q = np.meshgrid(*[np.linspace(1e-9, 0.4, 2000)] * 2)
    heights = stats.binom.logpmf(0, 20, p) + stats.binom.logpmf(3, 20, q)
    lowest = np.min((q / p)[2 * (heights.max() - heights) < CUTOFF])
    limits = ll.interval(fit, method="profile", var_names="ratio")
    assert_allclose(limits["ratio"], [lowest, np.inf], rtol=5e-3)


def test_quantile_of_counts_and_a_square_are_images_of_the_interval():
    counts = np.array([18, 22, 19, 25, 16, 20])
    fit = ll.derive(
        ll.fit(ll.Poisson(), counts),
        top=lambda distribution: distribution.quantile(0.9),
        square=lambda mu: (mu - 21) ** 2,
    )
    ends = stats.gamma.ppf([0.025, 0.975], counts.sum() + np.array([0, 1])) / 6
    limits = ll.interval(fit)
    assert_allclose(limits["top"], stats.poisson.ppf(0.9, ends))
    assert_allclose(limits["square"], [0, np.max((ends - 21) ** 2)], atol=1e-12)


def test_reciprocal_of_a_mean_near_zero_has_two_pieces():
    fit = ll.derive(ll.fit(ll.Normal(), Y - 4), inverse=lambda mu: 1 / mu)
    low, high = 1 / np.array(stats.ttest_1samp(Y - 4, 0).confidence_interval())
    with pytest.warns(ll.FitWarning, match=rf"2 pieces: \[-inf, {low:.6g}\], \[{high:.6g}, inf\]"):
        assert_allclose(ll.interval(fit)["inverse"], [-np.inf, np.inf])


def test_ratio_of_coefficients_has_the_pieces_of_fieller(line):
    fit, design, y = line
    beta, [squares] = np.linalg.lstsq(design, y)[:2]
    spread = np.linalg.inv(design.T @ design) * squares * np.expm1(CUTOFF / len(y))
    a, b = beta[1], 0.05
    form = np.outer([b, a], [b, a]) - spread
    low, high = np.sort(np.roots([form[0, 0], -2 * form[0, 1], form[1, 1]]))
    fit = ll.derive(fit, ratio=lambda beta, shift=beta[0] - b: beta[1] / (beta[0] - shift))
    with pytest.warns(ll.FitWarning, match="2 pieces") as caught:
        ll.interval(fit, method="profile", var_names="ratio")
    text = str(caught[0].message).partition("[-inf, ")[2].partition(", inf]")[0]
    assert_allclose(np.array(text.split("], ["), float), [low, high], rtol=1e-4)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e9, 0), (1e-3, 1e4)])
def test_tail_probability_in_any_units(scale, offset):
    fit = ll.fit(ll.Normal(), Y * scale + offset)
    fit = ll.derive(fit, tail=lambda distribution: distribution.sf(12 * scale + offset))
    sigma = Y.std() * np.geomspace(0.4, 3, 200_001)
    room = CUTOFF / 10 + 1 - 2 * np.log(sigma / Y.std()) - Y.var() / sigma**2
    sigma, room = sigma[room > 0], room[room > 0]
    z = (12 - Y.mean()) / sigma + np.outer([1, -1], np.sqrt(room))
    limits = ll.interval(fit, method="profile", var_names="tail")
    assert_allclose(limits["tail"], stats.norm.sf([z.max(), z.min()]), rtol=1e-3)


@irregular
@pytest.mark.slow
def test_profile_of_a_uniform_with_two_free_ends():
    fit = ll.derive(ll.fit(ll.Uniform(), Y), middle=lambda lower, upper: (lower + upper) / 2)
    gap = np.ptp(Y) * np.expm1(CUTOFF / 20)
    limits = ll.interval(fit, method="profile")
    assert_allclose(limits["upper"], [Y.max(), Y.max() + gap], rtol=1e-5)
    middle = (Y.min() + Y.max()) / 2
    assert_allclose(limits["middle"], [middle - gap / 2, middle + gap / 2], rtol=1e-4)


@pytest.mark.parametrize("null", [{"mean": -1}, {"mean": 5, "alpha": 3, "beta": 1}])
def test_null_that_no_parameters_meet_is_refused(gamma_fit, null):
    with pytest.raises(ll.ModelError, match="No parameter values"):
        ll.lr_test(ll.derive(gamma_fit, mean=lambda alpha, beta: alpha / beta), null)


def test_functions_keep_the_loop_variables_that_they_read():
    fit = ll.fit(ll.Exponential(), [0.5, 1.5, 4.0])
    multiples = [ll.derive(fit, scaled=lambda lam: times * lam) for times in (2, 5)]  # noqa: B023
    limits = ll.interval(multiples[0])
    assert_allclose(limits["scaled"], 2 * limits["lam"])


def test_function_that_changes_its_value_is_refused():
    lock, times = threading.Lock(), [2]
    fit = ll.derive(ll.fit(ll.Exponential(), [0.5, 4.0]), q=lambda lam: lock and times[0] * lam)
    times[0] = 5
    with pytest.raises(ll.ModelError, match="no longer gives"):
        ll.interval(fit)
