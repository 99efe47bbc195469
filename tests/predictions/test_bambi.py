"""Bambi models, against lme4's published fits and statsmodels. Skipped without Bambi."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import likelihoodlab as ll

bmb = pytest.importorskip("bambi")
# Bambi's own use of pandas.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:(bambi|formulae)")


def test_intercept_is_that_of_uncentred_predictors(table):
    births = table("birthwt")
    model, peer = (
        bmb.Model("lwt ~ race * smoke", births),
        smf.ols("lwt ~ race * smoke", births).fit(),
    )
    fit = ll.fit(model)
    assert not model.built
    assert_allclose(fit.estimate["Intercept"], peer.params["Intercept"], rtol=1e-7)
    new = pd.DataFrame({"race": ["white", "black"], "smoke": [1, 0]})
    assert_allclose(
        ll.interval(ll.predict(fit, new))["mean"], peer.get_prediction(new).conf_int(), rtol=1e-6
    )
    expected = peer.compare_f_test(smf.ols("lwt ~ race + smoke", births).fit())[1]
    assert_allclose(ll.term_tests(fit)["p_value"], [expected], rtol=1e-5)
    with pytest.raises(ll.DataError, match="level 'green'"):
        ll.predict(fit, new.assign(race="green"))
    model.build()
    with pytest.raises(ll.ModelError, match="Pass the Bambi model itself"):
        ll.fit(model.backend.model)


def test_herds_agree_with_glmer(table):
    """The estimates that lme4's manual gives for cbpp with nine nodes."""
    herds = table("cbpp")
    formula = "p(incidence, size) ~ period + (1|herd)"
    fit = ll.fit(bmb.Model(formula, herds, family="binomial", categorical=["period"]))
    found = np.hstack([fit.estimate[name] for name in ("Intercept", "period", "1|herd_sigma")])
    assert_allclose(found, [-1.3992, -0.9914, -1.1278, -1.5795, 0.6475], atol=2e-4)
    effect = ll.latent_values(fit)["1|herd"].sel(statistic="mode").values[0]
    own = ll.predict(fit, {"period": [1], "herd": [herds["herd"].min()], "size": [10]})
    assert_allclose(own.estimate["mean"], 10 * special.expit(found[0] + effect))
    assert_allclose(
        ll.predict(fit, {"period": [2]}, p="p").estimate["p"], special.expit(found[0] + found[1])
    )
    assert len(ll.plot_predictions(fit, method="wald")[0].get_xticks()) == 4


def test_independent_slopes_agree_with_statsmodels(rng):
    group, x = np.repeat(np.arange(15), 6), np.tile(np.arange(6.0), 15)
    y = rng.normal(rng.normal(5, 2, 15)[group] + rng.normal(1, 0.5, 15)[group] * x)
    frame = pd.DataFrame({"y": y, "x": x, "group": group})
    fit = ll.fit(bmb.Model("y ~ x + (x|group)", frame))
    peer = smf.mixedlm("y ~ x", frame, groups="group", re_formula="1", vc_formula={"x": "0 + x"})
    peer = peer.fit(reml=False, method="nm", ftol=1e-12, maxiter=2000)
    assert_allclose(fit.log_likelihood, peer.llf, atol=1e-6)
    assert_allclose(ll.predict(fit).estimate["mean"], peer.fittedvalues, rtol=1e-4)
    half = np.diff(ll.prediction_interval(fit, {"x": [2.0]}, draws=99)["observation"]).item() / 2
    assert 1 < half / 1.96 / np.sqrt(peer.scale + peer.cov_re.iloc[0, 0] + 4 * peer.vcomp[0]) < 1.25


def test_trials_and_weights_with_dropped_rows(rng):
    frame = pd.DataFrame({"z": rng.normal(size=30), "n": 20, "s": rng.binomial(20, 0.4, 30)})
    frame.loc[3, "z"] = np.nan
    for trials, expected in (("n", 100), ("20", 20)):
        fit = ll.fit(
            model := bmb.Model(f"p(s, {trials}) ~ z", frame, family="binomial", dropna=True)
        )
        found = ll.predict(fit, {"z": [0.0], "n": [100]}).estimate["mean"]
        assert_allclose(found, expected * special.expit(fit.estimate["Intercept"]))
    again = ll.fit(model, weights=frame.dropna()["n"])
    assert_allclose(again.estimate["z"], fit.estimate["z"], rtol=1e-6)
    with pytest.raises(ll.ModelError, match="weights="):
        ll.fit(bmb.Model("weighted(s, n) ~ 1", frame))


def test_a_column_can_be_both_predictor_and_group(rng):
    year = np.repeat(np.arange(10), 5)
    frame = pd.DataFrame({"y": rng.normal(year + rng.normal(0, 2, 10)[year]), "year": year})
    fit = ll.fit(bmb.Model("y ~ year + (1|year)", frame))
    # In a balanced design, the fixed effects are those of least squares.
    found = ll.predict(fit, {"year": [4, 15]}, groups="typical").estimate["mean"]
    assert_allclose(found, np.polyval(np.polyfit(year, frame["y"], 1), [4, 15]), rtol=1e-6)
