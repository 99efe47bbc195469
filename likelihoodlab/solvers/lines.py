"""Probe a point along straight lines, for a way further up or a flat interval of maxima."""

from typing import NamedTuple

import numpy as np

from likelihoodlab.solvers.newton import Ascent
from likelihoodlab.solvers.problem import Array, Problem
from likelihoodlab.solvers.reach import both_ways, reach


class Lines(NamedTuple):
    # The point, moved to the middle of any flat interval, and that interval's ends.
    x: Array
    ends: Array
    # Which coordinates move within a flat interval, and whether the rows' scores vary there.
    flat: Array
    informative: Array
    # Which coordinates move along a line that is nearly flat but has no sharp ends.
    suspect: Array
    best: Array
    credible: Array


def probe_lines(problem: Problem, ascent: Ascent, columns: Array, on_wall: Array) -> Lines:
    """An interval is flat if it is as wide at a tiny loss as at a hundred times that loss."""
    count, size = ascent.x.shape
    space, x = problem.space, ascent.x.copy()
    loss = 4 * ascent.noise + 1e-13
    narrow = reach(problem, x, both_ways(columns), ascent.credible - loss)
    wide = reach(problem, x, both_ways(columns), ascent.credible - 100 * loss)
    widths = [found.distance.reshape(count, 2, size).sum(axis=1) for found in (narrow, wide)]
    moving = np.abs(columns) > 1e-6 * np.linalg.norm(columns, axis=2, keepdims=True)
    travel = np.where(moving, np.abs(columns) * widths[0][:, None, :], 0.0)
    resolved = np.any(travel > 64 * space.resolution(x)[:, :, None], axis=1)
    # A tangent to a curved wall stays level for the short way that it stays inside.
    level = resolved & (widths[0] > np.maximum(0.5 * widths[1], 1e-4 * on_wall[:, None]))

    ends = np.full((count, 2, size), np.nan)
    flat, suspect = np.zeros((count, size), bool), np.zeros((count, size), bool)
    informative = np.ones(count, bool)
    for column in np.flatnonzero(level.any(axis=0)):
        which = np.flatnonzero(level[:, column])
        part, moves = problem.take(which), moving[which, :, column]
        line = (columns[which, :, column] * moves)[:, :, None]
        floors = (ascent.credible[which] - times * loss[which] for times in (1, 100))
        inner, outer = (
            reach(part, x[which], both_ways(line), floor, rounds=60).distance for floor in floors
        )
        sharp = np.sum(outer - inner, axis=1) < 1e-3 * inner.sum(axis=1)
        limits = x[which, None] + inner[:, :, None] * both_ways(line)
        # An end at which only the arithmetic gives out is no end.
        sharp &= np.all(np.abs(limits) * (space.bounded & moves)[:, None] < 100, axis=(1, 2))
        suspect[which[~sharp]] |= moves[~sharp]
        middle = np.where(moves, space.coordinates(space.natural(limits).mean(axis=1)), x[which])
        # Between bounded coordinates, the middle on the user's scale may lie off the line.
        stays = part.values(middle)[0] >= ascent.value[which] - 100 * loss[which]
        middle = np.where(stays[:, None], middle, limits.mean(axis=1))
        which, moves, line = which[sharp], moves[sharp], line[sharp]
        if which.size:
            x[which] = middle[sharp]
            ends[which] = np.where(moves[:, None], limits[sharp], ends[which])
            flat[which] |= moves
            basis = line * (np.arange(size) == 0)
            informative[which] &= problem.take(which).local(x[which], basis).outer[:, 0, 0] > 1e-6
    higher = narrow.credible > wide.credible
    best = np.where(higher[:, None], narrow.best, wide.best)
    return Lines(x, ends, flat, informative, suspect, best, np.fmax(narrow.credible, wide.credible))
