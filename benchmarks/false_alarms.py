"""How often each check of the data fires, in samples simulated from true and from wrong models.

It prints the tables of docs/checks.md in Markdown.

python benchmarks/false_alarms.py [--samples N] [--only NAME,...]
"""

import argparse
import time
import warnings
import zlib
from collections import Counter
from functools import cached_property, partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import signal, special

import likelihoodlab as ll
from likelihoodlab.uncertainty.fitted_distribution import Fitted, order_statistics

LEVEL, DRAWS, ENVELOPE_DRAWS, POSTERIOR_DRAWS = 0.05, 199, 39, 2000


class Sample:
    """A fit of simulated data, and whether each check fires on it."""

    def __init__(self, rng, fit, posterior=None):
        self.fit, self.posterior, self.seed = fit, posterior, int(rng.integers(2**31))
        self.options = {"draws": DRAWS, "random_seed": self.seed, "progressbar": False}

    @cached_property
    def resampled(self):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ll.FitWarning)
            boot = ll.bootstrap(self.fit, **self.options)
        return boot, any(one.category is ll.FitWarning for one in caught)

    @cached_property
    def notes(self):
        results = [self.fit] if self.fit.latent else [self.fit, self.resampled[0]]
        methods = ["wald", "sandwich", "percentile"][: 1 + len(results)]
        return " ".join(ll.summary(*results, methods=methods).attrs["notes"])

    def goodness(self):
        return ll.goodness_of_fit(self.fit, **self.options).p_value <= LEVEL

    def information(self):
        return ll.information_matrix_test(self.fit, **self.options).p_value <= LEVEL

    def misspecified(self):
        return "misspecification" in self.notes

    def neighbours(self):
        return "Neighbouring rows" in self.notes

    def prior(self):
        estimate, draws = self.fit.estimate, self.posterior()
        arrays = {k: (("chain", "draw", *estimate[k].dims), v[None]) for k, v in draws.items()}
        posterior = xr.Dataset(arrays, estimate.coords)
        table = ll.summary(self.fit, xr.DataTree.from_dict({"posterior": posterior}))
        return "prior has moved" in " ".join(table.attrs["notes"])

    def bootstrap(self):
        return self.resampled[1]

    def envelope(self):
        variables = [Fitted(self.fit, self.seed)]
        [(seen, (low, high))] = order_statistics(variables, 1 - LEVEL, ENVELOPE_DRAWS)
        return np.any((seen < low) | (seen > high))

    def band(self):
        fitted = Fitted(self.fit, self.seed)
        if fitted.is_binned:
            panel = ll.plot_fit(self.fit, draws=19)[3]
            pulls, low, high = (patch.get_data().values for patch in panel.patches)
            plt.close(panel.figure)
            return np.any((pulls < low) | (pulls > high))
        at = np.unique(fitted.values)
        (low, high), curve = fitted.band(at, 1 - LEVEL), fitted.cdf(at)
        return np.any((curve < low) | (curve > high))


CHECKS = {
    "goodness": "Test of fit",
    "information": "Information test",
    "misspecified": "Note: misspecified",
    "neighbours": "Note: related rows",
    "prior": "Note: prior",
    "bootstrap": "Bootstrap warns",
    "envelope": "Envelope",
    "band": "Band",
}


def covariates(rng, n, count=1):
    return pd.DataFrame(rng.normal(size=(n, count)), columns=list("abcde")[:count])


def lifetimes(rng, shape=1.0, sort=False):
    life, stop = 10 * rng.weibull(shape, 150), rng.uniform(2, 25, 150)
    order = np.argsort(life > stop, kind="stable") if sort else slice(None)
    return life[order], stop[order]


def normal_sample(rng, skew=0.0, correlation=0.0):
    z = signal.lfilter([1], [1, -correlation], rng.normal(size=100))
    return Sample(rng, ll.fit(ll.Normal(), np.exp(skew * z) if skew else z))


def poisson_sample(rng, shape=None, prior=(1, 0)):
    y = rng.poisson(2 * (rng.gamma(shape, 1 / shape, 40) if shape else np.ones(40)))
    draws = partial(rng.gamma, prior[0] + y.sum(), 1 / (prior[1] + 40), POSTERIOR_DRAWS)
    return Sample(rng, ll.fit(ll.Poisson(), y), lambda: {"mu": draws()})


def binned(rng, shape=1.0):
    lower = np.floor(3 * rng.weibull(shape, 300)).clip(max=8)
    y = ll.Intervals(lower, np.where(lower < 8, lower + 1, np.inf))
    return Sample(rng, ll.fit(ll.Exponential(), y))


def censored(rng, shape=1.0):
    life, stop = lifetimes(rng, shape, sort=True)
    y = ll.Intervals(np.fmin(life, stop), np.where(life > stop, np.inf, life))
    return Sample(rng, ll.fit(ll.Exponential(), y))


