"""Our speed and memory as ratios to the peers', on simulated data. Prints Markdown tables.

    python benchmarks/speed.py [NAME ...]

Each piece of work runs in a process of its own. docs/performance.md gives the method.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import numpy as np
import peers
import problems
import pymc as pm
import single_fits
import xarray as xr
from scipy import stats

import likelihoodlab as ll
from likelihoodlab.uncertainty.resampling.plan import Resampler

ACCURACY = 1e-3
CHECKED = 200
ROUNDS = 5


def timed(work, count=1):
    """Wall and CPU time, for each of `count`."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return (time.perf_counter() - wall) / count, (time.process_time() - cpu) / count


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**30 if sys.platform == "darwin" else 2**20
    )


def against(ours, count, rivals):
    """Time `ours` cold, and then warm beside each rival: a function and its count."""
    cold, memory = timed(ours)[0], peak_memory()
    others = rivals()
    # They take turns, so that a slow spell of the machine falls on all of them.
    rounds = [[timed(*one) for one in ((ours, count), *others.values())] for _ in range(ROUNDS)]
    (wall, cpu), *theirs = map(min, zip(*rounds, strict=True))
    return {
        "wall": wall,
        "cpu": cpu,
        "compile": max(cold - wall * count, 0),
        "memory": memory,
        "peers": dict(zip(others, theirs, strict=True)),
    }


def refits(build, *rivals, draws=10_000):
    problem = build()
    fit = ll.fit(problem.model)
    run = partial(ll.bootstrap, fit, draws=draws, random_seed=1, progressbar=False)
    start, worst = problem.parameters(fit.estimate), []

    def tuned_rivals():
        boot = run()
        ours = problem.parameters(boot.replicates)[0]
        covariance = np.cov(ours.T)
        covariance, errors = (covariance + covariance.T) / 2, np.sqrt(covariance.diagonal())
        resampler = Resampler(boot.plan, fit, 0)
        weights = next(resampler.batches(resampler.chunks[0])).weights[:CHECKED].astype(int)
        resamples = [tuple(np.repeat(c, w, axis=0) for c in problem.columns) for w in weights]
        exact = np.array([peers.scipy_bfgs(problem, start, covariance, r, 1e-8) for r in resamples])
        worst.append(np.abs((ours[:CHECKED] - exact) / errors).max())

        def loop(refit, tolerance):
            rng, n = np.random.default_rng(0), len(problem.columns[0])
            for _ in range(CHECKED):
                rows = rng.integers(n, size=n)
                refit(tuple(column[rows] for column in problem.columns), tolerance)

        tuned = {}
        for rival in rivals:
            refit = partial(rival, problem, start, covariance)
            # Each peer gets the loosest tolerance at which 95% of its refits are accurate enough.
            for tolerance in 3.0 ** -np.arange(2, 13):
                misses = np.abs([refit(r, tolerance) for r in resamples[:60]] - exact[:60]) / errors
                if np.quantile(misses.max(axis=1), 0.95) < ACCURACY:
                    break
            tuned[rival.__name__] = partial(loop, refit, tolerance), CHECKED
        return tuned

    return against(run, draws, tuned_rivals) | {"worst": worst[0]}


def find_map_loop():
    model = problems.weibull().model
    fit = ll.fit(model)
    start = {name: float(value) for name, value in fit.estimate.items()}
    again = partial(pm.find_MAP, start, model=model, progressbar=False)
    run = partial(ll.bootstrap, fit, draws=10_000, random_seed=1, progressbar=False)
    return against(run, 10_000, lambda: {"pm.find_MAP": (again,)})


def gamma_refits():
    y, rng = ll.Gamma(3, 2).simulate(1000, random_seed=1), np.random.default_rng(0)
    run = partial(
        ll.bootstrap, ll.fit(ll.Gamma(), y), draws=20_000, random_seed=1, progressbar=False
    )

    def loop():
        return [stats.gamma.fit(y[rng.integers(1000, size=1000)], floc=0) for _ in range(2000)]

    return against(run, 20_000, lambda: {"gamma.fit": (loop, 2000)})


def median_bootstrap():
    y = np.random.default_rng(1).normal(size=1000)

    def ours():
        boot = ll.bootstrap(ll.estimate(ll.estimators.Median(), y), draws=10_000, progressbar=False)
        return ll.interval(boot, method="percentile")

    theirs = partial(stats.bootstrap, (y,), np.median, n_resamples=10_000, method="percentile")
    return against(ours, 10_000, lambda: {"stats.bootstrap": (theirs, 10_000)})


def gamma_study():
    truth = ll.Gamma(3, 2)
    run = partial(ll.monte_carlo, truth, n=50, draws=10_000, random_seed=1, progressbar=False)

    def loop():
        return [stats.gamma.fit(y, floc=0) for y in truth.simulate((10_000, 50), random_seed=1)]

    return against(run, 10_000, lambda: {"gamma.fit": (loop, 10_000)})


