"""The correlations of some random effects, as one vector: (1, 0), (2, 0), (2, 1) and so on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, Traced
from likelihoodlab.likelihood.parameters import Block


def cholesky_rows(size: int, correlations: Iterator[Any], xp: Any) -> list[list[Any]]:
    """The lower triangle of the Cholesky factor of one matrix, from the next correlations.

    It exists for a singular matrix too. `xp` is NumPy or `pytensor.tensor`.
    """
    rows: list[list[Any]] = [[1.0]]
    for j in range(1, size):
        row = [next(correlations)]
        for c in range(1, j):
            rest = next(correlations) - sum(a * b for a, b in zip(row, rows[c], strict=False))
            row.append(rest / (rows[c][c] + tol.ROUNDING))
        left = (1 - row[0]) * (1 + row[0]) - sum(entry**2 for entry in row[1:])
        rows.append([*row, xp.sqrt(left if j == 1 else xp.where(left > 0, left, 0.0))])
    return rows


@dataclass(frozen=True, eq=False)
class Correlations(Block):
    """Those of matrices of these sizes. The coordinates are partial correlations.

    Each of those can lie anywhere between -1 and 1, whatever the others are.
    """

    sizes: Sequence[int] = ()

    def value(self, free: Traced, xp: ModuleType) -> Traced:
        partials, found = (free[..., k : k + 1] for k in range(self.shape[0])), []
        for size in self.sizes:
            rows: list[list[Traced]] = [[1.0]]
            for j in range(1, size):
                row, left = [], 1.0
                for c in range(j):
                    row.append((partial := next(partials)) * left)
                    left = left * xp.sqrt((1 - partial) * (1 + partial))
                    found.append(sum(a * b for a, b in zip(row, rows[c], strict=True)))
                rows.append([*row, left])
        return xp.concatenate(found, axis=-1)

    def free(self, value: Array) -> Array:
        correlations, found = iter(np.moveaxis(value, -1, 0)), []
        for size in self.sizes:
            for row in cholesky_rows(size, correlations, np):
                used = (sum(entry**2 for entry in row[:c]) for c in range(len(row) - 1))
                found += [entry / np.sqrt(1 - part) for entry, part in zip(row, used, strict=False)]
        partials = np.stack(found, axis=-1)
        return np.where(np.abs(partials) < 1 + tol.AS_TYPED, partials.clip(-1, 1), partials)
