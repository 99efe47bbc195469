"""Follow the profile out from the estimate to a null, by the method of numerical continuation.

A restricted fit that started cold could overflow, land on a spike, or swap a mixture's labels.
"""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.branches import higher_branch
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.label_switching import Labelling
from likelihoodlab.estimation.restriction import Restriction
from likelihoodlab.solvers.diagnosing.spurious import is_much_narrower

# The first step, in standard errors, and the factor by which the distance then grows: if a profile
# is expected to have only one maximum, if labels can swap, and otherwise.
_STEPS_IF_SINGLE, _STEPS_WITH_LABELS, _STEPS = (12.0, 8.0), (3.0, 1.6), (3.0, 3.0)


class Restricted(NamedTuple):
    x: Array
    value: float
    # If not, a spike or other labels came first, and this is the lowest point of the way there.
    is_reached: bool = True


@np.errstate(all="ignore")
def follow(fit: Fit, restriction: Restriction, target: Array) -> Restricted:
    """The restricted maximum of one series, with the entries at the positions `target`."""
    first, labelling, x = np.zeros(1, int), Labelling(fit), fit.warm_start.x
    [origin], [rates] = restriction.position(x), restriction.rates(x, first)
    distance = np.max(np.abs(target - origin) / restriction.scale(x, first))
    steps = _STEPS_IF_SINGLE if fit.likelihood.theory.has_plain_profiles else _STEPS
    first_step, growth = _STEPS_WITH_LABELS if labelling.symmetries else steps
    count = int(np.ceil(np.log(max(distance / first_step, 1.0)) / np.log(growth)))
    # The first tangent is the regression of the coordinates on the entries.
    tangent = fit.warm_start.factor[0] @ np.linalg.lstsq(rates.T, target - origin)[0]
    done, lowest, is_relabelled = 0.0, Restricted(x[0], fit.solution.value[0], False), False
    for share in growth ** np.arange(-count, 1.0):
        starts, position = [x + (share - done) * tangent, x], origin + share * (target - origin)
        found = restriction.maximise(fit.likelihood, first, position[None], starts)
        [value] = found.value
        if value == -np.inf:
            continue
        has_risen = value > lowest.value + tol.BETTER
        if has_risen and (value == np.inf or _is_on_a_spike(fit, found.finite_x)):
            return lowest
        is_relabelled |= bool(np.any(labelling.nearest(found.finite_x) != found.finite_x))
        if value < lowest.value:
            lowest = Restricted(found.finite_x[0], value, False)
        tangent, x, done = finite((found.finite_x - x) / (share - done)), found.finite_x, share
    if is_relabelled and value > lowest.value + tol.BETTER:
        return lowest
    higher = higher_branch(fit, restriction, target, found.finite_x[0], value)
    reached = Restricted(*(higher or (found.finite_x[0], value)))
    return _or_from_other_maxima(fit, restriction, target, reached)


def _is_on_a_spike(fit: Fit, x: Array) -> bool:
    if fit.likelihood.objective.is_bounded:
        return False
    is_noisy = fit.problem.values(x)[1][0] > tol.NOISY
    return bool(is_noisy or is_much_narrower(fit.problem, fit.warm_start.x, x)[0])


def _or_from_other_maxima(
    fit: Fit, restriction: Restriction, target: Array, found: Restricted
) -> Restricted:
    """The interval spans the pieces around other maxima, so the test has to see them too."""
    if not len(fit.other_maxima):
        return found
    labelling = Labelling(fit)
    starts = labelling.nearest(fit.other_maxima)
    targets = np.tile(target, (len(starts), 1))
    others = restriction.maximise(fit.likelihood, np.zeros(len(starts), int), targets, [starts])
    for x, value in zip(others.finite_x, others.value, strict=True):
        has_own_labels = np.array_equal(labelling.nearest(x[None])[0], x)
        if has_own_labels and found.value < value < np.inf and not _is_on_a_spike(fit, x[None]):
            found = Restricted(x, value)
    return found
