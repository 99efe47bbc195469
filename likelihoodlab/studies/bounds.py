"""The Cramér-Rao bound."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.streams import stream
from likelihoodlab.studies.designs import designs_of
from likelihoodlab.uncertainty.information import covariance_factor

# The mean score of one row, in standard deviations, that quadrature cannot explain.
_MEAN_SCORE = 1e-2
_FAR_TAIL = 1e-9


def cramer_rao(
    model: Any,
    /,
    *,
    n: int | None = None,
    true_values: Mapping[str, Any] | None = None,
    **functions: Callable[..., Any],
) -> xr.Dataset:
    """The least variance that an unbiased estimator of each parameter can have.

    `model`, `n` and `true_values` are as for `monte_carlo`. For a fully given model object, every
    parameter counts as unknown. Named functions of the parameters, as for `derive`, get bounds
    too. A model that is not regular is refused: one with a whole-number parameter, a support that
    moves with a parameter, or a true value on a boundary.

    Parameters
    ----------
    model : model object, Fit or pm.Model
    n : int, optional
        The sample size.
    true_values : dict, optional
    **functions : callable

    Returns
    -------
    xarray.Dataset
        The bound on each variance.

    References
    ----------
    Lehmann and Casella (1998), Theory of Point Estimation, chapter 2.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> bound = ll.cramer_rao(ll.Exponential(lam=2), n=100, mean=lambda lam: 1 / lam)
    >>> round(float(bound["lam"]), 6), round(float(bound["mean"]), 6)
    (0.04, 0.0025)
    """
    if n is not None and np.ndim(n):
        raise ModelError("`n` must be one sample size. The bound falls as 1 / n.")
    [design] = designs_of(model, n, true_values)
    truth = design.at_truth.adding(functions)
    if reason := why_not_regular(truth):
        raise ModelError(
            f"The Cramer-Rao bound does not hold, because {reason}. Use `monte_carlo`."
        )
    return truth.layout.dataset(variance_bounds(truth), method="cramer_rao", n=design.n)


def variance_bounds(truth: Fit) -> Array:
    factor = covariance_factor(truth, "expected")
    slopes = truth.quantities.slopes(truth.solution.finite_x, np.linalg.norm(factor, axis=2))
    return np.sum((slopes @ factor) ** 2, axis=2)


@np.errstate(all="ignore")
def why_not_regular(truth: Fit) -> str | None:
    likelihood, x = truth.likelihood, truth.solution.finite_x
    if likelihood.parameters.space.integer.any():
        return "a parameter takes whole numbers only"
    if (
        not np.isfinite(truth.solution.x).all()
        or not Diagnosis.is_asymptotically_normal(truth.diagnoses).all()
    ):
        return "the true value is on a boundary or is not identified"
    factor = covariance_factor(truth, "expected")
    if (rule := likelihood.predictive.quadrature(x[0])) is None:
        scores = _scores(likelihood.predictive.simulate(x[0], stream("regularity"), 400), x, factor)
        mean = scores.mean(axis=0)
        variance = scores.var(axis=0)
        allowed = 0.3
    else:
        batches = list(rule)
        found = [batch.problem.derivatives(*_spread(batch, x, factor)) for batch in batches]
        if not likelihood.observed.is_discrete and _share_from_far_ends(batches, x, factor) > 0.25:
            return "the information is infinite, at an edge of the support that a parameter moves"
        mean = np.concatenate([finite(one.gradient) for one in found]).sum(axis=0)
        variance = np.diag(sum(finite(one.outer_product).sum(axis=0) for one in found))
        allowed = _MEAN_SCORE * np.sqrt(likelihood.n_obs[0])
    # The bound rests on the score having mean zero, which a moving edge spoils.
    if np.any(np.abs(mean) > allowed):
        return "the support of the data depends on a parameter"
    if np.any(variance < 0.5):
        return "the information is singular: a parameter moves only the support, or nothing"
    return None


def _share_from_far_ends(rule: list[Likelihood], x: Array, factor: Array) -> float:
    """The largest share of any information that the last billionth of the mass holds."""
    least = _FAR_TAIL * max(batch.weights.max() for batch in rule)
    ends = [replace(batch, weights=batch.weights * (batch.weights < least)) for batch in rule]
    outer = sum(
        finite(end.problem.derivatives(*_spread(end, x, factor)).outer_product).sum(axis=0)
        for end in ends
    )
    return float(np.linalg.eigvalsh(outer)[-1])


def _spread(batch: Likelihood, x: Array, factor: Array) -> tuple[Array, Array]:
    return np.repeat(x, len(batch), axis=0), np.repeat(factor, len(batch), axis=0)


def _scores(batch: Likelihood, x: Array, factor: Array) -> Array:
    return finite(batch.problem.derivatives(*_spread(batch, x, factor)).gradient)
