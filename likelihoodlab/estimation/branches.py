"""Look for a higher branch of a profile than the one that leads out from the estimate.

With a quantity held, the other parameters can have two maxima although the likelihood has one.
A function can also take one value in two ways, as the chance of a middle rating does.
"""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, both_ways
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.restriction import Restriction
from likelihoodlab.roots import arithmetic_mean, bisect
from likelihoodlab.streams import stream

# A profile whose deviance is within this factor of its quadratic's shows no sign of a branch.
_NEARLY_QUADRATIC = 1.25
# Scattered starts lie this many times as far from a restricted maximum as it is from the estimate.
_SCATTER_LENGTHS = (2.0, 3.0, 4.0, 4.0) * 4
# Near separation, two maxima differ mostly in a factor on all their coefficients. So multiples of
# the estimate and of the maximum are tried too, each moved by about this many standard errors.
_FACTORS, _JITTER = np.geomspace(0.5, 5, 24), 0.8
# A ray is tried at these multiples of that root deviance, and its crossing is then narrowed.
_RAY_LENGTHS, _HALVINGS = np.linspace(0, 2, 9), 12
# This many of the likeliest crossings are looked at. One is on the same branch if the cosine
# between the function's gradients there and at the restricted maximum is above the second number.
_MOST_CROSSINGS, _SAME_SLOPE = 4, 0.95


def profile_directions(factor: Array) -> Array:
    """The whitened unit move along which each coordinate's profile leaves the estimate."""
    lengths = np.linalg.norm(factor, axis=1, keepdims=True)
    return (factor / np.where(lengths > 0, lengths, np.inf))[lengths[:, 0] > 0]


@np.errstate(all="ignore")
def higher_branch(
    fit: Fit, restriction: Restriction, target: Array, x: Array, value: float
) -> tuple[Array, float] | None:
    """A restricted maximum of one series above the one at `x`, and its value, if one is found."""
    theory, root = fit.likelihood.theory, np.sqrt(2 * (fit.solution.value[0] - value))
    # Other starts would only swap the labels of components, or land on their spikes.
    if theory.has_components or fit.problem.is_unbounded or fit.problem.space.integer.any():
        return None
    if not 0 < root < np.inf:
        return None
    starts = [x[None][:0]]
    if len(target) == 1 and not restriction.direct[0]:
        starts.append(_crossings(fit, restriction, target, x, root))
    # Many starts under a penalty are too slow for every function.
    is_in_doubt = (
        restriction.direct.all() and theory.may_branch and _strays(fit, restriction, target, root)
    )
    if is_in_doubt or fit.criterion.is_penalised:
        starts.append(_scattered(fit, x))
    if not len(points := np.concatenate(starts)):
        return None
    series, targets = np.zeros(len(points), int), np.tile(target, (len(points), 1))
    found = restriction.tentative.maximise(fit.likelihood, series, targets, [points])
    is_met = restriction.is_met(found.finite_x, target).all(axis=1) & np.isfinite(found.value)
    heights = np.where(is_met, found.value - tol.SAFETY * found.noise, -np.inf)
    best = np.argmax(heights)
    return (found.finite_x[best], found.value[best]) if heights[best] > value + tol.BETTER else None


def _strays(fit: Fit, restriction: Restriction, target: Array, root: float) -> bool:
    centre = fit.warm_start.x
    [origin], [rates] = restriction.position(centre), restriction.rates(centre, np.zeros(1, int))
    by_wald = np.sum(np.linalg.lstsq(rates.T, target - origin)[0] ** 2)
    return not is_nearly_quadratic(root, np.sqrt(by_wald))


def is_nearly_quadratic(root: Array | float, by_wald: Array) -> Array:
    """Whether a root deviance is so near Wald's that its profile shows no sign of a branch."""
    return np.asarray(np.abs(np.log((root / by_wald) ** 2)) < np.log(_NEARLY_QUADRATIC))


def _scattered(fit: Fit, x: Array) -> Array:
    """Points around `x`, and the estimate or else multiples of both."""
    [centre], [factor] = fit.warm_start.x, fit.warm_start.factor
    distance = np.linalg.norm(np.linalg.lstsq(factor, x - centre)[0])
    rng = stream("branches")
    moves = rng.normal(size=(len(_SCATTER_LENGTHS), len(x)))
    moves *= (distance * np.array(_SCATTER_LENGTHS) / np.linalg.norm(moves, axis=1))[:, None]
    if not fit.criterion.is_penalised:
        return np.vstack([x + moves @ factor.T, centre])
    bases = np.repeat([centre, x], len(_FACTORS), axis=0)
    bases += _JITTER * np.linalg.norm(factor, axis=1) * rng.normal(size=bases.shape)
    return np.vstack([x + moves @ factor.T, np.tile(_FACTORS, 2)[:, None] * bases])


def _crossings(fit: Fit, restriction: Restriction, target: Array, x: Array, root: float) -> Array:
    """Where the profiles of the coordinates meet a function's target, with another slope."""
    [centre], [factor] = fit.warm_start.x, fit.warm_start.factor
    [moves] = root * both_ways((factor @ profile_directions(factor).T)[None])
    side = np.sign(target - restriction.position(centre[None])[0])

    def is_short(points: Array) -> Array:
        flat = fit.problem.space.confine(points.reshape(-1, len(x)))
        return (side * (restriction.position(flat) - target) < 0).reshape(points.shape[:-1])

    is_past = ~is_short(centre + _RAY_LENGTHS[:, None, None] * moves)
    first, moves = is_past.argmax(axis=0)[is_past.any(axis=0)], moves[is_past.any(axis=0)]
    if not len(moves):
        return moves
    near, far = _RAY_LENGTHS[np.maximum(first - 1, 0)], _RAY_LENGTHS[first]
    lengths = bisect(
        lambda to: is_short(centre + to[:, None] * moves), near, far, _HALVINGS, arithmetic_mean
    )[0]
    points = fit.problem.space.confine(centre + lengths[:, None] * moves)
    points = points[np.argsort(-fit.problem.values(points)[0])[:_MOST_CROSSINGS]]
    rates = restriction.rates(np.vstack([x, points]), np.zeros(1 + len(points), int))[:, :, 0]
    own, *others = rates / np.linalg.norm(rates, axis=1, keepdims=True)
    return points[~(np.array(others) @ own > _SAME_SLOPE)]
