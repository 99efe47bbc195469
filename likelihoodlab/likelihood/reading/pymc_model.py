"""Read a `pm.Model` into graphs of our own, by the rules in docs/pymc-models.md."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import conditional_logp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from likelihoodlab.arguments import check_choice, check_names
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.likelihood.graphs import (
    evaluate,
    is_flat,
    note_shapes,
    rebuild,
    rewriting,
    scalar_op,
    sharing_copies,
    snapshot,
    sources_of,
)
from likelihoodlab.likelihood.predicting.censoring import (
    bounds_set_by_outcomes,
    with_bound_replaced,
)
from likelihoodlab.likelihood.proving.violations import as_constraint, is_constraint, violations
from likelihoodlab.likelihood.reading.component_checks import with_checks_of_components
from likelihoodlab.likelihood.reading.conjugates import dirichlet_multinomial
from likelihoodlab.likelihood.reading.corrections import corrected_densities, normalised
from likelihoodlab.likelihood.reading.distances import with_exact_distances
from likelihoodlab.likelihood.reading.latent import Classifier, is_process
from likelihoodlab.likelihood.reading.model_graph import (
    Covariate,
    Latent,
    ModelGraph,
    ObservedVariable,
)
from likelihoodlab.likelihood.reading.observed_variables import (
    is_mixture,
    missing_value_masks,
    read_observed,
    refuse_unreadable,
)
from likelihoodlab.likelihood.reading.priors import read_prior, spreads_of, without_ends_if_angle
from likelihoodlab.likelihood.reading.series_starts import draws_of
from likelihoodlab.likelihood.reading.standardising import (
    read_latent,
    with_checks_by_entry,
)
from likelihoodlab.likelihood.reading.summands import by_entry, without_sums
from likelihoodlab.likelihood.rows import Term


@sharing_copies()
def read_model(
    model: pm.Model,
    potentials: Mapping[str, str] | None,
    variable_data: Sequence[str] = (),
    *,
    latent: Collection[str] = (),
    parameters: Collection[str] | None = None,
) -> ModelGraph:
    """`variable_data` names the `pm.Data` that may differ within a batch of data sets.

    `latent` and `parameters` name the variables that the user has classified. With no list of
    parameters at all, every free variable is one.
    """
    if not model.observed_RVs and not model.potentials:
        raise ModelError("The model has no likelihood. Give a variable `observed=` data.")
    refuse_unreadable(model)
    reader = _Reader(model, variable_data)
    reader.read_terms(potentials)
    if parameters is not None:
        reader.read_latent(potentials or {}, latent, parameters)
    reader.read_parameters()
    reader.read_observed()
    return reader.graph()


class _Reader:
    """Each step adds to what the steps before it found."""

    def __init__(self, model: pm.Model, variable_data: Sequence[str]) -> None:
        self.model, self.masks = model, missing_value_masks(model)
        data = evaluate(snapshot([model.rvs_to_values[rv] for rv in model.observed_RVs], {}), {})
        variables = [*model.free_RVs, *model.observed_RVs, *(model[name] for name in variable_data)]
        values = [*_initial_values(model), *data, *(model[k].get_value() for k in variable_data)]
        # Each variable has a stand-in in our graphs, and each stand-in a value at `point`.
        self.inputs = {v: _stand_in(v, value) for v, value in zip(variables, values, strict=True)}
        pairs = zip(self.inputs.values(), values, strict=True)
        self.point = {stand_in: np.array(value, stand_in.dtype) for stand_in, value in pairs}
        self.shared = {model[name]: self.inputs[model[name]] for name in variable_data}
        self.covariates = [Covariate(one, self.point[one]) for one in self.shared.values()]
        self.density_of = _log_densities(model, self.inputs)
        self.closed_forms: list[str] = []

    def _uses(self, graphs: Iterable[Variable], rv: Variable) -> bool:
        return any(sources_of(graph, [self.inputs[rv]]) for graph in graphs)

    def _is_empty(self, graph: Variable) -> bool:
        if None not in graph.type.shape or _is_random(graph):
            return 0 in graph.type.shape
        return not np.size(evaluate([graph], self.point)[0])

    def read_terms(self, potentials: Mapping[str, str] | None) -> None:
        """The log densities that make up the likelihood, by name, and the constraints."""
        model, masks = self.model, self.masks
        others, self.constraints = _sort_potentials(model, potentials, self.inputs)
        # A potential with no entries, as when no row is censored, adds nothing.
        others = {k: graph for k, graph in others.items() if not self._is_empty(graph)}
        if not (others or model.observed_RVs):
            raise DataError("The model's potentials have no rows. Check the data that they use.")
        terms = {
            _user_name(rv, masks): normalised(self.density_of[rv], rv, self.inputs, self.point)
            for rv in model.observed_RVs
        } | others
        terms = {name: with_checks_of_components(density) for name, density in terms.items()}
        for name, density in terms.items():
            if _is_random(density):
                raise ModelError(
                    f"The density of {name!r} holds a random draw, from a `.dist()` that is used "
                    "as a number or from another model's variable. Declare it in this model, with "
                    "a name."
                )
        # A missing value is latent if anything but its own entry of its own density uses it.
        # Otherwise it only pads that density, and any number will do there.
        padding, self.imputed = {}, []
        for name in masks:
            missing = model[f"{name}_unobserved"]
            users = [
                graph for term, graph in terms.items() if term != name or missing.owner.op.ndim_supp
            ]
            users += [self.density_of[rv] for rv in model.free_RVs if rv is not missing]
            if self._uses(users, missing):
                self.imputed.append(missing)
            else:
                padding[self.inputs[missing]] = pt.constant(self.point[self.inputs[missing]])
        if padding:
            terms = dict(zip(terms, snapshot(list(terms.values()), padding), strict=True))
        self.terms, self.latents, self.processes = terms, list[Latent](), set[Variable]()
        free = [rv for rv in model.free_RVs if self.inputs[rv] not in padding]
        reached = {rv: set(ancestors([self.density_of[rv]])) for rv in free}
        self.parents = {
            rv: [p for p in free if p is not rv and self.inputs[p] in reached[rv]] for rv in free
        }

    def read_latent(
        self, roles: Mapping[str, str], latent: Collection[str], parameters: Collection[str]
    ) -> None:
        """Find the latent variables, and write every graph in terms of their standard forms."""
        model, terms = self.model, list(self.terms.values())
        fixed = {model[name] for name in parameters}
        given = {*(model[name] for name in latent), *self.imputed} - fixed
        written = [*model.basic_RVs, *model.potentials]
        self.processes = {rv for rv in self.parents if is_process(rv, written)}
        classifier = Classifier(
            self.inputs, self.point, self.density_of, self.parents, self.processes
        )
        found = classifier.find_latent(terms, given, fixed)
        self._refuse_latent_in_potentials(roles, found, fixed)
        if unused := sorted(set(latent) - {rv.name for rv in found}):
            raise ModelError(f"`latent` names {unused}, which the likelihood does not use.")
        found = [rv for rv in found if not self._in_closed_form(rv)]
        values: dict[Variable, Variable] = {}
        terms = list(self.terms.values())
        for rv in found:
            one = read_latent(model, rv, self.inputs, self.density_of[rv], self.point)
            value, density = snapshot([one.value, one.density], values)
            values[self.inputs[rv]], self.point[one.input] = value, one.example
            if rv.owner.op.ndim_supp:
                density = without_sums(density, one.input, self.point)
            self.latents.append(
                replace(
                    one, value=value, density=density, is_of_components=self._is_of_components(rv)
                )
            )
        if found:
            self.inputs |= {rv: values[self.inputs[rv]] for rv in found}
            self.parents = {rv: some for rv, some in self.parents.items() if rv not in found}
            sources, terms = [one.input for one in self.latents], snapshot(terms, values)
            # A series or a vector is one row, but a sum that the user wrote hides many.
            whole = {
                _user_name(rv, self.masks) for rv in model.observed_RVs if rv.owner.op.ndim_supp
            }
            graphs = [
                graph if name in whole else by_entry(graph, sources, self.point)
                for name, graph in zip(self.terms, terms, strict=True)
            ] + [one.density for one in self.latents]
            graphs = with_checks_by_entry(graphs, sources, self.point)
            self.terms = dict(zip(self.terms, graphs, strict=False))
            pairs = zip(self.latents, graphs[len(terms) :], strict=True)
            self.latents = [replace(one, density=density) for one, density in pairs]

    def _is_of_components(self, rv: Variable) -> bool:
        shape = self.point[self.inputs[rv]].shape
        for observed in filter(is_mixture, self.model.observed_RVs):
            weights, *parts = observed.owner.inputs[1:]
            if len(parts) == 1 and rv in sources_of(parts[0], self.model.free_RVs):
                [count] = evaluate(snapshot([weights.shape[-1]], self.inputs), self.point)
                if shape == (count,):
                    return True
        return False

    def _in_closed_form(self, rv: Variable) -> bool:
        """Integrate a latent variable out of the one term that uses it, if that has a formula."""
        users = [name for name, term in self.terms.items() if self._uses([term], rv)]
        is_parent = any(rv in parents for parents in self.parents.values())
        if len(users) != 1 or is_parent or self.model[users[0]] not in self.model.observed_RVs:
            return False
        density = dirichlet_multinomial(rv, self.model[users[0]], self.inputs, self.point)
        if density is None:
            return False
        self.terms[users[0]] = density
        self.closed_forms.append(rv.name)
        del self.parents[rv]
        return True

    def _refuse_latent_in_potentials(
        self, roles: Mapping[str, str], latent: list[Variable], fixed: set[Variable]
    ) -> None:
        """A density that is written as a potential cannot be standardised or simulated."""
        terms, free = list(self.terms.values()), list(self.parents)
        culprits = [rv for rv in latent if self._uses(self.constraints, rv)]
        culprits += [rv for rv in latent if is_flat(rv)]
        for name in (name for name, role in roles.items() if role == "prior"):
            members = sources_of(self.model[name], free)
            hidden = [rv for rv in members if not self._uses(terms, rv)]
            for rv in set(members) - set(hidden):
                self.parents[rv] += hidden
                is_vector = self.point[self.inputs[rv]].size > 1 and rv not in fixed
                culprits += [rv] * bool(rv in latent or (hidden and is_vector))
        for name in self.terms.keys() & {potential.name for potential in self.model.potentials}:
            # A potential with no data in it, but a parameter of its own, is a hierarchy too.
            own, rest = self.terms[name], [graph for k, graph in self.terms.items() if k != name]
            members = [rv for rv in free if self._uses([own], rv)]
            shared = [rv for rv in members if self._uses(rest, rv)]
            has_data = any(np.size(getattr(leaf, "data", 0)) > 1 for leaf in graph_inputs([own]))
            if len(shared) < len(members) and not has_data:
                culprits += [rv for rv in shared if self.inputs[rv].ndim and rv not in fixed]
        for rv in culprits:
            raise ModelError(
                f"{rv.name!r} looks like a latent variable, but its distribution is flat or is set "
                "by a potential, so it cannot be integrated out. Give it a distribution of its "
                f'own, or estimate its entries with `parameters=["{rv.name}"]`.'
            )

    def read_parameters(self) -> None:
        """A block for each free variable, but those that only shape a prior or only predict."""
        free = list(self.parents)
        densities = [*self.terms.values(), *(one.density for one in self.latents)]
        linked = {one for rv in free if self.parents[rv] for one in (rv, *self.parents[rv])}
        blocks = {}
        # Children come first, because the support of a child's prior can bring in its parent.
        for rv in reversed(free):
            if rv not in linked or self._uses(densities + self.constraints, rv):
                block, limits = read_prior(
                    self.model, rv, self.inputs, self.density_of[rv], self.point
                )
                self.constraints += limits
                graphs = densities + self.constraints
                blocks[rv] = without_ends_if_angle(block, self.inputs[rv], graphs, self.point)
        if not blocks:
            raise ModelError("The model has no free parameter to estimate.")
        self.blocks = dict(reversed(blocks.items()))

    def read_observed(self) -> None:
        """The observed variables. Censoring bounds that follow the outcomes become data."""
        rvs, given = self.model.observed_RVs, {rv: self.inputs[rv] for rv in self.blocks}
        self.observed: list[ObservedVariable] = []
        for rv, name, draw in zip(
            rvs, self.terms, draws_of(rvs, given | self.shared), strict=False
        ):
            data, present = self.point[self.inputs[rv]], self.masks.get(name)
            one = read_observed(rv, name, self.inputs, data, present, draw)
            # Drawing by inversion would need the latent variables, which are drawn afresh.
            one = replace(one, is_hard_to_draw=False) if self.latents else one
            for side, bound in bounds_set_by_outcomes(draw, data):
                stand_in = pt.tensor(dtype="float64", shape=bound.shape)
                graphs = [self.terms[name], one.draw, one.log_cdf, *one.censoring]
                self.terms[name], new, log_cdf, *ends = with_bound_replaced(graphs, bound, stand_in)
                one = replace(one, draw=new, log_cdf=log_cdf, censoring=ends)
                self.point[stand_in] = bound
                self.covariates.append(Covariate(stand_in, bound, (len(self.observed), side)))
            self.observed.append(one)

    def _series(self, deterministics: Mapping[str, Variable]) -> dict[str, int]:
        found: dict[str, int] = {}
        for one in (one for one in self.latents if self.model[one.name] in self.processes):
            axis = max(one.value.ndim - max(self.model[one.name].owner.op.ndim_supp, 1), 0)
            followers = (k for k, g in deterministics.items() if sources_of(g, [one.input]))
            alike = [k for k in followers if deterministics[k].ndim == one.value.ndim]
            found |= dict.fromkeys([one.name, *alike], axis)
        return found

    def graph(self) -> ModelGraph:
        model, inputs = self.model, self.inputs
        densities = with_exact_distances(list(self.terms.values()))
        dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
        note_shapes([*densities, *(one.density for one in self.latents)], self.point)
        shapes = dict(zip(self.terms, map(np.shape, evaluate(densities, self.point)), strict=True))
        latent = [one.input for one in self.latents]
        absent = [inputs[rv] for rv in model.free_RVs if rv not in self.blocks]
        absent = [one for one in absent if one in self.point and one not in latent]
        graphs = zip(model.deterministics, snapshot(model.deterministics, inputs), strict=True)
        named = {v.name: g for v, g in graphs if not (sources_of(g, absent) or _is_random(g))}
        coords = {dim: labels for dim, labels in model.coords.items() if labels is not None}
        spreads = {}
        for rv in self.blocks:
            for name, (graph, labels) in spreads_of(rv, inputs[rv]).items():
                if name not in model.named_vars:
                    spreads[name] = graph
                    dims[name] = (f"{name}_term",)
                    coords[f"{name}_term"] = labels
        of_latent = {k: g for k, g in named.items() if sources_of(g, latent)}
        return ModelGraph(
            blocks=list(self.blocks.values()),
            parameters=[inputs[rv] for rv in self.blocks],
            start={rv.name: self.point[inputs[rv]] for rv in self.blocks},
            observed=self.observed,
            covariates=self.covariates,
            terms=[_term(k, v, dims.get(k, ()), self.masks.get(k)) for k, v in shapes.items()],
            densities=densities,
            constraints=self.constraints,
            deterministics={k: g for k, g in named.items() if not sources_of(g, latent)} | spreads,
            latents=self.latents,
            latent_deterministics=of_latent,
            series=self._series(of_latent),
            dims=dims,
            coords=coords,
            also_shown=tuple(spreads),
            closed_forms=tuple(self.closed_forms),
        )


def _is_random(graph: Variable) -> bool:
    """Whether a random draw enters by its value, and not just by its shape."""
    shapes = [v for v in ancestors([graph]) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
    return any(isinstance(v.type, RandomType) for v in ancestors([graph], blockers=shapes))


def _stand_in(rv: Variable, value: Array) -> Variable:
    dtype = "float64" if rv.dtype.startswith("float") else "int64"
    return pt.TensorType(dtype, np.shape(value))(rv.name)


def _initial_values(model: pm.Model) -> list[Array]:
    graphs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=dict.fromkeys(model.free_RVs),
        initval_strategies={
            rv: None if isinstance(start, str) else start
            for rv, start in model.rvs_to_initial_values.items()
        },
    )
    return evaluate(snapshot(rebuild(graphs, _without_draw), {}), {})


def _without_draw(x: Variable) -> Variable | None:
    """`zeros_like` of a random variable would draw it, for an LKJ matrix by a slow loop."""
    if isinstance(scalar_op(x), ps.Second) and None not in x.type.shape:
        return pt.broadcast_to(x.owner.inputs[1], x.type.shape)
    return None


def _log_densities(
    model: pm.Model, inputs: Mapping[Variable, Variable]
) -> dict[Variable, Variable]:
    """The log density of every random variable on the user's scale, with no Jacobian."""
    values = {rv: rv.type(name=rv.name) for rv in inputs if rv.owner}
    with rewriting(), corrected_densities():
        exact = with_exact_distances(list(values))
        try:
            by_value = conditional_logp(dict(zip(exact, values.values(), strict=True)))
        except (NotImplementedError, RuntimeError) as error:
            raise ModelError(f"PyMC cannot derive this model's log density: {error}") from error
    stand_ins = {values.get(old, old): new for old, new in inputs.items()}
    graphs = snapshot([by_value[value] for value in values.values()], stand_ins)
    return dict(zip(values, graphs, strict=True))


