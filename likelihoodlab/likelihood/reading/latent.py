"""Decide which free variables are latent, by the rules in docs/hierarchical.md."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pymc.distributions import timeseries
from pymc.distributions.multivariate import LKJCorrRV
from pymc.logprob.transforms import SimplexTransform
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Dot

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, finite
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import (
    Interpreter,
    dependants,
    distribution_name,
    evaluate,
    is_flat,
    kinds_of,
    scalar_op,
    sources_of,
)
from likelihoodlab.likelihood.proving.dependence import TooDenseError, dependence
from likelihoodlab.likelihood.reading.standardising import with_checks_by_entry
from likelihoodlab.likelihood.reading.summands import by_entry
from likelihoodlab.private.of_pymc import (
    LKJCholeskyCovRV,
    default_transform,
)
from likelihoodlab.streams import stream

# This many scalars of one kind are a vector that was written as a loop.
_SHORTEST_LOOP = 3
# A vector is long if it has this many entries, and this many for each observation of one entry.
_LONG, _ENTRIES_PER_OBSERVATION = 5, 2
_MOST_FEW_OBSERVATIONS = 100
# The most entries of a variable that can be the scale of another, as a Cholesky factor can.
_LARGEST_SCALE = 100
# The range of the relative shifts that make a point generic, and the step of a finite difference.
_GENERIC_SHIFT, _STEP = (0.01, 0.1), 1e-5
# Factors that are tried on a variable whose start makes some data impossible.
_RESCALINGS = (1e-3, 1e3)


@dataclass(frozen=True)
class Classifier:
    """`inputs` maps random variables to their stand-ins in the graphs, which `point` evaluates."""

    inputs: Mapping[Variable, Variable]
    point: Mapping[Variable, Array]
    priors: Mapping[Variable, Variable]
    # For each free variable, the free ones that its prior depends on.
    parents: Mapping[Variable, list[Variable]]
    processes: Collection[Variable]
    _generic_points: dict[int, dict[Variable, Array]] = field(default_factory=dict)

    def find_latent(
        self, terms: Sequence[Variable], latent: Collection[Variable], fixed: Collection[Variable]
    ) -> list[Variable]:
        """The variables to integrate out, in the model's order, given those that are settled.

        A variable matters only if the likelihood uses it, or the prior of a latent one does.
        """
        found: list[Variable] = []
        while True:
            graphs = [*terms, *(self.priors[rv] for rv in found)]
            reached = set(ancestors(graphs))
            used = [rv for rv in self.parents if self.inputs[rv] in reached and rv not in found]
            unsettled = [rv for rv in used if rv not in {*latent, *fixed}]
            new = [rv for rv in used if rv in latent]
            for members in self._vectors(unsettled, graphs):
                new += self._latent_among(members, used, graphs)
            if not new:
                break
            found += new
        for members in self._vectors(unsettled, graphs):
            if not is_flat(members[0]) and (local := self._long_and_local(members, graphs)):
                names = ", ".join(f'"{rv.name}"' for rv in local)
                raise ModelError(
                    f"{local[0].name!r} has or is one of many entries, each of which touches only "
                    "a few observations, and whose prior has no free parameter. If they are drawn "
                    f"from that prior, integrate them out with `latent=[{names}]`. If they are "
                    f"fixed effects to be estimated, say `parameters=[{names}]`."
                )
        return [rv for rv in self.parents if rv in found]

    def _size(self, rv: Variable) -> int:
        return self.point[self.inputs[rv]].size

    def _vectors(self, rvs: list[Variable], graphs: list[Variable]) -> list[list[Variable]]:
        """Each vector alone, and the scalars of one kind that share a parent or a multiplier.

        Those of one kind that have no parent are also listed together.
        """
        loops = defaultdict(list)
        for rv in (rv for rv in rvs if self._size(rv) == 1):
            others = [self.inputs[other] for other in rvs if other is not rv]
            shared = [self.inputs[parent] for parent in self.parents[rv]]
            if not shared and len(rvs) > _SHORTEST_LOOP:
                shared = _multipliers(graphs, [self.inputs[rv]], others)
            for source in shared if self.parents[rv] else [*shared, None]:
                loops[distribution_name(rv), source, bool(self.parents[rv])].append(rv)
        vectors = [[rv] for rv in rvs if self._size(rv) > 1]
        return vectors + [loop for loop in loops.values() if len(loop) >= _SHORTEST_LOOP]

    def _latent_among(
        self, members: list[Variable], used: list[Variable], graphs: list[Variable]
    ) -> list[Variable]:
        rv = members[0]
        if is_flat(rv) or isinstance(rv.owner.op, LKJCholeskyCovRV | LKJCorrRV):
            return []
        if self.parents[rv] or rv in self.processes:
            return members
        # Shares cannot be stretched, so a total that multiplies them is identified beside them.
        if isinstance(default_transform(rv), SimplexTransform):
            return []
        if self.inputs[rv].dtype == "float64":
            return members if self._is_scaled_freely(members, used, graphs) else []
        # A few whole numbers with a uniform prior, such as unknown totals, are parameters.
        if distribution_name(rv) == "discrete_uniform":
            return self._long_and_local(members, graphs)
        counts, total = self._observations_of_each(members, graphs)
        return members * bool(counts.max() < total)

    def _observations_of_each(
        self, members: list[Variable], graphs: list[Variable]
    ) -> tuple[Array, int]:
        """How many entries of the terms each entry touches, and how many all of them do."""
        sources, size = [self.inputs[rv] for rv in members], sum(map(self._size, members))
        graphs = [by_entry(graph, sources, self.point) for graph in graphs]
        try:
            pattern = dependence(
                with_checks_by_entry(graphs, sources, self.point), sources, self.point
            )
        except TooDenseError:
            return np.ones(size), 1
        return np.bincount(pattern.indices, minlength=size), int(
            np.sum(np.diff(pattern.indptr) > 0)
        )

    def _long_and_local(self, members: list[Variable], graphs: list[Variable]) -> list[Variable]:
        """The vector if its many entries touch few observations, or the scalars that do so."""
        size, first = sum(map(self._size, members)), members[0]
        is_joint = self.priors[first].ndim < self.inputs[first].ndim
        if size < _SHORTEST_LOOP or (is_joint and "normal" not in distribution_name(first).lower()):
            return []
        few = np.clip(size // _ENTRIES_PER_OBSERVATION * (size >= _LONG), 1, _MOST_FEW_OBSERVATIONS)
        own = [graph for graph in graphs if sources_of(graph, map(self.inputs.get, members))]
        if sum(map(np.size, evaluate(own, self.point))) > 2 * few * size:
            return []
        counts, total = self._observations_of_each(members, own)
        if len(members) > 1:
            local = [
                rv
                for rv, count in zip(members, counts, strict=True)
                if count <= min(few, total - 1)
            ]
            return local * (len(local) >= _LONG)
        return members * bool(np.median(counts) <= few and counts.max() < total)

    def _generic_point(self, graphs: list[Variable]) -> dict[Variable, Array]:
        """A point with no zeros, ties or constant data, and as many finite terms as are found."""
        rng, point = stream("generic point"), dict(self.point)
        terms = Interpreter(list(point), graphs)

        def n_finite(change: dict[Variable, Array]) -> int:
            return sum(np.isfinite(part).sum() for part in terms(*(point | change).values()))

        for rv, v in self.inputs.items():
            if v.dtype == "float64":
                shift = rng.uniform(*_GENERIC_SHIFT, point[v].shape)
                shifted = np.where(point[v] == 0, shift, point[v] * (1 - shift))
                factors = _RESCALINGS if rv in self.parents else ()
                trials = [shifted, *(factor * shifted for factor in factors), point[v]]
                point |= max(({v: trial} for trial in trials), key=n_finite)
        return point

    @np.errstate(all="ignore")
    def _is_scaled_freely(
        self, members: list[Variable], used: list[Variable], graphs: list[Variable]
    ) -> bool:
        """Whether the variables that multiply these can undo a stretch of them, in every term."""
        own = [self.inputs[rv] for rv in members]
        largest = min(sum(map(self._size, members)), _LARGEST_SCALE)
        smaller = [rv for rv in used if rv not in members and self._size(rv) <= largest]
        candidates = [self.inputs[rv] for rv in smaller if self.inputs[rv].dtype == "float64"]
        if not (scales := _multipliers(graphs, own, candidates)):
            return False
        if (key := len(graphs)) not in self._generic_points:
            self._generic_points[key] = self._generic_point(graphs)
        point = self._generic_points[key]
        terms = Interpreter(list(point), graphs)

        def slope(moves: Mapping[Variable, Array]) -> Array:
            ends = (
                terms(*(at + k * _STEP * moves.get(v, 0) for v, at in point.items()))
                for k in (-1, 1)
            )
            behind, ahead = (np.concatenate([np.ravel(part) for part in end]) for end in ends)
            return finite(ahead - behind)

        stretch = slope({v: point[v] for v in own})
        axes = [(v, axis) for v in candidates for axis in np.eye(point[v].size)]
        if (moved := stretch != 0).sum() <= sum(v in scales for v, _ in axes):
            return False
        # Large terms are levelled first, so that no single one passes for all of them.
        size = np.maximum(np.abs(stretch), np.median(np.abs(stretch[moved])))
        others = [slope({v: point[v] * axis.reshape(point[v].shape)}) for v, axis in axes]
        target, columns = stretch / size, np.transpose(others) / size[:, None]

        def is_undone(by: Array) -> bool:
            residual = target - by @ np.linalg.lstsq(by, target)[0]
            return bool(np.abs(residual).max() < tol.ROUGH_RANK)

        # Other variables may have to follow. If they can do it alone, that is mere collinearity.
        is_scale = np.array([v in scales for v, _ in axes])
        if is_undone(columns[:, is_scale]):
            return True
        return (
            moved.sum() > len(axes) and is_undone(columns) and not is_undone(columns[:, ~is_scale])
        )


def is_process(rv: Variable, written: list[Variable]) -> bool:
    """Whether it is one of PyMC's series or spatial fields, or the noise of a Gaussian process.

    `written` are the model's own graphs. PyMC folds a fixed covariance away in the densities.
    """
    is_series = type(rv.owner.op).__module__ == timeseries.__name__
    return (
        is_series
        or distribution_name(rv) in ("car", "icar")
        or (rv.ndim > 0 and _is_whitened(rv, written))
    )


def _is_whitened(own: Variable, graphs: list[Variable]) -> bool:
    """Whether the square root of a covariance multiplies the variable itself.

    That root is a Cholesky factor, or for a basis of eigenfunctions the root of a spectrum.
    """
    for x in (x for x in ancestors(graphs) if x.owner):
        sides = [_unmoved(side) for side in x.owner.inputs]
        if own not in sides:
            continue
        has_factor = any("Cholesky" in kinds_of(_core_op(side)) for side in sides)
        if isinstance(_core_op(x), Dot) and has_factor:
            return True
        if isinstance(scalar_op(x), ps.Mul) and x.ndim == 1 and any(map(_is_root, sides)):
            return True
    return False


def _is_root(x: Variable) -> bool:
    """Whether it is a multiple of the square roots of a vector's entries."""
    if isinstance(scalar_op(x), ps.Mul):
        return any(_is_root(_unmoved(factor)) for factor in x.owner.inputs)
    return isinstance(scalar_op(x), ps.Sqrt) and not all(x.broadcastable)


def _core_op(variable: Variable) -> Any:
    op = variable.owner and variable.owner.op
    return getattr(op, "core_op", op)


def _unmoved(x: Variable) -> Variable:
    """The array of which `x` is a slice or a rearrangement."""
    is_moved = kinds_of(_core_op(x)) & {"DimShuffle", "Reshape", "Subtensor"}
    return _unmoved(x.owner.inputs[0]) if is_moved else x


def _multipliers(
    graphs: list[Variable], own: list[Variable], candidates: list[Variable]
) -> list[Variable]:
    """The candidates that enter the other side of a product or quotient with `own`."""
    from_own = dependants(graphs, own)
    factors = [
        factor
        for v in from_own
        if isinstance(scalar_op(v), ps.Mul | ps.TrueDiv) or isinstance(_core_op(v), Dot)
        for factor in v.owner.inputs
        if factor not in from_own
    ]
    reached = set(ancestors(factors))
    return [candidate for candidate in candidates if candidate in reached]
