"""Results that are kept for reuse, within a bound on their number."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from likelihoodlab.arrays import Array

Item = TypeVar("Item")


class BoundedCache(Generic[Item]):
    """Keeps the items that were used most recently. Nothing is kept under a key of None."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._items: OrderedDict[Hashable, tuple[Item, list[weakref.ref[Array]]]] = OrderedDict()

    def get(self, key: Hashable, build: Callable[[], Item], sources: Sequence[Array] = ()) -> Item:
        """An item that is built from some arrays is kept for those very arrays, while they live."""
        if key is None:
            return build()
        key, items = (key, *map(id, sources)), self._items
        if (entry := items.get(key)) is None:
            entry = build(), [weakref.ref(one, lambda _: items.pop(key, None)) for one in sources]
        with self._lock:
            items[key] = entry
            items.move_to_end(key)
            if len(items) > self._size:
                items.popitem(last=False)
        return entry[0]
