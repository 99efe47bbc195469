"""`goodness_of_fit`: whether the data could have come from the fitted model."""

from functools import partial

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, check_choice
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum, require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.hypotheses.resolution import Rounding
from likelihoodlab.uncertainty.hypotheses.simulated_checks import Check, Measure, sequential_test
from likelihoodlab.uncertainty.hypotheses.smooth import SmoothTest, rows_are_alike
from likelihoodlab.uncertainty.residuals import uniform_residuals

_NAMES = {
    "ad": "Anderson-Darling test",
    "ks": "Kolmogorov-Smirnov test",
    "cvm": "Cramer-von Mises test",
    "chi2": "Pearson's chi-squared test",
    "smooth": "Smooth test of the residuals",
}
_LEAST_EXPECTED = 5
_MOST_BINS = 40
_ALL_CERTAIN = (
    "The fit makes every outcome certain, so it can only give these same data, and they hold no "
    "evidence for or against the model."
)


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
    parameters having been estimated. If the data lie on a grid, as rounded ones do, so do the
    simulations. The model needs a CDF.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    statistic : {"ad", "ks", "cvm", "chi2", "smooth"}, optional
        Anderson-Darling, Kolmogorov-Smirnov or Cramér-von Mises on the quantile residuals, or
        Pearson's χ² on bins that expect five or more. "smooth" looks for a wrong dispersion or
        shape, and for a wrong mean along the fitted values and each covariate. Its statistic is the
        clearest departure in standard deviations, which the note names. The default is "smooth" for
        a regression, "chi2" for other counts and binned data, and otherwise "ad".
    draws : int
        The most data sets to simulate. The test stops once 2% of this number, and at least ten, are
        as extreme as the data. More draws therefore make any p-value more precise.
    random_seed : int or Generator
        The default is fixed, so the same call gives the same answer.
    progressbar : bool
        Whether to show progress if the work takes more than a second.

    Returns
    -------
    HypothesisTest

    References
    ----------
    D'Agostino and Stephens (1986), Goodness-of-Fit Techniques.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [9.0, 9.5, 10.0, 10.2, 10.5, 11.0])
    >>> ll.goodness_of_fit(fit).p_value < 0.01
    True
    """
    require_maximum(fit, "`goodness_of_fit`")
    require_true_likelihood(fit, "`goodness_of_fit`")
    likelihood = fit.likelihood
    binned = likelihood.observed.is_binned
    statistic = statistic or ("smooth" if not rows_are_alike(fit) else "chi2" if binned else "ad")
    check_choice("statistic", statistic, _NAMES)
    if likelihood.objective.is_bounded and fit.solution.value[0] > -tol.NEGLIGIBLE:
        return HypothesisTest(_NAMES[statistic], 0.0, 1.0, None, "exact", note=_ALL_CERTAIN)
    if statistic == "smooth":
        smooth = SmoothTest(fit)
        check = Check(fit, smooth.components)
        ranked = sequential_test(check, draws, random_seed, progressbar, smooth.extremeness)
        departure, subject = smooth.clearest(ranked.statistics)
        return ranked.as_test(
            _NAMES[statistic], departure, f"The clearest departure is in {subject}."
        )
    measure: Measure = partial(_from_residuals, statistic, Rounding(likelihood))
    if statistic == "chi2":
        if not binned:
            raise ModelError('`statistic="chi2"` is for counts and binned data. Use "ad".')
        edges = np.unique(
            [end[0, likelihood.observed.weights[0] > 0] for end in likelihood.observed.brackets()]
        )
        if likelihood.observed.is_discrete:
            # Counts that were never seen are bins too.
            edges = np.union1d(edges, np.linspace(edges[0], edges[-1], 10 * _MOST_BINS).round())
        measure = partial(_pearson, _bins(fit, edges[np.isfinite(edges)]))
    ranked = sequential_test(Check(fit, measure), draws, random_seed, progressbar)
    return ranked.as_test(_NAMES[statistic], ranked.statistics[0])


def _from_residuals(
    statistic: str, rounding: Rounding, batch: Likelihood, x: Array, rng: np.random.Generator
) -> Array:
    u = np.sort(uniform_residuals(rounding.off_the_edges(batch, x), x, rng), axis=1)
    n = u.shape[1]
    middle = (np.arange(n) + 0.5) / n
    if statistic == "ks":
        return np.abs(u - middle).max(axis=1) + 0.5 / n
    if statistic == "cvm":
        return np.sum((u - middle) ** 2, axis=1) + 1 / (12 * n)
    return -n - 2 * (np.log(u) + np.log1p(-u[:, ::-1])) @ middle


def _expected_below(batch: Likelihood, x: Array, edges: Array) -> Array:
    weights, cdf = batch.observed.weights, batch.predictive.cdf_at(x)
    below = [np.vecdot(cdf(np.full((1, weights.shape[1]), edge)), weights) for edge in edges]
    return np.stack(below, axis=1)


def _bins(fit: Fit, edges: Array) -> Array:
    """Inner edges such that each bin expects enough observations."""
    edges = edges[np.unique(np.linspace(0, len(edges) - 1, 10 * _MOST_BINS).astype(int))]
    below = _expected_below(fit.likelihood, fit.solution.finite_x, edges)[0]
    total = fit.likelihood.observed.weights.sum()
    # A simulated p-value holds for sparse bins too, so those serve when there are too few others.
    for least in (max(_LEAST_EXPECTED, total / _MOST_BINS * (len(edges) > _MOST_BINS)), 0.5):
        kept, last = [], 0.0
        for edge, count in zip(edges, below, strict=True):
            if min(count - last, total - count) >= least:
                kept.append(edge)
                last = count
        if len(kept) > (fit.n_parameters if fit.likelihood.observed.rows_are_alike else 1):
            return np.array(kept)
    raise ModelError(
        f"The data fill too few bins ({len(kept) + 1}), which leaves nothing to test. "
        'For a regression, use `statistic="smooth"`.'
    )


def _pearson(edges: Array, batch: Likelihood, x: Array, _: np.random.Generator) -> Array:
    weights, upper = batch.observed.weights, batch.observed.brackets()[1]
    seen = np.stack([np.vecdot(weights, upper <= edge) for edge in edges], axis=1)
    total = weights[0].sum()
    counts, expected = (
        np.diff(c, axis=1, prepend=0, append=total)
        for c in (seen, _expected_below(batch, x, edges))
    )
    return np.sum(np.where(counts == expected, 0, (counts - expected) ** 2 / expected), axis=1)
