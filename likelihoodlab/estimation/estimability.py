"""The value and the diagnosis of each reported entry, where a fit is at a limit or is aliased.

A face gives each limit from the design. Only a curved ridge, which has none, is followed instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.estimation.identification import Unidentified
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.solvers import Diagnosis, Problem, Solution, WarmStart

# On the way to a limit, a function has settled if a second step changes it by less than the first
# of these shares of what the first step did. Above the second share it has no finite limit.
_SETTLED, _UNSETTLED = 1e-3, 0.3
# The share of its size by which a function must move away from its limit for that to be in doubt.
_SETBACK = 0.01


@dataclass(frozen=True, eq=False)
class Estimability:
    """Arrays are over (series, entry)."""

    quantities: Quantities
    solution: Solution
    warm_start: WarmStart
    # By series, for those in which a coordinate is flat or runs away.
    unidentified: Callable[[], dict[int, Unidentified]]

    @property
    def rank(self) -> Array:
        """For each series, the number of parameters less that of the aliased directions."""
        rank = np.full(*self.solution.x.shape)
        if self.solution.has(Diagnosis.FLAT).any():
            for i, found in self.unidentified().items():
                rank[i] -= found.n_aliased
        return rank

    @cached_property
    @np.errstate(all="ignore")
    def _level_and_aliased(self) -> tuple[Array, Array]:
        """The functions that no unidentified direction moves, and those an aliased one moves."""
        is_function = ~self.quantities.is_parameter
        is_level, is_aliased = np.zeros((2, len(self.solution.x), len(is_function)), bool)
        for i, found in self.unidentified().items() if is_function.any() else ():
            [slopes] = self.quantities.slopes(self.warm_start.x[[i]], found.scale[None])
            moves = found.moves(slopes)
            is_aliased[i] = moves[:, : found.n_aliased].any(axis=1)
            is_known = np.isfinite(slopes).all(axis=1) & slopes.any(axis=1)
            is_level[i] = ~moves.any(axis=1) & is_known & bool(found.directions.size)
        has_integer = self.quantities.likelihood.parameters.space.integer.any()
        return is_level & is_function & ~has_integer, is_aliased & is_function

    @property
    def is_aliased(self) -> Array:
        """The functions that the data leave open, as in an empty cell."""
        return self._level_and_aliased[1]

    @cached_property
    def diagnoses(self) -> Array:
        """An estimable function is free of those of its flat coordinates."""
        diagnoses = self.quantities.diagnoses(self.solution)
        is_level, is_aliased = self._level_and_aliased
        if is_level.any():
            own = self.solution.diagnosis
            others = np.where(np.isin(own, [Diagnosis.FLAT, Diagnosis.RUNAWAY]), 0, own)
            spared = self.quantities.diagnoses(self.solution._replace(diagnosis=others))
            diagnoses = np.where(is_level, spared, diagnoses)
        return np.where(is_aliased, np.int8(Diagnosis.FLAT), diagnoses)

    @cached_property
    def values(self) -> Array:
        quantities, solution = self.quantities, self.solution
        values, likelihood = quantities(solution.x), quantities.likelihood
        on_ridge = solution.has(Diagnosis.RUNAWAY) & solution.has_maximum & ~solution.is_on_face
        for i in np.flatnonzero(on_ridge & np.any(quantities.coordinate < 0)).tolist():
            points = self.warm_start.x[i], solution.finite_x[i]
            runaway = _Runaway(likelihood.take([i]).problem, self.unidentified()[i], *points)
            values[i] = runaway.limits(quantities, values[i], self._level_and_aliased[0][i])
        quantities.at_faces(values, solution.face, solution.finite_x)
        values[self.is_aliased] = np.nan
        # An edge that an observation sets is that observation, to the last digit.
        for i, k in np.argwhere(np.isin(self.diagnoses, [Diagnosis.CONSTRAINT, Diagnosis.KINK])):
            data = np.concatenate([[], *(a[i % len(a)].ravel() for a in likelihood.data)])
            gaps = np.abs(data - values[i, k])
            if np.any(gaps <= 10 * tol.LAST_DIGITS * np.abs(values[i, k])):
                values[i, k] = data[np.nanargmin(gaps)]
        return values


class _Runaway(NamedTuple):
    """One series on a curved ridge, with a point inside and one far on the way out to infinity."""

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
