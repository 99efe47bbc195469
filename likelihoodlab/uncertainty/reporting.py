"""Errors or limits for each entry of a result, with how they were found and why some are NaN."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from likelihoodlab.arrays import Array
from likelihoodlab.errors import warn
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.messages import listing
from likelihoodlab.solvers import Diagnosis

_BECAUSE = {
    Diagnosis.KINK: "the likelihood has a corner there",
    Diagnosis.BETWEEN_KINKS: "the likelihood has a corner there",
    Diagnosis.INTEGER: "the model has a whole-number parameter",
    Diagnosis.SINGULAR: "the likelihood has no curvature there",
    Diagnosis.BOUND: "the estimate is on the edge of its range",
    Diagnosis.CONSTRAINT: "the estimate is on an edge of the support",
    Diagnosis.TIED: "separate maxima are equally high",
    Diagnosis.FLAT: "the data do not single out one value",
    Diagnosis.RUNAWAY: "there is no finite maximum",
    Diagnosis.COLLAPSED: "the likelihood has no maximum",
    Diagnosis.UNKNOWN: "no maximum was confirmed",
    Diagnosis.NO_DATA: "there are no usable data",
}


class Method(StrEnum):
    """The ways of finding an interval from a likelihood. Errors and resamples have other names."""

    EXACT = "exact"
    WALD = "wald"
    PROFILE = "profile"
    RSTAR = "rstar"
    ADJUSTED = "adjusted"
    CALIBRATED = "calibrated"
    CHANGE_POINT = "change_point"
    MID_P = "mid_p"


class Uncertainty(NamedTuple):
    # Over (series, entry), and for limits also over the two ends.
    values: Array
    # The method of each entry.
    methods: list[Method | str]
    notes: list[str]
    # The Monte Carlo error of each value, for those that are simulated.
    mc_error: Array | None = None
    # For errors that rest on few clusters or rows: the degrees of freedom of each series.
    freedom: Array | None = None
    # The errors and the scale on which any Wald intervals among them rest.
    wald_basis: str = ""

    @classmethod
    def by(
        cls, method: str, values: Array, notes: Iterable[str] = (), mc_error: Any = None
    ) -> "Uncertainty":
        return cls(values, [method] * values.shape[1], list(notes), mc_error)

    @classmethod
    def joined(cls, parts: Sequence["Uncertainty"]) -> "Uncertainty":
        """The entries of several, side by side."""
        errors = [np.zeros(p.values.shape) if p.mc_error is None else p.mc_error for p in parts]
        is_simulated = any(part.mc_error is not None for part in parts)
        return cls(
            np.concatenate([part.values for part in parts], axis=1),
            [method for part in parts for method in part.methods],
            [note for part in parts for note in part.notes],
            np.concatenate(errors, axis=1) if is_simulated else None,
        )

    def is_by(self, *methods: Method) -> Array:
        return np.array([one in methods for one in self.methods], bool)

    @property
    def names(self) -> list[str]:
        """Each entry's method as the user sees it."""
        wald = f"{Method.WALD} ({self.wald_basis})"
        return [
            wald if one == Method.WALD and self.wald_basis else str(one) for one in self.methods
        ]

    def of_entry(self, k: int) -> "Uncertainty":
        mc_error = None if self.mc_error is None else self.mc_error[:, [k]]
        return Uncertainty(self.values[:, [k]], [self.methods[k]], [], mc_error)

    def updated(self, entries: Array, other: "Uncertainty") -> "Uncertainty":
        """The same, with another's figures for some of the entries."""
        values, methods, mc_error = self.values.copy(), np.array(self.methods, object), None
        values[:, entries], methods[entries] = other.values, other.methods
        if other.mc_error is not None:
            mc_error = np.zeros(values.shape)
            mc_error[:, entries] = other.mc_error
        notes, basis = self.notes + other.notes, self.wald_basis or other.wald_basis
        return Uncertainty(values, methods.tolist(), notes, mc_error, wald_basis=basis)

    def labelled(self, layout: Layout, **attrs: Any) -> xr.Dataset:
        """What the user gets. Any notes are also raised as one warning."""
        after = {"ci_bound": ["lower", "upper"]} if self.values.ndim == 3 else {}
        note = {"note": " ".join(dict.fromkeys(self.notes))} if self.notes else {}
        dataset = layout.dataset(self.values, after=after)
        dataset.attrs.update(method=_listed(self.names), **attrs, **note)
        for name, part in layout.slices.items():
            dataset[name].attrs.update(method=_listed(self.names[part]), **attrs)
            if self.mc_error is not None and not layout.series.ndim:
                dataset[name].attrs["mc_error"] = self.mc_error[0, part].ravel()
        warn(self.notes)
        return dataset


def _listed(methods: list[str]) -> str:
    return ", ".join(dict.fromkeys(methods))


def reasons(
    layout: Layout,
    diagnoses: Array,
    withheld: Array,
    figure: str,
    remedies: Mapping[Diagnosis, str],
) -> list[str]:
    """A sentence for each cause of a withheld figure. Arrays are over (series, entry)."""
    notes = []
    for diagnosis in map(Diagnosis, np.unique(diagnoses[withheld])):
        affected = withheld & (diagnoses == diagnosis)
        names, remedy = named(layout, affected), remedies.get(diagnosis, "")
        notes.append(f"{names}: no {figure}, because {_BECAUSE[diagnosis]}. {remedy}".strip())
    return notes


def in_pieces(label: str, pieces: Sequence[Sequence[float]]) -> str:
    spans = ", ".join(f"[{low:.6g}, {high:.6g}]" for low, high in pieces)
    return (
        f"The confidence set of {label} is in {len(pieces)} pieces: {spans}. "
        "The interval spans them all."
    )


def named(layout: Layout, affected: Any) -> str:
    """The entries that are affected in any series."""
    names = listing([layout.labels[k] for k in np.flatnonzero(affected.any(axis=0))])
    return f"{names} in {affected.any(axis=1).sum()} series" if len(affected) > 1 else names
