"""A compiled density with its data: one data set, or a batch of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, combinations, pairwise
from typing import Self

import numpy as np

from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiled import Compiled
from likelihoodlab.likelihood.graphs import evaluate, sources_of
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.quadrature import quadrature
from likelihoodlab.likelihood.reading import Reading
from likelihoodlab.likelihood.rows import Rows
from likelihoodlab.solvers.problem import Array, Data, Problem
from likelihoodlab.solvers.solution import Solution
from likelihoodlab.solvers.spikes import edge_exponent
from likelihoodlab.streams import stream

_MOST_LABELS = 8


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Weights and data have a leading axis with an entry for each data set, or one for all.

    This class knows only what a `pm.Model` tells. A model object's subclass adds its theory.
    """

    compiled: Compiled
    data: Data
    # How often each row was observed. Rows of weight zero pad the data to the compiled size.
    weights: Array
    # Whether theory or a search has shown that it grows without limit at a degenerate edge.
    is_unbounded: bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, compiled: Compiled) -> "Likelihood":
        """The likelihood of the data that the model itself holds."""
        data = tuple(array[None] for array in compiled.reading.data)
        return Likelihood(compiled, data, np.ones((1, compiled.rows.size)))

    def __len__(self) -> int:
        return max(len(array) for array in (self.weights, *self.data))

    @property
    def reading(self) -> Reading:
        return self.compiled.reading

    @property
    def parameters(self) -> Parameters:
        return self.compiled.parameters

    @property
    def rows(self) -> Rows:
        return self.compiled.rows

    @property
    def problem(self) -> Problem:
        return Problem.of(self.compiled, self.weights, self.data, self.is_unbounded)

    def take(self, which: Array | list[int] | slice) -> Self:
        weights, *data = (a if len(a) == 1 else a[which] for a in (self.weights, *self.data))
        return replace(self, weights=weights, data=tuple(data))

    # The data.

    @property
    def n_given(self) -> int:
        """The number of rows as the user counts them, without the padding."""
        return self.rows.size

    @property
    def n_obs(self) -> Array:
        return np.broadcast_to(self.weights.sum(axis=1), len(self))

    @property
    def sample_size(self) -> Array:
        """The n of large-sample theory: the rows, with a time series counted at its length.

        Scalar potentials hide it, and it is then NaN.
        """
        observed, groups = self.reading.observed, self.rows.groups
        single = [group.names[0] for group in groups if len(group.rows) == 1]
        if not observed and len(single) == len(groups):
            return np.full(len(self), np.nan)
        series = (one for one in observed if one.name in single and one.input.dtype == "float64")
        return self.n_obs + sum(one.data.size - 1 for one in series)

    @property
    def in_order(self) -> bool:
        """Whether the rows are still in the user's order."""
        return True

    @property
    def is_discrete(self) -> bool:
        observed = self.reading.observed
        return bool(observed) and all(one.input.dtype != "float64" for one in observed)

    def observations(self) -> dict[str, Array]:
        """The observed values of each data set, in the user's shape, with NaN where missing."""
        found = {}
        for observed, array in zip(self.reading.observed, self.data, strict=False):
            found[observed.name] = array
            if observed.present is not None:
                found[observed.name] = np.full((len(array), *observed.present.shape), np.nan)
                found[observed.name][:, observed.present] = array.reshape(len(array), -1)
        return found

    @property
    def values(self) -> Array:
        """The observed entries of all variables side by side, over (data set, entry)."""
        return _side_by_side(self.data[: len(self.reading.observed)])

    @property
    def entries_by_variable(self) -> list[slice]:
        ends = [0, *accumulate(one.data.size for one in self.reading.observed)]
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def row_of_entries(self) -> Array:
        observed = enumerate(self.reading.observed)
        return np.concatenate(
            [self.rows.of_entries(i, one.data.shape).ravel() for i, one in observed]
        )

    @property
    def is_exact(self) -> Array:
        """Which entries are continuous measurements, as opposed to counts or censored values."""
        parts = [
            np.full(a.shape, a.dtype == float) for a in self.data[: len(self.reading.observed)]
        ]
        for covariate, bound in zip(self.reading.covariates, self.data[len(parts) :], strict=True):
            if covariate.censors:
                i = covariate.censors[0]
                parts[i] &= self.data[i] != bound
        return _side_by_side(parts) > 0

    def with_values(self, y: Array) -> Self:
        """The same with other observed entries, over (data set, entry)."""
        return replace(self, data=self._with_entries(y))

    def recorded(self) -> Array:
        """How each entry of the first data set was recorded, over (entry, 4).

        The columns are the ends of the interval in which it lies, which are equal for an exact
        value, and the bounds of its truncation. Bounds that are estimated are not data.
        """
        parts = [np.zeros((0, 4))]
        for one, [y, *_] in zip(self.reading.observed, self.data, strict=False):
            bounds = []
            for pair in (one.censoring, one.truncation):
                for end, graph in zip((-np.inf, np.inf), pair or (None, None), strict=True):
                    is_data = graph is not None and not sources_of(graph, self.reading.inputs)
                    bounds.append(evaluate([graph], {})[0] if is_data else end)
            ends = np.where(y <= bounds[0], -np.inf, y), np.where(y >= bounds[1], np.inf, y)
            parts.append(np.stack(np.broadcast_arrays(*ends, *bounds[2:]), axis=-1).reshape(-1, 4))
        return np.concatenate(parts)

    def covariates(self) -> Iterator[Array]:
        """The distinct columns among the model's data that have a value for each observed entry."""
        size, seen = self.values.shape[1], set()
        own = max(len(self.reading.observed), 1)
        for array in (*self.compiled.constants, *(array[0] for array in self.data[own:])):
            if size in array.shape:
                for column in np.moveaxis(array, array.shape.index(size), -1).reshape(-1, size):
                    ranks = np.unique(column, return_inverse=True)[1]
                    if ranks.any() and np.isfinite(column).all() and ranks.tobytes() not in seen:
                        seen.add(ranks.tobytes())
                        yield column.astype(float)

    @property
    def rows_are_alike(self) -> bool:
        """Whether all rows are known to have one distribution."""
        return False

    def brackets(self) -> tuple[Array, Array]:
        """For each observed entry, the interval (lower, upper] that it stands for."""
        y = self.values
        return y - 1 if self.is_discrete else np.nextafter(y, -np.inf), y

    @property
    def entry_weights(self) -> Array:
        """How often each entry of `brackets` was observed."""
        return np.ones((1, sum(one.data.size for one in self.reading.observed)))

    @property
    def is_binned(self) -> bool:
        """Whether the first data set holds only counts, or intervals that do not overlap."""
        lower, upper = (end[0, self.entry_weights[0] > 0] for end in self.brackets())
        edges = np.unique([lower, upper])
        steps = np.searchsorted(edges, upper) - np.searchsorted(edges, lower)
        return bool(np.all((np.nextafter(lower, np.inf) < upper) & (steps == 1)))

    def observing(self, other: "Likelihood") -> "Likelihood":
        """This model with the observations of another's batch."""
        theirs = [other.brackets()[1][:, other.entry_weights[0] > 0]]
        bounds = [i for i, one in enumerate(self.reading.covariates) if one.censors]
        first = len(self.reading.observed)
        if theirs[0].shape[1] != self.entry_weights.size or not first:
            raise ModelError("Write both models in PyMC, with observed variables of one shape.")
        data = list(self._with_entries(theirs[0]))
        for i in bounds:
            data[first + i] = other.data[first + i]
        return replace(self, data=tuple(data))

    def _with_entries(self, y: Array) -> Data:
        observed = self.reading.observed
        parts = np.split(y, np.cumsum([one.data.size for one in observed])[:-1], axis=1)
        pairs = zip(parts, observed, strict=True)
        own = [part.reshape(-1, *one.data.shape).astype(one.data.dtype) for part, one in pairs]
        return (*own, *self.data[len(own) :])

    # Where the maximum may be.

    @property
    def default_start(self) -> Array:
        """The centre of each prior, which is a guess like any other."""
        start = self.parameters.coordinates(self.reading.start)
        return np.where(np.isfinite(start), start, self.parameters.space.centre)

    def starts(self) -> Array | None:
        """Starts worked out from each data set, over (data set, start, coordinate), if known."""
        return None

    def hints(self) -> Array:
        """The distinct values among the first data set and the model's constants."""
        arrays = [*(array[0] for array in self.data), *self.compiled.constants]
        values = np.concatenate(
            [np.ravel(a)[:: a.size // 20_000 + 1] for a in arrays] or [np.zeros(0)]
        )
        return np.unique(values[np.isfinite(values)].astype(float))

    @property
    def has_one_maximum(self) -> bool:
        """Whether theory rules out a second maximum, so that there is no need to search."""
        return False

    @property
    def has_corner(self) -> bool:
        """Whether theory puts the maximum on a corner."""
        return False

    @property
    def known_spike(self) -> Array:
        """The way in which theory says that each coordinate makes the likelihood unbounded."""
        return np.zeros(self.parameters.space.size, np.int8)

    def has_finite_information(self, x: Array) -> Array:
        """Whether large-sample theory holds at the maximum `x` of each data set."""
        return edge_exponent(self.problem, x) > 1

    def shortcut(self, held: Mapping[str, Array] | None = None) -> Solution | None:
        """A closed-form solution, if any, without values. It is unknown where the form fails."""
        return None

    def exact_limits(self, below: float, above: float) -> dict[str, Array]:
        """Exact intervals over (data set, end), for the parameters that have them."""
        return {}

    # Points that differ only in their labels.

    @property
    def has_components(self) -> bool:
        return any("mixture" in one.errors.lower() for one in self.reading.observed)

    @property
    def turn_from(self) -> Array:
        """For each coordinate that is an angle, where its turn begins. NaN for the others."""
        return self.parameters.turn_from

    @property
    def periods(self) -> Array:
        """A full turn for each coordinate that is an angle, and NaN for the others."""
        return np.where(np.isnan(self.turn_from), np.nan, 2 * np.pi)

    def relabellings(self) -> Iterator[Callable[[Mapping[str, Array]], dict[str, Array]]]:
        """Guesses at maps that keep the density: one swap along all axes of the same length."""
        lengths = {n for block in self.parameters.blocks.values() for n in block.shape}
        for length in sorted(lengths & set(range(2, _MOST_LABELS + 1))):
            for pair in combinations(range(length), 2):
                yield partial(_swapped, length, pair)

    def disorder(self, x: Array) -> Array:
        """How far each point is from carrying the conventional labels."""
        return np.zeros(len(x))

    # The distribution of new data.

    @property
    def why_not_simulated(self) -> str | None:
        return self.compiled.simulator.obstacle

    def simulate(self, x: Array, rng: np.random.Generator, count: int) -> "Likelihood":
        """`count` data sets like the first, drawn from the model at one point."""
        if self.why_not_simulated:
            raise ModelError(f"The model cannot be simulated, because {self.why_not_simulated}.")
        drawn = self._simulate(self.parameters.values(x), rng, count)
        return replace(drawn, is_unbounded=self.is_unbounded)

    def _simulate(
        self, values: dict[str, Array], rng: np.random.Generator, count: int
    ) -> "Likelihood":
        first = tuple(array[0] for array in self.data)
        data = self.compiled.simulator.draw(list(values.values()), first, rng, count)
        return replace(self, data=data, weights=self.weights[:1])

    def quadrature(self, x: Array) -> Iterator["Likelihood"] | None:
        """Batches whose weighted rows sum to an expectation over new data, if there is a rule."""
        draws = None
        if not self.why_not_simulated:
            few = self._simulate(self.parameters.values(x), stream("quadrature"), 32)
            draws = few.brackets()[1] if few.rows.size == self.rows.size else None
            if draws is not None and few.n_given != self.n_given:
                return None
        rule = quadrature(self.compiled, x, self.data, self.weights, draws)
        if rule is None:
            return None
        return (replace(self, data=self._with_entries(y), weights=mass) for y, mass in rule)

    def cdf(self, x: Array, y: Array) -> Array:
        """The CDF of each observed entry at `y`, for a batch of points."""
        return np.exp(self._log_cdf(x, y))

    def sf(self, x: Array, y: Array) -> Array:
        """One less the CDF, with the digits that it has far out."""
        return -np.expm1(self._log_cdf(x, y))

    def _log_cdf(self, x: Array, y: Array) -> Array:
        observed = self.reading.observed
        values = list(self.parameters.values(x).values())
        missing = [one.name for one in observed if one.log_cdf is None]
        if missing or not observed:
            culprit = repr(missing[0]) if missing else "this likelihood"
            raise ModelError(f"PyMC has no CDF for {culprit}. Give a `CustomDist` a `logcdf`.")
        data = list(self.data)
        moved = self._with_entries(y)
        parts = []
        for i, one in enumerate(observed):
            own = (*data[:i], moved[i], *data[i + 1 :])
            parts.append(self.compiled.interpret(one.log_cdf, values, own))
        return _side_by_side(parts)

    def location_and_scale(self, x: Array) -> list[tuple[Array, Array]]:
        """For each observed variable, what its errors are added to and multiplied by."""
        observed = self.reading.observed
        values = list(self.parameters.values(x[None]).values())
        if not observed or not all(one.location_and_scale for one in observed):
            raise ModelError(
                "Residuals can be resampled only if they are added to the mean: uncensored Normal, "
                'StudentT, Laplace, Cauchy, Logistic or Gumbel. Use `method="parametric"`.'
            )
        run = partial(self.compiled.interpret, values=values, data=self.data)
        return [
            (run(one.location_and_scale[0])[0], run(one.location_and_scale[1])[0])
            for one in observed
        ]

    def deterministic(self, name: str, values: Mapping[str, Array]) -> Array:
        """A `pm.Deterministic` at a batch of values."""
        given = [values[parameter] for parameter in self.parameters.blocks]
        first = tuple(array[:1] for array in self.data)
        return self.compiled.interpret(self.reading.deterministics[name], given, first)


def _side_by_side(arrays: Data | list[Array]) -> Array:
    count = max(map(len, arrays), default=1)
    flat = [np.broadcast_to(a.reshape(len(a), -1), (count, a[0].size)) for a in arrays]
    return np.hstack([np.zeros((count, 0)), *flat])


def _swapped(length: int, pair: tuple[int, int], values: Mapping[str, Array]) -> dict[str, Array]:
    order = np.arange(length)
    order[list(pair)] = pair[::-1]
    return {
        name: value.take(order, value.shape.index(length, 1))
        if length in value.shape[1:]
        else value
        for name, value in values.items()
    }
