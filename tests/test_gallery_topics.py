"""Models on topics of PyMC's gallery, against likelihoods in SciPy. All data are simulated.

Each function gives a model, the same log-likelihood in free coordinates, and a start for those.
"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy import exp
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodlab as ll

normal = stats.norm.logpdf


def truncated_regression(rng):
    x = rng.uniform(-10, 10, 200)
    y = rng.normal(x, 2)
    x, y = x[abs(y) < 5], y[abs(y) < 5]
    with pm.Model() as model:
        line = pm.Normal("intercept") + pm.Normal("slope") * x
        inner = pm.Normal.dist(line, pm.HalfNormal("sigma"))
        pm.Truncated("y", inner, lower=-5, upper=5, observed=y)

    def height(t):
        mu, sigma = t[0] + t[1] * x, exp(t[2])
        return stats.truncnorm.logpdf(y, (-5 - mu) / sigma, (5 - mu) / sigma, mu, sigma)

    return model, height, [0, 1, 0.7]


def mediation(rng):
    x = rng.normal(size=75)
    m = rng.normal(0.5 * x, 0.7)
    y = rng.normal(0.3 * x + 0.6 * m, 0.7)
    with pm.Model(coords={"person": range(75)}) as model:
        a, b, c, im, iy = (pm.Normal(name) for name in ("a", "b", "c", "im", "iy"))
        pm.Normal("m", im + a * x, pm.HalfCauchy("sm", 1), observed=m, dims="person")
        pm.Normal("y", iy + b * m + c * x, pm.HalfCauchy("sy", 1), observed=y, dims="person")
        pm.Deterministic("indirect", a * b)

    def height(t):
        return normal(m, t[0] + t[1] * x, exp(t[2])) + normal(
            y, t[3] + t[4] * m + t[5] * x, exp(t[6])
        )

    return model, height, np.zeros(7)


def missing_covariate(rng):
    x = rng.normal(1, 2, 100)
    y, is_lost = rng.normal(2 + 0.7 * x, 1), rng.random(100) < 0.25
    with (
        pm.Model(coords={"row": range(100)}) as model,
        pytest.warns(pm.exceptions.ImputationWarning),
    ):
        seen = np.where(is_lost, np.nan, x)
        whole = pm.Normal("x", pm.Normal("mean"), pm.HalfNormal("sd"), observed=seen, dims="row")
        line = pm.Normal("a") + pm.Normal("b") * whole
        pm.Normal("y", line, pm.HalfNormal("sigma"), observed=y, dims="row")

    def height(t):
        both = normal(x, t[0], exp(t[1])) + normal(y, t[2] + t[3] * x, exp(t[4]))
        alone = normal(y, t[2] + t[3] * t[0], np.hypot(t[3] * exp(t[1]), exp(t[4])))
        return np.where(is_lost, alone, both)

    return model, height, [1, 0.7, 2, 0.7, 0]


def vector_autoregression(rng):
    y = np.zeros((120, 2))
    for i in range(1, 120):
        y[i] = y[i - 1] @ [[0.6, 0.2], [-0.1, 0.4]] + rng.normal(size=2) @ [[1, 0.5], [0, 0.8]]
    with pm.Model(coords={"series": ["output", "spending"], "quarter": range(119)}) as model:
        mean = pm.Normal("level", dims="series") + y[:-1] @ pm.Normal("lags", shape=(2, 2))
        factor = pm.LKJCholeskyCov("noise", n=2, eta=1, sd_dist=pm.HalfNormal.dist())[0]
        pm.MvNormal("y", mean, chol=factor, observed=y[1:], dims=("quarter", "series"))

    def height(t):
        factor = np.array([[exp(t[6]), 0], [t[7], exp(t[8])]])
        errors = y[1:] - t[:2] - y[:-1] @ t[2:6].reshape(2, 2)
        return stats.multivariate_normal.logpdf(errors, cov=factor @ factor.T)

    return model, height, np.zeros(9)


def seasonal_trend(rng):
    time = np.linspace(0, 1, 144)
    waves = np.column_stack([f(24 * np.pi * k * time) for k in (1, 2) for f in (np.sin, np.cos)])
    y = rng.normal((0.2 + 0.6 * time) * (1 + waves @ [0.05, -0.15, 0.08, 0.02]), 0.02)
    with pm.Model() as model:
        trend = pm.Normal("level", 0, 0.5) + pm.Normal("growth", 0, 0.5) * time
        season = pm.math.dot(waves, pm.Normal("waves", 0, 0.1, shape=4))
        pm.Normal("y", trend * (1 + season), pm.HalfNormal("sigma", 0.1), observed=y)

    def height(t):
        return normal(y, (t[0] + t[1] * time) * (1 + waves @ t[2:6]), exp(t[6]))

    return model, height, [0.2, 0.6, 0, 0, 0, 0, -3]


def stochastic_differential_equation(rng):
    y = np.zeros(200)
    for i in range(1, 200):
        y[i] = rng.normal(y[i - 1] * (1 - 0.78 * 0.1), 0.5 * 0.1**0.5)
    with pm.Model() as model:
        pm.EulerMaruyama(
            "y",
            dt=0.1,
            sde_fn=lambda x, rate, sigma: (rate * x, sigma),
            sde_pars=(pm.Flat("rate"), pm.HalfNormal("sigma")),
            init_dist=pm.Normal.dist(0, 10),
            observed=y,
        )

    def height(t):
        steps = normal(y[1:], y[:-1] * (1 + 0.1 * t[0]), exp(t[1]) * 0.1**0.5)
        return np.append(steps, normal(y[0], 0, 10))

    return model, height, [-0.8, -0.7]


def paired_comparisons(rng):
    skill, (first, second) = rng.normal(size=8), np.tile(np.triu_indices(8, 1), 6)
    won = rng.random(len(first)) < special.expit(0.2 + skill[first] - skill[second])
    with pm.Model(coords={"player": list("abcdefgh")}) as model:
        own = pm.ZeroSumNormal("skill", dims="player")
        pm.Bernoulli("won", logit_p=pm.Normal("home") + own[first] - own[second], observed=won)

    def height(t):
        own = np.append(t[1:], 0)
        return stats.bernoulli.logpmf(won, special.expit(t[0] + own[first] - own[second]))

    return model, height, np.zeros(8)


def meta_analysis(rng):
    errors = rng.uniform(0.1, 0.4, 20)
    y = rng.normal(rng.normal(0.3, 0.4, 20), errors)
    with pm.Model(coords={"study": range(20)}) as model:
        effect = pm.Normal("mu") + pm.HalfCauchy("tau", 1) * pm.Normal("z", dims="study")
        pm.Normal("y", effect, errors, observed=y, dims="study")
    return model, lambda t: normal(y, t[0], np.hypot(errors, exp(t[1]))), [0.3, -1]


def basis_approximation(rng):
    x = np.linspace(0, 10, 80)
    y = rng.normal(np.sin(x), 0.3)
    with pm.Model() as model:
        kernel = pm.HalfNormal("size") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
        curve = pm.gp.HSGP(m=[25], L=[9], cov_func=kernel).prior("curve", X=x[:, None])
        pm.Normal("y", curve, pm.HalfNormal("sigma"), observed=y)

    def height(t):
        frequency, rate = np.pi * np.arange(1, 26) / 18, 5**0.5 / exp(t[1])
        basis = np.sin(np.outer(x - 5 + 9, frequency)) / 3
        power = exp(2 * t[0]) * 16 / 3 * rate**5 / (rate**2 + frequency**2) ** 3
        covariance = basis * power @ basis.T + exp(2 * t[2]) * np.eye(80)
        return stats.multivariate_normal.logpdf(y, cov=covariance)

    return model, height, [0, 0.7, -1.2]


def discontinuity(rng):
    x = rng.uniform(-1, 1, 200)
    y = x + 0.7 * (x < 0) + 0.3 * rng.standard_t(4, 200)
    with pm.Model() as model:
        given = pm.Data("x", x)
        line = pm.Normal("slope") * given + pt.switch(given < 0, pm.Cauchy("jump", 0, 1), 0)
        nu = pm.Exponential("nu", 0.03)
        pm.StudentT("y", nu, mu=line, sigma=pm.HalfNormal("sigma"), observed=y)

    def height(t):
        return stats.t.logpdf(y, exp(t[0]), t[1] * x + t[2] * (x < 0), exp(t[3]))

    return model, height, [1.4, 1, 0.7, -1.2]


TOPICS = [
    truncated_regression,
    mediation,
    missing_covariate,
    vector_autoregression,
    seasonal_trend,
    stochastic_differential_equation,
    paired_comparisons,
    meta_analysis,
    basis_approximation,
    discontinuity,
]


def highest(height, start):
    return -optimize.minimize(lambda t: -np.sum(height(t)), start).fun


@pytest.mark.slow
@pytest.mark.parametrize("topic", TOPICS)
def test_the_maximum_is_scipys_and_the_usual_calls_follow(topic):
    model, height, start = topic(np.random.default_rng(1))
    fit = ll.fit(model)
    assert fit.status == "ok"
    assert_allclose(fit.log_likelihood, highest(height, start), atol=1e-5)
    table = ll.coefficient_table(fit)
    assert np.all((table["lower"] <= table["estimate"]) & (table["estimate"] <= table["upper"]))
    boot = ll.bootstrap(fit, method="parametric", draws=100, random_seed=1)
    ratios = ll.coefficient_table(boot)["se"] / table["se"]
    assert 0.7 < ratios.median() < 1.4
    plt.close(ll.plot_fit(fit, draws=39)[0].figure)


@pytest.mark.slow
def test_a_start_at_which_a_process_vanishes_hides_no_maximum():
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 10, 35))
    y, fits = rng.normal(np.sin(x), 0.2), []
    for longest in (5, 30, 300):
        with pm.Model():
            kernel = pm.HalfFlat("size") ** 2 * pm.gp.cov.ExpQuad(1, pm.Uniform("l", 0.1, longest))
            curve = pm.gp.HSGP(m=[20], c=1.5, cov_func=kernel).prior("curve", x[:, None])
            pm.Normal("y", curve, pm.HalfFlat("noise"), observed=y)
            fits.append(ll.fit())
    assert_allclose([fit.log_likelihood for fit in fits], fits[0].log_likelihood, atol=1e-6)
