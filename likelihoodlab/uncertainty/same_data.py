"""Likelihoods can be compared only on the same observations, recorded in the same way."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.estimation.checks import require_true_likelihood
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.fixed_design import fixed_design

# The columns of `ObservedData.recorded` that must agree, and what to do if they do not.
_CHECKS = (
    (
        2,
        "values, bins or censoring",
        "Drop the same rows from each, and in place of transforming the data, transform the model: "
        "`LogNormal`, not `Normal` on logs.",
    ),
    (4, "truncation", "Truncation is a property of the data, so give every fit the same bounds."),
)


def require_same_data(fits: Sequence[Fit], action: str) -> None:
    """The order of the rows, and whether they are tabulated, make no difference."""
    for fit in fits:
        require_true_likelihood(fit, action)
        if fit.criterion.is_penalised:
            raise ModelError(
                f"{action} cannot set a penalised fit against another, because the penalty differs "
                "between models. Use `term_tests`, or give `lr_test` the coefficients to test."
            )
    for i, other in enumerate(fits[1:], start=2):
        pair = fits[0], other
        _require_same_fixed_effects(pair, action)
        records = [fit.likelihood.observed.recorded() for fit in pair]
        known = all(record.size for record in records)
        if known:
            records = _within_common_support(pair, records)
        for count, subject, remedy in _CHECKS:
            if known:
                a, b = (_table(f, r[:, :count]) for f, r in zip(pair, records, strict=True))
                same = a.shape == b.shape and np.allclose(a, b, rtol=tol.ROUNDING, atol=0)
            else:
                same = fits[0].n_obs == other.n_obs
            if not same:
                raise DataError(
                    f"{action} needs fits to the same data, but fits 1 and {i} differ in their "
                    f"{subject} ({fits[0].n_obs} and {other.n_obs} rows). {remedy}"
                )


def _require_same_fixed_effects(fits: Sequence[Fit], action: str) -> None:
    """A restricted likelihood is that of the residuals, which depend on the design matrix."""
    designs = [
        fixed_design(fit.likelihood, fit.solution.finite_x[0])
        for fit in fits
        if fit.criterion.is_restricted
    ]
    if not designs:
        return
    if len(designs) == 2 and designs[0].shape == designs[1].shape:
        a, b = (np.sort(design, axis=0) for design in designs)
        gaps = np.abs(a[:, :, None] - b[:, None]).max(axis=0) / np.abs(a).max(axis=0)[:, None]
        if np.all(gaps.min(axis=0) < tol.AS_TYPED) and np.all(gaps.min(axis=1) < tol.AS_TYPED):
            return
    raise ModelError(
        f"{action} cannot set a REML fit against one with other fixed effects, or one without "
        "REML, because their likelihoods are of different data. Fit both with `reml=False`."
    )


def _within_common_support(fits: Sequence[Fit], records: list[Array]) -> list[Array]:
    """A bound beyond which one model has no mass is the same as no bound.

    So a normal that is truncated at zero can be compared with a gamma.
    """
    records = [record.copy() for record in records]
    for (fit, own), other in zip(zip(fits, records, strict=True), records[::-1], strict=True):
        for column in range(4):
            side = 1 if column % 2 else -1
            is_bound = np.isfinite(other[:, column]) & ((column > 1) | (other[:, 0] < other[:, 1]))
            if is_bound.any() and np.isinf(own[:, 2 + column % 2]).all():
                outermost = side * np.max(side * other[is_bound, column])
                if _has_no_mass_beyond(fit, outermost, side):
                    for record in records:
                        at = (record[:, column] == outermost) & (
                            (column > 1) | (record[:, 0] < record[:, 1])
                        )
                        record[at, column] = side * np.inf
    return records


@np.errstate(all="ignore")
def _has_no_mass_beyond(fit: Fit, bound: float, side: int) -> bool:
    likelihood = fit.likelihood
    y = np.full(
        likelihood.observed.weights.shape, bound - (side < 0 and likelihood.observed.is_discrete)
    )
    with suppress(ModelError):
        return not np.any(
            (likelihood.predictive.cdf if side < 0 else likelihood.predictive.sf)(
                fit.solution.finite_x, y
            )
        )
    return False


def _table(fit: Fit, record: Array) -> Array:
    """The distinct rows, each followed by its count."""
    weights = fit.likelihood.observed.weights[0]
    distinct, kinds = np.unique(record[weights > 0], axis=0, return_inverse=True)
    return np.column_stack([distinct, np.bincount(kinds.ravel(), weights[weights > 0])])
