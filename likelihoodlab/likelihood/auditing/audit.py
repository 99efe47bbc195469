"""Check our engines against the user's own model, at and around an estimate.

The heights are compared row by row. The slope and the curvature along a few whitened directions are
compared with differences of the reference. Where they disagree, the errors of the reference itself
are measured and allowed for, so that a right fit is never stopped.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.likelihood.auditing.reference import (
    InterpretedObjective,
    Reference,
    inputs_at,
    reference_of,
)
from likelihoodlab.likelihood.compiling.objective import Objective
from likelihoodlab.likelihood.integrating.groups import by_variable
from likelihoodlab.likelihood.integrating.marginal import MarginalObjective
from likelihoodlab.likelihood.integrating.summation import SummedObjective
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.linear.objective import LinearObjective
from likelihoodlab.solvers import Diagnosis, Problem, Solution
from likelihoodlab.streams import stream

# One direction is enough to show a wrong derivative, and is all that many rows can afford.
_DIRECTIONS, _MANY_ROWS = 2, 20_000
# Wrong derivatives can lead to any of these. At a corner or an edge there are none to compare.
_SMOOTH = (Diagnosis.REGULAR, Diagnosis.SINGULAR, Diagnosis.FLAT, Diagnosis.UNKNOWN)
# In the engine's standard errors. The later steps serve where a corner lies close by, where a
# solver is noisy, and where those errors are far too large.
_STEPS = (0.02, 1e-3, 0.3, 1e-5)
# Along a whitened direction. These move an estimate or its error by 1% of that error at most.
_SLOPE_TOLERANCE, _CURVATURE_TOLERANCE = 1e-2, 1e-2
# Monte Carlo arithmetic estimates a rounding error and does not bound it, so it gets this margin.
_MARGIN = 100.0
# Differences count against an engine only if they miss by this many times their own error.
_CLEARLY = 10.0
# Where no modes are at hand, standardised latent variables are moved by about this much.
_LATENT_SPREAD = 0.3

# From the coordinates to the log density of each row, by the user's own function.
OwnFunction = Callable[[Array], Array]


class _Standard(NamedTuple):
    """What an engine is held to: functions from a point to a number for each row."""

    rows: Callable[[Array], Array]
    errors: Callable[[Array], Array]

    @classmethod
    def of(cls, reference: Reference, inputs: Callable[[Array], Sequence[Array]]) -> "_Standard":
        return cls(
            lambda x: reference(inputs(x)), lambda x: _MARGIN * reference.rounding_error(inputs(x))
        )

    @classmethod
    def of_sums(cls, objective: SummedObjective, data: Sequence[Array]) -> "_Standard":
        """Each group's sum over its states, in the stabilised form that `_of_rewrites` checks."""

        def rows(x: Array) -> Array:
            return logsumexp(objective.state_densities(x, data), axis=0)

        return cls(rows, lambda x: _MARGIN * tol.ROUNDING * np.abs(rows(x)))


class _Line(NamedTuple):
    """A direction, and the slope and the curvature along it that an engine gives."""

    direction: Array
    slope: Array | float
    curvature: Array | float


@np.errstate(all="ignore")
def audit(likelihood: Likelihood, solution: Solution, own: OwnFunction | None = None) -> str | None:
    """How the engine differs from the user's model on one data set, or None if it does not."""
    objective, x = likelihood.objective.unadjusted, solution.finite_x[0]
    data = [array[0] for array in likelihood.data]
    if not np.isfinite(x).all():
        return None
    if isinstance(objective, LinearObjective):
        return _of_linear_effects(objective, x, data, own)
    is_free = np.isin(solution.diagnosis[0], _SMOOTH)
    if isinstance(objective, SummedObjective) and objective.may_use_numpy:
        standard = _Standard.of_sums(objective, data)
        return _of_rewrites(objective, x, data) or _of_rows(likelihood, x, is_free, standard)
    if isinstance(objective, MarginalObjective):
        return _of_rewrites(objective, x, data)
    standard = _Standard.of(reference_of(objective, data), partial(inputs_at, objective.parameters))
    if own is not None:
        standard = standard._replace(rows=partial(_preferring, own, standard.rows))
    return _of_rows(likelihood, x, is_free, standard)


