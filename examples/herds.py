"""Cattle disease in 15 herds: a hierarchical model's MLE and intervals beside its posterior."""

import pandas as pd
import pymc as pm
from common import read, save

import likelihoodlab as ll


def main():
    surveys = read("cbpp")
    herd, herds = pd.factorize(surveys["herd"])
    with pm.Model(coords={"herd": herds}):
        first = pm.Normal("first", 0, 2.5)
        change = pm.Normal("change", 0, 1)
        sigma = pm.HalfNormal("sigma", 1)
        effect = pm.Deterministic("effect", sigma * pm.Normal("z", dims="herd"), dims="herd")
        log_odds = first + change * (surveys["period"].to_numpy() > 1) + effect[herd]
        pm.Binomial("cases", surveys["size"], logit_p=log_odds, observed=surveys["incidence"])
        fit = ll.fit()
        # JAX has started threads, so the sampler's workers must not be forked from this process.
        trace = pm.sample(chains=2, mp_ctx="forkserver", random_seed=1, progressbar=False)

    print(fit)
    table = ll.summary(fit, methods="profile").droplevel(["source", "method"])
    draws = pd.DataFrame({name: trace.posterior[name].values.ravel() for name in table.index})
    sides = {
        "likelihood": table[["estimate", "lower", "upper"]],
        "posterior": draws.quantile([0.5, 0.025, 0.975]).T,
    }
    print(pd.concat(sides, axis=1).round(3))
    save(ll.plot_latent(fit, var_names="effect"), "herds")


if __name__ == "__main__":
    main()
