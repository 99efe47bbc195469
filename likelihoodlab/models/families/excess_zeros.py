"""Outcomes whose zeros have a probability of their own: zero-inflated and hurdle models."""

from copy import copy
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt

from likelihoodlab.errors import ModelError
from likelihoodlab.models.custom_dist import custom_dist
from likelihoodlab.models.families.categories import Categorical, Ordinal
from likelihoodlab.models.family import Family, Values
from likelihoodlab.models.ranges import COUNT, PROBABILITY, Range
from likelihoodlab.models.sample import Sample

# The starts take these shares of the observed zeros to be in excess.
_EXCESS_SHARES = (0.5, 0.1, 0.9)
# A mean that stands for zero under a hurdle, at which SciPy still finds the quantiles.
_LEAST_MEAN = 1e-9


class _ExcessZeros(Family):
    """Above zero, its probabilities are a multiple of those of `family`."""

    family: Family
    psi: Any = None

    needs_few_starts = True
    special_cases = None

    def __post_init__(self) -> None:
        inner = self.family
        is_count = isinstance(inner, Family) and inner.support.whole and inner.support.upper > 1
        is_amount = isinstance(inner, Family) and not is_count and inner.support.lower == 0
        is_amount = is_amount and not inner.support.whole and isinstance(self, Hurdle)
        if (
            not (is_count or is_amount)
            or isinstance(inner, Categorical | Ordinal)
            or "psi" in inner.ranges
            or inner.has_components
        ):
            raise ModelError(
                "`family` must be a model object for counts, such as `ll.Poisson()`, not "
                f"{inner!r}. For positive amounts with zeros, write `ll.Hurdle(ll.Gamma())`."
            )
        if self.psi is not None:
            object.__setattr__(self, "psi", PROBABILITY.check("psi", self.psi))

    def __repr__(self) -> str:
        shown = (
            "[...]"
            if np.ndim(self.psi)
            else repr(self.psi)
            if isinstance(self.psi, str)
            else self.psi
        )
        return f"{self.name}({self.family!r}{'' if self.psi is None else f', psi={shown}'})"

    @property
    def kind(self) -> Any:
        return type(self), self.family.kind

    @property
    def support(self) -> Range:  # type: ignore[override]
        return Range(0, self.family.support.upper, closed=True) if self.has_mass_at_zero else COUNT

    @property
    def has_mass_at_zero(self) -> bool:
        return not self.family.support.whole

    @property
    def ranges(self) -> dict[str, Range]:
        return self.family.ranges | {"psi": PROBABILITY}

    @property
    def stated(self) -> Values:
        return self.family.stated | ({} if self.psi is None else {"psi": self.psi})

    @property
    def always_given(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.family.always_given

    def at(self, **values: Any) -> Self:
        other = copy(self)
        other.__dict__["psi"] = values.pop("psi", self.psi)
        other.__dict__["family"] = self.family.at(**values)
        return other

    def limits(self) -> tuple[Any, Any]:
        return self.family.limits()

    def dist(self) -> Any:
        return custom_dist(self)

    @property
    def _multiple(self) -> Any:
        raise NotImplementedError

    def _counts(self, rng: np.random.Generator, size: Any) -> Any:
        """Draws from the part that has the probability `psi`."""
        return self.family.evaluate("rvs", size=size, random_state=rng)

    @np.errstate(all="ignore")
    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        self.require_given()
        inner, multiple = self.family, self._multiple
        if method in ("mean", "var"):
            mean = multiple * inner.mean()
            return (
                mean
                if method == "mean"
                else multiple * (inner.variance() + inner.mean() ** 2) - mean**2
            )
        if method == "rvs":
            rng, size = options["random_state"], options["size"]
            return np.where(rng.random(size) < self.psi, self._counts(rng, size), 0)
        if method in ("ppf", "isf"):
            tail = np.asarray(first[0]) if method == "isf" else 1 - np.asarray(first[0])
            above = inner.evaluate("isf", np.minimum(tail / multiple, 1.0))
            return np.where(tail >= multiple, 0.0, np.maximum(above, 0.0))[()]
        y = np.asarray(first[0])
        if method == "logpdf":
            at_zero = np.log1p(-multiple * inner.sf(0))
            return np.where(y == 0, at_zero, np.log(multiple) + inner.logpdf(y))[()]
        above = np.where(y < 0, 0.0, np.log(multiple) + inner.evaluate("logsf", y))
        found = above if method.endswith("sf") else np.log(-np.expm1(above))
        return (found if method.startswith("log") else np.exp(found))[()]


class ZeroInflated(_ExcessZeros):
    """A count from `family` with probability `psi`, and otherwise zero.

    Both may follow formulas. As in PyMC, `psi` is the probability of the count part, so its
    coefficients have the opposite signs to those of R's pscl and glmmTMB.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.ZeroInflated(ll.Poisson(4), psi=0.75).mean())
    3.0
    """

    @property
    def _multiple(self) -> Any:
        return self.psi

    def graph_logp(self, value: Any) -> Any:
        counted = pt.log(self.psi) + self.family.graph_logp(value)
        return pt.switch(
            pt.eq(value, 0), counted + pt.softplus(pt.log1p(-self.psi) - counted), counted
        )

    def starts(self, sample: Sample) -> list[Values]:
        is_zero = sample.y == 0
        zeros = (sample.of(is_zero).total + 0.5) / (sample.size + 1)
        return [
            start | {"psi": 1 - share * zeros}
            for share in _EXCESS_SHARES
            for start in self.family.starts(sample.weighted(1 - share * is_zero))[:1]
        ]


class Hurdle(_ExcessZeros):
    """A value above zero with probability `psi`, and otherwise zero.

    Such a value comes from `family`, given that it is not zero. That may be a family of counts, or
    of positive amounts such as `Gamma` or `LogNormal`. Both parts may follow formulas.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> round(float(ll.fit(ll.Hurdle(ll.Poisson()), [0, 1, 2, 5]).estimate["psi"]), 6)
    0.75
    """

    @property
    def _multiple(self) -> Any:
        return self.psi / self.family.sf(0)

    def _counts(self, rng: np.random.Generator, size: Any) -> Any:
        """Only the draws that are zero need the slow quantile function."""
        counts = np.array(super()._counts(rng, size), float)
        if self.has_mass_at_zero:
            return self.family.inside_support(counts)
        is_zero = counts == 0
        own = self.family.mapped(lambda value: np.broadcast_to(value, counts.shape)[is_zero])
        counts[is_zero] = np.maximum(own.evaluate("isf", rng.random(is_zero.sum()) * own.sf(0)), 1)
        return counts

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        """As the mean of `family` falls to zero, every count above zero becomes a one."""
        self.require_given()
        name, model = self.family.mean_parameter, self
        if name is not None and not self.has_mass_at_zero:
            model = self.at(**{name: np.maximum(self.given[name], _LEAST_MEAN)})
        return _ExcessZeros.evaluate(model, method, *first, **options)

    def graph_logp(self, value: Any) -> Any:
        if self.has_mass_at_zero:
            inside = self.family.support.near(1.0)
            positive = self.family.graph_logp(pt.switch(pt.eq(value, 0), inside, value))
        else:
            at_zero = self.family.graph_logp(pt.zeros_like(value))
            positive = self.family.graph_logp(value) - pt.log1mexp(at_zero)
        return pt.switch(pt.eq(value, 0), pt.log1p(-self.psi), pt.log(self.psi) + positive)

    def starts(self, sample: Sample) -> list[Values]:
        psi = (sample.of(sample.y > 0).total + 0.5) / (sample.size + 1)
        samples = [sample.weighted(sample.y > 0), sample]
        if self.has_mass_at_zero:
            samples = [
                samples[0].of(np.where(sample.y > 0, sample.y, self.family.support.near(1.0)))
            ]
        return [start | {"psi": psi} for some in samples for start in self.family.starts(some)[:1]]
