"""Each check of the data is quiet on true models, and fires on the fault that it names."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import signal, stats

import likelihoodlab as ll


def notes(*results, **options):
    return " ".join(ll.summary(*results, **options).attrs["notes"])


def is_seldom(alarms, level=0.05):
    return sum(alarms) <= stats.binom.isf(0.001, len(alarms), level)


def grouped_counts(seed, curvature=0.0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"g": np.arange(150) % 50, "x": rng.uniform(-1, 1, 150)})
    eta = 2 + rng.normal(0, 0.5, 50)[rows["g"]] + curvature * rows["x"] ** 2
    return ll.fit(ll.Poisson(mu="~ x + (1 | g)"), rng.poisson(np.exp(eta)), covariates=rows)


@pytest.mark.slow
def test_mixed_models_are_judged_by_their_own_fitted_values():
    tests = [ll.goodness_of_fit(grouped_counts(seed), draws=59) for seed in range(6)]
    assert is_seldom([test.p_value <= 0.05 for test in tests])
    curved = ll.goodness_of_fit(grouped_counts(0, curvature=1.0), draws=59)
    assert curved.p_value == 1 / 60
    assert "the mean along a covariate" in curved.note


@pytest.mark.parametrize("placeholder", [np.inf, 999.0])
def test_limits_that_only_censored_rows_have_are_no_covariate(placeholder):
    rng = np.random.default_rng(4)
    life, stop = rng.exponential(5, 200), rng.uniform(1, 12, 200)
    with pm.Model():
        lives = pm.Exponential.dist(pm.HalfFlat("rate"))
        limits = np.where(life > stop, stop, placeholder)
        pm.Censored("y", lives, None, limits, observed=np.fmin(life, stop))
        assert ll.goodness_of_fit(ll.fit()).p_value > 0.01


def test_a_test_stops_once_its_p_value_is_large():
    y = stats.norm.ppf((np.arange(30) + 0.5) / 30)
    test = ll.goodness_of_fit(ll.fit(ll.Normal(), y))
    assert test.p_value == 1
    assert "from 100 data sets" in test.note
    assert "from 999 data sets" in ll.goodness_of_fit(ll.fit(ll.Normal(), np.exp(2 * y))).note


def test_a_sequential_p_value_estimates_the_exact_one():
    y = np.random.default_rng(3).normal(0.25, 1, 20)
    fit = ll.fit(ll.Normal(mu=0), y)
    exact = stats.goodness_of_fit(stats.norm, y, known_params={"loc": 0}, statistic="ks", rng=0)
    test = ll.goodness_of_fit(fit, statistic="ks", draws=9999)
    assert abs(test.p_value - exact.pvalue) < 3 * test.mc_error + 0.02


def counts_on_six_covariates(seed, shape=None):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(110, 6)), columns=list("uvwxyz"))
    mean = np.exp(1 + 0.4 * rows["u"]) * (rng.gamma(shape, 1 / shape, 110) if shape else 1)
    return ll.fit(ll.Poisson(mu="~ u + v + w + x + y + z"), rng.poisson(mean), covariates=rows)


@pytest.mark.slow
def test_only_a_test_calls_a_model_misspecified():
    fits = [*map(counts_on_six_covariates, range(25)), counts_on_six_covariates(0, shape=2)]
    *true, wrong = ("misspecification" in notes(f, methods=["wald", "sandwich"]) for f in fits)
    assert is_seldom(true)
    assert wrong


@pytest.mark.parametrize(("spread", "is_wrong"), [(1.0, False), (0.5, True), (2.0, True)])
def test_a_model_that_cannot_be_simulated_is_tested_too(spread, is_wrong):
    y = np.random.default_rng(0).normal(0, spread, 200)
    with pm.Model():
        pm.Potential("rows", -((y - pm.Flat("mu")) ** 2) / 2)
        found = notes(ll.fit(), methods=["wald", "sandwich"])
    assert ("misspecification" in found) == is_wrong


def has_series_note(fit):
    return "Neighbouring rows" in notes(fit, methods="wald")


def test_rows_that_are_listed_by_outcome_are_not_a_series():
    rng = np.random.default_rng(1)
    life, stop = rng.exponential(3, 300), rng.uniform(1, 6, 300)
    order = np.argsort(life > stop, kind="stable")
    lives = ll.Intervals(np.fmin(life, stop)[order], np.where(life > stop, np.inf, life)[order])
    assert not has_series_note(ll.fit(ll.Exponential(), lives))
    counts = rng.poisson(2 * (rng.random(300) < 0.6))
    zeros_first = counts[np.argsort(counts > 0, kind="stable")]
    assert not has_series_note(ll.fit(ll.ZeroInflated(ll.Poisson()), zeros_first))
    rows = pd.DataFrame({"arm": np.arange(300) % 3, "y": rng.integers(2, size=300)})
    rows = rows.sort_values(["arm", "y"])
    assert not has_series_note(ll.fit(ll.Bernoulli(p="~ C(arm)"), rows["y"], covariates=rows))


def test_an_effect_for_each_pair_is_not_a_series():
    y = np.random.default_rng(2).normal(size=120)
    fit = ll.fit(ll.Normal(mu="~ C(pair)"), y, covariates={"pair": np.arange(120) // 2})
    assert not has_series_note(fit)


def test_a_series_of_successes_is_still_pointed_out():
    level = signal.lfilter([1], [1, -0.8], np.random.default_rng(3).normal(size=300))
    assert has_series_note(ll.fit(ll.Bernoulli(), 1 * (level > 0)))


@pytest.mark.parametrize("methods", [None, "wald"])
@pytest.mark.parametrize(("n", "p"), [(8, 2), (30, 10), (200, 40)])
def test_a_flat_prior_is_not_blamed_for_the_bias_of_an_estimate(n, p, methods):
    rng = np.random.default_rng(n)
    rows, y = {"g": np.arange(n) % p}, rng.normal(size=n)
    fit = ll.fit(ll.Normal(mu="~ C(g)"), y, covariates=rows)
    squares = np.sum((y - pd.Series(y).groupby(rows["g"]).transform("mean")) ** 2)
    assert_allclose(fit.estimate["sigma"] ** 2, squares / n)

    def sampled(prior_squares, prior_freedom):
        chi2 = stats.chi2.ppf(np.linspace(0, 1, 1001)[1:-1], n - p - 1 + prior_freedom)
        sigma = np.sqrt((squares + prior_squares) / chi2)[None]
        return xr.DataTree.from_dict(
            {"posterior": xr.Dataset({"sigma": (("chain", "draw"), sigma)})}
        )

    options = {"methods": methods, "var_names": "sigma"}
    assert "prior has moved" not in notes(fit, sampled(0, 0), **options)
    assert "prior has moved" in notes(fit, sampled(16 * n, n), **options)
