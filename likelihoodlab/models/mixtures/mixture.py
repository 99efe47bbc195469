"""A mixture of any families."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial, reduce
from itertools import combinations, islice, permutations
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.models.family import Family, Values
from likelihoodlab.models.ranges import Range
from likelihoodlab.models.sample import Sample
from likelihoodlab.roots import invert

# The weight of the other rows in the start of a component whose own rows are tied.
_SPILL = 0.1


class Mixture(Family):
    """Each value comes from one of the `components`, chosen with the weights `w`.

    A component's parameters carry its position: `mu_0`, `sigma_0`, `mu_1`. Components that could
    swap places are ordered by location. With a free scale the likelihood is unbounded, and the
    estimate is the best interior maximum, with status "local".

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.Mixture([ll.Normal(0, 1), ll.Normal()], w=[0.5, 0.5]).free
    ['mu_1', 'sigma_1']
    """

    components: Sequence[Family]
    w: Any = None

    has_components = True
    special_cases = None

    def __post_init__(self) -> None:
        parts = self.components
        if not isinstance(parts, Sequence) or not all(isinstance(part, Family) for part in parts):
            raise ModelError("`components` must be a list of model objects, such as `ll.Normal()`.")
        if len(parts) < 2 or any(isinstance(part, Mixture) for part in parts):
            raise ModelError("`components` must list two or more families, none of them a mixture.")
        if len({(part.support.whole, part.support.circular) for part in parts}) > 1:
            raise ModelError("`components` must all be continuous, all counts or all directions.")
        if len({part.is_multivariate for part in parts}) > 1:
            raise ModelError("`components` must all be `MvNormal`, or none of them.")
        object.__setattr__(self, "components", tuple(parts))
        if self.w is not None:
            object.__setattr__(self, "w", self.ranges["w"].check("w", self.w))

    def __repr__(self) -> str:
        shown = np.round(self.w, 6).tolist() if isinstance(self.w, np.ndarray) else self.w
        weights = "" if self.w is None else f", w={shown!r}"
        return f"Mixture({list(self.components)}{weights})"

    @property
    def kind(self) -> Any:
        return tuple(part.kind for part in self.components)

    @property
    def support(self) -> Range:  # type: ignore[override]
        parts = [part.support for part in self.components]
        lower = min(part.lower for part in parts)
        upper = max(part.upper for part in parts)
        closed = any(part.closed and part.lower == lower for part in parts)
        return Range(lower, upper, closed, parts[0].whole, parts[0].circular)

    def _numbered(self, of_part: Callable[[Family], Mapping[str, Any]]) -> Values:
        return {
            f"{name}_{i}": value
            for i, part in enumerate(self.components)
            for name, value in of_part(part).items()
        }

    @property
    def ranges(self) -> dict[str, Range]:
        return {"w": Range(0, 1, simplex=len(self.components))} | self._numbered(lambda p: p.ranges)

    @property
    def stated(self) -> Values:
        return ({} if self.w is None else {"w": self.w}) | self._numbered(lambda part: part.stated)

    def at(self, **values: Any) -> Self:
        other = copy(self)
        other.__dict__["w"] = values.get("w", self.w)
        other.__dict__["components"] = tuple(
            part.at(
                **{name: values[f"{name}_{i}"] for name in part.ranges if f"{name}_{i}" in values}
            )
            for i, part in enumerate(self.components)
        )
        return other

    def prepare(self, y: Array) -> Array:
        return self.components[0].prepare(y)

    @property
    def tail_index(self) -> Any:
        indices = [part.tail_index for part in self.components]
        return None if any(index is None for index in indices) else reduce(np.minimum, indices)

    @property
    def has_sampler(self) -> bool:
        return all(one.has_sampler for one in self.components)

    @property
    def weighted_parts(self) -> list[tuple[Any, Family]]:
        return list(zip(self.w, self.components, strict=True))

    def dist(self) -> Any:
        return pm.Mixture.dist(pt.as_tensor(self.w).T, [part.dist() for part in self.components])

    def _graph(self, method: str, value: Any) -> Any:
        parts = [getattr(part, method)(value) for part in self.components]
        return pt.logsumexp(pt.stack([pt.log(self.w[i]) + p for i, p in enumerate(parts)]), axis=0)

    def graph_logp(self, value: Any) -> Any:
        return self._graph("graph_logp", value)

    def graph_logcdf(self, value: Any) -> Any:
        return self._graph("graph_logcdf", value)

    def graph_logsf(self, value: Any) -> Any:
        return self._graph("graph_logsf", value)

    @np.errstate(all="ignore")
    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        """The weights run along the first axis of `w`."""
        self.require_given()
        lower, upper = self.support.lower, self.support.upper
        if method == "ppf":
            return invert(self.cdf, first[0], lower, upper)
        if method == "isf":
            return invert(lambda x: -self.sf(x), -np.asarray(first[0]), lower, upper)
        parts = [part.evaluate(method, *first, **options) for part in self.components]
        if method == "rvs":
            level = options["random_state"].random(options["size"])
            level = level[..., None] if self.is_multivariate else level
            return np.select([level < edge for edge in np.cumsum(self.w, axis=0)], parts, parts[-1])
        if method == "var":
            means = [part.mean() - self.mean() for part in self.components]
            squares = [np.outer(mean, mean) if self.is_multivariate else mean**2 for mean in means]
            parts = [variance + square for variance, square in zip(parts, squares, strict=True)]
        pairs = zip(self.w, parts, strict=True)
        if method.startswith("log"):
            return special.logsumexp(
                np.broadcast_arrays(*(np.log(w) + p for w, p in pairs)), axis=0
            )
        return sum(w * part for w, part in pairs)

    def starts(self, sample: Sample) -> list[Values]:
        """Give each component a slice of the data: by value, and by distance from the middle."""
        count, found = len(self.components), []
        distance = sample.of(np.abs(sample.y - sample.median))
        even = np.linspace(0, 1, count + 1)
        slicings = [(sample, even), (sample, even**2.5), (sample, 1 - even[::-1] ** 2.5)]
        for order in islice(self._distinct_orders(), 6):
            for by, cuts in [*slicings, (distance, even**0.4)]:
                start: Values = {"w": np.diff(cuts)[list(order)]}
                for i, (part, slot) in enumerate(zip(self.components, order, strict=True)):
                    inside = (by.y >= by.quantile(cuts[slot])) & (
                        by.y <= by.quantile(cuts[slot + 1])
                    )
                    possible = part.support.holds(sample.y)
                    y = np.where(possible, sample.y, np.clip(0.5, part.support.lower, 1.0))
                    # A slice of tied values would start its component on a spike.
                    within = sample.of(y).weighted(inside)
                    is_tied = (within.highest == within.lowest) & (not part.support.whole)
                    outside = np.where(is_tied, _SPILL, tol.SAME_VALUE)
                    own = part.starts(sample.of(y).weighted((inside + outside) * possible))
                    start |= {f"{k}_{i}": v for k, v in (own[0] if own else {}).items()}
                found.append(start)
        return found

    def _alike(self, i: int, j: int) -> bool:
        a, b = self.components[i], self.components[j]
        return (
            a.kind == b.kind
            and (a.free, a.formulas) == (b.free, b.formulas)
            and all(np.array_equal(value, b.given[name]) for name, value in a.given.items())
            and ("w" not in self.given or self.w[i] == self.w[j])
        )

    @property
    def has_like_components(self) -> bool:
        return all(self._alike(0, j) for j in range(1, len(self.components)))

    @property
    def is_multivariate(self) -> bool:  # type: ignore[override]
        return self.components[0].is_multivariate

    def _pairs_alike(self) -> list[tuple[int, int]]:
        return [pair for pair in combinations(range(len(self.components)), 2) if self._alike(*pair)]

    def _distinct_orders(self) -> Iterator[tuple[int, ...]]:
        pairs = self._pairs_alike()
        orders = permutations(range(len(self.components)))
        return (o for o in islice(orders, 5040) if all(o[i] < o[j] for i, j in pairs))

    def relabellings(self) -> Iterator[Callable[[Mapping[str, Array]], Values]]:
        for i, j in self._pairs_alike():
            yield partial(self._swapped, i, j)

    def _swapped(self, i: int, j: int, values: Mapping[str, Array]) -> Values:
        swapped = dict(values)
        for name in self.components[i].free:
            first, second = f"{name}_{i}", f"{name}_{j}"
            swapped[first], swapped[second] = values[second], values[first]
        if "w" in values:
            swapped["w"] = values["w"].copy()
            swapped["w"][..., [i, j]] = values["w"][..., [j, i]]
        return swapped

    def disorder(self, values: Mapping[str, Array]) -> Array:
        placed = self.at(**{name: value[:, None] for name, value in values.items()}).components

        pairs = [
            (i, j) for i, j in self._pairs_alike() if placed[i].given and self.components[i].free
        ]
        places = {k: np.mean(placed[k].place, axis=-1) for pair in pairs for k in pair}
        return np.sum([(j - i) * (places[i] > places[j]) for i, j in pairs], axis=0)

    @property
    def collapsing(self) -> dict[str, int]:
        # A component can shrink onto an observation only if it is free to move there too.
        return self._numbered(
            lambda part: dict([part.narrowing] if part.narrowing and not part.given else [])
        )

    @property
    def has_finite_information(self) -> Any:
        return None
