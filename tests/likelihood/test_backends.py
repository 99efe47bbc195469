"""NumPy and JAX give the same values, error bounds and derivatives, for graphs of every kind."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import likelihoodlab as ll
from likelihoodlab.effort import counting
from likelihoodlab.estimation.pymc_input import pymc_likelihood
from likelihoodlab.likelihood.compiling.backends import expecting_refits
from likelihoodlab.likelihood.evaluating import evaluator
from likelihoodlab.likelihood.graphs import evaluate
from likelihoodlab.solvers import Problem

N = 150
_rng = np.random.default_rng(0)
X, Z, T = _rng.normal(size=(N, 3)), _rng.normal(size=N), _rng.uniform(0.2, 2, N)
GROUP, COUNTS = _rng.integers(3, size=N), _rng.poisson(2, N)


def real(name, shape=None):
    return pm.Flat(name, shape=shape)


def positive(name, shape=None):
    return pm.HalfFlat(name, shape=shape)


def shares(name, count):
    return pm.Dirichlet(name, np.ones(count))


def censored(dist, y, upper):
    return pm.Censored("y", dist, None, upper, observed=np.minimum(y, upper))


def two_series():
    mu = real("mu")
    pm.Normal("y", mu, positive("sigma"), observed=Z)
    pm.Poisson("counts", pt.exp(mu + real("b") * T[:90]), observed=COUNTS[:90])


def updates():
    b = real("b", 3)
    mu = pt.zeros(N)[5:8].set(b**2)[:3].inc(pt.exp(b)) + pt.cumsum(b)[GROUP] + pt.prod(b)
    mu = mu[np.array([0, 9, 9])].inc(b**6)
    pm.Normal("y", mu + pt.max(b) * T + pt.concatenate([b, pt.sin(b)])[GROUP + 2], observed=Z)


MODELS = {
    "student t": lambda: pm.StudentT("y", positive("nu"), mu=real("mu"), sigma=positive("s"), observed=Z),
    "logistic": lambda: pm.Bernoulli("y", logit_p=X @ real("b", 3), observed=Z > 0),
    "probit": lambda: pm.Bernoulli("y", pm.math.invprobit(3 * X @ real("b", 3)), observed=Z > 0),
    "two predictors": lambda: pm.Normal("y", X @ real("b", 3), pt.exp(X @ real("c", 3)), observed=Z),
    "bounded coefficients": lambda: pm.Gamma("y", positive("a"), X**2 @ positive("b", 3), observed=T),
    "levels": lambda: pm.NegativeBinomial("y", positive("mu", 3)[GROUP], positive("a"), observed=COUNTS),
    "mixture": lambda: pm.NormalMixture("y", shares("w", 2), real("mu", 2), positive("s", 2), observed=Z),
    "wide mixture": lambda: pm.NormalMixture("y", shares("w", 5), real("mu", 5), observed=Z),
    "censored gamma": lambda: censored(pm.Gamma.dist(positive("a"), positive("b")), T, 1.5),
    "censored t": lambda: censored(pm.StudentT.dist(positive("nu"), mu=real("mu")), Z, 1),
    "censored normal": lambda: censored(pm.Normal.dist(real("mu"), positive("s")), Z, 1),
    "power of zero": lambda: pm.Normal("y", (COUNTS * positive("a")) ** positive("b"), observed=Z),
    "angles": lambda: pm.VonMises("y", real("mu"), positive("kappa"), observed=T),
    "categories": lambda: pm.Categorical("y", logit_p=X @ real("b", (3, 3)), observed=GROUP),
    "ordinal": lambda: pm.OrderedLogistic("y", real("b") * Z, pm.Normal("c", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1]), observed=GROUP),
    "factors": lambda: pm.Normal("y", pt.tanh(X @ real("u", (3, 2))) @ real("v", 2), observed=Z),
    "matrix of rows": lambda: pm.Normal("y", real("mu", 3), positive("s", 3), observed=X),
    "normalised": lambda: pm.Poisson("y", 300 * pm.math.softmax(real("b") * Z, axis=0), observed=COUNTS),
    "missing entries": lambda: pm.Normal("y", real("mu", 3), observed=np.where(X > 1, np.nan, X)),
    "zero sum": lambda: pm.Normal("y", pm.ZeroSumNormal("mu", shape=3)[GROUP], observed=Z),
    "gaussian process": lambda: pm.MvNormal("y", real("mu"), pt.exp(-positive("l") * (Z[:9] - Z[:9, None]) ** 2) + positive("s") * np.eye(9), observed=T[:9]),
    "precision": lambda: pm.MvNormal("y", real("mu", 3), tau=positive("s", 3) * np.eye(3) + 1, observed=X),
    "covariance": lambda: pm.MvNormal("y", chol=pm.LKJCholeskyCov("c", n=3, eta=1, sd_dist=pm.HalfNormal.dist())[0], observed=X),
    "two series": two_series,
    "updates": updates,
}  # fmt: skip


def everything(problem, x, basis):
    value, noise = problem.values(x)
    derivatives = [*problem.gradients(x), *problem.derivatives(x, basis), problem.scores(x)]
    return noise, [value, problem.terms(x), *derivatives]


def compare(build, rng):
    with pm.Model() as model:
        build()
    likelihood = pymc_likelihood(model)
    size, units = likelihood.parameters.space.size, likelihood.rows.size
    x, basis = rng.normal(0, 0.5, (4, size)), rng.normal(size=(4, size, size))
    problem = Problem.of(likelihood.objective, 1.0 * rng.poisson(1, (4, units)), likelihood.data)
    with counting() as work:
        noise, found = everything(problem, x, basis)
    assert not work["finite differences"] and not likelihood.objective.kernels._compiled
    with expecting_refits(np.inf):
        expected_noise, expected = everything(problem, x, basis)
    assert np.isfinite(expected[0]).all()
    assert_allclose(noise, expected_noise, rtol=1e-6)
    for ours, theirs in zip(found, expected, strict=True):
        # Slopes in the shape of an incomplete function are differences, whose rounding shows.
        assert_allclose(ours, theirs, atol=1e-7 * np.abs(theirs).max())
    return likelihood.objective.kernels


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize(
    "name",
    [pytest.param(k, marks=[pytest.mark.slow] * (i % 4 > 0)) for i, k in enumerate(MODELS)],
)
def test_numpy_agrees_with_jax(name, rng):
    compare(MODELS[name], rng)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["probit", "bounded coefficients", "levels", "wide mixture", "normalised", "matrix of rows"],
)
def test_blocks_of_rows_add_up_to_the_whole(name, rng, monkeypatch):
    monkeypatch.setattr(evaluator, "_ROWS_A_BLOCK", 40)
    monkeypatch.setattr("likelihoodlab.likelihood.compiling.objective.fingerprint", lambda *_: None)
    [used] = compare(MODELS[name], rng)._evaluators.values()
    assert used.n_blocks == (1 if name == "normalised" else 4)


def test_a_gaussian_process_has_the_same_gradients_in_both_modes_with_nothing_compiled(rng):
    """Its indices of the diagonal are long enough to count as data."""
    with pm.Model() as model:
        process = pm.gp.Marginal(cov_func=pm.gp.cov.Matern52(1, positive("l")))
        process.marginal_likelihood("y", Z[:70, None], T[:70], positive("s"))
    likelihood = pymc_likelihood(model)
    x = rng.normal(0, 0.5, (1, 2))
    batch = likelihood.predictive.simulate(x[0], rng, 6)
    together = batch.problem.gradients(np.repeat(x, 6, axis=0))
    singly = zip(*(batch.take([i]).problem.gradients(x) for i in range(6)), strict=True)
    for found, expected in zip(together, singly, strict=True):
        assert_allclose(found, np.concatenate(expected))
    assert not likelihood.objective.kernels._compiled


def test_a_graph_that_numpy_cannot_differentiate_is_compiled():
    with pm.Model():
        pm.Normal("y", pt.linalg.eigh(real("a") * np.eye(2) + 1)[0], observed=[[1.0, 3.4]])
        fit = ll.fit()
    assert_allclose(fit.estimate["a"], 1.2)
    assert fit.likelihood.objective.kernels._compiled


# Functions of a number between 0.3 and 0.7.
FUNCTIONS = "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh sqrt log2 log10 exp2"
FUNCTIONS += " expm1 log1p erf erfc erfcx erfinv erfcinv gamma gammaln psi tri_gamma i0 i1 softplus"
ELEMENTWISE = {name: getattr(pt, name) for name in FUNCTIONS.split()} | {
    "arccosh": lambda a: pt.arccosh(2 + a),
    "arctan2": lambda a: pt.arctan2(a, a**2 + 1),
    "power": lambda a: a**a + a**7,
    "remainder": lambda a: (3 * a) % (a + 0.9),
    "clip": lambda a: pt.clip(a, 0.4, 0.6) ** 2 + pt.abs(a - 0.5) ** 3,
    "far erfcx": lambda a: pt.erfcx(40 * a),
    "bessel": lambda a: pt.iv(2.5, a) + pt.ive(1, a),
    "incomplete": lambda a: pt.gammainc(a, 2 * a) + pt.gammaincc(2, a) + pt.betainc(a, 2 * a, a),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_each_rule_agrees_with_differences_of_the_plain_graph(name):
    at, step = np.array([0.33, 0.47, 0.68]), 1e-3
    with pm.Model() as model:
        terms = pm.Potential("terms", ELEMENTWISE[name](a := pm.Flat("a", shape=3, initval=at)))
    problem = pymc_likelihood(model).problem
    stencil = np.array([evaluate([terms], {a: at + i * step})[0] for i in range(-2, 3)])
    with counting() as work:
        [gradient], [hessian], _ = problem.derivatives(at[None], np.eye(3)[None])
    assert not work["finite differences"] and not problem.density.kernels._compiled
    assert_allclose(gradient, [1, -8, 0, 8, -1] @ stencil / (12 * step), rtol=1e-6, atol=1e-9)
    expected = [-1, 16, -30, 16, -1] @ stencil / (12 * step**2)
    assert_allclose(hessian, np.diag(expected), rtol=1e-4, atol=1e-6)