def _user_name(rv: Variable, masks: Mapping[str, Array]) -> str:
    name = rv.name.removesuffix("_observed")
    return name if name in masks else rv.name


def _sort_potentials(
    model: pm.Model, roles: Mapping[str, str] | None, inputs: Mapping[Variable, Variable]
) -> tuple[dict[str, Variable], list[Variable]]:
    """The potentials that belong to the likelihood, and those that are constraints."""
    if not isinstance(roles := roles or {}, Mapping):
        raise ModelError('`potentials` must map each name to "likelihood" or "prior".')
    check_names("potentials", roles, [potential.name for potential in model.potentials])
    likelihood, constraints = {}, []
    for potential, graph in zip(model.potentials, snapshot(model.potentials, inputs), strict=True):
        name = potential.name
        role = roles.get(name, None if model.observed_RVs else "likelihood")
        if name in roles:
            check_choice(f"potentials[{name!r}]", role, ["likelihood", "prior"])
        if is_constraint(graph):
            constraints.append(graph)
        elif role == "likelihood":
            likelihood[name] = graph.astype("float64")
        elif role == "prior":
            constraints += as_constraint([b.excess for b in violations(graph, inputs.values())])
        else:
            raise ModelError(
                f"The potential {name!r} might be a prior or a part of the likelihood. Say which: "
                f'`potentials={{"{name}": "likelihood"}}` or `potentials={{"{name}": "prior"}}`.'
            )
    if not likelihood and not model.observed_RVs:
        raise ModelError("The model has no likelihood. Give a variable `observed=` data.")
    return likelihood, constraints


def _term(
    name: str, shape: tuple[int, ...], dims: tuple[str | None, ...], present: Array | None
) -> Term:
    shape = shape if present is None else present.shape
    return Term(name, shape, (*dims, *[None] * len(shape))[: len(shape)], present)
