"""Designs with a few rows for each of many levels, where the plain profile is far off."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll

CUT_OFF = stats.chi2.ppf(0.95, 1)


def plots(rng, levels, size=3):
    plot = np.repeat(np.arange(levels), size)
    return {"plot": plot}, rng.normal(size=levels)[plot]


def within_squares(y, size=3):
    return size * y.reshape(-1, size).var(axis=1).sum()


@pytest.mark.parametrize("levels", [4, 120])
def test_the_scale_of_a_linear_model_has_the_chi_squared_interval(rng, levels):
    rows, effects = plots(rng, levels)
    y = rng.normal(effects, 2)
    fit = ll.fit(ll.Normal(mu="~ C(plot)"), y, covariates=rows)
    found = ll.interval(fit, var_names="sigma")
    want = np.sqrt(within_squares(y) / stats.chi2.ppf([0.975, 0.025], 2 * levels))
    assert found.attrs["method"] == "exact"
    assert_allclose(found["sigma"], want, rtol=1e-6)
    assert_allclose(ll.lr_test(fit, {"sigma": want[1]}).p_value, 0.05, rtol=1e-4)


def test_a_precision_has_the_same_limits_in_reverse(rng):
    rows, effects = plots(rng, 5)
    y = rng.normal(effects, 2)
    with pm.Model():
        pm.Normal("y", pm.Flat("a", shape=5)[rows["plot"]], tau=pm.HalfFlat("tau"), observed=y)
        found = ll.interval(ll.fit(), var_names="tau", alternative="less")["tau"]
    assert_allclose(found, [0, stats.chi2.ppf(0.95, 10) / within_squares(y)], rtol=1e-6)


def test_the_adjusted_profile_of_a_normal_scale_is_that_of_reml(rng):
    rows, effects = plots(rng, 60)
    y = rng.normal(effects, 2)
    fit = ll.fit(ll.Normal(mu="~ C(plot)"), y, covariates=rows)
    ends = ll.interval(fit, var_names="sigma", method="adjusted")["sigma"].values
    ratios = within_squares(y) / 120 / ends**2
    assert_allclose(np.sqrt(120 * (ratios - 1 - np.log(ratios))), 1.96, atol=0.2)


@pytest.mark.parametrize("levels", [25, 110])
def test_a_gamma_shape_follows_its_conditional_likelihood(rng, levels):
    # Given its total, the rows of a level are Dirichlet, whatever its mean.
    rows, effects = plots(rng, levels)
    y = rng.gamma(3, np.exp(effects))
    shares = y.reshape(-1, 3) / y.reshape(-1, 3).sum(axis=1, keepdims=True)

    def loss(alpha):
        constant = special.gammaln(3 * alpha) - 3 * special.gammaln(alpha)
        return -levels * constant - (alpha - 1) * np.log(shares).sum()

    least = optimize.minimize_scalar(loss, bounds=(0.1, 30), method="bounded").fun
    fit = ll.fit(ll.Gamma(mu="~ C(plot)"), y, covariates=rows)
    ends = ll.interval(fit, var_names="alpha")["alpha"].values
    assert_allclose([np.sqrt(2 * (loss(end) - least)) for end in ends], 1.96, atol=0.25)
    assert_allclose(ll.lr_test(fit, {"alpha": ends[0]}).p_value, 0.05, rtol=1e-2)


@pytest.mark.slow
def test_a_slope_that_many_separated_strata_bias_has_no_interval(rng):
    rows, effects = plots(rng, 100, size=2)
    rows["x"] = np.tile([0.0, 1.0], 100)
    y = rng.binomial(1, special.expit(effects + 2 * rows["x"] - 1))
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(ll.Bernoulli(p="~ x + C(plot)"), y, covariates=rows)
    with pytest.warns(ll.FitWarning, match="random effect"):
        assert ll.interval(fit, var_names="p_coef[x]").to_dataarray().isnull().all()


def test_few_rows_of_large_counts_give_nearly_symmetric_intervals(rng):
    rows = {"site": np.repeat(list("pqr"), 3), "year": list("uvw") * 3}
    k = np.full(9, 20_000)
    y = rng.binomial(k, 0.4)
    fit = ll.fit(ll.Binomial(k=k, p="~ site + year"), y, covariates=rows)
    default, wald = (ll.interval(fit, method=method)["p_coef"] for method in (None, "wald"))
    assert_allclose(default, wald, atol=0.02 * float(ll.standard_error(fit)["p_coef"].min()))


def test_a_band_has_the_ends_of_its_single_points(rng):
    # A long vector gets r* from fewer simulated rows.
    x = np.linspace(0, 1, 20)
    fit = ll.fit(ll.Gamma(mu="~ x"), rng.gamma(3, np.exp(x)), covariates={"x": x})
    few, many = (ll.predict(fit, {"x": x[:count]}) for count in (16, 17))
    gaps = ll.interval(many)["mean"].values[:16] - ll.interval(few)["mean"].values
    assert np.abs(gaps / ll.standard_error(few)["mean"].values[:, None]).max() < 0.05
