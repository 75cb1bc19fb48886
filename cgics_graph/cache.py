"""A least-recently-used cache, bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
_ENTRY_BYTES = 512  # keys and bookkeeping, so that tiny values are bounded too


def _size(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_size, value))
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 8)


class ByteCache:
    """Safe across threads. The newest entry always stays, even when it alone is over the budget."""

    def __init__(self, megabytes: float) -> None:
        self.budget = int(megabytes * 2**20)
        self.used = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: T) -> T:
        size = _size(value) + _ENTRY_BYTES
        with self._lock:
            self.used += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = (value, size)
            while self.used > self.budget and len(self._entries) > 1:
                self.used -= self._entries.popitem(last=False)[1][1]
        return value

    def get_or_make(self, key: Hashable, make: Callable[[], T]) -> T:
        value = self.get(key)
        return self.put(key, make()) if value is None else value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.used = 0
