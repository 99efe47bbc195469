import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodlab as ll
from likelihoodlab import estimators as est


def value(estimator, data):
    return ll.estimate(estimator, data).estimate.to_dataarray().values.squeeze()


@pytest.mark.parametrize("n", [40, 41])
def test_estimators_match_numpy_and_scipy(n, rng):
    y, errors = rng.standard_t(3, n), rng.uniform(1, 2, n)
    for estimator, expected in [
        (est.Mean(), y.mean()),
        (est.WeightedMean(sigma=errors), np.average(y, weights=errors**-2)),
        (est.Variance(), y.var(ddof=1)),
        (est.Variance(ddof=0), y.var()),
        (est.Median(), np.median(y)),
        (est.Quantile([0.1, 0.9]), np.quantile(y, [0.1, 0.9])),
        (est.IQR(normal=True), stats.iqr(y, scale="normal")),
        (est.MAD(normal=True), stats.median_abs_deviation(y, scale="normal")),
        (est.TrimmedMean(each_end=0.1), stats.trim_mean(y, 0.1)),
        (stats.skew, stats.skew(y)),
        (est.Function(stats.skew, vectorized=True), stats.skew(y)),
        (est.PlugIn(lambda F: F.expect(np.abs)), np.abs(y).mean()),
    ]:
        assert_allclose(value(estimator, y), expected)


def test_textbook_errors(rng):
    y, errors = rng.normal(size=50), rng.uniform(1, 2, 50)
    sem = stats.sem(y)
    for estimator, method, expected in [
        (est.Mean(), "textbook", sem),
        (est.WeightedMean(sigma=errors), "textbook", np.sum(errors**-2) ** -0.5),
        (est.Variance(), "normal_theory", y.var(ddof=1) * np.sqrt(2 / 49)),
        (est.Median(), "normal_theory", np.sqrt(np.pi / 2) * sem),
        (est.TrimmedMean(each_end=0.1), "textbook", stats.mstats.trimmed_stde(y, (0.1, 0.1))),
    ]:
        assert_allclose(
            ll.standard_error(ll.estimate(estimator, y), method=method).to_dataarray(), expected
        )
    limits = ll.interval(ll.estimate(est.Mean(), y))["mean"]
    assert_allclose(limits, stats.ttest_1samp(y, 0).confidence_interval())
    cauchy = ll.estimate(est.Median(), rng.standard_cauchy(100_000))
    assert_allclose(ll.standard_error(cauchy)["median"], np.pi / np.sqrt(4e5), rtol=0.1)


