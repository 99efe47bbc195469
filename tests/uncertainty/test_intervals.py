"""Profile, exact and calibrated intervals."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodlab as ll
from likelihoodlab.solvers.diagnosing.verdict import solve

CUTOFF = stats.chi2.ppf(0.95, 1)
Y = np.array([3.4, 2.7, 8.9, 2.2, 4.1, 6.3, 2.5, 3.0, 5.6, 2.9])


def test_profile_of_a_regression_has_its_closed_form(line):
    fit, design, y = line
    peer = sm.OLS(y, design).fit()
    half = peer.bse * np.sqrt(18 * np.expm1(CUTOFF / 20))
    limits = ll.interval(fit, method="profile")
    assert_allclose(limits["beta"], peer.params[:, None] + half[:, None] * [-1, 1], rtol=1e-6)
    ratio = (fit.estimate["sigma"] / limits["sigma"]) ** 2
    assert_allclose(20 * (ratio - 1 - np.log(ratio)), CUTOFF, rtol=1e-5)


def test_derived_profile_equals_that_of_the_reparametrised_model(gamma_fit, servings):
    derived = ll.derive(
        gamma_fit, mu=lambda alpha, beta: alpha / beta, sigma=lambda alpha, mu: mu / np.sqrt(alpha)
    )
    with pm.Model():
        pm.Gamma("y", mu=pm.HalfFlat("mu"), sigma=pm.HalfFlat("sigma"), observed=servings)
        direct = ll.fit()
    for call in (
        ll.standard_error,
        lambda fit, **names: ll.interval(fit, method="profile", **names),
    ):
        ours, theirs = (
            call(fit, var_names=["mu", "sigma"]).to_dataarray() for fit in (derived, direct)
        )
        assert_allclose(ours, theirs, rtol=1e-6)


def test_tail_probability_follows_its_parameter():
    fit = ll.derive(ll.fit(ll.Exponential(), Y), tail=lambda distribution: distribution.sf(60))
    limits = ll.interval(fit, method="profile")
    assert_allclose(limits["tail"], np.exp(-60 * limits["lam"].values[::-1]), rtol=1e-4)


@pytest.mark.parametrize(("last", "lower"), [(27, 31), (28, 33)])
def test_unknown_k_has_no_upper_end(last, lower):
    limits = ll.interval(ll.fit(ll.Binomial(), [16, 18, 22, 25, last]), method="profile")
    assert limits["k"].values.tolist() == [lower, np.inf]
    assert limits["p"][0] == 0


def test_curves_and_regions_have_their_closed_forms():
    fit = ll.fit(ll.Normal(), Y)
    curve = ll.profile(fit).sel(parameter="mu")
    assert_allclose(
        curve["deviance"], 10 * np.log1p((curve["value"] - Y.mean()) ** 2 / Y.var()), atol=1e-8
    )
    assert curve["deviance"][[0, -1]].min() > CUTOFF
    region = ll.profile_region(fit, var_names=["mu", "sigma"], points=7)
    heights = stats.norm.logpdf(
        Y[:, None, None], region["mu"].values[:, None], region["sigma"].values
    )
    assert_allclose(region, 2 * (fit.log_likelihood - heights.sum(axis=0)), atol=1e-8)


def test_set_in_two_pieces_is_reported():
    y = np.array([-5.2, -5.0, 4.9, 5.0, 0.5, 60.0])
    fit = ll.fit(ll.Cauchy(beta=0.3), y)
    with pytest.warns(ll.FitWarning, match="pieces"):
        limits = ll.interval(fit, method="profile")["alpha"]
    grid = np.linspace(-10, 10, 20_001)
    inside = grid[
        2 * (fit.log_likelihood - stats.cauchy.logpdf(y[:, None], grid, 0.3).sum(0)) < CUTOFF
    ]
    assert_allclose(limits, inside[[0, -1]], atol=1e-3)


def test_profile_around_a_lesser_maximum_gives_no_interval():
    fit = ll.fit(ll.Cauchy(beta=1), [-2.0, -1.9, 2.0, 2.1, 3.5])
    with np.errstate(all="ignore"):
        lesser = replace(
            fit, solution=solve(fit.problem, np.array([[-1.9]])), other_maxima=fit.other_maxima[:0]
        )
    assert lesser.log_likelihood < fit.log_likelihood - 1
    with pytest.warns(ll.FitWarning, match="better optimum"):
        assert ll.interval(lesser, method="profile")["alpha"].isnull().all()


@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
def test_exact_intervals_are_the_default():
    tails, squares = np.array([0.025, 0.975]), 10 * Y.var()
    for model, data, name, expected in [
        (ll.Normal(), Y, "mu", stats.ttest_1samp(Y, 0).confidence_interval()),
        (ll.Normal(), Y, "sigma", np.sqrt(squares / stats.chi2.isf(tails, 9))),
        (ll.Normal(sigma=2), Y, "mu", stats.norm.interval(0.95, Y.mean(), 2 / np.sqrt(10))),
        (ll.Exponential(), Y, "lam", stats.chi2.ppf(tails, 20) / (2 * Y.sum())),
        (ll.Uniform(lower=0), Y, "upper", [8.9, 8.9 / 0.05**0.1]),
        (ll.Poisson(), [0] * 12, "mu", [0, -np.log(0.025) / 12]),
        (ll.Binomial(k=5), [1, 0, 2], "p", stats.binomtest(3, 15).proportion_ci()),
    ]:
        limits = ll.interval(ll.fit(model, data))
        assert (limits.attrs["method"], limits.attrs["ci_prob"]) == ("exact", 0.95)
        assert_allclose(limits[name], expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["exact", "profile", "wald"])
def test_one_sided_and_unequal_tails(method):
    fit = ll.fit(ll.Exponential(), Y)

    def limits(**options):
        return ll.interval(fit, method=method, **options)["lam"].values

    assert_allclose(limits(alternative="less"), [0, limits(ci_prob=0.9)[1]])
    assert_allclose(limits(alternative="greater"), [limits(ci_prob=0.9)[0], np.inf])
    assert_allclose(
        limits(alternative=(0.01, 0.04)), [limits(ci_prob=0.98)[0], limits(ci_prob=0.92)[1]]
    )


def test_calibration_recovers_the_exact_intervals_of_a_small_regression(line):
    fit, design, y = line
    peer, limits = sm.OLS(y, design).fit(), ll.interval(fit, method="calibrated")
    exact = {
        "beta": peer.conf_int(),
        "sigma": np.sqrt(peer.ssr / stats.chi2.isf([0.025, 0.975], 18)),
    }
    for name, expected in exact.items():
        assert np.all(
            np.abs(limits[name].values - expected).ravel() < 4 * limits[name].attrs["mc_error"]
        )
    assert limits.equals(ll.interval(fit, method="calibrated"))


@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
@pytest.mark.parametrize(
    ("model", "data"),
    [(ll.Poisson(), [0] * 12), (ll.Poisson(), [0, 2, 0, 1]), (ll.Uniform(lower=0), Y)],
)
def test_calibration_inverts_the_test_where_nothing_is_a_pivot(model, data):
    fit = ll.fit(model, data)
    ours, exact = (
        ll.interval(fit, method=m, draws=9999).to_dataarray() for m in ("calibrated", "exact")
    )
    assert_allclose(ours, exact, atol=0.04 * np.ptp(exact.values))


def test_calibration_of_a_function_near_its_own_minimum():
    fit = ll.derive(ll.fit(ll.Normal(sigma=1), [0.1]), square=lambda mu: mu**2)
    limits = ll.interval(fit, var_names="square")["square"]
    assert_allclose(np.sqrt(limits), [0, 0.1 + 1.96], atol=0.2)


def test_profile_of_a_square_takes_the_further_branch():
    fit = ll.derive(ll.fit(ll.Exponential(), Y), square=lambda lam: (lam - 0.25) ** 2)
    limits = ll.interval(fit, method="profile")
    assert_allclose(limits["square"], [0, np.max((limits["lam"] - 0.25) ** 2)], rtol=1e-5)


@pytest.mark.slow
def test_boundary_that_the_data_press_against_keeps_a_width():
    with pm.Model(), pytest.warns(ll.FitWarning):
        pm.Normal("y", pm.HalfFlat("mu"), 1, observed=[-2.9])
        fit = ll.fit()

    def two_sided_p(mu):
        root = np.sqrt((-2.9 - mu) ** 2 - 2.9**2)
        return stats.norm.sf(root) + stats.norm.cdf(-2.9 - mu) - 0.05

    # Feldman and Cousins (1998), table X, give 0.44.
    limits = ll.interval(fit, method="calibrated", draws=4999)
    assert_allclose(limits["mu"], [0, optimize.brentq(two_sided_p, 0.01, 2)], atol=0.05)
    assert ll.interval(fit).attrs["method"] == "calibrated"
