"""White's test that a model's two kinds of information agree."""

from contextlib import suppress

import numpy as np

from likelihoodlab.arguments import Seed
from likelihoodlab.arrays import Array, finite
from likelihoodlab.effort import OverBudgetError, counting
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum, require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.sampling_distributions import normal_isf
from likelihoodlab.solvers import whiten
from likelihoodlab.uncertainty.hypotheses.outcome import FAILURES, HypothesisTest
from likelihoodlab.uncertainty.hypotheses.simulated_checks import Check, sequential_test
from likelihoodlab.uncertainty.information import covariance_factor
from likelihoodlab.uncertainty.leverage import along, directions_of, in_pieces
from likelihoodlab.uncertainty.units import require_separate_rows

# The level, the draws and the effort of the test behind a note that calls a model misspecified.
_LEVEL, _DRAWS, _BUDGET = 0.02, 199, 1.5e6


def information_matrix_test(
    fit: Fit, *, draws: int = 999, random_seed: Seed = 0, progressbar: bool = True
) -> HypothesisTest:
    """White's (1982) test that the curvature A equals the squared scores B, as in a right model.

    The statistic is n times the squared distance of A⁻¹B from the identity. Its large-sample
    distribution is far off, so the p-value comes from a parametric bootstrap. A small one means
    that Fisher errors should give way to the sandwich or a bootstrap.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    draws : int
        The most data sets to simulate. The test stops early, as `goodness_of_fit` does.
    random_seed : int or Generator
        The default is fixed, so the same call gives the same answer.
    progressbar : bool
        Whether to show progress if the work takes more than a second.

    Returns
    -------
    HypothesisTest

    References
    ----------
    White (1982), Econometrica 50, 1.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Poisson(), [0, 0, 0, 1, 14, 22, 0, 9])
    >>> ll.information_matrix_test(fit).p_value < 0.01
    True
    """
    ranked = sequential_test(_check_of(fit), draws, random_seed, progressbar)
    return ranked.as_test("Information-matrix test", ranked.statistics[0])


def _check_of(fit: Fit) -> Check:
    require_maximum(fit, "`information_matrix_test`")
    require_true_likelihood(fit, "`information_matrix_test`")
    require_separate_rows(fit, "`information_matrix_test`")
    if fit.solution.diagnosis.any():
        raise ModelError(f"The information-matrix test needs a smooth maximum. {fit.message}")
    return Check(fit, _distance, regular_only=True)


def _distance(batch: Likelihood, x: Array, _: np.random.Generator) -> Array:
    outer = batch.problem.derivatives(x, whiten(batch.problem, x).factor).outer_product
    return batch.n_units * np.sum((outer - np.eye(x.shape[1])) ** 2, axis=(1, 2))


def is_misspecified(fit: Fit) -> bool:
    """Whether the two kinds of information differ by more than chance allows."""

    def verdict() -> bool:
        with suppress(*FAILURES, OverBudgetError), counting(_BUDGET):
            return sequential_test(_check_of(fit), _DRAWS, 0, False).p_value <= _LEVEL
        return _differ_in_a_large_sample(fit)

    return fit.once("misspecified", verdict)


@np.errstate(all="ignore")
def _differ_in_a_large_sample(fit: Fit) -> bool:
    """A z test for each parameter with Bonferroni's correction, for want of simulations."""
    axes = np.eye(fit.n_parameters)[None]
    moves, [counts] = directions_of(axes, covariance_factor(fit, "observed")), fit.unit_weights
    z = []
    for some in in_pieces(fit, moves):
        [scores], [information] = along(fit, some)
        gaps = scores**2 - information
        # Squared scores are skewed, so a sample in which they are small also understates their
        # variance. It is taken to be at least that of normal scores.
        variance = np.maximum(gaps**2 @ counts, 2 * information**2 @ counts)
        z += list(finite(gaps @ counts / np.sqrt(variance)))
    return bool(np.abs(z).max() > normal_isf(_LEVEL / (2 * len(z))))
