"""Refuse latent variables, which must be integrated out and not maximised over."""

from collections import Counter
from collections.abc import Collection

import numpy as np
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Dot

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.graphs import Interpreter, dependants, scalar_op
from likelihoodlab.likelihood.likelihood import Likelihood
from likelihoodlab.likelihood.parameters import Block
from likelihoodlab.streams import stream

# This many scalars whose priors share their free parents are effects written as a loop.
_SHORTEST_LOOP = 3
_GENERIC_SHIFT = (0.01, 0.1)


def refuse_latent_variables(likelihood: Likelihood, declared: Collection[str]) -> None:
    """Raise for the first vector that looks latent and is not declared a fixed effect."""
    hyperparameters = likelihood.graph.hyperparameters
    siblings = Counter(tuple(parents) for parents in hyperparameters.values() if parents)
    for name, block in likelihood.parameters.blocks.items():
        in_loop = siblings[tuple(hyperparameters[name])] >= _SHORTEST_LOOP
        if name in declared or (np.prod(block.shape) < 2 and not in_loop):
            continue
        if parents := hyperparameters[name]:
            reason = f"its prior depends on the free {', '.join(map(repr, parents))}"
        elif _has_entry_for_each_row(likelihood, block):
            reason = "it has an entry for each row of the data"
        elif _is_scaled_freely(likelihood, block):
            reason = "it is identified only up to a free scale, as a non-centred effect is"
        else:
            continue
        raise ModelError(
            f"{name!r} looks like a latent variable: {reason}. Maximising over a latent variable "
            "gives a wrong answer, so integrate it out of the model. If its entries are fixed "
            f'effects to be estimated, say so with `parameters=["{name}"]`.'
        )


def _generic_point(likelihood: Likelihood) -> Array:
    """A point near the default start, without its zeros and ties."""
    start, space = likelihood.theory.default_start, likelihood.parameters.space
    shift = stream("generic point").uniform(*_GENERIC_SHIFT, space.size)
    return np.where(space.integer, start, start + shift)


def _has_entry_for_each_row(likelihood: Likelihood, block: Block) -> bool:
    graph = likelihood.graph
    lengths = {
        length for group in likelihood.rows.groups for length in (group.length, len(group.rows))
    }
    independent = block.shape[: max(graph.priors[block.name].ndim, block.elementwise)]
    if (lengths - {1}).isdisjoint(independent):
        return False
    # Three coefficients for three rows are a coincidence: each of them moves every row.
    x = _generic_point(likelihood)
    space = likelihood.parameters.space
    moved = x.copy()
    last = likelihood.parameters.slices[block.name].stop - 1
    moved[last] += -1 if space.integer[last] and x[last] == space.upper[last] else 1
    densities = Interpreter(graph.inputs, graph.densities)
    before, after = (
        densities(*likelihood.parameters.values(at).values(), *graph.data) for at in (x, moved)
    )
    pairs = zip(before, after, likelihood.rows.axes, strict=True)
    changed = [_by_row((a != b) & ~np.isnan(a + b), axis) for a, b, axis in pairs]
    matches = (
        rows.any() and not {len(rows), *term.shape[axis : axis + 1]}.isdisjoint(independent)
        for rows, term, axis in zip(changed, graph.terms, likelihood.rows.axes, strict=True)
    )
    return (any(matches) or not any(map(np.any, changed))) and all(
        rows.mean() <= 0.5 for rows in changed
    )


def _by_row(flags: Array, axis: int) -> Array:
    flags = np.atleast_1d(flags)
    flags = np.moveaxis(flags, min(axis, flags.ndim - 1), 0)
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))


def _is_scaled_freely(likelihood: Likelihood, block: Block) -> bool:
    """Whether smaller variables can undo a stretch of the vector, row by row."""
    graph, parameters = likelihood.graph, likelihood.parameters
    inputs = dict(zip(parameters.blocks, graph.parameters, strict=True))
    scales = [
        name for name, other in parameters.blocks.items()
        if other is not block and other.lower.size <= block.lower.size
    ]  # fmt: skip
    from_vector = dependants(graph.densities, [inputs[block.name]])
    from_scales = dependants(graph.densities, [inputs[name] for name in scales]) - from_vector
    multiplied = any(
        not from_vector.isdisjoint(v.owner.inputs) and not from_scales.isdisjoint(v.owner.inputs)
        for v in ancestors(graph.densities)
        if v.owner
        and (
            isinstance(scalar_op(v), ps.Mul | ps.TrueDiv)
            or isinstance(getattr(v.owner.op, "core_op", v.owner.op), Dot)
        )
    )
    own = parameters.slices[block.name]
    is_log = (parameters.space.lower[own] == 0) & np.isinf(parameters.space.upper[own])
    others = [i for name in scales for i in range(parameters.space.size)[parameters.slices[name]]]
    if (
        not multiplied
        or not np.all(is_log | ~parameters.space.bounded[own])
        or likelihood.rows.size <= len(others) + 1
    ):
        return False
    x = _generic_point(likelihood)
    if not np.isfinite(likelihood.problem.values(x[None])[0][0]):
        return False

    def is_undone(data_set: Likelihood) -> bool:
        scores = data_set.problem.scores(x[None])[0]
        return _is_spanned(scores[:, own] @ np.where(is_log, 1.0, x[own]), scores[:, others])

    # Constant or collinear data can undo a stretch by chance, which simulated data would not.
    return is_undone(likelihood) and (
        bool(likelihood.predictive.why_not_simulated)
        or is_undone(likelihood.predictive.simulate(x, stream("generic data"), 1))
    )


def _is_spanned(stretch: Array, rest: Array) -> bool:
    if not (np.isfinite(stretch).all() and np.isfinite(rest).all() and stretch.any()):
        return False
    with np.errstate(all="ignore"):
        # Rows are levelled first, so that no single large score passes for all of them.
        size = np.maximum(np.abs(stretch), tol.TINY)[:, None]
        rest = np.nan_to_num(rest / size, posinf=0, neginf=0)[stretch != 0]
        rest = rest / np.maximum(np.abs(rest).max(axis=0), tol.TINY)
    signs = np.sign(stretch[stretch != 0])
    residual = signs - rest @ np.linalg.lstsq(rest, signs)[0]
    return bool(np.abs(residual).max() < tol.SAME_VALUE)
