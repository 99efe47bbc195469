"""The size of tests, coverage under dependence and the time of a band, on simulated data.

python benchmarks/levels.py
"""

import time

import numpy as np
import pymc as pm
import xarray as xr
from scipy import signal, special

import likelihoodlab as ll

RNG = np.random.default_rng(0)


def report(case, figure):
    print(f"| {case} | {figure} |", flush=True)


def percent(hits):
    return f"{100 * np.mean(hits):.1f}% ± {100 * np.std(hits) / np.sqrt(len(hits)):.1f}"


def covers(limits, truth):
    return percent((limits.values[:, 0] <= truth) & (truth <= limits.values[:, 1]))


def series(values):
    return xr.DataArray(values, dims=("sample", "row"))


def band():
    design = np.column_stack([np.ones(189), RNG.normal(size=(189, 7))])
    y = RNG.random(189) < special.expit(design[:, 1] - 0.8)
    with pm.Model():
        pm.Bernoulli("y", logit_p=design @ pm.Flat("beta", shape=8), observed=y)
        fit = ll.fit()
    rows = np.column_stack([np.ones(120), np.linspace(-2, 2, 120), np.full((120, 6), 0.3)])
    start = time.perf_counter()
    found = ll.interval(ll.derive(fit, p=lambda beta: special.expit(rows @ beta)), var_names="p")
    seconds = time.perf_counter() - start
    report("A band of 120 probabilities, 189 rows", f"{seconds:.1f} s, by {found.attrs['method']}")


def sizes():
    fits = (ll.fit(ll.Normal(), RNG.normal(size=5)) for _ in range(1000))
    report(
        "Test of a normal mean, n = 5",
        percent([ll.lr_test(f, {"mu": 0}).p_value < 0.05 for f in fits]),
    )
    design = np.column_stack([np.ones(20), RNG.normal(size=(20, 7))])
    covariates = {f"x{k}": design[:, k] for k in range(1, 8)}
    nulls = [{f"mu_coef[x{k}]": 0 for k in range(1, 1 + count)} for count in (1, 4)]
    for family, samples in ((ll.Normal, 1000), (ll.Logistic, 500)):
        model, draws = (
            family(mu="~ " + " + ".join(covariates)),
            family(0, 1).simulate((samples, 20), random_seed=RNG),
        )
        fits = [ll.fit(model, y, covariates=covariates) for y in draws]
        for null in nulls:
            rejects = [ll.lr_test(fit, null, draws=199).p_value < 0.05 for fit in fits]
            report(
                f"Test of {len(null)} of 8 coefficients, 20 rows, {family.__name__} errors",
                percent(rejects),
            )


def coverage():
    found = ll.interval(ll.fit(ll.Gamma(), series(RNG.gamma(2, size=(4000, 5))), dim="row"))
    report(
        "Many series, gamma, n = 5", f"{covers(found['alpha'], 2)} and {covers(found['beta'], 1)}"
    )
    cluster = np.repeat(np.arange(8), 10)
    y = series(RNG.normal(RNG.normal(size=(4000, 8))[:, cluster]))
    found = ll.interval(ll.fit(ll.Normal(), y, dim="row"), clusters=cluster)
    report(
        "8 clusters of 10: mean and sigma",
        f"{covers(found['mu'], 0)} and {covers(found['sigma'], 2**0.5)}",
    )
    for rho, n in ((0.5, 100), (0.8, 100), (0.9, 500)):
        y = signal.lfilter([1], [1, -rho], RNG.normal(size=(2000, 200 + n)))[:, 200:]
        means = (ll.estimate(ll.estimators.Mean(), one) for one in y)
        found = [ll.interval(ll.bootstrap(m, method="block", draws=2))["mean"] for m in means]
        report(
            f"Block bootstrap of a mean, AR(1) {rho}, n = {n}",
            covers(xr.concat(found, "sample"), 0),
        )


if __name__ == "__main__":
    print("| Case | Measured |\n|---|---|")
    band()
    coverage()
    sizes()
