"""The likelihood-ratio test."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from likelihoodlab.arguments import Seed, check_choice, resolve_seed
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.maximise import closed_form
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.running import check_draws
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.refit import summit
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.solvers.spurious import best_genuine
from likelihoodlab.solvers.starts import scatter
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.hypotheses.null import Null
from likelihoodlab.uncertainty.hypotheses.outcome import NOT_CHI2, HypothesisTest
from likelihoodlab.uncertainty.hypotheses.simulation import simulate_statistic
from likelihoodlab.uncertainty.labels import Labelling
from likelihoodlab.uncertainty.profiles.restriction import Surroundings
from likelihoodlab.uncertainty.same_data import require_same_data

_PILOT_DRAWS = 40
_SCATTERED_STARTS = 8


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
    statistic = 2 * (nested.larger.fit.log_likelihood - nested.value)
    if statistic < -1e-3:
        raise ModelError(
            "The null fits better than the larger model. Either they are not nested, so use "
            "`compare`, or the larger fit missed its maximum, so give it `initvals` near the null."
        )
    statistic = max(statistic, 0.0)
    if np.isinf(statistic):
        return HypothesisTest.asymptotic(name, statistic, nested.df)
    if method != "bootstrap":
        may_simulate = method is None and not nested.null.why_not_simulated
        irregular = nested.is_irregular or (may_simulate and nested.runs_to_boundary(seed))
        if not (irregular and may_simulate):
            return HypothesisTest.asymptotic(name, statistic, nested.df, NOT_CHI2 * irregular)

    found = simulate_statistic(nested.null, nested.x, nested.deviance, draws, seed, progressbar)
    # The data get the same effort as each simulation, so that a wider search is no advantage.
    seen = 2 * (_highest(nested.larger, nested.larger.fit.likelihood)[1][0] - nested.value)
    seen = float(np.clip(seen, 0, statistic))
    return HypothesisTest.simulated(name, statistic, found, nested.df, seen)


class _Nested(NamedTuple):
    """A null within a larger model."""

    larger: Surroundings
    df: int
    # The likelihood that simulates the null, with the null's maximum and its value.
    null: Likelihood
    x: Array
    value: float
    # The null's highest value for each of a batch of data sets.
    refit_null: Callable[[Likelihood], Array]
    # Whether χ² is known to fail, before anything is simulated.
    is_irregular: bool

    def _under_larger(self, batch: Likelihood) -> tuple[Array, Array]:
        own = self.larger.fit.likelihood
        batch = batch if self.null is own else own.observing(batch)
        return _highest(self.larger, replace(batch, is_unbounded=own.is_unbounded))

    def deviance(self, batch: Likelihood, _: np.random.Generator) -> Array:
        deviance = 2 * (self._under_larger(batch)[1] - self.refit_null(batch))
        return np.where(np.isfinite(deviance), np.maximum(deviance, 0), np.nan)

    def runs_to_boundary(self, seed: int) -> bool:
        """A smaller model may lie on a boundary of the larger. Then half its samples go there."""
        if self.null is self.larger.fit.likelihood:
            return False
        pilot = self.null.simulate(self.x, stream("pilot", seed), _PILOT_DRAWS)
        moved = np.abs(self._under_larger(pilot)[0] - self.larger.home) * self.larger.space.bounded
        return bool(np.mean(moved.max(axis=1) > 9) > 0.1)


def _two_fits(first: Fit, second: Fit) -> _Nested:
    require_maximum(second, "`lr_test`")
    require_same_data([first, second], "`lr_test`")
    small, large = sorted([first, second], key=lambda fit: fit.n_parameters)
    if small.n_parameters == large.n_parameters:
        raise ModelError("Fits with equally many parameters are not nested. Use `compare`.")
    surroundings = Surroundings(small)
    return _Nested(
        Surroundings(large),
        df=large.n_parameters - small.n_parameters,
        null=small.likelihood,
        x=small.solution.anchor[0],
        value=small.log_likelihood,
        refit_null=lambda batch: _highest(surroundings, batch)[1],
        is_irregular=_is_irregular(large) or _has_components(large),
    )


def _given_values(fit: Fit, values: Mapping[str, Any]) -> _Nested:
    held = Null(fit, values)
    [x], [value] = held.of_the_data()
    return _Nested(
        held.surroundings,
        df=held.df,
        null=fit.likelihood,
        x=x,
        value=value,
        refit_null=lambda batch: held.maximise(batch, x)[1],
        is_irregular=held.on_boundary or _is_irregular(fit),
    )


def _is_irregular(fit: Fit) -> bool:
    return bool(fit.solution.fate.max() >= Fate.INTEGER or fit.has_infinite_information[0])


def _has_components(fit: Fit) -> bool:
    return fit.likelihood.has_components or bool(Labelling(fit).symmetries)


def _highest(surroundings: Surroundings, batch: Likelihood) -> tuple[Array, Array]:
    """The best bounded maximum of each data set, from the model's starts and from the fit's."""
    found, fit = closed_form(batch), surroundings.fit
    if not (rest := np.flatnonzero(~found.stands)).size:
        return found.anchor, found.value
    part = batch.take(rest)
    home = surroundings.home[np.zeros(len(rest), int)]
    starts = part.starts()
    if starts is None:
        several = len(fit.rivals) or _has_components(fit)
        others = [scatter(part.problem, home, _SCATTERED_STARTS, [0])] if several else []
        starts = np.concatenate([home[:, None], *others], axis=1)
    count, each, size = starts.shape
    x, value, _ = summit(
        part.problem.take(np.repeat(np.arange(count), each)), starts.reshape(-1, size)
    )
    value = np.where(value < np.inf, value, -np.inf).reshape(count, each)
    x = x.reshape(starts.shape)
    best = np.arange(count), best_genuine(part.problem, x, value, np.isfinite(value))
    found.anchor[rest], found.value[rest] = x[best], value[best]
    return found.anchor, found.value
