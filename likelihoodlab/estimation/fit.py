"""`fit`: from a model and data to a checked maximum-likelihood estimate."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.alignment import labels_of
from likelihoodlab.arguments import Seed, check_choice, resolve_seed
from likelihoodlab.arrays import subset
from likelihoodlab.effort import counting
from likelihoodlab.errors import DataError, ModelError, warn
from likelihoodlab.estimation.approximation import (
    compiling_check,
    maximised_over_all_modes,
    with_error_measured,
)
from likelihoodlab.estimation.audited import (
    fault_in,
    keeping_user_code,
    more_general_kinds,
    refusal,
    routes_of_pymc_model,
)
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.lazy import Lazy, is_chunked
from likelihoodlab.estimation.maximise import maximise, maximise_each
from likelihoodlab.estimation.messages import listing
from likelihoodlab.estimation.origin import Origin
from likelihoodlab.estimation.pymc_input import pymc_likelihood, pymc_model, with_weights
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.execution import check_memory, one_blas_thread
from likelihoodlab.inputs import split_series, with_rows_last
from likelihoodlab.likelihood.compiling.backends import COLD_FIT, expecting_refits
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.fixed_design import redundant_effects
from likelihoodlab.likelihood.graphs import sharing_copies
from likelihoodlab.likelihood.jeffreys import JeffreysObjective
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.models.adapters import bambi_models
from likelihoodlab.models.adapters.user_densities import (
    called,
    callings,
    is_seen_to_join_rows,
    with_own_code,
)
from likelihoodlab.models.adapters.wrapped_numpy import Calling
from likelihoodlab.models.data.covariates import with_covariates
from likelihoodlab.models.data.data_input import aligned, read_observations
from likelihoodlab.models.data.observations import Intervals, Observations
from likelihoodlab.models.data.responses import from_table
from likelihoodlab.models.families.multivariate import read_table
from likelihoodlab.models.family import Family
from likelihoodlab.models.formulas.regression import Regression
from likelihoodlab.models.likelihoods.family_likelihood import likelihood_of
from likelihoodlab.models.likelihoods.mixed_likelihood import MixedModel
from likelihoodlab.models.likelihoods.multivariate_likelihood import multivariate_likelihood
from likelihoodlab.progress import shows_progress
from likelihoodlab.solvers import Diagnosis, Solution

# The move of a log scale at which the integration is tried, if a search has failed.
_FURTHER_SCALE = 2.0


class _Climb(NamedTuple):
    """How one maximum is sought."""

    initvals: Any
    seed: int
    is_local: bool
    # Whether Laplace's approximation may be corrected.
    may_correct: bool


class _Options(TypedDict, total=False):
    initvals: Mapping[Any, Any] | None
    nan_policy: str | None
    covariates: Any
    counts: Any
    weights: Any
    truncation: tuple[Any, Any] | None
    row_dim: str | None
    potentials: Mapping[str, str] | None
    parameters: Iterable[str] | None
    latent: Iterable[str] | None
    integration: str | None
    reml: bool
    penalty: str | None
    search: str
    random_seed: Seed
    progressbar: bool


@overload
def fit(model: Family, data: Any, *, dim: str, **options: Unpack[_Options]) -> Fit | Lazy: ...
@overload
def fit(
    model: Any = None, data: Any = None, *, dim: None = None, **options: Unpack[_Options]
) -> Fit: ...
@shows_progress("Fitting")
@keeping_user_code
def fit(
    model: Family | pm.Model | None = None,
    data: Any = None,
    *,
    initvals: Mapping[Any, Any] | None = None,
    nan_policy: str | None = None,
    covariates: Any = None,
    counts: Any = None,
    weights: Any = None,
    truncation: tuple[Any, Any] | None = None,
    dim: str | None = None,
    row_dim: str | None = None,
    potentials: Mapping[str, str] | None = None,
    parameters: Iterable[str] | None = None,
    latent: Iterable[str] | None = None,
    integration: str | None = None,
    reml: bool = False,
    penalty: str | None = None,
    search: str = "global",
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Fit | Lazy:
    """Find the maximum-likelihood estimate, and check what kind of maximum it is.

    Priors count only through their support. The search is wide but cannot prove that a maximum is
    global: see docs/statuses.md. A status that needs attention raises one `FitWarning`.

    Parameters
    ----------
    model : model object, pm.Model or bambi.Model
        By default, the model of the enclosing `with pm.Model():` block.
    data : DataFrame, array-like, scipy.stats.CensoredData or Intervals
        The observations for a model object. If a formula names its response, as in "y ~ x" or
        "Surv(time, event) ~ x", it is the whole table. A PyMC model holds its own data.
    initvals : dict, optional
        Start values on the user's scale. They add to the search, and are rarely needed.
    nan_policy : {"raise", "omit"}
        What to do with missing values in `data`, `covariates` or `weights`. By default, raise.
    covariates : DataFrame, Dataset or dict, optional
        The variables and groups of formulas that name no response, paired with `data` by label.
        With `dim`, the coords of `data` can be used too. Never take a formula, which is code, from
        untrusted input.
    counts : array-like, optional
        How often each value was seen.
    weights : array-like, optional
        A sampling or event weight for each row. Errors then come from the sandwich.
    truncation : (lower, upper), optional
        Bounds outside which nothing could have been recorded: None, a number, or one for each row.
    dim : str, optional
        The dim of a DataArray that runs along each series. Every series is fitted by itself, and
        lazily if the array is chunked.
    row_dim : str, optional
        The dim of a PyMC model that runs over independent rows, if it is not the first.
    potentials : dict, optional
        Whether each `pm.Potential` is part of the "likelihood" or is a "prior".
    parameters, latent : list of str, optional
        Variables of a PyMC model to estimate, and to integrate out, where docs/hierarchical.md
        would decide otherwise or cannot decide.
    integration : {"laplace"}, optional
        Use Laplace's approximation with no correction, as lme4 and TMB do. The default is the most
        accurate method that is affordable.
    reml : bool
        Restricted maximum likelihood, for a linear model with normal errors.
    penalty : {"jeffreys"}, optional
        Add half the log determinant of the information, in a logistic or Poisson regression. That
        is Firth's estimate, which is finite even under separation.
    search : {"global", "local"}
        "local" climbs only from `initvals`, or from the default start. The maximum is still
        checked.
    random_seed : int or Generator
        Chooses the scattered starts. The default is fixed, so a fit can be repeated.
    progressbar : bool
        Whether to show progress if the work takes more than a second.

    Returns
    -------
    Fit
        For chunked data, a `Lazy` one.

    References
    ----------
    docs/numerics.md describes the search and the checks, and cites their sources.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(), [4.0, 5.0, 9.0])
    >>> float(fit.estimate["mu"]), str(fit.status)
    (6.0, 'ok')
    """
    check_choice("penalty", "jeffreys" if penalty is None else penalty, ["jeffreys"])
    if penalty:
        _refuse("a penalised fit", weights=weights, dim=dim, reml=reml or None)
    check_choice("search", search, ["global", "local"])
    seed = resolve_seed(random_seed)
    climb = _Climb(initvals, seed, is_local=search == "local", may_correct=integration is None)
    if nan_policy is not None:
        check_choice("nan_policy", nan_policy, ["raise", "omit"])
    check_choice("integration", "laplace" if integration is None else integration, ["laplace"])
    if reml not in (None, False, True):
        raise ModelError(f"`reml` must be True or False, not {reml!r}.")
    of_pymc: dict[str, Any] = {"row_dim": row_dim, "potentials": potentials}
    of_pymc |= {"parameters": parameters, "latent": latent}
    if isinstance(model, type) and issubclass(model, Family):
        raise ModelError(f"`model` is a class. Call it, as in `ll.{model.__name__}()`.")
    if isinstance(model, str):
        formula = model if "~" in model else "y ~ x"
        raise ModelError(
            "`model` is text. A formula belongs to a parameter of a family, as in "
            f"`ll.fit(ll.Normal(mu={formula!r}), frame)` or `ll.Poisson(mu=...)`."
        )
    if not isinstance(model, Family):
        model = model if bambi_models.is_bambi(model) else pymc_model(model)
        given = {"data": data, "covariates": covariates, "counts": counts, "truncation": truncation}
        _refuse("a PyMC or Bambi model", **given, dim=dim)
        likelihood, origin = _read_pymc(model, of_pymc | {"integration": integration, "reml": reml})
        if nan_policy == "raise" and any(t.present is not None for t in likelihood.rows.terms):
            raise DataError('The model has missing observations. Pass `nan_policy="omit"`.')
        if weights is not None:
            likelihood = with_weights(likelihood, weights, nan_policy or "raise", row_dim)
        if penalty:
            likelihood = Likelihood.of(JeffreysObjective(likelihood.graph, row_dim))
        return _fit_one(routes_of_pymc_model(likelihood), origin, climb)

    _refuse("a model object", **of_pymc)
    if data is None:
        raise DataError(f"`data` is missing. Call `ll.fit(ll.{model.name}(), data)`.")
    if any(isinstance(value, pt.TensorVariable) for value in model.given.values()):
        raise ModelError("This model object holds PyMC variables. Fit their model instead.")
    if model.is_multivariate:
        given = {
            "covariates": covariates,
            "truncation": truncation,
            "dim": dim,
            "counts": counts,
            "penalty": penalty,
        }
        _refuse(
            "a multivariate model",
            **given,
            integration=integration,
            reml=reml or None,
            weights=weights,
        )
        table = read_table(data, nan_policy or "raise")
        return _fit_one(
            [multivariate_likelihood(model, table)], Origin(frame=table), climb, table.index
        )
    nan_policy = nan_policy or "raise"
    model, data, covariates, columns = from_table(model, data, covariates, nan_policy)
    model, data = with_own_code(model).for_response(data)
    notes = model.notes
    labelled = data.lower if isinstance(data, Intervals) else data
    model, designs, frame = with_covariates(model, data, covariates, dim, nan_policy, counts)
    options = {"counts": counts, "weights": weights, "truncation": truncation}
    options |= {"nan_policy": nan_policy, "designs": designs}
    has_effects = isinstance(model, Regression) and bool(model.effects)
    if not has_effects:
        _refuse("a model object with no random effects", integration=integration)
    if reml and not isinstance(model, Regression):
        raise ModelError('`reml=True` needs a formula, such as `ll.Normal(mu="~ 1")`.')
    if is_mixed := has_effects or reml:
        _refuse(
            "a fit with random effects or by REML",
            penalty=penalty,
            counts=counts,
            weights=weights,
            dim=dim,
        )
    if dim is None:
        has_labels = labels_of(covariates) is not None
        labels = frame.index if frame is not None and has_labels else None
        observed = read_observations(model, data, labels=labels, **options)
        origin = Origin(
            str(getattr(labelled, "name", None) or "y"), frame, notes=notes, columns=columns
        )
        if is_mixed and isinstance(model, Regression):
            mixed = MixedModel(model, bool(integration), bool(reml))
            observed, origin = _used_rows(observed, origin)
            return _fit_one([mixed.likelihood_of(observed)], origin, climb, observed.labels)
        if is_seen_to_join_rows(model, observed.columns["y"][0, observed.weights[0] > 0]):
            _refuse("a density that combines rows", counts=counts, weights=weights)
            model, (observed, origin) = called(model, Calling.JOINT), _used_rows(observed, origin)
        kind = JeffreysObjective if penalty else Objective
        return _fit_one(_routes_of_family(model, observed, kind), origin, climb, observed.labels)
    _refuse(
        "many series, which take their starts from their data",
        initvals=initvals,
        search=climb.is_local or None,
    )
    if is_chunked(data):
        # Chunks are cut by position, so the labels have to agree first.
        found = aligned(model, data, (counts, weights), truncation, dim)
        model, data, (counts, weights), truncation, _ = found
        options |= {"counts": counts, "weights": weights, "truncation": truncation, "seed": seed}
        return Lazy.over(_fit_series, model, data, dim, options)
    check_memory("Fitting these series at once", 60.0 * with_rows_last(labelled, dim).size)
    series = split_series(labelled, dim)[1]
    return _checked(_fit_series(model, data, series, dim=dim, seed=seed, **options))


@sharing_copies()
def _read_pymc(model: Any, options: dict[str, Any]) -> tuple[Likelihood, Origin]:
    if not bambi_models.is_bambi(model):
        return pymc_likelihood(model, **options), Origin.of_pymc(model)
    _refuse(
        "a Bambi model, whose formula says that",
        **{k: options[k] for k in ("latent", "parameters")},
    )
    bambi = bambi_models.rebuilt(model)
    inner, labels = bambi.backend.model, bambi_models.fitted_rows(bambi).index
    coords = {bambi_models.ROW_DIM: labels}
    likelihood = pymc_likelihood(inner, **options | bambi_models.roles(bambi), coords=coords)
    bambi_models.refuse_bounded_intercept(model, likelihood.graph)
    return likelihood, Origin.of_pymc(inner, bambi)


def _routes_of_family(
    model: Family, observed: Observations, kind: type[Objective]
) -> Iterator[Likelihood]:
    """The likelihood of a model object, and then the same by ever more general routes."""
    yield (likelihood := likelihood_of(model, observed, kind=kind))
    if not (used := callings(model)):
        for other in more_general_kinds(likelihood.objective):
            yield likelihood_of(model, observed, kind=other)
        return
    if not likelihood.objective.has_row_function:
        yield likelihood_of(called(model, Calling.BY_ROW), observed, kind=kind)
    if Calling.JOINT not in used and np.all(observed.sample.weights == 1):
        yield likelihood_of(called(model, Calling.JOINT), observed, kind=kind)


def _fit_one(
    routes: Iterable[Likelihood], origin: Origin, climb: _Climb, labels: pd.Index | None = None
) -> Fit:
    """By the first route that passes the audit."""
    for likelihood in routes:
        if isinstance(found := _fit_or_fault(likelihood, origin, climb, labels), Fit):
            return _checked(found)
    raise refusal(str(found))


def _fit_or_fault(
    likelihood: Likelihood, origin: Origin, climb: _Climb, labels: pd.Index | None
) -> Fit | str:
    if isinstance(likelihood.objective, JeffreysObjective):
        likelihood.objective.require_full_rank(likelihood.weights, likelihood.data)
    if likelihood.objective.criterion.is_restricted:
        _refuse_redundant_effects(likelihood)
    with counting() as work:
        with compiling_check(likelihood), one_blas_thread():
            likelihood, found = maximised_over_all_modes(
                likelihood, lambda one: maximise(one, climb.initvals, climb.seed, climb.is_local)
            )
        solution = found.solution
        if likelihood.graph.latents and not solution.has(Diagnosis.COLLAPSED)[0]:
            _require_accuracy(likelihood, solution)
            objective = likelihood.objective.anchored_at(solution.finite_x[0], likelihood.data)
            likelihood = replace(likelihood, objective=objective)
        # The audit's work is no part of how the fit was found.
        with counting(), one_blas_thread():
            if fault := fault_in(likelihood, solution):
                return fault
        likelihood = replace(likelihood, is_unbounded=bool(solution.spike.any()))
        likelihood, solution, error = with_error_measured(likelihood, solution, climb.may_correct)
    quantities = replace(Quantities.of(likelihood, rows=labels), origin=origin)
    others = found.other_maxima, found.equivalents, found.passed_over
    about = found.is_narrow, climb.is_local, found.listed
    return Fit(likelihood, quantities, solution, *others, work, error, *about)


def _refuse_redundant_effects(likelihood: Likelihood) -> None:
    """REML integrates over the fixed effects, and has no finite integral along a flat direction."""
    if (redundant := redundant_effects(likelihood)).size:
        quantities = Quantities.of(likelihood)
        labels = np.array(quantities.layout.labels)[np.isin(quantities.coordinate, redundant)]
        raise ModelError(
            f"`reml=True` needs every fixed effect to be identified, but the data cannot determine "
            f"{listing(labels.tolist())}. The design has a redundant column or an empty cell. Drop "
            "that term, merge levels, or leave `reml` out."
        )


def _used_rows(observed: Observations, origin: Origin) -> tuple[Observations, Origin]:
    """Without the rows that were omitted, which groups and joint densities must not hold."""
    if (used := observed.weights[0] > 0).all():
        return observed, origin
    labels = pd.RangeIndex(len(used)) if observed.labels is None else observed.labels
    frame = None if origin.frame is None else origin.frame[used]
    return replace(observed.expanded(), labels=labels[used]), Origin(
        origin.response, frame, notes=origin.notes, columns=origin.columns
    )


def _require_accuracy(likelihood: Likelihood, solution: Solution) -> None:
    """A search that failed may have stopped just short of where the integration does."""
    further = _FURTHER_SCALE * likelihood.parameters.space.bounded * solution.has(Diagnosis.UNKNOWN)
    points = solution.finite_x + np.outer([0, 1], further)
    if (error := likelihood.problem.values(points[: 1 + further.any()])[1].max()) > tol.NOISY:
        raise ModelError(
            "The latent variables cannot be integrated out accurately: the log-likelihood at the "
            f"best point is uncertain by {error:.2g}. Their density given the data may have no "
            "mode, distant modes, jumps or very long tails, as when every group's outcomes are all "
            "alike. Use smoother or lighter-tailed distributions, or bound their scale."
        )


def _fit_series(model: Family, data: Any, series: xr.DataArray, seed: int, **options: Any) -> Fit:
    observed = read_observations(model, data, **options)
    fullest = np.argmax(observed.weights.sum(axis=1))
    y = observed.columns["y"][fullest % len(observed.columns["y"]), observed.weights[fullest] > 0]
    if y.size and is_seen_to_join_rows(model, y):
        raise ModelError("`dim` does not apply to a density that combines rows. Fit each series.")
    likelihood = likelihood_of(model, observed)
    quantities = Quantities.of(likelihood, series=series, rows=observed.labels)
    with counting() as work, expecting_refits(COLD_FIT * len(likelihood)):
        solution = maximise_each(likelihood, seed=seed)
    for first in np.flatnonzero(solution.has_maximum)[:1]:
        if fault := fault_in(likelihood.take([first]), subset(solution, [first])):
            raise refusal(fault)
    return replace(Fit.of(likelihood, quantities, solution), work=work)


def _refuse(subject: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ModelError(f"`{name}` does not apply to {subject}. Leave it out.")


def _checked(result: Fit) -> Fit:
    if not Diagnosis.is_interior(result.solution.diagnosis).all() or result.integration.is_large:
        advice = " `status` says which." if result.layout.series.ndim else ""
        warn([result.message + advice])
    return result
