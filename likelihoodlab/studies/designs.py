"""The truth that a study simulates from: a given model object, a fit, or a PyMC model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_count
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require_maximum
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.maximise import coordinates_of
from likelihoodlab.estimation.pymc_input import pymc_likelihood, pymc_model
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.estimation.symmetry import least_costly, on_coordinates
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.models.data.data_input import read_observations
from likelihoodlab.models.family import Family
from likelihoodlab.models.levels import in_codes
from likelihoodlab.models.likelihoods.family_data import data_of
from likelihoodlab.models.likelihoods.family_likelihood import likelihood_of
from likelihoodlab.solvers import Solution
from likelihoodlab.streams import stream


@dataclass(frozen=True, eq=False)
class Design:
    """One sample size. Either `distribution` gives plain samples, or `source` gives data sets."""

    n: int
    distribution: Family | None = None
    # The model that "mle" fits to plain samples.
    model: Family | None = None
    source: Fit | None = None

    @cached_property
    def at_truth(self) -> Fit:
        """The model of "mle" with its true values in the place of an estimate."""
        if self.source is not None and self.distribution is None:
            return self.source
        assert self.model is not None
        truth = self.with_model(self.model)
        derived = {} if self.source is None else self.source.quantities.derived
        return truth.adding(derived)

    def with_model(self, model: Family) -> Fit:
        """`at_truth` for a model object of the same family as the distribution."""
        assert self.distribution is not None
        by_row = any(np.ndim(v) and not model.ranges[k].simplex for k, v in model.given.items())
        rows = self.n if by_row else 32
        observed = read_observations(
            model, self.distribution.simulate(rows, random_seed=stream("design"))
        )
        counts = np.diff(np.linspace(0, self.n, rows + 1).round())
        likelihood = likelihood_of(model, replace(observed, weights=counts[None]))
        x = likelihood.parameters.coordinates(self.distribution.given)[None]
        maps = [on_coordinates(likelihood, swap) for swap in likelihood.theory.relabellings()]
        return _placed(likelihood, least_costly(x, maps, likelihood.theory.disorder))


def _placed(likelihood: Likelihood, x: Array) -> Fit:
    solution = Solution.at(x, np.zeros(1))
    solution.finite_x[:] = np.where(np.isinf(x), tol.ON_BOUND * np.sign(x), x)
    return Fit.of(likelihood, Quantities.of(likelihood), solution)


def _likelihood_of(model: Any) -> Likelihood:
    if isinstance(model, Fit):
        model.layout.require_one_series("A study")
        return model.likelihood
    model = pymc_model(model)
    try:
        return pymc_likelihood(model)
    except ModelError as error:
        raise ModelError(
            f"{error} Give such options to `ll.fit`, and its result as `model`."
        ) from None


def designs_of(model: Any, n: Any, true_values: Mapping[str, Any] | None) -> list[Design]:
    sizes = [] if n is None else list(n) if np.ndim(n) else [n]
    for size in sizes:
        check_count("n", size, 1)
    sizes = sorted(set(map(int, sizes)))
    if true_values is not None and isinstance(model, Family):
        raise ModelError(
            "`true_values` is for a PyMC model or a fit. This model holds its own values."
        )
    if isinstance(model := in_codes(model), Family):
        model.require_given()
        by_row = {
            k: len(v) for k, v in model.given.items() if np.ndim(v) and not model.ranges[k].simplex
        }
        sizes = sizes or list(by_row.values())[:1]
        if not sizes:
            raise ModelError("`n` is missing. Give a sample size, or a list of them.")
        if by_row and {*sizes, *by_row.values()} != {sizes[0]}:
            raise ModelError(f"`n` must equal the length of the parameters given by row, {by_row}.")
        free = model.at(
            **{name: None for name in model.ranges if name not in {*by_row, *model.always_given}}
        )
        return [Design(size, model, free) for size in sizes]
    if isinstance(model, Fit) and true_values is None:
        require_maximum(model, "A study")
        source = model
    else:
        likelihood = _likelihood_of(model)
        x = coordinates_of(likelihood, true_values or {}, "true_values")
        if np.isnan(x).any():
            raise ModelError(
                f"`true_values` must give each of {list(likelihood.parameters.blocks)}."
            )
        derived = model.quantities.derived if isinstance(model, Fit) else {}
        source = _placed(likelihood, x[None]).adding(derived)
    own = source.likelihood
    if own.observed.rows_are_alike and data_of(own).table.is_complete:
        return [
            Design(size, in_codes(source.distribution), own.model, source)
            for size in sizes or [source.n_obs]
        ]
    if sizes not in ([], [source.n_obs]):
        raise ModelError(
            f"The covariates or censoring of this model fix its size at {source.n_obs} rows. Leave "
            "`n` out, and build a model for each size."
        )
    return [Design(source.n_obs, source=source)]
