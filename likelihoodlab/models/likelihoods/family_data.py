"""The observations of a model object's likelihood, which are one column of a table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.observed_data import ObservedData
from likelihoodlab.models.data.observations import Observations
from likelihoodlab.models.family import Family
from likelihoodlab.models.likelihoods.building import column_name


class FamilyData(ObservedData):
    """`names` are those of the arrays of data: columns, fixed parameters by row, and shared ones.

    `rebuild` gives the likelihood of the same model for another table.
    """

    def __init__(
        self,
        rebuild: Callable[..., Likelihood],
        names: tuple[tuple[str, ...], ...],
        length: int,
        in_order: bool,
        likelihood: Likelihood,
    ) -> None:
        super().__init__(likelihood)
        arrays, self._rebuild, self._length = iter(self.data), rebuild, length
        columns, by_row, shared = ({name: next(arrays) for name in some} for some in names)
        self.table = Observations(columns, by_row, shared, self.weights, length, in_order)

    def rebuild(self, table: Observations, size: int | None = None) -> Likelihood:
        """That of another table. An integral keeps the corrections and rules that its fit chose."""
        found = self._rebuild(table, size)
        is_same_integral = self.graph.latents and found.graph is self.graph
        return replace(found, objective=self.likelihood.objective) if is_same_integral else found

    @property
    def n_given(self) -> int:
        return self.table.length

    @property
    def in_order(self) -> bool:
        return self.table.in_order

    @property
    def is_discrete(self) -> bool:
        return self.likelihood.model.support.whole

    @property
    def weights(self) -> Array:
        # With random effects the likelihood's own weights are those of groups.
        return np.ones((1, self._length)) if self.graph.latents else self.likelihood.weights

    def distribution(self, x: Array) -> Family:
        """The model at a batch of points, with parameters over (point, row).

        Any random effects are at their modes, given the data.
        """
        values = self.likelihood.parameters.values(x).items()
        by_point = {name: np.moveaxis(value, 0, -1)[..., None] for name, value in values}
        model = self.table.bind(self.likelihood.model).at(**by_point)
        return model.with_effects(self.modes(x)) if self.graph.latents else model

    def modes(self, x: Array) -> dict[str, Array]:
        """The standard form of each grouping's effects, over (point, group, effect)."""
        modes = self.likelihood.objective.given_latent(x, self.data)
        return {one.name: mode for one, mode in zip(self.graph.latents, modes, strict=True)}

    def arrays(self) -> dict[str, Array]:
        used = self.weights[:, : self.table.length] > 0
        columns = self.table.columns.items()
        return {
            column_name(k): np.where(used, v[:, : self.table.length], np.nan) for k, v in columns
        }

    @property
    def fixed_by_row(self) -> dict[str, Array]:
        return {name: column[:, : self.table.length] for name, column in self.table.by_row.items()}

    def observing(self, other: Likelihood) -> Likelihood:
        if not isinstance(theirs := other.observed, FamilyData):
            y = np.hstack([array.reshape(len(array), -1) for array in theirs.arrays().values()])
            first = self.table.expanded()
            if not first.is_complete:
                raise ModelError("Write both models as model objects, or both in PyMC.")
            return self.rebuild(replace(first, columns={"y": y}))
        mine = self.table.expanded()
        if mine.length != theirs.n_given and mine.by_row:
            raise ModelError("A frequency table cannot carry parameters for each row. Expand it.")
        return self.rebuild(replace(theirs.table, by_row=mine.by_row, shared=mine.shared))

    @property
    def values(self) -> Array:
        return self.table.columns["y"]

    @property
    def entries_by_variable(self) -> list[slice]:
        return [slice(None)]

    @property
    def row_of_entries(self) -> Array:
        return self.rows.of_entries(0, self.table.columns["y"].shape[1:])

    @property
    def is_exact(self) -> Array:
        return np.equal(*self.brackets())

    def with_values(self, y: Array) -> Likelihood:
        exact, pairs = self.is_exact, self.table.columns.items()
        own = [np.where(exact, y, v) if k in ("y", "lower", "upper") else v for k, v in pairs]
        return replace(self.likelihood, data=(*own, *self.data[len(own) :]))

    def recorded(self) -> Array:
        columns = {name: column[0] for name, column in self.table.columns.items()}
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
        arrays = (array[0].reshape(array.shape[1], -1) for array in self.table.by_row.values())
        return (column for array in arrays for column in array.T if np.ptp(column))

    @property
    def rows_are_alike(self) -> bool:
        return not self.table.by_row and not self.table.is_truncated

    def brackets(self) -> tuple[Array, Array]:
        columns = self.table.columns
        if self.likelihood.model.has_mass_at_zero:
            return np.where(columns["y"] == 0, np.nextafter(0, -1), columns["y"]), columns["y"]
        lower = columns.get("lower", columns["y"] - self.is_discrete)
        return lower, columns.get("upper", columns["y"])


def data_of(likelihood: Likelihood) -> FamilyData:
    return cast(FamilyData, likelihood.observed)
