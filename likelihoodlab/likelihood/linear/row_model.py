"""The offsets, loadings and log densities of the rows, with their derivatives, as NumPy tapes.

A row's density is an elementwise function of a few channels. The first is the linear predictor, and
the others are whatever else depends on the parameters, such as a log scale. So the density can be
evaluated at any array of values of the predictor, for any choice of rows.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.likelihood.compiling.program import Program
from likelihoodlab.likelihood.evaluating import expressions as ex
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.data_stage import DataStage
from likelihoodlab.likelihood.evaluating.derivatives import Derivatives, is_predictor, require_rules
from likelihoodlab.likelihood.evaluating.expressions import Expression
from likelihoodlab.likelihood.evaluating.tape import Tape
from likelihoodlab.likelihood.linear.blocks import Blocks
from likelihoodlab.likelihood.linear.network import Network
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.solvers import Data

# The channels in which the density is differentiated, or None for the bound on its rounding error.
Order = tuple[int, ...] | None
Layout = Blocks | Network


def _run(
    tape: Callable[..., list[Array]], arrays: Sequence[Array], guarded: Sequence[bool]
) -> list[Array]:
    """The guards against infinite slopes are slow, and so are used only after one has shown."""
    found = tape(arrays)
    if not any(
        is_slope and np.isnan(np.sum(a)) for a, is_slope in zip(found, guarded, strict=True)
    ):
        return found
    careful = zip(found, tape(arrays, is_guarded=True), guarded, strict=True)
    return [safe if is_slope else plain for plain, safe, is_slope in careful]


class _Staged:
    """A tape whose last inputs are data, and that works out their functions only once."""

    def __init__(self, inputs: list[Expression], data: Data, outputs: list[Traced]) -> None:
        self._stage, self._count = DataStage(outputs, data), len(inputs)
        self._tape = Tape([*inputs, *data, *self._stage.inputs], self._stage.outputs)

    def __call__(self, arrays: Sequence[Array], is_guarded: bool = False) -> list[Array]:
        return self._tape([*arrays, *self._stage(arrays[self._count :])], is_guarded)


class RowDensity(NamedTuple):
    """Some derivatives of the rows' log densities, at given parameters and data."""

    tape: Tape
    orders: tuple[Order, ...]
    # What they need besides the predictor, over (point, 1, row). Any axis may have length one.
    arguments: list[Array]

    def __call__(self, predictor: Array) -> list[Array]:
        """Each result broadcasts against the predictor, and may be smaller."""
        return _run(self.tape.elementwise, [predictor, *self.arguments], [*map(bool, self.orders)])


