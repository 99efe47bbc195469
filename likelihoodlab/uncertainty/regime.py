"""Which kind of sample a fit has. Default intervals and tests both follow from that."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty.profiles.modified_root import why_no_modified_root
from likelihoodlab.uncertainty.profiles.score_covariances import has_own_scores

# Below these numbers for each parameter, the chi-squared cut-off of a profile is too small.
_FEW_ROWS, _FEW_EVENTS = 50, 10
# With fewer events than this in all, or than this for each parameter, r* is not accurate either.
_VERY_FEW_EVENTS = (5, 2)
# Costs of an evaluation times squared parameters beyond which r* takes more than several seconds:
# with the scores of the data's own units, and with simulated ones.
_DEAREST_MODIFIED_ROOT = (3e7, 5e6)
# The effort that a default may spend on simulation, which is nominally four seconds.
BUDGET = 4e6


class Regime(NamedTuple):
    """Arrays have an entry for each series."""

    is_small: Array
    has_very_few_events: Array
    # Whether the estimate is on a boundary or an edge, or the information is infinite.
    is_irregular: Array
    # Whether r* exists for the model, and is affordable.
    allows_modified_root: bool

    @classmethod
    def of(cls, fit: Fit, singly: bool = True) -> "Regime":
        """Unless series are treated `singly`, only their length counts, so that all are alike."""
        likelihood, size, count = fit.likelihood, fit.n_parameters, len(fit.solution.x)
        n, events = np.full(count, likelihood.observed.n_given), np.full(count, np.inf)
        if singly:
            # An effect's variance is known only as well as the number of its levels allows.
            levels = [one.example.size for one in likelihood.graph.latents]
            n = np.minimum(likelihood.observed.sample_size, min(levels, default=np.inf))
            events = np.array([_events(likelihood.take([i])) for i in range(count)])
        dearest = _DEAREST_MODIFIED_ROOT[not has_own_scores(fit)]
        return cls(
            (n < _FEW_ROWS * size) | (events < _FEW_EVENTS * size),
            events < max(_VERY_FEW_EVENTS[0], _VERY_FEW_EVENTS[1] * size),
            fit.solution.has(Diagnosis.BOUND, Diagnosis.CONSTRAINT) | fit.has_infinite_information,
            not why_no_modified_root(fit, singly) and likelihood.objective.cost * size**2 < dearest,
        )


def _events(likelihood: Likelihood) -> float:
    """The rows less the commonest count, or less those censored on the commoner side."""
    observed = likelihood.observed
    if not (weights := observed.weights[0]).size:
        return np.inf
    if observed.is_discrete:
        kinds = np.unique(observed.brackets()[1][0], return_inverse=True)[1]
        counts = np.bincount(kinds, weights)
        # Many successes among known trials are many events, however few the rows.
        total = observed.brackets()[1][0] @ weights if observed.brackets()[1].max() > 1 else 0
        return float(max(weights.sum() - counts.max(), total * (len(counts) > 2)))
    ends = observed.recorded()[:, :2]
    is_complete = np.all(ends[:, 0] == ends[:, 1])
    return np.inf if is_complete else float(weights.sum() - np.max(weights @ np.isinf(ends)))
