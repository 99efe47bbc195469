"""Two properties, on simulated data at each kind of limit, and known answers there."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodlab as ll
from likelihoodlab.solvers.diagnosing.faces import _Design

pytestmark = pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
N, TERMS = 36, "~ g + x"


def events(rng, rows):
    """Levels a and d have none, and c has one."""
    y = np.where(rows["g"] == "b", rng.poisson(2, N), 0)
    y[np.argmax(rows["g"] == "c")] = 1
    return y


def times(rng, rows):
    t = np.where(rows["g"] == "a", 9.0, rng.weibull(1.5, N))
    return np.column_stack([t, np.where(t < 9, t, np.inf)])


# A model, and how its data are drawn.
KINDS = {
    "empty levels": (ll.Poisson(mu=TERMS), events),
    "levels with no success": (
        ll.Bernoulli(p=TERMS),
        lambda *a: 1 * (events(*a) > 1) | events(*a) % 2,
    ),
    "a probit with such levels": (
        ll.Bernoulli(p=ll.Formula(TERMS, link="probit")),
        lambda *a: 1 * (events(*a) > 1) | events(*a) % 2,
    ),
    "no success at all": (ll.Bernoulli(p=TERMS), lambda *_: np.zeros(N, int)),
    "separation": (ll.Bernoulli(p=TERMS), lambda _, rows: 1 * (rows["x"] > 0.2).to_numpy()),
    "no overdispersion": (ll.NegativeBinomial(mu=TERMS), lambda rng, _: rng.binomial(6, 0.5, N)),
    "no extra zeros": (ll.ZeroInflated(ll.Poisson(mu=TERMS)), lambda rng, _: 1 + rng.poisson(1, N)),
    "only ones": (
        ll.Hurdle(ll.Poisson(mu=TERMS)),
        lambda rng, rows: np.minimum(rng.poisson(2, N), np.where(rows["g"] == "d", 1, 99)),
    ),
    "a censored level": (ll.Weibull(beta=TERMS), times),
}


def drawn(kind, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"g": np.resize(list("abcd"), N), "x": rng.normal(size=N)})
    return KINDS[kind][0], rows, KINDS[kind][1](rng, rows)


def fitted(model, rows, y):
    return ll.fit(model, ll.Intervals(*y.T) if y.ndim > 1 else y, covariates=rows)


def ratios(result):
    return ll.contrasts(ll.marginal_means(result, "g", at={"x": 0.0}), "g", ratio=True)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_replicate_equals_a_fresh_fit_of_its_rows(kind, seed):
    model, rows, y = drawn(kind, seed)
    jackknife = ll.jackknife(fitted(model, rows, y))
    for i in (1, 2):
        fresh = fitted(model, rows.drop(i).reset_index(drop=True), np.delete(y, i, axis=0))
        assert jackknife.status[i] == fresh.status
        for one, other in ((jackknife, fresh), (ratios(jackknife), ratios(fresh))):
            for name, want in other.estimate.items():
                assert_allclose(one.replicates[name][i], want, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_recoding_a_factor_changes_no_prediction_or_interval(kind, seed):
    model, rows, y = drawn(kind, seed)
    found = []
    for order in ("abcd", "bdca"):
        coded = rows.assign(g=pd.Categorical(rows["g"], list(order)))
        means = ll.predict(fitted(model, coded, y), coded.head(4))
        found.append([means.estimate["mean"], *ll.interval(means, method="profile")["mean"].T])
    assert_allclose(*found, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("order", ["abcd", "bdca"])
@pytest.mark.parametrize("shift", [0, 2000])
def test_a_new_count_in_each_level_with_no_events_allows_for_half_an_event(order, shift):
    model, rows, y = drawn("empty levels", 0)
    rows = rows.assign(g=pd.Categorical(rows["g"], list(order)), x=rows["x"] + shift)
    new = pd.DataFrame({"g": ["a", "d"], "x": shift})
    limits = ll.prediction_interval(fitted(model, rows, y), new, draws=100, random_seed=0)
    assert_allclose(limits["observation"], [[0, stats.poisson.ppf(0.975, 0.5 / 9)]] * 2)


@pytest.mark.parametrize("kind", ["no success at all", "separation", "a probit with such levels"])
def test_a_limit_is_no_maximum_and_takes_away_no_parameter(kind):
    model, rows, y = drawn(kind, 0)
    fit = fitted(model, rows.assign(x=rows["x"] + 2000), y)
    assert fit.status == "no_maximum"
    assert_allclose(fit.aic, 2 * 5 - 2 * fit.log_likelihood)


@pytest.mark.parametrize("kind", ["no success at all", "separation"])
def test_outcomes_that_the_fit_makes_certain_show_no_lack_of_fit(kind):
    fit = fitted(*drawn(kind, 0))
    assert ll.goodness_of_fit(fit, statistic="smooth", random_seed=0).p_value == 1


def test_rows_in_and_beside_the_gap_between_separated_classes():
    x = np.array([-3, -2, -1, -0.004, 0.004, 1, 2, 3])
    fit, new = ll.fit(ll.Bernoulli(p="~ x"), 1 * (x > 0), covariates={"x": x}), [-0.01, 0, 0.01]
    own = ll.predict(fit, {"x": new}, chance=lambda distribution: distribution.mean())
    assert_allclose(own.estimate["chance"], [0, np.nan, 1])
    limits = ll.prediction_interval(fit, {"x": new}, draws=100, random_seed=0)["observation"]
    assert_allclose(limits[1], [0, 1])


LOG_CHANCES = {
    "logit": lambda eta: (-np.logaddexp(0, -eta), -np.logaddexp(0, eta)),
    "probit": lambda eta: (stats.norm.logcdf(eta), stats.norm.logsf(eta)),
    "cloglog": lambda eta: (stats.gumbel_l.logcdf(eta), stats.gumbel_l.logsf(eta)),
}


@pytest.mark.parametrize("link", LOG_CHANCES)
@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 3))])
def test_each_term_of_completely_separated_data_has_its_deviance(link, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"g": np.resize(list("abc"), N), "x": rng.normal(size=N)})
    rows["w"] = rng.random(N)
    y = (3 * rows["x"] + 6 * rows["w"] + rows["g"].map({"a": -3, "b": -1, "c": -30}) > 0).to_numpy()
    model = ll.Bernoulli(p=ll.Formula("~ x + w + g", link=link))
    fit = ll.fit(model, 1 * y, covariates=rows.assign(x=5 + rows["x"] / 1000))
    found = ll.term_tests(fit, method="asymptotic")["statistic"]

    def deviance(b, design):
        return -2 * np.where(y, *LOG_CHANCES[link](design @ b)).sum()

    for term in "xwg":
        others = pd.get_dummies(rows.drop(columns=term), drop_first=True).assign(one=1)
        with np.errstate(all="ignore"):
            least = optimize.minimize(
                deviance, np.zeros(others.shape[1]), others.to_numpy(float)
            ).fun
        assert_allclose(found["p", term], least, atol=5e-3)


@pytest.mark.parametrize("link", LOG_CHANCES)
def test_a_level_with_only_successes_is_on_a_face_under_each_link(link):
    rows = {"g": np.repeat(list("ab"), 6)}
    y = [1] * 6 + [0, 1, 1, 0, 0, 0]
    fit = ll.fit(ll.Bernoulli(p=ll.Formula("~ g", link=link)), y, covariates=rows)
    # The mid-p limit is the chance at which six successes have a probability of 5%.
    limits = ll.interval(ll.predict(fit, {"g": ["a"]}))["mean"]
    assert_allclose(limits, [[0.05 ** (1 / 6), 1]], rtol=1e-4)


def test_a_year_beside_a_level_with_only_the_lowest_rating_changes_no_interval():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": np.resize(list("abc"), N), "x": rng.normal(size=N)})
    y, found = np.where(rows["g"] == "c", 0, rng.integers(3, size=N)), []
    for shifted in (rows, rows.assign(x=rows["x"] + 2000)):
        fit = ll.fit(ll.Ordinal(TERMS), y, covariates=shifted)
        assert fit.solution.is_on_face[0]
        found.append(ll.interval(ll.predict(fit, shifted.head(3)))["probability"])
    assert_allclose(*found, atol=2e-3)


def test_two_levels_with_no_events_have_no_ratio_and_no_difference():
    model, rows, y = drawn("empty levels", 0)
    fit = fitted(model, rows, y)
    assert_allclose(fit.estimate["mu_coef"][:4], [-np.inf, np.inf, np.inf, np.nan])
    assert_allclose(ratios(fit).estimate["mean_ratio"][[0, 1, 2, 4]], [0, 0, np.nan, np.inf])
    differences = ll.contrasts(ll.marginal_means(fit, "g"), "g").estimate["mean_difference"]
    assert differences.sel(contrast="a - d") == 0


def test_the_rate_of_a_level_with_no_events_ends_at_half_the_cut_off():
    fit = ll.fit(ll.Poisson(mu="~ g"), [0, 0, 0, 2, 5, 3], covariates={"g": list("aaabbb")})
    limits = ll.interval(ll.marginal_means(fit, "g"), method="profile")["mean"].sel(g="a")
    assert_allclose(limits, [0, stats.chi2.ppf(0.95, 1) / 2 / 3], rtol=1e-5)


def test_a_pymc_model_has_the_same_face():
    g, y = np.repeat([0, 1, 2], 4), [0, 0, 0, 0, 1, 3, 2, 2, 0, 0, 0, 0]
    with pm.Model():
        effects = pm.math.concatenate([[0.0], pm.Flat("b", shape=2)])
        pm.Poisson("y", pm.math.exp(pm.Flat("a") + effects[g]), observed=y)
        fit = ll.derive(ll.fit(), rate=lambda a, b: np.exp(a + b[0]))
    assert_allclose(fit.estimate["b"], [np.inf, np.nan])
    assert_allclose(fit.estimate["rate"], 2, rtol=1e-6)


def test_replicates_of_a_scale_of_either_sign_leave_zero(rng):
    # The groups have equal means, so the estimate is zero. A replicate leaves zero when its F ratio
    # exceeds G / (G - 1).
    g, y = np.repeat(np.arange(10), 5), rng.normal(size=(10, 5))
    with pm.Model():
        mu = pm.Flat("mu") + pm.Flat("tau", initval=1) * pm.Normal("u", shape=10)[g]
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=(y.T - y.mean(axis=1)).T.ravel())
        boot = ll.bootstrap(ll.fit(latent=["u"]), method="parametric", draws=100, random_seed=0)
    least, most = stats.binom.interval(0.999, 100, stats.f.sf(10 / 9, 9, 40))
    assert least <= np.sum(np.abs(boot.replicates["tau"]) > 1e-3) <= most


def test_the_order_of_the_rows_does_not_decide_whether_a_spike_is_reported():
    # Five rows can be fitted exactly, so the likelihood is unbounded for any nu below 5 / 115.
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.standard_t(3, (120, 5)), columns=list("abcdy"))
    for frame in (rows, rows[::-1], rows.sort_values("y")):
        assert (
            ll.fit(ll.StudentT(mu="~ a + b + c + d"), frame["y"], covariates=frame).status
            == "local"
        )


def test_a_row_that_is_far_out_but_held_by_the_others_is_on_no_face():
    rows = np.array([[1.0, 0, 0], [2, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1]])
    design = _Design(SimpleNamespace(rows=rows), np.ones(3, bool), np.zeros(3, bool))
    sides = np.array([0, 1, 1, 1, 1])
    assert design._candidate(sides, np.zeros(5, bool), np.zeros(0, bool)) is None


def separated_in_one_level():
    """Level b is separated by x, in twelve groups with an effect of their own."""
    rng = np.random.default_rng(4)
    rows = pd.DataFrame(
        {"site": np.arange(96) // 8, "g": ["a", "b"] * 48, "x": rng.normal(size=96)}
    )
    chance = rng.logistic(rng.normal(0, 1.5, 12)[rows["site"]]) > 0
    return rows.assign(y=1 * np.where(rows["g"] == "a", chance, rows["x"] > 0.2))


def test_a_separated_level_leaves_a_mixed_model_of_the_other_rows():
    rows = separated_in_one_level()
    fit = ll.fit(ll.Bernoulli(p="y ~ g * x + (1 | site)"), rows)
    rest = ll.fit(ll.Bernoulli(p="y ~ x + (1 | site)"), rows[rows["g"] == "a"])
    assert fit.solution.is_on_face[0] and "separation" in fit.message
    assert "jeffreys" not in fit.message
    assert_allclose(fit.log_likelihood, rest.log_likelihood, atol=1e-5)
    replicates, others = ll.jackknife(fit), ll.jackknife(rest)
    assert set(replicates.status.values) == {"no_maximum"}
    assert_allclose(replicates.replicates["p_sd"], others.replicates["p_sd"], atol=2e-3)


def test_simulated_replicates_of_a_separated_mixed_model_are_found_on_their_face():
    fit = ll.fit(ll.Bernoulli(p="y ~ g * x + (1 | site)"), separated_in_one_level())
    boot = ll.bootstrap(fit, method="parametric", draws=20, random_seed=0)
    assert set(boot.status.values.ravel()) == {"no_maximum"}


def test_a_year_beside_cutpoints_hides_no_variance_of_zero():
    rows = pd.DataFrame({"site": np.arange(120) // 6, "year": 2000 + np.arange(120) % 6})
    # Every site has much the same ratings, so they vary less than by chance.
    rows["y"] = (
        np.random.default_rng(0).permuted(np.tile([0, 0, 1, 1, 2, 2], (20, 1)), axis=1).ravel()
    )
    fit = ll.fit(ll.Ordinal(eta="y ~ year + (1 | site)"), rows)
    assert set(ll.bootstrap(fit, draws=40, random_seed=1).status.values.ravel()) == {"boundary"}
