"""Every model object, against SciPy, against its own PyMC model, and at any scale."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll

# Boundaries are expected of some families, and their warnings are tested elsewhere.
pytestmark = pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")

# A member of each family, its SciPy twin, and the power of the unit in each parameter.
FAMILIES = [
    (ll.Normal(3, 2), stats.norm(3, 2), (1, 1)),
    (ll.Laplace(3, 2), stats.laplace(3, 2), (1, 1)),
    (ll.Logistic(3, 2), stats.logistic(3, 2), (1, 1)),
    (ll.Cauchy(3, 2), stats.cauchy(3, 2), (1, 1)),
    (ll.StudentT(3, 5, 2), stats.t(3, 5, 2), (0, 1, 1)),
    (ll.Exponential(2), stats.expon(scale=0.5), (-1,)),
    (ll.Gamma(3, 2), stats.gamma(3, scale=0.5), (0, -1)),
    (ll.Weibull(1.5, 2), stats.weibull_min(1.5, scale=2), (0, 1)),
    (ll.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e), ("log", 0)),
    (ll.Pareto(3, 2), stats.pareto(3, scale=2), (0, 1)),
    (ll.Gumbel(3, 2), stats.gumbel_r(3, 2), (1, 1)),
    (ll.GEV(3, 2, 0.2), stats.genextreme(-0.2, 3, 2), (1, 1, 0)),
    (ll.GeneralizedPareto(3, 2, 0.2), stats.genpareto(0.2, 3, 2), (1, 1, 0)),
    (ll.Uniform(2, 5), stats.uniform(2, 3), (1, 1)),
    (ll.Beta(2, 5), stats.beta(2, 5), None),
    (ll.VonMises(1, 3), stats.vonmises(3, 1), None),
    (ll.Poisson(3), stats.poisson(3), None),
    (ll.NegativeBinomial(6, 2), stats.nbinom(2, 0.25), None),
    (ll.Binomial(12, 0.6), stats.binom(12, 0.6), None),
    (ll.Bernoulli(0.3), stats.bernoulli(0.3), None),
]


@pytest.mark.parametrize(
    ("truth", "twin", "powers"), FAMILIES, ids=[row[0].name for row in FAMILIES]
)
def test_family(truth, twin, powers):
    model, y = type(truth)(), truth.simulate(201, random_seed=0)
    density = (twin.logpmf if truth.support.whole else twin.logpdf)(y)
    fit = ll.fit(model, y)
    assert_allclose(truth.logpdf(y), density, rtol=1e-12)
    assert_allclose(
        ll.log_likelihood(fit, at=truth.given, pointwise=True)["y"], density, rtol=1e-10
    )
    assert np.all(truth.cdf(truth.quantile([0.1, 0.8])) >= np.array([0.1, 0.8]) - 1e-12)

    # Wilks's theorem bounds how much better than the truth the maximum can be.
    assert (
        0 <= 2 * (fit.log_likelihood - density.sum()) < stats.chi2.isf(1e-4, 2 * len(truth.given))
    )
    general = ll.fit(model.to_pymc(y))
    assert general.status == fit.status
    assert_allclose(general.estimate.to_dataarray(), fit.estimate.to_dataarray(), rtol=1e-6)
    assert_allclose(general.log_likelihood, fit.log_likelihood, rtol=1e-10)

    for unit in (1e-9, 1e9) if powers else ():
        scaled = ll.fit(model, unit * y).estimate.to_dataarray().values
        back = [
            v - np.log(unit) if p == "log" else v / unit**p
            for v, p in zip(scaled, powers, strict=True)
        ]
        assert_allclose(back, fit.estimate.to_dataarray(), rtol=1e-6)


def test_closed_forms(rng):
    y, errors = rng.gamma(3, 2, 15), rng.uniform(1, 3, 15)
    for model, expected in [
        (ll.Normal(), [y.mean(), y.std()]),
        (ll.Normal(mu=5), [np.sqrt(np.mean((y - 5) ** 2))]),
        (ll.Normal(sigma=errors), [np.average(y, weights=errors**-2)]),
        (ll.Exponential(), [1 / y.mean()]),
        (ll.Laplace(), [np.median(y), np.abs(y - np.median(y)).mean()]),
        (ll.Uniform(lower=0), [y.max()]),
        (ll.Uniform(width=30), [(y.max() - 30 + y.min()) / 2]),
        (ll.Gamma(), [(found := stats.gamma.fit(y, floc=0))[0], 1 / found[2]]),
    ]:
        assert_allclose(ll.fit(model, y).estimate.to_dataarray(), expected, rtol=1e-9)


@pytest.mark.parametrize(("last", "k"), [(27, 99), (28, 191), (40, np.inf)])
def test_unknown_k_is_exact(last, k):
    fit = ll.fit(ll.Binomial(), [16, 18, 22, 25, last])
    assert fit.estimate["k"] == k
    assert ("no upper limit on k" if k < np.inf else "k -> inf") in fit.message


def test_old_faithful_needs_no_start(faithful_fit):
    assert_allclose(faithful_fit.log_likelihood, -1034.00175, atol=1e-5)
    assert faithful_fit.status == "local"
    assert faithful_fit.estimate["mu_0"] < faithful_fit.estimate["mu_1"]
    assert faithful_fit.n_parameters == 5


@pytest.mark.slow
def test_mixture_of_unlike_components_beats_the_truth():
    truth = ll.Mixture([ll.Normal(9, 1), ll.Exponential(0.5)], w=[0.3, 0.7])
    y = truth.simulate(300, random_seed=0)
    fit = ll.fit(ll.Mixture([ll.Normal(), ll.Exponential()]), y)
    density = 0.3 * stats.norm.pdf(y, 9) + 0.7 * stats.expon.pdf(y, scale=2)
    assert_allclose(truth.pdf(y), density)
    assert 0 < 2 * (fit.log_likelihood - np.log(density).sum()) < stats.chi2.isf(1e-4, 4)
    assert_allclose(truth.cdf(truth.quantile([0.2, 0.9])), [0.2, 0.9])


@pytest.mark.slow
def test_gev_is_smooth_through_zero_and_never_misses(rng):
    y = stats.genextreme.rvs(-0.1, 800, 30, size=(100, 40), random_state=rng)
    one = ll.fit(ll.GEV(), y[0])
    for xi in (0, 1e-12, -1e-7, 1e-3):
        found = ll.log_likelihood(one, at={"mu": 800, "sigma": 30, "xi": xi})
        assert_allclose(found, stats.genextreme.logpdf(y[0], -xi, 800, 30).sum(), rtol=1e-12)
    fits = ll.fit(ll.GEV(), xr.DataArray(y, dims=("sample", "year")), dim="year")
    helped = [stats.genextreme.fit(sample, -0.1, loc=800, scale=30) for sample in y]
    heights = [-stats.genextreme.nnlf(*pair) for pair in zip(helped, y, strict=True)]
    assert np.all(fits.log_likelihood >= np.array(heights) - 1e-8)


def test_directions_around_the_cut_keep_a_short_interval(rng):
    fit = ll.fit(ll.VonMises(), rng.vonmises(np.pi, 2000, 60) % (2 * np.pi))
    limits = ll.interval(ll.bootstrap(fit, random_seed=0))["mu"]
    assert np.ptp(limits.values) < 0.02


def test_wrapped_distribution(rng):
    wald = ll.family(pm.Wald, mu=(0, np.inf), lam=(0, np.inf))
    y = rng.wald(3, 5, 60)
    fit = ll.fit(wald(), y)
    assert_allclose(fit.estimate.to_dataarray(), [y.mean(), 1 / np.mean(1 / y - 1 / y.mean())])
    half_normal = ll.family(pm.HalfNormal, sigma=(0, np.inf))
    assert_allclose(half_normal(sigma=2).quantile(0.9), stats.halfnorm.ppf(0.9, scale=2))
    boot = ll.bootstrap(fit, method="parametric", draws=1000, random_seed=0)
    assert_allclose(ll.standard_error(boot)["mu"], ll.standard_error(fit)["mu"], rtol=0.1)


def test_sufficient_statistics():
    assert ll.Poisson().sufficient_statistics([1, 4], counts=[2, 3]) == {"n": 5, "sum": 14}
    with pytest.raises(ll.ModelError, match="No sufficient statistics"):
        ll.Cauchy().sufficient_statistics([1, 2, 3])
