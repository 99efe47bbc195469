"""Many series at once, eagerly, lazily and on workers."""

import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask
import jax
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import likelihoodlab as ll


@pytest.fixture(scope="module")
def grid():
    values = ll.Gumbel(10, 2).simulate((3, 30, 2), random_seed=0)
    values[0, :, 0], values[0, :, 1], values[1, :7, 0] = np.nan, 4.0, np.nan
    return xr.DataArray(values, {"lat": [10.0, 20, 30], "year": range(30), "lon": ["a", "b"]})


@pytest.fixture(scope="module")
def fits(grid):
    with pytest.warns(ll.FitWarning, match="4 ok, 1 no_data, 1 no_maximum") as caught:
        fits = ll.fit(ll.Gumbel(), grid, dim="year", nan_policy="omit")
    assert len(caught) == 1
    return fits


@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
def test_each_cell_equals_its_own_fit(grid, fits):
    cell = {"lat": 20, "lon": "a"}
    one = ll.fit(ll.Gumbel(), grid.sel(cell), nan_policy="omit")
    assert fits.n_obs.sel(cell) == 23
    assert fits.status[0].values.tolist() == ["no_data", "no_maximum"]
    for call in (
        lambda fit: fit.estimate,
        ll.standard_error,
        lambda fit: ll.interval(fit, method="profile"),
    ):
        many, single = (
            call(ll.derive(f, level=lambda mu, beta: mu + 4.6 * beta)) for f in (fits, one)
        )
        assert_allclose(many.sel(cell).to_dataarray(), single.to_dataarray(), rtol=1e-5)
        assert many.isel(lat=0, lon=0).to_dataarray().isnull().all()
    assert ll.interval(fits).attrs["method"] == "rstar"
    boot = ll.bootstrap(fits, draws=500, random_seed=0)
    assert boot.replicates["mu"].dims == ("chain", "draw", "lat", "lon")
    expected = ll.standard_error(ll.bootstrap(one, random_seed=0))["mu"]
    assert_allclose(ll.standard_error(boot)["mu"].sel(cell), expected, rtol=0.15)
    assert ll.summary(fits, boot).index.names[:2] == ["lat", "lon"]


def test_estimators_take_series_with_gaps(grid):
    with pytest.warns(ll.FitWarning, match="1 no_data"):
        result = ll.estimate(ll.estimators.Median(), grid, dim="year", nan_policy="omit")
    assert_allclose(result.estimate["median"][1:], grid[1:].median("year"))


@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
def test_chunked_data_give_a_lazy_result_with_the_same_numbers(grid, fits):
    def refuse(*_, **__):
        raise AssertionError("computed too early")

    def questions(fit):
        boot = ll.bootstrap(fit, draws=30, random_seed=0)
        return [fit.estimate, ll.interval(fit, method="wald"), boot.replicates, fit.log_likelihood]

    with dask.config.set(scheduler=refuse):
        lazy = ll.fit(ll.Gumbel(), grid.chunk(lat=2, lon=1, year=10), dim="year", nan_policy="omit")
        answers, status = questions(lazy), lazy.status
    for ours, expected in zip(dask.compute(*answers), questions(fits), strict=True):
        xr.testing.assert_allclose(ours, expected, rtol=1e-5)
    assert (status.compute() == fits.status).all()


def test_new_data_of_a_similar_size_compile_nothing(rng):
    def work(n):
        fit = ll.fit(ll.Weibull(), rng.weibull(2, n))
        return ll.standard_error(fit), ll.bootstrap(fit, draws=20, random_seed=0)

    work(1000)
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    for n in (900, 1010, 1024):
        work(n)
    assert not [name for name in events if "compile" in name]


def test_threads_give_the_same_replicates(gamma_fit):
    with ThreadPoolExecutor(2) as executor:
        threaded = ll.bootstrap(gamma_fit, draws=5000, random_seed=0, executor=executor)
    assert threaded.replicates.identical(
        ll.bootstrap(gamma_fit, draws=5000, random_seed=0).replicates
    )


def test_forking_executor_is_refused(gamma_fit):
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with executor, pytest.raises(ll.ModelError, match="spawn"):
        ll.bootstrap(gamma_fit, executor=executor)


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.slow
def test_cluster_gives_the_same_results_and_survives_a_death(logistic, servings, tmp_path):
    marker, parent = tmp_path / "died", os.getpid()

    def mean_that_kills_one_worker(y):
        if os.getpid() != parent and not marker.exists():
            marker.touch()
            os._exit(1)
        return y.mean()

    fit = ll.derive(logistic[0], doubled=lambda odds_ratio: 2 * odds_ratio)
    fragile = ll.estimate(mean_that_kills_one_worker, servings)

    def work(executor):
        options = {"draws": 4500, "random_seed": 0, "executor": executor}
        boots = [ll.bootstrap(result, **options).replicates for result in (fragile, fit)]
        return [*boots, ll.monte_carlo(ll.Gamma(2, 1), n=20, **options).samples]

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
    )
    with cluster, Client(cluster) as client:
        remote = work(client)
    assert marker.exists()
    for ours, expected in zip(remote, work(None), strict=True):
        xr.testing.assert_identical(ours, expected)


def test_grid_with_a_dim_called_y_is_saved(tmp_path):
    values = xr.DataArray(
        np.arange(12.0).reshape(2, 2, 3) ** 2, {"y": [5, 6], "x": [0, 1], "t": range(3)}
    )
    for data in (values, values.stack(cell=["y", "x"])):
        ll.to_datatree(ll.fit(ll.Normal(), data, dim="t")).to_netcdf(tmp_path / "grid.nc")
        with xr.open_datatree(tmp_path / "grid.nc") as tree:
            assert_allclose(tree["estimate"]["mu"], data.mean("t"))
    with pytest.raises(ll.ModelError, match="name 'draw'"):
        ll.to_datatree(ll.bootstrap(ll.fit(ll.Normal(), values.rename(x="draw"), dim="t")))


@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
def test_series_with_one_cluster_gets_no_error():
    values = xr.DataArray([[1, 3, np.nan, np.nan], [1, 3, 4, 8]], dims=["site", "t"])
    for data in (values, values.chunk(site=1)):
        fits = ll.fit(ll.Normal(sigma=1), data, dim="t", nan_policy="omit")
        assert_allclose(
            ll.standard_error(fits, method="sandwich", clusters=[0, 0, 1, 1])["mu"],
            [np.nan, np.sqrt(2)],
        )
        boot = ll.bootstrap(fits, clusters=[0, 0, 1, 1], draws=20, random_seed=0)
        assert np.isnan(ll.standard_error(boot)["mu"]).values.tolist() == [True, False]


def test_function_that_raises_on_one_series_spoils_no_other():
    values = xr.DataArray([[1.0, 4.0], [-1.0, 4.0]], dims=["site", "t"])
    with pytest.warns(ll.FitWarning, match="1 not_converged"):
        result = ll.estimate(statistics.geometric_mean, values, dim="t")
    assert_allclose(result.estimate["geometric_mean"], [2, np.nan])
