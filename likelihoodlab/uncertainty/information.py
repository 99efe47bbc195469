"""The covariance of a fit's coordinates, from each kind of information."""

from typing import Any

import numpy as np

from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.solvers.contact import find_contact, yardstick
from likelihoodlab.solvers.corners import TOUCHING
from likelihoodlab.solvers.curvature import decompose, diagonal_of, finite, whiten
from likelihoodlab.solvers.problem import Array
from likelihoodlab.solvers.solution import Fate
from likelihoodlab.streams import stream
from likelihoodlab.uncertainty.rows import sum_by_group

INFORMATIONS = ("observed", "expected", "opg", "sandwich")
# These need no second derivative, and so hold at a corner.
FROM_SCORES = ("expected", "opg")
# The Monte Carlo error allowed in a simulated information. An error's is half of this.
_SIMULATION_ERROR = 0.005
_MOST_SIMULATIONS = 50_000


def default_information(fit: Fit) -> str:
    # With no data, as when a lazy result is laid out, only theory can tell.
    expected = fit.likelihood.has_corner and not fit.solution.stands.any()
    if not (expected or fit.solution.has(Fate.KINK, Fate.BETWEEN_KINKS).any()):
        return "observed"
    return "opg" if fit.likelihood.why_not_simulated else "expected"


@np.errstate(all="ignore")
def covariance_factor(fit: Fit, method: str, clusters: Array | None = None) -> tuple[Array, Array]:
    """F such that F Fᵀ is the covariance, and the flat directions that were left out of it.

    Coordinates that sit on an edge are held there. Every series must have a maximum.
    """
    problem, solution, x = fit.problem, fit.solution, fit.solution.anchor
    basis = _regular_directions(fit, method)
    root, used, _, diagonal = whiten(problem, x, basis, outer=float(method in FROM_SCORES))
    if method == "opg":
        root = root @ _inverse_root(problem.local(x, root).outer, used)
    if method == "expected":
        kinked = solution.has(Fate.KINK, Fate.BETWEEN_KINKS)
        each = [
            expected_information(fit.likelihood.take([i]), x[i], root[i], kinked[i])
            for i in range(len(x))
        ]
        root = root @ _inverse_root(np.array(each), used)

    # A direction is flat if it moves a loose coordinate far more than that alone could move.
    loose = (solution.fate >= Fate.FLAT)[:, :, None]
    reach = np.abs(root) * np.sqrt(np.where(diagonal > 1e-9, diagonal, np.inf))[:, :, None]
    share = np.abs(root) > 1e-3 * np.linalg.norm(root, axis=2, keepdims=True)
    flat = np.any(loose & share & (reach > 300), axis=1, keepdims=True)
    root, left_out = root * ~flat, root * flat
    if method == "sandwich":
        values, vectors = np.linalg.eigh(_score_variance(fit, root, clusters))
        root = root @ (vectors * np.sqrt(np.maximum(values, 0))[:, None, :])
    return root, left_out


def _regular_directions(fit: Fit, method: str) -> Array:
    problem, solution = fit.problem, fit.solution
    held = [Fate.SINGULAR, Fate.EDGE, Fate.WALL]
    held += [] if method in FROM_SCORES else [Fate.KINK, Fate.BETWEEN_KINKS]
    is_held = np.isin(solution.fate, held) | (solution.fate == Fate.FLAT) & ~np.isnan(
        solution.ends[:, 0]
    )
    basis = problem.axes(len(is_held)) * ~is_held[:, None, :]
    # A wall that several coordinates share leaves them free to move along it.
    if (which := np.flatnonzero(np.sum(solution.fate == Fate.WALL, axis=1) > 1)).size:
        others = is_held[which] & (solution.fate[which] != Fate.WALL)
        part = problem.take(which).holding(others)
        x = solution.anchor[which]
        basis[which] = find_contact(
            part, x, yardstick(part, x, solution.value[which]), TOUCHING
        ).along
    return basis


def _inverse_root(matrices: Array, used: Array) -> Array:
    values, vectors, _ = decompose(finite(matrices), used)
    return vectors / np.sqrt(np.maximum(values, 1e-16))[:, None, :]


def _score_variance(fit: Fit, root: Array, clusters: Array | None) -> Array:
    x = fit.solution.anchor
    if clusters is None:
        return finite(fit.problem.local(x, root).outer)
    scores = fit.likelihood.weights[:, :, None] * finite(fit.problem.scores(x)) @ root
    totals = sum_by_group(scores, clusters)
    return totals.mT @ totals


@np.errstate(all="ignore")
def expected_information(likelihood: Likelihood, x: Array, basis: Array, kinked: Any) -> Array:
    """Along the columns of a whitened basis: by summation or quadrature, or else by simulation."""

    def local(batch: Likelihood) -> Any:
        return batch.problem.local(np.tile(x, (len(batch), 1)), np.tile(basis, (len(batch), 1, 1)))

    if (rule := likelihood.quadrature(x)) is not None:
        return np.sum([finite(local(batch).outer).sum(axis=0) for batch in rule], axis=0)
    if reason := likelihood.why_not_simulated:
        raise ModelError(
            f"The expected information needs a model that can be simulated, but {reason}. "
            'Use `method="observed"`.'
        )
    rng = stream("expected information")
    count = int(np.clip(2**18 // likelihood.rows.size, 8, 512))
    total, diagonals = np.zeros(basis.shape), np.zeros((0, len(x)))
    while len(diagonals) < _MOST_SIMULATIONS:
        found = local(likelihood.simulate(x, rng, count))
        # The curvature varies less between data sets than the squared scores do.
        each = finite(found.outer if kinked else -found.hessian)
        total = total + each.sum(axis=0)
        diagonals = np.concatenate([diagonals, diagonal_of(each)])
        error = diagonals.std(axis=0) / np.sqrt(len(diagonals))
        if np.all(error <= _SIMULATION_ERROR * np.abs(diagonals.mean(axis=0)) + 1e-9):
            break
    return total / len(diagonals)
