"""A logistic model with random intercepts, on simulated groups of seven, against two peers.

    python benchmarks/hierarchical.py            # 300 groups: first fit and replicates
    python benchmarks/hierarchical.py GROUPS     # the time and memory of one fit

mixedlm has lme4's algorithm, here with 25 nodes. GPBoost uses Laplace's approximation.
"""

import resource
import sys
import time

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import likelihoodlab as ll

ROWS_A_GROUP, ROUNDS = 7, 3


def simulate(groups):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(groups), ROWS_A_GROUP)
    x = rng.normal(size=len(group))
    y = rng.random(len(group)) < expit(-0.5 + x + rng.normal(0, 2, groups)[group])
    return pd.DataFrame({"y": 1 * y, "x": x, "group": group})


def ours(frame):
    group, x = frame["group"].to_numpy(), frame["x"].to_numpy()
    with pm.Model():
        u = pm.Normal("u", pm.Flat("a"), pm.HalfFlat("sd"), shape=int(group.max()) + 1)
        pm.Bernoulli("y", logit_p=u[group] + pm.Flat("b") * x, observed=frame["y"])
        return ll.fit()


def by_mixedlm(frame):
    import mixedlm

    return mixedlm.glmer("y ~ x + (1 | group)", frame, family=mixedlm.families.Binomial(), nAGQ=25)


def by_gpboost(frame):
    import gpboost

    model = gpboost.GPModel(group_data=frame["group"], likelihood="bernoulli_logit")
    return model.fit(y=frame["y"], X=np.column_stack([np.ones(len(frame)), frame["x"]]))


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def compare():
    frame = simulate(300)
    first, fit = timed(lambda: ours(frame))
    print(f"First fit: {first:.1f} s, group sd {float(fit.estimate['sd']):.5f}")

    def replicates(method, draws):
        return lambda: ll.bootstrap(fit, method=method, draws=draws, progressbar=False), draws

    work = {
        "mixedlm": (lambda: by_mixedlm(frame), 1),
        "GPBoost": (lambda: by_gpboost(frame), 1),
        "Resampled groups": replicates("nonparametric", 1000),
        "Parametric": replicates("parametric", 100),
    }
    rounds = [{k: timed(run)[0] / count for k, (run, count) in work.items()} for _ in range(ROUNDS)]
    best = pd.DataFrame(rounds).min()
    print("| Work | Wall | Ratio to mixedlm | Ratio to GPBoost |\n|---|---|---|---|")
    for name, seconds in best.items():
        ratios = " | ".join(f"{best[peer] / seconds:.3g}" for peer in ("mixedlm", "GPBoost"))
        print(f"| {name} | {1000 * seconds:.3g} ms | {ratios} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        seconds, fit = timed(lambda: ours(simulate(int(sys.argv[1]))))
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{sys.argv[1]} groups: {seconds:.1f} s, {gigabytes:.2f} GB, {fit.status}")
    else:
        compare()
