"""The slowest calls on small simulated problems: known hard ones, and seeded random ones.

python benchmarks/slow_tail.py [known | random]
"""

import sys
import time
import warnings
from contextlib import suppress

import numpy as np
import pymc as pm
from scipy import signal

import likelihoodlab as ll

PROBLEMS = 200
TRUTHS = [
    ll.Normal(3, 2),
    ll.Logistic(0, 1),
    ll.Laplace(0, 1),
    ll.Cauchy(0, 1),
    ll.StudentT(3, 0, 1),
    ll.Gamma(2, 1),
    ll.Weibull(1.5, 2),
    ll.LogNormal(0, 1),
    ll.Gumbel(5, 1),
    ll.GEV(5, 1, 0.1),
]


def seconds(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def censored(y, share):
    limit = np.quantile(y, 1 - share)
    return ll.Intervals(np.fmin(y, limit), np.where(y > limit, np.inf, y))


def censored_gev(rng):
    return ll.fit(ll.GEV(), censored(ll.GEV(5, 1, 0.1).simulate(30, random_seed=rng), 26 / 30))


def truncated_gev(rng):
    y = ll.GEV(5, 1, 0.1).simulate(200, random_seed=rng)
    return ll.fit(ll.GEV(), y[y > 6][:15], truncation=(6, None))


def censored_t(rng):
    return ll.fit(ll.StudentT(), censored(rng.standard_t(3, 100), 0.2))


def zero_inflated(rng):
    x = rng.normal(size=200)
    with pm.Model():
        mu = pm.math.exp(pm.Flat("a") + pm.Flat("b") * x)
        y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + x / 2))) + (rng.random(200) < 0.1)
        pm.ZeroInflatedNegativeBinomial("y", pm.Uniform("psi"), mu, pm.HalfFlat("k"), observed=y)
        return ll.fit()


def ordered_probit(rng):
    x = rng.normal(size=200)
    with pm.Model():
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", [-1, 0, 1], transform=ordered)
        y = np.digitize(rng.normal(x), [-1, 0, 1])
        pm.OrderedProbit("y", eta=pm.Flat("b") * x, cutpoints=cuts, observed=y, compute_p=False)
        return ll.fit()


def summary_of_a_series(rng):
    y = signal.lfilter([1], [1, -1.0, 0.25], rng.normal(size=98))
    with pm.Model():
        first = pm.Normal.dist(0, 10, shape=2)
        pm.AR("y", pm.Flat("rho", shape=2), pm.HalfFlat("sigma"), init_dist=first, observed=y)
        fit = ll.fit()
    return ll.summary(fit)


def random_problem(rng):
    truth, n = TRUTHS[rng.integers(len(TRUTHS))], int(rng.choice([8, 15, 30, 60]))
    y, kind = truth.simulate(n, random_seed=rng), rng.choice(["whole", "censored", "truncated"])
    model, options = type(truth)(), {}
    if kind == "censored":
        y = censored(y, rng.uniform(0.1, 0.8))
    elif kind == "truncated":
        options = {"truncation": (limit := np.quantile(y, rng.uniform(0.05, 0.4)), None)}
        y = y[y > limit]
    return f"{truth.name}, {kind}, n = {n}", lambda: ll.fit(model, y, **options)


def known():
    print("| Problem | Seconds |\n|---|---|")
    cases = [censored_gev, truncated_gev, censored_t, zero_inflated, ordered_probit]
    for case in [*cases, summary_of_a_series]:
        print(f"| {case.__name__} | {seconds(case, np.random.default_rng(1))[1]:.1f} |", flush=True)


def random():
    times = {"fit": [], "interval": []}
    for seed in range(PROBLEMS):
        name, work = random_problem(np.random.default_rng(seed))
        with suppress(ll.DataError, ll.ModelError):
            fit, spent = seconds(work)
            times["fit"].append((spent, f"{name}, seed {seed}"))
            times["interval"].append((seconds(ll.interval, fit)[1], f"{name}, seed {seed}"))
    print("| Call | Count | Median | Over 10 s | Worst | Worst problem |\n" + "|---" * 6 + "|")
    for call, found in times.items():
        spent, (worst, name) = np.array([one[0] for one in found]), max(found)
        cells = f"{len(spent)} | {np.median(spent):.2f} s | {np.sum(spent > 10)} | {worst:.1f} s"
        print(f"| `{call}` | {cells} | {name} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ll.FitWarning)
    for part in sys.argv[1:] or ["known", "random"]:
        {"known": known, "random": random}[part]()
