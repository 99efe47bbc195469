"""Covariates as users hold them give the fit of clean ones."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import likelihoodlab as ll


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame({"x": rng.normal(size=48), "g": np.resize(list("cab"), 48)})
    frame[["u", "v"]] = rng.random((48, 2)) < 0.5
    return frame.assign(y=rng.normal(2 * frame["x"])).sort_values("x")


def coefficients(formula, frame, covariates=None, **options):
    covariates = frame if covariates is None else covariates
    fit = ll.fit(ll.Normal(mu=formula), frame["y"], covariates=covariates, **options)
    return fit.estimate["mu_coef"].to_series()


def least_squares(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]).astype(float), y)[0]


def arrow_table(frame):
    return pa.table({"x": frame["x"], "g": pa.array(frame["g"].tolist()).dictionary_encode()})


@pytest.mark.parametrize(
    "held",
    [
        lambda frame: xr.Dataset({k: ("row", frame[k].to_numpy()) for k in ("x", "g")}),
        arrow_table,
        lambda frame: (
            arrow_table(frame).to_pandas(types_mapper=pd.ArrowDtype).set_axis(frame.index)
        ),
        lambda frame: pl.from_arrow(arrow_table(frame)),
    ],
)
def test_other_containers_pair_by_position(held, frame):
    found = coefficients("~ x + g", frame, held(frame))
    expected = least_squares(frame["y"], frame["x"], frame["g"] == "b", frame["g"] == "c")
    assert_allclose(found[["Intercept", "x", "g[T.b]", "g[T.c]"]], expected, atol=1e-7)


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_booleans_count_in_arithmetic_and_are_factors_as_terms(dtype, frame):
    u, v, y = 1 * frame["u"], 1 * frame["v"], frame["y"]
    frame = frame.astype({"u": dtype, "v": dtype}).rename(columns={"v": "has v"})
    for formula, column in (
        ("~ I(u + `has v`)", u + v),
        ("~ I(u - (x > 0))", u - (frame["x"] > 0)),
        ("~ I(~u & `has v`)", (1 - u) * v),
    ):
        assert_allclose(coefficients(formula, frame), least_squares(y, column), atol=1e-7)
    assert coefficients("~ u", frame).index.tolist() == ["Intercept", "u"]
    assert_allclose(coefficients("~ 0 + u", frame), y.groupby(u).mean(), atol=1e-7)


@pytest.mark.parametrize(("first", "dtype"), [(2**60, "Int64"), (2**63, "UInt64"), (2**70, object)])
def test_long_identifiers_stay_distinct_beside_a_missing_one(first, dtype, rng):
    ids, y = (
        pd.Series([*[first, first + 1] * 6, None], dtype=object).astype(dtype),
        rng.normal(size=13),
    )
    fit = ll.fit(ll.Normal(mu="~ C(id)"), y, covariates={"id": ids}, nan_policy="omit")
    found = ll.predict(fit, {"id": ids[:2]}).estimate["mean"]
    assert_allclose(found, y[:12].reshape(6, 2).mean(axis=0), atol=1e-7)


def test_a_natural_spline_has_full_rank_beside_an_intercept(frame):
    fits = [
        ll.fit(ll.Normal(mu=formula), frame["y"], covariates=frame)
        for formula in ("~ cr(x, df=4)", "~ 0 + cr(x, df=5)")
    ]
    assert [fit.status for fit in fits] == ["ok", "ok"]
    assert_allclose(*(ll.predict(fit, {"x": [0.3]}).estimate["mean"] for fit in fits), rtol=1e-6)


@pytest.mark.parametrize("term", ["I(x > x.median())", "I(x / x.abs().max())", "I(x.rank() > 9)"])
def test_a_transform_of_other_rows_predicts_only_the_fitted_ones(term, frame):
    frame = frame.assign(y=frame["y"].where(np.arange(48) % 5 > 0))
    fit = ll.fit(ll.Normal(mu=f"~ {term}"), frame["y"], covariates=frame, nan_policy="omit")
    column, seen = eval(term[1:], {"x": frame["x"]}), frame["y"].notna()
    intercept, slope = least_squares(frame["y"][seen], column[seen])
    assert_allclose(ll.predict(fit).estimate["mean"], intercept + slope * column[seen], atol=1e-7)
    with pytest.raises(ll.ModelError, match="other rows"):
        ll.predict(fit, {"x": [0.0, 1.0]})


@pytest.mark.parametrize(
    ("term", "function"),
    [("exp10(x)", lambda x: 10**x), ("np.sinc(x)", np.sinc), ("x.clip(0)", lambda x: x.clip(0))],
)
def test_a_transform_of_each_row_predicts_new_ones(term, function, frame):
    fit = ll.fit(ll.Normal(mu=f"~ {term}"), frame["y"], covariates=frame)
    intercept, slope = least_squares(frame["y"], function(frame["x"]))
    new = np.array([-0.5, 0.7])
    assert_allclose(ll.predict(fit, {"x": new}).estimate["mean"], intercept + slope * function(new))


def test_too_many_levels_are_refused_at_once(rng):
    level = np.arange(9000) % 3000
    for formula, column in (("~ C(g)", level), ("~ g", level.astype(str))):
        with pytest.raises(ll.ModelError, match="3,000 levels"):
            ll.fit(ll.Poisson(mu=formula), rng.poisson(2, 9000), covariates={"g": column})


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_decimal_bins_are_tested_as_whole_ones_are(dtype, rng):
    k = np.floor(rng.exponential(4, 200))

    def tested(first, width):
        bins = ll.Intervals(*np.array([first + width * k, first + width * k + width], dtype))
        return ll.goodness_of_fit(
            ll.fit(ll.Exponential(), bins, truncation=(first, None)), draws=99
        )

    whole, decimal = tested(45, 1), tested(4.45, 0.1)
    assert_allclose(decimal.statistic, whole.statistic, rtol=1e-4)
    assert decimal.p_value == whole.p_value
