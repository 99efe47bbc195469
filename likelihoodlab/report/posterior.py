"""The draws of `pm.sample`, as rows beside those of the likelihood."""

from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.uncertainty.intervals import tail_areas

# The prior has moved the answer if the posterior's median is this many of the likelihood's standard
# errors from the estimate, or if its interval is less than this share of the likelihood's.
_NOTABLE_SHIFT, _NOTABLE_NARROWING = 0.5, 0.8


def is_sampled(result: Any) -> bool:
    """Whether it is ArviZ's container of a posterior, and not a tree that `to_datatree` made."""
    return hasattr(result, "posterior") and "format_version" not in getattr(result, "attrs", {})


def with_posterior(table: xr.Dataset, sampled: Any, source: str) -> xr.Dataset:
    """A comparison with a row for each of its quantities that was sampled."""
    if table["estimate"].ndim > 1:
        raise ModelError("A posterior can stand only beside the fit of one data set.")
    order = list(dict.fromkeys(table["variable"].values.tolist()))
    names = {label.partition("[")[0] for label in order}
    posterior = xr.Dataset({k: v for k, v in sampled.posterior.data_vars.items() if k in names})
    labels: list[str] = []
    if posterior:
        layout = Layout.of(posterior.transpose("chain", "draw", ...), ["chain", "draw"])
        labels = [label for label in order if label in layout.labels]
    if not labels:
        raise ModelError(
            f"The posterior has none of the fit's quantities, such as {order[0]!r}. Sample the "
            "model that was fitted."
        )
    draws = layout.entries(posterior)[:, [layout.labels.index(label) for label in labels]]
    below, above = tail_areas(table.attrs["ci_prob"])
    lower, median, upper = np.quantile(draws, [below, 0.5, 1 - above], axis=0)
    columns = {"estimate": median, "se": draws.std(axis=0, ddof=1), "lower": lower, "upper": upper}
    columns |= {"mc_error": np.full(len(labels), np.nan), "status": np.full(len(labels), "")}
    rows = xr.Dataset(
        {name: ("entry", values) for name, values in columns.items()},
        {
            "variable": ("entry", labels),
            "source": ("entry", [source] * len(labels)),
            "method": ("entry", ["equal-tailed"] * len(labels)),
        },
    )
    notes = [*table.attrs["notes"].splitlines(), *_notes(table, rows)]
    joined = xr.concat([table, rows], "entry").assign_attrs(notes="\n".join(dict.fromkeys(notes)))
    ranks = [order.index(label) for label in joined["variable"].values]
    return joined.isel(entry=np.argsort(ranks, kind="stable"))


def _notes(table: xr.Dataset, rows: xr.Dataset) -> list[str]:
    notes = ["A posterior's row gives its median, standard deviation and credible interval."]
    frame = table.to_dataframe()
    frame = frame[frame["source"] == frame["source"].iloc[0]].groupby("variable").last()
    for row in rows.to_dataframe().itertuples():
        own, effects = frame.loc[row.variable], []
        if own.se > 0 and abs(shift := (row.estimate - own.estimate) / own.se) > _NOTABLE_SHIFT:
            side = "above" if shift > 0 else "below"
            effects.append(f"its median is {abs(shift):.1f} standard errors {side} the estimate")
        if (row.upper - row.lower) < _NOTABLE_NARROWING * (width := own.upper - own.lower):
            share = (row.upper - row.lower) / width
            effects.append(f"its interval is {share:.0%} as wide as the likelihood's")
        if effects:
            notes.append(
                f"The prior has moved the {row.source} for {row.variable}: "
                f"{', and '.join(effects)}."
            )
    return notes
