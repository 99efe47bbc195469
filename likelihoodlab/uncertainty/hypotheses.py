"""Likelihood-ratio, Wald and score tests."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import chi2

from likelihoodlab.arguments import Seed, check_choice, check_count, resolve_seed
from likelihoodlab.errors import ModelError, warn
from likelihoodlab.estimation.lazy import require
from likelihoodlab.estimation.maximise import closed_form
from likelihoodlab.estimation.printing import Printed, Table
from likelihoodlab.estimation.result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.running import run_all
from likelihoodlab.solvers.curvature import decompose, whiten
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.refit import summit
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.solvers.starts import scatter
from likelihoodlab.uncertainty.delta import asymptotic_spread
from likelihoodlab.uncertainty.information import default_information, expected_information
from likelihoodlab.uncertainty.labels import Labelling
from likelihoodlab.uncertainty.profiles.restriction import Restriction, Surroundings
from likelihoodlab.uncertainty.same_data import require_same_data

_ENTRIES_AT_ONCE = 2**16
_PILOT_DRAWS = 40
_SCATTERED_STARTS = 8


@dataclass(frozen=True, repr=False)
class HypothesisTest(Printed):
    """The outcome of a test.

    Attributes
    ----------
    statistic, p_value : float
    df : int or None
        The degrees of freedom, where they are defined.
    method : str
        "asymptotic", or "bootstrap" for a p-value simulated under the null.
    mc_error : float
        The Monte Carlo error of the p-value.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(sigma=1), [0.5, 1.5, 1.0, 1.0])
    >>> round(ll.wald_test(fit, {"mu": 0}).statistic, 6)
    4.0
    """

    name: str
    statistic: float
    p_value: float
    df: int | None
    method: str = "asymptotic"
    mc_error: float = 0.0
    note: str = ""

    @classmethod
    def asymptotic(cls, name: str, statistic: float, df: int, note: str = "") -> "HypothesisTest":
        warn([note] if note else [])
        return cls(name, float(statistic), float(chi2.sf(statistic, df)), df, note=note)

    @classmethod
    def simulated(
        cls,
        name: str,
        statistic: float,
        null: Array,
        df: int | None = None,
        seen: float | None = None,
    ) -> "HypothesisTest":
        """`seen` stands for the statistic in the comparison, if the simulations were cruder."""
        usable, seen = null[~np.isnan(null)], statistic if seen is None else seen
        p_value = (1 + np.sum(usable >= seen - 1e-6 * (1 + min(abs(seen), 1e9)))) / (
            len(usable) + 1
        )
        note = f"The p-value comes from {len(usable)} data sets simulated under the null."
        if len(usable) < len(null):
            note += f" Another {len(null) - len(usable)} gave no statistic, and were left out."
        if len(usable) < 0.95 * len(null):
            warn([note])
        error = np.sqrt(p_value * (1 - p_value) / max(len(usable), 1))
        return cls(name, float(statistic), float(p_value), df, "bootstrap", float(error), note)

    def table(self) -> Table:
        columns = {"statistic": [self.statistic], "df": [self.df], "p_value": [self.p_value]}
        columns |= {"mc_error": [self.mc_error]} if self.mc_error else {}
        shown = {name: column for name, column in columns.items() if column != [None]}
        return Table(self.name, [self.method], shown, [self.note])


def require_maximum(fit: Any, action: str) -> None:
    require(fit, Fit, action)
    fit.layout.require_one_series(action)
    if not fit.solution.stands[0]:
        raise ModelError(f"{action} needs a fit that has a maximum. {fit.message}")


def simulate_statistic(
    likelihood: Likelihood,
    x: Array,
    statistic: Callable[[Likelihood, np.random.Generator], Array],
    draws: int,
    seed: int,
    progressbar: bool,
) -> Array:
    """The statistic of each of `draws` data sets simulated at one point."""
    width = likelihood.rows.size if likelihood.is_discrete else int(likelihood.n_obs[0])
    size = max(2, _ENTRIES_AT_ONCE // max(width, likelihood.rows.size))

    @np.errstate(all="ignore")
    def work(first: int) -> Array:
        rng = np.random.default_rng([seed, first])
        return statistic(likelihood.simulate(x, rng, min(size, draws - first)), rng)

    outcomes = run_all(
        work, range(0, draws, size), description="Simulating", progressbar=progressbar
    )
    return np.concatenate(list(outcomes))


class _Null:
    """Some quantities of a fit, held at given values."""

    def __init__(self, fit: Fit, null: Mapping[str, Any]) -> None:
        if not isinstance(null, Mapping):
            raise ModelError(f'`null` must give values, as in `{{"mu": 0}}`, not {null!r}.')
        self.fit = fit.select(null, "null")
        try:
            shapes = self.fit.layout.shapes.items()
            values = np.hstack([np.broadcast_to(null[k], shape).ravel() for k, shape in shapes])
            self.values = values.astype(float)
        except (TypeError, ValueError):
            raise ModelError(
                f"`null` must hold numbers of shapes {self.fit.layout.shapes}."
            ) from None
        lower, upper = self.fit.limits.T
        if not np.all((self.values >= lower) & (self.values <= upper)):
            raise ModelError(f"`null={dict(null)}` lies outside the range that the model allows.")
        self.on_boundary = bool(np.any((self.values == lower) | (self.values == upper)))
        self.surroundings = Surroundings(fit)
        self.restriction = Restriction(self.surroundings, self.fit.layout.labels)
        position, home = (
            self.restriction.position_of(self.values),
            self.restriction.position(self.surroundings.home)[0],
        )
        self.target = np.where(
            np.isinf(position),
            home + np.sign(position) * 18 * (1 + np.isfinite(self.values)),
            position,
        )
        # Entries that move together, as all those of a simplex do, count once.
        rates = self.restriction.rates(self.surroundings.home, np.zeros(1, int))[0]
        self.df = int(
            np.linalg.matrix_rank(rates / np.fmax(np.abs(rates).max(axis=0), 1e-300), tol=1e-5)
        )
        self.df += int(np.sum(~rates.any(axis=0)))

    def maximise(self, batch: Likelihood, start: Array | None = None) -> tuple[Array, Array]:
        series = np.zeros(len(batch), int)
        starts = (
            self.surroundings.home[series] if start is None else np.tile(start, (len(batch), 1))
        )
        tops = self.restriction.maximise(
            batch, series, np.tile(self.target, (len(batch), 1)), [starts]
        )
        return tops.x, tops.value


@np.errstate(all="ignore")
def lr_test(
    fit: Fit,
    null: Fit | Mapping[str, Any],
    /,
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
        source, x, value, on_boundary = (
            small.likelihood,
            small.solution.anchor[0],
            small.log_likelihood,
            None,
        )
        surroundings = Surroundings(small)

        def under_null(batch: Likelihood) -> Array:
            return _highest(surroundings, batch)[1]
    else:
        held = _Null(fit, null)
        ([x], [value]), source, df, on_boundary = (
            held.maximise(fit.likelihood),
            fit.likelihood,
            held.df,
            held.on_boundary,
        )

        def under_null(batch: Likelihood) -> Array:
            return held.maximise(batch, x)[1]

    name, statistic = "Likelihood-ratio test", 2 * (fit.log_likelihood - value)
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
            name, statistic, df, _NOT_CHI2 * bool(irregular and statistic < np.inf)
        )
    if method is None and source.why_not_simulated:
        return HypothesisTest.asymptotic(name, statistic, df, _NOT_CHI2)

    def simulated(batch: Likelihood, _: Any = None) -> Array:
        deviance = 2 * (_highest(larger, observed(batch))[1] - under_null(batch))
        return np.where(np.isfinite(deviance), np.maximum(deviance, 0), np.nan)

    found = simulate_statistic(source, x, simulated, draws, seed, progressbar)
    # The data get the same effort as each simulation, so that a wider search is no advantage.
    seen = 2 * (_highest(larger, fit.likelihood)[1][0] - value)
    return HypothesisTest.simulated(name, statistic, found, df, float(np.clip(seen, 0, statistic)))


_NOT_CHI2 = (
    "The χ² distribution does not hold for this null or this fit, so the p-value is only a rough "
    'guide. `lr_test(..., method="bootstrap")` holds, for a model that can be simulated.'
)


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
    part, home = batch.take(rest), surroundings.home[np.zeros(len(rest), int)]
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


@np.errstate(all="ignore")
def wald_test(
    fit: Fit, null: Mapping[str, Any], /, *, covariance: str | None = None, clusters: Any = None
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
    held = _Null(fit, null)
    factor, method, notes = asymptotic_spread(held.fit, covariance, clusters)
    name = f"Wald test ({method})"
    if np.isnan(factor).any():
        return HypothesisTest.asymptotic(name, np.nan, held.df, " ".join(notes))
    errors = np.linalg.norm(factor[0], axis=1)
    misses = (held.fit.values[0] - held.values) / errors
    whitened = np.linalg.lstsq(factor[0] / errors[:, None], misses, rcond=1e-7)[0]
    return HypothesisTest.asymptotic(
        name, whitened @ whitened, held.df, _NOT_CHI2 * held.on_boundary
    )


@np.errstate(all="ignore")
def score_test(
    fit: Fit, null: Mapping[str, Any], /, *, covariance: str | None = None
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
    held, name = _Null(fit, null), f"Score test ({method})"
    x, value = held.maximise(fit.likelihood)
    irregular = fit.problem.space.integer.any() or fit.solution.has(Fate.WALL)[0]
    if held.on_boundary or irregular or np.isinf(value[0]):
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
