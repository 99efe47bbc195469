"""Every ordinary call on one model of each kind, with default settings. The data are simulated.

The calls must run, and must agree with each other. Add each new kind of model to `MODELS`.
"""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import likelihoodlab as ll

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")]


class Case(NamedTuple):
    fit: Any
    # A scalar to look at closely, and the covariates of a model that has any.
    label: str
    rows: Any = None


def covariates(rng, count):
    return pd.DataFrame(
        {"year": rng.uniform(1990, 2020, count), "site": np.resize([*"pqr"], count)}
    )


def regression(family, label, y, rows, **options):
    return Case(ll.fit(family, y, covariates=rows, **options), label, rows)


def extremes(rng):
    return Case(ll.fit(ll.GEV(), rng.gumbel(250, 4, 50)), "xi")


def mixture(rng):
    return Case(ll.fit(ll.Mixture([ll.Normal()] * 2), rng.normal(np.repeat([0, 6], 70))), "mu_1")


def counts(rng):
    rows = covariates(rng, 60)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(0.04 * (rows["year"] - 1970))))
    return regression(ll.NegativeBinomial(mu="~ year + site"), "mu_coef[year]", y, rows)


def censored(rng):
    rows, y = covariates(rng, 80), rng.lognormal(1, 1, 80)
    lives = ll.Intervals(np.minimum(y, 5), np.where(y < 5, y, np.inf))
    return regression(ll.LogNormal(mu="~ year"), "sigma", lives, rows)


def weighted(rng):
    rows, weights = covariates(rng, 50), rng.uniform(0.5, 2, 50)
    family = ll.Poisson(mu="~ year + site")
    return regression(family, "mu_coef[year]", rng.poisson(4, 50), rows, weights=weights)


def collinear(rng):
    rows = covariates(rng, 60).assign(coast=lambda rows: 1.0 * (rows["site"] == "q"))
    return regression(
        ll.Normal(mu="~ year + site + coast"), "mu_coef[year]", rng.normal(size=60), rows
    )


def separated(rng):
    rows = covariates(rng, 240)
    y = (rng.random(240) < 0.5) & (rows["site"] != "r")
    return regression(ll.Bernoulli(p="~ year + site"), "p_coef[year]", y, rows)


def curve(rng):
    rows = covariates(rng, 30)[["year"]]
    with pm.Model():
        age = pm.Data("year", rows["year"].to_numpy()) - 1990
        mu = pm.HalfNormal("start", 9) * pm.math.exp(-pm.Normal("rate", 0, 0.2) * age)
        y = rng.normal(8 * np.exp(-0.1 * (rows["year"] - 1990)), 0.4)
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)
        return Case(ll.fit(), "rate", rows)


def mixed(rng, respond, **options):
    rows = pd.DataFrame({"year": rng.normal(size=160), "group": np.repeat(np.arange(20), 8)})
    with pm.Model():
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=20)
        year, group = (pm.Data(name, rows[name].to_numpy()) for name in rows)
        eta = rows["year"].to_numpy() + rng.normal(size=20)[rows["group"]]
        respond(pm.Normal("a") + pm.Normal("b") * year + u[group], eta)
        return Case(ll.fit(**options), "b", rows)


def logistic_mixed(rng):
    def respond(logit, eta):
        pm.Bernoulli("y", logit_p=logit, observed=rng.random(160) < special.expit(eta))

    return mixed(rng, respond)


def restricted(rng):
    def respond(mu, eta):
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=rng.normal(eta))

    return mixed(rng, respond, reml=True)


def grouped(rng):
    rows = covariates(rng, 180).assign(ward=np.repeat(np.arange(15), 12), age=rng.normal(size=180))
    effects = rng.normal(0, 0.6, (2, 15))[:, rows["ward"]]
    return rows, 0.02 * (rows["year"] - 2000) + effects[0], effects[1] * rows["age"]


def slopes(rng):
    rows, eta, own = grouped(rng)
    family = ll.Normal(mu="~ year + site + (1 + age | ward)")
    return regression(family, "mu_coef[year]", rng.normal(eta + own), rows)


def frailty(rng):
    rows, eta, _ = grouped(rng)
    y = np.exp(eta) * rng.weibull(2, 180)
    lives = ll.Intervals(np.minimum(y, 2), np.where(y < 2, y, np.inf))
    return regression(ll.Weibull(beta="~ year + site + (1 | ward)"), "alpha", lives, rows)