def _of_rows(likelihood: Likelihood, x: Array, is_free: Array, standard: _Standard) -> str | None:
    objective, weights, batch = (
        likelihood.objective.unadjusted,
        likelihood.weights[0],
        likelihood.data,
    )
    kernels, data = objective.kernels, [array[0] for array in batch]
    is_free = is_free & ~objective.space.integer
    centre = standard.rows(x)
    # The reference is not stabilised, so it may lose a far tail that the engine keeps.
    is_lost = ~np.isfinite(centre) & (weights > 0)
    counted = np.where(is_lost, 0.0, weights)
    if is_lost.any() and (fault := _possible_in_error(objective, weights, x, data)):
        return fault
    lines, is_large = [], len(weights) > _MANY_ROWS
    if is_free.any():
        # Under the very same weights, the kernels still have the derivatives of the fit.
        same = counted[None] if is_lost.any() else likelihood.weights
        problem = Problem.of(objective, same, batch).holding(~is_free[None])
        [gradient], [hessian], _ = problem.derivatives(x[None], problem.axes(1), needs_outer=False)
        lines = _whitened_lines(gradient, hessian, is_free)[: 1 if is_large else None]
    # A function that combines rows shows itself only in a batch of several points.
    points = np.array([x, *(x + _STEPS[0] * line.direction for line in lines)])
    expected = [centre, *map(standard.rows, points[1:])]
    found = kernels.terms(points, batch)

    def errors(point: Array) -> tuple[Array, float]:
        return standard.errors(point), kernels.values(point[None], counted[None], batch)[1][0]

    for i, point in enumerate(points):
        # Just past an edge, rounding decides which of the two finds a row impossible.
        seen = counted * (np.isfinite(found[i]) if i else 1)
        if fault := _height_fault(found[i], expected[i], seen, partial(errors, point)):
            return fault
    if objective.has_row_function or isinstance(objective, InterpretedObjective):
        # Their derivatives are themselves differences of the heights.
        return None
    pairs = zip(lines, expected[1:], strict=True)
    faults = (_line_fault(standard, x, counted, centre, ahead, line) for line, ahead in pairs)
    return next(filter(None, faults), None)


def _preferring(own: OwnFunction, graph: Callable[[Array], Array], x: Array) -> Array:
    """The graph serves any rows that the function leaves as NaN, such as censored ones."""
    found = own(x)
    return np.where(np.isnan(found), graph(x), found) if np.isnan(found).any() else found


def _possible_in_error(
    objective: Objective, weights: Array, x: Array, data: Sequence[Array]
) -> str | None:
    """The stabilised graph, run by PyTensor's code, tells a lost tail from an impossible row."""
    if isinstance(objective, InterpretedObjective) or objective.constraints.is_edge.any():
        return None
    found = objective.kernels.values(x[None], weights[None], tuple(a[None] for a in data))[0]
    if isinstance(objective, SummedObjective):
        rows = objective.state_densities(x, data).max(axis=0)
    else:
        rows = objective.rows.gather(objective.stabilised(inputs_at(objective.parameters, x), data))
    is_impossible = ~np.isfinite(rows) & (weights > 0)
    return "it finds impossible rows possible" if is_impossible.any() and found > -np.inf else None


def _of_linear_effects(
    objective: LinearObjective, x: Array, data: Sequence[Array], own: OwnFunction | None
) -> str | None:
    """The rows' densities as a function of the effects, at their modes."""
    given, modes = objective.at_modes(x[None], tuple(array[None] for array in data))
    graph, order, slots = objective.graph, given.blocks.rows, given.blocks.slot_of_entry
    parameters = inputs_at(objective.parameters, x)

    def inputs(v: Array) -> list[Array]:
        return [*parameters, *by_variable(graph, np.where(slots < 0, 0.0, v[slots])).values()]

    terms, units = objective.form.terms, objective.rows.unit_of_term
    used = np.unique(terms)

    def in_order(outputs: list[Array]) -> Array:
        """A term that several rows share can be compared only as a part of its unit."""
        flat = np.concatenate(outputs, axis=None)
        if objective.form.is_stacked:
            return np.bincount(units[used], flat[used], objective.rows.size)
        return flat[order]

    def alike(rows: Array) -> Array:
        return np.ravel(given.blocks.sum_rows(rows) if objective.form.is_stacked else rows)

    outputs = graph.joint_terms if objective.form.is_stacked else graph.densities
    reference = Reference(graph.unknowns_then_data, data, outputs, in_order)
    standard = _Standard.of(reference, inputs)
    v, arrays = modes.ravel(), given.derivatives(modes, (), (0,), (0, 0), None)
    found, slopes, curvatures, bounds = alike(arrays[0]), *arrays[1:]
    centre = standard.rows(v)
    counted = 1.0 * (np.isfinite(centre) & np.isfinite(v).all())
    noise = np.finfo(float).eps * np.nansum(bounds)
    expected = (
        centre if own is None else _preferring(lambda at: in_order([own(at)]), lambda _: centre, x)
    )
    if fault := _height_fault(found, expected, counted, lambda: (standard.errors(v), noise)):
        return fault
    direction = stream("audit").normal(size=modes.shape)
    moves = given.through_rows(direction)
    slope, curvature = (_total(counted, alike(a)) for a in (slopes * moves, curvatures * moves**2))
    length = np.sqrt(abs(curvature) + np.sum(direction**2))
    line = _Line(direction.ravel() / length, slope / length, curvature / length**2)
    ahead = standard.rows(v + _STEPS[0] * line.direction)
    return _line_fault(standard, v, counted, centre, ahead, line)


