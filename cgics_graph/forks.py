"""Surviving `fork`, as under gunicorn or a DataLoader. A child gets its parent's memory but only one thread."""

from __future__ import annotations  # `threading.RLock` is a function at run time

import os
import threading
from collections.abc import Callable

_CAN_FORK = hasattr(os, "register_at_fork")  # Windows cannot


def fork_safe_lock() -> threading.RLock:
    """A module-level lock that a child never inherits from a thread that it does not have.

    A fork waits for the lock, so hold it only briefly, and take no other lock while you do.
    """
    lock = threading.RLock()
    if _CAN_FORK:
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def in_each_child(repair: Callable[[], None]) -> None:
    """Call `repair` in every forked child, before its own code goes on."""
    if _CAN_FORK:
        os.register_at_fork(after_in_child=repair)
