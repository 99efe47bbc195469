"""Ratios, means on the link's scale, slopes and a bootstrap's table. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.discrete.discrete_model import Logit

import likelihoodlab as ll


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(5)
    rows = pd.DataFrame({"g": np.repeat(["a", "b"], 150), "h": np.resize(list("pqr"), 300)})
    rows["x"] = rng.gamma(3, size=300)
    eta = 0.5 * (rows["g"] == "b") + 0.4 * rows["x"] - 1 - (rows["h"] == "r")
    return rows.assign(y=1 * (rng.random(300) < special.expit(eta)))


@pytest.fixture(scope="module")
def fit(frame):
    return ll.fit(ll.Bernoulli(p="y ~ g + h + x"), frame)


@pytest.fixture(scope="module")
def peer(frame):
    return Logit.from_formula("y ~ g + h + x", frame).fit(disp=False)


def test_exponentiated_rows_are_odds_ratios(fit, peer):
    table = ll.coefficient_table(fit, method="wald", exponentiate=True)
    assert_allclose(table[["lower", "upper"]], np.exp(peer.conf_int()), rtol=1e-5)
    assert_allclose(table["p_value"], peer.pvalues, rtol=1e-4)


def test_means_on_the_link_scale_have_the_odds_ratio_of_the_coefficient(fit, frame, peer):
    means, b = ll.marginal_means(fit, "g", scale="link"), peer.params.to_numpy()
    eta = b[0] + (b[2] + b[3]) / 3 + b[4] * frame["x"].mean() + np.array([0, b[1]])
    assert_allclose(means.estimate["mean"], special.expit(eta), rtol=1e-6)
    odds = ll.contrasts(means, "g", reference="a", ratio="odds")
    row = ll.coefficient_table(odds).iloc[0]
    assert_allclose([row["estimate"], row["se"]], np.exp(b[1]) * np.r_[1, peer.bse.iloc[1]], 1e-4)
    assert_allclose(row["p_value"], ll.coefficient_table(fit)["p_value"].iloc[1], rtol=1e-2)


def test_odds_of_counts_are_refused(frame):
    means = ll.marginal_means(ll.fit(ll.Poisson(mu="y ~ g"), frame), "g")
    with pytest.raises(ll.ModelError, match="needs probabilities"):
        ll.contrasts(means, "g", ratio="odds")


def test_the_average_slope_is_statsmodels_marginal_effect(fit, peer):
    row, effects = ll.coefficient_table(ll.slopes(fit, "x")).iloc[0], peer.get_margeff()
    assert_allclose(
        row[["estimate", "se"]].tolist(), [effects.margeff[-1], effects.margeff_se[-1]], 1e-4
    )
    with pytest.raises(ll.ModelError, match="no slope"):
        ll.slopes(fit, "g")


def test_slopes_by_level_and_at_values_follow_the_formula(frame):
    fit = ll.fit(ll.Normal(mu="y ~ g * log(x)"), frame)
    b = fit.estimate["mu_coef"].values
    found = ll.slopes(fit, "x", by=["g", "x"], at={"x": [1, 4]})
    assert_allclose(found.estimate["slope"], np.outer([b[2], b[2] + b[3]], [1, 1 / 4]), rtol=1e-6)


def test_the_table_of_a_bootstrap_has_its_interval_and_agrees_with_it(fit):
    boot = ll.bootstrap(fit, draws=499, random_seed=1)
    table = ll.coefficient_table(boot)
    assert_allclose(table[["lower", "upper"]], ll.interval(boot)["p_coef"])
    assert_allclose(table["se"], ll.standard_error(boot)["p_coef"])
    level = 1 - table["p_value"].iloc[2]
    assert np.abs(ll.interval(boot, ci_prob=level)["p_coef"][2]).min() < 0.02 * table["se"].iloc[2]


def test_a_slope_follows_a_transform_that_bends_on_a_far_smaller_scale_than_the_data(rng):
    income = rng.lognormal(10, 1, 100) * (rng.random(100) < 0.8)
    rows = pd.DataFrame({"v": income, "y": rng.normal(0.5 * np.log1p(income))})
    fit = ll.fit(ll.Normal(mu="y ~ log(v + 1)"), rows)
    expected = fit.estimate["mu_coef"].values[1] * np.mean(1 / (1 + income))
    assert_allclose(ll.slopes(fit, "v").estimate["slope"], expected, rtol=1e-3)
    with pytest.raises(ll.ModelError, match="infinitely steep at v = 0"):
        ll.slopes(ll.fit(ll.Normal(mu="y ~ sqrt(v)"), rows), "v")


def test_a_slope_beside_a_jump_is_that_of_the_line(rng):
    rows = pd.DataFrame({"v": np.arange(60), "y": rng.normal(np.arange(60) >= 40)})
    fit = ll.fit(ll.Normal(mu="y ~ v + I(v >= 40)"), rows)
    with pytest.raises(ll.ModelError, match="at v = 40"):
        ll.slopes(fit, "v")
    found = ll.slopes(fit, "v", at={"v": 29.5}).estimate["slope"]
    assert_allclose(found, fit.estimate["mu_coef"].values[1], rtol=1e-7)


@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
def test_the_slope_of_a_reml_fit_has_the_t_test_of_its_coefficient(rng):
    rows = pd.DataFrame({"g": np.arange(64) // 8, "x": rng.normal(size=64)})
    own = rng.normal(size=(2, 8))[:, rows["g"]]
    rows["y"] = rng.normal(own[0] + (0.3 + 0.4 * own[1]) * rows["x"])
    fit, columns = (
        ll.fit(ll.Normal(mu="y ~ x + (x | g)"), rows, reml=True),
        ["df", "upper", "p_value"],
    )
    one, other = ll.coefficient_table(ll.slopes(fit, "x")), ll.coefficient_table(fit)
    assert_allclose(one[columns].iloc[0], other[columns].iloc[1], rtol=1e-4)


def test_a_wald_odds_ratio_has_woolfs_limits():
    rows = pd.DataFrame({"a": ["p", "q"], "y": [12, 5], "k": [20, 20]})
    means = ll.marginal_means(ll.fit(ll.Binomial(k="k", p="y ~ a"), rows), "a", chance="p")
    found = ll.coefficient_table(ll.contrasts(means, "a", ratio="odds"), method="wald")
    reach = 1.959964 * np.sqrt(1 / 12 + 1 / 8 + 1 / 5 + 1 / 15)
    assert_allclose(found[["lower", "upper"]].iloc[0], 4.5 * np.exp([-reach, reach]), rtol=1e-5)


def test_means_over_many_rows_have_the_limits_of_their_rates():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": np.resize([*"ab"], 2400), "t": rng.uniform(1, 2, 2400)})
    rows["y"] = rng.poisson(rows["t"] * np.where(rows["g"] == "a", 1.0, 9.0))
    fit = ll.fit(ll.Poisson(mu="y ~ g + offset(log(t))"), rows)
    means = ll.marginal_means(fit, "g", average="data")
    found = ll.coefficient_table(means, method="profile")[["lower", "upper"]].to_numpy()
    sums = rows.groupby("g").sum()
    events, exposure = sums[["y"]].to_numpy(), sums[["t"]].to_numpy()
    ratios = found / rows["t"].mean() * exposure / events
    np.testing.assert_allclose(2 * events * (ratios - 1 - np.log(ratios)), 3.8414588, 1e-4)
    assert ll.coefficient_table(ll.contrasts(means, "g"))["p_value"].item() == 0
