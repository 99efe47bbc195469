"""The standard errors that theory gives for estimators other than maximum likelihood."""

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.estimation.estimate import samples_by_length
from likelihoodlab.estimation.estimate_result import Estimate


@np.errstate(all="ignore")
def textbook_errors(result: Estimate, index: Array, assume_normal: bool) -> Array:
    """Over (sample, entry), for samples given as positions of rows. NaN without a formula."""
    whole = result.everything
    errors = np.full((len(index), whole.size), np.nan)
    for which, samples in samples_by_length(result.data, index):
        for name, error in (result.estimator.errors(samples, assume_normal) or {}).items():
            errors[which, whole.slices[name]] = error.reshape(len(which), -1)
    return errors[:, [whole.labels.index(label) for label in result.layout.labels]]
