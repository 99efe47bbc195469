"""Medians of directions: the point with the least sum of angles to the data."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import check_choice, check_probability
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError
from likelihoodlab.estimators.base import Answers, Estimator, within_half_a_turn
from likelihoodlab.inputs import refuse
from likelihoodlab.solvers import Status

_TURNS = {"degrees": 360.0, "radians": 2 * np.pi}
_SPHERE_STARTS = 6


class _OfAngles(Estimator):
    _: KW_ONLY
    units: str
    is_smooth = False

    def __post_init__(self) -> None:
        check_choice("units", self.units, _TURNS)

    @property
    def turn(self) -> float:
        return _TURNS[self.units]

    @property
    def attrs(self) -> dict[str, str]:
        return {"units": self.units}

    def compute(self, samples: Array) -> Answers:
        return self.apply(samples)[0]

    def _check_turns(self, angles: Array) -> None:
        remedy = f"Check that they are in {self.units}, or change `units`."
        refuse(
            np.abs(angles) > self.turn * (1 + tol.AS_TYPED),
            angles,
            "data",
            "beyond a full turn",
            remedy,
        )

    def explain(self, status: Status, answers: Answers) -> str:
        if status == Status.OK:
            return f"Angles are in {self.units}."
        return (
            f"Angles are in {self.units}. Several directions tie for the least sum of angles. The "
            "estimate is one of them: on a circle, the middle of any arc that they fill."
        )


class CircularMedian(_OfAngles):
    """The median of angles in `units` of "degrees" or "radians", from zero up to a full turn.

    Replicates are placed within half a turn of the estimate, so an interval around north runs
    from below zero to above it, or across 360. Ties give the status "non_unique".

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> median = ll.estimators.CircularMedian(units="degrees")
    >>> float(ll.estimate(median, [350, 5, 20]).estimate["circular_median"])
    5.0
    """

    def check(self, values: Array) -> None:
        self._check_turns(values)

    def apply(self, samples: Array) -> tuple[Answers, Any]:
        # The sum is piecewise linear and bends upwards only at the data, so a datum is a minimum.
        (count, n), turn = samples.shape, self.turn
        angles = np.sort(samples % turn, axis=1)
        twice = np.hstack([angles, angles + turn])
        sums = np.hstack([np.zeros((count, 1)), np.cumsum(twice, axis=1)])
        own = np.arange(n)
        pairs = zip(twice, angles + turn / 2, strict=True)
        split = np.clip([np.searchsorted(*pair) for pair in pairs], own, own + n)
        at_split = np.take_along_axis(sums, split, axis=1)
        ahead = at_split - sums[:, :n] - (split - own) * angles
        total = ahead + (own + n - split) * (angles + turn) - (sums[:, n:-1] - at_split)
        least = total.min(axis=1, keepdims=True) + tol.ROUNDING * n * turn
        best = np.take_along_axis(angles, total.argmin(axis=1, keepdims=True), axis=1)
        offsets = np.where(total <= least, within_half_a_turn(angles - best, 0, turn), 0.0)
        middle = (
            best + (offsets.min(axis=1, keepdims=True) + offsets.max(axis=1, keepdims=True)) / 2
        )
        on_arc = np.abs(within_half_a_turn(angles - middle, 0, turn)).sum(1, keepdims=True) <= least
        tied = np.ptp(offsets, axis=1) > tol.SAME_VALUE * turn
        answers = {"circular_median": np.where(on_arc, middle, best)[:, 0] % turn}
        return answers, np.where(tied, Status.NON_UNIQUE, Status.OK)

    @property
    def periods(self) -> dict[str, float]:
        return {"circular_median": self.turn}


class SphericalMedian(_OfAngles):
    """The median of directions given as two columns, latitude and longitude, in `units`.

    Descents from the best of the data and of a grid find the global minimum. Near a pole,
    intervals for longitude say little, so use `cone`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> median = ll.estimators.SphericalMedian(units="degrees")
    >>> result = ll.estimate(median, [[10, 20], [30, 20], [70, 20]])
    >>> round(float(result.estimate["latitude"]), 6)
    30.0
    """

    takes_tables = True

    def with_columns(self, values: Array) -> Array:
        if values.shape[2:] != (2,):
            raise DataError("`data` must be one table with two columns: latitude, then longitude.")
        return values

    def check(self, values: Array) -> None:
        self.with_columns(values[None])
        remedy = "Put latitude first, and check `units`."
        beyond = np.abs(values[:, 0]) > self.turn / 4 * (1 + tol.AS_TYPED)
        refuse(beyond, values[:, 0], "data", "latitudes beyond a pole", remedy)
        self._check_turns(values[:, 1])

    def _vectors(self, latitude: Any, longitude: Any) -> Array:
        up, around = (np.asarray(angle) * 2 * np.pi / self.turn for angle in (latitude, longitude))
        return np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1)

    def apply(self, samples: Array) -> tuple[Answers, Any]:
        points = self._vectors(samples[..., 0], samples[..., 1])
        found = [
            _spherical_medians(some)
            for some in np.array_split(points, 1 + points.size // 2**15)
            if len(some)
        ]
        best, tied = map(np.concatenate, zip(*found, strict=True))
        x, y, z = best.T * 1.0
        unit = self.turn / (2 * np.pi)
        answers = {
            "latitude": unit * np.arctan2(z, np.hypot(x, y)),
            "longitude": unit * np.arctan2(y, x) % self.turn,
        }
        return answers, np.where(tied, Status.NON_UNIQUE, Status.OK)

    @property
    def periods(self) -> dict[str, float]:
        return {"longitude": self.turn}

    def cone(self, boot: Any, *, ci_prob: float = 0.95) -> float:
        """The angle around the estimate that holds this share of a bootstrap's replicates."""
        check_probability("ci_prob", ci_prob)
        centre, around = (
            self._vectors(d["latitude"], d["longitude"]) for d in (boot.estimate, boot.replicates)
        )
        return float(np.quantile(_angles(around, centre), ci_prob) * self.turn / (2 * np.pi))


