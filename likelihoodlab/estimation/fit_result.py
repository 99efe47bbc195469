"""The result of a maximum-likelihood fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, subset
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.approximation import IntegrationError
from likelihoodlab.estimation.diagnostics import Diagnostics, gradient_and_conditioning
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.messages import INFINITE_INFORMATION, explain, listing
from likelihoodlab.estimation.printing import Table, count_statuses
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.models.family import Family
from likelihoodlab.models.family_data import data_of
from likelihoodlab.models.regression import Regression
from likelihoodlab.solvers import Diagnosis, Problem, Solution, WarmStart


@dataclass(frozen=True, eq=False, repr=False)
class Fit(PointEstimate):
    """A maximum-likelihood estimate and the verdict on it. `fit` makes one.

    For many series, each scalar below is a DataArray over their dims.

    Attributes
    ----------
    estimate : xarray.Dataset
        The free parameters, scalar deterministics and derived quantities.
    status : Status
        What kind of maximum this is. Read `message` unless it is "ok".
    message : str
        The verdict in words.
    distribution : Family
        For a model object, that object with every parameter given, by row if it has a formula.
    log_likelihood, aic, bic : float
        BIC counts a time series at its length. It is NaN for one observation, or for a likelihood
        of scalar potentials, which hide their number.
    n_obs, n_parameters : int
        The number of rows, and of free numbers. A simplex has one fewer than its length.
    latent : list of str
        The variables that were integrated out.
    integration_error : float
        The most that approximate integration has moved any parameter, in its standard errors. It
        is zero where the integration is exact, and infinite where the error is unknown.
    diagnostics : named tuple
        The `route`, `starts`, `iterations`, `gradient_norm`, `condition_number` and use of
        `finite_differences`. docs/numerics.md explains them.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Exponential(), [0.5, 1.5, 4.0])
    >>> round(float(fit.estimate["lam"]), 6), fit.n_obs
    (0.5, 3)
    """

    likelihood: Likelihood
    quantities: Quantities
    solution: Solution
    # Of a single data set: other maxima, and points with the same density. See `multistart.Found`.
    other_maxima: Array
    equivalents: Array
    passed_over: float = 0.0
    # Counts of what the solvers did.
    work: Mapping[str, int] = field(default_factory=dict)
    integration: IntegrationError = field(default_factory=IntegrationError)

    @classmethod
    def of(cls, likelihood: Likelihood, quantities: Quantities, solution: Solution) -> "Fit":
        return cls(likelihood, quantities, solution, solution.x[:0], solution.x[:0])

    @property
    def layout(self) -> Layout:
        return self.quantities.layout

    @property
    def problem(self) -> Problem:
        return self.likelihood.problem

    @cached_property
    def warm_start(self) -> WarmStart:
        return WarmStart(self.problem, self.solution)

    @property
    def typical_x(self) -> Array:
        return self.solution.finite_x[np.argmax(self.solution.has_maximum)]

    @property
    def has_estimate(self) -> Array:
        return self.solution.has_maximum

    @property
    def is_smooth(self) -> Array:
        return (self.diagnoses == Diagnosis.REGULAR) & ~self.problem.space.integer.any()

    @property
    def unit_weights(self) -> Array:
        return self.likelihood.weights

    @property
    def in_order(self) -> bool:
        return self.likelihood.observed.in_order

    @property
    def latent(self) -> list[str]:
        return [one.name for one in self.likelihood.graph.latents]

    @property
    def integration_error(self) -> float:
        return float(self.integration.size)

    @property
    def diagnostics(self) -> Diagnostics:
        found = gradient_and_conditioning(self.problem, self.solution)
        return Diagnostics.of(self.work, *map(self.layout.per_series, found))

    def select(self, var_names: Any, argument: str = "var_names") -> "Fit":
        if var_names is None:
            return self
        return replace(self, quantities=self.quantities.select(var_names, argument))

    def adding(self, functions: Mapping[str, Callable[..., Any]]) -> "Fit":
        return replace(self, quantities=self.quantities.adding(functions, self.typical_x))

    def take(self, which: Array | list[int]) -> "Fit":
        if len(self.solution.x) == len(which) == 1:
            return self
        return self.with_batch(self.likelihood.take(which), subset(self.solution, which))

    def with_batch(self, likelihood: Likelihood, solution: Solution) -> "Fit":
        """The same quantities for other data sets."""
        series = xr.DataArray(np.arange(len(solution.x)), dims="series")
        layout = replace(self.layout, series=series)
        quantities = replace(self.quantities, likelihood=likelihood, layout=layout)
        return Fit.of(likelihood, quantities, solution)

    @cached_property
    def diagnoses(self) -> Array:
        return self.quantities.diagnoses(self.solution)

    @cached_property
    def has_infinite_information(self) -> Array:
        """For each series, whether an ordinary-looking maximum is outside large-sample theory."""
        found = np.zeros(len(self.solution.x), bool)
        if (which := np.flatnonzero(Diagnosis.is_interior(self.solution.worst))).size:
            part = self.likelihood.take(which)
            found[which] = ~part.theory.has_finite_information(self.solution.finite_x[which])
        return found

    @property
    def is_regular(self) -> Array:
        """For each series, whether the likelihood is smooth at an interior maximum."""
        return (self.solution.worst == Diagnosis.REGULAR) & ~self.has_infinite_information

    @property
    def limits(self) -> Array:
        return self.quantities.limits

    @property
    def is_function(self) -> Array:
        return self.quantities.coordinate < 0

    @property
    def periods(self) -> Array:
        """A full turn for each entry that is an angle, and NaN for the others."""
        coordinate = self.quantities.coordinate
        return np.where(coordinate < 0, np.nan, self.likelihood.theory.periods[coordinate])

    @cached_property
    def values(self) -> Array:
        """The estimate, over (series, entry)."""
        values = self.quantities(self.solution.x)
        # A function such as k p has a limit where its arguments have none.
        unsettled = (
            np.isnan(values)
            & (self.diagnoses == Diagnosis.RUNAWAY)
            & (self.quantities.coordinate < 0)
        )
        if unsettled.any():
            values = np.where(unsettled, self.quantities(self.solution.finite_x), values)
        # An edge that an observation sets is that observation, to the last digit.
        for i, k in np.argwhere(
            (self.diagnoses == Diagnosis.CONSTRAINT) | (self.diagnoses == Diagnosis.KINK)
        ):
            data = np.concatenate([[], *(a[i % len(a)].ravel() for a in self.likelihood.data)])
            near = data[np.abs(data - values[i, k]) <= 10 * tol.LAST_DIGITS * np.abs(values[i, k])]
            values[i, k] = (
                near[np.argmin(np.abs(near - values[i, k]))] if near.size else values[i, k]
            )
        return values

    @property
    def distribution(self) -> Family:
        """The model object at the estimate, with `pdf`, `cdf`, `quantile` and `simulate`."""
        self.layout.require_one_series("`distribution`")
        if self.likelihood.model is None:
            raise ModelError("Only a fit of a model object has a `distribution`.")
        if not self.solution.has_maximum[0]:
            raise ModelError(f"This fit has no distribution. {self.message}")
        model, table = self.likelihood.model, data_of(self.likelihood).table
        designs = {k: v[0, : table.length] for k, v in table.by_row.items() if v.ndim == 3}
        values = self.likelihood.parameters.values(self.solution.finite_x[0])
        return model.at(**designs, **values).by_row

    @property
    def statuses(self) -> Array:
        return self.solution.status

    @property
    def _distinct_equivalents(self) -> Array:
        """Those that are more than the estimate itself, found less precisely."""
        x = self.solution.finite_x[0]
        return self.equivalents[
            np.any(np.abs(self.equivalents - x) > 0.1 * self.problem.space.magnitude(x), axis=1)
        ]

    @cached_property
    def message(self) -> str:
        if self.layout.series.ndim:
            return f"Of {self.layout.series.size} series, {count_statuses(self.solution.status)}."
        message = explain(
            self.quantities, self.solution, self._distinct_equivalents, self.passed_over
        )
        steep = INFINITE_INFORMATION if self.has_infinite_information[0] else ""
        return " ".join(filter(None, [message, steep, self.integration.message]))

    @property
    def log_likelihood(self) -> Any:
        return self.layout.per_series(self.solution.value)

    @property
    def n_obs(self) -> Any:
        return self.layout.per_series(self.likelihood.n_obs.round().astype(int))

    @property
    def n_parameters(self) -> int:
        return self.likelihood.parameters.space.size

    def _criterion(self, penalty: Any) -> Any:
        is_known = self.solution.has_maximum & (not self.likelihood.graph.is_weighted)
        value = np.where(is_known, self.solution.value, np.nan)
        return self.layout.per_series(penalty * self.n_parameters - 2 * value)

    @property
    def aic(self) -> Any:
        return self._criterion(2.0)

    @property
    def bic(self) -> Any:
        n = self.likelihood.observed.sample_size
        return self._criterion(np.log(np.where(n > 1, n, np.nan)))

    @property
    def _facts(self) -> str:
        size = self.likelihood.observed.sample_size[0]
        rows = "One row" if self.n_obs == 1 else f"{self.n_obs} rows"
        rows = f"{size:.0f} observations" if size > self.n_obs else rows
        if self.likelihood.graph.is_weighted:
            return f"{rows}, weighted log-likelihood {self.log_likelihood:.4f}"
        criteria = f"AIC {self.aic:.2f}, BIC {self.bic:.2f}"
        return f"{rows}, log-likelihood {self.log_likelihood:.4f}, {criteria}"

    @property
    def _links(self) -> list[str]:
        model = self.likelihood.model
        predictors = model.predictors.values() if isinstance(model, Regression) else ()
        return [f"{model.name}: {one.description}." for one in predictors]

    def table(self) -> Table:
        title = f"Maximum-likelihood fit: {self.status}"
        if self.layout.series.ndim:
            return Table.of_series(
                "Maximum-likelihood fits",
                self.layout,
                self.values,
                " ".join([*self._links, self.message]),
            )
        notes = [*dict.fromkeys(self.layout.descriptions.get(k, "") for k in self.layout.shapes)]
        notes += [self._facts, *self._links]
        objective = self.likelihood.objective
        if isinstance(objective, MarginalObjective) and self.latent:
            count = objective.rows.n_groups
            groups = f"{count} independent groups" if count > 1 else "one connected group"
            notes.append(
                f"Integrated out {listing(self.latent)} by {objective.method}, in {groups}."
            )
        notes.append(self.message)
        if objective.effects is not None:
            title = f"Restricted maximum-likelihood fit: {self.status}"
        if self.likelihood.model is None:
            notes.append("The priors were ignored, except for their support.")
        return Table(title, self.layout.labels, {"estimate": self.values[0]}, notes)
