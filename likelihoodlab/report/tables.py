"""`summary` and `compare`: tables that print with their notes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.arguments import check_choice
from likelihoodlab.errors import ModelError, warn
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.messages import listing
from likelihoodlab.estimation.printing import Noted
from likelihoodlab.report.saved import comparison_for, read_study
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.studies.study import Study
from likelihoodlab.uncertainty.same_data import require_same_data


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
        Or one saved tree, or one study.
    methods : list of str, optional
        Methods of `interval`. A method of `standard_error`, such as "sandwich", stands for the Wald
        interval from it. A result to which none applies keeps its defaults: Wald and the best
        method for a fit, and the best one for any other.
    ci_prob : float
        The level, 0.95 by default.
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


def compare(fits: Mapping[str, Fit] | Iterable[Fit], *, criterion: str = "aic") -> pd.DataFrame:
    """Rank fits to the same data by "aic", "aicc" or "bic". Lower is better.

    Each criterion comes with its difference from the best and its weight. A fit with no maximum
    comes last, with NaN. Fits to different data are refused.

    Parameters
    ----------
    fits : list or dict of Fit
        A dict gives them names.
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
    require_same_data(list(named.values()), "`compare`")
    frame = pd.DataFrame(
        {
            "status": [str(fit.status) for fit in named.values()],
            "n_parameters": [fit.n_parameters for fit in named.values()],
            "log_likelihood": [fit.log_likelihood for fit in named.values()],
        },
        index=pd.Index(named, name="model"),
    )
    aic, bic = np.array([(fit.aic, fit.bic) for fit in named.values()]).T
    n = np.array([fit.likelihood.observed.sample_size[0] for fit in named.values()])
    k = frame["n_parameters"].to_numpy()
    aicc = aic + 2 * k * (k + 1) / np.where(n > k + 1, n - k - 1, np.nan)
    for name, values in (("aic", aic), ("aicc", aicc), ("bic", bic)):
        frame[name] = values
        frame[f"delta_{name}"] = frame[name] - frame[name].min()
        odds = np.exp(-frame[f"delta_{name}"] / 2)
        frame[f"weight_{name}"] = odds / odds.sum()
    notes = []
    if not np.all(n > 1):
        notes.append(
            "AICc and BIC need the sample size. Write the log density with one entry for each "
            "observation."
        )
    if odd := [
        str(name) for name, fit in named.items() if not Diagnosis.is_interior(fit.solution.worst)
    ]:
        notes.append(f"The penalties assume an ordinary maximum, unlike that of {listing(odd)}.")
    observed = [fit.likelihood for fit in named.values() if fit.likelihood.graph.observed]
    if len({likelihood.observed.is_discrete for likelihood in observed}) > 1:
        notes.append(
            "Probabilities of counts are being ranked against densities, which is only rough."
        )
        warn(notes[-1:])
    return Noted.of(frame.sort_values(criterion, kind="stable"), notes)


def _named(fits: Any) -> dict[str, Fit]:
    if isinstance(fits, Fit) or not (fits := fits if isinstance(fits, Mapping) else list(fits)):
        raise ModelError("`compare` takes a list of fits, or a dict from names to fits.")
    for fit in fits.values() if isinstance(fits, Mapping) else fits:
        require(fit, Fit, "`compare`")
        fit.layout.require_one_series("`compare`")
    if isinstance(fits, Mapping):
        return dict(fits)
    names = [str(fit.likelihood.model or "model") for fit in fits]
    unique = [name if names.count(name) == 1 else f"{name} {i}" for i, name in enumerate(names)]
    return dict(zip(unique, fits, strict=True))
