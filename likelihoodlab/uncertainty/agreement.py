"""Where the methods for one estimate disagree, and what that suggests."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.messages import listing
from likelihoodlab.estimation.results import PointEstimate, Result
from likelihoodlab.uncertainty.reporting import Uncertainty
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap

# Differences that would change what is reported: in an error, and in an end over the width.
_ERROR_RATIO, _END_SHARE = 1.2, 0.15
_FEW_ROWS = 15


class Column(NamedTuple):
    result: Result
    errors: Uncertainty
    limits: Uncertainty

    @property
    def trusts_model(self) -> bool:
        if isinstance(self.result, Bootstrap):
            return self.result.method == "parametric"
        return isinstance(self.result, Fit) and self.errors.methods[0] != "sandwich"


@np.errstate(all="ignore")
def disagreements(point: PointEstimate, columns: Sequence[Column]) -> list[str]:
    """One sentence for each cause that is seen, or one to say that none is."""
    few = point.unit_weights.sum() < _FEW_ROWS * point.n_parameters
    misfit: dict[str, float] = {}
    skewed: list[str] = []
    uneven: list[str] = []
    compared: list[str] = []
    for a, b in combinations(sorted(columns, key=lambda column: not column.trusts_model), 2):
        for label in (label for label in a.result.layout.labels if label in b.result.layout.labels):
            sides = [(column, column.result.layout.labels.index(label)) for column in (a, b)]
            (se_a, se_b), se_noise = _pair([(column.errors, k) for column, k in sides])
            (ends_a, ends_b), noise = _pair([(column.limits, k) for column, k in sides])
            compared += [label] * bool(np.isfinite(ends_a).all() and not np.isnan(ends_b).any())
            shift = ends_b - ends_a
            width = np.fmin(np.ptp(ends_a), np.ptp(ends_b))
            apart = (
                abs(np.log(se_b / se_a)) > np.log(_ERROR_RATIO) and abs(se_b - se_a) > 3 * se_noise
            )
            if apart and a.trusts_model and not b.trusts_model and not few and np.isfinite(se_b):
                misfit[label] = se_b / se_a
            elif np.any(np.abs(shift) > np.fmax(_END_SHARE * width, 3 * noise)):
                lopsided = not abs(shift.sum()) < abs(shift[1] - shift[0])
                (skewed if lopsided else uneven).append(label)
    notes = []
    if misfit:
        ratios = listing([f"{ratio:.2g} times for {label}" for label, ratio in misfit.items()])
        notes.append(
            f"The errors disagree: those that do not trust the model are {ratios}. That suggests "
            "misspecification, so prefer the sandwich or resampled rows, and check the fit."
        )
    if skewed := [label for label in skewed if label not in misfit]:
        notes.append(
            f"The intervals for {listing(skewed)} disagree by a shift, which suggests skew. Prefer "
            "an exact, calibrated, profile or BCa interval to a symmetric one."
        )
    if uneven := [label for label in uneven if label not in misfit]:
        notes.append(
            f"The intervals for {listing(uneven)} disagree in width, which suggests too few rows "
            "for large-sample methods. Prefer an exact, calibrated or studentized interval."
        )
    if compared and not notes:
        notes.append(
            f"The methods agree on {listing(compared)}, to 15% of the width or Monte Carlo error."
        )
    return notes


def _pair(sides: list[tuple[Uncertainty, int]]) -> tuple[list[np.ndarray], np.ndarray]:
    """Two figures, and the Monte Carlo error of their difference."""
    noises = [0.0 if f.mc_error is None else np.nan_to_num(f.mc_error[0, k]) for f, k in sides]
    return [uncertainty.values[0, k] for uncertainty, k in sides], np.hypot(noises[0], noises[1])
