"""Families from SciPy's distributions and from log densities, against closed forms and SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.graph.traversal import ancestors
from scipy import special, stats
from scipy.stats._distr_params import distcont

import likelihoodlab as ll
from likelihoodlab.likelihood.graphs import evaluate, snapshot
from likelihoodlab.likelihood.numpy_code.row_function import RowFunction
from likelihoodlab.likelihood.numpy_code.tracing import traced

METHODS = ("logpdf", "logcdf", "logsf")


def rayleigh(y, sigma):
    return np.log(y / sigma**2) - y**2 / (2 * sigma**2)


Rayleigh = ll.family(rayleigh, sigma=(0, np.inf))


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_log_density_has_its_closed_form_in_any_unit(unit):
    y = np.random.default_rng(0).rayleigh(unit, 200)
    fit, sigma = ll.fit(Rayleigh(), y), np.sqrt(np.mean(y**2) / 2)
    assert_allclose(fit.estimate["sigma"], sigma, rtol=1e-6)
    assert_allclose(ll.standard_error(fit)["sigma"], sigma / np.sqrt(800), rtol=1e-4)
    exact = sigma * np.sqrt(400 / stats.chi2.ppf([0.975, 0.025], 400))
    assert_allclose(ll.interval(fit)["sigma"], exact, rtol=5e-3)
    assert pickle.loads(pickle.dumps(fit)).log_likelihood == fit.log_likelihood


def test_a_log_density_takes_a_formula_and_says_what_it_cannot_do():
    frame = pd.DataFrame({"g": np.repeat(["a", "b"], 20)})
    y = np.random.default_rng(1).rayleigh(np.repeat([1.0, 3.0], 20))
    fit = ll.fit(Rayleigh(sigma="~ 0 + g"), y, covariates=frame)
    each = np.sqrt(np.mean(y.reshape(2, -1) ** 2, axis=1) / 2)
    assert_allclose(np.exp(fit.values[0]), each, rtol=1e-6)
    assert ll.coefficient_table(fit)["p_value"].notna().all()
    with pytest.raises(ll.ModelError, match="log density alone"):
        ll.bootstrap(fit, method="parametric")
    with pytest.raises(ll.ModelError, match="log density alone"):
        ll.residuals(fit)


def test_a_summed_density_and_a_frozen_distribution_are_refused():
    with pytest.raises(ll.ModelError, match="each row"):
        ll.fit(ll.family(lambda y, mu: -np.sum((y - mu) ** 2))(), [1.0, 2.0, 4.0])
    for wrong in (stats.norm(0, 1), stats.multivariate_normal, "norm"):
        with pytest.raises(ll.ModelError, match="univariate SciPy"):
            ll.family(wrong)


def test_scipy_with_censoring_agrees_with_scipy():
    y = stats.weibull_min.rvs(1.7, scale=4, size=150, random_state=2)
    data = stats.CensoredData.right_censored(np.minimum(y, 5), y > 5)
    fit = ll.fit(ll.family(stats.weibull_min)(loc=0), data)
    shape, _, scale = stats.weibull_min.fit(data, floc=0)
    assert_allclose([fit.estimate["c"], fit.estimate["scale"]], [shape, scale], rtol=1e-3)


def test_a_location_that_moves_the_support_is_no_ordinary_maximum():
    y = stats.expon.rvs(3, 2, size=60, random_state=3)
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(ll.family(stats.expon)(), y)
    assert fit.status == "boundary"
    assert_allclose(fit.values[0], [y.min(), y.mean() - y.min()], rtol=1e-4)


def test_counts_from_scipy():
    y = stats.geom.rvs(0.3, size=100, random_state=4)
    fit = ll.fit(ll.family(stats.geom)(), y)
    assert_allclose(fit.estimate["p"], 1 / y.mean(), rtol=1e-6)
    assert abs(ll.residuals(fit)["y"].mean()) < 0.3


def test_random_effects_need_a_density_that_can_be_traced():
    y, groups = np.arange(12.0) ** 2, {"g": np.arange(12) // 3}
    fit = ll.fit(ll.family(stats.norm)(loc="~ (1 | g)"), y, covariates=groups)
    within = y.reshape(4, 3).var(axis=1, ddof=1).mean()
    assert_allclose(fit.estimate["scale"], np.sqrt(within), rtol=1e-5)
    hidden = ll.family(lambda y, mu: stats.norm.logpdf(y, mu))
    with pytest.raises(ll.ModelError, match="no exact derivatives"):
        ll.fit(hidden(mu="~ (1 | g)"), y, covariates=groups)


def test_a_density_that_cannot_be_traced_is_differenced():
    y = np.random.default_rng(5).normal(3, 2, 50)
    model = ll.family(lambda y, mu, sd: stats.norm.logpdf(y, mu, sd), sd=(0, np.inf))
    fit = ll.fit(model(), y)
    assert fit.diagnostics.finite_differences
    assert_allclose(fit.values[0], [y.mean(), y.std()], rtol=1e-6)
    assert_allclose(ll.covariance(fit), np.diag([1, 0.5]) * y.var() / 50, atol=1e-6)


def test_a_corner_and_a_support_that_a_shape_moves_are_seen():
    y = stats.laplace.rvs(size=51, random_state=6)
    fit = ll.fit(ll.family(stats.laplace)(), y)
    assert_allclose(fit.values[0], [np.median(y), np.abs(y - np.median(y)).mean()], rtol=1e-6)
    y = stats.truncexpon.rvs(2, size=40, random_state=7)
    with pytest.warns(ll.FitWarning, match="edge"):
        fit = ll.fit(ll.family(stats.truncexpon)(loc=0, scale=1), y)
    assert_allclose(fit.estimate["b"], y.max(), rtol=1e-9)


def test_a_function_is_traced_again_after_a_variable_that_it_reads_has_changed():
    shift = [0.0]
    model = ll.family(lambda y, mu: -((y - mu - shift[0]) ** 2) / 2)()
    for shift[0] in (0.0, 10.0):
        assert_allclose(ll.fit(model, [1.0, 2.0, 6.0]).estimate["mu"], 3 - shift[0])


def guarded(y):
    try:
        return -np.cbrt(y)
    except Exception:
        return -np.inf


@pytest.mark.parametrize(
    "function",
    [
        guarded,
        lambda y: y - np.mean(y),
        lambda y: y if y > 0 else -y,
        lambda y: y[::-1],
        lambda y: y[y > 0],
        lambda y: y[y > 0] + y[y < 0],
        lambda y: y * np.arange(3),
    ],
)
def test_only_functions_of_single_rows_are_traced(function):
    assert traced(function, pt.dvector()) is None


@pytest.mark.parametrize(
    "function",
    [
        lambda y: 1.0 * (np.ones_like(y, dtype=bool) + (y > 0)),
        lambda y: special.poch(y, 2.3),
        lambda y: special.beta(y, 0.2),
    ],
)
def test_a_traced_function_keeps_its_types_and_signs(function):
    y, points = pt.dvector(), np.array([-2.6, -1.5, -0.4, 0.7, 3.0])
    [found] = evaluate(snapshot([traced(function, y)], {}), {y: points})
    assert_allclose(found, function(points), rtol=1e-10)


@pytest.mark.parametrize(("name", "shapes"), dict(distcont).items())
def test_a_traced_distribution_is_scipys_own(name, shapes):
    distribution, y = getattr(stats, name), pt.dvector()
    make = ll.family(distribution)
    model = make().at(**dict(zip(make().ranges, (*shapes, 1.0, 2.0), strict=True)))
    graphs = {k: getattr(model, f"graph_{k.replace('pdf', 'p')}")(y) for k in METHODS}
    for method, graph in graphs.items():
        if not any(v.owner and isinstance(v.owner.op, RowFunction) for v in ancestors([graph])):
            ends = np.array(distribution.support(*shapes, 1.0, 2.0))
            points = np.append([-3.1, 0.4, 1.3, 2.2, 2.9, 7.7], ends[np.isin(ends, [-1, 1, 3])])
            expected = getattr(distribution, method)(points, *shapes, 1.0, 2.0)
            [found] = evaluate(snapshot([graph], {}), {y: points})
            # SciPy gives the pole of `powerlaw` no density, and we keep it as the spike that it is.
            expected[np.isposinf(found) & (name == "powerlaw")] = np.inf
            assert_allclose(np.exp(found), np.exp(expected), 1e-7, 1e-12, err_msg=method)


@pytest.mark.parametrize("distribution", [stats.lomax, stats.truncexpon, stats.logistic])
def test_scipys_own_forms_of_log1p_and_expm1_are_traced(distribution):
    assert ll.family(distribution)().is_traced
