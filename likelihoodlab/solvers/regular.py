"""Check that a point is an ordinary maximum: level, and curved as its Hessian says."""

import numpy as np

from likelihoodlab.solvers.curvature import whiten
from likelihoodlab.solvers.newton import Ascent
from likelihoodlab.solvers.problem import Array, Problem
from likelihoodlab.solvers.reach import both_ways

# In standard errors. A vanishing slope on the way to infinity has an enormous standard error, so
# even this step takes it far from its quadratic model.
_PROBE = 1e-3


def is_regular(problem: Problem, ascent: Ascent) -> Array:
    x, size = ascent.x, problem.space.size
    root, used, concave, _ = whiten(problem, x)
    step = np.maximum(_PROBE, np.sqrt(40 * ascent.noise))
    points = problem.space.confine(x[:, None] + step[:, None, None] * both_ways(root))
    value, noise = problem.values_around(points)
    expected = (step**2 / 2)[:, None]
    drop = (ascent.value[:, None] - value) / expected
    behind, ahead = drop[:, :size], drop[:, size:]
    allowance = 0.1 + 4 * ascent.noise[:, None] / expected
    quadratic = (np.abs((behind + ahead) / 2 - 1) < allowance) & (np.abs(behind - ahead) < 0.5)
    clean = np.all(noise < expected / 4, axis=1) & (step < 10)
    resolved = np.linalg.norm(root, axis=2) > 2 * problem.space.resolution(x)
    # Where a float cannot hold the maximiser exactly, a slope is left, and that is no fault.
    coarse = np.any(problem.space.resolution(x) > 1e-2 * _PROBE * np.linalg.norm(root, axis=2), 1)
    return (
        np.all(concave & (quadratic | coarse[:, None] & _falls(problem, ascent, root)) | ~used, 1)
        & np.all(resolved | ~problem.free(len(x)), axis=1)
        & clean
        & np.isfinite(ascent.value)
    )


def _falls(problem: Problem, ascent: Ascent, root: Array) -> Array:
    """Whether one standard error either way costs about the half unit that it should."""
    value = problem.values_around(problem.space.confine(ascent.x[:, None] + both_ways(root)))[0]
    drop = (ascent.value[:, None] - value).reshape(len(value), 2, -1)
    return np.all((drop > 0.15) & (drop < 1.5), axis=1)
