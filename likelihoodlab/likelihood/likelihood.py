"""A compiled density with its data: one data set, or a batch of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Self

import numpy as np

from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiled import Compiled
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.reading import Reading
from likelihoodlab.likelihood.rows import Rows
from likelihoodlab.solvers.problem import Array, Data, Problem
from likelihoodlab.solvers.solution import Solution

_MOST_LABELS = 5


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Weights and data have a leading axis with an entry for each data set, or one for all."""

    compiled: Compiled
    data: Data
    # How often each row was observed. Rows of weight zero pad the data to the compiled size.
    weights: Array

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
    def n_given(self) -> int:
        """The number of rows as the user counts them, without the padding."""
        return self.rows.size

    @property
    def n_obs(self) -> Array:
        return np.broadcast_to(self.weights.sum(axis=1), len(self))

    @property
    def problem(self) -> Problem:
        return Problem.of(self.compiled, self.weights, self.data)

    def take(self, which: Array | list[int] | slice) -> Self:
        weights, *data = (a if len(a) == 1 else a[which] for a in (self.weights, *self.data))
        return replace(self, weights=weights, data=tuple(data))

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
    def default_start(self) -> Array:
        """The centre of each prior, which is a guess like any other."""
        start = self.parameters.coordinates(self.reading.start)
        return np.where(np.isfinite(start), start, self.parameters.space.centre)

    def starts(self) -> Array | None:
        """Starts worked out from each data set, over (data set, start, coordinate), if known."""
        return None

    @property
    def has_one_maximum(self) -> bool:
        """Whether theory rules out a second maximum, so that there is no need to search."""
        return False

    def shortcut(self) -> Solution | None:
        """A closed-form solution, if any, without values. It is unknown where the form fails."""
        return None

    def hints(self) -> Array:
        """The distinct values among the first data set and the model's constants."""
        arrays = [*(array[0] for array in self.data), *self.compiled.constants]
        values = np.concatenate([np.ravel(a)[:: a.size // 20_000 + 1] for a in arrays] or [[]])
        return np.unique(values[np.isfinite(values)].astype(float))

    def relabellings(self, values: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
        """Guesses at other values with the same density: one permutation of all like axes."""
        lengths = {length for value in values.values() for length in value.shape}
        for length in sorted(lengths & set(range(2, _MOST_LABELS + 1))):
            for order in list(permutations(range(length)))[1:]:
                yield {
                    name: value.take(order, value.shape.index(length))
                    if length in value.shape
                    else value
                    for name, value in values.items()
                }

    @property
    def why_not_simulated(self) -> str | None:
        return self.compiled.simulator.obstacle

    def simulate(self, x: Array, rng: np.random.Generator, count: int) -> "Likelihood":
        """`count` data sets like the first, drawn from the model at one point."""
        if self.why_not_simulated:
            raise ModelError(f"The model cannot be simulated, because {self.why_not_simulated}.")
        return self._simulate(self.parameters.values(x), rng, count)

    def _simulate(
        self, values: dict[str, Array], rng: np.random.Generator, count: int
    ) -> "Likelihood":
        first = tuple(array[0] for array in self.data)
        data = self.compiled.simulator.draw(list(values.values()), first, rng, count)
        return replace(self, data=data, weights=self.weights[:1])

    def deterministic(self, name: str, values: Mapping[str, Array]) -> Array:
        """A `pm.Deterministic` at one value of each parameter."""
        given = [values[parameter] for parameter in self.parameters.blocks]
        first = (array[0] for array in self.data)
        return np.asarray(self.compiled.deterministic(name)(*given, *first)[0], float)
