"""Where an estimate's methods disagree, whether a test blames the model, and which to report."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.messages import listing
from likelihoodlab.estimation.results import PointEstimate, Result
from likelihoodlab.uncertainty.hypotheses.information_matrix import is_misspecified
from likelihoodlab.uncertainty.information import ROBUST
from likelihoodlab.uncertainty.reporting import Uncertainty
from likelihoodlab.uncertainty.resampling.dependence import serial_correlation
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap

# Differences that would change what is reported: in an error, and in an end over the width.
_ERROR_RATIO, _END_SHARE = 1.2, 0.15

# The likelihood's and the bootstrap's methods, from the one that holds its level best.
_RANKING = (
    "exact", "wald (kenward-roger, satterthwaite", "wald (observed, satterthwaite", "rstar",
    "calibrated", "profile", "studentized", "bca", "wald (jackknife",
)  # fmt: skip


class Record(NamedTuple):
    """The errors and intervals of one result by one method."""

    result: Result
    source: str
    errors: Uncertainty
    limits: Uncertainty
    has_clusters: bool = False

    @property
    def identity(self) -> int:
        return self.result.point.identity

    @property
    def trusts_model(self) -> bool:
        if isinstance(self.result, Bootstrap):
            return self.result.method == "parametric"
        return isinstance(self.result, Fit) and not self.errors.methods[0].endswith(ROBUST)

    @property
    def has_groups(self) -> bool:
        if isinstance(self.result, Bootstrap):
            return self.result.method == "block" or self.result.plan.clusters is not None
        return self.has_clusters

    @property
    def allows_for_dependence(self) -> bool:
        return self.has_groups or self.errors.freedom is not None


def advice(point: PointEstimate, records: Sequence[Record]) -> list[str]:
    """Notes on the records of one estimate, which end with the interval to report."""
    notes, is_misfit = _disagreements(point, records)
    dependent = [record for record in records if record.allows_for_dependence]
    if not dependent and (correlation := serial_correlation(point)) is not None:
        return [
            *notes,
            f"Neighbouring rows are clearly related (correlation {correlation:.2f}). If their "
            "order means something, none of these intervals holds: report that of "
            '`bootstrap(..., method="block")`, or model the dependence.',
        ]
    robust = [record for record in records if is_misfit and not record.trusts_model]
    return notes + _choice(dependent or robust or records) * (len(records) > 1)


def _choice(records: Sequence[Record]) -> list[str]:
    best: dict[str, tuple[int, str]] = {}
    for result, source, _, limits, _ in records:
        for k, (label, method) in enumerate(zip(result.layout.labels, limits.names, strict=True)):
            rank = next((i for i, start in enumerate(_RANKING) if method.startswith(start)), 99)
            if not np.isnan(limits.values[0, k]).any() and rank < best.get(label, (100,))[0]:
                best[label] = rank, f"the {method} interval of the {source}"
    names = list(dict.fromkeys(name for _, name in best.values()))
    if len(names) > 1:
        names = [f"{n} for {listing([k for k in best if best[k][1] == n])}" for n in names]
    return [f"Report {', and '.join(names)}."] if names else []


@np.errstate(all="ignore")
def _disagreements(point: PointEstimate, columns: Sequence[Record]) -> tuple[list[str], bool]:
    """A sentence for each kind of difference, or for none, and whether the model is wrong."""
    ratios: dict[str, float] = {}
    differing: list[str] = []
    compared: list[str] = []
    divided: list[str] = []
    for a, b in combinations(sorted(columns, key=lambda column: not column.trusts_model), 2):
        for label in (label for label in a.result.layout.labels if label in b.result.layout.labels):
            sides = [(column, column.result.layout.labels.index(label)) for column in (a, b)]
            (se_a, se_b), se_noise = _pair([(column.errors, k) for column, k in sides])
            (ends_a, ends_b), noise = _pair([(column.limits, k) for column, k in sides])
            compared += [label] * bool(np.isfinite(ends_a).all() and not np.isnan(ends_b).any())
            has_zero = {bool(ends[0] <= 0 <= ends[1]) for ends in (ends_a, ends_b)}
            # An end below zero says nothing about a quantity that cannot be negative.
            is_signed = a.result.point.limits[sides[0][1], 0] < 0
            divided += [label] * (label in compared[-1:] and len(has_zero) > 1 and bool(is_signed))
            shift = ends_b - ends_a
            width = np.fmin(np.ptp(ends_a), np.ptp(ends_b))
            apart = (
                abs(np.log(se_b / se_a)) > np.log(_ERROR_RATIO) and abs(se_b - se_a) > 3 * se_noise
            )
            # Errors that allow for dependence answer another question, which no test here asks.
            is_robust = not (b.trusts_model or b.has_groups)
            if apart and a.trusts_model and is_robust and np.isfinite(se_b):
                ratios[label] = se_b / se_a
            if np.any(np.abs(shift) > np.fmax(_END_SHARE * width, 3 * noise)):
                differing.append(label)
    notes = []
    # Robust errors are noisy, and among several quantities one is often far off by chance.
    is_misfit = bool(ratios) and isinstance(point, Fit) and is_misspecified(point)
    if is_misfit:
        times = listing([f"{ratio:.2g} times for {label}" for label, ratio in ratios.items()])
        notes.append(
            f"The errors disagree: those that do not trust the model are {times}. The "
            "information-matrix test finds misspecification, so prefer the sandwich or resampled "
            "rows, and check the fit."
        )
    if differing := [label for label in differing if not (is_misfit and label in ratios)]:
        notes.append(f"The intervals for {listing(differing)} differ by over 15% of their width.")
    if divided:
        notes.append(
            f"The intervals for {listing(divided)} differ on whether zero is included, so the "
            "evidence against zero is borderline."
        )
    if compared and not notes:
        notes.append(
            f"The methods agree on {listing(compared)}, to 15% of the width or Monte Carlo error."
        )
    return notes, is_misfit


def _pair(sides: list[tuple[Uncertainty, int]]) -> tuple[list[np.ndarray], np.ndarray]:
    """Two figures, and the Monte Carlo error of their difference."""
    noises = [0.0 if f.mc_error is None else np.nan_to_num(f.mc_error[0, k]) for f, k in sides]
    return [uncertainty.values[0, k] for uncertainty, k in sides], np.hypot(noises[0], noises[1])
