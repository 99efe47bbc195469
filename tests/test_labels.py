"""Results keep the labels, the levels and the scale of what the user gave."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll

X, NOISE = np.random.default_rng(8).normal(size=(2, 12))
INDEXES = {
    "shuffled": pd.Index([7, 3, 11, 0, 5, 9, 1, 10, 2, 8, 4, 6]),
    "text": pd.Index(list("lkjihgfedcba"), name="y"),
    "months": pd.period_range("2020-01", periods=12, freq="M"),
    "times": pd.date_range("2020-01-01", periods=12, tz="UTC"),
    "nested": pd.MultiIndex.from_product([list("ba"), range(6)], names=["site", "visit"]),
    "repeated": pd.Index([1, 0] * 6),
}


@pytest.mark.parametrize("name", INDEXES)
def test_residuals_join_the_rows_that_they_came_from(name):
    frame = pd.DataFrame({"x": X, "y": X + NOISE}, INDEXES[name])
    frame.iloc[4, 1] = np.nan
    fit = ll.fit(ll.Normal(mu="~ x"), frame["y"], covariates=frame, nan_policy="omit")
    used = frame.dropna()
    errors = frame["y"] - np.polyval(np.polyfit(used["x"], used["y"], 1), frame["x"])
    joined = frame.assign(r=ll.residuals(fit)["y"].to_series())
    assert_allclose(joined["r"], errors / np.sqrt(np.mean(errors**2)), atol=1e-6)


def test_residuals_of_a_mixed_model_skip_a_dropped_row():
    frame = pd.DataFrame({"g": np.arange(12) % 3, "y": NOISE + 3 * (np.arange(12) % 3)})
    frame.loc[2, "y"] = np.nan
    fit = ll.fit(ll.Normal(mu="~ (1 | g)"), frame["y"], covariates=frame, nan_policy="omit")
    found = ll.residuals(fit)["y"].to_series()
    assert found.index.equals(frame.dropna().index)
    # Within a group, residuals differ as the outcomes do.
    assert_allclose(found[8] - found[5], (NOISE[8] - NOISE[5]) / fit.estimate["sigma"], rtol=1e-5)


def test_residuals_of_a_table_and_of_a_matrix_keep_their_labels():
    y = pd.Series([1.0, 4.0], ["low", "high"])
    found = ll.residuals(ll.fit(ll.Normal(), y, counts=[2, 1]))["y"].to_series()
    assert found.index.tolist() == ["low", "low", "high"]
    frame = pd.DataFrame({"u": X, "v": NOISE}, INDEXES["text"].rename("plot"))
    [found] = ll.residuals(ll.fit(ll.MvNormal(), frame)).values()
    assert_allclose(found.to_pandas().loc[frame.index].iloc[:, 0], stats.zscore(X), atol=1e-6)


def test_residuals_of_counts_beside_measurements_are_randomised():
    with pm.Model(coords={"day": list("abcdef")}):
        pm.Poisson("count", pm.HalfFlat("rate"), observed=[0, 0, 0, 0, 0, 6], dims="day")
        pm.Normal("size", pm.Flat("mu"), 1, observed=X)
        found = ll.residuals(ll.fit())["count"]
    zeros = stats.norm.cdf(found.sel(day=list("abcde")))
    assert len(set(zeros)) == 5
    assert zeros.max() < np.exp(-1)


@pytest.mark.parametrize("label", ["a\nb", "a\r\n\r\nb", "a\u2028b", "a\tb"])
def test_a_label_stays_on_one_row(label):
    fit = ll.fit(ll.Normal(mu="~ 0 + g"), NOISE, covariates={"g": [label, "c"] * 6})
    table = ll.coefficient_table(fit, method="wald")
    lines = table.to_markdown().splitlines()
    assert len(lines) == 2 + 3
    assert "a b" in lines[2]
    assert "mu\\_coef[g[a b]] &" in table.to_latex()


@pytest.mark.slow
@pytest.mark.parametrize(("centre", "first"), [(np.pi, -np.pi), (0.0, 0.0)])
def test_the_posterior_of_an_angle_is_in_one_piece(centre, first):
    y = np.angle(np.exp(1j * (centre + np.array([-0.5, -0.3, -0.1, 0.1, 0.3, 0.55]))))
    with pm.Model():
        pm.VonMises("y", pm.Uniform("mu", first, first + 2 * np.pi), 9, observed=y)
        fit = ll.fit()
    exact = stats.vonmises(9 * abs(np.exp(1j * y).sum()))
    estimate = float(fit.estimate["mu"])
    draws = first + (estimate + exact.ppf(np.linspace(0, 1, 801)[1:-1]) - first) % (2 * np.pi)
    posterior = xr.Dataset({"mu": (("chain", "draw"), draws[None])})
    sampled = xr.DataTree.from_dict({"posterior": posterior})
    for result in (fit, ll.to_datatree(fit)):
        table = ll.summary(result, sampled)
        row = table.xs("posterior", level="source").iloc[0]
        found = row[["estimate", "lower", "upper"]].astype(float) - estimate
        assert_allclose(found, [0, *exact.interval(0.95)], atol=0.005)
        assert_allclose(row["se"], exact.std(), rtol=0.02)
        assert "prior has moved" not in str(table)


def test_predictions_keep_an_index_that_repeats():
    rows = pd.DataFrame({"x": [0.0, 1.0, 2.0, 3.0], "y": [1.0, 2.9, 5.1, 7.0]}, index=[0, 1, 0, 1])
    found = ll.predict(ll.fit(ll.Normal(mu="~ x"), rows["y"], covariates=rows), rows)
    want = np.polyval(np.polyfit(rows["x"], rows["y"], 1), rows["x"])
    np.testing.assert_allclose(rows.assign(m=found.estimate["mean"].to_series())["m"], want)
    np.testing.assert_allclose(ll.coefficient_table(found)["estimate"], want)
    assert ll.to_datatree(found)["interval"]["row"].values.tolist() == [0, 1, 0, 1]
