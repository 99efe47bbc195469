import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, stats

import likelihoodlab as ll
from likelihoodlab.uncertainty.resampling import plan

MEAN = ll.estimators.Mean()


def weights_of(boot):
    resampler = plan.Resampler(boot.plan, boot.source, 0)
    batches = [batch for chunk in resampler.chunks for batch in resampler.batches(chunk)]
    return np.concatenate([batch.weights for batch in batches]).astype(int)


def test_replicates_equal_full_refits_of_rows_with_their_covariates(logistic):
    fit, design, y = logistic
    boot = ll.bootstrap(fit, draws=100, random_seed=0)
    refits = [
        sm.Logit(y.repeat(w), design.repeat(w, axis=0)).fit(disp=0).params for w in weights_of(boot)
    ]
    misses = (boot.replicates["beta"][0] - np.array(refits)) / ll.standard_error(fit)["beta"]
    assert np.abs(misses).max() < 1e-3
    assert boot.replicates["beta"].dims == ("chain", "draw", "term")


@pytest.mark.parametrize("method", ["nonparametric", "parametric", "block", "residual"])
def test_seed_fixes_the_replicates_whatever_the_chunks(method, line, monkeypatch):
    def run(draws, seed=5):
        return ll.bootstrap(line[0], draws=draws, method=method, random_seed=seed).replicates

    whole = run(200)
    assert whole.identical(run(200))
    assert not whole.equals(run(200, seed=6))
    monkeypatch.setattr(plan, "ENTRIES_AT_ONCE", 1)
    assert_allclose(run(150)["sigma"], whole["sigma"][:, :150], rtol=1e-6)


@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
def test_intervals_match_scipy_on_the_same_replicates(method, rng):
    y = rng.exponential(size=40).round(1)
    boot = ll.bootstrap(ll.fit(ll.Exponential(), y), random_seed=0)
    known = stats.bootstrap((y,), np.mean, n_resamples=2, method="percentile", rng=0)
    known.bootstrap_distribution = boot.replicates["lam"].values[0].round(12)
    peer = stats.bootstrap(
        (y,),
        lambda y: np.round(1 / y.mean(), 12),
        n_resamples=0,
        bootstrap_result=known,
        method=method,
    )
    assert_allclose(ll.interval(boot, method=method)["lam"], peer.confidence_interval, rtol=1e-9)
    assert_allclose(ll.standard_error(boot)["lam"], peer.standard_error)


def test_bca_with_fewer_draws_than_rows(rng):
    y = rng.exponential(size=3000)
    fit = ll.fit(ll.Exponential(), y)
    limits = ll.interval(ll.bootstrap(fit, draws=999, random_seed=0))
    assert limits.attrs["method"] == "bca"
    expected = ll.interval(fit, covariance="sandwich")["lam"]
    assert np.all(np.abs(limits["lam"] - expected) < 4 * limits["lam"].attrs["mc_error"])


def test_parametric_intervals_approach_the_exact_one(rng):
    fit = ll.fit(ll.Exponential(), rng.exponential(size=12))
    boot = ll.bootstrap(fit, method="parametric", draws=20_000, random_seed=0)
    assert_allclose(boot.bias["lam"], fit.estimate["lam"] / 11, rtol=0.1)
    for method in ("studentized", "bca"):
        assert_allclose(ll.interval(boot, method=method)["lam"], ll.interval(fit)["lam"], rtol=0.03)


def test_normal_interval_and_the_monte_carlo_error_of_an_end(rng):
    y = rng.normal(size=400)
    boot = ll.bootstrap(ll.estimate(MEAN, y), draws=4000, random_seed=0)
    error = y.std() / 20
    assert_allclose(
        ll.interval(boot, method="normal")["mean"],
        stats.norm.interval(0.95, y.mean(), error),
        atol=0.15 * error,
    )
    expected = error * np.sqrt(0.025 * 0.975 / 4000) / stats.norm.pdf(1.96)
    assert_allclose(
        ll.interval(boot, method="percentile")["mean"].attrs["mc_error"].mean(), expected, rtol=0.5
    )


def test_clusters_and_strata(rng):
    labels = np.repeat(np.arange(40), 5)
    y = rng.normal(0, 3, 40)[labels] + rng.normal(size=200)
    groups = y.reshape(40, 5)
    for result, name in ((ll.fit(ll.Normal(), y), "mu"), (ll.estimate(MEAN, y), "mean")):
        whole = ll.standard_error(ll.bootstrap(result, clusters=labels, random_seed=0))
        within = ll.standard_error(ll.bootstrap(result, strata=labels.astype(str), random_seed=0))
        assert_allclose(whole[name], groups.mean(axis=1).std() / np.sqrt(40), rtol=0.06)
        assert_allclose(within[name], np.sqrt(groups.var(axis=1).mean() / 200), rtol=0.06)


