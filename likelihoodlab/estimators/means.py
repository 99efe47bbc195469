"""The sample mean, the weighted mean and the variance."""

from typing import Any

import numpy as np
import pandas as pd

from likelihoodlab.alignment import labels_of
from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimators.base import Answers, Estimator
from likelihoodlab.inputs import as_column, refuse
from likelihoodlab.models.family import Family
from likelihoodlab.models.ranges import POSITIVE


def deviation(samples: Array) -> Array:
    """The standard deviation with divisor n - 1, which is NaN for a single row."""
    return np.sqrt(samples.var(axis=1) * samples.shape[1] / np.float64(samples.shape[1] - 1))


class Mean(Estimator):
    """The sample mean. Its textbook error is s / √n, and its interval uses Student's t.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.estimate(ll.estimators.Mean(), [1, 2, 6]).estimate["mean"])
    3.0
    """

    def compute(self, samples: Array) -> Answers:
        return {"mean": samples.mean(axis=1)}

    def errors(self, samples: Array, assume_normal: bool) -> Answers:
        return {"mean": deviation(samples) / np.sqrt(samples.shape[1])}

    def degrees_of_freedom(self, n: Array) -> Array:
        return n - 1

    def population(self, model: Family) -> Answers:
        # A distribution with no mean still has a centre to be judged against.
        mean = model.mean()
        return {"mean": mean if np.isfinite(mean) else model.quantile(0.5)}


class WeightedMean(Estimator):
    """The mean of values with known errors `sigma`, or with any positive `weights`.

    With `sigma` the weights are 1 / sigma² and the textbook error is 1 / √Σ(1 / sigma²). With
    `weights` the error comes from the scatter of the data. Each row keeps its weight in a resample.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> result = ll.estimate(ll.estimators.WeightedMean(sigma=[1, 2]), [10, 15])
    >>> float(result.estimate["weighted_mean"])
    11.0
    """

    sigma: Any = None
    weights: Any = None

    def __post_init__(self) -> None:
        if (self.sigma is None) == (self.weights is None):
            raise ModelError("`WeightedMean` takes either `sigma=` or `weights=`. Give one.")
        [(name, given)] = self.by_row.items()
        column = as_column(given, name)
        refuse(~POSITIVE.holds(column), column, name, "not positive numbers", "Remove those rows.")
        labels = labels_of(given)
        object.__setattr__(self, name, column if labels is None else pd.Series(column, labels))

    @property
    def by_row(self) -> dict[str, Any]:
        return {"weights": self.weights} if self.sigma is None else {"sigma": self.sigma}

    def with_columns(self, values: Array) -> Array:
        weights = np.asarray(self.weights if self.sigma is None else self.sigma**-2)
        if len(weights) != values.shape[1]:
            raise DataError(
                f"`WeightedMean` has {len(weights)} weights, but the data have {values.shape[1]} "
                "rows. Give one for each row."
            )
        return np.stack(np.broadcast_arrays(values, weights), axis=-1)

    def compute(self, samples: Array) -> Answers:
        return {"weighted_mean": np.average(samples[..., 0], weights=samples[..., 1], axis=1)}

    def errors(self, samples: Array, assume_normal: bool) -> Answers:
        values, weights = np.moveaxis(samples, -1, 0)
        n = np.float64(samples.shape[1])
        if self.sigma is not None:
            return {"weighted_mean": weights.sum(axis=1) ** -0.5}
        pulls = weights * (values - self.compute(samples)["weighted_mean"][:, None])
        return {"weighted_mean": np.sqrt(np.sum(pulls**2, 1) * n / (n - 1)) / weights.sum(axis=1)}

    def population(self, model: Family) -> Answers:
        return {"weighted_mean": Mean().population(model)["mean"]}


class Variance(Estimator):
    """The variance in two passes, with divisor n - `ddof`: unbiased for 1, the normal MLE for 0.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.estimate(ll.estimators.Variance(), [1e9 + 1, 1e9 + 3]).estimate["variance"])
    2.0
    """

    ddof: int = 1
    least_rows = 2

    def __post_init__(self) -> None:
        check_choice("ddof", str(self.ddof), ["1", "0", "-1"])

    def compute(self, samples: Array) -> Answers:
        return {"variance": samples.var(axis=1, ddof=self.ddof)}

    def errors(self, samples: Array, assume_normal: bool) -> Answers:
        n, square = samples.shape[1], samples.var(axis=1, ddof=1)
        fourth = np.mean((samples - samples.mean(axis=1, keepdims=True)) ** 4, axis=1)
        kurtosis = 3 if assume_normal else fourth / samples.var(axis=1) ** 2
        error = square * np.sqrt((kurtosis - (n - 3) / (n - 1)) / n)
        return {"variance": error * (n - 1) / (n - self.ddof)}

    def population(self, model: Family) -> Answers:
        return {"variance": model.variance()}
