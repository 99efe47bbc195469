"""New rows for a PyMC or Bambi model: its own graphs, with other covariates in them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import cloudpickle
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy.special import roots_hermitenorm

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.deferred import stats
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.dependence import dependence
from likelihoodlab.likelihood.graphs import evaluate, over_batch, snapshot, sources_of
from likelihoodlab.likelihood.integrating.hessian import greedy_colours
from likelihoodlab.likelihood.integrating.moments import conditional_factor
from likelihoodlab.models.described import Averaged, arguments_of, described
from likelihoodlab.predictions import pymc_data
from likelihoodlab.predictions.rows import Evaluator, NewRows
from likelihoodlab.streams import stream

GROUPS = {
    "known": "for each row's own group, with the uncertainty of that group's effect",
    "typical": "for a typical group, whose effects are zero",
    "average": "averaged over the population of groups",
}
# Gauss-Hermite nodes for each effect of a row, by their number. More effects get Sobol points.
_NODES, _LOG2_POINTS = {1: 40, 2: 16}, 9


class PyMCRows(NewRows):
    def __init__(
        self, fit: Fit, new_data: Any, groups: str | None, wanted: Collection[str]
    ) -> None:
        self._fit, self._graph, origin = fit, fit.likelihood.graph, fit.quantities.origin
        model = self._model = origin.model
        self.names = [*self._graph.start, *(one.name for one in model.deterministics), *origin.data]
        self._outputs = {k: [model[k]] for k in wanted if k in self.names}
        if "distribution" in wanted:
            if len(model.observed_RVs) != 1:
                raise ModelError(
                    "`distribution` needs a model with one observed variable. Name a deterministic "
                    'in its place, as in `predict(fit, rows, mean="mu")`.'
                )
            self._outputs["distribution"] = arguments_of(model.observed_RVs[0])
        outputs = [graph for some in self._outputs.values() for graph in some]
        if origin.bambi is None:
            covariates = pymc_data.of_pymc(fit, new_data, groups, outputs)
        else:
            covariates = pymc_data.of_bambi(fit, new_data, groups)
        self.frame, self.group_columns = covariates.frame, covariates.group_columns
        self.names += [str(name) for name in self.frame.columns if name not in self.names]
        self._graphs = self._with(outputs, covariates.new)
        self._latents = [one for one in self._graph.latents if self._uses(one.input)]
        self.groups = (
            (groups or ("known" if covariates.has_groups else "typical")) if self._latents else ""
        )
        self.description = GROUPS.get(self.groups, "")
        self._check(outputs, covariates, is_new=new_data is not None)
        self._run = over_batch([*self._graph.parameters, *self._inputs], self._graphs)
        entries = sum(one.example.size for one in self._latents)
        self.width = (len(self.frame) + entries) * (
            len(self._nodes[1]) if self.groups == "average" else 1
        )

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

    def _with(self, outputs: list[Variable], arrays: Mapping[Variable, Array]) -> list[Variable]:
        model, graph, data = self._model, self._graph, self._fit.quantities.origin.data
        arrays = {model[name]: value for name, value in data.items()} | dict(arrays)
        known = {variable: pt.constant(value) for variable, value in arrays.items()}
        known |= {model[name]: v for name, v in zip(graph.start, graph.parameters, strict=True)}
        return snapshot(outputs, known | {model[one.name]: one.value for one in graph.latents})

    @cached_property
    def _point(self) -> dict[Variable, Array]:
        values = self._fit.likelihood.parameters.values(self._fit.typical_x).values()
        return self._graph.example | dict(zip(self._graph.parameters, values, strict=True))

    def _check(
        self, outputs: list[Variable], covariates: pymc_data.Covariates, is_new: bool
    ) -> None:
        """Refuse a model in which a row's prediction uses more than that row's own covariates."""
        rng = stream("generic point")
        point = self._point | {v: rng.normal(size=v.type.shape) for v in self._inputs}
        fitted, length = covariates.fitted, self._fit.likelihood.rows.data_rows.groups[0].length
        try:
            whole = evaluate(self._with(outputs, fitted), point)
            last = evaluate(self._with(outputs, {k: v[-1:] for k, v in fitted.items()}), point)
        except (ValueError, AssertionError):
            whole, last = [np.zeros(length)], [np.zeros(0)]
        for all_rows, one in zip(whole, last, strict=True) if is_new else ():
            is_by_row = np.ndim(all_rows) and len(all_rows) == length
            if is_by_row and not (
                len(one) == 1 and np.allclose(all_rows[-1:], one, tol.SAME_VALUE, 0)
            ):
                raise ModelError(
                    "`new_data` cannot be put into this model, because a row's prediction depends "
                    "on more than its own `pm.Data`. Make every covariate a `pm.Data`, centre it "
                    "with fixed numbers, and give each row no latent variable of its own."
                )
        try:
            first = evaluate(self._graphs, self._point)
        except IndexError as error:
            raise DataError(f"`new_data` has a level that the model lacks: {error}.") from None
        for index in covariates.filled:
            other = covariates.new | {
                index: 0 * covariates.new[index] + np.setdiff1d(fitted[index], fitted[index][:1])[0]
            }
            if not all(map(np.allclose, first, evaluate(self._with(outputs, other), self._point))):
                raise DataError(f"`new_data` needs {index.name!r}, as the groups' means differ.")
        if self.groups:
            self._require_normal_effects(point)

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

    @cached_property
    def _nodes(self) -> tuple[list[Array], Array]:
        """Latent inputs over (node, ...), and weights. Effects of different rows move together."""
        colour = greedy_colours((self._touched.T @ self._touched).tocsr())
        if (size := int(colour.max()) + 1) in _NODES:
            z, weights = roots_hermitenorm(_NODES[size])
            index = np.indices([len(z)] * size).reshape(size, -1).T
            z, weights = z[index], weights[index].prod(axis=1)
        else:
            z = stats.norm.ppf(
                stats.qmc.Sobol(size, rng=stream("groups")).random_base2(_LOG2_POINTS)
            )
            z, weights = np.concatenate([z, -z]), np.ones(2 * len(z))
        return self._split(z[:, colour]), weights / weights.sum()

    def _modes(self, values: Mapping[str, Array], count: int) -> list[Array]:
        likelihood = self._fit.likelihood
        x = likelihood.parameters.space.confine(likelihood.parameters.coordinates(values, (count,)))
        modes = likelihood.objective.given_latent(x, likelihood.data)
        return [
            mode
            for mode, one in zip(modes, self._graph.latents, strict=True)
            if one in self._latents
        ]

    def _named(
        self, names: Collection[str], inputs: list[Array], is_single: bool
    ) -> dict[str, Any]:
        """The values at one set of inputs for each point."""
        count, found = len(inputs[0]), {}
        arrays = (np.broadcast_to(a, (count, *a.shape[1:])) for a in self._run(*inputs))
        for name, graphs in self._outputs.items():
            own = [
                a[:, None] if a.ndim == 1 and not is_single else a
                for a in islice(arrays, len(graphs))
            ]
            own = [a[0] if is_single else a for a in own]
            if name == "distribution":
                own = [a + np.zeros(len(self.frame), a.dtype) for a in own]
            found[name] = (
                described(self._model.observed_RVs[0], iter(own))
                if name == "distribution"
                else own[0]
            )
        return {k: found[k] if k in found else self.frame[k].to_numpy() for k in names}

    def _by_group(
        self, names: Collection[str], values: Mapping[str, Array], is_single: bool
    ) -> list[dict[str, Any]]:
        """The values for each node of the average over groups, or else for the one group."""
        given = [values[name] for name in self._graph.start]
        count = len(given[0])
        if self.groups == "known":
            return [self._named(names, given + self._modes(values, count), is_single)]
        nodes: Iterable[Any] = [[one.example for one in self._latents]]
        if self.groups == "average":
            nodes = zip(*self._nodes[0], strict=True)
        spread = ([np.broadcast_to(v, (count, *np.shape(v))) for v in node] for node in nodes)
        return [self._named(names, given + latent, is_single) for latent in spread]

    def evaluator(self, names: Collection[str]) -> Evaluator:
        def evaluate(values: Mapping[str, Array], is_single: bool) -> dict[str, Any]:
            each = self._by_group(names, values, is_single)
            if self.groups != "average" or "distribution" not in names:
                return each[0]
            parts = [one["distribution"] for one in each]
            return each[0] | {"distribution": Averaged(parts, list(self._nodes[1]))}

        return evaluate

    def apply(
        self,
        function: Callable[[dict[str, Any]], Array],
        names: Collection[str],
        values: Mapping[str, Array],
        is_single: bool,
    ) -> Array:
        if self.groups != "average" or not self._varying.intersection(names):
            return super().apply(function, names, values, is_single)
        if "distribution" in names:
            raise ModelError(
                'With `groups="average"`, a function cannot take both `distribution`, which is the '
                f"population's, and {min(self._varying.intersection(names))!r}, which is a "
                "group's. Predict them apart."
            )
        each = [function(one) for one in self._by_group(names, values, is_single)]
        return np.tensordot(self._nodes[1], each, 1)

    @cached_property
    def _varying(self) -> set[str]:
        """The names whose values differ between groups, apart from "distribution"."""
        latent = [self._model[one.name] for one in self._latents]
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
        graph, likelihood = self._graph, self._fit.likelihood
        found = likelihood.objective.given_latent(self._fit.typical_x[None], likelihood.data)
        modes = {v: mode[0] for v, mode in zip(graph.latent_inputs, found, strict=True)}
        fixed = {v: self._point[v] for v in graph.inputs}
        fixed |= {one.input: modes.pop(one.input) for one in graph.latents if one.is_discrete}
        # The effects that the rows use come first, so their positions are those of `_touched`.
        modes = {v: modes[v] for v in self._inputs} | modes
        return conditional_factor(graph.joint_terms, modes, fixed, np.unique(self._touched.indices))