def test_blocks_capture_serial_dependence_that_summary_points_out(rng):
    y = signal.lfilter([1], [1, -0.6], rng.normal(size=4000))
    fit = ll.fit(ll.Normal(), y)
    boot = ll.bootstrap(fit, method="block", random_seed=0)
    assert_allclose(ll.standard_error(boot)["mu"], 1 / (0.4 * np.sqrt(4000)), rtol=0.2)
    assert 10 < boot.replicates.attrs["block_length"] < 80
    assert "Neighbouring rows" in repr(ll.summary(fit))
    assert "Neighbouring rows" not in repr(ll.summary(ll.fit(ll.Normal(), rng.permutation(y))))


def test_residual_bootstrap_has_its_closed_form(line):
    boot = ll.bootstrap(line[0], method="residual", random_seed=0)
    assert_allclose(ll.standard_error(boot)["beta"], ll.standard_error(line[0])["beta"], rtol=0.06)
    with pytest.raises(ll.ModelError, match="parametric"):
        ll.bootstrap(ll.fit(ll.Exponential(), [1, 2, 3]), method="residual")


def test_jackknife_of_a_mean_and_a_variance(rng):
    y = rng.normal(size=25)
    jack = ll.derive(ll.jackknife(ll.fit(ll.Normal(), y)), variance=lambda sigma: sigma**2)
    assert_allclose(ll.standard_error(jack)["mu"], stats.sem(y))
    assert_allclose(jack.bias["variance"], y.var() - y.var(ddof=1))
    with pytest.warns(ll.FitWarning, match="smoothly"):
        assert np.isnan(
            ll.standard_error(ll.jackknife(ll.estimate(ll.estimators.Median(), y)))["median"]
        )


def test_each_unknown_k_replicate_is_exact_or_infinite():
    y = np.array([16, 18, 22, 25, 27])
    boot = ll.bootstrap(ll.fit(ll.Binomial(), y), draws=200, random_seed=0)
    grid = np.arange(16, 3000)[:, None]
    for w, k in zip(weights_of(boot), boot.replicates["k"].values[0], strict=True):
        sample = y.repeat(w[:5])
        if sample.var() >= sample.mean():
            assert k == np.inf
        else:
            heights = stats.binom.logpmf(sample, grid, np.minimum(sample.mean() / grid, 1)).sum(
                axis=1
            )
            assert min(k, 2999) == grid[heights.argmax(), 0]
    assert ll.standard_error(boot)["k"] == ll.interval(boot)["k"][1] == np.inf
    assert np.isfinite(ll.derive(boot, mean=lambda k, p: k * p).replicates["mean"]).all()


def test_mixture_labels_stay_aligned(faithful_fit):
    boot = ll.bootstrap(faithful_fit, draws=300, random_seed=0)
    assert boot.replicates["mu_0"].max() < 60 < 75 < boot.replicates["mu_1"].min()
    assert (boot.status == "local").all()


def test_edge_of_the_support_gets_no_interval_from_resampled_rows(rng):
    with pytest.warns(ll.FitWarning):
        fit = ll.fit(ll.Uniform(lower=0), rng.uniform(0, 5, 200))
    with pytest.warns(ll.FitWarning, match=r"inconsistent.*interval\(fit\)"):
        assert ll.interval(ll.bootstrap(fit, random_seed=0))["upper"].isnull().all()
    basic = ll.interval(ll.bootstrap(fit, method="parametric", random_seed=0))["upper"]
    assert_allclose(
        basic, fit.estimate["upper"].item() / np.array([0.975, 0.025]) ** (1 / 200), rtol=4e-3
    )


def test_resample_without_a_rare_level_is_counted_and_not_kept(rng):
    rare = np.arange(30) < 2
    with pm.Model():
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * rare, 1, observed=rng.normal(size=30))
        fit = ll.fit()
    with pytest.warns(ll.FitWarning, match="no value for b"):
        boot = ll.bootstrap(fit, draws=200, random_seed=0)
    lacking = weights_of(boot)[:, :2].sum(axis=1) == 0
    assert np.array_equal(boot.status[0] == "non_unique", lacking)
    assert np.array_equal(np.isnan(boot.replicates["b"][0]), lacking)
    assert np.isfinite(boot.replicates["a"]).all()


def test_derive_needs_no_new_resampling(gamma_boot):
    replicates = ll.derive(gamma_boot, mean=lambda alpha, beta: float(alpha / beta)).replicates
    assert_allclose(
        replicates["mean"], gamma_boot.replicates["alpha"] / gamma_boot.replicates["beta"]
    )


def test_long_work_shows_progress(gamma_fit, monkeypatch, capsys):
    monkeypatch.setattr("likelihoodlab.progress._QUIET_SECONDS", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    ll.bootstrap(gamma_fit, draws=5000, progressbar=False)
    assert not capsys.readouterr().err
    ll.bootstrap(gamma_fit, draws=5000)
    assert "Bootstrap" in capsys.readouterr().err


def test_strata_that_leave_nothing_to_draw_are_refused(gamma_fit):
    with pytest.raises(ll.DataError, match="single row or cluster"):
        ll.bootstrap(gamma_fit, strata=np.arange(gamma_fit.n_obs))
