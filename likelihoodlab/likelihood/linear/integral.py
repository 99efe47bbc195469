"""What each way of integrating the effects out gives, at a batch of points."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.linear.row_model import Order


class Integral(Protocol):
    """The first axis of each array is for the points, and may have length one."""

    # The modes of the effects, over (point, 1, slot).
    v: Array

    @property
    def terms(self) -> Array:
        """The log marginal likelihood, over (point, unit)."""

    @property
    def errors(self) -> Array:
        """Bounds on the errors of the terms."""

    @property
    def slopes(self) -> list[Array]:
        """Over (point, row): in the offset, in each loading and in each other channel."""

    @property
    def adjustment(self) -> Array:
        """What REML adds to the weighted sum of the terms. The slopes include its own."""

    def curvature(self, basis: Array) -> Array:
        """The Hessian of the weighted sum, less the part in which the channels themselves curve."""


def pairs_of(n_channels: int) -> list[Order]:
    return [(a, b) for a in range(n_channels) for b in range(a, n_channels)]


def quadratic_form(jacobians: Sequence[Array], curvatures: Sequence[Array]) -> Array:
    """The sum over rows of Jᵀ C J, with an array of C for each of `pairs_of` the channels.

    Jacobians are over (point, direction, row), and curvatures over (point, 1, row).
    """
    pulls: list = [0.0] * len(jacobians)
    for (a, b), curvature in zip(
        np.transpose(np.triu_indices(len(jacobians))), curvatures, strict=True
    ):
        pulls[a] = pulls[a] + jacobians[b] * (curvature / 2 if a == b else curvature)
    half = sum(jacobian @ pull.mT for jacobian, pull in zip(jacobians, pulls, strict=True))
    return np.asarray(half + np.swapaxes(half, -1, -2))
