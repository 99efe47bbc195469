"""Constant, collinear, extra and reordered columns. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll

THIRD_COLUMNS = {
    "constant": lambda a, b: 0 * a + 0.7,
    "constant but for rounding": lambda a, b: np.where(a > 0, 0.3, 0.1 + 0.2),
    "a sum": lambda a, b: 0.1 * a - 0.7 * b + 3.3,
    "a copy far from zero": lambda a, b: 1e12 + a,
}


@pytest.mark.parametrize("third", THIRD_COLUMNS)
@pytest.mark.parametrize("model", [ll.MvNormal(), ll.Mixture([ll.MvNormal()] * 2)])
def test_a_column_with_no_spread_of_its_own_is_refused(rng, model, third):
    a, b = rng.normal(size=(2, 70))
    with pytest.raises(ll.DataError, match="no maximum"):
        ll.fit(model, np.column_stack([a, b, THIRD_COLUMNS[third](a, b)]))


def test_a_constant_column_has_a_spread_about_a_given_mean(rng):
    y = np.column_stack([rng.normal(size=30), np.full(30, 0.7)])
    assert_allclose(ll.fit(ll.MvNormal(mu=[0, 0]), y).estimate["cov"], y.T @ y / 30)


@pytest.mark.parametrize("y", [[0.7] * 30, [0.3, 0.1 + 0.2] * 15])
@pytest.mark.parametrize(
    "model", [ll.Normal(), ll.LogNormal(), ll.Laplace(), ll.Gamma(), ll.Beta(), ll.Beta(mu=None)]
)
def test_constant_values_have_no_maximum(model, y):
    with pytest.warns(ll.FitWarning):
        assert ll.fit(model, y).status == "no_maximum"


@pytest.fixture(scope="module")
def shells():
    values = np.random.default_rng(0).normal(np.repeat([[0, 0, 0], [7, 0, 3]], 50, axis=0))
    return pd.DataFrame(values, columns=["length", "width", "mass"])


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, pd.DataFrame, xr.DataArray])
@pytest.mark.parametrize("width", [1, 2, 4])
def test_columns_without_names_must_all_be_there(shells, container, width):
    fit = ll.fit(ll.Mixture([ll.MvNormal()] * 2), shells.to_numpy())
    for function in (lambda rows: ll.membership(fit, rows), fit.distribution.logpdf):
        with pytest.raises(ll.DataError, match=f"has {width} columns, but the model has 3"):
            function(container(np.ones((2, width))))


def test_named_columns_are_matched(shells):
    other = shells.assign(site=7)[["site", "mass", "length", "width"]]
    mixture = ll.fit(ll.Mixture([ll.MvNormal()] * 2), shells)
    assert ll.membership(mixture, other).argmax("component").values.tolist() == [0] * 50 + [1] * 50
    want = stats.multivariate_normal(shells.mean(), shells.cov(ddof=0)).logpdf(shells)
    given = ll.MvNormal(shells.mean(), shells.cov(ddof=0).iloc[::-1, ::-1])
    for distribution in (ll.fit(ll.MvNormal(), shells).distribution, given):
        assert_allclose(distribution.logpdf(other), want)
        assert_allclose(distribution.logpdf(other.iloc[3]), want[3])
