"""Errors, resampling, tests and reports of a balanced random-intercept model of simulated data."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll

SITES = [f"${name}" for name in "abcdefghijkl"]
GROUP = np.random.default_rng(0).permutation(np.repeat(np.arange(12), 4))
Y = np.random.default_rng(1).normal(np.random.default_rng(2).normal(5, 2, 12)[GROUP])
MEANS = np.bincount(GROUP, Y) / 4
WITHIN = np.sum((Y - MEANS[GROUP]) ** 2) / 36


def fit_model(**options):
    with pm.Model(coords={"site": SITES}):
        tau = pm.HalfFlat("tau")
        u = pm.Deterministic("u", tau * pm.Normal("z", dims="site"), dims="site")
        mean = pm.Flat("mu")
        pm.Normal("y", mean + u[GROUP], pm.HalfFlat("sigma"), observed=Y)
        return ll.fit(**options)


@pytest.fixture(scope="module")
def fit():
    return fit_model()


def test_counts_and_errors(fit):
    assert (fit.latent, fit.n_obs, fit.n_parameters) == (["z"], 48, 3)
    assert_allclose(fit.bic, 3 * np.log(48) - 2 * fit.log_likelihood)
    for method in ("observed", "sandwich"):
        assert_allclose(ll.standard_error(fit, method=method)["mu"], MEANS.std() / np.sqrt(12))
    pairs = np.sum((MEANS - MEANS.mean()).reshape(6, 2), axis=1)
    clustered = ll.standard_error(fit, method="sandwich", clusters=GROUP // 2)["mu"]
    assert_allclose(clustered, np.linalg.norm(pairs) / 12)
    with pytest.raises(ll.ModelError, match="divides a group"):
        ll.standard_error(fit, clusters=np.arange(48) % 5)


def test_profile_and_intraclass_correlation(fit):
    half = MEANS.std() * np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / 12))
    limits = ll.interval(fit, method="profile", var_names="mu")["mu"]
    assert_allclose(limits, MEANS.mean() + np.array([-half, half]), rtol=1e-5)
    between = MEANS.var() - WITHIN / 4
    icc = ll.derive(fit, icc=lambda tau, sigma: tau**2 / (tau**2 + sigma**2)).estimate["icc"]
    assert_allclose(icc, between / (between + WITHIN), rtol=1e-6)


def test_groups_are_the_units_of_resampling(fit):
    left_out = ll.jackknife(fit).replicates["mu"]
    assert_allclose(left_out, (MEANS.sum() - MEANS) / 11, atol=1e-4)
    for method in ("nonparametric", "parametric"):
        error = ll.standard_error(ll.bootstrap(fit, method=method, draws=400, random_seed=0))["mu"]
        assert abs(error - MEANS.std() / np.sqrt(12)) < 4 * error.attrs["mc_error"][0]
    with pytest.raises(ll.ModelError, match="would ignore the latent"):
        ll.bootstrap(fit, method="residual")


def test_variance_against_zero_and_comparison(fit):
    pooled = ll.fit(ll.Normal(), Y)
    statistic = 48 * np.log(Y.var()) - 36 * np.log(WITHIN) - 12 * np.log(4 * MEANS.var())
    for null in (pooled, {"tau": 0}):
        test = ll.lr_test(fit, null)
        assert_allclose(test.statistic, statistic, rtol=1e-6)
        assert_allclose(test.p_value, stats.chi2.sf(statistic, 1) / 2, rtol=1e-4)
    assert ll.compare({"pooled": pooled, "sites": fit}).index[0] == "sites"


def test_latent_values_residuals_plots_and_the_tree(fit, tmp_path):
    shrinkage = 1 - WITHIN / 4 / MEANS.var()
    modes = shrinkage * (MEANS - MEANS.mean())
    found = ll.latent_values(fit, var_names="u")["u"]
    assert_allclose(found.sel(statistic="mode"), modes, atol=1e-6)
    assert_allclose(found.sel(statistic="sd"), np.sqrt(shrinkage * WITHIN / 4), rtol=1e-6)
    expected = (Y - Y.mean() - modes[GROUP]) / np.sqrt(WITHIN)
    assert_allclose(ll.residuals(fit)["y"], expected, atol=1e-5)
    assert len(ll.plot_fit(fit, draws=20)) == 4
    ll.to_datatree(fit, methods="wald").to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert_allclose(tree["log_likelihood"]["groups"].sum(), fit.log_likelihood)
        [panel] = ll.plot_latent(tree)
    assert panel.get_yticklabels()[0].get_text() == f"\\{SITES[np.argmin(MEANS)]}"


@pytest.mark.slow
def test_study_draws_the_effects_afresh(fit):
    study = ll.monte_carlo(fit, draws=200, random_seed=0).statistics.sel(estimator="mle.mu")
    assert abs(study["variance"] - MEANS.var() / 12) < 4 * study["variance_mc_error"]


@pytest.mark.slow
def test_reml(fit):
    restricted = fit_model(reml=True)
    assert_allclose(restricted.estimate["tau"] ** 2, MEANS.var(ddof=1) - WITHIN / 4, rtol=1e-6)
    assert_allclose(ll.standard_error(restricted)["mu"], stats.sem(MEANS), rtol=1e-6)
    with pm.Model():
        pm.Normal("y", pm.Flat("mean"), pm.HalfFlat("s"), observed=Y)
        pooled = ll.fit(reml=True)
    assert ll.compare({"pooled": pooled, "sites": restricted}).index[0] == "sites"
    with pytest.raises(ll.ModelError, match="reml=False"):
        ll.lr_test(restricted, {"mu": 0})
    with pytest.raises(ll.ModelError, match="reml=False"):
        ll.compare([restricted, fit])
    with pm.Model(), pytest.raises(ll.ModelError, match="reml=False"):
        pm.Normal("y", pm.Flat("slope") * np.arange(48), pm.HalfFlat("s"), observed=Y)
        ll.compare([restricted, ll.fit(reml=True)])
