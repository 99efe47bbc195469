"""New rows for a PyMC or Bambi model: its own graphs, with other covariates in them."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import cloudpickle
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor

from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.graphs import (
    Interpreter,
    distribution_name,
    evaluate,
    over_batch,
    snapshot,
    sources_of,
)
from likelihoodlab.likelihood.integrating.hessian import greedy_colours
from likelihoodlab.likelihood.proving.dependence import dependence
from likelihoodlab.models.adapters.described import arguments_of, described
from likelihoodlab.predictions import pymc_data
from likelihoodlab.predictions.group_average import GroupAverage, marginal_normal
from likelihoodlab.predictions.grouped_rows import GroupedRows
from likelihoodlab.predictions.row_independence import require_rows_apart
from likelihoodlab.streams import stream


class PyMCRows(GroupedRows):
    def __init__(
        self, fit: Fit, new_data: Any, groups: str | None, wanted: Collection[str]
    ) -> None:
        self._fit, self._graph, origin = fit, fit.likelihood.graph, fit.quantities.origin
        self._source = origin.source
        self._choose_outputs(wanted)
        outputs = [graph for some in self._outputs.values() for graph in some]
        if origin.bambi is None:
            covariates = pymc_data.of_pymc(fit, new_data, groups, outputs)
        else:
            covariates = pymc_data.of_bambi(fit, new_data, groups)
        self.frame, self.group_columns = covariates.frame, covariates.group_columns
        self.names += [str(name) for name in self.frame.columns if name not in self.names]
        if new_data is not None:
            length = fit.likelihood.rows.data_rows.groups[0].length
            require_rows_apart(
                partial(self._with, outputs), covariates.fitted, self._generic_point, length
            )
        self._graphs = self._with(outputs, constants(covariates.new))
        self._latents = [one for one in self._graph.latents if self._uses(one.input)]
        if self._latents:
            self.groups = groups or ("known" if covariates.has_groups else "typical")
        self._check(outputs, covariates)
        self._average = self._group_average() if self.groups == "average" else None
        self._prepare(self._average.size if self._average else 0)
        self.is_censored = "distribution" in wanted and bool(self._graph.observed[0].censoring)
        if self.is_censored:
            self.description = ", ".join(filter(None, ["before any censoring", self.description]))

    def _choose_outputs(self, wanted: Collection[str]) -> None:
        source, bambi = self._source, self._fit.quantities.origin.bambi
        self.names = [*self._graph.start, *(v.name for v in source.deterministics), *source.data]
        self._outputs = {k: [source.variables[k]] for k in wanted if k in self.names}
        self._outputs |= pymc_data.level_probabilities(bambi, source.observed, wanted)
        self.names += self._outputs
        if "distribution" in wanted:
            if len(source.observed) != 1:
                raise ModelError(
                    "`distribution` needs a model with one observed variable. Name a deterministic "
                    'in its place, as in `predict(fit, rows, mean="mu")`.'
                )
            self._observed, present = source.observed[0], self._graph.observed[0].present
            self._outputs["distribution"] = [
                _at_every_row(one, present) for one in arguments_of(self._observed)
            ]

    def __getstate__(self) -> Any:
        # A model's graphs need cloudpickle.
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    @property
    def _inputs(self) -> list[Variable]:
        return [one.input for one in self._latents]

    def _uses(self, variable: Variable) -> bool:
        return any(sources_of(graph, [variable]) for graph in self._graphs)

    def _with(self, outputs: list[Variable], arrays: Mapping[Variable, Variable]) -> list[Variable]:
        """The graphs as they were at the time of the fit, but for these arrays."""
        variables, graph = self._source.variables, self._graph
        known = {variables[k]: v for k, v in zip(graph.start, graph.parameters, strict=True)}
        known |= {variables[one.name]: one.value for one in graph.latents}
        return snapshot(outputs, self._source.leaves | known | dict(arrays))

    @cached_property
    def _run(self) -> Interpreter:
        return over_batch([*self._graph.parameters, *self._inputs], self._graphs)

    @cached_property
    def _point(self) -> dict[Variable, Array]:
        values = self._fit.likelihood.parameters.values(self._fit.typical_x).values()
        return self._graph.example | dict(zip(self._graph.parameters, values, strict=True))

    @cached_property
    def _generic_point(self) -> dict[Variable, Array]:
        """With effects that differ from zero and from each other, so that none can hide."""
        rng = stream("generic point")
        effects = (one.input for one in self._graph.latents if not one.is_discrete)
        return self._point | {v: rng.normal(size=v.type.shape) for v in effects}

    def _check(self, outputs: list[Variable], covariates: pymc_data.Covariates) -> None:
        """Refuse rows whose groups are unknown, or are missing where the model needs them."""
        fitted = covariates.fitted
        try:
            first = evaluate(self._graphs, self._point)
        except IndexError as error:
            raise DataError(f"`new_data` has a level that the model lacks: {error}.") from None
        for index in covariates.filled:
            other = covariates.new | {
                index: 0 * covariates.new[index] + np.setdiff1d(fitted[index], fitted[index][:1])[0]
            }
            second = evaluate(self._with(outputs, constants(other)), self._point)
            if not all(map(np.allclose, first, second)):
                raise DataError(f"`new_data` needs {index.name!r}, as the groups' means differ.")
        if self.groups:
            self._require_normal_effects(self._generic_point)

    def _require_normal_effects(self, point: dict[Variable, Array]) -> None:
        for one in self._latents:
            if one.is_discrete:
                raise ModelError(f"`predict` cannot go through the discrete latent {one.name!r}.")
            [density] = evaluate([one.density], point)
            is_normal = np.isclose(density.sum(), stats.norm.logpdf(point[one.input]).sum())
            if self.groups != "known" and not is_normal:
                raise ModelError(
                    f'`groups="{self.groups}"` needs independent normal effects, unlike '
                    f'{one.name!r}. Give each row\'s group, with `groups="known"`.'
                )

    @cached_property
    def _touched(self) -> Any:
        """Over (row, latent entry)."""
        by_row = [
            g + pt.zeros(len(self.frame)) if g.ndim < 2 else g.reshape((len(self.frame), -1)).sum(1)
            for g in self._graphs
            if sources_of(g, self._inputs)
        ]
        return dependence([sum(by_row)], self._inputs, self._point)

    @cached_property
    def _used(self) -> Array:
        return np.unique(self._touched.indices)

    def _group_average(self) -> GroupAverage | None:
        """None if a closed form has taken the effects out of the graphs."""
        colour = greedy_colours((self._touched.T @ self._touched).tocsr())
        colours = {
            v: some[0] for v, some in zip(self._inputs, self._split(colour[None]), strict=True)
        }
        is_normal = "distribution" in self._outputs and (
            distribution_name(self._source.observed[0]) == "normal"
        )
        if is_normal and (normal := marginal_normal(self._graphs[-2], self._graphs[-1], colours)):
            self._graphs[-2:] = normal
        if not any(map(self._uses, self._inputs)):
            return None
        return GroupAverage(self._graphs, self._graph.parameters, colours)

    def _by_name(
        self, arrays: Sequence[Array], *, is_single: bool = False, n_trailing: int = 0
    ) -> dict[str, Any]:
        """The outputs from the graphs' values, which run over (point, ..., any axis of nodes)."""
        count, values = max(map(len, arrays), default=1), iter(arrays)
        found: dict[str, Any] = {}
        rows = np.zeros((len(self.frame), *[1] * n_trailing), np.int8)
        for name, graphs in self._outputs.items():
            own = [np.broadcast_to(a, (count, *a.shape[1:])) for a in islice(values, len(graphs))]
            if is_single:
                own = [a[0] for a in own]
            else:
                own = [a[:, None] if a.ndim == 1 + n_trailing else a for a in own]
            if name == "distribution":
                found[name] = described(self._observed, (a + rows for a in own))
            else:
                found[name] = own[0]
        return found

    def _given_effects(
        self, values: Mapping[str, Array], effects: list[Array], is_single: bool
    ) -> dict[str, Any]:
        inputs = [*(values[name] for name in self._graph.start), *effects]
        arrays = [np.broadcast_to(a, (len(inputs[0]), *a.shape[1:])) for a in self._run(*inputs)]
        return self._by_name(arrays, is_single=is_single)

    def _at_nodes(
        self, values: Mapping[str, Array], nodes: Array, is_single: bool
    ) -> dict[str, Any]:
        assert self._average is not None
        arrays = self._average([values[name] for name in self._graph.start], nodes)
        return self._by_name(arrays, is_single=is_single, n_trailing=1)

    @cached_property
    def _varying(self) -> set[str]:
        """The names whose values differ between groups, apart from "distribution"."""
        latent = [self._source.variables[one.name] for one in self._latents]
        own = {k: graphs[0] for k, graphs in self._outputs.items() if k != "distribution"}
        return {name for name, graph in own.items() if set(latent) & set(ancestors([graph]))}


def _at_every_row(argument: Variable, present: Array | None) -> Variable:
    """Where values are missing, PyMC picks the rows that are `present` from each argument."""
    node = argument.owner
    if present is None or node is None or not isinstance(node.op, AdvancedSubtensor):
        return argument
    whole, mask = node.inputs[:2]
    return whole if np.array_equal(getattr(mask, "data", ()), present) else argument


def constants(arrays: Mapping[Variable, Array]) -> dict[Variable, Variable]:
    """Data from `pymc.dims` have a type of their own, which carries their dims."""
    return {
        v: pt.constant(a) if isinstance(v.type, pt.TensorType) else v.type.make_constant(a)
        for v, a in arrays.items()
    }
