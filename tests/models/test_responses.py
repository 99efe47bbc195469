"""The response in the formula, and the messages for other spellings. All data are simulated."""

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelihoodlab as ll


@pytest.fixture
def frame():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"g": np.repeat(["a", "b"], 40), "x": rng.normal(size=80)})
    rows["tries"] = rng.integers(2, 9, 80)
    rows["wins"] = rng.binomial(rows["tries"], 0.4)
    rows["days"], rows["died"] = rng.exponential(5, 80), rng.random(80) < 0.7
    rows["state"] = np.where(rng.random(80) < 0.4, "well", "ill")
    rows["net weight"] = np.exp(rows["x"] + rng.normal(size=80))
    return rows.sample(frac=1, random_state=0)


RESPONSES = {
    "days": lambda rows: rows["days"],
    "`net weight`": lambda rows: rows["net weight"],
    "log(`net weight`)": lambda rows: np.log(rows["net weight"]),
    "I(wins / tries)": lambda rows: rows["wins"] / rows["tries"],
    "sqrt(days) + x": lambda rows: np.sqrt(rows["days"]) + rows["x"],
}
TERMS = {
    "x": lambda rows: rows["x"],
    "g": lambda rows: rows["g"] == "b",
    "I(x**2)": lambda rows: rows["x"] ** 2,
    "np.log(tries)": lambda rows: np.log(rows["tries"]),
}


@pytest.mark.parametrize("seed", range(10))
def test_any_formula_in_any_container_gives_least_squares(frame, seed):
    rng = np.random.default_rng(seed)
    response, terms = rng.choice(list(RESPONSES)), rng.permutation(list(TERMS))[:2]
    gap = " " * rng.integers(3)
    formula = f"{gap}{response}{gap}~{gap}{f'{gap}+{gap}'.join(terms)}"
    columns = {name: column.to_numpy() for name, column in frame.items()}
    table = [frame, columns, pl.from_pandas(frame), frame.set_axis([7] * 80)][seed % 4]
    design = np.column_stack([np.ones(80), *(TERMS[term](frame) for term in terms)])
    want = np.linalg.lstsq(design, RESPONSES[response](frame))[0]
    assert_allclose(ll.fit(ll.Normal(mu=formula), table).estimate["mu_coef"], want, atol=1e-7)


def test_a_column_of_trials_serves_new_rows_and_means(frame):
    fit = ll.fit(ll.Binomial(k="tries", p="wins ~ g"), frame)
    totals = frame.groupby("g")[["wins", "tries"]].sum()
    shares = totals["wins"] / totals["tries"]
    assert_allclose(ll.predict(fit, {"g": ["a", "b"], "tries": 10}).estimate["mean"], 10 * shares)
    assert_allclose(ll.marginal_means(fit, "g", at={"tries": 1}).estimate["mean"], shares)
    pooled = ll.fit(ll.Binomial(k="tries", p="wins ~ 1"), frame)
    assert_allclose(special.expit(pooled.estimate["p_coef"]), np.divide(*totals.sum()))


def test_surv_is_right_censoring_and_a_missing_event_is_a_missing_row(frame):
    rows = frame.assign(died=frame["died"].astype(float).mask(frame.index == 5))
    fit = ll.fit(ll.Exponential(lam="Surv(days, died) ~ 0 + g"), rows, nan_policy="omit")
    totals = rows.dropna().groupby("g")[["died", "days"]].sum()
    assert_allclose(np.exp(fit.estimate["lam_coef"]), totals["died"] / totals["days"], rtol=1e-6)
    assert set(ll.simulate(fit, random_seed=0)) == {"days_lower", "days_upper"}


@pytest.mark.parametrize("levels", [None, ["well", "ill"]])
def test_the_second_of_two_named_levels_is_modelled(frame, levels):
    rows = frame.assign(state=pd.Categorical(frame["state"], levels)) if levels else frame
    fit, second = ll.fit(ll.Bernoulli(p="state ~ 1"), rows), (levels or ["well"])[-1]
    assert_allclose(special.expit(fit.estimate["p_coef"]), np.mean(frame["state"] == second))
    assert f"probability of {second!r}" in str(fit)
    assert set(ll.simulate(fit, random_seed=0)["state"].values.ravel()) == {"ill", "well"}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("days ~ x", r"ll.Normal\(mu='days ~ x'\)"),
        (ll.Normal(mu="~ x"), "covariates="),
        (ll.Normal(mu="days ~ x", sigma="wins ~ g"), "Name one"),
        (ll.Normal(mu="days ~ s(x)"), r"cr\(x"),
        (ll.Normal(mu="days ~ ns(x, 3)"), r"cr\(x"),
        (ll.Normal(mu="days ~ ar1(x + 0 | g)"), "pm.AR"),
        (ll.Normal(mu="log(x) ~ g"), "not finite"),
        (ll.Normal(mu="day ~ g"), "no column 'day'"),
        (ll.Binomial(p="cbind(wins, tries - wins) ~ g"), 'k="trials"'),
        (ll.Binomial(k="size", p="wins ~ g"), "names a column"),
        (ll.Weibull(beta="Surv(days, wins) ~ g"), "wins =="),
        (ll.Weibull(beta="Surv(x, days, died) ~ g"), "truncation="),
    ],
)
def test_a_wrong_spelling_is_shown_the_right_one(frame, model, message):
    with pytest.raises((ll.ModelError, ll.DataError), match=message):
        ll.fit(model, frame)


