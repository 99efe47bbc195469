"""`plot_fit` shows each observed variable for what it is, and no misfit where there is none."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll

RNG = np.random.default_rng(6)
SIZES, COUNTS = RNG.normal(5, 2, 14), RNG.poisson(np.linspace(1, 9, 23))


def leaves_envelope(panel):
    x, y = panel.lines[-1].get_data()
    corners = panel.collections[0].get_paths()[0].vertices
    limits = [corners[corners[:, 0] == at, 1] for at in x]
    return any(not ends.min() <= at <= ends.max() for at, ends in zip(y, limits, strict=True))


@pytest.mark.slow
def test_each_variable_has_panels_of_its_own():
    with pm.Model():
        pm.Normal("blank", pm.Flat("level"), 1, observed=0.3)
        pm.Normal("size", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=SIZES)
        pm.Poisson("count", pm.HalfFlat("rate") * np.linspace(1, 9, 23), observed=COUNTS)
        fit = ll.fit()
    axes = ll.plot_fit(fit, draws=19)
    assert len(axes) == 9
    assert (axes[2].get_ylabel(), axes[-1].get_ylabel()) == (
        "observed size",
        "quantile residual of blank",
    )
    normal = stats.norm(SIZES.mean(), SIZES.std()).ppf((np.arange(14) + 0.5) / 14)
    assert_allclose(axes[2].lines[-1].get_data(), [normal, np.sort(SIZES)], rtol=1e-5)
    first = ll.plot_fit(fit, var_names="count", draws=19)[0]
    assert first.get_xlabel().endswith("mean of count")
    assert_allclose(first.lines[0].get_xdata(), np.linspace(1, 9, 23) * COUNTS.mean() / 5, rtol=0.1)


def test_an_observed_matrix_is_drawn_entry_by_entry():
    y = SIZES.reshape(7, 2) + np.array([0, 10])
    with pm.Model():
        pm.Normal("y", pm.Flat("mu", shape=2), pm.HalfFlat("sigma"), observed=y)
        x, residuals = ll.plot_fit(ll.fit(), draws=19)[0].lines[0].get_data()
    assert_allclose(x, np.tile(y.mean(axis=0), 7), atol=0.2)
    assert_allclose(residuals, stats.zscore((y - y.mean(axis=0)).ravel()), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_a_matrix_with_a_gap_is_drawn_without_it():
    y = np.where(np.arange(14) == 3, np.nan, SIZES).reshape(7, 2)
    with pm.Model():
        pm.Normal("y", pm.Flat("mu", shape=2), 2, observed=y)
        residuals = ll.plot_fit(ll.fit(), draws=19)[1].lines[0].get_ydata()
    assert_allclose(residuals, (y - np.nanmean(y, axis=0))[~np.isnan(y)] / 2, atol=1e-5)


@pytest.mark.parametrize("kind", ["censored", "summed", "truncated"])
def test_rows_that_a_potential_selects_are_refused(kind):
    life = np.random.default_rng(0).exponential(2, 150)
    seen, lost = life[life < 2], np.full(np.sum(life >= 2), 2.0)
    with pm.Model():
        pm.Exponential("y", rate := pm.HalfFlat("rate"), observed=seen)
        terms = {"censored": -rate * lost, "summed": -rate * lost.sum()}
        pm.Potential("rest", terms.get(kind, -len(seen) * pm.math.log1mexp(-2 * rate)))
        fit = ll.fit(potentials={"rest": "likelihood"})
    for function in (ll.plot_fit, ll.residuals):
        with pytest.raises(ll.ModelError, match=r"potential 'rest'.*pm\.Censored"):
            function(fit)


def test_the_potential_of_a_separate_measurement_is_no_obstacle():
    with pm.Model():
        pm.Normal("y", mu := pm.Flat("mu"), 2, observed=SIZES)
        pm.Potential("earlier", -((mu - 5) ** 2) / 2)
        fit = ll.fit(potentials={"earlier": "likelihood"})
    expected = (SIZES - (SIZES.sum() / 4 + 5) / (14 / 4 + 1)) / 2
    assert_allclose(ll.residuals(fit)["y"], expected, atol=1e-6)
    assert len(ll.plot_fit(fit)) == 4


@pytest.mark.slow
def test_the_envelope_holds_all_the_points_of_a_true_model():
    samples = np.random.default_rng(0).normal(size=(18, 80))
    fits = [ll.fit(ll.Normal(), y) for y in (*samples, np.exp(samples[0]))]
    left = [leaves_envelope(ll.plot_fit(fit, random_seed=i)[3]) for i, fit in enumerate(fits[:-1])]
    # A pointwise envelope is left by about two in three.
    assert sum(left) <= stats.binom.isf(0.001, 18, 0.05)
    assert leaves_envelope(ll.plot_fit(fits[-1])[3])


@pytest.mark.parametrize("levels", [[1, 2, 5], ["poor", "fair", "good"]])
def test_plots_show_categories_as_they_were_given(levels):
    codes = COUNTS % 3
    y = pd.Categorical.from_codes(codes, levels, ordered=True)
    fit = ll.fit(ll.Ordinal(eta="~ x"), y, covariates={"x": np.arange(23.0)})
    [panel] = ll.plot_predictions(fit, method="wald")
    curve, points = (line.get_ydata() for line in panel.lines[:2])
    if levels[0] == 1:
        assert_allclose(points, np.take(levels, codes))
    else:
        assert [tick.get_text() for tick in panel.get_yticklabels()] == levels
    assert_allclose(curve.mean(), points.mean(), atol=0.1)
    first = ll.plot_fit(ll.fit(ll.Categorical(), y), draws=19)[0]
    assert [tick.get_text() for tick in first.get_xticklabels()] == list(map(str, levels))
