"""Read a `pm.Model` into graphs of our own, by the rules in docs/pymc-models.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.truncated import TruncatedRV
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import conditional_logp
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.type import TensorType

from likelihoodlab.arguments import check_choice, check_names
from likelihoodlab.errors import DataError, ModelError, silence
from likelihoodlab.inputs import refuse
from likelihoodlab.likelihood.censoring import bounds_set_by_outcomes, with_bound_replaced
from likelihoodlab.likelihood.corrections import corrected_densities
from likelihoodlab.likelihood.graphs import evaluate, scalar_op, snapshot, sources_of
from likelihoodlab.likelihood.parameters import Block
from likelihoodlab.likelihood.priors import read_prior, without_ends_if_angle
from likelihoodlab.likelihood.rows import Term
from likelihoodlab.likelihood.surfaces import as_constraint, breaches, is_constraint
from likelihoodlab.solvers.problem import Array

_LOCATION_AND_SCALE_LAST = ("normal", "t", "laplace", "cauchy", "logistic", "gumbel")


@dataclass(frozen=True, eq=False)
class Observed:
    name: str
    input: Variable
    data: Array
    # Which entries of the user's array were observed, if some were not.
    present: Array | None
    # Its draw, as a graph of the parameters.
    draw: Variable
    # Its log CDF at `input`, and its location and scale, where PyMC has them.
    log_cdf: Variable | None
    location_and_scale: list[Variable]
    # PyMC's name for its distribution.
    errors: str
    # The lower and upper bounds of a `pm.Censored`, and of a truncated distribution.
    censoring: list[Variable]
    truncation: list[Variable]
    # Whether PyMC draws it by rejection or from a CDF, either of which fails in a far tail.
    is_hard_to_draw: bool


@dataclass(frozen=True, eq=False)
class Covariate:
    """Data that the compiled density takes as an argument, so that it can differ between fits."""

    input: Variable
    data: Array
    # For a censoring bound: the observed variable that it belongs to, and its side, -1 or 1.
    censors: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Reading:
    """A frozen copy of what the likelihood needs from a model. Graphs take `inputs`."""

    blocks: list[Block]
    parameters: list[Variable]
    start: dict[str, Array]
    observed: list[Observed]
    covariates: list[Covariate]
    terms: list[Term]
    densities: list[Variable]
    constraints: list[Variable]
    deterministics: dict[str, Variable]
    # For each parameter, the free variables that its prior depends on.
    hyperparameters: dict[str, list[str]]
    # For each parameter, how many of its leading axes index independent entries.
    batch_ndim: dict[str, int]
    dims: dict[str, tuple[str | None, ...]]
    coords: dict[str, Any]

    @property
    def inputs(self) -> list[Variable]:
        return [
            *self.parameters,
            *(o.input for o in self.observed),
            *(c.input for c in self.covariates),
        ]

    @property
    def data(self) -> tuple[Array, ...]:
        return (*(o.data for o in self.observed), *(c.data for c in self.covariates))

    @property
    def example(self) -> dict[Variable, Array]:
        return dict(zip(self.inputs, [*self.start.values(), *self.data], strict=True))


def read_model(
    model: pm.Model, potentials: Mapping[str, str] | None, variable_data: Sequence[str] = ()
) -> Reading:
    """`variable_data` names the `pm.Data` that stay arguments. All other data are frozen."""
    if not model.observed_RVs and not model.potentials:
        raise ModelError("The model has no likelihood. Give a variable `observed=` data.")
    _refuse_unreadable(model)
    masks = _missing_value_masks(model)
    imputed = [model[f"{name}_unobserved"] for name in masks]
    values = dict(zip(model.free_RVs, _initial_values(model), strict=True))
    data = evaluate(snapshot([model.rvs_to_values[rv] for rv in model.observed_RVs], {}), {})
    values |= dict(zip(model.observed_RVs, data, strict=True))
    inputs = {rv: _stand_in(rv, value) for rv, value in values.items()}
    point = {inputs[rv]: np.array(value, inputs[rv].dtype) for rv, value in values.items()}
    shared = {
        model[name]: _stand_in(model[name], model[name].get_value()) for name in variable_data
    }
    covariates = [Covariate(new, old.get_value()) for old, new in shared.items()]
    point |= {covariate.input: covariate.data for covariate in covariates}
    density_of = _log_densities(model, inputs, shared)
    inputs |= shared

    likelihood, constraints = _sort_potentials(model, potentials, inputs)
    named = {_user_name(rv, masks): density_of[rv] for rv in model.observed_RVs} | likelihood
    _refuse_imputed_covariates(model, masks, named, inputs)
    for name, density in named.items():
        if _is_random(density):
            raise ModelError(
                f"The density of {name!r} holds a random draw, from a `.dist()` that is used as a "
                "number or from another model's variable. Declare it in this model, with a name."
            )
    # What is left of an imputed value only pads its own variable, and any number will do there.
    padding = {inputs[rv]: pt.constant(point[inputs[rv]]) for rv in imputed}
    densities = snapshot(list(named.values()), padding) if padding else list(named.values())

    free = [rv for rv in model.free_RVs if rv not in imputed]
    parents = {
        rv: [p for p in free if p is not rv and sources_of(density_of[rv], [inputs[p]])]
        for rv in free
    }
    blocks = {}
    used = {rv for rv in free if any(sources_of(d, [inputs[rv]]) for d in densities + constraints)}
    # A variable that only shapes a prior, or only predicts, is no part of the likelihood.
    for name in (name for name, role in (potentials or {}).items() if role == "prior"):
        members = sources_of(model[name], free)
        observable = [rv for rv in members if any(sources_of(d, [inputs[rv]]) for d in densities)]
        for rv in observable:
            parents[rv] += [one for one in members if one not in observable]
    linked = {member for rv in free if parents[rv] for member in (rv, *parents[rv])}
    for rv in reversed(free):
        if rv in used or rv not in linked:
            block, limits = read_prior(model, rv, inputs, density_of[rv], point)
            blocks[rv] = without_ends_if_angle(
                block, inputs[rv], densities + constraints + limits, point
            )
            used |= {p for p in parents[rv] for limit in limits if sources_of(limit, [inputs[p]])}
            constraints += limits
    kept = [rv for rv in free if rv in blocks]
    if not kept:
        raise ModelError("The model has no free parameter to estimate.")

    parameters = {rv: inputs[rv] for rv in kept}
    draws = snapshot(model.observed_RVs, parameters | shared)
    observed = [
        Observed(
            name,
            inputs[rv],
            point[inputs[rv]],
            masks.get(name),
            draw,
            *_shape_of(rv, inputs),
            *_bounds_of(rv, inputs),
        )
        for rv, name, draw in zip(model.observed_RVs, named, draws, strict=False)
    ]
    _check_observed(observed)
    for i, one in enumerate(observed):
        for side, bound in bounds_set_by_outcomes(one.draw, one.data):
            stand_in = pt.tensor(dtype="float64", shape=bound.shape)
            graphs = [densities[i], observed[i].draw, observed[i].log_cdf]
            densities[i], draw, log_cdf = with_bound_replaced(graphs, bound, stand_in)
            observed[i] = replace(one, draw=draw, log_cdf=log_cdf)
            point[stand_in] = bound
            covariates.append(Covariate(stand_in, bound, censors=(i, side)))
    dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
    shapes = [np.shape(value) for value in evaluate(densities, point)]
    absent = [inputs[rv] for rv in model.free_RVs if rv not in blocks]
    deterministics = zip(model.deterministics, snapshot(model.deterministics, inputs), strict=True)
    return Reading(
        blocks=[blocks[rv] for rv in kept],
        parameters=list(parameters.values()),
        start={rv.name: point[inputs[rv]] for rv in kept},
        observed=observed,
        covariates=covariates,
        terms=[
            _term(n, s, dims.get(n, ()), masks.get(n)) for n, s in zip(named, shapes, strict=True)
        ],
        densities=densities,
        constraints=constraints,
        deterministics={
            v.name: g for v, g in deterministics if not (sources_of(g, absent) or _is_random(g))
        },
        hyperparameters={rv.name: [parent.name for parent in parents[rv]] for rv in kept},
        batch_ndim={rv.name: density_of[rv].ndim for rv in kept},
        dims=dims,
        coords={dim: labels for dim, labels in model.coords.items() if labels is not None},
    )


def _refuse_unreadable(model: pm.Model) -> None:
    for rv in model.basic_RVs:
        if not isinstance(rv.type, TensorType):
            raise ModelError(
                f"{rv.name!r} comes from `pymc.dims`, which cannot be read yet. Use the "
                "distribution of the same name in `pymc`, with `dims=`."
            )
    for rv in model.observed_RVs:
        given = model.rvs_to_values[rv]
        if isinstance(rv.owner.op, MinibatchRandomVariable) or any(
            isinstance(leaf.type, RandomType) for leaf in graph_inputs([given])
        ):
            raise ModelError(
                f"{rv.name!r} observes a random minibatch, which has no fixed likelihood. Give it "
                "all the data, and no `total_size`."
            )
        if isinstance(scalar_op(given), ps.Cast) and not rv.dtype.startswith("float"):
            [values] = evaluate(snapshot(given.owner.inputs, {}), {})
            remedy = "PyMC would round them down. Correct them, or choose another distribution."
            refuse(values != np.round(values), values, rv.name, "fractional, so not counts", remedy)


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
    return evaluate(snapshot(graphs, {}), {})


def _log_densities(
    model: pm.Model, inputs: Mapping[Variable, Variable], shared: Mapping[Variable, Variable]
) -> dict[Variable, Variable]:
    """The log density of every random variable on the user's scale, with no Jacobian."""
    values = {rv: rv.type(name=rv.name) for rv in inputs}
    with silence(), corrected_densities():
        try:
            by_value = conditional_logp(values)
        except (NotImplementedError, RuntimeError) as error:
            raise ModelError(f"PyMC cannot derive this model's log density: {error}") from error
    stand_ins = {values[rv]: stand_in for rv, stand_in in inputs.items()} | dict(shared)
    graphs = snapshot([by_value[value] for value in values.values()], stand_ins)
    return dict(zip(values, graphs, strict=True))


