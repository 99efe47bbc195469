"""`monte_carlo`: apply several estimators and intervals to the same simulated samples."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from likelihoodlab.arguments import Seed, check_choice, check_count, check_names, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.results import PointEstimate
from likelihoodlab.execution import SentOnce, check_draws, check_executor, check_memory, run_all
from likelihoodlab.likelihood.compiling.backends import COLD_FIT, expecting_refits
from likelihoodlab.models.family import Family
from likelihoodlab.streams import stream
from likelihoodlab.studies.designs import Design, designs_of
from likelihoodlab.studies.estimators import StudyEstimator, estimators_of
from likelihoodlab.studies.statistics import entries_of, with_statistics
from likelihoodlab.studies.study import Study
from likelihoodlab.uncertainty.intervals import (
    ALL_METHODS,
    Request,
    limits_of,
    requests_for,
    tail_areas,
)
from likelihoodlab.uncertainty.linear_model import residual_freedom
from likelihoodlab.uncertainty.resampling import bootstrap_intervals as resampled
from likelihoodlab.uncertainty.resampling.bootstrap import run_plan
from likelihoodlab.uncertainty.resampling.plan import Plan

_ENTRIES_AT_ONCE = 2**17


def monte_carlo(
    model: Any,
    *,
    n: int | Iterable[int] | None = None,
    estimators: Any = "mle",
    intervals: str | Iterable[str] = (),
    draws: int = 2000,
    ci_prob: float = 0.95,
    interval_draws: int = 999,
    true_values: Mapping[str, Any] | None = None,
    targets: Mapping[str, float] | None = None,
    var_names: str | Iterable[str] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Any = None,
) -> Study:
    """Judge estimators and intervals by simulating from a known truth.

    Each estimator is judged against what it gives for the whole distribution: a median against
    the true median, and the MLE of a wrong model against its pseudo-true value.

    Parameters
    ----------
    model : model object, Fit or pm.Model
        A model object with every parameter given, a fit, or a PyMC model with `true_values`,
        which also replace the estimates of a fit.
    n : int or list of int
        Sample sizes. A model with covariates or censoring keeps its own.
    estimators : list or dict
        "mle" for maximum likelihood in the true model, a model object for maximum likelihood in
        that, any of `ll.estimators`, or a function. A dict gives them names.
    intervals : list of str
        Methods as for `summary`, each used on the estimators to which it applies, or "default" for
        whichever `interval` would choose. Bootstrap and calibrated intervals
        take `interval_draws` refits for every sample.
    draws, interval_draws : int
        The number of simulated samples, and of refits for each simulated interval.
    ci_prob : float
        The confidence level.
    true_values : dict, optional
        The truth for a PyMC model.
    targets : dict, optional
        True values by estimator label, where another target is meant or none can be worked out.
    var_names : str or list of str, optional
        The quantities whose intervals are wanted, which saves time. The others' are NaN.
    random_seed : int or Generator, optional
    progressbar : bool
        Whether to show progress if the work takes more than a second.
    executor : concurrent.futures.Executor or distributed.Client, optional
        The same seed gives the same study on any number of workers.

    Returns
    -------
    Study

    References
    ----------
    Morris, White and Crowther (2019), Statistics in Medicine 38, 2074.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> study = ll.monte_carlo(ll.Exponential(lam=2), n=11, draws=20_000, random_seed=1)
    >>> round(study.statistics["bias"].item(), 1)
    0.2
    """
    check_count("draws", draws, 2)
    check_draws(interval_draws, 19, "interval_draws")
    seed = resolve_seed(random_seed)
    executor = check_executor(executor)
    methods = [intervals] if isinstance(intervals, str) else list(intervals)
    for method in methods:
        check_choice("intervals", method, ("default", *ALL_METHODS))
    designs = designs_of(model, n, true_values)
    chosen = estimators_of(estimators)
    check_memory(f"A sample of {designs[-1].n:,} rows", 200.0 * designs[-1].n)
    plain = list(chosen.values()) if isinstance(chosen, dict) else chosen
    for one in plain:
        if designs[0].n < (least := getattr(one, "least_rows", 1)):
            raise ModelError(f"`n={designs[0].n}` is too few for {one!r}. Use {least} or more.")
    estimators_by_size = [[StudyEstimator(one, design) for one in plain] for design in designs]
    examples = [
        [e.apply(drawn, np.arange(2)) for e in some]
        for some in estimators_by_size
        for drawn in [_draw(some[0].design, 0, 2)]
    ]
    labels = _labels(chosen, examples[0])
    for name in check_names("targets", targets or {}, labels):
        if not isinstance(target := (targets or {})[name], Real):
            raise ModelError(f"`targets[{name!r}]` must be a number, not {target!r}.")
    wanted = (
        None
        if var_names is None
        else [var_names]
        if isinstance(var_names, str)
        else list(var_names)
    )
    known = [name for one in examples[0] for name in (*one.layout.shapes, *one.layout.labels)]
    check_names("var_names", wanted or (), known)
    cells = draws * len(designs) * len(labels)
    check_memory(f"A study of {draws:,} draws", cells * (200.0 + 50 * len(methods)))
    request = Request(tail_areas(ci_prob), draws=interval_draws, seed=seed, singly=True)
    for method in set(methods) - set(resampled.METHODS):
        if not any(_requests(example, method, request) for example in examples[0]):
            raise ModelError(
                f"`intervals` names {method!r}, which applies to none of the estimators."
            )

    sizes = [
        [e.likelihood.rows.size if isinstance(e, Fit) else None for e in some] for some in examples
    ]
    slow = bool({"default", "calibrated", *resampled.METHODS} & set(methods))
    tasks = []
    for i, design in enumerate(designs):
        step = 64 if slow else int(np.clip(_ENTRIES_AT_ONCE // design.n, 2, 2000))
        tasks += [(i, range(first, min(first + step, draws))) for first in range(0, draws, step)]
    resamples = request.draws if set(methods) & {*resampled.METHODS, "calibrated"} else 0
    job = _Job(estimators_by_size, sizes, methods, request, wanted, draws * (COLD_FIT + resamples))
    outcomes = list(
        run_all(job, tasks, description="Monte Carlo", progressbar=progressbar, executor=executor)
    )
    by_size = [
        [o for o, task in zip(outcomes, tasks, strict=True) if task[0] == i]
        for i in range(len(designs))
    ]
    stacked = (
        np.stack([np.concatenate([o[j] for o in some]) for some in by_size]) for j in range(3)
    )
    samples = xr.Dataset(
        dict(zip(_Outcome._fields, zip(_DIMS, stacked, strict=True), strict=True)),
        {"estimator": labels, "n": [d.n for d in designs], "draw": np.arange(draws)},
        {"random_seed": seed, "ci_prob": ci_prob},
    ).assign_coords(interval=np.array(methods, str), ci_bound=["lower", "upper"])
    samples = samples.transpose("estimator", "interval", "n", "draw", "ci_bound")
    entries = [
        [one for pair in zip(*both, strict=True) for one in entries_of(*pair)]
        for both in zip(estimators_by_size, examples, strict=True)
    ]
    return with_statistics(samples, entries, targets or {})


class _Outcome(NamedTuple):
    estimate: Array
    status: Array
    limits: Array


_DIMS = (("n", "draw", "estimator"),) * 2 + (("n", "draw", "estimator", "interval", "ci_bound"),)


def _draw(design: Design, seed: Any, count: int) -> Any:
    rng = stream("study", seed)
    if design.distribution is not None:
        drawn = design.distribution.evaluate("rvs", size=(count, design.n), random_state=rng)
        return design.distribution.inside_support(drawn * 1.0)
    truth = design.at_truth
    return truth.likelihood.predictive.simulate(truth.solution.finite_x[0], rng, count)


def _labels(chosen: dict[Any, Any] | list[Any], examples: Sequence[PointEstimate]) -> list[str]:
    labels: list[str] = []
    for key, example in zip(chosen, examples, strict=True):
        own = example.layout.labels
        if isinstance(chosen, dict):
            own = [str(key)] if len(own) == 1 else [f"{key}.{label}" for label in own]
        elif isinstance(key, str | Family) or hasattr(key, "model"):
            name = key if isinstance(key, str) else getattr(key, "name", "moments")
            own = [f"{name}.{label}" for label in own]
        labels += own
    if len(set(labels)) < len(labels):
        raise ModelError(f"Two `estimators` share a label among {labels}. Name them in a dict.")
    return labels


def _is_among(label: str, names: list[str] | None) -> bool:
    return names is None or label in names or label.partition("[")[0] in names


def _requests(result: PointEstimate, method: str, request: Request) -> list[Request]:
    if method == "exact" and not (
        isinstance(result, Fit)
        and (
            result.likelihood.theory.exact_limits(0.5, 0.5) or residual_freedom(result) is not None
        )
    ):
        return []
    return requests_for(result, [None if method == "default" else method], request)


class _Job(SentOnce):
    def __init__(
        self,
        estimators_by_size: list[list[StudyEstimator]],
        sizes: list[list[Any]],
        methods: list[str],
        request: Request,
        wanted: list[str] | None,
        refits: int,
    ) -> None:
        super().__init__(estimators_by_size, sizes, methods, request, wanted, refits)
        self._refits = refits
        self._wanted = wanted
        self._estimators = estimators_by_size
        self._sizes = sizes
        self._methods = methods
        self._request = request

    def __call__(self, task: tuple[int, range]) -> _Outcome:
        with expecting_refits(self._refits):
            return self._outcome(*task)

    def _outcome(self, i: int, numbers: range) -> _Outcome:
        seed = self._request.seed
        design = self._estimators[i][0].design
        drawn = _draw(design, [seed, design.n, numbers.start], len(numbers))
        pairs = zip(self._estimators[i], self._sizes[i], strict=True)
        results = [
            estimator.apply(drawn, np.array(numbers), size, bool(self._methods))
            for estimator, size in pairs
        ]
        values = [
            np.where((r.statuses == "not_converged")[:, None], np.nan, r.values) for r in results
        ]
        return _Outcome(
            np.hstack(values),
            np.hstack([np.broadcast_to(r.statuses[:, None], r.values.shape) for r in results]),
            np.hstack([self._limits(result) for result in results]),
        )

    def _limits(self, result: PointEstimate) -> Array:
        request = self._request._replace(seed=self._request.seed ^ 1)
        boot = None
        limits = np.full((*result.values.shape, len(self._methods), 2), np.nan)
        labels = np.array(result.layout.labels)
        which = np.flatnonzero([_is_among(label, self._wanted) for label in labels])
        result = result.select(labels[which].tolist()) if 0 < len(which) < len(labels) else result
        for j, method in enumerate(self._methods if which.size else ()):
            if method in resampled.METHODS:
                boot = boot or run_plan(result, Plan("nonparametric", request.draws, request.seed))
                limits[:, which, j] = limits_of(boot, request._replace(method=method)).values
            for own in _requests(result, method, request):
                limits[:, which, j] = limits_of(result, own).values
        return limits
