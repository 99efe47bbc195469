"""Marginal likelihoods of simulated data, against closed forms and independent quadrature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import likelihoodlab as ll
from likelihoodlab.estimation.pymc_input import pymc_likelihood
from likelihoodlab.likelihood.proving.linearity import is_quadratic

GROUP = np.repeat(np.arange(8), 4)
Y = np.random.default_rng(0).normal(np.random.default_rng(1).normal(5, 2, 8)[GROUP])


def one_way(y, group, reml=False):
    """The mean and the two standard deviations of a balanced design, from its sums of squares."""
    table = y[np.argsort(group, kind="stable")].reshape(group.max() + 1, -1)
    within = table.var(axis=1, ddof=1).mean()
    between = table.mean(axis=1).var(ddof=int(reml)) - within / table.shape[1]
    return [y.mean(), np.sqrt(between), np.sqrt(within)]


def check(fit, log_likelihood, status="ok"):
    """The fit has the height of an independent log-likelihood, which is level there."""
    assert fit.status == status, fit.message
    blocks = fit.likelihood.parameters.blocks
    at = {name: fit.estimate[name].values for name in blocks}
    assert_allclose(fit.log_likelihood, log_likelihood(**at), atol=1e-6)
    errors = ll.standard_error(fit)
    for name in (name for name in blocks if name != "w"):
        step = 1e-3 * errors[name].values
        ahead, behind = (log_likelihood(**at | {name: at[name] + s}) for s in (step, -step))
        assert abs(ahead - behind) / 2e-3 < 1e-3, name


def by_quadrature(density, group):
    """The sum over groups of the log integral of `density(u)`, which gives (prior, rows)."""

    def joint(u):
        prior, rows = density(u)
        return np.exp(prior + np.bincount(group, rows))

    return np.log(integrate.quad_vec(joint, -np.inf, np.inf, epsrel=1e-11, epsabs=0)[0]).sum()


IDIOMS = {
    "centred": lambda mu, tau: pm.Normal("u", mu, tau, shape=8)[GROUP],
    "non-centred": lambda mu, tau: mu + (tau * pm.Normal("u", shape=8))[GROUP],
    "design matrix": lambda mu, tau: mu + np.eye(8)[GROUP] @ pm.Normal("u", 0, tau, shape=8),
    "masked sum": lambda mu, tau: (np.eye(8)[GROUP] * pm.Normal("u", mu, tau, shape=8)).sum(1),
    "loop": lambda mu, tau: pt.stack([pm.Normal(f"u{i}", mu, tau) for i in range(8)])[GROUP],
    "non-centred loop": lambda mu, tau: (
        mu + pt.stack([tau * pm.Normal(f"u{i}") for i in range(8)])[GROUP]
    ),
}


@pytest.mark.parametrize("idiom", IDIOMS)
@pytest.mark.slow
def test_every_idiom_gives_the_analysis_of_variance(idiom):
    with pm.Model():
        mean = IDIOMS[idiom](pm.Normal("mu", 0, 1), pm.HalfNormal("tau"))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=Y)
        fit = ll.fit()
    assert_allclose(fit.estimate.to_dataarray(), one_way(Y, GROUP), rtol=1e-6)
    assert "exact normal formula, in 8 independent groups" in " ".join(repr(fit).split())


@pytest.mark.slow
def test_gamma_rates_give_the_negative_binomial(rng):
    y = rng.poisson(rng.gamma(0.8, 4, 60))
    with pm.Model():
        rate = pm.Gamma("rate", pm.HalfFlat("a"), pm.HalfFlat("b"), shape=60)
        pm.Poisson("y", rate, observed=y)
        fit = ll.fit()
    check(fit, lambda a, b: stats.nbinom.logpmf(y, a, b / (1 + b)).sum())
    direct = ll.fit(ll.NegativeBinomial(), y)
    assert_allclose(ll.standard_error(fit)["a"], ll.standard_error(direct)["alpha"], rtol=1e-5)


@pytest.mark.slow
def test_beta_probabilities_give_the_beta_binomial(rng):
    n = rng.integers(5, 30, 40)
    y = rng.binomial(n, rng.beta(1.5, 3, 40))
    with pm.Model():
        pm.Binomial("y", n, pm.Beta("p", pm.HalfFlat("a"), pm.HalfFlat("b"), shape=40), observed=y)
        check(ll.fit(), lambda a, b: stats.betabinom.logpmf(y, n, a, b).sum())


@pytest.mark.slow
def test_student_effects_under_a_probit_link_with_unequal_shuffled_groups(rng):
    group = rng.permutation(np.repeat(np.arange(30), np.arange(30) % 7 + 1))
    y = rng.random(len(group)) < special.ndtr(rng.standard_t(4, 30)[group])
    with pm.Model():
        u = pm.StudentT("u", nu=4, mu=pm.Flat("mu"), sigma=pm.HalfFlat("tau"), shape=30)
        pm.Bernoulli("y", pm.math.invprobit(u[group]), observed=y)
        fit = ll.fit()

    def log_likelihood(mu, tau):
        return by_quadrature(
            lambda u: (stats.t.logpdf(u, 4, mu, tau), special.log_ndtr((2 * y - 1) * u)), group
        )

    check(fit, log_likelihood)


@pytest.mark.slow
def test_censored_normal_response():
    y = np.minimum(Y, 6.0)
    with pm.Model():
        u = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=8)
        pm.Censored("y", pm.Normal.dist(u[GROUP], pm.HalfFlat("s")), None, 6.0, observed=y)
        fit = ll.fit()

    def log_likelihood(mu, tau, s):
        def density(u):
            rows = np.where(y < 6, stats.norm.logpdf(y, u, s), stats.norm.logsf(y, u, s))
            return stats.norm.logpdf(u, mu, tau), rows

        return by_quadrature(density, GROUP)

    check(fit, log_likelihood)


@pytest.mark.slow
def test_count_with_no_upper_limit(rng):
    y = rng.binomial(rng.poisson(25, (40, 1)), 0.6, (40, 4))
    with pm.Model():
        total = pm.Poisson("total", pm.HalfFlat("lam"), shape=40)
        pm.Binomial("y", total[:, None], pm.Uniform("p"), observed=y)
        fit = ll.fit()
    n = np.arange(400)[:, None]

    def joint(lam, p):
        return stats.poisson.logpmf(n, lam) + stats.binom.logpmf(y, n[:, None], p).sum(axis=2)

    check(fit, lambda lam, p: special.logsumexp(joint(lam, p), axis=0).sum())
    found = ll.latent_values(fit)["total"]
    expected = special.softmax(joint(*fit.estimate.to_dataarray().values), axis=0).T
    assert_allclose(found, expected[:, found["total_state"]], atol=1e-9)


@pytest.mark.slow
def test_latent_classes(rng):
    y = rng.random((200, 4)) < np.where(rng.random((200, 1)) < 0.4, 0.85, 0.2)
    with pm.Model():
        kind = pm.Bernoulli("kind", pm.Uniform("share"), shape=200)
        pm.Bernoulli("y", pm.Uniform("p", shape=(2, 4))[kind], observed=y)
        fit = ll.fit()

    def log_likelihood(share, p):
        given = np.prod(np.where(y[:, None], p, 1 - p), axis=2)
        return np.log(given @ [1 - share, share]).sum()

    check(fit, log_likelihood)


@pytest.mark.slow
def test_discrete_and_continuous_latent_variables_together(rng):
    group = np.repeat(np.arange(30), 3)
    y = rng.poisson((np.exp(rng.normal(1, 0.6, 30)) * (rng.random(30) < 0.7))[group])
    with pm.Model():
        present = pm.Bernoulli("present", pm.Uniform("psi"), shape=30)
        rate = pm.LogNormal("rate", pm.Flat("mu"), pm.HalfFlat("tau"), shape=30)
        pm.Poisson("y", (present * rate)[group], observed=y)
        fit = ll.fit()
    nodes, weights = special.roots_hermitenorm(200)

    def given_presence(mu, tau):
        rows = stats.poisson.logpmf(y.reshape(30, 3, 1), np.exp(mu + tau * nodes))
        return np.exp(rows.sum(axis=1)) @ weights / weights.sum()

    empty = np.bincount(group, y) == 0
    check(fit, lambda psi, mu, tau: np.log(psi * given_presence(mu, tau) + (1 - psi) * empty).sum())
    psi, mu, tau = fit.estimate.to_dataarray().values
    odds = psi * given_presence(mu, tau)
    found = ll.latent_values(fit)["present"].sel(present_state=1)
    assert_allclose(found, odds / (odds + (1 - psi) * empty), atol=1e-7)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.slow
def test_missing_covariate(rng):
    x = rng.normal(1, 1, 30)
    y, missing = rng.normal(2 * x), np.arange(30) % 4 == 0
    with pm.Model():
        covariate = pm.Normal("x", pm.Flat("m"), 1, observed=np.where(missing, np.nan, x))
        pm.Normal("y", pm.Flat("b") * covariate, pm.HalfFlat("s"), observed=y)
        fit = ll.fit()

    def log_likelihood(m, b, s):
        whole = stats.norm.logpdf(x, m) + stats.norm.logpdf(y, b * x, s)
        return np.where(missing, stats.norm.logpdf(y, b * m, np.hypot(b, s)), whole).sum()

    check(fit, log_likelihood)


def slopes_model(y, x):
    with pm.Model():
        chol, corr, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist())
        pm.Deterministic("corr", corr[0, 1])
        u = pm.MvNormal("u", pm.Flat("mu", shape=2), chol=chol, shape=(len(y), 2))
        pm.Normal("y", u[:, :1] + u[:, 1:] * x, 1, observed=y)
        return ll.fit()


@pytest.mark.slow
def test_centred_correlated_effects(rng):
    x = np.array([-1.0, 0, 1, 2])
    design = np.column_stack([np.ones(4), x])
    y = rng.normal(rng.multivariate_normal([1, 2], [[4, 1], [1, 2]], 25) @ design.T)

    def log_likelihood(chol, mu):
        factor = design @ [[chol[0], 0], [chol[1], chol[2]]]
        return stats.multivariate_normal.logpdf(y, design @ mu, factor @ factor.T + np.eye(4)).sum()

    check(slopes_model(y, x), log_likelihood)
    with pytest.warns(ll.FitWarning, match="edge of the range"):
        fit = slopes_model(rng.normal(0, 2, (25, 1)) * (1 + x) + 0.1 * rng.normal(size=(25, 4)), x)
    assert fit.status == "boundary"
    assert_allclose(fit.estimate["corr"], 1)


def test_centred_variance_of_zero_is_a_boundary():
    y = Y - 0.9 * np.bincount(GROUP, Y)[GROUP] / 4 + 1000
    with pm.Model(), pytest.warns(ll.FitWarning, match="tau = 0,"):
        u = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=8)
        pm.Normal("y", u[GROUP], pm.HalfFlat("sigma"), observed=y)
        fit = ll.fit()
    assert_allclose(fit.estimate.to_dataarray(), [y.mean(), 0, y.std()], rtol=1e-7)


@pytest.mark.slow
def test_laplace_approximation_on_request(rng):
    y = rng.poisson(np.exp(rng.normal(size=25)))
    with pm.Model():
        pm.Poisson("y", pt.exp(pm.Normal("u", 0, pm.HalfFlat("tau"), shape=25)), observed=y)
        fit, exact = ll.fit(integration="laplace"), ll.fit()
    moved = abs(fit.estimate["tau"] - exact.estimate["tau"]) / ll.standard_error(fit)["tau"]
    assert_allclose(fit.integration_error, moved, rtol=0.2)

    def log_likelihood(tau):
        u = optimize.newton(lambda u: y - np.exp(u) - u / tau**2, np.log(y + 0.5), tol=1e-13)
        joint = stats.poisson.logpmf(y, np.exp(u)) + stats.norm.logpdf(u, 0, tau)
        return np.sum(joint + np.log(2 * np.pi / (np.exp(u) + tau**-2)) / 2)

    check(fit, log_likelihood)


@pytest.mark.slow
def test_reml_without_latent_variables_divides_by_the_degrees_of_freedom():
    with pm.Model():
        pm.Normal("y", pm.Flat("means", shape=8)[GROUP], pm.HalfFlat("sigma"), observed=Y)
        assert_allclose(ll.fit(reml=True).estimate["sigma"], one_way(Y, GROUP)[2], rtol=1e-6)


@pytest.mark.parametrize(
    ("effect", "options", "message"),
    [
        (lambda: pm.Normal("u", shape=8), {}, r'latent=\["u"\].*parameters=\["u"\]'),
        (lambda: pm.Laplace("u", 0, pm.HalfFlat("b"), shape=8), {}, "has a corner"),
        (lambda: 2.0 * (pm.Normal("u", pm.Flat("m"), shape=8) > 0), {}, "or a step"),
        (lambda: pt.stack([pm.Normal(f"u{i}") for i in range(8)]), {}, r'latent=\["u0", "u1"'),
        (lambda: pm.Flat("u", shape=8), {"latent": ["u"]}, "distribution is flat"),
        (lambda: pm.Normal("u", shape=8), {"latent": "u", "parameters": "u"}, "both name"),
        (lambda: pm.Gamma("u", pm.HalfFlat("a"), 1, shape=8), {"reml": True}, "needs a model"),
        (lambda: pm.Poisson("u", pm.HalfFlat("a"), shape=8).cumsum(), {}, "has 8 discrete"),
        (lambda: pm.Normal("u", shape=8), {"integration": "exact"}, "`integration"),
    ],
)
def test_refusals_name_the_remedy(effect, options, message):
    with pm.Model(), pytest.raises(ll.ModelError, match=message):
        pm.Normal("y", effect()[GROUP], pm.HalfFlat("sigma"), observed=Y)
        ll.fit(**options)


@pytest.mark.slow
def test_chance_agreement_of_two_grids_is_no_maximum():
    with pm.Model(), pytest.raises(ll.ModelError, match="cannot be integrated out accurately"):
        u = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=8)
        pm.Bernoulli("y", logit_p=u[GROUP], observed=GROUP % 2)
        ll.fit()


@pytest.mark.slow
def test_states_whose_modes_are_far_apart(rng):
    group = np.repeat(np.arange(60), 3)
    y = rng.normal(rng.normal(3 * (rng.random(60) < 0.4))[group], 0.05)
    with pm.Model():
        z = pm.Bernoulli("z", 0.4, shape=60)
        u = pm.Normal("u", pm.Flat("shift") * z, 1, shape=60)
        pm.Normal("y", u[group], 0.05, observed=y)
        fit = ll.fit()

    def log_likelihood(shift):
        given = (stats.multivariate_normal([m] * 3, 1 + 0.05**2 * np.eye(3)) for m in (0, shift))
        return np.log(np.dot([0.6, 0.4], [one.pdf(y.reshape(60, 3)) for one in given])).sum()

    check(fit, log_likelihood)


def mean_of_one(y):
    z, tau = pm.Normal("z", shape=4), pm.HalfNormal("tau")
    pm.Poisson("y", pt.exp(pm.Flat("mu") + tau * z[GROUP % 4] - tau**2 / 2), observed=y)


def item_response(y):
    z, a, b = pm.Normal("z", shape=(8, 1)), pm.LogNormal("a", shape=4), pm.Normal("b", shape=4)
    pm.Bernoulli("y", logit_p=a * (z - b), observed=y.reshape(8, 4) % 2)


def shares(y):
    z, tau = pm.Normal("z", shape=(4, 2)), pm.HalfNormal("tau")
    pm.Dirichlet("y", pt.exp(tau * z[GROUP % 4]), observed=np.transpose([y, 20 - y]) / 20)


def loop_of_states(y):
    z = pt.stack([pm.Bernoulli(name, 0.5) for name in ("z", "z1", "z2", "z3")])
    pm.Poisson("y", pm.HalfNormal("mu", shape=2)[z][GROUP % 4], observed=y)


@pytest.mark.parametrize("build", [mean_of_one, item_response, shares, loop_of_states])
def test_latent_variables_are_told_from_parameters(build):
    with pm.Model() as model:
        build(np.arange(32) % 7 + 1)
    latent = [one.name for one in pymc_likelihood(model).graph.latents]
    assert latent == [rv.name for rv in model.free_RVs if rv.name.startswith("z")]


def test_units_have_data_and_keep_the_outcomes_of_a_row_together():
    with pm.Model(coords={"row": range(32)}) as model:
        for name in "uv":
            effect = pm.Normal(name, 0, pm.HalfFlat(f"tau_{name}"), shape=10)
            pm.Normal(f"y_{name}", effect[GROUP], 1, observed=Y, dims="row")
    likelihood = pymc_likelihood(model)
    assert (likelihood.n_units, likelihood.n_obs) == (8, 32)


def test_hierarchy_of_potentials_is_refused():
    with pm.Model(), pytest.raises(ll.ModelError, match="'u' looks like a latent"):
        u = pm.Flat("u", shape=8)
        pm.Potential("effects", pm.logp(pm.Normal.dist(0, pm.HalfFlat("tau")), u))
        pm.Potential("data", pm.logp(pm.Normal.dist(u[GROUP]), Y))
        ll.fit()


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_density_is_quadratic_or_not_in_any_units(unit, rng):
    y, group = unit * rng.normal(size=24), np.arange(24) % 6
    for observe, expected in ((pm.Normal, True), (pm.Logistic, False)):
        with pm.Model() as model:
            u = pm.Normal("u", 0, pm.HalfFlat("sd"), shape=6)
            observe("y", u[group], unit, observed=y)
        assert is_quadratic(pymc_likelihood(model).graph) == expected
