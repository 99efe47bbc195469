"""Bambi models, against lme4's published fits and statsmodels. Skipped without Bambi."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import likelihoodlab as ll
from likelihoodlab.estimation.fit import _read_pymc

bmb = pytest.importorskip("bambi")
BUILTIN_FAMILIES = pytest.importorskip("bambi.defaults.families").BUILTIN_FAMILIES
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


def zeros(peer, is_hurdle):
    """The log density with extra zeros, from that of the other part."""

    def log_density(y, psi):
        log, at_zero = peer.logpmf if y.dtype == int else peer.logpdf, peer.cdf(0)
        if is_hurdle:
            return np.where(y > 0, np.log(psi) + log(y) - np.log1p(-at_zero), np.log(1 - psi))
        return np.where(y > 0, np.log(psi) + log(y), np.log(1 - psi + psi * at_zero))

    return log_density


INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: eta**-0.5,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
COUNTS, SIZES, REALS = np.array([0, 1, 3, 7]), np.array([0.1, 0.4, 0.7, 0.9]), np.arange(-1.5, 2)
# Each has its response, and its log density from the mean `m` and a value `v` for each other one.
FAMILIES = {
    "asymmetriclaplace": (REALS, lambda y, m, v: stats.laplace_asymmetric.logpdf(y, v, m, 1 / v)),
    "bernoulli": (COUNTS % 2, lambda y, m, v: stats.bernoulli.logpmf(y, m)),
    "beta": (SIZES, lambda y, m, v: stats.beta.logpdf(y, m * v, (1 - m) * v)),
    "beta_binomial": (COUNTS, lambda y, m, v: stats.betabinom.logpmf(y, 9, m * v, (1 - m) * v)),
    "binomial": (COUNTS, lambda y, m, v: stats.binom.logpmf(y, 9, m)),
    "exgaussian": (REALS, lambda y, m, v: stats.exponnorm.logpdf(y, 1, m, v)),
    "exponential": (SIZES, lambda y, m, v: stats.expon.logpdf(y, 0, m)),
    "gamma": (SIZES, lambda y, m, v: stats.gamma.logpdf(y, v, 0, m / v)),
    "gaussian": (REALS, lambda y, m, v: stats.norm.logpdf(y, m, v)),
    "hurdle_gamma": (COUNTS / 2, lambda y, m, v: zeros(stats.gamma(v, 0, m / v), True)(y, v)),
    "hurdle_lognormal": (
        COUNTS / 2,
        lambda y, m, v: zeros(stats.lognorm(v, 0, np.exp(m)), True)(y, v),
    ),
    "hurdle_negativebinomial": (
        COUNTS,
        lambda y, m, v: zeros(stats.nbinom(v, v / (v + m)), True)(y, v),
    ),
    "hurdle_poisson": (COUNTS, lambda y, m, v: zeros(stats.poisson(m), True)(y, v)),
    "laplace": (REALS, lambda y, m, v: stats.laplace.logpdf(y, m, v)),
    "lognormal": (SIZES, lambda y, m, v: stats.lognorm.logpdf(y, v, 0, np.exp(m))),
    "negativebinomial": (COUNTS, lambda y, m, v: stats.nbinom.logpmf(y, v, v / (v + m))),
    "poisson": (COUNTS, lambda y, m, v: stats.poisson.logpmf(y, m)),
    "t": (REALS, lambda y, m, v: stats.t.logpdf(y, v, m, v)),
    "vonmises": (REALS, lambda y, m, v: stats.vonmises.logpdf(y, v, m)),
    "wald": (SIZES, lambda y, m, v: stats.invgauss.logpdf(y, m / v, 0, v)),
    "weibull": (
        SIZES,
        lambda y, m, v: stats.weibull_min.logpdf(y, v, 0, m / special.gamma(1 + 1 / v)),
    ),
    "zero_inflated_binomial": (COUNTS, lambda y, m, v: zeros(stats.binom(9, m), False)(y, v)),
    "zero_inflated_negativebinomial": (
        COUNTS,
        lambda y, m, v: zeros(stats.nbinom(v, v / (v + m)), False)(y, v),
    ),
    "zero_inflated_poisson": (COUNTS, lambda y, m, v: zeros(stats.poisson(m), False)(y, v)),
}
OF_LEVELS = ("categorical", "cumulative", "sratio", "multinomial", "dirichlet_multinomial")


def row_densities(model, values, others=0.6):
    """As `fit` would read them, with no search for a maximum."""
    likelihood, _ = _read_pymc(model, {"latent": None, "parameters": None})
    given = {name: values.get(name, others) for name in likelihood.parameters.blocks}
    return likelihood.problem.terms(likelihood.parameters.coordinates(given)[None])[0]


def test_the_table_holds_every_family():
    assert set(BUILTIN_FAMILIES) <= {*FAMILIES, *OF_LEVELS}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_and_link_agrees_with_scipy(name):
    if name not in BUILTIN_FAMILIES:
        pytest.skip("This release of Bambi lacks it")
    (y, log_density), about = FAMILIES[name], BUILTIN_FAMILIES[name]
    response = "p(y, 9)" if "binomial" in name.split("_") else "y"
    frame, parent = pd.DataFrame({"y": y, "x": SIZES}), about["likelihood"]["parent"]
    for link in about["family"].SUPPORTED_LINKS[parent]:
        model = bmb.Model(f"{response} ~ 0 + x", frame, family=name, link={parent: link})
        expected = log_density(y, INVERSE_LINKS[link](0.8 * SIZES), 0.6)
        assert_allclose(row_densities(model, {"x": 0.8}), expected, rtol=1e-7, err_msg=link)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The intercept is omitted:UserWarning")
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_ordinal_families_and_far_tails(link):
    peer = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link]
    frame = pd.DataFrame({"y": pd.Categorical([0, 1, 2, 1], ordered=True), "x": REALS})
    (first, second), y = peer.cdf(np.array([[-0.3], [0.5]]) - 0.8 * REALS), [0, 1, 2, 1]
    for family, levels in (
        ("cumulative", [first, second - first, 1 - second]),
        ("sratio", [first, (1 - first) * second, (1 - first) * (1 - second)]),
    ):
        model = bmb.Model("y ~ x", frame, family=family, link=link)
        found = row_densities(model, {"x": 0.8, "threshold": [-0.3, 0.5]})
        assert_allclose(found, np.log(np.choose(y, levels)), rtol=1e-7)
    frame = pd.DataFrame({"y": [1, 0, 1], "x": [-50.0, 50.0, 0.5]})
    expected = [peer.logcdf(-50), peer.logsf(50), peer.logcdf(0.5)]
    for formula, family in (("y ~ 0 + x", "bernoulli"), ("p(y, 1) ~ 0 + x", "binomial")):
        model = bmb.Model(formula, frame, family=family, link=link)
        assert_allclose(row_densities(model, {"x": 1.0}), expected, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Using 'c:FutureWarning")
def test_families_of_unordered_levels():
    frame = pd.DataFrame({"y": list("abcb"), "a": COUNTS, "b": 2, "c": 7 - COUNTS, "x": REALS})
    counts, slopes = frame[["a", "b", "c"]].to_numpy(), np.array([0.0, 0.8, -0.3])
    odds = np.exp(REALS[:, None] * slopes)
    shares = odds / odds.sum(axis=1, keepdims=True)
    for response, family, expected in (
        ("y", "categorical", np.log(shares[range(4), [0, 1, 2, 1]])),
        ("c(a, b, c)", "multinomial", stats.multinomial.logpmf(counts, 9, shares)),
        (
            "c(a, b, c)",
            "dirichlet_multinomial",
            stats.dirichlet_multinomial.logpmf(counts, odds, 9),
        ),
    ):
        model = bmb.Model(f"{response} ~ 0 + x", frame, family=family)
        given = slopes if family == "dirichlet_multinomial" else slopes[1:]
        assert_allclose(row_densities(model, {"x": given}), expected, rtol=1e-7)


def test_what_bambi_would_misread_is_refused(rng):
    frame = pd.DataFrame({"x": rng.normal(size=20), "y": rng.normal(size=20), "status": "right"})
    bounded = {"Intercept": bmb.Prior("HalfNormal", sigma=9)}
    for model, cause in (
        (bmb.Model("y ~ x", frame, priors=bounded), "centred predictors"),
        (bmb.Model("censored(y, y + 1, status) ~ x", frame), "interval censoring"),
    ):
        with pytest.raises(ll.ModelError, match=cause):
            ll.fit(model)


def test_the_modelled_level_is_named():
    frame = pd.DataFrame({"used": ["no", "yes", "yes", "yes"] * 30})
    for formula, level, share in (("used ~ 1", "no", 0.25), ("used['yes'] ~ 1", "yes", 0.75)):
        fit = ll.fit(bmb.Model(formula, frame, family="bernoulli"))
        assert_allclose(fit.estimate["Intercept"], special.logit(share))
        for shown in (fit, ll.coefficient_table(fit), ll.summary(fit)):
            assert f"used is '{level}'" in str(shown)


def test_a_fit_keeps_its_own_data_and_functions(rng):
    def doubled(x):
        return 2 * x

    frame, unrelated = pd.DataFrame({"x": rng.normal(size=20)}), np.zeros(10**6)
    frame["y"] = rng.normal(frame["x"])
    line = np.polyfit(frame["x"], frame["y"], 1)
    fit = ll.fit(model := bmb.Model("y ~ doubled(x)", frame))
    model.data["x"] *= 5
    saved = pickle.dumps(fit)
    assert len(saved) < unrelated.nbytes / 10
    found = ll.predict(pickle.loads(saved), {"x": [1.0, 3.0]}).estimate["mean"]
    assert_allclose(found, np.polyval(line, [1, 3]), rtol=1e-6)
    with pytest.raises(ll.ModelError, match="other rows"):
        ll.predict(ll.fit(bmb.Model("y ~ I(x - np.median(x))", frame)), {"x": [1.0]})


@pytest.mark.filterwarnings("ignore:The intercept is omitted:UserWarning")
@pytest.mark.parametrize("family", ["categorical", "cumulative"])
def test_the_probability_of_each_level_is_predicted(family):
    """Both sites have the same shares, so both models fit them exactly."""
    levels = pd.Categorical([*"aabbbc"] * 10, ordered=True)
    frame = pd.DataFrame({"y": levels, "site": np.repeat(["p", "q"], 30)})
    fit = ll.fit(bmb.Model("y ~ site", frame, family=family))
    found = ll.predict(fit, {"site": ["q", "p"]}, chance="p").estimate["chance"]
    assert_allclose(found, [[2 / 6, 3 / 6, 1 / 6]] * 2, rtol=1e-6)
