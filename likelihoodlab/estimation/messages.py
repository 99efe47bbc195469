"""The verdict on a fit in plain words: which parameter, why, and what the user can do."""

from collections.abc import Sequence

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.estimation.quantities import Quantities
from likelihoodlab.likelihood.jeffreys import takes_jeffreys
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Diagnosis, Problem, Solution
from likelihoodlab.solvers.optimising.local_ascent import ascend

_MOST_NAMES = 8
# Half the 95% point of chi-squared with one degree of freedom.
_NOTICEABLE_DROP = 1.92
# An outcome whose log probability is within this of zero counts as certain.
_CERTAIN = 1e-4
_UNIQUE, _CHECKED = "A unique maximum, checked.", "A maximum, checked."
_HIGHEST = "A maximum, checked, and the highest that the search found."
NARROW_SEARCH = (
    "The problem is too large for the usual search, so only a few starts were tried. If the model "
    "may have several maxima, give `initvals` near the one that you expect."
)
INFINITE_INFORMATION = (
    "The density falls so steeply at an edge of its support that the Fisher information is "
    "infinite, as for a GEV with xi of -0.5 or less. Wald errors do not hold, so use "
    "`interval(fit)`."
)


def listing(names: Sequence[str]) -> str:
    """Names as in a sentence: "a, b and c"."""
    names = list(dict.fromkeys(names))
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def explain(
    quantities: Quantities,
    solution: Solution,
    equivalents: Array,
    passed_over: float,
    is_local: bool,
) -> str:
    """The message for a single solution."""
    parameters = quantities.select(quantities.likelihood.parameters.blocks)
    labels = np.array(parameters.layout.labels)
    diagnoses, values = parameters.diagnoses(solution)[0], parameters(solution.x)[0]
    ends = parameters(np.where(np.isnan(solution.ends[0]), solution.finite_x, solution.ends[0]))
    problem, sentences = quantities.likelihood.problem, []
    cause = _why_it_runs_away(quantities.likelihood, solution)
    for diagnosis in sorted(set(diagnoses) - {Diagnosis.REGULAR}, reverse=True):
        which = diagnoses == diagnosis
        sentences.append(
            _about(Diagnosis(diagnosis), labels[which], values[which], ends[:, which], cause)
        )
    sentences += _about_singular_effects(quantities, solution)
    is_interior = Diagnosis.is_interior(diagnoses).all() and not solution.is_on_face[0]
    is_unique = quantities.likelihood.theory.has_one_maximum
    if solution.spike.any() and is_interior:
        sentences.append(_about_spike(parameters, solution))
    if passed_over > tol.BETTER:
        sentences.append(
            f"A narrower maximum, higher by {passed_over:.3g} in log-likelihood, was passed over "
            "as spurious, because it loses that lead without its few best observations. "
            "`fit.maxima` lists it."
        )
    if solution.has_maximum[0]:
        sentences += _about_flat_integers(parameters, problem, solution)
    if is_interior and diagnoses.max() != Diagnosis.BETWEEN_KINKS:
        if equivalent := _about_equivalents(parameters, values, equivalents):
            sentences.insert(0, equivalent)
        elif not solution.spike.any():
            sentences.insert(0, _UNIQUE if is_unique else _CHECKED if is_local else _HIGHEST)
    if is_local and not is_unique:
        sentences.append('No other maximum was sought, because of `search="local"`.')
    return " ".join(sentences)


@np.errstate(all="ignore")
def _why_it_runs_away(likelihood: Likelihood, solution: Solution) -> str:
    if not (likelihood.observed.is_discrete and _is_separated(likelihood.problem, solution)):
        return "The data favour the simpler model that this limit gives, so fit that"
    penalty = ', fit with `penalty="jeffreys"` for finite estimates'
    return (
        "This is separation: a predictor tells some outcomes perfectly, so no coefficient is large "
        f"enough. Drop the predictor, merge its levels{penalty * takes_jeffreys(likelihood.graph)}"
    )


