"""Whether a model fits: residuals, goodness-of-fit tests and the information-matrix test."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import ndtri

from likelihoodlab.arguments import Seed, check_choice, check_count, resolve_seed
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers.curvature import whiten
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest, simulate_statistic
from likelihoodlab.uncertainty.resampling.refits import Refitter
from likelihoodlab.uncertainty.resampling.schemes import repeated
from likelihoodlab.uncertainty.rows import require_separate_rows

_NAMES = {
    "ad": "Anderson-Darling test",
    "ks": "Kolmogorov-Smirnov test",
    "cvm": "Cramér-von Mises test",
    "chi2": "Pearson's χ² test",
}
_LEAST_EXPECTED = 5
_MOST_BINS = 40


@np.errstate(all="ignore")
def uniform_residuals(batch: Likelihood, x: Array, rng: np.random.Generator) -> Array:
    """The CDF at each observation, over (data set, observation), with a table expanded.

    A count or a censored value stands for an interval, and gets a random place within it.
    """
    index = repeated(batch.entry_weights)
    low, high = (np.take_along_axis(batch.cdf(x, end), index, axis=1) for end in batch.brackets())
    return np.clip(low + (high - low) * rng.random(low.shape), 1e-300, 1 - 1e-16)


def residuals(fit: Fit, *, random_seed: Seed = 0) -> xr.Dataset:
    """Randomised quantile residuals (Dunn and Smyth 1996), standard normal if the model is right.

    They need a CDF. Only counts and censored values use the random numbers. A frequency table gets
    one residual for each observation.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(), [4.0, 6.0])
    >>> ll.residuals(fit)["y"].values.round(6).tolist()
    [-1.0, 1.0]
    """
    require_maximum(fit, "`residuals`")
    likelihood = fit.likelihood
    rng = np.random.default_rng(resolve_seed(random_seed))
    values = ndtri(uniform_residuals(likelihood, fit.solution.anchor, rng))
    if likelihood.entry_weights.max() > 1:
        return fit.layout.labelling({"y": values}, {})
    arrays, first = {}, 0
    for name in [one.name for one in likelihood.reading.observed] or ["y"]:
        arrays[name] = likelihood.observations()[name].astype(float)
        seen = ~np.isnan(arrays[name])
        arrays[name][seen] = values[0, first : (first := first + seen.sum())]
    return fit.layout.labelling(arrays, likelihood.reading.dims)


def goodness_of_fit(
    fit: Fit,
    *,
    statistic: str | None = None,
    draws: int = 999,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> HypothesisTest:
    """Test whether the data could have come from the fitted model.

    The p-value comes from simulating the model and fitting it again, so it allows for the
    parameters having been estimated. The model needs a CDF.

    Parameters
    ----------
    statistic : {"ad", "ks", "cvm", "chi2"}, optional
        Anderson-Darling, Kolmogorov-Smirnov or Cramér-von Mises on the quantile residuals, or
        Pearson's χ² on bins that expect five or more. The default is "chi2" for counts and binned
        data, and otherwise "ad".

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [9.0, 9.5, 10.0, 10.2, 10.5, 11.0])
    >>> ll.goodness_of_fit(fit).p_value < 0.01
    True
    """
    require_maximum(fit, "`goodness_of_fit`")
    likelihood = fit.likelihood
    lower, upper = (end[0, likelihood.entry_weights[0] > 0] for end in likelihood.brackets())
    edges = np.unique(np.concatenate([lower, upper]))
    wide = np.nextafter(lower, np.inf) < upper
    binned = wide.all() and np.all(
        np.searchsorted(edges, upper) - np.searchsorted(edges, lower) == 1
    )
    statistic = statistic or ("chi2" if binned else "ad")
    check_choice("statistic", statistic, _NAMES)
    measure: Callable[..., Array] = partial(_from_residuals, statistic)
    if statistic == "chi2":
        if not binned:
            raise ModelError('`statistic="chi2"` is for counts and binned data. Use "ad".')
        measure = partial(_pearson, _bins(fit, edges[np.isfinite(edges)]))
    return _simulated(fit, _NAMES[statistic], measure, draws, random_seed, progressbar)


def _from_residuals(statistic: str, batch: Likelihood, x: Array, rng: np.random.Generator) -> Array:
    u = np.sort(uniform_residuals(batch, x, rng), axis=1)
    n = u.shape[1]
    middle = (np.arange(n) + 0.5) / n
    if statistic == "ks":
        return np.abs(u - middle).max(axis=1) + 0.5 / n
    if statistic == "cvm":
        return np.sum((u - middle) ** 2, axis=1) + 1 / (12 * n)
    return -n - 2 * (np.log(u) + np.log1p(-u[:, ::-1])) @ middle


def _expected_below(batch: Likelihood, x: Array, edges: Array) -> Array:
    weights = batch.entry_weights
    below = [
        np.vecdot(batch.cdf(x, np.full((1, weights.shape[1]), edge)), weights) for edge in edges
    ]
    return np.stack(below, axis=1)


def _bins(fit: Fit, edges: Array) -> Array:
    """Inner edges such that each bin expects enough observations."""
    edges = edges[np.unique(np.linspace(0, len(edges) - 1, 10 * _MOST_BINS).astype(int))]
    below = _expected_below(fit.likelihood, fit.solution.anchor, edges)[0]
    total = fit.likelihood.entry_weights.sum()
    # A simulated p-value holds for sparse bins too, so those serve when there are too few others.
    for least in (max(_LEAST_EXPECTED, total / _MOST_BINS * (len(edges) > _MOST_BINS)), 0.5):
        kept, last = [], 0.0
        for edge, count in zip(edges, below, strict=True):
            if min(count - last, total - count) >= least:
                kept.append(edge)
                last = count
        if len(kept) > fit.n_parameters * fit.likelihood.rows_are_alike:
            return np.array(kept)
    raise ModelError(
        f"The data fill only {len(kept) + 1} bins, which leaves nothing to test after the fit. "
        'For a regression, use `statistic="ad"`.'
    )


def _pearson(edges: Array, batch: Likelihood, x: Array, _: np.random.Generator) -> Array:
    weights, upper = batch.entry_weights, batch.brackets()[1]
    seen = np.stack([np.vecdot(weights, upper <= edge) for edge in edges], axis=1)
    total = weights[0].sum()
    counts, expected = (
        np.diff(c, axis=1, prepend=0, append=total)
        for c in (seen, _expected_below(batch, x, edges))
    )
    return np.sum(np.where(counts == expected, 0, (counts - expected) ** 2 / expected), axis=1)


def information_matrix_test(
    fit: Fit, *, draws: int = 999, random_seed: Seed = 0, progressbar: bool = True
) -> HypothesisTest:
    """White's (1982) test that the curvature A equals the squared scores B, as in a right model.

    The statistic is n times the squared distance of A⁻¹B from the identity. Its large-sample
    distribution is far off, so the p-value comes from a parametric bootstrap. A small one means
    that Fisher errors should give way to the sandwich or a bootstrap.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Poisson(), [0, 0, 0, 1, 14, 22, 0, 9])
    >>> ll.information_matrix_test(fit).p_value < 0.01
    True
    """
    require_maximum(fit, "`information_matrix_test`")
    require_separate_rows(fit, "`information_matrix_test`")
    if fit.solution.fate.any():
        raise ModelError(f"The information-matrix test needs a smooth maximum. {fit.message}")

    def distance(batch: Likelihood, x: Array, _: np.random.Generator) -> Array:
        outer = batch.problem.local(x, whiten(batch.problem, x).root).outer
        return batch.n_obs * np.sum((outer - np.eye(x.shape[1])) ** 2, axis=(1, 2))

    name = "Information-matrix test"
    return _simulated(fit, name, distance, draws, random_seed, progressbar, worst=Fate.REGULAR)


@np.errstate(all="ignore")
def _simulated(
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
