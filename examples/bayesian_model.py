"""An existing Bayesian model of an enzyme's rate: its MLE and intervals beside its posterior."""

import pandas as pd
import pymc as pm
from common import read

import likelihoodlab as ll


def main():
    assay = read("puromycin")
    concentration = assay["conc"].to_numpy()
    with pm.Model():
        vmax = pm.LogNormal("vmax", 5, 1)
        km = pm.HalfNormal("km", 0.5)
        sigma = pm.HalfNormal("sigma", 30)
        pm.Normal(
            "rate", vmax * concentration / (km + concentration), sigma, observed=assay["rate"]
        )
        fit = ll.fit()
        trace = pm.sample(chains=2, random_seed=1, progressbar=False)

    table = ll.summary(fit, methods="calibrated").droplevel(["source", "method"])
    draws = pd.DataFrame({name: trace.posterior[name].values.ravel() for name in table.index})
    sides = {
        "likelihood": table[["estimate", "lower", "upper"]],
        "posterior": draws.quantile([0.5, 0.025, 0.975]).T,
    }
    print(pd.concat(sides, axis=1).round(3))


if __name__ == "__main__":
    main()
