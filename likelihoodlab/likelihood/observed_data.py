"""The observations of a likelihood, entry by entry, as checks of fit and reports read them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import evaluate, sources_of
from likelihoodlab.solvers import Data

if TYPE_CHECKING:
    from likelihoodlab.likelihood.likelihood import Likelihood

_MOST_NUMBERS = 20_000


class ObservedData:
    """An entry is one observed number. Entries run through each observed variable in turn."""

    def __init__(self, likelihood: "Likelihood") -> None:
        self.likelihood, self.data = likelihood, likelihood.data
        self.graph, self.rows = likelihood.graph, likelihood.rows

    @property
    def n_given(self) -> int:
        """The number of rows as the user counts them, without the padding."""
        return self.rows.size

    @property
    def sample_size(self) -> Array:
        """The n of large-sample theory: the rows, with a time series counted at its length.

        Scalar potentials hide it, and it is then NaN.
        """
        observed, groups = self.graph.observed, self.rows.data_rows.groups
        n_rows = {name: len(group.rows) for group in groups for name in group.names}
        if not observed and all(count == 1 for count in n_rows.values()):
            return np.full(len(self.likelihood), np.nan)
        return self.likelihood.n_obs + sum(
            one.data.size - n_rows[one.name]
            for one in observed
            if one.name in n_rows
            and (one.is_time_series or (n_rows[one.name] == 1 and one.input.dtype == "float64"))
        )

    @property
    def in_order(self) -> bool:
        """Whether the rows are still in the user's order."""
        return True

    @property
    def is_discrete(self) -> bool:
        observed = self.graph.observed
        return bool(observed) and all(one.input.dtype != "float64" for one in observed)

    @property
    def is_count(self) -> Array:
        """Which entries are whole numbers by their distribution."""
        observed = self.graph.observed
        kinds = np.array([one.input.dtype != "float64" for one in observed], bool)
        return np.repeat(kinds, [one.data.size for one in observed])

    def arrays(self) -> dict[str, Array]:
        """The observed values of each data set, in the user's shape, with NaN where missing."""
        found = {}
        for observed, array in zip(self.graph.observed, self.data, strict=False):
            found[observed.name] = array
            if observed.present is not None:
                found[observed.name] = np.full((len(array), *observed.present.shape), np.nan)
                found[observed.name][:, observed.present] = array.reshape(len(array), -1)
        return found

    @property
    def values(self) -> Array:
        """The observed entries of all variables side by side, over (data set, entry)."""
        return side_by_side(self.data[: len(self.graph.observed)])

    @property
    def entries_by_variable(self) -> list[slice]:
        ends = [0, *accumulate(one.data.size for one in self.graph.observed)]
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def row_of_entries(self) -> Array:
        observed = enumerate(self.graph.observed)
        return np.concatenate(
            [self.rows.of_entries(i, one.data.shape).ravel() for i, one in observed]
        )

    @property
    def is_exact(self) -> Array:
        """Which entries are continuous measurements, as opposed to counts or censored values."""
        parts = [np.full(a.shape, a.dtype == float) for a in self.data[: len(self.graph.observed)]]
        for covariate, bound in zip(self.graph.covariates, self.data[len(parts) :], strict=True):
            if covariate.censors:
                i = covariate.censors[0]
                parts[i] &= self.data[i] != bound
        return side_by_side(parts) > 0

    def with_values(self, y: Array) -> "Likelihood":
        """The same with other observed entries, over (data set, entry)."""
        return replace(self.likelihood, data=self.data_with(y))

    def without_limits(self) -> "Likelihood | None":
        """The same with no censoring bound that follows the outcomes, or None if it has none."""
        first, covariates = len(self.graph.observed), self.graph.covariates
        if not any(one.censors for one in covariates):
            return None
        pairs = zip(covariates, self.data[first:], strict=True)
        rest = [covariate.uncensored(array) for covariate, array in pairs]
        return replace(self.likelihood, data=(*self.data[:first], *rest))

    def recorded(self) -> Array:
        """How each entry of the first data set was recorded, over (entry, 4).

        The columns are the ends of the interval in which it lies, which are equal for an exact
        value, and the bounds of its truncation. Bounds that are estimated are not data.
        """
        parts, unknown = [np.zeros((0, 4))], [*self.graph.parameters, *self.graph.latent_inputs]
        inputs = self.graph.inputs[len(self.graph.parameters) :]
        given = {variable: array[0] for variable, array in zip(inputs, self.data, strict=True)}
        for one, [y, *_] in zip(self.graph.observed, self.data, strict=False):
            bounds = []
            for pair in (one.censoring, one.truncation):
                for end, graph in zip((-np.inf, np.inf), pair or (None, None), strict=True):
                    is_data = graph is not None and not sources_of(graph, unknown)
                    bounds.append(evaluate([graph], given)[0] if is_data else end)
            ends = np.where(y <= bounds[0], -np.inf, y), np.where(y >= bounds[1], np.inf, y)
            parts.append(np.stack(np.broadcast_arrays(*ends, *bounds[2:]), axis=-1).reshape(-1, 4))
        return np.concatenate(parts)

    def covariates(self) -> Iterator[Array]:
        """The distinct columns among the model's data that have a value for each observed entry."""
        size, seen = self.values.shape[1], set()
        # A censoring bound that follows the outcomes is no covariate.
        pairs = zip(self.graph.covariates, self.data[len(self.graph.observed) :], strict=True)
        given = [array[0] for covariate, array in pairs if not covariate.censors]
        for array in (*self.likelihood.objective.constants, *given):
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
        return np.where(self.is_count, y - 1, np.nextafter(y, -np.inf)), y

    @property
    def weights(self) -> Array:
        """How often each entry of `brackets` was observed."""
        return np.ones((1, sum(one.data.size for one in self.graph.observed)))

    @property
    def is_binned(self) -> bool:
        """Whether the first data set holds only counts, or intervals that do not overlap."""
        lower, upper = (end[0, self.weights[0] > 0] for end in self.brackets())
        edges = np.unique([lower, upper])
        steps = np.searchsorted(edges, upper) - np.searchsorted(edges, lower)
        return bool(np.all((np.nextafter(lower, np.inf) < upper) & (steps == 1)))

    def observing(self, other: "Likelihood") -> "Likelihood":
        """This model with the observations of another's batch."""
        theirs = [other.observed.brackets()[1][:, other.observed.weights[0] > 0]]
        bounds = [i for i, one in enumerate(self.graph.covariates) if one.censors]
        first = len(self.graph.observed)
        if theirs[0].shape[1] != self.weights.size or not first:
            raise ModelError("Write both models in PyMC, with observed variables of one shape.")
        data = list(self.data_with(theirs[0]))
        for i in bounds:
            data[first + i] = other.data[first + i]
        return replace(self.likelihood, data=tuple(data))

    def data_with(self, y: Array) -> Data:
        observed = self.graph.observed
        parts = np.split(y, np.cumsum([one.data.size for one in observed])[:-1], axis=1)
        pairs = zip(parts, observed, strict=True)
        own = [part.reshape(-1, *one.data.shape).astype(one.data.dtype) for part, one in pairs]
        return (*own, *self.data[len(own) :])

    def distinct_numbers(self) -> Array:
        """The distinct values among the first data set and the model's constants."""
        arrays = [*(array[0] for array in self.data), *self.likelihood.objective.constants]
        # Thinning keeps the extremes, near which a search needs starts.
        thinned = [
            np.r_[a.ravel()[:: a.size // _MOST_NUMBERS + 1], a.min(), a.max()]
            for a in arrays
            if a.size
        ]
        values = np.concatenate([np.zeros(0), *thinned])
        return np.unique(values[np.isfinite(values)].astype(float))


def side_by_side(arrays: Data | list[Array]) -> Array:
    count = max(map(len, arrays), default=1)
    flat = [np.broadcast_to(a.reshape(len(a), -1), (count, a[0].size)) for a in arrays]
    return np.hstack([np.zeros((count, 0)), *flat])
