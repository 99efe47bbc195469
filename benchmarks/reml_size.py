"""How often REML's default tests reject a true null at 5%, on simulated data with few groups.

    python benchmarks/reml_size.py [SAMPLES]

Groups have 4 to 10 rows. `arm` differs between groups, and `dose` and `x` within them.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

import likelihoodlab as ll
from likelihoodlab.estimation.maximise import maximise_each

DESIGNS = {"intercepts": ("(1 | group)", 0.0), "slopes": ("(1 + x | group)", 0.7)}


def rejections(design, groups, samples):
    rng, (term, spread) = np.random.default_rng(groups), DESIGNS[design]
    group = np.repeat(np.arange(groups), rng.integers(4, 11, groups))
    dose, x = np.resize(list("abc"), len(group)), rng.normal(size=len(group))
    frame = pd.DataFrame({"group": group, "arm": group % 2, "dose": dose, "x": x})
    effects = rng.normal(size=(2, samples, groups))[:, :, group]
    y = effects[0] + spread * effects[1] * x + rng.normal(size=(samples, len(group)))
    warnings.simplefilter("ignore", ll.FitWarning)
    first = ll.fit(ll.Normal(mu=f"~ arm + dose + x + {term}"), y[0], covariates=frame, reml=True)
    # One batch of refits spares building the model for each sample.
    batch = replace(first.likelihood, data=(y, *first.likelihood.data[1:]))
    solutions, found = maximise_each(batch), []
    for i in np.flatnonzero(solutions.has_maximum):
        own, solution = batch.take([i]), type(solutions)(*(part[[i]] for part in solutions))
        fit = ll.Fit.of(own, replace(first.quantities, likelihood=own), solution)
        found.append(ll.term_tests(fit)["p_value"].to_numpy())
    shares = " | ".join(f"{share:.1%}" for share in np.mean(np.less(found, 0.05), axis=0))
    return f"| {design} | {groups} | {shares} | {samples - np.isfinite(found).all(axis=1).sum()} |"


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 4000
    print("| Random effects | Groups | `arm` | `dose` | `x` | No test |\n|---|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        jobs = [pool.submit(rejections, name, n, count) for name in DESIGNS for n in (6, 12)]
        print(*(job.result() for job in jobs), sep="\n")
