"""`predict`: functions of a model's distribution at new rows, as quantities of a result."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array, pieces
from likelihoodlab.effort import spend
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.checks import refuse_own_effects, require
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.functions import Computed, frozen
from likelihoodlab.estimation.layout import plain_labels
from likelihoodlab.estimation.lazy import Lazy, for_each_chunk
from likelihoodlab.estimation.results import Result
from likelihoodlab.models.levels import are_numbers, with_levels
from likelihoodlab.predictions import pymc_data
from likelihoodlab.predictions.conditioned_rows import ConditionedRows, processes_of
from likelihoodlab.predictions.grouped_rows import GROUPS
from likelihoodlab.predictions.mixed_rows import MixedRows
from likelihoodlab.predictions.processes import GaussianProcess
from likelihoodlab.predictions.pymc_rows import PyMCRows
from likelihoodlab.predictions.rows import FamilyRows, NewRows
from likelihoodlab.uncertainty.resampling.refits import Replicates

AnyResult = TypeVar("AnyResult", bound=Result | Lazy)
_ENTRIES_AT_ONCE, _ROWS_A_BLOCK = 2**20, 16
# The effort of one call of a function, and of each number that it works out.
_CALL_EFFORT, _ENTRY_EFFORT = 200.0, 0.05


def predict(
    result: AnyResult,
    new_data: Any = None,
    /,
    *,
    groups: str | None = None,
    **functions: Callable[..., Any] | str,
) -> AnyResult:
    """The same result with predictions as its quantities, which get every error and interval.

    The predictions run over the dim `row`, with the covariates as its coords. The parameters are
    left out of view, but `var_names=` still reaches them. For a new observation itself, use
    `prediction_interval`.

    Parameters
    ----------
    result : Fit, Bootstrap or Jackknife
        Of a model object, a Bambi model, or a PyMC model whose covariates are `pm.Data`.
    new_data : DataFrame, Dataset or dict, optional
        The covariates of each new row, by name. The default is the rows that were fitted.
    groups : {"known", "typical", "average"}, optional
        For a hierarchical model: each row's own group, a group whose effects are zero, or the
        average over all groups. The default is "known" if `new_data` names the groups, and else
        "typical". Each variable's `attrs["description"]` says which.
    **functions : callable or str
        The quantities, by name. The default is `mean`, or for categories the `probability` of each
        `level`. A function may take `distribution`, the
        model's parameters or deterministics at the new rows, and covariates. Text stands for the
        one of that name.

    Returns
    -------
    Fit, Bootstrap or Jackknife
        The same kind as `result`, which is left unchanged.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> site = {"site": ["a", "a", "b", "b"]}
    >>> fit = ll.fit(ll.Poisson(mu="~ site"), [1, 3, 4, 8], covariates=site)
    >>> new = ll.predict(fit, {"site": ["b"]}, none=lambda distribution: distribution.pdf(0))
    >>> new.estimate["none"].values.round(5).tolist()
    [0.00248]
    """
    return predicted(result, new_data, groups, frozen_functions(functions))


def frozen_functions(functions: Mapping[str, Any]) -> dict[str, Any]:
    return {name: one if isinstance(one, str) else frozen(one) for name, one in functions.items()}


def _mean(distribution: Any) -> Any:
    return distribution.mean()


def _probabilities(distribution: Any) -> Any:
    return np.moveaxis(distribution.evaluate("probabilities"), 0, -1)


def levels_of(fit: Fit) -> Sequence[Any]:
    """The categories of the response, if it has them."""
    if fit.likelihood.declared is not None:
        return fit.likelihood.declared.levels
    return pymc_data.levels_of(fit)


def default_functions(fit: Fit) -> dict[str, Any]:
    if not len(levels_of(fit)):
        return {"mean": _mean}
    return {"probability": _probabilities if fit.likelihood.model else pymc_data.PROBABILITY}


@for_each_chunk
def predicted(
    result: Any,
    new_data: Any,
    groups: str | None,
    functions: dict[str, Any],
    combine: Callable[["Prediction"], Computed] | None = None,
    averages: Array | None = None,
) -> Any:
    """`combine` makes each prediction into another quantity, which takes its place.

    With `averages`, the rows are first averaged on the scale of the links.
    """
    require(result, Result, "`predict`")
    require(fit := result.point, Fit, "`predict`")
    functions = functions or default_functions(fit)
    wanted = {name: _arguments(name, function) for name, function in functions.items()}
    rows = new_rows(fit, new_data, groups, {name for some in wanted.values() for name in some})
    rows = rows if averages is None else rows.averaged(averages)
    # A prediction replaces an earlier one of its name.
    kept = {
        k: v for k, v in fit.quantities.derived.items() if k not in functions or not v.is_prediction
    }
    quantities, dim = replace(fit.quantities, derived=kept), _free_dim(fit)
    # A deterministic of the fitted rows may give its name to the same one at new rows.
    own = {*fit.likelihood.parameters.blocks, *kept}
    if taken := [name for name in functions if name in own]:
        raise ModelError(f"{taken[0]!r} is already a name in this result. Choose another.")
    made = {k: Prediction(k, functions[k], wanted[k], rows, fit, dim) for k in functions}
    quantities = quantities.adding(
        {k: combine(v) for k, v in made.items()} if combine else made, fit.typical_x
    ).select(list(made))
    about = {name: f"The predictions are {rows.description}." for name in made if rows.description}
    layout = replace(
        quantities.layout,
        covariates={
            **fit.layout.covariates,
            **({} if combine else {dim: rows.frame.set_axis(row_labels(rows))}),
        },
        descriptions={**fit.layout.descriptions, **about},
    )
    fit = replace(fit, quantities=replace(quantities, layout=layout))
    if not isinstance(result, Replicates):
        return fit
    refuse_own_effects(fit)
    return replace(result, source=fit)


def new_rows(fit: Fit, new_data: Any, groups: str | None, wanted: set[str]) -> NewRows:
    check_choice("groups", groups or "known", GROUPS)
    if groups and not fit.latent:
        raise ModelError("`groups` needs a model with latent variables. Leave it out.")
    if fit.likelihood.parts.multivariate:
        raise ModelError(
            "A multivariate model has no covariates to predict from. Use `fit.distribution`."
        )
    smooth = [one.variable for one in processes_of(fit) if isinstance(one, GaussianProcess)]
    # At the fitted rows, a latent process has its values already.
    if smooth and (new_data is not None or not fit.latent):
        if groups not in (None, "known"):
            raise ModelError("`groups` does not apply to a Gaussian process. Leave it out.")
        rows: NewRows = ConditionedRows(fit, new_data, wanted)
    elif fit.likelihood.model is None:
        rows = PyMCRows(fit, new_data, groups, wanted)
    elif fit.latent:
        rows = MixedRows(fit, new_data, groups, wanted)
    else:
        rows = FamilyRows(fit, new_data)
    if not len(rows.frame):
        raise DataError("`new_data` has no rows. Check the selection that produced it.")
    if unknown := sorted(wanted - {"distribution", *rows.names}):
        raise ModelError(
            f"A prediction uses {unknown[0]!r}, which the model does not have. Choose from "
            f"{['distribution', *dict.fromkeys(rows.names)]}."
        )
    return rows


def fitted_rows(fit: Fit, functions: Mapping[str, Any]) -> NewRows:
    """Those that the fit has, with the covariates that these functions need."""
    chosen = (functions or default_functions(fit)).items()
    return new_rows(fit, None, None, {k for name, one in chosen for k in _arguments(name, one)})


def fitted_distribution(fit: Fit, new_data: Any = None) -> Any:
    """That of each row at the estimate."""
    evaluate = new_rows(fit, new_data, None, {"distribution"}).evaluator(["distribution"])
    return evaluate(fit.likelihood.parameters.values(fit.solution.finite_x), True)["distribution"]


def row_labels(rows: NewRows) -> pd.Index:
    return pd.Index(plain_labels(rows.frame.index))


def _free_dim(fit: Fit) -> str:
    taken = {*fit.layout.coords, *fit.layout.series.dims, *fit.layout.series.coords}
    names = ("row" if k == 1 else f"row_{k}" for k in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _arguments(name: str, function: Any) -> list[str]:
    if isinstance(function, str):
        return [function]
    if not callable(function):
        raise ModelError(
            f"`{name}` must be a function or the name of a quantity, not {function!r}."
        )
    arguments = inspect.signature(function).parameters.values()
    return [one.name for one in arguments if one.default is one.empty]


class Prediction(Computed):
    """A function that proves to work entry by entry gets a whole batch of points in one call."""

    is_prediction = True

    def __init__(
        self, name: str, function: Any, names: list[str], rows: NewRows, fit: Fit, dim: str
    ) -> None:
        self._function, self._names, self._rows = function, names, rows
        self._levels = levels_of(fit)
        parameters, x = fit.likelihood.parameters, fit.typical_x
        self.arguments = tuple(parameters.blocks)
        near = (
            x
            + tol.STEP
            * np.arange(3)[:, None]
            * parameters.space.magnitude(x)
            * ~parameters.space.integer
        )
        values = parameters.values(near)
        with np.errstate(all="ignore"):
            singly = np.array([self._one(values, i) for i in range(3)])
            self._is_elementwise = self._agrees(values, singly)
        self._example, self.width = (values, singly), rows.width
        self.shape = singly.shape[1:]
        along = [i for i, length in enumerate(self.shape) if length == len(rows.frame)]
        # An array of a model has its rows first, and one made by broadcasting has them last.
        is_by_level = function in (_probabilities, pymc_data.PROBABILITY) and bool(
            len(levels_of(fit))
        )
        self.row_axis = row_axis = (
            along[0 if isinstance(function, str) or is_by_level else -1] if along else None
        )
        self.axes = {
            dim if i == row_axis else f"{name}_dim_{i}": row_labels(rows) if i == row_axis else None
            for i in range(len(self.shape))
        }
        if is_by_level:
            self.axes = {dim: row_labels(rows), "level": pd.Index(levels_of(fit))}
            self.limits = 0.0, 1.0
        elif function is _mean:
            support = rows.evaluator(names)(values, True)["distribution"].support
            self.limits = support.lower, support.upper

    def _apply(self, named: dict[str, Any]) -> Array:
        function = self._function
        if "distribution" in named:
            named = named | {"distribution": with_levels(named["distribution"], self._levels)}
        found = np.asarray(named[function] if isinstance(function, str) else function(**named))
        if found.dtype.kind in "OU" and not are_numbers(self._levels):
            raise ModelError(
                "A prediction must be a number, and not a level. For quantiles of the levels, use "
                "`prediction_interval`."
            )
        return found.astype(float, copy=False)

    def _one(self, values: Mapping[str, Array], i: int) -> Array:
        spend(_CALL_EFFORT + _ENTRY_EFFORT * self._rows.width)
        own = {name: values[name][i : i + 1] for name in self.arguments}
        return self._rows.apply(self._apply, self._names, own, True)

    def _many(self, values: Mapping[str, Array], part: range) -> Array:
        spend(_ENTRY_EFFORT * self._rows.width * len(part), _CALL_EFFORT)
        own = {name: values[name][part] for name in self.arguments}
        return self._rows.apply(self._apply, self._names, own, False)

    def _agrees(self, values: Mapping[str, Array], singly: Array) -> bool:
        try:
            found = self._many(values, range(len(singly)))
        except (ArithmeticError, IndexError, TypeError, ValueError):
            return False
        return found.shape == singly.shape and np.allclose(found, singly, tol.ROUNDING, 0, True)

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        if not self._is_elementwise:
            return np.array([self._one(values, i) for i in range(count)]).reshape(
                count, *self.shape
            )
        parts = pieces(count, self._rows.width, _ENTRIES_AT_ONCE)
        return np.concatenate([self._many(values, part) for part in parts])

    @np.errstate(all="ignore")
    def taking(self, rows: Array) -> "Prediction | None":
        if self.row_axis is None or not self._is_elementwise:
            return None
        if (new_rows := self._rows.taking(rows)) is None:
            return None
        (values, singly), some = self._example, copy(self)
        own = singly.take(rows, axis=1 + self.row_axis)
        some._rows, some.shape, some.width = new_rows, own.shape[1:], new_rows.width
        return some if some._agrees(values, own) else None

    def through_predictor(self) -> tuple[Computed, Callable[[Array], Array]] | None:
        linear, values = self._rows.sole_predictor(), self._example[0]
        if linear is None or self.shape != linear.shape or {*self.arguments} & {*self._names}:
            return None
        if self.taking(np.arange(1)) is None:
            return None
        return linear, lambda at: linear.rows_at(at).apply(self._apply, self._names, values, True)

    @cached_property
    def _blocks(self) -> list["Prediction"]:
        """The same for each few rows, if that gives the same values, and else none."""
        count, blocks = len(self._rows.frame), []
        for first in range(0, count if count > 2 * _ROWS_A_BLOCK else 0, _ROWS_A_BLOCK):
            if (block := self.taking(np.arange(first, min(first + _ROWS_A_BLOCK, count)))) is None:
                return []
            blocks.append(block)
        return blocks

    def one_each(self, values: Mapping[str, Array], index: Array) -> Array:
        """The ends of a band would otherwise each work out the whole band."""
        if self.row_axis is None or len(index) < _ROWS_A_BLOCK**2 or not self._blocks:
            return super().one_each(values, index)
        at, found = list(np.unravel_index(index, self.shape)), np.empty(len(index))
        owner, at[self.row_axis] = np.divmod(at[self.row_axis], _ROWS_A_BLOCK)
        for k in np.unique(owner):
            own = np.flatnonzero(owner == k)
            some = self._blocks[k]({name: values[name][own] for name in self.arguments}, len(own))
            found[own] = some[np.arange(len(own)), *(place[own] for place in at)]
        return found

    @cached_property
    def latent_factor(self) -> Array | None:
        return self._rows.latent_factor(self._names, self._apply)
