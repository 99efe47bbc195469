"""How often nominal 95% intervals cover the truth in small simulated samples. Prints Markdown.

python benchmarks/interval_coverage.py [NAME ...]
"""

import sys

import numpy as np
import pymc as pm
import xarray as xr

import likelihoodlab as ll

# Methods, simulated samples, and refits for each sample.
RUNS = [
    (["wald", "profile", "exact"], 10_000, 999),
    (["calibrated"], 4000, 199),
    (["percentile", "bca"], 1000, 999),
]


def regression():
    design = np.column_stack([np.ones(20), np.random.default_rng(1).normal(size=(20, 4))])
    with pm.Model() as model:
        mu = design @ pm.Flat("beta", shape=5)
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=np.zeros(20))
    return model, {"true_values": {"beta": np.arange(5.0), "sigma": 1.0}}


CASES = {
    "Normal": (ll.Normal(0, 1), {"n": [10, 30]}),
    "Exponential": (ll.Exponential(1), {"n": [10, 30]}),
    "Gamma": (ll.Gamma(2, 1), {"n": [10, 30]}),
    "Weibull": (ll.Weibull(1.5, 1), {"n": [10, 30]}),
    "Regression": regression(),
}


def main(wanted):
    every = [method for methods, _, _ in RUNS for method in methods]
    print(f"| Model | Parameter | n | {' | '.join(every)} |\n" + "|---" * (3 + len(every)) + "|")
    for name in wanted or CASES:
        model, options = CASES[name]
        parts = []
        for seed, (methods, draws, refits) in enumerate(RUNS):
            methods = [m for m in methods if m != "exact" or name in ("Normal", "Exponential")]
            study = ll.monte_carlo(
                model,
                intervals=methods,
                draws=draws,
                interval_draws=refits,
                random_seed=seed,
                **options,
            )
            parts.append(study.coverage["coverage"])
        table = xr.concat(parts, "interval").reindex(interval=every)
        for (label, n), row in table.stack(row=["estimator", "n"]).T.to_pandas().iterrows():
            cells = " | ".join("" if np.isnan(share) else f"{100 * share:.1f}" for share in row)
            print(f"| {name} | `{label.removeprefix('mle.')}` | {n} | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
