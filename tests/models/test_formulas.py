"""Formulas, weights and families inside PyMC models, on simulated data."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RNG.uniform(0, 2, 120),
        "site": RNG.choice(["a$", "b c", "d"], 120),
        "t": RNG.uniform(1, 9, 120),
    },
    index=[f"r{i}" for i in range(120)],
)
FRAME["y"] = RNG.poisson(FRAME["t"] * np.exp(0.5 * FRAME["x"]))
COUNTS = ll.Poisson(mu="~ x * site + offset(log(t))")


def poisson_peer(frame=FRAME, formula="y ~ x * site", **options):
    return smf.glm(formula, frame, family=sm.families.Poisson(), exposure=frame["t"], **options)


def check_coefficients(fit, expected):
    assert_allclose(fit.estimate["mu_coef"].sel(mu_term=list(expected.index)), expected, atol=1e-7)


def test_poisson_rates_with_an_interaction_agree_with_statsmodels():
    fit, peer = ll.fit(COUNTS, FRAME["y"], covariates=FRAME), poisson_peer().fit()
    check_coefficients(fit, peer.params)
    assert_allclose(fit.distribution.mean(), peer.fittedvalues, rtol=1e-6)
    assert "log(mu) ~ x * site" in repr(fit)
    table = (
        ll.coefficient_table(fit, method="wald").rename(lambda k: k[8:-1]).loc[peer.params.index]
    )
    assert_allclose(table[["se", "p_value"]].T, [peer.bse, peer.pvalues], rtol=1e-5)
    [(term, test)] = ll.term_tests(fit, method="asymptotic").iterrows()
    assert (term, test["df"]) == (("mu", "x:site"), 2)
    smaller = ll.fit(ll.Poisson(mu="~ x + site + offset(log(t))"), FRAME["y"], covariates=FRAME)
    deviance = 2 * (peer.llf - poisson_peer(formula="y ~ x + site").fit().llf)
    assert_allclose([test["statistic"], ll.lr_test(fit, smaller).statistic], deviance, rtol=1e-6)
    assert pickle.loads(pickle.dumps(ll.predict(fit))).estimate.equals(ll.predict(fit).estimate)


@pytest.mark.parametrize(
    "held",
    [
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.astype(object),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"site": pd.CategoricalDtype(["a$", "unused", "b c", "d"])}),
        lambda frame: frame.to_dict("list"),
        lambda frame: {
            name: column.sample(frac=1, random_state=len(name)) for name, column in frame.items()
        },
        lambda frame: frame.assign(other=np.nan).to_xarray(),
    ],
)
def test_covariates_as_users_hold_them(held):
    check_coefficients(
        ll.fit(COUNTS, FRAME["y"], covariates=held(FRAME)), poisson_peer().fit().params
    )


def test_missing_values_and_counts():
    gaps = FRAME.assign(x=FRAME["x"].mask(FRAME["t"] > 8), site=FRAME["site"].mask(FRAME["t"] < 2))
    with pytest.raises(ll.DataError, match=r"covariates\['x'\]` are missing"):
        ll.fit(COUNTS, FRAME["y"], covariates=gaps)
    counts = FRAME["y"] % 3 + 1
    fit = ll.fit(COUNTS, FRAME["y"], covariates=gaps, counts=counts, nan_policy="omit")
    check_coefficients(
        fit, poisson_peer(gaps.dropna(), freq_weights=counts[gaps.dropna().index]).fit().params
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: ll.Poisson(mu="~ age"), "no column 'age'"),
        (lambda: ll.Poisson(mu="y ~ x"), "begin the formula with"),
        (lambda: ll.Poisson(mu="~ x + 1|site"), "formula for `mu`"),
        (lambda: ll.Poisson(mu="~ log(x - 1)"), "not finite in 'log"),
        (lambda: ll.Poisson(mu="~ day"), "holds dates"),
        (lambda: ll.Binomial(k="~ x"), "whole number"),
        (lambda: ll.Poisson(), "needs a model with a formula"),
    ],
)
def test_bad_formulas_name_the_cause(model, message):
    with pytest.raises((ll.ModelError, ll.DataError), match=message):
        ll.fit(model(), FRAME["y"], covariates=FRAME.assign(day=pd.Timestamp("2020-01-01")))


@pytest.mark.slow
def test_censored_and_truncated_regression_with_a_spline(rng):
    x = rng.uniform(0, 3, 300)
    y = rng.normal(np.sin(2 * x), 0.5)
    x, y = x[y > -1], y[y > -1]
    lives = ll.Intervals(np.minimum(y, 1), np.where(y > 1, np.inf, y))
    fit = ll.fit(ll.Normal(mu="~ bs(x, df=4)"), lives, covariates={"x": x}, truncation=(-1, None))
    fitted = stats.norm(ll.predict(fit, {"x": x}).estimate["mean"], fit.estimate["sigma"])
    rows = np.where(y > 1, fitted.logsf(1), fitted.logpdf(y)) - fitted.logsf(-1)
    assert fit.status == "ok"
    assert_allclose(fit.log_likelihood, rows.sum())


def test_mixture_of_regressions_with_a_formula_for_its_weights(rng):
    x = rng.normal(size=200)
    y = rng.normal(np.where(rng.random(200) < special.expit(x), 4 + x, -x), 0.7)
    part = ll.Normal(mu="~ x", sigma=0.7)
    fit = ll.fit(ll.Mixture([part, part], w="~ x"), y, covariates={"x": x})

    def cost(b):
        w, means = special.expit(b[0] + b[1] * x), (b[2] + b[3] * x, b[4] + b[5] * x)
        return -np.log(np.sum([1 - w, w] * stats.norm.pdf(y, means, 0.7), axis=0)).sum()

    assert_allclose(
        fit.log_likelihood, -optimize.minimize(cost, [0, 1, 0, -1, 4, 1]).fun, atol=1e-6
    )


def test_wrapped_family_with_a_formula(rng):
    x = rng.uniform(size=80)
    y = rng.wald(np.exp(x), 3)
    model = ll.family(pm.Wald, mu=(0, np.inf), lam=(0, np.inf))(mu="~ x")
    peer = sm.GLM(y, sm.add_constant(x), sm.families.InverseGaussian(sm.families.links.Log()))
    assert_allclose(
        ll.fit(model, y, covariates={"x": x}).estimate["mu_coef"],
        peer.fit(tol=1e-12).params,
        rtol=1e-5,
    )


@pytest.mark.parametrize("chunks", [None, 2], ids=["in memory", "lazy"])
def test_grid_with_coords_and_arrays_as_covariates(chunks, rng):
    coords = {"site": list("abc"), "year": np.arange(1990, 2020)}
    index = xr.DataArray(rng.normal(size=(3, 30)), coords)
    y = index + index["year"] / 10 + rng.normal(size=(3, 30))
    y[0, :4] = np.nan
    options = {
        "covariates": {"index": index.T.sortby("site", ascending=False)},
        "nan_policy": "omit",
    }
    fits = ll.fit(
        ll.Normal(mu="~ year + index"), y.chunk(site=chunks) if chunks else y, dim="year", **options
    )
    found = ll.interval(ll.predict(fits, {"year": [2030], "index": [1.0]}))["mean"].compute()
    for k in range(3):
        design = np.column_stack([np.ones(30), coords["year"], index[k]])
        peer = sm.OLS(y[k].values, design, missing="drop").fit()
        assert_allclose(found[k], peer.t_test([1, 2030, 1]).conf_int(), rtol=1e-7)


def test_weights_give_the_sandwich_and_refuse_the_likelihood():
    weights = 1000 * FRAME["t"]
    peer = poisson_peer(formula="y ~ x", var_weights=weights).fit(cov_type="HC0")
    with pm.Model():
        pm.Poisson(
            "y",
            FRAME["t"].to_numpy() * pm.math.exp(peer.model.exog @ pm.Flat("mu_coef", shape=2)),
            observed=FRAME["y"],
        )
        of_pymc = ll.fit(weights=weights)
    model = ll.Poisson(mu="~ x + offset(log(t))")
    for fit in (of_pymc, ll.fit(model, FRAME["y"], covariates=FRAME, weights=weights[::-1])):
        plain = ll.interval(fit, covariance="sandwich")["mu_coef"]
        assert_allclose(plain, peer.conf_int(), rtol=1e-6)
        assert np.isnan(fit.aic)
    plain = ll.wald_test(fit, {"mu_coef[x]": 0}, covariance="sandwich")
    assert_allclose(plain.p_value, peer.pvalues["x"], rtol=1e-4)
    by_table = ll.coefficient_table(fit).loc["mu_coef[x]", "p_value"]
    assert_allclose(ll.term_tests(fit)["p_value"], by_table, rtol=1e-6)
    error = ll.standard_error(ll.bootstrap(fit, random_seed=0))["mu_coef"]
    assert_allclose(error, peer.bse, rtol=0.1)
    for refused in (
        lambda: ll.interval(fit, method="profile"),
        lambda: ll.standard_error(fit, method="observed"),
        lambda: ll.lr_test(fit, {"mu_coef[x]": 0}),
        lambda: ll.bootstrap(fit, method="parametric"),
        lambda: ll.compare([fit, fit]),
    ):
        with pytest.raises(ll.ModelError, match="true likelihood"):
            refused()


def test_negative_event_weights():
    y, weights = FRAME["t"], np.where(FRAME["x"] < 0.2, -0.3, 1.0)
    assert_allclose(
        ll.fit(ll.Normal(), y, weights=weights).estimate["mu"], np.average(y, weights=weights)
    )


def test_families_inside_a_pymc_model():
    y = stats.genextreme.rvs(-0.1, FRAME["x"], 1, random_state=0)
    with pm.Model(coords={"row": range(120)}):
        mu = pm.Flat("a") + pm.Flat("b") * pm.Data("x", FRAME["x"].to_numpy(), dims="row")
        ll.GEV(mu, pm.HalfFlat("sigma"), pm.Flat("xi")).variable("y", observed=y, dims="row")
        fit = ll.fit()
    a, b, sigma, xi = (float(fit.estimate[name]) for name in ("a", "b", "sigma", "xi"))
    assert_allclose(
        fit.log_likelihood, stats.genextreme.logpdf(y, -xi, a + b * FRAME["x"], sigma).sum()
    )
    found = ll.predict(fit, {"x": [1.0]}, level=lambda distribution: distribution.return_level(50))
    assert_allclose(found.estimate["level"], stats.genextreme.isf(0.02, -xi, a + b, sigma))


def test_derived_quantities_keep_and_use_labels(logistic):
    fit = ll.derive(logistic[0], odds=lambda beta: np.exp(beta), rest=lambda beta: 2 * beta[1:])
    fit = ll.derive(fit, ratio=lambda beta, odds: beta["age"] / odds.sel(term="dose"))
    beta = fit.estimate["beta"]
    assert fit.estimate["odds"].equals(np.exp(beta))
    assert fit.estimate["rest_term"].values.tolist() == ["age", "dose"]
    assert_allclose(fit.estimate["ratio"], beta[1] / np.exp(beta[2]))
    with pytest.raises(ll.ModelError, match="picks 'height'"):
        ll.derive(fit, other=lambda beta: beta["height"])


def test_new_rows_take_the_types_that_were_fitted(rng):
    frame = pd.DataFrame({"k": pd.Categorical([1, 2, 3] * 4), "b": [0.0, 1.0] * 6})
    y = rng.normal(size=12)
    fit = ll.fit(ll.Normal(mu="~ k"), y, covariates=frame)
    assert_allclose(
        ll.predict(fit, {"k": [1, 2]}).estimate["mean"], [y[::3].mean(), y[1::3].mean()]
    )
    with pytest.raises(ll.DataError, match="level 4"):
        ll.predict(fit, {"k": [4]})
    fit = ll.fit(ll.Normal(mu="~ C(b)"), y, covariates=frame)
    assert_allclose(ll.predict(fit, {"b": [True]}).estimate["mean"], y[1::2].mean())


def test_formulas_that_would_mislead_are_computed_rightly_or_refused(rng):
    frame, y = pd.DataFrame({"x": 10**6 * np.arange(1, 13)}), rng.normal(size=12)
    fit = ll.fit(ll.Normal(mu="~ I(Q('x')**3)"), y, covariates=frame)
    assert_allclose(fit.estimate["mu_coef"], np.polyfit(frame["x"] ** 3.0, y, 1)[::-1], rtol=1e-6)
    for formula, remedy in [
        ("~ I(x^2)", r"\*\*"),
        ("~ factor(x)", "C"),
        ("~ .", "list the columns"),
    ]:
        with pytest.raises(ll.ModelError, match=remedy):
            ll.fit(ll.Normal(mu=formula), y, covariates=frame)
    fit = ll.fit(ll.Normal(mu="~ I(x - x.mean())"), y, covariates=frame)
    assert_allclose(ll.predict(fit).estimate["mean"].mean(), y.mean())
    with pytest.raises(ll.ModelError, match="depends on the other rows"):
        ll.predict(fit, {"x": [5]})


def test_only_nested_designs_are_tested(rng):
    frame, y = pd.DataFrame(rng.normal(size=(30, 3)), columns=[*"abc"]), rng.normal(size=30)
    fits = {
        f: ll.fit(ll.Normal(mu=f), y, covariates=frame) for f in ("~ a + b", "~ c", "~ I(a - b)")
    }
    with pytest.raises(ll.ModelError, match="not a special case"):
        ll.lr_test(fits["~ a + b"], fits["~ c"])
    expected = smf.ols("y ~ a + b", frame.assign(y=y)).fit().f_test("a + b = 0").pvalue
    assert_allclose(ll.lr_test(fits["~ a + b"], fits["~ I(a - b)"]).p_value, expected, rtol=1e-6)
    assert ll.StudentT(mu=0).reduced_to(ll.Normal(mu=1)) is None
