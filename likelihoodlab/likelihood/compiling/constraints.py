"""Compile the places where a likelihood ends or has a corner, for the solvers that need them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, Traced, namespace
from likelihoodlab.likelihood.compiling.backends import AdaptiveKernels
from likelihoodlab.likelihood.compiling.interval_arithmetic import can_change_sign
from likelihoodlab.likelihood.compiling.kernels import Constants, Kernels
from likelihoodlab.likelihood.compiling.program import Mode, Program
from likelihoodlab.likelihood.graphs import Interpreter, dependants
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.proving.violations import corners, violations
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.likelihood.rows import Rows
from likelihoodlab.solvers import Data


class CompiledConstraints:
    """Every surface as one entry of a vector function. See `solvers.problem.Constraints`."""

    def __init__(self, graph: ModelGraph, parameters: Parameters, rows: Rows) -> None:
        self._graph, self._parameters = graph, parameters
        blocks = zip(graph.parameters, graph.blocks, strict=True)
        smooth = [variable for variable, block in blocks if not block.integer]
        found = []
        for term, density in enumerate([*graph.joint_terms, *graph.constraints]):
            own = term if term < len(graph.densities) else None
            edges = violations(density, graph.parameters)
            found += [(-excess, own if aligned else None, True) for excess, aligned in edges]
            # A constraint is level between its edges, so its corners only stand in for them.
            if term < len(graph.joint_terms) or not edges:
                found += [(corner, own, False) for corner in corners(density, smooth)]
        # Integrating over a latent variable smooths any surface that moves with it.
        smoothed = dependants([one[0] for one in found], graph.latent_inputs)
        found = [one for one in found if one[0] not in smoothed]
        graphs = [surface for surface, _, _ in found]
        moving = dependants(graphs, graph.parameters)
        of_data = dependants(graphs, graph.inputs[len(graph.parameters) :])
        crossed = can_change_sign(graphs, graph.ranges)
        found = [one for one, real in zip(found, crossed, strict=True) if real and one[0] in moving]
        self._graphs = [surface.astype("float64") for surface, _, _ in found]
        self._interpreter = Interpreter(graph.inputs, self._graphs)
        shapes = [
            np.shape(value) for value in self._interpreter(*graph.start.values(), *graph.data)
        ]
        sizes = [int(np.prod(shape)) for shape in shapes]
        self.is_edge = np.repeat([edge for _, _, edge in found], sizes).astype(bool)
        holds_data = np.array([surface in of_data for surface, _, _ in found], bool)
        self.moves_with_data = np.repeat(holds_data, sizes)
        self.unit = np.concatenate(
            [np.zeros(0, int)]
            + [
                np.full(size, -1) if term is None else rows.of_entries(term, shape).ravel()
                for (_, term, _), shape, size in zip(found, shapes, sizes, strict=True)
            ]
        )

    def evaluate(self, x: Array, data: Data) -> Array:
        first = [array[0] for array in data]
        parts = (self._interpreter(*self._parameters.values(one).values(), *first) for one in x)
        return np.array([np.concatenate([np.ravel(part) for part in some]) for some in parts])

    @cached_property
    def _program(self) -> Program:
        return Program(self._graph.inputs, self._graphs, len(self._graph.parameters))

    def _distances(self, x: Traced, data: Data, constants: Constants) -> Traced:
        xp = namespace(x)
        parts = self._program([*self._parameters.traced(x), *data], constants.of_program)
        distances = xp.concatenate([part.ravel() for part in parts])
        # An infinite or undefined distance has no slope.
        unreachable = xp.where(distances < 0, -tol.HUGE, tol.HUGE)
        return xp.where(xp.isfinite(distances), distances, unreachable)

    def _kernels(self, shaped: Callable[[Traced, Data, Constants], Traced]) -> Kernels:
        def function(
            x: Traced, data: Data, constants: Constants, mode: Mode
        ) -> tuple[Traced, Traced]:
            rows = shaped(x, data, constants)
            return rows, namespace(x).abs(rows)

        sizes = self._program.constants, len(self.unit), self._parameters.space.bounded
        return AdaptiveKernels(function, *sizes, calls_python=self._program.calls_python)

    @cached_property
    def distances(self) -> Kernels:
        return self._kernels(self._distances)

    @cached_property
    def barrier(self) -> Kernels:
        def shaped(x: Traced, data: Data, constants: Constants) -> Traced:
            xp, ratio = namespace(x), self._distances(x, data[:-1], constants) / data[-1]
            inside = ratio > 0
            safe = xp.where(inside, xp.minimum(ratio, tol.LARGE), 1.0)
            return xp.where(inside, xp.log(safe) - xp.log1p(safe), -xp.inf)

        return self._kernels(shaped)

    @cached_property
    def phase_one(self) -> Kernels:
        def shaped(x: Traced, data: Data, constants: Constants) -> Traced:
            xp, ratio = namespace(x), self._distances(x, data[:-1], constants) / data[-1]
            return -xp.logaddexp(0.0, -xp.clip(ratio, -tol.LARGE, tol.LARGE))

        return self._kernels(shaped)
