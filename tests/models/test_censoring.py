"""Censoring, truncation and frequency tables."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.likelihood.graphs import evaluate, snapshot


def mixed(y):
    """Exact, left, right and interval-censored rows in one sample."""
    low, high = np.quantile(y, [0.15, 0.8])
    middle = y[(y >= low) & (y <= high)]
    return stats.CensoredData(
        middle[::2],
        left=np.full(np.sum(y < low), low),
        right=np.full(np.sum(y > high), high),
        interval=middle[1::2, None] * [0.9, 1.2],
    )


@np.errstate(divide="ignore")
def tightly(function, start, args=(), disp=0):
    return optimize.fmin(function, start, args, xtol=1e-10, ftol=1e-12, maxfun=9999, disp=0)


@pytest.mark.parametrize(
    ("model", "twin", "convert"),
    [
        (ll.Gamma(), stats.gamma, lambda a, _, scale: [a, 1 / scale]),
        (ll.Weibull(), stats.weibull_min, lambda c, _, scale: [c, scale]),
        (ll.LogNormal(), stats.lognorm, lambda s, _, scale: [np.log(scale), s]),
    ],
    ids=["Gamma", "Weibull", "LogNormal"],
)
@pytest.mark.slow
def test_all_kinds_of_censoring_match_scipy(model, twin, convert, rng):
    data = mixed(rng.gamma(3, 2, 50))
    fit = ll.fit(model, data)
    assert fit.status == "ok"
    assert_allclose(
        fit.estimate.to_dataarray(), convert(*twin.fit(data, floc=0, optimizer=tightly)), rtol=1e-6
    )


@pytest.mark.parametrize(
    "truth",
    [
        ll.Normal(3, 2),
        ll.Laplace(3, 2),
        ll.Logistic(3, 2),
        ll.Cauchy(3, 2),
        ll.StudentT(3, 5, 2),
        ll.Exponential(2),
        ll.Pareto(3, 2),
        ll.Gumbel(3, 2),
        ll.GEV(3, 2, -0.2),
        ll.GeneralizedPareto(3, 2, 0.2),
        ll.Uniform(2, 5),
        ll.Beta(2, 5),
        ll.Mixture([ll.Normal(0, 1), ll.Normal(3, 2)], w=[0.3, 0.7]),
    ],
    ids=lambda truth: truth.name,
)
def test_tail_areas_of_each_family_match_scipy(truth):
    x = truth.quantile(np.array([1e-6, 0.2, 0.6, 1 - 1e-6]))
    below, above = evaluate(snapshot([truth.graph_logcdf(x), truth.graph_logsf(x)], {}), {})
    assert_allclose(below, np.log(truth.cdf(x)), rtol=1e-6)
    assert_allclose(above, np.log(truth.sf(x)), rtol=1e-6)


@pytest.mark.slow
def test_far_tails_keep_their_value():
    data = stats.CensoredData([1.0, 2.0, 3.0], right=[800.0])
    for model, at, expected in [
        (ll.Weibull(), {"alpha": 1, "beta": 1}, -800),
        (ll.Exponential(), {"lam": 1}, -800),
        (ll.Gamma(), {"alpha": 2, "beta": 1}, np.log(801) - 800),
        (ll.Normal(), {"mu": 0, "sigma": 1}, special.log_ndtr(-800)),
    ]:
        rows = ll.log_likelihood(ll.fit(model, data), at=at, pointwise=True)["y"]
        assert_allclose(rows[-1], expected, rtol=1e-12)


def test_truncation_for_each_row_travels_with_it(rng):
    entry = rng.uniform(0, 900, 80)
    y = entry + rng.exponential(2, 80)
    fit = ll.fit(ll.Exponential(), y, truncation=(entry, None))
    assert_allclose(fit.estimate["lam"], 1 / np.mean(y - entry))
    plain = ll.fit(ll.Exponential(), y - entry)
    ours, theirs = (ll.bootstrap(one, draws=100, random_seed=0).replicates for one in (fit, plain))
    assert_allclose(ours["lam"], theirs["lam"], rtol=1e-4)
    simulated = ll.bootstrap(fit, method="parametric", draws=1000, random_seed=0)
    assert_allclose(
        ll.standard_error(simulated)["lam"], fit.estimate["lam"] / np.sqrt(80), rtol=0.1
    )


def test_profile_of_a_truncated_normal_that_never_ends():
    # An exponential tail fits these data nearly as well, and is the limit as sigma grows.
    y = 3 + stats.expon.ppf((np.arange(40) + 0.5) / 41)
    fit = ll.fit(ll.Normal(), y, truncation=(3, None))
    assert 2 * (fit.log_likelihood - stats.expon.logpdf(y, 3, y.mean() - 3).sum()) < 3.84
    limits = ll.interval(fit, method="profile")
    assert (limits["mu"][0], limits["sigma"][1]) == (-np.inf, np.inf)


def test_simulation_reproduces_the_censoring(table):
    lung = table("lung")
    fit = ll.fit(ll.Weibull(), stats.CensoredData.right_censored(lung["time"], lung["died"] == 0))
    simulated = fit.likelihood.predictive.simulate(fit.solution.x[0], np.random.default_rng(0), 300)
    upper = simulated.observed.arrays()["y_upper"]
    assert abs(np.isinf(upper).mean() - np.mean(lung["died"] == 0)) < 0.02


@pytest.mark.slow
def test_frequency_table_equals_its_expansion():
    values, counts = np.array([0, 1, 2, 3, 5, 9]), np.array([60, 41, 22, 13, 0, 4])
    table = ll.fit(ll.NegativeBinomial(), values, counts=counts)
    expanded = ll.fit(ll.NegativeBinomial(), np.repeat(values, counts))
    assert table.n_obs == 140
    assert_allclose([table.log_likelihood, table.bic], [expanded.log_likelihood, expanded.bic])
    for method in ("observed", "expected", "sandwich"):
        assert_allclose(
            *(ll.covariance(fit, method=method) for fit in (table, expanded)), atol=1e-8
        )
    for method in ("nonparametric", "parametric"):
        boots = [
            ll.bootstrap(fit, method=method, draws=500, random_seed=i)
            for i, fit in enumerate((table, expanded))
        ]
        assert stats.ks_2samp(*(boot.replicates["alpha"][0] for boot in boots)).pvalue > 1e-3


def test_huge_table_is_never_expanded():
    fit = ll.fit(ll.Poisson(), [0, 1, 2], counts=[6e11, 3e11, 1e11])
    for method, variance in (("nonparametric", 0.45), ("parametric", 0.5)):
        boot = ll.bootstrap(fit, method=method, random_seed=0)
        assert_allclose(ll.standard_error(boot)["mu"], np.sqrt(variance / 1e12), rtol=0.06)


@pytest.mark.slow
def test_a_censored_t_is_the_same_in_every_form():
    y = np.fmin(stats.t.ppf((np.arange(40) + 0.5) / 40, 2), 1.2)
    data, at = stats.CensoredData.right_censored(y, y == 1.2), {"nu": 2.5, "mu": 0.3, "sigma": 0.7}
    truth = stats.t(*at.values())
    expected = np.where(y == 1.2, truth.logsf(y), truth.logpdf(y)).sum()
    with pm.Model() as model:
        whole = pm.StudentT.dist(pm.HalfFlat("nu"), mu=pm.Flat("mu"), sigma=pm.HalfFlat("sigma"))
        pm.Censored("y", whole, upper=1.2, observed=y)
    fit = ll.fit(model)
    assert_allclose(ll.log_likelihood(fit, at=at), expected, rtol=1e-12)
    assert_allclose(fit.log_likelihood, ll.fit(ll.StudentT(), data).log_likelihood, rtol=1e-10)
    # PyMC's samplers need the model that we hand over to have a gradient.
    own, point = (
        ll.StudentT().to_pymc(data),
        {"nu_log__": np.log(2.5), "mu": 0.3, "sigma_log__": np.log(0.7)},
    )
    assert_allclose(own.compile_logp(jacobian=False, mode="FAST_COMPILE")(point), expected)
    assert np.isfinite(own.compile_dlogp(mode="FAST_COMPILE")(point)).all()
