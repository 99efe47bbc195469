"""How often 95% forecast intervals hold the next values of short simulated series.

    python benchmarks/forecast_coverage.py [SAMPLES]

Each series is continued many times from its true last state, which lessens the Monte Carlo error.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pymc as pm
from scipy.signal import lfilter

import likelihoodlab as ll

STEPS, FUTURES, BURN_IN = 5, 200, 50


def paths(rng, length, rho):
    """Autoregressions that share their first `length` values, over (future, time)."""
    past = np.tile(rng.normal(size=BURN_IN + length), (FUTURES, 1))
    shocks = np.hstack([past, rng.normal(size=(FUTURES, STEPS))])
    return lfilter([1], [1, *np.negative(rho)], shocks)[:, BURN_IN:]


def autoregression(rng, length, rho):
    y = 3 + paths(rng, length, rho)
    slopes, first = pm.Flat("rho", shape=1 + len(rho)), pm.Normal.dist(0, 100, shape=len(rho))
    pm.AR("y", slopes, pm.HalfFlat("sigma"), constant=True, init_dist=first, observed=y[0, :length])
    return y


def random_walk(rng, length):
    y, first = paths(rng, length, [1]) + 0.3 * np.arange(length + STEPS), pm.Normal.dist(0, 100)
    pm.GaussianRandomWalk(
        "y", pm.Flat("drift"), pm.HalfFlat("sigma"), init_dist=first, observed=y[0, :length]
    )
    return y


def local_level(rng, length):
    y, first = rng.normal(0.5 * paths(rng, length, [1])), pm.Normal.dist(0, 100)
    level = pm.GaussianRandomWalk("level", 0, pm.HalfFlat("step"), init_dist=first, shape=length)
    pm.Normal("y", level, pm.HalfFlat("noise"), observed=y[0, :length])
    return y


def latent_rate(rng, length):
    y = rng.poisson(np.exp(4 + 0.3 * paths(rng, length, [0.7])))
    rho, sigma = pm.Uniform("rho", -1, 1), pm.HalfFlat("sigma")
    first = pm.Normal.dist(0, sigma / pm.math.sqrt(1 - rho**2))
    x = pm.AR("x", [rho], sigma, init_dist=first, shape=length)
    pm.Poisson("y", pm.math.exp(pm.Flat("mu") + x), observed=y[0, :length])
    return y


CASES = [
    ("AR(1) of 0.6, with a constant", autoregression, 20, [0.6]),
    ("AR(2) of 0.9 and -0.3, with a constant", autoregression, 40, [0.9, -0.3]),
    ("Random walk with a drift", random_walk, 15),
    ("Latent random walk, with noise", local_level, 30),
    ("Poisson counts with a latent AR(1) of 0.7", latent_rate, 40),
]


def coverage(samples, name, declare, length, *arguments):
    warnings.simplefilter("ignore", ll.FitWarning)
    rng, found = np.random.default_rng(length), []
    for _ in range(samples):
        with pm.Model():
            future = declare(rng, length, *arguments)[:, length:]
            lower, upper = ll.forecast(ll.fit(), steps=STEPS)["observation"].values.T
        found.append(np.mean((lower <= future) & (future <= upper), axis=0)[[0, -1]])
    shares, errors = 100 * np.mean(found, axis=0), 100 * np.std(found, axis=0) / np.sqrt(samples)
    return f"| {name} | {length} | {shares[0]:.1f} | {shares[1]:.1f} | {errors.max():.1f} |"


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    print(f"| Series | Length | 1 step ahead | {STEPS} steps ahead | Monte Carlo error |")
    print("|---|---|---|---|---|")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for job in [pool.submit(coverage, count, *case) for case in CASES]:
            print(job.result(), flush=True)
