"""A user's own function within a graph, such as a forward model, and its derivatives.

They are central differences in the function's own inputs. All that comes before and after it keeps
its exact derivatives, so a parameter that the function does not take costs no call of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from likelihoodlab.arrays import Array, Traced
from likelihoodlab.effort import record
from likelihoodlab.likelihood.evaluating import expressions as ex
from likelihoodlab.likelihood.evaluating import operations as ops
from likelihoodlab.likelihood.evaluating.expressions import Expression

# The first step, as a share of the input. It is long enough to see past a solver's tolerance, and
# irrational so that it does not span whole periods of a function of round numbers.
_FIRST_STEP = np.sqrt(2) / 3000
# A step suits if the second difference is at most this share of the first, and the first is at
# least the next share of the value.
_MOST_BEND, _LEAST_CHANGE = 1e-2, 1e-7
# With a larger share than this, the step may have passed over all that the function does.
_RESOLVED = 0.3
_SHORTER, _LONGER, _MOST_SHORTENINGS, _MOST_LENGTHENINGS = 0.03, 1e3, 9, 3
# Slopes are as large as the results of several calls, so fewer of them are kept.
_CALLS_KEPT, _SLOPES_KEPT = 2048, 64


class _Trial(NamedTuple):
    step: Array
    ahead: Array
    behind: Array
    # The second difference over the first, and whether rounding hides both.
    bend: float
    is_lost: bool


def _remembering(function: Callable[[Array], Array], count: int) -> Callable[[Array], Array]:
    kept = lru_cache(count)(lambda key: function(np.frombuffer(key).copy()))
    return lambda u: kept(np.asarray(u, float).tobytes())


class Differences:
    """For a function from a vector to a vector. No recent point is evaluated twice."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self.value = _remembering(function, _CALLS_KEPT)
        self.slopes = _remembering(self._slopes, _SLOPES_KEPT)

    def _trial(self, u: Array, j: int, length: float) -> _Trial:
        # The step is one that the input can take exactly.
        centre, step = self.value(u), np.where(np.arange(len(u)) == j, (u[j] + length) - u[j], 0.0)
        ahead, behind = self.value(u + step) - centre, self.value(u - step) - centre
        odd, even = np.linalg.norm(ahead - behind), np.linalg.norm(ahead + behind)
        is_lost = bool(max(odd, even) <= _LEAST_CHANGE * np.linalg.norm(centre))
        return _Trial(step, ahead, behind, float(np.nan_to_num(even / odd, nan=np.inf)), is_lost)

    def _neighbours(self, u: Array, j: int) -> tuple[Array, Array, Array]:
        """A step in one input, and the changes that it makes forwards and backwards.

        The size of the input gives only the first trial. The step is then fitted to the scale on
        which the function bends, which for a date may be a millionth of that size.
        """
        first = best = self._trial(u, j, length := _FIRST_STEP * (abs(u[j]) or 1.0))
        for _ in range(_MOST_LENGTHENINGS):
            if best.is_lost:
                best = self._trial(u, j, length := length * _LONGER)
        if best.is_lost or not np.isfinite(self.value(u)).all():
            return first[:3]
        # After a step that passed over everything, one that looks right may do so by chance.
        is_doubtful = False
        for _ in range(_MOST_SHORTENINGS):
            if best.bend <= _MOST_BEND and not is_doubtful:
                break
            shorter, is_over = self._trial(u, j, length := length * _SHORTER), best.bend > _RESOLVED
            if shorter.is_lost or not (is_over or is_doubtful or shorter.bend < best.bend):
                # A shorter step shows only the function's noise.
                break
            best, is_doubtful = shorter, is_over
        return (best if np.isfinite(best.ahead + best.behind).all() else first)[:3]

    def _slopes(self, u: Array) -> Array:
        """Over (input, output)."""
        record("finite differences", 1)
        each = (self._neighbours(u, j) for j in range(len(u)))
        return np.array([(ahead - behind) / (2 * step.sum()) for step, ahead, behind in each])

    def curvatures(self, u: Array) -> Array:
        """Over (input, input, output)."""
        each, centre = [self._neighbours(u, j) for j in range(len(u))], self.value(u)
        found = np.zeros((len(u), len(u), len(centre)))
        for j, (step, ahead, behind) in enumerate(each):
            found[j, j] = (ahead + behind) / step[j] ** 2
        for (j, (a, *of_a)), (k, (b, *of_b)) in combinations(enumerate(each), 2):
            both = self.value(u + a + b) + self.value(u - a - b) - 2 * centre
            found[j, k] = found[k, j] = (both - sum(of_a) - sum(of_b)) / (2 * a[j] * b[k])
        return found


@dataclass(frozen=True, eq=False)
class UserFunction(ops.Opaque):
    """From one vector to another."""

    differences: Differences

    @classmethod
    def applied(cls, function: Callable[[Array], Array], u: Expression, length: int) -> Expression:
        differences = Differences(function)
        return ex.node(cls(differences.value, (u.shape,), differences), [u], (length,), float)


def _held(one: Expression, function: Callable[[Array], Array], shape: ops.Shape) -> Expression:
    [u] = one.arguments
    return ex.node(ops.Opaque(function, (u.shape,)), [ex.elementwise(ex.held, u)], shape, float)


def jacobian(one: Expression) -> Expression:
    """Over (input, output)."""
    assert isinstance(one.operation, UserFunction)
    return _held(one, one.operation.differences.slopes, (one.arguments[0].size, one.size))


def half_curvature(one: Expression, adjoint: Traced, moves: Traced) -> Traced:
    """What the function adds to the Hessian is this matrix plus its transpose."""
    assert isinstance(one.operation, UserFunction)
    size = one.arguments[0].size
    curvatures = _held(one, one.operation.differences.curvatures, (size * size, one.size))
    weighted = ex.reshape(ex.matmul(curvatures, adjoint), (size, size))
    return ex.product(ex.product(moves, weighted), moves.mT) / 2
