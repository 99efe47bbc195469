"""The distribution of new data at given parameter values: draws, CDFs and expectations."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.observed_data import side_by_side
from likelihoodlab.likelihood.predicting.expectation import quadrature
from likelihoodlab.likelihood.predicting.simulator import Path
from likelihoodlab.solvers import whiten
from likelihoodlab.streams import stream

if TYPE_CHECKING:
    from likelihoodlab.likelihood.likelihood import Likelihood

# The simulated data sets that show where the mass of each row lies.
_TYPICAL_DRAWS = 32
# The step by which the modes of a latent series are differentiated, in standard errors.
_STEP = 0.01


class Predictive:
    def __init__(self, likelihood: "Likelihood") -> None:
        self.likelihood, self.objective = likelihood, likelihood.objective
        self.parameters, self.data = likelihood.parameters, likelihood.data

    @property
    def why_not_simulated(self) -> str | None:
        return "its rows have `weights`" if self.likelihood.graph.is_weighted else self._obstacle

    @property
    def _obstacle(self) -> str | None:
        return self.objective.simulator.obstacle

    def simulate(self, x: Array, rng: np.random.Generator, count: int) -> "Likelihood":
        """`count` data sets like the first, drawn from the model at one point."""
        if self.why_not_simulated:
            raise ModelError(f"The model cannot be simulated, because {self.why_not_simulated}.")
        drawn = self._simulate(self.parameters.values(x), rng, count)
        return replace(drawn, is_unbounded=self.likelihood.is_unbounded)

    def _simulate(
        self, values: dict[str, Array], rng: np.random.Generator, count: int
    ) -> "Likelihood":
        return self._from_graph(values, rng, count)

    def _from_graph(
        self, values: dict[str, Array], rng: np.random.Generator, count: int
    ) -> "Likelihood":
        first = tuple(array[0] for array in self.data)
        simulator = self.objective.simulator
        paths = self._paths(self.parameters.coordinates(values)) if simulator.latent_series else {}
        data = simulator.draw(list(values.values()), first, rng, count, paths)
        return replace(self.likelihood, data=data, weights=self.likelihood.weights[:1])

    @np.errstate(all="ignore")
    def _paths(self, x: Array) -> dict[str, Path]:
        """Those of the first data set. An intercept that could take over a level makes it wide."""
        own = self.likelihood.take([0])
        [factor] = whiten(own.problem, x[None]).factor
        points = np.vstack([x, x + _STEP * factor.T])
        values = list(self.parameters.values(points).values())
        data = (*own.data, *self.objective.given_latent(points, own.data))
        paths = {}
        for one in self.objective.simulator.latent_series:
            modes = self.objective.interpret(one.value, values, data)
            errors = np.linalg.norm(finite(modes[1:] - modes[0]), axis=0) / _STEP
            paths[one.name] = Path(modes[0], max(modes[0].std(), errors.mean()))
        return paths

    def quadrature(self, x: Array) -> Iterator["Likelihood"] | None:
        """Batches whose weighted rows sum to an expectation over new data, if there is a rule."""
        if self.objective.graph.latents:
            return None
        draws, observed = None, self.likelihood.observed
        if not (self.why_not_simulated or self.objective.simulator.obstacle):
            few = self._from_graph(self.parameters.values(x), stream("quadrature"), _TYPICAL_DRAWS)
            draws = few.observed.brackets()[1]
        rule = quadrature(self.objective, x, self.data, self.likelihood.weights, draws)
        if rule is None:
            return None
        return (
            replace(self.likelihood, data=observed.data_with(y), weights=mass) for y, mass in rule
        )

    def cdf(self, x: Array, y: Array) -> Array:
        """The CDF of each observed entry at `y`, for a batch of points.

        Any latent variables are at their modes, given the data. A value of a series is given the
        earlier ones.
        """
        return self.cdf_at(x)(y)

    def cdf_at(self, x: Array) -> Callable[[Array], Array]:
        """The same as a function of `y`, for which the modes are found only once."""
        log_cdf = self._log_cdf_at(x)
        return lambda y: np.exp(log_cdf(y))

    def sf(self, x: Array, y: Array) -> Array:
        """One less the CDF, with the digits that it has far out."""
        return -np.expm1(self._log_cdf_at(x)(y))

    def _log_cdf_at(self, x: Array) -> Callable[[Array], Array]:
        observed = self.objective.graph.observed
        values = list(self.parameters.values(x).values())
        for one in (one for one in observed if one.log_cdf is None):
            raise ModelError(
                f"PyMC has no CDF for {one.name!r}, and this needs one. A `CustomDist` takes a "
                "`logcdf`, and a time series needs an `init_dist` that has one, and no missing "
                "values."
            )
        if not observed:
            raise ModelError("A likelihood of potentials has no CDF. Give it an observed variable.")
        data = [*self.data, *self.objective.given_latent(x, self.data)]

        def log_cdf(y: Array) -> Array:
            parts = []
            for i, (one, at) in enumerate(
                zip(observed, self.likelihood.observed.data_with(y), strict=False)
            ):
                if one.sequential_location is not None:
                    at = at - self.objective.interpret(one.sequential_location, values, tuple(data))
                own = (*data[:i], at, *data[i + 1 :])
                parts.append(self.objective.interpret(one.log_cdf, values, own))
            return side_by_side(parts)

        return log_cdf

    def one_step_ahead(self, x: Array) -> Array | None:
        """The location that earlier values give to each, if all the data are time series.

        It is NaN for the first values of a series, which have none before them.
        """
        observed = self.objective.graph.observed
        graphs = [one.sequential_location for one in observed if one.is_time_series]
        if not observed or len(graphs) < len(observed) or None in graphs:
            return None
        values = list(self.parameters.values(x).values())
        data = (*self.data, *self.objective.given_latent(x, self.data))
        found = (self.objective.interpret(one, values, data) for one in graphs)
        return side_by_side(
            [np.where(np.logical_and.accumulate(a == 0, axis=-1), np.nan, a) for a in found]
        )

    def location_and_scale(self, x: Array) -> list[tuple[Array, Array]]:
        """For each observed variable, what its errors are added to and multiplied by."""
        observed = self.objective.graph.observed
        values = list(self.parameters.values(x[None]).values())
        if not observed or not all(one.location_and_scale for one in observed):
            raise ModelError(
                "Residuals can be resampled only if they are added to the mean: uncensored Normal, "
                'StudentT, Laplace, Cauchy, Logistic or Gumbel. Use `method="parametric"`.'
            )
        data = (*self.data, *self.objective.given_latent(x[None], self.data))
        run = partial(self.objective.interpret, values=values, data=data)
        return [
            (run(one.location_and_scale[0])[0], run(one.location_and_scale[1])[0])
            for one in observed
        ]
