"""The likelihood-ratio test."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, check_choice, resolve_seed
from likelihoodlab.arrays import Array, finite
from likelihoodlab.deferred import stats
from likelihoodlab.effort import OverBudgetError, counting, spent
from likelihoodlab.errors import ModelError, warn
from likelihoodlab.estimation.checks import require_maximum, require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.execution import check_draws
from likelihoodlab.progress import shows_progress
from likelihoodlab.sampling_distributions import chi2_sf, gamma_sf, normal_sf
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.default_intervals import default_method
from likelihoodlab.uncertainty.exact import p_value_from_theory
from likelihoodlab.uncertainty.hypotheses.nesting import Nested, of_given_values, of_two_fits
from likelihoodlab.uncertainty.hypotheses.null_distribution import simulate_statistic
from likelihoodlab.uncertainty.hypotheses.outcome import NOT_CHI2, HypothesisTest
from likelihoodlab.uncertainty.intervals import tail_areas
from likelihoodlab.uncertainty.linear_model import (
    deviance_at_fitted_scale,
    f_p_value,
    is_scale,
    n_values,
    scale_p_value,
)
from likelihoodlab.uncertainty.profiles.adjusted import adjusted_fit, require_adjusted_fit
from likelihoodlab.uncertainty.profiles.change_points import is_change_point, siegmund_sf
from likelihoodlab.uncertainty.profiles.limiting_model import mid_p_value
from likelihoodlab.uncertainty.profiles.modified_root import (
    ModifiedRoot,
    has_modified_root,
    is_too_large,
    why_no_modified_root,
)
from likelihoodlab.uncertainty.profiles.rivals import has_rival_before
from likelihoodlab.uncertainty.regime import BUDGET, Regime, has_many_parameters, rests_on_few_units
from likelihoodlab.uncertainty.request import Request

_NAME = "Likelihood-ratio test"
METHODS = ("exact", "asymptotic", "rstar", "adjusted", "bartlett", "boundary", "bootstrap")
# This share of the draws has to do if all are too slow, and it is enough for a tail that is fitted.
_FEWER_DRAWS = 0.2
# A default test stops once this share of its draws, and at least this many, are as extreme as the
# data. Bartlett's factor rests on at least the third number, and on all near the usual levels.
_STOPPING_SHARE, _LEAST_EXCEEDANCES, _LEAST_FOR_A_FACTOR = 0.05, 10, 128
_USUAL_LEVELS = (0.002, 0.1)
# No simulation reaches a deviance above the first. Below the second, a p-value's accuracy is moot.
_BEYOND_SIMULATION, _DECISIVE = 50.0, 1e-6
# The test that is the inverse of each kind of interval, where their names differ.
_INVERSES = {"profile": "asymptotic", "calibrated": "simulated"}
_NOT_REACHED = (
    "The profile meets a spike, or swaps the labels of components, before it reaches the null. The "
    "statistic is the highest deviance on the way, so the p-value is an upper bound."
)
_NO_DISTRIBUTION = (
    "There is no p-value, because the chi-squared distribution does not hold for this null, and {}."
)
_BOUND = (
    "The p-value is too small to simulate, so it comes from a mixture of chi-squared distributions "
    "that bounds it in large samples."
)
_TOO_SLOW = (
    "The p-value is only a rough guide for a sample like this one, but simulating it is slow. Ask "
    'for that with `method="bootstrap"`.'
)


@np.errstate(all="ignore")
@shows_progress("Testing")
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

    By default the p-value of one value comes from the method of its default interval, along the
    same profile, so the two agree. Several values get the exact F test where there is one, χ² in a
    large sample and Bartlett's correction in a small one. One parameter on a boundary gets an equal
    mixture of two χ² distributions, as do random effects whose p-value is too small to simulate.
    Where χ² is known to fail, as for the number of components of a mixture, the p-value is
    simulated, or is NaN if the model cannot be. Model objects that are known not to be nested are
    refused, and so are fits to different data. That two PyMC models are nested is up to the caller.

    Parameters
    ----------
    fit : Fit
        The fit of one data set.
    null : dict or Fit
        The value of each quantity under the null, or a second fit.
    method : {"exact", "asymptotic", "rstar", "adjusted", "bartlett", "boundary", "bootstrap"}
    draws : int
        The number of simulated data sets. With no `method`, it stops once the answer is clear.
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
    Rocke (1989), JASA 84, 598, for Bartlett's correction by simulation.
    Self and Liang (1987), JASA 82, 605, for boundaries.
    McLachlan (1987), Applied Statistics 36, 318, for the bootstrap.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(sigma=1), [0.5, 1.5, 1.0, 1.0])
    >>> round(ll.lr_test(fit, {"mu": 0}).p_value, 4)
    0.0455
    """
    require_maximum(fit, "`lr_test`")
    require_true_likelihood(fit, "`lr_test`")
    check_choice("method", method or "asymptotic", METHODS)
    check_draws(draws, 19)
    nested = of_two_fits(fit, null) if isinstance(null, Fit) else of_given_values(fit, null)
    tests = _Tests(
        nested,
        _statistic(nested),
        draws,
        resolve_seed(random_seed),
        progressbar,
        may_stop=method is None,
    )
    found = tests.settled() or getattr(tests, method or "default")()
    if found is None:
        raise ModelError(f'`method="{method}"` does not apply to this null and fit. Leave it out.')
    return found.signed(nested.held.sign if nested.held else np.nan)


