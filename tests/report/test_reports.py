"""Printed results, the comparison and the saved tree."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import likelihoodlab as ll

AWKWARD = "cost <b>$/kg$"


def reopened(tree, folder):
    tree.to_netcdf(folder / "saved.nc")
    with xr.open_datatree(folder / "saved.nc") as saved:
        return saved.load()


def test_fit_prints_as_a_table():
    assert repr(ll.fit(ll.Exponential(), [0.5, 1.5, 4.0])).splitlines() == [
        "Maximum-likelihood fit: ok",
        "     estimate",
        "lam       0.5",
        "3 rows, log-likelihood -5.0794, AIC 12.16, BIC 11.26",
        "A unique maximum, checked.",
    ]


def test_summary_names_each_method_and_level(gamma_fit, gamma_boot):
    table = ll.summary(
        gamma_fit, gamma_boot, methods=["sandwich", "profile", "percentile"], ci_prob=0.9
    )
    rows = table.loc["alpha"].droplevel("source")
    assert rows.index.tolist() == ["wald (sandwich)", "profile", "percentile"]
    assert (rows["ci_prob"] == 0.9).all()
    ends = rows.loc["percentile", ["lower", "upper"]].astype(float)
    assert_allclose(ends, np.quantile(gamma_boot.replicates["alpha"], [0.05, 0.95]))


@pytest.mark.parametrize(
    ("model", "truth", "n", "sentence"),
    [
        (ll.Poisson(), ll.NegativeBinomial(5, 1), 300, "misspecification"),
        (ll.Poisson(), ll.Poisson(5), 300, "methods agree"),
        (ll.Poisson(), ll.Poisson(0.4), 12, "differ by over"),
        (ll.Normal(), ll.Normal(0, 1), 4, "differ by over"),
    ],
)
def test_summary_says_why_methods_disagree(model, truth, n, sentence):
    fit = ll.fit(model, truth.simulate(n, random_seed=0))
    assert sentence in " ".join(
        ll.summary(fit, methods=["wald", "sandwich", "exact"]).attrs["notes"]
    )


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (ll.Normal(), [4.1, 5.2, 6.3, 4.4, 5.9]),
        (ll.Exponential(), [4.1, 5.2, np.nan, 4.4, 5.9]),
        (ll.Laplace(), [4.1, 5.2, 6.3, 4.4, 5.9, 7.0]),
        (ll.Binomial(), [16, 18, 22, 25, 27]),
        (ll.Mixture([ll.Poisson(), ll.Poisson()]), [0, 1, 2, 1, 14, 17, 11] * 25),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@pytest.mark.filterwarnings("ignore:.*replicates give no value")
def test_main_job_round_trips(model, data, tmp_path):
    fit = ll.fit(model, data, nan_policy="omit")
    boot = ll.bootstrap(fit, draws=100, random_seed=7)
    tree = ll.to_datatree(fit, boot)
    saved = reopened(tree, tmp_path)
    assert saved.equals(tree)
    pd.testing.assert_frame_equal(ll.summary(saved), ll.summary(fit, boot))
    assert (saved.attrs["format_version"], saved["bootstrap"].attrs["random_seed"]) == (1, 7)
    assert saved["fit"]["status"] == str(fit.status)
    assert (saved["sample_stats"]["status"] == boot.status).all()
    assert_allclose(saved["observed_data"]["y"], data)
    assert_allclose(saved["log_likelihood"]["y"].sum(), fit.log_likelihood)


def test_awkward_label_survives_saving_and_html(gamma_fit, tmp_path):
    fit = ll.derive(gamma_fit, **{AWKWARD: lambda beta: 1 / beta})
    boot = ll.bootstrap(fit, draws=100, random_seed=0)
    saved = reopened(
        ll.to_datatree(fit, boot, ll.profile(fit), ll.wald_test(fit, {"alpha": 1})), tmp_path
    )
    assert len(ll.summary(saved, var_names=AWKWARD, methods="profile")) == 1
    for shown in (fit, boot, ll.summary(saved)):
        assert "cost &lt;b&gt;$/kg$" in shown._repr_html_()
    for plot in (ll.plot_uncertainty, ll.plot_bootstrap, ll.plot_profile):
        panel = plot(saved)[-1]
        panel.figure.canvas.draw()
        assert panel.get_xlabel() == r"cost <b>\$/kg\$"


def test_tree_of_several_results_and_of_a_pymc_model(logistic, servings, tmp_path):
    fit = logistic[0]
    boots = [
        ll.bootstrap(fit, draws=80, method=m, random_seed=0)
        for m in ("nonparametric", "parametric")
    ]
    saved = reopened(ll.to_datatree(fit, *boots, methods=["wald", "basic"]), tmp_path)
    assert saved["bootstrap_2"].attrs["method"] == "parametric"
    assert saved["interval"]["beta"].dims == ("method_name", "term", "ci_bound")
    assert saved["log_likelihood"]["y"].dims == ("patient",)
    results = [ll.estimate(one, servings) for one in (ll.estimators.Mean(), ll.estimators.Median())]
    saved = reopened(ll.to_datatree(*results, ll.jackknife(results[0])), tmp_path)
    assert saved["estimate_2"]["median"] == np.median(servings)


def test_tree_from_a_later_release_is_refused(gamma_fit):
    tree = ll.to_datatree(gamma_fit)
    tree.attrs["format_version"] = 2
    with pytest.raises(ll.ModelError, match="format 2"):
        ll.summary(tree)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # ArviZ's own use of xarray
def test_arviz_reads_the_replicates(gamma_fit, gamma_boot):
    replicates = ll.to_datatree(gamma_fit, gamma_boot)["bootstrap"].to_dataset()
    means = az.summary(replicates, kind="stats", round_to=6)["mean"].astype(float)
    assert_allclose(means, replicates.mean().to_dataarray(), rtol=1e-4)
    assert az.plot_pair(replicates) is not None
    assert az.plot_forest(replicates) is not None


def test_file_in_format_1_still_opens_whole():
    """The file holds a normal fit to these values, with 50 bootstrap replicates."""
    y = np.array([4.1, 5.2, 6.3, 4.4, 5.9])
    with xr.open_datatree(Path(__file__).parent / "data" / "format-1.nc") as tree:
        row = ll.summary(tree).loc["mu", "likelihood", "wald (observed)"]
        assert_allclose([row["estimate"], row["se"]], [y.mean(), y.std() / np.sqrt(5)])
        assert_allclose(tree["observed_data"]["y"], y)
        assert tree["bootstrap"].sizes["draw"] == 50
        assert len(ll.plot_bootstrap(tree)) == 2


def test_coords_that_netcdf_lacks_are_saved_as_text(tmp_path):
    months = pd.period_range("2020-01", periods=2, freq="M")
    with pm.Model(coords={"month": months}):
        pm.Normal("y", pm.Flat("mu", dims="month"), 1, observed=[[1, 2], [3, 6], [2, 1]])
        saved = reopened(ll.to_datatree(ll.fit(), methods="wald"), tmp_path)
    assert_allclose(saved["estimate"]["mu"].sel(month="2020-02"), 3)


@pytest.mark.parametrize(
    ("labels", "saved"),
    [
        (pd.CategoricalIndex(["b", "a"]), ["b", "a"]),
        (pd.interval_range(0, 2), ["(0, 1]", "(1, 2]"]),
    ],
    ids=["categories", "intervals"],
)
def test_pandas_coords_are_saved_as_text(labels, saved, rng, tmp_path):
    grid = xr.DataArray(rng.normal(size=(2, 9)), {"site": labels}, ("site", "day"))
    ll.to_datatree(ll.fit(ll.Normal(), grid, dim="day")).to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert tree["estimate"]["site"].values.tolist() == saved
        assert_allclose(tree["estimate"]["mu"], grid.mean("day"))
