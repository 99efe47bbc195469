"""Everything that is compiled for one model, each part when it is first needed."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
import pymc as pm
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.variable import TensorConstant

from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import Interpreter
from likelihoodlab.likelihood.kernels import Kernels
from likelihoodlab.likelihood.lowering import Program
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.reading import read_model
from likelihoodlab.likelihood.rows import Rows
from likelihoodlab.likelihood.simulation import Simulator
from likelihoodlab.likelihood.walls import CompiledWalls
from likelihoodlab.solvers.problem import Array


class Compiled:
    """What is compiled for a model. It serves any observations of the same shape."""

    def __init__(
        self,
        model: pm.Model,
        *,
        potentials: Mapping[str, str] | None = None,
        row_dim: str | None = None,
        variable_data: Sequence[str] = (),
    ) -> None:
        self.reading = reading = read_model(model, potentials, variable_data)
        self.parameters = Parameters(reading.blocks)
        self.space = self.parameters.space
        self.rows = Rows(reading.terms, row_dim)
        outputs = [*reading.densities, *reading.constraints]
        self._program = Program(reading.inputs, outputs, len(reading.parameters))
        self.kernels = Kernels(
            self._rows, self._program.constants, self.rows.size, self.space.bounded
        )
        self._deterministics: dict[str, Interpreter] = {}

    def _rows(self, x: Any, data: Any, constants: Any, with_errors: bool) -> tuple[Any, Any]:
        inputs, count = [*self.parameters.traced(x), *data], len(self.reading.densities)
        try:
            if with_errors:
                outputs, errors = self._program.with_errors(inputs, constants)
            else:
                outputs, errors = self._program(inputs, constants), None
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

    @cached_property
    def walls(self) -> CompiledWalls:
        return CompiledWalls(self.reading, self.parameters, self.rows)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.reading)

    def deterministic(self, name: str) -> Interpreter:
        if name not in self._deterministics:
            graph = self.reading.deterministics[name]
            self._deterministics[name] = Interpreter(self.reading.inputs, [graph])
        return self._deterministics[name]
