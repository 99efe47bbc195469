"""Look along straight lines through a point for a flat interval of maxima, or a way further up.

The width of a level set tells a flat top from a peak. Around a smooth peak it grows tenfold when
the level is lowered a hundred times as far, and around a flat top with sharp ends it stays put.
"""

from typing import NamedTuple

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, both_ways
from likelihoodlab.solvers.optimising.level_crossing import EXACTLY, find_crossing
from likelihoodlab.solvers.optimising.newton import Ascent
from likelihoodlab.solvers.problem import Problem

# The share of a coordinate's error that counts as moving, and a squared score that is not zero.
_LEAST_SHARE_OF_MOVE, _LEAST_SQUARED_SCORE = 1e-6, 1e-6
# The higher of the two levels lies this far below the maximum, beyond its noise. The lower one
# lies so many times as far.
_LEAST_LOSS, _LOSS_RATIO = 1e-13, 100
# An end is sharp if the lower level widens the interval by less than this share.
_SHARP = 1e-3
# An interval must hold this many floats. On an edge it must also be this many standard errors
# wide, because a tangent to a curved edge stays level for the short way that it stays inside.
_LEAST_FLOATS, _LEAST_WIDTH_ON_EDGE = 64, 1e-4


class FlatIntervals(NamedTuple):
    # The point, moved to the middle of any flat interval, and that interval's ends.
    x: Array
    ends: Array
    # Which coordinates move within a flat interval. It is informative if the units' scores are
    # not all zero there but cancel, as they do between the middle two values of a sample.
    flat: Array
    informative: Array
    # Which coordinates move along a line that is nearly flat but has no sharp ends.
    suspect: Array
    # The best point that was seen, and its value less its noise.
    best: Array
    lower_bound: Array


def find_flat_intervals(
    problem: Problem, ascent: Ascent, columns: Array, on_edge: Array
) -> FlatIntervals:
    """Examine the line along each of `columns`, first roughly and then, if level, exactly."""
    count, size = ascent.x.shape
    space, x = problem.space, ascent.x.copy()
    loss = tol.SAFETY * ascent.noise + _LEAST_LOSS
    levels = ascent.lower_bound - np.array([[1], [_LOSS_RATIO]]) * loss
    narrow, wide = (find_crossing(problem, x, both_ways(columns), level) for level in levels)
    widths = [found.distance.reshape(count, 2, size).sum(axis=1) for found in (narrow, wide)]
    moving = np.abs(columns) > _LEAST_SHARE_OF_MOVE * np.linalg.norm(columns, axis=2, keepdims=True)
    travel = np.where(moving, np.abs(columns) * widths[0][:, None, :], 0.0)
    is_level = np.any(travel > _LEAST_FLOATS * space.resolution(x)[:, :, None], axis=1)
    is_level &= widths[0] > np.maximum(widths[1] / 2, _LEAST_WIDTH_ON_EDGE * on_edge[:, None])

    ends, informative = np.full((count, 2, size), np.nan), np.ones(count, bool)
    flat, suspect = np.zeros((2, count, size), bool)
    for column in np.flatnonzero(is_level.any(axis=0)):
        which = np.flatnonzero(is_level[:, column])
        part, moves = problem.take(which), moving[which, :, column]
        line = (columns[which, :, column] * moves)[:, :, None]
        inner, outer = (
            find_crossing(part, x[which], both_ways(line), level[which], EXACTLY).distance
            for level in levels
        )
        sharp = np.sum(outer - inner, axis=1) < _SHARP * inner.sum(axis=1)
        limits = x[which, None] + inner[:, :, None] * both_ways(line)
        # A line also ends sharply where the arithmetic overflows, but that is not the model's end.
        sharp &= np.all(abs(limits) * (space.bounded & moves)[:, None] < tol.OVERFLOWING, (1, 2))
        suspect[which[~sharp]] |= moves[~sharp]
        middle = np.where(moves, space.coordinates(space.natural(limits).mean(axis=1)), x[which])
        # Between bounded coordinates, the middle on the user's scale may lie off the line.
        stays = part.values(middle)[0] >= ascent.value[which] - _LOSS_RATIO * loss[which]
        middle = np.where(stays[:, None], middle, limits.mean(axis=1))
        which, moves, line = which[sharp], moves[sharp], line[sharp]
        if which.size:
            x[which] = middle[sharp]
            ends[which] = np.where(moves[:, None], limits[sharp], ends[which])
            flat[which] |= moves
            along = problem.take(which).derivatives(x[which], line * (np.arange(size) == 0))
            informative[which] &= along.outer_product[:, 0, 0] > _LEAST_SQUARED_SCORE
    best = np.where((narrow.lower_bound > wide.lower_bound)[:, None], narrow.best, wide.best)
    highest = np.fmax(narrow.lower_bound, wide.lower_bound)
    return FlatIntervals(x, ends, flat, informative, suspect, best, highest)
