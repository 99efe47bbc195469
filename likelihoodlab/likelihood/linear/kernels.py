"""The solvers' kernels for a marginal likelihood that NumPy finds through a linear predictor."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import finalize

import numpy as np

from likelihoodlab.arrays import Array, finite
from likelihoodlab.caches import BoundedCache
from likelihoodlab.effort import spend
from likelihoodlab.execution import one_blas_thread
from likelihoodlab.likelihood.integrating.tilt import Tilt
from likelihoodlab.likelihood.linear.blocks import Blocks
from likelihoodlab.likelihood.linear.integral import Integral
from likelihoodlab.likelihood.linear.laplace import lanes_at_once
from likelihoodlab.likelihood.linear.row_model import Layout, RowModel
from likelihoodlab.solvers import Data, Derivatives, Quadratic
from likelihoodlab.solvers.problem import Picked, is_shared

# From points, weights, data, the order of the derivatives that will be asked for, whether the
# result only guides a refit, and any modes that were found earlier for these data.
Integrator = Callable[[Array, Array, Data, int, bool, Array | None], Integral]
# A Hessian's arrays have an entry for each direction, of which this many fit at once.
_DIRECTIONS_AT_ONCE = 4
# From this many data sets in a row at one point, they are worked on apart from the others.
_WORTH_SHARING = 8
_CALL_EFFORT, _LANE_EFFORT = 400.0, 3.0
_RESULTS_KEPT = 6


class _Lanes(NamedTuple):
    """Some problems of a batch."""

    is_refit: bool
    # If each has data of its own: the first modes that were found for every data set, which are NaN
    # until then, and the positions of these problems among them.
    modes: Array | None
    positions: Array


class LinearKernels:
    """See `solvers.problem.Kernels`. Each unit has its share of any tilt."""

    def __init__(
        self,
        model: RowModel,
        blocks: Layout,
        integrate: Integrator,
        tilt: Tilt | None,
        shares: Array,
        is_quadratic: bool,
    ) -> None:
        self._is_quadratic = is_quadratic
        self._model, self._blocks, self._integrator = model, blocks, integrate
        self._modes: dict[int, Array] = {}
        self._tilt, self._shares, self._ones = tilt, shares, np.ones((1, blocks.n_units))
        # A fit, its errors and its intervals all ask for the same results at the estimate.
        self._latest = BoundedCache[list[Array]](_RESULTS_KEPT)

    def prepare(self, x: Array, weights: Any, data: Data) -> None:
        """Nothing is compiled."""

    def values(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        total, error = self._run(self._values, 1, (x, weights), data)
        usable = np.isfinite(total)
        return np.where(usable, total, -np.inf), np.where(usable & np.isfinite(error), error, 0.0)

    def terms(self, x: Array, data: Data) -> Array:
        return self._run(self._terms, 1, (x, self._ones), data)[0]

    def gradients(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        total, gradient = self._run(self._gradients, 1, (x, weights), data)
        return total, gradient

    def derivatives(self, x: Array, basis: Array, weights: Any, data: Data) -> Derivatives:
        width = x.shape[1] / _DIRECTIONS_AT_ONCE
        # On a bound, the slope of a loading such as sqrt(1 - rho) is infinite.
        arguments = self._model.space.off_bounds(x), weights, basis
        return Derivatives(*self._run(self._derivatives, width, arguments, data))

    def hessians(self, x: Array, basis: Array, weights: Any, data: Data) -> Quadratic:
        width = x.shape[1] / _DIRECTIONS_AT_ONCE
        arguments = self._model.space.off_bounds(x), weights, basis
        return Quadratic(*self._run(self._hessians, width, arguments, data))

    def scores(self, x: Array, weights: Any, data: Data) -> Array:
        return self.terms_and_scores(x, weights, data)[1]

    def terms_and_scores(self, x: Array, weights: Any, data: Data) -> tuple[Array, Array]:
        width = x.shape[1] / _DIRECTIONS_AT_ONCE
        terms, scores = self._run(self._scores, width, (x, weights), data)
        return terms, scores

    def _integrate(
        self, x: Array, weights: Array, data: Data, order: int, lanes: _Lanes
    ) -> Integral:
        """Only the first modes are kept, so that no result depends on the searches before it."""
        known = None if lanes.modes is None else lanes.modes[lanes.positions]
        start = None if known is None or np.isnan(known).all() else finite(known)
        integral = self._integrator(x, weights, data, order, lanes.is_refit, start)
        if lanes.modes is not None and known is not None:
            lanes.modes[lanes.positions] = np.where(np.isnan(known), integral.v, known)
        return integral

    def _modes_of(self, data: Data, count: int) -> tuple[Array | None, Array]:
        if self._is_quadratic or not (own := [one for one in data if not is_shared(one)]):
            return None, np.arange(count)
        array, index = (
            (own[0].array, own[0].index)
            if isinstance(own[0], Picked)
            else (own[0], np.arange(count))
        )
        if id(array) not in self._modes:
            self._modes[id(array)] = np.full((len(array), 1, self._blocks.size), np.nan)
            finalize(array, self._modes.pop, id(array), None)
        return self._modes[id(array)], index

    def _total(self, integral: Integral, x: Array, weights: Array) -> Array:
        terms = self._tilted(integral.terms, x)
        return np.vecdot(np.where(weights > 0, terms, 0.0), weights) + integral.adjustment

    def _tilted(self, terms: Array, x: Array) -> Array:
        return terms + self._tilt(x)[:, None] * self._shares if self._tilt else terms

    def _values(self, lanes: _Lanes, data: Data, x: Array, weights: Array) -> list[Array]:
        integral = self._integrate(x, weights, data, 0, lanes._replace(is_refit=False))
        errors = np.where(weights > 0, integral.errors, 0.0)
        return [self._total(integral, x, weights), np.vecdot(errors, weights)]

    def _terms(self, lanes: _Lanes, data: Data, x: Array, weights: Array) -> list[Array]:
        return [self._tilted(self._integrate(x, weights, data, 0, lanes).terms, x)]

    def _pulled_back(
        self, name: str, integral: Integral, x: Array, basis: Array, weights: Array, data: Data
    ) -> Array:
        by_row = weights.take(self._blocks.unit_of_row, -1)
        return self._model.pulled_back(name, x, basis, by_row, integral.slopes, data)

    def _gradient(self, integral: Integral, x: Array, weights: Array, data: Data) -> Array:
        axes = np.eye(x.shape[1])[None]
        gradient = self._pulled_back("gradient", integral, x, axes, weights, data)
        if self._tilt:
            return gradient + (weights @ self._shares)[:, None] * self._tilt.slopes(x)
        return gradient

    def _gradients(self, lanes: _Lanes, data: Data, x: Array, weights: Array) -> list[Array]:
        integral = self._integrate(x, weights, data, 1, lanes)
        return [self._total(integral, x, weights), self._gradient(integral, x, weights, data)]

    def _of_units(
        self, integral: Integral, x: Array, basis: Array, weights: Array, data: Data
    ) -> Array:
        """The scores, over (point, direction, unit)."""
        scores = self._blocks.sum_rows(
            self._pulled_back("scores", integral, x, basis, weights, data)
        )
        if self._tilt:
            scores = scores + (basis.mT @ self._tilt.slopes(x)[:, :, None]) * self._shares
        return np.where(weights[:, None] > 0, scores, 0.0)

    def _scores(self, lanes: _Lanes, data: Data, x: Array, weights: Array) -> list[Array]:
        integral = self._integrate(x, weights, data, 1, lanes)
        scores = self._of_units(integral, x, np.eye(x.shape[1])[None], weights, data)
        return [self._tilted(integral.terms, x), scores.mT]

    def _hessian(
        self, integral: Integral, x: Array, basis: Array, weights: Array, data: Data
    ) -> Array:
        hessian = integral.curvature(basis)
        hessian = hessian + self._pulled_back("hessian", integral, x, basis, weights, data)
        if self._tilt:
            own = (weights @ self._shares)[:, None] * self._tilt.curvatures(x)
            return hessian + basis.mT @ (own[:, :, None] * basis)
        return hessian

    def _hessians(
        self, lanes: _Lanes, data: Data, x: Array, weights: Array, basis: Array
    ) -> list[Array]:
        integral = self._integrate(x, weights, data, 2, lanes)
        hessian = self._hessian(integral, x, basis, weights, data)
        gradient = np.vecdot(basis.mT, self._gradient(integral, x, weights, data)[:, None])
        return [self._total(integral, x, weights), gradient, hessian]

    def _derivatives(
        self, lanes: _Lanes, data: Data, x: Array, weights: Array, basis: Array
    ) -> list[Array]:
        integral = self._integrate(x, weights, data, 2, lanes._replace(is_refit=False))
        hessian = self._hessian(integral, x, basis, weights, data)
        scores = self._of_units(integral, x, basis, weights, data)
        weighted = scores * weights[:, None]
        return [weighted.sum(axis=2), hessian, weighted @ scores.mT]

    @np.errstate(all="ignore")
    def _run(
        self,
        kernel: Callable[..., list[Array]],
        width: float,
        arguments: tuple[Any, ...],
        data: Data,
    ) -> list[Array]:
        x, weights, *basis = arguments
        spend(len(x) * _LANE_EFFORT, _CALL_EFFORT)
        is_refit = not all(map(is_shared, (weights, *data)))
        run = partial(self._in_pieces, kernel, max(width, 1), arguments, data)
        if len(x) != 1 or is_refit:
            return run()
        key = kernel.__name__, *(a.tobytes() for a in (x, *basis))
        return [array.copy() for array in self._latest.get(key, run, (weights, *data))]

    def _in_pieces(
        self,
        kernel: Callable[..., list[Array]],
        width: float,
        arguments: tuple[Any, ...],
        data: Data,
    ) -> list[Array]:
        x, results = arguments[0], list[Array]()
        if not len(x):
            found = self._in_pieces(kernel, width, *_at_one_point(arguments, data))
            return [array[:0] for array in found]
        has_many_data_sets = not all(map(is_shared, (arguments[1], *data)))
        modes, index = self._modes_of(data, len(x))
        for lanes in _lanes(x, max(int(lanes_at_once(self._blocks) / width), 1)):
            points, *others = (a if is_shared(a) else a[lanes] for a in arguments)
            # What depends only on the point is then worked out once for all the data sets.
            if has_many_data_sets and np.all(points == points[0]):
                points = points[:1]
            # NumPy and SciPy each have threads for linear algebra, which get in each other's way.
            is_small = isinstance(self._blocks, Blocks) and not self._blocks.links
            with nullcontext() if is_small else one_blas_thread():
                found = kernel(
                    _Lanes(has_many_data_sets, modes, index[lanes]),
                    tuple(a if is_shared(a) else a[lanes] for a in data),
                    points,
                    *others,
                )
            results = results or [np.empty((len(x), *array.shape[1:])) for array in found]
            for result, array in zip(results, found, strict=True):
                result[lanes] = array
        return results


def _at_one_point(arguments: tuple[Any, ...], data: Data) -> tuple[tuple[Array, ...], Data]:
    """Stand-ins for an empty batch, from which only the shapes of the results are taken."""
    arrays = [np.asarray(array) for array in (*arguments, *data)]
    ones = tuple(a[:1] if len(a) else np.ones((1, *a.shape[1:]), a.dtype) for a in arrays)
    return ones[: len(arguments)], ones[len(arguments) :]


def _lanes(x: Array, most: int) -> Iterator[slice]:
    """Pieces of a batch, which end where the point changes if it seldom does."""
    changes = 1 + np.flatnonzero(np.any(x[1:] != x[:-1], axis=1))
    ends = [0, *(changes if len(x) >= _WORTH_SHARING * (1 + len(changes)) else ()), len(x)]
    for start, end in pairwise(ends):
        yield from (slice(first, min(first + most, end)) for first in range(start, end, most))
