"""A least-recently-used cache, bounded in bytes."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from cachetools import LRUCache

from cgics_graph.forks import fork_safe_lock

T = TypeVar("T")
MEGABYTE = 2**20
_ENTRY_BYTES = 512  # keys and bookkeeping, so that tiny values are bounded too
_lock = fork_safe_lock()  # one for all caches, since it is held for microseconds


def _size(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_size, value))
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 8)


def _entry_size(value: Any) -> int:
    return _size(value) + _ENTRY_BYTES


class ByteCache:
    """Safe across threads and forks. The newest entry always stays, even when it alone is over the budget."""

    def __init__(self, megabytes: float) -> None:
        # cachetools' own limit is fixed and refuses a large entry, so `_trim` applies ours.
        self._entries: LRUCache[Hashable, Any] = LRUCache(math.inf, getsizeof=_entry_size)
        self._budget = int(megabytes * MEGABYTE)

    @property
    def budget(self) -> int:
        """The limit in bytes. Lowering it drops the oldest entries at once."""
        return self._budget

    @budget.setter
    def budget(self, limit: int) -> None:
        with _lock:
            self._budget = limit
            self._trim()

    @property
    def used(self) -> int:
        return int(self._entries.currsize)

    def get(self, key: Hashable) -> Any:
        with _lock:
            return self._entries.get(key)

    def put(self, key: Hashable, value: T) -> T:
        with _lock:
            self._entries[key] = value
            self._trim()
        return value

    def get_or_make(self, key: Hashable, make: Callable[[], T]) -> T:
        value = self.get(key)
        return self.put(key, make()) if value is None else value

    def clear(self) -> None:
        with _lock:
            self._entries.clear()

    def _trim(self) -> None:
        while self.used > self._budget and len(self._entries) > 1:
            self._entries.popitem()
