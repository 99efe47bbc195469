"""The Wald and score tests, which take the log-likelihood to be quadratic."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import decompose
from likelihoodlab.errors import warn
from likelihoodlab.estimation.checks import require_maximum, require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.sampling_distributions import f_sf
from likelihoodlab.solvers import Diagnosis, whiten
from likelihoodlab.uncertainty.degrees_of_freedom import f_test_of, is_of_fixed_effects
from likelihoodlab.uncertainty.delta_method import asymptotic_covariance
from likelihoodlab.uncertainty.hypotheses.null import Null
from likelihoodlab.uncertainty.hypotheses.outcome import NOT_CHI2, HypothesisTest
from likelihoodlab.uncertainty.information import default_information, expected_information

# SciPy's F distribution needs a finite number of degrees of freedom.
_AS_INFINITE = 1e9


@np.errstate(all="ignore")
def wald_test(
    fit: Fit, null: Mapping[str, Any], *, covariance: str | None = None, clusters: Any = None
) -> HypothesisTest:
    """Test that some quantities have the given values, from their estimates and covariance.

    The test needs a large sample and a null inside the parameter space, and depends on the scale
    of the quantities. With the cluster jackknife it uses Hotelling's distribution, which is the
    t test for one value. By default, fits with weights and the fixed effects of REML get an F test
    with Satterthwaite's degrees of freedom, or Kenward and Roger's where `standard_error` has
    their adjustment.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    null : dict
        The value of each quantity under the null, such as `{"mu": 0}`.
    covariance, clusters : optional
        The `method` and `clusters` of `standard_error`.

    Returns
    -------
    HypothesisTest

    References
    ----------
    Wald (1943), Transactions of the American Mathematical Society 54, 426.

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
    found = asymptotic_covariance(held.fit, covariance, clusters)
    name, [factor] = f"Wald test ({found.method})", found.factor
    if np.isnan(factor).any():
        return HypothesisTest.asymptotic(name, np.nan, held.df, " ".join(found.notes))
    errors = np.linalg.norm(factor, axis=1)
    misses = (held.fit.values[0] - held.values) / errors
    whitened = np.linalg.lstsq(factor / errors[:, None], misses, rcond=tol.RANK)[0]
    statistic, note = float(whitened @ whitened), NOT_CHI2 * held.on_boundary
    is_default = covariance is None and clusters is None
    if found.freedom is not None:
        # Hotelling's distribution allows for a covariance that rests on few clusters.
        method, freedom = "hotelling", found.freedom[0] - held.df + 1
        if freedom < 1:
            note = (
                f"{held.df} values cannot be tested together with {found.freedom[0] + 1} clusters."
            )
            return HypothesisTest.asymptotic(name, np.nan, held.df, note)
        ratio = statistic * freedom / (held.df * found.freedom[0])
    elif is_default and (fit.is_weighted or is_of_fixed_effects(held.fit).all()):
        contrasts = np.linalg.svd(factor, full_matrices=False)[0][:, : held.df].T
        method, scale, freedom = f_test_of(fit, contrasts @ np.asarray(found.slopes)[0])
        statistic *= scale
        ratio = statistic / held.df
    else:
        return HypothesisTest.asymptotic(name, statistic, held.df, note).signed(held.sign)
    p_value = float(f_sf(ratio, held.df, min(freedom, _AS_INFINITE)))
    warn([note] if note else [])
    denominator = float(freedom) if method != "hotelling" else None
    test = HypothesisTest(
        name, statistic, p_value, held.df, method, note=note, denominator_df=denominator
    )
    return test.signed(held.sign)


@np.errstate(all="ignore")
def score_test(
    fit: Fit, null: Mapping[str, Any], *, covariance: str | None = None
) -> HypothesisTest:
    """Test that some quantities have the given values, from the slope at the restricted maximum.

    `covariance` is the information there: "expected" (the default, if the model can be simulated),
    "observed" or "opg". The test needs a large sample and a null inside the parameter space.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    null : dict
        The value of each quantity under the null, such as `{"mu": 0}`.
    covariance : {"expected", "observed", "opg"}, optional

    Returns
    -------
    HypothesisTest

    References
    ----------
    Rao (1948), Proceedings of the Cambridge Philosophical Society 44, 50.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Poisson(), [3, 1, 2, 2])
    >>> round(ll.score_test(fit, {"mu": 1}).statistic, 6)
    4.0
    """
    require_maximum(fit, "`score_test`")
    require_true_likelihood(fit, "`score_test`")
    method = covariance or (
        default_information(fit) if fit.likelihood.predictive.why_not_simulated else "expected"
    )
    check_choice("covariance", method, ["expected", "observed", "opg"])
    held, name = Null(fit, null), f"Score test ({method})"
    restricted = held.of_the_data()
    x = restricted.x[None]
    irregular = fit.problem.space.integer.any() or fit.solution.has(Diagnosis.CONSTRAINT)[0]
    is_lost = np.isinf(restricted.value) or not restricted.is_reached
    if held.on_boundary or irregular or fit.has_infinite_information[0] or is_lost:
        note = "The score is not regular at this null. Use `lr_test`, which simulates."
        return HypothesisTest.asymptotic(name, np.nan, held.df, note)
    basis, used, _, _ = whiten(fit.problem, x, outer=1.0)
    gradient, hessian, matrix = fit.problem.derivatives(x, basis)
    if method == "observed":
        # The user's scale, not the solver's, is the one on which the curvature is meant.
        slope = fit.problem.derivatives(x, fit.problem.axes(1)).gradient
        matrix = basis.mT @ (basis * (slope * fit.problem.space.curvature(x))[:, :, None]) - hessian
    if method == "expected":
        matrix = expected_information(
            fit.likelihood, x[0], basis[0], default_information(fit) != "observed"
        )[None]
    values, vectors, real = decompose(matrix, used)
    if np.any(values[real] <= tol.ILL_CONDITIONED):
        note = f"The {method} information is not positive definite at this null. Use `lr_test`."
        return HypothesisTest.asymptotic(name, np.nan, held.df, note)
    return HypothesisTest.asymptotic(
        name, np.sum((gradient[0] @ vectors[0])[real[0]] ** 2 / values[real]), held.df
    ).signed(held.sign)
