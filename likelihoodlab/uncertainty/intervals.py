"""`interval`: choose a method, or take the user's, for every kind of result."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import stats

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, check_choice, check_probability, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.lazy import for_each_chunk
from likelihoodlab.estimation.results import Result
from likelihoodlab.execution import check_draws
from likelihoodlab.solvers import Diagnosis, Space
from likelihoodlab.uncertainty.information import INFORMATIONS
from likelihoodlab.uncertainty.profiles.calibration import calibrated_limits
from likelihoodlab.uncertainty.profiles.profile_intervals import SIDES, profile_limits
from likelihoodlab.uncertainty.reporting import Uncertainty, named
from likelihoodlab.uncertainty.resampling.bootstrap_intervals import METHODS as OF_BOOTSTRAPS
from likelihoodlab.uncertainty.resampling.bootstrap_intervals import bootstrap_limits
from likelihoodlab.uncertainty.resampling.jackknife import Jackknife
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap
from likelihoodlab.uncertainty.standard_errors import OF_ESTIMATES, errors_of
from likelihoodlab.uncertainty.transformed_intervals import limits_through_parameters

OF_FITS = ("wald", "profile", "calibrated", "exact")
ALL_METHODS = (*OF_FITS, *INFORMATIONS, *OF_ESTIMATES, *OF_BOOTSTRAPS)
# Below these numbers for each parameter, the chi-squared cut-off of a profile is too small.
_FEW_ROWS, _FEW_EVENTS = 50, 10
# Rows times squared parameters beyond which calibration takes minutes, and is not the default.
_DEAREST_DEFAULT = 1e6


class Request(NamedTuple):
    """What is asked of an interval."""

    # The chance of missing the truth below the interval, and above it.
    tails: Array
    method: str | None = None
    covariance: str | None = None
    clusters: Any = None
    scale: str | None = None
    draws: int = 1999
    seed: int = 0
    progressbar: bool = False


def requests_for(result: Result, names: Iterable[str | None], base: Request) -> list[Request]:
    """Those of the named methods that apply. A kind of error stands for its Wald interval."""
    methods: tuple[str, ...] = OF_BOOTSTRAPS if isinstance(result, Bootstrap) else ("wald",)
    errors: tuple[str, ...] = OF_ESTIMATES if isinstance(result, Estimate) else ()
    if isinstance(result, Fit):
        methods, errors = OF_FITS, INFORMATIONS
    return [
        base._replace(covariance=name) if name in errors else base._replace(method=name)
        for name in names
        if name in (None, *methods, *errors)
    ]


def tail_areas(ci_prob: float, alternative: Any = "two-sided") -> Array:
    check_probability("ci_prob", ci_prob)
    if isinstance(alternative, tuple | list):
        tails = np.array(alternative, float)
        if (
            tails.shape != (2,)
            or tails.min() < 0
            or not abs(tails.sum() + ci_prob - 1) < tol.SAME_VALUE
        ):
            raise ModelError(
                f"`alternative={alternative!r}` must be two tail areas that sum to 1 - ci_prob, "
                f"which is {1 - ci_prob:.6g}."
            )
        return tails
    shares = {"two-sided": [0.5, 0.5], "less": [0.0, 1.0], "greater": [1.0, 0.0]}
    check_choice("alternative", alternative, shares)
    return (1 - ci_prob) * np.array(shares[alternative])


@for_each_chunk
def interval(
    result: Result,
    *,
    method: str | None = None,
    ci_prob: float = 0.95,
    alternative: str | tuple[float, float] = "two-sided",
    var_names: str | Iterable[str] | None = None,
    covariance: str | None = None,
    clusters: Any = None,
    scale: str | None = None,
    draws: int = 1999,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """Confidence intervals, over `ci_bound`. docs/intervals.md helps to choose a method.

    An end that is never reached is the bound of the parameter, or infinite. An interval that
    theory does not support is NaN, with the reason in `attrs["note"]` and in a `FitWarning`. Each
    variable's attrs name its method and level, and hold `mc_error` for simulated ends.

    Parameters
    ----------
    result : Fit, Estimate, Bootstrap or Jackknife
    method : str, optional
        For a fit: "exact", "calibrated", "profile" or "wald". The default is the first that
        applies, with calibration only for small or irregular samples. For a bootstrap: "bca" (the
        default for smooth estimates), "percentile", "basic", "normal" or "studentized". For an
        estimate or a jackknife: "wald". A method of `standard_error`, such as "sandwich", stands
        for the Wald interval from it.
    ci_prob : float
        The confidence level.
    alternative : str or (float, float)
        "two-sided", "less" for an upper limit, "greater" for a lower limit, or the two tail areas.
    var_names : str or list of str, optional
        Variables, deterministics, or single entries such as "beta[age]".
    covariance, clusters : optional
        For Wald intervals: the `method` and `clusters` of `standard_error`.
    scale : {"natural", "unconstrained"}
        Form a Wald interval on the log or logit scale, so that it stays within range.
    draws, random_seed : int
        For calibration. The default seed is fixed, so the same call gives the same answer.
    progressbar : bool
        Whether to show progress if the work takes more than a second.

    Returns
    -------
    xarray.Dataset

    References
    ----------
    Venzon and Moolgavkar (1988), Applied Statistics 37, 87, for profile intervals.
    DiCiccio, Martin and Stern (2001), Canadian Journal of Statistics 29, 67, for calibration.
    Efron and Tibshirani (1993), An Introduction to the Bootstrap.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> limits = ll.interval(ll.fit(ll.Poisson(), [3, 1, 2, 4]))
    >>> limits["mu"].values.round(3).tolist(), limits.attrs["method"]
    ([1.199, 4.598], 'exact')
    """
    require(result, Result, "`interval`")
    check_draws(draws, 19)
    tails = tail_areas(ci_prob, alternative)
    seed = resolve_seed(random_seed)
    request = Request(tails, method, covariance, clusters, scale, draws, seed, progressbar)
    result = result.select(var_names)
    uncertainty = limits_of(result, request)
    attrs: dict[str, Any] = {"ci_prob": ci_prob, "tails": tails}
    if "calibrated" in uncertainty.methods:
        attrs |= {"draws": draws, "random_seed": seed}
    return uncertainty.labelled(result.layout, **attrs)


def limits_of(result: Result, request: Request) -> Uncertainty:
    method = request.method
    if method in INFORMATIONS + OF_ESTIMATES and request.covariance is None:
        # A kind of error stands for its Wald interval, as it does in `summary`.
        own = None if isinstance(result, Jackknife) and method == "jackknife" else method
        request, method = request._replace(covariance=own), "wald"
    for name in ("covariance", "clusters", "scale"):
        if getattr(request, name) is not None:
            if method not in (None, "wald") or isinstance(result, Bootstrap):
                raise ModelError(f'`{name}` applies only to `method="wald"`. Leave it out.')
            method = "wald"
    if isinstance(result, Bootstrap):
        return bootstrap_limits(result, method, request.tails)
    if not isinstance(result, Fit):
        check_choice("method", method or "wald", ["wald"])
        return _wald(result, request)
    if method is not None:
        check_choice("method", method, OF_FITS + INFORMATIONS)
    if method == "wald":
        return _wald(result, request)
    return limits_through_parameters(
        result,
        request.tails,
        lambda fit, tails: _from_likelihood(fit, request._replace(tails=tails)),
    )


def _from_likelihood(fit: Fit, request: Request) -> Uncertainty:
    if request.method == "calibrated":
        return calibrated_limits(
            fit, request.tails, request.draws, request.seed, request.progressbar
        )
    if request.method == "profile":
        return profile_limits(fit, request.tails, request.progressbar)
    return _exact(fit, request.tails) if request.method == "exact" else _by_default(fit, request)


@np.errstate(all="ignore")
def _wald(result: Result, request: Request) -> Uncertainty:
    check_choice("scale", request.scale or "natural", ["natural", "unconstrained"])
    errors = errors_of(result, request.covariance, request.clusters)
    source = result.point
    z, name = stats.norm.isf(request.tails), errors.methods[0]
    if isinstance(result, Estimate) and name != "jackknife":
        freedom = result.estimator.degrees_of_freedom(result.present.sum(axis=1))
        z = stats.t.isf(request.tails, freedom[:, None, None])
    values = source.values
    widths = SIDES * z * errors.values[:, :, None]
    limits = values[:, :, None] + widths
    if request.scale == "unconstrained":
        space = Space(*source.limits.T, np.zeros(values.shape[1], bool))  # type: ignore[call-arg]
        x, name = space.coordinates(values), f"{name}, unconstrained"
        limits = np.moveaxis(space.natural(x + np.moveaxis(widths, 2, 0) / space.slope(x)), 0, 2)
    limits = np.where((request.tails == 0) & ~np.isnan(limits), source.limits, limits)
    return Uncertainty.by(f"wald ({name})", limits, errors.notes)


def _exact_where_known(fit: Fit, tails: Array) -> tuple[Array, Array]:
    known = fit.likelihood.theory.exact_limits(*tails)
    limits = np.full((*fit.values.shape, 2), np.nan)
    for name in known.keys() & fit.layout.slices.keys():
        limits[:, fit.layout.slices[name].start] = known[name]
    limits = np.where(tails == 0, np.where(np.isnan(limits), fit.limits, limits), limits)
    limits[~fit.solution.has_maximum] = np.nan
    return limits, np.isin(fit.layout.labels, list(known))


def _exact(fit: Fit, tails: Array) -> Uncertainty:
    limits, is_known = _exact_where_known(fit, tails)
    if not is_known.any():
        raise ModelError(
            f"No exact interval is known for {named(fit.layout, ~is_known[None])} with this model "
            'and data. Use `method="calibrated"`, which is close to exact.'
        )
    limits[:, ~is_known] = np.nan
    missing = np.isnan(limits).any(axis=2)
    notes = [f"{named(fit.layout, missing)}: no exact interval is known."] if missing.any() else []
    return Uncertainty.by("exact", limits, notes)


def _by_default(fit: Fit, request: Request) -> Uncertainty:
    limits, is_known = _exact_where_known(fit, request.tails)
    if is_known.all():
        return _exact(fit, request.tails)
    rest = [label for label, known in zip(fit.layout.labels, is_known, strict=True) if not known]
    method, notes = _likelihood_method(fit)
    found = _from_likelihood(
        fit.select(rest) if is_known.any() else fit, request._replace(method=method)
    )
    mc_error = None if found.mc_error is None else np.zeros(limits.shape)
    limits[:, ~is_known] = found.values
    if mc_error is not None:
        mc_error[:, ~is_known] = found.mc_error
    return Uncertainty(
        limits, ["exact" if known else method for known in is_known], found.notes + notes, mc_error
    )


def _likelihood_method(fit: Fit) -> tuple[str, list[str]]:
    likelihood, size = fit.likelihood, fit.n_parameters
    if fit.layout.series.ndim or not fit.solution.has_maximum[0]:
        return "profile", []
    events = n = likelihood.observed.sample_size[0]
    if likelihood.observed.is_discrete:
        kinds = np.unique(likelihood.observed.brackets()[1][0], return_inverse=True)[1]
        events = (
            likelihood.observed.weights.sum()
            - np.bincount(kinds, likelihood.observed.weights[0]).max()
        )
    few = n < _FEW_ROWS * size or events < _FEW_EVENTS * size
    irregular = (
        fit.solution.has(Diagnosis.BOUND, Diagnosis.CONSTRAINT)[0]
        or fit.has_infinite_information[0]
    )
    if not (few or irregular) or likelihood.predictive.why_not_simulated:
        return "profile", []
    searches_integers = (
        likelihood.parameters.space.integer.any() and likelihood.theory.closed_form() is None
    )
    if searches_integers or likelihood.objective.cost * size**2 > _DEAREST_DEFAULT:
        return "profile", [
            "Profile intervals can be too short for a sample like this, but calibrating this model "
            'is slow. Ask for it with `method="calibrated"`.'
        ]
    return "calibrated", []
