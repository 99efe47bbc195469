"""New data from a model object, through SciPy's form of its distribution."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.predicting.predictive import Predictive
from likelihoodlab.models.data.drawing import draw_like
from likelihoodlab.models.family import Family
from likelihoodlab.models.likelihoods.family_data import data_of

# The most values of a count that an expectation sums over.
_MOST_COUNTS = 1e6
# The graph draws one data set at a time. Beyond this many, SciPy's samplers repay their import.
_MOST_FROM_GRAPH = 128


@np.errstate(all="ignore")
def quantile_rule(model: Family, count: int) -> tuple[Array, Array]:
    """Values and masses that stand for a distribution: the tanh-sinh rule on each of its halves."""
    t = np.linspace(-3.1, 3.1, count)
    tail = 0.5 / (1 + np.exp(np.pi * np.sinh(t)))
    halves = [
        (share, part.evaluate(side, tail))
        for share, part in model.weighted_parts
        for side in ("ppf", "isf")
    ]
    y = np.concatenate([values.ravel() for _, values in halves])
    mass = np.outer([share for share, _ in halves], tail * (1 - 2 * tail) * np.cosh(t)).ravel()
    return y, mass * np.isfinite(model.logpdf(y).ravel()) / mass.sum()


class FamilyPredictive(Predictive):
    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self.observed = data_of(likelihood)
        self.table, self.model = self.observed.table, likelihood.model

    @property
    def _obstacle(self) -> str | None:
        return None if self.model.has_sampler else "it is given by its log density alone"

    def _simulate(
        self, values: dict[str, Array], rng: np.random.Generator, count: int
    ) -> Likelihood:
        is_mixed = self.objective.graph.latents and self.table.is_complete
        if is_mixed and count <= _MOST_FROM_GRAPH and not super()._obstacle:
            # This spares a mixed model's default intervals the import of `scipy.stats`.
            y, *rest = (batch := self._from_graph(values, rng, count)).data
            return replace(batch, data=(self.model.inside_support(y), *rest))
        first = data_of(self.likelihood.take([0])).table
        model, latents = first.bind(self.model).at(**values), self.objective.graph.latents
        if latents:
            model = model.with_effects(
                {one.name: rng.normal(size=(count, *one.example.shape)) for one in latents}
            )
        drawn = draw_like(model, first, rng, count)
        return self.observed.rebuild(drawn, self.objective.rows.size)

    def cdf_at(self, x: Array) -> Callable[[Array], Array]:
        columns = self.table.columns
        with np.errstate(all="ignore"):
            model = self.observed.distribution(x)

        @np.errstate(all="ignore")
        def cdf(y: Array) -> Array:
            if not self.table.is_truncated:
                return model.cdf(y)
            floor, ceiling = columns.get("floor", -np.inf), columns.get("ceiling", np.inf)
            near, here, far = (model.evaluate("logsf", at) for at in (floor, y, ceiling))
            return np.clip(np.expm1(here - near) / np.expm1(far - near), 0, 1)

        return cdf

    def sf(self, x: Array, y: Array) -> Array:
        return (
            1 - self.cdf(x, y) if self.table.is_truncated else self.observed.distribution(x).sf(y)
        )

    @np.errstate(all="ignore")
    def quadrature(self, x: Array) -> Iterator[Likelihood] | None:
        """Nodes by quantiles. Identical rows need only one set, which is laid along the rows."""
        if not self.table.is_complete or self.objective.graph.latents or self._obstacle:
            return None
        if self.model.has_mass_at_zero:
            return None
        if self.table.by_row or self.model.support.circular:
            return super().quadrature(x)
        model = self.observed.distribution(x[None])
        if self.observed.is_discrete:
            first = model.quantile(tol.LEAST_TAIL).item()
            last = model.evaluate("isf", tol.LEAST_TAIL).item()
            if not last - first < _MOST_COUNTS:
                return None
            y = np.arange(first, last + 1)
            mass = model.pdf(y).ravel()
        else:
            y, mass = quantile_rule(model, 400 if len(model.weighted_parts) > 1 else 64)
        lanes = -(-len(y) // self.objective.rows.size)
        index = np.arange(lanes * self.objective.rows.size).reshape(lanes, -1)
        weights = self.likelihood.n_obs[0] * np.append(mass, 0)[np.minimum(index, len(y))]
        y = y[np.where(index < len(y), index, len(y) // 2)].astype(self.data[0].dtype)
        return iter([replace(self.likelihood, data=(y, *self.data[1:]), weights=weights)])
