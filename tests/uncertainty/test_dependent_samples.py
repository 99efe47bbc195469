"""Clusters, blocks and the advice of `summary`, on simulated data."""

import numpy as np
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import likelihoodlab as ll

CLUSTER = np.repeat(np.arange(8), 10)
Y = np.random.default_rng(0).normal(np.random.default_rng(1).normal(size=8)[CLUSTER])
MEANS = Y.reshape(8, 10).mean(axis=1)


def t_interval(values):
    return stats.ttest_1samp(values, 0).confidence_interval()


def test_default_with_equal_clusters_is_the_t_interval_of_their_means():
    fit, mean = ll.fit(ll.Normal(), Y), ll.estimate(ll.estimators.Mean(), Y)
    found = [
        ll.interval(fit, clusters=CLUSTER)["mu"],
        ll.interval(ll.jackknife(fit, clusters=CLUSTER))["mu"],
        ll.interval(ll.bootstrap(fit, clusters=CLUSTER, draws=50))["mu"],
        ll.interval(mean, clusters=CLUSTER)["mean"],
    ]
    assert_allclose(found, [t_interval(MEANS)] * 4)
    test = ll.wald_test(fit, {"mu": 0}, clusters=CLUSTER)
    assert_allclose(test.p_value, stats.ttest_1samp(MEANS, 0).pvalue)
    plain = sm.OLS(Y, np.ones(80)).fit(
        cov_type="cluster", cov_kwds={"groups": CLUSTER, "use_correction": False}
    )
    found = ll.interval(fit, method="sandwich", clusters=CLUSTER)["mu"]
    assert_allclose(found, plain.conf_int()[0])


def test_too_few_clusters_give_no_number():
    with pytest.warns(ll.FitWarning, match="fewer than 4 clusters"):
        assert np.isnan(ll.interval(ll.fit(ll.Normal(), Y), clusters=CLUSTER % 3)["mu"]).all()


def test_studentizing_respects_clusters_and_blocks(rng):
    mean = ll.estimate(ll.estimators.Mean(), Y)
    found = ll.interval(ll.bootstrap(mean, clusters=CLUSTER, random_seed=0), method="studentized")
    drawn = rng.choice(MEANS, (40_000, 8))
    pivots = (drawn.mean(axis=1) - MEANS.mean()) / np.fmax(drawn.std(axis=1, ddof=1), 1e-9)
    expected = MEANS.mean() - MEANS.std(ddof=1) * np.quantile(pivots, [0.975, 0.025])
    assert np.all(np.abs(found["mean"] - expected) < 4 * found["mean"].attrs["mc_error"])
    series = signal.lfilter([1], [1, -0.8], rng.normal(size=512))
    boot = ll.bootstrap(ll.fit(ll.Normal(), series), method="block", draws=300, random_seed=0)
    widths = [np.ptp(ll.interval(boot, method=m)["mu"].values) for m in ("studentized", None)]
    assert 0.7 < widths[0] / widths[1] < 1.4


def test_block_default_is_the_method_of_batch_means(rng):
    series = signal.lfilter([1], [1, -0.5], rng.normal(size=120))
    boot = ll.bootstrap(ll.fit(ll.Normal(), series), method="block", draws=50)
    assert_allclose(ll.interval(boot)["mu"], t_interval(series.reshape(6, 20).mean(axis=1)))


def test_unconstrained_scale_of_a_derived_quantity(logistic):
    fit, design, y = logistic
    row = np.array([1, 10, -3.0])
    fit = ll.derive(
        fit,
        risk=lambda beta: special.expit(row @ beta),
        square=lambda beta: (row @ beta + 3.5) ** 2,
    )
    on_link = sm.Logit(y, design).fit(disp=0).t_test(row).conf_int()[0]
    found = ll.interval(fit, var_names="risk", scale="unconstrained")["risk"]
    assert_allclose(found, special.expit(on_link), rtol=1e-5)
    with pytest.raises(ll.ModelError, match="cannot be applied to square"):
        ll.interval(fit, var_names="square", scale="unconstrained")


def test_advice():
    def notes(*results, **options):
        return " ".join(ll.summary(*results, **options).attrs["notes"])

    fit = ll.fit(ll.Normal(), np.sort(Y))
    assert "Report the exact interval" in notes(fit)
    assert "block" not in notes(fit)
    assert "Report the wald (jackknife" in notes(ll.fit(ll.Normal(), Y), clusters=CLUSTER)
    borderline = Y[:20] - Y[:20].mean() + 2 * stats.sem(Y[:20])
    fit = ll.fit(ll.Normal(), borderline)
    assert "mu differ on whether zero" in notes(fit)
    assert "methods agree" not in notes(fit, var_names="mu")
    assert "zero" not in notes(fit, var_names="sigma") + notes(
        ll.to_datatree(fit), var_names="sigma"
    )


def test_few_clusters_in_strata_get_the_jackknife():
    boot = ll.bootstrap(ll.fit(ll.Normal(), Y), clusters=CLUSTER, strata=CLUSTER // 4, draws=50)
    assert_allclose(ll.interval(boot)["mu"], t_interval(MEANS))


def test_a_trend_is_not_taken_for_a_sorted_file():
    time = np.arange(120.0)
    y = time + 3 * np.sin(time / 6)
    trend = ll.fit(ll.Normal(mu="~ time"), y, covariates={"time": time})
    assert "Neighbouring rows" in repr(ll.summary(trend))
    assert "Neighbouring rows" not in repr(ll.summary(ll.fit(ll.Normal(), y)))


def test_the_spread_of_identical_rows_in_few_clusters_reaches_the_chi_squared_limit(rng):
    values, cluster = rng.uniform(size=8), np.repeat(np.arange(8), 5)
    upper = ll.interval(ll.fit(ll.Normal(), values[cluster]), clusters=cluster)["sigma"][1]
    assert_allclose(upper, np.sqrt(8 * values.var() / stats.chi2.ppf(0.025, 7)), rtol=1e-4)


def test_a_standard_deviation_from_eight_clusters_holds_its_level(rng):
    cluster = np.repeat(np.arange(8), 10)
    y = xr.DataArray(rng.normal(rng.normal(size=(600, 8))[:, cluster]), dims=("sample", "row"))
    lower, upper = ll.interval(ll.fit(ll.Normal(), y, dim="row"), clusters=cluster)[
        "sigma"
    ].values.T
    assert np.sum((upper < 2**0.5) | (lower > 2**0.5)) <= stats.binom.isf(0.001, 600, 0.05)


def test_a_few_treated_clusters_among_very_many_get_their_exact_jackknife():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(600), 3)
    y = rng.normal(size=600)[cluster] + rng.normal(size=1800)
    treated = 1.0 * (cluster < 4)
    fit = ll.fit(ll.Normal(mu="~ treated"), y, covariates={"treated": treated})
    left_out = [
        y[(cluster < 4) & (cluster != c)].mean() - y[(cluster >= 4) & (cluster != c)].mean()
        for c in range(600)
    ]
    error = ll.standard_error(fit, clusters=cluster)["mu_coef"].sel(mu_term="treated")
    assert_allclose(error, np.sqrt(599 * np.var(left_out)), rtol=1e-3)
