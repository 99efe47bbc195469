"""The estimators in a study: how each is applied, what it aims at, and how well it could do."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from likelihoodlab import differences
from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.estimate import FAILURES, as_estimator, estimate_each
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.maximise import maximise_each
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.estimators.base import Estimator, within_half_a_turn
from likelihoodlab.estimators.moments import Moments
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.models.data.data_input import read_observations
from likelihoodlab.models.family import Family
from likelihoodlab.models.likelihoods.family_likelihood import likelihood_of
from likelihoodlab.models.likelihoods.family_predictive import quantile_rule
from likelihoodlab.studies.bounds import variance_bounds, why_not_regular
from likelihoodlab.studies.designs import Design
from likelihoodlab.studies.outliers import tail_indices
from likelihoodlab.uncertainty.information import covariance_factor
from likelihoodlab.uncertainty.resampling.refits import FitRefitter

# A fit to a whole distribution is unsettled if nodes of less than this mass move it by this share.
_FAR_TAIL, _TAIL_EFFECT = 1e-11, 0.02


class Estimand(NamedTuple):
    """For each entry: its true value, its bound, and its slope in the true parameters if known."""

    truth: Array
    bound: Array
    slopes: Array | None = None


def estimators_of(estimators: Any) -> dict[str | None, Any] | list[Any]:
    """A list of the estimators, or a dict if the user named them."""

    def checked(one: Any) -> Any:
        if isinstance(one, str) and one != "mle":
            raise ModelError(f'`estimators` names {one!r}. The only one known by name is "mle".')
        return one if isinstance(one, str | Family) else as_estimator(one)

    if isinstance(estimators, Mapping) and estimators:
        return {name: checked(one) for name, one in estimators.items()}
    several = estimators if isinstance(estimators, list | tuple | Mapping) else [estimators]
    if not several:
        raise ModelError('`estimators` is empty. Give "mle", model objects or `ll.estimators`.')
    return [checked(one) for one in several]


@dataclass(frozen=True, eq=False)
class StudyEstimator:
    """One estimator at one sample size: "mle", the MLE of a model object, or an `Estimator`."""

    method: str | Family | Estimator
    design: Design

    @property
    def model(self) -> Family | None:
        return self.method if isinstance(self.method, Family) else self.design.model

    @cached_property
    def _refitter(self) -> FitRefitter:
        return FitRefitter(self.design.at_truth, at_maximum=False)

    def apply(
        self,
        drawn: Array | Likelihood,
        numbers: Array,
        size: int | None = None,
        with_values: bool = False,
    ) -> PointEstimate:
        """The estimates from a batch of samples, as a result with one series for each."""
        series = xr.DataArray(numbers, dims="series")
        if isinstance(drawn, Likelihood):
            if self.method == "mle":
                batch = self.design.at_truth.with_batch(drawn, self._refitter.solve(drawn))
                layout = replace(batch.layout, series=series)
                return replace(batch, quantities=replace(batch.quantities, layout=layout))
            drawn = _plain_samples(drawn)
        if isinstance(self.method, Estimator):
            return estimate_each(self.method, drawn, np.ones(drawn.shape, bool), series)
        assert self.model is not None
        result = _fit_each(self.model, drawn, series, size, self._start, with_values)
        derived = self.design.at_truth.quantities.derived if self.method == "mle" else {}
        return result.adding(derived)

    @cached_property
    def _own_truth(self) -> Fit | None:
        """The estimator's model at the true values, if the truth is a member of it."""
        truth = self.design.distribution
        model = self.method.model if isinstance(self.method, Moments) else self.method
        if model == "mle":
            return self.design.at_truth
        if truth is None or not isinstance(model, Family) or model.kind != truth.kind:
            return None
        right = all(np.all(v == truth.given[k]) for k, v in model.given.items())
        return self.design.with_model(model) if right else None

    @cached_property
    def _start(self) -> Array | None:
        """The truth helps only a model that has no starts of its own."""
        truth = self._own_truth
        return (
            truth.solution.finite_x if truth and truth.likelihood.theory.starts() is None else None
        )

    def tails(self, example: PointEstimate) -> tuple[Array, Array]:
        """See `tail_indices`. Only estimators that need no search are tried on outliers."""
        truth, size = self.design.distribution, example.layout.size
        if truth is None or (
            isinstance(example, Fit) and example.likelihood.theory.closed_form() is None
        ):
            return np.full(size, np.inf), np.zeros(size, bool)

        def estimates(samples: Array) -> Array:
            try:
                return self.apply(samples, np.arange(len(samples))).values
            except FAILURES:
                return np.full((len(samples), size), np.nan)

        return tail_indices(estimates, truth, self.design.n, size)

    @np.errstate(all="ignore")
    def estimand(self, example: PointEstimate) -> Estimand:
        if self._own_truth is not None:
            return self._estimand_in_true_model(self._own_truth)
        if self.design.distribution is None:
            unknown = np.full(example.layout.size, np.nan)
            return Estimand(unknown, unknown)
        if not self.design.at_truth.likelihood.observed.rows_are_alike:
            return self._estimand_of_shared_centre(self.design.distribution, example)
        return self._estimand_in_population(self.design.distribution, example)

    def _estimand_in_true_model(self, own: Fit) -> Estimand:
        bound = (
            np.full(own.layout.size, np.nan) if why_not_regular(own) else variance_bounds(own)[0]
        )
        if self.design.distribution is None or not own.likelihood.observed.rows_are_alike:
            return Estimand(own.values[0], bound)
        truth = self.design.at_truth
        parameters = truth.quantities.select(truth.likelihood.parameters.blocks)
        x = truth.solution.finite_x
        known = dict(zip(parameters.layout.labels, parameters.slopes(x, 0 * x)[0], strict=True))
        slopes = np.array([known.get(label, np.nan * x[0]) for label in own.layout.labels])
        return Estimand(own.values[0], bound, slopes)

    def _estimand_of_shared_centre(self, distribution: Family, example: PointEstimate) -> Estimand:
        """Rows with their own scales still share a centre, which a location estimator finds."""
        truth = self.design.at_truth
        first = distribution.at(**{k: np.ravel(v)[0] for k, v in distribution.given.items()})
        centre = self._population(first, example)
        width = first.quantile(0.75) - first.quantile(0.25)
        same = np.abs(centre - truth.values[0, 0]) < tol.SAME_POINT / 100 * width
        regular = truth.layout.size == 1 and not why_not_regular(truth)
        bound = variance_bounds(truth)[0, 0] if regular else np.nan
        return Estimand(np.where(same, centre, np.nan), np.where(same, bound, np.nan))

    def _estimand_in_population(self, distribution: Family, example: PointEstimate) -> Estimand:
        """What the estimator gives for the whole distribution, as a function of its parameters."""
        truth = self.design.at_truth
        value = self._population(distribution, example)
        if why_not_regular(truth):
            return Estimand(value, np.full(len(value), np.nan))

        def at(x: Array) -> Array:
            values = truth.likelihood.parameters.values(x)
            found = self._population(distribution.at(**values), example)
            return within_half_a_turn(found, value, example.periods)

        x = truth.solution.finite_x[0]
        factor = covariance_factor(truth, "expected")[0]
        of_one_row = np.linalg.norm(factor, axis=1) * np.sqrt(self.design.n)
        steps = (
            10 * tol.STEP * np.minimum(of_one_row, np.where(truth.problem.space.bounded, 1, np.inf))
        )
        each = differences.pointwise(lambda points: np.array([at(point) for point in points]))
        slopes = differences.slopes(each, x[None], np.diag(steps)[None])[0].T / steps
        bound = np.sum((slopes @ factor) ** 2, axis=1)
        # A quantile of counts moves in jumps, and has no bound.
        return Estimand(value, np.where(bound > 0, bound, np.nan), slopes)

    def _population(self, distribution: Family, example: PointEstimate) -> Array:
        if isinstance(self.method, Estimator):
            try:
                answers = self.method.population(distribution)
            except ModelError:
                answers = Estimator.population(self.method, distribution)
            return np.hstack([np.ravel(answers[name]) for name in example.layout.shapes])
        assert self.model is not None
        if isinstance(example, Fit) and not example.likelihood.observed.rows_are_alike:
            return np.full(example.layout.size, np.nan)
        return _pseudo_true(self.model, distribution)