def gev_series():
    y = ll.GEV(10, 2, 0.1).simulate((10_000, 50), random_seed=1)
    run = partial(ll.fit, ll.GEV(), xr.DataArray(y, dims=("station", "year")), dim="year")

    def loop():
        return [stats.genextreme.fit(one, -0.1, loc=10, scale=2) for one in y[:50]]

    return against(run, 10_000, lambda: {"genextreme.fit": (loop, 50)})


def first_use():
    def ours():
        fit = ll.fit(problems.weibull().model)
        return ll.standard_error(fit), ll.bootstrap(fit, random_seed=1, progressbar=False)

    wall, cpu = timed(ours)
    with tempfile.TemporaryDirectory() as cache:
        empty = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        theirs = in_new_process("first_find_map", empty)
    return {"wall": wall, "cpu": cpu, "memory": peak_memory(), "peers": {"pm.find_MAP": theirs}}


def first_find_map():
    model = problems.weibull().model
    return timed(partial(pm.find_MAP, model=model, progressbar=False))


def first_fit(build):
    model = build().model
    return {"seconds": timed(partial(ll.fit, model))[0], "memory": peak_memory()}


def large_bootstrap(n, draws):
    fit = ll.fit(problems.weibull(n).model)
    ll.bootstrap(fit, draws=10, progressbar=False)
    run = partial(ll.bootstrap, fit, draws=draws, progressbar=False)
    return {"seconds": timed(run)[0], "memory": peak_memory()}


def single(case):
    return against(*case())


MINUIT = peers.iminuit, peers.iminuit_with_gradient
RACES = {
    "Weibull refit": partial(refits, problems.weibull, *MINUIT, peers.scipy_bfgs),
    "Student t refit": partial(refits, problems.student_t, *MINUIT, peers.scipy_bfgs),
    "Two-normal refit": partial(refits, problems.two_normals, *MINUIT, peers.scikit_learn),
    "Logistic refit": partial(refits, problems.logistic, peers.statsmodels),
    "Weibull refit, against PyMC": find_map_loop,
    "Gamma refit": gamma_refits,
    "Median replicate": median_bootstrap,
    "Gamma fit in a study": gamma_study,
    "GEV series": gev_series,
    "First use": first_use,
} | {name: partial(single, case) for name, case in single_fits.CASES.items()}
SIZES = {
    "First Weibull fit": partial(first_fit, problems.weibull),
    "First Student t fit": partial(first_fit, problems.student_t),
    "First logistic fit": partial(first_fit, problems.logistic),
    "Weibull fit, n = 250,000": partial(first_fit, partial(problems.weibull, 250_000)),
    "Weibull fit, n = 1,000,000": partial(first_fit, partial(problems.weibull, 1_000_000)),
    "1,000 replicates, n = 25,000": partial(large_bootstrap, 25_000, 1000),
    "1,000 replicates, n = 100,000": partial(large_bootstrap, 100_000, 1000),
    "4,000 replicates, n = 100,000": partial(large_bootstrap, 100_000, 4000),
    "200 coefficients, n = 10,000": partial(first_fit, partial(problems.logistic, 10_000, 200)),
}


def in_new_process(name, environment=None):
    command = [sys.executable, __file__, "--one", name]
    output = subprocess.check_output(command, env=os.environ | (environment or {}), text=True)
    return json.loads(output.splitlines()[-1])


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def main(wanted):
    def chosen(names):
        return [name for name in names if not wanted or any(word in name for word in wanted)]

    print(
        "| Work | Wall | CPU | Peers (wall) | Wall ratio | CPU ratio "
        "| Compiling | Peak memory | Worst error |"
    )
    print("|---" * 9 + "|")
    for name in chosen(RACES):
        found = in_new_process(name)
        wall, cpu = min(found["peers"].values())
        cells = [
            name,
            duration(found["wall"]),
            duration(found["cpu"]),
            ", ".join(f"{peer} {duration(times[0])}" for peer, times in found["peers"].items()),
            f"{wall / found['wall']:.1f}×",
            f"{cpu / found['cpu']:.1f}×",
            f"{found['compile']:.1f} s" if "compile" in found else "included",
            f"{found['memory']:.1f} GB",
            f"{found['worst']:.0e}" if "worst" in found else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    print("\n| Work | Wall | Peak memory |\n|---|---|---|")
    for name in chosen(SIZES):
        found = in_new_process(name)
        print(f"| {name} | {found['seconds']:.1f} s | {found['memory']:.1f} GB |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps((RACES | SIZES | {"first_find_map": first_find_map})[sys.argv[2]]()))
    else:
        main(sys.argv[1:])
