"""The result of a maximum-likelihood fit."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.arrays import Array, finite, subset
from likelihoodlab.effort import counting
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.approximation import IntegrationError
from likelihoodlab.estimation.diagnostics import Diagnostics, gradient_and_conditioning
from likelihoodlab.estimation.estimability import Estimability
from likelihoodlab.estimation.identification import Unidentified, unidentified_of_each
from likelihoodlab.estimation.kept import Kept
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.maxima import table_of_maxima
from likelihoodlab.estimation.messages import INFINITE_INFORMATION, NARROW_SEARCH, explain, listing
from likelihoodlab.estimation.printing import Table, count_statuses
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.criterion import Criterion
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.models.adapters.bambi_starts import sampled_values
from likelihoodlab.models.family import Family
from likelihoodlab.models.formulas.regression import Regression
from likelihoodlab.models.levels import with_levels
from likelihoodlab.models.likelihoods.family_data import data_of
from likelihoodlab.solvers import Diagnosis, Problem, Solution, Status, WarmStart
from likelihoodlab.solvers.searching.multistart import Listed

Value = TypeVar("Value")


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
        Any random effects are at their modes.
    maxima : pandas.DataFrame
        The distinct maxima that were found, highest first: their `log_likelihood`, which one was
        `chosen`, the `reason`, and the estimates at each.
    initvals : dict
        The estimate as `pm.sample(initvals=)` takes it. One on a boundary is moved just inside.
    log_likelihood, aic, bic : float
        The criteria count the parameters that are identified, which for a regression is the rank of
        its design. BIC counts a time series at its length. It is NaN for one observation, or for a
        likelihood of scalar potentials, which hide their number.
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
    # Whether the problem was too large for the search to scatter any starts.
    is_search_narrow: bool = False
    # Whether the user asked for one start, and else the other points at which searches converged.
    is_search_local: bool = False
    listed: Listed | None = None
    kept: Kept = field(default_factory=Kept)

    @classmethod
    def of(cls, likelihood: Likelihood, quantities: Quantities, solution: Solution) -> "Fit":
        return cls(likelihood, quantities, solution, solution.x[:0], solution.x[:0])

    @property
    def layout(self) -> Layout:
        return self.quantities.layout

    @property
    def problem(self) -> Problem:
        return self.likelihood.problem

    @property
    def criterion(self) -> Criterion:
        return self.likelihood.objective.criterion

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """A result that is the same whichever quantities are reported."""
        kept = self.kept.of()
        if key not in kept:
            # A budget would otherwise be charged only if nothing had asked for this before.
            with counting():
                kept[key] = compute()
        return kept[key]

    @property
    def warm_start(self) -> WarmStart:
        return self.once(
            "warm start", lambda: WarmStart(self.problem, self.solution, self.other_maxima)
        )

    @property
    def initvals(self) -> dict[str, Array]:
        """The estimate as start values for `pm.sample`, or for the `fit` of a Bambi model."""
        self.layout.require_one_series("`initvals`")
        if not self.has_estimate[0]:
            raise ModelError(f"This fit has no estimate to start from. {self.message}")
        likelihood, x = self.likelihood, self.warm_start.x
        blocks, values = likelihood.parameters.blocks, likelihood.parameters.values(x)
        found = {
            k: np.asarray(v[0], int if blocks[k].integer else float) for k, v in values.items()
        }
        if (bambi := self.quantities.origin.bambi) is None:
            return found
        objective = likelihood.objective
        given = (*likelihood.data, *objective.given_latent(x, likelihood.data))
        latent = {
            one.name: objective.interpret(one.value, list(values.values()), given)[0].copy()
            for one in likelihood.graph.latents
        }
        return sampled_values(bambi, found, latent)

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

    def conditional_factor(self, entries: Array) -> Array:
        """F such that F Fᵀ is the covariance of some continuous latent entries, given the data."""
        objective = self.likelihood.objective
        assert isinstance(objective, MarginalObjective)
        data = [array[0] for array in self.likelihood.data]
        return objective.conditional_factor(entries, self.typical_x, data)

    @property
    def identity(self) -> int:
        return id(self.solution)

    @property
    def notes(self) -> list[str]:
        return list(self.quantities.origin.notes)

    @property
    def needs_verdict(self) -> bool:
        if not self.has_estimate.all() or self.solution.spike.any():
            return super().needs_verdict
        is_plain = (self.statuses == Status.OK)[:, None] | (self.diagnoses == Diagnosis.REGULAR)
        return not is_plain.all() or self.integration.is_large

    @property
    def is_determined(self) -> Array:
        return Diagnosis.is_determined(self.diagnoses) & self.has_estimate[:, None]

    @property
    def is_weighted(self) -> bool:
        return self.criterion.is_weighted

    @property
    def is_discrete(self) -> bool:
        return self.likelihood.observed.is_discrete

    @property
    def is_on_constraint(self) -> bool:
        return bool(self.solution.has(Diagnosis.CONSTRAINT).any())

    @property
    def with_coarse_integrals(self) -> "Fit":
        """The same, with latent variables integrated out only as accurately as in a refit."""
        return self._with_objective(self.likelihood.objective.coarse)

    @property
    def with_rough_integrals(self) -> "Fit":
        return self._with_objective(self.likelihood.objective.rough)

    def _with_objective(self, objective: Objective) -> "Fit":
        # The two share their warm start, which must not depend on which of them asks first.
        _ = self.warm_start
        return replace(self, likelihood=replace(self.likelihood, objective=objective))

    @property
    def has_own_effects(self) -> bool:
        return self.quantities.latent_factor is not None

    @property
    def why_not_exchangeable(self) -> str | None:
        return self.likelihood.rows.why_not_exchangeable()

    @property
    def influences(self) -> Array:
        return finite(self.problem.scores(self.solution.finite_x)[0])

    def source_name(self, among_others: bool) -> str:
        model = self.likelihood.declared
        return f"{model!r} fit" if among_others and model is not None else "likelihood"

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

    def only(self, entries: Array) -> "Fit":
        """The same, reporting the entries that are marked."""
        return (
            self if entries.all() else self.select(np.array(self.layout.labels)[entries].tolist())
        )

    @cached_property
    def estimability(self) -> Estimability:
        """What the data determine of each entry, at a limit or where some directions are flat."""
        return Estimability(self.quantities, self.solution, self.warm_start, self._unidentified)

    def _unidentified(self) -> dict[int, Unidentified]:
        find = partial(unidentified_of_each, self.likelihood, self.solution, self.warm_start)
        return self.once("unidentified", find)

    @property
    def diagnoses(self) -> Array:
        return self.estimability.diagnoses

    @property
    def has_infinite_information(self) -> Array:
        """For each series, whether an ordinary-looking maximum is outside large-sample theory."""
        return self.once("infinite information", self._find_infinite_information)

    def _find_infinite_information(self) -> Array:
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
    def is_regular_when_identified(self) -> Array:
        """The same, once any aliased directions are taken out."""
        others = np.isin(self.solution.diagnosis, [Diagnosis.REGULAR, Diagnosis.FLAT]).all(axis=1)
        return self.is_regular | (others & (self.estimability.rank < self.n_parameters))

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

    @property
    def values(self) -> Array:
        """The estimate, over (series, entry)."""
        return self.estimability.values

    @property
    def distribution(self) -> Family:
        """The model object at the estimate, with `pdf`, `cdf`, `quantile` and `simulate`."""
        self.layout.require_one_series("`distribution`")
        if (declared := self.likelihood.declared) is None:
            raise ModelError("Only a fit of a model object has a `distribution`.")
        if not self.solution.has_maximum[0]:
            raise ModelError(f"This fit has no distribution. {self.message}")
        if declared.is_multivariate:
            return declared.at(**self.likelihood.parameters.values(self.solution.finite_x[0]))
        model, table = self.likelihood.model, data_of(self.likelihood).table
        designs = {k: v[0, : table.length] for k, v in table.by_row.items() if v.ndim == 3}
        values = self.likelihood.parameters.values(self.solution.finite_x[0])
        model = model.at(**designs, **values)
        if self.latent:
            modes = data_of(self.likelihood).modes(self.solution.finite_x)
            model = model.with_effects({name: mode[0] for name, mode in modes.items()})
        return with_levels(model.by_row, model.levels)

    @property
    def maxima(self) -> pd.DataFrame:
        self.layout.require_one_series("`maxima`")
        return table_of_maxima(self.quantities, self.solution, self.listed)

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
            self.quantities,
            self.solution,
            self._distinct_equivalents,
            self.passed_over,
            self.is_search_local,
        )
        steep = INFINITE_INFORMATION if self.has_infinite_information[0] else ""
        narrow = NARROW_SEARCH if self.is_search_narrow and self.has_estimate[0] else ""
        return " ".join(filter(None, [message, steep, narrow, self.integration.message]))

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
        is_known = self.solution.has_maximum & (
            not (self.is_weighted or self.criterion.is_penalised)
        )
        value = np.where(is_known, self.solution.value, np.nan)
        return self.layout.per_series(penalty * self.estimability.rank - 2 * value)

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
        if self.criterion.is_weighted or self.criterion.is_penalised:
            kind = "weighted" if self.is_weighted else "Jeffreys-penalised"
            return f"{rows}, {kind} log-likelihood {self.log_likelihood:.4f}"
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
        notes += [self._facts, *self._links, *self.quantities.origin.notes]
        objective = self.likelihood.objective
        if isinstance(objective, MarginalObjective):
            count = objective.rows.n_groups
            groups = f"{count} independent groups" if count > 1 else "one connected group"
            notes.append(
                f"Integrated out {listing(self.latent)} by {objective.method}, in {groups}."
            )
        if names := self.likelihood.graph.closed_forms:
            notes.append(f"Integrated out {listing(names)} in closed form.")
        notes.append(self.message)
        if self.criterion.is_restricted:
            title = f"Restricted maximum-likelihood fit: {self.status}"
        if self.likelihood.declared is None:
            notes.append("The priors were ignored, except for their support.")
        return Table(title, self.layout.labels, {"estimate": self.values[0]}, notes)
