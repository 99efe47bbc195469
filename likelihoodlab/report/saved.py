"""Read what `to_datatree` saved, where a result could stand in its place."""

import re
from collections.abc import Sequence
from typing import Any

import xarray as xr

from likelihoodlab.errors import ModelError
from likelihoodlab.report.comparison import comparison_of, records_of
from likelihoodlab.report.tree import ESCAPES, FORMAT_VERSION, renamed
from likelihoodlab.studies.study import Study


def read_group(tree: xr.DataTree, name: str) -> xr.Dataset:
    """One group of a tree that `to_datatree` made, under the user's own names."""
    if (found := tree.attrs.get("format_version")) != FORMAT_VERSION:
        cause = "was not made by `to_datatree`" if found is None else f"has format {found}"
        raise ModelError(
            f"This tree {cause}, and this release reads format {FORMAT_VERSION}. "
            "Upgrade, or save it again."
        )
    if f"/{name}" not in tree.groups:
        raise ModelError(f"This tree has no group {name!r}. Pass that result to `to_datatree`.")
    return renamed(tree[name].to_dataset().load(), [pair[::-1] for pair in ESCAPES[::-1]])


def read_study(study: Study | xr.DataTree) -> Study:
    if isinstance(study, xr.DataTree):
        return Study(*(read_group(study, f"study/{name}") for name in Study.__dataclass_fields__))
    if not isinstance(study, Study):
        raise ModelError(f"Give the result of `monte_carlo`, not {type(study).__name__}.")
    return study


def comparison_for(
    results: Sequence[Any],
    methods: Any,
    ci_prob: float | None,
    var_names: Any,
    clusters: Any = None,
) -> xr.Dataset:
    """The comparison of some results, or the part of a saved one that is asked for."""
    if len(results) != 1 or not isinstance(results[0], xr.DataTree):
        level = 0.95 if ci_prob is None else ci_prob
        return comparison_of(records_of(results, methods, level, var_names, clusters), level)
    table = read_group(results[0], "comparison")
    if ci_prob not in (None, table.attrs["ci_prob"]) or clusters is not None:
        raise ModelError(
            f"The tree holds finished intervals, at ci_prob={table.attrs['ci_prob']}. Give other "
            "options to `to_datatree`."
        )
    everything = set(table["variable"].values.tolist())
    for argument, wanted, column, mark in (
        ("methods", methods, "method", " ("),
        ("var_names", var_names, "variable", "["),
    ):
        if wanted is None:
            continue
        stored = [str(label) for label in table[column].values]
        aliases = [
            {label, label.partition(mark)[0], label.partition("wald (")[2][:-1].split(",")[0]}
            for label in stored
        ]
        wanted = {wanted} if isinstance(wanted, str) else set(wanted)
        if absent := wanted - set().union(*aliases):
            raise ModelError(
                f"`{argument}` names {sorted(absent)}, but the tree has {sorted(set(stored))}."
            )
        table = table.isel(entry=[bool(wanted & names) for names in aliases])
    shown = set(table["variable"].values.tolist())
    notes = table.attrs["notes"].splitlines()
    kept = [note for note in notes if _names(note, shown) or not _names(note, everything - shown)]
    return table.assign_attrs(notes="\n".join(kept))


def _names(note: str, labels: set[str]) -> bool:
    """Whether a note has one of the labels in a list of quantities."""
    return any(re.search(rf"(^|(for|on|and|,) ){re.escape(k)}([,:. ]|$)", note) for k in labels)
