"""Check that a point is an ordinary maximum: level, and curved as its Hessian says."""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, both_ways
from likelihoodlab.solvers.optimising.newton import Ascent
from likelihoodlab.solvers.optimising.whitening import Whitening, whiten
from likelihoodlab.solvers.problem import Problem

# The predicted fall of a probe is at least this many times the noise.
_FALL_OVER_NOISE = 20.0
# As shares of that fall: how far the mean of the two sides may miss it, and they may differ.
_CURVATURE_ERROR, _ASYMMETRY = 0.1, 0.5
# The longest probe that still says something about the maximum, in standard errors.
_LONGEST_PROBE = 10.0
# The range of falls at one standard error, where a quadratic has 0.5, that pass for curvature.
_PLAUSIBLE_FALL = (0.15, 1.5)


def is_regular(problem: Problem, ascent: Ascent, whitening: Whitening | None = None) -> Array:
    """Whether a short step either way along each whitened axis loses what a quadratic would.

    A slope that vanishes on the way to infinity has an enormous standard error, so even a small
    fraction of that takes it far from its quadratic model.
    """
    x, whitening = ascent.x, whitening or whiten(problem, ascent.x)
    axes, is_idle, size = whitening.factor, ~whitening.used, x.shape[1]
    if size > 2 and problem.is_large_and_concave:
        # A runaway is then the only possible fault, and it spoils any step that includes its axis.
        signs = np.column_stack([np.ones(size), (-1.0) ** np.arange(size)])
        axes = axes @ signs / np.sqrt(np.maximum(whitening.used.sum(axis=1), 1))[:, None, None]
        is_idle = np.asarray(is_idle.all(axis=1, keepdims=True))

    def falls(step: Array) -> tuple[Array, Array]:
        points = x[:, None] + step[:, :, None] * both_ways(axes)
        value, noise = problem.values_around(problem.space.confine(points))
        return (ascent.value[:, None] - value).reshape(len(x), 2, -1).swapaxes(0, 1), noise

    predicted = np.maximum(tol.STEP**2 / 2, _FALL_OVER_NOISE * ascent.noise)[:, None]
    fall, noise = falls(step := np.sqrt(2 * predicted))
    behind, ahead = fall / predicted
    allowance = _CURVATURE_ERROR + tol.SAFETY * ascent.noise[:, None] / predicted
    quadratic = (abs((behind + ahead) / 2 - 1) < allowance) & (abs(behind - ahead) < _ASYMMETRY)
    # Where no float lies close to the maximiser, a slope is left. A longer probe is then used.
    resolution = problem.space.resolution(x) / whitening.errors
    if (coarse := np.any(resolution > tol.STEP / 100, axis=1, keepdims=True)).any():
        fall = falls(np.ones_like(step))[0]
        quadratic |= coarse & np.all(fall == np.clip(fall, *_PLAUSIBLE_FALL), axis=0)
    return (
        np.all(whitening.concave | ~whitening.used, axis=1)
        & np.all(quadratic | is_idle, axis=1)
        & np.all((resolution < 0.5) | ~problem.free(len(x)), axis=1)
        & np.all((tol.SAFETY * noise < predicted) & (step < _LONGEST_PROBE), axis=1)
        & np.isfinite(ascent.value)
    )


def is_stationary(problem: Problem, ascent: Ascent) -> Array:
    """Whether the Hessian is negative definite, and a Newton step would gain next to nothing."""
    factor, used, concave, _ = whiten(problem, ascent.x)
    gain = np.sum(problem.derivatives(ascent.x, factor).gradient ** 2, axis=1) / 2
    return (gain < tol.NEGLIGIBLE / 10 + 10 * ascent.noise) & np.all(concave | ~used, axis=1)
