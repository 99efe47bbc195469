"""The draws of `pm.sample`, as rows beside those of the likelihood."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.layout import Layout
from likelihoodlab.estimators.base import within_half_a_turn
from likelihoodlab.sampling_distributions import normal_isf
from likelihoodlab.uncertainty.intervals import tail_areas

# The prior has moved the answer if the posterior's median is this many standard errors beyond where
# a flat prior could put it, or if its interval is less than this share of the likelihood's.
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
    frame = table.to_dataframe()
    # The last interval of the first result is its best one.
    own = frame[frame["source"] == frame["source"].iloc[0]].groupby("variable").last()
    own = own.combine_first(frame.groupby("variable").first()[["estimate"]]).loc[labels]
    if "period" in table.coords:
        periods = frame.groupby("variable")["period"].first()[labels].to_numpy()
        draws = _unwrapped(draws, own["estimate"].to_numpy(), periods)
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
    notes = [*table.attrs["notes"].splitlines(), *_notes(own, rows, table.attrs)]
    if "period" in table.coords:
        rows = rows.assign_coords(period=("entry", periods))
    joined = xr.concat([table, rows], "entry").assign_attrs(notes="\n".join(dict.fromkeys(notes)))
    ranks = [order.index(label) for label in joined["variable"].values]
    return joined.isel(entry=np.argsort(ranks, kind="stable"))


def _unwrapped(draws: Array, estimates: Array, periods: Array) -> Array:
    """The draws of each angle in one piece around their mean direction, beside the estimate."""
    radians = 2 * np.pi / periods
    means = np.angle(np.exp(1j * radians * draws).mean(axis=0)) / radians
    centres = within_half_a_turn(means, np.nan_to_num(estimates), periods)
    return within_half_a_turn(draws, centres, periods)


@np.errstate(all="ignore")
def _notes(fitted: pd.DataFrame, rows: xr.Dataset, attrs: Mapping[str, Any]) -> list[str]:
    notes = ["A posterior's row gives its median, standard deviation and credible interval."]
    # Even under a flat prior the median leaves the estimate, by a number of standard errors of
    # order p / √n. It also follows any skew of the likelihood, towards the middle of its interval.
    p, n = attrs.get("n_parameters", 0), attrs.get("n_units", 1)
    allowed = _NOTABLE_SHIFT + p / np.sqrt(n)
    for row in rows.to_dataframe().itertuples():
        own, effects = fitted.loc[row.variable], []
        width = own.upper - own.lower
        error = np.fmax(own.se, width / (2 * normal_isf((1 - attrs["ci_prob"]) / 2)))
        low, high = np.sort([own.estimate, own.lower + width / 2])
        if own.se > 0 and max(low - row.estimate, row.estimate - high) > allowed * error:
            shift = (row.estimate - own.estimate) / own.se
            side = "above" if shift > 0 else "below"
            effects.append(f"its median is {abs(shift):.1f} standard errors {side} the estimate")
        # Widths differ by a share of order p / n, most where an exact interval is for a count.
        if (row.upper - row.lower) * (1 + p / n) < _NOTABLE_NARROWING * width:
            share = (row.upper - row.lower) / width
            effects.append(f"its interval is {share:.0%} as wide as the likelihood's")
        if effects:
            notes.append(
                f"The prior has moved the {row.source} for {row.variable}: "
                f"{', and '.join(effects)}."
            )
    return notes
