"""A count of the work that is done, for a fit's diagnostics and to keep defaults within a budget.

Effort is in nominal microseconds. It is counted and never timed, so a call takes the same route
and gives the same answer on any machine.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import numpy as np

_PILOT = 32
_TALLY: ContextVar[tuple[Counter[str], float] | None] = ContextVar("tally", default=None)


class OverBudgetError(Exception):
    """The work has used up its budget, or is expected to."""


@contextmanager
def counting(budget: float = np.inf) -> Iterator[Counter[str]]:
    token = _TALLY.set((tally := Counter[str](), budget))
    try:
        yield tally
    finally:
        _TALLY.reset(token)


@contextmanager
def within(budget: float) -> Iterator[None]:
    """Abandon the work inside if it passes this budget. It counts towards any budget outside."""
    with counting(budget) as tally, suppress(OverBudgetError):
        yield
    for kind, amount in tally.items():
        record(kind, amount)
    expect(0.0)


def record(kind: str, amount: int) -> None:
    if current := _TALLY.get():
        current[0][kind] += amount


def spend(each: float, overhead: float = 0.0) -> None:
    """Count the effort that grows with a batch, and that of a call whatever its size."""
    record("effort", int(each))
    record("overhead", int(overhead))
    expect(0.0)


def expect(effort: float) -> None:
    """Stop now if this much more effort would break the budget."""
    if (current := _TALLY.get()) and effort + spent() + current[0]["overhead"] > current[1]:
        raise OverBudgetError


def spent() -> int:
    return current[0]["effort"] if (current := _TALLY.get()) else 0


def with_pilot(
    count: int, width: float, entries: int, repeats: int = 1, first_stop: int | None = None
) -> Iterator[range]:
    """Like `pieces`, but a short first one shows whether the rest and any repeats are in budget.

    Work that may stop early gets pieces that end at its `first_stop`, and double from there.
    """
    size = max(int(entries // max(width, 1)), 1)
    before, done = spent(), min(count, size, _PILOT)
    yield range(done)
    expect((spent() - before) * (repeats * count / done - 1))
    while done < count:
        length = size if first_stop is None else max(done, first_stop - done)
        start, done = done, min(done + min(size, length), count)
        yield range(start, done)