def _shape_of(
    rv: Variable, inputs: Mapping[Variable, Variable]
) -> tuple[Variable | None, list[Variable], str]:
    """The log CDF, the location and scale of a distribution with additive errors, and its name."""
    value, op = rv.type(), rv.owner.op
    # PyMC would otherwise try to rewrite the priors as well.
    plain = {other: other.type() for other in inputs if other is not rv and other.owner}
    stand_ins = {**inputs, **{new: inputs[old] for old, new in plain.items()}, value: inputs[rv]}
    with silence(), corrected_densities():
        try:
            graph = pm.logcdf(graph_replace(rv, plain, strict=False), value, warn_rvs=False)
            [log_cdf] = snapshot([graph], stand_ins)
        except (NotImplementedError, TypeError, ValueError):
            log_cdf = None
    name = getattr(op, "name", None) or type(op).__name__
    additive = name in _LOCATION_AND_SCALE_LAST
    return log_cdf, snapshot(op.dist_params(rv.owner)[-2:], inputs) if additive else [], name


def _bounds_of(
    rv: Variable, inputs: Mapping[Variable, Variable]
) -> tuple[list[Variable], list[Variable], bool]:
    """The bounds of its censoring and of its truncation, and whether it is a `pm.Truncated`."""
    censoring, truncation = [], []
    if isinstance(rv.owner.op, CensoredRV):
        rv, *censoring = rv.owner.inputs
    if isinstance(rv.owner.op, TruncatedRV | TruncatedNormalRV):
        truncation = [v for v in rv.owner.inputs if isinstance(v.type, TensorType)][-2:]
    is_generic = isinstance(rv.owner.op, TruncatedRV) and not censoring
    return snapshot(censoring, inputs), snapshot(truncation, inputs), is_generic


