"""The covariances of random effects by the entries of their Cholesky factors, as lme4 has them.

A fit's own coordinates are the logs of standard deviations and the logits of partial correlations,
in which a singular covariance is infinitely far away. With a diagonal of either sign it is an
ordinary point. A maximum there is also one over all covariance matrices, which is not true of a
point that is merely level in those logs and logits (Burer and Monteiro 2003, Mathematical
Programming 95, 329).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, diagonal_of
from likelihoodlab.likelihood.parameters import Parameters
from likelihoodlab.likelihood.reading.model_graph import Covariances

# Each variance is raised by this share, so that the fit's own coordinates keep their digits.
_NUGGET = 1e-7
# The logit that stands for a partial correlation of one. Its gap from one still has three digits.
_DEEPEST = 30.0
# A standard deviation of zero is put this many log units below its error.
_DEPTH_OF_ZERO = 40.0


class _Set(NamedTuple):
    """The coordinates of some correlated effects, as a lower triangle."""

    # A standard deviation has the place of a diagonal entry, and a partial correlation the others.
    places: Array
    labels: Sequence[str]

    def matrix(self, point: Array) -> Array:
        return np.tril(point[..., self.places])

    def put(self, point: Array, matrix: Array) -> None:
        rows, columns = np.tril_indices(len(self.places))
        point[..., self.places[rows, columns]] = matrix[..., rows, columns]


class CholeskyChart:
    """See `solvers.problem.Chart`."""

    def __init__(self, parameters: Parameters, covariances: Sequence[Covariances]) -> None:
        self._sets = [one for some in covariances for one in _sets_of(parameters, some)]
        self.size = max(len(one.places) for one in self._sets)
        every = np.arange(parameters.space.size)
        self.own = np.isin(every, np.concatenate([one.places.ravel() for one in self._sets]))
        self.scales = np.isin(every, np.concatenate([np.diag(one.places) for one in self._sets]))
        self.scales_of = np.full((len(every), 2), -1)
        for one in self._sets:
            pairs = np.tril_indices(len(one.places), -1)
            self.scales_of[one.places[pairs]] = np.diag(one.places)[np.transpose(pairs)]

    def position(self, x: Array) -> Array:
        found = x.copy()
        for one in self._sets:
            own, identity = one.matrix(x), np.eye(len(one.places))
            halves = np.tril(own, -1) / 2
            left = np.cumprod(1 / np.cosh(halves), axis=-1) * np.cosh(halves)
            deviations = np.exp(diagonal_of(own))[..., None]
            one.put(found, deviations * left * (np.tanh(halves) + identity))
        return found

    def coordinates(self, position: Array) -> Array:
        found = position.copy()
        for one in self._sets:
            factor = one.matrix(position)
            covariance = np.einsum("...ik,...jk->...ij", factor, factor)
            nugget = _NUGGET * covariance + tol.TINY**0.5
            one.put(
                found, _logs_and_logits(_cholesky(covariance + np.eye(len(one.places)) * nugget))
            )
        return found

    def magnitudes(self, position: Array) -> Array:
        found = np.ones(position.shape)
        for one in self._sets:
            factor = one.matrix(position)
            one.put(found, np.linalg.norm(factor, axis=-1, keepdims=True) + 0 * factor)
        return found

    @np.errstate(all="ignore")
    def limits(self, position: Array, errors: Array) -> tuple[Array, Array, Array]:
        x, finite_x, is_idle = position.copy(), position.copy(), np.zeros(position.shape, bool)
        for one in self._sets:
            factor, error = one.matrix(position), one.matrix(errors)
            identity = np.eye(len(one.places), dtype=bool)
            is_lost = np.all(np.abs(factor) <= tol.MISSED_TARGET * error, axis=-2, keepdims=True)
            factor = factor * np.where(is_lost, 0.0, np.sign(diagonal_of(factor))[..., None, :])
            own = _logs_and_logits(factor)
            # The correlations of an effect that does not vary have no value.
            is_constant = np.isinf(diagonal_of(own))
            is_open = ~identity & (is_constant[..., None] | is_constant[..., None, :])
            idle = ~identity & ~is_open & (is_lost | np.isnan(own))
            own = np.where(idle, 0.0, own)
            floor = np.log(error) - _DEPTH_OF_ZERO
            near = np.where(identity, np.fmax(own, floor), np.clip(own, -_DEEPEST, _DEEPEST))
            one.put(x, np.where(is_open, np.nan, own))
            one.put(finite_x, np.where(is_open, 0.0, near))
            one.put(is_idle, idle)
        return x, finite_x, is_idle

    def relations(self, x: Array) -> Iterator[dict[str, float]]:
        """Each combination of varying effects that has no variance, as a weight for each label."""
        for one in self._sets:
            factor = one.matrix(self.position(x))
            diagonal = np.diag(factor)
            is_kept = diagonal > np.exp(-tol.AT_BOUND / 2) * np.linalg.norm(factor, axis=1)
            for j in np.flatnonzero(~is_kept).tolist():
                earlier = np.flatnonzero(is_kept[:j])
                slopes = np.linalg.solve(factor[np.ix_(earlier, earlier)].T, factor[j, earlier])
                yield {one.labels[j]: 1.0} | {
                    one.labels[k]: -slope for k, slope in zip(earlier.tolist(), slopes, strict=True)
                }


def _sets_of(parameters: Parameters, covariances: Covariances) -> Iterator[_Set]:
    deviations = iter(np.r_[parameters.slices[covariances.deviations]])
    partials = iter(np.r_[parameters.slices.get(covariances.correlations, slice(0))])
    for labels in covariances.labels:
        places = np.zeros((len(labels), len(labels)), int)
        for j in range(len(labels)):
            places[j, : j + 1] = [*(next(partials) for _ in range(j)), next(deviations)]
        yield _Set(np.maximum(places, places.T), labels)


def _cholesky(matrix: Array) -> Array:
    """With no conjugates, so that a complex step differentiates it."""
    factor = np.zeros_like(matrix)
    for j in range(matrix.shape[-1]):
        rest = matrix[..., j:, j] - np.sum(factor[..., j:, :j] * factor[..., j, None, :j], axis=-1)
        factor[..., j:, j] = rest / np.sqrt(rest[..., :1])
    return factor


@np.errstate(all="ignore")
def _logs_and_logits(factor: Array) -> Array:
    """From a factor whose diagonal is not negative. Its upper triangle is of no use."""
    # What the entries from each one on, and those after it, leave of their row's variance.
    left = np.cumsum(factor[..., ::-1] ** 2, axis=-1)[..., ::-1]
    after = np.roll(left, -1, axis=-1)
    sign = np.where(factor.real < 0, -1.0, 1.0)
    logits = sign * np.log((np.sqrt(left) + sign * factor) ** 2 / after)
    return np.where(np.eye(factor.shape[-1]), np.log(left[..., :1]) / 2, logits)
