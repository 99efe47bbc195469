"""The covariances of scores and log-likelihoods at two points, which Skovgaard's r* needs."""

import numpy as np

from likelihoodlab.arrays import Array, finite, pieces
from likelihoodlab.estimation.branches import profile_directions
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood, joined
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.leverage import leverages
from likelihoodlab.uncertainty.profiles.limiting_model import identified_factor

# Costs of an evaluation times squared parameters. Up to the first, an expectation is worked out.
# Beyond it there are enough units for their own scores to serve, unless they are few.
_DEAREST_EXPECTATION, _FEW_UNITS = 1e6, 10
# Simulated scores may cost this much for each parameter, within these numbers of data sets.
_SIMULATION_BUDGET, _DATA_SETS = 1e7, (100, 1000)
# With fewer than this for each parameter, the scores' covariance would be nearly singular.
_DATA_SETS_EACH = 5
# Each independent group of a simulated data set is a draw of its own. There are at least the first
# number of them for each parameter, and need be no more than the second in all, within this budget.
_GROUPS_EACH, _MOST_GROUPS, _GROUP_BUDGET = 30, 1500, 2e5
# So is each separate row. About this many are drawn in all, and of one that has a single value at
# least the second number, since a direction may rest on a few rows.
_ROWS_DRAWN, _DRAWS_OF_A_ROW = 10_000, 100
# In a large model there may be fewer, so long as each direction has this many in all.
_DRAWS_OF_A_DIRECTION = 200
# For a long vector of functions, such as a band, about this many rows are drawn in all, in at least
# this many data sets. That moves an end by about a hundredth of a standard error.
_LONG_VECTOR, _ROWS_FOR_A_BAND, _DATA_SETS_FOR_A_BAND = 16, 3000, 12
# Where it has no separate rows, each of its functions gets this share of the budget. Only a large
# sample, whose adjustment is small, is thereby left with the second number of data sets.
_FOR_A_BAND = (0.2, 40)
# Nodes of less than this mass, in units, are left out.
_LEAST_MASS = 1e-11
# The standard errors from the estimate within which the ends of intervals are expected.
_REACH = 3.0
_ENTRIES_AT_ONCE = 2**19


def has_own_scores(fit: Fit) -> bool:
    """Whether the data have enough independent units for their scores to show the covariances."""
    rows = fit.likelihood.rows
    return not rows.why_not_exchangeable() and rows.size > fit.n_parameters


def needs_simulated_scores(fit: Fit) -> bool:
    """Whether expectations are too dear to sum, and the data's own units too few to stand in."""
    return not _is_cheap(fit) and fit.likelihood.n_units[0] < _FEW_UNITS * fit.n_parameters


def _is_best_simulated(fit: Fit) -> bool:
    """Whether, with no rule of quadrature, simulated scores are better than the data's own."""
    if fit.likelihood.predictive.why_not_simulated:
        return False
    if _is_cheap(fit) or not has_own_scores(fit) or needs_simulated_scores(fit):
        return True
    # A direction that rests on a few units has too few scores, however many the others have.
    return bool(leverages(fit, identified_factor(fit)).max() > 1 / _FEW_UNITS)


def _is_cheap(fit: Fit) -> bool:
    return fit.likelihood.objective.cost * fit.n_parameters**2 <= _DEAREST_EXPECTATION


def _meets_an_edge(fit: Fit, i: int, batch: Likelihood) -> bool:
    """Whether the support moves so far near an estimate that some new data become impossible.

    No covariance would exist there. The graph alone cannot tell, because it also holds edges that
    are never reached, such as a Poisson mean of zero behind a log link.
    """
    constraints = fit.likelihood.objective.constraints
    if not (np.any(constraints.is_edge & constraints.moves_with_data) and has_own_scores(fit)):
        return False
    x, factor = fit.solution.finite_x[i], identified_factor(fit)[i]
    moves = _REACH * factor @ profile_directions(factor).T

    def is_possible(point: Array) -> Array:
        return np.isfinite(batch.problem.terms(np.tile(point, (len(batch), 1))))

    counts = is_possible(x) & (batch.weights > _LEAST_MASS)
    return any(np.any(counts & ~is_possible(x + move)) for move in (*moves.T, *-moves.T))


def _nodes(fit: Fit, i: int) -> Likelihood | None:
    if not _is_cheap(fit):
        return None
    rule = fit.likelihood.take([i]).predictive.quadrature(fit.solution.finite_x[i])
    used = ((part, np.flatnonzero(part.weights.max(axis=1) > _LEAST_MASS)) for part in rule or ())
    parts = [part.take(lanes) for part, lanes in used if lanes.size]
    return joined(parts) if parts else None


def _has_independent_draws(fit: Fit) -> bool:
    """Whether each unit of a simulated data set counts as a draw of its own."""
    if fit.latent:
        return not fit.likelihood.rows.why_not_exchangeable()
    return has_own_scores(fit)


def has_long_vector(fit: Fit) -> bool:
    """Whether it reports many functions of the parameters under one name, as a band does."""
    quantities = fit.quantities
    names = {
        k for k, own in zip(quantities.variables, quantities.is_parameter, strict=True) if not own
    }
    return any(quantities.size_of(name) > _LONG_VECTOR for name in names)