def _missing_value_masks(model: pm.Model) -> dict[str, Array]:
    """Which entries were observed, for each variable that PyMC split in two to impute the rest."""
    masks = {}
    for joined in model.deterministics:
        part = model.named_vars.get(f"{joined.name}_observed")
        if part in model.observed_RVs and f"{joined.name}_unobserved" in model.named_vars:
            nodes = (v.owner for v in ancestors([joined], blockers=model.basic_RVs) if v.owner)
            placing = next(n for n in nodes if len(n.inputs) == 3 and n.inputs[1] is part)
            masks[joined.name] = evaluate([placing.inputs[2]], {})[0]
    return masks


def _user_name(rv: Variable, masks: Mapping[str, Array]) -> str:
    name = rv.name.removesuffix("_observed")
    return name if name in masks else rv.name


def _refuse_imputed_covariates(
    model: pm.Model,
    masks: Mapping[str, Array],
    densities: Mapping[str, Variable],
    inputs: Mapping[Variable, Variable],
) -> None:
    for name in masks:
        missing = model[f"{name}_unobserved"]
        univariate = missing.owner.op.ndim_supp == 0
        for term, density in densities.items():
            if sources_of(density, [inputs[missing]]) and not (term == name and univariate):
                raise ModelError(
                    f"The missing values of {name!r} enter the density of {term!r}, so they are "
                    "latent variables, and maximising over them would bias the fit. Drop the "
                    "incomplete rows, or integrate the missing values out of the model."
                )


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
            constraints += as_constraint([b.excess for b in breaches(graph, inputs.values())])
        else:
            raise ModelError(
                f"The potential {name!r} might be a prior or a part of the likelihood. Say which: "
                f'`potentials={{"{name}": "likelihood"}}` or `potentials={{"{name}": "prior"}}`.'
            )
    if not likelihood and not model.observed_RVs:
        raise ModelError("The model has no likelihood. Give a variable `observed=` data.")
    return likelihood, constraints


def _check_observed(observed: Sequence[Observed]) -> None:
    for one in observed:
        if one.data.size == 0:
            raise DataError(f"{one.name!r} has no observations. Check the data that it was given.")
        if (bad := np.argwhere(~np.isfinite(one.data))).size:
            raise DataError(
                f"{one.name!r} has {len(bad)} non-finite observations, the first at position "
                f"{', '.join(map(str, bad[0]))}. Remove or correct them."
            )


def _term(
    name: str, shape: tuple[int, ...], dims: tuple[str | None, ...], present: Array | None
) -> Term:
    shape = shape if present is None else present.shape
    return Term(name, shape, (*dims, *[None] * len(shape))[: len(shape)], present)