def _is_separated(problem: Problem, solution: Solution) -> bool:
    """Whether coefficients run away so as to make some outcomes certain."""
    space = problem.space
    if space.integer.any() or not np.any(
        (solution.diagnosis[0] == Diagnosis.RUNAWAY) & ~space.bounded
    ):
        return False
    points, predictors = np.stack([solution.finite_x[0], space.centre]), None
    if problem.density.is_integral:
        predictors = problem.density.predictors(problem.data)
    if grouped := predictors and predictors.grouped:
        (limit, centre), is_used = grouped.densities(points, problem.data), True
    else:
        (limit, centre), is_used = problem.terms(points), problem.weights[0] > 0
    return bool(np.any((limit > -_CERTAIN) & ~(centre > -_CERTAIN) & is_used))


def _about(diagnosis: Diagnosis, labels: Array, values: Array, ends: Array, cause: str) -> str:
    names = listing(list(labels))
    it = "it" if len(labels) == 1 else "them"
    pairs = list(zip(labels, values, strict=True))
    settings = listing([f"{label} = {value:.6g}" for label, value in pairs])
    limits = [f"{label} -> {value:.6g}" for label, value in pairs if not np.isnan(value)]
    spans = [
        f"{label} from {min(span):.6g} to {max(span):.6g}"
        for label, span in zip(labels, ends.T, strict=True)
        if span[0] != span[1]
    ]
    match diagnosis:
        case Diagnosis.NO_DATA:
            return "The data are missing, too few or impossible under the model."
        case Diagnosis.UNKNOWN:
            return (
                f"The search could not confirm a maximum in {names}, so the values shown are only "
                "the best that it saw. Give `initvals` nearer the answer, or simplify the model."
            )
        case Diagnosis.COLLAPSED:
            return (
                f"No maximum exists: the likelihood grows without limit as "
                f"{listing(limits) if limits else f'{names} approach a degenerate point'}, and no "
                "interior maximum was found. The density piles up on some observations, as its "
                "spread vanishes or the edge of its support meets one. Check for constant or "
                "repeated data or data with no noise, or fix or bound a parameter."
            )
        case Diagnosis.RUNAWAY:
            route = listing(limits) if limits else f"{names} run away"
            return (
                f"No finite maximum exists: the likelihood keeps rising as {route}. {cause}, or "
                "report the finite end of `interval(fit)`."
            )
        case Diagnosis.FLAT if np.isnan(values).all():
            return f"That limit leaves {names} undetermined."
        case Diagnosis.FLAT if not spans or np.isinf(ends).any():
            return (
                f"The data cannot identify {names}: the likelihood is flat along a direction that "
                f"moves {it}, so the values shown are one maximum of many. Fix or remove a "
                "parameter, or use `derive` for a combination that is identified."
            )
        case Diagnosis.FLAT:
            return (
                f"The likelihood has a flat top: every {listing(spans)} is a maximum, so the data "
                "cannot choose among them. The estimate is the midpoint. Report the whole interval."
            )
        case Diagnosis.BETWEEN_KINKS:
            return (
                f"Every {listing(spans) if spans else names} is a maximum, as with the median of "
                "an even sample. The estimate is the midpoint, and its errors and intervals hold."
            )
        case Diagnosis.TIED:
            other = listing([f"{a} = {b:.6g}" for a, b in zip(labels, ends[1], strict=True)])
            return (
                f"Separate maxima are equally high: one at {settings}, another at {other}. "
                "Report both, or use a prior's support to rule one out."
            )
        case Diagnosis.CONSTRAINT:
            return (
                f"The maximum is at {settings}, an edge beyond which the data or a constraint "
                f"would be impossible. Wald errors do not hold for {it}, nor does resampling rows "
                "if the data set that edge. Use `interval(fit)`, which allows for the edge."
            )
        case Diagnosis.BOUND:
            return (
                f"The maximum is at {settings}, on the edge of the range that the model allows. "
                f"Wald errors do not hold for {it}, so use `interval(fit)`, which allows for the "
                "edge. If that edge is only a prior's bound, widen the prior."
            )
        case Diagnosis.SINGULAR:
            return f"It has no curvature in {names}, so use profile intervals for {it}, not Wald."
        case Diagnosis.INTEGER:
            return f"As {names} takes whole numbers only, use profile or bootstrap intervals."
    return f"It lies on a corner in {names}, so errors come from the expected information."


