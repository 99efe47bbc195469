"""The likelihood of a PyMC model, under the options that `fit` was given."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from likelihoodlab.alignment import in_order, is_label, labels_of
from likelihoodlab.arguments import check_names
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.execution import check_size
from likelihoodlab.inputs import as_column, sampling_weights
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.integrating.choice import marginal_objective
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.proving.degrees import is_polynomial
from likelihoodlab.likelihood.reading.model_graph import Covariate
from likelihoodlab.likelihood.reading.pymc_model import read_model
from likelihoodlab.models.adapters.bambi_models import refuse_inner_model


def pymc_model(model: Any) -> pm.Model:
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if not isinstance(model, pm.Model):
        raise ModelError(
            "`model` must be a model object such as `ll.Normal()` or a `pm.Model`, or be left out "
            f"inside `with pm.Model():`. It is {type(model).__name__}."
        )
    refuse_inner_model(model)
    return model


def pymc_likelihood(
    model: pm.Model,
    *,
    row_dim: str | None = None,
    potentials: Mapping[str, str] | None = None,
    parameters: Iterable[str] | None = None,
    latent: Iterable[str] | None = None,
    integration: str | None = None,
    reml: bool | None = None,
    coords: Mapping[str, Any] | None = None,
) -> Likelihood:
    def free_variables(argument: str, given: Any) -> Collection[str]:
        given = [given] if isinstance(given, str) or hasattr(given, "owner") else given or ()
        names = [getattr(one, "name", one) for one in given]
        return check_names(argument, names, [rv.name for rv in model.free_RVs])

    parameters, latent = free_variables("parameters", parameters), free_variables("latent", latent)
    if both := sorted({*parameters} & {*latent}):
        raise ModelError(f"`parameters` and `latent` both name {both}. Choose one.")
    graph = read_model(model, potentials, latent=latent, parameters=parameters)
    graph = replace(graph, coords={**graph.coords, **(coords or {})})
    objective = marginal_objective(graph, row_dim, bool(integration), bool(reml))
    check_size(objective.space.size, objective.rows.size)
    return Likelihood.of(objective)


def with_weights(
    likelihood: Likelihood, weights: Any, nan_policy: str, row_dim: str | None
) -> Likelihood:
    """The same with a sampling weight for each row."""
    graph, totals = likelihood.graph, _expected_totals(likelihood)
    groups = [group for group in likelihood.rows.groups if group.rows[0] not in totals]
    if graph.latents or likelihood.objective.criterion.is_restricted or len(groups) != 1:
        raise ModelError(
            "`weights` needs a model with one set of independent rows, no latent variables and no "
            "REML. Give the observed variables one dim, or leave `weights` out."
        )
    [group] = groups
    coord = pd.Index(list(graph.coords[group.dim])) if group.dim in graph.coords else None
    weights = (
        in_order(weights, coord, "weights") if is_label(labels_of(weights), coord) else weights
    )
    if len(column := as_column(weights, "weights")) != group.length:
        raise DataError(
            f"`weights` has {len(column)} values. Give one for each of {group.length} rows."
        )
    counts, scaled = np.array(likelihood.weights), np.zeros(likelihood.rows.size)
    given = column[None, group.positions]
    [own], counts[:, group.rows] = sampling_weights(given, counts[:, group.rows], nan_policy)
    # An expected total has a weight of one on the user's scale.
    scaled[group.rows], scaled[totals] = own, own.max() / given[0, own.argmax()]
    covariate = Covariate(pt.tensor("weights", dtype="float64", shape=scaled.shape), scaled)
    graph = replace(graph, covariates=[*graph.covariates, covariate]).weighted_by("weights")
    graph = replace(graph, expected_totals=tuple(totals))
    return replace(Likelihood.of(Objective(graph, row_dim)), weights=counts)


def _expected_totals(likelihood: Likelihood) -> list[int]:
    """The rows that hold an extended likelihood's expected number of events, and so no data.

    They are scalar potentials that are linear in each parameter, as sums and products of yields
    are. The log density of an auxiliary measurement is not.
    """
    graph, observed = likelihood.graph, {one.name for one in likelihood.graph.observed}
    names = {
        term.name
        for term, density in zip(graph.terms, graph.densities, strict=True)
        if not (term.shape or term.name in observed)
        and all(is_polynomial([density], [one], 1) for one in graph.parameters)
    }
    return [int(group.rows[0]) for group in likelihood.rows.groups if group.names[0] in names]