@pytest.mark.parametrize(
    "terms", ["cr(x, df=5)", "C(g, contr.treatment(base='b'))", "cr(x, df=3) * cr(days, df=3)"]
)
def test_the_spellings_that_are_offered_work(frame, terms):
    assert ll.fit(ll.Normal(mu=f"wins ~ {terms}"), frame).status == "ok"


def test_the_remedy_for_too_many_levels_works():
    g = np.arange(5200) // 2
    rows = {"g": g, "y": np.random.default_rng(0).normal(g % 3)}
    with pytest.raises(ll.ModelError, match=r"`\(1 \| g\)`"):
        ll.fit(ll.Normal(mu="y ~ C(g)"), rows)
    assert ll.fit(ll.Normal(mu="y ~ (1 | g)"), rows).latent


def test_a_continuous_hurdle_is_two_fits_and_has_normal_residuals(frame):
    rows = frame.assign(y=frame["net weight"] * frame["died"])
    fit = ll.fit(ll.Hurdle(ll.LogNormal(mu="y ~ x")), rows)
    seen = rows[rows["y"] > 0]
    assert_allclose(fit.estimate["mu_coef"], np.polyfit(seen["x"], np.log(seen["y"]), 1)[::-1])
    assert_allclose(fit.estimate["psi"], len(seen) / 80)
    assert stats.kstest(ll.residuals(fit)["y"], "norm").pvalue > 0.01
    assert ll.prediction_interval(fit, {"x": [0.0]}, draws=99)["observation"][0, 0] == 0
    assert np.isfinite(ll.coefficient_table(fit)[["lower", "upper"]]).all(axis=None)


@pytest.mark.parametrize(("link", "latent"), [("probit", stats.norm), ("cloglog", stats.gumbel_l)])
def test_an_ordinal_link_agrees_with_statsmodels(frame, link, latent):
    y = np.digitize(np.log(frame["net weight"]), [-1, 0, 1])
    fit = ll.fit(ll.Ordinal(eta=ll.Formula("y ~ x", link=link)), frame.assign(y=y))
    other = OrderedModel(y, frame[["x"]].to_numpy(), distr=latent).fit(method="newton", disp=False)
    assert_allclose(fit.log_likelihood, other.llf, atol=1e-6)
    assert_allclose(ll.predict(fit).estimate["probability"], other.predict(), atol=1e-4)
    with pytest.raises(ll.ModelError, match="log or logit"):
        ll.coefficient_table(fit, exponentiate=True)


def test_a_pymc_family_has_moments():
    positive = (0, np.inf)
    inflated = ll.family(pm.ZeroInflatedPoisson, psi=(0, 1), mu=positive)(psi=0.5, mu=[2.0, 4.0])
    assert_allclose([inflated.mean(), inflated.variance()], [[1, 2], [2, 6]])
    a, b = 2.0, np.array([3.0, 5.0])
    bounded = ll.family(pm.Kumaraswamy, a=positive, b=positive)(a=a, b=b)
    assert_allclose(bounded.mean(), b * special.beta(1 + 1 / a, b), rtol=1e-7)
    counts = ll.family(pm.DiscreteWeibull, q=(0, 1), beta=positive)(q=0.8, beta=1.0)
    assert_allclose(counts.mean(), 4)
    assert np.isnan(ll.family(pm.HalfCauchy, beta=positive)(beta=1.0).mean())


def test_a_row_with_no_number_of_trials_is_missing():
    rows = pd.DataFrame({"y": [1, 4, 2, 3], "k": [5, np.nan, 6, 4]})
    model = ll.Binomial(k="k", p="y ~ 1")
    with pytest.raises(ll.DataError, match="nan_policy"):
        ll.fit(model, rows)
    assert_allclose(ll.fit(model, rows, nan_policy="omit").estimate["p_coef"], np.log(6 / 9), 1e-6)


def test_numbered_categories_are_levels_unless_they_are_zero_and_one():
    for values, levels in (([1, 2, 2, 2], [1, 2]), ([0, 1, 1, 1], [1, 0])):
        assert_allclose(ll.fit(ll.Bernoulli(), pd.Categorical(values, levels)).estimate["p"], 0.75)
