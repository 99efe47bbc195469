"""The design matrix of the fixed effects of a model that is fitted by REML."""

import numpy as np
from scipy import linalg

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.likelihood import Likelihood


def fixed_design(likelihood: Likelihood, x: Array) -> Array:
    """The slope of each observation's mean in each fixed effect, at one point."""
    objective, graph = likelihood.objective, likelihood.graph
    points = np.vstack([x, x + np.eye(len(x))[objective.criterion.fixed_effects]])
    values = list(objective.parameters.values(points).values())
    data = (*likelihood.data, *(one.example[None] for one in graph.latents))
    means = []
    for one in graph.observed:
        mean = objective.interpret(one.normal_mean, values, data)
        means.append([np.broadcast_to(at_point, one.data.shape).ravel() for at_point in mean])
    table = np.hstack(means)
    return (table[1:] - table[0]).T


def redundant_effects(likelihood: Likelihood) -> Array:
    """The coordinates of the fixed effects that the others can stand in for."""
    design = fixed_design(likelihood, likelihood.parameters.space.centre)
    sizes = np.linalg.norm(design, axis=0)
    triangle = np.linalg.qr(design / np.where(sizes > 0, sizes, 1.0), "r")
    is_involved = np.abs(linalg.null_space(triangle, tol.SAME_VALUE)) > tol.RANK
    return np.asarray(likelihood.objective.criterion.fixed_effects)[is_involved.any(axis=1)]
