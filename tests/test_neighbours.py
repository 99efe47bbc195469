"""Work that crosses into PyMC's samplers and series, or into the user's own code."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pytensor.compile.ops import wrap_py
from scipy import optimize, stats

import likelihoodlab as ll


def as_sampled(**draws):
    posterior = xr.Dataset({k: (("chain", "draw"), v[None]) for k, v in draws.items()})
    return xr.DataTree.from_dict({"posterior": posterior})


@pytest.mark.parametrize(("shape", "rate", "has_moved"), [(1, 1e-6, False), (60, 30, True)])
def test_a_posterior_stands_beside_the_likelihood(shape, rate, has_moved):
    y = np.random.default_rng(0).poisson(4, 30)
    posterior = stats.gamma(shape + y.sum(), scale=1 / (rate + 30))
    fit = ll.fit(ll.Poisson(), y)
    sampled = as_sampled(mu=posterior.ppf(np.linspace(0, 1, 4001)[1:-1]))
    table = ll.summary(fit, sampled, ci_prob=0.9)
    row = table.xs("posterior", level="source").iloc[0]
    assert_allclose([row["lower"], row["upper"]], posterior.interval(0.9), rtol=1e-3)
    assert any("prior has moved" in note for note in table.attrs["notes"]) == has_moved
    [panel] = ll.plot_uncertainty(fit, sampled)
    assert "posterior" in panel.get_yticklabels()[-1].get_text()
    with pytest.raises(ll.ModelError, match="none of the fit's quantities"):
        ll.summary(fit, as_sampled(other=np.ones(5)))


def test_initvals_on_a_boundary_are_a_valid_start():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=[0, 0])
    with model, pytest.warns(ll.FitWarning):
        fit = ll.fit()
    assert fit.status == "boundary"
    assert 0 < fit.initvals["p"] < 0.1
    point = pm.initial_point.make_initial_point_fn(model=model, overrides=fit.initvals)(0)
    assert np.isfinite(point["p_logodds__"])


def test_arviz_summarises_and_draws_the_replicates():
    fit = ll.fit(ll.Normal(), np.random.default_rng(0).normal(50, 1, 40))
    boot = ll.bootstrap(fit, draws=400, random_seed=1)
    tree = ll.to_datatree(fit, boot)
    table = az.summary(tree["bootstrap"].to_dataset(), kind="stats", round_to=6)
    assert_allclose(float(table.loc["mu", "sd"]), ll.standard_error(boot)["mu"], rtol=0.01)
    replicates = tree["bootstrap"].to_dataset()
    az.plot_pair(replicates)
    clouds = [one.get_offsets() for panel in plt.gcf().axes for one in panel.collections]
    assert_allclose(clouds[0], np.column_stack([replicates["mu"][0], replicates["sigma"][0]]))
    az.plot_forest(replicates)
    panel = plt.gcf().axes[-1]
    drawn = [line.get_xdata() for line in panel.lines]
    drawn += [one.get_offsets()[:, 0] for one in panel.collections]
    for name in ("mu", "sigma"):
        assert np.abs(np.concatenate(drawn) - float(replicates[name].median())).min() < 0.02


def test_residuals_of_an_autoregression_are_its_innovations():
    rng, y = np.random.default_rng(1), np.zeros(120)
    for t in range(2, 120):
        y[t] = 1 + 0.6 * y[t - 1] - 0.3 * y[t - 2] + rng.normal()
    with pm.Model():
        first, rho = pm.Normal.dist(0, 3), pm.Flat("rho", shape=3)
        pm.AR("y", rho, pm.HalfFlat("sigma"), constant=True, init_dist=first, observed=y)
        fit = ll.fit()
    lags = np.column_stack([np.ones(118), y[1:-1], y[:-2]])
    errors = y[2:] - lags @ np.linalg.lstsq(lags, y[2:])[0]
    assert_allclose(ll.residuals(fit)["y"][0], y[0] / 3, atol=1e-6)
    assert_allclose(ll.residuals(fit)["y"][2:], errors / np.sqrt(np.mean(errors**2)), atol=1e-5)
    [fitted] = (line for line in ll.plot_fit(fit)[0].lines if "earlier values" in line.get_label())
    assert_allclose(fitted.get_ydata(), [np.nan, np.nan, *(y[2:] - errors)], atol=1e-5)


def test_residuals_of_several_random_walks_have_each_ones_own_scale():
    y = np.random.default_rng(2).normal(0, [[1], [5], [30]], (3, 4)).cumsum(axis=1)
    with pm.Model():
        first, sigma = pm.Normal.dist(0, 10), pm.HalfFlat("sigma", shape=3)
        pm.GaussianRandomWalk("y", 0, sigma, init_dist=first, observed=y)
        fit = ll.fit()
    steps = np.diff(y)
    expected = steps / np.sqrt(np.mean(steps**2, axis=1, keepdims=True))
    assert_allclose(ll.residuals(fit)["y"][:, 1:], expected, atol=1e-5)


def test_residuals_of_a_random_walk_are_its_steps():
    y = np.random.default_rng(2).normal(0.3, 2, 60).cumsum()
    with pm.Model():
        first = pm.Normal.dist(0, 10)
        pm.GaussianRandomWalk("y", pm.Flat("mu"), pm.HalfFlat("sigma"), init_dist=first, observed=y)
        fit = ll.fit()
    assert_allclose(ll.residuals(fit)["y"][1:], stats.zscore(np.diff(y)), atol=1e-5)


def test_residuals_of_correlated_normals_are_whitened():
    kernel = 0.7 ** np.abs(np.subtract.outer(np.arange(30), np.arange(30)))
    y = np.random.default_rng(3).multivariate_normal(np.zeros(30), 4 * kernel)
    with pm.Model():
        pm.MvNormal("y", np.zeros(30), pm.HalfFlat("variance") * kernel, observed=y)
        fit = ll.fit()
    z = np.linalg.solve(np.linalg.cholesky(kernel), y)
    assert_allclose(ll.residuals(fit)["y"], z / np.sqrt(np.mean(z**2)), atol=1e-5)
    assert len(ll.plot_fit(fit, draws=19)) == 4


@pytest.mark.parametrize("origin", [0.0, 2000.0])
def test_a_forward_model_is_differentiated_in_its_own_inputs(origin):
    t, calls = origin + np.linspace(-4, 4, 40), []

    def peak(t, centre, width):
        return 5 * np.exp(-(((t - centre) / width) ** 2))

    @wrap_py(itypes=[pt.dscalar, pt.dscalar], otypes=[pt.dvector])
    def forward(centre, width):
        calls.append(1)
        return peak(t, centre, width)

    y = np.random.default_rng(4).normal(peak(t, origin + 0.5, 1.5), 0.1)
    fits = []
    for mean in (forward, lambda centre, width: 5 * pt.exp(-(((t - centre) / width) ** 2))):
        with pm.Model():
            mu = mean(pm.Normal("centre", origin, 1), pm.HalfNormal("width", 2))
            pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)
            fits.append(ll.fit(search="local"))
    assert len(calls) < 500
    best = optimize.curve_fit(peak, t, y, [origin, 1.0])[0]
    assert_allclose(fits[0].values[0, :2], best, atol=1e-5, rtol=0)
    numerical, exact = (ll.standard_error(fit).to_dataarray() for fit in fits)
    assert_allclose(numerical, exact, rtol=1e-3)


def test_weights_in_an_extended_likelihood():
    rng = np.random.default_rng(5)
    x, weights = rng.exponential(2, 300), rng.uniform(1, 9, 300)
    with pm.Model():
        total, rate = pm.HalfFlat("total"), pm.HalfFlat("rate")
        pm.Potential("expected", -total)
        pm.Potential("events", pt.log(total * rate) - rate * x)
        fit = ll.fit(weights=weights)
        pm.Potential("auxiliary", -((rate - 0.5) ** 2))
        with pytest.raises(ll.ModelError, match="one set of independent rows"):
            ll.fit(weights=weights)
    row = ll.coefficient_table(fit).loc["total"]
    assert_allclose([row["estimate"], row["se"]], [weights.sum(), np.linalg.norm(weights)], 1e-5)
    assert_allclose(fit.estimate["rate"], 1 / np.average(x, weights=weights), rtol=1e-6)


def test_binned_counts_show_their_pulls():
    edges, counts = np.arange(6.0), np.array([40, 22, 0, 9, 3])
    fit = ll.fit(ll.Exponential(), ll.Intervals(edges[:-1], edges[1:]), counts=counts)
    axes = ll.plot_fit(fit, draws=19)
    expected = 74 * np.diff(stats.expon.cdf(edges * float(fit.estimate["lam"])))
    assert_allclose(axes[3].patches[0].get_data().values, (counts - expected) / np.sqrt(expected))
    assert "censor" not in " ".join(axes[0].get_legend_handles_labels()[1])


def test_a_survival_curve_starts_at_zero():
    [panel] = ll.plot_survival(ll.fit(ll.Weibull(), ll.Weibull(2, 9).simulate(40, random_seed=1)))
    assert panel.lines[0].get_xydata()[0].tolist() == [0, 1]


def test_a_latent_series_is_drawn_over_its_data():
    rng = np.random.default_rng(6)
    y = rng.normal(rng.normal(size=40).cumsum(), 1)
    with pm.Model():
        first = pm.Normal.dist(0, 10)
        level = pm.GaussianRandomWalk("level", 0, pm.HalfFlat("q"), init_dist=first, shape=40)
        pm.Normal("y", level, 1.0, observed=y)
        fit = ll.fit(search="local")
    assert_allclose(ll.plot_latent(fit)[0].lines[-1].get_ydata(), y)
