"""The distribution of a statistic under a model, by simulating data and fitting them."""

from collections.abc import Callable

import numpy as np

from likelihoodlab.arguments import Seed, check_count, resolve_seed
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.running import run_all
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.resampling.refits import Refitter

_ENTRIES_AT_ONCE = 2**16


@np.errstate(all="ignore")
def simulated_test(
    fit: Fit,
    name: str,
    measure: Callable[..., Array],
    draws: int,
    random_seed: Seed,
    progressbar: bool,
    worst: Fate = Fate.RUNAWAY,
) -> HypothesisTest:
    check_count("draws", draws, 19)
    seed = resolve_seed(random_seed)
    [seen] = measure(fit.likelihood, fit.solution.anchor, np.random.default_rng(seed))
    null = refitted(fit, measure, draws, seed, progressbar, worst)
    return HypothesisTest.simulated(name, seen, null)


def refitted(
    fit: Fit,
    measure: Callable[..., Array],
    draws: int,
    seed: int,
    progressbar: bool = False,
    worst: Fate = Fate.RUNAWAY,
) -> Array:
    """A measure of each data set that is simulated from the fit and then fitted itself."""
    refitter = Refitter(fit)

    def statistic(batch: Likelihood, rng: np.random.Generator) -> Array:
        solution = refitter.solve(batch)
        usable = solution.fate.max(axis=1) <= worst
        x = np.where(usable[:, None], solution.anchor, fit.solution.anchor)
        return np.where(usable, measure(batch, x, rng).T, np.nan).T

    return simulate_statistic(
        fit.likelihood, fit.solution.anchor[0], statistic, draws, seed, progressbar
    )


def simulate_statistic(
    likelihood: Likelihood,
    x: Array,
    statistic: Callable[[Likelihood, np.random.Generator], Array],
    draws: int,
    seed: int,
    progressbar: bool,
) -> Array:
    """The statistic of each of `draws` data sets simulated at one point."""
    width = likelihood.rows.size if likelihood.is_discrete else int(likelihood.n_obs[0])
    size = max(2, _ENTRIES_AT_ONCE // max(width, likelihood.rows.size))

    @np.errstate(all="ignore")
    def work(first: int) -> Array:
        rng = np.random.default_rng([seed, first])
        return statistic(likelihood.simulate(x, rng, min(size, draws - first)), rng)

    outcomes = run_all(
        work, range(0, draws, size), description="Simulating", progressbar=progressbar
    )
    return np.concatenate(list(outcomes))