def _about_singular_effects(quantities: Quantities, solution: Solution) -> list[str]:
    chart = quantities.likelihood.objective.chart
    if not (chart and chart.size > 1 and solution.has_maximum[0]):
        return []
    sums = [
        " ".join(
            f"{'-' if weight < 0 else '+'} {abs(weight):.3g} [{label}]" if k else f"[{label}]"
            for k, (label, weight) in enumerate(relation.items())
        )
        for relation in chart.relations(solution.finite_x[0])
    ]
    if not sums:
        return []
    return [
        f"The covariance of the random effects is singular: {listing(sums)} "
        f"{'has' if len(sums) == 1 else 'have'} no variance between groups. The fit is still the "
        "maximum. For a simpler model, drop a random slope, or its correlations with `||`."
    ]


def _about_equivalents(parameters: Quantities, values: Array, equivalents: Array) -> str:
    """Name a point with the same density, unless it only renumbers a mixture's components."""
    likelihood = parameters.likelihood
    is_angle = ~np.isnan(likelihood.theory.turn_from)
    for other in parameters(equivalents) if len(equivalents) and not is_angle.any() else ():
        renumbered = np.allclose(np.sort(other), np.sort(values), rtol=0.05, atol=0)
        if not (renumbered and likelihood.theory.has_components):
            pairs = zip(parameters.layout.labels, other, values, strict=True)
            changes = [
                f"{k} = {a:.6g}" for k, a, b in pairs if abs(a - b) > tol.SAME_POINT * abs(b)
            ]
            return (
                f"A maximum, checked. The model gives the very same distribution at "
                f"{listing(changes)}, so no data can choose between the two. Use `initvals` or a "
                "prior's support to pick the one that you mean."
            )
    return ""


def _about_spike(parameters: Quantities, solution: Solution) -> str:
    space = parameters.likelihood.parameters.space
    # A weight also nears its end on the way to a spike, but the scale is the cause.
    of_scales = solution.spike[0] * ~(space.has_lower & space.has_upper)
    spike = of_scales if of_scales.any() else solution.spike[0]
    depends = parameters.depends_on(solution.finite_x[0])
    routes = []
    for j in np.flatnonzero(spike):
        label = parameters.layout.labels[np.argmax(depends[:, j])]
        end = space.upper[j] if spike[j] > 0 else space.lower[j]
        is_scale = space.bounded[j] and np.isinf(space.upper[j] - space.lower[j])
        routes.append(
            f"{label} -> {end:.6g}" if is_scale or np.isfinite(end) else f"{label} nears an edge"
        )
    advice = "which is the one to report"
    if len(parameters.likelihood.rows.groups) == parameters.likelihood.rows.size:
        advice = (
            "but it may itself rest on a few observations. That can be checked only if the log "
            "density has one entry for each observation, so leave out any sum over them"
        )
    return (
        f"No global maximum exists: the likelihood grows without limit as {' or '.join(routes)}, "
        "where the density piles up on a single observation. Such a spike says nothing about the "
        f"population. The estimate is the best maximum away from it, {advice}."
    )


@np.errstate(all="ignore")
def _about_flat_integers(parameters: Quantities, problem: Problem, solution: Solution) -> list[str]:
    """How little is lost far above the estimate, for an integer that has no upper limit."""
    space, x, sentences = problem.space, solution.finite_x[0], []
    for j in np.flatnonzero(space.integer & (solution.diagnosis[0] == Diagnosis.INTEGER) & (x > 0)):
        far = np.floor(min(space.upper[j], 1000 * x[j]))
        if far < 10 * x[j]:
            continue
        start = np.where(np.arange(space.size) == j, far, x)
        drop = solution.value[0] - ascend(problem, start[None]).value[0]
        if drop < _NOTICEABLE_DROP:
            label = parameters.layout.labels[np.argmax(parameters.coordinate == j)]
            sentences.append(
                f"The likelihood is nearly flat in {label}: at {label} = {far:.0f} its logarithm "
                f"is only {drop:.2g} lower. So the data set no upper limit on {label}, and a small "
                "change in one count can move the estimate far. Report the lower limit."
            )
    return sentences