class RowModel:
    """The program's inputs are the parameters, the predictor, the data and `constants`.

    Its outputs are the density, the offset, the loadings and any constraints. It raises
    `NeedsCompilingError` if NumPy cannot differentiate them, or if rows are not separate.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        program: Program,
        parameters: Parameters,
        blocks: Layout,
        shape: ops.Shape,
        data: Data,
        constants: Sequence[Array],
    ) -> None:
        size, n_colours, self._order = parameters.space.size, len(blocks.colours), blocks.rows
        self.space, self._x = parameters.space, Expression.input((size,), varies=True)
        self._basis = Expression.input((size, size))
        self._predictor, self._shape = Expression.input(shape, varies=True), shape
        self._data = tuple(Expression.input(array.shape, array.dtype) for array in data)
        inputs = [*parameters.traced(self._x), self._predictor, *self._data, *constants]
        (density, offset, *rest), errors = program.run(inputs, program.constants, "with_errors")
        if np.shape(density) != shape:
            raise ops.NeedsCompilingError
        self._checks = [np.all(constraint == 0) for constraint in rest[n_colours:]]
        self._density, self._error, self._offset_error = density, errors[0], errors[1]
        self._chain = Derivatives(density, self._x, self._x, self._basis)
        others = [one for one in self._chain.partials(density) if one is not self._predictor]
        self._channels, self.n_others = [self._predictor, *others], len(others)
        self._row_of_link = blocks.row_of_link if isinstance(blocks, Network) else None
        loadings = [
            rest[c] if isinstance(blocks, Network) else self._by_row(rest[c])
            for c in blocks.colours
        ]
        self._carried = [self._by_row(offset), *loadings, *map(self._by_row, others)]
        n_rows = len(self._order)
        self._lengths = [n_rows, *[blocks.n_links] * n_colours, *[n_rows] * len(others)]
        self._n_colours = n_colours
        self._built: dict[Hashable, tuple[_Staged, Tape]] = {}
        self._staged: dict[Hashable, _Staged] = {}
        self._lock = threading.Lock()
        for output in (density, *self._carried):
            require_rules(output)
        # Rows that are not separate, and a missing rule, must show before the fit begins.
        self._cut(((), None))
        require_rules(self._derivative((0, 0)))

    def _by_row(self, value: Traced) -> Traced:
        """Along a last axis, with the rows in the order of the blocks. A number stays one."""
        if np.size(value) == 1:
            return ex.reshape(value, (1,))
        return ex.gather(ex.broadcast_to(value, self._shape), self._order)

    def _derivative(self, order: Order) -> Traced:
        found = self._error if order is None else self._density
        for channel in order or ():
            found = self._chain.partials(found).get(self._channels[channel], np.float64(0))
        return found

    @np.errstate(all="ignore")
    def _cut(self, orders: tuple[Order, ...]) -> tuple[_Staged, Tape]:
        """One tape for what does not depend on the predictor, and one of scalars for the rest."""
        outputs = [self._derivative(order) for order in orders]
        moved = {self._predictor: Expression.input((), varies=True)}
        arguments: dict[Hashable, tuple[Traced, Expression]] = {}

        def scalar(value: Traced) -> Traced:
            if not isinstance(value, Expression) and np.size(value) == 1:
                return np.reshape(value, ())
            if isinstance(value, Expression) and value in moved:
                return moved[value]
            return arguments.setdefault(id(value), (value, Expression.input((), value.dtype)))[1]

        for one in ex.ancestors(outputs):
            if any(isinstance(a, Expression) and a in moved for a in one.arguments):
                if is_predictor(one) or one.size != self._predictor.size:
                    raise ops.NeedsCompilingError
                function = getattr(one.operation, "function", None)
                given = map(scalar, one.arguments)
                moved[one] = ex.elementwise(function, *given) if function else next(given)
        results = [scalar(output) for output in outputs]
        fixed = [self._by_row(value) for value, _ in arguments.values()]
        inputs = [moved[self._predictor], *(one for _, one in arguments.values())]
        return _Staged([self._x], self._data, fixed), Tape(inputs, results)

    def density(self, x: Array, data: Data, *orders: Order) -> RowDensity:
        with self._lock:
            if orders not in self._built:
                self._built[orders] = self._cut(orders)
        fixed, tape = self._built[orders]
        return RowDensity(tape, orders, [a[:, None] for a in fixed([x, *data])])

    @np.errstate(all="ignore")
    def _tape(
        self, key: str, build: Callable[[], tuple[list[Expression], list[Traced]]]
    ) -> _Staged:
        with self._lock:
            if key not in self._staged:
                inputs, outputs = build()
                self._staged[key] = _Staged([self._x, *inputs], self._data, outputs)
            return self._staged[key]

    def _stacked(self, arrays: Sequence[Array]) -> Array:
        """Side by side along a last axis but one."""
        shape = np.broadcast_shapes(*(a.shape for a in arrays), (self._lengths[1],))
        found = np.empty((*shape[:-1], len(arrays), shape[-1]))
        for i, array in enumerate(arrays):
            found[..., i, :] = array
        return found

    def predictors(self, x: Array, data: Data) -> tuple[Array, Array]:
        """The offsets over (point, 1, row), and the loadings over (point, 1, colour, row).

        A point that breaks a constraint has offsets of NaN.
        """

        def build() -> tuple[list[Expression], list[Traced]]:
            offset, *loadings = self._carried[: 1 + self._n_colours]
            for holds in self._checks:
                offset = np.where(holds, offset, np.nan)
            return [], [ex.broadcast_to(offset, self._order.shape), *loadings]

        offset, *loadings = self._tape("predictors", build)([x, *data])
        return offset[:, None], self._stacked(loadings)[:, None]

    def offset_errors(self, x: Array, data: Data) -> Array:
        """Bounds on the rounding errors of the offsets, in units of precision."""
        tape = self._tape("errors", lambda: ([], [self._by_row(self._offset_error)]))
        return tape([x, *data])[0][:, None]

    def _surrogate(self) -> tuple[list[Expression], Derivatives]:
        """A sum that is linear in all that carries the parameters to the rows.

        Given the slopes of a function in those, the sum has the same gradient as that function.
        """
        slopes = [Expression.input((length,)) for length in self._lengths]
        weights = Expression.input(self._order.shape)
        products = [slope * value for slope, value in zip(slopes, self._carried, strict=True)]
        if self._row_of_link is not None:
            products[1] = ex.scatter(products[1], self._row_of_link, len(self._order))
        terms = sum(products)
        return [self._basis, weights, *slopes], Derivatives(terms, self._x, weights, self._basis.mT)

    def jacobians(self, x: Array, basis: Array, data: Data) -> list[Array]:
        """Over (point, direction, row): of the offset, each loading and each other channel."""

        def build() -> tuple[list[Expression], list[Traced]]:
            chain = self._surrogate()[1]
            return [self._basis], [chain.tangent(value) for value in self._carried]

        found = _run(self._tape("jacobians", build), [x, basis, *data], [True] * len(self._carried))
        pairs = zip(found, self._lengths, strict=True)
        return [np.broadcast_to(a, (*a.shape[:2], length)) for a, length in pairs]

    def pulled_back(
        self, name: str, x: Array, basis: Array, weights: Array, slopes: Sequence[Array], data: Data
    ) -> Array:
        """The "gradient", "hessian" or rows' "scores" of the weighted sum of `slopes` times those.

        The weights and each of the slopes are over (point, row).
        """

        def build() -> tuple[list[Expression], list[Traced]]:
            inputs, chain = self._surrogate()
            return inputs, [getattr(chain, name)]

        full = map(_over_rows, [len(self._order), *self._lengths], [weights, *slopes])
        arrays = [x, basis, *full, *data]
        return _run(self._tape(name, build), arrays, [True])[0]


def _over_rows(count: int, array: Array) -> Array:
    array = np.reshape(array, (-1, np.shape(array)[-1] if np.ndim(array) else 1))
    return array if array.shape[1] == count else np.broadcast_to(array, (len(array), count))
