"""What every estimator supplies."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.models.family import Family
from likelihoodlab.solvers import Status
from likelihoodlab.streams import stream

Answers = dict[str, Array]


def even_sample(model: Family, size: int) -> Array:
    """Evenly spaced quantiles, which stand in for the whole distribution."""
    # A shuffle keeps an estimator that depends on the order of rows from seeing a trend.
    return stream("shuffle").permutation(model.quantile((np.arange(size) + 0.5) / size))


def whole_turns(angle: Any, centre: Any, turn: Any) -> Any:
    """The multiple of `turn` that is nearest to the gap. A NaN `turn` marks what is no angle."""
    turns = turn * np.round((angle - centre) / turn)
    return np.where(np.isnan(turns), 0.0, turns)


def within_half_a_turn(angle: Any, centre: Any, turn: Any) -> Any:
    return angle - whole_turns(angle, centre, turn)


@dataclass_transform(eq_default=False, frozen_default=True)
class Estimator:
    """The base of all estimators. `compute` maps samples over (sample, row) to named answers.

    The samples are copies, so it may reorder them.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> class Range(ll.estimators.Estimator):
    ...     def compute(self, samples):
    ...         return {"range": samples.max(axis=1) - samples.min(axis=1)}
    >>> float(ll.estimate(Range(), [1.0, 4.0, 2.0]).estimate["range"])
    3.0
    """

    least_rows: ClassVar[int] = 1
    # Whether a row may hold several columns.
    takes_tables: ClassVar[bool] = False
    # Whether leaving out one row moves it smoothly, as the jackknife assumes.
    is_smooth: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def __repr__(self) -> str:
        values = {f.name: getattr(self, f.name) for f in fields(self)}  # type: ignore[arg-type]
        shown = (f"{k}={v!r}" for k, v in values.items() if v is not None and np.size(v) < 8)
        return f"{type(self).__name__}({', '.join(shown)})"

    def compute(self, samples: Array) -> Answers:
        raise NotImplementedError

    def apply(self, samples: Array) -> tuple[Answers, Any]:
        """The answers, and the status of each."""
        answers = self.compute(samples)
        failed = np.any([np.isnan(v).reshape(len(v), -1).any(axis=1) for v in answers.values()], 0)
        return answers, np.where(failed, Status.NOT_CONVERGED, Status.OK)

    def errors(self, samples: Array, assume_normal: bool) -> Answers | None:
        """The textbook standard error of each answer, if there is one."""
        return None

    def degrees_of_freedom(self, n: Array) -> Array:
        """Those of the t distribution that goes with the textbook error."""
        return np.full(n.shape, np.inf)

    def population(self, model: Family) -> Answers:
        """What it estimates, for data from a fully given model object."""
        even = even_sample(model, 40_000)
        return {name: value[0] for name, value in self.compute(even[None]).items()}

    def check(self, values: Array) -> None:
        """Raise if the data of one series cannot be used."""

    @property
    def by_row(self) -> dict[str, Any]:
        """The fields that hold a value for each row, which are paired with the data by label."""
        return {}

    def with_rows(self, columns: Mapping[str, Any]) -> Self:
        return replace(self, **columns) if columns else self  # type: ignore[type-var]

    def with_columns(self, values: Array) -> Array:
        """The data over (series, row), with anything else that must travel with each row."""
        return values

    @property
    def periods(self) -> dict[str, float]:
        """A full turn, for each answer that is an angle."""
        return {}

    def near(self, answers: Answers, original: Answers) -> Answers:
        """With each angle in the form that is closest to the original one."""
        turns = self.periods.items()
        return answers | {k: within_half_a_turn(answers[k], original[k], turn) for k, turn in turns}

    def labels(self) -> tuple[Mapping[str, tuple[str, ...]], Mapping[str, Any]]:
        """The dims and coords of answers that are arrays."""
        return {}, {}

    @property
    def attrs(self) -> dict[str, str]:
        return {}

    def explain(self, status: Status, answers: Answers) -> str:
        return "" if status == Status.OK else "The estimator gave NaN for these data."
