"""What a model object's family knows of its likelihood, put in the solvers' coordinates."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.theory import Theory
from likelihoodlab.models.family import Family, Irregular
from likelihoodlab.models.formulas.regression import coefficient_name
from likelihoodlab.models.likelihoods.family_data import data_of
from likelihoodlab.models.mixtures.maxima import has_sharp_peak, like_component, local_maxima
from likelihoodlab.solvers import Diagnosis, Solution

# A spike is out of sight of the maximum while no value holds more than this share of the data.
_LARGEST_TIE = 0.02
# From this share of exactly fitted rows, a search may meet the spike of a heavy-tailed regression.
# Whether it does turns on the order of the rows, so theory reports it instead.
_MANY_EXACT_FITS = 0.03
# With a concave predictor, the other parameters are also started this far off, on a log scale.
_CHECK_MOVES = (-2.0, 2.0)
# With fewer counts, one of them can give a second maximum with no overdispersion, which those miss.
_FEWEST_COUNTS = 30


class FamilyTheory(Theory):
    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self.observed = data_of(likelihood)
        self.table = self.observed.table
        self.model: Family = likelihood.model

    @property
    def turn_from(self) -> Array:
        turn_from = np.full(self.parameters.space.size, np.nan)
        for name in self.model.free:
            turn_from[self.parameters.slices[name]] = (
                -np.pi if self.model.ranges[name].circular else np.nan
            )
        return turn_from

    @property
    def has_components(self) -> bool:
        return self.model.has_components

    def _coordinates(self, values: Mapping[str, Any]) -> Array:
        named = {k: v for k, v in values.items() if k in self.parameters.blocks}
        scalars = {k: np.squeeze(v, -1) if np.ndim(v) >= 2 else v for k, v in named.items()}
        count = max([len(self.likelihood), *(len(v) for v in named.values() if np.ndim(v) >= 2)])
        return self.parameters.coordinates(scalars, (count,))

    @np.errstate(all="ignore")
    def starts(self) -> Array | None:
        starts = self.table.bind(self.model).starts(self.table.sample)
        if not starts:
            return None
        x = np.stack([self._coordinates(start) for start in starts], axis=1)
        return np.where(np.isfinite(x), x, self.parameters.space.centre)

    @property
    def has_one_maximum(self) -> bool:
        is_penalised = self.likelihood.objective.criterion.is_penalised
        return self.model.has_one_maximum and self.table.is_plain and not is_penalised

    @property
    def _has_concave_predictor(self) -> bool:
        """Censoring keeps a log density concave, and truncation does not."""
        is_kept = not (self.table.is_truncated or self.likelihood.graph.is_weighted)
        return is_kept and self.model.has_concave_predictor

    @property
    def may_branch(self) -> bool:
        is_penalised = self.likelihood.objective.criterion.is_penalised
        return super().may_branch and (is_penalised or not self._has_concave_predictor)

    @property
    def may_have_faint_peaks(self) -> bool:
        return self.model.has_components

    def check_starts(self) -> Array | None:
        model, table = self.model, self.table
        if model.needs_few_starts and table.is_plain and (starts := self.starts()) is not None:
            return starts[0]
        if self._has_concave_predictor:
            if self.observed.is_discrete and self.likelihood.n_obs[0] < _FEWEST_COUNTS:
                return None
            starts, bounded = self.starts(), self.parameters.space.bounded
            return None if starts is None else starts[0, 0] + np.outer(_CHECK_MOVES, bounded)
        if not table.is_complete or table.by_row:
            return None
        if model.shape is not None and set(self.parameters.slices) != set(model.shape.estimated):
            return None
        sample = table.sample
        ties = np.bincount(np.unique(sample.y[0], return_inverse=True)[1], sample.weights[0])
        if ties.max() > _LARGEST_TIE * ties.sum():
            return None
        starts = table.bind(model).check_starts(sample)
        return np.concatenate([self._coordinates(start) for start in starts]) if starts else None

    def local_maxima(self, seed: int | None) -> Array | None:
        model, table = self.table.bind(self.model), self.table
        if not table.is_complete or table.by_row or (part := like_component(model)) is None:
            return None
        if has_sharp_peak(table.columns["y"][0, table.weights[0] > 0]):
            return None
        y, coordinates = table.columns["y"][:, :, None], self.parameters.coordinates
        return local_maxima(part, len(model.components), y, table.weights, coordinates, seed)

    def search_starts(self) -> list[Array]:
        starts = self.table.bind(self.model).search_starts(self.table.sample)
        return [self._coordinates(start) for start in starts]

    def is_settled_by(self, solution: Solution) -> bool:
        if self.has_one_maximum:
            return bool(solution.has_maximum[0])
        if not super().is_settled_by(solution):
            return False
        if self._has_concave_predictor or self.model.needs_few_starts:
            return True
        if (shape := self.model.shape) is None:
            return False
        value = self.parameters.values(solution.finite_x[0])[shape.name]
        return bool(shape.least < value < shape.greatest)

    @property
    def has_corner(self) -> bool:
        return self.model.corner in self.model.free

    @property
    def known_spike(self) -> Array:
        return self._spike_of(self.model.collapsing)

    def _spike_of(self, collapsing: Mapping[str, int]) -> Array:
        spike = np.zeros(self.parameters.space.size, np.int8)
        # No row that is known only within an interval can have a density without limit.
        for name, way in collapsing.items() if collapsing and self.observed.is_exact.any() else ():
            spike[self.parameters.slices[name]] = way
        return spike

    @property
    def remote_spike(self) -> Array:
        """A regression can fit as many rows exactly as it has coefficients."""
        coefficients = self.parameters.blocks.get(coefficient_name("mu"))
        is_penalised = self.likelihood.objective.criterion.is_penalised
        if coefficients is None or is_penalised or not self.table.is_complete:
            return super().remote_spike
        is_in_sight = coefficients.shape[0] > _MANY_EXACT_FITS * self.likelihood.n_obs.max()
        return self._spike_of(self.model.collapsing_with_tails if is_in_sight else {})

    def has_finite_information(self, x: Array) -> Array:
        known = self.observed.distribution(x).has_finite_information
        if known is None:
            return super().has_finite_information(x)
        return np.broadcast_to(np.all(np.atleast_2d(known), axis=1), len(x))

    @np.errstate(all="ignore")
    def closed_form(self, held: Mapping[str, Array] | None = None) -> Solution | None:
        held = {name: value[:, None] for name, value in (held or {}).items()}
        model = self.table.bind(self.model).at(**held)
        if not self.table.is_plain:
            return None
        found = model.closed_form(self.table.sample) if model.free else {}
        if found is None:
            return None
        found = {**found, **held}
        parts = {
            k: v if isinstance(v, Irregular) else Irregular(v, Diagnosis.REGULAR)
            for k, v in found.items()
        }
        x = self._coordinates({name: part.value for name, part in parts.items()})
        solution = Solution.at(x, np.nan)
        if any(isinstance(value, Irregular) for value in found.values()):
            finite = {k: p.value if p.finite_x is None else p.finite_x for k, p in parts.items()}
            solution.finite_x[:] = self._coordinates(finite)
            for name in model.free:
                solution.diagnosis[:, self.parameters.slices[name]] = parts[name].diagnosis
            for end in (0, 1):
                ends = {name: part.ends[end] for name, part in parts.items() if part.ends}
                solution.ends[:, end] = self._coordinates(ends)
        # The likelihood of counts is bounded, so an edge is its maximum. A density collapses there.
        edge = np.isinf(solution.finite_x) & self.parameters.space.bounded
        solution.finite_x[edge] = tol.ON_BOUND * np.sign(solution.finite_x[edge])
        if self.observed.is_discrete:
            solution.diagnosis[edge] = Diagnosis.BOUND
        else:
            solution.diagnosis[edge.any(axis=1)] = Diagnosis.COLLAPSED
            solution.value[edge.any(axis=1)] = np.inf
        solution.diagnosis[~np.isfinite(solution.finite_x).all(axis=1)] = Diagnosis.UNKNOWN
        return solution

    @np.errstate(all="ignore")
    def exact_limits(self, below: float, above: float) -> dict[str, Array]:
        if not self.table.is_complete:
            return {}
        limits = self.table.bind(self.model).exact(self.table.sample, below, above)
        return {
            k: np.hstack(np.broadcast_arrays(*v)) for k, v in limits.items() if k in self.model.free
        }

    def relabellings(self) -> Iterator[Callable[[Mapping[str, Array]], dict[str, Array]]]:
        return self.model.relabellings()

    @np.errstate(all="ignore")
    def disorder(self, x: Array) -> Array:
        return np.broadcast_to(self.model.disorder(self.parameters.values(x)), len(x))
