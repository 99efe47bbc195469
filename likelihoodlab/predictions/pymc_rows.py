"""New rows for a PyMC or Bambi model: its own graphs, with other covariates in them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import cloudpickle
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.dependence import dependence
from likelihoodlab.likelihood.graphs import (
    Interpreter,
    distribution_name,
    evaluate,
    over_batch,
    snapshot,
    sources_of,
)
from likelihoodlab.likelihood.integrating.hessian import greedy_colours
from likelihoodlab.models.described import Integrated, arguments_of, described
from likelihoodlab.models.family import Family
from likelihoodlab.predictions import pymc_data
from likelihoodlab.predictions.group_average import GroupAverage, marginal_normal
from likelihoodlab.predictions.row_independence import require_rows_apart
from likelihoodlab.predictions.rows import Evaluator, NewRows
from likelihoodlab.streams import stream

GROUPS = {
    "known": "for each row's own group, with the uncertainty of that group's effect",
    "typical": "for a typical group, whose effects are zero",
    "average": "averaged over the population of groups",
}


class PyMCRows(NewRows):
    def __init__(
        self, fit: Fit, new_data: Any, groups: str | None, wanted: Collection[str]
    ) -> None:
        self._fit, self._graph, origin = fit, fit.likelihood.graph, fit.quantities.origin
        source = self._source = origin.source
        self.names = [*self._graph.start, *(v.name for v in source.deterministics), *source.data]
        self._outputs = {k: [source.variables[k]] for k in wanted if k in self.names}
        if origin.bambi is not None:
            self._outputs |= pymc_data.level_probabilities(origin.bambi, source.observed, wanted)
        if "distribution" in wanted:
            if len(source.observed) != 1:
                raise ModelError(
                    "`distribution` needs a model with one observed variable. Name a deterministic "
                    'in its place, as in `predict(fit, rows, mean="mu")`.'
                )
            self._outputs["distribution"] = arguments_of(source.observed[0])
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
        self._graphs = self._with(outputs, _constants(covariates.new))
        self._latents = [one for one in self._graph.latents if self._uses(one.input)]
        if self._latents:
            self.groups = groups or ("known" if covariates.has_groups else "typical")
        self.description = GROUPS.get(self.groups, "")
        self._check(outputs, covariates)
        self._average = self._group_average() if self.groups == "average" else None
        self.width = len(self.frame) + sum(one.example.size for one in self._latents)
        if self._average is not None:
            self._average.refine(self._averages_at_the_estimate)
            self.width *= len(self._average.weights)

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
        known = self._source.leaves | dict(arrays)
        known |= {variables[k]: v for k, v in zip(graph.start, graph.parameters, strict=True)}
        return snapshot(outputs, known | {variables[one.name]: one.value for one in graph.latents})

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
            second = evaluate(self._with(outputs, _constants(other)), self._point)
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

    def _split(self, entries: Array) -> list[Array]:
        ends = np.cumsum([one.example.size for one in self._latents])
        parts = zip(np.split(entries, ends, axis=1), self._latents, strict=False)
        return [part.reshape(-1, *one.example.shape) for part, one in parts]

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

    def _averages_at_the_estimate(self) -> Array:
        """Those that a rule must get right: of each value, and of the CDF at a few places."""
        assert self._average is not None
        given = [self._point[v][None] for v in self._graph.parameters]
        found = self._by_name(self._average(given), n_trailing=1)
        if (each := found.pop("distribution", None)) is not None:
            some = self._by_name(self._average(given, self._average.off_the_grid), n_trailing=1)
            medians = np.moveaxis(some["distribution"].quantile(0.5), -1, 0)
            found["distribution"] = each.cdf(medians[..., None])
        return np.concatenate([np.ravel(v @ self._average.weights) for v in found.values()])

    def _modes(self, values: Mapping[str, Array], count: int) -> list[Array]:
        likelihood = self._fit.likelihood
        x = likelihood.parameters.space.confine(likelihood.parameters.coordinates(values, (count,)))
        modes = likelihood.objective.given_latent(x, likelihood.data)
        return [
            mode
            for mode, one in zip(modes, self._graph.latents, strict=True)
            if one in self._latents
        ]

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
                found[name] = described(self._source.observed[0], (a + rows for a in own))
            else:
                found[name] = own[0]
        return found

    def _chosen(self, names: Collection[str], found: Mapping[str, Any]) -> dict[str, Any]:
        return {k: found[k] if k in found else self.frame[k].to_numpy() for k in names}

    def _named(
        self, names: Collection[str], inputs: list[Array], is_single: bool
    ) -> dict[str, Any]:
        """The values at one set of inputs for each point."""
        arrays = [np.broadcast_to(a, (len(inputs[0]), *a.shape[1:])) for a in self._run(*inputs)]
        return self._chosen(names, self._by_name(arrays, is_single=is_single))

    def _at_nodes(self, values: Mapping[str, Array], is_single: bool) -> dict[str, Any]:
        assert self._average is not None
        arrays = self._average([values[name] for name in self._graph.start])
        return self._by_name(arrays, is_single=is_single, n_trailing=1)

    def evaluator(self, names: Collection[str]) -> Evaluator:
        def evaluate(values: Mapping[str, Array], is_single: bool) -> dict[str, Any]:
            if self._average is not None:
                found, weights = self._at_nodes(values, is_single), self._average.weights
                whole = {
                    k: Integrated(v, weights) if k == "distribution" else v @ weights
                    for k, v in found.items()
                }
                return self._chosen(names, whole)
            given = [values[name] for name in self._graph.start]
            count = len(given[0])
            zeros = [np.zeros((count, *one.example.shape)) for one in self._latents]
            effects = self._modes(values, count) if self.groups == "known" else zeros
            return self._named(names, given + effects, is_single)

        return evaluate

    def apply(
        self,
        function: Callable[[dict[str, Any]], Array],
        names: Collection[str],
        values: Mapping[str, Array],
        is_single: bool,
    ) -> Array:
        if self._average is None or not self._varying.intersection(names):
            return super().apply(function, names, values, is_single)
        if "distribution" in names:
            raise ModelError(
                'With `groups="average"`, a function cannot take both `distribution`, which is the '
                f"population's, and {min(self._varying.intersection(names))!r}, which is a "
                "group's. Predict them apart."
            )
        found = {k: v for k, v in self._at_nodes(values, is_single).items() if k in names}
        terms = (
            weight * function(self._chosen(names, {k: v[..., node] for k, v in found.items()}))
            for node, weight in enumerate(self._average.weights)
        )
        return np.asarray(sum(terms))

    def with_own_effects(self, x: Array, rng: np.random.Generator) -> Family:
        values, used = self._fit.likelihood.parameters.values(x), np.unique(self._touched.indices)
        effects = np.hstack([mode.reshape(len(x), -1) for mode in self._modes(values, len(x))])
        half = rng.normal(size=((len(x) + 1) // 2, len(used))) @ self._conditional_factor.T
        effects[:, used] += np.concatenate([half, -half])[: len(x)]
        found = self._named(["distribution"], [*values.values(), *self._split(effects)], False)
        by_draw = found["distribution"].mapped(lambda a: np.moveaxis(a, 0, -1))
        return Integrated(by_draw, np.full(len(x), 1 / len(x)))

    @cached_property
    def _varying(self) -> set[str]:
        """The names whose values differ between groups, apart from "distribution"."""
        latent = [self._source.variables[one.name] for one in self._latents]
        own = {k: graphs[0] for k, graphs in self._outputs.items() if k != "distribution"}
        return {name for name, graph in own.items() if set(latent) & set(ancestors([graph]))}

    def latent_factor(
        self, names: Collection[str], function: Callable[[dict[str, Any]], Array]
    ) -> Array | None:
        if self.groups != "known":
            return None
        values = self._fit.likelihood.parameters.values(self._fit.typical_x[None])
        given, modes = list(values.values()), self._modes(values, 1)
        centre, used = (
            np.hstack([mode.reshape(1, -1) for mode in modes]),
            np.unique(self._touched.indices),
        )
        moves = np.zeros((len(used), centre.size))
        moves[:, used] = tol.STEP * self._conditional_factor.T
        ahead, behind = (
            np.array(
                [
                    function(self._named(names, given + self._split(one[None]), True)).ravel()
                    for one in points
                ]
            )
            for points in (centre + moves, centre - moves)
        )
        return (ahead - behind).T / (2 * tol.STEP)

    @cached_property
    def _conditional_factor(self) -> Array:
        continuous = [one for one in self._graph.latents if not one.is_discrete]
        is_used = np.repeat(
            [one in self._latents for one in continuous], [one.example.size for one in continuous]
        )
        return self._fit.conditional_factor(
            np.flatnonzero(is_used)[np.unique(self._touched.indices)]
        )


def _constants(arrays: Mapping[Variable, Array]) -> dict[Variable, Variable]:
    """Data from `pymc.dims` have a type of their own, which carries their dims."""
    return {
        v: pt.constant(a) if isinstance(v.type, pt.TensorType) else v.type.make_constant(a)
        for v, a in arrays.items()
    }
