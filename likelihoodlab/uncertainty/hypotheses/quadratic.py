"""The Wald and score tests, which take the log-likelihood to be quadratic."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelihoodlab.arguments import check_choice
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers.curvature import decompose, whiten
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.uncertainty.delta import asymptotic_spread
from likelihoodlab.uncertainty.hypotheses.null import Null
from likelihoodlab.uncertainty.hypotheses.outcome import NOT_CHI2, HypothesisTest
from likelihoodlab.uncertainty.information import default_information, expected_information


@np.errstate(all="ignore")
def wald_test(
    fit: Fit, null: Mapping[str, Any], *, covariance: str | None = None, clusters: Any = None
) -> HypothesisTest:
    """Test that some quantities have the given values, from their estimates and covariance.

    `covariance` and `clusters` are as for `interval`. The test needs a large sample and a null
    inside the parameter space, and depends on the scale of the quantities.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Poisson(), [3, 1, 2, 2])
    >>> round(ll.wald_test(fit, {"mu": 1}).statistic, 6)
    2.0
    """
    require_maximum(fit, "`wald_test`")
    held = Null(fit, null)
    if held.df < len(held.values):
        # Values that are tied to each other could be in conflict.
        held.of_the_data()
    factor, method, notes = asymptotic_spread(held.fit, covariance, clusters)
    name = f"Wald test ({method})"
    if np.isnan(factor).any():
        return HypothesisTest.asymptotic(name, np.nan, held.df, " ".join(notes))
    errors = np.linalg.norm(factor[0], axis=1)
    misses = (held.fit.values[0] - held.values) / errors
    whitened = np.linalg.lstsq(factor[0] / errors[:, None], misses, rcond=1e-7)[0]
    return HypothesisTest.asymptotic(
        name, whitened @ whitened, held.df, NOT_CHI2 * held.on_boundary
    )


@np.errstate(all="ignore")
def score_test(
    fit: Fit, null: Mapping[str, Any], *, covariance: str | None = None
) -> HypothesisTest:
    """Test that some quantities have the given values, from the slope at the restricted maximum.

    `covariance` is the information there: "expected" (the default, if the model can be simulated),
    "observed" or "opg". The test needs a large sample and a null inside the parameter space.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Poisson(), [3, 1, 2, 2])
    >>> round(ll.score_test(fit, {"mu": 1}).statistic, 6)
    4.0
    """
    require_maximum(fit, "`score_test`")
    method = covariance or (
        default_information(fit) if fit.likelihood.why_not_simulated else "expected"
    )
    check_choice("covariance", method, ["expected", "observed", "opg"])
    held, name = Null(fit, null), f"Score test ({method})"
    x, value = held.of_the_data()
    irregular = fit.problem.space.integer.any() or fit.solution.has(Fate.WALL)[0]
    if held.on_boundary or irregular or fit.has_infinite_information[0] or np.isinf(value[0]):
        note = "The score is not regular at this null. Use `lr_test`, which simulates."
        return HypothesisTest.asymptotic(name, np.nan, held.df, note)
    root, used, _, _ = whiten(fit.problem, x, outer=1.0)
    gradient, hessian, matrix = fit.problem.local(x, root)
    if method == "observed":
        # The user's scale, not the solver's, is the one on which the curvature is meant.
        slope = fit.problem.local(x, fit.problem.axes(1)).gradient
        matrix = root.mT @ (root * (slope * fit.problem.space.bend(x))[:, :, None]) - hessian
    if method == "expected":
        matrix = expected_information(
            fit.likelihood, x[0], root[0], default_information(fit) != "observed"
        )[None]
    values, vectors, real = decompose(matrix, used)
    if np.any(values[real] <= 1e-10):
        note = f"The {method} information is not positive definite at this null. Use `lr_test`."
        return HypothesisTest.asymptotic(name, np.nan, held.df, note)
    return HypothesisTest.asymptotic(
        name, np.sum((gradient[0] @ vectors[0])[real[0]] ** 2 / values[real]), held.df
    )
