import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import CensoredData

import likelihoodlab as ll

VALUES = [3, 1, 4, 1, 5]


@pytest.mark.parametrize(
    "data",
    [
        VALUES,
        tuple(VALUES),
        np.array(VALUES, np.uint8),
        np.array(VALUES, np.float32),
        np.array(VALUES)[:, None],
        pd.Series(VALUES, index=[9, 8, 7, 6, 5]),
        pd.Series([*VALUES, None], dtype="Int64"),
        pd.DataFrame({"a": pd.array([None, *VALUES], dtype="Float32")}),
        np.ma.masked_equal([3, 1, -99, 4, 1, 5], -99),
        dask.array.from_array(np.ma.masked_equal([3, 1, -99, 4, 1, 5], -99), 2),
        xr.DataArray(VALUES, dims="time"),
        [*VALUES, None, np.nan],
    ],
    ids=lambda data: type(data).__name__,
)
def test_containers_agree(data):
    fit = ll.fit(ll.Normal(), data, nan_policy="omit")
    assert fit.n_obs == 5
    np.testing.assert_allclose(fit.estimate.to_dataarray(), [2.8, 1.6], rtol=1e-14)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (ll.Normal(), [], {}, "empty"),
        (ll.Normal(), [1.0], {}, "too few rows"),
        (ll.Normal(), [1, np.nan, 2, np.nan], {}, "2 of the 4 values.*missing.*position 1.*omit"),
        (ll.Normal(), [1, 2, np.inf], {}, "infinite.*position 2"),
        (ll.Normal(), [1, "2", 3], {}, "text.*'2', at position 1"),
        (ll.Normal(), [1e-200, 2e-200], {}, "Change the unit"),
        (ll.Normal(), [1j, 2], {}, "not real"),
        (ll.Normal(), np.ones((3, 2)), {}, "one column"),
        (ll.Normal(), np.arange(3).astype("timedelta64[D]"), {}, "durations"),
        (ll.Normal(), [None, np.timedelta64(3, "h"), np.timedelta64(1, "D")], {}, "durations"),
        (ll.Normal(), xr.Dataset({"rain": ("day", VALUES)}), {}, "Dataset.*rain"),
        (ll.Normal(), ll.Intervals([1, 2, 3], [1, 2, np.nan]), {"nan_policy": "omit"}, "open end"),
        (ll.Normal(), [1, 2, 3], {"truncation": (np.nan, 5)}, "truncation.*missing"),
        (ll.Gamma(), [1, 0, -2], {}, "2 of the 3.*support.*position 1"),
        (ll.Poisson(), [1, 2.5], {}, "fractional.*2.5"),
        (ll.Binomial(k=3), [1, 4], {}, "support.*4"),
        (ll.VonMises(), [10, 350], {}, "radians"),
        (ll.Poisson(), [1, 2], {"counts": [1, -1]}, "counts.*negative"),
        (ll.Poisson(), [1, 2], {"counts": [1, 0.5]}, "counts.*fractional"),
        (ll.Poisson(), [1, 2], {"counts": [1]}, "1 values.*2 rows"),
        (ll.Normal(sigma=[1, 2]), [1, 2, 3], {}, "sigma"),
        (ll.Normal(), [1, 2, 3], {"truncation": (1.5, None)}, "truncation"),
        (ll.Normal(), ll.Intervals([1, 5], [2, 4]), {}, "lower bound above"),
        (ll.Normal(), CensoredData([1, 2], right=[3]), {"counts": [1, 2, 3]}, "Intervals"),
    ],
)
def test_bad_data_names_the_cause(model, data, options, message):
    with pytest.raises(ll.DataError, match=message):
        ll.fit(model, data, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: ll.Normal(sigma=-1), "sigma.*above 0"),
        (lambda fit: ll.Binomial(k=2.5), "whole"),
        (lambda fit: ll.Mixture([ll.Normal(), ll.Normal()], w=[0.5, 0.6]), "sum to 1"),
        (lambda fit: ll.Normal().simulate(3), "not a distribution"),
        (lambda fit: ll.fit(ll.Normal, VALUES), "Call it"),
        (lambda fit: ll.fit(ll.Normal(0, 1), VALUES), "nothing to estimate"),
        (lambda fit: ll.fit(ll.Normal(), VALUES, nan_policy="drop"), "nan_policy.*omit"),
        (lambda fit: ll.standard_error(fit, method="hessian"), "observed"),
        (lambda fit: ll.standard_error(fit, var_names="shape"), "'shape'.*alpha"),
        (lambda fit: ll.interval(fit, ci_prob=95), "ci_prob"),
        (lambda fit: ll.interval(fit, method="bca"), "profile"),
        (lambda fit: ll.interval(fit, method="exact"), "close to exact"),
        (lambda fit: ll.interval(fit, method="profile", scale="unconstrained"), "wald"),
        (lambda fit: ll.bootstrap(fit, draws=0), "draws"),
        (lambda fit: ll.bootstrap(fit, random_seed="a"), "random_seed"),
        (lambda fit: ll.bootstrap(fit, block_length=3), "block"),
        (lambda fit: ll.bootstrap(fit, draws=10**12), "GB of memory"),
        (lambda fit: ll.lr_test(fit, {"alpha": 1}, draws=10**12), "GB of memory"),
        (lambda fit: ll.residuals(ll.fit(ll.Normal(), [1, 2], counts=10**12)), "Expanding"),
        (
            lambda fit: ll.covariance(ll.estimate(np.mean, VALUES), method="x", clusters=VALUES),
            "'x'",
        ),
        (lambda fit: ll.bootstrap(VALUES), "Estimate or Fit"),
        (lambda fit: ll.derive(fit, mean=lambda a: a), "'a'.*alpha"),
        (lambda fit: ll.summary(fit, methods=["bca"]), "none of these"),
    ],
)
def test_bad_options_name_the_remedy(call, message, gamma_fit):
    with pytest.raises(ll.ModelError, match=message):
        call(gamma_fit)


def test_fit_keeps_its_own_copy_of_the_data():
    data = np.array(VALUES, float)
    fit = ll.fit(ll.Normal(), data)
    data[:] = 100
    assert ll.bootstrap(fit, draws=10, random_seed=0).replicates["mu"].max() <= 5


def test_clusters_given_as_lists_of_rows_are_refused():
    with pytest.raises(ll.DataError, match="one label for each"):
        ll.standard_error(ll.fit(ll.Normal(), VALUES), clusters=[[0, 1], [2, 3, 4]])
