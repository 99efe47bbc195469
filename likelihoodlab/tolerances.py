"""The numerical thresholds of the package, each with its unit and its reason.

docs/numerics.md describes the main decisions that use them. Budgets of work, such as numbers of
starts, and the constants of single formulas are named in the modules that use them.
"""

from typing import Any

# Floating point.

# Stand-ins for zero and for infinity where a division, a logarithm or a bisection needs a number.
TINY, HUGE = 1e-300, 1e300
# The largest size whose square and cube are still floats.
LARGE = 1e100
# The least tail area that is not lost when it is taken from 1.
LEAST_TAIL = 1e-15

# Relative differences.

# Two results of the same few operations.
LAST_DIGITS = 1e-14
# Two results of one sum over many rows, or of a formula with mild cancellation.
ROUNDING = 1e-12
# Two results of different formulas for one quantity.
SAME_VALUE = 1e-9
# A number that a user typed, or held in single precision, and the one that was meant.
AS_TYPED = 1e-6
# Two results of a search or of a numerical derivative. Anything closer is the same point.
SAME_POINT = 1e-3

# Eigenvalues and components, as shares of the largest.

# The least that one decomposition of a matrix resolves.
EIGENVALUE_FLOOR = 1e-14
# Below this, Newton's method is run again in whitened coordinates.
ILL_CONDITIONED = 1e-10
# The least that is known to several digits. A smaller one counts as zero in a rank.
RANK = 1e-7
# The same for a matrix that comes from finite differences.
ROUGH_RANK = 1e-5

# Differences in log-likelihood. A move of z standard errors from a maximum costs z² / 2.

# The gain still predicted at which Newton's method stops: for an estimate, for one start among
# many, and where only the height matters. They leave about 1e-7, 1e-5 and 1e-3 standard errors.
CONVERGED, NEARLY_CONVERGED, ROUGHLY_CONVERGED = 1e-14, 1e-10, 1e-6
# Two fully converged heights that are equal in exact arithmetic.
LEVEL = 1e-10
# A gain that is not worth a further search, or a loss not worth undoing a step for.
NEGLIGIBLE = 1e-7
# Two searches that ended this close in height found the same maximum.
SAME_HEIGHT = 1e-6
# A difference that no error of the solvers explains, although it is too small to matter to a user.
DISTINCT = 1e-4
# A gain that shows a better maximum than the fit.
BETTER = 1e-3
# A coarse integral's value and gradient can disagree, so that a good step seems to lose this much.
LOSS_OF_AN_INTEGRAL = 2e-3
# A fall that shows that the likelihood depends on a coordinate.
SLIGHT = 1e-2
# A fall that could change an inference.
CLEAR = 0.1

# Bounds on the error of a log-likelihood, in its own units.

# Up to the first, derivatives and small differences can be trusted. From the second, the point is
# checked for a collapse. From the third, nothing can be concluded about it.
CLEAN, NOISY, SWAMPED = 1e-6, 1e-3, 0.1
# An error bound is first order and not rigorous, so a difference has to be this many times it.
SAFETY = 4.0

# Distances in standard errors.

# The step of a finite difference, and of the check that the log-likelihood is quadratic. It is
# short enough for third derivatives not to matter, and long enough for rounding not to.
STEP = 1e-3
# The distance from a constraint at which a search that stalled there, and a finished one, touch it.
NEAR_CONSTRAINT, ON_CONSTRAINT = 1e-3, 1e-6
# The errors that are allowed in the end of a profile interval and in a quick refit.
PROFILE_END, REFIT = 1e-6, 3e-4
# A gap between a held quantity and its target that shows that the target cannot be met.
MISSED_TARGET = 1e-2

# Bounded coordinates, which are logs or logits of the distance from a bound.

# None goes further than this. The squares of e**230 and of its inverse are still floats.
COORDINATE_LIMIT = 230.0
# Beyond this a value is within 1e-11 of its bound, or above 7e10 on a side that has none.
AT_BOUND = 25.0
# The coordinate that stands for the bound itself where a finite point is needed.
ON_BOUND = 50.0
# Beyond this, overflow and not the model decides the value.
OVERFLOWING = 100.0


def is_higher(value: Any, other: Any, noise: Any, margin: Any = 0.0) -> Any:
    """Whether `value` exceeds `other` by more than `margin` and their error bound `noise`."""
    return value > other + SAFETY * noise + margin
