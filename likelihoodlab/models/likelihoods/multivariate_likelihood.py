"""The likelihood of a multivariate normal distribution, or of a mixture of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, diagonal_of
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.execution import check_size
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.likelihood import Likelihood, Parts
from likelihoodlab.likelihood.linear.factor import inverse_factors
from likelihoodlab.likelihood.parameters import Block, Simplex
from likelihoodlab.likelihood.predicting.predictive import Predictive
from likelihoodlab.likelihood.reading.model_graph import ModelGraph, ObservedVariable
from likelihoodlab.likelihood.rows import Term
from likelihoodlab.likelihood.theory import Theory
from likelihoodlab.models.families.multivariate import Covariance, MvNormal
from likelihoodlab.models.family import Family, Values
from likelihoodlab.models.mixtures.maxima import like_component, local_maxima
from likelihoodlab.models.mixtures.mixture import Mixture
from likelihoodlab.sampling_distributions import chi2_isf, chi2_ppf, normal_isf, t_isf
from likelihoodlab.solvers import Diagnosis, Solution

_COLUMN_DIMS: tuple[str, ...] = ("column", "other_column")


def multivariate_likelihood(model: Family, table: pd.DataFrame) -> Likelihood:
    y, columns = table.to_numpy(float), list(table.columns)
    if isinstance(model, Mixture):
        parts: list[Any] = list(model.components)
        model = Mixture([part.for_columns(columns) for part in parts], model.w)
    elif isinstance(model, MvNormal):
        model = model.for_columns(columns)
    if not model.free:
        raise ModelError(f"{model!r} has nothing to estimate. Leave out at least one parameter.")
    _require_full_rank(model, y)
    objective = Objective(_graph(model, y, columns))
    check_size(objective.space.size, len(y))
    own = Parts(predictive=MultivariatePredictive, theory=MultivariateTheory, multivariate=model)
    likelihood = replace(Likelihood.of(objective), parts=own)
    return replace(likelihood, is_unbounded=bool(likelihood.theory.known_spike.any()))


def _require_full_rank(model: Family, y: Array) -> None:
    count, size = y.shape
    needed = sum(size + 1 if name.startswith("cov") else 0 for name in model.free) or 1
    if count < needed or not size:
        raise DataError(
            f"`data` has too few rows: {count} usable, where {model!r} needs at least {needed}."
        )
    # The mean of a constant column may be rounded, and its differences from one row are not.
    centre = y[0] if (given := getattr(model, "mu", None)) is None else given
    deviations = np.where(np.abs(y - centre) > tol.LAST_DIGITS * np.abs(y), y - centre, 0.0)
    lengths = np.maximum(np.linalg.norm(deviations, axis=0), tol.TINY)
    # A column that lies far from zero keeps fewer digits of its deviations.
    rounding = np.max(np.finfo(float).eps * np.linalg.norm(y, axis=0) / lengths)
    if needed > 1 and np.linalg.matrix_rank(deviations / lengths, max(tol.RANK, rounding)) < size:
        raise DataError(
            "A column of `data` is constant, or is a linear function of the others, so the "
            "likelihood has no maximum. Drop that column."
        )


def _graph(model: Family, y: Array, columns: list[Any]) -> ModelGraph:
    size, blocks, start, dims = y.shape[1], list[Block](), {}, {}
    for name in model.free:
        if count := model.ranges[name].simplex:
            blocks.append(Simplex(name, (count,), np.zeros(count - 1), np.ones(count - 1)))
            start[name] = np.full(count, 1 / count)
        elif name.startswith("cov"):
            blocks.append(Covariance.of(name, size))
            start[name], dims[name] = np.diag(y.var(axis=0)), _COLUMN_DIMS
        else:
            blocks.append(Block(name, (size,), np.full(size, -np.inf), np.full(size, np.inf)))
            start[name], dims[name] = y.mean(axis=0), _COLUMN_DIMS[:1]
    inputs = {
        block.name: pt.tensor(block.name, dtype="float64", shape=block.shape) for block in blocks
    }
    value, bound = pt.tensor("y", dtype="float64", shape=y.shape), model.at(**inputs)
    # `MultivariatePredictive` draws the data and gives their CDFs, so the graph needs neither.
    observed = ObservedVariable(
        "y", value, y, None, value, None, [], model.name, model.has_components, [], [], False, None
    )
    return ModelGraph(
        blocks=blocks,
        parameters=list(inputs.values()),
        start=start,
        observed=[observed],
        covariates=[],
        terms=[Term("y", y.shape[:1], ("y_dim_0",))],
        densities=[bound.graph_logp(value)],
        constraints=[],
        deterministics={},
        latents=[],
        latent_deterministics={},
        series={},
        dims={**dims, "y": ("y_dim_0", _COLUMN_DIMS[0])},
        coords=dict.fromkeys(_COLUMN_DIMS, columns),
    )


class MultivariateTheory(Theory):
    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self._model = likelihood.declared
        [self._y] = likelihood.data
        self._weights = likelihood.weights

    @property
    def has_one_maximum(self) -> bool:
        return bool(self._model.has_one_maximum)

    def _from_em(self, seed: int | None) -> Array:
        size, coordinates = len(self._model.components), self.parameters.coordinates
        return local_maxima(MvNormal(), size, self._y, self._weights, coordinates, seed)

    def local_maxima(self, seed: int | None) -> Array | None:
        return self._from_em(seed) if like_component(self._model) else None

    def starts(self) -> Array | None:
        if not self._model.has_components:
            return None
        points = self._from_em(None)
        return np.where(np.isfinite(points).all(axis=2, keepdims=True), points, points[:, -1:])

    @cached_property
    def _moments(self) -> dict[str, Array]:
        shares = (self._weights / self._weights.sum(axis=1, keepdims=True))[:, None]
        mean = shares @ self._y if self._model.mu is None else self._model.mu[None, None]
        return {"mu": mean[:, 0], "cov": shares * (self._y - mean).mT @ (self._y - mean)}

    @np.errstate(all="ignore")
    def exact_limits(self, below: float, above: float) -> dict[str, Array]:
        """Each column is a normal sample by itself, which settles its mean and its variance."""
        if self._model.has_components:
            return {}
        n, mean = self._weights.sum(axis=1)[:, None, None], self._moments["mu"][:, :, None]
        if self._model.cov is not None:
            errors = np.sqrt(np.diag(self._model.cov)[:, None] / n)
            return {"mu": mean + [-1, 1] * normal_isf(np.array([below, above])) * errors}
        squares, freedom = n * diagonal_of(self._moments["cov"])[:, :, None], n
        found = {}
        if self._model.mu is None:
            freedom = n - 1
            t = [-1, 1] * t_isf(np.array([below, above]), freedom)
            found["mu"] = mean + t * np.sqrt(squares / freedom / n)
        variances = squares / np.dstack([chi2_isf(below, freedom), chi2_ppf(above, freedom)])
        is_variance = np.eye(self._y.shape[2], dtype=bool)[:, :, None]
        return found | {"cov": np.where(is_variance, variances[:, None], np.nan)}

    @np.errstate(all="ignore")
    def closed_form(self, held: Mapping[str, Array] | None = None) -> Solution | None:
        if self._model.has_components or held:
            return None
        values = self._moments
        solution = Solution.at(self.parameters.coordinates(values, (len(self.likelihood),)), np.nan)
        # A resample of a few rows may lie in a plane.
        pivots = diagonal_of(inverse_factors(values["cov"])) ** 2 * diagonal_of(values["cov"])
        is_flat = ~np.all(pivots < 1 / tol.ILL_CONDITIONED, axis=1) & (self._model.cov is None)
        solution.diagnosis[np.broadcast_to(is_flat, len(solution.x))] = Diagnosis.UNKNOWN
        return solution

    @property
    def known_spike(self) -> Array:
        space, spike = self.parameters.space, np.zeros(self.parameters.space.size, np.int8)
        for name, way in self._model.collapsing.items():
            spike[self.parameters.slices[name]] = way
        return spike * space.bounded

    def has_finite_information(self, x: Array) -> Array:
        return np.ones(len(x), bool)

    def relabellings(self) -> Iterator[Callable[[Mapping[str, Array]], Values]]:
        return self._model.relabellings()

    def disorder(self, x: Array) -> Array:
        return np.broadcast_to(self._model.disorder(self.parameters.values(x)), len(x))


class MultivariatePredictive(Predictive):
    @property
    def _obstacle(self) -> str | None:
        return None

    def _simulate(self, values: Values, rng: np.random.Generator, count: int) -> Likelihood:
        model, size = self.likelihood.declared.at(**values), (count, self.objective.rows.size)
        drawn = model.evaluate("rvs", size=size, random_state=rng)
        return replace(self.likelihood, data=(drawn,), weights=self.likelihood.weights[:1])

    def quadrature(self, x: Array) -> None:
        return None

    def _log_cdf_at(self, x: Array) -> Callable[[Array], Array]:
        return lambda y: self._log_cdf(x, y)

    def _log_cdf(self, x: Array, y: Array) -> Array:
        """That of each entry given those before it in its row, which is Rosenblatt's transform."""
        model = self.likelihood.declared.at(**self.parameters.values(x))
        y = y.reshape(len(y), *self.data[0].shape[1:])
        weights = np.atleast_2d(getattr(model, "w", [1.0])).T
        masses, below = [], []
        for weight, part in zip(weights, getattr(model, "components", [model]), strict=True):
            root = inverse_factors(np.reshape(part.cov, (-1, y.shape[2], y.shape[2])))
            z = (y - np.atleast_2d(part.mu)[:, None]) @ root.mT
            logs = np.log(diagonal_of(root))[:, None] - z**2 / 2
            masses.append(np.log(weight)[:, None, None] + np.cumsum(logs, axis=2) - logs)
            below.append(special.log_ndtr(z))
        shares = special.log_softmax(np.broadcast_arrays(*masses), axis=0)
        found = special.logsumexp(shares + np.broadcast_arrays(*below), axis=0)
        return np.minimum(found, 0.0).reshape(len(found), -1)
