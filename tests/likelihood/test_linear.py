"""The NumPy route for effects in a linear predictor, against dense algebra, SciPy and JAX."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import likelihoodlab as ll
from likelihoodlab.estimation.pymc_input import pymc_likelihood
from likelihoodlab.likelihood.integrating import choice
from likelihoodlab.likelihood.linear import blocks
from likelihoodlab.likelihood.linear.objective import LinearObjective

_RNG = np.random.default_rng(0)
G, H, X = _RNG.integers(12, size=150), _RNG.integers(9, size=150), _RNG.normal(size=150)
X[:20] = 0
Y = _RNG.normal(size=150) + np.sin(G) + np.cos(H) + X
RESPONSES = {
    "normal": lambda eta: pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=Y),
    "binary": lambda eta: pm.Bernoulli("y", logit_p=eta, observed=Y > 0),
    "counts": lambda eta: pm.NegativeBinomial(
        "y", mu=pm.math.exp(eta), alpha=pm.HalfNormal("alpha"), observed=np.round(np.exp(Y / 2))
    ),
}
SECOND_FACTORS = {"single": None, "crossed": H, "nested": 3 * G + H % 3}


def model_of(structure, response):
    """One level of each factor has no rows."""
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("s"), shape=13)
        eta = u[G] + (pm.Normal("b") + pm.HalfNormal("t") * pm.Normal("z", shape=13)[G]) * X
        if (second := SECOND_FACTORS[structure]) is not None:
            eta += pm.Normal("v", 0, pm.HalfNormal("r"), shape=int(second.max()) + 2)[second]
        RESPONSES[response](eta)
    return model


def loadings_of(structure, at):
    columns = [at["s"] * np.eye(13)[G], at["t"] * np.eye(13)[G] * X[:, None]]
    if (second := SECOND_FACTORS[structure]) is not None:
        columns.append(at["r"] * np.eye(second.max() + 2)[second])
    return np.hstack(columns)


@pytest.mark.parametrize(
    ("structure", "products_a_pair"),
    [("single", 0), ("nested", 0), ("crossed", 0), ("crossed", 1e9)],
)
def test_normal_responses_match_the_dense_formulas(structure, products_a_pair, monkeypatch):
    monkeypatch.setattr(blocks, "_PRODUCTS_A_PAIR", products_a_pair + 1e-9)
    fit = ll.fit(model_of(structure, "normal"), reml=True)
    assert isinstance(fit.likelihood.objective, LinearObjective)
    at = {name: float(value) for name, value in fit.estimate.items()}
    loadings, design = loadings_of(structure, at), np.column_stack([np.ones(150), X])
    covariance = loadings @ loadings.T + at["sigma"] ** 2 * np.eye(150)
    information = design.T @ np.linalg.solve(covariance, design)
    mean = design @ [at["a"], at["b"]]
    adjustment = np.log(2 * np.pi) - np.linalg.slogdet(information)[1] / 2
    expected = stats.multivariate_normal(mean, covariance).logpdf(Y) + adjustment
    assert_allclose(fit.log_likelihood, expected, rtol=1e-10)
    inverse = np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ loadings / at["sigma"] ** 2)
    modes = inverse @ loadings.T @ (Y - mean) / at["sigma"] ** 2
    found = ll.latent_values(fit)["u"].transpose("statistic", ...)
    assert_allclose(found[0], at["a"] + at["s"] * modes[:13], atol=1e-8)
    assert_allclose(found[1], at["s"] * np.sqrt(np.diag(inverse)[:13]), rtol=1e-7)
    factor = fit.conditional_factor(entries := np.array([0, 12, 14, len(modes) - 2]))
    assert_allclose(factor @ factor.T, inverse[np.ix_(entries, entries)], atol=1e-10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
@pytest.mark.parametrize(
    ("structure", "response"), [("single", "counts"), ("crossed", "counts"), ("nested", "binary")]
)
def test_derivatives_agree_with_the_general_route(structure, response, monkeypatch, rng):
    ours = pymc_likelihood(model := model_of(structure, response))
    monkeypatch.setattr(choice, "_linear_structure", lambda *_: None)
    general, size = pymc_likelihood(model), ours.parameters.space.size
    assert isinstance(ours.objective, LinearObjective)
    x, basis = rng.normal(0, 0.3, (2, size)), rng.normal(size=(2, size, size))
    weights = ours.weights * rng.integers(1, 3, (2, ours.rows.size))
    found, expected = (
        [
            one.objective.kernels.values(x, weights, one.data)[0],
            *one.objective.kernels.derivatives(x, basis, weights, one.data),
        ]
        for one in (ours, general)
    )
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, atol=1e-6 * np.abs(b).max())


@pytest.mark.parametrize("spread", [0.3, 2.0, 12.0])
def test_quadrature_matches_scipy_within_its_own_bound(spread):
    with pm.Model() as model:
        RESPONSES["binary"](pm.Normal("u", 0, pm.HalfFlat("s"), shape=50)[np.arange(150) // 3] + X)

    def marginal(y, x):
        def density(u):
            return stats.norm.pdf(u, 0, spread) * special.expit((2 * y - 1) * (u + x)).prod()

        return integrate.quad(
            density, -10 * spread, 10 * spread, points=[0], epsabs=0, epsrel=1e-11
        )[0]

    expected = np.log([*map(marginal, (Y > 0).reshape(-1, 3), X.reshape(-1, 3))]).sum()
    [value], [error] = pymc_likelihood(model).problem.values(np.log([[spread]]))
    assert abs(value - expected) < 5e-7 and error < 5e-7


def test_the_check_of_laplace_estimates_the_exact_score():
    model, x = model_of("single", "binary"), np.array([0.2, 1.0, 0.7, 0.3])
    exact, rough = pymc_likelihood(model), pymc_likelihood(model, integration="laplace")
    scores, has_other_modes = rough.objective.check(x, [rough.data[0][0]], rough.weights[0], 0)
    [expected], [approximate] = (one.problem.gradients(x[None])[1] for one in (exact, rough))
    errors = scores.std(axis=0, ddof=1) / np.sqrt(len(scores))
    assert not has_other_modes and np.all(np.abs(scores.mean(axis=0) - expected) < 5 * errors)
    assert np.max(np.abs(approximate - expected) / errors) > 10


def test_a_regular_mixed_model_takes_a_few_starts():
    fit = ll.fit(model_of("crossed", "normal"))
    assert fit.status == "ok" and fit.diagnostics.starts <= 3


def test_a_cholesky_factor_is_shown_as_deviations_and_correlations(rng):
    y = rng.multivariate_normal([0, 0], [[4, 1], [1, 1]], 60)
    with pm.Model():
        chol = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.Exponential.dist(1))[0]
        pm.MvNormal("y", pm.Flat("mu", shape=2), chol=chol, observed=y)
        estimate = ll.fit().estimate
    assert_allclose(estimate["chol_sd"], y.std(axis=0), rtol=1e-6)
    assert_allclose(estimate["chol_correlation"], np.corrcoef(y.T)[0, 1], rtol=1e-6)


def test_nested_quadrature_has_the_derivatives_of_a_double_sum():
    """The groups are unbalanced and out of order, and the effects miss the rows with X of zero."""
    inner, y = 3 * G + H % 3, np.round(np.exp(Y / 2))
    with pm.Model() as model:
        u = pm.HalfFlat("s") * pm.Normal("u", shape=13)[G] * (G != 4)
        v = pm.HalfFlat("t") * pm.Normal("v", shape=39)[inner] * X
        mu = pm.math.exp(pm.Flat("a") + u + v)
        pm.NegativeBinomial("y", mu=mu, alpha=pm.HalfFlat("alpha"), observed=y)
    likelihood, weights = pymc_likelihood(model), 1.0 + np.arange(12) % 3
    assert likelihood.objective.method == "adaptive quadrature"
    z = np.linspace(-7, 7, 57)
    masses = stats.norm.pdf(z)

    def log_likelihood(x):
        at = likelihood.parameters.values(x)
        eta = at["s"] * np.outer(G != 4, z)[:, :, None] + at["t"] * np.outer(X, z)[:, None]
        p = at["alpha"] / (at["alpha"] + np.exp(at["a"] + eta))
        rows = stats.nbinom.logpmf(y[:, None, None], at["alpha"], p)
        rooms = np.exp(np.tensordot(np.eye(36)[inner], rows, (0, 0))) @ masses / masses.sum()
        return weights @ np.log(rooms.reshape(12, 3, -1).prod(axis=1) @ masses / masses.sum())

    x = likelihood.parameters.coordinates({"s": 0.5, "t": 0.3, "a": 0.2, "alpha": 4.0})
    of_units = np.zeros((1, likelihood.rows.size))
    of_units[0, likelihood.rows.unit_of_observation] = weights[G]
    kernels, steps = likelihood.objective.kernels, 1e-3 * np.eye(4)
    found = kernels.hessians(x[None], np.eye(4)[None], of_units, likelihood.data)

    def slopes(function, at):
        return np.array([function(at + step) - function(at - step) for step in steps]) / 2e-3

    assert_allclose(found.value, log_likelihood(x), rtol=0, atol=2e-6)
    assert_allclose(found.gradient[0], slopes(log_likelihood, x), atol=1e-4)
    assert_allclose(found.hessian[0], slopes(lambda at: slopes(log_likelihood, at), x), atol=1e-3)
