"""An objective with its data, and the parts that say what else is known about the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.observed_data import ObservedData
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.predicting.predictive import Predictive
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.likelihood.rows import Rows
from likelihoodlab.likelihood.theory import Theory
from likelihoodlab.solvers import Data, Problem


@dataclass(frozen=True, eq=False)
class Parts:
    """The class of each part. The defaults know only what the graph of a `pm.Model` tells."""

    observed: Callable[["Likelihood"], ObservedData] = ObservedData
    predictive: Callable[["Likelihood"], Predictive] = Predictive
    theory: Callable[["Likelihood"], Theory] = Theory
    # The model object, if there is one. Its class belongs to a higher layer.
    model: Any = None
    # A multivariate one, whose data are held as a PyMC model's are.
    multivariate: Any = None


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Weights and data have a leading axis with an entry for each data set, or one for all."""

    objective: Objective
    data: Data
    # How often each independent unit was observed. Units of weight zero are padding.
    weights: Array
    parts: Parts = Parts()
    # Whether theory or a search has shown that it grows without limit at a degenerate edge.
    is_unbounded: bool = False
    # It raises an error if the user's code no longer gives what it gave during the fit.
    require_unchanged: Callable[[], None] | None = None

    @classmethod
    def of(cls, objective: Objective) -> Self:
        """The likelihood of the data that the model itself holds."""
        data = tuple(array[None] for array in objective.graph.data)
        return cls(objective, data, 1.0 * (objective.unit_sizes[None] > 0))

    def __len__(self) -> int:
        return max(len(array) for array in (self.weights, *self.data))

    def take(self, which: Array | list[int] | range) -> Self:
        index = slice(which.start, which.stop) if isinstance(which, range) else which
        weights, *data = (a if len(a) == 1 else a[index] for a in (self.weights, *self.data))
        return replace(self, weights=weights, data=tuple(data))

    @property
    def observed(self) -> ObservedData:
        return self.parts.observed(self)

    @property
    def predictive(self) -> Predictive:
        return self.parts.predictive(self)

    @property
    def theory(self) -> Theory:
        return self.parts.theory(self)

    @property
    def model(self) -> Any:
        return self.parts.model

    @property
    def declared(self) -> Any:
        """The model object, of either kind."""
        return self.parts.model or self.parts.multivariate

    @property
    def graph(self) -> ModelGraph:
        return self.objective.graph

    @property
    def parameters(self) -> Parameters:
        return self.objective.parameters

    @property
    def rows(self) -> Rows:
        return self.objective.rows

    @property
    def problem(self) -> Problem:
        return Problem.of(self.objective, self.weights, self.data, self.is_unbounded)

    @property
    def n_units(self) -> Array:
        return np.broadcast_to(self.weights.sum(axis=1), len(self))

    @property
    def n_obs(self) -> Array:
        """The number of rows in each data set, of which a unit may hold several."""
        return np.broadcast_to(np.vecdot(self.weights, self.objective.unit_sizes), len(self))


def joined(batches: list[Likelihood]) -> Likelihood:
    """Batches of one objective, end to end."""

    def join(arrays: tuple[Array, ...]) -> Array:
        if all(len(array) == 1 and np.array_equal(array, arrays[0]) for array in arrays):
            return arrays[0]
        pairs = zip(arrays, batches, strict=True)
        return np.concatenate([np.broadcast_to(a, (len(b), *a.shape[1:])) for a, b in pairs])

    weights, *data = map(join, zip(*((b.weights, *b.data) for b in batches), strict=True))
    count = sum(map(len, batches))
    if max(map(len, (weights, *data))) < count:
        weights = np.repeat(weights, count, axis=0)
    return replace(batches[0], weights=weights, data=tuple(data))
