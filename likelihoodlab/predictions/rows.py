"""New rows of covariates, and what a model says of them at given parameter values."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.functions import Computed
from likelihoodlab.inputs import as_column, refuse
from likelihoodlab.models.data.covariates import as_frame, require_columns
from likelihoodlab.models.family import Family
from likelihoodlab.models.formulas.regression import coefficient_name, design_name
from likelihoodlab.models.likelihoods.family_data import data_of

# From parameter values over (point, ...) to the value of each name. The flag asks for a single
# point, with no axis for it.
Evaluator = Callable[[Mapping[str, Array], bool], dict[str, Any]]


class NewRows:
    """`frame` labels the rows. `names` are what a function may take, besides "distribution"."""

    frame: pd.DataFrame
    names: list[str]
    # Which groups a prediction is for, in words, and the columns that name them, if there are any.
    description: str = ""
    group_columns: Sequence[str] = ()
    # The one of `GROUPS` that applies, if the rows use any latent variable.
    groups: str = ""
    # Whether the rows name the groups of some factors, and are typical of the others.
    is_partly_known = False
    # Whether the variable is a `pm.Censored`, whose value before censoring is what is predicted.
    is_censored = False
    # How many numbers one point takes to work out.
    width: int

    def evaluator(self, names: Collection[str]) -> Evaluator:
        raise NotImplementedError

    def apply(
        self,
        function: Callable[[dict[str, Any]], Array],
        names: Collection[str],
        values: Mapping[str, Array],
        is_single: bool,
    ) -> Array:
        """A function of what the evaluator gives."""
        return function(self.evaluator(names)(values, is_single))

    def taking(self, part: Array) -> "NewRows | None":
        """Just some of the rows, if they can be had without reading the model again."""
        return None

    def averaged(self, weights: Array) -> "NewRows":
        """Rows whose linear predictors are weighted sums of these, over (sum, row)."""
        raise ModelError(
            '`scale="link"` needs a model object with a formula. For another model, name its '
            'linear predictor as the function to average, as in `marginal_means(fit, "g", '
            'eta="eta")`.'
        )

    def sole_predictor(self) -> "SolePredictor | None":
        """The linear predictor through which alone the rows depend on the parameters, if any."""
        return None

    def with_own_effects(self, x: Array, rng: np.random.Generator) -> Family:
        """The average distribution over these points, and over known groups' effects at each."""
        raise NotImplementedError

    def latent_factor(
        self, names: Collection[str], function: Callable[[dict[str, Any]], Array]
    ) -> Array | None:
        """See `Computed.latent_factor`. `function` takes the named values of a single point."""
        return None


class SolePredictor(Computed):
    """The linear predictor of a probability, in a regression that has no other parameters."""

    def __init__(self, rows: "FamilyRows", parameter: str, design: Array) -> None:
        self._rows, self._name, self._design = rows, design_name(parameter), design
        self.arguments, self.shape = (coefficient_name(parameter),), (rows.width,)

    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        return values[self.arguments[0]] @ self._design[:, :-1].T + self._design[:, -1]

    def rows_at(self, predictor: Array) -> NewRows:
        """The rows with these values of it, whatever the coefficients."""
        design = np.column_stack([0 * self._design[:, :-1], predictor])
        return self._rows.with_given(**{self._name: design})


def require_complete(frame: pd.DataFrame) -> None:
    for name, column in frame.items():
        remedy = "Fill them in, or drop those rows."
        refuse(column.isna().to_numpy(), np.nan, f"new_data[{name!r}]", "missing", remedy)


