"""Monte Carlo studies against known answers, within four Monte Carlo errors."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll
from likelihoodlab import estimators as est


def agrees(study, estimator, name, expected, slack=0.0):
    row = study.statistics.sel(estimator=estimator).isel(n=-1)
    return abs(row[name] - expected) < 4 * row[f"{name}_mc_error"] + slack * abs(expected)


def test_variance_estimators():
    divisors = {f"n - {ddof}": est.Variance(ddof=ddof) for ddof in (1, 0, -1)}
    study = ll.monte_carlo(ll.Normal(5, 2), n=10, estimators=divisors, draws=50_000, random_seed=0)
    assert agrees(study, "n - 1", "bias", 0)
    assert agrees(study, "n - 0", "bias", -4 / 10)
    assert agrees(study, "n - 1", "mse", 2 * 16 / 9)
    assert agrees(study, "n - 0", "mse", 19 * 16 / 100)
    assert study.statistics["mse"].idxmin("estimator") == "n - -1"
    assert_allclose(study.statistics["cramer_rao"], 2 * 16 / 10, rtol=1e-4)


def test_robust_estimators_on_normal_data():
    estimators = [
        est.Mean(),
        est.Median(),
        est.TrimmedMean(each_end=0.05),
        est.IQR(),
        est.TrimmedVariance(each_end=0.05),
    ]
    study = ll.monte_carlo(
        ll.Normal(0, 1), n=[100, 1000], estimators=estimators, draws=4000, random_seed=0
    )
    assert agrees(study, "mean", "efficiency", 1)
    assert agrees(study, "median", "variance", np.pi / 2000)
    assert agrees(study, "median", "relative_efficiency", 2 / np.pi)
    assert agrees(study, "trimmed_mean", "relative_efficiency", 1 / 1.03)
    means = study.samples["estimate"].sel(n=1000).mean("draw")
    assert_allclose(means.sel(estimator=["iqr", "trimmed_variance"]), [1.349, 1], rtol=0.005)
    assert_allclose(study.statistics["mse_decay"], -1, atol=0.06)


def test_mean_of_cauchy_data_has_no_variance():
    estimators = {"median": est.Median(), "mean": est.Mean(), "own": lambda y: y.sum() / len(y)}
    study = ll.monte_carlo(ll.Cauchy(0, 1), n=1001, estimators=estimators, random_seed=0)
    assert agrees(study, "median", "variance", np.pi**2 / 4004)
    assert np.isinf(study.statistics["variance"][1:]).all()
    assert np.isnan(study.statistics["bias"][1:]).all()
    assert "No finite variance: mean and own" in repr(study)


def test_ecdf_covariance_by_simulation():
    points = est.PlugIn(lambda F: F.cdf([-0.5, 1.0]))
    study = ll.monte_carlo(ll.Normal(0, 1), n=20, estimators=points, draws=10_000, random_seed=0)
    expected = stats.norm.cdf(-0.5) * stats.norm.sf(1) / 20
    assert_allclose(np.cov(study.samples["estimate"][:, 0])[0, 1], expected, rtol=0.15)


def test_exponential_rate_shows_its_bias():
    study = ll.monte_carlo(ll.Exponential(3), n=10, draws=20_000, random_seed=0)
    assert agrees(study, "mle.lam", "bias", 3 / 9)
    assert study.statuses["count"].sel(status="ok") == 20_000


def test_coverage_at_ten_rows():
    methods = ["exact", "wald", "profile"]
    study = ll.monte_carlo(ll.Normal(0, 1), n=10, intervals=methods, draws=4000, random_seed=0)
    found = study.coverage.sel(estimator="mle.mu", n=10)
    t = [stats.t.ppf(0.975, 9), 1.96 * np.sqrt(0.9), 3 * np.sqrt(np.expm1(0.3841))]
    assert np.all(
        np.abs(found["coverage"] - (1 - 2 * stats.t.sf(t, 9))) < 4 * found["coverage_mc_error"]
    )
    sigma = study.coverage.sel(estimator="mle.sigma", interval="wald", n=10)
    assert sigma["truth_below"] < 0.002 + stats.chi2.sf(10 / (1 - 1.96 / np.sqrt(20)) ** 2, 9)
    assert abs(sigma["truth_above"] - stats.chi2.cdf(10 / (1 + 1.96 / np.sqrt(20)) ** 2, 9)) < 0.025


@pytest.mark.slow
def test_contaminated_mixture_and_a_wrong_model():
    truth = ll.Mixture([ll.Normal(0, 1), ll.Normal(0, 10)], w=[0.9, 0.1])
    study = ll.monte_carlo(
        truth, n=30, estimators=[est.Mean(), ll.Normal()], draws=10_000, random_seed=0
    )
    assert agrees(study, "mean", "variance", 10.9 / 30)
    assert_allclose(
        study.statistics["truth"].sel(estimator="Normal.sigma"), np.sqrt(10.9), rtol=0.01
    )


def test_pymc_model_with_true_values():
    t, errors = np.linspace(0.2, 1, 9), np.linspace(0.01, 0.05, 9)
    with pm.Model() as model:
        pm.Normal("x", pm.Flat("g") * t**2 / 2, errors, observed=np.zeros(9))
    study = ll.monte_carlo(model, true_values={"g": 9.81}, draws=1000, random_seed=0)
    bound = 4 / np.sum(t**4 / errors**2)
    assert_allclose(study.statistics["cramer_rao"], bound, rtol=1e-6)
    assert agrees(study, "mle.g", "variance", bound)
    with pytest.raises(ll.ModelError, match="fix its size"):
        ll.monte_carlo(model, n=20, true_values={"g": 9.81})


def test_fit_as_the_truth_keeps_its_derived_quantities(gamma_fit):
    fit = ll.derive(gamma_fit, mean=lambda alpha, beta: alpha / beta)
    study = ll.monte_carlo(fit, n=25, random_seed=0)
    assert agrees(study, "mle.mean", "variance", fit.distribution.variance() / 25)


@pytest.mark.parametrize(
    "model",
    [ll.Uniform(0, 1), ll.Uniform(0, width=1), ll.Binomial(9, 0.5), ll.Poisson(0)],
    ids=repr,
)
def test_cramer_rao_refuses_what_is_not_regular(model):
    with pytest.raises(ll.ModelError, match="does not hold"):
        ll.cramer_rao(model, n=10)


@pytest.mark.slow
def test_which_estimators_have_a_variance_follows_from_the_tails():
    def variances(truth, n, estimators):
        study = ll.monte_carlo(truth, n=n, estimators=estimators, draws=200, random_seed=0)
        return np.isfinite(study.statistics["variance"]).values.ravel().tolist()

    # The r-th largest of Cauchy data has a variance from r = 3 on.
    trimmed = {f"{k} cut": est.TrimmedMean(each_end=k / 21) for k in (0, 1, 2)}
    assert variances(ll.Cauchy(0, 1), 21, trimmed) == [False, False, True]
    assert variances(ll.StudentT(3, 0, 1), 21, [np.mean, np.var]) == [True, False]
    assert variances(ll.LogNormal(0, 3), 10, np.mean) == [True]


def test_wrong_model_is_judged_against_its_pseudo_true_value():
    for truth, estimator, expected in [
        (ll.StudentT(3, 0, 1), ll.Normal(mu=0), np.sqrt(3)),
        (ll.Cauchy(0, 1), ll.Normal(mu=0), np.nan),
        (ll.Normal(1e-9, 1e-9), ll.Normal(mu=5e-9), np.sqrt(17) * 1e-9),
        (ll.Gamma(3, 2), est.Moments(ll.Gamma(alpha=1)), 2 / 3),
    ]:
        study = ll.monte_carlo(truth, n=20, estimators=estimator, draws=20, random_seed=0)
        assert_allclose(study.statistics["truth"].item(), expected, rtol=1e-3)


@pytest.mark.slow
def test_bound_for_separate_components_and_none_for_infinite_information():
    bound = ll.cramer_rao(ll.Mixture([ll.Normal(0, 1), ll.Normal(25, 1)], w=[0.3, 0.7]), n=100)
    assert_allclose([bound["mu_0"], bound["mu_1"], bound["w"][0]], [1 / 30, 1 / 70, 0.0021])
    with pytest.raises(ll.ModelError, match="information is infinite"):
        ll.cramer_rao(ll.GEV(0, 1, -0.6), n=100)
    assert ll.cramer_rao(ll.GEV(0, 1, -0.3), n=100)["xi"] > 0
