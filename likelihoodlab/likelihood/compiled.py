"""Everything that is compiled for one model, each part when it is first needed."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.variable import TensorConstant

from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import over_batch, sources_of
from likelihoodlab.likelihood.kernels import Kernels, Mode
from likelihoodlab.likelihood.lowering import Program
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.reading import Reading
from likelihoodlab.likelihood.rows import Rows
from likelihoodlab.likelihood.simulation import Simulator
from likelihoodlab.likelihood.walls import CompiledWalls
from likelihoodlab.running import SentOnce
from likelihoodlab.solvers.problem import Array, Data


class Compiled(SentOnce):
    """What is compiled for a model. It serves any observations of the same shape."""

    def __init__(self, reading: Reading, row_dim: str | None = None) -> None:
        super().__init__(reading, row_dim)
        self.reading = reading
        self.parameters = Parameters(reading.blocks)
        self.space = self.parameters.space
        self.rows = Rows(reading.terms, row_dim)
        self._interpreters: dict[Variable, tuple[Callable[..., Any], list[int]]] = {}

    @cached_property
    def _program(self) -> Program:
        outputs = [*self.reading.densities, *self.reading.constraints]
        return Program(self.reading.inputs, outputs, len(self.reading.parameters))

    @cached_property
    def kernels(self) -> Kernels:
        program, bounded = self._program, self.space.bounded
        return Kernels(
            self._rows, program.constants, self.rows.size, bounded, program.largest_array
        )

    def _rows(self, x: Any, data: Any, constants: Any, mode: Mode) -> tuple[Any, Any]:
        inputs = [*self.parameters.traced(x), *data]
        count = len(self.reading.densities)
        try:
            if mode == "with_errors":
                outputs, errors = self._program.with_errors(inputs, constants)
            else:
                outputs = self._program(inputs, constants, mode == "fast")
                errors = None
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ModelError(
                "The shape of an array in this model depends on a parameter or on the observed "
                "values. Select entries with `pm.math.switch` in place of slicing or masking."
            ) from error
        rows = self.rows.gather(outputs[:count])
        if constraints := outputs[count:]:
            holds = reduce(jnp.logical_and, [jnp.all(one == 0) for one in constraints])
            rows = jnp.where(holds, rows, -jnp.inf)
        return rows, None if errors is None else self.rows.gather(errors[:count])

    @property
    def constants(self) -> list[Array]:
        """The numbers that the log density holds, such as covariates."""
        leaves = graph_inputs(self.reading.densities)
        arrays = (leaf.data for leaf in leaves if isinstance(leaf, TensorConstant))
        return [array for array in arrays if array.size > 2]

    @property
    def is_bounded(self) -> bool:
        observed = self.reading.observed
        counts = [one for one in observed if one.input.dtype != "float64"]
        return len(counts) == len(self.reading.terms)

    @property
    def responses(self) -> list[int]:
        # A censored model object has no observed variable, and its values are its first covariate.
        arrays = self.reading.data[: max(len(self.reading.observed), 1)]
        return [i for i, array in enumerate(arrays) if array.dtype == float]

    @cached_property
    def walls(self) -> CompiledWalls:
        return CompiledWalls(self.reading, self.parameters, self.rows)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.reading)

    def interpret(self, graph: Variable, values: Sequence[Array], data: Data) -> Array:
        """One of the model's graphs over a batch. Each input has one entry, or one for each."""
        inputs, arrays = self.reading.inputs, [*values, *data]
        if graph not in self._interpreters:
            used = sources_of(graph, inputs)
            self._interpreters[graph] = over_batch(used, [graph]), [inputs.index(u) for u in used]
        interpreter, positions = self._interpreters[graph]
        count = max(map(len, arrays))
        [result] = interpreter(*(_spread(arrays[i], count) for i in positions))
        return _spread(np.asarray(result, float), count)


def _spread(array: Array, count: int) -> Array:
    return np.broadcast_to(array, (count, *array.shape[1:]))
