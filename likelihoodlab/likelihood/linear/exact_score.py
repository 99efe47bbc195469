"""The exact score of a mixed model at one point, by Monte Carlo, to check Laplace's approximation.

By Fisher's identity it is the mean of the joint score given the data. That score varies far too
much to be averaged as it is. So terms of mean zero are added, by Stein's identity, which would
cancel all of its variation if the effects were normal given the data. They have the form of
Laplace's own gradient, with the effects' covariance changed by a product of each draw with its
Newton step.
"""

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.integrating import hamiltonian
from likelihoodlab.likelihood.integrating.laplace_error import has_other_modes
from likelihoodlab.likelihood.linear.laplace import Laplace
from likelihoodlab.streams import stream

# The terms that a check evaluates, which are about as many as a small fit does.
_BUDGET = 2e6


def exact_scores(laplace: Laplace, weights: Array, run: int) -> Array:
    """An estimate from each pair of chains, over (pair, coordinate)."""
    given, factor, blocks = laplace.given, laplace.factor, laplace.given.blocks

    def remainder(z: Array) -> tuple[Array, Array]:
        v = laplace.v + factor.colour(z[None])
        densities, slopes = given.derivatives(v, (), (0,))
        return given.height(v, densities)[0], factor.whiten(given.gradient(v, slopes))[0] + z

    count = hamiltonian.n_transitions(len(blocks.rows), _BUDGET)
    totals = [0.0] * (3 + len(laplace.slopes))
    for z in hamiltonian.draws(remainder, blocks.unit_of_slot, blocks.n_units, count, run):
        deviation = factor.colour(z[None])
        slopes = laplace.joint_slopes(v := laplace.v + deviation)
        gradient = given.gradient(v, slopes[0])
        first, second = blocks.at_rows(deviation), blocks.at_rows(factor.solve(gradient))
        of_first, of_second = (blocks.dot(given.loadings, one) for one in (first, second))
        covariances = (first * blocks.on_links(of_second) + second * blocks.on_links(of_first)) / 2
        parts = of_first * of_second, covariances, gradient, *slopes
        totals = [total + part / count for total, part in zip(totals, parts, strict=True)]
    variances, covariances, gradient, *slopes = map(_by_pair, totals)
    own = laplace.covariances
    rest = laplace.determinant_slopes(own[0] + variances, own[1] + covariances, gradient)
    total = [(a + b)[0] for a, b in zip(slopes, rest, strict=True)]
    axes, by_row = np.eye(given.x.shape[1])[None], weights[None, blocks.unit_of_row]
    return given.model.pulled_back("gradient", given.x, axes, by_row, total, given.data)


def _by_pair(means: Array | float) -> Array:
    """The mean of each chain and its mirror image."""
    means = np.asarray(means)
    return means if means.shape[1] == 1 else np.mean(np.split(means, 2, axis=1), axis=0)


def units_with_other_modes(laplace: Laplace, run: int) -> Array:
    given, blocks = laplace.given, laplace.given.blocks

    def find_modes(starts: Array) -> list[Array]:
        v, _, gain = given.mode(starts[:, None])
        return [a[:, 0] for a in (v, gain, given.height(v, *given.derivatives(v, ())))]

    z = stream("other modes", run).normal(size=(1, 1, blocks.size))
    return has_other_modes(find_modes, blocks.unit_of_slot, laplace.factor.colour(z)[0, 0])
