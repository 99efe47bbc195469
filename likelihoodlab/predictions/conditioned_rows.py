"""New rows of a series or a Gaussian process: they are unseen, and are conditioned on the rest."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import special

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.graphs import Interpreter, evaluate, over_batch, sources_of
from likelihoodlab.likelihood.linear.objective import LinearObjective
from likelihoodlab.likelihood.proving.dependence import dependence
from likelihoodlab.predictions import pymc_data
from likelihoodlab.predictions.processes import GaussianProcess, Process, processes_in
from likelihoodlab.predictions.pymc_rows import PyMCRows, constants
from likelihoodlab.predictions.row_independence import require_rows_apart
from likelihoodlab.predictions.rows import Evaluator

_NOT_BY_ROW = (
    "This model cannot be continued, because an observation depends on more than its own entry of "
    "the series or process and its own `pm.Data`. Give the process one entry for each observation, "
    "with NaN for any that is missing, and do not sum or centre it. Make every covariate a "
    "`pm.Data`, and centre and scale it with fixed numbers."
)
_NOT_BY_INPUT = (
    "The Gaussian process does not follow `new_data` row by row. Give it its inputs as "
    '`pm.Data("x", ...)`, centre and scale them with fixed numbers, and let no array of the fitted '
    "length, such as `np.eye(n)`, enter its mean or covariance. `pm.gp.Marginal` adds noise of "
    "any length."
)


def processes_of(fit: Fit) -> list[Process]:
    """Those that the observations of a PyMC model are, or depend on."""
    if (source := fit.quantities.origin.source) is None:
        return []
    return processes_in(source, source.observed, fit.latent)


class ConditionedRows(PyMCRows):
    """A draw is made from standard normal deviates. With zeros, all unknowns are at their modes.

    The first deviates move the fitted latent values that the new rows use. The others are the
    innovations of each process.
    """

    groups, description = "known", "conditioned on the fitted rows"

    def __init__(
        self, fit: Fit, new_data: Any, wanted: Collection[str], steps: int | None = None
    ) -> None:
        self._fit, self._graph, self._source = (
            fit,
            fit.likelihood.graph,
            fit.quantities.origin.source,
        )
        source, self._processes = self._source, processes_of(fit)
        self._noise = pt.tensor(dtype="float64", shape=(None,) * self._graph.observed[0].data.ndim)
        variables = [one.variable for one in self._processes]
        is_seen = len(source.observed) == 1 and source.observed[0] in variables
        self._choose_outputs(set(wanted) - ({"distribution"} if is_seen else set()))
        if is_seen:
            self._observed = pm.Normal.dist()
            self._outputs["distribution"] = [source.observed[0], self._noise]
        outputs = [graph for some in self._outputs.values() for graph in some]
        others = [source.variables[name] for name in fit.latent]
        # Any other latent variable, such as the effect of a month, keeps its value at the new rows.
        held = [v for v in others if v not in variables and _uses(outputs, v, variables)]
        fitted = dict(
            zip([*variables, *held], self._with([*variables, *held], self._data), strict=True)
        )
        values = dict(
            zip(fitted, evaluate(list(fitted.values()), self._generic_point), strict=True)
        )
        length = values[variables[0]].shape[-1]
        observed = self._graph.observed[0]
        shape = np.shape(observed.data if observed.present is None else observed.present)
        if len(source.observed) == 1 and length not in shape:
            raise ModelError(_NOT_BY_ROW)
        new = self._read_covariates(new_data, outputs, length, steps)
        if not is_seen:
            by_row = new.fitted | {v: values[v].T for v in variables}
            require_rows_apart(
                partial(self._with, outputs), by_row, self._generic_point, length, _NOT_BY_ROW
            )

        self._pasts = [fitted[one.variable][..., -one.memory :] for one in self._processes]
        self._pasts += [fitted[v] for v in held]
        self._latents = [one for one in self._graph.latents if _uses(self._pasts, one.input, [])]
        self._touched = (
            dependence(self._pasts, self._inputs, self._point) if self._latents else None
        )
        self._past_at = over_batch([*self._graph.parameters, *self._inputs], self._pasts)
        extended = {v: np.concatenate([new.fitted[v], a, a]) for v, a in new.new.items()}
        self._arguments = [self._arguments_of(one, extended) for one in self._processes]
        stand_ins = {v: pt.tensor(dtype="float64", shape=(None,) * v.ndim) for v in fitted}
        self._at_new_rows = over_batch(
            [*self._graph.parameters, self._noise, *stand_ins.values()],
            self._with(outputs, constants(new.new) | stand_ins),
        )
        self.shapes = [(*values[v].shape[:-1], len(self.frame)) for v in variables]
        self._sizes = [len(self._used) if self._latents else 0, *map(math.prod, self.shapes)]
        self.n_deviates, self.width = sum(self._sizes), length + len(self.frame)
        has_matrix = any(isinstance(one, GaussianProcess) for one in self._processes)
        self.cost = (length + 2 * len(self.frame)) ** 2 if has_matrix else self.width

    @property
    def _data(self) -> dict[Variable, Variable]:
        pairs = zip(self._source.observed, self._graph.observed, strict=True)
        return {rv: pt.constant(one.data) for rv, one in pairs}

    def _read_covariates(
        self, new_data: Any, outputs: Sequence[Variable], length: int, steps: int | None
    ) -> pymc_data.Covariates:
        graphs = [*outputs, *(graph for one in self._processes for graph in one.arguments)]
        found = pymc_data.of_pymc(
            self._fit, {} if new_data is None and steps else new_data, "known", graphs, length
        )
        self.frame = found.frame if found.new else pd.DataFrame(index=range(steps or 0))
        if steps not in (None, len(self.frame)):
            raise DataError(
                f"`new_data` has {len(self.frame)} rows. Give one for each of {steps} steps."
            )
        if not len(self.frame):
            raise ModelError(
                "The model has no `pm.Data` for `new_data` to take the place of. Give the process "
                'its inputs as `pm.Data("x", ...)`.'
            )
        return found

    def _arguments_of(self, process: Process, extended: Mapping[Variable, Array]) -> Interpreter:
        graphs = self._with(process.arguments, {})
        if any(sources_of(graph, self._graph.latent_inputs) for graph in graphs):
            raise ModelError(
                "A series or a Gaussian process cannot be continued if its own parameters are "
                "latent. Estimate them with `parameters=`, or add the latent terms to the process."
            )
        if isinstance(process, GaussianProcess):
            fitted = evaluate(graphs, self._point)
            try:
                graphs = self._with(process.arguments, constants(extended))
                is_kept = process.extends(fitted, evaluate(graphs, self._point), len(self.frame))
            except (AssertionError, IndexError, ValueError):
                is_kept = False
            if not is_kept:
                raise ModelError(_NOT_BY_INPUT)
        return Interpreter(self._graph.parameters, graphs)

    def _past(self, x: Array, z: Array) -> list[Array]:
        """The fitted values that matter. They are linear in normal latent variables."""
        values = self._fit.likelihood.parameters.values(x[None])
        moves, modes = np.zeros((1, sum(v.example.size for v in self._latents))), np.zeros((1, 0))
        if self._latents:
            modes = np.hstack([mode.reshape(1, -1) for mode in self._modes(values)])
        if z.any():
            moves = np.zeros((1 + z.shape[1], modes.shape[1]))
            moves[1:, self._used] = self._factor_at(x).T
        given = [np.repeat(values[name], len(moves), axis=0) for name in self._graph.start]
        found = self._past_at(*given, *self._split(modes + moves))
        return [a[:1] + np.tensordot(z[:, : len(a) - 1], a[1:] - a[:1], 1) for a in found]

    def _factor_at(self, x: Array) -> Array:
        """With JAX, each point's own factor would take as long as a fit."""
        if not isinstance(self._fit.likelihood.objective, LinearObjective):
            return self._conditional_factor
        there = replace(self._fit, solution=self._fit.solution._replace(finite_x=x[None]))
        return there.conditional_factor(self._entries)

    def _arrays(self, x: Array, z: Array) -> list[Array]:
        """The values of the outputs at one point, over (draw, ...)."""
        parts = np.split(z, np.cumsum(self._sizes), axis=1)
        values = self._fit.likelihood.parameters.values(x)
        given, unknowns = [values[k] for k in self._graph.start], self._past(x, parts[0])
        noise: Array | float = 0.0
        for i, process in enumerate(self._processes):
            innovations = parts[1 + i].reshape(len(z), *self.shapes[i])
            unknowns[i], noise = process.ahead(self._arguments[i](*given), unknowns[i], innovations)
        shared = [*given, np.fmax(np.array(noise, ndmin=self._noise.ndim), tol.TINY)]
        found = self._at_new_rows(
            *(np.broadcast_to(a, (len(z), *np.shape(a))) for a in shared), *unknowns
        )
        return [np.broadcast_to(a, (len(z), *a.shape[1:])) for a in found]

    def distribution(self, x: Array, z: Array) -> Any:
        """That of the observations at one point, given each draw."""
        return self._by_name(self._arrays(x, z))["distribution"]

    def observations(self, x: Array, z: Array) -> Array:
        """Draws by inversion, for which `z` has one more deviate at its end."""
        distribution = self.distribution(x, z[:, :-1])
        levels = special.ndtr(z[:, -1]).reshape(-1, *[1] * len(self.shapes[0]))
        return distribution.quantile(levels)

    def evaluator(self, names: Collection[str]) -> Evaluator:
        def evaluate(values: Mapping[str, Array], is_single: bool) -> dict[str, Any]:
            parameters, count = self._fit.likelihood.parameters, max(map(len, values.values()))
            points = parameters.space.confine(parameters.coordinates(values, (count,)))
            each = [self._arrays(x, np.zeros((1, self.n_deviates))) for x in points]
            arrays = [np.concatenate(some) for some in zip(*each, strict=True)]
            return self._chosen(names, self._by_name(arrays, is_single=is_single))

        return evaluate

    def apply(
        self,
        function: Callable[[dict[str, Any]], Array],
        names: Collection[str],
        values: Mapping[str, Array],
        is_single: bool,
    ) -> Array:
        return function(self.evaluator(names)(values, is_single))

    def latent_factor(
        self, names: Collection[str], function: Callable[[dict[str, Any]], Array]
    ) -> Array | None:
        moves = tol.STEP * np.eye(self.n_deviates)
        arrays = self._arrays(self._fit.typical_x, np.vstack([moves, -moves]))
        found = [
            function(self._chosen(names, self._by_name([a[[i]] for a in arrays], is_single=True)))
            for i in range(2 * len(moves))
        ]
        ahead, behind = np.reshape(found, (2, len(moves), -1))
        return (ahead - behind).T / (2 * tol.STEP)


def _uses(outputs: Sequence[Variable], variable: Variable, others: Sequence[Variable]) -> bool:
    """Other than by way of the `others`."""
    return any(variable in sources_of(graph, [variable, *others]) for graph in outputs)
