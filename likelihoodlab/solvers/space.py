"""Box bounds, as a map from unconstrained coordinates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array


@dataclass(frozen=True, eq=False)
class Space:
    """A log for one bound, a logit for two. An infinite coordinate is the bound itself.

    Coordinates rise with the values that they stand for. Integers are their own coordinates.
    """

    lower: Array
    upper: Array
    integer: Array

    @property
    def size(self) -> int:
        return len(self.lower)

    @property
    def has_lower(self) -> Array:
        return np.isfinite(self.lower) & ~self.integer

    @property
    def has_upper(self) -> Array:
        return np.isfinite(self.upper) & ~self.integer

    @property
    def bounded(self) -> Array:
        return self.has_lower | self.has_upper

    @property
    def centre(self) -> Array:
        return np.where(self.integer, np.clip(0.0, self.lower, self.upper), 0.0)

    def part(self, which: Any) -> "Space":
        return Space(self.lower[which], self.upper[which], self.integer[which])

    @np.errstate(all="ignore")
    def natural(self, x: Any, xp: Any = np) -> Any:
        """The values that the coordinates stand for. `xp` is NumPy or `jax.numpy`."""
        below, above = self.has_lower, self.has_upper
        lower = np.where(below, self.lower, 0.0)
        upper = np.where(above, self.upper, 0.0)
        if below.all() and not above.any():
            return lower + xp.exp(x)
        value = x
        if (mask := below & ~above).any():
            value = xp.where(mask, lower + xp.exp(xp.where(mask, x, 0.0)), value)
        if (mask := above & ~below).any():
            value = xp.where(mask, upper - xp.exp(xp.where(mask, -x, 0.0)), value)
        if (mask := below & above).any():
            # Measuring from the nearer bound keeps small gaps exact.
            odds = xp.exp(xp.where(x > 0, -x, x))
            gap = (upper - lower) * odds / (1 + odds)
            value = xp.where(mask, xp.where(x > 0, upper - gap, lower + gap), value)
        return value

    @np.errstate(all="ignore")
    def coordinates(self, natural: Array) -> Array:
        """The inverse of `natural`, with NaN for a value out of range."""
        from_lower = np.where(self.has_lower, np.log(natural - self.lower), 0.0)
        from_upper = np.where(self.has_upper, np.log(self.upper - natural), 0.0)
        x = np.where(self.bounded, from_lower - from_upper, natural)
        return np.where((natural >= self.lower) & (natural <= self.upper), x, np.nan)

    @np.errstate(all="ignore")
    def slope(self, x: Array) -> Array:
        odds = np.exp(-np.abs(x))
        between = (self.upper - self.lower) * odds / (1 + odds) ** 2
        one_sided = np.exp(np.where(self.has_lower, x, -x))
        return np.select([self.has_lower & self.has_upper, self.bounded], [between, one_sided], 1.0)

    def curvature(self, x: Array) -> Array:
        """The second derivative of each value over its first."""
        both = self.has_lower & self.has_upper
        return np.where(both, -np.tanh(x / 2), 1.0 * self.has_lower - self.has_upper)

    def confine(self, x: Array) -> Array:
        limit = np.where(self.bounded, tol.COORDINATE_LIMIT, tol.LARGE)
        return np.clip(x, -limit, limit)

    @np.errstate(all="ignore")
    def off_bounds(self, x: Array) -> Array:
        """The nearest coordinates whose values are not rounded onto one of two bounds."""
        reach = np.log(self.upper - self.lower) - np.log(
            2 * np.spacing(np.abs([self.lower, self.upper]))
        )
        least, most = np.where(self.has_lower & self.has_upper, reach, np.inf)
        return np.clip(x, -least, most)

    def magnitude(self, x: Array) -> Array:
        """A large move in each coordinate, for use where the likelihood suggests no scale."""
        return np.where(self.bounded | (x == 0), 1.0, np.abs(x))

    @np.errstate(all="ignore")
    def resolution(self, x: Array) -> Array:
        """The smallest move in each coordinate that changes its value."""
        of_value = np.spacing(np.abs(self.natural(x))) / self.slope(x)
        return np.fmax(np.spacing(np.abs(x)), of_value)