def _of_rewrites(objective: MarginalObjective, x: Array, data: Sequence[Array]) -> str | None:
    """The joint density in the stabilised form that JAX is given, near the latent origin.

    Running it through JAX, or finding the modes, would take a compilation of its own.
    """
    graph, rng = objective.graph, stream("audit")
    values = inputs_at(objective.parameters, x)
    for one in graph.latents:
        moves = 0 if one.is_discrete else _LATENT_SPREAD * rng.normal(size=one.example.shape)
        values.append(np.asarray(one.example + moves))

    def joined(outputs: list[Array]) -> Array:
        return np.concatenate([np.ravel(output) for output in outputs[: len(graph.joint_terms)]])

    reference = Reference(graph.unknowns_then_data, data, graph.joint_terms, joined)
    standard = _Standard.of(reference, lambda _: values)
    found, expected = joined(objective.stabilised(values, data)), standard.rows(x)
    return _height_fault(found, expected, np.ones(len(found)), lambda: (standard.errors(x), 0.0))


def _total(weights: Array, rows: Array) -> float:
    return float(np.sum(weights * rows, where=weights > 0))


def _whitened_lines(gradient: Array, hessian: Array, is_free: Array) -> list[_Line]:
    """Random directions along which one unit is about one standard error."""
    diagonal = np.abs(np.diag(hessian))
    used = np.flatnonzero(is_free & (diagonal > 1 / tol.LARGE))
    gradient, hessian, scale = gradient[used], hessian[np.ix_(used, used)], diagonal[used] ** -0.5
    if not (used.size and np.isfinite(gradient).all() and np.isfinite(hessian).all()):
        return []
    moves = stream("audit").normal(size=(len(used), min(_DIRECTIONS, len(used))))
    moves /= np.linalg.norm(moves, axis=0)
    try:
        # The ridge keeps to directions whose curvature the rounded Hessian still resolves.
        factor = np.linalg.cholesky(tol.RANK * np.eye(len(used)) - scale * hessian * scale[:, None])
        moves = solve_triangular(factor.T, moves)
    except np.linalg.LinAlgError:
        # It is not concave, and the diagonal alone gives a scale.
        pass
    directions = np.zeros((moves.shape[1], len(is_free)))
    directions[:, used] = scale * moves.T
    return [_Line(d, gradient @ d[used], d[used] @ hessian @ d[used]) for d in directions]


def _height_fault(
    found: Array, expected: Array, weights: Array, errors: Callable[[], tuple[Array, float]]
) -> str | None:
    """`errors` gives those of the reference's rows, and the bound on that of the engine's total."""
    gaps = np.where(weights > 0, np.abs(found - expected), 0.0)
    if weights @ gaps <= tol.DISTINCT:
        return None
    of_rows, noise = errors()
    excess = np.where(np.isnan(gaps), np.inf, gaps) - tol.ROUNDING * np.abs(expected) - of_rows
    gap = _total(weights * np.isfinite(expected), np.fmax(excess, 0))
    is_off = gap > tol.DISTINCT + tol.SAFETY * noise
    return f"its rows' log densities are off by {gap:.3g} in all" if is_off else None


def _line_fault(
    standard: _Standard, x: Array, weights: Array, centre: Array, ahead: Array, line: _Line
) -> str | None:
    """`centre` and `ahead` are the rows of the reference at `x`, and a first step further."""

    def differences(step: float, forwards: Array | None = None) -> Array:
        forwards = standard.rows(x + step * line.direction) if forwards is None else forwards
        backwards = standard.rows(x - step * line.direction)
        up, down = _total(weights, forwards - centre), _total(weights, backwards - centre)
        return np.array([(up - down) / (2 * step), (up + down) / step**2])

    found = np.array([line.slope, line.curvature])
    tolerance = np.array([_SLOPE_TOLERANCE, _CURVATURE_TOLERANCE]) * np.maximum(np.abs(found), 1)
    first = differences(_STEPS[0], ahead)
    if not np.any(np.abs(found - first) > tolerance):
        return None
    # The coordinates are rounded too, which a parameter that is far from zero feels.
    slack = np.max(
        np.spacing(np.abs(x)) / np.abs(line.direction), where=line.direction != 0, initial=0
    )
    noise = _total(weights, standard.errors(x))
    fault = None
    for step in _STEPS:
        whole, half = first if step == _STEPS[0] else differences(step), differences(step / 2)
        # Halving the step shows the error of a difference, and also any corner within it.
        bend = abs(whole[1] - half[1])
        error = np.array([abs(whole[0] - half[0]) + bend * step, bend])
        error += (noise + slack * step) / np.array([step, step**2])
        if np.any(np.abs(found - half) > tolerance + _CLEARLY * error):
            fault = f"its slope and curvature are {found.round(3)}, and not {half.round(3)}"
        elif np.all(error <= tolerance):
            return None
    return fault
