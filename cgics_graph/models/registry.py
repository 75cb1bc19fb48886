"""All that the process keeps between calls: loaded models, HTTP clients and the compute thread.

Each shelf is bounded, and drops what was used longest ago. A run that still holds a dropped item keeps it
until the run ends.
"""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from cachetools import LRUCache, cached

from cgics_graph.errors import SetupError
from cgics_graph.forks import in_each_child

T = TypeVar("T")
MOST_MODELS = 4  # two segmenters and two embedded MLLMs, as when comparing set-ups
MOST_CLIENTS = 8
MOST_SMALL_THINGS = 256


class Shelf:
    """Things that are made once for each key."""

    def __init__(self, most: int) -> None:
        self._items: LRUCache[Hashable, Any] = LRUCache(most)
        self._renew_lock()

    def _renew_lock(self) -> None:
        self._lock = threading.Condition()
        # With a condition, callers of one key wait for the first of them, and other keys do not wait.
        once = cached(self._items, key=lambda key, make: key, condition=self._lock)
        self._get = once(lambda key, make: make())

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The item under `key`, which `make` makes if it is not here."""
        return self._get(key, make)

    def clear(self) -> None:
        with self._lock:
            self._items.clear()

    def __len__(self) -> int:
        return len(self._items)

    def after_fork(self, keep: bool) -> None:
        """Forget the parent's other threads, which may have held the lock or been making an item."""
        self._items, inherited = LRUCache(self._items.maxsize), dict(self._items)
        if keep:
            self._items.update(inherited)
        self._renew_lock()


class ComputeThread:
    """The one thread on which models run.

    It is also why models work in a forked child. OpenMP's workers belong to the thread that started them, and a
    child that calls on its parent's waits for ever. A child has a new compute thread, and so new workers.
    """

    def __init__(self) -> None:
        self._busy = False
        self._forked_while_busy = False
        self._renew_thread()

    def _renew_thread(self) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="cgics-compute")
        self._thread: threading.Thread | None = None

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def run(self, work: Callable[[], T]) -> T:
        """Wait for a turn, and give `work`'s result."""
        if self._forked_while_busy:
            raise SetupError(
                "This process was forked while a model was at work in its parent, so PyTorch's locks may be held "
                "for ever. Fork between calls, or start workers with multiprocessing's 'spawn' method."
            )
        return self._executor.submit(self._take_turn, work).result()

    def _take_turn(self, work: Callable[[], T]) -> T:
        self._thread = threading.current_thread()
        self._busy = True
        try:
            return work()
        finally:
            self._busy = False

    def after_fork(self) -> None:
        self._forked_while_busy = self._forked_while_busy or self._busy
        self._renew_thread()


models = Shelf(MOST_MODELS)
"""Segmenters and embedded MLLMs, by what determines their weights."""
clients = Shelf(MOST_CLIENTS)
"""HTTP clients, by endpoint and key."""
endpoints = Shelf(MOST_SMALL_THINGS)
"""What was learnt about each endpoint's model, and its requests in flight."""
notes = Shelf(MOST_SMALL_THINGS)
"""Other small things, such as the back end that `auto` chose."""
compute = ComputeThread()


def reset() -> None:
    """Drop every loaded model and HTTP client, and all that was learnt. The next call loads what it needs."""
    for shelf in (models, clients, endpoints, notes):
        shelf.clear()


def _after_fork() -> None:
    compute.after_fork()
    models.after_fork(keep=True)  # the child shares their memory with its parent
    notes.after_fork(keep=True)
    clients.after_fork(keep=False)  # two processes on one socket would read each other's replies
    endpoints.after_fork(keep=False)  # the parent's requests in flight would never give their places back


in_each_child(_after_fork)
