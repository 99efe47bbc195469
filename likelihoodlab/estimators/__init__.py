"""Estimators other than maximum likelihood, for `ll.estimate` and `ll.monte_carlo`."""

from likelihoodlab.estimators.base import Estimator
from likelihoodlab.estimators.custom import Function, PlugIn
from likelihoodlab.estimators.directions import CircularMedian, SphericalMedian
from likelihoodlab.estimators.means import Mean, Variance, WeightedMean
from likelihoodlab.estimators.moments import Moments
from likelihoodlab.estimators.order import IQR, MAD, Median, Quantile, TrimmedMean, TrimmedVariance

__all__ = [
    "IQR",
    "MAD",
    "CircularMedian",
    "Estimator",
    "Function",
    "Mean",
    "Median",
    "Moments",
    "PlugIn",
    "Quantile",
    "SphericalMedian",
    "TrimmedMean",
    "TrimmedVariance",
    "Variance",
    "WeightedMean",
]
