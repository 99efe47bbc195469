"""Checks of a fit against data sets that are simulated from it, and then fitted in the same way."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.errors import warn
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.refit import nearest_maxima
from likelihoodlab.execution import check_draws, one_blas_thread
from likelihoodlab.likelihood.compiling.backends import expecting_refits
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.progress import progress
from likelihoodlab.solvers import Care, Diagnosis
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.hypotheses.resolution import Rounding
from likelihoodlab.uncertainty.resampling.refits import FitRefitter

_ENTRIES_AT_ONCE = 2**16
# A test stops once this share of its draws, and at least this many, are as extreme as the data.
_STOPPING_SHARE, _LEAST_EXCEEDANCES = 0.02, 10
# A test warns if more than this share of its draws gave no statistic.
_MOST_FAILED = 0.05

# From a batch of data sets and their estimates to the statistics of each.
Measure = Callable[[Likelihood, Array, np.random.Generator], Array]
# If every simulation is as extreme as the data, it takes this many times as many.
_PATIENCE = 5


class Check(NamedTuple):
    """A statistic, and the simulations to which it is referred."""

    fit: Fit
    measure: Measure
    # Whether a simulated data set counts only if its maximum is an ordinary one, as the data's is.
    regular_only: bool = False

    @np.errstate(all="ignore")
    def seen(self, seed: int) -> Array:
        fit = self.fit
        return self.measure(fit.likelihood, fit.solution.finite_x, stream("residuals", seed))

    def simulated(self, draws: int, seed: int, first: int) -> Iterator[Array]:
        """The statistics in rounds, which start with so many draws and double. A failure is NaN."""
        fit, likelihood, x = self.fit, self.fit.likelihood, self.fit.solution.finite_x
        refitter, rounding = FitRefitter(fit), Rounding(likelihood)
        is_single = not (len(fit.other_maxima) or fit.problem.is_unbounded)
        needs_no_diagnosis = fit.warm_start.is_smooth and is_single and not self.regular_only

        def statistics(count: int, rng: np.random.Generator) -> Array:
            batch = rounding(likelihood.predictive.simulate(x[0], rng, count), x)
            if needs_no_diagnosis:
                solution = nearest_maxima(batch, fit.warm_start, care=Care.ROUGH)
                usable = np.isfinite(solution.value)
            else:
                solution = refitter.solve(batch)
                is_regular = solution.worst == Diagnosis.REGULAR
                usable = is_regular if self.regular_only else solution.has_maximum
            found = self.measure(batch, np.where(usable[:, None], solution.finite_x, x), rng)
            return np.where(usable, found.T, np.nan).T

        n_rows = max(likelihood.rows.size, likelihood.objective.unit_sizes.sum())
        width = n_rows if likelihood.observed.is_discrete else max(likelihood.n_obs[0], n_rows)
        most, done = max(int(_ENTRIES_AT_ONCE // width), 1), 0
        while count := min(max(first, done), most, draws - done):
            expected = min(2 * max(first, done), draws)
            with np.errstate(all="ignore"), one_blas_thread(), expecting_refits(expected):
                found = statistics(count, stream("null distribution", [seed, done]))
            done += count
            yield found


class Ranked(NamedTuple):
    """The statistics of the data, which come first, and of the simulations that a test used."""

    statistics: Array
    p_value: float
    n_usable: int
    has_stopped: bool

    def as_test(self, name: str, statistic: float, finding: str = "") -> HypothesisTest:
        p_value, count = self.p_value, self.n_usable
        notes = [finding, f"The p-value comes from {count} data sets simulated from the fit."]
        if failed := len(self.statistics) - 1 - count:
            notes.append(f"Another {failed} gave no statistic, and were left out.")
        if failed > _MOST_FAILED * (count + failed) and not self.has_stopped:
            warn(notes[1:])
        error = float(np.sqrt(p_value * (1 - p_value) / max(count, 1)))
        note = " ".join(filter(None, notes))
        return HypothesisTest(name, float(statistic), p_value, None, "bootstrap", error, note)


def sequential_test(
    check: Check,
    draws: int,
    random_seed: Seed,
    progressbar: bool,
    extremeness: Callable[[Array], Array] = np.asarray,
) -> Ranked:
    """Besag and Clifford's sequential Monte Carlo test, which stops once the p-value is large.

    If the h-th simulation that is as extreme as the data is the l-th in all, the p-value is h / l.
    While every one is as extreme it goes on for longer, so that a p-value of 1 is rare.
    `extremeness` makes one number of each data set's statistics, and must treat all sets alike.
    """
    check_draws(draws, 19)
    seed = resolve_seed(random_seed)
    enough = max(round(_STOPPING_SHARE * draws), _LEAST_EXCEEDANCES)
    pooled = check.seen(seed)
    with progress("Simulating", draws, progressbar) as advance:
        for found in check.simulated(draws, seed, 2 * enough):
            advance(len(found))
            pooled = np.concatenate([pooled, found])
            seen, null = np.split(extremeness(pooled), [1])
            usable = np.cumsum(~np.isnan(null))
            slack = tol.SAME_HEIGHT * (1 + min(abs(seen[0]), tol.LARGE))
            beyond = np.flatnonzero(null >= seen - slack)
            within = np.flatnonzero(null < seen - slack)
            ends = [*within[:1], *beyond[_PATIENCE * enough - 1 :][:1]]
            if len(beyond) >= enough and ends:
                last = max(beyond[enough - 1], min(ends))
                share = float(np.sum(beyond <= last) / usable[last])
                return Ranked(pooled[: last + 2], share, usable[last], True)
    return Ranked(pooled, (len(beyond) + 1) / int(usable[-1] + 1), usable[-1], False)


@np.errstate(all="ignore")
def global_envelope(pooled: Array, ci_prob: float) -> Array:
    """Limits that hold all the statistics of a data set at once, with this probability.

    It is the envelope of the studentised maximum absolute deviation (Myllymäki and others). The
    data are the first of `pooled`, and treating them as one more simulation keeps the level exact.
    """
    pooled = np.concatenate([pooled[:1], pooled[1:][np.isfinite(pooled[1:]).all(axis=1)]])
    centre, spread = pooled.mean(axis=0), pooled.std(axis=0)
    distances = np.sort(np.nan_to_num(np.abs(pooled - centre) / spread).max(axis=1)[1:])
    outside = int((1 - ci_prob) * len(pooled) + tol.AS_TYPED)
    reach = distances[-max(outside, 1)] if len(distances) else np.nan
    return centre + np.outer([-reach, reach], spread)