def linear(rng, n=20, fanning=0.0):
    rows = covariates(rng, n, 4)
    y = rng.normal(rows["a"], np.exp(fanning * rows["a"]))

    def flat_posterior():
        design = np.column_stack([np.ones(n), rows])
        slopes, [squares], *_ = np.linalg.lstsq(design, y)
        sigma = np.sqrt(squares / rng.chisquare(n - 6, POSTERIOR_DRAWS))
        z = rng.multivariate_normal(np.zeros(5), np.linalg.inv(design.T @ design), len(sigma))
        return {"mu_coef": slopes + sigma[:, None] * z, "sigma": sigma}

    fit = ll.fit(ll.Normal(mu="~ a + b + c + d"), y, covariates=rows)
    return Sample(rng, fit, flat_posterior)


def poisson_regression(rng, shape=None, curvature=0.0):
    rows = covariates(rng, 150, 5)
    mean = np.exp(0.5 + 0.3 * rows["a"] - curvature * rows["b"] ** 2)
    y = rng.poisson(mean * (rng.gamma(shape, 1 / shape, 150) if shape else 1))
    return Sample(rng, ll.fit(ll.Poisson(mu="~ a + b + c + d + e"), y, covariates=rows))


def logistic(rng):
    rows = covariates(rng, 80, 3)
    y = rng.binomial(1, special.expit(rows["a"] - 0.5))
    fit = ll.fit(ll.Bernoulli(p="~ a + b + c"), y, covariates=rows)

    def flat_posterior():
        """By sampling and importance resampling, from a wide normal distribution."""
        z = 1.4 * rng.normal(size=(10 * POSTERIOR_DRAWS, 4))
        points = fit.estimate["p_coef"].values + z @ np.linalg.cholesky(ll.covariance(fit).values).T
        logits = points @ np.column_stack([np.ones(80), rows]).T
        logs = (
            special.log_expit((2 * y - 1) * logits).sum(axis=1) + np.sum(z**2, axis=1) / 2 / 1.4**2
        )
        return {"p_coef": rng.choice(points, POSTERIOR_DRAWS, p=special.softmax(logs))}

    return Sample(rng, fit, flat_posterior)


def mixed(rng, family=ll.Normal, curvature=0.0, shape=None):
    rows = covariates(rng, 120).assign(g=np.arange(120) // 4)
    eta = 1 + 0.3 * rows["a"] - curvature * rows["a"] ** 2 + rng.normal(0, 0.7, 30)[rows["g"]]
    eta += np.log(rng.gamma(shape, 1 / shape, 120)) if shape else 0
    y = rng.normal(eta, 0.7) if family is ll.Normal else rng.poisson(np.exp(eta))
    return Sample(rng, ll.fit(family(mu="~ a + (1 | g)"), y, covariates=rows))


def pymc_regression(rng, freedom=None):
    x = rng.normal(size=80)
    y = x + (rng.standard_t(freedom, 80) if freedom else rng.normal(size=80))
    with pm.Model():
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * x, pm.HalfFlat("sigma"), observed=y)
        return Sample(rng, ll.fit())


def pymc_series(rng):
    y = signal.lfilter([1], [1, -0.6], rng.normal(size=60))[20:]
    with pm.Model():
        rho, first = pm.Flat("rho", shape=1), pm.Normal.dist(0, 100)
        pm.AR("y", rho, pm.HalfFlat("sigma"), init_dist=first, observed=y)
        return Sample(rng, ll.fit())


def pymc_potential(rng, shape=1.0):
    life, stop = lifetimes(rng, shape)
    with pm.Model():
        pm.Exponential("deaths", rate := pm.HalfFlat("rate"), observed=life[life <= stop])
        pm.Potential("survivors", -rate * stop[life > stop])
        return Sample(rng, ll.fit(potentials={"survivors": "likelihood"}))


