"""A count of the work that the solvers do, for a fit's diagnostics."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_TALLY: ContextVar[Counter[str] | None] = ContextVar("tally", default=None)


@contextmanager
def counting() -> Iterator[Counter[str]]:
    token = _TALLY.set(tally := Counter[str]())
    try:
        yield tally
    finally:
        _TALLY.reset(token)


def record(kind: str, amount: int) -> None:
    if (tally := _TALLY.get()) is not None:
        tally[kind] += amount
