"""The one rule that chooses the default method for each quantity, in intervals and tests alike."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers import Diagnosis
from likelihoodlab.uncertainty import leverage
from likelihoodlab.uncertainty.degrees_of_freedom import is_of_fixed_effects
from likelihoodlab.uncertainty.profiles.adjusted import adjusted_fit, can_be_adjusted
from likelihoodlab.uncertainty.profiles.change_points import is_change_point
from likelihoodlab.uncertainty.profiles.column_pairs import is_of_two_columns
from likelihoodlab.uncertainty.profiles.limiting_model import (
    has_limiting_model,
    identified_factor,
    is_at_the_limit,
)
from likelihoodlab.uncertainty.profiles.modified_root import has_modified_root, why_no_modified_root
from likelihoodlab.uncertainty.profiles.score_covariances import (
    has_own_scores,
    needs_simulated_scores,
)

# Below these numbers for each parameter, the chi-squared cut-off of a profile is too small.
_FEW_ROWS, _FEW_EVENTS = 50, 10
# With fewer events than this in all, or than this for each parameter, r* is not accurate either.
_VERY_FEW_EVENTS = (5, 2)
# Costs of an evaluation times squared parameters beyond which r* takes more than several seconds:
# with the scores of the data's own units, and with simulated ones.
_DEAREST_MODIFIED_ROOT = (3e7, 5e6)
# The same for the entries of one variable times squared parameters.
_DEAREST_VECTOR = 3e5
# A quantity rests on few rows or events if their effective number is below these.
_FEW_OWN_ROWS, _FEW_OWN_EVENTS = 20, 10
# From this cost times entries, those whose scores are widely shared are spared a closer look.
_DEAR_SHARES = 1e5
# The effort that a default may spend on one simulated test, which is nominally 1.5 seconds.
BUDGET = 1.5e6
# That which a fit's calibrated intervals share, and the most parts that it is divided into.
_SHARED_BUDGET, _MOST_CALIBRATED = 2e6, 16


class Route(Enum):
    """How the default interval of an entry is sought, where no exact one is known."""

    # The profile, with the cut-off of chi-squared.
    PROFILE = auto()
    # r*, and simulation if its adjustment is too large to trust.
    MODIFIED_ROOT = auto()
    # Simulation, and if that is too slow then r* or the profile.
    SIMULATION = auto()
    # The profile with an adjustment for bias, where there are too many parameters for r*.
    ADJUSTED = auto()
    # The profile, with Siegmund's cut-off.
    CHANGE_POINT = auto()
    # The profile, with the cut-off for outcomes that are certain.
    MID_P = auto()
    # r* from just the two columns of a multivariate normal that a covariance concerns.
    BY_PAIRS = auto()


def takes_wald(fit: Fit) -> Array:
    """The entries for which the likelihood is no guide, so that the default is Wald's.

    A weighted likelihood is not a true one, that of REML changes with the fixed effects, and a
    profile leaves out the uncertainty of a known group's effect.
    """
    is_any = fit.is_weighted or fit.has_own_effects
    return np.ones(fit.layout.size, bool) if is_any else is_of_fixed_effects(fit)


def routes_of(fit: Fit) -> list[Route]:
    """That of each entry of one series. It does not depend on which others are reported."""
    if not fit.solution.has_maximum[0] or fit.criterion.is_penalised:
        return [Route.PROFILE] * fit.layout.size
    if (is_pair := is_of_two_columns(fit)).all():
        return [Route.BY_PAIRS] * fit.layout.size
    regime = Regime.of(fit)
    is_thin = np.zeros(fit.layout.size, bool) if regime.is_small[0] else rests_on_few_units(fit)
    has_root = has_modified_root(fit)[0] and not why_no_modified_root(fit, may_simulate=True)
    has_jumps, is_on_face = is_change_point(fit), has_limiting_model(fit)
    is_at_limit = is_at_the_limit(fit) if is_on_face else np.zeros(fit.layout.size, bool)
    is_separated = _is_separated(fit) if is_on_face else is_at_limit

    def route(k: int) -> Route:
        if is_pair[k]:
            return Route.BY_PAIRS
        if has_jumps[k]:
            return Route.CHANGE_POINT
        if fit.diagnoses[0, k] == Diagnosis.FLAT or np.isnan(fit.values[0, k]):
            return Route.PROFILE
        if is_at_limit[k] and is_separated[k]:
            return Route.MID_P
        is_irregular = regime.is_irregular[0] and (is_at_limit[k] or not is_on_face)
        if not (regime.is_small[0] or is_irregular or is_thin[k]):
            return Route.PROFILE
        is_enough = has_root and (
            not is_at_limit[k] if is_on_face else not regime.has_very_few_events[0]
        )
        size = fit.quantities.size_of(fit.quantities.variables[k])
        is_long = has_many_parameters(fit) and size * fit.n_parameters**2 > _DEAREST_VECTOR
        if is_long and regime.is_small[0] and adjusted_fit(fit):
            return Route.ADJUSTED
        is_affordable = regime.allows_modified_root or is_thin[k]
        if is_enough and is_affordable:
            return Route.MODIFIED_ROOT
        is_too_dear = has_many_parameters(fit) and not regime.allows_modified_root
        return Route.ADJUSTED if is_too_dear and adjusted_fit(fit) else Route.SIMULATION

    return [route(k) for k in range(fit.layout.size)]


def _is_separated(fit: Fit) -> Array:
    """Which entries rest on a coefficient that runs away as some outcomes become certain."""
    diagnosis, is_bounded = fit.solution.diagnosis[0], fit.problem.space.bounded
    runs = np.isin(diagnosis, [Diagnosis.RUNAWAY, Diagnosis.FLAT]) & ~is_bounded
    return fit.quantities.depends_on(fit.warm_start.x[0]) @ runs & np.isfinite(
        _events(fit.likelihood)
    )


def has_many_parameters(fit: Fit) -> bool:
    """Whether there are too many to calibrate, so that the adjusted profile is the last resort."""
    return fit.n_parameters > _MOST_CALIBRATED and can_be_adjusted(fit)


def calibration_budget(fit: Fit) -> float:
    """The effort allowed for a fit's one entry. A whole table or band shares the total."""
    [name] = fit.quantities.variables
    parts = max(fit.n_parameters, fit.quantities.size_of(name))
    return min(_SHARED_BUDGET / parts, BUDGET) if parts <= _MOST_CALIBRATED else 0.0


