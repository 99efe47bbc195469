"""The likelihood of a model object, with the shortcuts that its family knows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiled import Compiled
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.reading import read_model
from likelihoodlab.models.building import build_model, censored_sides, column_name
from likelihoodlab.models.drawing import draw_like
from likelihoodlab.models.family import Family, Irregular
from likelihoodlab.models.mixture import Mixture
from likelihoodlab.models.observations import Observations
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate, Solution

# Compiled densities by their structure, and then by their number of rows.
_COMPILED: dict[Any, dict[int, Compiled]] = {}
# Up to `_FEW_ROWS`, padded sizes are powers of two. Beyond, they waste at most a quarter.
_LEAST_ROWS, _FEW_ROWS, _SIZES_PER_DOUBLING = 16, 256, 4
# How far out a coordinate stands in for the end of its range.
_AT_EDGE = 50.0


def padded_size(length: int) -> int:
    """The compiled size that serves this many rows. It depends on nothing but their number."""
    step = 2 ** (length - 1).bit_length() // (1 if length <= _FEW_ROWS else _SIZES_PER_DOUBLING * 2)
    return max(-(-length // step) * step, _LEAST_ROWS)


def likelihood_of(
    model: Family, observed: Observations, size: int | None = None
) -> "FamilyLikelihood":
    """Pad the data with rows of weight zero, so that data of a similar size share compiled code."""
    layout = tuple(map(tuple, (observed.columns, observed.by_row, observed.shared)))
    key = (model.kind, layout, censored_sides(observed))
    known, length = _COMPILED.setdefault(key, {}), observed.length
    if size is None or size < length:
        size = padded_size(length)
    observed = observed.padded(size)
    names = (*map(column_name, observed.columns), *observed.given)
    if size not in known:
        variable = names[1:] if observed.is_complete else names
        known[size] = Compiled(read_model(build_model(model, observed, {}), None, variable))
    pairs = zip(
        (*observed.columns.values(), *observed.given.values()),
        known[size].reading.data,
        strict=True,
    )
    data = tuple(np.ascontiguousarray(array, like.dtype) for array, like in pairs)
    likelihood = FamilyLikelihood(
        known[size],
        data,
        observed.weights,
        model,
        layout,
        length,
        observed.in_order,
    )
    return replace(likelihood, is_unbounded=bool(likelihood.known_spike.any()))


@np.errstate(all="ignore")
def quantile_rule(model: Family, count: int) -> tuple[Array, Array]:
    """Values and masses that stand for a distribution: the tanh-sinh rule on each of its halves."""
    t = np.linspace(-3.1, 3.1, count)
    tail = 0.5 / (1 + np.exp(np.pi * np.sinh(t)))
    halves = [
        (share, part.evaluate(side, tail))
        for share, part in model.weighted_parts
        for side in ("ppf", "isf")
    ]
    y = np.concatenate([values.ravel() for _, values in halves])
    mass = np.outer([share for share, _ in halves], tail * (1 - 2 * tail) * np.cosh(t)).ravel()
    return y, mass * np.isfinite(model.logpdf(y).ravel()) / mass.sum()


@dataclass(frozen=True, eq=False)
class FamilyLikelihood(Likelihood):
    model: Family
    # The names of the arrays of `data`: columns, fixed parameters by row, and shared ones.
    names: tuple[tuple[str, ...], ...]
    length: int
    keeps_order: bool

    @cached_property
    def observed(self) -> Observations:
        arrays = iter(self.data)
        columns, by_row, shared = ({name: next(arrays) for name in some} for some in self.names)
        return Observations(columns, by_row, shared, self.weights, self.length, self.keeps_order)

    @property
    def n_given(self) -> int:
        return self.length

    @property
    def in_order(self) -> bool:
        return self.keeps_order

    @property
    def is_discrete(self) -> bool:
        return self.model.support.whole

    @property
    def turn_from(self) -> Array:
        circular = [name for name in self.model.free if self.model.ranges[name].circular]
        return np.where(self._marking(circular), -np.pi, np.nan)

    def _marking(self, names: list[str]) -> Array:
        marked = np.zeros(self.parameters.space.size, bool)
        for name in names:
            marked[self.parameters.slices[name]] = True
        return marked

    def observations(self) -> dict[str, Array]:
        used = self.weights[:, : self.length] > 0
        columns = self.observed.columns.items()
        return {column_name(k): np.where(used, v[:, : self.length], np.nan) for k, v in columns}

    @property
    def fixed_by_row(self) -> dict[str, Array]:
        return {name: column[:, : self.length] for name, column in self.observed.by_row.items()}

    def distribution(self, x: Array) -> Family:
        """The model at a batch of points, with parameters over (point, row)."""
        values = {
            name: np.moveaxis(v, 0, -1)[..., None] for name, v in self.parameters.values(x).items()
        }
        return self.observed.bind(self.model).at(**values)

    def _coordinates(self, values: Mapping[str, Any]) -> Array:
        named = {k: v for k, v in values.items() if k in self.parameters.blocks}
        scalars = {k: np.squeeze(v, -1) if np.ndim(v) == 2 else v for k, v in named.items()}
        count = max([len(self), *(len(v) for v in named.values() if np.ndim(v) == 2)])
        return self.parameters.coordinates(scalars, (count,))

    @np.errstate(all="ignore")
    def starts(self) -> Array | None:
        starts = self.observed.bind(self.model).starts(self.observed.sample)
        if not starts:
            return None
        x = np.stack([self._coordinates(start) for start in starts], axis=1)
        return np.where(np.isfinite(x), x, self.parameters.space.centre)

    @property
    def has_one_maximum(self) -> bool:
        return self.model.has_one_maximum and self.observed.is_complete

    @property
    def has_corner(self) -> bool:
        return self.model.corner in self.model.free

    @property
    def known_spike(self) -> Array:
        spike = np.zeros(self.parameters.space.size, np.int8)
        # No row that is known only within an interval can have a density without limit.
        collapsing = self.model.collapsing
        for name, way in collapsing.items() if collapsing and self.is_exact.any() else ():
            spike[self.parameters.slices[name]] = way
        return spike

    def has_finite_information(self, x: Array) -> Array:
        known = self.distribution(x).has_finite_information
        if known is None:
            return super().has_finite_information(x)
        return np.broadcast_to(np.all(np.atleast_2d(known), axis=1), len(x))

    @np.errstate(all="ignore")
    def shortcut(self, held: Mapping[str, Array] | None = None) -> Solution | None:
        held = {name: value[:, None] for name, value in (held or {}).items()}
        model = self.observed.bind(self.model).at(**held)
        if not self.observed.is_complete:
            return None
        found = model.closed_form(self.observed.sample) if model.free else {}
        if found is None:
            return None
        found = {**found, **held}
        parts = {
            k: v if isinstance(v, Irregular) else Irregular(v, Fate.REGULAR)
            for k, v in found.items()
        }
        x = self._coordinates({name: part.value for name, part in parts.items()})
        solution = Solution.at(x, np.full(len(x), np.nan))
        if any(isinstance(value, Irregular) for value in found.values()):
            anchors = {k: p.value if p.anchor is None else p.anchor for k, p in parts.items()}
            solution.anchor[:] = self._coordinates(anchors)
            for name in model.free:
                solution.fate[:, self.parameters.slices[name]] = parts[name].fate
            for end in (0, 1):
                ends = {name: part.ends[end] for name, part in parts.items() if part.ends}
                solution.ends[:, end] = self._coordinates(ends)
        # The likelihood of counts is bounded, so an edge is its maximum. A density collapses there.
        edge = np.isinf(solution.anchor) & self.parameters.space.bounded
        solution.anchor[edge] = _AT_EDGE * np.sign(solution.anchor[edge])
        if self.is_discrete:
            solution.fate[edge] = Fate.EDGE
        else:
            solution.fate[edge.any(axis=1)] = Fate.COLLAPSED
            solution.value[edge.any(axis=1)] = np.inf
        solution.fate[~np.isfinite(solution.anchor).all(axis=1)] = Fate.UNKNOWN
        return solution

    @np.errstate(all="ignore")
    def exact_limits(self, below: float, above: float) -> dict[str, Array]:
        if not self.observed.is_complete:
            return {}
        limits = self.observed.bind(self.model).exact(self.observed.sample, below, above)
        return {
            k: np.hstack(np.broadcast_arrays(*v)) for k, v in limits.items() if k in self.model.free
        }

    def relabellings(self) -> Iterator[Callable[[Mapping[str, Array]], dict[str, Array]]]:
        return self.model.relabellings()

    @np.errstate(all="ignore")
    def disorder(self, x: Array) -> Array:
        return np.broadcast_to(self.model.disorder(self.parameters.values(x)), len(x))

    @property
    def why_not_simulated(self) -> str | None:
        return None

    def _simulate(
        self, values: dict[str, Array], rng: np.random.Generator, count: int
    ) -> Likelihood:
        first = self.take([0]).observed
        drawn = draw_like(first.bind(self.model).at(**values), first, rng, count)
        return likelihood_of(self.model, drawn, self.rows.size)

    def observing(self, other: Likelihood) -> Likelihood:
        if not isinstance(other, FamilyLikelihood):
            y = np.hstack(
                [array.reshape(len(array), -1) for array in other.observations().values()]
            )
            first = self.observed.expanded()
            if not first.is_complete:
                raise ModelError("Write both models as model objects, or both in PyMC.")
            return likelihood_of(self.model, replace(first, columns={"y": y}))
        mine = self.observed.expanded()
        if mine.length != other.length and mine.by_row:
            raise ModelError("A frequency table cannot carry parameters for each row. Expand it.")
        return likelihood_of(
            self.model, replace(other.observed, by_row=mine.by_row, shared=mine.shared)
        )

    @property
    def values(self) -> Array:
        return self.observed.columns["y"]

    @property
    def entries_by_variable(self) -> list[slice]:
        return [slice(None)]

    @property
    def row_of_entries(self) -> Array:
        return np.arange(self.rows.size)

    @property
    def is_exact(self) -> Array:
        return np.equal(*self.brackets())

    def with_values(self, y: Array) -> Self:
        exact, pairs = self.is_exact, self.observed.columns.items()
        own = [np.where(exact, y, v) if k in ("y", "lower", "upper") else v for k, v in pairs]
        return replace(self, data=(*own, *self.data[len(own) :]))

    def recorded(self) -> Array:
        columns = {name: column[0] for name, column in self.observed.columns.items()}
        defaults = {
            "lower": columns["y"],
            "upper": columns["y"],
            "floor": -np.inf,
            "ceiling": np.inf,
        }
        return np.stack(
            np.broadcast_arrays(*(columns.get(k, v) for k, v in defaults.items())), axis=1
        )

    def covariates(self) -> Iterator[Array]:
        return (column[0] for column in self.observed.by_row.values())

    @property
    def rows_are_alike(self) -> bool:
        return not self.observed.by_row and not self.observed.is_truncated

    @property
    def has_components(self) -> bool:
        return isinstance(self.model, Mixture)

    @property
    def entry_weights(self) -> Array:
        return self.weights

    def brackets(self) -> tuple[Array, Array]:
        columns = self.observed.columns
        return columns.get("lower", columns["y"] - self.is_discrete), columns.get(
            "upper", columns["y"]
        )

    @np.errstate(all="ignore")
    def cdf(self, x: Array, y: Array) -> Array:
        model, columns = self.distribution(x), self.observed.columns
        if not self.observed.is_truncated:
            return model.cdf(y)
        floor, ceiling = columns.get("floor", -np.inf), columns.get("ceiling", np.inf)
        near, here, far = (model.evaluate("logsf", at) for at in (floor, y, ceiling))
        return np.clip(np.expm1(here - near) / np.expm1(far - near), 0, 1)

    def sf(self, x: Array, y: Array) -> Array:
        return 1 - self.cdf(x, y) if self.observed.is_truncated else self.distribution(x).sf(y)

    @np.errstate(all="ignore")
    def quadrature(self, x: Array) -> Iterator[Likelihood] | None:
        """Nodes by quantiles. Identical rows need only one set, which is laid along the rows."""
        observed = self.observed
        if not observed.is_complete:
            return None
        if observed.by_row or self.model.support.circular:
            return super().quadrature(x)
        model = self.distribution(x[None])
        if self.is_discrete:
            first = model.quantile(1e-15).item()
            last = model.evaluate("isf", 1e-15).item()
            if not last - first < 1e6:
                return None
            y = np.arange(first, last + 1)
            mass = model.pdf(y).ravel()
        else:
            y, mass = quantile_rule(model, 400 if len(model.weighted_parts) > 1 else 64)
        lanes = -(-len(y) // self.rows.size)
        index = np.arange(lanes * self.rows.size).reshape(lanes, -1)
        weights = self.n_obs[0] * np.append(mass, 0)[np.minimum(index, len(y))]
        y = y[np.where(index < len(y), index, len(y) // 2)].astype(self.data[0].dtype)
        return iter([replace(self, data=(y, *self.data[1:]), weights=weights)])
