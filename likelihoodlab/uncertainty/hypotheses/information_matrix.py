"""White's test that a model's two kinds of information agree."""

import numpy as np

from likelihoodlab.arguments import Seed
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum, require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import whiten
from likelihoodlab.uncertainty.hypotheses.null_distribution import simulated_test
from likelihoodlab.uncertainty.hypotheses.outcome import HypothesisTest
from likelihoodlab.uncertainty.units import require_separate_rows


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
        The number of simulated data sets.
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
    require_maximum(fit, "`information_matrix_test`")
    require_true_likelihood(fit, "`information_matrix_test`")
    require_separate_rows(fit, "`information_matrix_test`")
    if fit.solution.diagnosis.any():
        raise ModelError(f"The information-matrix test needs a smooth maximum. {fit.message}")

    def distance(batch: Likelihood, x: Array, _: np.random.Generator) -> Array:
        outer = batch.problem.derivatives(x, whiten(batch.problem, x).factor).outer_product
        return batch.n_units * np.sum((outer - np.eye(x.shape[1])) ** 2, axis=(1, 2))

    name = "Information-matrix test"
    return simulated_test(fit, name, distance, draws, random_seed, progressbar, regular_only=True)
