"""Errors or limits for each entry of a result, with how they were found and why some are NaN."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from likelihoodlab.errors import warn
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimation.messages import listing
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate

_BECAUSE = {
    Fate.KINK: "the likelihood has a corner there",
    Fate.BETWEEN_KINKS: "the likelihood has a corner there",
    Fate.INTEGER: "the model has a whole-number parameter",
    Fate.SINGULAR: "the likelihood has no curvature there",
    Fate.EDGE: "the estimate is on the edge of its range",
    Fate.WALL: "the estimate is on an edge of the support",
    Fate.TIED: "separate maxima are equally high",
    Fate.FLAT: "the data do not single out one value",
    Fate.RUNAWAY: "there is no finite maximum",
    Fate.COLLAPSED: "the likelihood has no maximum",
    Fate.UNKNOWN: "no maximum was confirmed",
    Fate.NO_DATA: "there are no usable data",
}


class Figures(NamedTuple):
    # Over (series, entry), and for limits also over the two ends.
    values: Array
    # The method of each entry.
    methods: list[str]
    notes: list[str]
    # The Monte Carlo error of each value, for those that are simulated.
    mc_error: Array | None = None

    @classmethod
    def by(
        cls, method: str, values: Array, notes: Iterable[str] = (), mc_error: Any = None
    ) -> "Figures":
        return cls(values, [method] * values.shape[1], list(notes), mc_error)

    def of_entry(self, k: int) -> "Figures":
        mc_error = None if self.mc_error is None else self.mc_error[:, [k]]
        return Figures(self.values[:, [k]], [self.methods[k]], [], mc_error)

    def labelled(self, layout: Layout, **attrs: Any) -> xr.Dataset:
        """What the user gets. Any notes are also raised as one warning."""
        after = {"ci_bound": ["lower", "upper"]} if self.values.ndim == 3 else {}
        note = {"note": " ".join(dict.fromkeys(self.notes))} if self.notes else {}
        dataset = layout.dataset(self.values, after=after)
        dataset.attrs.update(method=_names(self.methods), **attrs, **note)
        for name, part in layout.slices.items():
            dataset[name].attrs.update(method=_names(self.methods[part]), **attrs)
            if self.mc_error is not None and not layout.series.ndim:
                dataset[name].attrs["mc_error"] = self.mc_error[0, part].ravel()
        warn(self.notes)
        return dataset


def _names(methods: list[str]) -> str:
    return ", ".join(dict.fromkeys(methods))


def reasons(
    layout: Layout, fates: Array, withheld: Array, figure: str, remedies: Mapping[Fate, str]
) -> list[str]:
    """A sentence for each cause of a withheld figure. Arrays are over (series, entry)."""
    notes = []
    for fate in map(Fate, np.unique(fates[withheld])):
        affected = withheld & (fates == fate)
        names = named(layout, affected)
        notes.append(
            f"{names}: no {figure}, because {_BECAUSE[fate]}. {remedies.get(fate, '')}".strip()
        )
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
