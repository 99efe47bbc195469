"""Estimators that are made of order statistics, and so resist outliers."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from scipy.special import ndtri

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimators.base import Answers, Estimator
from likelihoodlab.estimators.means import deviation
from likelihoodlab.models.family import Family
from likelihoodlab.sampling_distributions import normal_isf, normal_pdf, normal_ppf

_NORMAL_QUARTILE = ndtri(0.75)


def _quantile(ordered: Array, p: Any) -> Array:
    """Linear interpolation between sorted values, as is NumPy's default."""
    position = np.asarray(p) * (ordered.shape[1] - 1)
    low = ordered[:, np.floor(position).astype(int)]
    high = ordered[:, np.ceil(position).astype(int)]
    return low + (high - low) * (position % 1)


def _quantile_error(samples: Array, p: Any, assume_normal: bool) -> Array:
    """√(p(1 - p)/n) over the density, which is normal or is read from nearby order statistics."""
    of_share = np.sqrt(p * (1 - p) / samples.shape[1])
    if assume_normal:
        return np.multiply.outer(deviation(samples), of_share / normal_pdf(normal_ppf(p)))
    low, high = np.clip([p - 1.96 * of_share, p + 1.96 * of_share], 0, 1)
    ordered = np.sort(samples, axis=1)
    error = of_share * (_quantile(ordered, high) - _quantile(ordered, low)) / (high - low)
    # Tied values leave no gap to read a density from.
    return np.where(error > 0, error, np.nan)


class Median(Estimator):
    """The sample median. Its textbook error, 1 / (2 f √n), reads the density f from the data.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.estimate(ll.estimators.Median(), [1, 2, 4, 90]).estimate["median"])
    3.0
    """

    is_smooth = False

    def compute(self, samples: Array) -> Answers:
        middle = samples.shape[1] // 2
        samples.partition(middle, axis=1)
        below = samples[:, middle] if samples.shape[1] % 2 else samples[:, :middle].max(axis=1)
        return {"median": (below + samples[:, middle]) / 2}

    def errors(self, samples: Array, assume_normal: bool) -> Answers:
        return {"median": _quantile_error(samples, 0.5, assume_normal)}

    def population(self, model: Family) -> Answers:
        return {"median": model.quantile(0.5)}


class Quantile(Estimator):
    """The quantile at a share `p`, or at several, interpolated as by `numpy.quantile`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.estimate(ll.estimators.Quantile(0.25), [1, 2, 3, 4, 5]).estimate["quantile"])
    2.0
    """

    p: Any
    is_smooth = False

    def __post_init__(self) -> None:
        p = np.asarray(self.p)
        if p.dtype.kind not in "iuf" or p.ndim > 1 or not np.all((p > 0) & (p < 1)):
            raise ModelError(f"`p` must lie strictly between 0 and 1, such as 0.9, not {self.p!r}.")

    def compute(self, samples: Array) -> Answers:
        return {"quantile": _quantile(np.sort(samples, axis=1), self.p)}

    def errors(self, samples: Array, assume_normal: bool) -> Answers:
        return {"quantile": _quantile_error(samples, np.asarray(self.p), assume_normal)}

    def population(self, model: Family) -> Answers:
        return {"quantile": model.quantile(self.p)}

    def labels(self) -> tuple[Mapping[str, tuple[str, ...]], Mapping[str, Any]]:
        return {"quantile": ("p",)}, {"p": np.atleast_1d(self.p)}


class IQR(Estimator):
    """The interquartile range. With `normal=True` it is divided by 1.349, to estimate sigma.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.estimate(ll.estimators.IQR(), [1, 2, 3, 4, 5]).estimate["iqr"])
    2.0
    """

    _: KW_ONLY
    normal: bool = False
    least_rows = 2
    is_smooth = False

    def _scaled(self, width: Any) -> Answers:
        return {"iqr_scale": width / (2 * _NORMAL_QUARTILE)} if self.normal else {"iqr": width}

    def compute(self, samples: Array) -> Answers:
        return self._scaled(np.diff(_quantile(np.sort(samples, axis=1), [0.25, 0.75]))[:, 0])

    def population(self, model: Family) -> Answers:
        return self._scaled(model.quantile(0.75) - model.quantile(0.25))


class MAD(Estimator):
    """The median distance from the median. With `normal=True` it is scaled to estimate sigma.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> float(ll.estimate(ll.estimators.MAD(), [1, 2, 3, 4, 50]).estimate["mad"])
    1.0
    """

    _: KW_ONLY
    normal: bool = False
    least_rows = 2
    is_smooth = False

    def compute(self, samples: Array) -> Answers:
        centre = Median().compute(samples)["median"]
        distance = Median().compute(np.abs(samples - centre[:, None]))["median"]
        return {"mad_scale": distance / _NORMAL_QUARTILE} if self.normal else {"mad": distance}


class _Trimmed(Estimator):
    _: KW_ONLY
    each_end: float

    def __post_init__(self) -> None:
        if not isinstance(self.each_end, int | float) or not 0 <= self.each_end < 0.5:
            raise ModelError(
                "`each_end` is the share that is cut from each end, from 0 to below 0.5, such as "
                f"0.05. It cannot be {self.each_end!r}."
            )

    def _cut(self, n: Any) -> Any:
        return np.floor(self.each_end * n + tol.SAME_VALUE).astype(int)

    def _kept(self, samples: Array) -> Array:
        n = samples.shape[1]
        return np.sort(samples, axis=1)[:, self._cut(n) : n - self._cut(n)]


class TrimmedMean(_Trimmed):
    """The mean after the share `each_end` of the rows, rounded down, is cut from each end.

    Its textbook error is Tukey and McLaughlin's, from the winsorised variance.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> trimmed = ll.estimators.TrimmedMean(each_end=0.2)
    >>> float(ll.estimate(trimmed, [-70, 2, 3, 4, 90]).estimate["trimmed_mean"])
    3.0
    """

    def compute(self, samples: Array) -> Answers:
        return {"trimmed_mean": self._kept(samples).mean(axis=1)}

    def errors(self, samples: Array, assume_normal: bool) -> Answers:
        n, kept = samples.shape[1], self._kept(samples)
        share = kept.shape[1] / n
        spread = deviation(np.clip(samples, kept[:, :1], kept[:, -1:]))
        if assume_normal:
            z = normal_isf(max(self._cut(n) / n, tol.TINY))
            spread = deviation(samples) * np.sqrt(
                share - 2 * z * normal_pdf(z) + (1 - share) * z**2
            )
        return {"trimmed_mean": spread / share / np.sqrt(n)}

    def degrees_of_freedom(self, n: Array) -> Array:
        return n - 2 * self._cut(n) - 1


class TrimmedVariance(_Trimmed):
    """The variance of the rows left after trimming, scaled to be consistent for normal data.

    The factor is that of the share which is in fact cut: 1.605 for 5% from each end.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> round(ll.estimators.TrimmedVariance.factor(0.05), 3)
    1.605
    """

    least_rows = 3

    @staticmethod
    def factor(each_end: float) -> float:
        z = normal_isf(max(each_end, tol.TINY))
        return float(1 / (1 - 2 * z * normal_pdf(z) / (1 - 2 * each_end)))

    def compute(self, samples: Array) -> Answers:
        share = self._cut(samples.shape[1]) / samples.shape[1]
        return {"trimmed_variance": self.factor(share) * deviation(self._kept(samples)) ** 2}