def _angles(a: Array, b: Array) -> Array:
    return 2 * np.arctan2(np.linalg.norm(a - b, axis=-1), np.linalg.norm(a + b, axis=-1))


def _spherical_medians(points: Array) -> tuple[Array, Array]:
    """The best direction for each sample of unit vectors, and whether another ties with it."""
    count, n, _ = points.shape
    height = np.linspace(-0.99, 0.99, 100)
    turns = np.arange(100) * np.pi * (3 - np.sqrt(5))
    grid = np.stack(
        [np.sqrt(1 - height**2) * part(turns) for part in (np.cos, np.sin)] + [height], 1
    )
    starts = []
    for candidates in (points[:, :: 1 + n // 100], np.broadcast_to(grid, (count, 100, 3))):
        totals = np.arccos(np.clip(candidates @ points.mT, -1, 1)).sum(axis=2)
        best = np.argsort(totals, axis=1)[:, :_SPHERE_STARTS, None]
        starts.append(np.take_along_axis(candidates, best, axis=1))
    ends = np.concatenate(starts, axis=1)
    # Within an eighth of a turn of one point the sum is convex, and two starts can show a tie.
    convex = np.all(points @ ends[:, 0, :, None] > np.cos(np.pi / 4), axis=(1, 2))
    ends[convex, 2:] = ends[convex, :1]
    owner, slot = np.nonzero(~convex[:, None] | (np.arange(ends.shape[1]) < 2))
    totals = np.full(ends.shape[:2], np.inf)
    ends[owner, slot], totals[owner, slot] = _descend(ends[owner, slot], points[owner])
    best = ends[np.arange(count), totals.argmin(axis=1)]
    level = totals <= totals.min(axis=1, keepdims=True) + tol.ROUNDING * n
    return best, np.any(level & (_angles(ends, best[:, None]) > tol.SAME_POINT / 10), axis=1)


def _descend(x: Array, points: Array) -> tuple[Array, Array]:
    """Take the best of Newton's step, Weiszfeld's steps and the nearest datum, until none gains."""
    total = _angles(points, x[:, None]).sum(axis=1)
    live = np.arange(len(x))
    for _ in range(200):
        here, data = x[live, None], points[live]
        angle = _angles(data, here)
        apart = (angle > tol.ROUNDING) & (angle < np.pi - tol.ROUNDING)
        towards = np.where(
            apart[..., None], (data - here * np.cos(angle)[..., None]) / np.sin(angle)[..., None], 0
        )
        pull = towards.sum(axis=1)
        bend = np.where(apart, 1 / np.tan(angle), 0.0)
        hessian = (
            bend.sum(axis=1)[:, None, None] * np.eye(3) - (towards.mT * bend[:, None]) @ towards
        )
        newton = np.linalg.solve(hessian + tol.ROUNDING * np.eye(3), pull[..., None])[..., 0]
        weiszfeld = np.nan_to_num(pull / np.where(apart, 1 / angle, 0.0).sum(axis=1, keepdims=True))
        nearest = data[np.arange(len(live)), angle.argmin(axis=1)]
        steps = [newton, weiszfeld, 4 * weiszfeld, weiszfeld / 8, weiszfeld / 100]
        trials = np.stack([nearest, *(here[:, 0] + step for step in steps)], axis=1)
        trials /= np.linalg.norm(trials, axis=2, keepdims=True)
        totals = np.nan_to_num(_angles(data[:, None], trials[:, :, None]).sum(axis=2), nan=np.inf)
        gains = totals.min(axis=1) < total[live] - tol.LAST_DIGITS / 10 * data.shape[1]
        chosen = totals.argmin(axis=1)[gains]
        live = live[gains]
        x[live], total[live] = trials[gains, chosen], totals[gains, chosen]
        if not live.size:
            break
    return x, total
