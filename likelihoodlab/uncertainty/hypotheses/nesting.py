"""A null within a larger model, from given values or from a second fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orth

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.label_switching import Labelling
from likelihoodlab.estimation.refit import highest_maxima
from likelihoodlab.estimation.restriction import maxima_on_edges
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.models.formulas.regression import design_name
from likelihoodlab.models.likelihoods.family_data import data_of
from likelihoodlab.solvers import Diagnosis, Solution, whiten
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.hypotheses.null import Null
from likelihoodlab.uncertainty.linear_model import is_linear
from likelihoodlab.uncertainty.profiles.limiting_model import has_limiting_model, is_at_the_limit
from likelihoodlab.uncertainty.same_data import require_same_data

# What the tested parameter may be in a fit that is otherwise regular.
_ON_THE_WAY = (Diagnosis.REGULAR, Diagnosis.BOUND, Diagnosis.RUNAWAY)
# An error of this many times a coordinate's size shows that the null leaves it unidentified.
_UNIDENTIFIED = 100.0
_PILOT_DRAWS = 40
# A fit has run to a boundary if a bounded coordinate moved this far, in this share of the pilot.
_TO_BOUNDARY, _PILOT_SHARE = 9.0, 0.1


class Nested(NamedTuple):
    """A null within a larger model."""

    larger: Fit
    refit_larger: Callable[[Likelihood], Solution]
    df: int
    # The likelihood that simulates the null, with the null's maximum and its value.
    null: Likelihood
    x: Array
    value: float
    # The null's highest value for each of a batch of data sets.
    refit_null: Callable[[Likelihood], Array]
    # Whether χ² is in doubt because the fit is irregular, and whether it is known to fail.
    is_irregular: bool
    lacks_chi2: bool
    # The values that the null holds, if it is given so.
    held: Null | None = None
    # Whether one parameter is on an edge of its range, and all else is regular.
    is_simple_boundary: bool = False
    # If the profile could not be followed to the null, `value` is its lowest on the way.
    is_reached: bool = True

    @property
    def is_linear(self) -> bool:
        """Whether the null puts linear constraints on the mean of a normal linear model."""
        effects = self.larger.likelihood.objective.linear_effects
        if effects is None or not self.larger.is_regular_when_identified[0]:
            return False
        if self.held is not None:
            is_coefficient = np.isin(self.held.restriction.coordinate, effects)
            return bool(np.all(is_coefficient | is_linear(self.held.fit)))
        is_inside = np.all(np.abs(self.x[self.null.parameters.space.bounded]) < tol.AT_BOUND)
        return bool(is_inside) and self.null.objective.linear_effects is not None

    @property
    def cone_dimension(self) -> int | None:
        """If the null removes random effects, that of a convex cone that holds the alternatives."""
        fit, held = self.larger, self.held
        n_larger, n_null = (
            sum(one.example.size for one in likelihood.graph.latents)
            for likelihood in (fit.likelihood, self.null)
        )
        removes_effects = held.on_boundary if held else n_null < n_larger
        if (scales := fit.likelihood.objective.scales) is None or not removes_effects:
            return None
        count = int(scales.sum())
        if fit.likelihood.model is None and fit.quantities.origin.bambi is None:
            # The loadings of a factor form no convex cone, but their products lie within one.
            return self.df - 1 + count * (count + 1) // 2
        # A standard deviation of zero also takes away its correlations.
        return self.df - 1 + count if held else self.df

    def _under_larger(self, batch: Likelihood) -> Solution:
        own = self.larger.likelihood
        batch = batch if self.null is own else own.observed.observing(batch)
        return self.refit_larger(replace(batch, is_unbounded=own.is_unbounded))

    def deviance(self, batch: Likelihood, _: np.random.Generator) -> Array:
        deviance = 2 * (self._under_larger(batch).value - self.refit_null(batch))
        return np.where(np.isfinite(deviance), np.maximum(deviance, 0), np.nan)

    def signed_root(self, batch: Likelihood, _: np.random.Generator) -> Array:
        assert self.held is not None
        free = self._under_larger(batch)
        shift = self.held.restriction.position(free.finite_x)[:, 0] - self.held.target[0]
        deviance = 2 * np.maximum(free.value - self.refit_null(batch), 0)
        return np.where(np.isfinite(deviance), np.sign(shift) * np.sqrt(deviance), np.nan)

    def runs_to_boundary(self, seed: int) -> bool:
        """A smaller model may lie on a boundary of the larger. Then half its samples go there."""
        if self.null is self.larger.likelihood:
            return False
        pilot = self.null.predictive.simulate(self.x, stream("pilot", seed), _PILOT_DRAWS)
        moved = np.abs(self._under_larger(pilot).finite_x - self.larger.warm_start.x)
        return bool(
            np.mean((moved > _TO_BOUNDARY) @ self.larger.problem.space.bounded) > _PILOT_SHARE
        )


def of_two_fits(first: Fit, second: Fit) -> Nested:
    require_maximum(second, "`lr_test`")
    require_same_data([first, second], "`lr_test`")
    small, large = sorted(
        [first, second], key=lambda fit: (fit.estimability.rank[0], fit.n_parameters)
    )
    if not (df := int(large.estimability.rank[0] - small.estimability.rank[0])):
        raise ModelError("Fits with equally many parameters are not nested. Use `compare`.")
    if values := _held_values(small, large):
        nested = of_given_values(large, values)
        if nested.df == df and abs(nested.value - small.log_likelihood) < tol.DISTINCT:
            return nested._replace(value=small.log_likelihood)
    refit_small = _highest_of(small)
    lacks_chi2 = _has_components(large) or _is_nonstandard(large, large.solution.diagnosis)
    return Nested(
        large,
        _highest_of(large),
        df=df,
        null=small.likelihood,
        x=small.solution.finite_x[0],
        value=small.log_likelihood,
        refit_null=lambda batch: refit_small(batch).value,
        is_irregular=lacks_chi2 or _is_irregular(large),
        lacks_chi2=lacks_chi2,
        is_simple_boundary=df == 1 and _lies_on_an_edge(small, large),
    )


def _held_values(small: Fit, large: Fit) -> dict[str, Any]:
    """The values that turn one model object into another, if they are known."""
    inner, outer = small.likelihood.model, large.likelihood.model
    if inner is None or outer is None:
        return {}
    if (values := outer.reduced_to(inner)) is None or not _has_nested_designs(small, large):
        raise ModelError(
            f"{inner!r} is not a special case of {outer!r}, so their likelihood ratio has no known "
            "distribution. Use `compare`."
        )
    own = large.quantities.select(large.likelihood.parameters.blocks).layout
    shapes = dict.fromkeys(own.labels, ()) | own.shapes
    fits = all(np.shape(value) == shapes.get(name) for name, value in values.items())
    return values if fits else {}


def _has_nested_designs(small: Fit, large: Fit) -> bool:
    """Whether each of the smaller model's linear predictors is one that the larger can form."""
    tables = [data_of(fit.likelihood).table for fit in (small, large)]
    used = [table.weights[0] > 0 for table in tables]
    values = [table.sample.y[0][rows] for table, rows in zip(tables, used, strict=True)]
    if not np.array_equal(*values):
        # The rows are in different orders, so the designs cannot be compared.
        return True
    inner, outer = (
        {
            name: table.by_row[design_name(name)][0][rows]
            for name in getattr(fit.likelihood.model, "predictors", {})
        }
        for fit, table, rows in zip((small, large), tables, used, strict=True)
    )
    constant = np.tile([1.0, 0.0], (len(values[0]), 1))
    for name in {*inner, *outer} - small.likelihood.model.given.keys():
        own, other = inner.get(name, constant), outer.get(name, constant)
        columns = np.column_stack([own[:, :-1], own[:, -1] - other[:, -1]])
        spanning = other[:, :-1]
        if not all(_has_parameter(fit.likelihood.model, name) for fit in (small, large)):
            # Two families may name a parameter differently, and link it with the other sign.
            columns, spanning = own[:, :-1], np.hstack([constant, *outer.values()])
        basis = orth(finite(spanning / np.linalg.norm(spanning, axis=0)))
        rest = np.linalg.norm(columns - basis @ (basis.T @ columns), axis=0)
        if np.any(rest > tol.AS_TYPED * np.linalg.norm(columns, axis=0)):
            return False
    return True


