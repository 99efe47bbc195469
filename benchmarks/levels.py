"""The size of tests, coverage under dependence and the time of a band, on simulated data.

python benchmarks/levels.py [NAME ...]
"""

import sys
import time
import warnings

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


def covering(name, truth, fits):
    found = [ll.interval(fit, var_names=name).to_dataarray().values.ravel() for fit in fits]
    return covers(xr.DataArray(found), truth)


def limits():
    rows = {"g": np.repeat(list("abc"), [14, 12, 4]), "x": RNG.normal(size=30)}
    mean = np.exp(0.3 * rows["x"] + np.where(rows["g"] == "c", -1.5, 0.5))
    counts = RNG.poisson(mean, (500, 30))
    fits = [ll.fit(ll.Poisson(mu="~ g + x"), y, covariates=rows) for y in counts]
    report(
        f"A rare level, empty in {np.mean([f.status != 'ok' for f in fits]):.0%}: it and a slope",
        f"{covering('mu_coef[g[T.c]]', -2, fits)} and {covering('mu_coef[x]', 0.3, fits)}",
    )
    counts = RNG.poisson(np.exp(1 + 0.3 * rows["x"]) * RNG.gamma(20, 1 / 20, (500, 30)))
    fits = [ll.fit(ll.NegativeBinomial(mu="~ x"), y, covariates=rows) for y in counts]
    report(
        f"A slope, with alpha infinite in {np.mean([f.status != 'ok' for f in fits]):.0%}",
        covering("mu_coef[x]", 0.3, fits),
    )


def many_levels():
    rows = {"g": np.repeat(np.arange(100), 3)}
    samples = RNG.gamma(2, size=(300, 300))
    fits = (ll.fit(ll.Gamma(mu="~ C(g)"), y, covariates=rows) for y in samples)
    report("A gamma shape beside 100 levels of 3 rows", covering("alpha", 2, fits))


def change_point():
    def fitted(y):
        with pm.Model():
            k, before, after = pm.DiscreteUniform("k", 1, 199), pm.Flat("a"), pm.Flat("b")
            pm.Normal("y", pm.math.switch(np.arange(200) < k, before, after), 1, observed=y)
            return ll.fit()

    samples = RNG.normal(0.7 * (np.arange(200) >= 100), size=(200, 200))
    report("A change of 0.7 sd in 200 rows", covering("k", 100, map(fitted, samples)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ll.FitWarning)
    print("| Case | Measured |\n|---|---|")
    for part in (band, coverage, sizes, limits, many_levels, change_point):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            # Each part has its own stream, so that it gives the same figures when run alone.
            RNG = np.random.default_rng(0)
            part()
