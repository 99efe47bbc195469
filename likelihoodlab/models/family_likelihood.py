"""The likelihood of a model object: its density, and the parts that its family knows."""

from dataclasses import replace
from functools import partial

import numpy as np

from likelihoodlab.caches import BoundedCache
from likelihoodlab.execution import check_size
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.likelihood import Likelihood, Parts
from likelihoodlab.likelihood.reading.pymc_model import read_model
from likelihoodlab.models.building import build_model, censored_sides, column_name
from likelihoodlab.models.family import Family
from likelihoodlab.models.family_data import FamilyData
from likelihoodlab.models.family_predictive import FamilyPredictive
from likelihoodlab.models.family_theory import FamilyTheory
from likelihoodlab.models.observations import WEIGHTS, Observations

# This spares building the PyMC model again, which takes far longer than a small fit.
_OBJECTIVES = BoundedCache[Objective](128)
# Padding wastes at most a quarter.
_LEAST_ROWS, _SIZES_PER_DOUBLING = 16, 4


def padded_size(length: int) -> int:
    """The size of the model that serves this many rows. It depends on nothing but their number."""
    step = max(2 ** (length - 1).bit_length() // (2 * _SIZES_PER_DOUBLING), 1)
    return max(-(-length // step) * step, _LEAST_ROWS)


def likelihood_of(model: Family, observed: Observations, size: int | None = None) -> Likelihood:
    """Pad the data with rows of weight zero, so that data of a similar size share one model."""
    names = tuple(map(tuple, (observed.columns, observed.by_row, observed.shared)))
    if size is None or size < observed.length:
        size = padded_size(observed.length)
    check_size(sum(map(len, model.coords.values())) + len(model.free) - len(model.coords), size)
    padded = observed.padded(size)

    def build() -> Objective:
        arrays = (*map(column_name, padded.columns), *padded.given)
        # Complete data are an observed variable, which is an input in any case.
        variable = arrays[1:] if padded.is_complete else arrays
        graph = read_model(build_model(model, padded, {}), None, variable)
        return Objective(graph.weighted_by(WEIGHTS))

    objective = _OBJECTIVES.get((model.kind, names, censored_sides(observed), size), build)
    arrays = (*padded.columns.values(), *padded.given.values())
    pairs = zip(arrays, objective.graph.data, strict=True)
    data = tuple(np.ascontiguousarray(array, like.dtype) for array, like in pairs)
    rebuild = partial(likelihood_of, model)
    view = partial(FamilyData, rebuild, names, observed.length, observed.in_order)
    parts = Parts(view, FamilyPredictive, FamilyTheory, model)
    likelihood = Likelihood(objective, data, padded.weights, parts)
    return replace(likelihood, is_unbounded=bool(likelihood.theory.known_spike.any()))
