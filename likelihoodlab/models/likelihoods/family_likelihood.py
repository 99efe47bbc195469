"""The likelihood of a model object: its density, and the parts that its family knows."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.caches import BoundedCache
from likelihoodlab.execution import check_size
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.likelihood import Likelihood, Parts
from likelihoodlab.likelihood.reading.model_graph import ModelGraph
from likelihoodlab.likelihood.reading.pymc_model import read_model
from likelihoodlab.models.adapters.user_densities import callings
from likelihoodlab.models.adapters.wrapped_numpy import Calling
from likelihoodlab.models.data.observations import WEIGHTS, Observations
from likelihoodlab.models.family import Family
from likelihoodlab.models.likelihoods.building import build_model, censored_sides, column_name
from likelihoodlab.models.likelihoods.family_data import FamilyData
from likelihoodlab.models.likelihoods.family_predictive import FamilyPredictive
from likelihoodlab.models.likelihoods.family_theory import FamilyTheory

# This spares building the PyMC model again, which takes far longer than a small fit.
_OBJECTIVES = BoundedCache[Objective](128)
# Padding wastes at most a quarter.
_LEAST_ROWS, _SIZES_PER_DOUBLING = 16, 4


def padded_size(length: int) -> int:
    """The size of the model that serves this many rows. It depends on nothing but their number."""
    step = max(2 ** (length - 1).bit_length() // (2 * _SIZES_PER_DOUBLING), 1)
    return max(-(-length // step) * step, _LEAST_ROWS)


def likelihood_of(
    model: Family,
    observed: Observations,
    size: int | None = None,
    *,
    kind: type[Objective] = Objective,
) -> Likelihood:
    """Pad the data with rows of weight zero, so that data of a similar size share one model."""
    if Calling.JOINT in callings(model):
        size = observed.length
    elif size is None or size < observed.length:
        size = padded_size(observed.length)
    check_size(n_coordinates(model), size)
    padded = observed.padded(size)
    key = kind.__name__, model.kind, column_names(observed), censored_sides(observed), size
    objective = _OBJECTIVES.get(key, lambda: kind(graph_of(model, padded).weighted_by(WEIGHTS)))
    return with_family_parts(
        model, objective, padded, padded.weights, partial(likelihood_of, model, kind=kind)
    )


def n_coordinates(model: Family) -> int:
    return sum(len(model.coords.get(model.ranges[name].dim, [0])) for name in model.free)


def column_names(observed: Observations) -> tuple[tuple[str, ...], ...]:
    return tuple(map(tuple, (observed.columns, observed.by_row, observed.shared)))


def graph_of(model: Family, observed: Observations, latent: Collection[str] = ()) -> ModelGraph:
    arrays = (*map(column_name, observed.columns), *observed.given)
    # Complete data are an observed variable, which is an input in any case.
    variable = arrays[1:] if observed.is_complete else arrays
    built, parameters = build_model(model, observed, {}), model.free if latent else None
    return read_model(built, None, variable, latent=latent, parameters=parameters)


def with_family_parts(
    model: Family,
    objective: Objective,
    observed: Observations,
    weights: Array,
    rebuild: Callable[..., Likelihood],
) -> Likelihood:
    """`weights` are those of the units, and `rebuild` gives the same for other observations."""
    arrays = (*observed.columns.values(), *observed.given.values())
    pairs = zip(arrays, objective.graph.data, strict=True)
    data = tuple(np.ascontiguousarray(array, like.dtype) for array, like in pairs)
    view = partial(FamilyData, rebuild, column_names(observed), observed.length, observed.in_order)
    likelihood = Likelihood(
        objective, data, weights, Parts(view, FamilyPredictive, FamilyTheory, model)
    )
    return replace(likelihood, is_unbounded=bool(likelihood.theory.known_spike.any()))
