"""Forecasts, Gaussian processes at new inputs, and new data. All data are simulated."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import likelihoodlab as ll
from likelihoodlab.likelihood.linear.objective import LinearObjective

VAGUE = {"mu": 0, "sigma": 10}


def conditional(covariance, y):
    n = len(y)
    gain = np.linalg.solve(covariance[:n, :n], covariance[:n, n:]).T
    return gain @ y, np.sqrt(np.diag(covariance[n:, n:] - gain @ covariance[:n, n:]))


def assert_a_little_wider(limits, mean, sd):
    """With many rows, the errors of the estimates add little to the interval that ignores them."""
    lower, upper = limits.values.T
    assert_allclose((upper - lower) / (2 * 1.96 * sd), 1.05, atol=0.08)
    assert_allclose((upper + lower - 2 * mean) / (2 * sd), 0, atol=0.15)


def test_a_short_random_walk_gets_the_t_interval_of_its_steps():
    y = np.random.default_rng(0).normal(0.3, 1, 16).cumsum()
    with pm.Model():
        first = pm.Normal.dist(**VAGUE)
        pm.GaussianRandomWalk("y", pm.Flat("mu"), pm.HalfFlat("sigma"), init_dist=first, observed=y)
        found = ll.forecast(ll.fit(), steps=4)
    steps, ahead = np.diff(y), np.arange(1, 5)
    assert_allclose(found["mean"], y[-1] + ahead * steps.mean())
    # A weight that is flat in sigma costs one more degree of freedom than Student's interval has.
    error = np.sqrt(steps.var() * 15 / 13 * (ahead + ahead**2 / 15))
    assert_allclose(np.diff(found["observation"])[:, 0], 2 * stats.t.isf(0.025, 13) * error, 0.05)


def test_a_panel_of_autoregressions_keeps_its_labels():
    y = 2 + signal.lfilter([1], [1, -0.5, 0.2], np.random.default_rng(1).normal(size=(2, 200)))
    with pm.Model(coords={"lake": ["a", "b"], "day": range(200)}):
        rho, first = pm.Flat("rho", shape=3), pm.Normal.dist(**VAGUE, shape=(2, 2))
        pm.AR(
            "y",
            rho,
            pm.HalfFlat("sigma"),
            constant=True,
            init_dist=first,
            observed=y,
            dims=("lake", "day"),
        )
        fit = ll.fit()
    rho, found = fit.estimate["rho"].values, ll.forecast(fit, steps=2)
    following = rho[0] + rho[1] * y[:, -1] + rho[2] * y[:, -2]
    assert_allclose(found["mean"].sel(step=2), rho[0] + rho[1] * following + rho[2] * y[:, -1])
    assert_a_little_wider(found["observation"].sel(step=1), following, fit.estimate["sigma"].item())
    assert list(found["lake"]) == ["a", "b"]


@pytest.mark.slow
def test_a_garch_forecast_has_the_variance_of_its_recursion():
    rng, y, variance = np.random.default_rng(2), np.zeros(600), 1.0
    for t in range(1, 600):
        variance = 0.2 + 0.3 * y[t - 1] ** 2 + 0.5 * variance
        y[t] = rng.normal(0, np.sqrt(variance))
    with pm.Model():
        pm.GARCH11("y", pm.HalfFlat("omega"), 0.3, 0.5, 1.0, observed=y)
        fit = ll.fit()
    variance = 1.0
    for value in y:
        variance = fit.estimate["omega"].item() + 0.3 * value**2 + 0.5 * variance
    assert_a_little_wider(ll.forecast(fit)["observation"], 0, np.sqrt(variance))


def test_a_latent_level_with_a_covariate_is_conditioned_on_the_data():
    rng = np.random.default_rng(3)
    x = rng.normal(size=203)
    y = rng.normal(rng.normal(0, 0.5, 200).cumsum() + 2 * x[:200])
    with pm.Model(coords={"year": range(1800, 2000)}):
        first = pm.Normal.dist(**VAGUE)
        level = pm.GaussianRandomWalk("level", 0, pm.HalfFlat("step"), init_dist=first, dims="year")
        mean = level + pm.Flat("b") * pm.Data("x", x[:200], dims="year")
        pm.Normal("y", mean, pm.HalfFlat("noise"), observed=y, dims="year")
        fit = ll.fit()
    step, b, noise = (fit.estimate[name].item() for name in ("step", "b", "noise"))
    walk = 100 + step**2 * np.minimum.outer(range(203), range(203))
    mean, sd = conditional(walk + noise**2 * np.eye(203), y - b * x[:200])
    found = ll.forecast(fit, {"x": x[200:]}, steps=3)
    assert_allclose(found["mean"], mean + b * x[200:], atol=1e-6)
    assert_a_little_wider(found["observation"], mean + b * x[200:], sd)
    with pytest.raises(ll.DataError, match="no column 'x'"):
        ll.forecast(fit, steps=3)
    above, _, below, _ = ll.plot_fit(fit, draws=19)
    assert (above.get_xlabel(), below.get_ylabel()) == ("year", "pull (quantile residual)")


@pytest.mark.parametrize("is_latent", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_gaussian_process_is_conditioned_on_the_fitted_rows(is_latent):
    rng = np.random.default_rng(4)
    x, new = np.linspace(0, 10, 60), np.array([2.5, 7.1, 10.5])
    y = rng.normal(np.sin(x), 0.3)
    with pm.Model():
        kernel, inputs = (
            pm.HalfFlat("eta") ** 2 * pm.gp.cov.ExpQuad(1, 1.5),
            pm.Data("x", x[:, None]),
        )
        if is_latent:
            pm.Normal("y", pm.gp.Latent(cov_func=kernel).prior("f", inputs), 0.3, observed=y)
        else:
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", inputs, y, 0.3)
        fit = ll.fit()
    gaps = np.subtract.outer(*[np.r_[x, new]] * 2) / 1.5
    smooth = fit.estimate["eta"].item() ** 2 * np.exp(-(gaps**2) / 2)
    mean, sd = conditional(smooth + 0.09 * np.eye(63), y)
    found = ll.predict(fit, {"x": new[:, None]})
    assert_allclose(found.estimate["mean"], mean, atol=1e-4)
    assert_allclose(ll.standard_error(found)["mean"], np.sqrt(sd**2 - 0.09), rtol=0.06)
    assert_a_little_wider(ll.prediction_interval(fit, {"x": new[:, None]})["observation"], mean, sd)


def test_a_model_with_no_series_is_refused():
    with pytest.raises(ll.ModelError, match="prediction_interval"):
        ll.forecast(ll.fit(ll.Normal(), [1.0, 2.0, 4.0]))


def test_new_data_have_the_users_labels_and_the_fitted_mean():
    frame = pd.DataFrame({"g": list("aabbb"), "n": [1, 3, 5, np.nan, 9]}, list("vwxyz"))
    fit = ll.fit(ll.Poisson(mu="n ~ g"), frame, nan_policy="omit")
    drawn = ll.simulate(fit, draws=4000, random_seed=0)["n"].mean("draw").to_series().dropna()
    assert_allclose(drawn[list("vwxz")], [2, 2, 7, 7], atol=0.15)
    table = ll.simulate(
        ll.fit(ll.Poisson(), [0, 1, 2], counts=[50, 30, 20]), draws=99, random_seed=0
    )
    assert table["y"].shape == (99, 100) and abs(table["y"].mean() - 0.7) < 0.04


def test_a_model_with_no_cdf_is_simulated_and_plotted_by_ranks():
    y = np.random.default_rng(5).multinomial(30, [0.5, 0.3, 0.2], 20)
    with pm.Model(coords={"plot": range(20), "tree": ["elm", "fir", "oak"]}):
        p = pm.Dirichlet("p", np.ones(3), dims="tree")
        pm.Multinomial("y", 30, p, observed=y, dims=("plot", "tree"))
        fit = ll.fit()
    drawn = ll.simulate(fit, draws=500, random_seed=0)["y"]
    assert_allclose(drawn.mean(["draw", "plot"]).sel(tree="oak"), y[:, 2].mean(), atol=0.1)
    assert "simulated ranks" in ll.plot_fit(fit)[2].get_title()


def test_a_row_bootstrap_simulates_a_calibration_term():
    y = np.random.default_rng(6).normal(5, 1, 100)
    with pm.Model():
        offset = pm.Flat("offset")
        pm.Normal("y", pm.Flat("mu") + offset, 1, observed=y)
        pm.Normal("calibration", offset, 0.2, observed=0.1)
        boot = ll.bootstrap(ll.fit(), random_seed=0)
    errors = ll.coefficient_table(boot)["se"]
    assert_allclose(errors[["offset", "mu"]], [0.2, np.sqrt(0.04 + y.var() / 100)], rtol=0.06)


def walk(length, drift=0.0):
    first = pm.Normal.dist(0, 5)
    return pm.GaussianRandomWalk("v", drift, pm.HalfFlat("step"), init_dist=first, shape=length)


def test_a_latent_walk_with_a_drift_needs_no_second_route(rng):
    y = rng.normal(rng.normal(0.5, 1, 30).cumsum())
    with pm.Model():
        pm.Normal("y", walk(30, pm.Flat("drift")), 1.0, observed=y)
        fit = ll.fit()
    t, drift, step = np.arange(30), fit.estimate["drift"].item(), fit.estimate["step"].item()
    covariance = 25 + step**2 * np.minimum.outer(t, t) + np.eye(30)
    assert_allclose(fit.log_likelihood, stats.multivariate_normal.logpdf(y, drift * t, covariance))
    assert isinstance(fit.likelihood.objective, LinearObjective)


@pytest.mark.parametrize("mean", [pt.cumsum, lambda v: v[::-1], lambda v: v[np.arange(12) // 2]])
@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
def test_a_mean_that_is_not_its_own_entry_of_the_walk_has_no_forecast(mean, rng):
    with pm.Model():
        pm.Normal("y", mean(walk(12)), 1.0, observed=rng.normal(size=12).cumsum())
        fit = ll.fit(search="local")
    with pytest.raises(ll.ModelError, match="cannot be continued"):
        ll.forecast(fit)


def test_a_process_whose_inputs_are_scaled_by_each_other_is_refused(rng):
    x = np.linspace(0, 10, 20)
    with pm.Model():
        given, process = pm.Data("x", x), pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, 0.2))
        y = rng.normal(np.sin(x), 0.2)
        process.marginal_likelihood("y", (given / given.max())[:, None], y, pm.HalfFlat("noise"))
        fit = ll.fit()
    with pytest.raises(ll.ModelError, match="fixed numbers"):
        ll.predict(fit, {"x": [20.0]})
    kernel = np.exp(-((np.subtract.outer(x, x) / 2) ** 2) / 2)
    smoothed = kernel @ np.linalg.solve(kernel + fit.estimate["noise"].item() ** 2 * np.eye(20), y)
    assert_allclose(ll.predict(fit).estimate["mean"], smoothed, atol=1e-3)


@pytest.mark.parametrize("shape", [(5,), (2, 5)])
def test_a_car_field_is_simulated_with_the_covariance_of_its_density(shape, rng):
    neighbours = np.eye(5, k=1, dtype=int) + np.eye(5, k=-1, dtype=int)
    with pm.Model():
        y = rng.normal(size=shape) / 3
        pm.CAR("y", np.zeros(5), neighbours, 0.8, pm.HalfFlat("tau"), observed=y)
        fit = ll.fit()
    precision = fit.estimate["tau"].item() * (np.diag(neighbours.sum(axis=0)) - 0.8 * neighbours)
    draws = ll.simulate(fit, draws=4000, random_seed=1)["y"].values.reshape(-1, 5)
    assert_allclose(np.cov((draws @ np.linalg.cholesky(precision)).T), np.eye(5), atol=0.08)
