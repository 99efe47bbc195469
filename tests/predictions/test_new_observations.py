"""Averages over groups and intervals for new observations, against closed forms and quadrature."""

import tracemalloc

import numpy as np
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import likelihoodlab as ll


def test_far_beyond_the_data_the_limits_are_those_of_the_pivot(rng):
    """The log of a lognormal regression is a linear model, whose interval is exact."""
    x, new = np.linspace(0, 1, 12), {"x": [0.5, 30.0]}
    z = rng.normal(1 + x, 0.1)
    exact, found = (
        ll.prediction_interval(ll.fit(family(mu="~ x"), y, covariates={"x": x}), new)["observation"]
        for family, y in ((ll.Normal, z), (ll.LogNormal, np.exp(z)))
    )
    assert_allclose(np.diff(np.log(found)), np.diff(exact), rtol=0.1)


def test_counts_far_beyond_the_data_have_the_limits_of_their_mean(rng):
    x = np.linspace(0, 1, 40)
    fit = ll.fit(ll.Poisson(mu="~ x"), rng.poisson(np.exp(3 + 2 * x)), covariates={"x": x})
    found = ll.prediction_interval(fit, {"x": [7.0]})["observation"]
    expected = ll.interval(ll.predict(fit, {"x": [7.0]}), method="profile")["mean"]
    assert_allclose(np.log(found), np.log(expected), atol=0.12 * np.ptp(np.log(expected.values)))


