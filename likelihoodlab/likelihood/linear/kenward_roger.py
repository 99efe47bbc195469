"""What estimating the variances adds to the covariance of the fixed effects of a normal model.

Generalised least squares takes the variances as known. Kenward and Roger's (1997) adjustment adds
the spread that their errors cause in the estimate, and as much again for the bias of the plug-in
covariance. It is zero in a balanced design.

The covariance of the rows is V = W⁻¹ + AAᵀ, its slope in each coordinate is G, and P is V⁻¹ with
the fixed effects projected out. None of these is formed: each is applied to vectors over the rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, pieces
from likelihoodlab.likelihood.linear.conditional import Conditional
from likelihoodlab.likelihood.linear.factor import inverse_factors
from likelihoodlab.streams import stream

# A fit is adjusted if some variance grows by more than this share. Below it, a 5% test without
# the adjustment rejects about 6% at most, and the figures stay those that lmerTest reports.
_LEAST_INFLATION = 0.1
# The vectors that stand for the effects and for the rows' errors in a first look, and in a second.
_FIRST_PROBES, _PROBES = 8, 512
# The rows are then many enough to be known well from fewer.
_PROBES_OF_MANY_ROWS = 16
_ENTRIES_AT_ONCE = 2**18


class Adjustment(NamedTuple):
    """Factors of the covariance of the fixed effects: the plain one, and that which is added."""

    plain: Array
    added: Array
    # The change in the plain covariance for each independent error of the variances.
    changes: Array

    def freedom(self, contrasts: Array) -> Array:
        """That of each contrast. Unlike Satterthwaite's, it counts a variance on its bound too."""
        plain = np.sum((contrasts @ self.plain) ** 2, axis=1)
        changes = np.einsum("ci,kij,cj->kc", contrasts, self.changes, contrasts)
        return 2 * plain**2 / np.sum(changes**2, axis=0)

    def f_test(self, contrasts: Array) -> tuple[float, float]:
        """The factor on the F statistic of independent contrasts, and its denominator's freedom.

        They match its first two moments. The names are those of Kenward and Roger's section 4.
        """
        q, root = len(contrasts), contrasts @ self.plain
        relative = np.linalg.solve(root @ root.T, contrasts @ self.changes @ contrasts.T)
        a1, a2 = np.sum(np.trace(relative, 0, 1, 2) ** 2), np.sum(relative * relative.mT)
        b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        rho = ((1 - a2 / q) / (1 - c2 * b)) ** 2 * (1 + c1 * b) / (1 - c3 * b) / q
        freedom = 4 + (q + 2) / (q * rho - 1) if q > 1 else 2 / a2
        scale = freedom * (1 - a2 / q) / (freedom - 2) if q > 1 else 1.0
        # With almost no degrees of freedom F has no moments, and the least sure contrast decides.
        if not (freedom > 0 and scale > 0):
            return 1.0, float(self.freedom(contrasts).min())
        return float(scale), float(freedom)


