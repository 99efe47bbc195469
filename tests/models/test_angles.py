"""Nothing may depend on where the circle is cut."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import likelihoodlab as ll

ANGLES = stats.vonmises.ppf((np.arange(30) + 0.5) / 30, 3)
ACROSS_THE_CUT = (ANGLES + 3.1 + np.pi) % (2 * np.pi) - np.pi


def test_intervals_and_tests_turn_with_the_data():
    plain, turned = (ll.fit(ll.VonMises(), y) for y in (ANGLES, ACROSS_THE_CUT))
    assert_allclose(ll.interval(turned)["mu"], ll.interval(plain)["mu"] + 3.1, atol=0.02)
    expected = ll.wald_test(plain, {"mu": 0.1}).statistic
    assert_allclose(ll.wald_test(turned, {"mu": 3.2 - 2 * np.pi}).statistic, expected)


def test_prior_on_a_circle_has_no_ends():
    with pm.Model():
        pm.VonMises("y", pm.VonMises("mu", 0, 1), 3, observed=ACROSS_THE_CUT)
        fit = ll.fit()
    assert fit.status == "ok"
    assert_allclose(fit.estimate["mu"], 3.1)
    error = np.sqrt(np.sum(np.sin(ANGLES) ** 2)) / np.sum(np.cos(ANGLES))
    assert_allclose(ll.standard_error(ll.bootstrap(fit, random_seed=0))["mu"], error, rtol=0.1)


@pytest.mark.parametrize("mu", [0, np.pi])
@pytest.mark.slow
def test_study_measures_errors_around_the_circle(mu):
    estimators = ["mle", ll.estimators.CircularMedian(units="radians")]
    study = ll.monte_carlo(ll.VonMises(mu, 4), n=21, estimators=estimators, random_seed=0)
    bound = special.i0(4) / (21 * 4 * special.i1(4))
    rows = study.statistics.sel(estimator=["mle.mu", "circular_median"], n=21)
    assert_allclose(rows["cramer_rao"], bound, rtol=1e-2)
    assert (abs(rows["bias"]) < 4 * rows["bias_mc_error"]).all()
    assert (rows["variance"] < 2 * bound).all()
