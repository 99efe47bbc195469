"""One fit to new simulated data, after a first fit of the same model, and a peer's fit of them."""

from functools import partial
from itertools import cycle

import numpy as np
import pymc as pm
import statsmodels.api as sm
import xarray as xr
from scipy import optimize, special, stats
from sklearn.mixture import GaussianMixture

import likelihoodlab as ll

SAMPLES = 10


def of_family(truth, model, n, name, peer):
    samples = truth.simulate((SAMPLES, n), random_seed=1)

    def each(fit):
        return lambda: [fit(y) for y in samples]

    return each(partial(ll.fit, model)), SAMPLES, lambda: {name: (each(peer), SAMPLES)}


def weibull():
    peer = partial(stats.weibull_min.fit, floc=0)
    return of_family(ll.Weibull(1.5, 3), ll.Weibull(), 1000, "weibull_min.fit", peer)


def student_t():
    return of_family(ll.StudentT(4, 3, 2), ll.StudentT(), 1000, "t.fit", stats.t.fit)


def gev():
    return of_family(ll.GEV(10, 2, 0.1), ll.GEV(), 60, "genextreme.fit", stats.genextreme.fit)


def two_normals():
    def peer(y):
        return GaussianMixture(2, n_init=10, tol=1e-8, max_iter=1000, random_state=0).fit(
            y[:, None]
        )

    truth = ll.Mixture([ll.Normal(0, 1), ll.Normal(4, 1.3)], w=[0.4, 0.6])
    return of_family(truth, ll.Mixture([ll.Normal(), ll.Normal()]), 1000, "scikit-learn", peer)


def logistic_data(n, size, seed):
    rng = np.random.default_rng(seed)
    design = np.column_stack([np.ones(n), rng.normal(size=(n, size - 1))])
    logit = design @ np.linspace(-2.5, 2.5, size) / np.sqrt(size)
    return design, 1 * (rng.random(n) < special.expit(logit))


def logistic_model(design, y):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Flat("beta", shape=design.shape[1]), observed=y)
    return model


def rebuilt_logistic():
    samples = cycle([logistic_data(1000, 10, seed) for seed in range(SAMPLES)])
    again = partial(pm.find_MAP, model=logistic_model(*next(samples)), progressbar=False)
    return lambda: ll.fit(logistic_model(*next(samples))), 1, lambda: {"pm.find_MAP": (again,)}


def large_logistic():
    design, y = logistic_data(200_000, 50, 0)
    peers = {"statsmodels": (lambda: sm.Logit(y, design).fit(disp=0),)}
    return lambda: ll.fit(logistic_model(design, y)), 1, lambda: peers


def gev_trends():
    """A grid of 10,000 cells of 50 years, against Nelder-Mead on SciPy's density in 20 of them."""
    year = np.arange(50) - 25
    y = ll.GEV(10, 2, 0.1).simulate((10_000, 50), random_seed=1) + 0.03 * year
    grid = xr.DataArray(y, dims=("cell", "year"), coords={"year": year})

    def one(values):
        def loss(x):
            return -stats.genextreme.logpdf(values, -x[3], x[0] + x[1] * year, np.exp(x[2])).sum()

        return optimize.minimize(loss, [10, 0.03, np.log(2), 0.1], method="Nelder-Mead")

    peers = {"SciPy": (lambda: [one(values) for values in y[:20]], 20)}
    return grid, partial(ll.fit, ll.GEV(mu="~ year"), dim="year"), peers


def grid_in_memory():
    grid, fit, peers = gev_trends()
    return partial(fit, grid), len(grid), lambda: peers


def grid_in_chunks():
    grid, fit, peers = gev_trends()
    return lambda: fit(grid.chunk(cell=2500)).estimate.compute(), len(grid), lambda: peers


# Each gives our work, the number of fits in it, and a function that prepares the peers.
CASES = {
    "One Weibull fit": weibull,
    "One Student t fit": student_t,
    "One GEV fit": gev,
    "One fit of two normals": two_normals,
    "One logistic fit, built again": rebuilt_logistic,
    "One logistic fit, 200,000 × 50": large_logistic,
    "GEV trend in a grid": grid_in_memory,
    "GEV trend in a lazy grid": grid_in_chunks,
}
