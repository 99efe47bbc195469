"""Each threshold of size is moved past a small problem, whose answer must stay. Data are simulated.

Other tests hold the usual side of each threshold to a known answer.
"""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import likelihoodlab as ll

RNG = np.random.default_rng(3)
ROWS = {"x": RNG.normal(size=120), "g": np.repeat(np.arange(20), 6), "h": np.tile(np.arange(6), 20)}
ETA = 0.5 * ROWS["x"] + RNG.normal(size=20)[ROWS["g"]] + RNG.normal(size=6)[ROWS["h"]] / 2
COUNTS, REALS = RNG.poisson(np.exp(ETA)), RNG.normal(ETA)
NEW = {"x": [-1.0, 0.0, 2.0]}


def figures(*results):
    arrays = (a for one in results for a in getattr(one, "data_vars", {0: one}).values())
    return np.concatenate([np.ravel(a) for a in arrays])


def of_fit(fit):
    return figures(fit.estimate, fit.log_likelihood, ll.standard_error(fit))


def regression():
    fit = ll.fit(ll.Poisson(mu="~ x"), COUNTS, covariates=ROWS)
    boot = ll.bootstrap(fit, draws=40, random_seed=0)
    limits = ll.prediction_interval(fit, NEW, draws=39)
    return figures(of_fit(ll.predict(fit, NEW)), ll.standard_error(ll.predict(boot, NEW)), limits)


def penalised():
    return of_fit(ll.fit(ll.Poisson(mu="~ x"), COUNTS, covariates=ROWS, penalty="jeffreys"))


def series():
    fits = ll.fit(ll.Gumbel(), xr.DataArray(REALS.reshape(6, 20), dims=("site", "t")), dim="t")
    return of_fit(ll.derive(fits, level=lambda distribution: distribution.return_level(50)))


def mixed():
    fit = ll.fit(ll.Poisson(mu="~ x + (1 | g)"), COUNTS, covariates=ROWS)
    return figures(of_fit(fit), ll.latent_values(fit))


def crossed():
    fit = ll.fit(ll.Normal(mu="~ x + (1 | g) + (1 | h)"), REALS, covariates=ROWS, reml=True)
    return figures(of_fit(fit), ll.latent_values(fit))


def mixture():
    fit = ll.fit(ll.Mixture([ll.Normal()] * 2), REALS + 8 * (ROWS["h"] > 3))
    return of_fit(fit)


def wave():
    t = np.linspace(0, 6, 120)
    with pm.Model():
        mu = pm.HalfNormal("height") * np.sin(pm.Uniform("rate", 0.5, 9) * t)
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=REALS + 4 * np.sin(7.3 * t))
        return of_fit(ll.fit())


def change_point():
    with pm.Model():
        is_late = np.arange(400) >= pm.DiscreteUniform("k", 1, 399)
        y = np.random.default_rng(0).normal(0.5 * (np.arange(400) >= 130))
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * is_late, 1, observed=y)
        return figures(ll.fit().estimate)


def band():
    fit = ll.fit(ll.Gamma(mu="~ x"), np.exp(REALS), covariates=ROWS)
    curve = ll.predict(fit, {"x": np.linspace(-2, 2, 40)})
    return figures(ll.interval(curve, method="profile"), ll.standard_error(fit))


def tail():
    return ll.BetaBinomial(k=40, p=0.3, nu=5).cdf(np.arange(40))


