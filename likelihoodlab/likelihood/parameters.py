"""The layout of a model's parameters in the solver's coordinates.

A coordinate passes through its bounds (`Space`) and then through its variable's shape, such as a
simplex. Shapes are built so that each edge of the parameter space is the end of one coordinate.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from types import ModuleType
from typing import Any

import numpy as np

from likelihoodlab.arrays import Array, Traced, namespace
from likelihoodlab.likelihood.compiling.backends import AdaptiveKernels
from likelihoodlab.likelihood.compiling.program import Program
from likelihoodlab.likelihood.graphs import Interpreter
from likelihoodlab.solvers import Space


@dataclass(frozen=True, eq=False)
class Block:
    """A variable whose entries are free within their bounds."""

    name: str
    shape: tuple[int, ...]
    # The bounds of the coordinates, in their own shape.
    lower: Array
    upper: Array
    integer: bool = False
    # For an angle in radians, which has no bounds: where the turn begins in which it is reported.
    turn_from: float = np.nan

    @property
    def elementwise(self) -> bool:
        return type(self) is Block

    def value(self, free: Traced, xp: ModuleType) -> Traced:
        """The variable from its coordinates. Any leading axes are a batch."""
        return free

    def free(self, value: Array) -> Array:
        return value

    def limits(self) -> tuple[Array, Array]:
        """The range of each entry of the variable."""
        return self.lower, self.upper


class Simplex(Block):
    """Each coordinate is the share that an entry takes of what the earlier ones left."""

    def value(self, free: Traced, xp: ModuleType) -> Traced:
        one = xp.ones_like(free[..., :1])
        left = xp.concatenate([one, xp.cumprod(1 - free, axis=-1)], axis=-1)
        return left * xp.concatenate([free, one], axis=-1)

    def free(self, value: Array) -> Array:
        left = np.cumsum(value[..., ::-1], axis=-1)[..., ::-1]
        return (value / left)[..., :-1]

    def limits(self) -> tuple[Array, Array]:
        return np.zeros(self.shape), np.ones(self.shape)


@dataclass(frozen=True, eq=False)
class Ordered(Block):
    """The lowest entry, then the gaps: absolute, or as a share of the room below a ceiling."""

    ceiling: float = np.inf
    descending: bool = False

    def value(self, free: Traced, xp: ModuleType) -> Traced:
        if np.isinf(self.ceiling):
            value = xp.cumsum(free, axis=-1)
        else:
            room = xp.concatenate([self.ceiling - free[..., :1], 1 - free[..., 1:]], axis=-1)
            value = self.ceiling - xp.cumprod(room, axis=-1)
        return value[..., ::-1] if self.descending else value

    def free(self, value: Array) -> Array:
        value = value[..., ::-1] if self.descending else value
        room = 1.0 if np.isinf(self.ceiling) else self.ceiling - value[..., :-1]
        return np.concatenate([value[..., :1], np.diff(value) / room], axis=-1)

    def limits(self) -> tuple[Array, Array]:
        return np.broadcast_to(self.lower[..., :1], self.shape), np.full(self.shape, self.ceiling)


@dataclass(frozen=True, eq=False, kw_only=True)
class Transformed(Block):
    """A variable that keeps PyMC's own transform, such as a Cholesky factor."""

    backward: Program
    forward: Interpreter

    def value(self, free: Traced, xp: ModuleType) -> Traced:
        if not isinstance(free, np.ndarray):
            return self.backward([free], self.backward.constants)[0]
        batch = free.shape[: free.ndim - self.lower.ndim]
        [values] = self.backward.over_batch(free.reshape(-1, *self.lower.shape))
        return values.reshape((*batch, *self.shape))

    def free(self, value: Array) -> Array:
        flat = [self.forward(one)[0] for one in value.reshape(-1, *self.shape)]
        return np.reshape(flat, (*value.shape[: value.ndim - len(self.shape)], *self.lower.shape))

    def limits(self) -> tuple[Array, Array]:
        return np.full(self.shape, -np.inf), np.full(self.shape, np.inf)


class Parameters:
    """All the blocks, end to end."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = {block.name: block for block in blocks}
        # Coordinates go by name, so that the order of declaration cannot affect a search.
        blocks = sorted(blocks, key=lambda block: block.name)
        ends = [0, *accumulate(block.lower.size for block in blocks)]
        self.slices = {b.name: slice(ends[i], ends[i + 1]) for i, b in enumerate(blocks)}
        self.space = Space(
            np.concatenate([block.lower.ravel() for block in blocks]),
            np.concatenate([block.upper.ravel() for block in blocks]),
            np.concatenate([np.full(block.lower.size, block.integer) for block in blocks]),
        )
        self.turn_from = np.concatenate([np.full(b.lower.size, b.turn_from) for b in blocks])

    @np.errstate(all="ignore")
    def values(self, x: Array) -> dict[str, Array]:
        """Each variable on the user's scale. Any leading axes of `x` are a batch."""
        natural = self.space.natural(x)
        return {
            name: block.value(
                natural[..., self.slices[name]].reshape(x.shape[:-1] + block.lower.shape), np
            )
            for name, block in self.blocks.items()
        }

    def traced(self, x: Traced) -> list[Traced]:
        """The variables as inputs of a traced graph."""
        inputs, xp = [], namespace(x)
        for name, block in self.blocks.items():
            part = self.slices[name]
            free = self.space.part(part).natural(x[part], xp).reshape(block.lower.shape)
            inputs.append(xp.round(free).astype(int) if block.integer else block.value(free, xp))
        return inputs

    def derivatives(self, x: Array) -> tuple[Array, Array]:
        """The first and second ones of all entries of the variables, which are the first axis."""

        def entries(x: Traced, *_: object) -> tuple[Traced, Traced]:
            found = namespace(x).concatenate([a.ravel().astype(float) for a in self.traced(x)])
            return found, found

        # Each entry is the sum of them all under weights that pick it out.
        count = sum(math.prod(block.shape) for block in self.blocks.values())
        kernels = AdaptiveKernels(entries, (), count, self.space.bounded)
        found = kernels.derivatives(np.tile(x, (count, 1)), np.eye(len(x))[None], np.eye(count), ())
        return found.gradient, found.hessian

    @np.errstate(all="ignore")
    def coordinates(self, values: Mapping[str, Any], batch: tuple[int, ...] = ()) -> Array:
        """The inverse of `values`, with NaN for a variable that is absent or out of range."""
        natural = np.full((*batch, self.space.size), np.nan)
        for name in values.keys() & self.blocks.keys():
            block = self.blocks[name]
            value = np.broadcast_to(np.asarray(values[name], float), batch + block.shape)
            natural[..., self.slices[name]] = block.free(value).reshape(*batch, -1)
        return self.space.coordinates(natural)