def effort_of_a_hessian(fit: Fit) -> float:
    """That of one step of one refit in a large batch. It is zero if a closed form needs none."""
    has_closed_form = fit.likelihood.theory.closed_form() is not None
    return 0.0 if has_closed_form else fit.warm_start.hessian_effort


class Regime(NamedTuple):
    """The sample as a whole. Arrays have an entry for each series."""

    is_small: Array
    has_very_few_events: Array
    # Whether the estimate is on a boundary or an edge, or the information is infinite.
    is_irregular: Array
    # Whether r* exists for the model, and is affordable.
    allows_modified_root: bool

    @classmethod
    def of(cls, fit: Fit, singly: bool = True) -> "Regime":
        """Unless series are treated `singly`, only their length counts, so that all are alike."""
        likelihood, size, count = fit.likelihood, fit.n_parameters, len(fit.solution.x)
        n, events = np.full(count, likelihood.observed.n_given), np.full(count, np.inf)
        if singly:
            # An effect's variance is known only as well as the number of its levels allows.
            levels = [one.example.size for one in likelihood.graph.latents]
            n = np.minimum(likelihood.observed.sample_size, min(levels, default=np.inf))
            events = np.array([_events(likelihood.take([i])) for i in range(count)])
        dearest = _DEAREST_MODIFIED_ROOT[not has_own_scores(fit)]
        if singly and has_many_parameters(fit) and needs_simulated_scores(fit):
            # They would need several data sets for each parameter.
            dearest = 0.0
        return cls(
            (n < _FEW_ROWS * size) | (events < _FEW_EVENTS * size),
            events < max(_VERY_FEW_EVENTS[0], _VERY_FEW_EVENTS[1] * size),
            fit.solution.has(Diagnosis.BOUND, Diagnosis.CONSTRAINT) | fit.has_infinite_information,
            not why_no_modified_root(fit, singly) and likelihood.objective.cost * size**2 < dearest,
        )


@np.errstate(all="ignore")
def rests_on_few_units(fit: Fit) -> Array:
    """Which entries of one regular series get their information from a few rows or events."""
    if not (has_modified_root(fit)[0] and has_own_scores(fit)):
        return np.zeros(fit.layout.size, bool)
    factor, counts = identified_factor(fit), fit.unit_weights
    slopes = fit.quantities.slopes(fit.solution.finite_x, np.linalg.norm(factor, axis=2))
    directions, is_thin = leverage.directions_of(slopes, factor), np.zeros(fit.layout.size, bool)
    is_dear = fit.likelihood.objective.cost * fit.layout.size > _DEAR_SHARES
    doubtful = np.flatnonzero(~leverage.is_widely_shared(fit, directions) if is_dear else ~is_thin)
    has_events, found = doubtful.size and np.isfinite(_events(fit.likelihood)), []
    for moves in leverage.in_pieces(fit, directions[:, doubtful]):
        scores, information = leverage.along(fit, moves)
        has_few_rows = leverage.effective_number(information, counts) < _FEW_OWN_ROWS
        # An event is a row whose score is large, and the information does not show it.
        has_few_events = leverage.effective_number(scores**2, counts) < _FEW_OWN_EVENTS
        found += list((has_few_rows | (has_few_events & has_events))[0])
    is_thin[doubtful] = found
    return is_thin


def _events(likelihood: Likelihood) -> float:
    """The rows less the commonest count, or less those censored on the commoner side."""
    observed = likelihood.observed
    if not (weights := observed.weights[0]).size:
        return np.inf
    if observed.is_discrete:
        kinds = np.unique(observed.brackets()[1][0], return_inverse=True)[1]
        counts = np.bincount(kinds, weights)
        # Many successes among known trials are many events, however few the rows.
        total = observed.brackets()[1][0] @ weights if observed.brackets()[1].max() > 1 else 0
        return float(max(weights.sum() - counts.max(), total * (len(counts) > 2)))
    ends = observed.recorded()[:, :2]
    is_complete = np.all(ends[:, 0] == ends[:, 1])
    return np.inf if is_complete else float(weights.sum() - np.max(weights @ np.isinf(ends)))
