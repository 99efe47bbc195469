"""The resolution at which data were recorded, so that simulated data can be rounded alike."""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.likelihood import Likelihood

# The step of a grid is sought among this many fractions of the least gap between values.
_MOST_STEPS_IN_A_GAP = 10
# How far a value may lie from its grid point, in steps. Single precision needs this much.
_OFF_GRID = 1e-3
# Fewer distinct values than this could lie on a grid by chance.
_LEAST_DISTINCT = 4
_MOST_DIGITS = 4


class Resolution(NamedTuple):
    """Values lie on a grid, and may also have been cut to a few significant digits."""

    # The distinct values that were seen.
    seen: Array
    step: float
    digits: int | None

    @classmethod
    def of(cls, values: Array) -> "Resolution | None":
        seen = np.unique(values)
        gaps = np.diff(seen)
        # Arithmetic on rounded data can leave two forms of one value.
        gaps = gaps[gaps > tol.ROUNDING * np.abs(seen[1:])]
        if len(gaps) + 1 < (_LEAST_DISTINCT if len(seen) == len(values) else 3):
            return None
        for parts in range(1, _MOST_STEPS_IN_A_GAP + 1):
            multiples = np.round(gaps * parts / gaps.min())
            step = gaps.sum() / multiples.sum()
            if np.abs(gaps / step - multiples).max() < _OFF_GRID:
                return cls(seen, step, _significant_digits(seen, step))
        return None

    def round(self, y: Array) -> Array:
        y = y if self.digits is None else _to_digits(y, self.digits)
        y = self.seen[0] + self.step * np.round((y - self.seen[0]) / self.step)
        y = np.where(np.abs(y) < _OFF_GRID * self.step, 0.0, y)
        # A point that was seen keeps its very bits, as it may be a censoring limit.
        after = np.searchsorted(self.seen, y - self.step / 2).clip(max=len(self.seen) - 1)
        return np.where(np.abs(self.seen[after] - y) < self.step / 2, self.seen[after], y)


@np.errstate(all="ignore")
def _to_digits(y: Array, digits: int) -> Array:
    unit = 10.0 ** (np.floor(np.log10(np.abs(y))) + 1 - digits)
    return np.where(y == 0, y, unit * np.round(y / unit))


def _significant_digits(seen: Array, step: float) -> int | None:
    """Their number, if enough large values are coarser than the grid for that to be no chance."""
    for digits in range(1, _MOST_DIGITS + 1):
        if np.abs(_to_digits(seen, digits) - seen).max() < _OFF_GRID * step:
            coarser = np.abs(seen) >= 0.999 * step * 10**digits
            return digits if coarser.sum() >= _LEAST_DISTINCT else None
    return None


class Rounding:
    """Rounds simulated data sets as the observed one was, each variable at its own resolution."""

    def __init__(self, likelihood: Likelihood) -> None:
        values = likelihood.observed.values[0]
        exact = likelihood.observed.is_exact[0] & (likelihood.observed.weights[0] > 0)
        self._resolutions = [
            Resolution.of(values[part][exact[part]])
            for part in likelihood.observed.entries_by_variable
        ]

    def __call__(self, batch: Likelihood, x: Array) -> Likelihood:
        """`x` is the point at which the batch was drawn."""
        if not any(self._resolutions):
            return batch
        drawn = batch.observed.values
        y, step = drawn.astype(float), self._steps(batch)
        for part, resolution in zip(
            batch.observed.entries_by_variable, self._resolutions, strict=True
        ):
            if resolution is not None:
                y[:, part] = resolution.round(drawn[:, part])
        y = np.where(batch.observed.is_exact, y, drawn)
        # A value that rounds out of the support, as a short life does to zero, goes the other way.
        for other in (y + step * np.sign(drawn - y), drawn):
            rows = batch.observed.with_values(y).problem.terms(np.tile(x, (len(y), 1)))
            y = np.where(np.isfinite(rows[:, batch.observed.row_of_entries]), y, other)
        return batch.observed.with_values(y)

    def off_the_edges(self, batch: Likelihood, x: Array) -> Likelihood:
        """With a value that was rounded onto an end of the support in the middle of its half step.

        Its quantile residual would be infinite, and would hide every other.
        """
        if not any(self._resolutions):
            return batch
        y, step = batch.observed.values, self._steps(batch)
        at_bottom = batch.predictive.cdf(x, y - _OFF_GRID * step) == 0
        at_top = batch.predictive.cdf(x, y + _OFF_GRID * step) == 1
        return batch.observed.with_values(
            y + (1.0 * at_bottom - at_top) * batch.observed.is_exact * step / 4
        )

    def _steps(self, batch: Likelihood) -> Array:
        steps = np.zeros(batch.observed.values.shape[1])
        for part, resolution in zip(
            batch.observed.entries_by_variable, self._resolutions, strict=True
        ):
            steps[part] = 0.0 if resolution is None else resolution.step
        return steps
