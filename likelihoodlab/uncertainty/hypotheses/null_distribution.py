"""The distribution of a statistic under a model, by simulating data and fitting them."""

from collections.abc import Callable

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.effort import with_pilot
from likelihoodlab.execution import one_blas_thread
from likelihoodlab.likelihood.compiling.backends import expecting_refits
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.progress import progress
from likelihoodlab.streams import stream

_ENTRIES_AT_ONCE = 2**16


@np.errstate(all="ignore")
def simulate_statistic(
    likelihood: Likelihood,
    x: Array,
    statistic: Callable[[Likelihood, np.random.Generator], Array],
    draws: int,
    seed: int,
    progressbar: bool,
    is_enough: Callable[[Array], bool] | None = None,
    least: int = 0,
) -> Array:
    """The statistic of each of `draws` data sets simulated at one point.

    It stops sooner if the statistics so far are enough, which it asks after rounds that double.
    Fewer than `least` are never enough.
    """
    width = likelihood.rows.size if likelihood.observed.is_discrete else int(likelihood.n_obs[0])
    parts = with_pilot(
        draws,
        max(width, likelihood.rows.size),
        _ENTRIES_AT_ONCE,
        first_stop=least if is_enough else None,
    )
    found = []
    with (
        progress("Simulating", draws, progressbar) as advance,
        one_blas_thread(),
        expecting_refits(draws),
    ):
        for part in parts:
            rng = stream("null distribution", [seed, part.start])
            found.append(statistic(likelihood.predictive.simulate(x, rng, len(part)), rng))
            advance(len(part))
            if is_enough and is_enough(np.concatenate(found)):
                break
    return np.concatenate(found)