def _has_parameter(model: Any, name: str) -> bool:
    return name in getattr(model, "inner", model).ranges


def _lies_on_an_edge(small: Fit, large: Fit) -> bool:
    """Whether the larger model has the smaller one's height with a parameter at its end."""
    return any(
        abs(value - small.log_likelihood) < tol.BETTER and _is_regular_otherwise(large, x, j)
        for j, x, value in maxima_on_edges(large)
    )


def _is_regular_otherwise(fit: Fit, x: Array, j: int) -> bool:
    """Whether all coordinates but one are regular in the fit, and identified at the null `x`."""
    others = np.arange(len(x)) != j
    diagnoses = fit.solution.diagnosis[0]
    is_interior = np.all(diagnoses[others] == Diagnosis.REGULAR) and diagnoses[j] in _ON_THE_WAY
    if not is_interior or fit.has_infinite_information[0]:
        return False
    whitening = whiten(fit.problem.holding(~others[None]), x[None])
    is_determined = (
        whitening.errors[0] < _UNIDENTIFIED * np.fmax(np.abs(x), 1) ** ~fit.problem.space.bounded
    )
    return bool(np.all(whitening.concave | ~whitening.used) and is_determined.all())


def of_given_values(fit: Fit, values: Mapping[str, Any]) -> Nested:
    held, effects = Null(fit, values), fit.criterion.fixed_effects
    if effects is not None and held.fit.quantities.depends_on(fit.typical_x)[:, effects].any():
        raise ModelError(
            "`lr_test` cannot test a fixed effect of a REML fit, because holding it changes the "
            "data that REML uses. Fit with `reml=False`, or use `wald_test`."
        )
    x, value, is_reached = held.of_the_data()
    lacks_chi2 = held.on_boundary or _is_nonstandard(fit, held.fit.diagnoses)
    edges = held.restriction.coordinate[held.on_edge]
    return Nested(
        fit,
        _highest_of(fit),
        df=held.df,
        null=fit.likelihood,
        x=x,
        value=value,
        refit_null=lambda batch: held.maximise(batch, x)[1],
        is_irregular=lacks_chi2 or (_is_irregular(fit) and not _is_within_a_face(held.fit)),
        lacks_chi2=lacks_chi2,
        is_reached=is_reached,
        held=held,
        is_simple_boundary=len(edges) == 1
        and edges[0] >= 0
        and _is_regular_otherwise(fit, x, edges[0]),
    )


def _is_irregular(fit: Fit) -> bool:
    is_normal = Diagnosis.is_asymptotically_normal(fit.solution.worst)[0]
    return not (is_normal or fit.is_regular_when_identified[0])


def _is_within_a_face(fit: Fit) -> bool:
    """Whether all its entries are ordinary ones of the limiting model."""
    return has_limiting_model(fit) and not is_at_the_limit(fit).any()


def _is_nonstandard(fit: Fit, tested: Array) -> bool:
    """Whether what is tested is a whole number or an edge of the support, or has no information."""
    is_jagged = np.isin(tested, [Diagnosis.INTEGER, Diagnosis.CONSTRAINT]).any()
    return bool(is_jagged or fit.has_infinite_information[0])


def _has_components(fit: Fit) -> bool:
    return fit.likelihood.theory.has_components or bool(Labelling(fit).symmetries)


def _highest_of(fit: Fit) -> Callable[[Likelihood], Solution]:
    several = bool(len(fit.other_maxima)) or _has_components(fit)
    return partial(highest_maxima, warm_start=fit.warm_start, has_several=several)
