"""How often the default 95% interval misses on each side, in simulated samples. Prints Markdown.

python benchmarks/default_coverage.py [NAME ...]
"""

import sys
import warnings

import numpy as np
import pymc as pm

import likelihoodlab as ll

RNG = np.random.default_rng(1)
DESIGN = np.column_stack([np.ones(40), RNG.normal(size=(40, 4))])
# Where the default is calibrated, each interval takes this many refits.
REFITS = 199


def regression():
    with pm.Model() as model:
        mu = DESIGN[:20] @ pm.Flat("beta", shape=5)
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=np.zeros(20))
    return model, {"true_values": {"beta": np.arange(5.0), "sigma": 1.0}}, ["beta[1]", "sigma"]


def logistic():
    with pm.Model() as model:
        logit = DESIGN[:, :3] @ pm.Flat("beta", shape=3)
        pm.Bernoulli("y", logit_p=logit, observed=np.arange(40) % 2)
    return model, {"true_values": {"beta": [-0.3, 1.0, 0.5]}}, ["beta[1]"]


def censored_weibull():
    """Thirty lifetimes, of which about a third outlast the test."""
    life = ll.Weibull(1.5, 1).simulate(30, random_seed=1)
    fit = ll.fit(ll.Weibull(), ll.Intervals(np.fmin(life, 1.1), np.where(life > 1.1, np.inf, life)))
    fit = ll.derive(fit, b10=lambda alpha, beta: beta * (-np.log(0.9)) ** (1 / alpha))
    return fit, {"true_values": {"alpha": 1.5, "beta": 1.0}}, ["b10"]


def gev():
    fit = ll.fit(ll.GEV(), ll.GEV(0, 1, 0.1).simulate(30, random_seed=1))
    fit = ll.derive(fit, level=lambda mu, sigma, xi: mu + sigma * ((-np.log(0.99)) ** -xi - 1) / xi)
    return fit, {"true_values": {"mu": 0.0, "sigma": 1.0, "xi": 0.1}}, ["level"]


def mixture():
    truth = ll.Mixture([ll.Normal(0, 1), ll.Normal(4, 1)], w=[0.35, 0.65])
    fit = ll.fit(ll.Mixture([ll.Normal(), ll.Normal()]), truth.simulate(100, random_seed=1))
    return fit, {"true_values": truth.given}, ["w[0]"]


def mixed(groups):
    """Groups of five, with a predictor that varies between them."""
    group = np.repeat(np.arange(groups), 5)
    with pm.Model() as model:
        u = pm.Normal("u", pm.Flat("mu") + pm.Flat("slope") * DESIGN[:groups, 1], pm.HalfFlat("sd"))
        pm.Normal("y", u[group], pm.HalfFlat("sigma"), observed=np.zeros(len(group)))
    return model, {"true_values": {"mu": 0, "slope": 1, "sd": 1, "sigma": 1}}, ["slope", "sd"]


# Each case, with its number of samples.
CASES = {
    "Normal": (lambda: (ll.Normal(0, 1), {"n": [10, 30]}, None), 2000),
    "Exponential": (lambda: (ll.Exponential(1), {"n": [10, 30]}, None), 2000),
    "Gamma": (lambda: (ll.Gamma(2, 1), {"n": [10, 30]}, None), 2000),
    "Weibull": (lambda: (ll.Weibull(1.5, 1), {"n": [10, 30]}, None), 2000),
    "Regression": (regression, 1000),
    "Logistic": (logistic, 1000),
    "Censored Weibull": (censored_weibull, 1000),
    "GEV": (gev, 1000),
    "Mixture": (mixture, 1000),
    "8 groups": (lambda: mixed(8), 500),
    "30 groups": (lambda: mixed(30), 500),
}


def main(wanted):
    print("| Model | Quantity | n | Samples | Covers | Too high | Too low |\n" + "|---" * 7 + "|")
    for name in wanted or CASES:
        build, draws = CASES[name]
        model, options, var_names = build()
        settings = {"draws": draws, "interval_draws": REFITS, "random_seed": 0} | options
        study = ll.monte_carlo(model, intervals="default", var_names=var_names, **settings)
        for (label, n), limits in study.samples["limits"].groupby(["estimator", "n"]):
            if np.isnan(limits).all():
                continue
            truth = study.statistics["truth"].sel(estimator=label, n=n).item()
            lower, upper = limits.transpose(..., "ci_bound").values.reshape(-1, 2).T
            shares = (lower <= truth) & (truth <= upper), lower > truth, upper < truth
            cells = " | ".join(f"{100 * share.mean():.1f}" for share in shares)
            print(
                f"| {name} | `{label.removeprefix('mle.')}` | {n} | {draws} | {cells} |", flush=True
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ll.FitWarning)
    main(sys.argv[1:])
