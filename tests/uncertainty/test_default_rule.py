"""Tables, intervals and tests follow one rule, which looks at each quantity by itself."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll
from likelihoodlab.effort import counting
from likelihoodlab.report import coefficients


def test_tests_far_from_the_estimate_do_not_overflow(rng):
    frame = pd.DataFrame({"year": 2020.0 + np.arange(150) % 5})
    frame["y"] = rng.poisson(np.exp(0.3 * (frame["year"] - 2018)))
    fit = ll.fit(ll.Poisson(mu="~ year"), frame["y"], covariates=frame)
    full = smf.glm("y ~ year", frame, family=sm.families.Poisson()).fit()
    for label, formula in (("Intercept", "y ~ 0 + year"), ("year", "y ~ 1")):
        smaller = smf.glm(formula, frame, family=sm.families.Poisson()).fit()
        found = ll.lr_test(fit, {f"mu_coef[{label}]": 0}).statistic
        assert_allclose(found, smaller.deviance - full.deviance, rtol=1e-6)


def test_a_location_far_above_zero_keeps_its_row(table):
    found = ll.coefficient_table(ll.fit(ll.GEV(), table("portpirie").iloc[:, -1]))
    assert found.loc["mu", "p_value"] < 1e-10
    # Coles (2001), section 3.4.1, gives a shape of -0.050 with an error of 0.098.
    assert 0.5 < found.loc["xi", "p_value"] < 0.75


def test_a_component_is_not_tested_as_its_neighbour(rng):
    fit = ll.fit(ll.Mixture([ll.Normal()] * 2), rng.normal(np.repeat([0, 5], 80)))
    assert ll.lr_test(fit, {"mu_1": 0}).p_value < 1e-10
    # The upper mean can reach the middle one's value only by changing places with it.
    three = ll.fit(ll.Mixture([ll.Normal(sigma=1)] * 3), rng.normal(np.repeat([0, 6, 12], 50)))
    test = ll.lr_test(three, {"mu_2": float(three.estimate["mu_1"])})
    assert test.p_value < 1e-10 and "upper bound" in test.note


def test_a_test_that_fails_leaves_the_rest_of_the_table(logistic, monkeypatch):
    def failing(fit, label, *rest, original=coefficients.p_value_beside):
        if label == "beta[age]":
            raise ValueError("It went wrong.")
        return original(fit, label, *rest)

    monkeypatch.setattr(coefficients, "p_value_beside", failing)
    monkeypatch.setattr(coefficients, "p_values_at_once", lambda *_: np.nan)
    found = ll.coefficient_table(logistic[0], var_names="beta", method="rstar")
    assert found["p_value"].isna().tolist() == [False, True, False]
    assert "beta[age]: no p-value. It went wrong." in found.attrs["notes"]


def test_a_simulated_p_value_has_a_tail():
    """With this edge, twice the log-likelihood ratio is chi-squared with two degrees of freedom."""
    y = np.linspace(0.1, 1, 10)
    with pm.Model(), pytest.warns(ll.FitWarning, match="edge"):
        pm.Uniform("y", 0, pm.HalfFlat("end"), observed=y)
        fit = ll.fit()
    test = ll.lr_test(fit, {"end": 4.0})
    assert test.method == "bootstrap" and "gamma" in test.note
    assert_allclose(np.log(test.p_value), 10 * np.log(1 / 4), rtol=0.25)


def test_an_invalid_chi_squared_is_no_fallback():
    with pm.Model(), pytest.warns(ll.FitWarning, match="edge"):
        end = pm.HalfFlat("end")
        pm.Potential("y", pm.logp(pm.Uniform.dist(0, end), np.linspace(0.1, 1, 10)))
        fit = ll.fit()
    with pytest.warns(ll.FitWarning, match="no p-value"):
        assert np.isnan(ll.lr_test(fit, {"end": 1.2}).p_value)


@pytest.mark.parametrize("many", [300, pytest.param(110_000, marks=pytest.mark.slow)])
def test_a_few_rows_beside_many_get_the_interval_of_those_few(many, rng):
    level, y = np.repeat(["a", "b"], [many, 5]), rng.normal(size=many + 5)
    fit = ll.fit(ll.Normal(mu="~ 0 + g", sigma="~ 0 + g"), y, covariates={"g": level})
    found, own = ll.coefficient_table(fit, var_names="mu_coef"), stats.ttest_1samp(y[many:], 0)
    assert found["method"].tolist() == ["profile", "rstar"]
    ends = found.iloc[1][["lower", "upper"]].astype(float)
    assert_allclose(ends, own.confidence_interval(), atol=0.04 * np.ptp(ends))
    assert_allclose(found["p_value"].iloc[1], own.pvalue, rtol=0.1)


def test_a_few_events_beside_many_are_a_small_sample(rng):
    level, y = np.repeat(["a", "b"], 300), np.r_[rng.random(300) < 0.5, np.arange(300) < 3]
    fit = ll.fit(ll.Bernoulli(p="~ 0 + g"), y, covariates={"g": level})
    assert ll.coefficient_table(fit)["method"].tolist() == ["profile", "rstar"]


def test_equal_weights_give_a_small_level_its_own_t_interval(rng):
    level, y = np.repeat(["a", "b", "c"], [200, 4, 1]), rng.normal(size=205)
    fit = ll.fit(ll.Normal(mu="~ 0 + g", sigma=1), y, covariates={"g": level}, weights=np.ones(205))
    found, own = ll.coefficient_table(fit), stats.ttest_1samp(y[200:204], 0)
    expected = [*own.confidence_interval(), own.pvalue]
    assert_allclose(found.iloc[1][["lower", "upper", "p_value"]].astype(float), expected, rtol=1e-5)
    assert found.iloc[2][["se", "lower", "p_value"]].isna().all()
    assert "fitted exactly" in found.attrs["notes"][0]
    assert_allclose(ll.wald_test(fit, {"mu_coef[g[b]]": 0}).p_value, own.pvalue, rtol=1e-5)


@pytest.mark.slow
def test_reml_has_the_t_and_f_tests_of_a_balanced_design(rng):
    """Between groups those are the tests on the groups' means."""
    group, arm = np.repeat(np.arange(9), 4), np.arange(9) % 3
    y = rng.normal(0, 2, 9)[group] + rng.normal(size=36)
    with pm.Model():
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=9)
        mu = pm.Flat("a") + np.eye(3)[arm[group], 1:] @ pm.Flat("b", shape=2) + u[group]
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)
        fit = ll.fit(reml=True)
    peer = sm.OLS(y.reshape(9, 4).mean(axis=1), np.c_[np.ones(9), np.eye(3)[arm, 1:]]).fit()
    found = ll.coefficient_table(fit, var_names=["a", "b", "tau"])
    expected = np.c_[peer.bse, peer.conf_int(), peer.pvalues]
    assert_allclose(found[["se", "lower", "upper", "p_value"]][:3], expected, rtol=1e-4)
    assert_allclose(ll.interval(fit, var_names="b")["b"], peer.conf_int()[1:], rtol=1e-4)
    assert_allclose(ll.wald_test(fit, {"b": 0}).p_value, peer.f_pvalue, rtol=1e-4)
    assert found.loc["tau", "lower"] >= 0


def test_a_fit_keeps_its_default_intervals(rng):
    fit = ll.fit(ll.Weibull(), rng.weibull(2, 20))
    whole = ll.interval(fit)
    with counting() as work:
        assert ll.interval(fit, var_names="beta")["beta"].equals(whole["beta"])
    assert not work["effort"]
    # Two quantities of one name are still two quantities.
    ratio, product = (
        ll.interval(ll.derive(fit, f=function), var_names="f")["f"]
        for function in (lambda alpha, beta: alpha / beta, lambda alpha, beta: 9 * alpha * beta)
    )
    assert ratio[1] < product[0]
