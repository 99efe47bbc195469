"""What a PyMC model means."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pymc.distributions import transforms
from pytensor import sparse
from scipy import stats

import likelihoodlab as ll

Y = np.array([3.4, 2.7, 8.9, 2.2, 4.1, 6.3, 2.5, 3.0])


def test_regression_matches_statsmodels_whatever_the_prior(logistic):
    fit, design, y = logistic
    peer = sm.Logit(y, design).fit(disp=0, tol=1e-12)
    assert fit.status == "ok"
    assert_allclose(fit.estimate["beta"], peer.params, rtol=1e-8)
    assert_allclose([fit.log_likelihood, fit.aic, fit.bic], [peer.llf, peer.aic, peer.bic])
    assert list(fit.estimate) == ["beta", "odds_ratio"]
    assert list(fit.estimate["term"]) == ["one", "age", "dose"]


def test_model_is_unchanged_and_the_fit_keeps_its_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 3), 3.0, observed=pm.Data("values", Y))
        names = list(model.named_vars)
        fit = ll.fit()
        pm.set_data({"values": Y + 100})
    assert list(model.named_vars) == names
    assert_allclose(fit.log_likelihood, stats.norm.logpdf(Y, Y.mean(), 3).sum(), rtol=1e-13)
    assert ll.bootstrap(fit, draws=20, random_seed=0).replicates["mu"].max() < 10
    expected = stats.norm.logpdf(Y + 100, 1, 3).sum() + stats.norm.logpdf(1, 0, 3)
    assert_allclose(model.compile_logp(mode="FAST_COMPILE")({"mu": 1.0}), expected, rtol=1e-6)


def test_truncated_prior_keeps_both_ends_of_its_support():
    with pm.Model(), pytest.warns(ll.FitWarning, match="edge"):
        mu = pm.Truncated("mu", pm.Gamma.dist(2, 1), upper=3, shape=2)
        pm.Normal("y", mu[[0, 1, 0, 1]], 1, observed=[-4, 8, -5, 9])
        assert_allclose(ll.fit().estimate["mu"], [0, 3])


def test_potential_beside_observations_must_be_declared():
    with pm.Model():
        mu = pm.Flat("mu")
        pm.Normal("y", mu, 1, observed=Y)
        pm.Potential("pull", -(mu**2))
        with pytest.raises(ll.ModelError, match="potentials="):
            ll.fit()
        as_prior, as_data = (ll.fit(potentials={"pull": role}) for role in ("prior", "likelihood"))
    assert_allclose(as_prior.estimate["mu"], Y.mean())
    assert_allclose(as_data.estimate["mu"], Y.sum() / 10)
    with pytest.raises(ll.ModelError, match="cannot be simulated"):
        ll.bootstrap(as_data, method="parametric")
    with pytest.raises(ll.ModelError, match="single row"):
        ll.bootstrap(as_data)


def test_declared_fixed_effects_are_estimated():
    with pm.Model():
        effects = pm.Normal("u", pm.Flat("mean"), pm.HalfFlat("tau"), shape=4)
        pm.Normal("y", effects[np.arange(8) % 4], 1, observed=Y)
        assert_allclose(ll.fit(parameters=["u"]).estimate["u"], (Y[:4] + Y[4:]) / 2)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_observations_are_left_out_and_keep_their_places():
    with pm.Model(coords={"day": range(10, 19)}):
        pm.Normal(
            "y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=np.insert(Y, 2, np.nan), dims="day"
        )
        fit = ll.fit()
    assert fit.n_obs == 8
    assert_allclose(fit.estimate["sigma"], Y.std())
    rows = ll.log_likelihood(fit, pointwise=True)["y"]
    assert np.isnan(rows.sel(day=12))
    assert_allclose(rows.dropna("day"), stats.norm.logpdf(Y, Y.mean(), Y.std()))


def paired(dims):
    with pm.Model(coords={"row": range(8), "other": range(8)}):
        pm.Normal("y", pm.Flat("a"), 1, observed=Y, dims=dims[0])
        pm.Normal("z", pm.Flat("b"), 1, observed=Y + 1, dims=dims[1])
        return ll.fit()


def test_variables_that_share_a_dim_are_resampled_together():
    together = ll.bootstrap(paired(["row", "row"]), draws=50, random_seed=0).replicates
    assert_allclose(together["b"] - together["a"], 1, atol=1e-6)
    apart = ll.bootstrap(paired(["row", "other"]), draws=50, random_seed=0).replicates
    assert (apart["b"] - apart["a"]).std() > 0.5
    with pytest.raises(ll.ModelError, match="may or may not be paired"):
        ll.bootstrap(paired([None, None]))


def test_row_dim_chooses_the_independent_axis():
    with pm.Model(coords={"probe": range(2), "run": range(4)}):
        mu = pm.Flat("mu", dims="probe")
        pm.Normal("y", mu[:, None], 1, observed=Y.reshape(2, 4), dims=("probe", "run"))
        fit = ll.fit(row_dim="run")
    assert fit.n_obs == 4
    assert_allclose(
        ll.standard_error(fit, method="sandwich")["mu"], Y.reshape(2, 4).std(axis=1) / 2
    )


def test_time_series_is_simulated_but_not_resampled(rng):
    y = np.cumsum(rng.normal(size=40)) * 0.3 + rng.normal(size=40)
    with pm.Model():
        pm.AR("y", pm.Flat("rho", shape=1), sigma=1, init_dist=pm.Normal.dist(0, 5), observed=y)
        fit = ll.fit()
    assert_allclose(fit.estimate["rho"], y[1:] @ y[:-1] / (y[:-1] @ y[:-1]))
    assert_allclose(fit.bic, np.log(40) - 2 * fit.log_likelihood)
    with pytest.raises(ll.ModelError, match="single row"):
        ll.standard_error(fit, method="sandwich")
    assert (
        ll.bootstrap(fit, method="parametric", draws=20, random_seed=0).replicates["rho"].std() > 0
    )


def test_censoring_far_in_the_tail_and_its_simulation(table):
    lung = table("lung")
    upper = np.where(lung["died"], np.inf, lung["time"])
    with pm.Model():
        lifetime = pm.Weibull.dist(pm.HalfFlat("alpha"), pm.HalfFlat("beta"))
        pm.Censored("time", lifetime, lower=None, upper=upper, observed=lung["time"])
        fit = ll.fit()
    assert_allclose(ll.log_likelihood(fit, at={"alpha": 1, "beta": 1}), -lung["time"].sum())
    times, bounds = fit.likelihood.predictive.simulate(
        fit.solution.x[0], np.random.default_rng(0), 300
    ).data
    assert abs(np.mean(times == bounds) - np.mean(lung["died"] == 0)) < 0.02


def test_impossible_observation_is_named():
    with pm.Model(), pytest.raises(ll.DataError, match=r"position 1 \(-2\)"):
        pm.Exponential("y", pm.HalfFlat("lam"), observed=[1.0, -2.0, 3.0])
        ll.fit()


def test_bad_arguments_are_named():
    with pm.Model():
        sigma = pm.HalfFlat("sigma")
        pm.Normal("y", 0, pt.abs(sigma), observed=Y)
        for options, message in [
            ({"initvals": {"sigma": -1}}, "does not allow"),
            ({"initvals": {"sd": 1}}, "'sd'"),
            ({"row_dim": "time"}, "row_dim"),
            ({"data": Y}, "does not apply"),
        ]:
            with pytest.raises(ll.ModelError, match=message):
                ll.fit(**options)
    with pytest.raises(ll.ModelError, match="must be a model object"):
        ll.fit()


def test_observations_that_pymc_would_alter_are_refused():
    with pm.Model(), pytest.raises(ll.ModelError, match="minibatch"):
        pm.Normal("y", pm.Flat("mu"), observed=pm.Minibatch(Y, batch_size=2), total_size=8)
        ll.fit()
    with pm.Model(), pytest.raises(ll.DataError, match="fractional"):
        pm.Poisson("y", pm.HalfFlat("mu"), observed=pm.Data("counts", Y))
        ll.fit()


def test_column_means_of_a_square_table_are_not_latent():
    table = np.array([[1.0, 2, 4], [2, 5, 3], [0, 2, 8]])
    with pm.Model():
        pm.Normal("y", pm.Flat("mu", shape=3), 1, observed=table)
        assert_allclose(ll.fit().estimate["mu"], table.mean(axis=0))


def test_scales_of_constant_groups_are_not_latent():
    group = np.arange(8) % 2
    with pm.Model(), pytest.warns(ll.FitWarning, match="No maximum exists"):
        mu, sigma = pm.Flat("mu", shape=2), pm.HalfFlat("sigma", shape=2)
        pm.Normal("y", mu[group], sigma[group], observed=Y[group])
        assert ll.fit().log_likelihood == np.inf


def test_hierarchy_written_as_a_potential_is_latent():
    with pm.Model(), pytest.raises(ll.ModelError, match="'u' looks like a latent"):
        u = pm.Flat("u", shape=2)
        pm.Potential("prior", pm.logp(pm.Normal.dist(0, pm.HalfFlat("tau")), u))
        pm.Normal("y", u[np.arange(8) % 2], 1, observed=Y)
        ll.fit(potentials={"prior": "prior"})


def test_box_cox_power_in_a_scalar_potential(rng):
    y = rng.lognormal(1, 0.5, 200)
    with pm.Model():
        power = pm.Flat("power")
        normal = pm.Normal.dist(pm.Flat("mu"), pm.HalfFlat("sigma"))
        rows = pm.logp(normal, (y**power - 1) / power) + (power - 1) * np.log(y)
        pm.Potential("y", rows.sum())
        fit = ll.fit()
    assert_allclose(fit.estimate["power"], stats.boxcox(y)[1], atol=1e-6)
    assert fit.message == "A maximum, checked, and the highest that the search found."
    assert np.isnan(fit.bic)


class AboveOne(pm.distributions.transforms.Transform):
    name = "above_one"

    def forward(self, value, *inputs):
        return pt.sqrt(value - 1) - 1 / pt.sqrt(value - 1)

    def backward(self, value, *inputs):
        return 1 + pt.exp(2 * pt.arcsinh(value / 2))


@pytest.mark.parametrize(
    ("prior", "means", "expected"),
    [
        (
            lambda: pm.Uniform("mu", 0, 5, shape=3, default_transform=AboveOne()),
            [0, 2, 7],
            [1, 2, 5],
        ),
        (
            lambda: pm.Uniform("mu", 0.1, 0.5, shape=3, default_transform=transforms.simplex),
            [0.9, 0.3, 0.3],
            [0.5, 0.25, 0.25],
        ),
        # PyMC orders the distances from the bound, so the values themselves descend.
        (
            lambda: pm.TruncatedNormal("mu", upper=5, shape=3, transform=transforms.ordered),
            [4, 1, 2],
            [4, 1.5, 1.5],
        ),
    ],
    ids=["own", "simplex", "ordered"],
)
def test_support_is_that_of_the_prior_and_of_its_transform(prior, means, expected):
    with pm.Model(), pytest.warns(ll.FitWarning, match="edge"):
        pm.Normal("y", prior()[np.arange(6) % 3], 1, observed=np.tile(means, 2))
        assert_allclose(ll.fit().estimate["mu"], expected, rtol=1e-6)


def test_sparse_covariates(rng):
    design = scipy.sparse.random(40, 3, 0.5, "csr", rng=rng)
    y = rng.normal(size=40)
    with pm.Model():
        pm.Normal(
            "y", sparse.dot(sparse.as_sparse_variable(design), pm.Flat("b", shape=3)), observed=y
        )
        fit = ll.fit()
    assert_allclose(fit.estimate["b"], np.linalg.lstsq(design.toarray(), y)[0], rtol=1e-8)


def test_draw_that_is_not_in_the_model_is_refused():
    with pm.Model(), pytest.raises(ll.ModelError, match="random draw"):
        pm.Poisson("y", pm.HalfFlat("mu") * pm.Gamma.dist(2, 2), observed=[1, 2, 4])
        ll.fit()


def test_printed_fit_says_that_priors_were_ignored(logistic, gamma_fit):
    assert "priors were ignored" in str(logistic[0])
    assert "prior" not in str(gamma_fit)


@pytest.mark.slow
def test_censored_wald_matches_scipy():
    upper = np.array([np.inf, 5.0])
    with pm.Model():
        wald = pm.Wald.dist(mu=pm.HalfFlat("mu"), lam=3)
        pm.Censored("y", wald, lower=None, upper=upper, observed=[2.0, 5.0])
        fit = ll.fit()
    peer = stats.invgauss(4 / 3, scale=3)
    assert_allclose(ll.log_likelihood(fit, at={"mu": 4}), peer.logpdf(2) + peer.logsf(5))
    assert_allclose(ll.family(pm.Wald, mu=(0, 9), lam=(0, 9))(mu=4, lam=3).cdf(2), peer.cdf(2))


def test_draws_from_a_remote_truncated_tail():
    with pm.Model():
        pm.Truncated("y", pm.Poisson.dist(pm.HalfFlat("mu")), lower=25, observed=[25, 26, 25, 25])
        fit = ll.fit()
    drawn = fit.likelihood.predictive.simulate(
        np.log([6.0]), np.random.default_rng(0), 1000
    ).observed.values
    share = stats.poisson.pmf(25, 6) / stats.poisson.sf(24, 6)
    assert drawn.min() == 25
    assert abs(np.mean(drawn == 25) - share) < 4 * np.sqrt(share * (1 - share) / 4000)


def test_terms_that_are_split_by_outcome_are_pooled():
    with pm.Model():
        p = pm.Uniform("p")
        pm.Bernoulli("hits", p, observed=np.ones(30))
        pm.Bernoulli("misses", p, observed=np.zeros(70))
        fit = ll.fit()
    for result in (ll.bootstrap(fit, random_seed=0), ll.jackknife(fit)):
        assert_allclose(ll.standard_error(result)["p"], np.sqrt(0.3 * 0.7 / 100), rtol=0.06)


def test_several_time_series_count_at_their_length():
    y = np.random.default_rng(0).normal(size=(2, 30)).cumsum(axis=1)
    with pm.Model():
        first = pm.Normal.dist(0, 10)
        pm.GaussianRandomWalk("y", sigma=pm.HalfFlat("sigma"), init_dist=first, observed=y)
        fit = ll.fit()
    assert np.isclose(fit.bic, np.log(60) - 2 * fit.log_likelihood)
