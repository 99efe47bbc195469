"""`interval`: choose a method, or take the user's, for every kind of result."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, check_choice, check_probability, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require, require_true_likelihood
from likelihoodlab.estimation.estimate_result import Estimate
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.lazy import for_each_chunk
from likelihoodlab.estimation.results import Result
from likelihoodlab.execution import check_draws
from likelihoodlab.likelihood.compiling.backends import COLD_FIT, expecting_refits
from likelihoodlab.progress import shows_progress
from likelihoodlab.uncertainty.default_intervals import default_limits
from likelihoodlab.uncertainty.exact import exact_limits
from likelihoodlab.uncertainty.information import INFORMATIONS
from likelihoodlab.uncertainty.profiles.adjusted import adjusted_limits
from likelihoodlab.uncertainty.profiles.calibration import calibrated_limits
from likelihoodlab.uncertainty.profiles.modified_root import doubts, modified_limits
from likelihoodlab.uncertainty.profiles.profile_intervals import profile_limits
from likelihoodlab.uncertainty.regime import takes_wald
from likelihoodlab.uncertainty.reporting import Method, Uncertainty, reasons
from likelihoodlab.uncertainty.request import Request
from likelihoodlab.uncertainty.resampling.bootstrap_intervals import METHODS as OF_BOOTSTRAPS
from likelihoodlab.uncertainty.resampling.bootstrap_intervals import bootstrap_limits
from likelihoodlab.uncertainty.resampling.jackknife import Jackknife
from likelihoodlab.uncertainty.resampling.replicates import Bootstrap
from likelihoodlab.uncertainty.resampling.schemes import batches_of
from likelihoodlab.uncertainty.simultaneous import LargestDeviate
from likelihoodlab.uncertainty.standard_errors import OF_ESTIMATES
from likelihoodlab.uncertainty.transformed_intervals import limits_through_parameters
from likelihoodlab.uncertainty.units import Codes
from likelihoodlab.uncertainty.wald_intervals import wald_limits

OF_FITS = ("wald", "profile", "rstar", "adjusted", "calibrated", "exact")
ALL_METHODS = tuple(dict.fromkeys((*OF_FITS, *INFORMATIONS, *OF_ESTIMATES, *OF_BOOTSTRAPS)))
# With this many clusters, the replicates themselves give an interval that holds its level.
_MANY_CLUSTERS = 50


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
@shows_progress("Finding intervals")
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
    simultaneous: bool = False,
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
        For a fit: "exact", "rstar", "adjusted", "calibrated", "profile" or "wald". The default is
        exact where it can be, r* in small samples, adjusted if those have very many parameters,
        calibrated in irregular ones, and else the profile. A change point has its own cut-off. The
        default is Wald's, with Satterthwaite's t quantiles, for weights and for REML's fixed
        effects. For a bootstrap: "bca" (the default for smooth estimates), "percentile", "basic",
        "normal" or "studentized". With blocks or few clusters, the default is a jackknife with t
        quantiles. For an estimate or a jackknife: "wald". A method of `standard_error`, such as
        "sandwich", stands for the Wald interval from it.
    ci_prob : float
        The confidence level.
    alternative : str or (float, float)
        "two-sided", "less" for an upper limit, "greater" for a lower limit, or the two tail areas.
    var_names : str or list of str, optional
        Variables, deterministics, or single entries such as "beta[age]".
    covariance, clusters : optional
        For Wald intervals: the `method` and `clusters` of `standard_error`.
    scale : {"natural", "unconstrained"}
        Form a Wald interval on the log or logit scale, so that it stays within range. That is the
        default for the cluster jackknife.
    simultaneous : bool
        Widen the intervals so that all of them hold together with probability `ci_prob`, as a band
        around a whole curve does.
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
    Skovgaard (1996), Bernoulli 2, 145, for r*.
    Montiel Olea and Plagborg-Møller (2019), J. Appl. Econometrics 34, 1, for simultaneous bands.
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
    attrs: dict[str, Any] = {"ci_prob": ci_prob, "tails": tails}
    if simultaneous:
        request = request._replace(tails=LargestDeviate(result, resolved(result, request)).tails)
        attrs["pointwise_tails"] = request.tails
    uncertainty = limits_of(result, request)
    if Method.CALIBRATED in uncertainty.methods:
        attrs |= {"draws": draws, "random_seed": seed}
    return uncertainty.labelled(result.layout, **attrs)


def resolved(result: Result, request: Request) -> Request:
    """The request with the method that its other options imply."""
    if request.method in INFORMATIONS + OF_ESTIMATES and request.covariance is None:
        # A kind of error stands for its Wald interval, as it does in `summary`.
        is_own = isinstance(result, Jackknife) and request.method == "jackknife"
        request = request._replace(method="wald", covariance=None if is_own else request.method)
    for name in ("covariance", "clusters", "scale"):
        if getattr(request, name) is not None:
            if request.method not in (None, "wald") or isinstance(result, Bootstrap):
                raise ModelError(f'`{name}` applies only to `method="wald"`. Leave it out.')
            request = request._replace(method="wald")
    return request


def limits_of(result: Result, request: Request) -> Uncertainty:
    request = resolved(result, request)
    method = request.method
    if isinstance(result, Bootstrap):
        if by_unit := by_few_units(result, request):
            return wald_limits(result.source, by_unit)
        return bootstrap_limits(result, method, request.tails)
    if not isinstance(result, Fit):
        check_choice("method", method or "wald", ["wald"])
        return wald_limits(result, request)
    if method is not None:
        check_choice("method", method, OF_FITS + INFORMATIONS)
    if method == "wald":
        return wald_limits(result, request)
    if (is_aliased := np.asarray(result.estimability.is_aliased.all(axis=0))).any():
        notes = reasons(
            result.layout, result.diagnoses, result.estimability.is_aliased, "interval", {}
        )
        blank = Uncertainty.by(
            method or "profile", np.full((*result.values.shape, 2), np.nan), notes
        )
        return _completed(blank, ~is_aliased, result, request)
    if method is None and (by_wald := takes_wald(result)).any():
        found = wald_limits(result.only(by_wald), request)
        blank = Uncertainty.by("", np.full((*result.values.shape, 2), np.nan))
        return _completed(blank.updated(by_wald, found), ~by_wald, result, request)
    require_true_likelihood(result, f'`method="{method}"`')
    if result.has_own_effects:
        raise ModelError(
            f'`method="{method}"` would leave out the uncertainty of the groups\' own effects. '
            'Leave `method` out, or predict with `groups="typical"` or `"average"`.'
        )
    # One series has too few ends to repay compiling, however many rows it has.
    with expecting_refits(COLD_FIT * (len(result.values) - 1)):
        return limits_through_parameters(
            result,
            request.tails,
            lambda fit, tails: _from_likelihood(fit, request._replace(tails=tails)),
        )


def _completed(found: Uncertainty, rest: Array, fit: Fit, request: Request) -> Uncertainty:
    return found.updated(rest, limits_of(fit.only(rest), request)) if rest.any() else found


def _from_likelihood(fit: Fit, request: Request) -> Uncertainty:
    if request.method == "calibrated":
        return calibrated_limits(
            fit, request.tails, request.draws, request.seed, request.progressbar
        )
    if request.method == "profile":
        return profile_limits(fit, request.tails, request.progressbar)
    if request.method == "rstar":
        found = modified_limits(fit, request.tails, request.singly or not fit.layout.series.ndim)
        return found.uncertainty._replace(notes=found.uncertainty.notes + doubts(fit, found))
    if request.method == "adjusted":
        return adjusted_limits(fit, request.tails, request.progressbar)
    if request.method == "exact":
        return exact_limits(fit, request.tails)
    return default_limits(fit, request)


def by_few_units(boot: Bootstrap, request: Request) -> Request | None:
    """The request for a jackknife's interval, where that stands in for the replicates' own."""
    if request.method is not None or (codes := _few_large_units(boot)) is None:
        return None
    return request._replace(covariance="jackknife", clusters=Codes(codes))


def _few_large_units(boot: Bootstrap) -> Array | None:
    """Each row's cluster or batch, if the replicates would give too short an interval."""
    plan, source = boot.plan, boot.source
    if not source.is_smooth[source.has_estimate].any():
        return None
    if plan.method == "block":
        return batches_of(source.unit_weights.any(axis=0), plan.block_length)
    is_few = plan.clusters is not None and len(np.unique(plan.clusters)) < _MANY_CLUSTERS
    return plan.clusters if is_few else None