def _pseudo_true(model: Family, distribution: Family) -> Array:
    """The fit of a model to a whole distribution. NaN where the far tails keep moving it."""
    y, mass = quantile_rule(distribution, 1000)
    least, most = model.limits()
    possible = model.support.holds(y) & (y >= least) & (y <= most) & (mass > 0)
    if mass[possible].sum() < 0.999:
        return np.full(sum(model.ranges[name].simplex or 1 for name in model.free), np.nan)
    y, mass = y[possible], mass[possible]
    weights = len(y) * np.array([mass, mass * (mass > _FAR_TAIL)])
    likelihood = likelihood_of(model, replace(read_observations(model, y), weights=weights))
    series = xr.DataArray([0, 1], dims="series")
    fits = Fit.of(likelihood, Quantities.of(likelihood, series=series), maximise_each(likelihood))
    whole, inner = fits.values
    width = distribution.quantile(0.75) - distribution.quantile(0.25)
    return np.where(
        np.abs(whole - inner) > _TAIL_EFFECT * np.abs(whole) + tol.SAME_POINT / 10 * width,
        np.nan,
        whole,
    )


def _fit_each(
    model: Family,
    samples: Array,
    series: xr.DataArray,
    size: int | None = None,
    start: Array | None = None,
    with_values: bool = False,
) -> Fit:
    observed = read_observations(model, xr.DataArray(samples, dims=("series", "row")), dim="row")
    likelihood = likelihood_of(model, observed, size)
    return Fit.of(
        likelihood,
        Quantities.of(likelihood, series=series),
        maximise_each(likelihood, start, with_values=with_values),
    )


def _plain_samples(batch: Likelihood) -> Array:
    columns = list(batch.observed.arrays().values())
    if len(columns) != 1 or columns[0].ndim != 2 or batch.weights.max() > 1:
        raise ModelError(
            'Only "mle" applies here: other estimators need one complete column of data.'
        )
    return columns[0][:, ~np.isnan(columns[0][0])].astype(float)
