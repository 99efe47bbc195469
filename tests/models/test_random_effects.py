"""Random effects in formulas, against the analysis of variance and direct integration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import likelihoodlab as ll
from likelihoodlab.models.formulas.correlations import Correlations
from likelihoodlab.models.formulas.effect_terms import split_formula

GROUPS, EACH = 8, 6


@pytest.fixture(scope="module")
def frame():
    rng, group = np.random.default_rng(3), np.repeat(np.arange(GROUPS), EACH)
    x = np.tile(np.arange(EACH) - 2.5, GROUPS)
    y = 5 + rng.normal(0, 2, GROUPS)[group] + (1 + rng.normal(0, 0.8, GROUPS)[group]) * x
    columns = {"x": x, "site": [f"s{k}" for k in group], "arm": np.where(group % 2, "b", "a")}
    return pd.DataFrame({**columns, "y": y + rng.normal(size=len(x))})


@pytest.fixture(scope="module")
def by_reml(frame):
    return ll.fit(ll.Normal(mu="~ 1 + (1 | site)"), frame["y"], covariates=frame, reml=True)


def mean_squares(frame):
    y = frame["y"].to_numpy().reshape(GROUPS, EACH)
    return EACH * y.mean(axis=1).var(ddof=1), y.var(axis=1, ddof=1).mean()


@pytest.mark.parametrize(
    ("formula", "fixed", "n_terms"),
    [
        ("~ x + (1|g)", "~ x", 1),
        ("~ (1 + x || g) + x - 1", "~ 1 + x - 1", 1),
        ("~ 0 + (1|a/b) + x + (0 + x|a:b)", "~ 0 + x", 2),
        ("~ I((x > 0) | (z > 0))", "~ I((x > 0) | (z > 0))", 0),
    ],
)
def test_terms_are_taken_out_of_a_formula(formula, fixed, n_terms):
    found, terms = split_formula("mu", formula)
    assert found.split() == fixed.split() and len(terms) == n_terms


def test_reml_gives_the_analysis_of_variance(frame, by_reml):
    (between, within), table = mean_squares(frame), ll.coefficient_table(by_reml)
    deviations = table.loc[["mu_sd[site: Intercept]", "sigma"], "estimate"]
    assert_allclose(deviations, np.sqrt([(between - within) / EACH, within]), rtol=1e-6)
    test = stats.ttest_1samp(frame.groupby("site")["y"].mean(), 0)
    found = table.loc["mu_coef[Intercept]", ["df", "p_value", "lower", "upper"]].astype(float)
    assert_allclose(found, [test.df, test.pvalue, *test.confidence_interval()], rtol=1e-4)


def test_an_effect_between_groups_gets_the_f_test_of_their_means(frame):
    fit = ll.fit(ll.Normal(mu="~ arm * x + (1 | site)"), frame["y"], covariates=frame, reml=True)
    means = frame.groupby(["arm", "site"])["y"].mean()
    test = stats.f_oneway(means["a"], means["b"])
    for kind in (2, 3):
        row = ll.term_tests(fit, type=kind).loc[("mu", "arm")]
        found = row[["statistic", "denominator_df", "p_value"]].astype(float)
        assert_allclose(found, [test.statistic, GROUPS - 2, test.pvalue], rtol=1e-4)


# The error, degrees of freedom and p-value are those of R's pbkrtest 0.5.5, and the last figure is
# lme4's plain error. The first sample's correlation is on its bound.
@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
@pytest.mark.parametrize(
    ("seed", "expected", "plain"),
    [(0, [0.576525, 2.44737, 0.889467], 0.390542), (2, [0.727802, 5.57986, 0.977216], 0.613038)],
)
def test_few_unbalanced_groups_get_the_kenward_roger_adjustment(seed, expected, plain):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(8), [4, 9, 5, 10, 6, 4, 8, 7])
    x, effects = rng.normal(size=len(site)), rng.normal(size=(2, 8))[:, site]
    y = effects[0] + effects[1] * x + rng.normal(size=len(site))
    rows = {"site": site, "arm": site % 2, "x": x}
    fit = ll.fit(ll.Normal(mu="~ arm + x + (x | site)"), y, covariates=rows, reml=True)
    row = ll.coefficient_table(fit, var_names="mu_coef").loc["mu_coef[arm]"]
    assert_allclose(row[["se", "df", "p_value"]].astype(float), expected, rtol=1e-4)
    assert_allclose(ll.term_tests(fit).loc[("mu", "arm"), "p_value"], expected[2], rtol=1e-4)
    assert_allclose(ll.standard_error(fit, method="observed")["mu_coef"][1], plain, rtol=1e-4)


def test_balanced_slopes_have_a_closed_form(frame):
    fit = ll.fit(ll.Normal(mu="~ x + (x | site)"), frame["y"], covariates=frame)
    design = np.column_stack([np.ones(EACH), frame["x"][:EACH]])
    lines, squares, *_ = np.linalg.lstsq(design, frame["y"].to_numpy().reshape(GROUPS, EACH).T)
    noise = squares.sum() / (GROUPS * (EACH - 2))
    covariance = np.cov(lines, bias=True) - noise * np.linalg.inv(design.T @ design)
    deviations = np.sqrt(np.diag(covariance))
    assert_allclose(fit.estimate["mu_sd"], deviations, rtol=1e-6)
    assert_allclose(fit.estimate["mu_corr"], covariance[0, 1] / deviations.prod(), rtol=1e-5)
    assert fit.layout.labels[4] == "mu_corr[site: Intercept, x]"
    assert ll.latent_values(fit)["mu_by_site"].dims == ("site", "mu_by_site_term", "statistic")


def test_predictions_shrink_each_group_to_the_mean(frame, by_reml):
    (between, within), mean = mean_squares(frame), frame["y"].mean()
    own = frame.groupby("site")["y"].mean()[["s5", "s0"]]
    known = ll.predict(by_reml, {"site": own.index}).estimate["mean"]
    assert_allclose(known, mean + (1 - within / between) * (own - mean), rtol=1e-6)
    assert_allclose(by_reml.distribution.mean()[0], known[1], rtol=1e-9)
    variance = ll.predict(
        by_reml, {"site": ["new"]}, groups="average", v=lambda distribution: distribution.variance()
    )
    assert_allclose(variance.estimate["v"], within + (between - within) / EACH, rtol=1e-6)
    with pytest.raises(ll.DataError, match=r"group 'new' of 'site'.*average"):
        ll.predict(by_reml, {"site": ["new"]})


def test_the_average_count_is_a_lognormal_mean(frame):
    counts = np.round(np.exp(frame["y"] / 4))
    fit = ll.fit(ll.Poisson(mu="~ x + (1 | site)"), counts, covariates=frame)
    (a, b), [spread] = fit.estimate["mu_coef"].values, fit.estimate["mu_sd"].values
    for groups, expected in (("typical", a + b), ("average", a + b + spread**2 / 2)):
        found = ll.predict(fit, {"x": [1.0]}, groups=groups, mean="mu").estimate["mean"]
        assert_allclose(found, np.exp(expected), rtol=1e-6)


def test_a_censored_frailty_model_matches_direct_integration(frame):
    lives = np.exp(frame["y"].to_numpy() / 4)
    seen = ll.Intervals(lives.clip(max=6), np.where(lives > 6, np.inf, lives))
    fit = ll.fit(ll.Weibull(beta="~ x + (1 | site)"), seen, covariates=frame)
    at = {name: value.values for name, value in fit.estimate.items()}

    def marginal(y):
        def density(z):
            scale = np.exp(at["beta_coef"] @ [np.ones(EACH), frame["x"][:EACH]] + at["beta_sd"] * z)
            rows = stats.weibull_min(at["alpha"], 0, scale)
            return stats.norm.pdf(z) * np.where(y > 6, rows.sf(6), rows.pdf(y)).prod()

        return integrate.simpson([*map(density, z := np.linspace(-5, 5, 161))], x=z)

    expected = np.log([*map(marginal, lives.reshape(GROUPS, EACH))]).sum()
    assert_allclose(fit.log_likelihood, expected, atol=1e-5)


def test_the_order_of_rows_and_missing_ones_change_nothing(frame):
    model = ll.Normal(mu="~ x + (1 | site)")
    expected = ll.fit(model, frame["y"].drop([3, 20]), covariates=frame.drop([3, 20]))
    messy = frame.assign(site=frame["site"].mask(frame.index == 20).astype("category"))
    y = frame["y"].mask(frame.index == 3)
    found = ll.fit(model, y, covariates=messy.sample(frac=1, random_state=1), nan_policy="omit")
    assert_allclose(found.values, expected.values, rtol=1e-7)
    assert ll.predict(found).estimate["row"].values.tolist() == frame.index.drop([3, 20]).tolist()


def test_a_variance_of_zero_gets_the_mixture_of_two_chi_squares(frame):
    y = frame["y"] - 0.3 * frame.groupby("site")["y"].transform("mean")
    mixed, plain = (ll.fit(ll.Normal(mu=f), y, covariates=frame) for f in ("~ x + (1|site)", "~ x"))
    half = stats.chi2.sf(2 * (mixed.log_likelihood - plain.log_likelihood), 1) / 2
    assert_allclose(ll.lr_test(mixed, plain).p_value, half, rtol=1e-6)


def test_a_band_at_a_variance_of_zero_is_that_of_the_plain_model(frame):
    y = frame["y"] - frame.groupby("site")["y"].transform("mean")
    with pytest.warns(ll.FitWarning, match="edge"):
        mixed = ll.fit(ll.Normal(mu="~ x + (1 | site)"), y, covariates=frame)
    found, expected = (
        ll.interval(ll.predict(fit, {"x": [-1.0, 2.0]}), method="profile")["mean"]
        for fit in (mixed, ll.fit(ll.Normal(mu="~ x"), y, covariates=frame))
    )
    assert_allclose(found, expected, rtol=1e-5)


def test_partial_correlations_cover_the_valid_matrices(rng):
    block = Correlations("r", (7,), -np.ones(7), np.ones(7), sizes=[2, 1, 4])
    values = block.value(free := special.erf(rng.normal(size=(20, 7))), np)
    matrices = np.tile(np.eye(4), (20, 1, 1))
    matrices[:, *np.tril_indices(4, -1)] = values[:, 1:]
    assert np.linalg.eigvalsh(matrices).min() > 0
    assert_allclose(block.free(values), free, atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ x * (1 | site)", {}, "out of place"),
        ("~ x + (1 | )", {}, "out of place"),
        ("~ (1 | ward)", {}, "no column 'ward'"),
        ("~ (1 | log(x))", {}, "must be columns"),
        ("~ (1 | site) + (x | site)", {}, "'Intercept' twice"),
        ("~ (1 | one)", {}, "same 'one'"),
        ("~ (1 | site)", {"weights": np.ones(GROUPS * EACH)}, "`weights` does not apply"),
        ("~ x", {"integration": "laplace"}, "no random effects"),
    ],
)
def test_bad_terms_name_the_cause(frame, formula, options, message):
    with pytest.raises((ll.ModelError, ll.DataError), match=message):
        ll.fit(ll.Normal(mu=formula), frame["y"], covariates=frame.assign(one=1), **options)


def test_a_new_observation_in_a_known_group_when_a_parameter_is_given():
    groups = np.repeat(np.arange(10), 200)
    y = np.random.default_rng(0).normal(10 * groups)
    fit = ll.fit(ll.Normal(mu="~ (1 | g)", sigma=1.0), y, covariates={"g": groups})
    found = ll.prediction_interval(fit, {"g": [2, 7]})["observation"]
    means = y.reshape(10, -1).mean(axis=1)[[2, 7], None]
    assert_allclose(found, means + np.array([-1.96, 1.96]) * np.sqrt(1 + 1 / 200), atol=0.01)
