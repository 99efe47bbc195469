"""The uncertainty of the effects given the data, from the factor of their curvature."""

from collections.abc import Mapping

import numpy as np
from pytensor.graph.basic import Variable

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, pieces, square_root_of
from likelihoodlab.likelihood.graphs import evaluate
from likelihoodlab.likelihood.integrating.groups import by_variable
from likelihoodlab.likelihood.linear.conditional import AnyFactor
from likelihoodlab.likelihood.linear.recognition import coloured
from likelihoodlab.likelihood.proving.dependence import TooDenseError, dependence
from likelihoodlab.likelihood.reading.model_graph import ModelGraph

_ENTRIES_AT_ONCE = 2**21


def of_function(
    factor: AnyFactor,
    graph: ModelGraph,
    function: Variable,
    modes: Mapping[Variable, Array],
    fixed: Mapping[Variable, Array],
) -> Array | None:
    """The delta method for each entry of a graph. None if its entries each use many effects."""
    try:
        entries = coloured(dependence([function], list(modes), {**fixed, **modes}))
    except TooDenseError:
        return None
    if entries is None:
        return None
    centre = np.concatenate([mode.ravel() for mode in modes.values()])

    def slopes_of(own: Array) -> Array:
        move = tol.STEP * (np.bincount(own[own >= 0], None, len(centre)) > 0)
        ends = (by_variable(graph, centre + side * move) for side in (-1, 1))
        behind, ahead = (np.ravel(evaluate([function], {**fixed, **end})[0]) for end in ends)
        return (ahead - behind) / (2 * tol.STEP)

    slopes = np.array([slopes_of(own) for own in entries])
    slots = np.where(entries < 0, -1, factor.blocks.slot_of_entry[entries])
    # An effect that no row touches is still standard normal.
    untouched = np.sum(slopes**2 * (slots < 0), axis=0)
    slopes = slopes * (slots >= 0)
    covariances = factor.between(slots[:, None], slots[None])
    found = np.einsum("ai,abi,bi->i", slopes, covariances, slopes)
    for part in pieces(
        len(rest := np.flatnonzero(np.isnan(found))), factor.blocks.size, _ENTRIES_AT_ONCE
    ):
        vectors = np.zeros((len(part), factor.blocks.size))
        np.add.at(vectors, (np.arange(len(part)), slots[:, rest[part]]), slopes[:, rest[part]])
        found[rest[part]] = np.sum(factor.whiten(vectors[None])[0] ** 2, axis=1)
    return found + untouched


def square_factor(factor: AnyFactor, entries: Array) -> Array:
    """F such that F Fᵀ is the covariance of these latent entries."""
    slots = factor.blocks.slot_of_entry[entries]
    [whitened] = factor.whiten(1.0 * (slots[None, :, None] == np.arange(factor.blocks.size)))
    return square_root_of(np.hstack([whitened, np.diag(1.0 * (slots < 0))]))