@pytest.mark.slow
def test_many_rows_take_little_memory_and_get_their_own_limits(rng):
    x = rng.normal(size=1000)
    fit = ll.fit(ll.Weibull(beta="~ x"), np.exp(x) * rng.weibull(2, 1000), covariates={"x": x})
    tracemalloc.start()
    found = ll.prediction_interval(fit)["observation"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The areas of all the rows together would take twice this.
    assert peak < 999 * 20 * 1000 * 8
    assert_allclose(found, fit.distribution.quantile([[0.025], [0.975]]).T, rtol=0.03)


def grouped(rng, respond, tau=3.0, slopes=False):
    group, x = np.repeat(np.arange(15), 8), rng.normal(size=120)
    eta = rng.normal(0, tau, 15)[group] + slopes * rng.normal(0, tau, 15)[group] * x
    with pm.Model():
        index = pm.Data("group", group)
        mu = pm.Flat("a") + pm.Normal("u", 0, pm.HalfNormal("tau"), shape=15)[index]
        if slopes:
            mu = mu + pm.Normal("v", 0, pm.HalfNormal("omega"), shape=15)[index] * pm.Data("x", x)
        respond(mu, eta)
        return ll.fit()


@pytest.mark.slow
@pytest.mark.parametrize("slopes", [False, True])
def test_the_average_over_groups_that_differ_much_is_smooth(slopes, rng):
    def respond(mu, eta):
        pm.LogNormal("y", mu, pm.HalfNormal("sigma"), observed=rng.lognormal(eta, 0.05))

    fit = grouped(rng, respond, slopes=slopes)
    at = {name: float(value) for name, value in fit.estimate.items()}
    spread = np.linalg.norm([at["tau"], at["sigma"], 2 * at.get("omega", 0)])
    levels = np.array([[0.01], [0.31], [0.52], [0.9]])
    cuts = np.exp(stats.norm.ppf(levels, at["a"], spread))
    found = ll.predict(
        fit, {"x": [2.0]}, groups="average", p=lambda distribution: distribution.cdf(cuts)
    )
    assert_allclose(found.estimate["p"][:, :1], levels, atol=1e-6)


@pytest.mark.slow
def test_the_average_of_a_probability_agrees_with_quadrature(rng):
    def respond(mu, eta):
        p = pm.Deterministic("p", pm.math.sigmoid(mu))
        pm.Bernoulli("y", p, observed=rng.random(120) < special.expit(eta))

    fit = grouped(rng, respond, tau=4)
    effects = stats.norm(float(fit.estimate["a"]), float(fit.estimate["tau"]))
    expected, _ = integrate.quad(lambda u: special.expit(u) * effects.pdf(u), -np.inf, np.inf)
    found = ll.predict(
        fit,
        {"group": [0]},
        groups="average",
        own="p",
        mean=lambda distribution: distribution.mean(),
    )
    assert_allclose(found.estimate.to_dataarray(), expected, rtol=1e-6)


@pytest.mark.slow
def test_a_new_observation_is_from_the_group_that_is_named(rng):
    fit = grouped(rng, lambda mu, eta: pm.Normal("y", mu, 1, observed=rng.normal(eta)))
    a, tau = float(fit.estimate["a"]), float(fit.estimate["tau"])
    own = ll.predict(fit, {"group": [3]})
    spread = np.hypot(1, ll.standard_error(own)["mean"].item())
    # The default number of draws has a Monte Carlo error of a third of the tolerance.
    found = ll.prediction_interval(fit, {"group": [3]}, draws=20_000)["observation"]
    assert_allclose(
        found[0], stats.norm.interval(0.95, own.estimate["mean"].item(), spread), atol=0.03
    )
    new = ll.prediction_interval(fit, {"group": [3]}, groups="average")["observation"]
    assert_allclose(
        new[0], stats.t.interval(0.95, 14, a, np.hypot(1, tau * (16 / 14) ** 0.5)), rtol=0.1
    )


@pytest.mark.slow
def test_a_variance_of_zero_leaves_the_limits_of_the_mean(rng):
    y = rng.normal(size=(15, 8))
    y = (y - y.mean(axis=1, keepdims=True)).ravel()
    with pytest.warns(ll.FitWarning, match="tau = 0"):
        fit = grouped(rng, lambda mu, eta: pm.Normal("y", mu, 1, observed=y))
    found = ll.interval(ll.predict(fit, {"group": [3]}))["mean"]
    assert_allclose(found[0], stats.norm.interval(0.95, 0, 120**-0.5), atol=1e-5)


def test_a_mixture_has_the_support_of_all_its_components(rng):
    y = np.r_[rng.normal(-4, 1, 30), rng.exponential(size=30)]
    with pm.Model():
        parts = [pm.Normal.dist(pm.Normal("mu", -4), 1), pm.Exponential.dist(1)]
        pm.Mixture("y", [0.5, 0.5], parts, observed=y)
        fit = ll.fit()
    found = ll.predict(fit, q=lambda distribution: distribution.quantile(0.25)).estimate["q"]
    assert_allclose(found, float(fit.estimate["mu"]))


def test_components_in_one_variable_are_predicted(rng):
    with pm.Model():
        mu = pm.Normal("mu", [-3, 3])
        pm.NormalMixture("y", [0.25, 0.75], mu, 1, observed=rng.normal(np.repeat([-3, 3], [9, 27])))
        fit = ll.fit()
    assert_allclose(ll.predict(fit).estimate["mean"], fit.estimate["mu"].values @ [0.25, 0.75])


def test_later_changes_to_the_users_arrays_move_nothing(rng):
    x, unit, shift = rng.normal(size=20), pytensor.shared(1.0), np.array([2.0, 0.0])
    y = rng.normal(x)
    with pm.Model():
        mu = pm.Flat("a") + pm.Flat("b") * unit * (pm.Data("x", x) + pm.math.sum(shift))
        pm.Normal("y", mu, 1, observed=y)
        fit = ll.fit()
    unit.set_value(7.0)
    shift[:] = 9
    found = ll.predict(fit, {"x": [0.0, 1]}).estimate["mean"]
    assert_allclose(found, np.polyval(np.polyfit(x, y, 1), [0, 1]), rtol=1e-6)


@pytest.mark.parametrize(
    "transform", [lambda x: x / x.max(), lambda x: pm.math.cumsum(x[::-1])[::-1]]
)
def test_a_graph_that_looks_at_other_rows_is_refused(transform, rng):
    with pm.Model():
        mu = pm.Flat("b") * transform(pm.Data("x", np.arange(1.0, 9)))
        pm.Normal("y", mu, 1, observed=rng.normal(size=8))
        fit = ll.fit()
    with pytest.raises(ll.ModelError, match="more than its own"):
        ll.predict(fit, {"x": [2.0, 3]})
