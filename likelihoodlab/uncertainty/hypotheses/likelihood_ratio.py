"""The likelihood-ratio test."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelihoodlab.arguments import Seed, check_choice, check_count, resolve_seed
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.maximise import closed_form
from likelihoodlab.estimation.result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.refit import summit
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.solvers.starts import scatter
from likelihoodlab.uncertainty.hypotheses.null import Null
from likelihoodlab.uncertainty.hypotheses.outcome import (
    NOT_CHI2,
    HypothesisTest,
    simulate_statistic,
)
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
    check_count("draws", draws, 19)
    seed = resolve_seed(random_seed)
    if isinstance(null, Fit):
        require_maximum(null, "`lr_test`")
        require_same_data([fit, null], "`lr_test`")
        small, fit = sorted([fit, null], key=lambda one: one.n_parameters)
        if not (df := fit.n_parameters - small.n_parameters):
            raise ModelError("Fits with equally many parameters are not nested. Use `compare`.")
        source = small.likelihood
        x = small.solution.anchor[0]
        value = small.log_likelihood
        on_boundary = None
        surroundings = Surroundings(small)

        def under_null(batch: Likelihood) -> Array:
            return _highest(surroundings, batch)[1]
    else:
        held = Null(fit, null)
        [x], [value] = held.maximise(fit.likelihood)
        source = fit.likelihood
        df = held.df
        on_boundary = held.on_boundary

        def under_null(batch: Likelihood) -> Array:
            return held.maximise(batch, x)[1]

    name = "Likelihood-ratio test"
    statistic = 2 * (fit.log_likelihood - value)
    if statistic < -1e-3:
        raise ModelError(
            "The null fits better than the larger model. Either they are not nested, so use "
            "`compare`, or the larger fit missed its maximum, so give it `initvals` near the null."
        )
    statistic, larger = max(statistic, 0.0), Surroundings(fit)

    def observed(batch: Likelihood) -> Likelihood:
        return batch if source is fit.likelihood else fit.likelihood.observing(batch)

    irregular = False
    if method != "bootstrap":
        irregular = bool(
            on_boundary or fit.solution.fate.max() >= Fate.INTEGER or _has_labels(fit, on_boundary)
        )
        if (
            method is None
            and on_boundary is None
            and not irregular
            and not source.why_not_simulated
        ):
            # Under a null on the boundary, about half of the larger fits run to that boundary.
            pilot = observed(source.simulate(x, np.random.default_rng(seed), _PILOT_DRAWS))
            moved = np.abs(_highest(larger, pilot)[0] - larger.home) * larger.space.bounded
            irregular = np.mean(moved.max(axis=1) > 9) > 0.1
    if method == "asymptotic" or np.isinf(statistic) or (method is None and not irregular):
        return HypothesisTest.asymptotic(
            name, statistic, df, NOT_CHI2 * bool(irregular and statistic < np.inf)
        )
    if method is None and source.why_not_simulated:
        return HypothesisTest.asymptotic(name, statistic, df, NOT_CHI2)

    def simulated(batch: Likelihood, _: Any = None) -> Array:
        deviance = 2 * (_highest(larger, observed(batch))[1] - under_null(batch))
        return np.where(np.isfinite(deviance), np.maximum(deviance, 0), np.nan)

    found = simulate_statistic(source, x, simulated, draws, seed, progressbar)
    # The data get the same effort as each simulation, so that a wider search is no advantage.
    seen = 2 * (_highest(larger, fit.likelihood)[1][0] - value)
    return HypothesisTest.simulated(name, statistic, found, df, float(np.clip(seen, 0, statistic)))


def _has_labels(fit: Fit, on_boundary: bool | None) -> bool:
    """Whether a smaller model may drop one of this fit's components."""
    return on_boundary is None and (
        bool(Labelling(fit).symmetries) or fit.likelihood.has_components
    )


def _highest(surroundings: Surroundings, batch: Likelihood) -> tuple[Array, Array]:
    """The best bounded maximum of each data set, from the model's starts and from the fit's."""
    found, fit = closed_form(batch), surroundings.fit
    if not (rest := np.flatnonzero(~found.stands)).size:
        return found.anchor, found.value
    part = batch.take(rest)
    home = surroundings.home[np.zeros(len(rest), int)]
    starts = part.starts()
    if starts is None:
        several = len(fit.rivals) or fit.likelihood.has_components or Labelling(fit).symmetries
        others = [scatter(part.problem, home, _SCATTERED_STARTS, [0])] if several else []
        starts = np.concatenate([home[:, None], *others], axis=1)
    count, each, size = starts.shape
    x, value, _ = summit(
        part.problem.take(np.repeat(np.arange(count), each)), starts.reshape(-1, size)
    )
    value = np.where(value < np.inf, value, -np.inf).reshape(count, each)
    found.anchor[rest] = x.reshape(starts.shape)[np.arange(count), value.argmax(axis=1)]
    found.value[rest] = value.max(axis=1)
    return found.anchor, found.value
