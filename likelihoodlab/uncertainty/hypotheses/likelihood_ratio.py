"""The likelihood-ratio test."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, check_choice, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.label_switching import Labelling
from likelihoodlab.estimation.refit import highest_maxima
from likelihoodlab.execution import check_draws
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Diagnosis, Solution
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.hypotheses.null import Null
from likelihoodlab.uncertainty.hypotheses.null_distribution import simulate_statistic
from likelihoodlab.uncertainty.hypotheses.outcome import NOT_CHI2, HypothesisTest
from likelihoodlab.uncertainty.same_data import require_same_data

_PILOT_DRAWS = 40
# A fit has run to a boundary if a bounded coordinate moved this far, in this share of the pilot.
_TO_BOUNDARY, _PILOT_SHARE = 9.0, 0.1


@np.errstate(all="ignore")
def lr_test(
    fit: Fit,
    null: Fit | Mapping[str, Any],
    *,
    method: str | None = None,
    draws: int = 999,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> HypothesisTest:
    """The likelihood-ratio test of given values, or of two nested fits in either order.

    The p-value is "asymptotic", from χ², or from a parametric "bootstrap" under the null. The
    default is the bootstrap where χ² does not hold: for a null on a boundary, for the number of
    mixture components, and for any irregular fit. That two fits are nested is up to the caller.
    Fits to different data are refused.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    null : dict or Fit
        The value of each quantity under the null, or a second fit.
    method : {"asymptotic", "bootstrap"}, optional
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
    Wilks (1938), Annals of Mathematical Statistics 9, 60.
    McLachlan (1987), Applied Statistics 36, 318, for the bootstrap.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(sigma=1), [0.5, 1.5, 1.0, 1.0])
    >>> round(ll.lr_test(fit, {"mu": 0}).p_value, 4)
    0.0455
    """
    require_maximum(fit, "`lr_test`")
    check_choice("method", method or "asymptotic", ["asymptotic", "bootstrap"])
    check_draws(draws, 19)
    seed = resolve_seed(random_seed)
    nested = _two_fits(fit, null) if isinstance(null, Fit) else _given_values(fit, null)

    name = "Likelihood-ratio test"
    statistic = 2 * (nested.larger.log_likelihood - nested.value)
    if statistic < -tol.BETTER:
        raise ModelError(
            "The null fits better than the larger model. Either they are not nested, so use "
            "`compare`, or the larger fit missed its maximum, so give it `initvals` near the null."
        )
    statistic = max(statistic, 0.0)
    if np.isinf(statistic):
        return HypothesisTest.asymptotic(name, statistic, nested.df)
    if method != "bootstrap":
        may_simulate = method is None and not nested.null.predictive.why_not_simulated
        irregular = nested.is_irregular or (may_simulate and nested.runs_to_boundary(seed))
        if not (irregular and may_simulate):
            return HypothesisTest.asymptotic(name, statistic, nested.df, NOT_CHI2 * irregular)

    found = simulate_statistic(nested.null, nested.x, nested.deviance, draws, seed, progressbar)
    # The data get the same effort as each simulation, so that a wider search is no advantage.
    seen = 2 * (nested.refit_larger(nested.larger.likelihood).value[0] - nested.value)
    seen = float(np.clip(seen, 0, statistic))
    return HypothesisTest.simulated(name, statistic, found, nested.df, seen)


class _Nested(NamedTuple):
    """A null within a larger model."""

    larger: Fit
    refit_larger: Callable[[Likelihood], Solution]
    df: int
    # The likelihood that simulates the null, with the null's maximum and its value.
    null: Likelihood
    x: Array
    value: float
    # The null's highest value for each of a batch of data sets.
    refit_null: Callable[[Likelihood], Array]
    # Whether χ² is known to fail, before anything is simulated.
    is_irregular: bool

    def _under_larger(self, batch: Likelihood) -> Solution:
        own = self.larger.likelihood
        batch = batch if self.null is own else own.observed.observing(batch)
        return self.refit_larger(replace(batch, is_unbounded=own.is_unbounded))

    def deviance(self, batch: Likelihood, _: np.random.Generator) -> Array:
        deviance = 2 * (self._under_larger(batch).value - self.refit_null(batch))
        return np.where(np.isfinite(deviance), np.maximum(deviance, 0), np.nan)

    def runs_to_boundary(self, seed: int) -> bool:
        """A smaller model may lie on a boundary of the larger. Then half its samples go there."""
        if self.null is self.larger.likelihood:
            return False
        pilot = self.null.predictive.simulate(self.x, stream("pilot", seed), _PILOT_DRAWS)
        moved = np.abs(self._under_larger(pilot).finite_x - self.larger.warm_start.x)
        return bool(
            np.mean((moved > _TO_BOUNDARY) @ self.larger.problem.space.bounded) > _PILOT_SHARE
        )


def _two_fits(first: Fit, second: Fit) -> _Nested:
    require_maximum(second, "`lr_test`")
    require_same_data([first, second], "`lr_test`")
    small, large = sorted([first, second], key=lambda fit: fit.n_parameters)
    if small.n_parameters == large.n_parameters:
        raise ModelError("Fits with equally many parameters are not nested. Use `compare`.")
    refit_small = _highest_of(small)
    return _Nested(
        large,
        _highest_of(large),
        df=large.n_parameters - small.n_parameters,
        null=small.likelihood,
        x=small.solution.finite_x[0],
        value=small.log_likelihood,
        refit_null=lambda batch: refit_small(batch).value,
        is_irregular=_is_irregular(large) or _has_components(large),
    )


def _given_values(fit: Fit, values: Mapping[str, Any]) -> _Nested:
    held, effects = Null(fit, values), fit.likelihood.objective.effects
    if effects is not None and held.fit.quantities.depends_on(fit.typical_x)[:, effects].any():
        raise ModelError(
            "`lr_test` cannot test a fixed effect of a REML fit, because holding it changes the "
            "data that REML uses. Fit with `reml=False`, or use `wald_test`."
        )
    [x], [value] = held.of_the_data()
    return _Nested(
        fit,
        _highest_of(fit),
        df=held.df,
        null=fit.likelihood,
        x=x,
        value=value,
        refit_null=lambda batch: held.maximise(batch, x)[1],
        is_irregular=held.on_boundary or _is_irregular(fit),
    )


def _is_irregular(fit: Fit) -> bool:
    return bool(
        not Diagnosis.is_asymptotically_normal(fit.solution.worst)
        or fit.has_infinite_information[0]
    )


def _has_components(fit: Fit) -> bool:
    return fit.likelihood.theory.has_components or bool(Labelling(fit).symmetries)


def _highest_of(fit: Fit) -> Callable[[Likelihood], Solution]:
    several = bool(len(fit.other_maxima)) or _has_components(fit)
    return partial(highest_maxima, x=fit.warm_start.x[0], has_several=several)
