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
# No approximation to a p-value is accurate this far out.
_LEAST_P_VALUE = 1e-10
# With more places than this before or after the point, a number is shown with an exponent.
_MOST_PLACES = 8
# No digits are shown that lie below this share of the width of an interval.
_FINEST_SHARE = 1e-5
# The columns that are often the same in every row.
_SETTINGS = ("ci_prob", "method", "status", "mc_error")
_MARKDOWN_SPECIAL, _LATEX_SPECIAL = r"[\\`*_\[\]<>|$~&]", r"[\\&%$#_{}~^<>|]|^[\[*]"
_LATEX_NAMES = {
    "\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum",
    "<": "textless", ">": "textgreater", "|": "textbar",
}  # fmt: skip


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

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        """The table as text, and its notes. A column that never changes is stated once."""
        shown = pd.DataFrame(self).copy()
        for name in self.select_dtypes(float):
            digits = 3 if name.endswith(("mc_error", "efficiency", "p_value")) else 6
            shown[name] = [number(value, digits) for value in self[name]]
        for name in {"df", "denominator_df"} & {*self.select_dtypes(float)}:
            shown[name] = ["" if np.isnan(value) else f"{value:.1f}" for value in self[name]]
        if "p_value" in self:
            shown["p_value"] = [_p_value(value) for value in self["p_value"]]
        if {"se", "lower", "upper"} <= {*self}:
            errors = self["se"].fillna((self["upper"] - self["lower"]) / 4)
            # A positive quantity with a skewed interval still shows the digits of its lower end.
            is_positive, width = self["lower"] > 0, self["upper"] - self["lower"]
            errors = errors.clip(upper=self["lower"].where(is_positive, np.inf))
            errors = errors.clip(lower=_FINEST_SHARE * width.where(np.isfinite(width), 0))
            # All the rows of one quantity have the same digits, unless a figure would then vanish.
            errors = errors.where(errors > 0).groupby(level="variable").transform("min")
            for name in {"estimate", "se", "lower", "upper"} & {*self}:
                own = errors.clip(upper=self[name].where(is_positive & (self[name] > 0), np.inf))
                shown[name] = [to_error(*pair) for pair in zip(self[name], own, strict=True)]
        shown = shown.mask(pd.DataFrame(self).isna(), "")
        constant = [k for k in _SETTINGS if k in self and len(self) > 1 and shown[k].nunique() == 1]
        constant += [
            k for k in ("se", "p_value") if k in self and self[k].isna().all() and "lower" in self
        ]
        facts = [
            f"{k} is {shown[k].iloc[0]}"
            for k in constant
            if shown[k].iloc[0] not in ("0", "nan", "")
        ]
        notes = [f"In every row, {', '.join(facts)}."] if facts else []
        return shown.drop(columns=constant), notes + self.attrs.get("notes", [])

    def __repr__(self) -> str:
        shown, notes = self._shown()
        return as_text("", shown.to_string(max_rows=200), notes)

    def _repr_html_(self) -> str:
        shown, notes = self._shown()
        return as_html("", shown.to_html(max_rows=200), notes)

    def to_html(self, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        """With the digits that it prints, as the next two have."""
        return self._shown()[0].to_html(*arguments, **options)

    def to_latex(self, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        shown = _with_text(self._shown()[0], _LATEX_SPECIAL, _in_latex)
        alignment = "l" * shown.index.nlevels * options.get("index", True) + "r" * len(
            options.get("columns") or shown.columns
        )
        return shown.to_latex(
            *arguments,
            **{"column_format": alignment, "multirow": False, **options, "escape": False},
        )

    def to_markdown(self, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        shown = _with_text(self._shown()[0], _MARKDOWN_SPECIAL, r"\\\g<0>")
        has_index = options.pop("index", True)
        flat = shown.reset_index(allow_duplicates=True) if has_index else shown
        return flat.to_markdown(*arguments, **{"index": False, "disable_numparse": True, **options})


def _in_latex(found: re.Match[str]) -> str:
    if (character := found[0]) in _LATEX_NAMES:
        return f"\\{_LATEX_NAMES[character]}{{}}"
    # At the start of a row, these two would be read as part of the line break before it.
    return f"{{{character}}}" if character in "[*" else f"\\{character}"


def _with_text(table: pd.DataFrame, special: str, replacement: Any) -> pd.DataFrame:
    """With every label and cell escaped and on one line, so that none is taken for markup."""

    def escaped(value: Any) -> str:
        return re.sub(special, replacement, " ".join(str(value).split()))

    names = [name and escaped(name) for name in table.index.names]
    return table.map(escaped).rename(index=escaped, columns=escaped).rename_axis(index=names)


def _p_value(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"<{_LEAST_P_VALUE:g}" if value < _LEAST_P_VALUE else number(value, 3)


def to_error(value: float, error: float) -> str:
    """The value, to the place of the second digit of its error."""
    if not np.isfinite([value, error]).all():
        return number(value)
    places = 1 - int(np.floor(np.log10(error)))
    if -_MOST_PLACES < places < _MOST_PLACES:
        return f"{round(value, places) + 0.0:.{max(places, 0)}f}"
    size = int(np.floor(np.log10(abs(value)))) if value else -places
    return f"{value:.{np.clip(size + places, 0, 16)}e}"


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