@np.errstate(all="ignore")
def p_value_beside(fit: Fit, label: str, value: float, interval_method: str) -> float:
    """That of an entry against a value, from the test that inverts this kind of interval."""
    if interval_method == "adjusted":
        fit, interval_method = require_adjusted_fit(fit), "profile"
    nested = of_given_values(fit, {label: value})
    tests = _Tests(nested, _statistic(nested), draws=999, seed=0, progressbar=True, may_stop=True)
    if found := tests.settled():
        return found.p_value
    if nested.lacks_chi2 and interval_method in ("profile", "rstar"):
        raise ModelError(
            "The chi-squared distribution does not hold for it. `lr_test` simulates its p-value."
        )
    return tests.inverting(interval_method).p_value


def _statistic(nested: Nested) -> float:
    statistic = 2 * (nested.larger.log_likelihood - nested.value)
    if statistic < -tol.BETTER:
        raise ModelError(
            "The null fits better than the larger model. Either they are not nested, so use "
            "`compare`, or the larger fit missed its maximum, so give it `initvals` near the null."
        )
    return max(statistic, 0.0)


@dataclass(frozen=True)
class _Tests:
    """Each way of finding the p-value. One that does not apply gives None."""

    nested: Nested
    statistic: float
    draws: int
    seed: int
    progressbar: bool
    # Whether a simulation ends as soon as its answer is clear.
    may_stop: bool

    def settled(self) -> HypothesisTest | None:
        """The outcome where no method has anything to add."""
        if not self.nested.df:
            note = "There is nothing to test, because the data cannot identify what the null holds."
            return HypothesisTest.asymptotic(_NAME, 0.0, 0, note)
        if not self.nested.is_reached:
            found = replace(self.asymptotic(""), note=_NOT_REACHED)
            warn([found.note] if found.p_value > _DECISIVE else [])
            return found
        return self.asymptotic("") if np.isinf(self.statistic) else None

    def default(self) -> HypothesisTest:
        nested, held = self.nested, self.nested.held
        if nested.larger.criterion.is_penalised:
            return self.asymptotic()
        if found := self.exact() or self.boundary() or self.change_point() or self._beyond_draws():
            return found
        obstacle = nested.null.predictive.why_not_simulated
        if nested.lacks_chi2 and obstacle:
            note = _NO_DISTRIBUTION.format(f"the model cannot be simulated, as {obstacle}")
            warn([note])
            return self._outcome("bootstrap", np.nan, note=note)
        if nested.lacks_chi2 or (not obstacle and nested.runs_to_boundary(self.seed)):
            found = _within_budget(self.simulated)
            return (
                found
                or self._with_fewer_draws._beyond_draws()
                or self._with_fewer_draws.simulated()
            )
        if held is None or len(held.values) > 1:
            return self.asymptotic() if obstacle else self._of_several_values()
        method, is_rough = default_method(held.fit, Request(tail_areas(0.95)))
        found = self.inverting(method)
        if is_rough and found.p_value > _DECISIVE and not found.note:
            found = replace(found, note=NOT_CHI2 * nested.is_irregular if obstacle else _TOO_SLOW)
        warn([found.note] if found.note and found.method != "bootstrap" else [])
        return found

    def inverting(self, interval_method: str) -> HypothesisTest:
        """r* is undefined at some nulls, as it is at some ends. Both then use the plain root."""
        name = _INVERSES.get(interval_method, interval_method)
        return (None if name == "asymptotic" else getattr(self, name)()) or self.asymptotic("")

    def _of_several_values(self) -> HypothesisTest:
        nested, regime = self.nested, Regime.of(self.nested.larger)
        if nested.is_irregular or regime.has_very_few_events[0]:
            note = NOT_CHI2 if nested.is_irregular else _TOO_SLOW
            return _within_budget(self.simulated) or self.asymptotic(note)
        if not (
            regime.is_small[0]
            or rests_on_few_units(nested.held.fit if nested.held else nested.larger).any()
        ):
            return self.asymptotic()
        found = _within_budget(self._quick_bartlett)
        if not found and has_many_parameters(nested.larger) and (found := self.adjusted()):
            warn([_TOO_SLOW])
            return replace(found, note=_TOO_SLOW)
        return found or self.asymptotic(_TOO_SLOW)

    @property
    def _with_fewer_draws(self) -> "_Tests":
        return replace(self, draws=max(int(_FEWER_DRAWS * self.draws), 19))

    def _outcome(self, method: str, p_value: Any, **rest: Any) -> HypothesisTest:
        return HypothesisTest(_NAME, self.statistic, float(p_value), self.nested.df, method, **rest)

    def asymptotic(self, note: str | None = None) -> HypothesisTest:
        is_rough = self.nested.is_irregular and np.isfinite(self.statistic)
        note = NOT_CHI2 * bool(is_rough) if note is None else note
        return HypothesisTest.asymptotic(_NAME, self.statistic, self.nested.df, note)

    def exact(self) -> HypothesisTest | None:
        """The F test, or the level at which an exact interval first leaves the null out."""
        if self.nested.is_linear:
            fit = self.nested.larger
            if self.nested.held is None:
                [n] = n_values(fit)
                deviance = n * np.expm1(self.statistic / n)
            else:
                deviance = deviance_at_fitted_scale(fit, self.nested.x)
            return self._outcome("exact", f_p_value(fit, deviance, self.nested.df))
        held, likelihood = self.nested.held, self.nested.larger.likelihood
        if held is None or len(held.values) > 1:
            return None
        [label] = held.fit.layout.labels
        name = held.fit.quantities.sole_parameters.get(label, label)
        value = held.values[0]
        if name != label:
            value = float(likelihood.parameters.values(self.nested.x)[name])
        if not np.isnan(p_value := p_value_from_theory(held.fit.select([name]), value)):
            return self._outcome("exact", p_value)
        is_known = is_scale(held.fit.select([name]))[0] and not held.on_boundary
        if not (is_known and held.fit.is_regular_when_identified[0]):
            return None
        return self._outcome("exact", scale_p_value(held.fit, self.nested.x))

    def boundary(self) -> HypothesisTest | None:
        if not self.nested.is_simple_boundary:
            return None
        return self._outcome("boundary", self._tail_of_mixture(self.nested.df))

    def _tail_of_mixture(self, df: int) -> float:
        """That of an equal mixture of χ² with these degrees of freedom and with one fewer."""
        fewer = chi2_sf(self.statistic, df - 1) if df > 1 else 0.0
        is_zero = self.statistic < tol.SAME_HEIGHT
        return 1.0 if is_zero else float(fewer + chi2_sf(self.statistic, df)) / 2

    def _beyond_draws(self) -> HypothesisTest | None:
        """The test of random effects whose p-value is too small for a simulation to show.

        Their covariances form a convex cone, for which that mixture bounds the tail (Perlman's
        bound). When one effect is added it is the large-sample distribution of Stram and Lee.
        """
        size = self.nested.cone_dimension
        if size is None or (p_value := self._tail_of_mixture(size)) >= 1 / self.draws:
            return None
        return self._outcome("boundary", p_value, note=_BOUND)

    def change_point(self) -> HypothesisTest | None:
        if (held := self.nested.held) is None or len(held.values) > 1:
            return None
        [label] = held.fit.layout.labels
        own = held.fit.select([held.fit.quantities.sole_parameters.get(label, label)])
        if not is_change_point(own)[0]:
            return None
        return self._outcome("change_point", siegmund_sf(self.statistic))

    def mid_p(self) -> HypothesisTest:
        return self._outcome("mid_p", mid_p_value(self.statistic))

    def adjusted(self) -> HypothesisTest | None:
        """χ² for the deviance of the adjusted likelihood."""
        held = self.nested.held
        if held is None or held.on_boundary or not (fit := adjusted_fit(held.fit)):
            return None
        nested = of_given_values(fit, dict(zip(fit.layout.labels, held.values, strict=True)))
        deviance = _statistic(nested)
        z = float(nested.held.sign * np.sqrt(deviance)) if nested.held and nested.df == 1 else None
        return self._outcome("adjusted", chi2_sf(deviance, nested.df), z=z)

    def rstar(self) -> HypothesisTest | None:
        held, fit = self.nested.held, self.nested.larger
        if held is None or len(held.values) > 1 or held.on_boundary:
            return None
        if why_no_modified_root(fit, may_simulate=True) or not has_modified_root(fit)[0]:
            return None
        root = np.array([-held.sign * np.sqrt(self.statistic)])
        if has_rival_before(held.fit, held.values[0], abs(root[0])):
            return None
        [z], [shift] = ModifiedRoot(held.fit, may_simulate=True).deviates(root, self.nested.x[None])
        if np.isnan(z):
            return None
        p_value = 2 * normal_sf(abs(z))
        is_rough = is_too_large(shift, root[0]) and p_value > _DECISIVE
        note = "The adjustment of r* is large, so the p-value is rough." if is_rough else ""
        return self._outcome("rstar", p_value, z=float(z), note=note)

    def _simulate(
        self, statistic: Callable[..., Array], is_enough: Callable[[Array], bool], least: int = 0
    ) -> Array:
        given = self.draws, self.seed, self.progressbar, is_enough if self.may_stop else None
        return simulate_statistic(self.nested.null, self.nested.x, statistic, *given, least)

    def _counted(self, statistic: Callable[..., Array], seen: float) -> Array:
        """The draws of Besag and Clifford's test, which ends at a fixed number of exceedances."""
        enough = max(round(_STOPPING_SHARE * self.draws), _LEAST_EXCEEDANCES)
        found = self._simulate(statistic, lambda some: int(np.sum(some >= seen)) >= enough)
        beyond = np.flatnonzero(found >= seen)
        return found[: beyond[enough - 1] + 1] if self.may_stop and len(beyond) >= enough else found

    def _is_clear(self, deviances: Array) -> bool:
        """Whether no likely error in Bartlett's factor would change a usual verdict."""
        found, df = deviances[~np.isnan(deviances)], self.nested.df
        if len(found) < _LEAST_FOR_A_FACTOR:
            return False
        factors = (found.mean() + np.array([-2, 2]) * found.std() / np.sqrt(len(found))) / df
        least, most = chi2_sf(self.statistic / factors, df)
        return bool(least > _USUAL_LEVELS[1] or most < _USUAL_LEVELS[0])

    def _deviances(self) -> Array:
        return self._simulate(self.nested.deviance, self._is_clear, _LEAST_FOR_A_FACTOR)

    def bartlett(self) -> HypothesisTest:
        return self._corrected(self._deviances())

    def _quick_bartlett(self) -> HypothesisTest:
        """A fifth of the draws gives the factor to a few percent, so all are used only if cheap."""
        found = self._with_fewer_draws._deviances()
        is_cheap = spent() * self.draws / len(found) < _FEWER_DRAWS * BUDGET
        if is_cheap and not (self.may_stop and self._is_clear(found)):
            return _within_budget(self.bartlett) or self._corrected(found)
        return self._corrected(found)

    def _corrected(self, deviances: Array) -> HypothesisTest:
        """χ² for the statistic over its simulated mean for each degree of freedom."""
        found, df = deviances[~np.isnan(deviances)], self.nested.df
        scaled = self.statistic * df / found.mean()
        error = (
            stats.chi2.pdf(scaled, df) * scaled * found.std() / found.mean() / np.sqrt(len(found))
        )
        note = (
            f"Bartlett's factor, {found.mean() / df:.3g}, is from {len(found)} simulated data sets."
        )
        return self._outcome(
            "bartlett", chi2_sf(scaled, df), mc_error=float(finite(error)), note=note
        )

    def bootstrap(self) -> HypothesisTest:
        return self._by_simulation()[0]

    def simulated(self) -> HypothesisTest:
        """The bootstrap test, with a tail beyond the last draw for values inside their range.

        That tail is of a multiple of χ² with the mean and variance of the simulated deviances.
        """
        if self.nested.held is None or self.nested.held.on_boundary:
            return self.bootstrap()
        tests = self._with_fewer_draws if self.statistic > _BEYOND_SIMULATION else self
        found, deviances = tests._by_simulation()
        if not (deviances.size and deviances.max() < self.statistic and deviances.var() > 0):
            return found
        mean, scale = deviances.mean(), deviances.var() / deviances.mean()
        p_value = min(found.p_value, float(gamma_sf(self.statistic / scale, mean / scale)))
        note = f"{found.note} None is as extreme, so it is the tail of a gamma fitted to them."
        return replace(found, p_value=float(p_value), mc_error=np.nan, note=note)

    def _by_simulation(self) -> tuple[HypothesisTest, Array]:
        """The test, and the deviances of the simulated data sets that gave one."""
        nested, held = self.nested, self.nested.held
        # The data get the same effort as each simulation, so that a wider search is no advantage.
        seen = 2 * (nested.refit_larger(nested.larger.likelihood).value[0] - nested.value)
        seen = float(np.clip(seen, 0, self.statistic))
        if held is None or len(held.values) > 1 or not held.sign or self._is_one_sided:
            found = self._counted(nested.deviance, seen)
            test = HypothesisTest.simulated(_NAME, self.statistic, found, nested.df, seen)
            return test, found[~np.isnan(found)]
        # Each tail gets half of the level, as it does in a calibrated interval.
        found = self._counted(lambda *a: held.sign * nested.signed_root(*a), np.sqrt(seen))
        one = HypothesisTest.simulated(_NAME, self.statistic, found, nested.df, np.sqrt(seen))
        test = replace(one, p_value=min(2 * one.p_value, 1.0), mc_error=2 * one.mc_error)
        return test, found[~np.isnan(found)] ** 2

    @property
    def _is_one_sided(self) -> bool:
        """Whether the null or the estimate of what it holds is at an end, or on an edge."""
        held = self.nested.held
        is_inside = (
            held is not None and Diagnosis.is_asymptotically_normal(held.fit.diagnoses).all()
        )
        return self.nested.lacks_chi2 or not is_inside


def _within_budget(test: Callable[[], HypothesisTest]) -> HypothesisTest | None:
    with suppress(OverBudgetError), counting(BUDGET):
        return test()
    return None
