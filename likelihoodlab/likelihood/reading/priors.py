"""Turn each free variable into a `Block`: its prior's support without its prior's density."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.multivariate import LKJCorrRV
from pymc.logprob.transforms import ChainedTransform, CircularTransform, SimplexTransform
from pytensor.graph.basic import Variable

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.likelihood.compiling.program import Program
from likelihoodlab.likelihood.graphs import (
    Interpreter,
    dependants,
    evaluate,
    scalar_op,
    snapshot,
    sources_of,
)
from likelihoodlab.likelihood.parameters import Block, Ordered, Simplex, Transformed
from likelihoodlab.likelihood.proving.violations import as_constraint, violations
from likelihoodlab.likelihood.reading.support import find_support
from likelihoodlab.private.of_pymc import (
    LKJCholeskyCovRV,
    default_transform,
)


def read_prior(
    model: pm.Model,
    rv: Variable,
    inputs: Mapping[Variable, Variable],
    density: Variable,
    point: Mapping[Variable, Array],
) -> tuple[Block, list[Variable]]:
    """The block for `rv`, and constraints for the part of its support that the block lacks.

    `inputs` maps each random variable to its stand-in in `density` and `point`.
    """
    value, shape = inputs[rv], point[inputs[rv]].shape
    multivariate = density.ndim < value.ndim
    transform = model.rvs_to_transforms[rv]
    if transform is None and multivariate:
        transform = default_transform(rv)
    steps = [step for step in _steps(transform) if not isinstance(step, CircularTransform)]
    # PyMC's own transform for a distribution keeps to its support. A user's choice need not.
    is_default = multivariate and type(transform) is type(default_transform(rv))
    found = [] if is_default else violations(density, point)
    support = as_constraint([b.excess for b in found if sources_of(b.excess, [value])])
    if is_default and isinstance(rv.owner.op, LKJCholeskyCovRV):
        # A zero on the diagonal is a variance of zero or a perfect correlation: a boundary.
        rows, columns = np.tril_indices(int(np.sqrt(2 * shape[-1])))
        lower = np.where(rows == columns, 0.0, -np.inf) + np.zeros(shape)
        return Block(rv.name, shape, lower, np.full(shape, np.inf)), _on_deviations(rv, inputs)
    if len(steps) == 1 and isinstance(steps[0], SimplexTransform | transforms.SumTo1):
        shares = (*shape[:-1], shape[-1] - 1)
        return Simplex(rv.name, shape, np.zeros(shares), np.ones(shares)), support
    order = steps.pop() if steps and isinstance(steps[-1], transforms.Ordered) else None
    start = 0.0 if order is not None and order.positive else -np.inf
    # The transform of a matrix of correlations has fewer entries than the matrix has.
    ends = None if isinstance(rv.owner.op, LKJCorrRV) else _image(rv, steps, start, inputs)
    if ends is None or np.isnan(image := evaluate(ends, point)).any():
        return _transformed(rv, transform, inputs, point), support + _on_deviations(rv, inputs)

    falls = bool(np.all(image[0] > image[1]))
    least, most = ends[::-1] if falls else ends
    within = as_constraint([least - value, value - most]) if steps or start == 0 else []
    lower, upper, constraints = find_support(value, [density, *within], point)
    if not value.dtype.startswith("int") and np.any(lower >= upper):
        raise ModelError(f"The prior of {rv.name!r} allows one value. Use a constant in its place.")
    if order is None:
        return Block(rv.name, shape, lower, upper, integer=value.dtype != "float64"), constraints
    if np.ptp(np.arctan(lower)) or np.ptp(np.arctan(upper)):
        constraints += as_constraint([lower - value, value - upper])
    # PyMC orders the transformed values, so a falling transform reverses the order.
    return _ordered(rv.name, shape, lower.min(), upper.max(), order.ascending == falls), constraints


def _image(
    rv: Variable, steps: list[Any], start: float, inputs: Mapping[Variable, Variable]
) -> list[Variable] | None:
    """Where the transforms take the two ends of the line from `start` up.

    None unless they act entry by entry, and so give each entry a range.
    """
    free = inputs[rv].type()
    image = free
    for step in reversed(steps):
        image = step.backward(image, *rv.owner.inputs)
    [image] = snapshot([image], inputs)
    if any(scalar_op(v) is None for v in dependants([image], [free]) - {free}):
        return None
    ends = [pt.constant(np.full(free.type.shape, end)) for end in (start, np.inf)]
    return [snapshot([image], {free: end})[0] for end in ends]


def without_ends_if_angle(
    block: Block, value: Variable, densities: list[Variable], point: Mapping[Variable, Array]
) -> Block:
    """A range of one full turn is a circle, if a turn leaves the likelihood as it was."""
    if not block.elementwise or not np.allclose(
        block.upper - block.lower, 2 * np.pi, rtol=tol.AS_TYPED
    ):
        return block
    # Other parameters leave their starts, at which an amplitude of zero could hide the angle.
    generic = {v: at + 0.137 if v.dtype == "float64" else at for v, at in point.items()}
    here, half, full = (
        np.hstack(
            [np.ravel(d) for d in evaluate(densities, {**generic, value: generic[value] + turn})]
        )
        for turn in (0, np.pi / 2, 2 * np.pi)
    )
    known = np.isfinite(here)
    if not np.allclose(here[known], full[known], tol.SAME_VALUE, tol.SAME_VALUE) or np.allclose(
        here[known], half[known]
    ):
        return block
    endless = np.full(block.shape, np.inf)
    return Block(block.name, block.shape, -endless, endless, turn_from=float(block.lower.min()))


def spreads_of(rv: Variable, packed: Variable) -> dict[str, tuple[Variable, list[str]]]:
    """The standard deviations and correlations of an `LKJCholeskyCov`, by name and with labels."""
    if not isinstance(rv.owner.op, LKJCholeskyCovRV) or packed.ndim != 1:
        return {}
    size = int(np.sqrt(2 * packed.type.shape[-1]))
    rows = [packed[j * (j + 1) // 2 : (j + 1) * (j + 2) // 2] for j in range(size)]
    deviations = [pt.sqrt(pt.sum(row**2)) for row in rows]
    pairs = [(c, j) for j in range(size) for c in range(j)]
    correlations = [
        pt.sum(rows[c] * rows[j][: c + 1]) / deviations[c] / deviations[j] for c, j in pairs
    ]
    found = {f"{rv.name}_sd": (pt.stack(deviations), [str(j) for j in range(size)])}
    if pairs:
        found[f"{rv.name}_correlation"] = pt.stack(correlations), [f"{c}, {j}" for c, j in pairs]
    return found


def _on_deviations(rv: Variable, inputs: Mapping[Variable, Variable]) -> list[Variable]:
    """The support that `LKJCholeskyCov` takes from the prior of its standard deviations."""
    if not isinstance(rv.owner.op, LKJCholeskyCovRV):
        return []
    prior = rv.owner.inputs[-1]
    packed, deviations = inputs[rv], prior.type()
    size = int(np.sqrt(2 * packed.type.shape[-1]))
    in_row = np.tril_indices(size)[0][:, None] == np.arange(size)
    density = pm.logp(prior, deviations, warn_rvs=False)
    [density] = snapshot([density], {**inputs, deviations: pt.sqrt(packed**2 @ (1.0 * in_row))})
    return as_constraint([violation.excess for violation in violations(density, [packed])])


def _steps(transform: Any) -> list[Any]:
    if isinstance(transform, ChainedTransform):
        return [step for part in transform.transform_list for step in _steps(part)]
    return [] if transform is None else [transform]


def _ordered(
    name: str, shape: tuple[int, ...], floor: float, ceiling: float, descending: bool
) -> Block:
    lower = np.zeros(shape)
    upper = np.full(shape, np.inf if np.isinf(ceiling) else 1.0)
    lower[..., 0] = floor
    upper[..., 0] = ceiling
    return Ordered(name, shape, lower, upper, ceiling=ceiling, descending=descending)


def _transformed(
    rv: Variable,
    transform: Any,
    inputs: Mapping[Variable, Variable],
    point: Mapping[Variable, Array],
) -> Block:
    value = inputs[rv]
    [forward] = snapshot([transform.forward(value, *rv.owner.inputs)], inputs)
    if others := sources_of(forward, [variable for variable in point if variable is not value]):
        raise ModelError(
            f"The transform of {rv.name!r} depends on {others[0].name!r}. Remove the transform, "
            "and state the constraint as a `pm.Potential` that is 0 or -inf."
        )
    to_free = Interpreter([value], [forward])
    free_shape = to_free(point[value])[0].shape
    free = pt.tensor(dtype="float64", shape=free_shape)
    backward = snapshot([transform.backward(free, *rv.owner.inputs)], inputs)
    return Transformed(
        rv.name,
        point[value].shape,
        np.full(free_shape, -np.inf),
        np.full(free_shape, np.inf),
        backward=Program([free], backward, n_varying=1),
        forward=to_free,
    )