class KenwardRoger:
    """`given` is at the estimate.

    The slopes are taken at a point `inside` the range of the variances. They span the same matrices
    there, but none has vanished with a standard deviation of zero.
    """

    def __init__(self, given: Conditional, inside: Conditional, effects: Array) -> None:
        self._given, self._inside, axes = given, inside, np.eye(given.x.shape[1])[None]
        [curvatures] = given.derivatives(given.origin, (0, 0))
        self._weights, self._factor = -curvatures, given.factor(curvatures)
        design = given.model.jacobians(given.x, axes, given.data)[0][:, effects]
        weighted = self._solve(design)
        # The rows of `_estimator` give the fixed effects, whitened by their covariance.
        self._root = inverse_factors(weighted @ design.mT)
        self._estimator = self._root @ weighted

        end, others = 1 + len(given.blocks.colours), range(1, 1 + given.model.n_others)
        jacobians = given.model.jacobians(inside.x, axes, inside.data)
        jacobians = [np.delete(a, effects, axis=1) for a in jacobians]
        second, *thirds = inside.derivatives(inside.origin, (0, 0), *((0, 0, j) for j in others))
        pairs = zip(thirds, jacobians[end:], strict=True)
        # The slopes of the loadings and of the rows' own variances, over (coordinate, ...).
        self._of_loadings = np.stack(jacobians[1:end], axis=2)[0]
        self._of_variances = (sum((a * b for a, b in pairs), 0 * jacobians[0]) / second**2)[0]

    def _solve(self, vectors: Array) -> Array:
        """V⁻¹ times vectors, by the Woodbury identity."""
        effects = self._factor.solve(self._given.onto_slots(self._weights * vectors))
        return self._weights * (vectors - self._given.through_rows(effects))

    def _project(self, vectors: Array) -> Array:
        """P times vectors."""
        return self._solve(vectors) - vectors @ self._estimator.mT @ self._estimator

    def _slopes(self, vectors: Array) -> Array:
        """Each G times vectors, over (coordinate, vector, row)."""
        inside, blocks, moves = self._inside, self._inside.blocks, self._of_loadings[:, None]
        there = blocks.dot(moves, blocks.at_rows(inside.onto_slots(vectors)))
        back = inside.through_rows(blocks.onto_slots(moves * blocks.on_links(vectors)))
        return there + back + self._of_variances[:, None] * vectors

    def _probes(self, count: int) -> Iterator[Array]:
        """Vectors whose outer products sum to V: exactly if `count` allows, or else on average."""
        blocks, n_rows = self._given.blocks, len(self._given.blocks.rows)
        for z in _partition_of_identity(blocks.size, count, n_rows):
            yield self._given.through_rows(z)
        count = count if n_rows <= count else min(count, _PROBES_OF_MANY_ROWS)
        for z in _partition_of_identity(n_rows, count, n_rows):
            yield z / np.sqrt(self._weights)

    def _inflation(self, count: int) -> tuple[Array, Array]:
        """For the whitened fixed effects: the adjustment, and the `changes` of their covariance."""
        information = np.zeros((len(self._of_variances),) * 2)
        for probes in self._probes(count):
            slopes = self._slopes(self._project(probes))
            information += np.tensordot(slopes, self._project(slopes), ([1, 2], [1, 2])) / 2
        scale = np.sqrt(np.maximum(np.diag(information), tol.TINY))
        values, vectors = np.linalg.eigh(information / scale / scale[:, None])
        is_known = values > tol.ILL_CONDITIONED
        errors = vectors[:, is_known] / np.sqrt(values[is_known]) / scale[:, None]
        moves = np.tensordot(errors.T, self._slopes(self._estimator), 1)
        return 2 * np.sum(moves @ self._project(moves).mT, axis=0), moves @ self._estimator.mT

    def adjustment(self) -> Adjustment | None:
        """None if it is small in every direction."""
        if np.linalg.eigvalsh(self._inflation(_FIRST_PROBES)[0])[-1] < _LEAST_INFLATION / 3:
            return None
        inflation, changes = self._inflation(_PROBES)
        values, vectors = np.linalg.eigh(inflation)
        if values[-1] < _LEAST_INFLATION:
            return None
        [root], added = self._root, vectors * np.sqrt(values.clip(0))
        return Adjustment(root.T, root.T @ added, root.T @ changes @ root)


def _partition_of_identity(size: int, count: int, n_rows: int) -> Iterator[Array]:
    """The axes, or if they are over `count`, Hutchinson's random signs. A few come at a time."""
    rng = stream("information on the variances")
    for part in pieces(min(count, size), n_rows, _ENTRIES_AT_ONCE):
        if size <= count:
            yield np.eye(len(part), size, part.start)[None]
        else:
            yield rng.choice([-1.0, 1.0], (1, len(part), size)) / np.sqrt(count)
