"""Censored survival times, a 100-year sea level, and the same level on a simulated grid."""

import numpy as np
import xarray as xr
from common import read, save
from scipy.stats import CensoredData

import likelihoodlab as ll

lung = read("lung")
days = CensoredData.right_censored(lung["time"], lung["died"] == 0)
survival = ll.derive(
    ll.fit(ll.Weibull(), days), b10=lambda distribution: distribution.quantile(0.1)
)
print(ll.summary(survival, methods="profile"), end="\n\n")
save(ll.plot_fit(survival), "lung")


def hundred_years(distribution):
    return distribution.return_level(100)


sea = ll.derive(ll.fit(ll.GEV(), read("portpirie")["level"]), level=hundred_years)
print(ll.summary(sea, methods=["wald", "profile"], var_names="level"), end="\n\n")
save(ll.plot_profile(sea, var_names=["xi", "level"]), "port_pirie")
save(
    ll.plot_profile(sea, ll.bootstrap(sea, random_seed=1), var_names=["xi", "level"]),
    "port_pirie_region",
)

truth = ll.GEV(mu=np.linspace(3, 5, 4)[:, None, None], sigma=0.2, xi=0.05)
maxima = xr.DataArray(truth.simulate((4, 5, 65), random_seed=1), dims=("lat", "lon", "year"))
grid = ll.derive(ll.fit(ll.GEV(), maxima, dim="year"), level=hundred_years)
print(grid)
print(ll.interval(grid, var_names="level")["level"].isel(lon=0).to_pandas())
