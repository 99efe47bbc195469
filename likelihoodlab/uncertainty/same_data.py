"""Likelihoods can be compared only on the same observations."""

from collections.abc import Sequence

import numpy as np

from likelihoodlab.errors import DataError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.solvers.problem import Array


def require_same_data(fits: Sequence[Fit], action: str) -> None:
    """The order of the rows, and whether they are tabulated, make no difference."""
    for i, other in enumerate(fits[1:], start=2):
        mine, theirs = _tables(fits[0]), _tables(other)
        shared = mine.keys() & theirs.keys()
        same = all(
            mine[k].shape == theirs[k].shape and np.allclose(mine[k], theirs[k], rtol=1e-12, atol=0)
            for k in shared
        )
        if not same or (not shared and fits[0].n_obs != other.n_obs):
            raise DataError(
                f"{action} needs fits to the same data, but fits 1 and {i} differ ({fits[0].n_obs} "
                f"and {other.n_obs} rows). Drop the same rows from each, and in place of "
                "transforming the data, transform the model: `LogNormal`, not `Normal` on logs."
            )


def _tables(fit: Fit) -> dict[str, Array]:
    """The distinct values and their counts, for each kind of column that the fit can tell."""
    likelihood = fit.likelihood
    return {
        name: _table(values[0], likelihood.entry_weights[0])
        for name, values in likelihood.recorded().items()
        if values.size
    }


def _table(values: Array, weights: Array) -> Array:
    distinct, kinds = np.unique(values[weights > 0], return_inverse=True)
    return np.stack([distinct, np.bincount(kinds, weights[weights > 0])])