@pytest.mark.parametrize(
    "model",
    [
        *(family() for family in (ll.Normal, ll.Laplace, ll.Logistic, ll.Gamma, ll.Weibull)),
        *(family() for family in (ll.LogNormal, ll.Gumbel, ll.GEV, ll.Beta, ll.StudentT)),
        *(family() for family in (ll.Uniform, ll.Pareto, ll.GeneralizedPareto, ll.Exponential)),
        ll.Gamma(alpha=2),
        ll.Weibull(beta=0.1),
        ll.StudentT(nu=7),
        ll.GeneralizedPareto(mu=0),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
def test_moment_estimates_reproduce_the_moments(model, rng):
    y = rng.beta(2, 20, 200)
    found = ll.estimate(est.Moments(model), y).estimate
    family, *arguments = model.at(**{name: v.item() for name, v in found.items()}).scipy()
    which = {"StudentT": [0, 1, 3]}.get(model.name, [0, 1, 2])[: len(model.free)]
    sample = np.array([y.mean(), y.var(), stats.skew(y), stats.kurtosis(y)])
    assert_allclose(
        np.array(family.stats(*arguments, moments="mvsk"))[which], sample[which], rtol=1e-6
    )


def test_negative_k_is_reported_and_not_clipped():
    y = np.array([12, 17, 22, 27, 33])
    with pytest.warns(ll.FitWarning, match="outside the parameter space"):
        result = ll.estimate(est.Moments(ll.Binomial()), y)
    assert result.status == "out_of_range"
    assert_allclose(result.estimate["k"], y.mean() ** 2 / (y.mean() - y.var()))
    with pytest.raises(ll.ModelError, match="no moment estimator"):
        est.Moments(ll.Cauchy())


def test_circular_median_is_the_global_minimum(rng):
    def total(at, angles):
        return np.abs((angles - np.reshape(at, (-1, 1)) + 180) % 360 - 180).sum(axis=1)

    median = est.CircularMedian(units="degrees")
    for n in range(2, 30):
        angles = rng.uniform(-180, 360, n)
        assert (
            total(value(median, angles), angles)
            <= total(np.arange(0, 360, 0.1), angles).min() + 1e-9
        )
    tie = ll.estimate(median, [350, 20])
    assert (tie.status, tie.estimate["circular_median"]) == ("non_unique", 5)


def test_directions_around_north_get_a_short_interval(rng):
    angles = rng.normal(0, 10, 51) % 360
    boot = ll.bootstrap(ll.estimate(est.CircularMedian(units="degrees"), angles), random_seed=0)
    assert 2 < np.ptp(ll.interval(boot)["circular_median"].values) < 15
    median = est.SphericalMedian(units="degrees")
    result = ll.estimate(median, np.column_stack([rng.normal(0, 10, 51), angles]))
    boot = ll.bootstrap(result, draws=200, random_seed=0)
    assert 2 < np.ptp(ll.interval(boot)["longitude"].values) < 15
    assert 2 < median.cone(boot) < 8


def test_spherical_median_is_the_global_minimum(rng):
    def total(at, points):
        cosine = np.sin(at[0]) * np.sin(points[:, 0])
        cosine += np.cos(at[0]) * np.cos(points[:, 0]) * np.cos(at[1] - points[:, 1])
        return np.arccos(cosine.clip(-1, 1)).sum()

    for n in (5, 9, 30):
        points = np.column_stack([np.arcsin(rng.uniform(-1, 1, n)), rng.uniform(0, 6.28, n)])
        descents = [
            optimize.minimize(total, start, (points,), "Nelder-Mead").fun for start in points
        ]
        assert (
            total(value(est.SphericalMedian(units="radians"), points), points)
            <= min(descents) + 1e-7
        )


def test_function_of_a_table_resamples_whole_rows(rng):
    x = rng.normal(size=30)
    result = ll.estimate(lambda rows: np.corrcoef(rows.T)[0, 1], np.column_stack([x, 2 * x]))
    assert_allclose(ll.bootstrap(result, draws=20, random_seed=0).replicates["statistic"], 1)


def test_ecdf(rng):
    y = rng.normal(size=50)
    ecdf, at = ll.ecdf(y), [-0.5, 1.0]
    low, high = stats.ecdf(y).cdf.evaluate(at)
    assert_allclose(ecdf.estimate(at), [low, high])
    assert_allclose(ecdf.covariance(at)[0], [low * (1 - low) / 50, low * (1 - high) / 50])
    assert_allclose(ecdf.standard_error(at)[1] ** 2, high * (1 - high) / 50)
    assert_allclose(ecdf.band(at)[0], low + np.sqrt(np.log(40) / 100) * np.array([-1, 1]))


def test_bootstrap_ranks_the_mean_last_on_heavy_tails(rng):
    y = np.append(rng.standard_t(3, 383), [60, -80, 95])
    mean, *robust = (
        ll.standard_error(ll.bootstrap(ll.estimate(one, y), random_seed=0)).to_dataarray().item()
        for one in (est.Mean(), est.Median(), est.TrimmedMean(each_end=0.05))
    )
    assert mean > 3 * max(robust)


def test_moments_with_a_given_parameter():
    counts = np.array([0, 9, 1, 4, 12, 2, 3, 0, 7])
    alpha = 16 / (np.mean((counts - 4) ** 2) - 4)
    assert_allclose(value(est.Moments(ll.NegativeBinomial(mu=4)), counts), alpha)
    sizes = np.exp(20) * (counts + 1)
    assert_allclose(
        value(est.Moments(ll.LogNormal(sigma=0.5)), sizes), np.log(sizes.mean()) - 0.125
    )