def ordinal(rng):
    rows = covariates(rng, 200)
    y = np.digitize(0.1 * (rows["year"] - 2005) + rng.logistic(size=200), [-1, 1])
    return regression(ll.Ordinal(eta="~ year + site"), "eta_coef[year]", y, rows)


def categorical(rng):
    rows, y = covariates(rng, 200), rng.choice(["bus", "car", "foot"], 200)
    fit = ll.fit(ll.Categorical(p="~ year"), y, covariates=rows)
    return Case(fit, fit.layout.labels[1], rows[["year"]])


def excess_zeros(rng, kind=ll.ZeroInflated):
    rows, y = covariates(rng, 200), rng.poisson(4, 200) * (rng.random(200) < 0.7)
    return regression(kind(ll.Poisson(mu="~ year + site")), "mu_coef[year]", y, rows)


def hurdle(rng):
    return excess_zeros(rng, ll.Hurdle)


def beta_binomial(rng):
    rows, y = covariates(rng, 150), rng.binomial(12, rng.beta(2, 3, 150))
    return regression(ll.BetaBinomial(k=12, p="~ year + site"), "p_coef[year]", y, rows)


def gamma_by_mean(rng):
    rows = covariates(rng, 80)
    return regression(ll.Gamma(mu="~ year + site"), "mu_coef[year]", rng.gamma(3, 2, 80), rows)


def beta_by_mean(rng):
    rows = covariates(rng, 80)
    return regression(ll.Beta(mu="~ year + site"), "mu_coef[year]", rng.beta(3, 2, 80), rows)


def from_scipy(rng):
    return Case(
        ll.fit(ll.family(stats.fisk)(loc=0), stats.fisk.rvs(3, size=80, random_state=rng)), "c"
    )


MODELS = [
    extremes, mixture, counts, censored, weighted, collinear, separated, curve, logistic_mixed,
    restricted, slopes, frailty, ordinal, categorical, excess_zeros, hurdle, beta_binomial,
    gamma_by_mean, beta_by_mean, from_scipy,
]  # fmt: skip


@pytest.mark.parametrize("build", MODELS)
def test_every_call_runs_and_agrees_with_the_others(build, rng, tmp_path):
    fit, label, rows = build(rng)
    check_table(fit, label, is_likelihood=build not in (weighted, restricted))
    if rows is not None:
        check_predictions(fit, rows)
    if rows is not None and "site" in rows:
        assert ll.term_tests(fit)["p_value"].dropna().between(0, 1).all()
    if build not in (weighted, separated):
        assert 0 < ll.goodness_of_fit(fit, draws=39).p_value <= 1
    boot = ll.bootstrap(fit, draws=40, random_seed=0)
    assert len(ll.plot_uncertainty(fit, boot, var_names=label))
    ll.to_datatree(fit, boot).to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        pd.testing.assert_frame_equal(
            ll.summary(tree), ll.summary(fit, boot), check_index_type=False, check_dtype=False
        )
    assert pickle.loads(pickle.dumps(fit)).log_likelihood == fit.log_likelihood


def check_table(fit, label, is_likelihood):
    table = ll.coefficient_table(fit)
    assert not table[["lower", "upper"]].isna().any(axis=None) or table.attrs["notes"]
    tested = table.dropna(subset="p_value").query("not 0.04 < p_value < 0.06")
    assert ((tested["p_value"] < 0.05) == (tested["lower"] * tested["upper"] > 0)).all()
    assert (tested.query("abs(estimate) > 10 * se")["p_value"] < 1e-5).all()
    [limits] = ll.interval(fit, var_names=label).data_vars.values()
    assert_allclose(limits, table.loc[label, ["lower", "upper"]].astype(float), rtol=1e-9)
    test = ll.lr_test if is_likelihood else ll.wald_test
    assert_allclose(test(fit, {label: limits[1].item()}).p_value, 0.05, atol=0.02)


def check_predictions(fit, rows):
    first = ll.predict(fit, rows[:3])
    [(name, mean)] = first.estimate.items()
    assert_allclose(mean, ll.predict(fit).estimate[name][:3], rtol=1e-9, equal_nan=False)
    lower, upper = np.moveaxis(ll.interval(first)[name].values, -1, 0)
    assert np.all((lower <= mean + 1e-9) & (mean - 1e-9 <= upper))
    if name == "mean":
        lower, upper = ll.prediction_interval(fit, rows[:3], draws=39)["observation"].values.T
        assert np.all(lower <= upper)
    assert ll.plot_predictions(fit, "year")[0].get_lines()
