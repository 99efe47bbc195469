"""The distribution of a statistic under a model, by simulating data and fitting them."""

from collections.abc import Callable

import numpy as np

from likelihoodlab.arguments import Seed, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.effort import with_pilot
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.refit import nearest_maxima
from likelihoodlab.execution import check_draws, one_blas_thread
from likelihoodlab.likelihood.compiling.backends import expecting_refits
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.progress import progress
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.hypotheses.resolution import Rounding
from likelihoodlab.uncertainty.resampling.refits import FitRefitter

_ENTRIES_AT_ONCE = 2**16


def simulated_test(
    fit: Fit,
    name: str,
    measure: Callable[..., Array],
    draws: int,
    random_seed: Seed,
    progressbar: bool,
    regular_only: bool = False,
) -> HypothesisTest:
    seen, null = seen_and_simulated(fit, measure, draws, random_seed, progressbar, regular_only)
    return HypothesisTest.simulated(name, float(seen), null)


@np.errstate(all="ignore")
def seen_and_simulated(
    fit: Fit,
    measure: Callable[..., Array],
    draws: int,
    random_seed: Seed,
    progressbar: bool,
    regular_only: bool = False,
) -> tuple[Array, Array]:
    check_draws(draws, 19)
    seed = resolve_seed(random_seed)
    [seen] = measure(fit.likelihood, fit.solution.finite_x, stream("residuals", seed))
    return seen, refitted(fit, measure, draws, seed, progressbar, regular_only)


def refitted(
    fit: Fit,
    measure: Callable[..., Array],
    draws: int,
    seed: int,
    progressbar: bool = False,
    regular_only: bool = False,
) -> Array:
    """A measure of each data set that is simulated, rounded like the data, and fitted itself."""
    refitter, rounding = FitRefitter(fit), Rounding(fit.likelihood)
    # About half the refits of a fit at a limit reach it too, and proving that is slow.
    is_at_limit = fit.solution.worst[0] in (Diagnosis.BOUND, Diagnosis.RUNAWAY)
    is_single = not (len(fit.other_maxima) or fit.problem.is_unbounded)
    needs_no_diagnosis = is_at_limit and is_single and not regular_only

    def statistic(batch: Likelihood, rng: np.random.Generator) -> Array:
        batch = rounding(batch, fit.solution.finite_x)
        if needs_no_diagnosis:
            solution = nearest_maxima(batch, fit.warm_start.x[0], None)
            usable = np.isfinite(solution.value)
        else:
            solution = refitter.solve(batch)
            usable = solution.worst == Diagnosis.REGULAR if regular_only else solution.has_maximum
        x = np.where(usable[:, None], solution.finite_x, fit.solution.finite_x)
        return np.where(usable, measure(batch, x, rng).T, np.nan).T

    return simulate_statistic(
        fit.likelihood, fit.solution.finite_x[0], statistic, draws, seed, progressbar
    )


@np.errstate(all="ignore")
def simulate_statistic(
    likelihood: Likelihood,
    x: Array,
    statistic: Callable[[Likelihood, np.random.Generator], Array],
    draws: int,
    seed: int,
    progressbar: bool,
) -> Array:
    """The statistic of each of `draws` data sets simulated at one point."""
    width = likelihood.rows.size if likelihood.observed.is_discrete else int(likelihood.n_obs[0])
    parts = with_pilot(draws, max(width, likelihood.rows.size), _ENTRIES_AT_ONCE)
    found = []
    with (
        progress("Simulating", draws, progressbar) as advance,
        one_blas_thread(),
        expecting_refits(draws),
    ):
        for part in parts:
            rng = stream("null distribution", [seed, part.start])
            found.append(statistic(likelihood.predictive.simulate(x, rng, len(part)), rng))
            advance(len(part))
    return np.concatenate(found)
