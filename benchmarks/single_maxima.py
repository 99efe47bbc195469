"""Fits that skip the search, against the full search, on awkward simulated samples.

python benchmarks/single_maxima.py
"""

import warnings
from unittest.mock import patch

import numpy as np

import likelihoodlab as ll

RNG, SAMPLES = np.random.default_rng(0), 300
CASES = [
    (ll.StudentT(), lambda: ll.StudentT(RNG.uniform(1, 6), 0, 1)),
    (ll.GEV(), lambda: ll.GEV(0, 1, RNG.uniform(-0.5, 0.7))),
]


def awkward(truth):
    """As drawn, with a second cluster, with a tight one, with an outlier, or rounded."""
    y, kind = truth.simulate(int(RNG.choice([50, 60, 120])), random_seed=RNG), RNG.integers(5)
    some = RNG.random(len(y)) < RNG.uniform(0.1, 0.5)
    outlier = np.append(y[1:], y.max() + RNG.uniform(5, 50))
    tight = np.where(some, abs(np.median(y)) + y / RNG.uniform(10, 1000), y)
    return [y, y + some * RNG.uniform(2, 8), tight, outlier, y.round(2)][kind]


if __name__ == "__main__":
    warnings.simplefilter("ignore", ll.FitWarning)
    print(
        "| Model | Samples | Search skipped | Other maximum | Other status |\n" + "|---" * 5 + "|"
    )
    for model, truth in CASES:
        counts = np.zeros(3, int)
        for y in (awkward(truth()) for _ in range(SAMPLES)):
            if (quick := ll.fit(model, y)).diagnostics.route == "known starts":
                with patch.object(type(model), "shape", None):
                    full = ll.fit(model, y)
                gap = abs(full.log_likelihood - quick.log_likelihood)
                counts += [1, gap > 1e-6, full.status != quick.status]
        print(f"| {model!r} | {SAMPLES} | {' | '.join(map(str, counts))} |", flush=True)
