"""Predictions on simulated data, against statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import likelihoodlab as ll

X = np.linspace(0, 10, 24)
Y = np.random.default_rng(0).normal(1 + X / 2)
NEW = pd.DataFrame({"x": [2.0, 12.0]}, index=["near", "far"])
PEER = sm.OLS(Y, sm.add_constant(X)).fit()
GROUP = np.arange(24) % 6


def line(centre=lambda x: x):
    with pm.Model(coords={"row": range(24)}):
        x = pm.Data("x", X, dims="row")
        mu = pm.Deterministic("mu", pm.Flat("a") + pm.Flat("b") * centre(x), dims="row")
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=Y, dims="row")
        fit = ll.fit()
        pm.set_data({"x": -X})
    return fit


@pytest.fixture(scope="module", params=["formula", "PyMC"])
def fit(request):
    return (
        line() if request.param == "PyMC" else ll.fit(ll.Normal(mu="~ x"), Y, covariates={"x": X})
    )


def test_means_and_new_observations_of_a_line(fit):
    expected = PEER.get_prediction(sm.add_constant(NEW["x"].to_numpy()))
    found = ll.interval(ll.predict(fit, NEW))["mean"]
    assert found["x"].to_pandas().equals(NEW["x"])
    assert_allclose(found, expected.conf_int(), rtol=1e-6)
    assert_allclose(
        ll.prediction_interval(fit, NEW)["observation"], expected.conf_int(obs=True), rtol=1e-6
    )
    assert_allclose(ll.predict(fit, centre="mu").estimate["centre"], PEER.fittedvalues, rtol=1e-6)
    with pytest.raises(ll.DataError, match="no column 'x'"):
        ll.predict(fit, {"z": [1.0]})


def test_replicates_of_a_function_of_the_distribution(fit):
    boot = ll.bootstrap(fit, draws=50, random_seed=0)
    found = ll.predict(boot, NEW, top=lambda distribution: distribution.quantile(0.9), centre="mu")
    expected = found.replicates["centre"] + stats.norm.ppf(0.9) * boot.replicates["sigma"]
    assert_allclose(found.replicates["top"], expected)


def test_simultaneous_band_of_a_whole_line_is_scheffes():
    fit = ll.fit(ll.Normal(mu="~ x", sigma=1), Y, covariates={"x": X})
    found = ll.predict(fit, {"x": 5 + 3 * np.tan(np.linspace(-1.56, 1.56, 150))})
    band = ll.interval(found, method="wald", simultaneous=True)["mean"]
    multiple = (band[:, 1] - found.estimate["mean"]) / ll.standard_error(found)["mean"]
    assert_allclose(multiple, np.sqrt(stats.chi2.ppf(0.95, 2)), rtol=2e-3)


def test_calibrated_prediction_interval_recovers_an_exact_one():
    y = np.exp(Y[:8])
    found = ll.prediction_interval(ll.fit(ll.Exponential(), y), {"any": [0]}, draws=4000)
    assert_allclose(
        found["observation"][0], y.mean() * stats.f.ppf([0.025, 0.975], 2, 16), rtol=0.05
    )


def test_unseen_level_and_a_covariate_that_the_model_centres():
    fit = ll.fit(ll.Normal(mu="~ site"), Y, covariates={"site": ["a", "b"] * 12})
    with pytest.raises(ll.DataError, match="level 'c'"):
        ll.predict(fit, {"site": ["a", "c"]})
    for centre in (lambda x: x - x.mean(), lambda x: x + X):
        with pytest.raises(ll.ModelError, match="more than its own"):
            ll.predict(line(centre), {"x": X[::-1]})


def test_known_group_carries_the_uncertainty_of_its_effect():
    y = Y + 2 * np.sin(GROUP) - X / 2
    with pm.Model():
        u = pm.Normal("u", pm.Flat("mu"), 1.5, shape=6)
        pm.Normal("y", u[pm.Data("group", GROUP)], 1, observed=y)
        fit = ll.fit()
    found = ll.predict(
        fit,
        {"group": [0, 3]},
        value=lambda distribution: distribution.mean(),
        gap=lambda distribution: np.diff(distribution.mean())[0],
    )
    # Henderson's mixed-model equations give the predictions and their errors.
    design = np.column_stack([np.ones(24), np.eye(6)[GROUP]])
    inverse = np.linalg.inv(design.T @ design + np.diag([0] + [1.5**-2] * 6))
    rows = np.array([design[0], design[3], design[3] - design[0]])
    for result, expected in (
        (found.estimate, rows @ inverse @ design.T @ y),
        (ll.standard_error(found), np.sqrt(np.diag(rows @ inverse @ rows.T))),
    ):
        assert_allclose(np.append(result["value"], result["gap"]), expected, rtol=1e-5)
    assert "own group" in ll.interval(found)["value"].attrs["description"]
    with pytest.raises(ll.ModelError, match="own effects"):
        ll.interval(found, method="profile")
    with pytest.raises(ll.ModelError, match="own effects"):
        ll.jackknife(found)
    with pytest.raises(ll.ModelError, match="own effects"):
        ll.predict(ll.jackknife(fit), {"group": [0]})
    with pytest.raises(ll.DataError, match="level that the model lacks"):
        ll.predict(fit, {"group": [6]})


@pytest.mark.slow
def test_typical_and_average_groups(rng):
    group = np.repeat(np.arange(20), 8)
    x = rng.normal(size=160)
    y = rng.random(160) < special.expit(1 + x + rng.normal(0, 1.5, 20)[group])
    with pm.Model():
        u = pm.Normal("u", 0, pm.HalfFlat("sd"), shape=20)
        logit = pm.Flat("a") + pm.Flat("b") * pm.Data("x", x) + u[pm.Data("group", group)]
        pm.Bernoulli("y", logit_p=pm.Deterministic("logit", logit), observed=y)
        fit = ll.fit()
    a, b, sd = (float(fit.estimate[name]) for name in ("a", "b", "sd"))
    typical, average = (ll.predict(fit, {"x": [0.5]}, groups=g) for g in (None, "average"))
    assert "typical group" in repr(typical)
    assert_allclose(typical.estimate["mean"], special.expit(a + b / 2))
    expected = integrate.quad(
        lambda z: special.expit(a + b / 2 + sd * z) * stats.norm.pdf(z), -9, 9
    )
    assert_allclose(average.estimate["mean"], expected[0], rtol=1e-5)
    own = ll.predict(fit, {"x": [0.5]}, groups="average", p=lambda logit: special.expit(logit))
    assert_allclose(own.estimate["p"], expected[0], rtol=1e-5)
    lower, upper = ll.interval(average, method="profile")["mean"].values[0]
    assert 0 < lower < expected[0] < upper < 1


def test_zero_inflated_mean_and_a_design_matrix(rng):
    frame = pd.DataFrame({"one": 1.0, "x": rng.normal(size=150)})
    y = rng.poisson(np.exp(1.5 + frame["x"] / 3)) * (rng.random(150) < 0.7)
    with pm.Model(coords={"term": ["one", "x"], "row": range(150)}):
        mu = pm.math.exp(pm.Data("X", frame, dims=("row", "term")) @ pm.Flat("b", dims="term"))
        pm.ZeroInflatedPoisson("y", pm.Uniform("psi"), mu, observed=y)
        fit = ll.fit()
    expected = fit.estimate["psi"].values * np.exp(frame[:3] @ fit.estimate["b"].values)
    assert_allclose(ll.predict(fit, frame[["x", "one"]][:3]).estimate["mean"], expected)


def test_tables_print_to_their_errors_and_saved_trees_serve_them(tmp_path):
    fits = [ll.fit(model, np.exp(Y / 3)) for model in (ll.Gamma(), ll.Exponential())]
    boot = ll.bootstrap(fits[0], random_seed=0)
    ll.to_datatree(*fits, boot).to_netcdf(tmp_path / "fits.nc")
    with xr.open_datatree(tmp_path / "fits.nc") as tree:
        pd.testing.assert_frame_equal(ll.compare(tree), ll.compare(fits))
        again = ll.summary(tree, ci_prob=0.8)
        assert_allclose(
            again[["lower", "upper"]], ll.interval(boot, ci_prob=0.8).to_dataarray(), rtol=1e-9
        )
        with pytest.raises(ll.DataError, match="same data"):
            ll.compare([tree, ll.fit(ll.Gamma(), X + 1)])
    text = repr(
        ll.coefficient_table(ll.fit(ll.Normal(sigma=0.52), [1234.5678, 1235.0, 1235.1, 1236.0]))
    )
    assert "1235.17 0.26 1234.66 1235.68" in " ".join(text.split())


def test_plots_draw_the_predictions(rng):
    frame = pd.DataFrame({"x": X, "kind": ["$a", "b"] * 12})
    lives = pd.Series(np.exp(Y / 3), name="hours")
    seen = ll.Intervals(lives.clip(upper=6), lives.mask(lives > 6, np.inf))
    fit = ll.fit(ll.LogNormal(mu="~ x + kind"), seen, covariates=frame)
    [panel] = ll.plot_predictions(fit, "x", by="kind", method="wald")
    at, drawn = panel.lines[0].get_xydata().T
    assert_allclose(drawn, ll.predict(fit, {"x": at, "kind": "$a"}).estimate["mean"])
    assert panel.get_ylabel() == "hours"
    [panel] = ll.plot_survival(fit, method="wald")
    at, drawn = panel.lines[0].get_xydata().T
    assert_allclose(drawn, fit.distribution.sf(at[:, None]).mean(axis=1))
    at, steps = panel.lines[1].get_xydata()[1:-1].T
    assert_allclose(
        steps, stats.ecdf(stats.CensoredData.right_censored(seen.lower, lives > 6)).sf.evaluate(at)
    )
    assert len(ll.plot_predictions(fit, "kind", method="wald")[0].get_xticks()) == 2
    assert_allclose(ll.plot_fit(fit, draws=19)[0].lines[0].get_xdata(), fit.distribution.mean())
    assert len(ll.plot_uncertainty(ll.predict(fit), methods="wald")) == 1


def test_new_data_cannot_change_a_scalar():
    with pm.Model():
        pm.Normal("y", pm.Flat("b") * pm.Data("x", X) * pm.Data("gain", 2.0), 1, observed=Y)
        fit = ll.fit()
    assert_allclose(ll.predict(fit, {"x": [3.0], "gain": 2}).estimate["mean"], 3 * X @ Y / (X @ X))
    with pytest.raises(ll.DataError, match="changes 'gain'"):
        ll.predict(fit, {"x": [3.0], "gain": 5})


def test_a_negative_binomial_without_overdispersion_predicts_as_the_poisson():
    y, rows = np.round(np.exp(1 + X / 10)), pd.DataFrame({"x": X})
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(ll.NegativeBinomial(mu="~ x"), y, covariates=rows)
    peer = sm.Poisson(y, sm.add_constant(X)).fit(disp=False)
    assert fit.estimate["alpha"] == np.inf
    assert_allclose(fit.distribution.mean(), peer.predict(), rtol=1e-5)
    assert_allclose(fit.distribution.cdf(y), stats.poisson.cdf(y, peer.predict()), rtol=1e-5)
    expected = peer.predict(sm.add_constant(NEW.to_numpy()))
    assert_allclose(ll.predict(fit, NEW).estimate["mean"], expected, rtol=1e-5)


def test_the_band_of_a_risk_that_reaches_one_is_the_range_over_the_likelihood_region():
    y = (np.arange(24) % 3 == 0) | (X > 4)
    with pytest.warns(ll.FitWarning, match="edge"):
        fit = ll.fit(ll.Bernoulli(p=ll.Formula("~ x", link="identity")), y, covariates={"x": X})
    rows = np.linspace(1, 8, 8)
    found = ll.interval(ll.predict(fit, {"x": rows}), method="profile")["mean"]
    # The risks at the two ends of the data give the line, so the region is a set in a square.
    first, last = (risk.ravel() for risk in np.meshgrid(*[np.linspace(0, 1, 1001)] * 2))
    height = sum(
        np.log(np.clip(risk if event else 1 - risk, 1e-300, 1))
        for event, share in zip(y, X / 10, strict=True)
        for risk in [first + share * (last - first)]
    )
    inside = height > height.max() - stats.chi2.ppf(0.95, 1) / 2
    risks = first[inside] + rows[:, None] / 10 * (last - first)[inside]
    assert_allclose(found, np.column_stack([risks.min(axis=1), risks.max(axis=1)]), atol=1e-3)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_variable_with_a_missing_value_is_predicted_from_the_other_rows():
    with pm.Model():
        mu = pm.Flat("a") + pm.Flat("b") * pm.Data("x", X)
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=np.where(X == 0, np.nan, Y))
        fit = ll.fit()
    peer = sm.OLS(Y[1:], sm.add_constant(X[1:])).fit()
    expected = peer.get_prediction(sm.add_constant(NEW.to_numpy()))
    assert_allclose(ll.predict(fit, NEW).estimate["mean"], expected.predicted_mean, rtol=1e-6)
    assert_allclose(ll.predict(fit).estimate["mean"], peer.predict(sm.add_constant(X)), rtol=1e-6)
    found = ll.prediction_interval(fit, NEW)["observation"]
    # The interval is calibrated by 999 refits, whose Monte Carlo error is about 0.02 here.
    assert_allclose(found, expected.conf_int(obs=True), atol=0.08)


def test_a_prediction_from_a_censored_variable_says_what_it_is_of():
    with pm.Model():
        mu = pm.Flat("a") + pm.Flat("b") * pm.Data("x", X)
        value = pm.Normal.dist(mu, pm.HalfFlat("sigma"))
        pm.Censored("y", value, lower=2, upper=None, observed=np.maximum(Y, 2))
        assert "before any censoring" in str(ll.predict(ll.fit(), NEW))
