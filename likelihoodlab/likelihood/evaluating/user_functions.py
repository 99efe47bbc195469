"""A user's own function within a graph, such as a forward model, and its derivatives.

They are central differences in the function's own inputs. All that comes before and after it keeps
its exact derivatives, so a parameter that the function does not take costs no call of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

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
_SHORTER, _LONGER, _MOST_TRIALS, _MOST_LENGTHENINGS = 0.03, 1e3, 10, 3
_CALLS_KEPT = 2048


class Differences:
    """For a function from a vector to a vector. No recent point is evaluated twice."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self._kept = lru_cache(_CALLS_KEPT)(lambda key: function(np.frombuffer(key).copy()))

    def value(self, u: Array) -> Array:
        return self._kept(np.asarray(u, float).tobytes())

    def _neighbours(self, u: Array, j: int) -> tuple[Array, Array, Array]:
        """A step in one input, and the changes that it makes forwards and backwards.

        The size of the input gives only the first trial. The step is then fitted to the scale on
        which the function bends, which for a date may be a millionth of that size.
        """
        centre, length = self.value(u), _FIRST_STEP * (abs(u[j]) or 1.0)
        found, least_bend = None, np.inf
        was_seen = was_over = was_doubtful = False
        for trial in range(_MOST_TRIALS):
            # The step is one that the input can take exactly.
            step = np.where(np.arange(len(u)) == j, (u[j] + length) - u[j], 0.0)
            if not step[j] and found is not None:
                break
            ahead, behind = self.value(u + step) - centre, self.value(u - step) - centre
            odd, even = np.linalg.norm(ahead - behind), np.linalg.norm(ahead + behind)
            is_lost = max(odd, even) <= _LEAST_CHANGE * np.linalg.norm(centre)
            bend = np.nan_to_num(even / odd, nan=np.inf)
            # After a step that passed over everything, one that looks right may do so by chance.
            is_doubtful, was_over = was_over, bend > _RESOLVED and not is_lost
            is_better = bend < least_bend or least_bend > _RESOLVED or was_doubtful
            was_doubtful = is_doubtful
            if found is None or (is_better and not is_lost):
                found, least_bend = (step, ahead, behind), np.inf if is_lost else bend
            elif was_seen:
                # A shorter step shows only the function's noise.
                break
            was_seen |= not is_lost
            is_idle = not was_seen and trial == _MOST_LENGTHENINGS
            if (
                (least_bend <= _MOST_BEND and not is_doubtful)
                or is_idle
                or not np.isfinite(centre).all()
            ):
                break
            length *= _LONGER if is_lost else _SHORTER
        assert found is not None
        return found

    def slopes(self, u: Array) -> Array:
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
