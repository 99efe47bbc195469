"""Fits that skip the search, against the full search, on awkward simulated samples.

python benchmarks/single_maxima.py
"""

import warnings
from unittest.mock import patch

import numpy as np

import likelihoodlab as ll
from likelihoodlab.models.likelihoods.family_theory import FamilyTheory

RNG, SAMPLES = np.random.default_rng(0), 300

# Each has the model, a source of distributions to draw from, and the sizes of the samples.
CASES = [
    (ll.StudentT(), lambda: ll.StudentT(RNG.uniform(1, 6), 0, 1), [50, 60, 120]),
    (ll.GEV(), lambda: ll.GEV(0, 1, RNG.uniform(-0.5, 0.7)), [50, 60, 120]),
]


def awkward(truth, sizes):
    """As drawn, rounded, or with a second cluster, a tight one, a sharp peak or an outlier."""
    y, kind = truth.simulate(int(RNG.choice(sizes)), random_seed=RNG), RNG.integers(6)
    some = RNG.random(len(y)) < RNG.uniform(0.1, 0.5)
    outlier = np.append(y[1:], y.max() + RNG.uniform(5, 50))
    tight = np.where(some, abs(np.median(y)) + y / RNG.uniform(10, 1000), y)
    few = RNG.random(len(y)) < RNG.uniform(0.005, 0.05)
    peak = np.where(few, y[0] + abs(y) * 10 ** RNG.uniform(-6, -2), y)
    return [y, y + some * RNG.uniform(2, 8), tight, peak, outlier, y.round(2)][kind]


def regression(kind):
    """A model and the other arguments of its fit. The data do not quite follow it."""
    x = RNG.standard_t(3, RNG.choice([12, 30, 100]))
    mean = np.exp(RNG.uniform(-1, 3) + RNG.uniform(0, 1) * np.tanh(x))
    y = mean * awkward(ll.Gamma(*[RNG.uniform(0.3, 20)] * 2), [len(x)]).clip(0.01)
    if kind is ll.NegativeBinomial:
        return kind(mu="~ x"), RNG.poisson(y), {"x": x}
    limit = np.quantile(y, RNG.uniform(0.2, 0.9))
    return (
        kind(beta="~ x"),
        ll.Intervals(y.clip(max=limit), np.where(y < limit, y, np.inf)),
        {"x": x},
    )


def compare(name, problems):
    counts = np.zeros(3, int)
    for model, y, covariates in problems:
        if (quick := ll.fit(model, y, covariates=covariates)).diagnostics.route == "known starts":
            with patch.object(FamilyTheory, "check_starts", lambda _: None):
                full = ll.fit(model, y, covariates=covariates)
            gap = abs(full.log_likelihood - quick.log_likelihood)
            counts += [1, gap > 1e-6, full.status != quick.status]
    print(f"| {name} | {SAMPLES} | {' | '.join(map(str, counts))} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ll.FitWarning)
    print("| Model | Samples | Search skipped | Other maximum | Other status |")
    print("|---" * 5 + "|")
    for model, truth, sizes in CASES:
        compare(repr(model), ((model, awkward(truth(), sizes), None) for _ in range(SAMPLES)))
    for kind in (ll.NegativeBinomial, ll.Weibull, ll.Gamma):
        compare(f"{kind.__name__} regression", (regression(kind) for _ in range(SAMPLES)))
