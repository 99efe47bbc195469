"""Settle a p-value and an interval that contradict each other, or withhold the one in doubt.

Each rests on restricted fits, and a fit can only fall short of its maximum. So an error makes an
interval too short or a p-value too small, and the contradiction shows which of the two it was.
"""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.sampling_distributions import normal_isf, normal_sf
from likelihoodlab.uncertainty.hypotheses.null import Null
from likelihoodlab.uncertainty.hypotheses.outcome import FAILURES
from likelihoodlab.uncertainty.profiles.ends import Profile

# The methods whose ends are points of the fit's own profile.
_ALONG_THE_PROFILE = ("profile", "rstar", "calibrated", "mid_p")
_NO_P_VALUE = (
    "{}: no p-value, because the test rejects a value that the interval holds, and refitting did "
    "not settle that. `profile` shows whether the confidence set is in pieces."
)
_NO_END = (
    "{}: an end is NaN, because the test accepts a value beyond it, and the profile could not be "
    "followed from there. Use a bootstrap."
)


class Agreed(NamedTuple):
    limits: Array
    p_value: float
    notes: tuple[str, ...] = ()


def contradict(limits: Array, nulls: Array, p_values: Array, level: float) -> Array:
    """For each entry, whether a two-sided test at this level disagrees with the interval."""
    is_outside = (nulls < limits[:, 0]) | (nulls > limits[:, 1])
    is_clear = np.abs(p_values / level - 1) > tol.SAME_POINT
    return is_clear & (is_outside != (p_values < level))


@np.errstate(all="ignore")
def agreed(fit: Fit, method: str, limits: Array, p_value: float, level: float) -> Agreed:
    """For the one entry of a fit, whose interval and p-value contradict each other."""
    [label], [null] = fit.layout.labels, fit.quantities.null_values
    end = int(null > fit.values[0, 0])
    try:
        if method in _ALONG_THE_PROFILE:
            found = _worked_out_again(fit, method, limits.copy(), p_value, level)
            if not contradict(found.limits[None], null, np.array(found.p_value), level)[0]:
                return found
    except FAILURES:
        pass
    if p_value < level:
        return Agreed(limits, np.nan, (_NO_P_VALUE.format(label),))
    return Agreed(np.where(np.arange(2) == end, np.nan, limits), p_value, (_NO_END.format(label),))


def _worked_out_again(fit: Fit, method: str, limits: Array, p_value: float, level: float) -> Agreed:
    """Both from one profile, each started from the other's point, and with one cut-off.

    The cut-off of r* or of a calibration is the root deviance at the end. Scaling the root at the
    null in the same proportion gives the test that inverts this very interval. If the interval is
    the one in doubt, so is its cut-off, and the proportion is the test's.
    """
    [label], [null] = fit.layout.labels, fit.quantities.null_values
    end = int(null > fit.values[0, 0])
    profile, first, side = Profile(fit, label), np.zeros(1, int), np.array([2.0 * end - 1])
    cutoff = plain = float(normal_isf(level / 2))
    if method != "profile" and limits[end] != profile.limits[end]:
        cutoff = _root(fit, Null(fit, {label: limits[end]}).of_the_data().value)
    held = Null(fit, {label: null})
    x, value, _ = held.of_the_data()
    if method != "profile" and level < p_value < 1:
        cutoff = max(cutoff, _root(fit, value) * plain / float(normal_isf(p_value / 2)))
    [x_again], [value_again] = held.maximise(
        fit.likelihood, profile.ends(first, side, np.array([cutoff])).x[0]
    )
    if value < value_again < np.inf and held.restriction.is_met(x_again[None], held.target).all():
        x, value = x_again, value_again
    if _root(fit, value) < cutoff and side[0] * (null - limits[end]) > 0:
        [limits[end]] = profile.ends(first, side, np.array([cutoff]), x[None]).value
    if np.isnan(limits[end]):
        raise ArithmeticError("The profile could not be followed from the null.")
    return Agreed(limits, float(2 * normal_sf(_root(fit, value) * plain / cutoff)))


def _root(fit: Fit, value: float) -> float:
    return float(np.sqrt(2 * max(fit.solution.value[0] - value, 0.0)))
