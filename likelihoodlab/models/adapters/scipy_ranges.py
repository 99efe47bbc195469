"""The range of each parameter of a SciPy distribution, which may be a user's own subclass."""

import warnings
from itertools import islice, product
from typing import Any

import numpy as np

from likelihoodlab.deferred import stats
from likelihoodlab.errors import GLOBAL_SETTINGS
from likelihoodlab.models.ranges import POSITIVE, REAL, Range
from likelihoodlab.private.of_scipy import declared_shapes, has_default_check, shapes_are_valid

# The values from which a valid set of shapes is sought, and the most sets that are tried.
_TRIALS = (2.0, 0.5, 1.0, 5.0, 0.0, -0.5, -2.0, 20.0, 0.1, -20.0, 200.0)
_MOST_TRIALS = 3000
# A shape counts as whole if these parts of one spoil a valid value, and a whole step does not.
_FRACTIONS = (1e-3, 0.5)


def scipy_ranges(distribution: Any) -> dict[str, Range]:
    """A distribution of counts is not shifted unless the user asks for that."""
    names = distribution.shapes.replace(",", " ").split() if distribution.shapes else []
    ranges = _declared(distribution, names)
    if distribution.shapes and (valid := valid_shapes(distribution, ranges)) is not None:
        for i, (name, allowed) in enumerate(ranges.items()):
            ranges[name] = _with_kind(allowed, _is_whole(distribution, valid, i))
    if isinstance(distribution, stats.rv_continuous):
        ranges |= {"loc": REAL, "scale": POSITIVE}
    return ranges


def _declared(distribution: Any, names: list[str]) -> dict[str, Range]:
    """A subclass that has a check of its own may allow anything. The check then sets the edges."""
    if list(known := {one.name: _range_of(one) for one in declared_shapes(distribution)}) == names:
        return known
    return dict.fromkeys(names, POSITIVE if has_default_check(distribution) else REAL)


def _range_of(shape: Any) -> Range:
    lower, upper = map(float, shape.endpoints)
    if shape.integrality:
        lower, upper = float(np.ceil(shape.domain[0])), float(np.floor(shape.domain[1]))
        return Range(lower, upper, closed=bool(np.isfinite([lower, upper]).any()), whole=True)
    is_closed = all(shape.inclusive[k] or np.isinf(end) for k, end in enumerate((lower, upper)))
    return Range(lower, upper, bool(is_closed and np.isfinite([lower, upper]).any()))


def _with_kind(allowed: Range, is_whole: bool) -> Range:
    if is_whole == allowed.whole:
        return allowed
    if is_whole:
        return Range(whole=True).within(allowed)
    # SciPy lists the size of a negative binomial as a whole number, but takes any above zero.
    return Range(0.0 if allowed.lower == 1 else allowed.lower, allowed.upper)


def _is_valid(distribution: Any, shapes: Any) -> bool:
    """A warning counts as a refusal, as that of `erlang` for a shape that is not whole does."""
    with GLOBAL_SETTINGS, warnings.catch_warnings(record=True, action="always") as caught:
        try:
            holds = np.all(shapes_are_valid(distribution, *map(np.asarray, shapes)))
        except (ArithmeticError, TypeError, ValueError):
            return False
    return bool(holds) and not caught


def valid_shapes(
    distribution: Any, ranges: dict[str, Range], first: Any = None
) -> list[float] | None:
    """Values within these ranges that pass the distribution's check: `first`, if those do."""
    if first is not None and _is_valid(distribution, first):
        return list(first)
    each = (dict.fromkeys(map(allowed.near, _TRIALS)) for allowed in ranges.values())
    trials = islice(product(*each), _MOST_TRIALS)
    return next((list(one) for one in trials if _is_valid(distribution, one)), None)


def _is_whole(distribution: Any, valid: list[float], i: int) -> bool:
    def holds(move: float) -> bool:
        return _is_valid(distribution, [*valid[:i], valid[i] + move, *valid[i + 1 :]])

    has_gaps = not any(holds(side * part) for side in (1, -1) for part in _FRACTIONS)
    return has_gaps and valid[i] == round(valid[i])
