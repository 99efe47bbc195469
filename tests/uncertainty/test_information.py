import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import likelihoodlab as ll


def test_every_covariance_matches_statsmodels(logistic):
    fit, design, y = logistic
    model, clusters = sm.Logit(y, design), np.arange(300) // 7
    peer = model.fit(disp=0, tol=1e-12)
    scores = model.score_obs(peer.params)
    options = {"groups": clusters, "use_correction": False}
    for ours, expected in [
        ({"method": "observed"}, peer.cov_params()),
        ({"method": "expected"}, peer.cov_params()),
        ({"method": "opg"}, np.linalg.inv(scores.T @ scores)),
        ({"method": "sandwich"}, model.fit(disp=0, cov_type="HC0").cov_params()),
        (
            {"method": "sandwich", "clusters": clusters},
            model.fit(disp=0, cov_type="cluster", cov_kwds=options).cov_params(),
        ),
    ]:
        assert_allclose(ll.covariance(fit, var_names="beta", **ours), expected, rtol=1e-6)
    assert_allclose(ll.interval(fit, method="wald")["beta"], peer.conf_int(), rtol=1e-6)
    assert_allclose(ll.score(fit), scores, atol=1e-8)


def test_deterministics_get_delta_method_errors(logistic):
    fit, design, y = logistic
    peer = sm.GLM(y, design, sm.families.Binomial()).fit()
    errors = ll.standard_error(fit, var_names=["odds_ratio", "p", "beta[age]"])
    assert_allclose(errors["odds_ratio"], np.exp(peer.params[2]) * peer.bse[2], rtol=1e-5)
    assert_allclose(errors["p"], peer.get_prediction().se_mean, rtol=1e-5)
    assert_allclose(errors["beta[age]"], peer.bse[1], rtol=1e-5)
    assert errors["p"].dims == ("patient",)


def test_expected_information_by_quadrature(line, rng):
    fit, design, _ = line
    sigma = fit.estimate["sigma"].item()
    errors = ll.standard_error(fit, method="expected")
    assert_allclose(
        errors["beta"], sigma * np.sqrt(np.diag(np.linalg.inv(design.T @ design))), rtol=1e-6
    )
    assert_allclose(errors["sigma"], sigma / np.sqrt(40), rtol=1e-6)
    cauchy = ll.fit(ll.Cauchy(), rng.standard_cauchy(50))
    expected = cauchy.estimate["beta"].item() * np.sqrt(2 / 50)
    assert_allclose(
        ll.standard_error(cauchy, method="expected").to_dataarray(), expected, rtol=1e-6
    )


def test_expected_information_by_simulation(rng):
    y = rng.exponential(2, 60).clip(max=3)
    with pm.Model():
        pm.Censored("y", pm.Exponential.dist(pm.HalfFlat("lam")), lower=None, upper=3, observed=y)
        fit = ll.fit()
    lam = fit.estimate["lam"].item()
    expected = lam / np.sqrt(60 * -np.expm1(-3 * lam))
    assert_allclose(ll.standard_error(fit, method="expected")["lam"], expected, rtol=0.01)


def test_kink_takes_the_expected_information_without_a_warning(rng):
    fit = ll.fit(ll.Laplace(), rng.laplace(size=30))
    errors = ll.standard_error(fit)
    assert (fit.status, errors.attrs["method"]) == ("non_unique", "expected")
    assert_allclose(errors.to_dataarray(), fit.estimate["b"].item() / np.sqrt(30), rtol=1e-3)
    with pytest.warns(ll.FitWarning, match="corner"):
        assert np.isnan(ll.standard_error(fit, method="observed")["mu"])


def test_integer_parameter_leaves_no_wald_error():
    with pytest.warns(ll.FitWarning, match="whole-number"):
        errors = ll.standard_error(ll.fit(ll.Binomial(), [16, 18, 22, 25, 27]))
    assert errors.to_dataarray().isnull().all()
    assert "whole-number" in errors.attrs["note"]


def test_unconstrained_wald_interval_stays_in_range():
    fit = ll.fit(ll.Bernoulli(), [1] + [0] * 11)
    expected = special.expit(np.log(1 / 11) + stats.norm.ppf([0.025, 0.975]) * np.sqrt(12 / 11))
    assert_allclose(ll.interval(fit, scale="unconstrained")["p"], expected)


def test_information_away_from_the_estimate(gamma_fit, servings):
    at, n = {"alpha": 2.0, "beta": 0.1}, len(servings)
    expected = n * np.array([[special.polygamma(1, 2), -10], [-10, 200]])
    for method in ("observed", "expected"):
        assert_allclose(ll.information(gamma_fit, at=at, method=method), expected, rtol=1e-7)
    assert_allclose(ll.score(gamma_fit, at=at).sel(parameter="beta"), 20 - servings, atol=1e-10)


def test_simplex_has_errors_for_every_entry_and_one_score_fewer():
    counts = np.array([10, 30, 60])
    with pm.Model():
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=np.repeat(range(3), counts))
        fit = ll.fit()
    p = counts / 100
    assert_allclose(ll.covariance(fit), (np.diag(p) - np.outer(p, p)) / 100, rtol=1e-7)
    assert_allclose(ll.information(fit), 100 * (np.diag(1 / p[:2]) + 1 / p[2]))