THRESHOLDS = [
    (regression, {"solvers.problem._LARGE": 0}),
    (regression, {"solvers.refitting.surrogate._MOST_COEFFICIENTS": 1}),
    (regression, {"solvers.refitting.reweighting._MOST_PRODUCTS": 0}),
    (regression, {"likelihood.compiling.backends._WORTH_COMPILING": 0}),
    (regression, {"predictions.predict._ENTRIES_AT_ONCE": 1}),
    (regression, {"predictions.new_observations._ENTRIES_AT_ONCE": 1}),
    (penalised, {"likelihood.jeffreys._ENTRIES_AT_ONCE": 1}),
    (series, {"estimation.maximise._ENTRIES_AT_ONCE": 1}),
    (series, {"estimation.quantities._ENTRIES_AT_ONCE": 1}),
    (mixed, {"estimation.mixed_search._DEAR": 0}),
    (mixed, {"likelihood.linear.quadrature._ENTRIES_AT_ONCE": 50}),
    (mixed, {"likelihood.linear.quadrature._FREE_ENTRIES": 1}),
    (mixed, {"likelihood.linear.quadrature._ROWS_CALIBRATED": 30}),
    (mixed, {"likelihood.linear.kernels._DIRECTIONS_AT_ONCE": 1}),
    (crossed, {"estimation.mixed_search._DEAR": 0}),
    (crossed, {"likelihood.linear.blocks._LARGEST_TABLE": 0}),
    (crossed, {"likelihood.linear.variances._ENTRIES_AT_ONCE": 1}),
    (crossed, {"likelihood.linear.kenward_roger._ENTRIES_AT_ONCE": 1}),
    (
        mixture,
        {"models.mixtures.maxima._MOST_ROWS": 50, "models.mixtures.maxima._ROWS_PER_PARAMETER": 1},
    ),
    (mixture, {"solvers.searching.multistart._BUDGET": 1}),
    (
        wave,
        {"estimation.maximise._FEW_STARTS": np.inf, "estimation.maximise._MOST_SAMPLED_ROWS": 60},
    ),
    (wave, {"solvers.searching.starts._FULL_DETAIL": 1}),
    (wave, {"likelihood.observed_data._MOST_NUMBERS": 10}),
    (change_point, {"solvers.searching.pool._EXHAUSTIVE_BUDGET": 1}),
    (band, {"predictions.predict._ROWS_A_BLOCK": 100}),
    (band, {"uncertainty.profiles.contour_ends.ENTRIES_AT_ONCE": 1}),
    (band, {"uncertainty.profiles.region_boundary._DEAR_OUTLINE": 0}),
    (band, {"uncertainty.delta_method._DEAR_HESSIAN": 0}),
    (tail, {"models.families.discrete._MOST_SUMMED": 0}),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("analysis", "moved"), THRESHOLDS, ids=[next(iter(t[1])) for t in THRESHOLDS]
)
def test_both_sides_of_a_threshold_agree(monkeypatch, analysis, moved):
    usual = analysis()
    for name, value in moved.items():
        monkeypatch.setattr(f"likelihoodlab.{name}", value)
    # Quick refits stop within about 3e-4 standard errors of their maxima.
    assert_allclose(analysis(), usual, rtol=3e-4, atol=1e-6)


def levels(terms="~ x + C(g)"):
    y = np.random.default_rng(0).gamma(4, np.exp(ETA))
    return ll.fit(ll.Gamma(mu=terms), y, covariates=ROWS)


def default_of_levels():
    return ll.interval(levels(), var_names=["alpha", "mu_coef[x]"])


def bca():
    return ll.interval(ll.bootstrap(levels("~ x"), random_seed=0))


def by_cluster():
    return ll.interval(levels("~ x"), clusters=np.arange(120) // 2, var_names="mu_coef")


def new_observation():
    many = {"x": np.tile(ROWS["x"], 3)}
    y = np.random.default_rng(0).gamma(4, np.exp(many["x"] / 2))
    return ll.prediction_interval(ll.fit(ll.Gamma(mu="~ x"), y, covariates=many), NEW)


CHANGES_OF_METHOD = [
    (default_of_levels, {"uncertainty.profiles.score_covariances._DEAREST_EXPECTATION": 0}),
    (default_of_levels, {"uncertainty.regime._DEAREST_MODIFIED_ROOT": (0, 0)}),
    (default_of_levels, {"uncertainty.regime._DEAREST_VECTOR": 0}),
    (bca, {"uncertainty.resampling.bootstrap_intervals._MOST_LEFT_OUT": 60}),
    (by_cluster, {"uncertainty.delta_method._MOST_REFITS": 0}),
    (new_observation, {"predictions.new_observations._DEAR_REFIT": 0}),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("analysis", "moved"), CHANGES_OF_METHOD, ids=[next(iter(t[1])) for t in CHANGES_OF_METHOD]
)
def test_a_change_of_method_hardly_moves_an_end(monkeypatch, analysis, moved):
    usual = figures(analysis()).reshape(-1, 2)
    for name, value in moved.items():
        monkeypatch.setattr(f"likelihoodlab.{name}", value)
    # A move of a twentieth of the width changes the risk at that end by about one point.
    assert np.all(np.abs(figures(analysis()).reshape(-1, 2) - usual) < np.diff(usual) / 20)
