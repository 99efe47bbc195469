"""A frequency table gives what its rows would, written out. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import likelihoodlab as ll
from likelihoodlab.models.formulas import predictor as formulas


@pytest.fixture
def tally(rng):
    x = np.arange(14.0)
    return pd.DataFrame({"x": x, "y": rng.normal(np.sqrt(x)), "n": [0, *rng.geometric(x[1:] / 20)]})


@pytest.mark.parametrize(
    "terms",
    ["center(x)", "scale(x)", "poly(x, 3)", "bs(x, df=5)", "cr(x, df=4)", "I(x - x.median())"],
)
def test_transforms_see_each_row_as_often_as_it_was_counted(tally, terms):
    rows, model = tally.loc[tally.index.repeat(tally["n"])], ll.Normal(mu=f"~ {terms}")
    whole = ll.fit(model, rows["y"].to_numpy(), covariates={"x": rows["x"].to_numpy()})
    fit = ll.fit(model, tally["y"], covariates=tally, counts=tally["n"].iloc[::-1])
    assert_allclose(fit.estimate["mu_coef"], whole.estimate["mu_coef"], rtol=1e-6)


def test_a_scaled_slope_is_in_the_deviation_of_the_repeated_rows(tally):
    x, y = (np.repeat(tally[name], tally["n"]) for name in "xy")
    want, model = [y.mean(), np.polyfit(x, y, 1)[0] * x.std()], ll.Normal(mu="~ scale(x)")
    series = xr.DataArray([tally["y"]] * 2, {"x": tally["x"].to_numpy()}, ("site", "x"))
    for counts in (tally["n"].to_numpy(), series[0].copy(data=tally["n"])[::-1]):
        assert_allclose(
            ll.fit(model, series, dim="x", counts=counts).estimate["mu_coef"], [want] * 2
        )
    with pytest.raises(ll.ModelError, match="differ between series"):
        ll.fit(model, series, dim="x", counts=series.copy(data=[tally["n"], 1 + tally["n"]]))


def test_what_cannot_be_written_out_is_refused(tally, monkeypatch):
    options = {"covariates": tally, "counts": tally["n"]}
    with pytest.raises(ll.ModelError, match="copies of one row"):
        ll.fit(ll.Normal(mu="~ np.cumsum(x)"), tally["y"], **options)
    monkeypatch.setattr(formulas, "_MOST_REPEATED_ENTRIES", 10)
    with pytest.raises(ll.ModelError, match="fixed numbers"):
        ll.fit(ll.Normal(mu="~ scale(x)"), tally["y"], **options)
    assert ll.fit(ll.Normal(mu="~ I((x - 50) / 10)"), tally["y"], **options).status == "ok"
