"""What has been worked out for a fit, kept so that tables, plots and trees need not repeat it."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary


class Kept:
    """Copies of a fit that report other quantities share this. A pickle starts afresh."""

    def __init__(self) -> None:
        self._own: dict[Hashable, Any] = {}
        self._by_owner: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()

    def of(self, owner: Any = None) -> dict[Hashable, Any]:
        """The results for the fit itself, or for a derived quantity for as long as that lives."""
        return self._own if owner is None else self._by_owner.setdefault(owner, {})
