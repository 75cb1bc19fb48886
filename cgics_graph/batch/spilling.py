"""Collections with an item for every photo, which spill to disk so that memory does not grow with the folder.

Each has a temporary SQLite database, which no other process can open and which is deleted with the collection.
"""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import Generic, TypeVar

T = TypeVar("T")
BATCH = 50  # items that are in memory at once
_CACHE_KIB = 128  # for each database; a scan has about ten


def temporary_database(owner: object, schema: str) -> sqlite3.Connection:
    """It is closed when `owner` goes. Nothing is ever committed or rolled back, so it needs no journal."""
    database = sqlite3.connect("", check_same_thread=False)
    weakref.finalize(owner, database.close)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB}; {schema}")
    return database


class DiskSet:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._db = temporary_database(self, "CREATE TABLE keys (key PRIMARY KEY) WITHOUT ROWID")
        self._length = 0
        for key in keys:
            self.add(key)

    def __len__(self) -> int:
        return self._length

    def __contains__(self, key: str) -> bool:
        return self._db.execute("SELECT 1 FROM keys WHERE key = ?", [_encoded(key)]).fetchone() is not None

    def add(self, key: str) -> bool:
        """Returns whether the key is new."""
        added = self._db.execute("INSERT OR IGNORE INTO keys VALUES (?)", [_encoded(key)]).rowcount
        self._length += added
        return bool(added)


class DiskDict(Generic[T]):
    """Like a dict, it keeps the order in which the keys came. Reading a value gives a copy."""

    _PUT = "INSERT INTO items VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"

    def __init__(self, items: Iterable[tuple[str, T]] = ()) -> None:
        self._db = temporary_database(self, "CREATE TABLE items (key PRIMARY KEY, value)")
        self._db.executemany(self._PUT, ((_encoded(key), pickle.dumps(value)) for key, value in items))

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM items").fetchone()[0])

    def __contains__(self, key: str) -> bool:
        return self._row(key) is not None

    def __getitem__(self, key: str) -> T:
        row = self._row(key)
        if row is None:
            raise KeyError(key)
        return pickle.loads(row[0])

    def __setitem__(self, key: str, value: T) -> None:
        self._db.execute(self._PUT, [_encoded(key), pickle.dumps(value)])

    def __delitem__(self, key: str) -> None:
        self._db.execute("DELETE FROM items WHERE key = ?", [_encoded(key)])

    def get(self, key: str) -> T | None:
        row = self._row(key)
        return None if row is None else pickle.loads(row[0])

    def values(self) -> Iterator[T]:
        for (value,) in self._db.execute("SELECT value FROM items ORDER BY rowid"):
            yield pickle.loads(value)

    def sorted_items(self) -> Iterator[tuple[str, T]]:
        for key, value in self._db.execute("SELECT key, value FROM items ORDER BY key"):
            yield key.decode(errors="surrogatepass"), pickle.loads(value)

    def _row(self, key: str) -> tuple[bytes] | None:
        if not self._db.total_changes:  # many stay empty, and are asked about every photo
            return None
        return self._db.execute("SELECT value FROM items WHERE key = ?", [_encoded(key)]).fetchone()


class DiskList(Generic[T]):
    """Whole batches are stored, which is several times faster than single items."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._full_batches = DiskDict[list[T]]()
        self._last_batch: list[T] = []
        self._length = 0
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        for batch in self._full_batches.values():
            yield from batch
        yield from self._last_batch

    def append(self, item: T) -> None:
        self._last_batch.append(item)
        self._length += 1
        if len(self._last_batch) == BATCH:
            self._full_batches[str(self._length)] = self._last_batch
            self._last_batch = []


def sorted_by_key(items: Iterator[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """Takes in all the items, whose keys must differ. A few are sorted in memory, which spares a database."""
    first = list(islice(items, BATCH))
    if len(first) < BATCH:
        return iter(sorted(first, key=itemgetter(0)))
    return DiskDict(chain(first, items)).sorted_items()


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, BATCH)):
        yield batch


def _encoded(key: str) -> bytes:
    """SQLite's text cannot hold a file name that is not Unicode. These bytes can, and sort as the names do."""
    return key.encode(errors="surrogatepass")
