"""The values that a parameter or an observation may take, and a flat prior over them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.inputs import as_column, as_numbers

# Beyond every integer that the support is probed at, so it reads as no limit.
_NO_INTEGER_LIMIT = 2**53


@dataclass(frozen=True)
class Range:
    lower: float = -np.inf
    upper: float = np.inf
    # Whether the finite ends belong to it.
    closed: bool = False
    whole: bool = False
    # An angle in radians.
    circular: bool = False
    # The number of weights, for a vector that sums to one.
    simplex: int = 0
    # The dim of a vector of coefficients, standard deviations or correlations.
    dim: str = ""
    # Whether it is a rising vector, and whether it counts only in relation to such a vector.
    ordered: bool = False
    is_relative: bool = False
    # The names of a simplex's entries, if they are not their positions.
    names: tuple[str, ...] = ()

    @property
    def is_vector(self) -> bool:
        """Whether a value is one vector for all rows, with its entries along the first axis."""
        return bool(self.simplex or self.ordered)

    def __str__(self) -> str:
        kind = "whole numbers" if self.whole else "numbers"
        if np.isfinite(self.lower) and np.isfinite(self.upper):
            between = "from {:g} to {:g}" if self.closed else "strictly between {:g} and {:g}"
            return f"{kind} {between.format(self.lower, self.upper)}"
        if np.isfinite(self.lower):
            return f"{kind} {'from {:g} up' if self.closed else 'above {:g}'}".format(self.lower)
        return f"{kind} below {self.upper:g}" if np.isfinite(self.upper) else f"finite {kind}"

    def holds(self, values: Any) -> Array:
        inside = (values > self.lower) & (values < self.upper)
        if self.closed:
            inside = (values >= self.lower) & (values <= self.upper) & np.isfinite(values)
        return inside & (values == np.round(values)) if self.whole else inside

    def near(self, value: float) -> float:
        """The value if the range holds it, and else one that it does."""
        value = float(np.round(value) if self.whole else value)
        if self.holds(np.float64(value)):
            return value
        if np.isfinite(self.upper - self.lower):
            inside = (self.lower + self.upper) / 2
        else:
            inside = self.lower + 1 if np.isfinite(self.lower) else min(self.upper - 1, 0.0)
        return float(np.round(inside) if self.whole else inside)

    def within(self, other: "Range") -> "Range":
        """The part of it that lies in another range. Whole numbers include their ends."""
        lower, upper = max(self.lower, other.lower), min(self.upper, other.upper)
        if not self.whole:
            return self if (lower, upper) == (self.lower, self.upper) else Range(lower, upper)
        lower, upper = float(np.ceil(lower)), float(np.floor(upper))
        return Range(lower, upper, bool(np.isfinite([lower, upper]).any()), whole=True)

    def check(self, name: str, value: Any) -> Any:
        """A copy in double precision, with any labels of its rows. Text and tensors stay."""
        if isinstance(value, pt.TensorVariable):
            return value
        if isinstance(value, str) and "~" in value:
            if self.whole or self.ordered:
                cause = "it is a vector" if self.ordered else "it is a whole number"
                raise ModelError(f"`{name}` cannot have the formula {value!r}, because {cause}.")
            return value
        if isinstance(value, str) and not self.is_vector:
            return value
        try:
            values = as_numbers(value, name)
        except DataError as error:
            remedy = f'Leave `{name}` out to estimate it, or give a formula such as "~ x".'
            raise ModelError(f"{error} {remedy}") from None
        if not (inside := self.holds(values)).all():
            raise ModelError(
                f"`{name}` takes {self}, not {values[~inside].flat[0]:g}. "
                "Correct it, or leave it out to estimate it."
            )
        if self.simplex and (
            values.shape != (self.simplex,) or abs(values.sum() - 1) > 10 * tol.SAME_VALUE
        ):
            raise ModelError(
                f"`{name}` must be {self.simplex} weights that sum to 1, not {value!r}."
            )
        if self.ordered and (values.ndim != 1 or np.any(np.diff(values) <= 0)):
            raise ModelError(f"`{name}` must be a list of rising numbers, not {value!r}.")
        if isinstance(value, xr.DataArray) and value.ndim and not self.is_vector:
            return value.copy(data=values)
        if isinstance(value, pd.Series | pd.DataFrame) and not self.is_vector:
            return pd.Series(as_column(values, name), value.index)
        return values[()]

    def flat_prior(self, name: str, start: Any = None) -> Any:
        if self.ordered:
            start = (
                np.arange(len(pm.modelcontext(None).coords[self.dim]), dtype=float)
                if start is None
                else np.ravel(start)
            )
            return pm.Flat(
                name, dims=self.dim, transform=pm.distributions.transforms.ordered, initval=start
            )
        if self.dim and not self.simplex:
            options = {"dims": self.dim, "initval": start if start is None else np.ravel(start)}
            if np.isfinite(self.upper):
                return pm.Uniform(name, self.lower, self.upper, **options)
            return (pm.HalfFlat if self.lower == 0 else pm.Flat)(name, **options)
        if self.simplex:
            return pm.Dirichlet(name, np.ones(self.simplex), dims=self.dim or None, initval=start)
        if self.whole:
            lower, upper = np.clip([self.lower, self.upper], -_NO_INTEGER_LIMIT, _NO_INTEGER_LIMIT)
            start = np.clip(0, lower, upper) if start is None else start
            return pm.DiscreteUniform(name, int(lower), int(upper), initval=int(start))
        if np.isfinite(self.upper - self.lower):
            return pm.Uniform(name, self.lower, self.upper, initval=start)
        if self.lower == 0:
            return pm.HalfFlat(name, initval=start)
        ends = [end if np.isfinite(end) else None for end in (self.lower, self.upper)]
        bounds = None if ends == [None, None] else pm.distributions.transforms.Interval(*ends)
        return pm.Flat(name, default_transform=bounds, initval=start)


REAL = Range()
POSITIVE = Range(0)
NON_NEGATIVE = Range(0, closed=True)
PROBABILITY = Range(0, 1, closed=True)
COUNT = Range(0, closed=True, whole=True)
