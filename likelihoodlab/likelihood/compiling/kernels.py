"""Compiled batches of a weighted sum over units: its values, gradients and curvature.

Each kernel is compiled for one number of lanes, and a batch of any size is fed through it in
pieces. So a new size of batch causes no compilation.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, Traced
from likelihoodlab.deferred import jax, jnp
from likelihoodlab.effort import record, spend
from likelihoodlab.likelihood.compiling.finite_differences import differentiate
from likelihoodlab.likelihood.compiling.jax_runtime import double_precision
from likelihoodlab.likelihood.compiling.program import Mode
from likelihoodlab.solvers import Data, Derivatives, Quadratic
from likelihoodlab.solvers.problem import is_shared, pick


class Constants(NamedTuple):
    """The inputs of a term function that all points and data sets share."""

    # The large constants of its program, and the arrays that were taken out of its graph.
    of_program: tuple[Traced, ...] = ()
    of_graph: tuple[Traced, ...] = ()
    # With latent variables, how the terms and the latent entries fall into units.
    structure: Any = None


# From a point and a data set to the term of each unit, and in one mode a bound on its error.
TermFunction = Callable[[Traced, Data, Constants, Mode], tuple[Traced, Traced]]

# Entries that one call works on: enough to hide the cost of the call, few enough for the cache.
# Work on one data set comes in small batches, which would leave most lanes of a wide call idle.
_ENTRIES_PER_CALL, _FOR_ONE_DATA_SET, _FOR_A_DRAFT = 2**15, 2**13, 2**10
# Refits ask for gradients by the thousand, and a gradient keeps few arrays.
_ENTRIES_PER_GRADIENT_CALL = 2**17
_ENTRIES_PER_ROW = 4
_MOST_LANES = 128
# Up to this many data sets are quicker one by one than a kernel for a batch is to compile.
_MOST_SINGLY = 64
_CALLS_UNDER_WAY = 2
# The effort of a call with the solver's work around it, of one problem in it, and of one entry.
CALL_EFFORT, LANE_EFFORT, _ENTRY_EFFORT = 300.0, 3.0, 0.012
# Up to these numbers of entries, a kernel for one data set is compiled without optimisation.
_LARGEST_DRAFT = {"_values": 2**7, "_gradients": 2**10, "_derivatives": 2**11}
UNIT_ROUNDOFF = np.finfo(float).eps / 2


def weighted_total(terms: Any, weights: Any) -> Any:
    # A row of weight zero may be -inf.
    return jnp.sum(jnp.where(weights > 0, terms, 0.0) * weights)


class Kernels:
    """The weighted sum of a term function, for a batch of points, weights and data.

    Weights and each array of `data` have a leading axis with one entry for each point, or one
    entry for all. Where JAX gives no derivative, finite differences stand in.
    """

    # Whether the term function gives the terms themselves, and not their values at a node.
    has_plain_terms = True
    _has_rough_differences = False

    def __init__(
        self,
        function: TermFunction,
        constants: Sequence[Array],
        n_units: int,
        bounded: Array,
        largest_array: int = 1,
        adjustment: Callable[..., Any] | None = None,
        relative_cost: float = 1.0,
    ) -> None:
        # A function of (x, data, constants, weights) that is added to the sum, as for REML.
        self._adjustment = adjustment
        self._function, self._constants = function, Constants(tuple(constants))
        self._n_units, self._bounded = n_units, bounded
        # A row usually holds a few entries, but that of a time series or a matrix holds them all.
        self._entries = max(n_units, largest_array // _ENTRIES_PER_ROW, 1)
        self._entry_effort = _ENTRY_EFFORT * relative_cost
        self._compiled: dict[tuple[str, bool, tuple[bool, ...]], Callable[..., Any]] = {}
        self._without_derivative: set[str] = set()

    def with_data(self, arrays: Iterable[Array], structure: Any = None) -> Self:
        """The same compiled code, for a model with these arrays in its graph."""
        other = copy(self)
        other._constants = Constants(self._constants.of_program, tuple(arrays), structure)
        vars(other).pop("constants", None)
        return other

    def with_rough_differences(self) -> Self:
        other = copy(self)
        other._has_rough_differences = True
        return other

    @cached_property
    def constants(self) -> Constants:
        with double_precision():
            # Unlike `jnp.asarray`, this compiles nothing for a new shape.
            return jax.device_put(self._constants)

    def prepare(self, x: Array, weights: Array, data: Data) -> None:
        """The first call of each kernel compiles it, and two can do that side by side."""
        with ThreadPoolExecutor(1) as helper:
            helper.submit(self.values, x, weights, data)
            self.derivatives(x, np.eye(x.shape[1])[None], weights, data)

    def values(self, x: Array, weights: Array, data: Data) -> tuple[Array, Array]:
        """The totals and their rounding errors. An undefined total is -inf."""
        total, error = self._run(self._values, 1, (x, weights), data, keep=(0, 1))
        usable = np.isfinite(total)
        error = np.where(usable & np.isfinite(error), error * UNIT_ROUNDOFF, 0.0)
        return np.where(usable, total, -np.inf), error

    def terms(self, x: Array, data: Data) -> Array:
        return self._run(self._values, 1, (x, np.ones((1, self._n_units))), data, keep=(2,))[0]

    def gradients(self, x: Array, weights: Array, data: Data) -> tuple[Array, Array]:
        """The totals and their gradients."""
        exact = self._differentiated(self._gradients, 1, (x, weights), data, keep=(0, 1))
        if exact is not None:
            return exact[0], exact[1]
        basis = np.eye(x.shape[1])[None]
        gradient = self._by_differences(x, basis, weights, data, second=False)[0]
        return self.values(x, weights, data)[0], gradient

    def derivatives(self, x: Array, basis: Array, weights: Array, data: Data) -> Derivatives:
        """Derivatives of the totals along the columns of `basis`."""
        return Derivatives(*self._second_order(x, basis, weights, data, keep=(0, 1, 2)))

    def hessians(self, x: Array, basis: Array, weights: Array, data: Data) -> Quadratic:
        """The totals with their derivatives. A kernel of its own would be one more to compile."""
        value = self.values(x, weights, data)[0]
        return Quadratic(value, *self._second_order(x, basis, weights, data, keep=(0, 1)))

    def scores(self, x: Array, weights: Array, data: Data) -> Array:
        """The gradient of each term, over (point, unit, coordinate)."""
        # One data set has its Hessians compiled already. A batch may never need them.
        if self.has_plain_terms and not self._is_for_one_data_set("_scores", weights, data):
            found = self._differentiated(self._scores, x.shape[1], (x, weights), data, keep=(0,))
            if found is not None and np.isfinite(found[0]).all():
                return found[0]
        basis = np.eye(x.shape[1])[None]
        return self._second_order(x, basis, weights, data, keep=(0, 3))[1].swapaxes(1, 2)

    def terms_and_scores(self, x: Array, weights: Array, data: Data) -> tuple[Array, Array]:
        return self.terms(x, data), self.scores(x, weights, data)

    def _second_order(
        self, x: Array, basis: Array, weights: Array, data: Data, keep: tuple[int, ...]
    ) -> list[Array]:
        parts = self._differentiated(self._derivatives, x.shape[1], (x, basis, weights), data, keep)
        if parts is None:
            approximate = self._by_differences(x, basis, weights, data, second=1 in keep)
            return [approximate[i] for i in keep]
        finite = [np.isfinite(part.reshape(len(x), -1)).all(axis=1) for part in parts]
        if (spoilt := np.flatnonzero(~np.all(finite, axis=0))).size:
            # Differences are slow, and of no use where overflow or rounding is the cause.
            own = (pick(weights, spoilt), tuple(pick(array, spoilt) for array in data))
            value, noise = self.values(x[spoilt], *own)
            moderate = np.all(np.abs(x[spoilt]) * self._bounded < tol.OVERFLOWING, axis=1)
            spoilt = spoilt[np.isfinite(value) & (noise < tol.CLEAN) & moderate]
        if spoilt.size:
            approximate = self._by_differences(
                x[spoilt],
                np.asarray(pick(basis, spoilt)),
                pick(weights, spoilt),
                tuple(pick(array, spoilt) for array in data),
                second=1 in keep,
            )
            for part, i in zip(parts, keep, strict=True):
                part[spoilt] = approximate[i]
        return parts

    def _by_differences(
        self, x: Array, basis: Array, weights: Array, data: Data, second: bool
    ) -> tuple[Array, Array, Array, Array]:
        record("finite differences", len(x))
        arguments = x, basis, np.asarray(weights), data, self._bounded
        return differentiate(
            self.terms, *arguments, second=second, is_rough=self._has_rough_differences
        )

    def _differentiated(
        self,
        kernel: Callable[..., Any],
        width: int,
        arguments: tuple[Array, ...],
        data: Data,
        keep: tuple[int, ...],
    ) -> list[Array] | None:
        if kernel.__name__ not in self._without_derivative:
            try:
                return self._run(kernel, width, arguments, data, keep)
            except (NotImplementedError, TypeError, ValueError):
                # JAX has no one exception for a function that it cannot differentiate. Any other
                # fault shows again when the differences evaluate the function.
                self._without_derivative.add(kernel.__name__)
        return None

    def _total(self, terms: Any, x: Any, data: Any, constants: Constants, weights: Any) -> Any:
        total = weighted_total(terms, weights)
        return total + self._adjustment(x, data, constants, weights) if self._adjustment else total

    def _values(self, constants: Constants, data: Any, x: Any, weights: Any) -> tuple[Any, ...]:
        terms, errors = self._function(x, data, constants, "with_errors")
        total = self._total(terms, x, data, constants, weights)
        return total, weighted_total(errors, weights), terms

    def _gradients(self, constants: Constants, data: Any, x: Any, weights: Any) -> tuple[Any, ...]:
        def total(x: Any) -> Any:
            terms = self._function(x, data, constants, "fast")[0]
            return self._total(terms, x, data, constants, weights)

        return jax.value_and_grad(total)(x)

    def _derivatives(
        self, constants: Constants, data: Any, x: Any, basis: Any, weights: Any
    ) -> Any:
        def total(x: Any) -> tuple[Any, Any]:
            terms = self._function(x, data, constants, "exact")[0]
            return self._total(terms, x, data, constants, weights), terms

        def along(direction: Any) -> Any:
            return jax.jvp(jax.grad(total, has_aux=True), (x,), (direction,))

        # Differentiating along the basis, rather than rotating a finished Hessian, keeps the
        # small eigenvalues of an ill-conditioned model.
        (gradient, _), (curvature, scores) = jax.vmap(along, 1, (None, 0))(basis)
        scores = jnp.where(weights > 0, scores, 0.0)
        return gradient @ basis, curvature @ basis, (scores * weights) @ scores.T, scores

    def _scores(self, constants: Constants, data: Any, x: Any, weights: Any) -> tuple[Any, ...]:
        scores = jax.jacfwd(lambda x: self._function(x, data, constants, "exact")[0])(x)
        return (jnp.where(weights[:, None] > 0, scores, 0.0),)

    def _is_for_one_data_set(self, name: str, weights: Array, data: Data) -> bool:
        return all(map(is_shared, (weights, *data)))

    def _is_small(self, name: str, entries: int) -> bool:
        """Work on one small data set is over before an optimising compiler would have finished."""
        return entries <= _LARGEST_DRAFT.get(name, 0)

    def _run(
        self,
        kernel: Callable[..., Any],
        width: int,
        arguments: tuple[Array, ...],
        data: Data,
        keep: tuple[int, ...],
    ) -> list[Array]:
        each = LANE_EFFORT + self._entry_effort * self._entries * max(width, 1)
        spend(len(arguments[0]) * each, CALL_EFFORT)
        return self._evaluate(kernel, width, arguments, data, keep)

    def _evaluate(
        self,
        kernel: Callable[..., Any],
        width: int,
        arguments: tuple[Array, ...],
        data: Data,
        keep: tuple[int, ...],
    ) -> list[Array]:
        count, entries = len(arguments[0]), self._entries * max(width, 1)
        per_lane = tuple(not is_shared(array) for array in data)
        # Refits mostly ask for gradients. For the rest they borrow the kernels of the fit itself.
        weights = arguments[-1] if kernel == self._gradients else np.ones((1, 1))
        is_one = self._is_for_one_data_set(kernel.__name__, weights, data)
        if not is_one and kernel != self._gradients and 0 < count <= _MOST_SINGLY:
            each = [
                self._evaluate(kernel, width, _lane(arguments, i), _lane(data, i), keep)
                for i in range(count)
            ]
            return [np.concatenate(some) for some in zip(*each, strict=True)]
        draft = is_one and self._is_small(kernel.__name__, entries)
        in_a_batch = _ENTRIES_PER_GRADIENT_CALL if kernel == self._gradients else _ENTRIES_PER_CALL
        most = _FOR_A_DRAFT if draft else _FOR_ONE_DATA_SET if is_one else in_a_batch
        lanes = min(max(most // entries, 1), _MOST_LANES)
        key = (kernel.__name__, draft, per_lane)
        if key not in self._compiled:
            data_axes = tuple(0 if own else None for own in per_lane)
            self._compiled[key] = jax.jit(
                jax.vmap(kernel, (None, data_axes, *[0] * len(arguments))),
                compiler_options={"xla_backend_optimization_level": 0} if draft else None,
            )
        fixed = [np.repeat(a, lanes, axis=0) if is_shared(a) else None for a in arguments]
        pieces: list[list[Array]] = [[] for _ in keep]
        for first in range(0, max(count, 1), lanes):
            index: slice | Array = slice(first, first + lanes)
            if first + lanes > count:
                index = np.minimum(np.arange(first, first + lanes), count - 1)
            with double_precision():
                outputs = self._compiled[key](
                    self.constants,
                    tuple(array[0] if is_shared(array) else array[index] for array in data),
                    *(
                        a[index] if same is None else same
                        for a, same in zip(arguments, fixed, strict=True)
                    ),
                )
            for piece, i in zip(pieces, keep, strict=True):
                piece.append(outputs[i])
                # A few calls stay under way, so that JAX computes while the next is prepared.
                if len(piece) > _CALLS_UNDER_WAY:
                    piece[-1 - _CALLS_UNDER_WAY] = np.asarray(piece[-1 - _CALLS_UNDER_WAY])
        return [np.concatenate(piece)[:count] for piece in pieces]


def _lane(arrays: tuple[Array, ...], i: int) -> tuple[Array, ...]:
    return tuple(array if is_shared(array) else array[i : i + 1] for array in arrays)
