"""The distribution of a statistic under a model, by simulating data and fitting them."""

from collections.abc import Callable

import numpy as np

from likelihoodlab.arguments import Seed, resolve_seed
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.running import check_draws, run_all
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.hypotheses.resolution import Rounding
from likelihoodlab.uncertainty.resampling.refits import Refitter

_ENTRIES_AT_ONCE = 2**16


def simulated_test(
    fit: Fit,
    name: str,
    measure: Callable[..., Array],
    draws: int,
    random_seed: Seed,
    progressbar: bool,
    worst: Fate = Fate.RUNAWAY,
) -> HypothesisTest:
    seen, null = seen_and_simulated(fit, measure, draws, random_seed, progressbar, worst)
    return HypothesisTest.simulated(name, float(seen), null)


@np.errstate(all="ignore")
def seen_and_simulated(
    fit: Fit,
    measure: Callable[..., Array],
    draws: int,
    random_seed: Seed,
    progressbar: bool,
    worst: Fate = Fate.RUNAWAY,
) -> tuple[Array, Array]:
    check_draws(draws, 19)
    seed = resolve_seed(random_seed)
    [seen] = measure(fit.likelihood, fit.solution.anchor, stream("residuals", seed))
    return seen, refitted(fit, measure, draws, seed, progressbar, worst)


def refitted(
    fit: Fit,
    measure: Callable[..., Array],
    draws: int,
    seed: int,
    progressbar: bool = False,
    worst: Fate = Fate.RUNAWAY,
) -> Array:
    """A measure of each data set that is simulated, rounded like the data, and fitted itself."""
    refitter, rounding = Refitter(fit), Rounding(fit.likelihood)

    def statistic(batch: Likelihood, rng: np.random.Generator) -> Array:
        batch = rounding(batch, fit.solution.anchor)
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
        rng = stream("null distribution", [seed, first])
        return statistic(likelihood.simulate(x, rng, min(size, draws - first)), rng)

    outcomes = run_all(
        work, range(0, draws, size), description="Simulating", progressbar=progressbar
    )
    return np.concatenate(list(outcomes))
