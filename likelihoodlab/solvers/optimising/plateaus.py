"""Bring a point back from a plateau, where no slope shows whether the way in rises."""

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.solvers.problem import Problem

# A log or a logit that is further than this from its value at an interior point may have no slope.
_REACH = 7.0


def within_reach(problem: Problem, x: Array, interior: Array) -> Array:
    """With each bounded coordinate drawn in towards an interior point."""
    return np.where(problem.space.bounded, np.clip(x, interior - _REACH, interior + _REACH), x)


def drawn_in(problem: Problem, x: Array, interior: Array) -> Array:
    """The same for each linear predictor too, as nearly as the design allows.

    That suits only predictors that are logs or logits, so the caller must check the height.
    """
    x = within_reach(problem, x, interior)
    if not len(x) or (predictors := problem.density.predictors(problem.data)) is None:
        return x
    values, own = (
        predictors.rows @ some.T + predictors.offsets[:, None] for some in (x, interior[None])
    )
    # The interior point may be at a limit itself, in another direction.
    inside = np.clip(values, np.minimum(own, 0) - _REACH, np.maximum(own, 0) + _REACH)
    sizes = np.fmax(np.linalg.norm(predictors.rows, axis=0), np.finfo(float).tiny)
    return x + np.linalg.lstsq(predictors.rows / sizes, inside - values)[0].T / sizes
