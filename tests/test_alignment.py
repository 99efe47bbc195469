"""Labelled arrays are paired by label, and plain ones by position."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import likelihoodlab as ll

TABLE = pd.DataFrame(
    {
        "y": [2.0, 7, 3, 9, 4, 12],
        "n": [5, 1, 3, 1, 2, 4],
        "entry": [1.0, 0, 2, 6, 0, 3],
        "site": list("aabbcc"),
    },
    index=list("uvwxyz"),
)
MIXED = TABLE.iloc[[3, 0, 5, 1, 4, 2]]
Y = TABLE["y"]


@pytest.mark.parametrize("wrap", [lambda s: s, xr.DataArray], ids=["Series", "DataArray"])
def test_columns_follow_their_labels(wrap):
    y, n, entry = wrap(Y), wrap(MIXED["n"]), wrap(MIXED["entry"])
    mean = np.average(Y, weights=TABLE["n"])
    assert_allclose(ll.fit(ll.Normal(), y, counts=n).estimate["mu"], mean)
    assert_allclose(ll.fit(ll.Normal(sigma=n**-0.5), y).estimate["mu"], mean)
    weighted = ll.estimate(ll.estimators.WeightedMean(weights=n), y)
    assert_allclose(weighted.estimate["weighted_mean"], mean)
    late = ll.fit(ll.Exponential(), y, truncation=(entry, None))
    assert_allclose(late.estimate["lam"], 6 / (Y - TABLE["entry"]).sum())
    upper = wrap(MIXED["y"].where(MIXED["y"] < 9, np.inf))
    assert_allclose(ll.fit(ll.Exponential(), ll.Intervals(y, upper)).estimate["lam"], 4 / Y.sum())


def test_clusters_follow_an_index_or_a_model_coord():
    with pm.Model(coords={"row": TABLE.index}):
        pm.Normal("y", pm.Flat("mu"), 1, observed=Y, dims="row")
        fits = [ll.fit(), ll.fit(ll.Normal(sigma=1), Y)]
    expected = np.linalg.norm((Y - Y.mean()).groupby(TABLE["site"]).sum()) / 6
    for fit in fits:
        assert_allclose(
            ll.standard_error(fit, method="sandwich", clusters=MIXED["site"])["mu"], expected
        )
        assert_allclose(
            ll.standard_error(fit, method="sandwich", clusters=TABLE["site"].values)["mu"], expected
        )


@pytest.mark.parametrize("chunks", [None, 1], ids=["in memory", "lazy"])
def test_grids_follow_their_dims_and_coords(chunks, rng):
    coords = {"a": [1, 2], "b": [3, 4], "t": range(5)}
    y, n = (xr.DataArray(rng.integers(1, 9, (2, 2, 5)), coords) for _ in range(2))
    turned = n.transpose("t", "b", "a").isel(a=[1, 0], t=[4, 2, 0, 1, 3])
    fits = ll.fit(ll.Poisson(), y.chunk(a=chunks) if chunks else y, counts=turned, dim="t")
    assert_allclose(fits.estimate["mu"], y.weighted(n).mean("t"))


def test_values_of_a_vector_follow_its_coord(logistic):
    fit = logistic[0]
    backwards = fit.estimate["beta"].to_series()[::-1]
    assert_allclose(ll.log_likelihood(fit, at={"beta": backwards}), fit.log_likelihood)
    assert ll.wald_test(fit, {"beta": backwards}).statistic < 1e-12


@pytest.mark.parametrize(
    ("data", "counts", "message"),
    [
        (Y, TABLE["n"].reset_index(drop=True), "lacks 6 of the 6 labels"),
        (Y[:5], TABLE["n"], "among them 'z'"),
        (Y.set_axis(list("aabbcc")), TABLE["n"].set_axis(list("abcabc")), "labels repeat"),
    ],
)
def test_labels_that_do_not_match_are_refused(data, counts, message):
    with pytest.raises(ll.DataError, match=message):
        ll.fit(ll.Normal(), data, counts=counts)
