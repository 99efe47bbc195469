"""`summary` and `compare`: tables that print with their notes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.arguments import check_choice
from likelihoodlab.errors import DataError, ModelError, warn
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.messages import listing
from likelihoodlab.estimation.printing import Noted
from likelihoodlab.progress import shows_progress
from likelihoodlab.report.saved import comparison_for, read_study, saved_fits
from likelihoodlab.report.tree import observed_group, verdict_group
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.studies.study import Study
from likelihoodlab.uncertainty.same_data import require_same_data


@shows_progress("Summarising")
def summary(
    *results: Any,
    methods: str | Iterable[str] | None = None,
    ci_prob: float | None = None,
    var_names: str | Iterable[str] | None = None,
    clusters: Any = None,
) -> pd.DataFrame:
    """Estimates, errors and intervals from several results and methods, side by side.

    The table prints with notes, which are also in `attrs["notes"]`: the verdict on an irregular
    fit, why a figure is NaN, where the methods disagree, and which one to report.

    Parameters
    ----------
    *results : Fit, Estimate, Bootstrap or Jackknife
        Or one saved tree, or one study. The result of `pm.sample` may stand beside a fit.
    methods : list of str, optional
        Methods of `interval`. A method of `standard_error`, such as "sandwich", stands for the Wald
        interval from it. A result to which none applies keeps its defaults: Wald and the best
        method for a fit, and the best one for any other.
    ci_prob : float
        The level, 0.95 by default. A saved tree gives its bootstrap intervals at any level.
    var_names : str or list of str, optional
        Variables, deterministics, or single entries such as "beta[age]".
    clusters : array-like, optional
        A label for each row, for "jackknife", which is then among the defaults, and "sandwich".

    Returns
    -------
    pandas.DataFrame
        A row for each variable, source and method. `mc_error` is the larger Monte Carlo error of
        the two ends. `se` is NaN for intervals from the likelihood itself, which use none.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> table = ll.summary(ll.fit(ll.Exponential(), [0.5, 1.5, 4.0]))
    >>> table.index.get_level_values("method").tolist()
    ['wald (observed)', 'exact']
    """
    only = results[0] if len(results) == 1 else None
    if isinstance(only, Study) or (
        isinstance(only, xr.DataTree) and set(only.children) == {"study"}
    ):
        return read_study(only).frame
    table = comparison_for(results, methods, ci_prob, var_names, clusters)
    series = [dim for dim in table["estimate"].dims if dim != "entry"]
    frame = (
        table.to_dataframe([*series, "entry"]).reset_index().assign(ci_prob=table.attrs["ci_prob"])
    )
    frame = frame.set_index([*series, "variable", "source", "method"])
    columns = ["estimate", "se", "lower", "upper", "ci_prob", "mc_error", "status"]
    return Noted.of(frame[columns], table.attrs["notes"].splitlines())


def compare(
    fits: Mapping[str, Any] | Iterable[Any] | xr.DataTree, *, criterion: str = "aic"
) -> pd.DataFrame:
    """Rank fits to the same data by "aic", "aicc" or "bic". Lower is better.

    Each criterion comes with its difference from the best and its weight. A fit with no maximum
    comes last, with NaN. Fits to different data are refused.

    Parameters
    ----------
    fits : list or dict of Fit
        A dict gives them names. A saved tree stands for the fits that it holds.
    criterion : {"aic", "aicc", "bic"}
        The column to sort by.

    Returns
    -------
    pandas.DataFrame
        A row for each fit, best first.

    References
    ----------
    Burnham and Anderson (2002), Model Selection and Multimodel Inference.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> data = [9.0, 9.5, 10.0, 10.2, 10.5, 11.0]
    >>> ll.compare([ll.fit(ll.Exponential(), data), ll.fit(ll.Normal(), data)]).index.tolist()
    ['Normal()', 'Exponential()']
    """
    check_choice("criterion", criterion, ["aic", "aicc", "bic"])
    named = _named(fits)
    entries = list(named.values())
    live = [one for one in entries if isinstance(one, Fit)]
    require_same_data(live, "`compare`")
    groups = [
        (verdict_group(one), observed_group(one)) if isinstance(one, Fit) else one
        for one in entries
    ]
    if len(live) < len(entries):
        _require_same_saved_data(groups)
    verdicts = pd.DataFrame([{k: v.item() for k, v in verdict.items()} for verdict, _ in groups])
    aic, bic, height = (verdicts[name].to_numpy() for name in ("aic", "bic", "log_likelihood"))
    # The criteria hold the number of parameters and the sample size, which format 1 does not save.
    k = np.round(aic / 2 + height)
    k[[isinstance(one, Fit) for one in entries]] = [fit.estimability.rank[0] for fit in live]
    n = np.round(np.exp((bic + 2 * height) / k))
    frame = pd.DataFrame(
        {
            "status": verdicts["status"].to_numpy(),
            "n_parameters": k if np.isnan(k).any() else k.astype(int),
            "log_likelihood": height,
        },
        index=pd.Index(named, name="model"),
    )
    aicc = aic + 2 * k * (k + 1) / np.where(n > k + 1, n - k - 1, np.nan)
    for name, values in (("aic", aic), ("aicc", aicc), ("bic", bic)):
        frame[name] = values
        frame[f"delta_{name}"] = frame[name] - frame[name].min()
        odds = np.exp(-frame[f"delta_{name}"] / 2)
        frame[f"weight_{name}"] = odds / odds.sum()
    notes = []
    if np.any(np.isfinite(aic) & ~(n > 1)):
        notes.append(
            "AICc and BIC need the sample size. Write the log density with one entry for each "
            "observation."
        )
    is_odd = ~np.isin(frame["status"], ["ok", "local"])
    is_odd[[isinstance(one, Fit) for one in entries]] = [
        not Diagnosis.is_interior(fit.solution.worst) for fit in live
    ]
    if odd := list(map(str, frame.index[is_odd])):
        notes.append(f"The penalties assume an ordinary maximum, unlike that of {listing(odd)}.")
    observed = [fit.likelihood for fit in live if fit.likelihood.graph.observed]
    if len({likelihood.observed.is_discrete for likelihood in observed}) > 1:
        notes.append(
            "Probabilities of counts are being ranked against densities, which is only rough."
        )
        warn(notes[-1:])
    return Noted.of(frame.sort_values(criterion, kind="stable"), notes)


def _named(fits: Any) -> dict[str, Any]:
    """Each fit, or its saved verdict and observations."""
    fits = [fits] if isinstance(fits, xr.DataTree) else fits
    if isinstance(fits, Fit) or not (fits := fits if isinstance(fits, Mapping) else list(fits)):
        raise ModelError("`compare` takes a list of fits, or a dict from names to fits.")
    found: list[tuple[Any, Any]] = []
    for key, fit in fits.items() if isinstance(fits, Mapping) else ((None, one) for one in fits):
        if isinstance(fit, xr.DataTree):
            if not (saved := saved_fits(fit)) or saved[0][0]["aic"].ndim:
                raise ModelError("`compare` needs trees that hold fits, each of a single data set.")
            found += [
                (one[0].attrs.get("model", "model") if key is None else key, one) for one in saved
            ]
        else:
            require(fit, Fit, "`compare`")
            fit.layout.require_one_series("`compare`")
            found.append((str(fit.likelihood.declared or "model") if key is None else key, fit))
    names = [name for name, _ in found]
    return {k if names.count(k) == 1 else f"{k} {i}": fit for i, (k, fit) in enumerate(found)}


def _require_same_saved_data(groups: list[tuple[xr.Dataset, xr.Dataset]]) -> None:
    if any(verdict.attrs.get("criterion") == "reml" for verdict, _ in groups):
        raise ModelError(
            "A saved REML fit cannot be compared. Compare the fits before saving them."
        )

    def table(observed: xr.Dataset) -> pd.Series:
        if "counts" in observed:
            names = [
                k for k in ("y", "y_lower", "y_upper", "y_floor", "y_ceiling") if k in observed
            ]
            frame = observed[[*names, "counts"]].to_dataframe()
        else:
            values = np.concatenate([[], *(one.values.ravel() for one in observed.values())])
            names, frame = ["y"], pd.DataFrame({"y": values, "counts": 1.0})
        return frame.groupby(names)["counts"].sum()

    first, *others = (table(observed) for _, observed in groups)
    if not all(first.equals(other) for other in others):
        raise DataError("`compare` needs fits to the same data, but the saved observations differ.")
