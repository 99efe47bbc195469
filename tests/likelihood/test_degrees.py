"""Facts about a model come from its graph, whatever its numbers and names."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.ops import wrap_py
from scipy import optimize, stats

import likelihoodlab as ll
from likelihoodlab.estimation.pymc_input import pymc_likelihood
from likelihoodlab.likelihood.proving.degrees import UNKNOWN, degrees
from likelihoodlab.likelihood.subsample import subsample

MATRIX = np.array([[2.0, 0, 0], [1, 3, 0], [0, 1, 1]])


def recursion(step):
    return lambda u, c: pytensor.scan(step, u, c, return_updates=False)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda u, c: MATRIX @ u / c + pt.exp(c), {0, 1}),
        (lambda u, c: pt.cumsum(u[[0, 0, 2]] - 0.0) * c, {1}),
        (lambda u, c: pt.sum(pt.linalg.solve_triangular(c * MATRIX, u, lower=True) ** 2), {2}),
        (lambda u, c: pt.switch(c > 0, u * u[0], -np.inf), {0, 2}),
        (lambda u, c: pt.zeros(4)[1:].set(u), {1}),
        (lambda u, c: u.shape[0] * c, {0}),
        (recursion(lambda new, last: new + last / 2), {0, 1}),
        (recursion(lambda new, last: new * last), None),
        (lambda u, c: 1e-300 * pt.sin(u), None),
        (lambda u, c: pt.switch(u > 1e30, 0.0, u), None),
        (lambda u, c: c / u, None),
        (lambda u, c: u.astype("int64"), None),
    ],
)
def test_degrees_of_known_graphs(build, expected):
    u, c = pt.dvector(), pt.dscalar()
    found = degrees([build(u, c)], [u])
    assert found == expected if expected else found >= UNKNOWN


@pytest.mark.parametrize(
    ("scale", "is_linear"),
    [
        (lambda s, w: {"sigma": s * w}, True),
        (lambda s, w: {"tau": w / s}, True),
        (lambda s, w: {"sigma": pt.sqrt(s + 1)}, True),
        (lambda s, w: {"sigma": pt.sqrt(s + w)}, False),
        (lambda s, w: {"sigma": s**w}, False),
        (lambda s, w: {"sigma": 2 + pt.sin(s)}, False),
    ],
)
def test_a_linear_model_needs_one_common_scale(scale, is_linear):
    with pm.Model() as model:
        options = scale(pm.HalfFlat("s"), np.array([1.0, 1, 1, 1 + 1e-12]))
        pm.Normal("y", pm.Flat("a"), **options, observed=[1.0, 2, 4, 3])
    assert (pymc_likelihood(model).objective.linear_effects is not None) == is_linear


def process(kind, **options):
    def build(x):
        kernel = pm.gp.cov.ExpQuad(1, 2.0)
        return kind(cov_func=kernel, **options).prior("f", x[:, None])

    return build


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("mean", "n_latent"),
    [
        (process(pm.gp.Latent), 1),
        (process(pm.gp.HSGP, m=[6], c=2.0), 1),
        (lambda x: np.c_[x, x**2] @ pm.Normal("f_hsgp_coeffs", shape=2), 0),
        (lambda x: pm.HalfNormal("total") * pm.Dirichlet("p", np.ones(4))[np.arange(24) % 4], 0),
        (lambda x: pm.HalfNormal("tau") * pm.ZeroSumNormal("u", shape=4)[np.arange(24) % 4], 1),
    ],
)
def test_what_is_latent_follows_from_the_graph(mean, n_latent, rng):
    with pm.Model() as model:
        pm.Normal("y", mean(np.linspace(0, 9, 24)), pm.HalfFlat("s"), observed=rng.normal(size=24))
    assert len(pymc_likelihood(model).graph.latents) == n_latent


def test_a_subsample_has_the_terms_of_its_rows(rng):
    x, group, y = rng.normal(size=(300, 2)), rng.integers(4, size=300), rng.normal(size=300)
    with pm.Model() as model:
        mu = x @ pm.Flat("b", shape=2) + pm.Flat("c", shape=4)[group]
        pm.StudentT("y", 4, mu=mu, sigma=pm.math.exp(mu / 9), observed=y)
    small, point = subsample(pymc_likelihood(model), 40), rng.normal(size=6)
    mu = x @ point[:2] + point[2:][group]
    expected, [found] = stats.t.logpdf(y, 4, mu, np.exp(mu / 9)), small.problem.terms(point[None])
    assert len(found) == 40
    assert np.abs(found[:, None] - expected).min(axis=1).max() < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("has_effects", [False, True])
def test_a_large_problem_keeps_its_search(has_effects, rng):
    size = 6000 if has_effects else 150_000
    t, group = rng.uniform(0, 10, size), rng.integers(1000, size=size)
    y = 2 * np.cos(11.7 * t) + rng.normal(size=size) + has_effects * rng.normal(size=1000)[group]
    with pm.Model():
        mu = pm.HalfNormal("height") * pm.math.cos(pm.Uniform("w", 0, 15) * t)
        if has_effects:
            mu = mu + pm.Normal("u", 0, pm.HalfNormal("tau"), shape=1000)[group]
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)
        fit = ll.fit()
    assert_allclose(fit.estimate["w"], 11.7, atol=0.01)


@pytest.mark.slow
def test_a_parameter_check_inside_a_loop_is_a_constraint():
    """Every one is followed by a one, so its probability a + b is at its limit."""

    def chain(a, b, size):
        def step(last, a, b):
            state = pm.Bernoulli.dist(p=a + b * last)
            return state, pm.pytensorf.collect_default_updates([state])

        first = pt.constant(np.int64(0))
        return pytensor.scan(step, None, [first], [a, b], n_steps=10)[0]

    with pm.Model(), pytest.warns(Warning):
        a, b = pm.Uniform("a", 0, 1), pm.Uniform("b", 0, 1)
        pm.CustomDist("y", a, b, dist=chain, observed=np.repeat([0, 1], [3, 7]))
        fit = ll.fit()
    assert fit.status == "boundary"
    assert_allclose([fit.estimate["a"], fit.estimate["b"]], [0.25, 0.75], atol=1e-5)


def test_a_forward_model_that_raises_marks_the_point_impossible(rng):
    t = np.linspace(0, 50, 15)
    y = np.exp(-0.05 * t) + rng.normal(0, 0.02, 15)

    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dvector])
    def forward(rate):
        if not 1e-3 < rate < 0.5:
            raise LookupError("outside the table")
        return np.exp(-rate * t)

    with pm.Model():
        pm.Normal("y", forward(pm.LogNormal("rate", -2.5, 0.3)), 0.02, observed=y)
        fit = ll.fit()
    [expected], _ = optimize.curve_fit(lambda t, rate: np.exp(-rate * t), t, y, [0.05])
    assert_allclose(fit.estimate["rate"], expected, rtol=1e-5)
