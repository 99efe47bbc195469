"""The solvers on problems written in NumPy, whose answers are known, with nothing compiled."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from likelihoodlab.effort import counting
from likelihoodlab.solvers import Derivatives, Diagnosis, Problem, Space, WarmStart, whiten
from likelihoodlab.solvers.diagnosing.verdict import solve
from likelihoodlab.solvers.optimising.bfgs import bfgs
from likelihoodlab.solvers.optimising.newton import newton
from likelihoodlab.solvers.problem import Predictors
from likelihoodlab.solvers.refitting.surrogate import Surrogate
from likelihoodlab.solvers.searching.multistart import search


@dataclass
class NumpyDensity:
    """`function` gives each unit's term, and its first and second derivatives, at one point."""

    function: object
    space: Space
    is_bounded: bool = False
    is_concave: bool = False
    is_integral: bool = False
    responses, cost, has_forward_model, chart, rough_kernels = (), 12, False, None, None
    is_edge = moves_with_data = unit = np.zeros(0, bool)
    kernels = constraints = property(lambda self: self)
    latent_scales = property(lambda self: np.zeros(self.space.size, bool))
    gradient_calls: int = 0

    def prepare(self, x, weights, data):
        pass

    def predictors(self, data):
        rows = np.eye(self.space.size)[~self.space.bounded]
        return Predictors(rows, np.zeros(len(rows)), np.full(len(rows), -1))

    def _at(self, x, order):
        return np.array([self.function(point)[order] for point in x])

    def terms(self, x, data):
        return self._at(x, 0)

    def scores(self, x, weights, data):
        return self._at(x, 1)

    def values(self, x, weights, data):
        terms = np.asarray(weights) * self._at(x, 0)
        return terms.sum(axis=1), np.nan_to_num(np.abs(terms).sum(axis=1), posinf=0) * 2.0**-51

    def gradients(self, x, weights, data):
        self.gradient_calls += len(x)
        gradient = np.sum(np.asarray(weights)[:, :, None] * self._at(x, 1), axis=1)
        return self.values(x, weights, data)[0], gradient

    def derivatives(self, x, basis, weights, data):
        weights, scores = np.asarray(weights)[:, :, None], self._at(x, 1) @ basis
        hessian = basis.mT @ np.sum(weights[..., None] * self._at(x, 2), axis=1) @ basis
        return Derivatives(
            np.sum(weights * scores, axis=1), hessian, (weights * scores).mT @ scores
        )


def problem_of(function, size, lower=-np.inf, upper=np.inf, integer=False, **options):
    space = Space(*(np.full(size, one) for one in (lower, upper, integer)))
    n_units = len(function(np.ones(size))[0])
    return Problem.of(NumpyDensity(function, space, **options), np.ones((1, n_units)), ())


def regression(design, link, y):
    """`link` gives the term of each row and its two derivatives in the linear predictor."""

    def function(x):
        term, slope, curvature = link(design @ x, np.asarray(y))
        products = design[:, :, None] * design[:, None, :]
        return term, slope[:, None] * design, curvature[:, None, None] * products

    return problem_of(function, design.shape[1], is_bounded=link is logistic)


def squares(eta, y):
    return -((y - eta) ** 2) / 2, y - eta, -np.ones(len(y))


def logistic(eta, y):
    sign = 2 * y - 1
    miss = special.expit(-sign * eta)
    return special.log_expit(sign * eta), sign * miss, -miss * special.expit(sign * eta)


def poisson(eta, y):
    return y * eta - np.exp(eta), y - np.exp(eta), -np.exp(eta)


def cauchy(eta, y):
    r = y - eta
    return -np.log1p(r**2), 2 * r / (1 + r**2), 2 * (r**2 - 1) / (1 + r**2) ** 2


def quartic(eta, y):
    return -((y - eta) ** 4), 4 * (y - eta) ** 3, -12 * (y - eta) ** 2


def rosenbrock(x):
    return -optimize.rosen(x)[None], -optimize.rosen_der(x)[None], -optimize.rosen_hess(x)[None]


T = np.linspace(-1, 1, 12)
LINE = np.column_stack([np.ones(12), T])
ONES = np.ones((3, 1))
POWERS = np.vander(T + 3, 5) * [1e-6, 1e3, 1, 1e5, 1e-4]
REGULAR = {
    "rosenbrock": (problem_of(rosenbrock, 2), [-1.2, 1], [1, 1]),
    "badly scaled": (regression(POWERS, squares, POWERS @ (1 / POWERS[0])), [0] * 5, 1 / POWERS[0]),
    "flat tail": (regression(ONES, poisson, [1, 2, 6]), [-30], [np.log(3)]),
    "steep tail": (regression(ONES, poisson, [1, 2, 6]), [40], [np.log(3)]),
    "convex start": (regression(ONES, cauchy, [4.5, 5, 5.5]), [-100], [5]),
}


