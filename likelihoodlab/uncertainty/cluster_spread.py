"""How far a dispersion could be from its estimate, if a few clusters understate their spread.

The jackknife error of a dispersion is small just when the clusters happen to lie close together,
and that is also when the estimate is too low. The spread between clusters is a variance with few
degrees of freedom, so it is taken to its chi-squared limit, as Graybill and Wang's interval for a
sum of variances does. The dispersion is then fitted to data that have that much more spread.
"""

import numpy as np

from likelihoodlab.arrays import Array, both_ways, finite
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.roots import arithmetic_mean, bisect
from likelihoodlab.sampling_distributions import chi2_ppf

# The longest move of a log or logit that is considered, and the halvings that then find it.
_LONGEST_MOVE, _HALVINGS = 8.0, 20


@np.errstate(all="ignore")
def moves_at_widest_spread(fit: Fit, basis: Array, freedom: Array, tail: float) -> Array:
    """The move of each bounded coordinate, over (series, coordinate). The others have none.

    `basis` is the jackknife's covariance factor, which has these degrees of freedom.
    """
    moves = np.zeros(fit.solution.x.shape)
    which = np.flatnonzero(fit.is_regular & np.isfinite(basis).all(axis=(1, 2)))
    if which.size and fit.n_parameters > 1:
        part, basis = fit.take(which), basis[which][:, :, basis[which].any(axis=(0, 1))]
        for j in np.flatnonzero(fit.problem.space.bounded).tolist():
            moves[which, j] = _move_of(part, j, basis, freedom[which], tail)
    return finite(moves)


def _move_of(fit: Fit, j: int, basis: Array, freedom: Array, tail: float) -> Array:
    x, factor = fit.solution.finite_x, fit.warm_start.factor
    profile = np.vecdot(factor, factor[:, [j]]) / np.vecdot(factor[:, j], factor[:, j])[:, None]
    others = basis - profile[:, :, None] * basis[:, [j]]
    # Satterthwaite's degrees of freedom, because the clusters may differ in several parameters.
    sizes = np.linalg.svd(np.linalg.solve(factor, others), compute_uv=False) ** 2
    n_directions = np.fmax(sizes.sum(axis=1) ** 2 / np.sum(sizes**2, axis=1), 1.0)
    growth = n_directions * (freedom + 1) / chi2_ppf(tail, n_directions * freedom)
    # One cluster's own parameters have `freedom` times the variance of the estimate.
    variance = np.maximum(growth - 1, 0) * freedom * others.shape[2]
    points = x[:, None] + np.sqrt(variance)[:, None, None] * both_ways(others)
    problem = fit.problem.repeated(*points.shape[:2])

    def rises(move: Array) -> Array:
        moved = points + (move[:, None] * profile)[:, None]
        gradients = problem.gradients(np.concatenate(moved))[1].reshape(points.shape)
        return np.vecdot(gradients.sum(axis=1), profile)

    side = np.sign(rises(np.zeros(len(x))))
    inside, outside = np.zeros(len(x)), side * _LONGEST_MOVE
    return bisect(lambda to: side * rises(to) > 0, inside, outside, _HALVINGS, arithmetic_mean)[0]
