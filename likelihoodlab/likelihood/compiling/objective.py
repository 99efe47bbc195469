"""Everything that is evaluated for one model, each part when it is first needed."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.variable import TensorConstant

from likelihoodlab.arrays import Array, Traced, namespace
from likelihoodlab.caches import BoundedCache
from likelihoodlab.execution import SentOnce
from likelihoodlab.likelihood.compiling.backends import AdaptiveKernels
from likelihoodlab.likelihood.compiling.constraints import CompiledConstraints
from likelihoodlab.likelihood.compiling.kernels import Constants, Kernels, TermFunction
from likelihoodlab.likelihood.compiling.program import Mode, Program
from likelihoodlab.likelihood.compiling.structure import (
    fingerprint,
    with_data_as_inputs,
)
from likelihoodlab.likelihood.criterion import Criterion
from likelihoodlab.likelihood.graphs import is_users_own, over_batch, sources_of
from likelihoodlab.likelihood.linear.cholesky_chart import CholeskyChart
from likelihoodlab.likelihood.numpy_code.row_function import JointFunction, RowFunction
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.predicting.simulator import Simulator
from likelihoodlab.likelihood.proving.linearity import canonical_terms, normal_linear_effects
from likelihoodlab.likelihood.proving.predictors import predictors_of
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.likelihood.rows import Rows
from likelihoodlab.solvers import Data, problem

_COMPILED = BoundedCache[Any](32)


class Objective(SentOnce):
    """A model's log density for each unit, its space and its constraints, as solvers need them.

    It serves any observations of the same shape.
    """

    # Whether NumPy may stand in for JAX.
    _may_use_numpy = True

    def __init__(self, graph: ModelGraph, row_dim: str | None = None, *options: Any) -> None:
        super().__init__(graph, row_dim, *options)
        self.graph, self.row_dim = graph, row_dim
        self.parameters = Parameters(graph.blocks)
        self.space = self.parameters.space
        nodes = (v.owner for v in ancestors(graph.densities) if v.owner)
        self._operations = {type(node.op) for node in nodes}
        self.rows = Rows(graph.terms, row_dim, JointFunction in self._operations)
        # The number of rows in each independent unit.
        self.unit_sizes: Array = np.ones(self.rows.size)
        # About how many entries of a log density one evaluation works out.
        self.cost = self.rows.size
        self.criterion = Criterion(graph.is_weighted)
        self._interpreters: dict[Variable, tuple[Callable[..., Any], list[int]]] = {}

    @cached_property
    def kernels(self) -> problem.Kernels:
        def build(program: Program, terms: TermFunction) -> Kernels:
            size, bounded = self.rows.size, self.space.bounded
            sizes = terms, program.constants, size, bounded, program.largest_array
            if not self._may_use_numpy:
                return Kernels(*sizes, relative_cost=program.relative_cost)
            return AdaptiveKernels(
                *sizes, relative_cost=program.relative_cost, calls_python=program.calls_python
            )

        return self.kernels_from_terms(build, self._may_use_numpy)

    @cached_property
    def rough_kernels(self) -> Kernels | None:
        if self.has_row_function and isinstance(self.kernels, Kernels):
            return self.kernels.with_rough_differences()
        return None

    def kernels_from_terms(
        self, build: Callable[[Program, TermFunction], Kernels], *key: Any
    ) -> Kernels:
        """What `build` makes of the rows' log densities, with this model's data."""
        graph = self.graph

        def of_program(program: Program) -> Kernels:
            given = program, self.parameters, self.rows, graph.weights_at
            return build(program, partial(_row_densities, *given))

        outputs, count = [*graph.densities, *graph.constraints], len(graph.parameters)
        key = (graph.terms, self.rows.axes, graph.weights_at, *key)
        kernels, data = self._compile(graph.inputs, outputs, count, of_program, *key)
        return kernels.with_data(data)

    def _compile(
        self,
        inputs: list[Variable],
        outputs: list[Variable],
        n_varying: int,
        build: Callable[[Program], Any],
        *key: Any,
    ) -> tuple[Any, list[Array]]:
        """What `build` makes of a graph, and the arrays of data that became its last inputs.

        A graph of the same structure and `key` reuses it.
        """
        outputs, data = with_data_as_inputs(inputs, outputs)
        inputs = [*inputs, *data]
        structure, rest = fingerprint(inputs, outputs), cloudpickle.dumps((self.graph.blocks, key))

        def with_program() -> tuple[Any, Program]:
            return build(program := Program(inputs, outputs, n_varying)), program

        built, program = _COMPILED.get(structure and (structure, rest), with_program)
        self._program = program, list(data.values())
        return built, list(data.values())

    def stabilised(self, values: Sequence[Array], data: Sequence[Array]) -> list[Array]:
        """The outputs of the graph that the kernels were made from, by PyTensor's own code."""
        program, constants = self._program
        return program.interpreted(*values, *data, *constants)

    @property
    def constants(self) -> list[Array]:
        """The numbers that the log density holds, such as covariates."""
        leaves = graph_inputs(self.graph.joint_terms)
        arrays = (leaf.data for leaf in leaves if isinstance(leaf, TensorConstant))
        return [array for array in arrays if array.size > 2]

    @property
    def is_bounded(self) -> bool:
        observed = self.graph.observed
        counts = [one for one in observed if one.input.dtype != "float64"]
        return len(counts) == len(self.graph.terms) and not self.graph.is_weighted

    @cached_property
    def is_concave(self) -> bool:
        return bool(canonical_terms(self.graph))

    @property
    def is_integral(self) -> bool:
        return bool(self.graph.latents)

    @property
    def latent_scales(self) -> Array:
        return self.chart.scales if self.chart else np.zeros(self.space.size, bool)

    @cached_property
    def has_forward_model(self) -> bool:
        return any(is_users_own(v.owner.op) for v in ancestors(self.graph.densities) if v.owner)

    @property
    def has_row_function(self) -> bool:
        return not self._operations.isdisjoint([RowFunction, JointFunction])

    @property
    def accuracy(self) -> float:
        """The error that the numerical work on an integral may leave in the log-likelihood."""
        return 0.0

    @property
    def coarse(self) -> "Objective":
        """The same function, with any integral worked out only as well as a refit needs."""
        return self

    @property
    def rough(self) -> "Objective":
        """The same with still fewer nodes, for the first steps of a search or a simulated check."""
        return self

    @property
    def unpenalised(self) -> "Objective":
        return self

    @property
    def unadjusted(self) -> "Objective":
        """The plain sum of the terms, with no penalty and nothing added for REML."""
        return self.unpenalised

    @property
    def scales(self) -> Array | None:
        """For a generalised linear mixed model, which coordinates set the spread of the effects."""
        return None

    @cached_property
    def chart(self) -> CholeskyChart | None:
        """A single variance has none, because Newton's method reaches its bound as quickly."""
        covariances = self.graph.covariances
        count = sum(len(labels) for one in covariances for labels in one.labels)
        return CholeskyChart(self.parameters, covariances) if count > 1 else None

    @property
    def has_correlated_effects(self) -> bool:
        return self.chart is not None and self.chart.size > 1

    @property
    def responses(self) -> list[int]:
        # A censored model object has no observed variable, and its values are its first covariate.
        arrays = self.graph.data[: max(len(self.graph.observed), 1)]
        return [i for i, array in enumerate(arrays) if array.dtype == float]

    @cached_property
    def linear_effects(self) -> Array | None:
        """The coordinates of the coefficients of a normal linear model, and else None."""
        return normal_linear_effects(self.graph) if self.criterion.is_log_density else None

    def predictors(self, data: Data) -> problem.Predictors | None:
        shared = [array for array in data[len(self.graph.observed) :] if problem.is_shared(array)]
        given = self.graph, self.parameters, self.rows.unit_of_observation, self.interpret, data
        key = tuple(map(problem.is_shared, data[len(self.graph.observed) :]))
        return self._predictors.get(key, partial(predictors_of, *given), shared)

    @cached_property
    def _predictors(self) -> BoundedCache[problem.Predictors | None]:
        return BoundedCache(2)

    @cached_property
    def constraints(self) -> CompiledConstraints:
        return CompiledConstraints(self.graph, self.parameters, self.rows)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.graph)

    def deterministic(self, name: str, values: Mapping[str, Array], data: Data) -> Array:
        """A `pm.Deterministic` at a batch of values, for the first data set."""
        given = [values[parameter] for parameter in self.parameters.blocks]
        return self.interpret(self.graph.deterministics[name], given, tuple(a[:1] for a in data))

    def anchored_at(self, x: Array, data: Data) -> "Objective":
        """The same function, which may be quicker near this point of the first data set."""
        return self

    def given_latent(self, x: Array, data: Data) -> list[Array]:
        return []

    def interpret(self, graph: Variable, values: Sequence[Array], data: Data) -> Array:
        """One of the model's graphs over a batch. Each input has one entry, or one for each.

        Any latent inputs follow the data.
        """
        inputs, arrays = [*self.graph.inputs, *self.graph.latent_inputs], [*values, *data]
        if graph not in self._interpreters:
            used = sources_of(graph, inputs)
            self._interpreters[graph] = over_batch(used, [graph]), [inputs.index(u) for u in used]
        interpreter, positions = self._interpreters[graph]
        count = max(map(len, arrays))
        [result] = interpreter(*(_spread(np.asarray(arrays[i]), count) for i in positions))
        return _spread(np.asarray(result, float), count)