def is_band(fit: Fit) -> bool:
    """Whether it reports so many functions that coarser covariances must do."""
    is_plain = has_own_scores(fit) and not (fit.latent or fit.likelihood.parts.multivariate)
    return has_long_vector(fit) and is_plain and not fit.likelihood.predictive.why_not_simulated


def is_dear_to_simulate(fit: Fit) -> bool:
    """Whether even the fewest simulations are over budget, for a band or for latent variables."""
    effort = fit.likelihood.objective.cost * fit.n_parameters * _DATA_SETS[0]
    return effort > _SIMULATION_BUDGET and (has_long_vector(fit) or bool(fit.latent))


def _n_data_sets(fit: Fit) -> int:
    effort, n_units = fit.likelihood.objective.cost * fit.n_parameters, fit.likelihood.n_units[0]
    share, fewest = _FOR_A_BAND if has_long_vector(fit) else (1.0, _DATA_SETS[0])
    count = int(np.clip(share * _SIMULATION_BUDGET / effort, fewest, _DATA_SETS[1]))
    if is_band(fit):
        return max(int(_ROWS_FOR_A_BAND / n_units), _DATA_SETS_FOR_A_BAND)
    if not _has_independent_draws(fit):
        return max(count, _DATA_SETS_EACH * fit.n_parameters)
    if not fit.latent:
        least = 2.0 if fit.likelihood.parts.multivariate else _DRAWS_OF_A_ROW
        if not _is_cheap(fit) and has_own_scores(fit):
            # No direction rests on fewer rows than one over the greatest leverage.
            share = leverages(fit, identified_factor(fit)).max()
            least = np.fmin(least, max(_DRAWS_OF_A_DIRECTION * share, 2))
        return int(np.clip(_ROWS_DRAWN / n_units, least, count))
    least, most = np.array([_GROUPS_EACH * fit.n_parameters, _MOST_GROUPS]) / n_units
    return int(np.ceil(max(min(_GROUP_BUDGET / effort, most), least, 2)))


class ScoreCovariances:
    """Covariances under each estimate, in its whitened coordinates.

    They are sums over the nodes of a quadrature where there is one. Otherwise they come from fixed
    simulated data sets, or from the data's own units (Severini 1999, Biometrika 86, 235).
    """

    def __init__(self, fit: Fit, may_simulate: bool) -> None:
        x, self._factor, count = fit.solution.finite_x, identified_factor(fit), _n_data_sets(fit)
        own = [fit.likelihood.take([i]) for i in range(len(x))]
        new = [_nodes(fit, i) for i in range(len(x))]
        self.is_simulated = may_simulate and new[0] is None and _is_best_simulated(fit)
        if may_simulate and new[0] is not None and is_band(fit):
            self.is_simulated = len(new[0]) > 2 * count
        if self.is_simulated:
            new = [own[0].predictive.simulate(x[0], stream("score covariances"), count)]
        batches = [
            own[i] if batch is None or _meets_an_edge(fit, i, batch) else batch
            for i, batch in enumerate(new)
        ]
        self.is_simulated &= batches[0] is not own[0]
        self._is_by_unit = not self.is_simulated or _has_independent_draws(fit)
        self._lanes = np.array([len(batch) for batch in batches])
        self._first = np.cumsum(self._lanes) - self._lanes
        batch, owner = joined(batches), np.repeat(np.arange(len(x)), self._lanes)
        self._problem = batch.problem
        self._terms, scores = self._by_unit(np.arange(len(owner)), x[owner])
        scores = scores @ self._factor[owner]
        mass = np.broadcast_to(1 / count if self.is_simulated else batch.weights, self._terms.shape)
        self._counts = (mass > _LEAST_MASS) & np.isfinite(self._terms + scores.sum(axis=2))
        mass, scores = mass * self._counts, finite(scores)
        if self.is_simulated:
            means = np.add.reduceat(mass[:, :, None] * scores, self._first)
            scores = scores - finite(means / np.add.reduceat(mass, self._first)[:, :, None])[owner]
        self._weighted = mass[:, :, None] * scores
        self.information = np.add.reduceat(self._weighted.mT @ scores, self._first)

    def _by_unit(self, lanes: Array, x: Array) -> tuple[Array, Array]:
        """Terms and scores. A simulated data set may count as a single unit."""
        problem = self._problem.take(lanes)
        if self._is_by_unit:
            return problem.terms_and_scores(x)
        totals, gradients = problem.gradients(x)
        return totals[:, None], gradients[:, None]

    def with_point(self, x: Array, series: Array) -> Array:
        """For each task, those of the estimate's scores with the fall to `x` and the scores there.

        The first column is Skovgaard's q, and the others are his S.
        """
        found = np.empty((len(x), self._factor.shape[2], 1 + x.shape[1]))
        for part in pieces(len(x), self._lanes.max() * self._weighted[0].size, _ENTRIES_AT_ONCE):
            counts = self._lanes[series[part]]
            task, first = np.repeat(part, counts), np.cumsum(counts) - counts
            lanes = self._first[series[task]] + np.arange(len(task)) - np.repeat(first, counts)
            terms, scores = self._by_unit(lanes, x[task])
            both = np.concatenate([(self._terms[lanes] - terms)[:, :, None], scores], axis=2)
            both[~self._counts[lanes]] = 0.0
            found[part] = np.add.reduceat(self._weighted[lanes].mT @ both, first)
        return np.concatenate([found[:, :, :1], found[:, :, 1:] @ self._factor[series]], axis=2)