NOTES = "misspecified neighbours"
USUAL = f"goodness information {NOTES} bootstrap envelope"
# By name: a description, what draws a sample, its share of `--samples`, and the checks that apply.
TRUE = {
    "normal": ("Normal, 100 rows", normal_sample, 1, f"{USUAL} band"),
    "poisson": ("Poisson, 40 rows", poisson_sample, 1, f"{USUAL} prior band"),
    "binned": ("Exponential, 300 rows in 9 bins", binned, 0.25, "goodness band"),
    "censored": ("Exponential, 150 rows, the censored ones last", censored, 1, f"{USUAL} band"),
    "linear": ("Linear regression, 20 rows, 4 covariates", linear, 1, f"{USUAL} prior"),
    "counts": ("Poisson regression, 150 rows, 5 covariates", poisson_regression, 1, USUAL),
    "logistic": ("Logistic regression, 80 rows, 3 covariates", logistic, 0.5, f"{USUAL} prior"),
    "mixed": (
        "Linear mixed model, 30 groups of 4",
        mixed,
        0.5,
        f"goodness information {NOTES} envelope",
    ),
    "mixed_counts": (
        "Poisson mixed model, 30 groups of 4",
        partial(mixed, family=ll.Poisson),
        0.25,
        f"goodness information {NOTES} envelope",
    ),
    "pymc": ("PyMC: linear regression, 80 rows", pymc_regression, 0.5, USUAL),
    "series": (
        "PyMC: autoregression with a vague start, 40 values",
        pymc_series,
        0.25,
        "goodness envelope",
    ),
    "potential": (
        "PyMC: 150 lifetimes, the survivors in a potential",
        pymc_potential,
        0.5,
        f"{NOTES} bootstrap",
    ),
}
WRONG = {
    "skew": (
        "Normal, for lognormal data with a log sd of 0.5",
        partial(normal_sample, skew=0.5),
        0.25,
        "goodness information envelope band",
    ),
    "serial": (
        "Normal, with a serial correlation of 0.5",
        partial(normal_sample, correlation=0.5),
        0.25,
        "neighbours",
    ),
    "strong_prior": (
        "Poisson, with a prior worth 20 rows at twice the rate",
        partial(poisson_sample, prior=(80, 20)),
        0.25,
        "prior",
    ),
    "binned_shape": (
        "Exponential in bins, for a Weibull shape of 1.5",
        partial(binned, shape=1.5),
        0.1,
        "goodness band",
    ),
    "censored_shape": (
        "Censored exponential, for a Weibull shape of 2",
        partial(censored, shape=2.0),
        0.25,
        "goodness information misspecified envelope band",
    ),
    "fanning": (
        "Linear regression, 100 rows, with log sd = a / 2",
        partial(linear, n=100, fanning=0.5),
        0.25,
        "goodness information misspecified envelope",
    ),
    "overdispersed": (
        "Poisson regression, with about twice the variance",
        partial(poisson_regression, shape=2),
        0.25,
        "goodness information misspecified envelope",
    ),
    "curved": (
        "Poisson regression, lacking a square of weight 0.3",
        partial(poisson_regression, curvature=0.3),
        0.25,
        "goodness",
    ),
    "mixed_curved": (
        "Linear mixed model, lacking a square of weight 0.3",
        partial(mixed, curvature=0.3),
        0.1,
        "goodness",
    ),
    "mixed_overdispersed": (
        "Poisson mixed model, with gamma noise of shape 2",
        partial(mixed, family=ll.Poisson, shape=2),
        0.1,
        "goodness envelope",
    ),
    "heavy": (
        "PyMC: linear regression, with t errors on 2 df",
        partial(pymc_regression, freedom=2),
        0.1,
        "goodness information misspecified envelope",
    ),
    "potential_shape": (
        "PyMC: survivors in a potential, for a Weibull shape of 2",
        partial(pymc_potential, shape=2.0),
        0.1,
        "misspecified",
    ),
}


def alarms(name, draw, count, checks, refused):
    """Whether each check fires in each sample. A refusal is counted apart."""
    fired = {check: [] for check in checks.split()}
    for i in range(count):
        sample = draw(np.random.default_rng([zlib.crc32(name.encode()), i]))
        for check, seen in fired.items():
            try:
                seen.append(bool(getattr(sample, check)()))
            except ll.ModelError:
                refused[f"{check} of {name}"] += 1
    return fired


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=300, help="for the quickest true models")
    parser.add_argument("--only", help=f"some of {', '.join([*TRUE, *WRONG])}")
    arguments = parser.parse_args()
    names = arguments.only.split(",") if arguments.only else [*TRUE, *WRONG]
    if unknown := set(names) - {*TRUE, *WRONG}:
        parser.error(f"--only names {sorted(unknown)}, which it does not have")
    plt.switch_backend("Agg")
    warnings.simplefilter("ignore")
    refused = Counter()
    for title, models in (("True model", TRUE), ("Wrong model", WRONG)):
        print(f"| {title} | Samples | {' | '.join(CHECKS.values())} |")
        print("|---" * (2 + len(CHECKS)) + "|")
        pooled = {check: [] for check in CHECKS}
        for name in (name for name in models if name in names):
            description, draw, share, checks = models[name]
            count = max(round(share * arguments.samples), 1)
            fired = alarms(name, draw, count, checks, refused)
            cells = [f"{np.mean(fired[check]):.0%}" if fired.get(check) else "" for check in CHECKS]
            print(f"| {description} | {count} | {' | '.join(cells)} |", flush=True)
            for check, seen in fired.items():
                pooled[check] += seen
        if models is TRUE:
            cells = [f"{sum(seen)} of {len(seen)}" for seen in pooled.values()]
            print(f"| All of them | | {' | '.join(cells)} |")
        print()
    refusals = ", ".join(f"{k}: {n}" for k, n in refused.items())
    print(f"Refused: {refusals or 'none'}. CPU time: {time.process_time():.0f} s.")


if __name__ == "__main__":
    main()