class CompiledObjective(Objective):
    """It rests on JAX's derivatives, and not on ours."""

    _may_use_numpy = False


def _row_densities(
    program: Program,
    parameters: Parameters,
    rows: Rows,
    weights_at: int | None,
    x: Traced,
    data: Data,
    constants: Constants,
    mode: Mode,
) -> tuple[Traced, Traced]:
    """A `TermFunction`."""
    inputs = [*parameters.traced(x), *data, *constants.of_graph]
    outputs, errors = program.run(inputs, constants.of_program, mode)
    weights = None if weights_at is None else data[weights_at]
    size = 1.0 if weights is None else namespace(x).abs(weights)
    bounds = size * rows.gather(errors) if mode == "with_errors" else None
    return by_row(rows, outputs, weights), bounds


def by_row(rows: Rows, outputs: Sequence[Traced], weights: Traced | None) -> Traced:
    """The log density of each row, from the rows' terms followed by the constraints."""
    xp, densities = namespace(*outputs), rows.gather(outputs)
    if weights is not None:
        # A negative weight does not make an impossible row a likely one.
        densities = xp.where(xp.isfinite(densities), weights * densities, densities)
    for constraint in outputs[len(rows.terms) :]:
        densities = xp.where(xp.all(constraint == 0), densities, -xp.inf)
    return densities


def _spread(array: Array, count: int) -> Array:
    return np.broadcast_to(array, (count, *array.shape[1:]))
