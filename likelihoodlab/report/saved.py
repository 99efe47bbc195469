"""Read what `to_datatree` saved, where a result could stand in its place."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.report.comparison import comparison_of, records_of
from likelihoodlab.report.posterior import is_sampled, with_posterior
from likelihoodlab.report.tree import ESCAPES, FORMAT_VERSION, renamed
from likelihoodlab.studies.study import Study
from likelihoodlab.uncertainty.intervals import tail_areas
from likelihoodlab.uncertainty.resampling.bootstrap_intervals import Draws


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
    if posteriors := [one for one in results if is_sampled(one)]:
        if not (others := [one for one in results if not is_sampled(one)]):
            raise ModelError("A posterior is shown beside a fit. Give the result of `fit` as well.")
        table = comparison_for(others, methods, ci_prob, var_names, clusters)
        for i, sampled in enumerate(posteriors):
            table = with_posterior(table, sampled, f"posterior {i + 1}" if i else "posterior")
        return table
    if len(results) != 1 or not isinstance(results[0], xr.DataTree):
        level = 0.95 if ci_prob is None else ci_prob
        return comparison_of(records_of(results, methods, level, var_names, clusters), level)
    table = read_group(results[0], "comparison")
    if clusters is not None:
        raise ModelError("The tree holds finished intervals. Give `clusters` to `to_datatree`.")
    if ci_prob not in (None, table.attrs["ci_prob"]):
        table = _at_another_level(results[0], table, ci_prob)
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


@np.errstate(all="ignore")
def _at_another_level(tree: xr.DataTree, table: xr.Dataset, ci_prob: Any) -> xr.Dataset:
    """The rows that the saved replicates can give again."""
    tails, parts = tail_areas(ci_prob), []
    for suffix in _suffixes(tree, "bootstrap"):
        replicates = read_group(tree, f"bootstrap{suffix}").isel(chain=0)
        series = ["draw", *map(str, table["estimate"].dims[:-1])]
        layout = Layout.of(replicates, series)
        is_own = table["source"] == replicates.attrs["source"]
        values = layout.entries(replicates).reshape(replicates.sizes["draw"], -1, layout.size)
        acceleration = np.full(values.shape[1:], np.nan)
        if has_bca := f"acceleration{suffix}" in tree.children:
            saved = read_group(tree, f"acceleration{suffix}")
            acceleration = Layout.of(saved, series[1:]).entries(saved)
        for method in ("percentile", "basic", "normal", "bca"):
            rows = table.isel(entry=(is_own & (table["method"] == method)).values).copy(deep=True)
            which = [layout.labels.index(label) for label in rows["variable"].values]
            if not which:
                continue
            estimate = rows["estimate"].values.reshape(-1, len(which))
            draws = Draws(values[:, :, which], estimate, acceleration[:, which])
            # Version 0.1.0 did not save what the BCa interval needs.
            method = "percentile" if method == "bca" and not has_bca else method
            found = getattr(draws, method)(np.array([tails[0], 1 - tails[1]]))
            for end, name in enumerate(("lower", "upper")):
                rows[name] = rows[name].where(
                    rows[name].isnull(), found[..., end].reshape(rows[name].shape)
                )
            rows["mc_error"] = rows["mc_error"] * np.nan
            parts.append(rows.assign_coords(method=("entry", [method] * len(which))))
    if not parts:
        raise ModelError(
            f"The tree holds finished intervals, at ci_prob={table.attrs['ci_prob']}, and no "
            "replicates that give them at another level. Give `ci_prob` to `to_datatree`."
        )
    note = "Only the intervals from saved replicates can be worked out at another level."
    return xr.concat(parts, "entry").assign_attrs(ci_prob=ci_prob, notes=note)


def _suffixes(tree: xr.DataTree, group: str) -> list[str]:
    names = (re.fullmatch(rf"{group}(_\d+)?", name) for name in tree.children)
    return [found[1] or "" for found in names if found]


def saved_fits(tree: xr.DataTree) -> list[tuple[xr.Dataset, xr.Dataset]]:
    """The verdict and the observations of each fit in a tree."""
    groups = (
        [read_group(tree, f"{k}{s}") for k in ("fit", "observed_data")]
        for s in _suffixes(tree, "fit")
    )
    return [(verdict, observed) for verdict, observed in groups if "aic" in verdict]


def _names(note: str, labels: set[str]) -> bool:
    """Whether a note has one of the labels in a list of quantities."""
    return any(re.search(rf"(^|(for|on|and|,) ){re.escape(k)}([,:. ]|$)", note) for k in labels)
