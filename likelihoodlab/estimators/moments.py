"""The method of moments."""

from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimators.base import Answers, Estimator
from likelihoodlab.models.data.data_input import read_observations
from likelihoodlab.models.family import Family
from likelihoodlab.models.sample import Sample
from likelihoodlab.solvers import Space, Status

# In standard deviations of the sample: the effect of a finite difference on a moment, the miss at
# which Newton's method stops, and the largest miss that counts as a solution.
_STEP, _CONVERGED, _SOLVED = 1e-6, 1e-11, 1e-7


class Moments(Estimator):
    """The method of moments for a model object, with sample moments on divisor n.

    It matches the lowest moments that the free parameters affect. An answer outside the parameter
    space is given as it is, with status "out_of_range".

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> result = ll.estimate(ll.estimators.Moments(ll.Binomial()), [16, 18, 22, 25, 27])
    >>> round(float(result.estimate["k"]))
    102
    """

    model: Family

    def __post_init__(self) -> None:
        if not isinstance(self.model, Family) or not self.model.free:
            raise ModelError("`Moments` takes a model object with a free parameter: `ll.Gamma()`.")
        if type(self.model).from_moments is Family.from_moments:
            raise ModelError(f"{self.model.name} has no moment estimator here. Use `ll.fit`.")
        if any(np.ndim(value) for value in self.model.given.values()):
            raise ModelError("`Moments` needs rows that are alike, so give single numbers.")

    def check(self, values: Array) -> None:
        read_observations(self.model, values)

    def compute(self, samples: Array) -> Answers:
        model = self.model
        sample = Sample(samples, np.ones((1, samples.shape[1])))
        whole = not model.given or model.support.circular
        found = model.from_moments(sample) if whole else _matched(model, sample)
        return {name: (found or {})[name][:, 0] for name in model.free}

    def apply(self, samples: Array) -> tuple[Answers, Any]:
        answers = self.compute(samples)
        inside = np.all([self._allows(name, value) for name, value in answers.items()], axis=0)
        least, most = self.model.at(**{k: v[:, None] for k, v in answers.items()}).limits()
        inside &= np.all((samples >= least) & (samples <= most), axis=1)
        return answers, np.where(inside, Status.OK, Status.OUT_OF_RANGE)

    def _allows(self, name: str, value: Array) -> Array:
        allowed = self.model.ranges[name]
        return allowed.holds(np.round(value) if allowed.whole else value)

    def explain(self, status: Status, answers: Answers) -> str:
        if status == Status.OK:
            return ""
        outside = [f"{k} = {v:.6g}" for k, v in answers.items() if not self._allows(k, v)]
        what = " and ".join(outside) or "a distribution under which some of the data are impossible"
        return (
            f"The moments give {what}, which is outside the parameter space of {self.model.name}. "
            "No member of the family has these moments. Use `ll.fit`, or another model."
        )

    @property
    def periods(self) -> dict[str, float]:
        return {name: 2 * np.pi for name in self.model.free if self.model.ranges[name].circular}


def _matched(model: Family, sample: Sample) -> Answers:
    """Newton's method on the mean and the mean square, for a model with some parameters given."""
    ranges = [model.ranges[name] for name in model.free]
    ends = (np.array([getattr(one, end) for one in ranges], float) for end in ("lower", "upper"))
    space, start = Space(*ends, np.zeros(len(ranges), bool)), model.start(sample)  # type: ignore[call-arg]
    # These starts have a finite variance, where the family's own might not.
    start |= {
        k: v for k, v in (model.from_moments(sample) or {}).items() if k == model.tail_parameter
    }
    x = space.coordinates(np.hstack([start[name] + 0 * sample.mean for name in model.free]))
    x = np.nan_to_num(x, posinf=2.0, neginf=-2.0)
    unit = sample.spread

    def misses(x: Array) -> Array:
        at = model.at(**dict(zip(model.free, space.natural(x).T[:, :, None], strict=True)))
        offset = (at.mean() - sample.mean) / unit
        return np.hstack([offset, (at.variance() - sample.variance) / unit**2 - offset**2])

    def slopes(x: Array) -> Array:
        return np.nan_to_num(rises(x, steps) / steps[:, None, :])

    def rises(x: Array, steps: Array) -> Array:
        moves = [steps * axis for axis in np.eye(len(ranges))]
        return np.stack([(misses(x + move) - misses(x - move)) / 2 for move in moves], axis=2)

    # A parameter has the unit of the data or none, whichever moves the moments by about as much.
    options = [np.broadcast_to(_STEP * size, x.shape) for size in (1.0, unit)]
    misfits = [np.abs(np.log(np.abs(rises(x, one)).max(axis=1) / _STEP)) for one in options]
    steps = np.where(
        space.bounded | ~(misfits[1] < np.nan_to_num(misfits[0], nan=np.inf)), *options
    )

    first = 0 if np.any(np.abs(rises(x, steps)[:, 0]) > tol.ROUNDING) else 1
    if first + len(ranges) > 2:
        raise ModelError(f"The mean and variance do not determine {model.free}. Use `ll.fit`.")
    wanted = slice(first, first + len(ranges))
    for _ in range(60):
        miss = misses(x)[:, wanted]
        if not np.any(np.abs(miss) > _CONVERGED):
            break
        step = -(np.linalg.pinv(slopes(x)[:, wanted]) @ np.nan_to_num(miss)[:, :, None])[:, :, 0]
        step /= np.max(np.abs(step) * space.bounded, axis=1, keepdims=True, initial=1.0)
        for _ in range(20):
            worse = ~(
                np.linalg.norm(misses(x + step)[:, wanted], axis=1) <= np.linalg.norm(miss, axis=1)
            )
            if not worse.any():
                break
            step[worse] /= 2
        x = x + step
    solved = np.all(np.abs(misses(x)[:, wanted]) < _SOLVED, axis=1, keepdims=True)
    return dict(
        zip(model.free, np.where(solved, space.natural(x), np.nan).T[:, :, None], strict=True)
    )
