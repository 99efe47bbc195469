"""How the information behind each quantity is shared among the independent units.

A large sample is small for a quantity that rests on a few of its rows, such as the mean of a rare
level. The effective number of units is Satterthwaite's (1946): one over their squared shares.
"""

import numpy as np

from likelihoodlab.arrays import Array, finite, pieces
from likelihoodlab.estimation.fit_result import Fit

# The step of a second difference, in standard errors.
_STEP = 0.05
_ENTRIES_AT_ONCE = 2**21
# The effective number of scores that is many, and the share of the information that they may miss.
_MANY, _UNEXPLAINED = 200, 0.1
# Below the first leverage a unit's score is left as it is. The correction stops growing at the
# second (Fay and Graubard 2001, Biometrics 57, 1198). From the third the unit is fitted exactly.
_NOTABLE, _CAPPED, _COMPLETE = 0.05, 0.75, 0.99


def directions_of(slopes: Array, factor: Array) -> Array:
    """For each entry, the move in the coordinates that raises it by one standard error."""
    along = finite(slopes) @ factor
    return finite(along / np.linalg.norm(along, axis=2, keepdims=True)) @ factor.mT


def along(fit: Fit, moves: Array) -> tuple[Array, Array]:
    """Each unit's score and information along moves over (series, move, coordinate)."""
    count, each, size = moves.shape
    x, problem = fit.solution.finite_x, fit.problem
    behind, ahead = (
        problem.repeated(count, each).terms((x[:, None] + step * moves).reshape(-1, size))
        for step in (-_STEP, _STEP)
    )
    behind, ahead = (
        part.reshape(count, each, -1) - problem.terms(x)[:, None] for part in (behind, ahead)
    )
    return finite(ahead - behind) / (2 * _STEP), -finite(ahead + behind) / _STEP**2


def in_pieces(fit: Fit, moves: Array) -> list[Array]:
    """The moves, in groups whose values for every unit fit in memory."""
    width = len(moves) * fit.likelihood.rows.size
    return [moves[:, part] for part in pieces(moves.shape[1], width, _ENTRIES_AT_ONCE)]


def effective_number(amounts: Array, counts: Array) -> Array:
    """That of the units along the last axis, of which each was observed `counts` times."""
    counts = counts[:, None]
    return np.vecdot(counts, np.abs(amounts)) ** 2 / np.vecdot(counts, amounts**2)


def is_widely_shared(fit: Fit, moves: Array) -> Array:
    """For one series, the moves that are known from the scores alone to rest on many units.

    A few units with much of the information either have large scores, or are fitted so closely that
    the squared scores fall short of the information, which is one.
    """
    [scores], counts, found = fit.problem.scores(fit.solution.finite_x), fit.unit_weights, []
    for [some] in in_pieces(fit, moves):
        squares = np.square(some @ scores.T)
        is_many = effective_number(squares[None], counts)[0] > _MANY
        found += list(is_many & (np.abs(squares @ counts[0] - 1) < _UNEXPLAINED))
    return np.array(found)


def leverages(fit: Fit, factor: Array) -> Array:
    """Each unit's share of the information, summed over the whitened directions."""
    found = sum(along(fit, moves)[1].sum(axis=1) for moves in in_pieces(fit, factor.mT))
    return np.where(fit.unit_weights > 0, found, 0.0)


def score_inflation(leverage: Array) -> Array:
    """The factor that restores the variance which fitting takes from a unit's score, as in HC2."""
    return np.where(leverage > _NOTABLE, (1 - np.minimum(leverage, _CAPPED)) ** -0.5, 1.0)


def share_of_exact_rows(fit: Fit, leverage: Array, moves: Array) -> Array:
    """For each move, the share of its information from units whose residual is always zero."""
    is_exact = leverage > _COMPLETE
    if not is_exact.any():
        return np.zeros(moves.shape[:2])
    each = (np.vecdot(along(fit, some)[1], is_exact[:, None]) for some in in_pieces(fit, moves))
    return np.hstack(list(each))
