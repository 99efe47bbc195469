"""Verdicts on PyMC models that are hard. Answers are closed forms or SciPy's."""

import warnings
from itertools import combinations

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.graph.op import Op
from scipy import optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.solvers import Diagnosis

Y = np.array([3.4, 2.7, 8.9, 2.2, 4.1, 6.3, 2.5, 3.0, 5.6, 2.9])


def check(status, /, rtol=1e-6, **expected):
    """Fit the model in context, and check its status, its warnings and its estimates."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = ll.fit()
    assert fit.status == status, fit.message
    assert [w.category for w in caught] == [ll.FitWarning] * (status not in ("ok", "local"))
    for name, value in expected.items():
        assert_allclose(fit.estimate[name], value, rtol=rtol, atol=1e-12)
    return fit


def minimum(function, start):
    options = {"xatol": 1e-10, "fatol": 1e-13, "maxiter": 20_000, "maxfev": 20_000}
    return optimize.minimize(function, start, method="Nelder-Mead", options=options).x


def test_shifted_exponential_starts_at_the_smallest_value():
    def shifted(shift, lam, size):
        return shift + pm.Exponential.dist(lam, size=size)

    with pm.Model():
        pm.CustomDist("y", pm.Normal("shift", 50), pm.HalfFlat("lam"), dist=shifted, observed=Y)
        fit = check("boundary", shift=Y.min(), lam=1 / (Y.mean() - Y.min()))
    with pytest.warns(ll.FitWarning, match="edge of the support"):
        errors = ll.standard_error(fit)
    assert np.isnan(errors["shift"])
    assert_allclose(errors["lam"], fit.estimate["lam"] / np.sqrt(10), rtol=1e-6)


@pytest.mark.slow
def test_uniform_by_centre_and_half_width_touches_two_edges():
    with pm.Model():
        centre, half = pm.Flat("centre"), pm.HalfFlat("half")
        pm.Uniform("y", centre - half, centre + half, observed=Y + 1000)
        check("boundary", centre=1000 + (Y.max() + Y.min()) / 2, half=np.ptp(Y) / 2)


def test_uniform_window_reports_its_whole_flat_top():
    with pm.Model():
        theta = pm.Flat("theta")
        pm.Uniform("y", theta, theta + 1, observed=[-7.2, -7.5, -7.9])
        fit = check("non_unique", theta=-8.05)
    assert "every theta from -8.2 to -7.9 is a maximum" in fit.message


def test_triangular_mode_is_the_best_observation():
    best = max(Y, key=lambda mode: stats.triang.logpdf(Y, mode / 10, 0, 10).sum())
    with pm.Model():
        pm.Triangular("y", lower=0, upper=10, c=pm.Uniform("mode", 0, 10), observed=Y)
        check("ok", mode=best)


def test_quantile_regression_equals_the_linear_programme(rng):
    design = np.column_stack([np.ones(41), rng.normal(size=(41, 2))])
    y = design @ [1, 2, -1] + rng.standard_t(2, 41)
    costs = np.concatenate([np.zeros(3), np.full(41, 0.8), np.full(41, 0.2)])
    equations = np.hstack([design, np.eye(41), -np.eye(41)])
    bounds = [(None, None)] * 3 + [(0, None)] * 82
    exact = optimize.linprog(costs, A_eq=equations, b_eq=y, bounds=bounds).x[:3]
    with pm.Model():
        mu = design @ pm.Flat("beta", shape=3)
        pm.AsymmetricLaplace("y", q=0.8, mu=mu, b=pm.HalfFlat("b"), observed=y)
        check("ok", rtol=1e-8, beta=exact)


@pytest.mark.parametrize(
    ("counts", "status", "k"),
    [([16, 18, 22, 25, 28], "ok", 191), ([12, 17, 22, 27, 33], "no_maximum", np.inf)],
)
def test_integer_with_no_upper_limit(counts, status, k):
    with pm.Model():
        pm.Binomial("y", pm.Poisson("k", 3), pm.Beta("p", 2, 2), observed=counts)
        check(status, k=k, p=np.mean(counts) / k)


def test_population_size_from_recaptures():
    with pm.Model():
        size = pm.DiscreteUniform("size", 1, 100_000)
        pm.HyperGeometric("y", N=size, k=200, n=150, observed=[23])
        check("ok", size=200 * 150 // 23)


def test_serial_numbers_end_at_the_largest():
    with pm.Model():
        pm.DiscreteUniform("y", 1, pm.Geometric("last", 0.5), observed=[19, 40, 42, 600])
        check("boundary", last=600)


@pytest.mark.slow
def test_two_change_points_match_exhaustive_search(rng):
    y = rng.poisson(np.repeat([2, 9, 4], [12, 9, 14]))

    def height(cuts):
        return sum(stats.poisson.logpmf(part, part.mean()).sum() for part in np.split(y, cuts))

    best = max(combinations(range(1, 35), 2), key=height)
    with pm.Model():
        first = pm.DiscreteUniform("first", 1, 33)
        second = pm.DiscreteUniform("second", first + 1, 34)
        period = 1 * pt.ge(np.arange(35), first) + pt.ge(np.arange(35), second)
        pm.Poisson("y", pm.HalfFlat("rate", shape=3)[period], observed=y)
        check("ok", first=best[0], second=best[1])


def test_broken_stick_finds_its_knot(rng):
    x = np.linspace(0, 100, 40)
    y = 0.1 * np.maximum(x - 71, 0) + rng.normal(0, 0.3, 40)

    def squares(knot):
        return np.linalg.lstsq(np.column_stack([x**0, np.maximum(x - knot, 0)]), y)[1][0]

    rough = min(np.arange(1, 95, 0.1), key=squares)
    with pm.Model():
        mu = pm.Flat("a") + pm.Flat("b") * pt.maximum(x - pm.Flat("knot"), 0)
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=y)
        check("ok", knot=minimum(lambda knot: squares(knot[0]), [rough])[0])


def test_frequency_among_many_modes(rng):
    t = np.sort(rng.uniform(0, 20, 60))
    y = np.sin(7.3 * t) + rng.normal(0, 0.4, 60)

    def squares(omega):
        return np.sum((y - np.sin(omega * t)) ** 2)

    rough = min(np.arange(0.1, 10, 0.002), key=squares)
    with pm.Model():
        mu = pt.sin(pm.Uniform("omega", 0.1, 10) * t)
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=y)
        check("ok", omega=minimum(squares, [rough])[0])


def test_two_equal_peaks_are_not_unique():
    with pm.Model():
        pm.Cauchy("y", pm.Flat("centre"), 1, observed=[-3.0, 3.0])
        fit = check("non_unique")
    assert_allclose(abs(fit.estimate["centre"]), np.sqrt(8))


def test_variance_component_of_zero():
    y, errors = np.array([1.0, 1.2, 0.9, 1.1]), np.array([1.0, 2.0, 1.5, 1.0])
    with pm.Model():
        total = pt.sqrt(errors**2 + pm.HalfNormal("tau") ** 2)
        pm.Normal("y", pm.Flat("mu"), total, observed=y)
        check("boundary", tau=0, mu=np.average(y, weights=errors**-2))


def test_category_that_never_occurs():
    with pm.Model():
        pm.Categorical("y", pm.Dirichlet("p", np.full(4, 5.0)), observed=[0, 0, 2, 3, 3, 3, 0, 3])
        fit = check("boundary", p=[3 / 8, 0, 1 / 8, 4 / 8])
    assert fit.n_parameters == 3


def test_zero_inflation_that_is_not_there():
    y = [1, 2, 0, 3, 2, 1, 2, 4, 1, 2]
    with pm.Model():
        pm.ZeroInflatedPoisson("y", pm.Uniform("psi"), pm.HalfFlat("mu"), observed=y)
        check("boundary", psi=1, mu=np.mean(y))


def test_order_that_the_data_contradict():
    with pm.Model():
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", shape=3, transform=ordered, initval=[-1, 0, 1])
        pm.Normal("y", mu[[0, 0, 1, 1, 2, 2]], 1, observed=[1, 2, 7, 8, 4, 5])
        check("boundary", mu=[1.5, 6, 6])


def test_constraint_from_a_potential_binds():
    with pm.Model():
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Potential("inside", pt.switch(a**2 + b**2 <= 1, 0, -np.inf))
        pm.Normal("y", pt.stack([a, b])[[0, 1, 0, 1]], 1, observed=[2, 3, 4, 5])
        check("boundary", a=0.6, b=0.8)


def test_product_is_identified_but_its_factors_are_not():
    with pm.Model():
        mu = pm.HalfNormal("a") * pm.HalfNormal("b")
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=Y)
        fit = check("non_unique", sigma=Y.std())
    assert "cannot identify a and b" in fit.message
    errors = ll.standard_error(ll.derive(fit, ab=lambda a, b: a * b), var_names=["ab", "sigma"])
    assert_allclose([errors["ab"], errors["sigma"]], Y.std() / np.sqrt([10, 20]), rtol=1e-4)


def test_every_resample_of_a_collinear_design_is_flat(rng):
    x = rng.uniform(5, 30, 25)
    with pm.Model():
        mu = np.column_stack([x**0, x, 1.8 * x + 32]) @ pm.Flat("beta", shape=3)
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=0.4 * x + rng.normal(size=25))
        fit = check("non_unique")
    assert (ll.bootstrap(fit, draws=200, random_seed=0).status == "non_unique").all()


def test_group_with_no_events_runs_away_alone():
    group, y = np.repeat([0, 1, 2], 4), np.array([3, 5, 2, 6, 0, 0, 0, 0, 9, 7, 8, 12])
    with pm.Model():
        pm.Poisson("y", pt.exp(pm.Flat("effect", shape=3)[group]), observed=y)
        fit = check("no_maximum", effect=[np.log(4), -np.inf, np.log(9)])
    assert "separation" in fit.message
    with pytest.warns(ll.FitWarning):
        assert_allclose(ll.standard_error(fit)["effect"], [1 / 4, np.nan, 1 / 6], rtol=1e-6)


def test_line_through_every_point_has_no_maximum():
    with pm.Model():
        mu = pm.Flat("a") + pm.Flat("b") * np.arange(6)
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=0.3 + 1.7 * np.arange(6))
        check("no_maximum", sigma=0)


@pytest.mark.slow
def test_growth_that_rounding_cuts_short_is_still_unbounded():
    with pm.Model():
        pm.Gamma("y", pm.HalfFlat("alpha"), pm.HalfFlat("beta"), observed=np.full(6, 2.5))
        check("no_maximum", alpha=np.inf, beta=np.inf)


def test_maximum_just_inside_a_bound_is_not_on_it():
    with pm.Model():
        pm.Normal("y", pm.Uniform("mu", 0, Y.mean() + 1e-4), pm.HalfFlat("sigma"), observed=Y)
        check("ok", mu=Y.mean())


@pytest.mark.slow
def test_minimax_line_is_pinched_between_edges(rng):
    x = rng.normal(size=30)
    y, design = 2 + 3 * x + rng.uniform(-1, 1, 30), np.column_stack([x**0, x])
    sides = np.column_stack([np.vstack([design, -design]), -np.ones(60)])
    exact = optimize.linprog([0, 0, 1], sides, np.append(y, -y), bounds=(None, None)).x
    with pm.Model():
        mu, half = design @ pm.Flat("beta", shape=2), pm.HalfFlat("half")
        pm.Uniform("y", mu - half, mu + half, observed=y)
        assert "flat" not in check("boundary", beta=exact[:2], half=exact[2]).message


@pytest.mark.slow
def test_threshold_with_no_interior_maximum(rng):
    def shifted(shift, alpha, beta, size):
        return shift + pm.Weibull.dist(alpha, beta, size=size)

    with pm.Model():
        parameters = pm.Flat("shift"), pm.HalfFlat("alpha"), pm.HalfFlat("beta")
        pm.CustomDist("y", *parameters, dist=shifted, observed=5 + rng.weibull(0.5, 30))
        check("no_maximum")


def test_no_failures_at_all():
    with pm.Model():
        lifetime = pm.Exponential.dist(pm.HalfFlat("lam"))
        pm.Censored("y", lifetime, lower=None, upper=100, observed=np.full(8, 100.0))
        check("boundary", lam=0)


def test_long_curved_valley():
    with pm.Model():
        a, b = pm.Normal("a", -12), pm.Normal("b", 100)
        pm.Potential("valley", -1e6 * (b - a**2) ** 2 - (a - 3) ** 2)
        check("ok", a=3, b=9)


def test_polynomial_in_calendar_years_is_identified(rng):
    year = np.arange(1990.0, 2020)
    y = 0.01 * (year - 2000) ** 2 + rng.normal(size=30)
    with pm.Model():
        mu = np.vander(year, 4, increasing=True) @ pm.Flat("beta", shape=4)
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=y)
        check("ok", rtol=1e-5, beta=np.polynomial.Polynomial.fit(year, y, 3).convert().coef)


def test_covariance_by_its_cholesky_factor(rng):
    y = rng.multivariate_normal([5, -3], [[4, 1.5], [1.5, 1]], 30)
    with pm.Model():
        chol, *_ = pm.LKJCholeskyCov("packed", n=2, eta=2, sd_dist=pm.HalfNormal.dist(shape=2))
        pm.MvNormal("y", pm.Flat("mu", shape=2), chol=chol, observed=y)
        packed = np.linalg.cholesky(np.cov(y.T, ddof=0))[np.tril_indices(2)]
        check("ok", mu=y.mean(axis=0), packed=packed)


@pytest.mark.slow
def test_truncated_negative_binomial_has_errors(rng):
    y = rng.negative_binomial(3, 0.4, 150)
    y = y[y > 0]

    def loss(x):
        counts = stats.nbinom(x[1], x[1] / (x[0] + x[1]))
        return -np.sum(counts.logpmf(y) - counts.logsf(0))

    mu, alpha = minimum(loss, [4, 3])
    with pm.Model():
        counts = pm.NegativeBinomial.dist(mu=pm.HalfFlat("mu"), alpha=pm.HalfFlat("alpha"))
        pm.Truncated("y", counts, lower=1, observed=y)
        fit = check("ok", rtol=1e-5, mu=mu, alpha=alpha)
    assert ll.standard_error(fit)["alpha"] > 0


class Decay(Op):
    """An operation with neither a gradient nor a JAX form."""

    itypes, otypes = (pt.dscalar,), (pt.dvector,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = 9 * special.expit(-inputs[0] * np.arange(10))


def test_own_op_gets_errors_and_a_bootstrap(rng):
    def curve(x, rate):
        return 9 * special.expit(-rate * x)

    y = curve(np.arange(10), 0.4) + rng.normal(0, 0.1, 10)
    [rate], [[variance]] = optimize.curve_fit(curve, np.arange(10), y, 1, 0.1, absolute_sigma=True)
    with pm.Model():
        pm.Normal("y", Decay()(pm.HalfFlat("rate")), 0.1, observed=y)
        fit = check("ok", rate=rate)
    assert_allclose(ll.standard_error(fit, method="expected")["rate"] ** 2, variance, rtol=1e-3)
    assert (ll.bootstrap(fit, draws=50, random_seed=0).status == "ok").all()


def test_fixed_half_mixture_explains_its_spike():
    y = np.array([-1.1, -0.4, 0.1, 0.5, 1.2, 4.4, 4.9, 5.3, 5.8, 6.6])
    fit = ll.fit(ll.Mixture([ll.Normal(0, 1), ll.Normal()], w=[0.5, 0.5]), y)
    best = minimum(lambda x: -np.log(stats.norm.pdf(y) + stats.norm.pdf(y, *x)).sum(), [5, 1])
    assert fit.status == "local"
    assert "No global maximum exists" in fit.message
    assert "sigma_1 -> 0" in fit.message
    assert_allclose(fit.estimate.to_dataarray(), best, rtol=1e-6)


def test_softmax_with_no_reference_category_is_flat_and_bounded():
    y = np.repeat([0, 1, 2], [5, 9, 6])
    with pm.Model():
        pm.Categorical("y", logit_p=pm.Normal("a", shape=3), observed=y)
        fit = check("non_unique")
    assert_allclose(special.softmax(fit.estimate["a"].values), [0.25, 0.45, 0.3])
    assert_allclose(fit.log_likelihood, np.log([0.25, 0.45, 0.3]) @ [5, 9, 6])


def test_gompertz_curve_has_no_spike():
    def curve(t, top, delay, rate, exp=np.exp):
        return top * exp(-delay * exp(-rate * t))

    t = np.arange(24.0)
    y = curve(t, 1.2, 5, 0.3) + 0.03 * np.sin(t * t)
    top, delay, rate = optimize.curve_fit(curve, t, y, [1.2, 5, 0.3], xtol=1e-13, ftol=1e-13)[0]
    with pm.Model():
        mean = curve(t, *map(pm.HalfNormal, ["top", "delay", "rate"]), pt.exp)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        check("ok", top=top, delay=delay, rate=rate)


@pytest.mark.slow
def test_density_with_a_pole_at_its_moving_end_has_no_maximum():
    y = np.linspace(0.05, 1, 15) ** 0.5
    assert stats.genpareto.logpdf(y, -2, 0, 2 + 1e-14).sum() > 10
    with pytest.warns(ll.FitWarning, match="grows without limit"):
        fit = ll.fit(ll.GeneralizedPareto(mu=0), y)
    assert fit.status == "no_maximum"
    assert np.isnan(fit.estimate["xi"])


def test_capture_recapture_of_a_large_population():
    with pm.Model():
        pm.HyperGeometric("y", pm.DiscreteUniform("N", 3000, 10**7), 2000, 1500, observed=13)
        check("ok", N=2000 * 1500 // 13, rtol=1e-5)


@pytest.mark.slow
def test_gap_in_a_prior_is_no_part_of_its_support():
    with pm.Model():
        pm.Normal("y", pm.Categorical("k", [0.3, 0, 0.3, 0.4]), 1, observed=[0.9, 1.2, 1.1])
        with warnings.catch_warnings(action="ignore", category=ll.FitWarning):
            assert ll.fit().estimate["k"] == 2
    with pm.Model():
        parts = [pm.Uniform.dist(0, 1), pm.Uniform.dist(2, 3)]
        mu = pm.Mixture("mu", [0.5, 0.5], parts, initval=0.5, default_transform=None)
        pm.Normal("y", mu, 1, observed=[1.2, 1.3, 1.4])
        check("boundary", mu=1)


def test_two_solutions_with_one_distribution_are_both_named():
    with pm.Model():
        a = pm.Normal("a", 2.5)
        pm.Normal("y", (a - 2) ** 2, 1, observed=[0.5, 1.0, 1.5])
        assert "very same distribution at a = 1," in check("ok", a=3).message


def test_curve_through_noiseless_data_outranks_its_other_maxima():
    t = np.linspace(0, 10, 40)
    with pm.Model():
        curve = pm.HalfFlat("size") * pt.sin(pm.Uniform("speed", 0, 6) * t)
        pm.Normal("y", curve, pm.HalfFlat("sigma"), observed=2 * np.sin(2.3 * t))
        check("no_maximum", size=2, speed=2.3, sigma=0)


def test_recapture_estimate_that_is_a_whole_number_ties_with_the_one_below():
    # Marked times caught over recaught is 50 * 40 / 5 = 400.
    with pm.Model():
        pm.HyperGeometric("y", pm.DiscreteUniform("size", 50, 100_000), 50, 40, observed=[5])
        assert "size from 399 to 400" in check("non_unique").message


@pytest.mark.parametrize(
    "link",
    [
        pm.math.invprobit,
        lambda eta: pt.exp(-pt.exp(-eta)),
        lambda eta: 0.5 + pt.arctan(eta) / np.pi,
    ],
    ids=["probit", "log-log", "cauchit"],
)
def test_separation_under_any_link(link):
    treated = np.repeat([0, 1], [10, 5])
    with pm.Model():
        pm.Deterministic("untreated", link(a := pm.Flat("a")))
        p = link(a + pm.Flat("b") * treated)
        pm.Bernoulli("y", p, observed=[0] * 7 + [1] * 8)
        assert "separation" in check("no_maximum", rtol=1e-5, untreated=0.3, b=np.inf).message


@pytest.mark.slow
def test_dispersion_that_runs_away_leaves_the_mean_finite():
    x, y = np.repeat([0, 1], 6), np.array([20, 21, 19, 20, 22, 18, 20, 21, 19, 21, 22, 18])
    with pm.Model():
        mu = pt.exp(pm.Flat("a") + pm.Flat("b") * x)
        pm.NegativeBinomial("y", mu=mu, alpha=pt.exp(pm.Flat("c")), observed=y)
        fit = check("no_maximum", rtol=1e-3, a=np.log(20), b=np.log(121 / 120), c=np.inf)
    assert "separation" not in fit.message


@pytest.mark.slow
def test_weibull_whose_intervals_all_overlap_has_an_infinite_shape():
    with pytest.warns(ll.FitWarning, match="alpha -> inf"):
        fit = ll.fit(ll.Weibull(), ll.Intervals([10, 25, 30], [60, 45, 90]))
    assert (fit.status, fit.estimate["alpha"]) == ("no_maximum", np.inf)
    assert not (fit.estimate["beta"] < 30 or fit.estimate["beta"] > 45)


def test_swapped_rates_are_named_as_a_second_solution(rng):
    t = np.linspace(0.2, 12, 25)
    y = 5 * (np.exp(-0.3 * t) - np.exp(-2 * t)) + rng.normal(0, 0.05, 25)
    with pm.Model():
        fast, slow, size = (pt.exp(pm.Normal(name)) for name in ("log_in", "log_out", "log_size"))
        curve = size * fast * (pt.exp(-slow * t) - pt.exp(-fast * t)) / (fast - slow)
        pm.Normal("y", curve, 0.05, observed=y)
        fit = check("ok")
    assert f"log_in = {fit.estimate['log_out'].item():.6g}"[:-2] in fit.message
    assert "unique" not in fit.message


def test_errors_of_very_concentrated_directions(rng):
    y = 2 + 1e-6 * rng.normal(size=40)
    error = ll.standard_error(ll.fit(ll.VonMises(), y))["kappa"]
    assert_allclose(error, np.sqrt(2 / 40) / y.var(), rtol=1e-4)


@pytest.mark.slow
def test_no_wald_errors_where_the_information_is_infinite(rng):
    def shifted(shift, alpha, beta, size):
        return shift + pm.Weibull.dist(alpha, beta, size=size)

    with pm.Model():
        parameters = pm.Flat("shift"), pm.HalfFlat("alpha"), pm.HalfFlat("beta")
        pm.CustomDist("y", *parameters, dist=shifted, observed=3 + rng.weibull(1.5, 300))
        fits = [ll.fit()]
    fits.append(ll.fit(ll.GEV(), ll.GEV(0, 1, -0.7).simulate(400, random_seed=0)))
    for fit in fits:
        with pytest.warns(ll.FitWarning, match="information is infinite"):
            assert np.isnan(ll.standard_error(fit).to_dataarray()).all()


def test_a_maximum_on_the_corner_of_an_extremum_is_found():
    """This sum is least at the lower quartile."""
    y = np.array([0.3, 1.1, 1.9, 2.4, 3.8, 4.0, 7.5])
    with pm.Model():
        miss = y - pm.Flat("q")
        pm.Potential("check", -pm.math.maximum(0.25 * miss, -0.75 * miss))
        fit = ll.fit()
    assert_allclose(fit.estimate["q"], 1.1, atol=1e-9)
    assert fit.solution.has(Diagnosis.KINK)[0]


def test_a_negative_binomial_mean_of_zero_is_an_edge(rng):
    x = np.linspace(0, 1, 80)
    y = rng.poisson(np.maximum(9 * x - 3, 0))
    with pm.Model():
        mu = pm.Flat("a", initval=1) + pm.Flat("b", initval=1) * x
        pm.NegativeBinomial("y", mu=mu, alpha=10, observed=y)
        best = optimize.minimize_scalar(
            lambda b: -stats.nbinom.logpmf(y, 10, 10 / (10 + b * x)).sum(), (1, 9), tol=1e-10
        )
        check("boundary", rtol=1e-5, b=best.x)
