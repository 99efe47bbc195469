"""The directions in which a likelihood holds no information, and what is still estimable.

A function is estimable if it is level along every such direction (Searle 1971, Linear Models).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, both_ways, eigenpairs, finite, subset
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.roots import arithmetic_mean, bisect
from likelihoodlab.solvers import Diagnosis, Problem, Solution, WarmStart, whiten
from likelihoodlab.solvers.face import Face

# A direction is aliased if its error is this many times that of its coordinates one by one.
_ALIASED = 1e5
# Its information vanishes if less than this share of it is left on the way out to a limit.
_VANISHED = 1e-3
# Other ways out are sought this many times as far away, where they have spread furthest apart.
_REMOTE, _HALVINGS = 100.0, 20


class Unidentified(NamedTuple):
    """The directions of one series, as orthonormal columns in the coordinates over `scale`.

    The likelihood is level along the first `n_aliased`, as it is for collinear predictors. Along
    the others it levels off towards a supremum, as it does under separation.
    """

    directions: Array
    n_aliased: int
    scale: Array
    # The coordinates that move no row at all, such as the coefficient of an empty cell.
    is_unused: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, problem: Problem, solution: Solution, interior: Array) -> "Unidentified":
        """`interior` is a point at which a coordinate that runs away still has a slope."""
        [diagnosis], x = solution.diagnosis, interior[None]
        [information] = problem.derivatives(x, problem.axes(1)).information
        is_flat, is_silent = diagnosis == Diagnosis.FLAT, ~(information > tol.TINY)
        # A flat top between two edges still confines its coordinate.
        is_flat &= ~(is_silent & np.isfinite(solution.ends[0]).all(axis=0))
        scale = np.where(is_silent, np.maximum(np.abs(interior), 1.0), information**-0.5)
        is_unused, runs = is_flat & is_silent, diagnosis == Diagnosis.RUNAWAY
        if (face := solution.face[0]) is not None and len(face.rays):
            # A coordinate at a finite end of its range is identified.
            face = replace(face, rays=face.rays * (diagnosis != Diagnosis.BOUND))
            return cls._on_face(problem, face, x, scale, is_unused & face.is_level)
        part = problem.holding(~((is_flat | runs) & ~is_silent)[None])
        whitening = whiten(part, x, outer=1.0)
        columns = whitening.factor[0][:, whitening.used[0]]
        reach = np.linalg.norm(columns / scale[:, None], axis=0)
        is_aliased = (reach > _ALIASED) & is_flat.any()
        if reach.size and not runs.any():
            # A curved ridge keeps a trace of curvature, but the diagnosis has proved it flat.
            is_aliased[np.argmax(reach)] = True
        rest, axes = columns[:, ~is_aliased], np.diag(scale)
        vanishing = _vanishing(part, solution.finite_x, rest) if runs.any() else rest[:, :0]
        aliased = np.hstack([axes[:, is_unused], columns[:, is_aliased]])
        directions = np.hstack([aliased, axes[:, runs & is_silent], vanishing]) / scale[:, None]
        return cls(np.linalg.qr(directions)[0], aliased.shape[1], scale, is_unused)

    @classmethod
    def _on_face(
        cls, problem: Problem, face: Face, x: Array, scale: Array, is_unused: Array
    ) -> "Unidentified":
        """Only its flats can be aliased. `x` may be so far along a ray that it seems level."""
        size, flats = len(scale), face.spanned(face.flats * ~is_unused)
        basis = np.hstack([flats, np.zeros((size, size - flats.shape[1]))])
        whitening = whiten(problem, x, basis[None], outer=1.0)
        columns = whitening.factor[0][:, whitening.used[0]] / scale[:, None]
        is_aliased = np.linalg.norm(columns, axis=0) > _ALIASED
        aliased = np.hstack([np.eye(size)[:, is_unused], columns[:, is_aliased]])
        whole = face.spanned(np.vstack([face.flats, face.rays])) / scale[:, None]
        first, whole = np.linalg.qr(aliased)[0], np.linalg.qr(whole)[0]
        rest = np.linalg.svd(whole - first @ first.T @ whole, full_matrices=False)[0]
        directions = np.hstack([first, rest[:, : whole.shape[1] - first.shape[1]]])
        return cls(directions, first.shape[1], scale, is_unused)

    @property
    def pivots(self) -> Array:
        """Coordinates that leave the rest identified when they are held, one for each direction."""
        count = self.directions.shape[1]
        return linalg.qr(self.directions.T, pivoting=True)[2][:count] if count else np.zeros(0, int)

    def moves(self, slopes: Array) -> Array:
        """The share of each function's slope that lies along each direction.

        `slopes` is over (function, coordinate). An unused coordinate has no scale to be judged by,
        so any slope in it counts in full.
        """
        scaled = finite(slopes) * self.scale
        lengths = np.linalg.norm(scaled * ~self.is_unused, axis=1, keepdims=True)
        shares = np.where(self.is_unused, np.sign(scaled), finite(scaled / lengths))
        found = shares @ self.directions
        return np.where(np.abs(found) > tol.ROUGH_RANK, found, 0.0)

    def further(self, x: Array, interior: Array) -> Array:
        """The point twice as far from the interior as `x`, along the directions that level off."""
        way = self.directions[:, self.n_aliased :]
        return x + self.scale * (way @ (way.T @ ((x - interior) / self.scale)))

    @np.errstate(all="ignore")
    def extremes(self, problem: Problem, x: Array, interior: Array) -> Array:
        """The last points as high as `x`, either way along each direction that levels off."""
        ways = both_ways((self.scale[:, None] * self.directions[:, self.n_aliased :])[None])[0]
        least = problem.values(x[None])[0] - tol.SAME_HEIGHT
        far = problem.space.confine(x + _REMOTE * (self.further(x, interior) - x))
        start = far if problem.values(far[None])[0] > least else x

        def at(lengths: Array) -> Array:
            return problem.space.confine(start + lengths[:, None] * ways)

        longest = np.full(len(ways), _REMOTE * np.linalg.norm((start - interior) / self.scale))
        found, _ = bisect(
            lambda lengths: problem.values(at(lengths))[0] > least,
            0 * longest,
            longest,
            _HALVINGS,
            middle=arithmetic_mean,
        )
        return at(found)


def unidentified_of_each(
    likelihood: Likelihood, solution: Solution, warm_start: WarmStart
) -> dict[int, Unidentified]:
    """By series, for those in which a coordinate is flat or runs away."""
    has_any = solution.has(Diagnosis.FLAT, Diagnosis.RUNAWAY) & solution.has_maximum
    return {
        i: Unidentified.of(likelihood.take([i]).problem, subset(solution, [i]), warm_start.x[i])
        for i in np.flatnonzero(has_any).tolist()
    }


def _vanishing(problem: Problem, x: Array, whitened: Array) -> Array:
    """The combinations of columns, whitened in the interior, with no information left at `x`."""
    size, count = whitened.shape
    basis = np.hstack([whitened, np.zeros((size, size - count))])
    hessian = problem.derivatives(x, basis[None]).hessian[0, :count, :count]
    values, vectors = eigenpairs(finite(-hessian))
    return whitened @ vectors[:, values < _VANISHED]
