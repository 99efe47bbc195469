"""How results show themselves, in a terminal and in a notebook."""

import html
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelihoodlab.arrays import Array
from likelihoodlab.errors import silence
from likelihoodlab.estimation.layout import Layout

_WIDTH = 88
_MOST_ROWS = 40
_LARGEST_WHOLE = 1e15


class Table(NamedTuple):
    title: str
    index: Any
    columns: Mapping[str, Any]
    notes: Sequence[str]

    @classmethod
    def of_series(cls, title: str, layout: Layout, values: Array, note: str) -> "Table":
        """The range of each entry over many series."""
        with silence():
            spread = np.nanquantile(values, [0, 0.5, 1], axis=0, method="nearest")
        columns = dict(zip(["lowest", "median", "highest"], spread, strict=True))
        return cls(f"{title} over {dict(layout.series.sizes)}", layout.labels, columns, [note])

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns, index=self.index)


class Documented:
    """An object that offers for completion only the attributes that its docstring lists."""

    def __dir__(self) -> list[str]:
        section = (type(self).__doc__ or "").partition("Attributes")[2].partition("Examples")[0]
        listed = re.findall(r"^\s*([\w, ]+) : ", section, re.MULTILINE)
        return ", ".join(listed).split(", ")


class Printed(Documented):
    """A result that prints as its `table`."""

    def table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        table = self.table()
        body = table.frame.to_string(float_format=number, na_rep="nan", max_rows=_MOST_ROWS)
        return as_text(table.title, body, table.notes)

    def _repr_html_(self) -> str:
        table = self.table()
        return as_html(
            table.title, table.frame.to_html(float_format=number, max_rows=_MOST_ROWS), table.notes
        )


class Noted(pd.DataFrame):
    """A table that prints whole, with the sentences in `attrs["notes"]`."""

    @classmethod
    def of(cls, frame: pd.DataFrame, notes: Sequence[str]) -> "Noted":
        table = cls(frame)
        table.attrs["notes"] = list(notes)
        return table

    @property
    def _shown(self) -> pd.DataFrame:
        shown = pd.DataFrame(self).copy()
        for name in self.select_dtypes(float):
            digits = np.full(len(self), 3 if name.endswith(("mc_error", "efficiency")) else 6)
            if name in ("estimate", "lower", "upper") and "se" in self:
                # Enough digits to show the error, however large the value is beside it.
                error = self["se"].fillna((self["upper"] - self["lower"]) / 4).values
                with np.errstate(all="ignore"):
                    needed = np.nan_to_num(np.log10(np.abs(self[name].values / error)))
                digits = np.clip(needed + 3, 6, 16).astype(int)
            shown[name] = [number(*pair) for pair in zip(self[name], digits, strict=True)]
        return shown

    def __repr__(self) -> str:
        return as_text("", self._shown.to_string(max_rows=200), self.attrs.get("notes", []))

    def _repr_html_(self) -> str:
        return as_html("", self._shown.to_html(max_rows=200), self.attrs.get("notes", []))


def number(value: float, digits: int = 6) -> str:
    return (
        f"{value:.0f}"
        if 10.0**digits <= abs(value) < _LARGEST_WHOLE and digits > 3
        else f"{value:.{digits}g}"
    )


def as_text(title: str, body: str, notes: Sequence[str]) -> str:
    return "\n".join(filter(None, [title, body, *(textwrap.fill(note, _WIDTH) for note in notes)]))


def as_html(title: str, body: str, notes: Sequence[str]) -> str:
    heading = f"<b>{html.escape(title)}</b>" if title else ""
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes if note)
    # The classes keep notebooks from reading a label with dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{body}{paragraphs}</div>'


def count_statuses(statuses: Array) -> str:
    names, counts = np.unique(statuses, return_counts=True)
    return ", ".join(f"{counts[i]} {names[i]}" for i in np.argsort(-counts, kind="stable"))