class FamilyRows(NewRows):
    """For a model object. A parameter that was given by row needs a column too."""

    def __init__(self, fit: Fit, new_data: Any) -> None:
        model, table = fit.likelihood.model, data_of(fit.likelihood).table
        predictors = getattr(model, "predictors", {})
        named = fit.quantities.origin.columns
        by_row = {name: named.get(name, name) for name in model.ranges if name in table.by_row}
        frame = _fitted_frame(fit, by_row) if new_data is None else as_frame(new_data, "new_data")
        needed = [name for one in predictors.values() for name in one.variables]
        needed = list(dict.fromkeys([*needed, *by_row.values()]))
        require_columns(needed, frame.columns, "new_data")
        require_complete(frame[needed])
        given = {
            k: model.ranges[k].check(k, as_column(frame[column], f"new_data[{column!r}]"))
            for k, column in by_row.items()
        }
        for name, one in predictors.items():
            if new_data is None:
                given[design_name(name)] = table.by_row[design_name(name)][0, table.weights[0] > 0]
            else:
                one.require_rows_apart()
                given[design_name(name)] = one.design(frame, "new_data")
        self._given, self._model = given, model.at(**given)
        self._free, self.columns, self.width = model.free, frame, len(frame)
        self.needed, self.frame = needed, frame[needed] if needed else frame
        self.own_names = [*getattr(model, "inner", model).ranges, *model.free]
        self.names = [*self.own_names, *map(str, frame.columns)]

    def taking(self, part: Array) -> NewRows | None:
        some = self.with_given(**{name: array[part] for name, array in self._given.items()})
        some.columns, some.frame = self.columns.iloc[part], self.frame.iloc[part]
        some.width = len(some.frame)
        return some

    def averaged(self, weights: Array) -> "FamilyRows":
        given = {name: weights @ array for name, array in self._given.items()}
        for name in (k for k, allowed in self._model.ranges.items() if allowed.whole):
            given |= {name: given[name].round()} if name in given else {}
        some, firsts = self.with_given(**given), np.argmax(weights > 0, axis=1)
        some.columns, some.frame = self.columns.iloc[firsts], self.frame.iloc[firsts]
        some.width = len(some.frame)
        return some

    def with_given(self, **given: Array) -> "FamilyRows":
        some = copy(self)
        some._given, some._model = self._given | given, self._model.at(**given)
        return some

    def sole_predictor(self) -> SolePredictor | None:
        """Any random effects are taken as zero, so that their spread plays no part."""
        spreads = {k for one in getattr(self._model, "effects", {}).values() for k in one.ranges}
        for name, one in getattr(self._model, "predictors", {}).items():
            is_bounded = one.link.name in ("logit", "probit", "cloglog") and not one.allowed.simplex
            if is_bounded and set(self._free) - spreads == {coefficient_name(name)}:
                return SolePredictor(self, name, self._given[design_name(name)])
        return None

    def broadcasting(self, values: Mapping[str, Array], is_single: bool) -> dict[str, Array]:
        """The free parameters in the form that broadcasts against the rows."""
        return {k: values[k][0] if is_single else _by_point(values[k]) for k in self._free}

    def values_at(self, own: Mapping[str, Array], effects: Mapping[str, Array]) -> dict[str, Any]:
        """Those of `own_names` and of "distribution"."""
        plain, zeros = self._model.at(**own, **effects).by_row, np.zeros(self.width)
        by_row = {k: v + zeros for k, v in plain.given.items() if not plain.ranges[k].is_vector}
        return {**own, **plain.given, **by_row, "distribution": plain.at(**by_row)}

    def evaluator(self, names: Collection[str]) -> Evaluator:
        def evaluate(values: Mapping[str, Array], is_single: bool) -> dict[str, Any]:
            found = self.values_at(self.broadcasting(values, is_single), {})
            return {k: found[k] if k in found else self.columns[k].to_numpy() for k in names}

        return evaluate


def _by_point(values: Array) -> Array:
    return np.moveaxis(values, 0, -1)[..., None]


def _fitted_frame(fit: Fit, by_row: Mapping[str, str]) -> pd.DataFrame:
    if fit.layout.series.ndim:
        raise ModelError("With many series, `predict` needs `new_data`.")
    table, frame = data_of(fit.likelihood).table, fit.quantities.origin.frame
    if frame is None:
        frame = pd.DataFrame(
            index=range(table.length) if fit.layout.rows is None else fit.layout.rows
        )
    given = {column: table.by_row[name][0, : table.length] for name, column in by_row.items()}
    return frame.assign(**given)[table.weights[0, : table.length] > 0]
