"""Marginal means, links, penalties and outcomes in categories, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll

FRAME = pd.DataFrame({"arm": np.repeat(["a_1", "b", "c"], 12), "site": np.tile(["u", "v"], 18)})
Y = np.random.default_rng(0).normal(np.repeat([1.0, 2.0, 2.5], 12))
GROUPS = Y.reshape(3, -1)


def test_pairs_of_means_are_tukeys():
    means = ll.marginal_means(ll.fit(ll.Normal(mu="~ arm"), Y, covariates=FRAME), "arm")
    assert_allclose(means.values[0], GROUPS.mean(axis=1))
    table = ll.coefficient_table(ll.contrasts(means, "arm"), simultaneous=True)
    tukey, pairs = stats.tukey_hsd(*GROUPS), np.triu_indices(3, 1)
    assert_allclose(table["estimate"].abs(), np.abs(tukey.statistic[pairs]))
    assert_allclose(table["p_value"], tukey.pvalue[pairs], atol=2e-3)
    limits = tukey.confidence_interval()
    assert_allclose(table["upper"] - table["lower"], (limits.high - limits.low)[pairs], rtol=3e-3)


def test_a_mean_over_an_empty_cell_is_blank():
    kept = ~((FRAME["arm"] == "c") & (FRAME["site"] == "v"))
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(ll.Normal(mu="~ arm * site"), Y[kept], covariates=FRAME[kept])
    table = ll.coefficient_table(ll.marginal_means(fit, "arm"))
    assert_allclose(table["estimate"], [*GROUPS[:2].mean(axis=1), np.nan])
    for text in (table.to_markdown(), table.to_html(), table.to_latex()):
        assert "nan" not in text.lower()
    assert "a\\_1" in table.to_latex()


def test_bad_input_is_named():
    fit = ll.fit(ll.Normal(mu="~ arm"), Y, covariates=FRAME)
    with pytest.raises((ll.ModelError, ll.DataError), match="colour"):
        ll.marginal_means(fit, "colour")
    with pytest.raises(ll.ModelError, match="link"):
        ll.Formula("~ arm", link="cube")
    with pytest.raises(ll.DataError, match="no order"):
        ll.fit(ll.Ordinal(), ["low", "high", "low"])


@pytest.mark.parametrize(
    ("link", "function"),
    [
        ("probit", special.ndtri),
        ("cloglog", lambda p: np.log(-np.log1p(-p))),
        ("log", np.log),
        ("identity", lambda p: p),
        ("inverse", lambda p: 1 / p),
    ],
)
def test_each_link_maps_the_shares_of_the_groups(link, function):
    fit = ll.fit(ll.Bernoulli(p=ll.Formula("~ 0 + arm", link=link)), Y > 1.7, covariates=FRAME)
    assert_allclose(fit.values[0], function(np.mean(GROUPS > 1.7, axis=1)), atol=1e-6)


def test_jeffreys_penalty_adds_a_half_to_each_count():
    y = (Y > 1.7) | (FRAME["arm"] == "c").to_numpy()
    model = ll.Bernoulli(p="~ 0 + arm")
    with pytest.warns(ll.FitWarning, match="jeffreys"):
        plain = ll.fit(model, y, covariates=FRAME)
    fit = ll.fit(model, y, covariates=FRAME, penalty="jeffreys")
    assert_allclose(special.expit(fit.values[0]), (y.reshape(3, -1).sum(axis=1) + 0.5) / 13, 1e-6)
    assert np.isfinite(ll.coefficient_table(fit)[["lower", "upper", "p_value"]]).all(axis=None)
    with pytest.raises(ll.ModelError, match="penal"):
        ll.compare([fit, plain])


def test_a_saturated_multinomial_predicts_each_share():
    y = np.random.default_rng(1).permutation(np.tile(["x", "y", "z"], 12))
    fit = ll.fit(ll.Categorical(p="~ site"), y, covariates=FRAME)
    found = ll.predict(fit, pd.DataFrame({"site": ["u", "v"]})).estimate["probability"]
    assert_allclose(found, pd.crosstab(FRAME["site"], y, normalize="index"), atol=1e-7)


def test_proportional_odds_agree_with_a_plain_optimiser():
    rng = np.random.default_rng(2)
    x = rng.normal(size=200)
    codes = np.digitize(x + rng.logistic(size=200), [-1, 0, 1.5])

    def loss(p):
        cuts = np.array([-np.inf, *p[1:], np.inf])
        shares = special.expit(cuts[codes + 1] - p[0] * x) - special.expit(cuts[codes] - p[0] * x)
        return -np.log(np.maximum(shares, 1e-300)).sum()

    y = pd.Categorical.from_codes(codes, ["none", "mild", "bad", "worst"], ordered=True)
    fit = ll.fit(ll.Ordinal(eta="~ x"), y, covariates={"x": x})
    assert_allclose(fit.values[0], optimize.minimize(loss, [1, -1, 0, 1.5]).x, atol=1e-4)
    assert ll.goodness_of_fit(fit, draws=99).p_value > 0.01


@pytest.mark.parametrize("kind", [ll.ZeroInflated, ll.Hurdle])
def test_excess_zeros_reproduce_the_share_of_zeros_and_the_mean(kind):
    rng = np.random.default_rng(3)
    y = rng.poisson(3, 300) * (rng.random(300) < 0.6)
    fitted = ll.fit(kind(ll.Poisson()), y).distribution
    assert_allclose([fitted.pdf(0), fitted.mean()], [np.mean(y == 0), y.mean()], rtol=1e-6)


def test_families_by_their_means():
    beta_binomial, reference = ll.BetaBinomial(k=9, p=0.3, nu=5), stats.betabinom(9, 1.5, 3.5)
    at = np.arange(-1, 11)
    assert_allclose(beta_binomial.cdf(at), reference.cdf(at), atol=1e-12)
    assert_allclose(beta_binomial.sf(at), reference.sf(at), atol=1e-12)
    fit = ll.fit(ll.Gamma(mu="~ 0 + arm"), np.exp(Y), covariates=FRAME)
    assert_allclose(fit.estimate["mu_coef"], np.log(np.exp(GROUPS).mean(axis=1)), rtol=1e-6)
