"""The limits of functions of the parameters, when some of those run to infinity."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.identification import Unidentified
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.solvers import Problem

# On the way to a limit, a function has settled if a second step changes it by less than the first
# of these shares of what the first step did. Above the second share it has no finite limit.
_SETTLED, _UNSETTLED = 1e-3, 0.3
# The share of its size by which a function must move away from its limit for that to be in doubt.
_SETBACK = 0.01


class Runaway(NamedTuple):
    """One series whose supremum is at infinity, with a point inside and one far on the way out."""

    problem: Problem
    unidentified: Unidentified
    interior: Array
    x: Array

    @np.errstate(all="ignore")
    def limits(self, quantities: Quantities, values: Array, is_estimable: Array) -> Array:
        """The `values` at infinity, with each function's limit, or NaN if it has none.

        A function such as k p, or a sum of coefficients, has a limit where its arguments have none.
        """
        is_function = quantities.coordinate < 0
        if (is_unsettled := np.isnan(values) & is_function).any():
            values = np.where(is_unsettled, self._along_one_way(quantities, is_estimable), values)
        is_open = self._depends_on_the_way(quantities, values) & is_function & ~is_estimable
        return np.where(is_open, np.nan, values)

    def _along_one_way(self, quantities: Quantities, is_estimable: Array) -> Array:
        """Each entry's limit along the direction in which the coordinates run away."""
        further = self.problem.space.confine(self.unidentified.further(self.x, self.interior))
        inner, near, far = quantities(np.stack([self.interior, self.x, further]))
        progress = (far - near) / (near - inner)
        is_endless = (progress > _UNSETTLED) & ~is_estimable
        endless = np.clip(np.sign(far - near) * np.inf, *quantities.limits.T)
        # Any other limit depends on the way taken.
        is_open = (np.abs(progress) >= _SETTLED) & ~is_estimable
        return np.select(
            [np.abs(progress) < _SETTLED, is_endless, is_open], [far, endless, np.nan], near
        )

    def _depends_on_the_way(self, quantities: Quantities, limits: Array) -> Array:
        """The entries that another way to the supremum leads away from these limits.

        One is the probability in the gap between two separated classes.
        """
        points = self.unidentified.extremes(self.problem, self.x, self.interior)
        found = quantities(np.vstack([self.interior, points]))
        inner, others = found[0], found[1:]
        setbacks = np.where(
            np.isinf(limits),
            np.sign(limits) * (inner - others),
            np.abs(others - limits) - np.abs(inner - limits),
        )
        return np.any(setbacks > _SETBACK * (np.abs(inner) + np.abs(finite(limits))), axis=0)
