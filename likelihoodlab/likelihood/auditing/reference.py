"""A model's log density as it was written, run by each operation's own Python code.

Nothing is stabilised, differentiated or compiled. It is the standard for the audit, and the most
general route to a fit.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.compiling.kernels import Kernels
from likelihoodlab.likelihood.compiling.objective import Objective, by_row
from likelihoodlab.likelihood.graphs import Interpreter, dependants
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.solvers import Data
from likelihoodlab.streams import stream

# The runs from which a rounding error is estimated, and the most units in the last place by which
# they disturb a result.
_DISTURBED_RUNS, _LAST_PLACES = 3, 4.0
# An interpreted entry costs about this many compiled ones.
_SLOWNESS = 10.0

# From the outputs of a graph to one vector.
Summary = Callable[[list[Array]], Array]


class Reference:
    """A graph as a function of its first inputs. What the others decide is worked out once."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        inputs: Sequence[Variable],
        fixed: Sequence[Array],
        outputs: Sequence[Variable],
        summary: Summary,
    ) -> None:
        count = len(inputs) - len(fixed)
        varying = dependants(outputs, inputs[:count])
        nodes = (node for node in toposort(list(outputs)) if node.outputs[0] in varying)
        used = dict.fromkeys([*(v for node in nodes for v in node.inputs), *outputs])
        known = [variable for variable in used if variable not in varying]
        self._known = Interpreter(inputs[count:], known)(*fixed)
        self._run, self._summary = Interpreter([*inputs[:count], *known], outputs), summary

    @np.errstate(all="ignore")
    def __call__(self, values: Sequence[Array]) -> Array:
        return self._summary(self._run(*values, *self._known))

    @np.errstate(all="ignore")
    def rounding_error(self, values: Sequence[Array]) -> Array:
        """By Monte Carlo arithmetic: the change when the last digits of each step are disturbed."""
        rng = stream("rounding error")

        def disturb(value: Any) -> Any:
            # Whole numbers may be exact, as those that become positions are.
            if getattr(value, "dtype", None) != np.float64 or np.all(value == np.round(value)):
                return value
            moved = value + _LAST_PLACES * np.spacing(value) * rng.uniform(-1, 1, value.shape)
            return np.where(np.isfinite(value) & (value != 0), moved, value)

        runs = [self._run(*values, *self._known, after=disturb) for _ in range(_DISTURBED_RUNS)]
        changes = np.abs(np.array([self._summary(run) for run in runs]) - self(values))
        return np.nan_to_num(changes, nan=np.inf).max(axis=0)


def inputs_at(parameters: Parameters, x: Array) -> list[Array]:
    """The value of each parameter, as a graph takes it."""
    return list(parameters.values(np.where(parameters.space.integer, np.round(x), x)).values())


def reference_of(objective: Objective, data: Sequence[Array]) -> Reference:
    """The log density of each row of one data set, from the parameters and any latent inputs."""
    graph = objective.graph
    weights = None if graph.weights_at is None else data[graph.weights_at]

    def summary(outputs: list[Array]) -> Array:
        return by_row(objective.rows.data_rows, outputs, weights)

    return Reference(
        graph.unknowns_then_data, data, [*graph.densities, *graph.constraints], summary
    )


class _InterpretedKernels(Kernels):
    """One point at a time, with derivatives by differences whose steps suit the likelihood."""

    def __init__(self, objective: Objective) -> None:
        sizes = (), objective.rows.size, objective.space.bounded
        super().__init__(self._terms_at, *sizes, relative_cost=_SLOWNESS)
        graph, self._objective = objective.graph, objective
        self._interpreter = Interpreter(graph.inputs, [*graph.densities, *graph.constraints])

    @np.errstate(all="ignore")
    def _terms_at(self, x: Array, data: Data, *_: Any) -> tuple[Array, Array]:
        objective, weights_at = self._objective, self._objective.graph.weights_at
        try:
            outputs = self._interpreter(*inputs_at(objective.parameters, x), *data)
            terms = by_row(
                objective.rows, outputs, None if weights_at is None else data[weights_at]
            )
        except Exception:
            # The graph ran at the model's start, so its code works. A search also tries absurd
            # values, and one at which it fails is impossible.
            terms = np.full(objective.rows.size, np.nan)
        return terms, np.abs(terms)

    def prepare(self, x: Array, weights: Array, data: Data) -> None:
        """There is nothing to compile."""

    def _differentiated(self, *_: Any, **__: Any) -> None:
        return None

    @np.errstate(all="ignore")
    def _evaluate(
        self,
        kernel: Callable[..., Any],
        width: int,
        arguments: tuple[Array, ...],
        data: Data,
        keep: tuple[int, ...],
    ) -> list[Array]:
        (x, weights), terms = arguments, np.empty((len(arguments[0]), self._n_units))
        for i, point in enumerate(x):
            terms[i] = self._terms_at(point, tuple(array[i % len(array)] for array in data))[0]
        weighted = np.where(np.asarray(weights) > 0, terms, 0.0) * np.asarray(weights)
        results = weighted.sum(axis=1), np.abs(weighted).sum(axis=1), terms
        return [results[i] for i in keep]


class InterpretedObjective(Objective):
    """It rests on none of our rewrites or derivatives."""

    @cached_property
    def kernels(self) -> Kernels:
        return _InterpretedKernels(self)