@pytest.fixture(autouse=True)
def _without_float_warnings():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", REGULAR)
def test_regular_maxima_are_found_and_confirmed(name):
    problem, start, expected = REGULAR[name]
    solution = solve(problem, np.array([start], float))
    assert_allclose(solution.x[0], expected, rtol=1e-5)
    assert np.all(solution.diagnosis == Diagnosis.REGULAR)


@pytest.mark.parametrize("name", ["rosenbrock", "flat tail", "convex start"])
def test_bfgs_reaches_the_same_maxima(name):
    problem, start, expected = REGULAR[name]
    path = bfgs(
        problem, np.array([start], float), np.eye(len(start)), evaluations=300, tolerance=1e-14
    )
    assert_allclose(path.x[0], expected, rtol=1e-5)


def test_newton_takes_few_iterations_on_a_quadratic():
    with counting() as work:
        ascent = newton(regression(LINE, squares, T), np.zeros((1, 2)), iterations=50)
    assert_allclose(ascent.x[0], [0, 1], atol=1e-12)
    assert work["iterations"] <= 3


def test_whitening_inverts_the_information():
    [factor] = whiten(regression(LINE + 1, squares, T), np.zeros((1, 2))).factor
    assert_allclose(factor @ factor.T, np.linalg.inv((LINE + 1).T @ (LINE + 1)))


def decay(x):
    """A rate whose likelihood is highest at its bound of zero, in its log."""
    return -np.exp(x), -np.exp(x)[None], -np.exp(x)[None, None]


def exact_fit(x):
    """A normal's scale with a residual of zero, in its log."""
    return -x, -np.ones((1, 1)), np.zeros((1, 1, 1))


@pytest.mark.parametrize(
    ("problem", "diagnosis", "limit"),
    [
        (regression(T[:, None], logistic, 1 * (T > 0)), Diagnosis.RUNAWAY, np.inf),
        (regression(np.ones((3, 2)), squares, [1, 2, 6]), Diagnosis.FLAT, None),
        (regression(ONES, quartic, [2, 2, 2]), Diagnosis.SINGULAR, 2),
        (problem_of(decay, 1, lower=0.0), Diagnosis.BOUND, -np.inf),
        (problem_of(exact_fit, 1, lower=0.0), Diagnosis.COLLAPSED, -np.inf),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_irregular_maxima_are_diagnosed(problem, diagnosis, limit):
    solution = solve(problem, np.full((1, problem.space.size), 0.3))
    assert np.all(solution.diagnosis == diagnosis)
    assert_allclose(solution.x.sum(), 3 if limit is None else limit, rtol=1e-3)


def test_search_finds_the_highest_of_several_maxima():
    y = np.array([-40.0, -10, 19.9, 20, 20.1, 60])
    problem = regression(np.ones((6, 1)), cauchy, y)
    found = search(problem, np.array([[-40.0]]), y, seed=0)
    best = optimize.minimize_scalar(lambda m: -cauchy(m, y)[0].sum(), bracket=(19.9, 20.1))
    assert_allclose(found.solution.x[0], best.x, rtol=1e-7)


def test_search_reports_tied_maxima():
    y = np.array([-5.0, 5.0])
    found = search(regression(np.ones((2, 1)), cauchy, y), np.zeros((1, 1)), y, seed=0)
    assert found.solution.diagnosis == Diagnosis.TIED
    assert_allclose(np.sort(found.solution.ends[0, :, 0]), np.sqrt(24) * np.array([-1, 1]), 1e-5)


def test_search_finds_a_whole_number():
    density = regression(ONES, squares, [1e5 + 0.2, 1e5 + 1, 1e5 + 4]).density
    problem = problem_of(density.function, 1, lower=0.0, integer=True)
    solution = search(problem, np.zeros((1, 1)), np.zeros(0), seed=0).solution
    assert (solution.x, solution.diagnosis) == (100_002, Diagnosis.INTEGER)


@pytest.fixture
def resampled(rng):
    """Poisson rates of two groups, and the log means that maximise each resample."""
    group = np.repeat(np.eye(2), 100, axis=0)
    y = rng.poisson(group @ [2, 5])
    weights = rng.multinomial(200, np.full(200, 1 / 200), 50).astype(float)
    problem = regression(group, poisson, y)
    expected = np.log((weights * y) @ group / (weights @ group))
    return problem, solve(problem, np.zeros((1, 2))), weights, expected


def test_surrogate_alone_predicts_each_resample(resampled):
    problem, solution, weights, expected = resampled
    whitening = whiten(problem, solution.x)
    [factor], [scores] = whitening.factor, problem.scores(solution.x)
    predicted, _ = Surrogate.of(problem, solution.x[0], factor, scores @ factor).predict(weights)
    assert np.abs((predicted - expected) / whitening.errors).max() < 1e-3


def test_quick_refit_needs_one_gradient_and_no_newton_step(resampled):
    problem, solution, weights, expected = resampled
    with counting() as work:
        refits = WarmStart(problem, solution).refit(replace(problem, weights=weights), 50)
    assert_allclose(refits.x, expected, atol=1e-5)
    assert (problem.density.gradient_calls, work["iterations"]) == (50, 0)
